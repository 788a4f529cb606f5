//! A store and an edge whose disk is full: a small tmpfs, or errors that strace injects.

use crate::mounts::Mount;
use baostream_harness::{Program, baostream, data, eventually, files_under, hash};
use reqwest::blocking::Client;
use std::fs::{self, File};
use std::io::{self, ErrorKind};

const MIB: usize = 1 << 20;

fn words(line: &str) -> Vec<&str> {
    line.split(' ').chain(["--store", "disk/store"]).collect()
}

/// Takes all the room that is left, as another program would.
fn fill(program: &Program) {
    let mut file =
        File::options().append(true).create(true).open(program.path("disk/filler")).unwrap();
    let error = io::copy(&mut io::repeat(1), &mut file).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::StorageFull);
}

fn free_room(program: &Program) -> usize {
    let output = program.other("df", &["-B1", "--output=avail", "disk"]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().lines().last().unwrap().trim().parse().unwrap()
}

/// Adds a blob of each length, named by that length.
fn add(program: &Program, lens: &[usize]) {
    for len in lens {
        program.write("file", data(*len));
        program.ok(&words(&format!("store add file --name {len}")));
    }
}

fn client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

#[test]
#[ignore = "needs to be root, to mount"]
fn a_store_that_filled_while_closed_is_read_and_emptied() {
    let program = baostream!();
    let _mount = Mount::small(&program, "disk", 16 * MIB);
    add(&program, &[10, 20, 30, MIB, 2 * MIB]);
    for len in [10, 20, MIB] {
        fill(&program);
        assert!(program.fails(1, &words("store add file")).contains("store rm"));
        assert!(program.ok(&words(&format!("store cat {len}"))) == data(len));
        program.ok(&words(&format!("store rm {len}")));
        fill(&program);
        program.ok(&words("store gc"));
    }
    assert_eq!(program.text(&words("store verify")), "verified 2 blobs, 2.0 MiB\n");
    program.ok(&words(&format!("store rm {}", 2 * MIB)));
    add(&program, &[MIB]);
}

#[test]
#[ignore = "needs to be root, to mount"]
fn a_store_without_its_reserve_is_read_and_emptied_too() {
    let program = baostream!();
    let _mount = Mount::small(&program, "disk", 16 * MIB);
    add(&program, &[10, MIB]);
    fs::remove_file(program.path("disk/store/baostream.reserve")).unwrap();
    fill(&program);
    assert!(program.ok(&words("store cat 10")) == data(10));
    program.ok(&words(&format!("store rm {MIB}")));
    assert_eq!(program.text(&words("store verify")), "verified 1 blob, 10 B\n");
}

#[test]
#[ignore = "needs to be root, to mount"]
fn a_store_on_a_disk_with_no_inode_left_is_read_and_emptied() {
    let program = baostream!();
    let _mount = Mount::few_inodes(&program, "disk", 30);
    add(&program, &[10, 20]);
    let made = (0..30).filter(|name| File::create(program.path(format!("disk/{name}"))).is_ok());
    assert!(made.count() < 30);
    assert!(program.ok(&words("store cat 10")) == data(10));
    program.ok(&words("store name --delete 10"));
    program.ok(&words("store rm 20"));
    program.ok(&words("store gc"));
    assert_eq!(program.text(&words("store verify")), "verified 1 blob, 10 B\n");
}

#[test]
#[ignore = "needs to be root, to mount"]
fn more_small_blobs_than_one_commit_has_room_for_are_collected() {
    let program = baostream!();
    let _mount = Mount::small(&program, "disk", 256 * MIB);
    // Those that are kept come last, so that their pages must move as the others go.
    for (name, lens) in [("old", 50_000..50_800), ("new", 51_000..51_800)] {
        lens.for_each(|len| program.write(format!("{name}/{len}"), data(len)));
        program.ok(&words(&format!("store add {name} --name {name}")));
    }
    fill(&program);
    program.ok(&words("store rm old"));
    fill(&program);
    assert!(program.text(&words("store gc")).starts_with("deleted 800 blobs"));
    assert!(free_room(&program) > 35 * MIB);
    assert!(program.text(&words("store verify")).starts_with("verified 801 blobs"));
}

#[test]
#[ignore = "needs to be root, to mount"]
fn a_server_that_uploads_have_filled_serves_and_deletes_also_after_a_restart() {
    let program = baostream!();
    let _mount = Mount::small(&program, "disk", 12 * MIB);
    program.write("token", "secret");
    let serve = || program.serve(&["--store", "disk/store", "--write-token-file", "token"]);
    let (mut server, client, mut stored) = (serve(), client(), Vec::new());
    let request = |method: &str, origin: String, len: usize| {
        let url = format!("{origin}/blobs/{}", hash(&data(len)));
        let request = client.request(method.parse().unwrap(), url).bearer_auth("secret");
        if method == "PUT" { request.body(data(len)) } else { request }.send().unwrap()
    };
    for first in [500_000, 30_000] {
        for len in first.. {
            match request("PUT", server.origin(), len).status().as_u16() {
                201 => stored.push(len),
                507 => break,
                status => panic!("{status} for {len} bytes"),
            }
        }
    }
    assert!(stored.len() > 15, "{stored:?}");
    for is_first in [false, true, false, true] {
        fill(&program);
        for len in &stored {
            assert!(request("GET", server.origin(), *len).bytes().unwrap() == data(*len));
        }
        let len = stored.remove(if is_first { 0 } else { stored.len() - 1 });
        assert!(request("DELETE", server.origin(), len).status().is_success());
        assert_eq!(request("GET", server.origin(), len).status(), 404);
        drop(server);
        fill(&program);
        server = serve();
    }
}

#[test]
#[ignore = "needs to be root, to mount"]
fn an_edge_whose_quota_is_more_than_its_disk_evicts_in_time() {
    let program = baostream!();
    let _mount = Mount::small(&program, "disk", 16 * MIB);
    let lens = 2 * MIB..2 * MIB + 16;
    lens.clone().for_each(|len| program.write(format!("in/{len}"), data(len)));
    let origin = program.serve(&["in"]);
    let edge = program.serve(&["--store", "disk/store", "--upstream", &origin.origin()]);
    for blob in lens.map(data) {
        let response = client().get(format!("{}/blobs/{}", edge.origin(), hash(&blob))).send();
        assert!(response.unwrap().bytes().unwrap() == blob);
        eventually("it is cached", || {
            let entry = program.run(&words(&format!("store ls --json {}", hash(&blob))));
            String::from_utf8_lossy(&entry.stdout).contains(r#""whole":true"#)
        });
        assert!(free_room(&program) > MIB / 2);
    }
    assert!(files_under(&program.path("disk/store/blobs")).len() >= 2 * 4);
    assert!(!edge.log().contains("cannot write"), "{}", edge.log());
}

#[test]
#[ignore = "needs strace"]
fn where_no_write_finds_room_reads_work_and_an_add_says_why_it_fails() {
    let program = baostream!();
    add(&program, &[10, MIB]);
    program.write("file", data(20));
    for errno in ["ENOSPC", "EDQUOT"] {
        let run = |line: &str| {
            let fault = format!("inject=pwrite64,fallocate:error={errno}");
            let mut strace = program.other("strace", &["-f", "-o", "trace", "-e", &fault]);
            strace.arg(env!("CARGO_BIN_EXE_baostream")).args(words(line)).output().unwrap()
        };
        for len in [10, MIB] {
            assert!(run(&format!("store cat {len}")).stdout == data(len), "{errno}");
        }
        for line in ["store add file", "store name other 10"] {
            let output = run(line);
            assert_eq!(output.status.code(), Some(1), "{output:?}");
            assert!(String::from_utf8_lossy(&output.stderr).contains("make room"), "{output:?}");
        }
    }
    assert_eq!(program.text(&words("store verify")), "verified 2 blobs, 1.0 MiB\n");
}

#[test]
#[ignore = "needs to be root, to mount"]
fn a_folder_that_does_not_fit_is_given_up_early_and_finished_once_there_is_room() {
    let program = baostream!();
    let _mount = Mount::small(&program, "disk", 64 * MIB);
    (1..=40).for_each(|index| program.write(format!("tree/{index}"), data(MIB + index)));
    let server = program.serve(&["tree"]);
    let get = ["get", "-r", &server.url, "-o", "disk/out", "--json"];
    fill(&program);
    let report: serde_json::Value = serde_json::from_slice(&program.run(&get).stdout).unwrap();
    let failed = report["failed"].as_array().unwrap().len();
    assert!((1..=16).contains(&failed), "{failed} files were begun");
    fs::remove_file(program.path("disk/filler")).unwrap();
    program.ok(&get);
    assert!((1..=40).all(|index| program.read(format!("disk/out/{index}")) == data(MIB + index)));
}
