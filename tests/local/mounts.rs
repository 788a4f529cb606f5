//! Real file systems and devices, in a test's scratch folder. This takes root.
#![allow(dead_code, reason = "each test program mounts only some kinds")]

use baostream_harness::Program;
use std::{fs, path::PathBuf, process::Command};

/// Unmounted when dropped.
pub struct Mount(PathBuf);

impl Mount {
    /// A tmpfs with room for `size` bytes.
    pub fn small(program: &Program, name: &str, size: usize) -> Self {
        Self::by(program, name, &[&format!("mount -t tmpfs -o size={size} tmpfs")])
    }

    /// A tmpfs with room for `count` files and folders.
    pub fn few_inodes(program: &Program, name: &str, count: usize) -> Self {
        Self::by(program, name, &[&format!("mount -t tmpfs -o nr_inodes={count} tmpfs")])
    }

    /// The folder `source`, in a second place.
    pub fn bound(program: &Program, name: &str, source: &str) -> Self {
        Self::by(program, name, &[&format!("mount --bind {source}")])
    }

    /// An NTFS that ignores case.
    pub fn ignoring_case(program: &Program, name: &str) -> Self {
        let make = ["truncate -s 8M image", "mkntfs -FQq image", "lowntfs-3g -o ignore_case image"];
        Self::by(program, name, &make)
    }

    /// Runs `commands`, the last with the new folder as its final argument.
    fn by(program: &Program, name: &str, commands: &[&str]) -> Self {
        fs::create_dir(program.path(name)).unwrap();
        let script = format!("{} {name}", commands.join(" && "));
        let output = program.other("sh", &["-c", &script]).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        Self(program.path(name))
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        Command::new("umount").arg("--lazy").arg(&self.0).status().ok();
    }
}

/// A loop device, by its path. It is detached when dropped.
pub struct Device(pub String);

impl Device {
    /// One on the file `name`, which this fills with `bytes`.
    pub fn with(program: &Program, name: &str, bytes: &[u8]) -> Self {
        // A device that was detached a moment ago may still have the old file.
        fs::remove_file(program.path(name)).ok();
        program.write(name, bytes);
        let output = program.other("losetup", &["--find", "--show", name]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        Self(String::from_utf8(output.stdout).unwrap().trim().into())
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        Command::new("losetup").args(["--detach", &self.0]).status().ok();
    }
}
