//! Replicas on a real S3 server, behind the nginx configuration in `deploy/`.

use crate::*;
use baostream_harness::{Nginx, hash, s3::S3};
use std::io::Read;

#[test]
#[ignore = "needs minio and nginx"]
fn replicas_share_a_bucket_and_one_may_die_in_mid_download() {
    let (program, mut s3, blob) = (baostream!(), S3::start(), data(48 * MIB));
    let bucket = s3.make_bucket("media");
    program.write("token", "w");
    program.write("movie.mp4", &blob);
    let replica = || {
        let args = ["serve", "--listen", "0", "--store", &bucket, "--write-token-file", "token"];
        Running::start(program.command(&args).envs(s3.env()))
    };
    let (a, b, path) = (replica(), replica(), format!("/blobs/{}", hash(&blob)));
    program.ok(&["push", "movie.mp4", &a.origin(), "--token-file", "token"]);
    assert!(
        program.ok(&["get", &(b.origin() + &path), "--range", "-1000000", "-o", "-"])
            == blob[blob.len() - 1_000_000..]
    );

    let front = Nginx::start(|port| {
        include_str!("../../deploy/nginx.conf")
            .replace("listen 8080", &format!("listen 127.0.0.1:{port}"))
            .replace("replica-1:8080", a.origin().trim_start_matches("http://"))
            .replace("replica-2:8080", b.origin().trim_start_matches("http://"))
            .replace("/var/cache/nginx/", "")
            .replace("/var/log/nginx/", "")
    });
    let url = front.origin.clone() + &path;
    program.write("small", data(2 * MIB));
    let small =
        json(&program.ok(&["push", "small", &front.origin, "--token-file", "token", "--json"]));
    let slice = |bytes| {
        fetch(&format!("{}/slices/{}?bytes={bytes}", front.origin, small["hash"].as_str().unwrap()))
    };
    let cached = ["0-9", "0-9", "5000-"]
        .map(slice)
        .map(|response| (header(&response, "x-cache").to_owned(), response.bytes().unwrap().len()));
    assert_eq!(cached.each_ref().map(|(status, _)| status), ["MISS", "HIT", "MISS"]);
    assert!(
        fetch_range(&url, "30000000-30000009").bytes().unwrap() == blob[30_000_000..30_000_010]
    );

    let mut get = program
        .command(&["get", &url, "-o", "-"])
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let (mut stdout, mut received) = (get.stdout.take().unwrap(), vec![0; 4 * MIB]);
    stdout.read_exact(&mut received).unwrap();
    drop(a);
    stdout.read_to_end(&mut received).unwrap();
    assert!(get.wait().unwrap().success() && received == blob);

    s3.make_public("media");
    let output = program.run(&["get", &format!("{}/media{path}", s3.origin), "-o", "-"]);
    assert!(
        output.stdout == blob && !String::from_utf8_lossy(&output.stderr).contains("whole file")
    );

    s3.stop();
    assert_eq!(fetch(&format!("{}/blobs/{}", b.origin(), "0".repeat(64))).status(), 503);
    assert_eq!(fetch(&format!("{}/healthz", b.origin())).status(), 503);
}
