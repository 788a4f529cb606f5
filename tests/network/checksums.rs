//! `get` of a file that is known only by a checksum.

use crate::*;
use baostream_harness::{Host, Request, Response, hash};
use sha2::{Digest, Sha256};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

pub fn sha256(bytes: &[u8]) -> String {
    data_encoding::HEXLOWER.encode(&Sha256::digest(bytes))
}

fn checksum(bytes: &[u8]) -> String {
    format!("sha256:{}", sha256(bytes))
}

fn bare(file: &[u8]) -> Host {
    Host::with_files(file, None)
}

fn is_ranged(request: &Request) -> bool {
    request.header("range").is_some()
}

/// A host that waits for ever where a response comes to offset 100,000.
fn stalling_early(file: &[u8]) -> Host {
    let file = file.to_vec();
    Host::start(move |request| {
        let start = request.ranges(file.len()).first().map_or(0, |range| range.start as usize);
        Response { stall_after: 100_000usize.checked_sub(start), ..Response::file(request, &file) }
    })
}

/// A host that sends the start of the file, and nothing but heads after that.
fn fading(file: &[u8]) -> Host {
    let file = file.to_vec();
    Host::start(move |request| {
        let response = Response::file(request, &file);
        if is_ranged(request) {
            Response { stall_after: Some(0), ..response }
        } else {
            Response { cut_after: Some(100_000), ..response }
        }
    })
}

#[test]
fn a_small_file_takes_one_plain_request() {
    let (program, file) = (baostream!(), data(MIB / 2));
    let host = bare(&file);
    assert!(program.ok(&["get", &host.url(), "--checksum", &checksum(&file), "-o", "-"]) == file);
    assert_eq!(Vec::from_iter(host.requests().iter().map(is_ranged)), [false]);
}

#[test]
fn the_other_mirrors_take_over_from_one_that_stalls() {
    let (program, file) = (baostream!(), data(4 * MIB));
    let first = fading(&file);
    let second = bare(&file).after(&first);
    let args = ["get", &first.url(), &second.url(), "--checksum", &checksum(&file), "--json"];
    let report = json(&program.ok(&[&args[..], &["--timeout", "600"]].concat()));
    assert!(program.read("file.bin") == file);
    assert_eq!(report["hash"], hash(&file).to_string());
    let verified = [0, 1].map(|mirror| report["mirrors"][mirror]["verified"].as_u64().unwrap());
    assert!(verified[1] > 0 && verified[0] + verified[1] == file.len() as u64, "{report}");
}

#[test]
fn a_killed_download_goes_on_around_its_gaps() {
    let (program, file) = (baostream!(), data(12 * MIB));
    let (first, second) = (stalling_early(&file), bare(&file));
    let checksum = checksum(&file);
    let mut command = program.command(&["get", &first.url(), "--checksum", &checksum]);
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    let end = (file.len() as u64).to_le_bytes();
    eventually("the record has the file's end", || {
        let part = std::fs::read(program.path("file.bin.baostream.part")).unwrap_or_default();
        part.get(file.len()..).is_some_and(|record| record.chunks(8).any(|offset| offset == end))
    });
    child.kill().unwrap();
    child.wait().unwrap();
    let report = json(&program.ok(&["get", &second.url(), "--checksum", &checksum, "--json"]));
    assert!(program.read("file.bin") == file);
    assert!(report["reused"].as_u64().unwrap() >= 4 * MIB as u64, "{report}");
    assert_eq!(files_under(&program.path("")).len(), 1);
}

