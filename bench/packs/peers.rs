//! Takes `old` to `new` with baostream and its peers, and counts the MB on the wire, both ways
//! and with headers. Each writes `out`, which is compared with `new`.

use crate::measure::output;
use baostream_harness::{Nginx, Program, Relay, eventually, free_port};
use std::net::TcpStream;
use std::time::Duration;

/// Plain nginx on a program's folder, behind a relay that counts.
pub struct Wire<'a> {
    program: &'a Program,
    relay: Relay,
    _nginx: Nginx,
}

/// Runs a script, in which `baostream` is the program, and returns its output.
pub fn shell(program: &Program, script: &str) -> String {
    let script = format!("baostream() {{ \"$0\" \"$@\"; }}\n{script}");
    output(&mut program.other("sh", &["-ec", &script, env!("CARGO_BIN_EXE_baostream")]))
}

/// A relay that only counts.
pub fn relay(target: impl ToString) -> Relay {
    Relay::new(target, Duration::ZERO, 10_000_000_000)
}

impl<'a> Wire<'a> {
    pub fn new(program: &'a Program) -> Self {
        let nginx = Nginx::serving(&program.path(""), "");
        Self { program, relay: relay(&nginx.origin), _nginx: nginx }
    }

    /// What `script` moves to make `out` the same as `new`.
    pub fn count(&self, new: &str, script: &str) -> f64 {
        self.count_on(&self.relay, new, script)
    }

    fn count_on(&self, relay: &Relay, new: &str, script: &str) -> f64 {
        let before = relay.carried();
        shell(
            self.program,
            &format!("{script}\ndiff -rq --no-dereference out {new} >&2; rm -r out"),
        );
        (relay.carried() - before) as f64 / 1e6
    }

    /// Publishes with a pack, and returns the arguments by which `get` finds it.
    pub fn publish(&self, old: &str, new: &str) -> String {
        let (origin, is_folder) = (self.relay.origin(), self.program.path(new).is_dir());
        let flags = if is_folder { "--archive --out site" } else { "" };
        let line = shell(self.program, &format!("baostream publish {new} --from {old} {flags}"));
        match is_folder {
            true => format!("-r --delete --unsafe-links {origin}/site/ --hash {}", &line[..64]),
            false => format!("{origin}/{new} --hash {}", &line[..64]),
        }
    }

    /// An update in place, and a first download.
    pub fn baostream(&self, old: &str, new: &str) -> (f64, f64) {
        let get = format!("baostream get -q {} -o out", self.publish(old, new));
        (self.count(new, &format!("cp -r {old} out; {get}")), self.count(new, &get))
    }

    pub fn zstd(&self) -> f64 {
        let origin = self.relay.origin();
        let script =
            format!("zstd -qf -9 new.tar -o whole; curl -sSf {origin}/whole | zstd -d > out");
        self.count("new.tar", &script)
    }

    pub fn zstd_patch(&self) -> f64 {
        let origin = self.relay.origin();
        let script = format!(
            "zstd -qf -9 --long --patch-from old.tar new.tar -o patch
             curl -sSf {origin}/patch | zstd -d --long=31 --patch-from old.tar > out"
        );
        self.count("new.tar", &script)
    }

    pub fn zsync(&self) -> f64 {
        let origin = self.relay.origin();
        let script = format!(
            "zsyncmake -u new.tar new.tar; zsync -q -i old.tar -o out {origin}/new.tar.zsync"
        );
        self.count("new.tar", &script)
    }

    /// Of a folder it keeps what we do, and so no times or owners.
    pub fn casync(&self, old: &str, new: &str) -> f64 {
        let (index, flags) = match self.program.path(new).is_dir() {
            true => ("new.caidx", "--with=symlinks --with=permissions"),
            false => ("new.caibx", ""),
        };
        let origin = self.relay.origin();
        let script = format!(
            "casync make {flags} {index} {new}; casync extract --seed={old} {origin}/{index} out"
        );
        self.count(new, &script)
    }

    /// It needs a daemon of its own. Files are compared by content, as their times mean nothing.
    pub fn rsync(&self, old: &str, new: &str) -> f64 {
        let (port, top) = (free_port(), self.program.path(""));
        let user = shell(self.program, "test $(id -u) != 0 || printf 'uid = 0\\ngid = 0'");
        let config = format!(
            "use chroot = no\nmunge symlinks = no\n{user}\n[top]\npath = {}\n",
            top.display()
        );
        self.program.write("rsyncd.conf", config);
        let flags = ["--daemon", "--no-detach", "--config=rsyncd.conf", "--address=127.0.0.1"];
        let mut daemon = self.program.other("rsync", &flags);
        let mut daemon = daemon.arg(format!("--port={port}")).spawn().unwrap();
        eventually("rsync listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let relay = relay(format!("127.0.0.1:{port}"));
        let flags = if self.program.path(new).is_dir() { "/ -rl --delete" } else { "" };
        let url = format!("rsync://{}/top/{new}", relay.address());
        let moved =
            self.count_on(&relay, new, &format!("cp -r {old} out; rsync -cz {url}{flags} out"));
        daemon.kill().and_then(|()| daemon.wait()).unwrap();
        moved
    }
}
