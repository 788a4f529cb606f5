//! Benchmarks over a link with real TCP, against curl, aria2 and rclone. They need root.

mod link;

use crate::download::into_tmpfs;
use crate::measure::{
    Samples, Target, b3sum, compare, large_file, output, peak_memory_of, state, timed,
};
use baostream_harness::{Program, Running, baostream};
use link::{Conditions, Link, ORIGIN};
use std::process::Stdio;
use std::time::{Duration, Instant};

pub const SUITES: &[crate::Suite] = &[
    ("tcp-clean", || downloads(&CLEAN, 1.05)),
    ("tcp-cubic", || downloads(&LOSSY_CUBIC, 0.9)),
    ("tcp-bbr", || downloads(&LOSSY_BBR, 1.0)),
    ("tcp-capped", || downloads(&CAPPED, 1.1)),
    ("tcp-settling", settling),
    ("tcp-play", player),
    ("tcp-checksum", checksum),
];

const LEN: u64 = 256 << 20;
const ROUNDS: usize = 5;
const POLL: Duration = Duration::from_millis(5);
const BAOSTREAM: &str = env!("CARGO_BIN_EXE_baostream");

const CLEAN: Conditions =
    Conditions { round_trip_ms: 100, loss: 0.0, congestion_control: "cubic", cap: 0 };
const LOSSY_CUBIC: Conditions = Conditions { loss: 0.001, ..CLEAN };
const LOSSY_BBR: Conditions = Conditions { loss: 0.01, congestion_control: "bbr", ..CLEAN };
const CAPPED: Conditions = Conditions { round_trip_ms: 20, cap: 2 << 20, ..CLEAN };

/// The file `blob` with its outboard behind a link, and its hash.
fn published(len: u64, conditions: &Conditions) -> (Program, Link, String) {
    let program = baostream!();
    let hash = large_file(&program, "blob", len);
    program.ok(&["publish", "blob"]);
    let link = Link::new(&program, conditions);
    (program, link, hash)
}

fn downloads(conditions: &Conditions, target: f64) {
    let (program, link, hash) = published(LEN, conditions);
    let url = format!("{ORIGIN}/blob");
    let sha256 = output(&mut program.other("sha256sum", &["blob"]));
    let checksum = format!("sha256:{}", &sha256[..64]);
    // The last of `args` is followed by the output's path.
    let fetch = |name: &str, args: &[&str]| {
        into_tmpfs(&program, &hash, |path| {
            output(link.client(&program, name, args).arg(path));
        })
    };
    let piped = || {
        let mut get = link.client(&program, BAOSTREAM, &["get", &url, "--hash", &hash, "-qo", "-"]);
        let pipe = || {
            let mut get = get.stdout(Stdio::piped()).spawn().unwrap();
            let sum = output(program.other("b3sum", &[]).stdin(get.stdout.take().unwrap()));
            assert!(get.wait().unwrap().success());
            sum
        };
        timed(pipe, |sum| assert!(sum.starts_with(&hash)))
    };
    let aria2 = || fetch("aria2c", &["-q", "-x16", "-s16", "-k1M", &url, "-d", "/", "-o"]);
    let curl = || fetch("curl", &["-sSf", &url, "-o"]);
    let rclone = || fetch("rclone", &["copyto", "-q", "--http-url", ORIGIN, ":http:blob"]);

    let is_clean = conditions.loss == 0.0 && conditions.cap == 0;
    let mut samples = [(); 6].map(|()| Samples(Vec::new()));
    let [proved, summed, pipe, by_aria2, by_curl, by_rclone] = &mut samples;
    for round in 1..=ROUNDS {
        proved.0.push(fetch(BAOSTREAM, &["get", &url, "--hash", &hash, "-o"]));
        summed.0.push(fetch(BAOSTREAM, &["get", &url, "--checksum", &checksum, "-o"]));
        pipe.0.push(piped());
        by_aria2.0.push(aria2());
        // On the other links these take minutes.
        if is_clean || round == ROUNDS {
            by_rclone.0.push(rclone());
            by_curl.0.push(curl());
        }
    }
    let is_curl_faster = by_curl.median() < by_aria2.median();
    let (peer, best) = if is_curl_faster { ("curl", &*by_curl) } else { ("aria2", &*by_aria2) };
    compare("`get` with an outboard", "s", proved, peer, best, Target::AtMost(target));
    compare("`get` with only a SHA-256", "s", summed, peer, best, Target::AtMost(target));
    compare("`get` to a pipe", "s", pipe, peer, best, Target::None);
    for (peer, seconds) in [("aria2", by_aria2), ("curl", by_curl), ("rclone", by_rclone)] {
        state(peer, "s", seconds.median(), Target::None);
    }
}

