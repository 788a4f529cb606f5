//! `get` from mirrors that misbehave, and who is blamed.

use crate::*;
use baostream_encoding::Params;
use baostream_harness::{Host, Nginx, Response, hash};
use baostream_protocol::ByteRange;

/// Downloads to a file and to a pipe. Returns which mirrors were found to lie.
#[track_caller]
pub fn liars(blob: &[u8], urls: &[String]) -> Vec<bool> {
    let (program, hash) = (baostream!(), hash(blob).to_hex());
    let args =
        [&["get", "--hash", &hash][..], &urls.iter().map(String::as_str).collect::<Vec<_>>()]
            .concat();
    let result = json(&program.ok(&[&args[..], &["-o", "out", "--json"]].concat()));
    assert!(program.read("out") == blob);
    assert!(program.ok(&[&args[..], &["-o", "-"]].concat()) == blob);
    result["mirrors"].as_array().unwrap().iter().map(|mirror| mirror["lied"] == true).collect()
}

fn corrupting(blob: &[u8]) -> Host {
    let inverted: Vec<u8> = blob.iter().map(|byte| !byte).collect();
    Host::with_files(&inverted, Some(&Params::default().outboard(blob).0))
}

fn at_rate(blob: &[u8], rate: u64) -> Host {
    Host::bending(blob, move |request, honest| Response {
        rate: (!request.is_outboard()).then_some(rate),
        ..honest(request)
    })
}

fn stalling(blob: &[u8]) -> Host {
    Host::bending(blob, |request, honest| Response { stall_after: Some(0), ..honest(request) })
}

/// Returns whether the one that corrupts was caught.
fn one_good_among_bad(blob: &[u8], corrupting: &Host, good: String) -> bool {
    let slow = [stalling(blob), at_rate(blob, 2000)];
    let urls = [corrupting.url(), slow[0].url(), slow[1].url(), format!("{DOWN}/file.bin"), good];
    let liars = liars(blob, &urls);
    assert_eq!(liars[1..], [false; 4]);
    liars[0]
}

#[test]
fn one_good_mirror_among_bad_ones_is_enough() {
    let blob = data(6 * MIB);
    let bad = corrupting(&blob);
    let good = Host::honest(&blob).after(&bad);
    assert!(one_good_among_bad(&blob, &bad, good.url()));
}

#[test]
#[ignore = "needs nginx and bao"]
fn nginx_serves_a_published_file_and_one_with_baos_outboard() {
    let (program, blob) = (baostream!(), data(20 * MIB + 3));
    program.write("a", &blob);
    program.write("b", &blob);
    program.ok(&["publish", "a"]);
    assert!(
        program.other("bao", &["encode", "b", "--outboard=b.obao"]).status().unwrap().success()
    );
    let nginx = Nginx::serving(&program.path(""), "");
    one_good_among_bad(&blob, &corrupting(&blob), format!("{}/a", nginx.origin));
    assert_eq!(liars(&blob, &[format!("{}/b", nginx.origin)]), [false]);
}

#[test]
fn work_moves_off_a_mirror_that_stalls_after_a_good_start() {
    let blob = data(6 * MIB);
    let stalling = Host::bending(&blob, |request, honest| Response {
        stall_after: (request.number > 3).then_some(0),
        ..honest(request)
    });
    let good = at_rate(&blob, 10 << 20);
    let (program, hash) = (baostream!(), hash(&blob).to_hex());
    // With this timeout, only taking its work over can finish the download.
    assert!(
        program.ok(&[
            "get",
            &stalling.url(),
            &good.url(),
            "--hash",
            &hash,
            "--timeout",
            "1d",
            "-o",
            "-"
        ]) == blob
    );
    assert!(
        program
            .fails(
                4,
                &["get", &stalling.url(), "--hash", &hash, "--timeout", "0.2", "--retries", "0"]
            )
            .contains("stalled")
    );
}

