//! Where tokens and passwords may go. Hosts that are not loopback have names that cannot be
//! resolved, and are reached through a proxy on loopback.

use crate::*;
use baostream_client::{Error, Fault, Mirror};
use baostream_harness::{Host, Response, hash};

const FAR: &str = "http://files.invalid";

fn authorization(host: &Host) -> Option<String> {
    host.requests().last()?.header("authorization").map(str::to_owned)
}

fn basic(login: &[u8]) -> String {
    format!("Basic {}", data_encoding::BASE64.encode(login))
}

#[test]
fn credentials_go_to_a_far_http_url_only_with_allow_http() {
    let (program, blob) = (baostream!(), data(1000));
    program.write("token", "s3cret");
    program.write("named", "machine files.invalid login me password s3cret");
    program.write("default", "default login me password s3cret");
    let url = format!("{FAR}/file.bin#blake3={}", hash(&blob));
    let with_login = url.replace("//", "//me:s3cret@");
    for given in [
        &[&url, "--token-file", "token"][..],
        &[&url, "-u", "me:s3cret"],
        &[&url, "--netrc-file", "named"],
        &[&url, "--netrc-file", "default"],
        &[&url, "-H", "Authorization: Bearer s3cret"],
        &[&url, "-H", "Cookie: id=s3cret"],
        &[&url, "-H", "X-Api-Key: s3cret"],
        &[&with_login],
        &[&format!("{DOWN}/file.bin"), &with_login],
    ] {
        let proxy = Host::honest(&blob);
        let origin = proxy.origin();
        let args = [&["get", "-v", "-o", "-", "-x", &origin], given].concat();
        let error = program.fails(2, &args);
        assert!(error.contains(FAR) && error.contains("--allow-http"), "{error}");
        assert!(!error.contains("s3cret") && proxy.requests().is_empty(), "{error}");
        assert!(program.ok(&[&args[..], &["--allow-http"]].concat()) == blob);
    }
    let proxy = Host::honest(&blob);
    let harmless = ["-H", "Accept: */*", "-e", "http://a.invalid/"];
    program.ok(&[&["get", &url, "-o", "-", "-x", &proxy.origin()][..], &harmless].concat());
}

#[test]
fn every_command_refuses_a_token_in_the_clear() {
    let (program, proxy) = (baostream!(), Host::honest(b""));
    program.write("token", "s3cret");
    program.write("file", "content");
    program.write("list", format!("{FAR}/a#blake3={}\n", hash(b"a")));
    let url = format!("{FAR}/blobs/{}", hash(b"a"));
    for command in [
        &["ls", &url][..],
        &["play", &url],
        &["audit", &url],
        &["push", "file", FAR],
        &["store", "pull", &url],
        &["get", "-r", &url, "-o", "out"],
        &["get", "-i", "list"],
    ] {
        let output =
            program.run(&[command, &["--token-file", "token", "-x", &proxy.origin()]].concat());
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && error.contains("--allow-http"), "{command:?}: {error}");
    }
    assert!(proxy.requests().is_empty());
}

#[test]
fn a_redirect_does_not_lead_a_login_into_the_clear() {
    let (program, blob) = (baostream!(), data(1000));
    let proxy = Host::bending(&blob, |request, honest| match request.path().strip_prefix(DOWN) {
        Some(path) => Response::new(302, "").header("location", format!("{FAR}{path}")),
        None => honest(request),
    });
    program.write("netrc", "machine files.invalid login me password s3cret");
    let (url, origin) = (format!("{DOWN}/file.bin#blake3={}", hash(&blob)), proxy.origin());
    let args = ["get", &url, "-o", "-", "--netrc-file", "netrc", "-x", &origin];
    assert!(program.fails(4, &args).contains("--allow-http"));
    assert!(proxy.requests().iter().all(|request| request.target.starts_with(DOWN)));
    assert!(program.ok(&[&args[..], &["--allow-http"]].concat()) == blob);
}

#[test]
fn loopback_behind_a_far_proxy_is_not_private() {
    let client = baostream_client::Client::builder().login("me", "s3cret");
    let client = client.proxy("http://proxy.invalid:3128").build().unwrap();
    // No `no_proxy` of the machine that runs this is likely to name this address.
    let remote = client.remote(["http://127.9.8.7:1/".parse().unwrap()]);
    let refusal = remote.check_credentials().unwrap_err();
    assert!(
        matches!(&refusal, Error::Cleartext(way) if way.contains("proxy.invalid")),
        "{refusal}"
    );
}

