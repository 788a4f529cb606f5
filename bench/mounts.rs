//! The mount and the shared cache, at 50 ms and 50 MB/s from nginx.

use crate::measure::{
    Samples, Target, b3sum, compare, large_file, output, peak_memory_of, race, state, timed,
};
use baostream_encoding::{ClaimedLen, Params};
use baostream_harness::{Nginx, Program, Relay, Running, baostream, eventually, signal};
use baostream_protocol::{Directory, Member};
use std::process::{Child, Stdio};
use std::time::Duration;

pub const SUITES: &[crate::Suite] = &[
    ("mount-import", import),
    ("mount-reading", reading),
    ("mount-model", model),
    ("mount-diff", diff),
    ("mount-shared", shared),
    ("mount-million", million),
];

const GIB: u64 = 1 << 30;
const ROUNDS: usize = 3;

/// A scratch folder, as nginx serves it over the link.
struct Scene {
    program: Program,
    far: Relay,
    _nginx: Nginx,
}

/// It is unmounted when it is dropped.
struct Mounted(Running);

impl Scene {
    fn new() -> Self {
        let program = baostream!();
        let nginx = Nginx::serving(&program.path(""), "autoindex on;");
        let far = Relay::new(&nginx.origin, Duration::from_millis(50), 50_000_000);
        Self { program, far, _nginx: nginx }
    }

    /// Publishes `folder` on a site of its own, and gives its URL with the hash.
    fn publish(&self, folder: &str, site: &str, flags: &[&str]) -> String {
        let printed = self.program.text(&[&["publish", folder, "--out", site], flags].concat());
        format!("{}/{site}/#blake3={}", self.far.origin(), &printed[..64])
    }

    fn mount(&self, url: &str, flags: &[&str]) -> Mounted {
        let mut command = self.program.command(&["mount", url, "mnt", "--store", "cache"]);
        Mounted(Running::start(command.args(flags)))
    }

    /// The seconds from the start of `mount` to the end of `work`.
    fn in_mount(&self, url: &str, flags: &[&str], work: impl FnOnce()) -> f64 {
        let run = || {
            let mounted = self.mount(url, flags);
            work();
            mounted
        };
        timed(run, drop)
    }

    /// The same with an empty cache.
    fn cold(&self, url: &str, work: impl FnOnce()) -> f64 {
        self.remove("cache");
        self.in_mount(url, &[], work)
    }

    /// The seconds that `get` into `copy`, and then `work`, take.
    fn after_get(&self, url: &str, work: impl FnOnce()) -> f64 {
        self.remove("copy");
        timed(|| (self.program.ok(&["get", "-r", url, "-o", "copy"]), work()), drop)
    }

    fn remove(&self, folder: &str) {
        std::fs::remove_dir_all(self.program.path(folder)).ok();
        self.run("sync", &[]);
    }

    fn run(&self, program: &str, args: &[&str]) -> String {
        output(&mut self.program.other(program, args))
    }

    fn install(&self, folder: &str, packages: &[&str]) {
        let pip = ["-m", "pip", "install", "-q", "--no-compile", "--target", folder];
        self.run("python3", &[&pip, packages].concat());
    }

    /// Runs Python with only the packages in `folder`, and no compiled files.
    fn python(&self, folder: &str, code: &str) -> String {
        let mut command = self.program.other("python3", &["-B", "-S", "-c", code]);
        output(command.env("PYTHONPATH", self.program.path(folder)))
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        stop(&mut self.0.child);
    }
}

fn stop(process: &mut Child) {
    signal("TERM", process);
    process.wait().unwrap();
}

