//! What a damaged mirror costs a download that has only a checksum.

use crate::measure::{Samples, Target, b3sum, large_file, output, state};
use baostream_encoding::WriteAt;
use baostream_harness::{Nginx, Program, baostream};
use sha2::{Digest, Sha256};
use std::fs::File;

pub const SUITES: &[crate::Suite] = &[("checksum-damage", damage)];

const MIB: u64 = 1 << 20;
const LEN: u64 = 256 * MIB;
const ROUNDS: usize = 5;

/// Three mirrors, of which one is damaged in every MiB, with and without a cap on each connection.
fn damage() {
    let program = baostream!();
    let hash = large_file(&program, "blob", LEN);
    std::fs::copy(program.path("blob"), program.path("rotten")).unwrap();
    let mut rotten = File::options().write(true).open(program.path("rotten")).unwrap();
    for start in (0..LEN).step_by(MIB as usize) {
        rotten.write_all_at(start + 1000, b"rot").unwrap();
    }
    let sha256 = output(&mut program.other("sha256sum", &["blob"]))[..64].to_owned();

    for (hosts, directives) in [("", ""), (", at 8 MiB/s a connection", "limit_rate 8m;")] {
        let mirrors = [(); 3].map(|()| Nginx::serving(&program.path(""), directives));
        let names = ["blob", "rotten", "blob"];
        let urls = Vec::from_iter(
            mirrors.iter().zip(names).map(|(it, name)| format!("{}/{name}", it.origin)),
        );
        program.write("blob.meta4", metalink(&program, &sha256, &urls));
        let most_received = |args: &[&str]| {
            let received = |_| received(&program, &hash, args);
            Samples((0..ROUNDS).map(received).collect()).quantile(1.0)
        };

        let checksum = format!("sha256:{sha256}");
        let most = most_received(&[&urls[0], &urls[1], &urls[2], "--checksum", &checksum]);
        let work = format!("The most received with only a SHA-256{hosts}");
        state(&work, "times the file", most / LEN as f64, Target::AtMost(2.2));
        let beyond = (most_received(&["blob.meta4"]) - LEN as f64) / MIB as f64;
        let work = format!("The most received beyond the file with a Metalink{hosts}");
        state(&work, "pieces", beyond, Target::AtMost(2.0));
    }
}

/// The bytes that one `get` takes in from all its mirrors.
fn received(program: &Program, hash: &str, args: &[&str]) -> f64 {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = format!("{}/out", folder.path().display());
    let printed = program.ok(&[&["get", "--json", "-o", &path], args].concat());
    assert_eq!(b3sum(program, &path), hash);
    let report: serde_json::Value = serde_json::from_slice(&printed).unwrap();
    report["mirrors"].as_array().unwrap().iter().map(|it| it["received"].as_f64().unwrap()).sum()
}

fn metalink(program: &Program, sha256: &str, urls: &[String]) -> String {
    let piece =
        |bytes| format!("<hash>{}</hash>", data_encoding::HEXLOWER.encode(&Sha256::digest(bytes)));
    let pieces: String = program.read("blob").chunks(MIB as usize).map(piece).collect();
    let urls = urls.iter().map(|url| format!("<url>{url}</url>")).collect::<Vec<_>>().concat();
    format!(
        "<metalink xmlns='urn:ietf:params:xml:ns:metalink'><file name='blob'><size>{LEN}</size>
         <hash type='sha-256'>{sha256}</hash><pieces type='sha-256' length='{MIB}'>{pieces}</pieces>
         {urls}</file></metalink>"
    )
}
