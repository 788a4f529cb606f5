//! `feed show`, `renew`, `set` and `end`, and updates from releases that are only on the site.

use super::place::Place;
use super::*;

pub fn is_run_without_the_files(place: &Place) {
    let program = place.program;
    let feed = |line: &str| format!("feed {line} --out {} --identity key", place.out);
    let period = |feed: &serde_json::Value| {
        feed["expires"].as_u64().map(|expires| expires - feed["time"].as_u64().unwrap() - 1)
    };
    let mut hashes: Vec<String> = Vec::new();
    for (number, rest) in
        [(1, "--feed stable --expires 90d"), (2, "--feed stable"), (3, "--feed beta")]
    {
        let folder = write_release(program, number);
        let from = if number == 3 { &hashes[0] } else { "last:2" };
        place.run(0, &place.publishing(&folder, &format!("{rest} --from {from}")));
        hashes.push(hash_of(program, &folder));
        fs::remove_dir_all(program.path(folder)).unwrap();
    }
    let released = place.show("stable");
    assert_eq!(period(&released), Some(90 * DAY));

    for (flags, days) in
        [("", Some(90)), (" --expires 1d", Some(1)), ("", Some(1)), (" --expires never", None)]
    {
        let before = place.show("stable");
        place.run(0, &(feed("renew stable") + flags));
        let renewed = place.show("stable");
        assert_eq!(period(&renewed), days.map(|days| days * DAY));
        assert!(renewed["sequence"].as_u64() > before["sequence"].as_u64());
        assert_eq!(
            (&renewed["hash"], &renewed["releases"]),
            (&released["hash"], &released["releases"])
        );
    }

    // A rollback, and then two updates from it, whose packs were made with no old file at hand.
    for index in [0, 1, 0, 2] {
        place.run(0, &feed(&format!("set stable {}", hashes[index])));
        let got = json(&program.ok(&words(&(place.get("stable") + " --json"))));
        assert_eq!(hash_of(program, "app"), hashes[index]);
        assert_eq!(place.show("stable")["file"], format!("v{}", index + 1));
        let packed = got["mirrors"][0]["packed"].as_u64().unwrap();
        assert!(index == 0 || (1..20_000).contains(&packed), "{got}");
    }
    let releases = place.show("stable")["releases"].as_array().unwrap().clone();
    let listed = Vec::from_iter(releases.iter().map(|release| release["hash"].as_str().unwrap()));
    assert_eq!(listed, [2, 0, 1, 0, 1, 0].map(|index| &hashes[index]));

    let unknown = hash(b"unknown");
    assert!(place.run(1, &feed(&format!("set stable {unknown}"))).contains("missing"));
    assert!(place.run(1, &feed("renew stabel")).contains("there is no feed stabel"));
    let mistyped = feed(&format!("set stabel {}", hashes[0]));
    assert!(place.run(1, &mistyped).contains("there is no feed stabel"));
    place.run(0, &(mistyped + " --new"));
    assert_eq!(place.show("stabel")["hash"], hashes[0]);
    assert!(place.run(2, &feed("renew stable --expires 90")).contains("say the unit"));
    program.write("file", "content");
    // A server's retention may have removed an old version, so a push goes on without it.
    let code = if place.publish.starts_with("push") { 0 } else { 2 };
    let message = place.run(code, &place.publishing("file", &format!("--feed f --from {unknown}")));
    assert!(message.contains(&format!("the old version {unknown}")), "{message}");

    let mut follower = Job::start(program, &(place.get("stable") + " --follow"));
    place.run(0, &feed("end stable"));
    follower.ends(0);
}

#[test]
fn a_site_in_a_folder_is_run_without_the_files() {
    let program = with_keys(baostream!());
    let host = host(&program, "site");
    is_run_without_the_files(&Place::in_a_folder(&program, &host));
}

#[test]
fn a_server_is_run_without_the_files() {
    let program = with_keys(baostream!());
    let (place, _server) = Place::on_a_server(&program);
    is_run_without_the_files(&place);
}

