//! `get --sums`, lists of checksums, and Metalinks.

use crate::checksums::sha256;
use crate::*;
use baostream_harness::{Host, Response, hash};
use sha2::{Digest, Sha256, Sha512};

/// A host with these files and no outboards.
fn host(files: &[(&str, &[u8])]) -> Host {
    let files =
        Vec::from_iter(files.iter().map(|(path, bytes)| (format!("/{path}"), bytes.to_vec())));
    Host::start(move |request| match files.iter().find(|(path, _)| path == request.path()) {
        Some((_, bytes)) => Response::file(request, bytes),
        None => Response::new(404, ""),
    })
}

fn metalink(files: &[(&str, &[u8], &[String])]) -> String {
    let mut text = String::from("<metalink xmlns='urn:ietf:params:xml:ns:metalink'>");
    for (name, bytes, urls) in files {
        let size = bytes.len();
        text += &format!(
            "<file name='{name}'><size>{size}</size><hash type='sha-256'>{}</hash>",
            sha256(bytes)
        );
        text += &format!("<pieces length='{PIECE}' type='sha-256'>");
        text.extend(bytes.chunks(PIECE).map(|piece| format!("<hash>{}</hash>", sha256(piece))));
        text += "</pieces>";
        text.extend(urls.iter().map(|url| format!("<url>{url}</url>")));
        text += "</file>";
    }
    text + "</metalink>"
}

type Sum = fn(&[u8]) -> Vec<u8>;

const PIECE: usize = 256 << 10;

#[test]
fn sums_takes_the_line_with_the_urls_name_from_a_file_a_pipe_or_a_url() {
    let program = baostream!();
    let sums = format!("{}  other\n{} *os.iso\n", sha256(b"other"), sha256(b"abc"));
    let host = host(&[("os.iso", b"abc"), ("other", b"changed"), ("SHA256SUMS", sums.as_bytes())]);
    let [file, list, other, new] =
        ["os.iso", "SHA256SUMS", "other", "new"].map(|it| format!("{}/{it}", host.origin()));
    program.write("sums", &sums);
    assert_eq!(program.ok(&["get", &file, "--sums", &list, "-o", "-"]), b"abc");
    assert_eq!(
        program.pipe(&["get", &file, "--sums", "-", "-o", "-"], sums.as_bytes()).stdout,
        b"abc"
    );
    assert_eq!(
        program.text(&["get", &file, "--sums", "sums"]),
        format!("{}  os.iso\n", hash(b"abc"))
    );
    program.fails(3, &["get", &other, "--sums", "sums"]);
    assert!(program.fails(2, &["get", &new, "--sums", "sums"]).contains("no line for \"new\""));
    let error = program.fails(4, &["get", &file, "--sums", &new]);
    assert!(error.contains("the list") && error.contains("404"), "{error}");
    program.fails(1, &["get", &file, "--sums", "sums", "-o", "sums"]);
    assert_eq!(program.read("sums"), sums.as_bytes());
}

#[test]
fn a_list_is_not_believed_where_others_could_have_changed_it() {
    let program = baostream!();
    // It stands in for the hosts beyond this machine, so that no request can leave.
    let proxy = Host::start(|_| Response::new(200, format!("{}  a\n", sha256(b"abc"))));
    let leading =
        Host::start(|_| Response::new(302, "").header("location", "http://far.invalid/sums"));
    let file = format!("{}/a", leading.origin());
    for (list, flags) in [
        ("http://far.invalid/sums", &[][..]),
        ("http://far.invalid/sums", &["--allow-http"]),
        ("https://far.invalid/sums", &["-k"]),
        (&leading.url(), &[]),
    ] {
        let mut command = program.command(&["get", &file, "--sums", list, "-x", &proxy.origin()]);
        let output = command.args(flags).env("no_proxy", "127.0.0.1").output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && error.contains("far.invalid"), "{error}");
    }
    assert!(proxy.requests().is_empty());
}

#[test]
fn a_list_of_any_checksums_is_fetched_and_then_found_unchanged() {
    let large = data(2 * MIB);
    let files: [(&str, &[u8]); 4] =
        [("a", b"one"), ("d/large", &large), ("d/twin", b"one"), ("empty", b"")];
    let host = host(&files);
    let digests: [(&str, Sum); 5] = [
        ("SHA256SUMS", |bytes| Sha256::digest(bytes).to_vec()),
        ("SHA512SUMS", |bytes| Sha512::digest(bytes).to_vec()),
        ("B2SUMS", |bytes| blake2b_simd::blake2b(bytes).as_bytes().into()),
        ("B3SUMS", |bytes| hash(bytes).as_bytes().into()),
        ("sums", |bytes| Sha256::digest(bytes).to_vec()),
    ];
    for (name, digest) in digests {
        let program = baostream!();
        let line = |(path, bytes): &(&str, &[u8])| {
            format!("{}  {path}\n", data_encoding::HEXLOWER.encode(&digest(bytes)))
        };
        program.write(name, String::from_iter(files.iter().map(line)));
        let get = ["get", "-i", name, &host.origin(), "--json"];
        program.ok(&get);
        for (path, bytes) in files {
            assert!(program.read(path) == bytes, "{name}: {path}");
        }
        let requests = host.requests().len();
        assert_eq!(json(&program.ok(&get))["files"]["unchanged"], 4, "{name}");
        assert_eq!(host.requests().len(), requests, "{name}");

        program.write("d/large", "edited");
        assert!(program.fails(1, &get).contains("--force"), "{name}");
        program.ok(&[&get[..], &["--force"]].concat());
        assert!(program.read("d/large") == large, "{name}");
    }
}

