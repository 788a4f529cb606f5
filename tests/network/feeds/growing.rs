//! Files that grow, and folders that change, on a static host.

use super::*;

const PUBLISH: &str = "publish log --out site --feed log --identity key --follow";

fn follow(hosts: &[&Host], rest: &str) -> String {
    let urls = hosts.iter().map(|host| format!("{}/feeds/log", host.origin()));
    format!("get {} --signer key.pub --follow {rest}", Vec::from_iter(urls).join(" "))
}

#[track_caller]
fn await_signed(program: &Program, size: usize) -> Feed {
    let signed =
        || feed_in(program, "site/feeds/log").filter(|it| it.size().unverified() == size as u64);
    eventually("it is signed", || signed().is_some());
    signed().unwrap()
}

#[cfg(unix)]
#[test]
fn followers_get_each_append_and_end_with_the_final_checkpoint() {
    let (program, all) = (with_keys(baostream!()), data(6 * MIB + 5));
    let host = host(&program, "site");
    let mut to_pipe = Job::start(&program, &follow(&[&host], "-o -"));
    program.write("log", "");
    let mut publisher = Job::start(&program, PUBLISH);
    let mut to_file = Job::start(&program, &follow(&[&host], "-o copy"));
    await_signed(&program, 0);
    let snapshot = follow(&[&host], "-o -").replace(" --follow", "");
    assert_eq!(program.ok(&words(&snapshot)), b"");
    for end in [1, 16_384, 70_000, all.len()] {
        append(&program, "log", &all[program.read("log").len()..end]);
        assert_eq!(await_signed(&program, end).hash(), hash(&all[..end]));
        assert!(program.ok(&words(&snapshot)) == all[..end]);
        await_same(&program, "copy", "log");
    }
    let mut last_bytes = Job::start(&program, &follow(&[&host], "-o - --range -3"));
    eventually("it has the end", || last_bytes.stdout().len() == 3);
    append(&program, "log", b"bye");
    publisher.stop();
    for follower in [&mut to_pipe, &mut to_file, &mut last_bytes] {
        follower.ends(0);
    }
    let all = program.read("log");
    assert!(to_pipe.stdout() == all && program.read("copy") == all);
    assert_eq!(last_bytes.stdout(), all[all.len() - 6..]);
    assert_eq!(to_file.stdout(), format!("{}  copy\n", hash(&all)).as_bytes());
    // It is now an ordinary blob, and its run has gone.
    assert!(
        program.ok(&["get", &format!("{}/blobs/{}", host.origin(), hash(&all)), "-o", "-"]) == all
    );
    assert!(
        files_under(&program.path("site/feeds"))
            .iter()
            .all(|it| it.extension().is_none_or(|ending| ending == "lock"))
    );
}

#[cfg(unix)]
#[test]
fn two_signals_at_once_still_bring_the_final_checkpoint() {
    let program = with_keys(baostream!());
    program.write("log", "one\n");
    let mut publisher = Job::start(&program, PUBLISH);
    await_signed(&program, 4);
    let both = format!("kill -INT {0}; kill -INT {0}", publisher.child.id());
    assert!(program.other("sh", &["-c", &both]).status().unwrap().success());
    publisher.ends(0);
    assert!(await_signed(&program, 4).is_final());
}

#[cfg(unix)]
#[test]
fn a_follower_of_a_quiet_log_ends_when_its_pipe_is_closed() {
    let program = with_keys(baostream!());
    program.write("log", "ready");
    let (host, _publisher) = (host(&program, "site"), Job::start(&program, PUBLISH));
    let mut command = program.command(&words(&follow(&[&host], "-o -")));
    let mut follower = command.stdout(Stdio::piped()).spawn().unwrap();
    std::io::Read::read_exact(&mut follower.stdout.take().unwrap(), &mut [0; 5]).unwrap();
    eventually("it ends", || follower.try_wait().unwrap().is_some());
    assert!(follower.wait().unwrap().success());
}

