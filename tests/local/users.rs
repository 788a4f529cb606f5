//! Runs `baostream` as a user for whom modes count, whoever runs the tests.

use baostream_harness::Program;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::{fs, process::Command};

/// The user and group that root's tests run it as.
pub const NOBODY: u32 = 65_534;

/// Its command. Root hands the scratch folder to [`NOBODY`], and runs it as that user.
pub fn unprivileged(program: &Program, args: &[&str]) -> Command {
    let probe = tempfile::tempfile().unwrap();
    if probe.metadata().unwrap().uid() != 0 {
        return program.command(args);
    }
    // The build may lie in a folder that only root can enter. Another process copies it,
    // since a file that a forking process has open for writing cannot be run.
    let copy = program.path("baostream");
    if !fs::exists(&copy).unwrap() {
        let args = ["-m", "755", env!("CARGO_BIN_EXE_baostream"), "baostream"];
        assert!(program.other("install", &args).status().unwrap().success());
    }
    chown(program.path(""), Some(NOBODY), Some(NOBODY)).unwrap();
    let mut command = program.other(copy, args);
    command.uid(NOBODY).gid(NOBODY);
    command
}
