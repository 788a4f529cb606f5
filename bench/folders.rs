//! Benchmarks of `get -r` on many small files, against curl and rsync.

use crate::far::{ROUND_TRIP, far};
use crate::measure::{Samples, Target, compare, output, peak_memory, race, state, timed};
use baostream_harness::{Nginx, Program, baostream};
use std::fmt::Write;
use std::path::Path;
use tempfile::TempDir;

pub const SUITES: &[crate::Suite] = &[
    ("folder-static", from_nginx),
    ("folder-far", from_afar),
    ("folder-rerun", rerun),
    ("folder-scale", scale),
    ("folder-guards", guards),
];

fn name(index: usize) -> String {
    format!("{}/{}/{index}.bin", index / 10_000, index / 100 % 100)
}

/// A folder in memory, with `count` different files of 8 to `most` bytes.
fn tree(count: usize, most: usize) -> TempDir {
    let (folder, mut random) = (in_memory(), fastrand::Rng::with_seed(1));
    for index in 0..count {
        let (path, mut bytes) = (folder.path().join(name(index)), vec![0; random.usize(8..=most)]);
        if index % 100 == 0 {
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        }
        random.fill(&mut bytes);
        std::fs::write(path, bytes).unwrap();
    }
    folder
}

fn in_memory() -> TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn hash_of(program: &Program, folder: &Path) -> String {
    program.text(&["hash", "-r", text(folder)])[..64].to_owned()
}

/// Times `work`, which fills the new folder that it is given.
fn filling(program: &Program, hash: &str, work: impl FnOnce(&str)) -> f64 {
    let out = in_memory();
    timed(|| work(text(out.path())), |()| assert_eq!(hash_of(program, out.path()), hash))
}

fn get(program: &Program, hash: &str, url: &str) -> f64 {
    filling(program, hash, |out| drop(program.ok(&["get", "-r", url, "--hash", hash, "-o", out])))
}

/// nginx with the mirror of `tree`, and under `/tree/` the files themselves.
fn hosted(program: &Program, tree: &Path) -> (Nginx, String) {
    let hash = program.text(&["publish", text(tree), "--out", "site"])[..64].to_owned();
    let files = format!("location /tree/ {{ alias {}/; }}", tree.display());
    (Nginx::serving(&program.path("site"), &files), hash)
}

fn curl(program: &Program, hash: &str, origin: &str, count: usize, more: &[&str]) -> f64 {
    let mut list = String::new();
    for name in (0..count).map(name) {
        writeln!(list, "url = {origin}/tree/{name}\noutput = {name}").unwrap();
    }
    program.write("curl-list", list);
    filling(program, hash, |out| {
        let flags = ["-sSfZ", "--create-dirs", "--output-dir", out, "-K", "curl-list"];
        output(program.other("curl", more).args(flags));
    })
}

fn from_nginx() {
    let (program, tree) = (baostream!(), tree(10_000, 8192));
    let (nginx, hash) = hosted(&program, tree.path());
    let [ours, theirs] = race(
        9,
        [&mut || get(&program, &hash, &nginx.origin), &mut || {
            curl(&program, &hash, &nginx.origin, 10_000, &[])
        }],
    );
    compare("10,000 files from nginx", "s", &ours, "curl -Z", &theirs, Target::AtMost(1.0));
}

fn from_afar() {
    let (program, tree) = (baostream!(), tree(2000, 8192));
    let (nginx, hash) = hosted(&program, tree.path());
    let server = program.serve(&[text(tree.path()), "--no-access-log"]);
    let [to_server, to_nginx] = [far(&server.origin()), far(&nginx.origin)];
    let [batched, plain, theirs] = race(
        5,
        [
            &mut || get(&program, &hash, &to_server.origin()),
            &mut || get(&program, &hash, &to_nginx.origin()),
            &mut || curl(&program, &hash, &to_nginx.origin(), 2000, &["--parallel-immediate"]),
        ],
    );
    let trips = batched.median() / ROUND_TRIP.as_secs_f64();
    state("2,000 files from our server at 100 ms", "round trips", trips, Target::AtMost(20.0));
    compare(
        "The same from nginx",
        "s",
        &plain,
        "curl -Z --parallel-immediate",
        &theirs,
        Target::None,
    );
}

fn rerun() {
    let (program, tree, out) = (baostream!(), tree(100_000, 8192), in_memory());
    let server = program.serve(&[text(tree.path()), "--no-access-log"]);
    let (source, out) = (format!("{}/", tree.path().display()), text(out.path()));
    let get = ["get", "-r", &server.url, "-o", out, "--delete", "--json"];
    program.ok(&get);
    let rsync = ["-rci", "--delete", &source, out];
    let [ours, theirs] = race(
        7,
        [
            &mut || timed(|| program.text(&get), |it| assert!(it.contains("\"unchanged\":100000"))),
            &mut || timed(|| output(&mut program.other("rsync", &rsync)), |it| assert_eq!(it, "")),
        ],
    );
    compare("A rerun on 100,000 files", "s", &ours, "rsync -rc", &theirs, Target::AtMost(1.0));
}

/// One run each, since the larger takes minutes.
fn scale() {
    let [few, many] = [100_000, 1_000_000].map(|count| {
        let (program, tree, out) = (baostream!(), tree(count, 256), in_memory());
        let server = program.serve(&[text(tree.path()), "--no-access-log"]);
        let get = ["get", "-r", &server.url, "-o", text(out.path()), "--delete", "--json"];
        let figures = ["fetched", "unchanged"].map(|key| {
            let mut memory = 0.0;
            let seconds = timed(
                || peak_memory(&program, &get),
                |(json, peak)| {
                    assert!(json.contains(&format!("\"{key}\":{count}")), "{json}");
                    memory = peak;
                },
            );
            [seconds, memory]
        });
        assert!(server.url.contains(&hash_of(&program, out.path())));
        figures
    });
    for (run, work) in ["1,000,000 files from our server", "A rerun on them"].iter().enumerate() {
        for (figure, unit) in ["s", "MiB"].iter().enumerate() {
            let [ours, tenth] = [many, few].map(|figures| Samples(vec![figures[run][figure]]));
            compare(work, unit, &ours, "100,000", &tenth, Target::AtMost(12.0));
        }
    }
}

/// What it costs to look for secrets and for links that lead out. Files that only their owner may
/// read are the worst case, since each is opened once more to see whether it is a key.
fn guards() {
    let program = baostream!();
    let tree = tree(100_000, 8192);
    let hash = hash_of(&program, tree.path());
    let publish = |flags: &[&str]| {
        let site = in_memory();
        let arguments =
            [&["publish", text(tree.path()), "--out", text(site.path())], flags].concat();
        timed(|| program.text(&arguments), |line| assert!(line.starts_with(&hash)))
    };
    for (mode, files) in [("go+r", "100,000 files"), ("go-r", "100,000 private files")] {
        output(&mut program.other("chmod", &["-R", mode, text(tree.path())]));
        let [guarded, unguarded] =
            race(9, [&mut || publish(&[]), &mut || publish(&["--allow-secrets", "--archive"])]);
        let work = format!("publish of {files}");
        compare(&work, "s", &guarded, "no guards", &unguarded, Target::AtMost(1.05));
    }
}
