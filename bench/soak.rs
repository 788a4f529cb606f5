//! A bounded soak: uploads, pushes with packs, patches, feeds, downloads, seeks and GC at once, with kills and
//! misbehaving mirrors.

use crate::measure::{Target, state};
use baostream_encoding::Params;
use baostream_harness::{Host, Program, Response, Running, baostream, data, free_port, hash};
use ssh_key::{LineEnding, PrivateKey, private::Ed25519Keypair};
use std::process::Stdio;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub const SUITES: &[crate::Suite] = &[("soak", soak)];

const PHASE: Duration = Duration::from_secs(30);

struct Soak {
    program: Program,
    origin: String,
    edge: Running,
    http: reqwest::blocking::Client,
    /// The blobs whose upload was acknowledged, by their length, which fixes their bytes.
    kept: Mutex<Vec<usize>>,
    /// Those of them that were pushed with a pack.
    packed: Mutex<Vec<usize>>,
    feeds: AtomicUsize,
    updates: AtomicUsize,
}

fn soak() {
    let (program, address) = (baostream!(), format!("127.0.0.1:{}", free_port()));
    program.write("token", "w");
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&[1; 32]));
    program.write("key", key.to_openssh(LineEnding::LF).unwrap());
    program.write("key.pub", key.public_key().to_openssh().unwrap());
    let origin = format!("http://{address}");
    let edge = program.serve(&[
        "--store",
        "edge",
        "--upstream",
        &origin,
        "--quota",
        "32M",
        "--no-access-log",
    ]);
    let http =
        reqwest::blocking::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap();
    let soak = Soak {
        program,
        origin,
        edge,
        http,
        kept: Mutex::default(),
        packed: Mutex::default(),
        feeds: 0.into(),
        updates: 0.into(),
    };
    let args = [
        "serve",
        "--listen",
        &address,
        "--store",
        "store",
        "--write-token-file",
        "token",
        "--no-access-log",
        // Nothing is old enough to go, but the server looks every ten seconds, and at each start.
        "--keep-for",
        "1h",
        "--upload-expiry",
        "10s",
    ];
    let start = || Running::start(&mut soak.program.command(&args));

    let (mut server, mut kills) = (Some(start()), 0);
    // The readers need a blob to start on.
    let mut rng = fastrand::Rng::with_seed(0);
    while soak.any_kept(&mut rng).is_none() {
        soak.upload(&mut rng);
    }
    let mut operations = soak.phase(1, &mut |rng| {
        std::thread::sleep(Duration::from_millis(rng.u64(300..1500)));
        server = None;
        server = Some(start());
        kills += 1;
    });
    // Caches and pools fill in the first calm phase, which sets the baseline.
    let server = server.unwrap();
    let [before, after] = [2, 3].map(|seed| {
        operations += soak.phase(seed, &mut |_| std::thread::sleep(Duration::from_millis(100)));
        // Idle threads and connections take this long to go.
        std::thread::sleep(Duration::from_secs(35));
        [&server, &soak.edge].map(resources)
    });

    let kept = soak.kept.lock().unwrap().clone();
    let lost = kept.iter().filter(|len| soak.read(&soak.origin, **len, 0) != Some(**len)).count();
    soak.program.ok(&["store", "verify", "--store", "store"]);
    state(
        &format!(
            "Blobs lost of {}, in {operations} operations and {kills} kills of the server",
            kept.len()
        ),
        "",
        lost as f64,
        Target::AtMost(0.0),
    );
    let packed = soak.packed.lock().unwrap().clone();
    let pack_url = |len: &usize| Soak::url(&soak.origin, &data(*len)) + ".pack";
    let lost =
        packed.iter().filter(|len| soak.http.get(pack_url(len)).send().unwrap().status() != 200);
    let work = format!("Packs lost of {}, whose blobs went by tus", packed.len());
    state(&work, "", lost.count() as f64, Target::AtMost(0.0));
    state("Feeds published and read back", "", soak.feeds.load(Relaxed) as f64, Target::None);
    state("Patches named and read back", "", soak.updates.load(Relaxed) as f64, Target::None);
    for (index, name) in ["server", "edge"].into_iter().enumerate() {
        let ((memory, descriptors), (base_memory, base_descriptors)) =
            (after[index], before[index]);
        state(
            &format!("The {name}'s memory at rest, over its baseline of {base_memory:.0} MiB"),
            "MiB",
            memory - base_memory,
            Target::AtMost(16.0),
        );
        state(
            &format!("Its descriptors, over their baseline of {base_descriptors}"),
            "",
            descriptors - base_descriptors,
            Target::AtMost(8.0),
        );
    }
}

