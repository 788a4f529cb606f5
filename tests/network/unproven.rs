//! `get` when parts cannot be proved, so that the whole file must be verified.

use crate::mirrors::liars;
use crate::*;
use baostream_encoding::Params;
use baostream_harness::{Framing, Host, Response, hash};
use std::io::Write;

#[test]
fn without_an_outboard_nothing_is_released_until_all_is_verified() {
    let (program, blob) = (baostream!(), data(MIB));
    let (good, bad) =
        (Host::with_files(&blob, None), Host::with_files(&flipped(&blob, MIB - 1), None));
    let hash = hash(&blob).to_hex();
    let output = program.run(&["get", &bad.url(), "--hash", &hash, "-o", "-"]);
    assert!(output.status.code() == Some(3) && output.stdout.is_empty());
    let output = program.run(&[
        "get",
        &bad.url(),
        &good.url(),
        "--hash",
        &hash,
        "-o",
        "-",
        "--range",
        "5-9",
    ]);
    let messages = String::from_utf8(output.stderr).unwrap();
    assert!(
        messages.contains("the whole file")
            && messages.contains(&format!("{} sent a file", bad.url())),
        "{messages}"
    );
    assert_eq!(output.stdout, blob[5..10]);

    // A wrong partial file is not held against the mirror.
    program.write("out.baostream.part", [0; 1000]);
    program.ok(&["get", &good.url(), "--hash", &hash, "-o", "out"]);
    assert!(program.read("out") == blob);
}

#[test]
fn other_checksums_verify_and_give_the_blake3_hash() {
    let (program, host) = (baostream!(), Host::with_files(b"abc", None));
    for checksum in [
        "sha256:BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD",
        "blake2b:bddd813c634239723171ef3fee98579b94964e3bb1cb3e427262c8c068d52319",
    ] {
        assert_eq!(
            program.text(&["get", &host.url(), "--checksum", checksum]),
            format!("{}  file.bin\n", hash(b"abc"))
        );
        std::fs::remove_file(program.path("file.bin")).unwrap();
        program.fails(3, &["get", &host.url(), "--checksum", &checksum.replace('3', "4")]);
        assert!(!program.path("file.bin").exists());
    }
}

#[test]
fn a_host_may_answer_403_for_the_outboard_that_it_lacks() {
    let blob = data(MIB);
    let host = Host::bending(&blob, |request, honest| match request.is_outboard() {
        true => Response::new(403, ""),
        false => honest(request),
    });
    assert_eq!(liars(&blob, &[host.url()]), [false]);
}

#[test]
fn a_bad_outboard_elsewhere_does_not_spoil_a_mirror_that_has_none() {
    let blob = data(3 * MIB);
    let (bare, outboard) = (Host::with_files(&blob, None), Params::default().outboard(&blob).0);
    let stale = Host::honest(&flipped(&blob, 7));
    let fails_part_way = Host::with_files(&blob, Some(&flipped(&outboard, 6000)));
    for bad in [stale, fails_part_way] {
        assert!(!liars(&blob, &[bare.url(), bad.url()])[0]);
        assert!(!liars(&blob, &[bad.url(), bare.url()])[1]);
    }
}

#[test]
fn a_host_that_answers_everything_with_a_page_costs_no_verified_bytes() {
    let (program, blob) = (baostream!(), data(MIB));
    for page in [data(20), data(2 * MIB)] {
        let portal = Host::start(move |_| Response::new(200, page.clone()));
        program.write("out.baostream.part", &blob[..MIB / 2]);
        program.fails(3, &["get", &portal.url(), "--hash", &hash(&blob).to_hex(), "-o", "out"]);
        assert!(program.read("out.baostream.part") == blob[..MIB / 2]);
    }
}

#[test]
fn a_trickle_gives_way_to_the_next_mirror() {
    let blob = data(MIB);
    let slow =
        Host::start(|request| Response { rate: Some(100), ..Response::file(request, &data(MIB)) });
    let (good, hash) = (Host::with_files(&blob, None), hash(&blob).to_hex());
    let checksum = format!("blake2b:{}", blake2b_simd::blake2b(&blob).to_hex());
    let args = ["get", &slow.url(), &good.url(), "--hash", &hash, "--checksum", &checksum];
    let flags = ["--timeout", "2", "--retries", "1", "-o", "-"];
    assert!(baostream!().ok(&[&args[..], &flags].concat()) == blob);
}

