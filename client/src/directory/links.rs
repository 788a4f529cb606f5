//! Which links may be made, and making them.

use super::job::Job;
use super::plan::Plan;
use super::report::failure;
use crate::Error;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

/// No system follows more links than this in one path.
const MAX_HOPS: usize = 64;

/// Moves the links that would lead out of the folder from `plan` to `failures`.
pub(super) fn refuse_unsafe(job: &Job, plan: &mut Plan, failures: &mut Vec<Error>) {
    // A refusal leaves the old link there and ends all deleting, which may expose others.
    while !job.options.allows_any_link && !plan.links.is_empty() {
        if !failures.is_empty() {
            plan.hold_back(job);
        }
        let links = job.directory.symlinks();
        let new = plan.links.iter().map(|(index, _)| &links[*index]);
        let future = Future {
            top: &job.folder,
            links: new.map(|link| (link.path.as_ref(), link.target.as_ref())).collect(),
            removed: plan.removals.iter().map(|removal| &*removal.path).collect(),
        };
        let before = failures.len();
        plan.links.retain(|(index, _)| {
            let link = &links[*index];
            let is_safe = future.stays_inside(link.path.as_ref());
            if !is_safe {
                failures.push(failure(&link.path, Error::UnsafeLink(link.target.clone())));
            }
            is_safe
        });
        if failures.len() == before {
            break;
        }
    }
}

/// The folder as it will be after the run. Paths are relative to it.
struct Future<'a> {
    top: &'a Path,
    links: HashMap<&'a Path, &'a Path>,
    removed: HashSet<&'a Path>,
}

impl Future<'_> {
    /// Whether the link at `path`, and each that it passes through, has a relative target
    /// with `..` only at its start, and no more of those than it has folders above it.
    fn stays_inside(&self, path: &Path) -> bool {
        let mut ahead = Vec::from_iter(path.iter().rev().map(OsString::from));
        let (mut at, mut hops) = (PathBuf::new(), 0);
        while let Some(name) = ahead.pop() {
            at.push(name);
            let Some(target) = self.target_of(&at) else { continue };
            at.pop();
            let mut parts = target.components().filter(|it| *it != Component::CurDir).peekable();
            while parts.next_if_eq(&Component::ParentDir).is_some() {
                if !at.pop() {
                    return false;
                }
            }
            for part in parts.rev() {
                let Component::Normal(name) = part else { return false };
                ahead.push(name.into());
            }
            hops += 1;
            if hops > MAX_HOPS {
                // It is a loop, which leads nowhere.
                break;
            }
        }
        true
    }

    fn target_of(&self, path: &Path) -> Option<PathBuf> {
        if let Some(target) = self.links.get(path) {
            return Some(target.into());
        }
        let target = fs::read_link(self.top.join(path)).ok()?;
        (!path.ancestors().any(|above| self.removed.contains(above))).then_some(target)
    }
}

/// Puts a new link in the place of the one at `path`, in one step.
pub(super) fn replace(path: &Path, target: &str, prefix: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let link = tempfile::Builder::new().prefix(prefix).make_in(folder, |at| make(at, target))?;
    link.persist(path).map_err(|failed| failed.error)
}

#[cfg(unix)]
pub(super) fn make(path: &Path, target: &str) -> io::Result<()> {
    std::os::unix::fs::symlink(target, path)
}

#[cfg(windows)]
pub(super) fn make(path: &Path, target: &str) -> io::Result<()> {
    use std::os::windows::fs::{symlink_dir, symlink_file};
    let target = target.replace('/', "\\");
    match path.with_file_name(&target).is_dir() {
        true => symlink_dir(target, path),
        false => symlink_file(target, path),
    }
}
