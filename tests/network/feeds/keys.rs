//! Keys that change: certificates, revocation, and a spare root.

use super::*;
use crate::team::Team;

fn publish(path: &str, identity: &str) -> String {
    format!("publish {path} --out site --feed stable --identity {identity}")
}

fn get(host: &Host, signers: &str) -> String {
    format!("get {}/feeds/stable {signers} -o - --retries 0", host.origin())
}

fn with_files(program: Program) -> Program {
    for name in ["one", "two", "evil"] {
        program.write(name, name);
    }
    with_keys(program)
}

#[test]
fn a_reader_goes_on_when_its_key_becomes_the_root_and_refuses_what_is_revoked() {
    let program = with_files(baostream!());
    let host = host(&program, "site");
    let get = get(&host, "--signer key.pub");
    program.ok(&words(&publish("one", "key")));
    assert_eq!(program.text(&words(&get)), "one");
    let mut earlier = vec![(program.read("site/feeds/stable"), "signed by the root itself")];
    for (serial, key, file) in [(1, "ci", "two"), (2, "ci2", "one")] {
        certify(&program, key, serial);
        program.ok(&words(&publish(file, key)));
        assert_eq!(program.text(&words(&get)), file);
        let present = program.read("site/feeds/stable");
        for (feed, cause) in &earlier {
            program.write("site/feeds/stable", feed);
            let message = program.fails(3, &words(&get));
            assert!(message.contains(cause) && message.contains("is revoked"), "{message}");
            // A host can withhold the history that would show it.
            let _ = fs::remove_file(program.path("site/feeds/stable~history"));
            let show = words("feed show site/feeds/stable --signer key.pub");
            assert!(program.fails(3, &show).contains("is revoked"));
        }
        program.write("site/feeds/stable", &present);
        earlier.push((present, "with the serial 1"));
    }
    for key in ["key", "ci"] {
        assert!(program.fails(1, &words(&publish("evil", key))).contains("higher serial"));
    }
    certify(&program, "ci3", 2);
    assert!(program.fails(1, &words(&publish("evil", "ci3"))).contains("same serial"));
}

#[test]
fn a_certificate_that_is_expired_or_from_another_root_is_exit_3_with_its_cause() {
    let program = with_files(baostream!());
    let host = host(&program, "site");
    program.ok(&words(&publish("evil", "key")));
    let feed = program.read("site/feeds/stable");
    for (root, valid, cause, publishers_cause) in [
        ("key", 0..now() - 1, "a certificate that expired at", Some("expired at")),
        ("key", now() + DAY..now() + 2 * DAY, "is not valid before", Some("not valid before")),
        ("other", 0..now() + DAY, "a certificate from another root", None),
    ] {
        certify_for(&program, "ci", root, 1, valid);
        if let Some(cause) = publishers_cause {
            assert!(program.fails(1, &words(&publish("evil", "ci"))).contains(cause));
        }
        program.write("site/feeds/stable", signed_with(&program, "ci", &feed, |_| {}));
        let message = program.fails(3, &words(&get(&host, "--signer key.pub")));
        assert!(message.contains(cause), "{message}");
    }
    assert!(program.fails(2, &words(&get(&host, "--signer ci-cert.pub"))).contains("the root"));
    fs::copy(program.path("ci-cert.pub"), program.path("other-cert.pub")).unwrap();
    assert!(program.fails(2, &words(&publish("evil", "other"))).contains("for another key"));
}

#[test]
fn a_key_in_a_variable_brings_its_certificate() {
    let program = with_files(baostream!());
    certify(&program, "ci", 7);
    let text =
        String::from_utf8([program.read("ci"), program.read("ci-cert.pub")].concat()).unwrap();
    let mut command = program.command(&words("publish one --out site --feed stable"));
    assert!(
        command.env("BAOSTREAM_IDENTITY", text.replace('\n', "\r\n")).status().unwrap().success()
    );
    assert_eq!(feed_in(&program, "site/feeds/stable").unwrap().serial(), Some(7));
}

#[test]
fn a_spare_root_takes_over_for_readers_who_hold_both() {
    let program = with_files(baostream!());
    let host = host(&program, "site");
    program.write("both.pub", [program.read("key.pub"), program.read("other.pub")].concat());
    certify(&program, "ci", 5);
    program.ok(&words(&publish("one", "ci")));
    assert_eq!(program.text(&words(&get(&host, "--signer both.pub"))), "one");
    let old = program.read("site/feeds/stable");

    assert!(program.fails(1, &words(&publish("two", "other"))).contains("--new-signer"));
    program.ok(&words(&publish("two", "other --new-signer")));
    for signers in ["--signer both.pub", "--signer other.pub --signer key.pub"] {
        assert_eq!(program.text(&words(&get(&host, signers))), "two");
    }
    program.fails(3, &words(&get(&host, "--signer key.pub")));
    program.write("site/feeds/stable", old);
    assert!(program.fails(3, &words(&get(&host, "--signer both.pub"))).contains("older than"));
}

#[test]
fn a_server_and_its_followers_get_over_a_thiefs_highest_sequence() {
    let mut team = Team::on_disk();
    team.program = with_files(team.program);
    let server = team.serve(&[]);
    let program = &team.program;
    let origin = server.origin();
    let push = |path: &str, rest: &str| format!("push {path} {origin} --feed f --identity {rest}");
    certify(program, "ci", 1);
    for name in ["v1", "v2", "v3"] {
        program.write(format!("{name}/file"), name);
    }
    program.ok(&words(&push("v1", "ci --token-file ann")));
    let url = format!("{origin}/feeds/f");
    let _follower = Job::start(program, &format!("get -r {url} --signer key.pub --follow -o out"));
    await_same(program, "out/file", "v1/file");

    let feed = fetch(&url).bytes().unwrap();
    let stolen = signed_with(program, "ci", &feed, |it| it.sequence = Statement::MAX_SEQUENCE);
    let put =
        |feed: &[u8]| request("PUT", &url).bearer_auth("bob-secret").body(feed.to_vec()).send();
    assert_eq!(put(&stolen).unwrap().status(), 200);
    let message = program.fails(1, &words(&push("v2", "ci --token-file ann")));
    assert!(message.contains("higher serial"), "{message}");
    certify(program, "ci2", 2);
    program.ok(&words(&push("v2", "ci2 --token-file ann")));
    await_same(program, "out/file", "v2/file");
    assert_eq!(put(&stolen).unwrap().status(), 409);

    let message = program.fails(1, &words(&push("v3", "other --new-signer --token-file ann")));
    assert!(message.contains("only an admin"), "{message}");
    program.ok(&words(&push("v3", "other --new-signer --token-file root")));
    assert_eq!(
        program.text(&["get", &format!("{url}/file"), "--signer", "other.pub", "-o", "-"]),
        "v3"
    );
}