#[test]
fn a_damaged_mirror_is_named_with_the_offset_and_only_its_ranges_are_fetched_again() {
    let (program, file) = (baostream!(), data(6 * MIB));
    let damaged = fading(&flipped(&file, 50_000));
    let sound = [(); 2].map(|()| bare(&file).after(&damaged));
    let [a, b, c] = [&damaged, &sound[0], &sound[1]].map(Host::url);
    let report = json(&program.ok(&["get", &a, &b, &c, "--checksum", &checksum(&file), "--json"]));
    assert!(program.read("file.bin") == file);
    let mirrors = report["mirrors"].as_array().unwrap();
    assert_eq!(mirrors[0]["fault"], "sent wrong data at offset 50000");
    assert!(mirrors[1]["lied"] == false && mirrors[2]["lied"] == false, "{report}");
    let received: u64 = mirrors.iter().map(|it| it["received"].as_u64().unwrap()).sum();
    assert!(received <= file.len() as u64 * 22 / 10, "{report}");
}

#[test]
fn mirrors_with_other_versions_end_in_the_right_file_or_in_exit_3() {
    let (program, file) = (baostream!(), data(2 * MIB));
    let [shorter, other, right] = [&file[1..], &flipped(&file, 0), &file].map(bare);
    let get = ["get", "--checksum", &checksum(&file), &shorter.url(), &other.url()];
    program.fails(3, &get);
    assert!(!program.path("file.bin").exists());
    program.ok(&[&get[..], &[&right.url()]].concat());
    assert!(program.read("file.bin") == file);
}

#[test]
fn a_file_that_is_replaced_in_mid_download_is_fetched_anew() {
    let (program, new) = (baostream!(), data(3 * MIB));
    let checksum = checksum(&new);
    let is_replaced = Arc::new(AtomicBool::new(false));
    let old = flipped(&new, 0);
    let served = new.clone();
    let host = Host::start(move |request| {
        if is_replaced.swap(true, SeqCst) {
            return Response::file(request, &served).header("etag", "\"new\"");
        }
        Response {
            cut_after: Some(100_000),
            ..Response::file(request, &old).header("etag", "\"old\"")
        }
    });
    assert!(program.ok(&["get", &host.url(), "--checksum", &checksum, "-o", "-"]) == new);
}

#[test]
fn with_a_hash_too_parts_are_still_proved_and_both_must_match() {
    let (program, file) = (baostream!(), data(2 * MIB));
    let hash = hash(&file).to_hex();
    let outboard = baostream_encoding::Params::default().outboard(&file).0;
    let damaged = Host::with_files(&flipped(&file, MIB), Some(&outboard));
    let right = checksum(&file);
    let output =
        program.run(&["get", &damaged.url(), "--hash", &hash, "--checksum", &right, "-o", "-"]);
    assert!(output.status.code() == Some(3) && output.stdout == file[..MIB]);

    let wrong = checksum(b"another");
    for host in [Host::honest(&file), bare(&file)] {
        for output in ["-", "out"] {
            let get = ["get", &host.url(), "--hash", &hash, "-o", output, "--checksum"];
            let failed = program.run(&[&get[..], &[&wrong]].concat());
            let message = String::from_utf8_lossy(&failed.stderr);
            assert!(
                failed.status.code() == Some(3) && message.contains("not the checksum"),
                "{message}"
            );
            assert!(!program.path("out").exists());
            program.ok(&[&get[..], &[&right]].concat());
        }
        assert!(program.read("out") == file);
        std::fs::remove_file(program.path("out")).unwrap();
    }
}

#[test]
fn a_checksum_may_be_pasted_without_its_algorithm() {
    let program = baostream!();
    let file = data(100_000);
    let host = Host::with_files(&file, None);
    let url = host.url();
    let get = |digest| ["get", &url, "--checksum", digest, "-o", "-"];
    let [right, wrong, blake3] = [sha256(&file), sha256(b"other"), hash(&file).to_string()];
    assert!(program.ok(&get(&right)) == file);
    assert!(program.ok(&get(&blake3)) == file);
    program.fails(3, &get(&wrong));
    let (md5, sha1) = (&right[..32], &right[..40]);
    for forgeable in [md5, sha1] {
        assert!(program.fails(2, &get(forgeable)).contains("forged"));
    }
}
