//! What each entry needs, and what the disk already has.

use super::job::{Item, Job};
use super::protected::Protected;
use super::record::Record;
use super::report::{FolderReport, failure};
use super::strays::{self, Remains, Removal};
use super::survey::{PathState, Survey};
use crate::StagedFile;
use crate::filesystem::marker::Marker;
use baostream_blob::{Error, Event};
use baostream_encoding::Hash;
use baostream_protocol::Member;
use rayon::prelude::*;
use std::collections::HashSet;
use std::fs::{self, Metadata};

#[derive(Default)]
pub(super) struct Plan {
    /// The members whose content is to come, in the directory's order.
    pub wanted: Vec<Want>,
    /// The members whose content is right.
    pub right: Vec<usize>,
    /// The members whose content is right, but whose executable bit is not.
    pub modes: Vec<usize>,
    /// The links and empty folders to make, by index.
    pub links: Vec<(usize, PathState)>,
    pub folders: Vec<(usize, PathState)>,
    pub removals: Vec<Removal>,
    pub remains: Remains,
    /// Whether the filter leaves out any entry.
    pub is_partial: bool,
    /// What is right already, and what cannot be done.
    pub report: FolderReport,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Want {
    pub member: usize,
    pub path_state: PathState,
}

/// What the file at a member's path holds.
enum Content {
    Right { size: u64, has_mode: bool },
    Other(Option<Hash>),
}

impl Plan {
    /// Compares the folder with `entries`. This blocks, and changes nothing.
    pub fn new(
        job: &Job,
        entries: &[(&str, Item)],
        marker: &Marker,
        protected: &Protected,
    ) -> Result<Self, Error> {
        let Survey { found, strays, failures, .. } = Survey::new(job, entries, marker, protected)?;
        let mut plan =
            Self { removals: strays.removals, remains: strays.remains, ..Self::default() };
        plan.is_partial = entries.len() < job.directory.entries().count();
        plan.report.failures = failures;
        plan.report.failures.extend(strays.failures);
        plan.report.hash = job.hash;
        let mut taken = Vec::new();
        for (item, path_state) in found {
            match (item, path_state) {
                (Item::File(member), PathState::Taken) => taken.push(member),
                (Item::File(member), _) => {
                    job.claim(&job.member(member).path, None, job.member(member).hash);
                    plan.wanted.push(Want { member, path_state });
                }
                (Item::Link(link), _) => plan.add_link(job, link, path_state),
                (Item::EmptyFolder(folder), _) => plan.folders.push((folder, path_state)),
            }
        }
        let contents: Vec<_> = taken.par_iter().map(|member| read(job, *member)).collect();
        for (&member, content) in taken.iter().zip(&contents) {
            plan.add_existing(job, member, content);
        }
        plan.wanted.sort_unstable_by_key(|want| want.member);
        if plan.wanted.is_empty() {
            return Ok(plan);
        }

        let mut unhashed = Vec::new();
        for (member, content) in taken.into_iter().zip(contents) {
            if let Content::Other(None) = content {
                unhashed.push(job.target(member));
            }
        }
        // A partial file is resumed where it lies.
        let is_partial =
            |path: &std::path::Path| path.to_string_lossy().ends_with(StagedFile::PARTIAL_ENDING);
        unhashed.extend(strays.files.into_iter().filter(|path| !is_partial(path)));
        if let Some(base) = &job.options.base {
            fs::read_dir(base).map_err(Error::at(base))?;
            unhashed.extend(strays::files_under(base));
        }
        let lacking =
            plan.wanted.iter().filter(|want| !job.index.has(job.member(want.member).hash));
        let sizes: HashSet<u64> = lacking.filter_map(|want| job.size(want.member)).collect();
        job.index.search(&unhashed, |size| job.is_list() || sizes.contains(&size));
        Ok(plan)
    }

    fn add_existing(&mut self, job: &Job, member: usize, content: &Content) {
        let Member { path, hash, .. } = job.member(member);
        let may_replace = match *content {
            Content::Right { .. } => job.claim(path, Some(*hash), *hash),
            Content::Other(Some(present)) => job.claim(path, Some(present), *hash),
            Content::Other(None) => !job.options.keeps_existing,
        };
        match *content {
            Content::Right { size, has_mode } => {
                self.right.push(member);
                if !has_mode {
                    self.modes.push(member);
                }
                self.report.unchanged += 1;
                self.report.size += size;
                self.report.reused += size;
            }
            Content::Other(_) if !may_replace => {
                let error = Error::Exists(job.target(member));
                self.report.failures.push(failure(path, error));
            }
            Content::Other(_) => self.wanted.push(Want { member, path_state: PathState::Taken }),
        }
    }

    fn add_link(&mut self, job: &Job, index: usize, path_state: PathState) {
        let link = &job.directory.symlinks()[index];
        let path = job.folder.join(&link.path);
        let present = match path_state {
            PathState::Taken => {
                Some(Record::hash_of_link(fs::read_link(&path).unwrap_or_default()))
            }
            _ => None,
        };
        let new = Record::hash_of_link(&link.target);
        if !job.claim(&link.path, present, new) {
            self.report.failures.push(failure(&link.path, Error::Exists(path)));
        } else if present != Some(new) {
            self.links.push((index, path_state));
        }
    }
}

/// Hashes the file at a member's path, unless its size shows that it is another.
fn read(job: &Job, member: usize) -> Content {
    let path = job.target(member);
    let Ok(metadata) = path.metadata() else { return Content::Other(None) };
    if job.size(member).is_some_and(|size| size != metadata.len()) && !job.options.keeps_existing {
        return Content::Other(None);
    }
    let is_right = |hash| match job.checksum(member) {
        Some(_) => {
            fs::File::open(&path).and_then(|it| job.is_content(member, &it, hash)).unwrap_or(false)
        }
        None => hash == job.member(member).hash,
    };
    match job.index.hash(&path) {
        Ok((hash, len)) if is_right(hash) => {
            let modes = job.executable(member).zip(is_executable(&metadata));
            let has_mode = modes.is_none_or(|(wanted, is)| wanted == is);
            // A change of mode would reach its other names too, so a copy takes its place.
            if !has_mode && has_other_names(&metadata) {
                return Content::Other(Some(hash));
            }
            job.tell(Event::Reused(len.get()));
            Content::Right { size: len.get(), has_mode }
        }
        result => Content::Other(result.ok().map(|(hash, _)| hash)),
    }
}

#[cfg(unix)]
pub(super) fn is_executable(metadata: &Metadata) -> Option<bool> {
    Some(std::os::unix::fs::MetadataExt::mode(metadata) & 0o100 != 0)
}

#[cfg(not(unix))]
pub(super) fn is_executable(_: &Metadata) -> Option<bool> {
    None
}

#[cfg(unix)]
fn has_other_names(metadata: &Metadata) -> bool {
    std::os::unix::fs::MetadataExt::nlink(metadata) > 1
}

#[cfg(not(unix))]
fn has_other_names(_: &Metadata) -> bool {
    false
}
