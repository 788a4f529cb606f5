//! `get` from one source: its outputs, its messages and its exit codes.

use crate::*;
use baostream_encoding::{GroupSize, Params};
use baostream_harness::{Host, Response, hash};

#[test]
fn a_served_file_arrives_whole_or_in_part() {
    for len in [0, 1, 16_384, 5 * MIB + 1] {
        let (program, server, blob) = served(len, &[]);
        assert_eq!(program.text(&["get", &server.url]), format!("{}  file.bin\n", hash(&blob)));
        assert!(
            program.read("file.bin") == blob && !program.path("file.bin.baostream.part").exists()
        );
        assert!(program.ok(&["get", &server.url, "-o", "-"]) == blob);
        assert!(
            program.ok(&[
                "get",
                &server.origin(),
                "--hash",
                &hash(&blob).to_hex(),
                "--range",
                "0-",
                "-o",
                "-"
            ]) == blob
        );
    }
    let (program, server, blob) = served(MIB, &[]);
    assert!(program.ok(&["get", &server.url, "--range", "-10", "-o", "-"]) == blob[MIB - 10..]);
    program.ok(&["get", &server.url, "--range", "1000-500000", "-o", "part"]);
    assert!(program.read("part") == blob[1000..=500_000]);
    assert!(
        program
            .fails(1, &["get", &server.url, "--range", "9999999-", "-o", "-"])
            .contains("1048576 bytes")
    );
}

#[test]
fn static_outboards_of_every_group_size_work() {
    let program = baostream!();
    for (len, group) in
        [(0, "16k"), (700_000, "1m"), (3 * MIB + 7, "1k"), (3 * MIB, "64k"), (3 * MIB + 7, "1m")]
    {
        let blob = data(len);
        let host =
            Host::with_files(&blob, Some(&Params::new(group.parse().unwrap()).outboard(&blob).0));
        let url = format!("{}#blake3={}", host.url(), hash(&blob));
        program.ok(&["get", &url, "-o", group]);
        assert!(program.read(group) == blob, "{group}");
        assert!(program.ok(&["get", &url, "-o", "-"]) == blob, "{group}");
    }
}

#[test]
fn a_range_from_a_static_host_takes_little_of_the_outboard() {
    let (program, blob) = (baostream!(), data(32 * MIB));
    let host = Host::with_files(&blob, Some(&Params::new(GroupSize::BAO).outboard(&blob).0));
    let bytes = program.ok(&[
        "get",
        &host.url(),
        "--hash",
        &hash(&blob).to_hex(),
        "--range",
        "20000000-20000099",
        "-o",
        "-",
    ]);
    assert!(bytes == blob[20_000_000..20_000_100]);
    assert!(host.sent() < 150_000, "{}", host.sent());
}

#[test]
fn wrong_bytes_end_with_the_offset_and_leave_the_output_alone() {
    let (program, blob) = (baostream!(), data(MIB));
    let (outboard, hash) = (Params::default().outboard(&blob).0, hash(&blob).to_hex());
    let with_len = |len: u64| [&len.to_le_bytes(), &outboard[8..]].concat();
    let slices_with_len = |len: u64| {
        Host::slices(&blob, move |_, response| {
            response.body[..8].copy_from_slice(&len.to_le_bytes())
        })
    };
    let flipped_blob = flipped(&blob, 600_000);
    let slice_of = |data: Vec<u8>, outboard: Vec<u8>| {
        Host::start(move |request| Response::slice(request, &data, &outboard))
    };
    for (host, is_static, message) in [
        (Host::with_files(&flipped_blob, Some(&outboard)), true, "wrong data at offset 589824"),
        (
            Host::with_files(&flipped_blob, Some(&flipped(&outboard, 8 + 64 * 5))),
            true,
            "proof that does not match the hash at offset 0",
        ),
        (Host::honest(&data(MIB + 1)), true, "offset 0"),
        (Host::with_files(&blob[..MIB - 1], Some(&outboard)), true, "offset 1032192"),
        (Host::with_files(&flipped_blob, Some(&with_len(MIB as u64 - 1))), true, "offset 1032192"),
        (Host::with_files(&flipped_blob, Some(&with_len(2 * MIB as u64))), true, "offset"),
        (slice_of(flipped_blob.clone(), outboard.clone()), false, "wrong data at offset 589824"),
        (
            Host::slices(&blob, |_, response| response.body.truncate(500)),
            false,
            "ends early, at offset",
        ),
        (slices_with_len(0), false, "offset 0"),
        (slices_with_len(MIB as u64 - 1), false, "offset 1047552"),
        (slices_with_len(MIB as u64 + 1), false, "offset"),
        (slices_with_len(u64::MAX), false, "offset"),
    ] {
        let url = if is_static { host.url() } else { host.origin() };
        program.write("out", "old");
        let error =
            program.fails(3, &["get", &url, "--hash", &hash, "-o", "out", "--retries", "1"]);
        assert!(error.contains(message) && error.contains(&host.origin()), "{message}: {error}");
        assert_eq!(program.read("out"), b"old");
        std::fs::remove_file(program.path("out.baostream.part")).ok();
        let piped = program.run(&["get", &url, "--hash", &hash, "-o", "-", "--retries", "0"]);
        assert!(piped.status.code() == Some(3) && blob.starts_with(&piped.stdout));
    }
}

