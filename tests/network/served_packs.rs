//! Packs on our server and on an edge: how they get there, are served, and go.

use crate::uploads::writable;
use crate::*;
use baostream_harness::{Host, Response, hash, s3::S3};
use std::sync::{Arc, Mutex};

/// Text that zstd shrinks to about a third.
fn text(len: usize) -> Vec<u8> {
    data(len).iter().map(|byte| b"abcd"[usize::from(byte % 4)]).collect()
}

/// Writes `old`, and `new` with an insertion, whose bytes it returns.
fn versions(program: &Program) -> Vec<u8> {
    let old = text(3 * MIB);
    let new = [&old[..1000], b"inserted", &old[1000..]].concat();
    program.write("old", old);
    program.write("new", &new);
    new
}

/// Downloads `blob`, and gives the bytes that came as a pack, and those that came out of it.
#[track_caller]
fn get(program: &Program, origin: &str, blob: &[u8], more: &[&str]) -> [usize; 2] {
    let url = format!("{origin}/blobs/{}", hash(blob));
    let result = json(&program.ok(&[&["get", &url, "-o", "out", "--json"], more].concat()));
    assert!(program.read("out") == blob);
    std::fs::remove_file(program.path("out")).unwrap();
    ["packed", "unpacked"].map(|key| result["mirrors"][0][key].as_u64().unwrap() as usize)
}

fn pack_url(origin: &str, blob: &[u8]) -> String {
    format!("{origin}/blobs/{}.pack", hash(blob))
}

fn pushed_packs_are_used_replaced_and_dropped(program: &Program, origin: &str) {
    let blob = versions(program);
    let push = |flags: &[&str]| {
        let args = ["push", "new", origin, "--token-file", "token", "--json"];
        json(&program.ok(&[&args, flags].concat()))["pack"].as_u64()
    };
    assert_eq!((push(&[]), get(program, origin, &blob, &[])), (None, [0, 0]));
    let (size, url) = (push(&["--level", "1"]).unwrap(), pack_url(origin, &blob));
    let first = fetch(&url);
    assert_eq!(header(&first, "cache-control"), "public, no-cache, no-transform");
    assert_eq!(first.content_length(), Some(size));
    let [packed, unpacked] = get(program, origin, &blob, &[]);
    assert!(packed < blob.len() / 2 && unpacked == blob.len(), "{packed} {unpacked}");

    let unless_same = || request("GET", &url).header("if-none-match", header(&first, "etag"));
    assert_eq!(unless_same().send().unwrap().status(), 304);
    push(&["--from", "old", "--level", "1"]);
    assert_eq!(unless_same().send().unwrap().status(), 200);
    let [packed, unpacked] = get(program, origin, &blob, &["--base", "old"]);
    assert!(packed < 50_000 && unpacked == blob.len(), "{packed} {unpacked}");

    let blob_url = url.strip_suffix(".pack").unwrap();
    assert_eq!(request("DELETE", blob_url).bearer_auth("w").send().unwrap().status(), 204);
    push(&[]);
    assert_eq!(fetch(&url).status(), 404);
}

#[test]
fn a_pushed_pack_is_used_replaced_and_dropped_with_its_blob() {
    let (program, server) = writable(&[]);
    pushed_packs_are_used_replaced_and_dropped(&program, &server.origin());
}

#[test]
#[ignore = "needs minio and curl"]
fn so_is_one_in_a_bucket() {
    let (program, s3) = (baostream!(), S3::start());
    program.write("token", "w");
    s3.make_bucket("packs");
    let mut serve = program.command(&["serve", "--listen", "0", "--store", "s3://packs/store"]);
    let server = Running::start(serve.args(["--write-token-file", "token"]).envs(s3.env()));
    pushed_packs_are_used_replaced_and_dropped(&program, &server.origin());
}

