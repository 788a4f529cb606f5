//! Keeps the folder's record of what downloads have put there, and by that record refuses to
//! delete what looks like somebody's own folder.

use super::job::{Item, Job};
use super::plan::Plan;
use super::protected::Protected;
use super::record::Record;
use super::survey::names_in;
use crate::filesystem::marker::is_leftover;
use crate::filesystem::scope::{Opening, Scope};
use crate::folder::real_path;
use crate::folder::secrets::{is_precious, is_within_secrets};
use crate::make_durable;
use baostream_blob::Error;
use baostream_encoding::Hash;
use rayon::prelude::*;
use std::fs::File;
use std::path::{Path, PathBuf};

/// So many unknown files may always be deleted.
const FEW: usize = 10;

pub(super) struct History {
    record: Record,
    /// The run's entries that go on the record's list.
    unstamped: Vec<(String, Hash)>,
    /// The members that go there too, but have only a checksum until they are written.
    unhashed: Vec<usize>,
}

impl History {
    pub fn open(job: &Job) -> Self {
        Self { record: Record::open(&job.folder), unstamped: Vec::new(), unhashed: Vec::new() }
    }

    /// Refuses to delete more than a few files that no download left, if they are most of the
    /// folder. Keys, repositories and stores are not deleted unasked in any number.
    pub fn check(&self, job: &Job, plan: &Plan, protected: &Protected) -> Result<(), Error> {
        if job.options.allows_mass_delete {
            return Ok(());
        }
        let files = plan.removals.iter().filter(|it| !it.is_folder && !is_leftover(&it.path));
        let doomed = Vec::from_iter(files.map(|removal| &removal.path));
        let is_known =
            |path: &Path| path.to_str().is_some_and(|it| self.record.knows(&slashed(it)));
        let count_unknown = || doomed.par_iter().filter(|path| !is_known(path)).count();
        let refuse = |unknown: usize, files: usize| {
            let folder = job.folder.clone();
            Err(Error::MassDelete { folder, unknown: unknown as u64, files: files as u64 })
        };
        let is_all_precious = real_path(&job.folder).is_ok_and(|top| is_within_secrets(&top));
        if doomed.iter().any(|path| (is_all_precious || is_precious(path)) && !is_known(path)) {
            return refuse(count_unknown(), count_files(&job.folder, protected, usize::MAX));
        }
        if doomed.len() <= FEW {
            return Ok(());
        }
        // Counting is cheaper than hashing, so it comes first.
        let files = count_files(&job.folder, protected, 2 * doomed.len());
        if 2 * doomed.len() <= files {
            return Ok(());
        }
        let unknown = count_unknown();
        if unknown <= FEW || 2 * unknown <= files { Ok(()) } else { refuse(unknown, files) }
    }

    /// Records the files that were found right, and what cannot be stamped as it is written.
    /// That comes before the writing, since the run may be killed.
    pub fn begin(
        &mut self,
        job: &Job,
        scope: &Scope,
        entries: &[(&str, Item)],
        plan: &Plan,
    ) -> Result<(), Error> {
        let record = &self.record;
        let right = plan.right.par_iter().map(|&index| (index, job.present_hash(index)));
        let is_unstamped =
            |&(index, hash): &(usize, Hash)| !record.is_stamped(&job.member(index).path, hash);
        let found: Vec<(usize, Hash)> = right.filter(is_unstamped).collect();

        // What no download has written may not be on the disk yet.
        let mut foreign = Vec::new();
        for &(index, hash) in &found {
            if !record.is_listed(&job.member(index).path, hash) {
                foreign.push(job.target(index));
            }
        }
        let foreign = Vec::from_iter(foreign.iter().map(PathBuf::as_path));
        make_durable(&foreign, &[]).map_err(Error::at(&job.folder))?;

        let can_stamp = record.can_stamp();
        for (index, hash) in found {
            let member = job.member(index);
            let stamp = |file: File| Record::stamp(&file, &member.path, hash);
            if !can_stamp || !scope.open(&job.target(index), Opening::ToRead).is_ok_and(stamp) {
                self.unstamped.push((member.path.clone(), hash));
            }
        }
        if !can_stamp {
            for want in &plan.wanted {
                let member = job.member(want.member);
                match job.checksum(want.member) {
                    Some(_) => self.unhashed.push(want.member),
                    None => self.unstamped.push((member.path.clone(), member.hash)),
                }
            }
        }
        for (_, item) in entries {
            if let Item::Link(index) = item {
                let link = &job.directory.symlinks()[*index];
                self.unstamped.push((link.path.clone(), Record::hash_of_link(&link.target)));
            }
        }
        self.record.expect(&self.unstamped);
        Ok(())
    }

    /// Forgets what the run has deleted, and if it `is_whole`, what it has replaced.
    pub fn end(mut self, job: &Job, is_whole: bool) {
        if !is_whole {
            return self.record.settle(&[]);
        }
        for index in self.unhashed {
            self.unstamped.push((job.member(index).path.clone(), job.present_hash(index)));
        }
        self.record.settle(&self.unstamped);
    }
}

/// A path as a directory spells it.
pub(super) fn slashed(path: &str) -> String {
    path.replace(std::path::MAIN_SEPARATOR, "/")
}

/// How many files and links there are under `top`. It stops soon after it has found `enough`.
fn count_files(top: &Path, protected: &Protected, enough: usize) -> usize {
    let mut count = 0;
    let mut folders = vec![PathBuf::new()];
    while count < enough
        && let Some(folder) = folders.pop()
    {
        for (name, kind) in names_in(&top.join(&folder)).unwrap_or_default() {
            let path = folder.join(name);
            if protected.covers(&path) {
                continue;
            }
            if kind.is_dir() {
                folders.push(path);
            } else if !is_leftover(&path) {
                count += 1;
            }
        }
    }
    count
}