#[test]
fn a_file_of_a_list_that_does_not_match_fails_alone() {
    let (program, host) = (baostream!(), host(&[("a", b"one"), ("b", b"two")]));
    let origin = host.origin();
    let list =
        format!("{origin}/a#sha256={}\n{origin}/b#sha256={}\n", sha256(b"one"), sha256(b"six"));
    program.write("list", list);
    assert!(program.fails(3, &["get", "-i", "list"]).contains("\"b\": "));
    assert!(program.read("a") == b"one" && !program.path("b").exists());
}

#[test]
fn the_files_of_an_earlier_list_of_checksums_are_deleted_as_ours() {
    let names = Vec::from_iter((0..13).map(|number| number.to_string()));
    let files = Vec::from_iter(names.iter().map(|name| (name.as_str(), name.as_bytes())));
    let (program, host) = (baostream!(), host(&files));
    for listed in [&names[1..], &names[..1]] {
        let lines = listed.iter().map(|name| format!("{}  {name}\n", sha256(name.as_bytes())));
        program.write("SHA256SUMS", String::from_iter(lines));
        program.ok(&["get", "-i", "SHA256SUMS", &host.origin(), "-o", "out", "--delete"]);
        assert_eq!(files_under(&program.path("out")).len(), listed.len());
    }
}

#[test]
fn a_list_at_a_url_sends_the_token_to_no_host_that_it_names() {
    let (program, named) = (baostream!(), host(&[("a", b"one")]));
    let list = format!("{}/a#sha256={}\n", named.origin(), sha256(b"one"));
    let publisher = host(&[("list", list.as_bytes())]);
    program.write("token", "secret");
    program.ok(&["get", "-i", &format!("{}/list", publisher.origin()), "--token-file", "token"]);
    assert_eq!(program.read("a"), b"one");
    assert!(publisher.requests()[0].header("authorization").is_some());
    assert!(named.requests().iter().all(|request| request.header("authorization").is_none()));
}

#[test]
fn a_metalinks_pieces_find_a_damaged_mirror_at_once() {
    let (program, file) = (baostream!(), data(6 * MIB));
    let damaged = Host::with_files(&Vec::from_iter(file.iter().map(|byte| !byte)), None);
    let sound = [(); 2].map(|()| Host::with_files(&file, None).after(&damaged));
    program.write(
        "os.meta4",
        metalink(&[("os.iso", &file, &[&damaged, &sound[0], &sound[1]].map(Host::url))]),
    );
    let report = json(&program.ok(&["get", "os.meta4", "--json"]));
    assert!(program.read("os.iso") == file);
    let mirrors = report["mirrors"].as_array().unwrap();
    assert!(mirrors[0]["fault"].as_str().unwrap().contains("piece"), "{report}");
    assert_eq!(mirrors[0]["verified"], 0);
    assert!(mirrors[0]["received"].as_u64().unwrap() <= 2 * PIECE as u64, "{report}");
}

#[test]
fn a_metalink_may_have_several_files_but_none_outside_and_at_a_url_it_needs_trust() {
    let (program, files) = (baostream!(), host(&[("1", b"one"), ("2", b"two")]));
    let [one, two] = [1, 2].map(|name| [format!("{}/{name}", files.origin())]);
    let text = metalink(&[("a", b"one", &one), ("d/b", b"two", &two)]);
    let publisher = host(&[("all.meta4", text.as_bytes())]);
    let url = format!("{}/all.meta4", publisher.origin());
    assert!(program.fails(2, &["get", &url]).contains("--trust"));
    assert!(publisher.requests().is_empty());
    program.ok(&["get", &url, "--trust", "-o", "out"]);
    assert_eq!([program.read("out/a"), program.read("out/d/b")], [b"one", b"two"]);
    let checksum = format!("sha256:{}", sha256(text.as_bytes()));
    assert_eq!(program.ok(&["get", &url, "--checksum", &checksum, "-o", "-"]), text.as_bytes());

    program.write("up.meta4", metalink(&[("../a", b"one", &one)]));
    assert!(program.fails(2, &["get", "up.meta4", "-o", "out"]).contains("inside a folder"));
    assert!(!program.path("a").exists());
}

#[test]
fn a_failure_gives_its_cause_and_a_step_that_works() {
    let (program, host) = (baostream!(), host(&[("a", b"one")]));
    let [present, absent] = ["a", "b"].map(|name| format!("{}/{name}", host.origin()));
    let checksum = format!("sha256:{}", sha256(b"two"));
    for (url, code, cause, step) in [
        (&*absent, 4, "no mirror has the file", "check the URL"),
        (&present, 3, "no mirror has a copy that matches", "check the hash or checksum"),
        (DOWN, 4, "the download failed", "run it again"),
    ] {
        let error = program
            .fails(code, &["get", url, "--checksum", &checksum, "--retries", "0", "-o", "-"]);
        assert!(error.contains(cause) && error.contains(step), "{error}");
        assert!(!error.contains("offset 0") && !error.contains("--checksum"), "{error}");
    }
}

#[test]
fn a_long_wait_is_announced_and_a_cache_hit_is_not_called_a_download() {
    let (program, file) = (baostream!(), data(MIB));
    let host = Host::bending(&file, |request, honest| match request.number {
        0 => Response::new(503, "").header("retry-after", 1),
        _ => honest(request),
    });
    let get = ["get", &host.url(), "--hash", &hash(&file).to_hex(), "--store", "cache", "-o", "-"];
    let [first, second] = [(); 2].map(|()| String::from_utf8(program.run(&get).stderr).unwrap());
    assert!(first.contains("503; trying again in 1s") && !first.contains("already"), "{first}");
    assert_eq!(second, "baostream: 1.00 MiB of 1.00 MiB was already here\n");
}
