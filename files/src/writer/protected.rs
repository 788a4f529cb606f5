//! What a run leaves alone in its folder: the files that it depends on, and other file systems.

use super::job::Job;
use super::plan::Plan;
use crate::folder::inputs::resolve;
use baostream_blob::Error;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// Paths are relative to the folder.
pub(super) struct Protected {
    /// Each with all that is in it, and the links that lead to them.
    inputs: HashSet<PathBuf>,
    /// The real path of the folder.
    top: PathBuf,
    /// None where the system does not list them.
    mounts: Option<HashSet<PathBuf>>,
}

impl Protected {
    pub fn new(job: &Job) -> Result<Self, Error> {
        let top = resolve(&job.folder, &mut Vec::new());
        let mut paths = Vec::new();
        let state = crate::state_folder();
        for input in job.options.protected.iter().chain(&state) {
            let real = resolve(input, &mut paths);
            if real == top {
                return Err(Error::Protected(job.folder.clone()));
            }
            paths.push(real);
        }
        // A folder may be its own base.
        if let Some(base) = &job.options.base {
            let real = resolve(base, &mut paths);
            paths.push(real);
        }
        let mounts = mount_points().map(|mounts| inside(&top, mounts));
        Ok(Self { inputs: inside(&top, paths), top, mounts })
    }

    /// Whether `path` must stay with all that is in it.
    pub fn covers(&self, path: &Path) -> bool {
        is_in(&self.inputs, path) || self.is_mounted(path)
    }

    /// Whether the folder at `path` is needed for an input, which may be yet to be made.
    pub fn is_above_input(&self, path: &Path) -> bool {
        self.inputs.iter().any(|input| input.starts_with(path))
    }

    /// Something in the folder that cannot be carried into another by hard links: a mount, or a folder
    /// that this run uses, such as its cache.
    pub fn immovable(&self) -> Option<&Path> {
        let folders = self.inputs.iter().filter(|path| {
            self.top.join(path).symlink_metadata().is_ok_and(|found| found.is_dir())
        });
        self.mounts.iter().flatten().chain(folders).next().map(PathBuf::as_path)
    }

    /// Whether the folder itself is where a file system is mounted.
    pub fn is_mount_point(&self) -> bool {
        mount_points().is_some_and(|mounts| mounts.contains(&self.top))
    }

    /// Refuses a plan that would write to an input.
    pub fn check(&self, job: &Job, plan: &Plan) -> Result<(), Error> {
        let files = plan.wanted.iter().map(|want| &job.member(want.member).path);
        let modes = plan.modes.iter().map(|member| &job.member(*member).path);
        let links = plan.links.iter().map(|(link, _)| &job.directory.symlinks()[*link].path);
        let folders = plan.folders.iter().map(|(it, _)| &job.directory.empty_folders()[*it]);
        let mut paths = files.chain(modes).chain(links).chain(folders);
        match paths.find(|path| is_in(&self.inputs, path.as_ref())) {
            Some(path) => Err(Error::Protected(job.folder.join(path))),
            None => Ok(()),
        }
    }

    fn is_mounted(&self, path: &Path) -> bool {
        match &self.mounts {
            Some(mounts) => is_in(mounts, path),
            None => device(&self.top.join(path)).is_some_and(|it| Some(it) != device(&self.top)),
        }
    }
}

fn is_in(set: &HashSet<PathBuf>, path: &Path) -> bool {
    !set.is_empty() && path.ancestors().any(|above| set.contains(above))
}

/// Those of `paths` that lie below `top`, relative to it.
fn inside(top: &Path, paths: Vec<PathBuf>) -> HashSet<PathBuf> {
    let relative = paths.iter().filter_map(|path| path.strip_prefix(top).ok());
    relative.filter(|path| *path != "").map(Path::to_owned).collect()
}

/// Only this list shows a folder that is mounted from the same device.
#[cfg(unix)]
fn mount_points() -> Option<Vec<PathBuf>> {
    use std::os::unix::ffi::OsStringExt;
    let table = std::fs::read("/proc/self/mountinfo").ok()?;
    let mut points = Vec::new();
    for line in table.split(|byte| *byte == b'\n') {
        let Some(field) = line.split(|byte| *byte == b' ').nth(4) else { continue };
        // A backslash starts the three octal digits of a byte.
        let mut parts = field.split(|byte| *byte == b'\\');
        let mut point = parts.next()?.to_vec();
        for part in parts {
            let (digits, rest) = part.split_at_checked(3)?;
            point.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
            point.extend(rest);
        }
        points.push(std::ffi::OsString::from_vec(point).into());
    }
    Some(points)
}

#[cfg(unix)]
fn device(path: &Path) -> Option<u64> {
    Some(std::os::unix::fs::MetadataExt::dev(&path.symlink_metadata().ok()?))
}

/// There a mount is a link, which is never followed.
#[cfg(not(unix))]
fn mount_points() -> Option<Vec<PathBuf>> {
    Some(Vec::new())
}

#[cfg(not(unix))]
fn device(_: &Path) -> Option<u64> {
    None
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn protected(top: &str, input: &str) -> Protected {
        Protected { inputs: HashSet::from([input.into()]), top: top.into(), mounts: None }
    }

    #[test]
    fn the_folders_above_an_input_are_needed_before_it_is_made() {
        let protected = protected("/", "state/baostream/seen");
        assert!(protected.is_above_input("state".as_ref()));
        assert!(!protected.is_above_input("state/other".as_ref()));
    }

    #[test]
    fn where_mounts_are_not_listed_they_are_known_by_their_device() {
        let protected = protected("/", "input");
        assert!(protected.covers("dev".as_ref()) && !protected.covers(".".as_ref()));
    }
}
