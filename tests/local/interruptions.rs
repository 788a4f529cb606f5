//! What Ctrl-C and SIGTERM leave of a command's unfinished files.

use baostream_harness::{Program, baostream, data, eventually, files_under, hash, signal};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

/// Starts a command on a pipe that stays open after `input`, and signals it once it has
/// made a temporary file. That must be gone afterwards.
fn interrupt(program: &Program, name: &str, args: &[&str], input: &[u8]) -> ExitStatus {
    let has_temporary = || {
        let files = files_under(&program.path(""));
        files.iter().any(|path| path.to_string_lossy().contains("/.baostream-"))
    };
    let mut child = program.command(args).stdin(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(input).unwrap();
    eventually("it has begun its output", has_temporary);
    signal(name, &child);
    let status = child.wait().unwrap();
    assert!(!has_temporary(), "{args:?} {name}");
    status
}

#[test]
fn a_local_command_removes_its_temporary_files_and_dies_of_the_signal() {
    let (program, blob) = (baostream!(), data(4 << 20));
    let (encoded, hash) = bao::encode::encode(&blob);
    program.write("out", "old");
    for (name, number) in [("INT", 2), ("TERM", 15)] {
        for args in [
            &["encode", "-", "out"][..],
            &["decode", &hash.to_hex(), "-", "out"],
            &["store", "add", "-"],
        ] {
            let status = interrupt(&program, name, args, &encoded[..blob.len()]);
            assert_eq!((status.signal(), program.read("out")), (Some(number), "old".into()));
        }
    }
}

#[test]
fn a_rerun_clears_what_a_killed_command_left_but_not_what_a_live_one_has() {
    let program = baostream!();
    program.write("file", "abc");
    let files = || files_under(&program.path("")).len();
    let mut child = program.command(&["encode", "-", "out"]).stdin(Stdio::piped()).spawn().unwrap();
    eventually("it has its marker and its output", || files() == 3);
    program.ok(&["encode", "file", "out"]);
    assert_eq!(files(), 4);
    child.kill().unwrap();
    child.wait().unwrap();
    program.ok(&["encode", "file", "out"]);
    assert_eq!(files(), 2);
}

#[test]
fn get_removes_an_unfinished_range() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/blobs/{}", silent.local_addr().unwrap(), hash(b""));
    for name in ["INT", "TERM"] {
        let args = ["get", &url, "--range", "5-9", "-o", "out"];
        assert_eq!(interrupt(&baostream!(), name, &args, b"").code(), Some(130));
    }
}
