//! `get` and `play` with packs that are made here by hand, sound and not.

use crate::*;
use baostream_encoding::Params;
use baostream_harness::{Host, Response, hash};
use baostream_protocol::pack::{Frame, Index};
use std::sync::{Arc, Mutex};

/// Text that zstd shrinks to about a third.
pub fn text(len: usize) -> Vec<u8> {
    data(len).iter().map(|byte| b"abcd"[usize::from(byte % 4)]).collect()
}

fn zipped(bytes: &[u8], prefix: &[u8]) -> Vec<u8> {
    let mut zstd = zstd::zstd_safe::CCtx::create();
    for parameter in [
        zstd::zstd_safe::CParameter::WindowLog(25),
        zstd::zstd_safe::CParameter::EnableLongDistanceMatching(true),
    ] {
        zstd.set_parameter(parameter).unwrap();
    }
    let mut frame = Vec::with_capacity(MIB);
    zstd.ref_prefix(prefix).and_then(|_| zstd.compress2(&mut frame, bytes)).unwrap();
    frame
}

/// A frame for each MiB of `blob` but the third, and one more against `old` if that is given.
fn frames(blob: &[u8], old: Option<&[u8]>) -> Vec<(Frame, Vec<u8>)> {
    let runs = std::iter::once(None).chain(old.map(Some));
    let spans = runs.flat_map(|old| blob.chunks(MIB).enumerate().map(move |span| (old, span)));
    let frame = |(old, (number, bytes)): (Option<&[u8]>, (usize, &[u8]))| {
        let (start, zipped) = ((number * MIB) as u64, zipped(bytes, old.unwrap_or_default()));
        let prefix = old.map(|old| (hash(old), 0..old.len() as u64)).into_iter().collect();
        (
            Frame { span: start..start + bytes.len() as u64, size: zipped.len() as u64, prefix },
            zipped,
        )
    };
    spans.filter(|(old, (number, _))| old.is_some() || *number != 2).map(frame).collect()
}

fn pack(blob: &[u8], frames: Vec<(Frame, Vec<u8>)>) -> Vec<u8> {
    let (frames, bytes): (_, Vec<_>) = frames.into_iter().unzip();
    let outboard = Params::new("64k".parse().unwrap()).outboard(blob).0.into();
    [
        Index { hash: hash(blob), outboard, frames, trace: Vec::new() }.to_bytes().unwrap(),
        bytes.concat(),
    ]
    .concat()
}

/// A static host whose pack is what `pack` gives for each request.
fn host(blob: &[u8], pack: impl Fn() -> Vec<u8> + Send + Sync + 'static) -> Host {
    let (blob, outboard) = (blob.to_vec(), Params::default().outboard(blob).0);
    Host::start(move |request| match request.is_outboard() {
        _ if request.is_pack() => Response::file(request, &pack()),
        true => Response::file(request, &outboard),
        false => Response::file(request, &blob),
    })
}

/// Downloads to `out`, and gives the bytes that it received and those that came out of a pack.
#[track_caller]
fn get(program: &Program, host: &Host, blob: &[u8], more: &[&str]) -> [usize; 2] {
    let args = ["get", &host.url(), "--hash", &hash(blob).to_hex(), "-o", "out", "--json"];
    let result = json(&program.ok(&[&args, more].concat()));
    assert!(program.read("out") == blob);
    std::fs::remove_file(program.path("out")).unwrap();
    ["received", "unpacked"].map(|key| result["mirrors"][0][key].as_u64().unwrap() as usize)
}

#[test]
fn each_span_comes_from_its_cheapest_source() {
    let (program, old) = (baostream!(), text(6 * MIB));
    let blob = [b"inserted", &old[..]].concat();
    let pack = pack(&blob, frames(&blob, Some(&old)));
    let host = host(&blob, move || pack.clone());
    let [received, unpacked] = get(&program, &host, &blob, &[]);
    assert!(received < 3 * MIB + MIB / 4 && unpacked == 5 * MIB, "{received} {unpacked}");
    assert_eq!(get(&program, &host, &blob, &["--no-pack"])[1], 0);

    program.write("old", &old);
    assert!(get(&program, &host, &blob, &["--base", "old"])[0] < 100_000);
    program.write("out", &old);
    assert!(get(&program, &host, &blob, &[])[0] < 100_000);

    // A resumed run fetches the frames that it lacks, and a small repair none.
    program.write("out.part", &blob[..5 * MIB]);
    let [received, unpacked] = get(&program, &host, &blob, &[]);
    assert!(received < MIB / 2 && unpacked == MIB, "{received} {unpacked}");
    program.write("out", flipped(&blob, 77));
    assert_eq!(get(&program, &host, &blob, &[])[1], 0);
}