#[test]
fn loopback_behind_a_proxy_on_loopback_is_private() {
    let client = baostream_client::Client::builder().login("me", "s3cret").proxy(DOWN);
    let remote = client.build().unwrap().remote(["http://127.9.8.7:1/".parse().unwrap()]);
    remote.check_credentials().unwrap();
}

/// An edge goes by this when it refuses to serve a private origin to anyone.
#[test]
fn each_kind_of_credential_in_a_url_counts_by_itself() {
    use baostream_blob::Source;
    let client = baostream_client::Client::builder().proxy("").build().unwrap();
    for (url, has_any) in [
        ("https://files.invalid/a", false),
        ("https://token@files.invalid/a", true),
        ("https://:s3cret@files.invalid/a", true),
        ("https://files.invalid/a?signature=1", true),
        ("s3://bucket/a", true),
    ] {
        assert_eq!(
            client.remote([Mirror::from_user(url).unwrap()]).uses_credentials(),
            has_any,
            "{url}"
        );
    }
}

#[tokio::test]
async fn the_library_sends_no_login_in_the_clear_unasked() {
    let proxy = Host::honest(b"a");
    let builder =
        || baostream_client::Client::builder().login("me", "s3cret").proxy(proxy.origin());
    let mirrors = [format!("{FAR}/file.bin").parse().unwrap()];
    let remote = builder().build().unwrap().remote(mirrors.clone());
    let error = remote.blob(hash(b"a")).await.unwrap_err();
    assert_eq!(error.report().unwrap().faults[0].1, Fault::Cleartext(FAR.into()));
    assert!(proxy.requests().is_empty());
    builder().allow_http().build().unwrap().remote(mirrors).blob(hash(b"a")).await.unwrap();
    assert_eq!(authorization(&proxy), Some(basic(b"me:s3cret")));
}

/// Files, with the login that curl sends to 127.0.0.1.
const NETRCS: &[(&[u8], Option<&[u8]>)] = &[
    (b"machine a login b password c\n\n# default login me password x\n", None),
    (b"#machine 127.0.0.1 login me password x\n", None),
    (
        b"machine 127.0.0.1 # mine\n  # login old\n  login me password x # password y\n",
        Some(b"me:x"),
    ),
    (b"machine 127.0.0.1 login CORP\\ann password a\\b#c'\n", Some(b"CORP\\ann:a\\b#c'")),
    (b"machine 127.0.0.1 login \"a b\" password \"c\\\"\\\\ \\td\"\n", Some(b"a b:c\"\\ \td")),
    (
        b"macdef init\nmachine 127.0.0.1 login no password no\n\ndefault login me password x\n",
        Some(b"me:x"),
    ),
    (b"MACHINE 127.0.0.1\r\n\tPassword x\r\n\tport 80\r\n\tLOGIN me\r\n", Some(b"me:x")),
    (b"machine 127.0.0.1 login a password b\nmachine 127.0.0.1 login c password d\n", Some(b"a:b")),
    (b"machine 127.0.0.1 login me account it password caf\xe9\n", Some(b"me:caf\xe9")),
    (b"machine 127.0.0.1 login me\n", Some(b"me:")),
];

#[test]
fn a_netrc_file_gives_the_login_that_it_means() {
    let (program, host) = (baostream!(), Host::honest(b"a"));
    let get = |url: &str, netrc: &[u8]| {
        program.write("netrc", netrc);
        program.ok(&["get", url, "--hash", &hash(b"a").to_hex(), "--netrc-file=netrc", "-o", "-"]);
        authorization(&host)
    };
    for (netrc, login) in NETRCS {
        assert_eq!(get(&host.url(), netrc), login.map(basic), "{}", netrc.escape_ascii());
    }
    let two = b"machine 127.0.0.1 login a password b\nmachine 127.0.0.1 login c password #d\n";
    assert_eq!(get(&host.url().replace("//", "//c@"), two), Some(basic(b"c:#d")));
}

