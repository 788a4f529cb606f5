//! Resume, repair and update.

use crate::*;
use baostream_harness::{Host, Response, hash};
#[cfg(unix)]
use std::process::Stdio;

/// Runs `get -o out`, checks the result, and returns the bytes that it moved.
#[track_caller]
fn moved(program: &Program, url: &str, blob: &[u8], more: &[&str]) -> usize {
    let result = json(&program.ok(
        &[&["get", url, "--hash", &hash(blob).to_hex(), "-o", "out", "--json"], more].concat(),
    ));
    assert!(program.read("out") == blob && !program.path("out.baostream.part").exists());
    result["mirrors"][0]["received"].as_u64().unwrap() as usize
}

#[test]
fn only_what_differs_is_fetched() {
    let (program, server, blob) = served(16 * MIB + 100, &[]);
    let host = Host::honest(&blob);
    for url in [&server.url, &host.url()] {
        // A busy machine can look like a far link, on which `get` rightly fetches more.
        let check = |files: &[(&str, &[u8])], more: &[&str], bounds: std::ops::Range<usize>| {
            let run = |_| {
                std::fs::remove_file(program.path("out")).ok();
                std::fs::remove_file(program.path("out.part")).ok();
                files.iter().for_each(|(name, bytes)| program.write(name, bytes));
                moved(&program, url, &blob, more)
            };
            assert!((0..3).map(run).any(|moved| bounds.contains(&moved)), "{url}: {bounds:?}");
        };
        check(&[("out", &flipped(&blob, 9_999_999))], &[], 1..80_000);
        check(&[("out", &blob)], &[], 0..1);

        // What a crash leaves is checked, not believed.
        check(&[("out.part", &blob[..8 * MIB + 5])], &[], 1..blob.len() * 52 / 100);
        let part = [&blob[..MIB], &vec![0; MIB], &blob[2 * MIB..], b"and more"].concat();
        for name in ["out.baostream.part", "out.part"] {
            check(&[("out", b"an older file"), (name, &part)], &[], MIB..MIB + 100_000);
        }

        let old = [&vec![0; 4 * MIB], &blob[4 * MIB..15 * MIB]].concat();
        check(&[("out", &blob[..4 * MIB]), ("old", &old)], &["--base", "old"], MIB..MIB + 150_000);
    }
}

#[test]
fn a_lying_tree_cannot_vouch_for_local_bytes() {
    let (program, blob) = (baostream!(), data(4 * MIB));
    let damaged = flipped(&blob, 100);
    // It has the right parents along the right edge, and the damaged file's to the left.
    let mut outboard = baostream_encoding::Params::default().outboard(&blob).0;
    outboard[72..1000]
        .copy_from_slice(&baostream_encoding::Params::default().outboard(&damaged).0[72..1000]);
    let (liar, good) = (Host::with_files(&damaged, Some(&outboard)), Host::honest(&blob));
    program.write("out", &damaged);
    assert!(
        program
            .fails(3, &["get", &liar.url(), "--hash", &hash(&blob).to_hex(), "-o", "out"])
            .contains("proof")
    );
    moved(&program, &liar.url(), &blob, &[&good.url()]);
}

#[cfg(unix)]
#[test]
fn an_interrupted_run_keeps_its_data_and_shuts_a_second_one_out() {
    let blob = data(4 * MIB);
    let stalling = Host::bending(&blob, |request, honest| {
        let is_start = request.header("range").unwrap().starts_with("bytes=0-");
        let response = honest(request);
        let is_long = response.body.len() > 100_000;
        Response { stall_after: is_long.then_some(if is_start { 250_000 } else { 0 }), ..response }
    });
    let good = Host::honest(&blob);
    for name in ["INT", "KILL"] {
        let (program, hash) = (baostream!(), hash(&blob).to_hex());
        let mut first = program
            .command(&["get", &stalling.url(), "--hash", &hash, "-o", "out"])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually("the start is written", || {
            std::fs::read(program.path("out.baostream.part"))
                .is_ok_and(|part| part.starts_with(&blob[..245_760]))
        });
        assert!(
            program
                .fails(1, &["get", &good.url(), "--hash", &hash, "-o", "out"])
                .contains("another process")
        );
        signal(name, &first);
        assert!(!first.wait().unwrap().success() && !program.path("out").exists());
        assert!(moved(&program, &good.url(), &blob, &[]) < blob.len() - 150_000);
    }
}

#[cfg(unix)]
#[test]
fn a_write_that_fails_is_an_error_and_can_be_resumed() {
    let (program, server, blob) = served(8 * MIB, &[]);
    // A limit on the size of files stands in for a full disk.
    let script = [
        "-c",
        "trap '' XFSZ; ulimit -f 4096; exec \"$0\" get \"$1\" -o out",
        env!("CARGO_BIN_EXE_baostream"),
        &server.url,
    ];
    let output = program.other("sh", &script).output().unwrap();
    assert!(
        output.status.code() == Some(1)
            && String::from_utf8_lossy(&output.stderr).contains("\"out\""),
        "{output:?}"
    );
    assert!(!program.path("out").exists());
    assert!(moved(&program, &server.url, &blob, &[]) < blob.len());
    #[cfg(target_os = "linux")]
    assert!(program.fails(1, &["get", &server.url, "-o", "/dev/full"]).contains("make room"));
}

#[test]
fn a_repair_moves_off_a_mirror_that_stalls_on_its_outboard() {
    let (program, blob) = (baostream!(), data(16 * MIB));
    // Its first and last pages give the length, and those between are needed for the repair.
    let is_between = |request: &baostream_harness::Request| {
        let starts_there = |range: &std::ops::Range<u64>| (8192..24_576).contains(&range.start);
        request.is_outboard() && request.ranges(MIB).iter().any(starts_there)
    };
    let stalling = Host::bending(&blob, move |request, honest| Response {
        stall_after: is_between(request).then_some(0),
        ..honest(request)
    });
    // This one answers only once the stall has been met.
    let good = Host::honest(&blob).after_request(&stalling, is_between);
    program.write("out", flipped(&blob, 4 * MIB + 1));
    assert!(moved(&program, &stalling.url(), &blob, &[&good.url(), "--timeout", "1d"]) < 100_000);
    assert!(stalling.requests().iter().any(is_between) && good.requests().iter().any(is_between));
    assert!(good.sent() < 100_000);
}

#[test]
fn scattered_damage_takes_few_requests() {
    let (program, blob) = (baostream!(), data(16 * MIB));
    let mut damaged = blob.clone();
    damaged.iter_mut().step_by(5 * 16_384).for_each(|byte| *byte ^= 1);
    program.write("out", damaged);
    let host = Host::honest(&blob);
    assert!(moved(&program, &host.url(), &blob, &[]) < blob.len() / 4);
    assert!(host.requests().len() < 30, "{}", host.requests().len());
}
