//! Tokens and signed links, on every route.

use crate::*;
use baostream_harness::hash;

fn private() -> (Program, Running, String) {
    let program = baostream!();
    program.write("read", "read-secret\n");
    program.write("write", "write-secret\n");
    program.write("tree/a", data(100_000));
    let server = program.serve(&[
        "tree",
        "--store",
        "s",
        "--read-token-file",
        "read",
        "--write-token-file",
        "write",
    ]);
    let blob = format!("{}/blobs/{}", server.origin(), hash(&data(100_000)));
    (program, server, blob)
}

#[test]
fn every_route_refuses_all_but_its_own_credentials() {
    let (program, server, blob) = private();
    let (hash, directory) = (&blob[blob.len() - 64..], server.url.split('/').nth(4).unwrap());
    let link = program.text(&["sign", &blob, "--token-file", "read", "--expires", "1h"]);
    let link = link.trim().split_once('?').unwrap().1;
    let signed = |token: &str, hash: &str, expires| {
        let mut url = server.url.parse().unwrap();
        token.parse::<baostream_protocol::Token>().unwrap().sign(
            &mut url,
            hash.parse().unwrap(),
            expires,
        );
        url.query().unwrap().to_owned()
    };
    let bad_links = [
        signed("read-secret", hash, 1),
        signed("other", hash, u64::MAX),
        signed("read-secret", directory, u64::MAX),
        link.replace("expires=", "expires=1"),
    ];

    program.ok(&["store", "add", "tree/a", "--pack", "--store", "s"]);
    // This keeps the blob and its pack through each DELETE.
    program.ok(&["store", "add", "tree", "--store", "s"]);
    program.ok(&["store", "add", "read", "--name", "{name}", "--store", "s"]);
    let pack = program.read(format!("s/blobs/{hash}.pack"));

    let description = request("GET", &format!("{}/openapi.json", server.origin()))
        .bearer_auth("read-secret")
        .send();
    for (route, operations) in
        json(&description.unwrap().bytes().unwrap())["paths"].as_object().unwrap()
    {
        // These need the headers of tus, and have tests of their own.
        if route.starts_with("/uploads") {
            continue;
        }
        let path = route
            .replace("dirs/{hash}", &format!("dirs/{directory}"))
            .replace("feeds/{name}", "feeds/a")
            .replace("{path}", "a")
            .replace("{hash}", hash)
            .replace("{cid}", hash);
        // In this order, the blob is in the store when it is kept and released.
        for method in ["get", "head", "put", "post", "delete"]
            .into_iter()
            .filter(|method| operations.get(method).is_some())
        {
            if method == "delete" {
                program.ok(&["store", "add", "tree/a", "--pack", "--store", "s"]);
            }
            let status = |token: Option<&str>, query: &str| {
                let request =
                    request(&method.to_uppercase(), &format!("{}{path}?{query}", server.origin()));
                let is_upload = token == Some("write-secret") && method == "put";
                let request = token.into_iter().fold(request, RequestBuilder::bearer_auth);
                let content = if route.ends_with(".pack") { pack.clone() } else { data(100_000) };
                request
                    .header("accept", if route.starts_with("/dirs/") { "text/html" } else { "*/*" })
                    .body(if is_upload { content } else { vec![] })
                    .send()
                    .unwrap()
                    .status()
                    .as_u16()
            };
            let is_open = matches!(&**route, "/healthz" | "/index.js");
            let is_read = matches!(method, "get" | "head") || route == "/batch/get";
            let takes_links =
                is_read && (route.starts_with("/blobs/") || route.starts_with("/slices/"));
            let refused = |code| if is_open { 200 } else { code };
            let at = format!("{method} {route}");
            assert_eq!(
                [status(None, ""), status(Some("read-secre"), "")],
                [refused(401); 2],
                "{at}"
            );
            for link in &bad_links {
                assert_eq!(
                    status(None, link),
                    refused(if takes_links { 403 } else { 401 }),
                    "{at}"
                );
            }
            assert_eq!(status(None, link), if takes_links { 200 } else { refused(401) }, "{at}");
            // The tests of feeds and of names have one to read and write.
            if route.starts_with("/feeds/") || route.starts_with("/names/") {
                continue;
            }
            assert_eq!(status(Some("read-secret"), ""), if is_read { 200 } else { 401 }, "{at}");
            assert!(status(Some("write-secret"), "") < 300, "{at}");
        }
    }
    assert!(!server.log().contains("secret") && !server.log().contains("signature"));
}

#[test]
fn a_link_or_a_token_serves_get_and_no_shared_cache() {
    let (program, _server, blob) = private();
    let link = program.text(&["sign", &blob, "--token-file", "read", "--expires", "1h"]);
    assert!(header(&fetch(link.trim()), "cache-control").starts_with("private"));
    assert!(program.ok(&["get", link.trim(), "-o", "-"]) == data(100_000));
    assert!(program.ok(&["get", &blob, "--token-file", "read", "-o", "-"]) == data(100_000));
    assert!(program.fails(4, &["get", &blob]).contains("needs a token"));
}

#[test]
fn an_empty_token_file_starts_no_server() {
    let program = baostream!();
    program.write("token", "\n");
    assert!(
        program
            .fails(2, &["serve", "--listen", "0", "--read-token-file", "token"])
            .contains("empty")
    );
}
