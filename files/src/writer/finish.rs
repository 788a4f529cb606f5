//! The end of a run: deletions, the files that were held back, modes, folders, and links last.

use super::job::Job;
use super::links::refuse_unsafe;
use super::plan::Plan;
use super::report::{FolderReport, failure};
use super::staging::{HELD, Held, Staging};
use super::strays::Removal;
use super::survey::PathState;
use crate::filesystem::folder_of;
use crate::filesystem::marker::Marker;
use crate::filesystem::scope::{Opening, Scope};
use crate::filesystem::temporary::Temporary;
use crate::folder::{place_within, set_executable};
use crate::{StagedFile, make_durable, sync_file};
use baostream_blob::Error;
use baostream_encoding::Hash;
use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

impl Plan {
    /// Leaves out what a run with a failure must not do.
    pub fn hold_back(&mut self, job: &Job) {
        let goes_ahead = |path_state: PathState| {
            !job.options.delays && !matches!(path_state, PathState::Blocked(_))
        };
        self.removals.clear();
        self.wanted.retain(|want| goes_ahead(want.path_state));
        self.modes.retain(|_| goes_ahead(PathState::Taken));
        self.links.retain(|(_, path_state)| goes_ahead(*path_state));
        self.folders.retain(|(_, path_state)| goes_ahead(*path_state));
    }
}

/// Carries out the rest of `plan`, once all sources have had their turn. This blocks.
pub(super) fn finish(staging: &Staging, mut plan: Plan) -> Result<FolderReport, Error> {
    let job = &*staging.job;
    let scope = &staging.marker.scope;
    staging.check_lock()?;
    let (held, mut report) = staging.close();
    refuse_unsafe(job, &mut plan, &mut report.failures);
    if report.failures.is_empty() {
        swap_in(job, scope, held, &plan.removals, &mut report)?;
    } else {
        plan.hold_back(job);
        report.is_held_back = true;
    }

    add_other_entries(staging, &plan, &mut report);
    staging.check_lock()?;
    if report.failures.is_empty() {
        clear_partial_files(job, scope, &plan.remains.left);
    }
    sync(job, &plan).map_err(Error::at(&job.folder))?;
    plan.note_remains(job, &mut report);
    Ok(report.sorted())
}

/// Changes the modes, and makes the empty folders and the links.
pub(super) fn add_other_entries(staging: &Staging, plan: &Plan, report: &mut FolderReport) {
    let job = &*staging.job;
    let scope = &staging.marker.scope;
    let mut attempt = |path: &str, result: Result<(), Error>| {
        result.map_err(|error| report.failures.push(failure(path, error))).is_ok()
    };
    for &index in &plan.modes {
        let member = job.member(index);
        let path = job.target(index);
        let set = scope.open(&path, Opening::ToRead).and_then(|file| {
            set_executable(&file, member.executable)?;
            sync_file(&file)
        });
        attempt(&member.path, set.map_err(Error::at(&path)));
    }
    let place = |path| place_within(scope, &job.folder, path);
    for &(index, _) in &plan.folders {
        let path = &job.directory.empty_folders()[index];
        attempt(path, place(path).and_then(|at| scope.create_folders(&at).map_err(Error::at(&at))));
    }
    for &(index, path_state) in &plan.links {
        let link = &job.directory.symlinks()[index];
        let made = if path_state == PathState::Taken {
            let at = job.folder.join(&link.path);
            replace_link(&staging.marker, &at, &link.target).map_err(Error::at(&at))
        } else {
            place(&link.path)
                .and_then(|at| scope.make_link(&at, &link.target).map_err(Error::at(&at)))
        };
        report.linked += u64::from(attempt(&link.path, made));
    }
}

/// Removes those of `strays` in which an earlier run began a file that is whole now.
fn clear_partial_files(job: &Job, scope: &Scope, strays: &[PathBuf]) {
    for stray in strays {
        let stem = stray.to_str().and_then(|path| path.strip_suffix(StagedFile::PARTIAL_ENDING));
        let Some(stem) = stem else { continue };
        // No run makes a link of such a name.
        if job.folder.join(stray).is_symlink() {
            continue;
        }
        let was_held = stem.rsplit_once(HELD).is_some_and(|(_, end)| Hash::from_hex(end).is_ok());
        if was_held || (job.directory.get(stem).is_some() && job.options.filter.allows(stem)) {
            // One that stays is only clutter.
            let _ = scope.remove_file(&job.folder.join(stray));
        }
    }
}

/// Puts a new link in the place of the one at `path`, in one step.
fn replace_link(marker: &Marker, path: &Path, target: &str) -> io::Result<()> {
    let make = |at: &Path| marker.scope.make_link(at, target);
    let ((), link) = Temporary::make_within(&marker.scope, folder_of(path), marker.prefix(), make)?;
    link.rename(path)
}

/// Makes the names durable in every folder that has an entry or has lost one. An
/// earlier run may have ended before it did so for the entries that this one found right.
pub(super) fn sync(job: &Job, plan: &Plan) -> io::Result<()> {
    let entries = job.directory.entries().map(|entry| Path::new(entry.path()));
    let removed = plan.removals.iter().map(|removal| removal.path.as_path());
    let mut relative = HashSet::from([Path::new("")]);
    for path in entries.chain(removed) {
        for above in path.ancestors().skip(1) {
            if !relative.insert(above) {
                break;
            }
        }
    }
    relative.extend(job.directory.empty_folders().iter().map(Path::new));
    let mut folders = Vec::from_iter(relative.into_iter().map(|path| job.folder.join(path)));
    folders.retain(|folder| folder.is_dir());
    make_durable(&[], &Vec::from_iter(folders.iter().map(PathBuf::as_path)))
}

/// Deletes, and gives the held files their names. They are durable before anything goes.
fn swap_in(
    job: &Job,
    scope: &Scope,
    held: Held,
    removals: &[Removal],
    report: &mut FolderReport,
) -> Result<(), Error> {
    let files = held.files.sync().map_err(Error::at(&job.folder))?;
    // The plan may list an earlier run's partial file for removal, which now holds a member.
    let in_use: HashSet<_> = held.paths.values().collect();
    for Removal { path, is_folder } in removals {
        let full = job.folder.join(path);
        if in_use.contains(&full) {
            continue;
        }
        match if *is_folder { scope.remove_folder(&full) } else { scope.remove_file(&full) } {
            Ok(()) => report.deleted += 1,
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                report.failures.push(failure(&path.to_string_lossy(), Error::at(&full)(error)));
            }
        }
    }
    for member in held.paths.keys() {
        let path = &job.member(*member).path;
        place_within(scope, &job.folder, path).map_err(|error| failure(path, error))?;
    }
    files.commit(&job.folder).map_err(Error::at(&job.folder))
}
