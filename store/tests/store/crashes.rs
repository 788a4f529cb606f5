//! Kills, a full disk and the order of syncs, by system call.
//!
//! Each test runs itself again under strace, where it plays a script of calls on
//! one thread and says which were acknowledged.

mod served;

use crate::cases::{GROUP, Site, directory, pack, slice};
use baostream_harness::{data, hash};
use baostream_store::{Error, GroupSize, Ranges, blocking::Store};
use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs, thread};

const SITE: &str = "BAOSTREAM_TEST_SITE";
const CALLS: &str =
    "/^(pwrite64|write|f(data)?sync|ftruncate|flock|(rename|unlink|link|mkdir|rmdir)(at2?)?)$";
const STEPS: usize = 14;

/// Blobs are known by their lengths.
const PUT: usize = 200_000;
/// The sizes of the frame in its first pack, and in the one that replaces that.
const FRAMES: [usize; 2] = [50_000, 60_000];
const SMALL: [usize; 2] = [10, 30_000];
const STREAMED: usize = 90_000;
const IMPORTED: usize = 6 * GROUP as usize;
const KEPT_FOLDER: [usize; 2] = [20, 100_000];
const DROPPED_FOLDER: [usize; 3] = [30, 100_000, 110_000];

fn folder(lens: &[usize]) -> Vec<u8> {
    let files = Vec::from_iter(lens.iter().map(|len| (len.to_string(), data(*len))));
    directory(&Vec::from_iter(files.iter().map(|(name, bytes)| (&name[..], &bytes[..]))))
}

fn step(number: usize, store: &Store, site: &Path) -> Result<(), Error> {
    let import = |ranges: Ranges| {
        let (blob, group) = (data(IMPORTED), GroupSize::DEFAULT);
        store.import(hash(&blob), &ranges, group, &slice(&blob, &ranges, group)[..]).map(drop)
    };
    match number {
        0 | 10 => store.put(data(PUT)).map(drop),
        1 => store.put_many(SMALL.map(data)).map(drop),
        2 => store.add(site.join("kept")).map(drop),
        3 => store.put_reader(&data(STREAMED)[..]).map(drop),
        4 => import((2 * GROUP..4 * GROUP).into()),
        5 => store.add(site.join("dropped")).map(drop),
        6 => store.remove(hash(&folder(&DROPPED_FOLDER))).map(drop),
        7 => store.gc().map(drop),
        8 => import((0..3 * GROUP).into()),
        9 => import((4 * GROUP..6 * GROUP).into()),
        11 => store.set_name("name", hash(&data(PUT))),
        _ => store.put_pack(hash(&data(PUT)), pack(&data(PUT), FRAMES[number - 12])).map(drop),
    }
}

/// Under strace, plays the script and exits.
fn play_if_traced() {
    let Some(site) = env::var_os(SITE) else { return };
    let site = Path::new(&site);
    // strace counts calls by thread, and the runner's thread has printed too. These
    // take the first numbers, so that no fault is aimed at that one.
    (0..8).for_each(|_| std::io::stdout().write_all(b"\n").unwrap());
    let play = || {
        let store = Store::open(site.join("store"))?;
        (0..STEPS).try_for_each(|number| {
            step(number, &store, site).map(|()| std::io::stdout().write_all(b"<ack>\n").unwrap())
        })
    };
    std::process::exit(play().map_or(9, |()| 0));
}

struct Run {
    site: Site,
    output: Output,
    acknowledged: usize,
}

impl Run {
    fn new(test: &str, options: &[&str]) -> Self {
        let site = Site::on_disk();
        for (name, lens) in [("kept", &KEPT_FOLDER[..]), ("dropped", &DROPPED_FOLDER)] {
            lens.iter().for_each(|len| drop(site.write(&format!("{name}/{len}"), data(*len))));
        }
        let mut strace = Command::new("strace");
        strace
            .args(["-f", "-y", "-e", &format!("trace={CALLS}"), "-o"])
            .arg(site.path("trace"))
            .args(options);
        strace.arg(env::current_exe().unwrap()).env(SITE, site.path(""));
        strace.args([test, "--ignored", "--exact", "--test-threads=1"]);
        let output = strace.output().expect("strace is installed");
        let acknowledged = String::from_utf8_lossy(&output.stdout).matches("<ack>").count();
        Self { site, output, acknowledged }
    }

