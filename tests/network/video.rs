//! Real players and tools against the server and the gateway.

#[cfg(unix)]
mod playback;

use crate::*;
use baostream_harness::{Host, Nginx, Relay, hash};

fn ffmpeg(program: &Program, args: &str) -> String {
    let mut command = program.other("ffmpeg", &["-nostdin", "-v", "error"]);
    String::from_utf8(command.args(args.split_whitespace()).output().unwrap().stdout).unwrap()
}

/// Checksums of decoded frames: ffmpeg exits with 0 even when its input ends early.
fn frames(program: &Program, input: &str, seek: u32) -> Vec<String> {
    let lines = ffmpeg(program, &format!("-ss {seek} -i {input} -map 0:v -f framemd5 -"));
    lines.lines().filter(|line| !line.starts_with('#')).map(Into::into).collect()
}

fn with_videos() -> Program {
    let program = baostream!();
    std::fs::create_dir(program.path("hls")).unwrap();
    std::fs::create_dir(program.path("dash")).unwrap();
    let source =
        "-f lavfi -i testsrc2=size=480x270:rate=25:duration=8 -f lavfi -i sine=duration=8 -g 25";
    ffmpeg(&program, &format!("{source} -c:v libx264 -preset ultrafast -b:v 3M end.mp4"));
    ffmpeg(
        &program,
        &format!("{source} -c:v libvpx -deadline realtime -cpu-used 8 -b:v 2M video.webm"),
    );
    ffmpeg(&program, "-i end.mp4 -c copy -movflags +faststart front.mp4");
    ffmpeg(&program, "-i end.mp4 -c copy -hls_time 2 -hls_playlist_type vod hls/index.m3u8");
    ffmpeg(&program, "-i end.mp4 -c copy -seg_duration 2 dash/manifest.mpd");
    program
}

#[test]
#[ignore = "needs ffmpeg"]
fn ffmpeg_sees_the_same_frames_as_from_disk() {
    let program = with_videos();
    for (path, entry) in [
        ("front.mp4", ""),
        ("end.mp4", ""),
        ("video.webm", ""),
        ("hls", "/index.m3u8"),
        ("dash", "/manifest.mpd"),
    ] {
        let server = program.serve(&[path]);
        let gateway = Running::start(&mut program.command(&["play", &server.url]));
        let direct = gateway.url.replace(&gateway.origin(), &server.origin());
        for seek in [0, 5] {
            let expected =
                frames(&program, program.path(format!("{path}{entry}")).to_str().unwrap(), seek);
            assert!(expected.len() >= 25, "{path}");
            assert!(frames(&program, &direct, seek) == expected, "{path} from {seek}");
            assert!(frames(&program, &gateway.url, seek) == expected, "{path} from {seek}");
        }
    }

    let (video, expected) = (program.read("front.mp4"), frames(&program, "front.mp4", 0));
    let outboard = baostream_encoding::Params::default().outboard(&video).0;
    let (bad, good) =
        (Host::with_files(&flipped(&video, 200_000), Some(&outboard)), Host::honest(&video));
    let play = |urls: &[&str]| {
        Running::start(program.command(&["play", "--hash", &hash(&video).to_hex()]).args(urls))
    };
    assert!(frames(&program, &play(&[&bad.url()]).url, 0).len() < expected.len());
    assert!(frames(&program, &play(&[&bad.url(), &good.url()]).url, 0) == expected);
}

#[test]
#[ignore = "needs bao and curl"]
fn stock_bao_decodes_a_slice_that_curl_fetched() {
    let (program, server, blob) = served(3 * MIB, &[]);
    let hash = hash(&blob).to_hex();
    let url = format!("{}/slices/{hash}?bytes=1000000-1099999&group=1k", server.origin());
    assert!(program.other("curl", &["-sSf", "-o", "slice", &url]).status().unwrap().success());
    let output = program
        .other("bao", &["decode-slice", &hash, "1000000", "100000", "slice"])
        .output()
        .unwrap();
    assert!(output.status.success() && output.stdout == blob[1_000_000..1_100_000]);
}

#[test]
#[ignore = "needs ffmpeg and nginx"]
fn a_far_video_beside_a_tampering_mirror_seeks_and_arrives() {
    let program = with_videos();
    let hash = program.text(&["publish", "end.mp4"])[..64].to_owned();
    let mut tampered = program.read("end.mp4");
    tampered.iter_mut().step_by(100_000).for_each(|byte| *byte ^= 1);
    program.write("bad.mp4", tampered);
    program.write("bad.mp4.obao", program.read("end.mp4.obao"));
    let nginx = Nginx::serving(&program.path(""), "");
    let far = Relay::new(&nginx.origin, std::time::Duration::from_millis(100), 50_000_000);
    let mirrors = [
        &format!("{}/bad.mp4", nginx.origin),
        &format!("{}/end.mp4", far.origin()),
        "--hash",
        &hash,
    ];

    let gateway = Running::start(program.command(&["play"]).args(mirrors));
    for seek in [5, 0] {
        let expected = frames(&program, "end.mp4", seek);
        assert!(expected.len() >= 25 && frames(&program, &gateway.url, seek) == expected);
    }
    eventually("the liar is named", || gateway.log().contains("bad.mp4 sent wrong data"));
    assert!(program.ok(&[&["get", "-o", "-"][..], &mirrors].concat()) == program.read("end.mp4"));
}
