//! `get` when parts cannot be proved, so that the whole file must be verified.

use crate::mirrors::liars;
use crate::*;
use baostream_encoding::Params;
use baostream_harness::{Host, Response, hash};
use std::io::Write;

#[test]
fn without_an_outboard_nothing_is_released_until_all_is_verified() {
    let (program, blob) = (baostream!(), data(MIB));
    let (good, bad) =
        (Host::with_files(&blob, None), Host::with_files(&flipped(&blob, MIB - 1), None));
    let hash = hash(&blob).to_hex();
    let output = program.run(&["get", &bad.url(), "--hash", &hash, "-o", "-"]);
    assert!(output.status.code() == Some(3) && output.stdout.is_empty());
    let output = program.run(&[
        "get",
        &bad.url(),
        &good.url(),
        "--hash",
        &hash,
        "-o",
        "-",
        "--range",
        "5-9",
    ]);
    let messages = String::from_utf8(output.stderr).unwrap();
    assert!(
        messages.contains("the whole file")
            && messages.contains(&format!("{} sent a file", bad.url())),
        "{messages}"
    );
    assert_eq!(output.stdout, blob[5..10]);

    // A wrong partial file is not held against the mirror.
    program.write("out.part", [0; 1000]);
    program.ok(&["get", &good.url(), "--hash", &hash, "-o", "out"]);
    assert!(program.read("out") == blob);
}

#[test]
fn other_checksums_verify_and_give_the_blake3_hash() {
    let (program, host) = (baostream!(), Host::with_files(b"abc", None));
    for checksum in [
        "sha256:BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD",
        "blake2b:bddd813c634239723171ef3fee98579b94964e3bb1cb3e427262c8c068d52319",
    ] {
        assert_eq!(
            program.text(&["get", &host.url(), "--checksum", checksum]),
            format!("{}  file.bin\n", hash(b"abc"))
        );
        std::fs::remove_file(program.path("file.bin")).unwrap();
        program.fails(3, &["get", &host.url(), "--checksum", &checksum.replace('3', "4")]);
        assert!(!program.path("file.bin").exists());
    }
}

#[test]
fn a_host_may_answer_403_for_the_outboard_that_it_lacks() {
    let blob = data(MIB);
    let host = Host::bending(&blob, |request, honest| match request.is_outboard() {
        true => Response::new(403, ""),
        false => honest(request),
    });
    assert_eq!(liars(&blob, &[host.url()]), [false]);
}

#[test]
fn a_bad_outboard_elsewhere_does_not_spoil_a_mirror_that_has_none() {
    let blob = data(3 * MIB);
    let (bare, outboard) = (Host::with_files(&blob, None), Params::default().outboard(&blob).0);
    let stale = Host::honest(&flipped(&blob, 7));
    let fails_part_way = Host::with_files(&blob, Some(&flipped(&outboard, 6000)));
    for bad in [stale, fails_part_way] {
        assert!(!liars(&blob, &[bare.url(), bad.url()])[0]);
        assert!(!liars(&blob, &[bad.url(), bare.url()])[1]);
    }
}

#[test]
fn a_host_that_answers_everything_with_a_page_costs_no_verified_bytes() {
    let (program, blob) = (baostream!(), data(MIB));
    for page in [data(20), data(2 * MIB)] {
        let portal = Host::start(move |_| Response::new(200, page.clone()));
        program.write("out.part", &blob[..MIB / 2]);
        program.fails(3, &["get", &portal.url(), "--hash", &hash(&blob).to_hex(), "-o", "out"]);
        assert!(program.read("out.part") == blob[..MIB / 2]);
    }
}

#[test]
fn a_trickle_gives_way_to_the_next_mirror() {
    let blob = data(MIB);
    let slow =
        Host::start(|request| Response { rate: Some(100), ..Response::file(request, &data(MIB)) });
    let (good, hash) = (Host::with_files(&blob, None), hash(&blob).to_hex());
    let checksum = format!("blake2b:{}", blake2b_simd::blake2b(&blob).to_hex());
    let args = ["get", &slow.url(), &good.url(), "--hash", &hash, "--checksum", &checksum];
    let flags = ["--timeout", "2", "--retries", "1", "-o", "-"];
    assert!(baostream!().ok(&[&args[..], &flags].concat()) == blob);
}

#[test]
fn a_host_that_always_compresses_is_a_last_resort() {
    let blob = data(MIB);
    let zipping = |is_spared: fn(&baostream_harness::Request) -> bool| {
        Host::bending(&blob, move |request, honest| {
            if is_spared(request) {
                return honest(request);
            }
            let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
            zipped.write_all(&honest(&request.with_range(None)).body).unwrap();
            Response::new(200, zipped.finish().unwrap()).header("content-encoding", "gzip")
        })
    };
    for host in [zipping(|_| false), zipping(|request| request.is_outboard())] {
        assert_eq!(liars(&blob, &[host.url()]), [false]);
    }
}