    fn trace(test: &str, steps: usize) -> Vec<String> {
        let run = Self::new(test, &[]);
        assert_eq!(run.acknowledged, steps, "{:?}", run.output);
        let trace = fs::read_to_string(run.site.path("trace")).unwrap();
        let script =
            trace.lines().find(|line| line.contains("<ack>")).unwrap().split_once(' ').unwrap().0;
        trace
            .lines()
            .filter_map(|line| Some(line.strip_prefix(script)?.trim().to_owned()))
            .collect()
    }

    /// What was acknowledged is there, all that is there is right, and the store works on.
    fn check(&self) {
        let (store, done) = (self.site.open_blocking(), self.acknowledged);
        store.gc().unwrap();
        let whole: [(usize, &[usize]); 5] =
            [(0, &[PUT]), (1, &SMALL), (2, &KEPT_FOLDER), (3, &[STREAMED]), (9, &[IMPORTED])];
        for len in whole.iter().filter(|(step, _)| *step < done).flat_map(|(_, lens)| *lens) {
            assert!(store.get(hash(&data(*len))).unwrap() == data(*len));
        }
        for (step, range) in [(4, 2 * GROUP..4 * GROUP), (8, 0..4 * GROUP)]
            .into_iter()
            .filter(|(step, _)| *step < done)
        {
            let expected = &data(IMPORTED)[range.start as usize..range.end as usize];
            assert!(store.read(hash(&data(IMPORTED)), range).unwrap() == expected, "step {step}");
        }
        // A directory is there with all its members, or none of them is.
        let is_there = |bytes: &[u8]| store.stat(hash(bytes)).is_ok();
        for len in [30, 110_000] {
            assert_eq!(is_there(&data(len)), is_there(&folder(&DROPPED_FOLDER)));
            assert!(done < 7 || !is_there(&data(len)));
        }
        // The pack is the last that was acknowledged, or all of the next.
        let name = format!("store/blobs/{}.pack", hash(&data(PUT)));
        let [first, second] = FRAMES.map(|size| Some(pack(&data(PUT), size)));
        let (found, states) = (fs::read(self.site.path(&name)).ok(), [None, first, second]);
        assert!(states[done.saturating_sub(12)..].iter().take(2).any(|state| *state == found));
        let mut files = usize::from(found.is_some());
        for entry in store.entries(None, 99).unwrap() {
            assert_eq!(store.verify(entry.hash).unwrap(), Ranges::new());
            files += 2 * usize::from(!entry.held.is_whole() || entry.held.ranges.bytes() > 65_536);
        }
        assert_eq!(self.site.contents().len(), files);
        assert_eq!(store.get(store.put(data(PUT)).unwrap()).unwrap().len(), PUT);
    }
}

/// Each traced call but those that print, as its name and its number among its kind.
fn points(trace: &[String]) -> Vec<(&str, usize)> {
    let mut counts = HashMap::new();
    let calls = trace.iter().filter_map(|line| line.split_once('('));
    let numbered = calls.map(|(call, rest)| {
        (call, *counts.entry(call).and_modify(|count| *count += 1).or_insert(1), rest)
    });
    numbered
        .filter(|(_, _, rest)| !rest.starts_with("1<"))
        .map(|(call, number, _)| (call, number))
        .collect()
}

fn on_two_threads(points: &[(&str, usize)], test: impl Fn(&str, usize) + Sync) {
    let next = AtomicUsize::new(0);
    let work = |name: String| {
        while let Some((call, number)) = points.get(next.fetch_add(1, Ordering::Relaxed)) {
            eprintln!("{name}: {call} number {number}");
            test(call, *number);
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| work("second".into()));
        work("first".into());
    });
}

