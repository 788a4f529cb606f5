//! Replicas on a real S3 server, behind the nginx configuration in `deploy/`.

use crate::*;
use baostream_harness::{Nginx, hash, s3::S3};
use std::io::Read;

/// nginx with the configuration in `deploy/`.
pub fn front(a: &Running, b: &Running) -> Nginx {
    Nginx::start(|port| {
        include_str!("../../deploy/nginx.conf")
            .replace("listen 8080", &format!("listen 127.0.0.1:{port}"))
            .replace("replica-1:8080", a.origin().trim_start_matches("http://"))
            .replace("replica-2:8080", b.origin().trim_start_matches("http://"))
            .replace("/var/cache/nginx/", "")
            .replace("/var/log/nginx/", "")
    })
}

/// A copy that a replica has confirmed counts as a hit.
fn cache_status(response: &Response) -> String {
    header(response, "x-cache").replace("REVALIDATED", "HIT")
}

#[test]
#[ignore = "needs nginx"]
fn no_cache_gets_past_rot_that_the_front_has_cached_and_heals_it() {
    let (program, blob) = (baostream!(), data(MIB));
    program.write("file", &blob);
    program.ok(&["store", "add", "file", "--store", "s"]);
    let (server, hash) = (program.serve(&["--store", "s"]), hash(&blob));
    let front = front(&server, &server);
    for (path, stored, name, value) in [
        (format!("slices/{hash}?bytes=0-99"), "", "cache-control", "no-cache"),
        (format!("slices/{hash}?bytes=1-99"), "", "cache-control", "max-age=0, No-Cache"),
        (format!("slices/{hash}?bytes=2-99"), "", "pragma", "no-cache"),
        (format!("blobs/{hash}.obao"), ".obao", "cache-control", "no-cache"),
    ] {
        // An outboard is read in ranges, though it is cached whole.
        let range = if stored.is_empty() { "bytes=0-" } else { "bytes=0-99" };
        let ask = |origin: &str| request("GET", &format!("{origin}/{path}")).header("range", range);
        let read = |request: RequestBuilder| {
            let response = request.send().unwrap();
            (cache_status(&response), response.bytes().unwrap())
        };
        let (_, right) = read(ask(&server.origin()));
        let stored = format!("s/blobs/{hash}{stored}");
        let sound = program.read(&stored);
        program.write(&stored, flipped(&sound, 50));
        let (_, rotten) = read(ask(&front.origin));
        program.write(&stored, sound);
        assert!(rotten != right && read(ask(&front.origin)) == ("HIT".into(), rotten));
        assert!(read(ask(&front.origin).header(name, value)) == ("BYPASS".into(), right.clone()));
        eventually("it is healed", || read(ask(&front.origin)) == ("HIT".into(), right.clone()));
    }
}

#[test]
#[ignore = "needs nginx"]
fn a_download_heals_the_rot_that_it_meets_in_the_fronts_cache() {
    let (program, blob) = (baostream!(), data(100_000));
    program.write("file", &blob);
    program.ok(&["store", "add", "file", "--store", "s"]);
    let (server, hash) = (program.serve(&["--store", "s"]), hash(&blob));
    let front = front(&server, &server);
    let get = ["get", &format!("{}/blobs/{hash}", front.origin), "-o", "-"];
    program.write(format!("s/blobs/{hash}"), flipped(&blob, 50));
    program.fails(3, &get);
    program.write(format!("s/blobs/{hash}"), &blob);
    let mut messages = Vec::new();
    eventually("it is healed", || {
        let output = program.run(&get);
        assert!(output.stdout == blob);
        messages.push(String::from_utf8(output.stderr).unwrap());
        !messages[messages.len() - 1].contains("wrong data")
    });
    assert!(messages[0].contains("wrong data") && !messages[0].contains("dropped"));
}

#[test]
#[ignore = "needs nginx"]
fn the_front_logs_no_links_signature_even_when_its_replicas_are_down() {
    let (_team, server, link) = prefixes::private_playlist(&[]);
    let front = front(&server, &server);
    let link = link.replace(&server.origin(), &front.origin);
    assert_eq!([&link, &link.replace('~', "%7e")].map(|link| fetch(link).status()), [200; 2]);
    drop(server);
    assert_eq!(fetch(&link).status(), 502);
    eventually("all are logged", || front.logs().matches(" /signed~.../dirs/").count() == 3);
    assert!(!front.logs().contains(prefixes::signature(&link)));
}