#[test]
fn a_netrc_login_does_not_go_to_http_when_the_first_url_has_tls() {
    let program = baostream!();
    let host = Host::honest(b"a");
    program.write("netrc", "machine 127.0.0.1 login me password x");
    for (first, login) in
        [(DOWN.into(), Some(basic(b"me:x"))), (DOWN.replace("http", "https"), None)]
    {
        let first = format!("{first}/file.bin#blake3={}", hash(b"a"));
        program.ok(&["get", &first, &host.url(), "--netrc-file=netrc", "-o", "-"]);
        assert_eq!(authorization(&host), login, "{first}");
    }
}

#[test]
#[ignore = "needs curl"]
fn curl_reads_those_netrc_files_alike() {
    let (program, host) = (baostream!(), Host::honest(b"a"));
    for (netrc, login) in NETRCS {
        program.write("netrc", netrc);
        let mut curl = program.other("curl", &["-qsSf", "--netrc-file", "netrc", &host.url()]);
        assert!(curl.output().unwrap().status.success());
        assert_eq!(authorization(&host), login.map(basic), "{}", netrc.escape_ascii());
    }
}

/// Environments, and whether curl goes past the proxy to 127.0.0.1 in each.
#[cfg(unix)]
const NO_PROXIES: &[(&[(&str, &str)], bool)] = &[
    (&[("NO_PROXY", "*")], true),
    (&[("no_proxy", "*")], true),
    (&[("NO_PROXY", ""), ("no_proxy", "127.0.0.1")], true),
    (&[("NO_PROXY", "127.0.0.1"), ("no_proxy", "")], true),
    (&[("NO_PROXY", "a.invalid"), ("no_proxy", "b.invalid, 127.0.0.0/8")], true),
    (&[("NO_PROXY", "127.0.0.1"), ("no_proxy", "a.invalid")], false),
    (&[("NO_PROXY", "")], false),
];

#[cfg(unix)]
fn check_no_proxy(command: impl Fn(&Program, &str) -> std::process::Command) {
    for (variables, goes_past) in NO_PROXIES {
        for is_flag in [false, true] {
            let (program, host, proxy) = (baostream!(), Host::honest(b"a"), Host::honest(b"a"));
            let mut command = command(&program, &format!("{}#blake3={}", host.url(), hash(b"a")));
            if is_flag {
                command.args(["-x", &proxy.origin()]);
            } else {
                command.env("http_proxy", proxy.origin());
            }
            assert_eq!(command.envs(variables.iter().copied()).output().unwrap().stdout, b"a");
            assert_eq!(proxy.requests().is_empty(), *goes_past, "{variables:?}");
        }
    }
}

#[cfg(unix)]
#[test]
fn no_proxy_spares_addresses_and_an_empty_one_is_not_set() {
    check_no_proxy(|program, url| program.command(&["get", url, "-o", "-"]));
}

#[cfg(unix)]
#[test]
#[ignore = "needs curl"]
fn curl_reads_no_proxy_alike() {
    check_no_proxy(|program, url| program.other("curl", &["-qsSf", url]));
}

#[test]
fn a_malformed_proxy_is_not_passed_by() {
    let (program, host) = (baostream!(), Host::honest(b"a"));
    let mut get = program.command(&["get", &host.url(), "--hash", &hash(b"a").to_hex()]);
    let output = get.env("http_proxy", "htp://me:s3cret@127.0.0.1:1").output().unwrap();
    assert!(output.status.code() == Some(2) && host.requests().is_empty());
    assert!(!String::from_utf8_lossy(&output.stderr).contains("s3cret"));
}

#[test]
fn a_secret_in_the_wrong_place_is_not_repeated() {
    let program = baostream!();
    let key = "-----BEGIN OPENSSH PRIVATE KEY-----\ns3cret\n-----END OPENSSH PRIVATE KEY-----";
    let feed = format!("{DOWN}/feeds/a");
    for given in [
        &["--signer", key][..],
        &[&format!("--signer={key}")],
        &["--token-file", "s3cret"],
        &["--token=s3cret"],
        &["-H", "Authorization Bearer s3cret"],
        &["-H", "Authorization:", "Bearer", "s3cret"],
        &["-x", "htp://me:s3cret@127.0.0.1:1"],
    ] {
        let output = program.run(&[&["get", "-v", &feed], given].concat());
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && !error.contains("s3cret"), "{given:?}: {error}");
    }
}
