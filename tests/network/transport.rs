//! Redirects, credentials, proxies, waits and TLS.

use crate::*;
use baostream_harness::{Host, Response, hash};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[test]
fn credentials_stay_with_the_first_origin_and_an_expired_redirect_is_renewed() {
    let (program, blob) = (baostream!(), data(2 * MIB));
    // It redirects to itself, and every third signed URL has expired.
    let storage =
        Host::bending(&blob, |request, honest| match request.target.split_once("?ticket=") {
            None => Response::new(307, "")
                .header("location", format!("{}?ticket={}", request.path(), request.number)),
            Some((_, ticket)) if ticket.parse::<u32>().unwrap() % 3 == 1 => Response::new(403, ""),
            Some(_) => honest(request),
        });
    let target = storage.origin();
    let front = Host::start(move |request| {
        Response::new(302, "").header("location", format!("{target}{}", request.path()))
    });
    let second = Host::honest(&blob);
    program.write("token", "\u{feff}s3cret\r\n");
    let (url, hash) = (format!("{}?key=s3cret", front.url()), hash(&blob).to_hex());
    for mirrors in [&[][..], &[&*second.url()]] {
        let args = [
            &[
                "get",
                &url,
                "--hash",
                &hash,
                "--token-file",
                "token",
                "-H",
                "X-Key: s3cret",
                "-o",
                "-",
            ],
            mirrors,
        ]
        .concat();
        let output = program.run(&args);
        assert!(
            output.stdout == blob && !String::from_utf8_lossy(&output.stderr).contains("s3cret")
        );
    }
    for request in front.requests() {
        assert_eq!(
            [request.header("authorization"), request.header("x-key")],
            [Some("Bearer s3cret"), Some("s3cret")]
        );
        assert!(request.target.ends_with("?key=s3cret"));
    }
    assert!(!format!("{:?}{:?}", storage.requests(), second.requests()).contains("s3cret"));
}

#[test]
fn a_login_in_the_url_follows_a_redirect_within_its_origin_only() {
    let (program, blob) = (baostream!(), data(100_000));
    let other = Host::honest(&blob);
    let elsewhere = other.origin();
    let host = Host::bending(&blob, move |request, honest| {
        let own = format!("http://{}", request.header("host").unwrap());
        let redirect = |url| Response::new(302, "").header("location", url);
        match request.path().split_at(5) {
            // That is `user:w@rd`.
            _ if request.header("authorization") != Some("Basic dXNlcjp3QHJk") => {
                Response::new(401, "")
            }
            ("/here", name) => redirect(format!("{own}{name}")),
            ("/away", name) => redirect(format!("{elsewhere}{name}")),
            _ => honest(request),
        }
    });
    for way in ["here", "away"] {
        let url = format!("{}/{way}/file.bin", host.origin().replace("//", "//user:w%40rd@"));
        let output = program.run(&["get", &url, "--hash", &hash(&blob).to_hex(), "-o", "-", "-v"]);
        let log = String::from_utf8_lossy(&output.stderr);
        assert!(output.stdout == blob && !log.contains("w%40rd"), "{log}");
    }
    assert!(other.requests().iter().all(|request| request.header("authorization").is_none()));
}

#[test]
#[ignore = "needs nginx and openssl"]
fn a_certificate_of_x509_version_1_works_where_any_is_accepted() {
    let (program, blob) = (baostream!(), data(100_000));
    program.write("file", &blob);
    for line in [
        "req -new -newkey rsa:2048 -nodes -keyout key.pem -subj /CN=old -out request.pem",
        "x509 -req -in request.pem -key key.pem -out cert.pem",
    ] {
        let made = program.other("openssl", &Vec::from_iter(line.split(' '))).output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
    let root = program.path("");
    for version in ["TLSv1.2", "TLSv1.3"] {
        let nginx = baostream_harness::Nginx::start(|port| {
            format!(
                "server {{ listen 127.0.0.1:{port} ssl; ssl_protocols {version}; root {root:?};
                 ssl_certificate {:?}; ssl_certificate_key {:?}; }}",
                root.join("cert.pem"),
                root.join("key.pem"),
            )
        });
        let url = format!("{}/file#blake3={}", nginx.origin.replace("http", "https"), hash(&blob));
        let get = ["get", &url, "-o", "-", "--retries", "0"];
        assert!(program.ok(&[&get[..], &["-k"]].concat()) == blob);
        let error = program.fails(4, &get);
        assert!(error.contains("-k") && !error.contains("Unsupported"), "{error}");
    }
}

