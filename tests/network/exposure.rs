//! What a server gives away: only what is kept, named in this run, or opened by a link.

use crate::feeds::{with_keys, words};
use crate::team::{TOKENS, Team, as_user, status};
use crate::*;
use baostream_harness::{hash, s3::S3};
use std::sync::Arc;

/// The hashes in a server's index.
fn listed(server: &Running) -> Vec<String> {
    let index =
        request("GET", &format!("{}/", server.origin())).header("accept", "application/json");
    let index = json(&index.send().unwrap().bytes().unwrap());
    let blobs = index["blobs"].as_array().unwrap().iter();
    blobs.map(|blob| blob["hash"].as_str().unwrap().to_owned()).collect()
}

/// Whether a blob is served, on which every route must agree.
#[track_caller]
fn serves(server: &Running, content: &[u8]) -> bool {
    let (origin, hash) = (server.origin(), hash(content));
    let batch = request("POST", &format!("{origin}/batch/get")).body(format!("{hash}\n"));
    let is_served = batch.send().unwrap().bytes().unwrap().ends_with(content);
    for route in
        ["blobs/HASH", "blobs/HASH/a", "blobs/HASH.obao", "slices/HASH", ".well-known/rasl/HASH"]
    {
        let url = format!("{origin}/{}", route.replace("HASH", &hash.to_hex()));
        assert_eq!(fetch(&url).status(), if is_served { 200 } else { 404 }, "{route}");
    }
    is_served
}

fn in_a_bucket(test: fn(Team)) {
    let s3 = S3::start();
    test(Team::in_bucket(&s3));
}

#[test]
fn what_nothing_keeps_is_neither_listed_nor_served() {
    unkept(Team::on_disk());
}

#[test]
#[ignore = "needs minio"]
fn what_nothing_keeps_in_a_bucket_is_neither_listed_nor_served() {
    in_a_bucket(unkept);
}

fn unkept(team: Team) {
    let [writer, reader] = [(); 2].map(|()| team.serve(&[]));
    let [own, large, shared] = [10, 100_000, 20].map(data);
    for (path, bytes) in
        [("v1/own", &own), ("v1/large", &large), ("v1/s", &shared), ("v2/s", &shared)]
    {
        team.program.write(path, bytes);
    }
    let urls = ["v1", "v2"].map(|path| team.push("ann", path, &writer.url));
    let served = || [&own, &large, &shared].map(|bytes| serves(&reader, bytes));
    assert_eq!((served(), listed(&reader).len()), ([true; 3], 5));
    assert_eq!(status(as_user("ann", "DELETE", &urls[0])), 204);
    assert_eq!((served(), listed(&reader).len()), ([false, false, true], 2));
    let page = request("GET", &reader.url).header("accept", "text/html").send().unwrap();
    assert!(!page.text().unwrap().contains(&hash(&large).to_string()));

    // A directory that has lost its name keeps its files no more, though it is still there.
    let second = urls[1].split('/').nth(4).unwrap();
    team.store(&["name", "www", second]);
    assert_eq!(status(as_user("ann", "DELETE", &urls[1])), 204);
    assert_eq!(served(), [false, false, true]);
    team.store(&["name", "--delete", "www"]);
    assert_eq!((served(), listed(&reader).len()), ([false; 3], 0));
    assert_eq!(fetch(&format!("{}dirs/{second}/s", reader.url)).status(), 404);

    // A later push still finds them, and sends only the directory.
    let pushed = team.program.ok(&["push", "v1", &writer.url, "--token-file", "ann", "--json"]);
    assert_eq!((json(&pushed)["sent"].as_u64(), served()), (Some(1), [true; 3]));
}

#[test]
fn an_edge_does_not_serve_what_nothing_keeps_in_its_store() {
    let (program, origin, _) = served(10, &[]);
    program.write("tree/secret", "secret");
    program.ok(&words("store add tree --name tree --store s"));
    program.ok(&words("store rm tree --store s"));
    let edge = program.serve(&["--store", "s", "--upstream", &origin.origin()]);
    assert!(!serves(&edge, b"secret") && serves(&edge, &data(10)));
}

