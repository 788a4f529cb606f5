//! What readers and publishers remember, and what they do when clocks, caches or memory fail.

use super::*;
use baostream_harness::{Relay, Response};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const SIGN: &str = "--feed stable --identity key";

fn publish(program: &Program, path: &str) -> Vec<u8> {
    program.ok(&words(&format!("publish {path} --out site {SIGN}")));
    program.read("site/feeds/stable")
}

fn get(host: &Host, rest: &str) -> String {
    format!("get {}/feeds/stable --signer key.pub {rest}", host.origin())
}

#[test]
fn a_feed_from_a_clock_that_is_a_year_ahead_is_refused_and_forgotten() {
    let program = with_keys(baostream!());
    let host = host(&program, "site");
    program.write("file", "content");
    let feed = publish(&program, "file");
    let ahead = signed_again(&program, &feed, |it| {
        it.time += 365 * DAY;
        it.sequence += 365 * DAY * 1000;
    });
    program.write("site/feeds/stable", &ahead);
    let message = program.fails(3, &words(&get(&host, "-o -")));
    assert!(message.contains("by its signer's clock, and this machine's says"), "{message}");
    program.write("site/feeds/stable", &feed);
    program.ok(&words(&get(&host, "-o -")));

    // Earlier releases of this program have remembered it, so the sequence must not fall.
    program.write("site/feeds/stable", &ahead);
    let next = Feed::parse(&publish(&program, "file")).unwrap();
    assert!(next.time() <= now() && next.sequence() > Feed::parse(&ahead).unwrap().sequence());
    program.ok(&words(&get(&host, "-o -")));
}

#[test]
fn damaged_state_is_an_error() {
    let program = with_keys(baostream!());
    let host = host(&program, "site");
    program.write("file", "content");
    publish(&program, "file");
    program.ok(&words(&get(&host, "-o -")));
    for text in ["", "serial", "\0\0\0"] {
        for file in files_under(&program.path("state/baostream/seen")) {
            fs::write(file, text).unwrap();
        }
        assert!(program.fails(1, &words(&get(&host, "-o -"))).contains("damaged"), "{text:?}");
    }
}

#[test]
#[ignore = "needs a file system with extended attributes"]
fn an_output_is_not_rolled_back_when_the_state_is_lost() {
    let program = with_keys(baostream!());
    let host = host(&program, "site");
    let old = publish(&program, &write_release(&program, 1));
    let new = publish(&program, &write_release(&program, 2));
    for rest in ["-r -o app --delete", "-r -o swapped --delete --atomic", "-o file"] {
        let mut line = get(&host, &format!("{rest} --retries 0"));
        if rest == "-o file" {
            line = line.replace("/stable", "/stable/large");
        }
        program.write("site/feeds/stable", &new);
        program.ok(&words(&line));
        fs::remove_dir_all(program.path("state")).unwrap();
        program.write("site/feeds/stable", &old);
        assert!(program.fails(3, &words(&line)).contains("older than one seen before"));
    }
    for path in ["app/large", "swapped/large", "file"] {
        assert!(program.read(path) == program.read("v2/large"));
    }
}

#[test]
fn a_cache_that_shows_an_older_feed_for_a_while_is_waited_out() {
    let program = with_keys(baostream!());
    let old = publish(&program, &write_release(&program, 1));
    publish(&program, &write_release(&program, 2));
    let stale_answers = Arc::new(AtomicUsize::new(0));
    let left = stale_answers.clone();
    let cdn = Host::site(program.path("site"), move |request, bytes| {
        let take_one = || left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
        if request.path() == "/feeds/stable" && take_one() {
            bytes.clone_from(&old);
        }
    });
    let follower = Job::start(&program, &get(&cdn, "-r --follow -o out --retries 0"));
    await_same(&program, "out/large", "v2/large");
    stale_answers.store(3, SeqCst);
    eventually("it says that it waits", || follower.stderr().contains("waiting"));
    publish(&program, &write_release(&program, 3));
    await_same(&program, "out/large", "v3/large");
    drop(follower);

    stale_answers.store(2, SeqCst);
    program.ok(&words(&get(&cdn, "-r -o once")));
    assert!(program.read("once/large") == program.read("v3/large"));
}

#[test]
fn feeds_that_follow_each_other_closely_differ_in_size() {
    let program = with_keys(baostream!());
    program.write("log", "0");
    let _publisher = Job::start(&program, &format!("publish log --out site {SIGN} --follow"));
    let mut etags = Vec::new();
    for size in 1..9 {
        let signed = || feed_in(&program, "site/feeds/stable").map(|feed| feed.size().unverified());
        eventually("it is signed", || signed() == Some(size));
        let file = program.path("site/feeds/stable").metadata().unwrap();
        let etag = (
            file.modified().unwrap().duration_since(std::time::UNIX_EPOCH).unwrap().as_secs(),
            file.len(),
        );
        assert!(!etags.contains(&etag));
        etags.push(etag);
        append(&program, "log", b"x");
    }
}

