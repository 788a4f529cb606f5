//! Benchmarks of packs: the bytes that an update moves, and what publishing one costs.

mod images;
mod peers;
pub mod releases;

use crate::far::{ROUND_TRIP, far};
use crate::measure::{Samples, Target, b3sum, compare, peak_memory, race, state, timed};
use baostream_harness::{Nginx, Program, baostream, data};
use peers::{Wire, relay, shell};
use releases::Releases;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};

pub const SUITES: &[crate::Suite] = &[
    ("packs-image", images::update),
    ("packs-releases", releases),
    ("packs-insertions", insertions),
    ("packs-publish", publishing),
    ("packs-absent", absent),
    ("packs-memory", memory),
];

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

const POSTGRESQL: Releases = Releases::Debian("postgresql-15");
const DJANGO: Releases = Releases::Wheel("django", ["5.0.7", "5.0.8"]);

/// Each pair with the MB that its update may move. For the others that is 1 more than zstd's.
const PAIRS: [(Releases, Option<f64>); 6] = [
    (POSTGRESQL, Some(8.5)),
    (DJANGO, Some(0.5)),
    (Releases::Wheel("numpy", ["2.1.2", "2.1.3"]), None),
    (Releases::Debian("libc6"), None),
    (Releases::Debian("openjdk-17-jre-headless"), None),
    (Releases::Debian("git"), None),
];

fn releases() {
    for (releases, most) in PAIRS {
        let program = baostream!();
        let name = releases.fetch(&program);
        let wire = Wire::new(&program);
        let (patch, whole) = (wire.zstd_patch(), wire.zstd());
        let target = Target::AtMost(most.unwrap_or(((patch + 1.0) * 100.0).round() / 100.0));
        state(&format!("{name}: the tar file"), "MB", size(&program, "new.tar"), Target::None);
        for (kind, end) in [("tar file", ".tar"), ("folder", "")] {
            let (old, new) = (&format!("old{end}"), &format!("new{end}"));
            let (update, first) = wire.baostream(old, new);
            let work = format!("Its update as a {kind}");
            state(&work, "MB", update, target);
            let peers = [
                ("zstd's patch of the tar file", Some(patch)),
                ("zsync", (kind == "tar file").then(|| wire.zsync())),
                ("casync", Some(wire.casync(old, new))),
                ("rsync -z", Some(wire.rsync(old, new))),
            ];
            for (peer, moved) in peers {
                if let Some(moved) = moved {
                    beside(&work, update, peer, moved, Target::None);
                }
            }
            let work = format!("Its first download as a {kind}");
            beside(&work, first, "zstd -9 of the tar file", whole, Target::AtMost(1.1));
        }
    }
}

/// Bytes on the wire do not vary, so each is counted once.
fn beside(work: &str, ours: f64, peer: &str, theirs: f64, target: Target) {
    compare(work, "MB", &Samples(vec![ours]), peer, &Samples(vec![theirs]), target);
}

fn size(program: &Program, name: &str) -> f64 {
    program.path(name).metadata().unwrap().len() as f64 / 1e6
}

fn insertions() {
    let program = baostream!();
    write_pair(&program, [&[], &[]], GIB);
    let wire = Wire::new(&program);
    let url = wire.publish("old.tar", "new.tar");
    let moved = wire.count("new.tar", &format!("baostream get -q {url} --base old.tar -o out"));
    let work = "1 GiB with 100 bytes inserted at its start and in its middle";
    beside(work, moved, "The file", size(&program, "new.tar"), Target::AtMost(0.01));
    beside(work, moved, "zsync", wire.zsync(), Target::None);
    beside(work, moved, "casync", wire.casync("old.tar", "new.tar"), Target::None);
    beside(work, moved, "rsync -z", wire.rsync("old.tar", "new.tar"), Target::None);
    beside(work, moved, "zstd's patch", wire.zstd_patch(), Target::None);
}

