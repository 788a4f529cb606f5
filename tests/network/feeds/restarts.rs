//! Live publishers that are stopped, killed, or lose their source.

use super::place::Place;
use super::*;
use baostream_harness::Nginx;

const SIGN: &str = "--out site --feed log --identity key";

fn follow(url: &str, rest: &str) -> String {
    format!("get {url}/feeds/log --signer key.pub --follow {rest}")
}

/// The first part is longer than several pages.
pub fn a_pipe_goes_on_after_a_pause_and_a_kill(place: &Place) {
    let mut follower = Job::start(place.program, &follow(&place.url, "-o -"));
    let mut all = Vec::new();
    for (part, signal_name) in
        [(data(MIB + 100), "TERM"), (b"two".into(), "KILL"), (b"three".into(), "TERM")]
    {
        let mut publisher =
            Job::of(&mut place.command(&place.publishing("-", "--feed log --follow")));
        publisher.send(&part);
        all.extend(part);
        eventually("the follower has it", || follower.stdout() == all);
        signal(signal_name, &publisher.child);
        // A service's manager stops the pipe's writer at the same time.
        drop(publisher.child.stdin.take());
        publisher.child.wait().unwrap();
    }
    assert!(follower.child.try_wait().unwrap().is_none());
    place.run(0, &format!("feed end log --out {} --identity key", place.out));
    follower.ends(0);
    assert!(follower.stdout() == all);
    assert!(
        place.program.ok(&["get", &format!("{}/blobs/{}", place.url, hash(&all)), "-o", "-"])
            == all
    );
}

#[test]
fn a_pipe_goes_on_on_a_site() {
    let program = with_keys(baostream!());
    let host = host(&program, "site");
    a_pipe_goes_on_after_a_pause_and_a_kill(&Place::in_a_folder(&program, &host));
}

#[test]
fn a_pipe_goes_on_on_a_server() {
    let program = with_keys(baostream!());
    let (place, _server) = Place::on_a_server(&program);
    a_pipe_goes_on_after_a_pause_and_a_kill(&place);
}

#[test]
fn a_pipe_is_not_appended_to_bytes_that_the_host_has_changed() {
    let program = with_keys(baostream!());
    let publish = format!("publish - {SIGN} --follow");
    let mut publisher = Job::start(&program, &publish);
    publisher.send(b"one");
    eventually("it is signed", || {
        feed_in(&program, "site/feeds/log").is_some_and(|it| it.hash() == hash(b"one"))
    });
    publisher.pause();
    let mut files = files_under(&program.path("site/feeds")).into_iter();
    fs::write(files.find(|path| path.extension().is_some_and(|it| it == "data")).unwrap(), "own")
        .unwrap();
    let output = program.pipe(&words(&publish), b"two");
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("damaged") && !output.status.success()
    );
    assert!(program.pipe(&words(&format!("{publish} --replace-feed")), b"two").status.success());
    assert_eq!(feed_in(&program, "site/feeds/log").unwrap().hash(), hash(b"two"));
}

#[test]
fn a_file_and_a_folder_go_on_after_a_pause() {
    let program = with_keys(baostream!());
    let host = host(&program, "site");
    program.write("live/file", "");
    for (path, rest, copy) in
        [("live/file", "-o copy", "copy"), ("live", "-r -o copies", "copies/file")]
    {
        fs::remove_dir_all(program.path("site")).ok();
        let mut follower = Job::start(&program, &follow(&host.origin(), rest));
        for round in 0..3 {
            append(&program, "live/file", b"more");
            let mut publisher = Job::start(&program, &format!("publish {path} {SIGN} --follow"));
            await_same(&program, copy, "live/file");
            if round < 2 { publisher.pause() } else { publisher.stop() }
        }
        follower.ends(0);
    }
}

#[test]
fn a_renamed_log_is_read_to_its_end_and_its_followers_finish() {
    let program = with_keys(baostream!());
    let host = host(&program, "site");
    program.write("log", "one\n");
    let mut publisher = Job::start(&program, &format!("publish log {SIGN} --follow"));
    let mut follower = Job::start(&program, &follow(&host.origin(), "-o copy"));
    await_same(&program, "copy", "log");
    signal("STOP", &publisher.child);
    append(&program, "log", b"two\n");
    fs::rename(program.path("log"), program.path("log.1")).unwrap();
    program.write("log", "of the next file\n");
    signal("CONT", &publisher.child);
    append(&program, "log.1", b"three\n");
    assert!(publisher.ends(1).contains("tail -F"));
    follower.ends(0);
    assert_eq!(program.read("copy"), b"one\ntwo\nthree\n");
}

#[test]
fn a_live_folder_that_is_removed_and_made_again_goes_on() {
    let program = with_keys(baostream!());
    let host = host(&program, "site");
    program.write("live/file", "one");
    let mut publisher = Job::start(&program, &format!("publish live {SIGN} --follow"));
    let mut follower = Job::start(&program, &follow(&host.origin(), "-r -o copy"));
    await_same(&program, "copy/file", "live/file");
    fs::remove_dir_all(program.path("live")).unwrap();
    eventually("it waits", || publisher.stderr().contains("waiting for the folder"));
    program.write("live/file", "two");
    await_same(&program, "copy/file", "live/file");
    publisher.stop();
    follower.ends(0);
}

#[test]
fn a_live_publisher_stops_once_its_feed_is_ended() {
    let program = with_keys(baostream!());
    program.write("live/file", "one");
    let mut publisher = Job::start(&program, &format!("publish live {SIGN} --follow"));
    eventually("it is signed", || feed_in(&program, "site/feeds/log").is_some());
    program.ok(&words("feed end log --out site --identity key"));
    program.write("live/file", "two");
    assert!(publisher.ends(1).contains("changed by another command"));
    assert!(feed_in(&program, "site/feeds/log").unwrap().is_final());
}

#[test]
#[ignore = "needs nginx"]
fn a_growing_file_is_pushed_through_a_proxy_that_limits_bodies() {
    let program = with_keys(baostream!());
    program.write("token", "secret");
    let server = program.serve(&words("--store store --write-token-file token"));
    let proxy = Nginx::start(|port| {
        let upstream = server.origin();
        format!(
            "server {{ listen 127.0.0.1:{port}; client_max_body_size 600k; location / {{ proxy_pass {upstream}; }} }}"
        )
    });
    program.write("log", data(9 * MIB));
    let push =
        format!("push log {} --feed log --identity key --token-file token --follow", proxy.origin);
    let mut publisher = Job::start(&program, &push);
    let mut follower = Job::start(&program, &follow(&proxy.origin, "-o copy"));
    await_same(&program, "copy", "log");
    publisher.stop();
    follower.ends(0);
}
