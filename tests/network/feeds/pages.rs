//! Feeds on the server's pages.

use super::*;
use crate::pages::{between, link_before, names, rows, run_command, visit};
use crate::team::{Team, as_user, status};
use baostream_protocol::feed::Date;

/// A server with a player, and a team that has keys.
fn serving() -> (Team, Running) {
    let mut team = Team::on_disk();
    team.program = with_keys(team.program);
    team.program.write("player/index.html", "");
    let server = team.serve(&["--web", "player"]);
    (team, server)
}

fn push(path: &str, feed: &str, server: &Running) -> String {
    format!("push {path} {} --feed {feed} --identity key --token-file ann", server.url)
}

fn feed_at(url: &str) -> Feed {
    Feed::parse(&fetch(url).bytes().unwrap()).unwrap()
}

/// The `url` and the `hash` that the first button to play gives the player.
fn played(page: &str) -> Vec<String> {
    let link = reqwest::Url::parse(&link_before(page, "aria-label=\"Play ")).unwrap();
    link.query_pairs().map(|(_, value)| value.into_owned()).collect()
}

#[cfg(unix)]
#[test]
fn a_feeds_page_has_its_signer_times_files_history_and_command() {
    let (team, server) = serving();
    let program = &team.program;
    let mut printed = String::new();
    for release in ["v1", "v2"] {
        program.write(format!("{release}/sub/film.mp4"), release);
        printed = program.text(&words(&(push(release, "stable", &server) + " --expires 30d")));
    }
    let url = format!("{}feeds/stable", server.url);
    let own = format!("{url}/");
    let feed = feed_at(&url);
    assert_eq!(visit(printed.split(' ').next().unwrap()).url().path(), "/feeds/stable/");
    assert_eq!(header(&fetch(&url), "vary"), "accept");
    assert_eq!(fetch(&own).status(), 404, "a program gets no page");
    assert_eq!(visit(&format!("{}feeds/other/", server.url)).status(), 404);
    assert_eq!(names(&server.url), ["stable", "v1", "v2"]);
    assert_eq!(link_before(&server.url, "<bdi>stable"), own);

    let page = visit(&own).text().unwrap();
    let facts = between(&page, "<dl", "</dl>")[0];
    let codes = [feed.hash().to_string(), feed.signer().to_string()];
    assert_eq!(between(facts, "<code>", "</code>"), codes);
    let times = [feed.time(), feed.expires().unwrap()].map(|time| Date(time).to_string());
    assert_eq!(between(facts, "datetime=\"", "\""), times);
    assert!(!page.contains(">ann<"), "any origin can read this page");
    run_command(program, &page);
    assert_eq!(program.read("stable/sub/film.mp4"), b"v2");

    // The files follow the feed, and the releases stay what they were.
    assert_eq!(names(&own), ["sub", "v2", "v1"]);
    let sub = link_before(&own, "<bdi>sub");
    assert_eq!(link_before(&sub, "<bdi>film.mp4"), format!("{own}sub/film.mp4"));
    assert_eq!(link_before(&sub, "rel=\"up\""), own);
    assert_eq!(played(&sub), ["../feeds/stable/sub/film.mp4", &codes[1]]);
    run_command(program, &rows(&sub)[0]);
    assert_eq!(program.read("film.mp4"), b"v2");
    let first = link_before(&own, "<bdi>v1");
    assert_eq!(fetch(&format!("{first}sub/film.mp4")).text().unwrap(), "v1");
    assert!(rows(&own)[1].contains("Current") && !rows(&own)[2].contains("Current"));
    assert_eq!(names(&format!("{}?q={url}", server.url)), ["stable"]);
    assert_eq!(names(&format!("{}?q={sub}", server.url)), ["stable/sub"]);
}

#[test]
fn a_growing_feed_is_listed_and_its_player_and_command_follow_it() {
    let (team, server) = serving();
    team.program.write("camera.webm", "frames");
    let publisher = Job::start(&team.program, &(push("camera.webm", "tv", &server) + " --follow"));
    eventually("the feed is there", || !publisher.stdout().is_empty());
    let signer = feed_at(&format!("{}feeds/tv", server.url)).signer().to_string();
    assert_eq!(names(&server.url), ["tv"]);
    for url in [server.url.clone(), format!("{}feeds/tv/", server.url)] {
        assert_eq!(played(&url), ["../feeds/tv/", &signer]);
        let page = visit(&url).text().unwrap();
        let command = format!("baostream get --follow '{}feeds/tv#signer={signer}'", server.url);
        assert!(page.contains(">Growing<") && page.contains(&command), "{page}");
    }

    drop(publisher);
    let program = &team.program;
    let silent = signed_again(program, &program.read("s/feeds/tv"), |it| it.time -= 100);
    program.write("s/feeds/tv", silent);
    let page = visit(&format!("{}feeds/tv/", server.url)).text().unwrap();
    assert!(page.contains(">Paused<") && !page.contains(">Growing<"), "{page}");
}

#[test]
fn an_expired_feed_says_so_and_what_its_signer_wrote_stays_text() {
    let (team, server) = serving();
    let program = &team.program;
    program.write("film.mp4", "film");
    program.ok(&words(&push("film.mp4", "old", &server)));
    let expired = signed_again(program, &program.read("s/feeds/old"), |it| {
        it.file = "<img src=x>'.mp4".into();
        it.time = DAY;
        it.expires = Some(2 * DAY);
    });
    program.write("s/feeds/old", expired);
    assert!(rows(&server.url)[0].contains(">Expired<"));
    assert!(!rows(&server.url)[0].contains("Play"));
    let own = format!("{}feeds/old/", server.url);
    let page = visit(&own).text().unwrap();
    assert!(
        page.contains("This feed expired at <time datetime=\"1970-01-03T00:00:00Z\""),
        "{page}"
    );
    assert!(!page.contains("<img") && !visit(&server.url).text().unwrap().contains("<img"));
    assert_eq!(fetch(&link_before(&own, "<bdi>&lt;img")).text().unwrap(), "film");
}

#[test]
fn a_long_history_has_pages_and_marks_what_is_removed_forged_or_anothers() {
    let (team, server) = serving();
    let program = &team.program;
    program.write("file", "one");
    let removed = team.push("ann", "file", &server.url);
    assert_eq!(status(as_user("ann", "DELETE", &removed)), 204);
    program.write("file", "two");
    program.ok(&words(&push("file", "log", &server)));
    let feed = program.read("s/feeds/log");
    let release = |key, number: usize| {
        signed_with(program, key, &feed, |it| {
            it.file = format!("r{number}");
            it.content = baostream_protocol::feed::Content::File(hash(b"one"), it.content.size());
        })
    };
    let forged = String::from_utf8(release("key", 1)).unwrap().replacen("r1", "r9", 1);
    let mut history = [release("other", 0), forged.into()].concat();
    history.extend((2..21).flat_map(|number| release("key", number)));
    program.write("s/feeds/log~history", [history, feed].concat());

    let own = format!("{}feeds/log/", server.url);
    assert_eq!(names(&own).len(), 20);
    assert_eq!(names(&own)[..2], ["file", "r20"]);
    let older = link_before(&own, "rel=\"next\"");
    assert_eq!(names(&older), ["r0"]);
    let row = &rows(&older)[0];
    assert!(
        row.contains("Other signer") && row.contains("Removed") && !row.contains("href"),
        "{row}"
    );
    assert!(visit(&older).text().unwrap().contains("not rightly signed: 1."));
}