#[test]
fn verify_fails_for_a_member_that_is_only_partly_there() {
    let program = baostream!();
    program.write("tree/file", data(20 * MIB));
    let origin = program.serve(&["tree"]);
    program.write("listing", fetch(&origin.url).bytes().unwrap());
    let edge = program.serve(&["--store", "s", "--upstream", &origin.origin()]);
    let member = hash(&data(20 * MIB)).to_hex();
    fetch_range(&format!("{}blobs/{member}", edge.url), "-10").bytes().unwrap();
    eventually("it is cached", || program.text(&words("store ls --store s")).contains("partial"));
    program.ok(&words("store add listing --store s"));
    program.fails(3, &words("store verify --store s"));
}

#[test]
fn a_feeds_earlier_state_is_readable_until_the_feed_is_removed() {
    earlier_states(Team::on_disk());
}

#[test]
#[ignore = "needs minio"]
fn a_feeds_earlier_state_in_a_bucket_is_readable_until_the_feed_is_removed() {
    in_a_bucket(earlier_states);
}

fn earlier_states(mut team: Team) {
    team.program = with_keys(team.program);
    let server = team.serve(&[]);
    for content in ["first state", "second state"] {
        team.program.write("app/file", content);
        let push = format!("push app {} --token-file ann --feed app --identity key", server.url);
        team.program.ok(&words(&push));
        let url = team.push("ann", "app", &server.url);
        assert_eq!(status(as_user("ann", "DELETE", &url)), 204);
    }
    assert!(serves(&server, b"first state") && serves(&server, b"second state"));
    assert_eq!(listed(&server).len(), 2);

    // The name that keeps the present state goes only with the feed.
    for line in ["store rm feeds/app", "store name --delete feeds/app"] {
        let output = team.command(&words(line)).output().unwrap();
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains("DELETE")
        );
    }
    assert_eq!(status(as_user("root", "DELETE", &format!("{}names/feeds/app", server.url))), 409);
    assert_eq!(status(as_user("root", "DELETE", &format!("{}feeds/app", server.url))), 204);
    assert!(!serves(&server, b"first state") && !serves(&server, b"second state"));
}

#[test]
fn a_path_is_served_only_by_a_run_that_names_it() {
    let program = baostream!();
    for name in ["a.pdf", "b.mp4", "folder/c", "added/d"] {
        program.write(name, name);
    }
    program.ok(&words("store add --in-place added --store s"));
    let served = |line: &str| {
        let server = program.serve(&words(line));
        let names = ["a.pdf", "b.mp4", "folder/c", "added/d"];
        (names.map(|name| serves(&server, name.as_bytes())), listed(&server).len())
    };
    assert_eq!(served("a.pdf folder --store s"), ([true, false, true, true], 5));
    assert_eq!(served("b.mp4 --store s"), ([false, true, false, true], 3));
    assert_eq!(served("--store s"), ([false, false, false, true], 2));
}

#[test]
#[ignore = "needs sqlite3"]
fn a_path_that_an_earlier_release_may_have_served_waits_to_be_added_again() {
    let program = baostream!();
    program.write("a.pdf", "a.pdf");
    program.write("folder/c", "folder/c");
    let add = words("store add --in-place a.pdf folder --store s");
    program.ok(&add);
    // Without this table, the rows are those that `serve` used to leave.
    let as_before = "DROP TABLE holds; PRAGMA user_version = 1";
    let mut sqlite = program.other("sqlite3", &["s/baostream.db", as_before]);
    assert!(sqlite.status().unwrap().success());
    let server = program.serve(&["--store", "s"]);
    assert!(!serves(&server, b"a.pdf") && !serves(&server, b"folder/c"));
    eventually("they are named", || server.log().matches("store add --in-place").count() == 2);
    assert_eq!(program.ok(&["store", "cat", &hash(b"a.pdf").to_hex(), "--store", "s"]), b"a.pdf");
    program.ok(&add);
    assert!(serves(&server, b"a.pdf") && serves(&server, b"folder/c"));
}

#[test]
fn a_served_folder_may_hold_neither_the_servers_secrets_nor_its_store() {
    for (flags, pattern) in [
        ("--tokens www/tokens", "/tokens"),
        ("--tokens www/tokens --store s", "/tokens"),
        ("--store www/s", "/s"),
    ] {
        let program = baostream!();
        program.write("www/tokens", TOKENS);
        let message = program.fails(1, &words(&format!("serve www --listen 0 {flags}")));
        assert!(message.contains(&format!("--exclude {pattern}")), "{message}");
        let message = program.fails(2, &words(&format!("serve --web www --listen 0 {flags}")));
        assert!(message.contains(&format!("www{pattern}")), "{message}");
        program.serve(&words(&format!("www {flags} --exclude {pattern}")));
    }
}