/// Writes `old.tar` and `new.tar`: each its head and then the same `len` bytes of noise, which
/// in the new one have 100 more at their start and in their middle.
fn write_pair(program: &Program, heads: [&[u8]; 2], len: u64) {
    for (name, head, inserted) in [("old.tar", heads[0], 0), ("new.tar", heads[1], 100)] {
        let mut noise = blake3::Hasher::new().finalize_xof();
        let mut file = BufWriter::with_capacity(1 << 20, File::create(program.path(name)).unwrap());
        file.write_all(head).unwrap();
        for _ in 0..2 {
            file.write_all(&data(inserted)).unwrap();
            io::copy(&mut (&mut noise).take(len / 2), &mut file).unwrap();
        }
        file.flush().unwrap();
    }
}

/// A pack holds the compressed file and the patch, so zstd makes both too, on all cores.
fn publishing() {
    for releases in [POSTGRESQL, DJANGO] {
        let program = baostream!();
        let name = releases.fetch(&program);
        let time = |script: &str| {
            shell(&program, "rm -rf site");
            timed(|| shell(&program, script), drop)
        };
        let [file, folder, zstd] = race(
            3,
            [
                &mut || time("baostream publish new.tar --from old.tar"),
                &mut || time("baostream publish new --from old --archive --out site"),
                &mut || {
                    time(
                        "zstd -qf -9 -T0 new.tar -o whole
                         zstd -qf -9 -T0 --long --patch-from old.tar new.tar -o patch",
                    )
                },
            ],
        );
        for (kind, ours) in [("tar file", file), ("folder with `--out`", folder)] {
            let work = format!("`publish --from` of {name}, as a {kind}");
            compare(&work, "s", &ours, "zstd -9, and its patch", &zstd, Target::None);
        }
    }
}

fn absent() {
    let program = baostream!();
    program.write("blob", data(MIB as usize));
    let hash = &program.text(&["publish", "blob"])[..64];
    let nginx = Nginx::serving(&program.path(""), "");
    let link = far(&nginx.origin);
    let url = format!("{}/blob#blake3={hash}", link.origin());
    let get = |flag: &str| {
        shell(&program, "rm -f out");
        let get = || program.ok(&["get", &url, "-o", "out", flag]);
        timed(get, |_| assert_eq!(b3sum(&program, "out"), hash))
    };
    let [looking, not] = race(9, [&mut || get("--quiet"), &mut || get("--no-pack")]);
    let work = "`get` of 1 MiB that has no pack, at 100 ms";
    compare(work, "s", &looking, "--no-pack", &not, Target::None);
    let added = (looking.median() - not.median()) / ROUND_TRIP.as_secs_f64();
    state("Round trips added", "", added.round().max(0.0), Target::AtMost(0.0));
}

/// The head is text whose pieces are shuffled, so its frames have the longest prefixes.
fn memory() {
    let program = baostream!();
    let mut head = data(128 * MIB as usize);
    head.iter_mut().for_each(|byte| *byte = b'a' + *byte % 16);
    let mut pieces = Vec::from_iter(head.chunks(40_000));
    fastrand::Rng::with_seed(1).shuffle(&mut pieces);
    write_pair(&program, [&head, &pieces.concat()], 10 * GIB);
    let (line, peak) = peak_memory(&program, &["publish", "new.tar", "--from", "old.tar"]);
    state("`publish --from` of 10 GiB", "MiB", peak, Target::AtMost(512.0));
    let (nginx, hash) = (Nginx::serving(&program.path(""), ""), &line[..64]);
    let link = relay(&nginx.origin);
    let url = format!("{}/new.tar#blake3={hash}", link.origin());
    let (_, peak) = peak_memory(&program, &["get", &url, "--base", "old.tar", "-o", "out"]);
    assert_eq!(b3sum(&program, "out"), hash);
    assert!(link.carried() < 100 * MIB, "it did not come from the pack");
    state("`get --base` of it", "MiB", peak, Target::AtMost(192.0));
}
