//! The routes that read, on files served in place.

use crate::*;
use baostream_encoding::{Decoder, Params, Ranges};
use baostream_harness::hash;
use std::io::Read;

#[test]
fn ranges_are_answered_as_rfc_9110_says() {
    for n in [0, 1, 700_000] {
        let (_program, server, blob) = served(n, &[]);
        let (all, more) = ((n > 0).then_some(0..n), n + 9);
        for (range, expected) in [
            ("0-0".to_owned(), (n > 0).then_some(0..1)),
            ("0-".into(), all.clone()),
            (format!("0-{more}"), all.clone()),
            ("0-99999999999999999999".into(), all.clone()),
            (format!("{n}-"), None),
            ("-0".into(), None),
            ("99999999999999999999-".into(), None),
            ("16383-300000".into(), (n > 1).then_some(16383..300_001)),
        ] {
            let response = fetch_range(&server.url, &range);
            if n == 0 {
                assert_eq!((response.status().as_u16(), response.content_length()), (200, Some(0)));
                continue;
            }
            let Some(part) = expected else {
                assert_eq!(
                    (response.status().as_u16(), header(&response, "content-range")),
                    (416, &*format!("bytes */{n}"))
                );
                continue;
            };
            assert_eq!(response.status(), 206, "{range} of {n}");
            assert_eq!(
                header(&response, "content-range"),
                format!("bytes {}-{}/{n}", part.start, part.end - 1)
            );
            assert!(response.bytes().unwrap() == blob[part]);
        }
        let suffix = fetch_range(&server.url, &format!("-{more}"));
        assert_eq!(suffix.status(), if n == 0 { 200 } else { 206 });
        assert!(suffix.bytes().unwrap() == blob);
        assert_eq!(fetch_range(&server.url, "5-2").status(), 400);
        assert!(fetch(&server.url).bytes().unwrap() == blob);
    }
}

#[test]
fn several_ranges_come_as_multipart_and_never_repeat_a_byte() {
    let (_program, server, blob) = served(50_000, &[]);
    let (response, boundary) = (fetch_range(&server.url, "40000-40002,0-1,60000-"), hash(&blob));
    assert_eq!(
        header(&response, "content-type"),
        format!("multipart/byteranges; boundary={boundary}")
    );
    let head = |range| {
        format!(
            "\r\n--{boundary}\r\nContent-Type: application/octet-stream\r\nContent-Range: bytes {range}/50000\r\n\r\n"
        )
    };
    let end = format!("\r\n--{boundary}--\r\n");
    let expected = [
        head("40000-40002").as_bytes(),
        &blob[40_000..40_003],
        head("0-1").as_bytes(),
        &blob[..2],
        end.as_bytes(),
    ]
    .concat();
    assert_eq!(response.bytes().unwrap(), expected);
    assert_eq!(
        header(&fetch_range(&server.url, "0-,0-,5-9"), "content-range"),
        "bytes 0-49999/50000"
    );
}

#[test]
fn conditions_and_head_follow_the_etag() {
    let (_program, server, blob) = served(5000, &[]);
    let etag = format!("\"{}\"", hash(&blob));
    let head = request("HEAD", &server.url).send().unwrap();
    assert_eq!(
        [header(&head, "etag"), header(&head, "content-length"), header(&head, "accept-ranges")],
        [&etag, "5000", "bytes"]
    );
    assert_eq!(header(&head, "cache-control"), "public, max-age=31536000, immutable, no-transform");
    for (name, value, status) in [
        ("if-none-match", format!("\"x\", W/{etag}"), 304),
        ("if-none-match", "\"x\"".into(), 206),
        ("if-match", "*".into(), 206),
        ("if-match", format!("W/{etag}"), 412),
        ("if-range", etag.clone(), 206),
        ("if-range", "Fri, 25 Dec 2026 00:00:00 GMT".into(), 200),
    ] {
        let response = request("GET", &server.url)
            .header("range", "bytes=0-9")
            .header(name, &value)
            .send()
            .unwrap();
        assert_eq!(response.status(), status, "{name}: {value}");
    }
}

