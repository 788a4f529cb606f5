//! `get -i`.

use crate::*;
use baostream_harness::{Host, Response, hash};

/// A host with plain files and no outboards.
fn plain_host() -> Host {
    Host::start(|request| match request.path() {
        "/data/a" => Response::file(request, b"one"),
        "/data/sub/b%20%23c" => Response::file(request, b"two"),
        "/data/large" => Response::file(request, &data(2 * MIB)),
        _ => Response::new(404, ""),
    })
}

#[test]
fn the_names_of_b3sum_are_fetched_from_below_each_base() {
    let (program, host) = (baostream!(), plain_host());
    let [one, two, large] = [hash(b"one"), hash(b"two"), hash(&data(2 * MIB))];
    program
        .write("sums", format!("{one}  a\r\n{two}  ./sub/b #c\r\n{large}  large\r\n{one}  twin"));
    let [empty, full] = ["none/", "data"].map(|path| format!("{}/{path}", host.origin()));
    let get = ["get", "-i", "sums", &empty, &full, "-o", "out", "--json"];
    assert_eq!(json(&program.ok(&get))["files"]["fetched"], 3);
    assert_eq!([program.read("out/twin"), program.read("out/sub/b #c")], [b"one", b"two"]);
    assert!(program.read("out/large") == data(2 * MIB));

    let requests = host.requests().len();
    assert_eq!(json(&program.ok(&get))["files"]["unchanged"], 4);
    assert_eq!(host.requests().len(), requests);
}

#[test]
fn each_url_has_its_mirrors_and_only_the_first_origin_gets_the_token() {
    let (program, first, second) = (baostream!(), plain_host(), plain_host());
    let (a, b, [one, two]) = (first.origin(), second.origin(), [hash(b"one"), hash(b"two")]);
    let list = format!(
        "{a}/x#blake3={one} {a}/data/a\n{b}/data/sub/b%20%23c#blake3={two}\n{b}/data/a#blake3={}\n",
        hash(b"six")
    );
    program.write("list", list);
    program.write("token", "secret");
    let error = program.fails(3, &["get", "-i", "list", "--token-file", "token"]);
    assert!(error.contains("\"a\": ") && !program.path("a").exists(), "{error}");
    assert_eq!([program.read("x"), program.read("b #c")], [b"one", b"two"]);
    let has_token =
        |request: &baostream_harness::Request| request.header("authorization").is_some();
    assert!(first.requests().iter().all(has_token) && !second.requests().iter().any(has_token));
}

#[test]
fn a_list_replaces_and_deletes_only_where_it_was_told_to() {
    let (program, host) = (baostream!(), plain_host());
    let base = format!("{}/data/", host.origin());
    program.write("a", "mine");
    program.write("sums", format!("{}  a\n", hash(b"one")));
    assert!(program.fails(1, &["get", "-i", "sums", &base]).contains("--force"));
    program.fails(2, &["get", "-i", "sums", &base, "--delete"]);
    let as_in_rsync = ["get", "-ni", "sums", &base, "-o", ".", "--delete"];
    assert!(program.fails(2, &as_in_rsync).contains("--dry-run"));
    program.write("hostile", format!("{}  ../a\n", hash(b"one")));
    assert!(program.fails(2, &["get", "-i", "hostile", &base, "-o", "out"]).contains("line 1"));
    assert_eq!(program.read("a"), b"mine");
    program.ok(&["get", "-i", "sums", &base, "--force"]);
    assert_eq!(program.read("a"), b"one");
    assert!(program.fails(2, &["get", &base, "--delete"]).contains("--recursive"));
}