#[test]
fn a_range_a_pipe_and_a_player_fetch_only_their_frames() {
    let (program, old) = (baostream!(), text(12 * MIB));
    let blob = [&old[9..], b"appended"].concat();
    let pack = pack(&blob, frames(&blob, Some(&old)));
    let host = host(&blob, move || pack.clone());
    let url = format!("{}#blake3={}", host.url(), hash(&blob));
    program.write("old", &old);
    for (flags, range, most) in [
        (&[][..], 0..blob.len(), 6 * MIB),
        (&["--base", "old"], 0..blob.len(), 100_000),
        (&["--range", "3200000-5199999"], 3_200_000..5_200_000, MIB + MIB / 4),
        (&["--range", "3200000-3200009"], 3_200_000..3_200_010, 100_000),
    ] {
        let before = host.sent();
        let output = program.run(&[&["get", &url, "-o", "-"], flags].concat());
        assert!(
            output.stdout == blob[range.clone()] && host.sent() - before < most as u64,
            "{flags:?}: {}",
            host.sent() - before
        );
        assert_eq!(
            String::from_utf8(output.stderr).unwrap().contains("its pack supplied"),
            range.len() > 10
        );
    }
    // The first request sets off the search for the pack.
    let gateway = Running::start(&mut program.command(&["play", &url, "--cache", "0"]));
    eventually("a player's read is packed", || {
        let before = host.sent();
        assert!(fetch_range(&gateway.url, "3000000-").bytes().unwrap() == blob[3_000_000..]);
        host.sent() - before < 8 * MIB as u64
    });
}

#[test]
fn a_bad_pack_is_named_and_costs_only_the_raw_range() {
    let (program, blob, other) = (baostream!(), text(5 * MIB), text(5 * MIB + 1));
    let sound = pack(&blob, frames(&blob, None));
    let with_second = |zipped: Vec<u8>| {
        let mut frames = frames(&blob, None);
        (frames[1].0.size, frames[1].1) = (zipped.len() as u64, zipped);
        vec![pack(&blob, frames)]
    };
    let mut longer = Index::parse(&sound, hash(&blob)).unwrap();
    longer.outboard = Params::default().outboard(&[&blob[..], b"x"].concat()).0.into();
    for (what, versions, unpacked) in [
        ("cut", vec![sound[..sound.len() - 9].to_vec()], 3 * MIB..3 * MIB + 1),
        ("cut in its index", vec![sound[..99].to_vec()], 0..1),
        ("rotten", vec![flipped(&sound, sound.len() / 2 + 9999)], 3 * MIB..4 * MIB),
        ("with a rotten proof", vec![flipped(&sound, 100)], 0..1),
        ("of other bytes", with_second(zipped(&other[..MIB], &[])), 3 * MIB..3 * MIB + 1),
        ("that inflates on", with_second(zipped(&vec![0; 200 * MIB], &[])), 3 * MIB..3 * MIB + 1),
        ("swapped", vec![sound.clone(), pack(&other, frames(&other, None))], 0..1),
        ("of another blob", vec![pack(&other, frames(&other, None))], 0..1),
        ("of another length", vec![longer.to_bytes().unwrap()], 0..1),
    ] {
        for output in ["out", "-"] {
            let left = Arc::new(Mutex::new(versions.clone()));
            let host = host(&blob, move || {
                let mut left = left.lock().unwrap();
                if left.len() > 1 { left.remove(0) } else { left[0].clone() }
            });
            let mut command = program.command(&[
                "get",
                &host.url(),
                "--hash",
                &hash(&blob).to_hex(),
                "-o",
                output,
            ]);
            let run = command.args((output == "out").then_some("--json")).output().unwrap();
            let warnings = String::from_utf8(run.stderr).unwrap();
            let named = format!("the pack of {} is bad", host.url());
            assert!(
                run.status.success() && warnings.matches(&named).count() == 1,
                "{what}: {warnings}"
            );
            if output == "-" {
                assert!(run.stdout == blob, "{what}");
                continue;
            }
            let mirror = &json(&run.stdout)["mirrors"][0];
            assert!(
                unpacked.contains(&(mirror["unpacked"].as_u64().unwrap() as usize))
                    && mirror["lied"] == false,
                "{what}: {mirror}"
            );
            assert!(program.read("out") == blob, "{what}");
            std::fs::remove_file(program.path("out")).unwrap();
        }
    }
}

#[test]
fn a_base_that_changes_during_the_run_costs_only_the_raw_range() {
    let (program, old) = (baostream!(), text(4 * MIB));
    let blob = [b"inserted", &old[..]].concat();
    let (pack, path) = (pack(&blob, frames(&blob, Some(&old))), program.path("old"));
    program.write("old", &old);
    let (requests, changed) = (Mutex::new(0), flipped(&old, 2 * MIB + 99));
    let host = host(&blob, move || {
        // The second request is for frames, so the base has been hashed.
        let mut requests = requests.lock().unwrap();
        *requests += 1;
        if *requests == 2 {
            std::fs::write(&path, &changed).unwrap();
        }
        pack.clone()
    });
    let output = program.run(&[
        "get",
        &host.url(),
        "--hash",
        &hash(&blob).to_hex(),
        "--base",
        "old",
        "-o",
        "out",
    ]);
    assert!(String::from_utf8(output.stderr).unwrap().contains("old version has changed"));
    assert!(program.read("out") == blob && host.sent() < 200_000);
}

#[test]
fn a_pack_that_never_comes_is_not_waited_for() {
    let blob = data(MIB);
    let silent = Host::start(|_| Response { stall_after: Some(0), ..Response::new(200, [0; 99]) });
    let good = Host::honest(&blob);
    let args = [
        "get",
        &good.url(),
        &silent.url(),
        "--hash",
        &hash(&blob).to_hex(),
        "--timeout",
        "1d",
        "-o",
        "-",
    ];
    assert!(baostream!().ok(&args) == blob);
}
