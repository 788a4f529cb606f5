//! Feeds with OpenSSH's own keys and agent, and the manual's recipes.

use super::*;
use crate::manual::{block, shell};
use baostream_harness::Nginx;

fn keygen(program: &Program, name: &str, kind: &str, passphrase: &str) {
    let args = ["-q", "-a", "1", "-t", kind, "-N", passphrase, "-f", name];
    assert!(program.other("ssh-keygen", &args).status().unwrap().success());
}

#[test]
#[ignore = "needs ssh-keygen and nginx"]
fn the_release_recipe_works_and_ssh_keygen_checks_its_feed() {
    let program = baostream!();
    program.write("app-1/tool", data(100_000));
    program.write("app-2/tool", data(100_001));
    let nginx = Nginx::serving(&program.path("site"), "");
    for start in ["ssh-keygen", "baostream get -r", "echo"] {
        let script = block("feeds.md", start).replace("https://dl.example", &nginx.origin);
        let script = script.replace("https://mirror.example", &nginx.origin);
        Job::of(&mut shell(&program, &script.replace("-t ed25519", "-t ed25519 -N ''"))).ends(0);
    }
    assert!(program.read("app/tool") == data(100_001));
    let fingerprint =
        program.other("ssh-keygen", &["-lf", "release.key.pub"]).output().unwrap().stdout;
    let signer = feed_in(&program, "site/feeds/stable").unwrap().signer();
    assert!(String::from_utf8(fingerprint).unwrap().contains(&signer.to_string()));
}

#[test]
#[ignore = "needs ssh-keygen"]
fn the_recipes_for_keys_and_upkeep_work_and_ssh_keygen_checks_a_certified_feed() {
    let program = baostream!();
    program.write("app-1/tool", "tool");
    let starts = [
        "ssh-keygen -t ed25519 -f root",
        "ssh-keygen -t ed25519 -f ci2",
        "echo",
        "baostream feed show",
        "baostream prune",
    ];
    for start in starts {
        let script = block("releases.md", start).replace("HASH", &hash_of(&program, "app-1"));
        Job::of(&mut shell(&program, &script.replace("-t ed25519", "-t ed25519 -N ''"))).ends(0);
    }
    let host = host(&program, "site");
    program
        .ok(&words(&format!("get -r {}/feeds/stable --signer signers.pub -o app", host.origin())));
    assert_eq!(feed_in(&program, "site/feeds/stable").unwrap().serial(), Some(2));

    let login = "ssh-keygen -s root -I ci -n ann -z 3 ci.pub; baostream publish app-1 --out site --feed stable --identity ci";
    assert!(Job::of(&mut shell(&program, login)).ends(2).contains("for another purpose"));
}

#[test]
#[ignore = "needs ssh-keygen, ssh-agent and script"]
fn a_key_with_a_passphrase_is_asked_for_or_used_through_the_agent() {
    let program = baostream!();
    program.write("file", "content");
    keygen(&program, "key", "ed25519", "open sesame");
    keygen(&program, "wrong", "ecdsa", "");
    let publish = "baostream publish file --out site --feed f --identity";
    let sequence = || feed_in(&program, "site/feeds/f").map(|feed| feed.sequence());
    let fails =
        |line: &str| Job::of(&mut shell(&program, &format!("setsid -w {publish} {line}"))).ends(2);
    assert!(fails("key").contains("ssh-add") && fails("key.pub").contains("ssh-add"));
    assert!(fails("wrong").contains("ssh-keygen -t ed25519"));

    for (typed, code) in [("guess\n", 2), ("open sesame\n", 0)] {
        assert_eq!(sequence(), None);
        let mut job =
            Job::of(&mut shell(&program, &format!("script -qefc '{publish} key' /dev/null")));
        eventually("it asks", || job.stdout().starts_with(b"Passphrase"));
        job.child.stdin.as_ref().unwrap().write_all(typed.as_bytes()).unwrap();
        job.ends(code);
    }

    program.write("askpass", "#!/bin/sh\necho open sesame\n");
    for key in ["key", "key.pub"] {
        let before = sequence();
        let add = "SSH_ASKPASS=./askpass SSH_ASKPASS_REQUIRE=force ssh-add key";
        let script =
            format!("chmod +x askpass; ssh-agent sh -c '{add} && setsid -w {publish} {key}'");
        Job::of(&mut shell(&program, &script)).ends(0);
        assert!(sequence() > before);
    }

    let certify = "SSH_ASKPASS=./askpass SSH_ASKPASS_REQUIRE=force ssh-keygen -s key -I self -n baostream-feed -z 3 key.pub";
    let add = "SSH_ASKPASS=./askpass SSH_ASKPASS_REQUIRE=force ssh-add key";
    let script = format!("{certify}; ssh-agent sh -c '{add} && setsid -w {publish} key.pub'");
    Job::of(&mut shell(&program, &script)).ends(0);
    assert_eq!(feed_in(&program, "site/feeds/f").unwrap().serial(), Some(3));
}

#[test]
#[ignore = "needs ffmpeg and nginx"]
fn the_live_recipe_plays_every_frame_beside_a_tampering_mirror() {
    let program = with_keys(baostream!());
    fs::rename(program.path("key"), program.path("tv.key")).unwrap();
    let source = "-v error -f lavfi -i testsrc2=size=160x90:rate=25:duration=7 -c:v libx264 -g 25 camera.mp4";
    assert!(program.other("ffmpeg", &words(source)).status().unwrap().success());
    let nginx = Nginx::serving(&program.path("site"), "");
    let bad = Host::site(program.path("site"), |request, bytes| {
        if request.path().starts_with("/blobs/") && !request.is_outboard() {
            bytes.iter_mut().skip(30).take(1).for_each(|byte| *byte ^= 1);
        }
    });
    let urls =
        format!("play {}/feeds/live {}/ --signer key.pub --follow", bad.origin(), nginx.origin);
    let player = "sh -c 'ffmpeg -nostdin -v error -live_start_index 0 -i $0 -f framemd5 played'";
    let mut player = Job::of(program.command(&words(&urls)).args(["--player", player]));
    Job::of(&mut shell(&program, &block("feeds.md", "mkdir hls"))).ends(0);
    assert!(player.ends(0).contains(&bad.origin()));
    assert!(
        program
            .other("ffmpeg", &words("-v error -i hls/index.m3u8 -f framemd5 written"))
            .status()
            .unwrap()
            .success()
    );
    let (played, written) = (program.read("played"), program.read("written"));
    assert!(played == written && written.split(|byte| *byte == b'\n').count() > 175);
}