#[test]
#[ignore = "needs strace"]
fn no_kill_loses_an_acknowledged_blob() {
    const TEST: &str = "crashes::no_kill_loses_an_acknowledged_blob";
    play_if_traced();
    let trace = Run::trace(TEST, STEPS);
    // Most calls write a page of the catalogue, and one is much like the next.
    let mut points = points(&trace);
    points.retain(|(call, number)| *call != "pwrite64" || number % 2 == 0);
    assert!(points.len() >= 200, "{}", points.len());
    on_two_threads(&points, |call, number| {
        let run = Run::new(TEST, &["-e", &format!("inject={call}:signal=KILL:when={number}")]);
        assert_eq!(run.output.status.code(), None, "it was not killed");
        run.check();
    });
    eprintln!("{} kills", points.len());
}

#[test]
#[ignore = "needs strace"]
fn a_full_disk_is_an_error_that_stores_nothing() {
    const TEST: &str = "crashes::a_full_disk_is_an_error_that_stores_nothing";
    play_if_traced();
    let trace = Run::trace(TEST, STEPS);
    let mut points = points(&trace);
    points.retain(|(call, number)| {
        matches!(*call, "write" | "mkdir") || *call == "pwrite64" && number % 5 == 0
    });
    let failures = AtomicUsize::new(0);
    on_two_threads(&points, |call, number| {
        // The script reports by `write`, so that fails only once.
        let onward = if call == "write" { "" } else { "+" };
        let run =
            Run::new(TEST, &["-e", &format!("inject={call}:error=ENOSPC:when={number}{onward}")]);
        let has_failed = run.acknowledged < STEPS;
        assert_eq!(
            run.output.status.code(),
            Some(if has_failed { 9 } else { 0 }),
            "{:?}",
            run.output
        );
        failures.fetch_add(has_failed.into(), Ordering::Relaxed);
        let store = run.site.open_blocking();
        let blobs = [0, 1, 3, 6, 7, 8, 11, 10, 8, 8, 8, 8, 8, 8, 8][run.acknowledged];
        assert_eq!(store.entries(None, 99).unwrap().len(), blobs);
        assert!(!run.site.contents().iter().any(|file| file.starts_with("add-")));
        run.check();
    });
    assert!(failures.into_inner() >= 40);
}

#[test]
#[ignore = "needs strace"]
fn files_are_synced_then_renamed_then_their_folder_synced_then_recorded() {
    play_if_traced();
    let trace = Run::trace(
        "crashes::files_are_synced_then_renamed_then_their_folder_synced_then_recorded",
        STEPS,
    );
    // What a power cut could still lose: files' bytes, and names in the folder of blobs.
    let (mut unsynced, mut seen, mut renames) = (Vec::<&str>::new(), Vec::new(), 0);
    for line in &trace {
        let Some((call, rest)) = line.split_once('(') else { continue };
        let file = rest.split(['<', '>']).nth(1).unwrap_or_default();
        let in_blobs = |path: &&str| path.contains("/store/blobs");
        if call.starts_with("rename") {
            let [from, to] = [1, 3].map(|index| rest.split('"').nth(index).unwrap());
            assert!(!unsynced.contains(&from), "renamed before it was synced: {line}");
            unsynced.push(to.rsplit_once('/').unwrap().0);
            renames += 1;
        } else if call.ends_with("sync") {
            unsynced.retain(|path| *path != file);
        } else if rest.contains("<ack>") {
            let logged = unsynced.iter().any(|path| path.ends_with("-wal") || in_blobs(path));
            assert!(!logged, "acknowledged before {unsynced:?} was synced");
        } else if call.contains("write") {
            assert!(
                !(file.ends_with("-wal") && unsynced.iter().any(in_blobs)),
                "recorded before {unsynced:?} was synced"
            );
            if in_blobs(&file) && !seen.contains(&file) {
                seen.push(file);
                unsynced.push(file.rsplit_once('/').unwrap().0);
            }
            unsynced.push(file);
        } else if call.starts_with("unlink") && rest.contains("/store/blobs/") {
            assert!(
                !unsynced.iter().any(|path| path.ends_with("-wal")),
                "deleted before its record: {line}"
            );
        }
    }
    assert_eq!((renames, seen.len()), (12, 2));
}