#[test]
fn one_mirrors_tree_serves_for_anothers_data_and_the_liar_is_blamed() {
    let blob = data(2 * MIB);
    let outboard = Params::default().outboard(&blob).0;
    let bad_data = corrupting(&blob);
    let bare = Host::with_files(&blob, None).after(&bad_data);
    assert_eq!(liars(&blob, &[bad_data.url(), bare.url()]), [true, false]);

    // Twice the length fits the same outboard, and all of its parents verify.
    let doubled = [&(4 * MIB as u64).to_le_bytes(), &outboard[8..]].concat();
    for lie in [doubled, flipped(&outboard, 8), flipped(&outboard, outboard.len() - 1)] {
        let bad_tree = Host::with_files(&blob, Some(&lie));
        let bad_data = corrupting(&blob).after(&bad_tree);
        assert_eq!(liars(&blob, &[bad_tree.url(), bare.url(), bad_data.url()])[..2], [true, false]);
    }
}

#[test]
fn a_mirror_that_bends_ranges_is_still_of_use() {
    let blob = data(20 * MIB + 1);
    let ignoring = Host::bending(&blob, |request, honest| honest(&request.with_range(None)));
    assert_eq!(liars(&blob, &[ignoring.url()]), [false]);
    // For each of the two downloads: the outboard, the final group, and the rest.
    assert_eq!(ignoring.requests().len(), 6);

    let bend = |change: fn(std::ops::Range<u64>) -> std::ops::Range<u64>| {
        Host::bending(&blob[..2 * MIB], move |request, honest| {
            honest(&request.with_range(
                request.range().and_then(ByteRange::absolute).map(|range| change(range).into()),
            ))
        })
    };
    let sparing = bend(|range| range.start..range.end.min(range.start + 100_000));
    let miserly = bend(|range| range.start..range.end.min(range.start + 3000));
    let widening = bend(|range| range.start.saturating_sub(777)..range.end + 777);
    for host in [sparing, miserly, widening] {
        assert_eq!(liars(&blob[..2 * MIB], &[host.url()]), [false]);
    }
}

#[test]
fn shifted_bytes_a_page_and_gzip_are_named_and_do_no_harm() {
    let blob = data(2 * MIB);
    let good = Host::honest(&blob);
    let bend = |change: fn(&mut Response)| {
        Host::bending(&blob, move |request, honest| {
            let mut response = honest(request);
            if !request.is_outboard() {
                change(&mut response);
            }
            response
        })
    };
    let shifted = bend(|response| response.body.rotate_left(1));
    let page = bend(|response| *response = Response::new(200, "<html>Sign in</html>"));
    for bad in [shifted, page] {
        let good = Host::honest(&blob).after(&bad);
        assert_eq!(liars(&blob, &[bad.url(), good.url()]), [true, false]);
    }

    let gzip = bend(|response| {
        *response = Response::new(200, [0x1f, 0x8b, 8]).header("content-encoding", "gzip")
    });
    assert_eq!(liars(&blob, &[gzip.url(), good.url()]), [false, false]);
    assert!(
        baostream!()
            .fails(4, &["get", &gzip.url(), "--hash", &hash(&blob).to_hex()])
            .contains("compressed")
    );
    assert!(
        gzip.requests().iter().all(|request| request.header("accept-encoding") == Some("identity"))
    );

    // A .tar.gz is often labelled so, and its bytes are the right ones as they come.
    let labelled =
        bend(|response| response.headers.push(("content-encoding".into(), "gzip".into())));
    assert_eq!(liars(&blob, &[labelled.url()]), [false]);
}

