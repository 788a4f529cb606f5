//! Benchmarks of reading over a far link, against unverified curl.

use crate::download::{get, into_tmpfs, published};
use crate::measure::{Samples, Target, b3sum, compare, output, race, state, timed};
use baostream_encoding::{ReadAt, WriteAt};
use baostream_harness::{Program, Relay, Running};
use std::fs::File;
use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

pub const SUITES: &[crate::Suite] = &[("far-get", downloads), ("far-play", viewers)];

const LEN: u64 = 256 << 20;
const GROUP: u64 = 16 << 10;
pub const ROUND_TRIP: Duration = Duration::from_millis(100);

/// The far link to `origin`.
pub fn far(origin: &str) -> Relay {
    Relay::new(origin, ROUND_TRIP, 50_000_000)
}

fn downloads() {
    let (program, nginx, url, hash) = published(LEN, "");
    let server = program.serve(&["blob", "--no-access-log"]);
    let links = [far(&server.origin()), far(&nginx.origin)];
    let urls = [
        server.url.replace(&server.origin(), &links[0].origin()),
        url.replace(&nginx.origin, &links[1].origin()),
    ];
    let curl =
        |path: &str| drop(output(&mut program.other("curl", &["-sSf", "-o", path, &urls[1]])));
    for (source, url) in ["our server", "nginx"].into_iter().zip(&urls) {
        let [curl, ours @ ..] = race(
            3,
            [
                &mut || into_tmpfs(&program, &hash, curl),
                &mut || get(&program, &hash, &[url]),
                &mut || timed(|| piped(&program, url), |piped| assert_eq!(piped, hash)),
                &mut || repair(&program, &hash, url, 50),
                &mut || repair(&program, &hash, url, 500),
                &mut || repair(&program, &hash, url, 2000),
                &mut || {
                    timed(
                        || program.text(&["audit", url]),
                        |text| assert!(text.starts_with("ok: 460")),
                    )
                },
            ],
        );
        let works = [
            ("`get` to a file", 1.1),
            ("`get` to a pipe", 1.1),
            ("Repair of 50 scattered groups", 0.3),
            ("Repair of 500", 0.6),
            ("Repair of 2,000", 1.0),
            ("`audit`", 0.4),
        ];
        for ((work, target), ours) in works.into_iter().zip(ours) {
            compare(
                &format!("{work}, from {source}"),
                "s",
                &ours,
                "curl, all of it",
                &curl,
                Target::AtMost(target),
            );
        }
    }
}

/// The hash of what `get` writes to a pipe.
fn piped(program: &Program, url: &str) -> String {
    let mut get =
        program.command(&["get", "-q", url, "-o", "-"]).stdout(Stdio::piped()).spawn().unwrap();
    let hash = output(program.other("b3sum", &["--no-names"]).stdin(get.stdout.take().unwrap()));
    assert!(get.wait().unwrap().success());
    hash.trim().to_owned()
}

fn repair(program: &Program, hash: &str, url: &str, groups: usize) -> f64 {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = format!("{}/out", folder.path().display());
    std::fs::copy(program.path("blob"), &path).unwrap();
    let mut file = File::options().write(true).open(&path).unwrap();
    for group in fastrand::Rng::with_seed(1).choose_multiple(0..LEN / GROUP, groups) {
        file.write_all_at(group * GROUP, b"damaged").unwrap();
    }
    timed(|| program.ok(&["get", url, "-o", &path]), |_| assert_eq!(b3sum(program, &path), hash))
}

fn viewers() {
    let (program, nginx, _, hash) =
        published(LEN, "location /blobs/ { rewrite ^/blobs/[0-9a-f]+(.*) /blob$1 break; }");
    let server = program.serve(&["blob", "--no-access-log"]);
    let http = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let blob = File::open(program.path("blob")).unwrap();
    // The seconds to the first byte, and the response, which goes on reading ahead.
    let watch = |url: &str, start: u64| {
        let (mut byte, mut right, mut response) = ([0], [0], None);
        blob.read_exact_at(start, &mut right).unwrap();
        let first_byte = || {
            let sent = http.get(url).header("range", format!("bytes={start}-")).send();
            response.insert(sent.unwrap()).read_exact(&mut byte).unwrap();
            byte
        };
        (timed(first_byte, |byte| assert_eq!(byte, right)), response)
    };
    for (source, origin) in [("our server", server.origin()), ("nginx", nginx.origin.clone())] {
        let link = far(&origin);
        let mut cold_edge = || {
            let store = tempfile::tempdir().unwrap();
            let edge = program.serve(&[
                "--store",
                store.path().to_str().unwrap(),
                "--upstream",
                &link.origin(),
                "--no-access-log",
            ]);
            let (url, watch) = (&format!("{}/blobs/{hash}", edge.origin()), &watch);
            let watched: Vec<_> = std::thread::scope(|scope| {
                let viewers: Vec<_> =
                    (0..50).map(|n| scope.spawn(move || watch(url, n * (LEN / 50)))).collect();
                viewers.into_iter().map(|viewer| viewer.join().unwrap()).collect()
            });
            watched.iter().map(|(seconds, _)| *seconds).fold(0.0, f64::max)
        };
        let [slowest] = race(5, [&mut cold_edge]);
        let work = format!("Slowest first byte of 50 viewers through a cold edge, from {source}");
        state(&work, "s", slowest.quantile(1.0), Target::AtMost(1.5));

        let gateway =
            Running::start(&mut program.command(&["play", &link.origin(), "--hash", &hash]));
        let seek = |n: u64| {
            let (seconds, _watching) = watch(&gateway.url, n * 7 % 20 * (LEN / 20) + 12_345);
            std::thread::sleep(Duration::from_secs(1));
            seconds / ROUND_TRIP.as_secs_f64()
        };
        let seeks = Samples((1..20).map(seek).collect());
        state(
            &format!("Median seek through `play`, from {source}"),
            "round trips",
            seeks.median(),
            Target::AtMost(1.5),
        );
        state("The slowest of those 19", "round trips", seeks.quantile(1.0), Target::None);
    }
}
