//! The commands on large files: their time against b3sum, and their memory.

use crate::measure::{Target, b3sum, compare, large_file, output, peak_memory, race, state, timed};
use baostream_harness::baostream;
use std::fs::{self, File};

pub fn against_b3sum() {
    let program = baostream!();
    let hash = large_file(&program, "blob", 1 << 30);
    let run = |mut command| {
        timed(|| output(&mut command), |line| assert_eq!(line, format!("{hash}  blob\n")))
    };
    let mut publish = || {
        let seconds = run(program.command(&["publish", "blob"]));
        program.ok(&["decode", &hash, "blob", "/dev/null", "--outboard", "blob.obao"]);
        fs::remove_file(program.path("blob.obao")).unwrap();
        seconds
    };
    let [theirs, hashed, published] = race(
        15,
        [
            &mut || run(program.other("b3sum", &["blob"])),
            &mut || run(program.command(&["hash", "blob"])),
            &mut publish,
        ],
    );
    compare("`hash` of 1 GiB", "s", &hashed, "`b3sum`", &theirs, Target::AtMost(1.05));
    compare("`publish` of 1 GiB", "s", &published, "`b3sum`", &theirs, Target::AtMost(1.25));
}

/// Needs 21 GiB of disk. The input is sparse, since memory does not depend on content.
pub fn memory() {
    for gib in [1, 10] {
        let program = baostream!();
        File::create(program.path("blob")).unwrap().set_len(gib << 30).unwrap();
        let hash = b3sum(&program, "blob");
        let measure = |work: &str, args: &[&str], expected: &str| {
            let (stdout, mib) = peak_memory(&program, args);
            assert_eq!(stdout.trim(), expected);
            state(&format!("Peak memory of {work}, {gib} GiB"), "MiB", mib, Target::AtMost(64.0));
        };
        measure("`encode` to a stream", &["encode", "blob", "/dev/null", "--print-hash"], &hash);
        measure(
            "`encode --outboard`",
            &["encode", "blob", "--outboard=tree", "--print-hash"],
            &hash,
        );
        fs::remove_file(program.path("tree")).unwrap();
        measure("`encode`", &["encode", "blob", "encoded", "--print-hash"], &hash);
        measure("`decode`", &["decode", &hash, "encoded", "decoded"], "");
        assert_eq!(b3sum(&program, "decoded"), hash);
    }
}
