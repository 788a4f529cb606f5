//! Every command that writes, with each of its calls that changes the disk failing in turn.

use super::scene::differences;
use super::table::Job;
use super::{Case, Scene, check_all};
use crate::contents::{Contents, Item};
use std::process::Output;

const EIO: i32 = 5;
const ENOSPC: i32 = 28;
/// Of calls that differ only in which of many files or blocks they are for, so many at the start
/// and at the end are made to fail.
const REPEATS: usize = 3;

#[test]
fn when_a_write_sync_or_rename_fails_a_command_exits_with_0_only_if_its_work_is_whole() {
    let folder = tempfile::tempdir().unwrap();
    let tool = folder.path().join("fail_call");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/network/outcomes/fail_call.c");
    let mut compiler = std::process::Command::new("cc");
    assert!(compiler.args(["-pthread", source, "-o"]).arg(&tool).status().unwrap().success());

    check_all(|scene, case| {
        if case.job != Job::Writes || case.code != 0 {
            return Vec::new();
        }
        let mut sides = vec![Side::Command];
        if case.line.starts_with("push ") {
            sides.push(Side::Server);
        }
        scene.prepare(case);
        let before = scene.work();
        assert!(scene.run(case.line).status.success(), "{}", case.line);
        let whole = scene.work();
        assert_ne!(before, whole, "{}", case.line);
        let trial = Trial { scene, case, tool: tool.to_str().unwrap(), before, whole };
        sides.into_iter().flat_map(|side| trial.fail_each_call(side)).collect()
    });
}

/// Whose calls fail.
#[derive(Debug, Clone, Copy)]
enum Side {
    Command,
    Server,
}

/// A line of `fail_call`'s log.
#[derive(Debug)]
struct Call {
    thread: u32,
    kind: String,
    path: String,
    has_failed: bool,
}

impl Call {
    fn is(&self, kind: &str, end_of_path: &str) -> bool {
        self.kind == kind && self.path.ends_with(end_of_path) && !self.has_failed
    }

    /// Whether both do the same to the same file, or to the many files of one folder.
    fn is_like(&self, other: &Self) -> bool {
        let folder = |call: &Self| call.path.rsplit_once('/').map(|(folder, _)| folder.to_owned());
        let is_one_of_many = |call: &Self| {
            call.path.contains("/.baostream-")
                || call.path.ends_with(|last: char| last.is_ascii_digit())
        };
        let are_siblings =
            is_one_of_many(self) && is_one_of_many(other) && folder(self) == folder(other);
        self.kind == other.kind && (self.path == other.path || are_siblings)
    }
}

struct Run {
    output: Output,
    calls: Vec<Call>,
    /// How many of those a server made before it was ready.
    at_start: usize,
}

/// A case, and what `work/` holds before it and after it.
struct Trial<'a> {
    scene: &'a Scene,
    case: &'a Case,
    tool: &'a str,
    before: Contents,
    whole: Contents,
}

