//! One cache for `get`, `play` and the edge: shared among processes, and of use without a host.

use crate::checksums::sha256;
use crate::feeds::{Job, with_keys, words};
use crate::*;
use baostream_harness::{Host, Response, hash};

/// A host for the program's folder `site`, which is slow enough that runs overlap.
fn slow_site(program: &Program) -> Host {
    let root = program.path("site");
    Host::start(move |request| match std::fs::read(root.join(&request.path()[1..])) {
        Ok(bytes) => Response { rate: Some(8_000_000), ..Response::file(request, &bytes) },
        Err(_) => Response::new(404, ""),
    })
}

fn at_once(program: &Program, line: impl Fn(usize) -> String) {
    let jobs = Vec::from_iter((0..4).map(|index| Job::start(program, &line(index))));
    for mut job in jobs {
        job.ends(0);
    }
}

#[test]
fn four_runs_at_once_fetch_a_file_or_a_folder_once() {
    let program = baostream!();
    let blob = data(12 * MIB);
    program.write("site/file", &blob);
    program.ok(&["publish", "site/file"]);
    for index in 0..40 {
        program.write(format!("folder/{index}"), data(300_000 + index));
    }
    let folder = &program.text(&words("publish folder --out site"))[..64];
    let ways = [
        format!("/file --hash {}", hash(&blob)),
        format!("/file --hash {} --range 1-", hash(&blob)),
        format!("/file --checksum sha256:{}", sha256(&blob)),
        format!("/ --hash {folder}"),
    ];
    for (way, arguments) in ways.iter().enumerate() {
        let host = slow_site(&program);
        let url = host.origin();
        at_once(&program, |run| format!("get {url}{arguments} -o {way}-{run} --store cache-{way}"));
        assert!(host.sent() < 15 * MIB as u64, "{arguments}: {}", host.sent());
    }
    assert!(program.read("0-3") == blob && program.read("1-3") == blob[1..]);
    assert!(program.read("2-3") == blob && program.read("3-3/7") == data(300_007));
}

#[test]
fn a_run_that_has_been_stopped_holds_up_nobody() {
    let program = baostream!();
    let blob = data(2 * MIB);
    let slow = Host::start(|_| Response { stall_after: Some(0), ..Response::new(200, "x") });
    let flags = format!("--hash {} --store cache", hash(&blob));
    let mut command = program.command(&words(&format!("get {} -o first {flags}", slow.url())));
    let mut first = command.spawn().unwrap();
    eventually("it fetches", || !slow.requests().is_empty());
    signal("STOP", &first);
    let host = Host::honest(&blob);
    let second = program.run(&words(&format!("get {} -o second {flags}", host.url())));
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(second.status.success() && program.read("second") == blob);
}

#[test]
fn a_get_leaves_the_quota_that_an_edge_has_set() {
    let (program, origin, blob) = served(3 * MIB, &[]);
    drop(program.serve(&["--store", "cache", "--upstream", &origin.origin(), "--quota", "2M"]));
    program.ok(&["get", &origin.url, "--store", "cache"]);
    assert!(program.read("file.bin") == blob);
    let stored = baostream_store::blocking::Store::open(program.path("cache")).unwrap();
    assert!((1..=2 * MIB as u64).contains(&stored.stat(hash(&blob)).unwrap().held.ranges.bytes()));
    assert!(program.fails(2, &["get", &origin.url, "--quota", "1G"]).contains("--store"));
}

