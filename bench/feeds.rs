//! Benchmarks of feeds: the way of an append, the cost of a checkpoint, many followers, and live video.

mod channel;

use crate::measure::{Samples, Target, compare, large_file, output, peak_memory_of, race, state};
use baostream_client::Client;
use baostream_harness::{Host, Nginx, Program, Running, baostream, data, eventually, signal};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub const SUITES: &[crate::Suite] = &[
    ("feeds-latency", latency),
    ("feeds-checkpoint", checkpoints),
    ("feeds-followers", followers),
    ("feeds-live", live_video),
    ("feeds-channel", channel::restarts),
];

const SIGNING: [&str; 5] = ["--feed", "log", "--identity", "key", "--follow"];

/// A command in the background, which is asked to stop when this is dropped.
struct Job(Child);

impl Job {
    fn start(command: &mut Command) -> Self {
        Self(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            signal("INT", &self.0);
            self.0.wait().unwrap();
        }
    }
}

fn with_key() -> Program {
    let program = baostream!();
    output(&mut program.other("ssh-keygen", &["-q", "-t", "ed25519", "-N", "", "-f", "key"]));
    program.write("token", "secret");
    program.write("log", "");
    program
}

/// A server, and a push of `log` to it.
fn pushed(program: &Program) -> (Job, Running) {
    let server = program.serve(&["--store", "s", "--write-token-file", "token", "--no-access-log"]);
    let mut push = program.command(&["push", "log", &server.origin(), "--token-file", "token"]);
    (Job::start(push.args(SIGNING)), server)
}

fn append(program: &Program, name: &str, bytes: &[u8]) {
    File::options().append(true).open(program.path(name)).unwrap().write_all(bytes).unwrap();
}

/// The milliseconds from each of `count` appends until a follower has printed it.
fn delays(program: &Program, origin: &str, count: usize, longest_pause: u64) -> Samples {
    let get = ["get", &format!("{origin}/feeds/log"), "--signer", "key.pub", "--follow", "-o", "-"];
    let mut follower = Job::start(&mut program.command(&get));
    let (mut printed, mut random) =
        (follower.0.stdout.take().unwrap(), fastrand::Rng::with_seed(1));
    let mut round = || {
        sleep(Duration::from_millis(random.u64(..longest_pause)));
        let (added, started) = (data(random.usize(100..20_000)), Instant::now());
        append(program, "log", &added);
        let mut bytes = vec![0; added.len()];
        printed.read_exact(&mut bytes).unwrap();
        assert!(bytes == added);
        started.elapsed().as_secs_f64() * 1e3
    };
    let [samples] = race(count, [&mut round]);
    samples
}

fn latency() {
    let report = |host: &str, samples: Samples, most: f64| {
        state(
            &format!("From an append to a follower of {host}, median"),
            "ms",
            samples.median(),
            Target::None,
        );
        state(
            &format!("The slowest of {}", samples.0.len()),
            "ms",
            samples.quantile(1.0),
            Target::AtMost(most),
        );
    };
    let program = with_key();
    let (push, server) = pushed(&program);
    report("our server", delays(&program, &server.origin(), 100, 100), 250.0);
    drop(push);

    let program = with_key();
    let _publish = Job::start(program.command(&["publish", "log", "--out", "site"]).args(SIGNING));
    let nginx = Nginx::serving(&program.path("site"), "location /feeds/ { open_file_cache off; }");
    report("nginx", delays(&program, &nginx.origin, 20, 1000), 1250.0);
}

/// The time from an append until its checkpoint is on the site, and the CPU time that this takes.
fn checkpoints() {
    const ROUNDS: usize = 200;
    let program = with_key();
    let mut publishers = [("large", 10 << 30), ("small", 10 << 20)].map(|(name, len)| {
        large_file(&program, name, len - 1);
        let mut publish =
            program.command(&["publish", name, "--out", &format!("{name}-site"), "--json"]);
        let mut job = Job::start(publish.args(["--feed", name, "--identity", "key", "--follow"]));
        let mut lines = BufReader::new(job.0.stdout.take().unwrap()).lines();
        lines.next().unwrap().unwrap();
        (name, job, lines)
    });
    let before = publishers.each_ref().map(|(_, job, _)| cpu_ms(&job.0));
    let [mut large, mut small] = publishers.each_mut().map(|(name, _, lines)| {
        let (program, mut random) = (&program, fastrand::Rng::with_seed(1));
        move || {
            sleep(Duration::from_millis(random.u64(..40)));
            let started = Instant::now();
            append(program, name, &data(10_000));
            let feed: serde_json::Value =
                serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
            assert_eq!(feed["size"], program.path(&name).metadata().unwrap().len());
            started.elapsed().as_secs_f64() * 1e3
        }
    });
    let [large, small] = race(ROUNDS, [&mut large, &mut small]);
    compare(
        "From an append to its checkpoint, at 10 GiB",
        "ms",
        &large,
        "at 10 MiB",
        &small,
        Target::AtMost(1.5),
    );
    let [large, small] = [0, 1]
        .map(|it| Samples(vec![(cpu_ms(&publishers[it].1.0) - before[it]) / (ROUNDS + 1) as f64]));
    compare("Its CPU time", "ms", &large, "at 10 MiB", &small, Target::AtMost(1.5));
    // A final checkpoint would copy the file.
    for (_, job, _) in &mut publishers {
        job.0.kill().and_then(|()| job.0.wait()).unwrap();
    }
}