fn import() {
    let scene = Scene::new();
    scene.install("env", &["numpy==2.4.6", "pandas==3.1.2"]);
    let import = |folder| {
        let code = "import numpy, pandas; print(pandas.Series(numpy.arange(5)).sum())";
        assert_eq!(scene.python(folder, code), "10\n");
    };
    let plain = scene.publish("env", "plain", &[]);
    let packed = scene.publish("env", "packed", &["--pack"]);
    scene.in_mount(&plain, &["--record", "trace"], || import("mnt"));
    let traced = scene.publish("env", "traced", &["--trace", "trace"]);

    let mut with_rclone = || {
        scene.remove("rclone");
        let url = format!("--http-url={}/env/", scene.far.origin());
        let args = ["mount", ":http:", "mnt", &url, "--vfs-cache-mode=full", "--cache-dir=rclone"];
        let run = || {
            let mut command = scene.program.other("rclone", &args);
            let rclone = command.stderr(Stdio::null()).spawn().unwrap();
            eventually("rclone has mounted", || scene.program.path("mnt/numpy").exists());
            import("mnt");
            rclone
        };
        timed(run, |mut rclone| stop(&mut rclone))
    };
    let [rclone, plain_time, packed_time, traced_time] = race(
        ROUNDS,
        [
            &mut with_rclone,
            &mut || scene.cold(&plain, || import("mnt")),
            &mut || scene.cold(&packed, || import("mnt")),
            &mut || scene.cold(&traced, || import("mnt")),
        ],
    );
    for (how, ours, most) in [
        ("with no pack", &plain_time, 0.4),
        ("with a pack", &packed_time, 0.4),
        ("with a published trace", &traced_time, 0.12),
    ] {
        let work = format!("A cold `import numpy, pandas`, {how}");
        compare(&work, "s", ours, "rclone", &rclone, Target::AtMost(most));
    }

    let before = scene.far.carried();
    scene.in_mount(&traced, &[], || import("mnt"));
    let moved = (scene.far.carried() - before) as f64 / 1024.0;
    state("Moved after mounting again, which is the pack's index", "KiB", moved, Target::None);
    let [offline, local] = race(
        5,
        [&mut || scene.in_mount(&traced, &["--offline"], || import("mnt")), &mut || {
            timed(|| import("env"), drop)
        }],
    );
    compare("The same offline", "s", &offline, "the local disk", &local, Target::AtMost(1.5));
}

fn reading() {
    let scene = Scene::new();
    std::fs::create_dir(scene.program.path("data")).unwrap();
    let hash = large_file(&scene.program, "data/blob", GIB);
    let url = scene.publish("data", "site", &[]);
    let read = || assert_eq!(scene.run("sh", &["-c", "b3sum --no-names <mnt/blob"]).trim(), hash);
    let [mounted, got] =
        race(1, [&mut || scene.cold(&url, read), &mut || scene.after_get(&url, || {})]);
    compare("Reading 1 GiB in order", "s", &mounted, "`get`", &got, Target::AtMost(1.25));
}

/// `MODEL` names a folder with a real `model.safetensors`.
fn model() {
    let folder = std::env::var("MODEL").expect("MODEL must name a folder with model.safetensors");
    let scene = Scene::new();
    scene.install("tools", &["numpy==2.4.6", "safetensors"]);
    let url = scene.publish(&folder, "site", &[]);
    let load = |folder: &str| {
        let code = format!(
            "from safetensors.numpy import load_file\n\
             print(sum(it.sum() for _, it in sorted(load_file({:?}).items())))",
            format!("{folder}/model.safetensors")
        );
        scene.python("tools", &code)
    };
    let sum = load(&folder);
    let [mounted, got] = race(
        ROUNDS,
        [&mut || scene.cold(&url, || assert_eq!(load("mnt"), sum)), &mut || {
            scene.after_get(&url, || assert_eq!(load("copy"), sum))
        }],
    );
    let against = "`get`, then loading";
    compare("Loading a model by `mmap`", "s", &mounted, against, &got, Target::AtMost(1.25));
}

