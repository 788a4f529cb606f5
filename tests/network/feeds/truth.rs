//! What a publisher does not sign: a release that is empty, and bytes that are no longer there.

use super::*;
use std::os::unix::fs::FileExt;

const SIGN: &str = "--out site --feed f --identity key";

#[track_caller]
fn await_signed(program: &Program, path: &str) {
    let hash = hash_of(program, path);
    eventually("it is signed", || {
        feed_in(program, "site/feeds/f").is_some_and(|feed| feed.hash().to_string() == hash)
    });
}

#[test]
fn an_empty_release_is_signed_only_if_that_is_meant() {
    let program = with_keys(baostream!());
    program.write("token", "a-token");
    let server = program.serve(&words("--store store --write-token-file token"));
    let push = format!("{} --feed f --identity key --token-file token --replace-feed", server.url);
    program.write("app/a", "a");
    fs::create_dir_all(program.path("bare/lost+found")).unwrap();
    program.write("kept/.gitkeep", "");
    program.write("app.tar", "");
    for (command, rest, feed) in [("publish", SIGN, "site"), ("push", &push, "store")] {
        program.ok(&words(&format!("{command} app {rest}")));
        let feed = format!("{feed}/feeds/f");
        let before = program.read(&feed);
        for path in ["bare", "kept", "app.tar", "app --exclude *"] {
            let message = program.fails(1, &words(&format!("{command} {path} {rest}")));
            assert!(message.contains("--allow-empty"), "{message}");
        }
        assert_eq!(program.read(&feed), before);
        program.ok(&words(&format!("{command} bare {rest} --allow-empty")));
        assert_eq!(feed_in(&program, &feed).unwrap().hash().to_string(), hash_of(&program, "bare"));
    }
}

#[test]
fn a_live_publisher_waits_while_its_folder_is_empty() {
    let program = with_keys(baostream!());
    fs::create_dir(program.path("live")).unwrap();
    let publish = format!("publish live {SIGN} --follow");
    let mut publisher = Job::start(&program, &publish);
    let waits = |job: &Job| job.stderr().matches("waiting for the folder").count();
    eventually("it waits", || waits(&publisher) == 1);
    assert!(feed_in(&program, "site/feeds/f").is_none());
    program.write("a", "a");
    fs::rename(program.path("a"), program.path("live/a")).unwrap();
    await_signed(&program, "live");
    let full = hash_of(&program, "live");
    fs::remove_file(program.path("live/a")).unwrap();
    eventually("it waits again", || waits(&publisher) == 2);
    publisher.stop();
    let last = feed_in(&program, "site/feeds/f").unwrap();
    assert!(last.is_final() && last.hash().to_string() == full);

    let mut publisher = Job::start(&program, &publish);
    eventually("it waits", || waits(&publisher) == 1);
    signal("INT", &publisher.child);
    assert!(publisher.ends(1).contains("--allow-empty"));
    assert_eq!(feed_in(&program, "site/feeds/f").unwrap().sequence(), last.sequence());
}

#[test]
fn a_growing_file_whose_header_is_patched_ends_with_its_true_hash_and_followers_fail() {
    let program = with_keys(baostream!());
    program.write("movie", data(100_000));
    let host = host(&program, "site");
    let get = format!("get {}/feeds/f --signer key.pub", host.origin());
    let mut publisher = Job::start(&program, &format!("publish movie {SIGN} --follow"));
    let mut follower = Job::start(&program, &format!("{get} --follow -o copy"));
    await_same(&program, "copy", "movie");
    let movie = fs::File::options().write(true).open(program.path("movie")).unwrap();
    movie.write_all_at(b"size", 40).unwrap();
    publisher.stop();
    assert!(publisher.stdout().starts_with(hash_of(&program, "movie").as_bytes()));
    follower.ends(3);
    assert!(program.ok(&words(&format!("{get} -o -"))) == program.read("movie"));
}

/// Only the first write to a page of a mapping changes the file's times.
#[test]
#[ignore = "needs python3"]
fn a_live_folder_that_is_written_through_a_mapping_ends_with_its_true_hash() {
    let program = with_keys(baostream!());
    program.write("live/data", vec![0; 4096]);
    let script = "import mmap, sys
file = open('live/data', 'r+b')
mapped = mmap.mmap(file.fileno(), 0)
for line in sys.stdin:
    mapped[0] = int(line)";
    let mut writer = Job::of(&mut program.other("python3", &["-c", script]));
    let mut write = |byte: u8| {
        writeln!(writer.child.stdin.as_mut().unwrap(), "{byte}").unwrap();
        eventually("it is written", || program.read("live/data")[0] == byte);
    };
    write(1);
    let mut publisher = Job::start(&program, &format!("publish live {SIGN} --follow"));
    await_signed(&program, "live");
    write(2);
    publisher.stop();
    let last = feed_in(&program, "site/feeds/f").unwrap();
    assert!(last.is_final() && last.hash().to_string() == hash_of(&program, "live"));
}