#[test]
fn a_folders_pack_is_made_with_its_filter_by_push_and_by_store_add() {
    let (program, server) = writable(&[]);
    for (name, len) in [("site/a", 50_000), ("site/b/c", 70_000), ("site/skip.tmp", 9)] {
        program.write(name, text(len));
    }
    let (origin, flags) = (server.origin(), ["--pack", "--exclude", "*.tmp", "--json"]);
    let run = |args: &[&str]| json(&program.ok(&[args, &flags].concat()));
    let pushed = run(&["push", "site", &origin, "--token-file", "token"]);
    let added = run(&["store", "add", "site", "--store", "other"]);
    assert_eq!((&added["hash"], &added["pack"]), (&pushed["hash"], &pushed["pack"]));
    let name = format!("blobs/{}.pack", added["hash"].as_str().unwrap());
    let served = fetch(&format!("{origin}/{name}")).bytes().unwrap();
    assert!(served.len() < 60_000 && served == program.read(format!("other/{name}")));
    let edge = program.serve(&["--upstream", &origin]);
    for (host, out) in [(origin.clone(), "direct"), (edge.origin(), "relayed")] {
        let url = format!("{host}/{}", name.trim_end_matches(".pack"));
        let result = json(&program.ok(&["get", "-r", &url, "-o", out, "--json"]));
        assert!(result["mirrors"][0]["unpacked"].as_u64().unwrap() >= 120_000, "{result}");
        assert!(program.read(format!("{out}/b/c")) == text(70_000));
    }
    let listed = json(&program.ok(&["store", "ls", "--store", "other", "--json"]));
    assert_eq!(listed["pack"], served.len());
    assert!(program.fails(2, &["store", "add", "-", "--pack"]).contains("save the input"));
}

#[test]
fn a_pack_is_read_as_its_blob_is_and_written_only_whole_and_with_the_token() {
    let (program, blob) = (baostream!(), text(100_000));
    ["r", "w"].iter().for_each(|token| program.write(token, token));
    program.write("file", &blob);
    program.ok(&["publish", "file", "--pack"]);
    let (pack, tokens) =
        (program.read("file.pack"), ["--read-token-file", "r", "--write-token-file", "w"]);
    let server =
        program.serve(&[&["--store", "s", "--max-upload-size", "200k"], &tokens[..]].concat());
    let url = pack_url(&server.origin(), &blob);
    let put = |token, body: &[u8]| {
        request("PUT", &url).bearer_auth(token).body(body.to_vec()).send().unwrap().status()
    };
    assert_eq!(put("w", &pack), 404);
    program.ok(&["store", "add", "file", "--store", "s"]);
    assert_eq!([put("r", &pack), put("w", &data(MIB)), put("w", &pack)], [401, 413, 201]);
    for bad in [&pack[..pack.len() - 1], &flipped(&pack, 20), b"<html>"] {
        assert_eq!(put("w", bad), 422);
    }

    assert_eq!(fetch(&url).status(), 401);
    let blob_url = url.strip_suffix(".pack").unwrap();
    let link = program.text(&["sign", blob_url, "--token-file", "r", "--expires", "1h"]);
    let signed = format!("{url}?{}", link.trim().split_once('?').unwrap().1);
    assert!(fetch(&signed).bytes().unwrap() == pack);
    assert!(fetch_range(&signed, "5-99").bytes().unwrap() == pack[5..100]);
    let parts = fetch_range(&signed, "0-7,100-199");
    assert!(header(&parts, "content-type").starts_with("multipart/byteranges"));
    assert!(parts.bytes().unwrap().windows(100).any(|bytes| *bytes == pack[100..200]));
    let head = request("HEAD", &signed).send().unwrap();
    assert_eq!(header(&head, "content-length"), pack.len().to_string());
    assert_eq!(header(&head, "cache-control"), "private, no-cache, no-transform");
}

#[test]
fn a_file_in_place_has_the_pack_beside_it_while_that_is_for_its_hash() {
    for args in [&["new"][..], &["new", "--store", "s"]] {
        let program = baostream!();
        let (blob, server) = (versions(&program), program.serve(args));
        let status = || fetch(&pack_url(&server.origin(), &blob)).status();
        program.ok(&["publish", "old", "--level", "1"]);
        program.write("new.pack", program.read("old.pack"));
        assert_eq!(status(), 404);
        program.ok(&["publish", "new", "--level", "1"]);
        assert_eq!(get(&program, &server.origin(), &blob, &[])[1], blob.len());
        program.write("new", "edited");
        assert_eq!(status(), 404);
    }
}