#[test]
fn a_busy_mirror_is_tried_again_unless_it_asks_for_too_long() {
    let (program, blob) = (baostream!(), data(100_000));
    let busy_for = |wait: &'static str| {
        let refusals = AtomicUsize::new(0);
        Host::bending(&blob, move |request, honest| match refusals.fetch_add(1, SeqCst) {
            0 | 2 => Response::new(503, "").header("retry-after", wait),
            _ => honest(request),
        })
    };
    let (brief, long, hash) =
        (busy_for("0"), busy_for("Fri, 01 Jan 2100 00:00:00 GMT"), hash(&blob).to_hex());
    assert!(program.ok(&["get", &brief.url(), "--hash", &hash, "-o", "-"]) == blob);
    assert!(program.fails(4, &["get", &long.url(), "--hash", &hash]).contains("503"));
    assert_eq!(long.requests().len(), 1);
}

#[test]
fn the_proxy_variables_are_obeyed() {
    let (program, blob) = (baostream!(), data(100_000));
    let proxy = Host::honest(&blob);
    let url = format!("http://127.0.0.1:1/file.bin#blake3={}", hash(&blob));
    let output = program
        .command(&["get", &url, "-o", "-", "--limit-rate", "1G"])
        .env("http_proxy", proxy.origin())
        .output();
    assert!(output.unwrap().stdout == blob);
    assert_eq!(proxy.requests()[0].target, "http://127.0.0.1:1/file.bin.obao");
}

