//! Benchmarks of `get` and `play`.

use crate::measure::{
    Samples, Target, b3sum, compare, large_file, output, peak_memory, peak_memory_of, race, state,
    timed, warm,
};
use baostream_encoding::WriteAt;
use baostream_harness::{
    Host, Nginx, Program, Response, Running, baostream, data, free_port, hash,
};
use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Duration;

pub const SUITES: &[crate::Suite] = &[
    ("get-speed", speed),
    ("get-speed-null", speed_to_nowhere),
    ("get-mirrors", mirrors),
    ("get-repair", repair),
    ("get-memory", memory),
    ("play", gateway),
];

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// A file `blob` with its outboard, behind nginx. Returns the URL with its hash.
pub fn published(len: u64, nginx: &str) -> (Program, Nginx, String, String) {
    let program = baostream!();
    let hash = large_file(&program, "blob", len);
    program.ok(&["publish", "blob"]);
    let nginx = Nginx::serving(&program.path(""), nginx);
    let url = format!("{}/blob#blake3={hash}", nginx.origin);
    (program, nginx, url, hash)
}

/// Times `work`, which writes the file at the path that it is given, in memory.
pub fn into_tmpfs(program: &Program, hash: &str, work: impl FnOnce(&str)) -> f64 {
    warm(program, "blob");
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = format!("{}/out", folder.path().display());
    timed(|| work(&path), |()| assert_eq!(b3sum(program, &path), hash))
}

pub fn get(program: &Program, hash: &str, urls: &[&str]) -> f64 {
    into_tmpfs(program, hash, |path| drop(program.ok(&[&["get", "-o", path], urls].concat())))
}

fn speed() {
    let (program, _nginx, url, hash) = published(GIB, "");
    let server = program.serve(&["blob", "--no-access-log"]);
    let curl = |path: &str| drop(output(&mut program.other("curl", &["-sSf", "-o", path, &url])));
    let [ours, nginx, plain, checked] = race(
        9,
        [
            &mut || get(&program, &hash, &[&server.url]),
            &mut || get(&program, &hash, &[&url]),
            &mut || into_tmpfs(&program, &hash, curl),
            &mut || into_tmpfs(&program, &hash, |path| drop((curl(path), b3sum(&program, path)))),
        ],
    );
    let unverified = "curl from nginx, unverified";
    for (source, ours, against, theirs, target) in [
        ("our server", &ours, unverified, &plain, 0.9),
        ("nginx", &nginx, unverified, &plain, 1.0),
        ("our server", &ours, "curl from nginx, then b3sum", &checked, 1.0),
    ] {
        let work = format!("`get` of 1 GiB from {source}");
        compare(&work, "s", ours, against, theirs, Target::AtMost(target));
    }
}

/// With nothing to write, only receiving and verifying are left.
fn speed_to_nowhere() {
    let (program, _nginx, url, hash) = published(GIB, "");
    let (get, curl) = (["get", "-o", "-", &url], ["-sSf", &url]);
    std::fs::write(program.path("out"), program.ok(&get)).unwrap();
    assert_eq!(b3sum(&program, "out"), hash);
    std::fs::remove_file(program.path("out")).unwrap();
    let run = |mut command: Command| timed(|| output(command.stdout(Stdio::null())), drop);
    let [ours, theirs] =
        race(15, [&mut || run(program.command(&get)), &mut || run(program.other("curl", &curl))]);
    let work = "`get -o -` of 1 GiB from nginx, to /dev/null";
    compare(work, "s", &ours, "curl, unverified", &theirs, Target::AtMost(1.5));
}

fn mirrors() {
    const LEN: u64 = 256 * MIB;
    let places = "location /limited/ { rewrite ^/limited(.*) $1 break; limit_rate 16m; sendfile_max_chunk 128k; }
                  location /trickle/ { rewrite ^/trickle(.*) $1 break; limit_rate 2k; }";
    let (program, nginx, url, hash) = published(LEN, places);
    let others = [(); 2].map(|()| Nginx::serving(&program.path(""), places));
    let limited = [&nginx, &others[0], &others[1]]
        .map(|nginx| format!("{}/limited/blob#blake3={hash}", nginx.origin));
    let limited = limited.each_ref().map(String::as_str);

    std::fs::File::create(program.path("corrupt")).unwrap().set_len(LEN).unwrap();
    std::fs::copy(program.path("blob.obao"), program.path("corrupt.obao")).unwrap();
    let stalling =
        Host::start(|_| Response { stall_after: Some(0), ..Response::new(200, [0; 100]) });
    let origin = &others[0].origin;
    let bad = [
        stalling.url(),
        format!("{origin}/trickle/blob"),
        format!("{origin}/corrupt"),
        format!("http://127.0.0.1:{}/", free_port()),
    ];
    for (work, good) in [("on loopback", &*url), ("limited", limited[0])] {
        let all: Vec<&str> = bad.iter().map(String::as_str).chain([good]).collect();
        let [mixed, alone] =
            race(3, [&mut || get(&program, &hash, &all), &mut || get(&program, &hash, &[good])]);
        let allowed = Samples(alone.0.iter().map(|seconds| 1.2 * seconds + 1.0).collect());
        let work = format!(
            "256 MiB from a mirror {work}, listed after ones that stall, trickle, corrupt and are down"
        );
        compare(
            &work,
            "s",
            &mixed,
            "1.2 times the good one alone, plus 1 s",
            &allowed,
            Target::AtMost(1.0),
        );
    }
    // More connections to one mirror would get around its limit.
    let from = |urls: &[&str]| get(&program, &hash, &[&["--connections", "1"], urls].concat());
    let [three, one] = race(3, [&mut || from(&limited), &mut || from(&limited[..1])]);
    compare(
        "Three mirrors, each with one connection of 16 MiB/s",
        "MiB/s",
        &three.rate(256.0),
        "one of them",
        &one.rate(256.0),
        Target::AtLeast(2.5),
    );
}