#[test]
fn standard_input_is_published_until_it_ends() {
    let program = with_keys(baostream!());
    let host = host(&program, "site");
    let mut publisher = Job::start(&program, &PUBLISH.replacen("log", "-", 1));
    let mut follower = Job::start(&program, &follow(&[&host], "-o -"));
    let mut input = publisher.child.stdin.take().unwrap();
    input.write_all(b"one\n").unwrap();
    eventually("the first line arrives", || follower.stdout() == b"one\n");
    input.write_all(&data(5 * MIB)).unwrap();
    drop(input);
    publisher.ends(0);
    follower.ends(0);
    assert!(follower.stdout() == [&b"one\n"[..], &data(5 * MIB)].concat());
}

#[cfg(unix)]
#[test]
fn either_side_takes_up_where_it_was_killed() {
    let (program, mut sequences) = (with_keys(baostream!()), Vec::new());
    let (host, mut random) = (host(&program, "site"), fastrand::Rng::with_seed(1));
    program.write("log", data(3 * MIB));
    let publisher = Job::start(&program, PUBLISH);
    let follower = Job::start(&program, &follow(&[&host], "-o copy"));
    await_same(&program, "copy", "log");
    let second = program.fails(1, &words(&follow(&[&host], "-o copy")));
    assert!(second.contains("another process is writing it"), "{second}");
    drop((follower, publisher));

    let sent = host.sent();
    let mut follower = Job::start(&program, &follow(&[&host], "-o copy"));
    let checker = Host::site(program.path("site"), |_, _| {});
    for round in 0..8 {
        let publisher = Job::start(&program, PUBLISH);
        // The kill lands somewhere else in each round.
        for _ in 0..random.u32(..40) {
            append(&program, "log", &data(1000 + round));
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        drop(publisher);
        let feed = feed_in(&program, "site/feeds/log").unwrap();
        sequences.push((feed.sequence(), feed.mark().digest));
        let signed = program.ok(&words(&follow(&[&checker], "-o -").replace(" --follow", "")));
        assert!(hash(&signed) == feed.hash() && program.read("log").starts_with(&signed));
    }
    assert!(sequences.windows(2).all(|it| it[0] == it[1] || it[0].0 < it[1].0));
    append(&program, "log", b"end");
    let mut publisher = Job::start(&program, PUBLISH);
    await_same(&program, "copy", "log");
    publisher.stop();
    follower.ends(0);
    assert!(host.sent() - sent < 2 * MIB as u64, "what it had was not fetched again");
}

#[test]
fn a_source_that_shrinks_or_is_replaced_stops_the_publisher() {
    let program = with_keys(baostream!());
    let changes: [(&dyn Fn(), _); 3] = [
        (&|| fs::File::create(program.path("log")).map(drop).unwrap(), "has shrunk"),
        (&|| fs::rename(program.path("new"), program.path("log")).unwrap(), "replaced"),
        (
            &|| {
                fs::File::options()
                    .write(true)
                    .open(program.path("log"))
                    .unwrap()
                    .write_all(b"other bytes")
                    .unwrap()
            },
            "was rewritten",
        ),
    ];
    for (change, cause) in changes {
        fs::remove_dir_all(program.path("site")).ok();
        program.write("log", "first");
        program.write("new", "first and more");
        let mut publisher = Job::start(&program, PUBLISH);
        let feed = await_signed(&program, 5);
        change();
        assert!(publisher.ends(1).contains(cause));
        let last = feed_in(&program, "site/feeds/log").unwrap();
        assert_eq!((last.hash(), last.is_final()), (feed.hash(), cause != "was rewritten"));
    }
}

#[cfg(unix)]
#[test]
fn a_checkpoint_that_does_not_extend_the_last_releases_nothing() {
    let (program, first) = (with_keys(baostream!()), data(50_000));
    let (host, other) = (host(&program, "site"), host(&program, "fork"));
    program.write("log", &first);
    let mut publisher = Job::start(&program, PUBLISH);
    await_signed(&program, first.len());
    assert!(program.other("cp", &["-r", "site", "fork"]).status().unwrap().success());
    let mut alone = Job::start(&program, &follow(&[&other], "-o alone"));
    let mut both = Job::start(&program, &follow(&[&other, &host], "-o both"));
    let mut piped = Job::start(&program, &follow(&[&other], "-o -"));
    await_same(&program, "alone", "log");
    await_same(&program, "both", "log");
    eventually("the pipe has it too", || piped.stdout() == first);

    program.write("forked", [&flipped(&first, 10)[..], b"more"].concat());
    let _fork =
        Job::start(&program, "publish forked --out fork --feed log --identity key --follow");
    assert!(alone.ends(3).contains("does not start with the 50000 bytes"));
    assert!(piped.ends(3).contains("does not start with") && piped.stdout() == first);
    eventually("the fork is named", || both.stderr().contains("does not start with"));
    append(&program, "log", b"true");
    publisher.stop();
    both.ends(0);
    assert!(program.read("alone") == first && program.read("both") == program.read("log"));

    // So too after a restart.
    for mine in [b"another file".to_vec(), [program.read("log"), data(50_000)].concat()] {
        program.write("alone", &mine);
        assert!(program.fails(3, &words(&follow(&[&host], "-o alone"))).contains("--force"));
        assert!(program.read("alone") == mine);
    }
    program.ok(&words(&follow(&[&host], "-o alone --force")));
    assert!(program.read("alone") == program.read("log"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_subscription_refuses_a_growing_file_that_starts_anew() {
    let program = with_keys(baostream!());
    program.write("log", "first");
    let (host, publisher) = (host(&program, "site"), Job::start(&program, PUBLISH));
    let signer = await_signed(&program, 5).signer();
    let client = baostream_client::Client::builder().proxy("").build().unwrap();
    let remote = client.remote([format!("{}/feeds/log", host.origin()).parse().unwrap()]);
    let mut subscription = remote.subscribe(signer).unwrap().state_folder(program.path("state"));
    assert_eq!(subscription.next().await.unwrap().unwrap().hash(), hash(b"first"));

    drop(publisher);
    program.write("other-log", "another");
    program.ok(&words("publish other-log --out site --feed log --identity key"));
    let error = subscription.next().await.unwrap_err().to_string();
    assert!(error.contains("does not start with the 5 bytes"), "{error}");
}

#[cfg(unix)]
#[test]
fn a_changed_byte_of_a_run_is_never_released() {
    let (program, all) = (with_keys(baostream!()), data(MIB + 1));
    program.write("log", &all);
    let mut publisher = Job::start(&program, PUBLISH);
    await_signed(&program, all.len());
    let mut followers = Vec::new();
    for (part, offset) in [(".data", 500_000), (".tree", 70)] {
        let bad = || {
            Host::site(program.path("site"), move |request, bytes| {
                if request.path().ends_with(part) {
                    bytes[offset] ^= 1;
                }
            })
        };
        let alone = bad();
        let output = program.run(&words(&follow(&[&alone], "-o -")));
        assert_eq!(output.status.code(), Some(3), "{}", String::from_utf8_lossy(&output.stderr));
        assert!(output.stdout.len() <= 500_000 && all.starts_with(&output.stdout));
        let hosts = [bad(), host(&program, "site")];
        let follower = Job::start(&program, &follow(&[&hosts[0], &hosts[1]], "-o -"));
        eventually("the honest mirror finishes", || follower.stdout() == all);
        followers.push((follower, hosts));
    }
    publisher.stop();
    followers.iter_mut().for_each(|(follower, _)| _ = follower.ends(0));
}

#[test]
fn a_follower_stops_at_an_expiry_but_not_while_the_publisher_is_idle() {
    let program = with_keys(baostream!());
    let host = host(&program, "site");
    program.write("log", "one");
    let publisher = Job::start(&program, &format!("{PUBLISH} --expires 2s"));
    let first = await_signed(&program, 3);
    eventually("it is signed again", || await_signed(&program, 3).sequence() > first.sequence());
    drop(publisher);
    let last = program.read("site/feeds/log");
    let put = |by: u64, expires| {
        let change = |it: &mut Statement| (it.sequence, it.expires) = (it.sequence + by, expires);
        program.write("new", signed_again(&program, &last, change));
        fs::rename(program.path("new"), program.path("site/feeds/log")).unwrap();
    };
    put(1, None);
    let mut follower = Job::start(&program, &follow(&[&host], "-o - --retries 1"));
    eventually("it follows", || follower.stdout() == b"one");
    put(2, Some(1));
    assert!(follower.ends(3).contains("expired"));
}

#[cfg(unix)]
#[test]
fn a_live_folder_is_followed_and_played_to_its_last_state() {
    let program = with_keys(baostream!());
    let host = host(&program, "site");
    fs::create_dir(program.path("log")).unwrap();
    let mut publisher = Job::start(&program, &format!("{PUBLISH} --allow-empty"));
    let mut follower = Job::start(&program, &follow(&[&host], "-r --delete -o copy"));
    let mut lister = Job::start(&program, &follow(&[&host], "--json").replacen("get", "ls", 1));
    let player = Job::start(&program, follow(&[&host], "").replacen("get", "play", 1).trim());
    eventually("the player waits", || player.stderr().contains("nothing to play yet"));
    program.write("log/0.ts", data(100_000));
    program.write("log/index.m3u8", "0.ts");
    eventually("it has a URL", || player.stdout().ends_with(b"/feeds/log/index.m3u8\n"));
    let url = String::from_utf8(player.stdout()).unwrap().trim().to_owned();
    await_same(&program, "copy/0.ts", "log/0.ts");

    // The encoder starts again, and has no playlist for a while.
    fs::remove_file(program.path("log/index.m3u8")).unwrap();
    program.write("log/1.ts", data(200_000));
    await_same(&program, "copy/1.ts", "log/1.ts");
    assert_eq!(fetch(&url).status(), 200);
    program.write("log/index.m3u8", "1.ts");
    fs::remove_file(program.path("log/0.ts")).unwrap();
    publisher.stop();
    follower.ends(0);
    lister.ends(0);
    assert_eq!(files_under(&program.path("copy")).len(), 2);
    assert!(
        program.read("copy/1.ts") == data(200_000) && program.read("copy/index.m3u8") == b"1.ts"
    );
    assert!(String::from_utf8(lister.stdout()).unwrap().contains("1.ts"));
    eventually("the playlist moves on", || fetch(&url).bytes().unwrap() == "1.ts");
    assert!(header(&fetch(&url), "cache-control").contains("no-cache"));
    assert!(fetch(&url.replace("index.m3u8", "1.ts")).bytes().unwrap() == data(200_000));
}

#[test]
fn a_follower_does_not_wait_for_a_host_that_it_has_never_reached() {
    let get = format!("get {DOWN}/feeds/log --signer key.pub --follow -o - --retries 0");
    Job::start(&with_keys(baostream!()), &get).ends(4);
}

#[cfg(unix)]
#[test]
fn a_follower_waits_at_a_bucket_that_answers_403_for_what_it_lacks() {
    let program = with_keys(baostream!());
    let site = program.path("site");
    let withheld = program.path("withheld");
    let bucket = Host::start(move |request| {
        let name = fs::read_to_string(&withheld).unwrap_or("nothing".into());
        match fs::read(site.join(&request.path()[1..])) {
            Ok(bytes) if !request.path().contains(&name) => {
                baostream_harness::Response::file(request, &bytes)
            }
            _ => baostream_harness::Response::new(403, "<Error>AccessDenied</Error>"),
        }
    });
    program.write("log", "first");
    let mut publisher = Job::start(&program, PUBLISH);
    await_signed(&program, 5);
    let mut follower = Job::start(&program, &follow(&[&bucket], "-o copy"));
    await_same(&program, "copy", "log");
    // The files of the run are missing for a while, and then the feed itself.
    for name in ["~", "/feeds/log"] {
        program.write("withheld", name);
        let before = bucket.requests().len();
        append(&program, "log", b" and more");
        eventually("it has asked again", || {
            bucket.requests()[before..].iter().filter(|it| it.path().contains(name)).count() > 3
        });
        fs::remove_file(program.path("withheld")).unwrap();
        await_same(&program, "copy", "log");
    }
    publisher.stop();
    follower.ends(0);
}
