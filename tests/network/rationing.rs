//! Hosts that ration their redirects or their requests.

use crate::trees::Tree;
use crate::*;
use baostream_harness::{Host, Request, Response, hash};
use std::collections::HashSet;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

/// A host that redirects to `storage`, with a new ticket each time.
fn hub(storage: &Host) -> Host {
    let origin = storage.origin();
    Host::start(move |request| {
        let target = format!("{origin}{}?{}", request.path(), request.number);
        Response::new(302, "").header("location", target)
    })
}

/// It sends at most 100,000 bytes before the connection breaks, so a file takes many requests.
fn cutting(request: &Request, honest: &dyn Fn(&Request) -> Response) -> Response {
    Response { cut_after: Some(100_000), ..honest(request) }
}

fn data_requests(host: &Host) -> usize {
    host.requests().iter().filter(|request| !request.is_outboard()).count()
}

#[test]
fn the_target_of_a_redirect_is_used_for_as_long_as_it_works() {
    let (program, blob) = (baostream!(), data(3 * MIB));
    let get = |hub: &Host| {
        let get = ["get", &hub.url(), "--hash", &hash(&blob).to_hex(), "--retries", "0", "-o", "-"];
        assert!(program.ok(&get) == blob);
    };
    let lasting = Host::bending(&blob, cutting);
    let front = hub(&lasting);
    get(&front);
    assert!(data_requests(&front) == 1 && data_requests(&lasting) > 30);

    // A target that has expired costs no retry.
    for uses in [1, 8] {
        let seen = Mutex::new(Vec::new());
        let expiring = Host::bending(&blob, move |request, honest| {
            let mut seen = seen.lock().unwrap();
            seen.push(request.target.clone());
            let count = seen.iter().filter(|target| **target == request.target).count();
            if count > uses && !request.is_outboard() {
                return Response::new(403, "");
            }
            cutting(request, honest)
        });
        get(&hub(&expiring));
        assert!(data_requests(&expiring) < 80, "{uses}: {}", data_requests(&expiring));
    }
}

#[test]
fn a_wait_is_obeyed_in_either_header_for_small_files_and_large() {
    let program = baostream!();
    let tree = (1..40).fold(Tree::default(), |tree, size| tree.with(&size.to_string(), data(size)));
    let tree = tree.with("large", data(2 * MIB));
    tree.write(&program.path("tree"));
    let root = program.text(&["publish", "tree", "--out", "site"])[..64].to_owned();
    let small = HashSet::<String>::from_iter((1..40).map(|size| hash(&data(size)).to_string()));
    let large = HashSet::from([hash(&data(2 * MIB)).to_string()]);
    let limits = r#""pages";r=7;t=9000, "files";r=0;t=2"#;
    for (output, header, value, rationed) in [
        ("a", "retry-after", "2", small.clone()),
        ("b", "ratelimit", limits, small),
        ("c", "ratelimit", limits, large),
    ] {
        let site = program.path("site");
        let first_refusal = OnceLock::new();
        let host = Host::start(move |request| {
            if rationed.iter().any(|name| request.path().contains(name))
                && first_refusal.get_or_init(Instant::now).elapsed() < Duration::from_secs(2)
            {
                return Response::new(429, "").header(header, value);
            }
            match std::fs::read(site.join(&request.path()[1..])) {
                Ok(bytes) => Response::file(request, &bytes),
                Err(_) => Response::new(404, ""),
            }
        });
        // Its own waits would use up these retries within the two seconds.
        let url = format!("{}/blobs/{root}", host.origin());
        program.ok(&["get", "-r", &url, "-o", output, "--retries", "1"]);
        assert!(Tree::read(&program.path(output)) == tree);
    }
}