#[test]
fn mirrors_that_are_damaged_in_different_places_make_up_for_each_other() {
    let blob = data(6 * MIB);
    let outboard = Params::default().outboard(&blob).0;
    let [early, late] =
        [MIB, 4 * MIB].map(|at| Host::with_files(&flipped(&blob, at), Some(&outboard)));
    liars(&blob, &[early.url(), late.url()]);
    liars(&blob, &[late.url(), early.url()]);
    let args = ["get", &early.url(), &(early.url() + "?2"), "--hash", &hash(&blob).to_hex()];
    let error = baostream!().fails(3, &args);
    assert!(
        error.contains("right bytes at offset 1048576") && error.contains("damaged"),
        "{error}"
    );
}

#[test]
fn a_failed_probe_is_not_a_lie() {
    let blob = data(MIB);
    let other_slice = format!("\"{}.16k.0-9\"", hash(&blob));
    for answer in [
        Response::new(200, "<html>Any path gives this page</html>"),
        Response::new(403, ""),
        Response::new(200, [0; 99])
            .header("content-type", "application/vnd.baostream.slice")
            .header("etag", other_slice),
    ] {
        let host = Host::bending(&blob, move |request, honest| {
            if request.path().starts_with("/slices") { answer.clone() } else { honest(request) }
        });
        assert_eq!(liars(&blob, &[host.origin()]), [false]);
    }
}

#[test]
fn progress_resets_the_retries_of_a_connection_that_keeps_dropping() {
    let (program, blob) = (baostream!(), data(4 * MIB));
    let cut = |response| Response { cut_after: Some(150_000), ..response };
    let with_outboard = Host::bending(&blob, move |request, honest| cut(honest(request)));
    let without = Host::bending(&blob, move |request, honest| {
        if request.is_outboard() { Response::new(404, "") } else { cut(honest(request)) }
    });
    let slices = Host::slices(&blob, |_, response| response.cut_after = Some(150_000));
    for url in [with_outboard.url(), without.url(), slices.origin()] {
        assert!(
            program.ok(&[
                "get",
                &url,
                "--hash",
                &hash(&blob).to_hex(),
                "--retries",
                "1",
                "-o",
                "-"
            ]) == blob
        );
    }
}

#[test]
fn the_host_behind_a_redirect_is_blamed_and_the_others_finish() {
    let (program, blob) = (baostream!(), data(3 * MIB));
    for has_outboards in [true, false] {
        // With proofs, a host is named only for what it sends once the length is verified.
        let mut old = if has_outboards { blob.clone() } else { data(3 * MIB - 1) };
        old[MIB] ^= 1;
        let hosts = [&old, &blob, &blob, &blob].map(|file| match has_outboards {
            true => Host::honest(file),
            false => Host::with_files(file, None),
        });
        let mut messages = String::new();
        for first in 0..4 {
            let origins = hosts.each_ref().map(Host::origin);
            let redirector = Host::start(move |request| {
                let origin = &origins[(first + request.number) % 4];
                Response::new(302, "").header("location", format!("{origin}{}", request.path()))
            });
            let output = program.run(&[
                "get",
                &redirector.url(),
                "--hash",
                &hash(&blob).to_hex(),
                "-o",
                "-",
            ]);
            messages += &String::from_utf8_lossy(&output.stderr);
            assert!(output.stdout == blob && !messages.contains("dropped"), "{messages}");
        }
        assert!(messages.contains(&hosts[0].origin()), "{messages}");
    }
}

#[test]
fn the_outboard_is_found_beside_the_file_that_a_url_redirects_to() {
    let (program, blob) = (baostream!(), data(8 * MIB));
    let host = Host::bending(&blob, |request, honest| match request.path() {
        "/latest.tar" => Response::new(302, "").header("location", "v2.tar"),
        "/v2.tar" | "/v2.tar.obao" => honest(request),
        _ => Response::new(404, ""),
    });
    let url = format!("{}/latest.tar#blake3={}", host.origin(), hash(&blob));
    assert!(
        program.ok(&["get", &url, "--range", "5000000-5000009", "-o", "-"])
            == blob[5_000_000..][..10]
    );
    assert!(host.sent() < 100_000);
}