#[test]
fn an_edge_caches_a_pack_within_its_quota_and_sees_it_replaced() {
    let (program, origin) = writable(&[]);
    let blob = versions(&program);
    let push = |args: &[&str]| {
        program.ok(&[&["push", "--token-file", "token"], args, &[&origin.origin()]].concat())
    };
    push(&["new", "--level", "1"]);
    let start =
        || program.serve(&["--store", "e", "--upstream", &origin.origin(), "--quota", "4M"]);
    let reads = || {
        origin.log().lines().filter(|it| it.contains("method=GET") && it.contains(".pack")).count()
    };
    let pack = fetch(&pack_url(&origin.origin(), &blob)).bytes().unwrap();
    assert!(fetch(&pack_url(&start().origin(), &blob)).bytes().unwrap() == pack);
    eventually("both reads are logged", || reads() == 2);

    // After a restart it has it still, but for a block that has rotted.
    let name = format!("e/blobs/{}.relayed", hash(&blob));
    program.write(&name, flipped(&program.read(&name), 100));
    let edge = start();
    let url = pack_url(&edge.origin(), &blob);
    assert!(fetch_range(&url, "600000-").bytes().unwrap() == pack[600_000..]);
    assert_eq!(reads(), 2);
    assert_eq!(get(&program, &edge.origin(), &blob, &[])[1], blob.len());

    push(&["new", "--from", "old", "--level", "1"]);
    let size = || header(&request("HEAD", &url).send().unwrap(), "content-length").to_owned();
    eventually("the edge has seen the new one", || size() != pack.len().to_string());
    let [packed, unpacked] = get(&program, &edge.origin(), &blob, &["--base", "old"]);
    assert!(packed < 50_000 && unpacked == blob.len(), "{packed} {unpacked}");

    // The other blob would fit beside this one's few groups, but not beside its pack.
    let other = data(3 * MIB + MIB / 2);
    program.write("other", &other);
    push(&["other"]);
    get(&program, &edge.origin(), &other, &[]);
    eventually("the pack has been evicted", || !program.path(&name).exists());
}

#[test]
fn an_upstreams_outage_or_bad_pack_costs_an_edges_clients_only_the_raw_bytes() {
    let (program, blob) = (baostream!(), text(MIB));
    program.write("file", &blob);
    program.ok(&["publish", "file", "--level", "1"]);
    let (sound, outboard) = (program.read("file.pack"), program.read("file.obao"));
    let (pack, file) = (Arc::new(Mutex::new(sound.clone())), blob.clone());
    let (served, refusals) = (pack.clone(), Arc::new(Mutex::new(0)));
    let refused = refusals.clone();
    let upstream = Host::start(move |request| match request.is_outboard() {
        _ if request.path().starts_with("/slices") => Response::new(404, ""),
        _ if request.is_pack() => match &served.lock().unwrap()[..] {
            [] => {
                *refused.lock().unwrap() += 1;
                Response::new(503, "")
            }
            pack => Response::file(request, pack),
        },
        true => Response::file(request, &outboard),
        false => Response::file(request, &file),
    });
    let through_edge = || {
        let edge = program.serve(&["--upstream", &upstream.origin()]);
        get(&program, &edge.origin(), &blob, &[])[1]
    };
    assert_eq!(through_edge(), blob.len());

    let edge = program.serve(&["--upstream", &upstream.origin()]);
    let is_served = || fetch(&pack_url(&edge.origin(), &blob)).bytes().unwrap() == sound;
    assert!(is_served());
    pack.lock().unwrap().clear();
    eventually("it has asked again in vain", || {
        assert!(is_served());
        *refusals.lock().unwrap() > 0
    });

    for bad in [flipped(&sound, sound.len() / 2), sound[..sound.len() / 2].into(), data(99)] {
        *pack.lock().unwrap() = bad;
        assert!(through_edge() < blob.len());
    }
}