#[test]
fn offline_reads_what_was_fetched_by_hash_checksum_list_pin_or_feed() {
    let program = with_keys(baostream!());
    let blob = data(100_000);
    program.write("site/data/a", &blob);
    program.write("SUMS", format!("{}  a\n", sha256(&blob)));
    let folder = &program.text(&words("publish site/data"))[..64];
    program.ok(&words("publish site/data --out site --feed f --identity key"));
    let host = Host::site(program.path("site"), |_, _| {});
    let url = host.origin();
    let ways = [
        (format!("{url}/ --hash {}", hash(&blob)), ""),
        (format!("{url}/data/a --checksum sha256:{}", sha256(&blob)), ""),
        (format!("-i SUMS {url}/data/"), "/a"),
        (format!("{url}/data.pin --hash {folder}"), "/a"),
        (format!("{url}/data.pin/a --trust"), ""),
        (format!("{url}/feeds/f --signer key.pub"), "/a"),
    ];
    for (way, (arguments, inside)) in ways.iter().enumerate() {
        let line = |output: &str| format!("get {arguments} --store cache-{way} -o {output}-{way}");
        program.ok(&words(&format!("store add key.pub --store cache-{way}")));
        let error = program.fails(4, &words(&format!("{} --offline", line("early"))));
        assert!(error.contains("offline mode is on"), "{error}");
        program.ok(&words(&line("online")));
        let asked = host.requests().len();
        program.ok(&words(&format!("{} --offline", line("offline"))));
        assert!(program.read(format!("offline-{way}{inside}")) == blob, "{arguments}");
        assert_eq!(host.requests().len(), asked, "{arguments}");
    }
}

#[test]
fn offline_believes_no_feed_that_has_expired() {
    let program = with_keys(baostream!());
    program.write("file", "text");
    program.ok(&words("publish file --out site --feed f --identity key --expires 3s"));
    let host = Host::site(program.path("site"), |_, _| {});
    let line = format!("get {}/feeds/f --signer key.pub --store cache -o -", host.origin());
    assert_eq!(program.text(&words(&line)), "text");
    let offline = format!("{line} --offline");
    eventually("it has expired", || !program.run(&words(&offline)).status.success());
    assert!(program.fails(3, &words(&offline)).contains("expired"));
}

#[test]
fn what_the_cache_has_is_the_base_of_an_update() {
    let program = baostream!();
    let old = data(3 * MIB);
    let new = [b"moved by a few bytes", &old[..]].concat();
    program.write("v1/large", &old);
    program.write("v2/large", &new);
    let publish = |line| program.text(&words(line))[..64].to_owned();
    let first = publish("publish v1 --out site");
    let folder = publish("publish v2 --out site --from v1");
    let file = publish("publish v2/large --out site --from v1/large");
    let host = Host::site(program.path("site"), |_, _| {});
    for (way, second, path) in [(0, folder, "new-0/large"), (1, file, "new-1")] {
        let get = format!("get {}/ --store cache-{way} --hash", host.origin());
        program.ok(&words(&format!("{get} {first} -o old-{way}")));
        let before = host.sent();
        program.ok(&words(&format!("{get} {second} -o new-{way}")));
        assert!(program.read(path) == new);
        assert!(host.sent() - before < MIB as u64, "{path}: {}", host.sent() - before);
    }
}

#[test]
fn what_was_played_plays_again_with_the_host_down() {
    let (program, origin, blob) = served(8 * MIB, &[]);
    let play = ["play", &origin.url.clone(), "--store", "cache", "--retries", "0"];
    let half = format!("0-{}", 4 * MIB - 1);
    let mut first = Running::start(&mut program.command(&play));
    assert!(fetch_range(&first.url, &half).bytes().unwrap() == blob[..4 * MIB]);
    signal("INT", &first.child);
    assert!(first.child.wait().unwrap().success());
    drop(origin);
    let second = Running::start(&mut program.command(&play));
    assert!(fetch_range(&second.url, &half).bytes().unwrap() == blob[..4 * MIB]);
}

#[test]
fn an_edge_mends_rot_in_its_cache_without_a_broken_response() {
    let (program, origin, blob) = served(3 * MIB, &[]);
    program.ok(&["get", &origin.url, "--store", "cache"]);
    program.write(format!("cache/blobs/{}", hash(&blob)), flipped(&blob, 2 * MIB));
    let edge = program.serve(&["--store", "cache", "--upstream", &origin.origin()]);
    assert!(fetch(&format!("{}/blobs/{}", edge.origin(), hash(&blob))).bytes().unwrap() == blob);
}