fn repair() {
    let (program, _nginx, url, hash) = published(GIB, "");
    let server = program.serve(&["blob", "--no-access-log"]);
    for (source, url) in [("our server", &server.url), ("nginx", &url)] {
        let moved = |name: &str, damage: &dyn Fn(&mut std::fs::File)| {
            std::fs::copy(program.path("blob"), program.path(name)).unwrap();
            damage(&mut std::fs::File::options().write(true).open(program.path(name)).unwrap());
            let result: serde_json::Value =
                serde_json::from_slice(&program.ok(&["get", url, "-o", "out", "--json"])).unwrap();
            assert_eq!(b3sum(&program, "out"), hash);
            std::fs::remove_file(program.path("out")).unwrap();
            result["mirrors"][0]["received"].as_f64().unwrap()
        };
        let bytes = moved("out", &|file| file.write_all_at(715_827_882, b"!").unwrap());
        state(
            &format!("Moved to repair one byte in 1 GiB, from {source}"),
            "KiB",
            bytes / 1024.0,
            Target::AtMost(256.0),
        );
        let bytes = moved("out.baostream.part", &|file| file.set_len(GIB / 2).unwrap());
        state(
            &format!("Moved to resume 1 GiB at half way, from {source}"),
            "%",
            bytes / GIB as f64 * 100.0,
            Target::AtMost(52.0),
        );
    }
}

fn memory() {
    for gib in [1, 10] {
        let (program, _nginx, url, hash) = published(gib * GIB, "");
        let server = program.serve(&["blob", "--no-access-log"]);
        let limit = Target::AtMost(64.0);
        let (_, peak) = peak_memory(&program, &["get", &server.url, &url, "-o", "out"]);
        assert_eq!(b3sum(&program, "out"), hash);
        std::fs::remove_file(program.path("out")).unwrap();
        state(&format!("`get` of {gib} GiB from two mirrors, to a file"), "MiB", peak, limit);

        output(&mut program.other("mkfifo", &["pipe"]));
        let peak = std::thread::scope(|scope| {
            scope.spawn(|| assert_eq!(b3sum(&program, "pipe"), hash));
            peak_memory(&program, &["get", &server.url, &url, "-o", "pipe"]).1
        });
        state(&format!("`get` of {gib} GiB from two mirrors, to a pipe"), "MiB", peak, limit);
        state(&format!("`serve` of {gib} GiB"), "MiB", peak_memory_of(&server.child), limit);

        program.write("token", "w");
        let store = program.serve(&["--store", "store", "--write-token-file", "token"]);
        let url = format!("{}/blobs/{hash}", store.origin());
        output(&mut program.other("curl", &["-sSf", "-T", "blob", "--oauth2-bearer", "w", &url]));
        state(
            &format!("`serve` taking an upload of {gib} GiB"),
            "MiB",
            peak_memory_of(&store.child),
            Target::AtMost(128.0),
        );
    }
}

fn gateway() {
    const DELAY: Duration = Duration::from_millis(50);
    let (program, blob) = (baostream!(), data(GIB as usize));
    program.write("blob", &blob);
    let server = program.serve(&["blob", "--no-access-log"]);
    let http = reqwest::blocking::Client::builder().no_proxy().timeout(None).build().unwrap();
    let (upstream, origin) = (http.clone(), server.origin());
    let distant = Host::start(move |request| {
        let answer = upstream.get(format!("{origin}{}", request.target)).send().unwrap();
        Response {
            delay: DELAY,
            ..Response::new(answer.status().as_u16(), answer.bytes().unwrap())
        }
    });
    let play = |url: &str| {
        Running::start(&mut program.command(&["play", url, "--hash", &hash(&blob).to_hex()]))
    };
    let (gateway, mut rng) = (play(&distant.origin()), fastrand::Rng::with_seed(1));
    let [seeks] = race(
        30,
        [&mut || {
            let start = rng.usize(..blob.len() - 1);
            let first_byte = || {
                let (mut response, mut byte) = (
                    http.get(&gateway.url)
                        .header("range", format!("bytes={start}-"))
                        .send()
                        .unwrap(),
                    [0],
                );
                response.read_exact(&mut byte).map(|()| byte[0]).unwrap()
            };
            timed(first_byte, |byte| assert_eq!(byte, blob[start]))
        }],
    );
    state(
        "First byte after a cold seek, 50 ms upstream",
        "round trips",
        seeks.median() / DELAY.as_secs_f64(),
        Target::AtMost(1.5),
    );

    let gateway = play(&server.url);
    std::thread::scope(|scope| {
        for start in [0, blob.len() / 3, blob.len() / 2] {
            let mut response =
                http.get(&gateway.url).header("range", format!("bytes={start}-")).send().unwrap();
            let expected = hash(&blob[start..]);
            scope.spawn(move || {
                assert_eq!(
                    blake3::Hasher::new().update_reader(&mut response).unwrap().finalize(),
                    expected
                )
            });
        }
    });
    state(
        "`play`, with three readers of 1 GiB",
        "MiB",
        peak_memory_of(&gateway.child),
        Target::AtMost(128.0),
    );
}
