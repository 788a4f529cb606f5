//! `store pull --all` as a replica that a server can start from.

use crate::feeds::{Job, with_keys, words};
use crate::team::{Team, as_user, status};
use crate::*;
use baostream_harness::{hash, s3::S3};

/// All that a server says of its blobs, names and feeds.
fn lists(server: &Running) -> Vec<serde_json::Value> {
    let list = |route| {
        let request = request("GET", &format!("{}{route}", server.url));
        json(&request.header("accept", "application/json").send().unwrap().bytes().unwrap())
    };
    let mut lists = Vec::from(["?limit=1000", "names", "feeds"].map(list));
    for feed in lists[2]["feeds"].as_array().unwrap().clone() {
        for ending in ["", "~history"] {
            let url = format!("{}feeds/{}{ending}", server.url, feed.as_str().unwrap());
            let response = fetch(&url);
            lists.push(response.error_for_status().ok().map(|it| it.text().unwrap()).into());
        }
    }
    lists
}

fn source() -> Team {
    let mut source = Team::on_disk();
    source.program = with_keys(source.program);
    source
}

fn push(source: &Team, server: &Running, content: &str, flags: &str) -> String {
    source.program.write("file", content);
    let line = format!("push file {} --token-file {flags}", server.origin());
    source.program.ok(&words(&line));
    format!("{}blobs/{}", server.url, hash(content.as_bytes()))
}

fn follows_its_source(copy: &Team) {
    let source = source();
    let program = &source.program;
    let server = source.serve(&[]);
    let pull = || copy.store(&["pull", &server.origin(), "--all"]).remove(0);
    let shared = push(&source, &server, "shared", "ann");
    push(&source, &server, "shared", "bob");
    let first = push(&source, &server, "first", "ann --name n");
    let dropped = push(&source, &server, "dropped", "bob --name gone");
    for release in ["1.0", "1.1"] {
        push(&source, &server, release, "ann --feed stable --identity key");
    }
    push(&source, &server, "ended", "ann --feed old --identity other");
    program.write("tree/member", "member");
    let tree = source.push("ann", "tree", &server.origin());
    source.store(&["add", "key.pub", "--name", "key"]);
    let mirror = copy.serve(&[]);
    pull();
    assert_eq!(lists(&mirror), lists(&server));

    push(&source, &server, "second", "ann --name n");
    push(&source, &server, "shared", "bob");
    push(&source, &server, "1.2", "ann --feed stable --identity key");
    let names = format!("{}names/gone", server.url);
    let feed = format!("{}feeds/old", server.url);
    for (user, url) in [
        ("ann", &shared),
        ("ann", &first),
        ("bob", &names),
        ("bob", &dropped),
        ("ann", &tree),
        ("root", &feed),
    ] {
        assert_eq!(status(as_user(user, "DELETE", url)), 204);
    }
    // It knows its source at another URL too.
    let done = copy
        .store(&["pull", &server.origin().replace("127.0.0.1", "localhost"), "--all"])
        .remove(0);
    let [ended, gone] = ["ended", "dropped"].map(|it| hash(it.as_bytes()).to_string());
    assert_eq!(done["dropped"], serde_json::json!({"feeds/old": ended, "gone": gone}));
    copy.store(&["gc"]);
    assert_eq!(lists(&mirror), lists(&server));
    for content in ["first", "dropped", "member"] {
        let hash = hash(content.as_bytes()).to_string();
        assert_eq!(fetch(&format!("{}blobs/{hash}", mirror.url)).status(), 404);
        assert_eq!(
            copy.command(&["store", "cat", &hash]).output().unwrap().stdout,
            content.as_bytes()
        );
    }
    assert_eq!(status(as_user("bob", "DELETE", &format!("{}names/n", mirror.url))), 403);

    // What comes back is served again, and the rest goes only when it is removed here.
    push(&source, &server, "first", "bob");
    assert_eq!(pull()["fetched"], 0);
    assert_eq!(lists(&mirror), lists(&server));
    assert_eq!(copy.store(&["rm", "--withdrawn", "--older-than", "1h"])[0]["bytes"], 0);
    assert_eq!(copy.store(&["rm", "--withdrawn"])[0]["blobs"].as_array().unwrap().len(), 3);
    assert_eq!(lists(&mirror), lists(&server));
}

#[test]
fn a_replica_has_every_name_feed_and_holder_and_keeps_what_was_deleted() {
    follows_its_source(&Team::on_disk());
}

#[test]
#[ignore = "needs minio"]
fn a_bucket_is_a_replica_too() {
    follows_its_source(&Team::in_bucket(&S3::start()));
}

