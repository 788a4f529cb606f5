//! What users of curl, aria2 and pip type, and the mistakes that new users make.

use crate::*;
use baostream_harness::{Host, Response, hash};
use sha2::{Digest, Sha256, Sha384, Sha512};

fn hex(bytes: &[u8]) -> String {
    data_encoding::HEXLOWER.encode(bytes)
}

#[test]
fn curls_flags_work_or_say_what_to_use() {
    let (program, server, blob) = served(50_000, &[]);
    let get = |flags: &'static str| [vec!["get", &server.url], flags.split(' ').collect()].concat();
    for (flags, path) in [
        ("-sSL -o a", "a"),
        ("-fsSLO", "file.bin"),
        ("-C - -# --retry 3 -O --output-dir b/c", "b/c/file.bin"),
        ("--create-dirs -o d/e", "d/e"),
        ("-c -d f --out g", "f/g"),
    ] {
        program.write("file.bin", "old");
        program.ok(&get(flags));
        assert!(program.read(path) == blob, "{flags}");
    }
    let output = program.run(&get("-fsSL -o -"));
    assert!(output.stdout == blob && output.stderr.is_empty());
    for (flags, advice) in [
        ("-fsSL", "-o -"),
        ("-r 0-9", "--range 0-9"),
        ("-C 100", "--range N-"),
        ("-OJ", "with -o"),
        ("-x16", "names a proxy"),
        ("-s16", "leave this out"),
        ("-u me", "NAME:PASSWORD"),
    ] {
        let error = program.fails(2, &get(flags));
        assert!(error.contains(advice), "{flags}: {error}");
    }
}

#[test]
fn a_login_goes_only_where_it_was_given_for_and_into_no_message() {
    let (program, blob) = (baostream!(), data(100_000));
    let storage = Host::honest(&blob);
    let target = storage.origin().replace("127.0.0.1", "localhost");
    let front = Host::start(move |request| match request.header("authorization") {
        // me:s3cret
        Some("Basic bWU6czNjcmV0") => {
            Response::new(302, "").header("location", format!("{target}{}", request.path()))
        }
        _ => Response::new(401, ""),
    });
    let url = format!("{}?key=s3cret#blake3={}", front.url(), hash(&blob));
    program.write(".netrc", "\u{feff}machine 127.0.0.1\r\n  login me\r\n  password s3cret\r\n");
    program.write("default", "default login me password s3cret");
    program.write("bad", "machine a login me password \"s3cret");
    let in_url = url.replace("//", "//me:s3cret@");
    let malformed = in_url.replace("127.0.0.1", "[");
    for (args, code, message) in [
        (&[&url, "-u", "me:s3cret"][..], 0, "206 Partial Content"),
        (&[&url, "--netrc"], 0, "GET"),
        (&[&url, "-n"], 0, "GET"),
        (&[&url, "--netrc-file", "default"], 0, "GET"),
        (&[&in_url], 0, "GET"),
        (&[&url], 4, "-u, --netrc"),
        (&[&url, "-u", "you:s3cret"], 4, "not accepted"),
        (&[&url, "--netrc-file", "bad"], 2, "machine HOST login"),
        (&[&malformed], 2, "malformed"),
    ] {
        let mut command = program.command(&["get", "-v", "-o", "-"]);
        let output = command.args(args).env("NETRC", ".netrc").output().unwrap();
        let log = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(code) && log.contains(message), "{args:?}: {log}");
        assert!(
            !log.contains("s3cret")
                && !log.contains("bWU6")
                && (code != 0 || output.stdout == blob),
            "{log}"
        );
    }
    for args in [&["audit", &url, &malformed][..], &["serve", "--upstream", &malformed], &[&in_url]]
    {
        assert!(!program.fails(2, args).contains("s3cret"), "{args:?}");
    }
    assert!(storage.requests().iter().all(|request| request.header("authorization").is_none()));
}

#[test]
fn a_checksum_is_read_in_every_usual_spelling() {
    let (program, host) = (baostream!(), Host::with_files(b"abc", None));
    let (sha256, sha512) = (hex(&Sha256::digest("abc")), hex(&Sha512::digest("abc")));
    let integrity = format!("sha384-{}", data_encoding::BASE64.encode(&Sha384::digest("abc")));
    for checksum in [
        format!("sha-256={sha256}"),
        format!("SHA256:{sha256}"),
        format!("sha512:{sha512}"),
        integrity,
    ] {
        assert_eq!(program.ok(&["get", &host.url(), "--checksum", &checksum, "-o", "-"]), b"abc");
    }
    let url = format!("{}#egg=a&sha256={sha256}", host.url());
    assert_eq!(program.ok(&["get", &url, "-o", "-"]), b"abc");
    program.fails(3, &["get", &url.replace("=ba78", "=ba79"), "-o", "-"]);
    assert!(
        program
            .fails(2, &["get", &url, "--checksum", &format!("sha512:{sha512}")])
            .contains("two checksums")
    );
    assert!(
        program
            .fails(2, &["get", &format!("{}#md5={}", host.url(), &sha256[..32])])
            .contains("forged")
    );
}

#[test]
fn a_likely_mistake_gets_its_cause_and_the_next_step() {
    let (program, server, blob) = served(50_000, &[]);
    let (b3, sha256) = (hash(&blob).to_hex(), hex(&Sha256::digest(&blob)));
    let outboard = baostream_encoding::Params::default().outboard(&blob).0;
    let [published, bare] = [Some(&outboard[..]), None].map(|it| Host::with_files(&blob, it));
    let pointer = Host::with_files(
        b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n",
        Some(&outboard),
    );
    let login = Host::start(|_| Response::new(200, "\n<!DOCTYPE html><title>Sign in</title>"));
    let static_host = Host::start(|_| Response::new(405, ""));
    let checksum = format!("sha256:{sha256}");
    for (args, code, advice) in [
        (&["get", &published.url(), "--hash", &sha256][..], 2, &*checksum),
        (&["get", &bare.url(), "--hash", &sha256], 2, "--checksum"),
        (&["get", &server.origin(), "--hash", &sha256], 4, "--checksum"),
        (&["get", &bare.url(), "--hash", &checksum], 2, "--checksum"),
        (&["get", &bare.url(), "--hash", &sha256[..40]], 2, "SHA-1"),
        (&["get", &pointer.url(), "--hash", &b3], 3, "Git LFS pointer"),
        (&["get", &login.url(), "--hash", &b3], 3, "wants a login"),
        (&["get", &b3], 2, "give a URL"),
        (&["get", "served/file.bin"], 2, "local path"),
        (&["get", &server.url.replace("http:", "https:"), "--retries", "0"], 4, "try http://"),
        (&["get", &server.url, "-o", "no/such"], 1, "make it first"),
        (&["push", "served", DOWN, "--retries", "0"], 4, "the upload failed"),
        (&["push", "served", &static_host.origin()], 1, "baostream publish"),
        (&["push", &server.origin(), "served"], 2, "local path"),
    ] {
        let error = program.fails(code, args);
        std::fs::remove_file(program.path("file.bin.baostream.part")).ok();
        assert!(error.contains(advice) && !error.contains("stale"), "{args:?}: {error}");
    }
}
