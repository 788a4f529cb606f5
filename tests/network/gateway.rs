//! `play` and `serve --upstream`: verified reads on behalf of others.

use crate::*;
use baostream_encoding::Params;
use baostream_harness::{Host, Response, hash};
use std::io::Read;

fn play(program: &Program, blob: &[u8], mirrors: &[&str]) -> Running {
    Running::start(program.command(&["play", "--hash", &hash(blob).to_hex()]).args(mirrors))
}

#[test]
fn a_damaged_group_is_never_served_and_an_honest_mirror_takes_over() {
    let (program, blob) = (baostream!(), data(3 * MIB));
    let bad =
        Host::with_files(&flipped(&blob, 100_000), Some(&Params::default().outboard(&blob).0));
    let alone = play(&program, &blob, &[&bad.url()]);
    assert!(partial_body(fetch(&alone.url)) == (blob[..98_304].to_vec(), false));
    eventually("the liar is named", || {
        let blame = format!("{} sent wrong data at offset 98304", bad.url());
        let hash = hash(&blob).to_string();
        alone.log().lines().any(|line| line.contains(&hash) && line.contains(&blame))
    });
    assert_eq!(fetch_range(&alone.url, "100000-").status(), 502);
    let asked = bad.requests().into_iter().filter_map(|request| request.range()?.absolute());
    assert_eq!(asked.filter(|range| range.contains(&100_000)).count(), 1);
    assert!(fetch_range(&alone.url, "200000-").bytes().unwrap() == blob[200_000..]);

    let good = Host::honest(&blob);
    assert!(
        fetch_range(&play(&program, &blob, &[&bad.url(), &good.url()]).url, "0-").bytes().unwrap()
            == blob
    );
}

#[test]
fn no_header_rests_on_a_claimed_length() {
    let blob = data(MIB);
    let liar = Host::slices(&blob, |_, response| response.body[0] = 1);
    let output = baostream!().run(&[
        "play",
        &liar.origin(),
        "--hash",
        &hash(&blob).to_hex(),
        "--retries",
        "0",
    ]);
    assert!(output.status.code() == Some(3) && output.stdout.is_empty());
}

#[test]
fn it_serves_one_blob_to_this_machine_and_no_page() {
    let (program, server, blob) = served(1000, &["served"]);
    let gateway = play(&program, &blob, &[&server.url]);
    assert_eq!(header(&fetch(&gateway.url), "access-control-allow-origin"), "");
    assert_eq!(
        request("GET", &gateway.url).header("host", "other.example").send().unwrap().status(),
        403
    );
    let mut server = server;
    let other = server.next_url().replace(&server.origin(), &gateway.origin());
    assert_eq!([fetch(&other).status(), fetch(&gateway.origin()).status()], [404; 2]);
}

#[test]
fn a_cold_seek_is_one_request_and_a_second_one_none() {
    let (program, blob) = (baostream!(), data(8 * MIB));
    let host = Host::slices(&blob, |_, _| {});
    let gateway = play(&program, &blob, &[&host.origin()]);
    // These three are for the length, the first group and the final one.
    eventually("it has started", || host.requests().len() == 3);
    for _ in 0..2 {
        assert!(
            fetch_range(&gateway.url, "5000000-5100000").bytes().unwrap()
                == blob[5_000_000..=5_100_000]
        );
        assert_eq!(host.requests().len(), 4);
    }
}

#[test]
fn dropped_ranges_cancel_their_upstream_work() {
    let (program, blob) = (baostream!(), data(64 * MIB));
    // Any request that is not cancelled would run for minutes.
    let host = Host::slices(&blob, |_, response| {
        if response.body.len() > 100_000 {
            response.stall_after = Some(40_000);
        }
    });
    let gateway = play(&program, &blob, &[&host.origin(), "--timeout", "1d"]);
    let descriptors =
        || std::fs::read_dir(format!("/proc/{}/fd", gateway.child.id())).map_or(0, Iterator::count);
    let baseline = descriptors();
    for start in (0..200).map(|n| n * 300_007) {
        let mut first = [0; 100];
        fetch_range(&gateway.url, &format!("{start}-")).read_exact(&mut first).unwrap();
        assert_eq!(first, blob[start..][..100]);
    }
    eventually("upstream work ends", || host.sending() == 0);
    eventually("descriptors are freed", || descriptors() <= baseline + 2);
}