fn cpu_ms(process: &Child) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    let ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap() * 10.0).sum()
}

/// Hashes and counts what a follower gives.
struct Tally(Arc<std::sync::Mutex<blake3::Hasher>>, Arc<AtomicUsize>);

impl Write for Tally {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().update(bytes);
        self.1.fetch_add(bytes.len(), Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Each is the library's own, with its own connections, and verifies all.
fn followers() {
    const COUNT: usize = 1000;
    const APPEND: usize = 4096;
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let (program, runtime) = (with_key(), tokio::runtime::Runtime::new().unwrap());
    let (push, server) = pushed(&program);
    let signer = String::from_utf8(program.read("key.pub")).unwrap().parse().unwrap();
    let (states, total) =
        (tempfile::tempdir_in("/dev/shm").unwrap(), Arc::new(AtomicUsize::new(0)));
    let start = |index: usize| {
        let client = Client::builder().proxy("").trust_anyone().build().unwrap();
        let remote = client.remote([format!("{}/feeds/log", server.origin()).parse().unwrap()]);
        let subscription =
            remote.subscribe(signer).unwrap().state_folder(states.path().join(index.to_string()));
        let tally = Tally(Arc::default(), total.clone());
        (tally.0.clone(), runtime.spawn(subscription.tail().to_writer(tally)))
    };
    let followers = Vec::from_iter((0..COUNT).map(start));
    let mut round = || {
        sleep(Duration::from_millis(500));
        let started = Instant::now();
        append(&program, "log", &data(APPEND));
        let all = COUNT * program.read("log").len();
        eventually("all have it", || total.load(Relaxed) == all);
        started.elapsed().as_secs_f64() * 1e3
    };
    let [delays] = race(20, [&mut round]);
    drop(push);
    for (hasher, task) in followers {
        runtime.block_on(task).unwrap().unwrap();
        assert_eq!(hasher.lock().unwrap().finalize(), blake3::hash(&program.read("log")));
    }
    state(
        "The server's peak memory with 1,000 followers",
        "MiB",
        peak_memory_of(&server.child),
        Target::AtMost(256.0),
    );
    state("Until the last of them has an append, median", "ms", delays.median(), Target::None);
}

fn live_video() {
    let program = with_key();
    fs::create_dir(program.path("hls")).unwrap();
    let mut publish = program.command(&["publish", "hls", "--out", "site", "--exclude", "*.tmp"]);
    let publisher = Job::start(publish.args(SIGNING));
    let nginx = Nginx::serving(&program.path("site"), "open_file_cache off;");
    let bad = Host::site(program.path("site"), |request, bytes| {
        if request.path().starts_with("/blobs/") && !request.is_outboard() {
            bytes.iter_mut().skip(30).step_by(10_000).for_each(|byte| *byte ^= 1);
        }
    });
    let [bad, good] =
        [bad.origin(), nginx.origin.clone()].map(|origin| format!("{origin}/feeds/log"));
    let player = "sh -c 'ffmpeg -nostdin -v error -live_start_index 0 -i $0 -f framemd5 played'";
    let mut play = program
        .command(&["play", &bad, &good, "--signer", "key.pub", "--follow", "--player", player]);
    let play = play.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let ffmpeg = |line: &str| {
        output(program.other("ffmpeg", &["-v", "error"]).args(line.split_whitespace()))
    };
    ffmpeg(
        "-re -f lavfi -i testsrc2=size=480x270:rate=25:duration=120 -c:v libx264 -preset ultrafast -g 50 \
         -f hls -hls_time 2 -hls_flags temp_file hls/index.m3u8",
    );
    let ended = Instant::now();
    drop(publisher);
    let played = play.wait_with_output().unwrap();
    let lag = ended.elapsed().as_secs_f64();
    assert!(played.status.success() && String::from_utf8_lossy(&played.stderr).contains(&bad));
    let segments = (0..60).map(|index| program.read(format!("hls/index{index}.ts")));
    program.write("all.ts", Vec::from_iter(segments).concat());
    let frames = |text: &str| {
        Vec::from_iter(text.lines().filter(|it| !it.starts_with('#')).map(str::to_owned))
    };
    let written = frames(&ffmpeg("-i all.ts -f framemd5 -"));
    assert!(written == frames(&String::from_utf8(program.read("played")).unwrap()));
    state(
        "Frames of live HLS that played as written, beside a tampering mirror",
        "",
        written.len() as f64,
        Target::AtLeast(3000.0),
    );
    state("From the end of the writer to that of the player", "s", lag, Target::None);
}
