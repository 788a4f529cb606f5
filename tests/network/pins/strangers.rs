//! A pin at a URL, which may come from anyone.

use super::*;
use baostream_harness::s3::S3;
use baostream_protocol::pin::{PinHead, Place};

/// Gives the pin at `path` these places, as its host could.
fn set_places(program: &Program, path: &str, places: &[&str]) {
    let pin = program.read(path);
    let mut head = PinHead::parse(&pin).unwrap();
    let rest = &pin[head.listing().start as usize..];
    head.places = places.iter().map(|url| Place::Url(url.parse().unwrap())).collect();
    program.write(path, [&head.to_bytes().unwrap(), rest].concat());
}

#[test]
fn it_needs_the_hash_of_its_data_or_trust_and_its_own_hash_gives_the_file() {
    let (program, host, blob) = pinned_file(100_000);
    let pin = program.read("file.pin");
    program.write("www/movie.pin", &pin);
    let url = format!("{}/movie.pin", host.origin());
    assert!(program.fails(2, &["get", &url]).contains("--trust"));
    assert!(program.ok(&["get", &url, "--trust", "-o", "-"]) == blob);
    assert!(program.ok(&["get", &url, "--hash", &hash(&pin).to_hex(), "-o", "-"]) == pin);
    assert!(
        program.fails(3, &["get", &url, "--hash", &hash(b"").to_hex()]).contains("belong together")
    );

    // The name in the pin is the host's choice, but for its extension.
    program.ok(&["get", &url, "--hash", &hash(&blob).to_hex()]);
    assert!(program.read("movie.bin") == blob && !program.path("file.bin").exists());

    program.write("www/plain.pin", "no pin");
    let plain = format!("{}/plain.pin#blake3={}", host.origin(), hash(b"no pin"));
    assert_eq!(program.ok(&["get", &plain, "-o", "-"]), b"no pin");
}

#[test]
fn its_places_get_no_credentials_where_those_of_a_local_pin_do() {
    let (program, place, blob) = pinned_file(100_000);
    program.write("www/file.pin", program.read("file.pin"));
    program.write("token", "a-long-enough-secret-token");
    program.write("netrc", "machine 127.0.0.1 login ann password secret");
    let has_credentials = |request: &Request| request.header("authorization").is_some();
    for flags in [["--token-file", "token"], ["--netrc-file", "netrc"]] {
        let before = place.requests().len();
        let url = format!("{}/file.pin#blake3={}", place.origin(), hash(&blob));
        assert!(program.ok(&[&["get", &url, "-o", "-"], &flags[..]].concat()) == blob);
        for request in &place.requests()[before..] {
            assert_eq!(has_credentials(request), request.path() == "/file.pin");
        }

        let before = place.requests().len();
        program.ok(&[&["get", "file.pin", "-o", "-"], &flags[..]].concat());
        assert!(place.requests()[before..].iter().all(has_credentials));
    }
    // Adding a mirror does not turn the token to that.
    let mirror = www(&program);
    program.ok(&["get", "file.pin", &mirror.url(), "--token-file", "token", "-o", "-"]);
    assert!(!mirror.requests().iter().any(has_credentials));
}

#[test]
fn it_names_no_bucket_and_no_local_file() {
    let (program, host, blob) = pinned_file(100_000);
    let endpoint = Host::with_files(&blob, None);
    program.write("www/file.pin", program.read("file.pin"));
    let local = format!("file://{}", program.path("www/file.bin").display());
    set_places(&program, "www/file.pin", &["s3://private/file.bin", &local]);
    let get = |pin: &str| {
        let mut command =
            program.command(&["get", pin, "--hash", &hash(&blob).to_hex(), "-o", "-"]);
        command.envs(S3::env_at(&endpoint.origin())).output().unwrap()
    };
    let output = get(&format!("{}/file.pin", host.origin()));
    assert!(output.status.code() == Some(4) && output.stdout.is_empty(), "{}", errors(&output));
    assert!(endpoint.requests().is_empty());
    assert!(get("www/file.pin").stdout == blob);
}
