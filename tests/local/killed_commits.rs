//! A commit whose process is killed while a server has the store open. Nobody sees that commit,
//! but SQLite would apply it after the server is killed too.

use baostream_harness::{Program, Running, baostream, data};

/// A server of the store `store`, in which the name `latest` has the file `old`.
fn served() -> (Program, Running) {
    let program = baostream!();
    program.write("old", data(200_000));
    program.write("new", data(300_000));
    program.ok(&["store", "add", "old", "--store", "store"]);
    let server = program.serve(&["--store", "store"]);
    program.ok(&["store", "add", "old", "--name", "latest", "--store", "store"]);
    (program, server)
}

/// Runs a `store` command, and kills it when it has written a commit and is about to sync that.
fn kill_in_commit(program: &Program, args: &[&str]) {
    let mut strace = program.other("strace", &["-f", "-o", "/dev/null", "-P"]);
    strace.arg(program.path("store/baostream.db-wal"));
    strace.args(["-e", "inject=fsync,fdatasync:signal=KILL"]);
    strace.args([env!("CARGO_BIN_EXE_baostream"), "store", "--store", "store"]).args(args);
    let output = strace.output().expect("strace is installed");
    assert_eq!(output.status.code(), None, "{output:?}");
}

#[test]
#[ignore = "needs strace"]
fn a_name_does_not_move_to_a_blob_whose_files_gc_has_deleted() {
    let (program, server) = served();
    kill_in_commit(&program, &["add", "new", "--name", "latest"]);
    program.ok(&["store", "gc", "--store", "store"]);
    drop(server);
    program.ok(&["store", "verify", "--store", "store"]);
    assert!(program.ok(&["store", "cat", "latest", "--store", "store"]) == data(200_000));
}

#[test]
#[ignore = "needs strace"]
fn a_deletion_that_was_killed_does_not_look_like_a_lost_catalogue() {
    let (program, server) = served();
    let added = program.text(&["store", "add", "new", "--store", "store"]);
    kill_in_commit(&program, &["rm", &added[..64]]);
    program.ok(&["store", "gc", "--store", "store"]);
    drop(server);
    program.ok(&["store", "verify", "--store", "store"]);
    assert!(program.ok(&["store", "cat", &added[..64], "--store", "store"]) == data(300_000));
}
