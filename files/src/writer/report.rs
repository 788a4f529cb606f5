//! What a download of many files did, or would do.

use super::job::Job;
use super::links;
use super::plan::Plan;
use super::survey::PathState;
use crate::StagedFile;
use baostream_blob::Error;
use baostream_encoding::Hash;
use baostream_encoding::Mode;
use std::collections::HashSet;
use std::path::PathBuf;

/// What a [`FolderWriter`](crate::FolderWriter) did.
#[derive(Debug, Default)]
#[non_exhaustive]
#[must_use = "some entries may have failed"]
pub struct FolderReport {
    /// The hash of the directory. A list has none. It is that of the folder too only if the
    /// folder [`is_exact`](Self::is_exact).
    pub hash: Option<Hash>,
    /// The bytes of the files that were verified.
    pub size: u64,
    /// How many of them were already on this machine.
    pub reused: u64,
    /// How many files came from a mirror, wholly or in part.
    pub fetched: u64,
    /// How many were made from content that was at hand under another name.
    pub copied: u64,
    /// How many were right already.
    pub unchanged: u64,
    /// How many links were made.
    pub linked: u64,
    /// How many files, links and folders were removed.
    pub deleted: u64,
    /// How many files, links and empty folders the directory lacks, and
    /// [deleting](crate::WriteOptions::deletes) would have removed. Those of a list are not counted.
    pub left: u64,
    /// Whether more may be left, since not all of the folder was searched.
    pub may_have_more_left: bool,
    /// Whether the folder now holds all of the directory, and nothing else.
    pub is_exact: bool,
    /// After a dry run, each path that would change, relative to the folder and sorted.
    /// The figures above then rest on the sizes that are claimed, and foresee no repairs.
    pub changes: Vec<(PathBuf, Change)>,
    /// An [`Error::Member`] for each path that failed, sorted. A dry run puts an
    /// [`Error::MassDelete`] first, where a real run would fail with that.
    pub failures: Vec<Error>,
    /// Whether failures came in time to stop the deletions, the changes of kind and the
    /// delayed updates. Files that waited for those are still counted above.
    pub is_held_back: bool,
}

/// What would happen to a path.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Change {
    /// What is there would be removed.
    Delete,
    /// A new file would be fetched.
    Fetch,
    /// The file would be repaired or replaced.
    Update,
    /// The file would be made from content that is at hand.
    Copy,
    /// The file would become a program, or cease to be one.
    Mode,
    /// A link would be made.
    Link,
    /// An empty folder would be made.
    Folder,
}

impl FolderReport {
    /// The first failure as an error, if there is one.
    pub fn into_result(mut self) -> Result<Self, Error> {
        if self.failures.is_empty() { Ok(self) } else { Err(self.failures.swap_remove(0)) }
    }

    pub(super) fn sorted(mut self) -> Self {
        fn path(error: &Error) -> &str {
            if let Error::Member { path, .. } = error { path } else { "" }
        }
        self.failures.sort_by(|a, b| path(a).cmp(path(b)));
        self.changes.sort_unstable();
        self
    }
}

impl Plan {
    /// Notes in `report` what the folder has besides the directory.
    pub fn note_remains(&self, job: &Job, report: &mut FolderReport) {
        if job.is_list() {
            return;
        }
        // A partial file may have become a member meanwhile.
        let is_there = |path: &&PathBuf| {
            !path.to_string_lossy().ends_with(StagedFile::PARTIAL_ENDING)
                || job.folder.join(path).symlink_metadata().is_ok()
        };
        report.left = self.remains.left.iter().filter(is_there).count() as u64;
        report.may_have_more_left = self.remains.is_cut_short;
        let has_others = report.left > 0 || self.remains.has_spared || self.remains.is_cut_short;
        report.is_exact =
            !has_others && !self.is_partial && report.failures.is_empty() && !job.options.is_dry;
    }
}

pub(super) fn failure(path: &str, error: Error) -> Error {
    error.of_member(path.trim_end_matches('/'))
}

/// What `plan` would do, if the mirrors had all that it wants.
pub(super) fn preview(job: &Job, mut plan: Plan) -> FolderReport {
    let mut report = std::mem::take(&mut plan.report);
    links::refuse_unsafe(job, &mut plan, &mut report.failures);
    if !report.failures.is_empty() {
        plan.hold_back(job);
        report.is_held_back = true;
    }
    plan.note_remains(job, &mut report);
    let directory = &job.directory;
    let changes = &mut report.changes;
    let mut at_hand = HashSet::from([Mode::PLAIN.hasher().finalize()]);
    for want in &plan.wanted {
        let member = job.member(want.member);
        let size = job.size(want.member).unwrap_or(0);
        report.size = report.size.saturating_add(size);
        let change = if job.index.has(member.hash) || !at_hand.insert(member.hash) {
            report.copied += 1;
            report.reused = report.reused.saturating_add(size);
            Change::Copy
        } else {
            report.fetched += 1;
            if want.path_state == PathState::Taken { Change::Update } else { Change::Fetch }
        };
        changes.push((member.path.as_str().into(), change));
    }
    let mut add = |path: &str, change| changes.push((path.into(), change));
    plan.modes.iter().for_each(|member| add(&job.member(*member).path, Change::Mode));
    plan.links.iter().for_each(|(link, _)| add(&directory.symlinks()[*link].path, Change::Link));
    plan.folders.iter().for_each(|(it, _)| add(&directory.empty_folders()[*it], Change::Folder));
    (report.linked, report.deleted) = (plan.links.len() as u64, plan.removals.len() as u64);
    for removal in plan.removals {
        let path = match removal.path.to_str() {
            Some(path) => super::history::slashed(path).into(),
            None => removal.path,
        };
        changes.push((path, Change::Delete));
    }
    report.sorted()
}
