//! Every command with a standard output that nobody reads, or that has no room.

use super::scene::differences;
use super::table::Job;
use super::{Case, Scene, check_all};
use crate::*;
use baostream_harness::free_port;
use std::fs::File;
use std::process::Stdio;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stdout {
    /// As after `| head` has ended.
    Closed,
    Full,
}

impl Stdout {
    fn open(self) -> Stdio {
        match self {
            Self::Closed => std::io::pipe().unwrap().1.into(),
            Self::Full => File::options().write(true).open("/dev/full").unwrap().into(),
        }
    }
}

#[test]
fn with_its_output_closed_or_full_a_command_exits_with_0_only_if_its_work_is_whole() {
    check_all(|scene, case| {
        scene.prepare(case);
        if case.job == Job::Serves {
            return check_server(scene, case);
        }
        let mut complaints = check(scene, case, case.line);
        let as_json = format!("{} --json", case.line);
        scene.restore();
        let is_refused = scene.run(&as_json).status.code() == Some(2);
        if !is_refused {
            for complaint in check(scene, case, &as_json) {
                complaints.push(format!("with --json, {complaint}"));
            }
        }
        complaints
    });
}

fn check(scene: &Scene, case: &Case, line: &str) -> Vec<String> {
    scene.restore();
    let undisturbed = scene.run(line);
    if undisturbed.status.code() != Some(case.code) {
        let message = String::from_utf8_lossy(&undisturbed.stderr);
        return vec![format!("undisturbed, {}: {message}", undisturbed.status)];
    }
    let whole = scene.work();

    let mut complaints = Vec::new();
    for stdout in [Stdout::Closed, Stdout::Full] {
        scene.restore();
        let inbox = scene.inbox(line, "");
        let output =
            scene.command(line, "", inbox.as_ref()).stdout(stdout.open()).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        let may_end_quietly = case.job == Job::Prints && stdout == Stdout::Closed;
        let complaint = match output.status.code() {
            Some(0) if may_end_quietly && message.contains("pipe") => "it is not quiet".into(),
            Some(0) if may_end_quietly => continue,
            Some(0) if case.code != 0 => "exit 0 hides a failure".into(),
            Some(0) if stdout == Stdout::Full && !undisturbed.stdout.is_empty() => {
                "exit 0, though its output is lost".into()
            }
            Some(0) => match &differences(&scene.work(), &[&whole])[..] {
                [] => continue,
                differences => format!("exit 0, but {}", differences.join("; ")),
            },
            Some(1..=4) if may_end_quietly && case.code == 0 => "it does not end quietly".into(),
            Some(1..=4) if message.is_empty() => "it fails without a word".into(),
            Some(1..=4) => continue,
            _ => output.status.to_string(),
        };
        complaints.push(format!("{stdout:?}: {complaint}: {message}"));
    }
    complaints
}

/// A server may go on or fail, but not end as if it had served.
fn check_server(scene: &Scene, case: &Case) -> Vec<String> {
    let mut complaints = Vec::new();
    for stdout in [Stdout::Closed, Stdout::Full] {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = scene.command(case.line, "", None);
        command.env("LISTEN", &address).stdout(stdout.open()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        let mut has_served = false;
        eventually("it serves or ends", || {
            has_served = request("GET", &format!("http://{address}/healthz")).send().is_ok();
            has_served || child.try_wait().unwrap().is_some()
        });
        if has_served {
            signal("TERM", &child);
        }
        let status = child.wait().unwrap();
        if status.success() && (!has_served || stdout == Stdout::Full) {
            complaints.push(format!("{stdout:?}: exit 0"));
        }
    }
    complaints
}