#[test]
fn a_host_that_always_compresses_is_a_last_resort() {
    let blob = data(MIB);
    let zipping = |is_spared: fn(&baostream_harness::Request) -> bool| {
        Host::bending(&blob, move |request, honest| {
            if is_spared(request) {
                return honest(request);
            }
            let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
            zipped.write_all(&honest(&request.with_range(None)).body).unwrap();
            Response::new(200, zipped.finish().unwrap()).header("content-encoding", "gzip")
        })
    };
    for host in [zipping(|_| false), zipping(|request| request.is_outboard())] {
        assert_eq!(liars(&blob, &[host.url()]), [false]);
    }
}

/// Hosts with no outboard: one whose body never ends, and one whose gzip inflates to 32 MiB.
fn floods() -> [Host; 2] {
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(&vec![0; 32 * MIB]).unwrap();
    let bomb = Response::new(200, zipped.finish().unwrap()).header("content-encoding", "gzip");
    let endless = Response { framing: Framing::Endless, ..Response::new(200, data(65_536)) };
    [endless, bomb].map(|flood| {
        Host::start(
            move |request| {
                if request.is_outboard() { Response::new(404, "") } else { flood.clone() }
            },
        )
    })
}

#[test]
fn a_file_without_a_proof_is_bounded_by_any_known_size() {
    let (program, blob) = (baostream!(), data(MIB));
    let (good, hash) = (Host::with_files(&blob, None), hash(&blob).to_hex());
    for flood in floods() {
        let args =
            ["get", &flood.url(), &good.url(), "--hash", &hash, "--max-size", "2M", "-o", "-"];
        let output = program.run(&args);
        assert!(
            output.stdout == blob && String::from_utf8_lossy(&output.stderr).contains(&flood.url())
        );
    }
    let proved = Host::honest(&blob);
    let error = program.fails(1, &["get", &proved.url(), "--hash", &hash, "--max-size", "1000"]);
    assert!(error.contains("1048576 bytes") && error.contains("--max-size"), "{error}");

    // A directory states the sizes of its members.
    program.write("tree/a", &blob);
    let directory = program.text(&["publish", "tree", "--out", "site"])[..64].to_owned();
    let (site, member) = (program.path("site"), hash.to_string());
    let host = Host::start(move |request| match std::fs::read(site.join(&request.path()[1..])) {
        _ if request.path().ends_with(&member) => {
            Response { framing: Framing::Endless, ..Response::new(200, data(999)) }
        }
        Ok(file) if !request.path().contains(&member) => Response::file(request, &file),
        _ => Response::new(404, ""),
    });
    let error = program.fails(4, &["get", "-r", &host.origin(), "--hash", &directory]);
    assert!(error.contains("more than 1048576 bytes"), "{error}");
}

#[cfg(unix)]
#[test]
fn a_body_that_fills_the_disk_is_discarded_and_the_next_mirror_finishes() {
    let (program, blob) = (baostream!(), data(MIB));
    // A host that states its size would be preferred to one that does not.
    let good = Host::start(|request| {
        if request.is_outboard() {
            return Response::new(404, "");
        }
        Response { framing: Framing::Close, ..Response::new(200, data(MIB)) }
    });
    let hash = hash(&blob).to_hex();
    // A limit on the size of files stands in for a small disk.
    let get = |urls: &[&str]| {
        let script = [
            "-c",
            "ulimit -f 8192; exec \"$0\" get -o out --hash \"$@\"",
            env!("CARGO_BIN_EXE_baostream"),
            &hash,
        ];
        let output = program.other("sh", &script).args(urls).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    for flood in floods() {
        let (code, messages) = get(&[&flood.url()]);
        assert!(code == Some(1) && messages.contains("File too large"), "{messages}");
        assert!(!program.path("out.baostream.part").exists());
        let (code, messages) = get(&[&flood.url(), &good.url()]);
        assert!(
            code == Some(0) && messages.contains(&format!("{} sent a file of more", flood.url())),
            "{messages}"
        );
        assert!(program.read("out") == blob);
        std::fs::remove_file(program.path("out")).unwrap();
    }
    program.write("out.baostream.part", data(4 * MIB));
    assert_eq!(get(&[&good.url()]).0, Some(0));
}