/// How many connections a long download keeps busy on a clean link.
fn settling() {
    let (program, link, hash) = published(4 * LEN, &CLEAN);
    let mut counts = Vec::new();
    into_tmpfs(&program, &hash, |path| {
        let args = ["get", "-q", &format!("{ORIGIN}/blob"), "--hash", &hash, "-o", path];
        let mut get =
            link.client(&program, BAOSTREAM, &args).stdout(Stdio::null()).spawn().unwrap();
        while get.try_wait().unwrap().is_none() {
            counts.push(link.sending(&program) as f64);
            std::thread::sleep(Duration::from_millis(500));
        }
    });
    let later = Samples(counts.split_off(counts.len() / 2));
    let work = "Connections in the second half of 1 GiB";
    state(&format!("{work}: the median"), "", later.median(), Target::AtMost(4.0));
    state(&format!("{work}: the most"), "", later.quantile(1.0), Target::None);
}

fn player() {
    let (program, link, hash) = published(LEN, &LOSSY_CUBIC);
    let args = ["play", &format!("{ORIGIN}/blob"), "--hash", &hash];
    let gateway = Running::start(&mut link.client(&program, BAOSTREAM, &args));
    let seconds = into_tmpfs(&program, &hash, |path| {
        output(&mut link.client(&program, "curl", &["-sSf", &gateway.url, "-o", path]));
    });
    state("All of the file through `play`, at 0.1% loss", "s", seconds, Target::None);
    state("Its peak memory", "MiB", peak_memory_of(&gateway.child), Target::AtMost(128.0));
}

/// For 1 GiB with only a SHA-256: what a kill costs, and how soon after the last byte it is done.
fn checksum() {
    let (program, link, hash) = published(4 * LEN, &CLEAN);
    let sha256 = output(&mut program.other("sha256sum", &["blob"]));
    let checksum = format!("sha256:{}", &sha256[..64]);
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = format!("{}/out", folder.path().display());
    let args = ["get", &format!("{ORIGIN}/blob"), "--checksum", &checksum, "--json", "-qo", &path];
    let start = || link.client(&program, BAOSTREAM, &args).stdout(Stdio::piped()).spawn().unwrap();
    let received = link.counter(&program);

    let mut killed = start();
    while received() < 2 * LEN {
        std::thread::sleep(POLL);
    }
    killed.kill().unwrap();
    let before_kill = received();
    killed.wait().unwrap();
    let report = start().wait_with_output().unwrap().stdout;
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
    let lost = (before_kill as f64 - report["reused"].as_f64().unwrap()) / f64::from(1 << 20);
    state("Received, and lost to `kill -9` at half way", "MiB", lost, Target::AtMost(32.0));

    std::fs::remove_file(&path).unwrap();
    let mut get = start();
    let mut last = (Instant::now(), received());
    while get.try_wait().unwrap().is_none() {
        // Less than this is no data, but the closing of connections.
        if received() > last.1 + 4096 {
            last = (Instant::now(), received());
        }
        std::thread::sleep(POLL);
    }
    let lag = last.0.elapsed().as_secs_f64();
    assert_eq!(b3sum(&program, &path), hash);
    state("From the last byte until `get` has ended", "s", lag, Target::AtMost(0.3));
}
