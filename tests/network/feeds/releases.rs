//! A feed as the signed "latest" of a file or a folder.

use super::*;

fn publish(program: &Program, path: &str, site: &str) -> Vec<u8> {
    program.ok(&["publish", path, "--out", site, "--feed", "stable", "--identity", "key"]);
    program.read(format!("{site}/feeds/stable"))
}

fn get(hosts: &[&Host]) -> String {
    let urls = hosts.iter().map(|host| format!("{}/feeds/stable", host.origin()));
    format!("get {} --signer key.pub -o out --retries 0", Vec::from_iter(urls).join(" "))
}

#[test]
fn a_key_is_all_that_it_takes_to_get_each_release() {
    let program = with_keys(baostream!());
    let host = host(&program, "site");
    for (name, len) in [("app-1.tar", 100_000), ("app-2.tar", 0), ("app 3.tar", MIB)] {
        program.write(name, data(len));
        let flags = words("--out site --feed stable --identity key --allow-empty");
        program.ok(&[&["publish", name], &flags[..]].concat());
        let feed = feed_in(&program, "site/feeds/stable").unwrap();
        let url = format!("{}/feeds/stable#signer={}", host.origin(), feed.signer());
        assert_eq!(program.text(&["get", &url, "-f"]), format!("{}  {name}\n", hash(&data(len))));
        fs::remove_file(program.path(name)).unwrap();
        program.ok(&["get", &url, "--follow"]);
        assert!(program.read(name) == data(len));
        assert!(program.text(&["audit", &url]).starts_with("ok"));
        let gateway = Running::start(&mut program.command(&["play", &url]));
        assert!(fetch(&gateway.url).bytes().unwrap() == data(len));
    }
}

#[test]
fn a_feeds_folder_is_listed_audited_and_fetched_whole_or_in_part() {
    let program = with_keys(baostream!());
    program.write("app/bin/tool", "tool");
    program.write("app/README", "read me");
    publish(&program, "app", "site");
    let (host, signer) =
        (host(&program, "site"), String::from_utf8(program.read("key.pub")).unwrap());
    let url = format!("{}/feeds/stable", host.origin());
    let run = |command: &str, path: &str, rest: &[&str]| {
        program.text(&[&[command, &format!("{url}{path}"), "--signer", &signer], rest].concat())
    };
    assert!(run("ls", "", &[]).ends_with("4  bin/tool\n"));
    assert!(run("audit", "", &[]).contains("directory of 2 files"));
    assert_eq!(run("get", "/bin/tool", &["-o", "-"]), "tool");
    run("get", "", &["-o", "all"]);
    run("get", "/bin/", &["-r", "-o", "part"]);
    assert!(program.read("all/README") == b"read me" && program.read("part/tool") == b"tool");
    // The publisher's name for the folder must not choose where files are deleted.
    program.write("app/mine", "mine");
    assert!(run("get", "", &["-r", "--delete"]).ends_with("  stable\n"));
    assert!(program.read("stable/README") == b"read me" && program.read("app/mine") == b"mine");
    assert!(run("get", "/bin/", &["-r"]).ends_with("  bin\n"));
}

#[test]
fn a_bad_feed_is_named_and_passed_over_and_alone_it_is_exit_3() {
    let program = with_keys(baostream!());
    program.write("evil", "evil");
    program.ok(&words("publish evil --out bad --feed stable --identity other"));
    let foreign = program.read("bad/feeds/stable");
    let evil = publish(&program, "evil", "site");
    program.write("good", "good");
    let good = publish(&program, "good", "site");
    let later = |change: fn(&mut Statement)| {
        signed_again(&program, &evil, |it| {
            it.sequence += 1_000_000;
            change(it);
        })
    };
    let text = String::from_utf8(good.clone()).unwrap();
    let (bad, honest) = (host(&program, "bad"), host(&program, "site"));
    for (feed, cause) in [
        (foreign, "is signed by another key"),
        (later(|it| it.name = "beta".parse().unwrap()), "has another name, beta"),
        (later(|it| it.expires = Some(1)), "expired"),
        (text.replace(&*hash(b"good").to_hex(), &hash(b"evil").to_hex()).into(), "its signature"),
        (good[..good.len() / 2].to_vec(), "signature"),
        ([&good[..], &[b'\n'; 100_000]].concat(), "more than 16 KiB"),
        ("<html>log in</html>".into(), "a web page"),
    ] {
        program.write("bad/feeds/stable", feed);
        assert!(program.fails(3, &words(&get(&[&bad]))).contains(cause), "{cause}");
        assert!(!program.path("out").exists());
        let (first, second) = (host(&program, "bad"), host(&program, "site"));
        let second = second.after_request(&first, |_| true);
        assert!(program.run(&words(&get(&[&first, &second]))).status.success());
        assert_eq!(program.read("out"), b"good");
        fs::remove_file(program.path("out")).unwrap();
    }

    program.write("bad/feeds/stable", &evil);
    assert!(program.fails(3, &words(&get(&[&bad]))).contains("older than one seen before"));
    let output = program.run(&words(&get(&[&bad, &honest])));
    assert!(output.status.success() && program.read("out") == b"good");
    assert!(!String::from_utf8_lossy(&output.stderr).contains("older"), "behind is not lying");

    let sequence = Feed::parse(&good).unwrap().sequence();
    program.write("bad/feeds/stable", signed_again(&program, &evil, |it| it.sequence = sequence));
    assert!(program.fails(3, &words(&get(&[&bad]))).contains("the signer's fault"));
}