#[test]
#[ignore = "needs nginx"]
fn a_cache_that_fetches_in_ranges_serves_the_empty_blob() {
    let (_program, server, _) = served(0, &[]);
    let cache = Nginx::start(|port| {
        let origin = server.origin();
        format!(
            "server {{ listen 127.0.0.1:{port}; location / {{ slice 1m;
             proxy_set_header Range $slice_range; proxy_pass {origin}; }} }}"
        )
    });
    let response = fetch(&server.url.replace(&server.origin(), &cache.origin));
    assert_eq!((response.status().as_u16(), response.content_length()), (200, Some(0)));
}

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

    let front = front(&a, &b);
    let url = front.origin.clone() + &path;
    program.write("small", data(2 * MIB));
    let small =
        json(&program.ok(&["push", "small", &front.origin, "--token-file", "token", "--json"]));
    let slice = |bytes| {
        fetch(&format!("{}/slices/{}?bytes={bytes}", front.origin, small["hash"].as_str().unwrap()))
    };
    let cached = ["0-9", "0-9", "5000-"]
        .map(slice)
        .map(|response| (cache_status(&response), response.bytes().unwrap().len()));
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

#[test]
#[ignore = "needs minio"]
fn a_stream_from_a_bucket_reserves_what_is_read_ahead_for_it() {
    let (program, s3, blob) = (baostream!(), S3::start(), data(20 * MIB));
    program.write("file", &blob);
    let bucket = s3.make_bucket("media");
    let command = |args: &[&str]| {
        let mut command = program.command(args);
        command.envs(s3.env()).env("BAOSTREAM_STORE", &bucket);
        command
    };
    assert!(command(&["store", "add", "file"]).output().unwrap().status.success());
    let mut server = Running::start(&mut command(&["serve", "--listen", "0"]));
    server.url += &format!("blobs/{}", hash(&blob));
    let _paused = limits::downloading(&server);
    assert_eq!(limits::reserved(&server), 3 * MIB + (288 << 10));
}

#[test]
#[ignore = "needs minio"]
fn a_server_says_when_its_bucket_keeps_what_is_deleted() {
    let (program, s3) = (baostream!(), S3::start());
    program.write("token", "w");
    for (name, keeps_versions) in [("plain", false), ("versions", true)] {
        let bucket = s3.make_bucket(name);
        if keeps_versions {
            s3.keep_versions(name);
        }
        let args = ["serve", "--listen", "0", "--store", &bucket, "--write-token-file", "token"];
        let server = Running::start(program.command(&args).envs(s3.env()));
        let url = format!("{}/blobs/{}", server.origin(), hash(b""));
        for (method, status) in [("PUT", 201), ("DELETE", 204)] {
            assert_eq!(request(method, &url).bearer_auth("w").send().unwrap().status(), status);
        }
        eventually("it is logged", || server.log().contains("method=DELETE"));
        assert_eq!(server.log().contains("noncurrent versions"), keeps_versions);
    }
}

/// systemd itself is not run. This does what the unit and its drop-ins ask of it.
#[test]
fn the_unit_with_its_drop_ins_serves_private_https_from_its_credentials() {
    let unit = [
        include_str!("../../deploy/baostream.service"),
        include_str!("../../deploy/baostream.service.d/private.conf"),
        include_str!("../../deploy/baostream.service.d/tls.conf"),
    ];
    let unit = unit.concat();
    let settings =
        |name| unit.lines().filter_map(move |line| line.strip_prefix(name)?.strip_prefix('='));
    assert!(!unit.contains("%d"), "systemd 249 lacks this specifier");
    assert!(settings("AmbientCapabilities").eq(["CAP_NET_BIND_SERVICE"]));
    assert!(settings("CapabilityBoundingSet").eq(["CAP_NET_BIND_SERVICE"]));
    assert_eq!(settings("PrivateUsers").count(), 0);

    let (program, tls) =
        (baostream!(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    program.write("etc/baostream/chain.pem", tls.cert.pem());
    program.write("etc/baostream/key.pem", tls.signing_key.serialize_pem());
    program.write("etc/baostream/write.token", "w");
    program.write("etc/baostream/read.token", "r");
    for (name, path) in settings("LoadCredential").filter_map(|value| value.split_once(":/")) {
        program.write(format!("credentials/{name}"), program.read(path));
    }
    std::fs::remove_dir_all(program.path("etc")).unwrap();
    let variables = settings("Environment").filter_map(|value| value.split_once('='));
    let variables = variables.map(|(name, value)| {
        (name, value.replace("/run/credentials/%n", "credentials").replace("%S", "state"))
    });
    let server = Running::start(program.command(&["serve", "--listen", "0"]).envs(variables));
    let certificate = reqwest::Certificate::from_der(tls.cert.der()).unwrap();
    let client = Client::builder().no_proxy().tls_certs_only([certificate]).build().unwrap();
    let url = format!("{}/blobs/{}", server.origin(), hash(b""));
    let requests =
        [client.put(&url).bearer_auth("w"), client.get(&url), client.get(&url).bearer_auth("r")];
    assert!(url.starts_with("https://"));
    assert_eq!(requests.map(|request| request.send().unwrap().status().as_u16()), [201, 401, 200]);
}
