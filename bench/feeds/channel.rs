//! Ten minutes of a live channel, whose publisher and encoder are restarted while mpv watches.

use super::{Job, SIGNING, with_key};
use crate::measure::{Target, state};
use baostream_harness::{Nginx, Program, files_under, signal};
use std::fs::{self, File};
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

const SECONDS: u64 = 600;
const RATE: usize = 25;
/// The flags of the manual's recipe, on a picture of about 400 kbit/s.
const ENCODER: &str = "-v error -nostdin -re -f lavfi -i testsrc2=size=320x180:rate=25 -c:v libx264 \
    -preset ultrafast -b:v 400k -g 50 -f hls -hls_time 2 -hls_delete_threshold 6 \
    -hls_start_number_source epoch -hls_flags delete_segments+temp_file+discont_start+omit_endlist \
    hls/index.m3u8";
/// mpv prints a line for each frame that it has decoded.
const PLAYER: &str =
    "mpv --no-config --vo=null --ao=null --vf=lavfi=[showinfo] --msg-level=all=error,ffmpeg=v";

pub fn restarts() {
    let program = with_key();
    let start_encoder = || {
        fs::create_dir(program.path("hls")).unwrap();
        Job::start(program.other("ffmpeg", &[]).args(ENCODER.split_whitespace()))
    };
    let start_publisher = || {
        let publish = ["publish", "hls", "--out", "site", "--exclude", "*.tmp"];
        Job::start(program.command(&publish).args(SIGNING))
    };
    let mut encoder = start_encoder();
    let mut publisher = start_publisher();
    let nginx = Nginx::serving(&program.path("site"), "open_file_cache off;");
    let url = format!("{}/feeds/log", nginx.origin);
    let mut play =
        program.command(&["play", &url, "--signer", "key.pub", "--follow", "--player", PLAYER]);
    let log = File::create(program.path("frames")).unwrap();
    let mut viewer = play.stdout(log).stderr(Stdio::null()).spawn().unwrap();

    let started = Instant::now();
    let mut frames_by_second = Vec::new();
    let mut most_site = 0;
    let mut most_folder = 0;
    let mut highest_ratio = 0f64;
    for second in 1..=SECONDS {
        sleep(Duration::from_secs(second).saturating_sub(started.elapsed()));
        match second {
            150 => signal("TERM", &publisher.0),
            300 => signal("KILL", &publisher.0),
            155 | 305 => publisher = start_publisher(),
            450 => {
                signal("TERM", &encoder.0);
                encoder.0.wait().unwrap();
                fs::remove_dir_all(program.path("hls")).unwrap();
            }
            455 => encoder = start_encoder(),
            _ => {}
        }
        frames_by_second.push(frames(&program));
        most_site = most_site.max(size_of(&program, "site"));
        most_folder = most_folder.max(size_of(&program, "hls"));
        highest_ratio = highest_ratio.max(most_site as f64 / most_folder.max(1) as f64);
    }
    assert!(viewer.try_wait().unwrap().is_none(), "the viewer has stopped");
    signal("TERM", &viewer);
    viewer.wait().unwrap();
    drop((publisher, encoder));

    for (restart, what) in
        [(155, "a pause"), (305, "a kill of the publisher"), (455, "a restart of the encoder")]
    {
        let shown = frames_by_second[restart + 120] - frames_by_second[restart + 20];
        let work = format!("Frames shown of 100 s of video, from 20 s after {what}");
        state(&work, "", shown as f64, Target::AtLeast(0.98 * (100 * RATE) as f64));
    }
    let stills = frames_by_second.chunk_by(|a, b| a == b).skip(1).map(<[_]>::len);
    state(
        "The longest that the picture stood still",
        "s",
        stills.max().unwrap() as f64,
        Target::None,
    );
    state("The site at its largest", "MB", most_site as f64 / 1e6, Target::None);
    state(
        "That, as a multiple of the encoder's folder at its largest",
        "",
        highest_ratio,
        Target::AtMost(5.0),
    );
}

fn frames(program: &Program) -> usize {
    String::from_utf8_lossy(&program.read("frames")).matches("pts_time:").count()
}

fn size_of(program: &Program, folder: &str) -> u64 {
    let files = files_under(&program.path(folder));
    files.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum()
}