#[test]
fn a_feed_is_not_set_to_a_release_that_is_damaged() {
    let program = with_keys(baostream!());
    for number in [1, 2] {
        let folder = write_release(&program, number);
        program
            .ok(&words(&format!("publish {folder} --out site --feed f --identity key --group 1k")));
    }
    let set = format!("feed set f {} --out site --identity key", hash_of(&program, "v1"));
    let blob = format!("site/blobs/{}", hash(&program.read("v1/large")));
    let before = program.read("site/feeds/f");
    program.write(&blob, flipped(&program.read("v1/large"), 200_000));
    assert!(program.fails(1, &words(&set)).contains("v1/large"));
    assert_eq!(program.read("site/feeds/f"), before);
    program.write(&blob, program.read("v1/large"));
    program.ok(&words(&set));
}

#[test]
fn a_renewal_signs_neither_a_hosts_rollback_nor_a_thiefs_release() {
    let program = with_keys(baostream!());
    certify(&program, "ci", 1);
    certify(&program, "ci2", 2);
    let publish = |number| {
        let folder = write_release(&program, number);
        program.ok(&words(&format!("publish {folder} --out site --feed f --identity ci")));
        program.read("site/feeds/f")
    };
    let old = publish(1);
    let present = publish(2);
    let stolen = signed_with(&program, "ci", &old, |it| it.sequence = Statement::MAX_SEQUENCE);
    for (feed, key) in [(&old, "ci"), (&stolen, "ci2")] {
        program.write("site/feeds/f", feed);
        let message =
            program.fails(1, &words(&format!("feed renew f --out site --identity {key}")));
        assert!(message.contains(&hash_of(&program, "v2")), "{message}");
    }
    let mut fresh = program.command(&words("feed renew f --out site --identity ci2"));
    let message = Job::of(fresh.env("XDG_STATE_HOME", program.path("fresh"))).ends(1);
    assert!(message.contains("feed set f HASH"), "{message}");
    assert_eq!(program.read("site/feeds/f"), stolen);
    program.write("site/feeds/f", present);
    program.ok(&words("feed renew f --out site --identity ci2"));
}

#[cfg(unix)]
#[test]
fn a_feed_is_shown_with_its_history_and_judged_only_against_a_key() {
    let program = with_keys(baostream!());
    certify(&program, "ci", 4);
    program.write("a\u{1b}[2J", "one");
    program.write("b", "two");
    for path in ["a\u{1b}[2J", "b"] {
        program.ok(&words(&format!("publish {path} --out site --feed f --identity ci")));
    }
    let text = program.text(&words("feed show site/feeds/f"));
    assert!(text.contains("serial 4, for \"ci\"") && !text.contains('\u{1b}'), "{text}");
    assert!(text.find(&hash(b"two").to_string()) < text.find(&hash(b"one").to_string()));
    assert!(
        program
            .fails(3, &words("feed show site/feeds/f --signer other.pub"))
            .contains("another root")
    );

    let history = String::from_utf8(program.read("site/feeds/f~history")).unwrap();
    program.write(
        "site/feeds/f~history",
        history.replace(&*hash(b"one").to_hex(), &hash(b"evil").to_hex()),
    );
    let text = program.text(&words("feed show site/feeds/f --signer key.pub"));
    assert!(!text.contains(&hash(b"evil").to_string()));
    assert!(program.fails(2, &words("feed show site")).contains("/feeds/NAME"));
}

#[test]
fn a_slip_in_setting_or_renewing_a_feed_is_caught() {
    let program = with_keys(baostream!());
    write_release(&program, 1);
    program.ok(&words("publish v1 --out site --feed stable --identity key"));
    let feed = |line: &str| format!("feed {line} --out site --identity key");
    let of_file = feed(&format!("set stable {}", hash(&program.read("v1/large"))));
    assert!(program.fails(1, &words(&of_file)).contains("names a folder"));
    fs::remove_file(program.path(format!("site/blobs/{}", hash_of(&program, "v1")))).unwrap();
    assert!(program.fails(1, &words(&feed("renew stable"))).contains("missing"));
    program.ok(&words(&(of_file + " --replace-feed")));
}