fn diff() {
    let scene = Scene::new();
    let docs =
        format!("{}/share/doc/rust/html", scene.run("rustc", &["--print", "sysroot"]).trim());
    let url = scene.publish(&docs, "site", &["--pack", "--allow-secrets"]);
    let diff = |folder| assert_eq!(scene.run("diff", &["-r", folder, &docs]), "");
    let [mounted, got] = race(
        1,
        [&mut || scene.cold(&url, || diff("mnt")), &mut || scene.after_get(&url, || diff("copy"))],
    );
    let work = "`diff -r` of the Rust documentation, with a pack";
    compare(work, "s", &mounted, "`get -r`, then `diff -r`", &got, Target::AtMost(2.0));
}

fn shared() {
    let scene = Scene::new();
    let program = &scene.program;
    std::fs::create_dir(program.path("data")).unwrap();
    let hash = large_file(program, "data/blob", GIB);
    let folder = scene.publish("data", "site", &[]);
    let file = format!("{}/site/#blake3={hash}", scene.far.origin());
    let moved = |work: &(dyn Fn(usize) + Sync)| {
        scene.remove("cache");
        let before = scene.far.carried();
        std::thread::scope(|scope| (0..4).for_each(|index| _ = scope.spawn(move || work(index))));
        (scene.far.carried() - before) as f64 / GIB as f64
    };
    let get = |index: usize| {
        let name = format!("copy-{index}");
        program.ok(&["get", &file, "-o", &name, "--store", "cache"]);
        assert_eq!(b3sum(program, &name), hash);
        std::fs::remove_file(program.path(name)).unwrap();
    };
    let read = |index: usize| {
        let name = format!("mnt-{index}");
        let mut command = program.command(&["mount", &folder, &name, "--store", "cache"]);
        let _mounted = Mounted(Running::start(&mut command));
        let read = scene.run("sh", &["-c", &format!("b3sum --no-names <{name}/blob")]);
        assert_eq!(read.trim(), hash);
    };
    let mixed = |index: usize| if index == 0 { get(index) } else { read(index) };
    let ways: [(&str, &(dyn Fn(usize) + Sync)); 3] =
        [("four `get`s", &get), ("four mounts", &read), ("a `get` and three mounts", &mixed)];
    for (who, work) in ways {
        let work_name = format!("Moved for {who} of 1 GiB through one cache");
        state(&work_name, "GiB", moved(work), Target::AtMost(1.1));
    }
}

/// Only the listing and the one file that is read are published.
fn million() {
    let program = baostream!();
    let content = |number: u32| number.to_string().into_bytes();
    let member = |number: u32| {
        let path = format!("train/{:04}/{number:07}.jpg", number / 1000);
        let bytes = content(number);
        let hash = Params::default().outboard(&bytes).1.hash();
        Member::new(path, hash, ClaimedLen::new(bytes.len() as u64), false)
    };
    program
        .write("listing", Directory::new((0..1_000_000).map(member).collect()).unwrap().to_bytes());
    program.write("file", content(765_432));
    let hash = program.text(&["publish", "listing", "file", "--out", "site"]);
    let nginx = Nginx::serving(&program.path("site"), "");
    let url = format!("{}/#blake3={}", nginx.origin, &hash[..64]);
    let mut peak = 0.0;
    let mut mount = || {
        std::fs::remove_dir_all(program.path("cache")).ok();
        let mut command = program.command(&["mount", &url, "mnt", "--store", "cache"]);
        let check = |mounted: Mounted| {
            assert_eq!(program.read("mnt/train/0765/0765432.jpg"), content(765_432));
            peak = peak_memory_of(&mounted.0.child).max(peak);
        };
        timed(|| Mounted(Running::start(&mut command)), check)
    };
    let [seconds]: [Samples; 1] = race(ROUNDS, [&mut mount]);
    state("Mounting 1,000,000 files on loopback", "s", seconds.median(), Target::AtMost(10.0));
    state("Its peak memory", "MiB", peak, Target::AtMost(512.0));
}
