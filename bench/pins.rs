//! Making pins, and reading through them.

use crate::download::into_tmpfs;
use crate::measure::{
    Samples, Target, b3sum, compare, large_file, output, peak_memory, race, state, timed,
};
use baostream_encoding::WriteAt;
use baostream_harness::s3::S3;
use baostream_harness::{Nginx, Program, Relay, Running, baostream};
use std::fs::File;
use std::io::Read;
use std::time::Duration;

pub const SUITES: &[crate::Suite] = &[
    ("pins-speed", speed),
    ("pins-size", size),
    ("pins-reading", reading),
    ("pins-files", many_files),
];

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const ROUND_TRIP: Duration = Duration::from_millis(100);

fn speed() {
    let program = baostream!();
    let hash = large_file(&program, "blob", GIB);
    let sha256 = output(&mut program.other("sha256sum", &["blob"]));
    let checksum = format!("sha256:{}", &sha256[..64]);
    let nginx = Nginx::serving(&program.path(""), "");
    let s3 = S3::start();
    let site = s3.make_bucket("private");
    output(program.command(&["publish", "blob", "--out", &site]).envs(s3.env()));
    let run = |args: &[&str]| output(program.command(args).envs(s3.env()));

    let urls =
        [("nginx", format!("{}/blob", nginx.origin)), ("MinIO", format!("{site}/blobs/{hash}"))];
    for (host, url) in urls {
        let pin = |flags: &[&str]| {
            std::fs::remove_file(program.path("blob.pin")).ok();
            let args = [&["pin", &url, "-o", "blob.pin"], flags].concat();
            timed(|| run(&args), |printed| assert!(printed.starts_with(&hash)))
        };
        let get = |flags: &[&str]| {
            into_tmpfs(&program, &hash, |path| {
                drop(run(&[&["get", &url, "-o", path], flags].concat()))
            })
        };
        let mut ways = vec![("BLAKE3 alone", vec![], ["--hash", &*hash])];
        // The bucket's URL has the hash in it, so `pin` would be given two.
        if host == "nginx" {
            ways.push(("a SHA-256", vec!["--checksum", &*checksum], ["--checksum", &*checksum]));
        }
        for (way, to_pin, to_get) in ways {
            let [pinned, got] = race(5, [&mut || pin(&to_pin), &mut || get(&to_get)]);
            let work = format!("`pin` of 1 GiB from {host}, with {way}");
            compare(&work, "s", &pinned, "`get` into tmpfs", &got, Target::AtMost(1.1));
        }
    }
}

/// The files are sparse, which changes nothing for a pin.
fn size() {
    let program = baostream!();
    std::fs::create_dir(program.path("large")).unwrap();
    let file = File::create(program.path("large/blob")).unwrap();
    file.set_len(10 * GIB).unwrap();
    let nginx = Nginx::serving(&program.path(""), "");
    let url = format!("{}/large/blob", nginx.origin);
    let (printed, peak) = peak_memory(&program, &["pin", &url, "-o", "blob.pin"]);
    assert!(printed.starts_with(&b3sum(&program, "large/blob")));
    state("Peak memory of `pin` at 10 GiB", "MiB", peak, Target::AtMost(128.0));

    file.set_len(100 * GIB).unwrap();
    program.ok(&["publish", "large"]);
    let size = program.read("large.pin").len() as f64 / MIB as f64;
    state("The pin of 100 GiB", "MiB", size, Target::AtMost(7.0));
}

fn reading() {
    let program = baostream!();
    let hash = large_file(&program, "blob", GIB);
    let nginx = Nginx::serving(&program.path(""), "");
    let far = Relay::new(nginx.origin.trim_start_matches("http://"), ROUND_TRIP, 50_000_000);
    program.ok(&["pin", &format!("{}/blob", far.origin()), "-o", "blob.pin"]);

    std::fs::copy(program.path("blob"), program.path("copy")).unwrap();
    let mut copy = File::options().write(true).open(program.path("copy")).unwrap();
    copy.write_all_at(GIB / 3, b"rot").unwrap();
    let before = far.carried();
    program.ok(&["get", "blob.pin", "-o", "copy"]);
    assert_eq!(b3sum(&program, "copy"), hash);
    let moved = (far.carried() - before) as f64 / 1024.0;
    state("Moved to repair one place in 1 GiB", "KiB", moved, Target::AtMost(256.0));

    let gateway = Running::start(&mut program.command(&["play", "blob.pin"]));
    let http = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let seek = |n: u64| {
        let range = format!("bytes={}-", n * 7 % 20 * (GIB / 20) + 12_345);
        let mut response = None;
        let first_byte = || {
            let sent = http.get(&gateway.url).header("range", range).send().unwrap();
            response.insert(sent).read_exact(&mut [0]).unwrap();
        };
        let seconds = timed(first_byte, drop);
        std::thread::sleep(Duration::from_secs(1));
        seconds / ROUND_TRIP.as_secs_f64()
    };
    let seeks = Samples((1..20).map(seek).collect());
    state(
        "Median seek through `play`, at 100 ms",
        "round trips",
        seeks.median(),
        Target::AtMost(1.5),
    );
    state("The slowest of those 19", "round trips", seeks.quantile(1.0), Target::None);
}

fn many_files() {
    let [few, many] = [10_000, 100_000].map(measure_files);
    for ((work, few), (_, many)) in few.into_iter().zip(many) {
        for (what, unit, few, many) in
            [("time", "s", few.0, many.0), ("memory", "MiB", few.1, many.1)]
        {
            let [few, many] = [few, many].map(|figure| Samples(vec![figure]));
            let work = format!("The {what} of {work}, for 100,000 files");
            compare(&work, unit, &many, "10,000 files", &few, Target::AtMost(12.0));
        }
    }
}

/// The seconds and the peak memory of each command, for so many files of a few bytes.
fn measure_files(count: usize) -> Vec<(&'static str, (f64, f64))> {
    let program = baostream!();
    let names = Vec::from_iter((0..count).map(|n| format!("{}/{n}", n / 1000)));
    for name in &names {
        program.write(format!("data/{name}"), name);
    }
    program.write("names", names.join("\n"));
    let hash = program.text(&["hash", "-r", "--no-names", "data"]);
    let nginx = Nginx::serving(&program.path(""), "");
    let base = format!("{}/data/", nginx.origin);
    let scratch = tempfile::tempdir_in("/dev/shm").unwrap();
    let copy = scratch.path().join("copy");
    let commands = [
        ("`pin`", vec!["pin", "--names", "names", &base, "-o", "remote.pin"]),
        ("`publish`", vec!["publish", "data"]),
        ("`get`", vec!["get", "remote.pin", "-o", copy.to_str().unwrap()]),
    ];
    let measure = |program: &Program, args: &[&str]| {
        let mut peak = 0.0;
        let seconds = timed(
            || peak_memory(program, args),
            |(printed, memory)| {
                assert!(printed.starts_with(hash.trim()));
                peak = memory;
            },
        );
        (seconds, peak)
    };
    commands.into_iter().map(|(work, args)| (work, measure(&program, &args))).collect()
}
