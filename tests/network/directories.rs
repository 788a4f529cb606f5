//! `serve DIR`, `/dirs` and `get -r`.

use crate::*;
use baostream_harness::{Host, Response, hash};

fn files() -> [(&'static str, Vec<u8>); 6] {
    [
        ("a", data(MIB)),
        ("a.part", data(9)),
        ("b/c d/é#%.txt", data(70_000)),
        ("b/empty", vec![]),
        ("b/same", data(9)),
        ("large", data(5 * MIB)),
    ]
}

fn tree() -> Program {
    let program = baostream!();
    files().iter().for_each(|(name, bytes)| program.write(format!("tree/{name}"), bytes));
    program
}

#[track_caller]
pub fn assert_tree(program: &Program, folder: &str) {
    for (name, bytes) in files() {
        assert!(program.read(format!("{folder}/{name}")) == bytes, "{name}");
    }
}

#[test]
fn a_folder_arrives_identical_and_a_second_run_fetches_only_what_is_wrong() {
    let program = tree();
    let server = program.serve(&["tree"]);
    program.ok(&["get", "-r", &server.url, "-o", "copy"]);
    assert_tree(&program, "copy");
    program.write("copy/large", flipped(&data(5 * MIB), 77));
    program.write("copy/mine", "kept");
    let result = json(&program.ok(&["get", "-r", &server.url, "-o", "copy", "--json"]));
    assert_eq!(result["size"].as_u64().unwrap() - result["reused"].as_u64().unwrap(), 16_384);
    assert_tree(&program, "copy");
    assert_eq!(program.read("copy/mine"), b"kept");

    let member =
        server.url.replace("/blobs/", "/dirs/").replace("/tree", "/b/c%20d/%C3%A9%23%25.txt");
    assert!(fetch_range(&member, "5-").bytes().unwrap() == data(70_000)[5..]);
    program.ok(&["get", &member]);
    assert!(program.read("é#%.txt") == data(70_000));
    assert_eq!(fetch(&member.replace(".txt", "")).status(), 404);
}

#[test]
fn a_published_folder_arrives_from_a_static_host() {
    let program = tree();
    let hash = program.text(&["publish", "tree", "--out", "site"])[..64].to_owned();
    let site = program.path("site");
    let host = Host::start(move |request| {
        std::fs::read(site.join(&request.path()[1..]))
            .map_or(Response::new(404, ""), |file| Response::file(request, &file))
    });
    program.ok(&["get", "-r", &host.origin(), "--hash", &hash]);
    assert_tree(&program, &hash);
    assert_eq!(
        host.requests().iter().filter(|request| request.path().starts_with("/slices")).count(),
        1
    );
}

#[test]
fn a_pushed_folder_arrives_and_is_not_sent_twice() {
    let program = tree();
    program.write("token", "w");
    let server = program.serve(&["--store", "s", "--write-token-file", "token"]);
    let push = || {
        json(&program.ok(&["push", "tree", &server.origin(), "--token-file", "token", "--json"]))
    };
    assert_eq!(push()["sent"], 6);
    let again = push();
    assert_eq!((&again["sent"], &again["present"]), (&0.into(), &6.into()));
    program.ok(&["store", "gc", "--store", "s"]);
    program.ok(&["get", "-r", again["url"].as_str().unwrap(), "-o", "copy"]);
    assert_tree(&program, "copy");
}

#[cfg(unix)]
#[test]
fn no_manifest_or_symlink_leads_outside_the_target() {
    let program = baostream!();
    program.write("payload", "x");
    let outside = program.path("outside");
    std::fs::create_dir_all(program.path("target")).unwrap();
    std::fs::create_dir(&outside).unwrap();
    std::os::unix::fs::symlink(&outside, program.path("target/link")).unwrap();
    for path in ["../outside/x", &format!("{}/x", outside.display()), "link/x", "link"] {
        let line =
            format!(r#"{{"executable":true,"hash":"{}","path":"{path}","size":"1"}}"#, hash(b"x"));
        program.write("manifest", format!("{{\"baostream-dir\":1}}\n{line}\n"));
        let server = program.serve(&["manifest", "payload"]);
        program.fails(1, &["get", "-r", &server.url, "-o", "target"]);
        assert_eq!(outside.read_dir().unwrap().count(), 0, "{path}");
    }
}

#[cfg(unix)]
#[test]
fn programs_stay_executable() {
    use std::os::unix::fs::PermissionsExt;
    let program = tree();
    std::fs::set_permissions(program.path("tree/a"), PermissionsExt::from_mode(0o755)).unwrap();
    program.ok(&["get", "-r", &program.serve(&["tree"]).url, "-o", "copy"]);
    let may_run = |name| program.path(name).metadata().unwrap().permissions().mode() & 0o100 != 0;
    assert_eq!([may_run("copy/a"), may_run("copy/large")], [true, false]);
}

#[test]
fn paths_served_with_a_store_are_hashed_again_only_when_they_change() {
    let program = tree();
    let start = || program.serve(&["tree", "--store", "s"]);
    let outboard =
        || program.path(format!("s/served/blobs/{}.obao", hash(&data(5 * MIB)))).metadata();
    drop(start());
    let written = outboard().unwrap().modified().unwrap();

    program.write("tree/new", "new");
    let server = start();
    assert_eq!(outboard().unwrap().modified().unwrap(), written);
    program.ok(&["get", "-r", &server.url, "-o", "copy"]);
    assert_tree(&program, "copy");
    assert_eq!(program.read("copy/new"), b"new");

    program.write("tree/a", flipped(&data(MIB), 5));
    let response = fetch(&format!("{}/blobs/{}", server.origin(), hash(&data(MIB))));
    assert_eq!(response.status(), 404);

    // Only the folder's newest directory is kept.
    drop(start());
    program.ok(&["store", "verify", "--store", "s/served"]);
    assert_eq!(fetch(&server.url).status(), 404);
}

#[test]
fn two_members_are_not_mirrors_of_one_blob() {
    let directory = format!("{DOWN}/dirs/{}", "0".repeat(64));
    for first in [format!("{directory}/a"), directory.clone()] {
        let error =
            baostream!().fails(2, &["get", &first, &format!("{directory}/b"), "-o", "two/"]);
        assert!(error.contains("mirrors of the first"), "{error}");
    }
}

#[test]
fn a_listed_member_that_cannot_be_supplied_is_a_502() {
    let program = baostream!();
    program.write("tree/here", "here");
    program.write("tree/gone", "gone");
    let origin = program.serve(&["tree"]);
    let directory = origin.url.split('/').nth(4).unwrap();
    program.write("listing", fetch(&origin.url).bytes().unwrap());
    program.ok(&["store", "add", "listing", "tree/here", "--store", "s"]);
    std::fs::remove_file(program.path("tree/gone")).unwrap();
    let store = program.serve(&["--store", "s"]);
    let edge = program.serve(&["--upstream", &store.url]);
    let member = format!("{}dirs/{directory}/here", store.url);
    let gateway = Running::start(&mut program.command(&["play", &member]));
    for server in [&origin, &store, &edge, &gateway] {
        for method in ["GET", "HEAD"] {
            let statuses = ["here", "gone", "unlisted"].map(|path| {
                let url = format!("{}/dirs/{directory}/{path}", server.origin());
                request(method, &url).send().unwrap().status()
            });
            assert_eq!(statuses, [200, 502, 404], "{method} {}", server.url);
        }
    }
}
