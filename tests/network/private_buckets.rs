//! `s3://` as a mirror, a base and a feed.

use crate::checksums::sha256;
use crate::*;
use baostream_harness::s3::S3;
use baostream_harness::{Host, Response, hash};
use std::process::Output;

fn run(program: &Program, endpoint: &str, args: &[&str]) -> Output {
    program.command(args).envs(S3::env_at(endpoint)).output().unwrap()
}

#[track_caller]
fn ok(program: &Program, endpoint: &str, args: &[&str]) -> Vec<u8> {
    let output = run(program, endpoint, args);
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[test]
#[ignore = "needs minio, curl and ssh-keygen"]
fn what_publish_wrote_is_read_back_from_a_private_bucket() {
    let (program, s3) = (baostream!(), S3::start());
    let site = format!("{}/my site/", s3.make_bucket("private"));
    let large = data(3 * MIB);
    program.write("app/large", &large);
    program.write("app/a b", "small");
    let keygen = ["-q", "-N", "", "-t", "ed25519", "-f", "key"];
    assert!(program.other("ssh-keygen", &keygen).status().unwrap().success());
    let ok = |args: &[&str]| ok(&program, &s3.origin, args);
    let printed = ok(&["publish", "app", "--out", &site, "--feed", "stable", "--identity", "key"]);
    let directory = String::from_utf8_lossy(&printed[..64]);

    ok(&["get", &site, "--hash", &directory, "-o", "by-hash"]);
    ok(&["get", &format!("{site}feeds/stable"), "--signer", "key.pub", "-o", "by-feed"]);
    for folder in ["by-hash", "by-feed"] {
        assert!(program.read(format!("{folder}/large")) == large);
        assert_eq!(program.read(format!("{folder}/a b")), b"small");
    }
    let blob = format!("{site}blobs/{}", hash(&large));
    assert!(ok(&["get", DOWN, &blob, "--range", "5-9", "-o", "-"]) == large[5..10]);

    s3.request("PUT", "private/data/os.iso", &large);
    s3.request(
        "PUT",
        "private/data/SHA256SUMS",
        format!("{}  os.iso\n", sha256(&large)).as_bytes(),
    );
    ok(&["get", "-i", "s3://private/data/SHA256SUMS", "s3://private/data"]);
    assert!(program.read("os.iso") == large);

    let mut command = program.command(&["get", &blob, "-o", "-"]);
    let refused = command.envs(s3.env()).env("AWS_SECRET_ACCESS_KEY", "wrong").output().unwrap();
    let error = String::from_utf8_lossy(&refused.stderr);
    assert!(refused.status.code() == Some(4) && error.contains("AWS_ACCESS_KEY_ID"), "{error}");
    assert!(error.contains("s3://private/") && !error.contains("Signature"), "{error}");
}

#[test]
fn the_keys_sign_only_for_a_location_that_the_user_gave() {
    let program = baostream!();
    let endpoint = Host::with_files(b"abc", None);
    let checksum = format!("sha256:{}", sha256(b"abc"));
    let get = |url: &str| {
        run(
            &program,
            &endpoint.origin(),
            &["get", url, "--checksum", &checksum, "--retries", "0", "-o", "-"],
        )
    };
    let leading = Host::start(|_| Response::new(302, "").header("location", "s3://bucket/key"));
    assert_eq!(get(&leading.url()).status.code(), Some(4));
    program.write("list", format!("s3://bucket/key#sha256={}\n", sha256(b"abc")));
    assert_eq!(run(&program, &endpoint.origin(), &["get", "-i", "list"]).status.code(), Some(2));
    assert!(endpoint.requests().is_empty());

    assert_eq!(get("s3://bucket/key").stdout, b"abc");
    let request = &endpoint.requests()[0];
    assert!(request.path() == "/bucket/key" && request.target.contains("X-Amz-Signature="));
}

#[test]
fn a_public_bucket_is_read_with_no_signature() {
    let (program, endpoint) = (baostream!(), Host::with_files(b"abc", None));
    let mut command =
        program.command(&["get", "s3://bucket/key", "--hash", &hash(b"abc").to_hex(), "-o", "-"]);
    command.envs(S3::env_at(&endpoint.origin())).env("AWS_SKIP_SIGNATURE", "true");
    assert_eq!(command.output().unwrap().stdout, b"abc");
    assert!(endpoint.requests().iter().all(|request| !request.target.contains('?')));
}