#[test]
fn one_key_and_name_do_not_start_a_second_product_unasked() {
    let program = with_keys(baostream!());
    program.write("editor", "editor");
    program.write("player", "player");
    publish(&program, "editor");
    let message = program.fails(1, &words(&format!("publish player --out second {SIGN}")));
    assert!(message.contains("site") && message.contains("--replace-feed"), "{message}");
    assert!(!program.path("second").exists());

    // A mirror has the same content, and CI may build each release's site in a new folder.
    program.ok(&words(&format!("publish editor --out mirror {SIGN}")));
    fs::remove_dir_all(program.path("mirror")).unwrap();
    program.ok(&words(&format!("publish player --out second {SIGN}")));
    program.ok(&words(&format!("publish editor --out third {SIGN} --replace-feed")));

    program.ok(&words(&get(&host(&program, "third"), "-o -")));
    let message = program.fails(3, &words(&get(&host(&program, "second"), "-o - --retries 0")));
    assert!(message.contains("another product"), "{message}");
}

#[cfg(unix)]
#[test]
fn a_slow_push_does_not_undo_a_quick_one_but_outlives_a_renewal() {
    let program = with_keys(baostream!());
    program.write("token", "secret");
    let server = program.serve(&words("--store store --write-token-file token"));
    let origin = server.origin();
    let flags = format!("{SIGN} --token-file token");
    program.write("quick", "quick");
    program.ok(&words(&format!("push quick {origin} {flags}")));
    let renew = format!("feed renew stable --out {origin} --identity key --token-file token");
    for (round, (meanwhile, rest, code)) in [
        (renew, "", 0),
        (format!("push quick {origin} {flags}"), "", 1),
        (format!("push key.pub {origin} {flags}"), " --replace-feed", 0),
    ]
    .into_iter()
    .enumerate()
    {
        program.write("slow", data(MIB + round));
        let link = Relay::new(&origin, std::time::Duration::ZERO, 500_000);
        let mut slow = Job::start(&program, &format!("push slow {} {flags}{rest}", link.origin()));
        eventually("it is uploading", || link.carried() > 50_000);
        signal("STOP", &slow.child);
        program.ok(&words(&meanwhile));
        signal("CONT", &slow.child);
        assert_eq!(slow.ends(code).contains("--replace-feed"), code == 1);
        let winner = program.read(if code == 0 { "slow" } else { "quick" });
        assert_eq!(feed_in(&program, "store/feeds/stable").unwrap().hash(), hash(&winner));
    }
}

#[test]
fn a_download_whose_release_is_pruned_meanwhile_takes_the_next() {
    let program = with_keys(baostream!());
    let old = publish(&program, &write_release(&program, 1));
    publish(&program, &write_release(&program, 2));
    program.ok(&words("prune site --keep 1"));
    let site = program.path("site");
    let asked = AtomicUsize::new(0);
    let host = Host::start(move |request| match fs::read(site.join(&request.path()[1..])) {
        _ if request.path() == "/feeds/stable" && asked.fetch_add(1, SeqCst) == 0 => {
            Response::file(request, &old)
        }
        Ok(bytes) => Response::file(request, &bytes),
        Err(_) => Response::new(404, ""),
    });
    program.ok(&words(&get(&host, "-r -o app")));
    assert_eq!(hash_of(&program, "app"), hash_of(&program, "v2"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_follower_reads_again_only_the_files_that_may_have_changed() {
    let program = with_keys(baostream!());
    let host = host(&program, "site");
    program.write("live/large", data(8 * MIB));
    for (output, flags) in [("plain", ""), ("swapped", " --atomic")] {
        let follower =
            Job::start(&program, &get(&host, &format!("-r --follow -o {output}{flags}")));
        let bytes_read = || {
            let counts = fs::read_to_string(format!("/proc/{}/io", follower.child.id())).unwrap();
            counts.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
        };
        let mut before = 0;
        for state in 0..5 {
            program.write("live/small", format!("{output} {state}"));
            publish(&program, "live");
            let lines = || follower.stdout().iter().filter(|byte| **byte == b'\n').count();
            await_same(&program, &format!("{output}/small"), "live/small");
            eventually("the state is done", || lines() > state);
            if state == 1 {
                before = bytes_read();
            }
        }
        assert!(bytes_read() - before < MIB, "{output}: {}", bytes_read() - before);
        program.write(format!("{output}/large"), flipped(&data(8 * MIB), 5));
        program.write("live/small", "mended");
        publish(&program, "live");
        await_same(&program, &format!("{output}/large"), "live/large");
    }
}
