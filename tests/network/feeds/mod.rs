//! Feeds, on static hosts and on our server.

mod buckets;
mod growing;
mod keys;
mod memory;
mod pages;
mod place;
mod pruning;
mod reissuing;
mod releases;
#[cfg(unix)]
mod restarts;
mod servers;
mod tools;
#[cfg(unix)]
mod truth;
#[cfg(target_os = "linux")]
mod year;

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

fn key_at(program: &Program, name: &str) -> PrivateKey {
    PrivateKey::from_openssh(program.read(name)).unwrap()
}

/// Makes the key `name` if need be, and `NAME-cert.pub` from `root`, for the time `valid`.
fn certify_for(
    program: &Program,
    name: &str,
    root: &str,
    serial: u64,
    valid: std::ops::Range<u64>,
) {
    let key = PrivateKey::from(Ed25519Keypair::from_seed(hash(name.as_bytes()).as_bytes()));
    program.write(name, key.to_openssh(LineEnding::LF).unwrap());
    let public = key.public_key().key_data().clone();
    let mut builder =
        ssh_key::certificate::Builder::new([0; 16], public, valid.start, valid.end).unwrap();
    builder
        .serial(serial)
        .unwrap()
        .key_id(name)
        .unwrap()
        .valid_principal("baostream-feed")
        .unwrap();
    let certificate = builder.sign(&key_at(program, root)).unwrap();
    program.write(format!("{name}-cert.pub"), certificate.to_openssh().unwrap() + "\n");
}

/// The same from the root `key`, for a year from now.
fn certify(program: &Program, name: &str, serial: u64) {
    certify_for(program, name, "key", serial, now() - 60..now() + 365 * DAY);
}

const DAY: u64 = 24 * 60 * 60;

fn now() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn hash_of(program: &Program, path: &str) -> String {
    program.text(&["hash", "-r", path])[..64].to_owned()
}

/// Writes the folder `v{number}`, in which one large file has a small change from the last.
fn write_release(program: &Program, number: usize) -> String {
    let name = format!("v{number}");
    program.write(format!("{name}/large"), [data(300_000), name.clone().into()].concat());
    program.write(format!("{name}/same"), "in every release");
    program.write(format!("{name}/only-{name}"), &name);
    name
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
    signed_with(program, "key", feed, change)
}

/// The same with any key, and its certificate.
fn signed_with(
    program: &Program,
    key: &str,
    feed: &[u8],
    change: impl FnOnce(&mut Statement),
) -> Vec<u8> {
    let line = feed.split_inclusive(|byte| *byte == b'\n').next().unwrap();
    let mut statement = Statement::parse(line).unwrap();
    change(&mut statement);
    let identity = Identity::load(program.path(key), || unreachable!()).unwrap();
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
    #[cfg(unix)]
    #[track_caller]
    fn stop(&mut self) {
        signal("INT", &self.child);
        self.ends(0);
    }

    /// Stops a publisher, and leaves its feed open.
    #[cfg(unix)]
    #[track_caller]
    fn pause(&mut self) {
        signal("TERM", &self.child);
        assert!(self.ends(0).contains("paused"));
    }

    fn send(&mut self, bytes: &[u8]) {
        self.child.stdin.as_mut().unwrap().write_all(bytes).unwrap();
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