/// Resident MiB, and open descriptors.
fn resources(server: &Running) -> (f64, f64) {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", server.child.id())).unwrap().count();
    (crate::measure::memory_of(&server.child, "VmRSS:"), descriptors as f64)
}

impl Soak {
    /// Runs the workers for one phase, and `meanwhile` beside them. A wrong byte
    /// panics. Returns the count of operations.
    fn phase(&self, seed: u64, meanwhile: &mut dyn FnMut(&mut fastrand::Rng)) -> usize {
        let end = Instant::now() + PHASE;
        let repeat = |seed, work: &mut dyn FnMut(&mut fastrand::Rng)| {
            let mut rng = fastrand::Rng::with_seed(seed);
            std::iter::repeat_with(|| work(&mut rng)).take_while(|()| Instant::now() < end).count()
        };
        let workers = [
            Self::upload,
            Self::push,
            Self::update,
            Self::publish,
            Self::download,
            Self::seek,
            Self::seek,
            Self::collect,
        ];
        std::thread::scope(|scope| {
            let start = |(work, index): (fn(&Self, &mut fastrand::Rng), u64)| {
                scope.spawn(move || repeat(seed * 10 + index, &mut |rng| work(self, rng)))
            };
            let threads: Vec<_> = workers.into_iter().zip(0..).map(start).collect();
            repeat(seed, meanwhile);
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        })
    }

    fn url(origin: &str, blob: &[u8]) -> String {
        format!("{origin}/blobs/{}", hash(blob))
    }

    /// Blobs of even length are kept, and the others released for GC to find.
    fn upload(&self, rng: &mut fastrand::Rng) {
        let most = 1 << rng.u32(8..23);
        let blob = data(rng.usize(1..most));
        let url = Self::url(&self.origin, &blob);
        let response = self.http.put(&url).bearer_auth("w").body(blob.clone()).send();
        if !blob.len().is_multiple_of(2) {
            self.http.delete(url).bearer_auth("w").send().ok();
        } else if response.is_ok_and(|response| response.status().is_success()) {
            self.kept.lock().unwrap().push(blob.len());
        }
        std::thread::sleep(Duration::from_millis(20));
    }

    /// Pushes a blob that goes by tus, with a pack. A first run is killed at some point.
    fn push(&self, rng: &mut fastrand::Rng) {
        let blob = data(2 * rng.usize(9 << 19..6 << 20));
        self.program.write("pushed", &blob);
        let args =
            ["push", "pushed", &self.origin, "--token-file", "token", "--pack", "--retries", "8"];
        self.kill_soon(&args, rng.u64(0..400));
        self.program.ok(&args);
        self.kept.lock().unwrap().push(blob.len());
        self.packed.lock().unwrap().push(blob.len());
        std::thread::sleep(Duration::from_millis(500));
    }

