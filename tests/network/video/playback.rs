//! What `play` says of a playback, and which playlists it lets a player have.

use crate::feeds::with_keys;
use crate::*;
use baostream_harness::{Host, hash};

/// Publishes `files` as a folder, and gives its URL on a static host.
fn published(program: &Program, files: &[(&str, &[u8])]) -> (Host, String) {
    for (name, bytes) in files {
        program.write(format!("video/{name}"), bytes);
    }
    let root = program.text(&["publish", "video", "--out", "site"])[..64].to_owned();
    let host = Host::site(program.path("site"), |_, _| {});
    let url = format!("{}/dirs/{root}/", host.origin());
    (host, url)
}

/// Starts `play` with a player that exits with 0 when its input ends.
fn play(program: &Program, args: &[&str]) -> Running {
    let mut command = program.command(&["play", "--retries=0", "--player", "sh -c cat"]);
    Running::start(command.args(args).stdin(std::process::Stdio::piped()))
}

fn beside(gateway: &Running, name: &str) -> String {
    format!("{}/{name}", gateway.url.rsplit_once('/').unwrap().0)
}

fn exit_code(gateway: &mut Running) -> i32 {
    gateway.child.wait().unwrap().code().unwrap()
}

#[test]
fn the_exit_code_says_whether_the_player_got_what_it_asked_for() {
    let (program, segment) = (baostream!(), data(MIB));
    let (_host, url) = published(&program, &[("index.m3u8", b"#EXTM3U\n0.ts"), ("0.ts", &segment)]);
    let stored = format!("site/blobs/{}", hash(&segment));
    let watch = || {
        let mut gateway = play(&program, &[&url]);
        let (body, _) = partial_body(fetch(&beside(&gateway, "0.ts")));
        (body == segment, exit_code(&mut gateway))
    };
    assert_eq!(watch(), (true, 0));
    program.write(&stored, flipped(&segment, MIB / 2));
    assert_eq!(watch(), (false, 3));
    std::fs::remove_file(program.path(&stored)).unwrap();
    assert_eq!(watch(), (false, 4));
}

#[test]
fn bytes_that_come_on_a_later_try_are_no_failure() {
    let (program, segment) = (baostream!(), data(1000));
    let (_host, url) = published(&program, &[("index.m3u8", b"#EXTM3U\n0.ts"), ("0.ts", &segment)]);
    let stored = format!("site/blobs/{}", hash(&segment));
    std::fs::remove_file(program.path(&stored)).unwrap();
    let mut gateway = play(&program, &[&url]);
    assert!(fetch(&beside(&gateway, "0.ts")).status().is_server_error());
    program.write(&stored, &segment);
    eventually("it is served", || fetch(&beside(&gateway, "0.ts")).bytes().unwrap() == segment);
    assert_eq!(exit_code(&mut gateway), 0);
}

#[test]
fn no_playlist_with_an_absolute_url_reaches_the_player() {
    let program = baostream!();
    let hls = format!("#EXTM3U\n{}{DOWN}/0.ts\n", "#EXTINF:1,\n0.ts\n".repeat(5000));
    let dash = format!("<MPD><BaseURL>{DOWN}/</BaseURL></MPD>");
    let files: &[(&str, &[u8])] = &[
        ("index.m3u8", b"#EXTM3U\nnested.m3u8\nunnamed\n"),
        ("nested.m3u8", hls.as_bytes()),
        ("unnamed", &[hls.as_bytes(), b"\n"].concat()),
        ("other.mpd", dash.as_bytes()),
    ];
    let (_host, url) = published(&program, files);
    for (name, _) in &files[1..] {
        let mut gateway = play(&program, &[&url]);
        assert_eq!(fetch(&gateway.url).status(), 200);
        assert!(fetch(&beside(&gateway, name)).status().is_server_error(), "{name}");
        assert_eq!(exit_code(&mut gateway), 3);
        assert!(gateway.log().contains(&format!("the playlist names \"{DOWN}/")));
    }
}

#[test]
fn a_live_playlist_is_checked_in_each_state() {
    let program = with_keys(baostream!());
    let release = |playlist: &str| {
        program.write("video/index.m3u8", playlist);
        program.ok(&["publish", "video", "--out", "site", "--feed", "tv", "--identity", "key"]);
    };
    release("#EXTM3U\n0.ts\n");
    let host = Host::site(program.path("site"), |_, _| {});
    let feed = format!("{}/feeds/tv", host.origin());
    let mut gateway = play(&program, &[&feed, "--signer", "key.pub", "--follow"]);
    assert_eq!(fetch(&gateway.url).status(), 200);
    release(&format!("#EXTM3U\n{DOWN}/1.ts\n"));
    eventually("it is refused", || fetch(&gateway.url).status().is_server_error());
    assert_eq!(exit_code(&mut gateway), 3);
}

#[test]
#[ignore = "needs ffmpeg"]
fn ffmpeg_does_not_hide_a_tampered_group() {
    let program = baostream!();
    let make = "-nostdin -v error -f lavfi -i testsrc2=duration=4 -c:v mpeg2video -b:v 2M a.ts";
    let mut ffmpeg = program.other("ffmpeg", &Vec::from_iter(make.split(' ')));
    assert!(ffmpeg.status().unwrap().success());
    let video = program.read("a.ts");
    let outboard = baostream_encoding::Params::default().outboard(&video).0;
    for (bytes, code) in [(video.clone(), 0), (flipped(&video, video.len() / 2), 3)] {
        let host = Host::with_files(&bytes, Some(&outboard));
        let url = format!("{}#blake3={}", host.url(), hash(&video));
        program.fails(code, &["play", &url, "--player", "ffmpeg -nostdin -v error -f null - -i"]);
    }
}

#[test]
fn every_reader_of_a_member_follows_links_that_stay_inside() {
    let program = baostream!();
    program.write("folder/v2/a.txt", "content");
    for (link, target) in [("latest", "v2"), ("b.txt", "latest/a.txt"), ("out", "../secret")] {
        std::os::unix::fs::symlink(target, program.path("folder").join(link)).unwrap();
    }
    let root = program.text(&["store", "add", "folder", "--archive"])[..64].to_owned();
    let server = program.serve(&["folder", "--archive"]);
    let url = |path: &str| format!("{}/dirs/{root}/{path}", server.origin());
    for path in ["b.txt", "latest/a.txt"] {
        assert_eq!(fetch(&url(path)).text().unwrap(), "content");
        assert_eq!(fetch(&play(&program, &[&url(path)]).url).text().unwrap(), "content");
        assert_eq!(program.text(&["get", &url(path), "-o", "-"]), "content");
        assert_eq!(program.text(&["store", "cat", &root, path]), "content");
    }
    program.ok(&["get", "-r", &url("latest"), "-o", "copy"]);
    assert_eq!(program.read("copy/a.txt"), b"content");
    assert_eq!(fetch(&url("out")).status(), 502);
    assert_eq!(fetch(&url("latest/none")).status(), 404);
    let out = url("out");
    for args in [&["get", &out, "-o", "-"][..], &["play", &out], &["store", "cat", &root, "out"]] {
        assert!(program.fails(4, args).contains("../secret"), "{args:?}");
    }
}