impl Trial<'_> {
    fn fail_each_call(&self, side: Side) -> Vec<String> {
        let Run { calls, at_start, output } = self.run(side, 0, 0);
        assert!(output.status.success(), "{}: {output:?}", self.case.line);
        let mut complaints = Vec::new();
        for (index, call) in calls.iter().enumerate().skip(at_start) {
            if is_amid_repeats(&calls, index) {
                continue;
            }
            // Trying both errors on each write would take half as long again.
            let error = if call.kind == "write" && index % 2 == 0 { ENOSPC } else { EIO };
            let run = self.run(side, index + 1, error);
            // Threads may take another order, and so make fewer calls.
            let Some(failed) = run.calls.iter().position(|call| call.has_failed) else {
                continue;
            };
            if let Err(complaint) = self.judge(&run, failed) {
                let Call { kind, path, .. } = &run.calls[failed];
                complaints.push(format!(
                    "{side:?}'s call {}, {kind} {path}, with error {error}: {complaint}",
                    failed + 1
                ));
            }
        }
        complaints
    }

    fn run(&self, side: Side, number: usize, error: i32) -> Run {
        self.scene.restore();
        let line = self.case.line;
        let wrapper = format!("{} calls {number} {error}", self.tool);
        let (inbox, wrapper, at_start) = match side {
            Side::Command => (self.scene.inbox(line, ""), wrapper.as_str(), 0),
            Side::Server => (self.scene.inbox(line, &wrapper), "", self.calls().len()),
        };
        let output = self.scene.command(line, wrapper, inbox.as_ref()).output().unwrap();
        // The server is killed, so what it has acknowledged must need no more of it.
        drop(inbox);
        Run { output, calls: self.calls(), at_start }
    }

    fn calls(&self) -> Vec<Call> {
        let log = String::from_utf8(self.scene.program.read("calls")).unwrap();
        let parse = |line: &str| {
            let (thread, rest) = line.trim_start_matches('!').split_once(' ').unwrap();
            let (kind, path) = rest.split_once(' ').unwrap();
            Call {
                thread: thread.parse().unwrap(),
                kind: kind.into(),
                path: path.into(),
                has_failed: line.starts_with('!'),
            }
        };
        log.lines().map(parse).collect()
    }

    fn judge(&self, run: &Run, failed: usize) -> Result<(), String> {
        let message = String::from_utf8_lossy(&run.output.stderr);
        let work = self.work();
        let is_needed = !self.is_for_a_hint(&run.calls, failed) && !is_spare(&run.calls, failed);
        match run.output.status.code() {
            Some(0) if run.calls[failed].kind == "sync" && is_needed => Err("exit 0".into()),
            Some(0) => expect(&work, &[&self.whole], "exit 0"),
            Some(1 | 4) if !message.is_empty() => {
                self.check_after_failure(&work)?;
                let rerun = self.scene.run(self.case.line);
                let message = String::from_utf8_lossy(&rerun.stderr);
                // What has been removed already cannot be removed again.
                let was_removed = self.is_removal() && rerun.status.code() == Some(4);
                if !rerun.status.success() && !was_removed {
                    return Err(format!("the rerun fails: {message}"));
                }
                expect(&self.work(), &[&self.whole], "the rerun ends")
            }
            _ => Err(format!("{}: {message}", run.output.status)),
        }
    }

    /// A download depends neither on its cache, nor on its record of what it has put in a folder.
    fn is_for_a_hint(&self, calls: &[Call], failed: usize) -> bool {
        let path = &calls[failed].path;
        if path.starts_with("./state") {
            // The folders above the record are also those above the remembered sequences.
            let mut so_far = calls[..=failed].iter();
            let last = so_far.rfind(|call| call.path.starts_with("./state/baostream/"));
            return last.is_some_and(|call| call.path.starts_with("./state/baostream/folders"));
        }
        self.case.line.starts_with("get ") && path.starts_with("./work/store")
    }

    fn work(&self) -> Contents {
        let mut work = self.scene.work();
        // `pull --all` holds by itself each file of a directory that it could not copy whole.
        if self.case.line.contains("--all") {
            work.retain(|key, _| !key.starts_with("store: hold") || self.whole.contains_key(key));
        }
        work
    }

    fn is_removal(&self) -> bool {
        self.case.line.starts_with("store rm")
            || self.case.line.starts_with("store name old --delete")
    }

    /// Each thing is as it was, or is wholly new.
    fn check_after_failure(&self, work: &Contents) -> Result<(), String> {
        let mut work = work.clone();
        // Until a recovery has ended, `verify` says that the catalogue is behind.
        if self.case.line == "store recover" {
            work.remove("store: damage");
        }
        // The rerun resumes from it, and releases it.
        work.remove("store: unfinished push");
        // A follower appends to its output.
        if let Some(Item::File(found)) = work.get("log")
            && let (Item::File(old), Item::File(new)) = (&self.before["log"], &self.whole["log"])
            && found.starts_with(old)
            && new.starts_with(found)
        {
            work.insert("log".into(), self.whole["log"].clone());
        }
        // What cannot be replaced in one step goes first: a file for a folder or the reverse, and
        // the pack of what a published file was before.
        for (path, old) in &self.before {
            let is_folder = |item: &Item| *item == Item::Folder;
            let Some(new) = self.whole.get(path) else { continue };
            if is_folder(old) != is_folder(new) || path == "file.pack" {
                work.entry(path.clone()).or_insert(old.clone());
            }
        }
        let is_new_feed =
            |path: &String| path.contains("/feeds/") && work.get(path) != self.before.get(path);
        if work.keys().any(is_new_feed) {
            return expect(&work, &[&self.whole], "the feed is new");
        }
        expect(&work, &[&self.before, &self.whole], "it fails")
    }
}

fn expect(found: &Contents, allowed: &[&Contents], when: &str) -> Result<(), String> {
    match &differences(found, allowed)[..] {
        [] => Ok(()),
        differences => Err(format!("{when}, but {}", differences.join("; "))),
    }
}

fn is_amid_repeats(calls: &[Call], index: usize) -> bool {
    let count = |others: &[Call]| {
        others.iter().filter(|it| it.is_like(&calls[index])).take(REPEATS).count()
    };
    count(&calls[..index]) >= REPEATS && count(&calls[index + 1..]) >= REPEATS
}

/// Whether the work is durable without the sync that failed. SQLite makes three such syncs.
fn is_spare(calls: &[Call], failed: usize) -> bool {
    let path = calls[failed].path.as_str();
    let (earlier, later) = calls.split_at(failed);
    if path.ends_with("/baostream.db-wal") {
        // A checkpoint syncs the log again, with nothing new in it.
        let last = earlier.iter().rfind(|call| call.path == path);
        return last.is_none_or(|call| call.kind == "sync");
    }
    if path.ends_with("/baostream.db") {
        // A checkpoint that fails leaves all in the log.
        return !later.iter().any(|call| call.is("unlink", "/baostream.db-wal"));
    }
    // It syncs the folder of a log that it has opened, and ignores the result. Another sync must
    // make up for that.
    let previous = earlier.iter().rfind(|call| call.thread == calls[failed].thread);
    let follows_log = previous.is_some_and(|call| {
        call.is("sync", "/baostream.db-wal") || call.is("sync", "/baostream.db-journal")
    });
    let mut since_opening = calls.iter().skip_while(|call| !call.path.contains("/baostream.db-"));
    follows_log && since_opening.any(|call| call.is("sync", path))
}
