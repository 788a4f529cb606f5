//! How long uploads are kept, and how much each uploader may keep.

use crate::feeds::{Job, with_keys, words};
use crate::team::{Team, as_user, status};
use crate::*;
use baostream_harness::hash;
use std::time::{Duration, SystemTime};

#[test]
fn uploads_go_after_a_time_unless_a_name_or_a_feed_keeps_them() {
    let mut team = Team::on_disk();
    team.program = with_keys(team.program);
    let program = &team.program;
    let contents = ["added", "named", "signed", "plain", "tree/member", "admins"];
    contents.iter().for_each(|name| program.write(name, name));
    team.store(&["add", "added"]);
    let server = team.serve(&["--write-token-file", "site"]);
    let origin = server.origin();
    for rest in [
        "named --name n --token-file ann",
        "signed --feed f --identity key --token-file ann",
        "plain --token-file ann",
        "tree --token-file bob",
        "admins --token-file site",
    ] {
        let (path, flags) = rest.split_once(' ').unwrap();
        program.ok(&words(&format!("push {path} {origin} {flags}")));
    }
    drop(server);

    let server = team.serve(&["--keep-for", "1s"]);
    eventually("the uploads are gone", || team.store(&["ls", "--all"]).len() == 3);
    for name in &contents[..3] {
        assert_eq!(fetch(&format!("{}blobs/{}", server.url, hash(name.as_bytes()))).status(), 200);
    }
    assert!(program.fails(2, &["serve", "--store", "s", "--keep-for", "30d"]).contains("--tokens"));
    program.fails(2, &["serve", "--store", "s", "--tokens", "tokens", "--keep-for", "30"]);
}

#[test]
fn a_quota_holds_each_writer_in_every_way_of_uploading() {
    let team = Team::on_disk();
    let program = &team.program;
    let mut server = team.serve(&["--uploader-quota", "10M"]);
    let refused = |server: &Running, path: &str| {
        let output = program.run(&["push", path, &server.origin(), "--token-file", "ann"]);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.contains("the quota is"), "{message}");
    };
    program.write("large", data(9 * MIB));
    program.write("other", data(9 * MIB + 1));
    program.write("middle", data(2 * MIB));
    (0..3).for_each(|number| program.write(format!("tree/{number}"), data(700_000 + number)));

    let large = team.push("ann", "large", &server.origin());
    team.push("ann", "large", &server.origin());
    for _restart in 0..2 {
        ["other", "middle", "tree"].iter().for_each(|path| refused(&server, path));
        server = team.serve(&["--uploader-quota", "10M"]);
    }
    let large = format!("{}{}", server.origin(), &large[large.find("/blobs").unwrap()..]);
    assert_eq!(status(as_user("ann", "DELETE", &large)), 204);
    team.push("ann", "tree", &server.origin());
    refused(&server, "other");
    (0..5).for_each(|number| program.write(format!("wide/{number}"), data(2 * MIB + number)));
    let before = team.store(&["ls", "--all"]);
    refused(&server, "wide");
    assert_eq!(team.store(&["ls", "--all"]), before, "no part of it is left to fill the quota");
    team.push("bob", "other", &server.origin());
    for path in ["large", "middle"] {
        team.push("root", path, &server.origin());
    }

    refused(&server, "large");
    team.push("ann", "tree", &server.origin());
    let name = format!(r#"{{"hash": "{}"}}"#, hash(&data(9 * MIB)));
    assert_eq!(status(as_user("ann", "PUT", &format!("{}names/n", server.url)).body(name)), 507);

    // Files that wait for a directory which never comes count too.
    let member = |len| {
        let request = as_user("ann", "POST", &format!("{}blobs", server.url));
        status(request.header("upload-metadata", "member").body(data(len)))
    };
    assert_eq!([member(6 * MIB), member(MIB), member(MIB + 1)], [201, 201, 507]);
    let endless = reqwest::blocking::Body::new(&b"no length"[..]);
    assert_eq!(status(as_user("ann", "POST", &format!("{}blobs", server.url)).body(endless)), 411);
}

#[test]
fn a_growing_file_is_counted_and_an_abandoned_run_expires() {
    let mut team = Team::on_disk();
    team.program = with_keys(team.program);
    let program = &team.program;
    let server = team.serve(&[]);
    program.write("log", data(5000));
    let push =
        format!("push log {} --feed log --identity key --follow --token-file ann", server.url);
    let publisher = Job::start(program, &push);
    let total = |key: &str| team.store(&["du"]).pop().unwrap()[key].as_u64().unwrap();
    eventually("the run is named", || {
        total("growing") == 5000 && program.path("s/feeds/log").exists()
    });
    drop(publisher);

    let abandoned = format!("s/feeds/other~{}.data", "0".repeat(32));
    program.write(&abandoned, data(300));
    assert_eq!(team.store(&["gc"])[0]["bytes"], 0);
    for file in files_under(&program.path("s/feeds")) {
        let long_ago = SystemTime::now() - Duration::from_hours(48);
        std::fs::File::open(file).unwrap().set_modified(long_ago).unwrap();
    }
    assert_eq!([total("growing"), total("unkept")], [5000, 300]);
    assert_eq!(team.store(&["gc"])[0]["bytes"], 300);
    assert!(!program.path(abandoned).exists() && total("total") == 5000);
}
