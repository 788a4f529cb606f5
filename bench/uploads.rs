//! Resumable uploads: what a cut costs, and what resuming costs when there is none.

use crate::measure::{
    Target, compare, large_file, output, peak_memory, peak_memory_of, race, state, timed,
};
use baostream_harness::{Program, Relay, Running, baostream};
use std::time::Duration;

pub const SUITES: &[crate::Suite] =
    &[("upload-cut", cut), ("upload-time", time), ("upload-memory", memory)];

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// A server of an empty store.
fn serve(program: &Program) -> Running {
    std::fs::remove_dir_all(program.path("store")).ok();
    program.write("token", "w");
    program.serve(&["--store", "store", "--write-token-file", "token"])
}

fn push(server: &str) -> [&str; 5] {
    ["push", "blob", server, "--token-file", "token"]
}

fn check(program: &Program, hash: &str) {
    program.ok(&["store", "verify", hash, "--store", "store"]);
}

fn cut() {
    let program = baostream!();
    let (hash, server) = (large_file(&program, "blob", GIB), serve(&program));
    let link = Relay::new(server.origin(), Duration::ZERO, u64::MAX).cutting_after(100 * MIB);
    program.ok(&push(&link.origin()));
    check(&program, &hash);
    let work = "Bytes moved by a `push` of 1 GiB that is cut every 100 MiB";
    state(work, "times the file", link.carried() as f64 / GIB as f64, Target::AtMost(1.1));
}

/// Against curl, which sends the file to the same server in one `PUT`.
fn time() {
    let program = baostream!();
    let hash = large_file(&program, "blob", GIB);
    let mut resumable = || {
        let server = serve(&program);
        timed(|| program.ok(&push(&server.url)), |_| check(&program, &hash))
    };
    let mut in_one_put = || {
        let server = serve(&program);
        // `push` has to hash the file too.
        let put = || {
            let hash = program.text(&["hash", "--no-names", "blob"]);
            let url = format!("{}blobs/{}", server.url, hash.trim());
            output(
                &mut program.other("curl", &["-fsS", "--oauth2-bearer", "w", "-T", "blob", &url]),
            )
        };
        timed(put, |_| check(&program, &hash))
    };
    let [ours, theirs] = race(5, [&mut resumable, &mut in_one_put]);
    compare("`push` of 1 GiB", "s", &ours, "In one `PUT`", &theirs, Target::AtMost(1.1));
}

fn memory() {
    let program = baostream!();
    let (hash, server) = (large_file(&program, "blob", 10 * GIB), serve(&program));
    let (_, peak) = peak_memory(&program, &push(&server.url));
    check(&program, &hash);
    state("`push` of 10 GiB", "MiB", peak, Target::AtMost(128.0));
    state("`serve`, taking it", "MiB", peak_memory_of(&server.child), Target::AtMost(128.0));
}