#[test]
fn web_hosts_no_hidden_file_and_nothing_outside_its_folder() {
    let program = baostream!();
    for name in ["outside", "www/index.html", "www/.env", "www/.git/config", "www/sub/a b"] {
        program.write(name, name);
    }
    for (link, target) in [
        ("out", "../outside"),
        ("up", ".."),
        ("env", ".env"),
        ("in", "sub/a b"),
        ("sub/index.html", "../../outside"),
    ] {
        std::os::unix::fs::symlink(target, program.path("www").join(link)).unwrap();
    }
    let server = program.serve(&words("--store s --web www"));
    let status = |path: &str| fetch(&format!("{}web/{path}", server.url)).status();
    assert_eq!(["", "sub/a%20b", "in"].map(status), [200; 3]);
    assert_eq!(
        [".env", "%2eenv", ".git/config", "out", "up/outside", "env", "sub/"].map(status),
        [404; 7]
    );
}

#[test]
fn an_edge_with_credentials_needs_a_read_token_or_to_be_told_that_it_is_public() {
    let program = baostream!();
    program.write("token", "site-secret");
    program.write("file", "private");
    let origin = program.serve(&words("file --read-token-file token")).origin();
    let with_token = format!("--upstream {origin} --upstream-token-file token --store cache");
    let with_login = format!("--upstream {}", origin.replace("//", "//ann:ann-secret@"));
    for flags in [&with_token, &with_login] {
        let message = program.fails(2, &words(&format!("serve --listen 0 {flags}")));
        assert!(message.contains("--public") && !message.contains("-secret"), "{message}");
    }
    assert!(!program.path("cache").exists());

    let origin = program.serve(&words("file --read-token-file token"));
    let flags = format!("--upstream {} --upstream-token-file token", origin.origin());
    assert!(serves(&program.serve(&words(&format!("{flags} --public"))), b"private"));
    let edge = program.serve(&words(&format!("{flags} --read-token-file token")));
    let url = format!("{}blobs/{}", edge.url, hash(b"private"));
    assert_eq!(["nobody", "site"].map(|user| status(as_user(user, "GET", &url))), [401, 200]);
}

#[test]
fn the_library_does_not_run_a_public_edge_with_credentials() {
    let client = baostream_client::Client::builder().login("ann", "secret").build().unwrap();
    let server = baostream_server::Server::new(Arc::new(client.remote([DOWN.parse().unwrap()])));
    assert!(matches!(server.check(), Err(baostream_server::SetupError::ExposesUpstream)));
    assert!(server.public().check().is_ok());
}

#[test]
fn an_edge_does_not_start_if_it_would_send_its_token_in_the_clear() {
    let program = baostream!();
    program.write("token", "site-secret");
    // An edge asks nothing of its upstream until it is asked itself.
    let flags = "--upstream http://origin.invalid --upstream-token-file token --public";
    assert!(
        program.fails(2, &words(&format!("serve --listen 0 {flags}"))).contains("--allow-http")
    );
    program.serve(&words(&format!("{flags} --allow-http")));
}

#[test]
fn a_link_to_one_file_of_a_directory_opens_only_that() {
    let team = Team::on_disk();
    let program = &team.program;
    program.write("tokens", format!("{TOKENS}site read site-secret"));
    program.write("docs/2026/a report.pdf", data(100_000));
    program.write("docs/salaries.csv", "salaries");
    let server = team.serve(&["--prefix", "/files"]);
    let pushed = team.push("ann", "docs", &server.url);
    let directory = pushed.rsplit('/').nth(1).unwrap();
    let sign = |path: &str, flags: &[&str]| {
        let url = format!("{}dirs/{directory}/{path}", server.url);
        program.run(&[&["sign", &url, "--token-file", "site", "--expires", "1h"], flags].concat())
    };
    let signed = sign("2026/a%20report.pdf", &[]);
    let link = String::from_utf8(signed.stdout).unwrap().trim().to_owned();
    assert!(signed.stderr.is_empty() && fetch(&link).bytes().unwrap() == data(100_000));
    program.ok(&["get", &link]);
    assert!(program.read("a report.pdf") == data(100_000));
    let gateway = Running::start(&mut program.command(&["play", &link]));
    assert!(fetch(&gateway.url).bytes().unwrap() == data(100_000));
    let (base, query) = (link.split("blobs/").next().unwrap(), link.split_once('?').unwrap().1);
    for route in [
        format!("dirs/{directory}/salaries.csv"),
        format!("blobs/{directory}"),
        format!("blobs/{}", hash(b"salaries")),
    ] {
        assert!(matches!(fetch(&format!("{base}{route}?{query}")).status().as_u16(), 401 | 403));
    }

    assert_eq!(sign("2026/", &[]).status.code(), Some(2));
    let whole = sign("2026/a%20report.pdf", &["-r"]);
    assert!(String::from_utf8_lossy(&whole.stderr).contains("every file"));
    let link = String::from_utf8(whole.stdout).unwrap();
    assert_eq!(fetch(&link.trim().replace("2026/a%20report.pdf", "salaries.csv")).status(), 200);
}