#[cfg(unix)]
#[test]
fn the_player_gets_the_url_and_its_end_is_ours() {
    let (program, server, _) = served(1000, &[]);
    let url = program.text(&["play", &server.url, "--player", "sh -c 'echo $0 > seen'"]);
    assert_eq!(program.read("seen"), url.as_bytes());
    assert!(
        program
            .fails(1, &["play", &server.url, "--player", "no-such-player"])
            .contains("no-such-player")
    );
}

#[test]
fn an_edge_fetches_once_for_many_viewers_and_outlasts_its_upstream() {
    let (program, blob) = (baostream!(), data(6 * MIB + 1));
    let upstream = Host::bending(&blob, |request, honest| Response {
        rate: Some(30 << 20),
        ..honest(request)
    });
    let args = ["--store", "edge", "--upstream", &upstream.origin()];
    let (edge, path) = (program.serve(&args), format!("/blobs/{}", hash(&blob)));
    std::thread::scope(|scope| {
        (0..6).for_each(|_| {
            _ = scope.spawn(|| assert!(fetch(&(edge.origin() + &path)).bytes().unwrap() == blob))
        });
    });
    assert!(upstream.sent() < blob.len() as u64 * 11 / 10, "{}", upstream.sent());
    eventually("the blob is whole", || {
        program.run(&["store", "cat", &path[7..], "--store", "edge"]).stdout == blob
    });

    drop(edge);
    let edge = program.serve(&["--store", "edge", "--upstream", DOWN]);
    assert!(program.ok(&["get", &(edge.origin() + &path), "-o", "-"]) == blob);
    assert_eq!(fetch(&format!("{}/blobs/{}", edge.origin(), "0".repeat(64))).status(), 503);
}

#[test]
fn an_edge_serves_proofs_onward_within_its_quota() {
    let (program, origin, blob) = served(24 * MIB, &[]);
    let edge = program.serve(&["--store", "edge", "--upstream", &origin.origin(), "--quota", "4M"]);
    let url = origin.url.replace(&origin.origin(), &edge.origin());
    program.write("file.bin", flipped(&blob, MIB));
    assert_eq!(
        json(&program.ok(&["get", &url, "--force", "--json"]))["reused"],
        blob.len() - 16_384
    );
    assert!(program.ok(&["get", &url, "-o", "-"]) == blob);
    assert_eq!(fetch(&format!("{}/blobs/{}", edge.origin(), "0".repeat(64))).status(), 404);

    // The cache's files are sparse, and zeros where they hold nothing.
    assert!(fetch_range(&url, "0-1048575").bytes().unwrap() == blob[..MIB]);
    let cached = || -> usize {
        let files = files_under(&program.path("edge/blobs")).into_iter();
        let bytes = files.filter_map(|path| std::fs::read(path).ok());
        bytes.map(|it| it.chunks(4096).filter(|page| *page != [0; 4096]).count() * 4096).sum()
    };
    // The edge writes after it has answered, and evicts after it has written.
    eventually("the cache is within its quota", || (1..4 * MIB + MIB / 8).contains(&cached()));
}

#[test]
fn an_edge_has_no_blob_that_its_origin_has_deleted() {
    let (program, blob) = (baostream!(), data(4 * MIB));
    let is_deleted = std::sync::Arc::new(std::sync::OnceLock::new());
    let deleted = is_deleted.clone();
    let origin = Host::slices(&blob, move |_, response| {
        if deleted.get().is_some() {
            *response = Response::new(404, "");
        }
    });
    let edge = program.serve(&["--upstream", &origin.origin()]);
    let url = format!("{}/blobs/{}", edge.origin(), hash(&blob));
    assert_eq!(fetch_range(&url, "0-9").status(), 206);
    is_deleted.set(()).unwrap();
    assert_eq!([(); 2].map(|()| fetch_range(&url, "2000000-").status()), [404; 2]);
}

