//! `get -r --atomic`.

use crate::contents::contents;
use crate::feeds::{Job, words};
use crate::*;
use baostream_harness::Host;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

/// Two releases, which differ in every way that a folder can, and the line that gets each.
struct Releases {
    program: Program,
    host: Host,
    hashes: [String; 2],
}

impl Releases {
    fn new() -> Self {
        let program = baostream!();
        for (index, top) in ["v1", "v2"].into_iter().enumerate() {
            program.write(format!("{top}/large"), flipped(&data(2 * MIB), index));
            program.write(format!("{top}/lib/same"), "same");
            program.write(format!("{top}/tool"), "tool");
            program.write(format!("{top}/only-{top}/file"), top);
            (0..30).for_each(|it| program.write(format!("{top}/many/{it}"), format!("{top} {it}")));
            symlink(format!("only-{top}"), program.path(format!("{top}/link"))).unwrap();
        }
        program.write("v1/changes-kind", "a file");
        program.write("v2/changes-kind/file", "in a folder");
        fs::create_dir(program.path("v2/empty")).unwrap();
        fs::set_permissions(program.path("v2/tool"), Permissions::from_mode(0o755)).unwrap();
        let hashes =
            ["v1", "v2"].map(|top| program.text(&["publish", top, "--out", "site"])[..64].into());
        let host = Host::site(program.path("site"), |_, _| {});
        Self { program, host, hashes }
    }

    fn get(&self, index: usize, rest: &str) -> String {
        format!("get -r {}/ --hash {} {rest}", self.host.origin(), self.hashes[index])
    }

    fn ok(&self, index: usize, rest: &str) -> String {
        self.program.text(&words(&self.get(index, rest)))
    }

    fn is(&self, folder: &str, release: &str) -> bool {
        contents(&self.program.path(folder)) == contents(&self.program.path(release))
    }

    fn has_workshop(&self) -> bool {
        let mut names = self.program.path("").read_dir().unwrap();
        names.any(|entry| entry.unwrap().file_name().to_string_lossy().starts_with(".baostream"))
    }
}

#[test]
fn it_leaves_just_what_a_plain_run_leaves_and_shares_what_is_unchanged() {
    let releases = Releases::new();
    let program = &releases.program;
    for flags in ["--delete", "--delete --exclude *.log", "--exclude changes-kind"] {
        let mut printed = Vec::new();
        for (top, mode) in [("plain", ""), ("swapped", " --atomic")] {
            fs::remove_dir_all(program.path(top)).ok();
            releases.ok(0, &format!("-o {top}{mode}"));
            program.write(format!("{top}/lib/private/app.log"), "mine");
            for (path, mode) in [("lib/private", 0o2750), ("", 0o711), ("large", 0o600)] {
                let path = program.path(format!("{top}/{path}"));
                fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
            }
            let metadata = |path: &str| program.path(format!("{top}/{path}")).metadata();
            let before = metadata("lib/same").unwrap().ino();
            let mut report =
                json(releases.ok(1, &format!("-o {top} --json {flags}{mode}")).as_bytes());
            let same = metadata("lib/same").unwrap();
            assert_eq!((same.ino(), same.nlink()), (before, 1));
            let modes =
                ["lib/private", "", "large"].map(|path| metadata(path).ok().map(|it| it.mode()));
            let counts =
                ["size", "deleted", "linked", "left", "exact"].map(|name| report[name].take());
            printed.push((counts, modes));
        }
        assert!(releases.is("swapped", "plain") && !releases.has_workshop(), "{flags}");
        assert_eq!(printed[0], printed[1], "{flags}");
    }
}

#[test]
fn in_a_hundred_kills_the_folder_is_always_wholly_one_release() {
    let releases = Releases::new();
    let started = std::time::Instant::now();
    releases.ok(0, "-o app --atomic");
    releases.ok(1, "-o app --atomic --delete");
    let mut longest_wait = started.elapsed();
    let mut random = fastrand::Rng::with_seed(1);
    let mut present = 1;
    let mut kills = 0;
    while kills < 100 {
        let line = releases.get(1 - present, "-o app --atomic --delete");
        let mut child = releases
            .program
            .command(&words(&line))
            .stderr(std::process::Stdio::null())
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(longest_wait.mul_f64(random.f64()));
        child.kill().unwrap();
        let was_killed = child.wait().unwrap().code().is_none();
        kills += usize::from(was_killed);
        // This keeps the kills spread over the whole run, however quick the machine is.
        longest_wait = longest_wait.mul_f64(if was_killed { 1.05 } else { 0.8 });
        present =
            ["v1", "v2"].iter().position(|it| releases.is("app", it)).expect("it is a mixture");
    }
    releases.ok(1 - present, "-o app --atomic --delete");
    assert!(releases.is("app", ["v2", "v1"][present]) && !releases.has_workshop());
}

#[test]
fn a_failed_run_changes_nothing_and_the_next_takes_up_its_files() {
    let releases = Releases::new();
    let program = &releases.program;
    releases.ok(0, "-o app");
    let blob = program.path(format!("site/blobs/{}", baostream_harness::hash(b"in a folder")));
    fs::rename(&blob, program.path("aside")).unwrap();
    let message = program.fails(4, &words(&releases.get(1, "-o app --atomic --delete")));
    assert!(message.contains("the folder is as it was") && releases.is("app", "v1"), "{message}");
    fs::rename(program.path("aside"), &blob).unwrap();
    let report = json(releases.ok(1, "-o app --atomic --delete --json").as_bytes());
    assert_eq!(report["files"]["fetched"], 1);
    assert!(releases.is("app", "v2") && !releases.has_workshop());
}

#[test]
fn runs_at_once_take_turns() {
    let releases = Releases::new();
    releases.ok(0, "-o app");
    let line = |index: usize| releases.get(index % 2, "-o app --atomic --delete");
    let mut jobs = Vec::from_iter((0..4).map(|index| Job::start(&releases.program, &line(index))));
    jobs.iter_mut().for_each(|job| _ = job.ends(0));
    assert!((releases.is("app", "v1") || releases.is("app", "v2")) && !releases.has_workshop());
}

#[test]
fn what_cannot_be_swapped_is_refused_before_any_file_is_fetched() {
    let releases = Releases::new();
    let program = &releases.program;
    releases.ok(0, "-o app");
    let sent = releases.host.sent();
    let mut inside = program.command(&words(&releases.get(1, "-o . --atomic --delete")));
    let output = inside.current_dir(program.path("app")).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("from outside it"));
    assert!(program.fails(1, &words(&releases.get(1, "-o app --atomic"))).contains("in the way"));
    assert!(releases.is("app", "v1") && !releases.has_workshop());
    let with_cache = releases.get(1, "-o app --atomic --delete --store app/cache");
    assert!(program.fails(1, &words(&with_cache)).contains("used by this command"));
    assert!(releases.host.sent() - sent < 50_000);
}