#[test]
fn what_no_source_has_is_exit_code_4() {
    let (program, server, _) = served(10, &[]);
    let hash = "0".repeat(64);
    assert!(program.fails(4, &["get", &server.origin(), "--hash", &hash]).contains("404"));
    assert!(
        program.fails(4, &["get", DOWN, "--hash", &hash, "--retries", "1"]).contains("refused")
    );
    assert!(!program.path(format!("{hash}.baostream.part")).exists());
}

#[test]
fn a_missing_or_doubtful_hash_is_a_usage_error() {
    let (program, url) = (baostream!(), format!("http://127.0.0.1:1/blobs/{}", "0".repeat(64)));
    assert!(program.fails(2, &["get", "http://127.0.0.1:1/a.iso"]).contains("--hash"));
    let member = format!("{DOWN}/blobs/{}/folder/file", hash(b""));
    assert!(program.fails(2, &["get", &member]).contains("SERVER/dirs/HASH/PATH"));
    assert!(program.fails(2, &["get", &url, "--hash", &"1".repeat(64)]).contains("two hashes"));
    assert!(program.fails(2, &["get", &url, "--hash", &"0".repeat(63)]).contains("has 63"));
    assert!(program.fails(2, &["get", "127.0.0.1/a.iso"]).contains("http://"));
}

#[test]
fn a_name_from_the_url_replaces_nothing_and_stays_in_the_folder() {
    let (program, server, blob) = served(50_000, &[]);
    program.write("file.bin", "mine");
    assert!(program.fails(1, &["get", &server.url]).contains("--force"));
    assert!(program.fails(1, &["get", &server.url, "--range", "0-9"]).contains("--force"));
    assert_eq!(program.read("file.bin"), b"mine");
    program.ok(&["get", &server.url, "--force"]);
    program.ok(&["get", &server.url]);
    assert!(program.read("file.bin") == blob);
    let hostile = server.url.replace("file.bin", "..%2Fescaped");
    assert_eq!(
        program.text(&["get", &hostile, "-o", "served"]),
        format!("{0}  served{1}{0}\n", hash(&blob), std::path::MAIN_SEPARATOR)
    );
}

#[cfg(unix)]
#[test]
fn special_files_are_written_to_and_symlinks_followed() {
    use std::os::unix::fs::FileTypeExt;
    let (program, server, blob) = served(MIB, &[]);
    program.ok(&["get", &server.url, "-o", "/dev/null"]);
    assert!(std::fs::metadata("/dev/null").unwrap().file_type().is_char_device());

    assert!(program.other("mkfifo", &["fifo"]).status().unwrap().success());
    std::thread::scope(|scope| {
        scope.spawn(|| program.ok(&["get", &server.url, "-o", "fifo"]));
        assert!(program.read("fifo") == blob);
    });
    std::os::unix::fs::symlink("target", program.path("link")).unwrap();
    program.ok(&["get", &server.url, "-o", "link"]);
    assert!(program.path("link").is_symlink() && program.read("target") == blob);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let (program, server, _) = served(5 * MIB, &[]);
    let mut command = program.command(&["get", &server.url, "-o", "-"]);
    let mut child = command
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn an_audit_states_its_confidence_and_finds_a_loss() {
    let (program, server, blob) = served(1000 * 16_384, &[]);
    let result = json(&program.ok(&["audit", &server.url, "--samples", "100", "--json"]));
    // The chance of drawing none of 10 in 1,000 with 100 draws is 0.3469.
    assert!((result["confidence"].as_f64().unwrap() - 0.6531).abs() < 1e-4, "{result}");

    let mut damaged = blob.clone();
    damaged[4 * MIB..12 * MIB].fill(0);
    let host = Host::with_files(&damaged, Some(&Params::default().outboard(&blob).0));
    assert!(
        program
            .fails(3, &["audit", &host.url(), "--hash", &hash(&blob).to_hex()])
            .contains("wrong data")
    );
}

#[test]
fn an_output_that_ends_in_a_slash_is_a_folder() {
    let (program, server, blob) = served(50_000, &[]);
    program.ok(&["get", &server.url, "-o", "new/folder/"]);
    assert!(program.read("new/folder/file.bin") == blob);
}