#[test]
fn what_was_made_in_a_replica_is_left_alone() {
    let source = source();
    let copy = Team::on_disk();
    let server = source.serve(&[]);
    let pull = ["store", "pull", &server.origin(), "--all", "--store", "s"];
    let theirs = push(&source, &server, "theirs", "ann --name n");
    push(&source, &server, "stays", "ann");
    copy.program.ok(&pull);
    copy.program.write("ours", "ours");
    copy.program.write("also", "theirs");
    copy.store(&["add", "ours", "--name", "n"]);
    copy.store(&["add", "also"]);
    push(&source, &server, "newer", "ann --name n");
    assert_eq!(status(as_user("ann", "DELETE", &theirs)), 204);
    assert!(copy.program.fails(1, &pull).contains("was set to another blob in this store"));
    assert_eq!(copy.store(&["name", "n"])[0]["hash"], hash(b"ours").to_string());
    copy.program.ok(&[&pull[..], &["--force"]].concat());
    assert_eq!(copy.store(&["name", "n"])[0]["hash"], hash(b"newer").to_string());

    // An add of its own is no copy, though the source adds the same later.
    copy.program.write("older", "older");
    copy.store(&["add", "older"]);
    source.program.write("older", "older");
    source.store(&["add", "older"]);
    copy.program.ok(&pull);
    source.store(&["rm", &hash(b"older").to_string()]);
    copy.program.ok(&pull);

    // Nor does the pull of another server take the first one's for its own.
    let other = Team::on_disk();
    let other_server = other.serve(&[]);
    let pull = ["store", "pull", &other_server.origin(), "--all", "--store", "s"];
    assert!(copy.program.fails(1, &pull).contains("--add-source"));
    copy.program.ok(&[&pull[..], &["--add-source"]].concat());
    assert!(copy.store(&["ls"]).iter().all(|entry| entry["kept"] == "added"));
    assert_eq!(copy.store(&["ls"]).len(), 5);
}

#[test]
fn a_source_that_was_set_up_anew_empties_no_replica() {
    let source = source();
    let copy = Team::on_disk();
    let server = source.serve(&[]);
    let pull = ["store", "pull", &server.origin(), "--all", "--store", "s"];
    push(&source, &server, "one", "ann --name n");
    copy.program.ok(&pull);
    source.store(&["rm", "n"]);
    source.store(&["rm", &hash(b"one").to_string()]);
    assert!(copy.program.fails(1, &pull).contains("--allow-mass-delete"));
    assert_eq!(copy.store(&["name"]).len(), 1);
    copy.program.ok(&[&pull[..], &["--allow-mass-delete"]].concat());
    assert_eq!(copy.store(&["ls"])[0]["kept"], "withdrawn");

    ["a", "b"].iter().for_each(|it| _ = push(&source, &server, it, &format!("ann --name {it}")));
    copy.program.ok(&pull);
    ["a", "b"].iter().for_each(|name| _ = source.store(&["rm", name]));
    push(&source, &server, "new", "bob --name new");
    assert!(copy.program.fails(1, &pull).contains("--allow-mass-delete"));
}

#[test]
fn a_growing_file_is_copied_as_far_as_it_has_come() {
    let source = source();
    let copy = Team::on_disk();
    let program = &source.program;
    let server = source.serve(&[]);
    let mirror = copy.serve(&[]);
    let log = data(3 * MIB);
    program.write("log", &log[..100_000]);
    let push =
        format!("push log {} --feed log --identity key --follow --token-file ann", server.url);
    let _publisher = Job::start(program, &push);
    let read = |server: &Running| {
        let get = format!("get {}feeds/log --signer key.pub -o - --retries 0", server.url);
        program.run(&words(&get)).stdout
    };
    for range in [100_000..100_000, 100_000..3 * MIB] {
        let mut file = std::fs::File::options().append(true).open(program.path("log")).unwrap();
        std::io::Write::write_all(&mut file, &log[range.clone()]).unwrap();
        eventually("the server has it", || read(&server).len() == range.end);
        copy.store(&["pull", &server.origin(), "--all"]);
        eventually("the replica has it", || read(&mirror) == log[..range.end]);
    }
}

#[test]
fn a_second_pull_asks_only_for_the_lists() {
    let source = source();
    let copy = Team::on_disk();
    (0..300).for_each(|number| source.program.write(format!("many/{number}"), number.to_string()));
    let paths = Vec::from_iter((0..300).map(|number| format!("many/{number}")));
    source.store(&[vec!["add"], paths.iter().map(String::as_str).collect()].concat());
    let server = source.serve(&[]);
    let requests = || {
        copy.store(&["pull", &server.origin(), "--all"]);
        let marker = format!("/{}", fastrand::u64(..));
        fetch(&(server.origin() + &marker));
        eventually("all is logged", || server.log().contains(&marker));
        server.log().lines().count()
    };
    let before = requests();
    assert_eq!(requests() - before, 4);
}
