//! Feeds on a static site in a bucket.

use super::place::Place;
use super::*;
use baostream_harness::s3::S3;

fn on_a_bucket(test: impl FnOnce(&Place, &S3)) {
    let s3 = S3::start();
    let out = s3.make_bucket("public") + "/site";
    s3.make_public("public");
    let program = with_keys(baostream!());
    let publish = format!("publish PATH --out {out}");
    let url = format!("{}/public/site", s3.origin);
    test(&Place { program: &program, publish, out, url, variables: s3.env() }, &s3);
}

#[test]
#[ignore = "needs minio and curl"]
fn it_is_run_without_the_files() {
    on_a_bucket(|place, _| reissuing::is_run_without_the_files(place));
}

#[test]
#[ignore = "needs minio and curl"]
fn a_prune_keeps_all_that_is_needed() {
    on_a_bucket(|place, _| pruning::keeps_all_that_is_needed(place));
}

#[test]
#[ignore = "needs minio and curl"]
fn a_prune_is_safe_beside_a_publisher() {
    on_a_bucket(|place, _| pruning::is_safe_beside_a_publisher(place, 8));
}

#[cfg(unix)]
#[test]
#[ignore = "needs minio and curl"]
fn a_live_publisher_prunes_its_old_states() {
    on_a_bucket(|place, _| pruning::a_live_publisher_cleans_up(place));
}

#[cfg(unix)]
#[test]
#[ignore = "needs minio and curl"]
fn a_pipe_goes_on_and_leaves_no_pages() {
    on_a_bucket(|place, s3| {
        restarts::a_pipe_goes_on_after_a_pause_and_a_kill(place);
        let mut keys = s3.keys("public");
        keys.retain(|key| key.starts_with("site/feeds/"));
        assert_eq!(keys, ["site/feeds/log", "site/feeds/log~history"]);
    });
}

#[cfg(unix)]
#[test]
#[ignore = "needs minio and curl"]
fn any_range_of_a_growing_file_is_read_from_its_pages_also_through_an_edge() {
    on_a_bucket(|place, _| {
        let program = place.program;
        // Its tree has more than one page too.
        let all = data(70 * MIB + 5);
        program.write("log", &all);
        let mut publisher =
            Job::of(&mut place.command(&place.publishing("log", "--feed log --follow")));
        let feed = || Feed::parse(&fetch(&format!("{}/feeds/log", place.url)).bytes().unwrap());
        eventually("it is signed", || feed().is_ok_and(|feed| feed.hash() == hash(&all)));
        publisher.pause();
        let edge = program.serve(&["--store", "cache", "--upstream", &format!("{}/", place.url)]);
        for url in [&place.url, &edge.origin()] {
            for range in [0..1, 262_143..262_145, 500_000..3 * MIB, 69 * MIB..all.len()] {
                let line = format!(
                    "get {url}/feeds/log --signer key.pub -o - --range {}-{}",
                    range.start,
                    range.end - 1
                );
                assert!(program.ok(&words(&line)) == all[range], "{line}");
            }
        }
        assert!(
            program.ok(&words(&format!("get {}/feeds/log --signer key.pub -o -", place.url)))
                == all
        );
    });
}