#[test]
fn slices_of_any_group_and_the_outboard_verify() {
    let (_program, server, blob) = served(3 * MIB + 5, &[]);
    let (origin, hash) = (server.origin(), hash(&blob));
    let ranges: Ranges = [10..20, 2_000_000..u64::MAX].into_iter().collect();
    let mut etags = std::collections::HashSet::new();
    for group in ["1k", "16k", "1m"] {
        let response = fetch(&format!("{origin}/slices/{hash}?bytes=10-19,2000000-&group={group}"));
        assert_eq!(header(&response, "content-type"), "application/vnd.baostream.slice");
        assert!(etags.insert(header(&response, "etag").to_owned()));
        let mut bytes = Vec::new();
        Decoder::slice(Params::new(group.parse().unwrap()), hash, &ranges, response)
            .read_to_end(&mut bytes)
            .unwrap();
        assert!(bytes == [&blob[10..20], &blob[2_000_000..]].concat());
    }
    assert!(
        fetch(&format!("{origin}/slices/{hash}")).bytes().unwrap()
            == Params::default().encode(&blob).0
    );
    let (outboard, url) =
        (Params::default().outboard(&blob).0, format!("{origin}/blobs/{hash}.obao"));
    assert!(fetch(&url).bytes().unwrap() == outboard);
    assert!(fetch_range(&url, "72-").bytes().unwrap() == outboard[72..]);
    assert!(
        fetch(&format!("{origin}/.well-known/rasl/{}", baostream_protocol::cid(hash)))
            .bytes()
            .unwrap()
            == blob
    );
}

#[test]
fn errors_are_problems_that_no_cache_keeps() {
    let (_program, server, blob) = served(10, &["--max-ranges", "2"]);
    let (hash, other) = (hash(&blob), "0".repeat(64));
    for (path, status) in [
        (format!("blobs/{}", &other[1..]), 400),
        ("blobs/%ff".into(), 400),
        (format!("slices/{hash}?bytes=x"), 400),
        (format!("slices/{hash}?bytes=0-0,2-2,4-4"), 400),
        (format!("slices/{hash}?group=3k"), 400),
        (format!("blobs/{other}"), 404),
        (format!("slices/{other}"), 404),
        (format!("blobs/{other}.obao"), 404),
        (format!("dirs/{hash}/a"), 404),
        ("nothing".into(), 404),
    ] {
        let response = fetch(&format!("{}/{path}", server.origin()));
        assert_eq!(
            [header(&response, "content-type"), header(&response, "cache-control")],
            ["application/problem+json", "no-store"]
        );
        assert_eq!(json(&response.bytes().unwrap())["status"], status, "{path}");
    }
}

#[test]
fn a_changed_file_is_not_served_and_a_touched_one_is() {
    let (program, server, blob) = served(100_000, &[]);
    assert_eq!(fetch(&server.url).status(), 200);
    program.write("served/file.bin", flipped(&blob, 90_000));
    assert_eq!(fetch(&server.url).status(), 404);
    program.write("served/file.bin", &blob);
    assert!(fetch(&server.url).bytes().unwrap() == blob);
}

#[test]
fn rot_is_an_error_in_the_first_group_and_a_short_body_later() {
    let (program, blob) = (baostream!(), data(MIB));
    program.write("file", &blob);
    program.ok(&["store", "add", "file", "--store", "s"]);
    let stored = program.path(format!("s/blobs/{}", hash(&blob)));
    std::fs::remove_file(&stored).unwrap();
    std::fs::write(stored, flipped(&blob, 40_000)).unwrap();
    let mut server = program.serve(&["--store", "s"]);
    server.url += &format!("blobs/{}", hash(&blob));
    assert_eq!(fetch_range(&server.url, "33000-").status(), 500);
    assert_eq!(fetch_range(&server.url, "33000-33001,0-1").status(), 500);
    let response = fetch(&server.url);
    assert_eq!(response.status(), 200);
    assert!(partial_body(response) == (blob[..32_768].to_vec(), false));
    eventually("all three are logged", || server.log().matches("offset 32768").count() == 3);
}

#[test]
fn a_blob_never_runs_as_script_and_only_content_has_cors() {
    let (_program, server, _) = served(10, &[]);
    let response = fetch(&server.url.replace("file.bin", "x.html"));
    assert_eq!(header(&response, "content-type"), "application/octet-stream");
    assert_eq!(
        [header(&response, "x-content-type-options"), header(&response, "content-security-policy")],
        ["nosniff", "sandbox"]
    );
    assert_eq!(header(&response, "access-control-allow-origin"), "*");
    assert_eq!(request("OPTIONS", &server.url).send().unwrap().status(), 204);
    assert_eq!(header(&fetch(&server.origin()), "access-control-allow-origin"), "");
}

