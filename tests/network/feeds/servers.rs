//! Feeds on our server, its replicas and an edge.

use super::*;
use crate::team::Team;
use baostream_harness::{free_port, s3::S3};
use std::io::Read;

fn team(mut team: Team) -> Team {
    team.program = with_keys(team.program);
    team
}

fn push(path: &str, origin: &str) -> String {
    format!("push {path} {origin} --feed log --identity key --token-file ann")
}

fn follow(origin: &str, output: &str) -> String {
    format!("get {origin}/feeds/log --signer key.pub --follow -o {output}")
}

fn send(method: &str, url: &str, user: &str, body: &[u8]) -> u16 {
    let request = request(method, url).bearer_auth(format!("{user}-secret")).body(body.to_vec());
    request.send().unwrap().status().as_u16()
}

/// The publisher writes to `first`, and all else goes through `second`.
fn keeps_the_rules(team: &Team, first: &str, second: &str) {
    let (program, url) = (&team.program, format!("{second}/feeds/log"));
    program.write("file", "one");
    let printed = program.text(&words(&push("file", first)));
    assert_eq!(program.ok(&["get", printed.split(' ').next().unwrap(), "-o", "-"]), b"one");
    let response = fetch(&url);
    assert!(header(&response, "cache-control").contains("no-cache"));
    assert_eq!(header(&response, "access-control-allow-origin"), "*");
    let one = response.bytes().unwrap();
    let later = |by: u64, change: fn(&mut Statement)| {
        signed_again(program, &one, |it| {
            it.sequence += by;
            change(it);
        })
    };
    let lacking = |it: &mut Statement| {
        it.content = baostream_protocol::feed::Content::File(hash(b"two"), it.content.size());
    };
    for (user, body, status) in [
        ("site", later(1, |_| {}), 401),
        ("bob", flipped(&one, 40), 422),
        ("bob", later(1, |it| it.name = "beta".parse().unwrap()), 422),
        ("bob", later(1, |it| it.expires = Some(1)), 422),
        ("bob", vec![b' '; 20_000], 413),
        ("bob", later(0, |it| it.time += 1), 409),
        ("bob", later(1, lacking), 409),
        ("bob", one.to_vec(), 200),
    ] {
        assert_eq!(send("PUT", &url, user, &body), status);
        assert_eq!(fetch(&url).bytes().unwrap(), one);
    }

    // Of writers that race, the highest stays.
    let racers = Vec::from_iter((1..=6).map(|by| later(by, |_| {})));
    std::thread::scope(|scope| {
        for (feed, origin) in racers.iter().zip([first, second].into_iter().cycle()) {
            scope.spawn(move || send("PUT", &format!("{origin}/feeds/log"), "bob", feed));
        }
    });
    assert_eq!(fetch(&url).bytes().unwrap(), racers[5]);
    assert_eq!(send("PUT", &url, "bob", &one), 409);

    // The feed alone keeps its blob.
    let blob = format!("{second}/blobs/{}", hash(b"one"));
    assert_eq!(send("DELETE", &blob, "ann", b""), 204);
    team.store(&["gc"]);
    assert_eq!(fetch(&format!("{url}/any.txt")).text().unwrap(), "one");
    assert_eq!(json(&fetch(&format!("{second}/feeds")).bytes().unwrap())["feeds"][0], "log");

    program.write("file", "two");
    let as_other = push("file", first).replace("identity key", "identity other");
    assert!(program.fails(1, &words(&as_other)).contains("belongs to another key"));
    assert_eq!(
        ["ann", "root", "root"].map(|user| send("DELETE", &url, user, b"")),
        [403, 204, 404]
    );
    team.store(&["gc"]);
    assert_eq!(fetch(&blob).status(), 404);
    program.ok(&words(&as_other));
    assert_eq!(send("PUT", &url, "bob", &later(u64::from(u32::MAX), |_| {})), 409);
    assert_eq!(send("DELETE", &url, "root", b""), 204);
}

#[cfg(unix)]
fn streams(team: &Team, first: &str, second: &str) {
    let (program, all) = (&team.program, data(5 * MIB));
    let edge = program.serve(&["--upstream", second]);
    let mut followers = [(second, "near"), (&*edge.origin(), "far")]
        .map(|(origin, name)| (Job::start(program, &follow(origin, name)), name));
    program.write("log", "");
    let mut publisher = Job::start(program, &(push("log", first) + " --follow --replace-feed"));
    let play = ["play", &format!("{second}/feeds/log"), "--signer", "key.pub", "--follow"];
    let gateway = Running::start(&mut program.command(&play));
    let mut played = None;
    for end in [10, 262_144, 300_000, all.len()] {
        let added = &all[program.read("log").len()..end];
        append(program, "log", added);
        let mut bytes = vec![0; added.len()];
        played.get_or_insert_with(|| fetch(&gateway.url)).read_exact(&mut bytes).unwrap();
        assert!(bytes == added);
        followers.iter().for_each(|(_, name)| await_same(program, name, "log"));
    }

    let feed = Feed::parse(&fetch(&format!("{second}/feeds/log")).bytes().unwrap()).unwrap();
    let data = format!("{second}/feeds/log~{}.data", feed.content().run().unwrap());
    assert!(header(&fetch_range(&data, "0-0"), "cache-control").contains("no-cache"));
    let intruder = request("PATCH", &data).bearer_auth("bob-secret").header("upload-offset", 0);
    assert_eq!(
        intruder.header("baostream-run-key", "0".repeat(32)).body("x").send().unwrap().status(),
        403
    );
    assert_eq!(fetch(&format!("{second}/feeds/log/log")).status(), 409);

    append(program, "log", b"bye");
    publisher.stop();
    assert_eq!(partial_body(played.unwrap()), (b"bye".to_vec(), true));
    for (follower, name) in &mut followers {
        follower.ends(0);
        assert!(program.read(name) == program.read("log"));
    }
    let blob = format!("{second}/blobs/{}", hash(&program.read("log")));
    assert!(fetch(&blob).bytes().unwrap() == program.read("log") && fetch(&data).status() == 404);
}