#[test]
fn an_edge_fetches_anew_what_has_rotted_in_its_cache() {
    let (program, origin, blob) = served(MIB, &[]);
    let edge = program.serve(&["--store", "edge", "--upstream", &origin.origin()]);
    let hash = hash(&blob).to_hex();
    for route in ["blobs", "slices"] {
        let url = format!("{}/{route}/{hash}", edge.origin());
        let right = fetch(&url).bytes().unwrap();
        eventually("the blob is whole", || {
            program.run(&["store", "cat", &hash, "--store", "edge"]).stdout == blob
        });
        program.write(format!("edge/blobs/{hash}"), flipped(&blob, 5));
        assert!(fetch(&url).bytes().unwrap() == right);
    }
}

#[test]
fn an_edge_contacts_only_its_upstreams() {
    let (program, blob) = (baostream!(), data(1000));
    let elsewhere = Host::honest(&blob);
    let target = elsewhere.origin();
    let upstream = Host::start(move |request| {
        Response::new(302, "").header("location", format!("{target}{}", request.target))
    });
    let edge = program.serve(&["--upstream", &upstream.origin()]);
    assert_eq!(fetch(&format!("{}/blobs/{}", edge.origin(), hash(&blob))).status(), 503);
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn an_edge_counts_its_hits_misses_and_evictions() {
    let (program, blobs) = (baostream!(), [data(MIB), data(MIB + 1)]);
    blobs.iter().for_each(|blob| program.write(format!("site/{}", blob.len()), blob));
    let origin = program.serve(&["site"]);
    for cache in [&["--store", "edge"][..], &[]] {
        let edge =
            program.serve(&[&["--upstream", &origin.origin(), "--quota", "1900k"], cache].concat());
        let metric = |name: &str| {
            let text = fetch(&format!("{}metrics", edge.url)).text().unwrap();
            let name = format!("baostream_edge_{name} ");
            text.lines().find_map(|line| line.strip_prefix(&name)?.parse::<usize>().ok()).unwrap()
        };
        let url = |blob| format!("{}blobs/{}", edge.url, hash(blob));
        let counts =
            || ["hits_total", "hit_bytes_total", "misses_total", "miss_bytes_total"].map(metric);
        assert!(fetch(&url(&blobs[0])).bytes().unwrap() == blobs[0]);
        assert_eq!(counts(), [0, 0, 1, MIB]);
        eventually("some is cached", || {
            fetch_range(&url(&blobs[0]), "0-99").bytes().unwrap();
            metric("hits_total") == 1
        });
        assert!(metric("hit_bytes_total") == 100 && metric("cache_bytes") > 0);
        assert!(fetch(&url(&blobs[1])).bytes().unwrap() == blobs[1]);
        eventually("some is evicted", || metric("evictions_total") > 0);
    }
}

#[test]
fn an_edge_takes_403_for_missing_once_it_has_read_from_that_bucket() {
    let (program, blob) = (baostream!(), data(100_000));
    let name = hash(&blob).to_hex();
    let bucket = Host::bending(&blob, move |request, honest| match honest(request) {
        found if found.status < 300 && request.path().contains(&*name) => found,
        _ => Response::new(403, "<Error>AccessDenied</Error>"),
    });
    let edge = program.serve(&["--store", "cache", "--upstream", &bucket.origin()]);
    let status = |path: &str| fetch(&format!("{}/{path}", edge.origin())).status();
    let missing = format!("blobs/{}", hash(b"missing"));
    assert!(status(&format!("blobs/{}", hash(b"early"))).is_server_error());
    assert!(fetch(&format!("{}/blobs/{}", edge.origin(), hash(&blob))).bytes().unwrap() == blob);
    assert_eq!([status(&missing), status("feeds/missing")], [404, 404]);
}