    /// Moves a name to a changed file by a patch, and reads it back. A first run is killed.
    fn update(&self, rng: &mut fastrand::Rng) {
        let mut blob = std::fs::read(self.program.path("update")).unwrap_or_else(|_| data(9 << 20));
        self.program.write("previous", &blob);
        let start = rng.usize(..blob.len() - 100_000);
        rng.fill(&mut blob[start..start + 100_000]);
        self.program.write("update", &blob);
        let origin = &self.origin;
        let from = if rng.bool() { " --from previous --level 1" } else { "" };
        let push = format!("push update {origin} --name soak --token-file token --retries 8{from}");
        let get = format!("get {origin}/names/soak --trust -o - --retries 8");
        let [push, get] = [&push, &get].map(|line| Vec::from_iter(line.split(' ')));
        self.kill_soon(&push, rng.u64(0..300));
        self.program.ok(&push);
        assert!(self.program.ok(&get) == blob, "an acknowledged name is gone");
        self.updates.fetch_add(1, Relaxed);
        std::thread::sleep(Duration::from_millis(300));
    }

    /// Moves a feed to a new blob, and reads it back. A first run is killed at some point.
    fn publish(&self, rng: &mut fastrand::Rng) {
        // No other worker has these bytes, and so none releases them.
        let blob = [&b"release"[..], &data(rng.usize(..300_000))].concat();
        self.program.write("release", &blob);
        let (origin, retries) = (&self.origin, "--retries 8");
        let push = format!(
            "push release {origin} --feed soak --identity key --token-file token {retries}"
        );
        let get = format!("get {origin}/feeds/soak --signer key.pub -o - {retries}");
        let [push, get] = [&push, &get].map(|line| Vec::from_iter(line.split(' ')));
        self.kill_soon(&push, rng.u64(0..60));
        self.program.ok(&push);
        assert!(self.program.ok(&get) == blob, "an acknowledged feed is gone");
        self.feeds.fetch_add(1, Relaxed);
    }

    fn kill_soon(&self, args: &[&str], milliseconds: u64) {
        let mut command = self.program.command(args);
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(Duration::from_millis(milliseconds));
        child.kill().and_then(|()| child.wait()).unwrap();
    }

    fn any_kept(&self, rng: &mut fastrand::Rng) -> Option<usize> {
        rng.choice(self.kept.lock().unwrap().iter().copied())
    }

    /// Kills a first run at some point, and lets a second finish.
    fn download(&self, rng: &mut fastrand::Rng) {
        let Some(blob) = self.any_kept(rng).map(data) else { return };
        let corrupt =
            Host::with_files(&vec![0; blob.len()], Some(&Params::default().outboard(&blob).0));
        let stalling = Host::bending(&blob, |request, honest| Response {
            stall_after: Some(20_000),
            ..honest(request)
        });
        let args = [
            "get",
            "-o",
            "out",
            &corrupt.url(),
            &stalling.url(),
            &Self::url(&self.origin, &blob),
            "--retries",
            "8",
        ];
        self.kill_soon(&args, rng.u64(0..60));
        self.program.ok(&args);
        assert!(self.program.read("out") == blob);
    }

    fn seek(&self, rng: &mut fastrand::Rng) {
        let Some(len) = self.any_kept(rng) else { return };
        self.read(
            &if rng.bool() { self.edge.origin() } else { self.origin.clone() },
            len,
            rng.usize(..len),
        );
    }

    /// Checks whatever arrives of a blob from `start` on, and returns its length.
    fn read(&self, origin: &str, len: usize, start: usize) -> Option<usize> {
        let (blob, mut body) = (data(len), Vec::new());
        let response = self
            .http
            .get(Self::url(origin, &blob))
            .header("range", format!("bytes={start}-"))
            .send()
            .ok()?;
        assert_ne!(response.status(), 404, "an acknowledged blob is gone");
        response.error_for_status().ok()?.copy_to(&mut body).ok();
        assert!(blob[start..].starts_with(&body), "a wrong byte was served");
        Some(body.len())
    }

    fn collect(&self, rng: &mut fastrand::Rng) {
        self.kill_soon(&["store", "gc", "--store", "store"], rng.u64(0..100));
        self.kill_soon(&["store", "rm", "--older-than", "1h", "--store", "store"], rng.u64(0..30));
    }
}