#[test]
fn a_server_takes_only_a_later_feed_of_the_same_signer() {
    let team = team(Team::on_disk());
    let (first, second) = (team.serve(&[]), team.serve(&[]));
    keeps_the_rules(&team, &first.origin(), &second.origin());
}

#[cfg(unix)]
#[test]
fn a_growing_file_reaches_followers_and_a_player_through_a_server_and_an_edge() {
    let team = team(Team::on_disk());
    let server = team.serve(&[]);
    streams(&team, &server.origin(), &server.origin());
}

#[cfg(unix)]
#[test]
#[ignore = "needs minio and nginx"]
fn replicas_on_a_bucket_share_their_feeds_behind_the_front() {
    let s3 = S3::start();
    let team = team(Team::in_bucket(&s3));
    let (first, second) = (team.serve(&[]), team.serve(&[]));
    keeps_the_rules(&team, &first.origin(), &second.origin());
    let front = crate::deployment::front(&first, &second);
    streams(&team, &front.origin, &front.origin);
    assert!(s3.keys("team").iter().all(|key| !key.contains("runs-")));
}

#[cfg(unix)]
#[test]
fn a_held_request_is_answered_by_the_next_feed_or_at_shutdown() {
    let team = team(Team::on_disk());
    let (program, mut server) = (&team.program, team.serve(&[]));
    let (origin, mut after) = (server.origin(), 0);
    let held = |after: u64, count: &str| {
        let url = format!("{origin}/feeds/log?after={after}");
        let request = std::thread::spawn(move || fetch(&url).bytes().unwrap());
        eventually("it is held", || {
            fetch(&format!("{origin}/metrics")).text().unwrap().contains(count)
        });
        request
    };
    for content in ["one", "two"] {
        let request = held(after, "in_flight 2");
        program.write("file", content);
        program.ok(&words(&push("file", &origin)));
        let feed = Feed::parse(&request.join().unwrap()).unwrap();
        assert_eq!(feed.hash(), hash(content.as_bytes()));
        after = feed.sequence();
    }
    let request = held(after, "in_flight 2");
    signal("TERM", &server.child);
    assert_eq!(Feed::parse(&request.join().unwrap()).unwrap().sequence(), after);
    assert!(server.child.wait().unwrap().success());
}

#[cfg(unix)]
#[test]
fn publisher_and_follower_ride_out_a_server_that_is_killed() {
    let team = team(Team::on_disk());
    let (program, port) = (&team.program, free_port().to_string());
    let server = team.serve(&["--listen", &port]);
    program.write("log", data(100_000));
    let mut publisher =
        Job::start(program, &(push("log", &server.origin()) + " --follow --retries 1"));
    eventually("it has the feed", || {
        fetch(&format!("{}/feeds/log", server.origin())).status() == 200
    });
    let mut follower = Job::start(program, &follow(&server.origin(), "copy --retries 1"));
    await_same(program, "copy", "log");
    drop(server);
    append(program, "log", b"meanwhile");
    eventually("both wait", || {
        publisher.stderr().contains("trying again") && follower.stderr().contains("waiting")
    });
    let _server = team.serve(&["--listen", &port]);
    await_same(program, "copy", "log");
    publisher.stop();
    follower.ends(0);
}

#[cfg(unix)]
#[test]
fn gc_frees_the_passing_states_of_a_live_folder() {
    let team = team(Team::on_disk());
    let (program, server) = (&team.program, team.serve(&[]));
    program.write("kept", "kept");
    team.push("ann", "kept", &server.origin());
    program.write("live/0", "first");
    let mut publisher = Job::start(program, &(push("live", &server.origin()) + " --follow"));
    let mut follower = Job::start(program, &follow(&server.origin(), "copy -r --delete"));
    for (index, content) in ["kept", "third", "last"].into_iter().enumerate() {
        await_same(program, &format!("copy/{index}"), &format!("live/{index}"));
        program.write(format!("live/{}", index + 1), content);
        fs::remove_file(program.path(format!("live/{index}"))).unwrap();
    }
    publisher.stop();
    follower.ends(0);
    team.store(&["gc"]);
    let is_there = |content: &str| {
        fetch(&format!("{}/blobs/{}", server.origin(), hash(content.as_bytes()))).status() == 200
    };
    assert_eq!(["first", "kept", "third", "last"].map(is_there), [false, true, false, true]);
}
