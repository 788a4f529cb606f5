//! `mount`, through the kernel. All but the refusals need FUSE.

mod failures;
mod reading;

use crate::feeds::{with_keys, words};
use crate::*;
use baostream_harness::Host;
use std::fs;

/// A mount on `mnt`, which is gone when this is dropped.
struct Mounted(Running);

impl Mounted {
    fn start(program: &Program, url: &str, flags: &[&str]) -> Self {
        let mounted = Self(Running::start(program.command(&["mount", url, "mnt"]).args(flags)));
        assert_eq!(Path::new(&mounted.0.url), program.path("mnt").canonicalize().unwrap());
        mounted
    }

    /// Stops it as a user would, and gives its log.
    fn stop(mut self) -> String {
        signal("INT", &self.0.child);
        assert!(self.0.child.wait().unwrap().success(), "{}", self.0.log());
        assert_eq!(fs::read_dir(&self.0.url).unwrap().count(), 0);
        self.0.log()
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        if self.0.child.try_wait().unwrap().is_none() {
            signal("TERM", &self.0.child);
            self.0.child.wait().unwrap();
        }
    }
}

/// A folder `data` with files of many kinds, published on `site`. It gives the hash.
fn publish(program: &Program) -> String {
    program.write("data/empty", "");
    program.write("data/a b/é#?.txt", "odd");
    program.write("data/a.b", data(70_000));
    program.write("data/large", data(5 * MIB + 3));
    program.write("data/bin/tool", "#!/bin/sh\necho ran\n");
    shell(program, "chmod +x data/bin/tool; ln -s ../a.b data/bin/link; mkdir data/void");
    program.text(&words("publish data --out site"))[..64].to_owned()
}

fn url_of(host: &Host, hash: &str) -> String {
    format!("{}/#blake3={hash}", host.origin())
}

/// The output of a script that must succeed.
#[track_caller]
fn shell(program: &Program, script: &str) -> String {
    let output = program.other("sh", &["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_careless_start_is_refused_and_changes_nothing() {
    let program = baostream!();
    let host = Host::site(program.path("site"), |_, _| {});
    let url = url_of(&host, &publish(&program));
    fs::create_dir(program.path("mnt")).unwrap();
    for (rest, code, cause) in [
        ("data", 1, "would hide"),
        ("data/large", 1, "is a file"),
        ("new --store new/cache", 2, "inside the mount"),
        ("new --quota 10", 2, "such as 10G"),
        ("new --record data/large", 1, "not a trace"),
        ("new --record none/trace", 1, "none/trace"),
        ("new --prefetch data/a.b", 2, "not a trace"),
        ("http://127.0.0.1:1/", 2, "comes second"),
        ("new --follow", 2, "needs a feed"),
    ] {
        let error = program.fails(code, &words(&format!("mount {url} {rest}")));
        assert!(error.contains(cause), "{rest}: {error}");
    }
    program.fails(4, &["mount", &url_of(&host, &"0".repeat(64)), "new"]);
    assert!(!program.path("new").exists() && program.read("data/large") == data(5 * MIB + 3));
}
