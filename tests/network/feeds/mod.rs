//! Feeds, on static hosts and on our server.

mod growing;
mod releases;
mod servers;
mod tools;
mod truth;

use crate::*;
use baostream_harness::{Host, hash};
use baostream_protocol::Feed;
use baostream_protocol::feed::Statement;
use baostream_store::Identity;
use ssh_key::{LineEnding, PrivateKey, private::Ed25519Keypair};
use std::fs;
use std::io::Write;
use std::process::{Child, Command, Stdio};

/// A scratch folder with the keys `key` and `other`, and their `.pub` files.
pub fn with_keys(program: Program) -> Program {
    for (name, seed) in [("key", 1), ("other", 2)] {
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&[seed; 32]));
        program.write(name, key.to_openssh(LineEnding::LF).unwrap());
        program.write(format!("{name}.pub"), key.public_key().to_openssh().unwrap() + "\n");
    }
    program
}

pub fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// An honest host for a folder of the program's.
fn host(program: &Program, folder: &str) -> Host {
    Host::site(program.path(folder), |_, _| {})
}

fn feed_in(program: &Program, path: &str) -> Option<Feed> {
    Some(Feed::parse(&fs::read(program.path(path)).ok()?).unwrap())
}

/// `feed` as `change` leaves it, signed by `key`.
fn signed_again(program: &Program, feed: &[u8], change: impl FnOnce(&mut Statement)) -> Vec<u8> {
    let line = feed.split_inclusive(|byte| *byte == b'\n').next().unwrap();
    let mut statement = Statement::parse(line).unwrap();
    change(&mut statement);
    let key = String::from_utf8(program.read("key")).unwrap();
    let identity = Identity::from_openssh(&key, || unreachable!()).unwrap();
    identity.sign(&statement).unwrap().as_bytes().to_vec()
}

fn append(program: &Program, name: &str, bytes: &[u8]) {
    let file = fs::File::options().append(true).create(true).open(program.path(name));
    file.unwrap().write_all(bytes).unwrap();
}

#[track_caller]
fn await_same(program: &Program, copy: &str, original: &str) {
    eventually("the copy has caught up", || {
        fs::read(program.path(copy)).is_ok_and(|copy| copy == program.read(original))
    });
}

/// A command in the background, which is killed when this is dropped.
pub struct Job {
    child: Child,
    output: [tempfile::NamedTempFile; 2],
}

impl Job {
    pub fn start(program: &Program, line: &str) -> Self {
        Self::of(&mut program.command(&words(line)))
    }

    fn of(command: &mut Command) -> Self {
        let output = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        command.stdout(output[0].reopen().unwrap()).stderr(output[1].reopen().unwrap());
        Self { child: command.stdin(Stdio::piped()).spawn().unwrap(), output }
    }

    fn stdout(&self) -> Vec<u8> {
        fs::read(self.output[0].path()).unwrap()
    }

    fn stderr(&self) -> String {
        fs::read_to_string(self.output[1].path()).unwrap()
    }

    /// Waits for it to exit with `code`, and gives its standard error.
    #[track_caller]
    pub fn ends(&mut self, code: i32) -> String {
        eventually("it ends", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.stderr());
        self.stderr()
    }

    /// Asks a publisher for its final checkpoint.
    #[track_caller]
    fn stop(&mut self) {
        signal("INT", &self.child);
        self.ends(0);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("a job said: {}", self.stderr());
        }
    }
}
