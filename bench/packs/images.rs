//! An A/B update of a real file system image between loop devices. It needs root.

use super::peers::{relay, shell};
use super::releases::Releases;
use crate::measure::{Target, state};
use baostream_harness::{Nginx, Program, Relay, baostream};
use std::process::Stdio;
use std::time::{Duration, Instant};

const KILLS: usize = 20;

/// Builds `old.img` and `new.img`: ext4 of 1 GiB with this machine's Rust libraries and Python, and
/// with each release of the packages. As in a real build, each is made from nothing.
const IMAGES: &str = "
for side in old new; do
  mkdir -p root-$side/opt
  cp -a \"$(rustc --print sysroot)/lib\" root-$side/opt/rust
  cp -a /usr/lib/python3* root-$side/opt/
  for package in packages/*; do cp -a $package/$side root-$side/opt/${package#*/}; done
  mke2fs -q -t ext4 -d root-$side $side.img 1G
  rm -r root-$side
done
";

/// A loop device, which is detached when this is dropped.
struct Partition(String);

impl Partition {
    /// One of 1.1 GiB, with the file `image` at its start.
    fn with(program: &Program, name: &str, image: &str) -> Self {
        let script = format!(
            "rm -f {name}; cp {image} {name}; truncate -s 1126M {name}; losetup --find --show {name}"
        );
        Self(shell(program, &script).trim().to_owned())
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        std::process::Command::new("losetup").args(["--detach", &self.0]).status().ok();
    }
}

pub fn update() {
    let program = baostream!();
    let packages =
        [Releases::Debian("postgresql-15"), Releases::Wheel("django", ["5.0.7", "5.0.8"])];
    for (index, releases) in packages.iter().enumerate() {
        println!("| {} | | | | | |", releases.fetch(&program));
        shell(
            &program,
            &format!("mkdir -p packages/{index}; mv old new packages/{index}; rm *.tar"),
        );
    }
    shell(&program, &format!("{IMAGES}\n: >empty"));
    let line = shell(&program, "baostream publish new.img --from old.img");
    shell(&program, "casync make new.caibx new.img");
    let nginx = Nginx::serving(&program.path(""), "");
    let running = Partition::with(&program, "a", "old.img");
    let get = |link: &Relay, output: &Partition| {
        let url = format!("{}/new.img", link.origin());
        let mut get = program.command(&["get", "-q", &url, "--hash", &line[..64]]);
        get.args(["--base", &running.0, "-o", &output.0]).env("TMPDIR", "/nonexistent");
        get.stdout(Stdio::null());
        get
    };
    let check =
        |output: &Partition| shell(&program, &format!("cmp -n 1073741824 new.img {}", output.0));

    let link = relay(&nginx.origin);
    let output = Partition::with(&program, "b", "empty");
    let started = Instant::now();
    shell(
        &program,
        &format!("casync extract --seed={} {}/new.caibx {}", running.0, link.origin(), output.0),
    );
    let peers_time = started.elapsed();
    check(&output);
    let peers = link.carried() as f64 / 1e6;
    drop(output);

    let link = relay(&nginx.origin);
    let output = Partition::with(&program, "b", "empty");
    let started = Instant::now();
    assert!(get(&link, &output).status().unwrap().success());
    let time = started.elapsed();
    check(&output);
    let ours = link.carried() as f64 / 1e6;
    drop(output);
    state("casync moves", "MB", peers, Target::None);
    state("We move", "MB", ours, Target::AtMost(peers / 2.0));
    state("casync takes", "s", peers_time.as_secs_f64(), Target::None);
    state("We take", "s", time.as_secs_f64(), Target::None);

    // On this link the transfer alone takes a minute, and each run is killed while it is at that.
    let link = Relay::new(&nginx.origin, Duration::from_millis(20), (ours * 1e6 / 60.0) as u64);
    let output = Partition::with(&program, "b", "empty");
    let share = (ours * 1e6) as u64 / (2 * KILLS as u64);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..KILLS {
        let until = link.carried() + random.u64(share..2 * share);
        let mut child = get(&link, &output).spawn().unwrap();
        baostream_harness::eventually("it has got further", || link.carried() > until);
        assert!(child.try_wait().unwrap().is_none(), "it has ended before its kill");
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    assert!(get(&link, &output).status().unwrap().success());
    check(&output);
    state("With 20 kills on the way, we move", "MB", link.carried() as f64 / 1e6, Target::None);
}
