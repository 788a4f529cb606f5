//! The number of connections to a host.

use crate::trees::Tree;
use crate::*;
use baostream_harness::{Host, Request, Response, hash};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// Counts the requests that a host is working on at once.
#[derive(Clone, Default)]
struct Crowd(Arc<[AtomicUsize; 2]>);

impl Crowd {
    /// Holds a request for a moment, so that others can come meanwhile. A pack's does not count.
    fn hold(&self, request: &Request) {
        let [now, most] = &*self.0;
        if !request.is_pack() {
            most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
            std::thread::sleep(Duration::from_millis(30));
            now.fetch_sub(1, SeqCst);
        }
    }

    fn most(&self) -> usize {
        self.0[1].load(SeqCst)
    }
}

#[test]
fn a_host_that_caps_each_connection_gets_more_of_them() {
    let (program, blob) = (baostream!(), data(8 * MIB));
    let host =
        Host::bending(&blob, |request, honest| Response { rate: Some(100_000), ..honest(request) });
    let get = ["get", &host.url(), "--hash", &hash(&blob).to_hex(), "-qo", "out"];
    let mut running = program.command(&get).stdout(Stdio::null()).spawn().unwrap();
    eventually("it has added connections", || host.sending() > 4);
    assert!(running.wait().unwrap().success() && program.read("out") == blob);
}

#[test]
fn the_users_limit_holds_for_all_files_of_a_folder_together() {
    let program = baostream!();
    let sizes = (0..6).map(|n| 2 * MIB + n).chain(1..20);
    let tree = sizes.fold(Tree::default(), |tree, size| tree.with(&size.to_string(), data(size)));
    tree.write(&program.path("tree"));
    let root = program.text(&["publish", "tree", "--out", "site"])[..64].to_owned();
    for most in [1, 3] {
        let crowd = Crowd::default();
        let counted = crowd.clone();
        let host = Host::site(program.path("site"), move |request, _| counted.hold(request));
        let (url, limit) = (format!("{}/blobs/{root}", host.origin()), most.to_string());
        program.ok(&["get", "-r", &url, "-o", &limit, "--connections", &limit]);
        assert!(Tree::read(&program.path(&limit)) == tree);
        assert!(crowd.most() <= most, "{} for {most}", crowd.most());
    }
    program.fails(2, &["get", DOWN, "--connections", "0"]);
}