#[test]
fn tls_needs_a_trusted_certificate_and_speaks_http_2() {
    let (program, blob) = (baostream!(), data(MIB));
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    program.write("cert.pem", identity.cert.pem().replace('\n', "\r\n"));
    program.write("key.pem", identity.signing_key.serialize_pem());
    program.write("file", &blob);
    let server = program.serve(&["file", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    assert!(program.ok(&["get", &server.url, "--cacert", "cert.pem", "-o", "-"]) == blob);
    assert!(
        program
            .fails(4, &["get", &server.url, "-o", "-", "--retries", "0"])
            .contains("certificate")
    );

    let trusted = reqwest::Certificate::from_der(identity.cert.der()).unwrap();
    let response = Client::builder()
        .no_proxy()
        .tls_certs_only([trusted])
        .build()
        .unwrap()
        .get(&server.url)
        .send()
        .unwrap();
    assert_eq!(response.version(), reqwest::Version::HTTP_2);
    assert!(response.bytes().unwrap() == blob);
    let swapped =
        ["serve", "file", "--listen", "0", "--tls-cert", "key.pem", "--tls-key", "cert.pem"];
    assert!(program.fails(1, &swapped).contains("no PEM certificate"));
}

#[test]
fn a_servers_own_certificate_is_accepted_as_that_very_one() {
    let (program, key) = (baostream!(), rcgen::KeyPair::generate().unwrap());
    // As `openssl req -x509` makes them: an authority's, with no host name.
    for name in ["cert.pem", "other.pem"] {
        let mut certificate = rcgen::CertificateParams::default();
        certificate.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        certificate.distinguished_name.push(rcgen::DnType::CommonName, name);
        program.write(name, certificate.self_signed(&key).unwrap().pem());
    }
    program.write("key.pem", key.serialize_pem());
    let server = program.serve(&["cert.pem", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    let get = ["get", &server.url, "-o", "-", "--retries", "0"];
    for trust in [&["--cacert", "cert.pem"][..], &["-k"]] {
        assert_eq!(program.ok(&[&get, trust].concat()), program.read("cert.pem"));
    }
    assert!(
        program.fails(4, &[&get[..], &["--cacert", "other.pem"]].concat()).contains("--cacert")
    );
}

#[test]
fn a_certificate_for_another_name_gets_no_advice_to_trust_it() {
    let (program, key) = (baostream!(), rcgen::KeyPair::generate().unwrap());
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "authority");
    program.write("authority.pem", authority.self_signed(&key).unwrap().pem());
    let certificate = rcgen::CertificateParams::new(["other.example".to_owned()]).unwrap();
    let certificate = certificate.signed_by(&key, &rcgen::Issuer::new(authority, &key)).unwrap();
    program.write("cert.pem", certificate.pem());
    program.write("key.pem", key.serialize_pem());
    let server = program.serve(&["cert.pem", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    let get = ["get", &server.url, "-o", "-", "--retries", "0", "--cacert", "authority.pem"];
    let error = program.fails(4, &get);
    assert!(error.contains("other.example") && !error.contains("--cacert"), "{error}");
}

#[cfg(target_os = "linux")]
#[test]
fn plain_http_needs_no_authorities() {
    let (program, server, blob) = served(1000, &[]);
    program.write("none/empty", "");
    let mut command = program.command(&["get", &server.url, "-o", "-"]);
    command.env("SSL_CERT_FILE", "none/empty").env("SSL_CERT_DIR", "none");
    assert!(command.output().unwrap().stdout == blob);
}

#[test]
fn a_proxy_that_fails_is_named_without_its_password() {
    let (program, url) = (baostream!(), format!("{DOWN}/blobs/{}", hash(b"")));
    program.write("file", "");
    let broken = [502, 407].map(|status| Host::start(move |_| Response::new(status, "")));
    for proxy in
        [broken[0].origin(), broken[1].origin(), DOWN.into(), DOWN.replace("http", "socks5h")]
    {
        for args in [&["get", &url][..], &["push", "file", DOWN]] {
            let mut command = program.command(args);
            command
                .args(["--retries", "0", "-v"])
                .env("ALL_PROXY", proxy.replace("//", "//me:s3cret@"));
            let error = String::from_utf8(command.output().unwrap().stderr).unwrap();
            assert!(
                error.contains(&format!("the proxy {proxy}")) && !error.contains("s3cret"),
                "{error}"
            );
        }
    }
}

#[test]
fn a_socks_proxy_resolves_the_name() {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    let (program, server, blob) = served(MIB, &[]);
    let (listener, target) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), server.origin().replace("http://", ""));
    let proxy = format!("socks5h://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let (mut greeting, mut request) = ([0; 3], [0; 21]);
            near.read_exact(&mut greeting).and(near.write_all(&[5, 0])).unwrap();
            near.read_exact(&mut request).unwrap();
            assert_eq!(&request[3..19], b"\x03\x0emirror.invalid");
            near.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
            let far = TcpStream::connect(&target).unwrap();
            for (from, to) in [(&near, &far), (&far, &near)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    let url = server.url.replace(&server.origin(), "http://mirror.invalid");
    assert!(program.ok(&["get", &url, "-o", "-", "-x", &proxy]) == blob);
    assert!(
        program
            .command(&["get", &url, "-o", "-"])
            .env("ALL_PROXY", &proxy)
            .output()
            .unwrap()
            .stdout
            == blob
    );
}

#[cfg(unix)]
#[test]
fn the_player_goes_past_the_proxy() {
    let (program, server, _) = served(1000, &[]);
    let mut play = program.command(&[
        "play",
        &server.url,
        "--player",
        "sh -c 'echo $no_proxy $NO_PROXY > seen'",
    ]);
    assert!(play.env("no_proxy", "a.example").output().unwrap().status.success());
    assert_eq!(program.read("seen"), b"127.0.0.1,a.example 127.0.0.1,a.example\n");
}