#[test]
fn a_feed_that_a_checkout_has_given_other_line_ends_is_the_same_feed() {
    let program = with_keys(baostream!());
    program.write("file", "content");
    let feed = String::from_utf8(publish(&program, "file", "site")).unwrap();
    let host = host(&program, "site");
    program.ok(&words(&get(&[&host])));
    program.write("site/feeds/stable", feed.replace('\n', "\r\n"));
    let key = String::from_utf8(program.read("key.pub")).unwrap();
    program.write("key.pub", format!("\u{feff}{} ann@desk \r\n\r\n", key.trim()));
    program.ok(&words(&get(&[&host])));
    program.write("key", String::from_utf8(program.read("key")).unwrap().replace('\n', " \r\n"));
    publish(&program, "file", "site");
}

#[test]
fn the_sequence_rises_from_a_fresh_checkout_and_on_a_fresh_site() {
    let program = with_keys(baostream!());
    program.write("file", "content");
    let sequence = |site| Feed::parse(&publish(&program, "file", site)).unwrap().sequence();
    let first = publish(&program, "file", "site");
    let ahead = Feed::parse(&first).unwrap().sequence() * 2;
    program.write("site/feeds/stable", signed_again(&program, &first, |it| it.sequence = ahead));
    fs::remove_dir_all(program.path("state")).unwrap();
    assert_eq!([sequence("site"), sequence("fresh")], [ahead + 1, ahead + 2]);
}

#[test]
fn mistakes_name_their_cause() {
    let program = with_keys(baostream!());
    program.write("file", "content");
    let feed = publish(&program, "file", "site");
    let host = host(&program, "site");
    let (url, zeros) = (format!("{}/feeds", host.origin()), "0".repeat(64));
    let publishing = "publish file --out site --feed";
    for (code, line, cause) in [
        (2, format!("get {url}/stable"), "--signer KEY.pub"),
        (2, format!("ls {url}/stable"), "--signer KEY.pub"),
        (2, format!("get {url}/stable --signer key"), "this is a private key"),
        (2, format!("get {url}/stable --signer file"), "a signer is one public key"),
        (2, format!("get {url}/stable#blake3={zeros} --signer key.pub"), "not both"),
        (2, format!("get {url}/stable {url}/beta --signer key.pub"), "not a mirror of the feed"),
        (2, format!("get {} --signer key.pub", host.url()), "/feeds/NAME"),
        (2, format!("get {} --hash {zeros} --follow", host.url()), "--follow needs a feed"),
        (4, format!("get {url}/beta --signer key.pub"), "check the feed's name"),
        (2, format!("{publishing} ../x --identity key"), "a feed's name has"),
        (2, format!("{publishing} stable --identity file"), "ssh-keygen -t ed25519"),
        (1, format!("{publishing} stable --identity other"), "belongs to another key"),
        (2, "publish file --feed stable --identity key".into(), "--out OUT"),
        (2, "publish - --out site --feed stable --identity key".into(), "add --follow"),
    ] {
        let message = program.fails(code, &words(&line));
        assert!(message.contains(cause), "{line}: {message}");
    }
    assert_eq!(program.read("site/feeds/stable"), feed);
}

#[test]
fn a_followed_folder_goes_through_each_release_by_its_pack() {
    let program = with_keys(baostream!());
    let (host, mut large) = (host(&program, "site"), data(2 * MIB));
    let follow =
        format!("get -r {}/feeds/stable --signer key.pub --follow --delete -o out", host.origin());
    let follower = Job::start(&program, &follow);
    eventually("it waits", || follower.stderr().contains("waiting"));
    program.write("v1/large", &large);
    program.write("v1/old", "old");
    publish(&program, "v1", "site");
    eventually("the first is printed", || follower.stdout().ends_with(b"  out\n"));

    let sent = host.sent();
    large.insert(1000, 7);
    program.write("v2/large", &large);
    program.ok(&words("publish v2 --from v1 --out site --feed stable --identity key"));
    await_same(&program, "out/large", "v2/large");
    eventually("the old file goes", || !program.path("out/old").exists());
    assert!(host.sent() - sent < 200_000, "{}", host.sent() - sent);
}

#[test]
fn a_follower_with_no_named_output_replaces_only_what_it_has_written() {
    let program = with_keys(baostream!());
    let host = host(&program, "site");
    let follow = format!("get -r {}/feeds/stable --signer key.pub --follow", host.origin());
    program.write("v/app", "1");
    publish(&program, "v", "site");
    program.write("stable/app", "mine");
    assert!(Job::start(&program, &follow).ends(1).contains("--force"));
    assert_eq!(program.read("stable/app"), b"mine");

    fs::rename(program.path("stable/app"), program.path("stable/notes")).unwrap();
    let mut follower = Job::start(&program, &follow);
    await_same(&program, "stable/app", "v/app");
    program.write("v/app", "2");
    publish(&program, "v", "site");
    await_same(&program, "stable/app", "v/app");
    program.write("v/notes", "theirs");
    publish(&program, "v", "site");
    follower.ends(1);
    assert_eq!(program.read("stable/notes"), b"mine");
}