#[test]
fn the_first_read_token_closes_reads_at_once_and_for_good() {
    let team = Team::on_disk();
    team.store(&["add", "ann"]);
    let server = team.serve(&[]);
    let url = format!("{}blobs/{}", server.url, hash(b"ann-secret"));
    assert_eq!(fetch(&url).status(), 200);
    for (count, tokens) in [(1, format!("{TOKENS}site read site-secret")), (2, TOKENS.into())] {
        team.program.write("tokens", tokens);
        signal("HUP", &server.child);
        eventually("it reloads", || server.log().matches("reloaded the tokens").count() == count);
        assert_eq!(fetch(&url).status(), 401);
        let response = as_user("ann", "GET", &url).send().unwrap();
        assert!(header(&response, "cache-control").starts_with("private"));
    }
}

#[test]
fn only_the_first_holder_or_an_admin_replaces_a_label_or_a_pack() {
    labels_and_packs(Team::on_disk());
}

#[test]
#[ignore = "needs minio"]
fn only_the_first_holder_or_an_admin_replaces_a_label_or_a_pack_in_a_bucket() {
    in_a_bucket(labels_and_packs);
}

fn labels_and_packs(team: Team) {
    let server = team.serve(&[]);
    // The second goes as a resumable upload.
    for len in [300_000, 9 * MIB] {
        let content =
            String::from_iter((0..len / 8).map(|line| format!("{:07}\n", line * 7 % 9973)));
        let hash = hash(content.as_bytes()).to_hex();
        let push = |user: &str, name: &str, level: &str| {
            team.program.write(name, &content);
            let line =
                format!("push {name} {} --token-file {user} --force --level {level}", server.url);
            let output = team.program.run(&words(&line));
            let label = team.store(&["ls", &hash])[0]["label"].as_str().unwrap().to_owned();
            let pack = fetch(&format!("{}blobs/{hash}.pack", server.url)).bytes().unwrap();
            (output.status.success(), label, pack)
        };
        let (_, _, first) = push("ann", "ann.txt", "1");
        assert!(push("bob", "bob.mp4", "5") == (false, "ann.txt".into(), first.clone()));
        assert!(push("bob", "bob.mp4", "1") == (true, "ann.txt".into(), first.clone()));
        let (is_done, label, second) = push("ann", "new.txt", "5");
        assert!(is_done && label == "new.txt" && second != first);
        assert!(push("root", "root.txt", "1") == (true, "root.txt".into(), first));
    }
}

#[test]
#[ignore = "needs nginx"]
fn the_front_stops_serving_what_was_deleted_or_has_become_private() {
    let team = Team::on_disk();
    let server = team.serve(&[]);
    let front = deployment::front(&server, &server);
    let [deleted, private] = ["deleted", "private"].map(|name| {
        team.program.write(name, name);
        let url = team.push("ann", name, &server.url);
        let slice = format!("{}/slices/{}", front.origin, url.split('/').nth(4).unwrap());
        eventually("it is cached", || header(&fetch(&slice), "x-cache") == "HIT");
        (url, slice)
    });
    assert_eq!(fetch(&format!("{}/feeds", front.origin)).url().path(), "/feeds");
    assert_eq!(status(as_user("ann", "DELETE", &deleted.0)), 204);
    eventually("it has gone", || fetch(&deleted.1).status() == 404);
    team.program.write("tokens", format!("{TOKENS}site read site-secret"));
    signal("HUP", &server.child);
    eventually("it is private", || {
        assert_eq!(status(as_user("ann", "GET", &private.1)), 200);
        fetch(&private.1).status() == 401
    });
}
