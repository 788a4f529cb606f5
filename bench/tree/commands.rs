//! The commands on large files: their time against b3sum, and their memory.

use crate::measure::{Target, b3sum, compare, large_file, output, peak_memory, race, state, timed};
use baostream_harness::baostream;
use std::fs::{self, File};
use std::path::PathBuf;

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
    compare("`hash` of 1 GiB", "s", &hashed, "`b3sum`", &theirs, Target::AtMost(1.0));
    compare("`publish` of 1 GiB", "s", &published, "`b3sum`", &theirs, Target::AtMost(1.1));
}

/// Bao's own format, against hashing on one core. `encode` syncs its outboard, so it is timed
/// with that on the disk and in memory.
pub fn with_small_groups() {
    let (program, memory) = (baostream!(), tempfile::tempdir_in("/dev/shm").unwrap());
    let hash = large_file(&program, "blob", 256 << 20);
    program.ok(&["encode", "blob", "encoded"]);
    program.ok(&["decode", &hash, "encoded", "decoded"]);
    assert_eq!(b3sum(&program, "decoded"), hash);
    let expected = bao::encode::outboard(program.read("blob")).0;
    let run = |mut command, printed: &str| {
        timed(|| output(&mut command), |line| assert_eq!(line.trim(), printed))
    };
    let encode = |path: PathBuf| {
        let tree = format!("--outboard={}", path.display());
        let seconds = run(program.command(&["encode", "blob", &tree, "--print-hash"]), &hash);
        assert!(fs::read(&path).unwrap() == expected);
        fs::remove_file(path).map(|()| seconds).unwrap()
    };
    let [theirs, decoded, to_disk, to_memory] = race(
        21,
        [
            &mut || run(program.other("b3sum", &["--num-threads=1", "--no-names", "blob"]), &hash),
            &mut || run(program.command(&["decode", &hash, "encoded", "/dev/null"]), ""),
            &mut || encode(program.path("tree")),
            &mut || encode(memory.path().join("tree")),
        ],
    );
    for (work, ours) in [
        ("`decode` of 256 MiB at 1k, to /dev/null", decoded),
        ("`encode --outboard` of the same, synced to the disk", to_disk),
        ("The same into tmpfs", to_memory),
    ] {
        compare(work, "s", &ours, "`b3sum --num-threads 1`", &theirs, Target::AtMost(1.0));
    }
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