#[test]
fn the_index_is_paged_and_deaf_to_other_host_names() {
    let program = baostream!();
    (0..5).for_each(|n| program.write(format!("all/{n}&'x.mp4"), [n]));
    let server = program.serve(&["all", "--allow-host", "media.example"]);
    let (mut next, mut names) = (Some("/?limit=2".to_owned()), Vec::new());
    while let Some(path) = next {
        let page =
            request("GET", &(server.origin() + &path)).header("accept", "application/json").send();
        let page = json(&page.unwrap().bytes().unwrap());
        names.extend(
            page["blobs"]
                .as_array()
                .unwrap()
                .iter()
                .map(|blob| blob["name"].as_str().unwrap().to_owned()),
        );
        next = page["next"].as_str().map(Into::into);
    }
    names.sort();
    assert_eq!((names.len(), &*names[0], &*names[1]), (6, "all", "all/0&'x.mp4"));
    for (host, status) in
        [("localhost:1", 200), ("[::1]", 200), ("Media.Example", 200), ("other.example", 403)]
    {
        assert_eq!(
            request("GET", &server.origin()).header("host", host).send().unwrap().status(),
            status,
            "{host}"
        );
    }
}

#[test]
fn requests_are_counted_and_logged_as_json() {
    let (_program, server, _) = served(1000, &["--log-format", "json"]);
    fetch(&format!("{}?signature=secret", server.url)).bytes().unwrap();
    eventually("it is logged", || server.log().contains("\"status\":200"));
    let line = json(server.log().lines().last().unwrap().as_bytes());
    assert_eq!((&line["method"], &line["bytes"]), (&"GET".into(), &1000.into()));
    assert!(!server.log().contains("secret"));
    let metrics = fetch(&format!("{}/metrics", server.origin())).text().unwrap();
    assert!(metrics.contains(r#"baostream_http_requests_total{method="GET",route="/blobs/{hash}/{name}",status="200"} 1"#), "{metrics}");
}

#[test]
fn paths_alone_never_expose_the_store_and_a_store_is_seen_to_change() {
    let program = baostream!();
    program.write("a", "public");
    program.write("b", data(MIB));
    let mut command = program.command(&["serve", "a"]);
    let paths =
        Running::start(command.env("BAOSTREAM_STORE", "s").env("BAOSTREAM_LISTEN", "127.0.0.1:0"));
    let store = program.serve(&["--store", "s"]);
    let hash = program.text(&["store", "add", "b", "--store", "s"])[..64].to_owned();
    let status =
        |server: &Running| fetch(&format!("{}/blobs/{hash}", server.origin())).status().as_u16();
    assert_eq!([status(&paths), status(&store)], [404, 200]);
    program.ok(&["store", "rm", &hash, "--store", "s"]);
    program.ok(&["store", "gc", "--store", "s"]);
    assert_eq!(status(&store), 404);
}

#[test]
fn a_web_folder_is_hosted_and_nothing_beside_it() {
    let program = baostream!();
    program.write("site/index.html", "<p>");
    program.write("site/a.wasm", "");
    program.write("secret", "");
    let server = program.serve(&["secret", "--web", "site"]);
    let get = |path: &str| fetch(&format!("{}/{path}", server.origin()));
    assert_eq!(get("web").text().unwrap(), "<p>");
    let link = get("web?url=a%2Fb&file=c");
    assert_eq!((link.url().path(), link.url().query()), ("/web/", Some("url=a%2Fb&file=c")));
    assert_eq!(header(&get("web/a.wasm"), "content-type"), "application/wasm");
    assert_eq!(get("web/..%2fsecret").status(), 404);
}

#[cfg(unix)]
#[test]
fn a_directory_with_links_is_listed_and_served_through_them() {
    let program = baostream!();
    program.write("site/real/a.txt", "content");
    std::fs::create_dir(program.path("site/empty")).unwrap();
    for (target, link) in [("real/a.txt", "site/file"), ("real", "site/folder")] {
        std::os::unix::fs::symlink(target, program.path(link)).unwrap();
    }
    for args in [&["site", "--archive"][..], &["site", "--archive", "--store", "s"]] {
        let server = program.serve(args);
        assert!(fetch(&server.url).text().unwrap().starts_with("{\"baostream-dir\":2}"));
        let hash = server.url.split('/').nth(4).unwrap();
        let member = |path| fetch(&format!("{}/dirs/{hash}/{path}", server.origin()));
        assert_eq!(member("real/a.txt").text().unwrap(), "content");
        assert_eq!(
            ["file", "folder/a.txt"].map(|path| member(path).text().unwrap()),
            ["content"; 2]
        );
        assert_eq!(member("empty").status(), 404);
        let command = format!("baostream get -r '{}'", server.url);
        assert!(fetch(&server.origin()).text().unwrap().contains(&command));
    }
}
