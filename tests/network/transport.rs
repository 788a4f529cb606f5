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
fn a_server_that_shows_an_authoritys_certificate_is_explained() {
    let (program, key) = (baostream!(), rcgen::KeyPair::generate().unwrap());
    let mut certificate = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    certificate.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    program.write("cert.pem", certificate.self_signed(&key).unwrap().pem());
    program.write("key.pem", key.serialize_pem());
    let server = program.serve(&["cert.pem", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    let args = ["get", &server.url, "--cacert", "cert.pem", "-o", "-", "--retries", "0"];
    // Other systems have verifiers of their own.
    let cause = if cfg!(target_os = "linux") { "CA:FALSE" } else { "failed" };
    assert!(program.fails(4, &args).contains(cause));
}
