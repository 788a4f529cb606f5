//! What one run is to do, which stays the same throughout.

use super::list::Origins;
use crate::mirrors::Mirrors;
use crate::{Error, Event, Hash, Remote, Written};
use baostream_protocol::{Directory, Entry, Member};
use baostream_store::{Filter, check_members};
use std::borrow::Cow;
use std::path::PathBuf;

#[derive(Debug, Clone, Default)]
pub(super) struct Options {
    pub filter: Filter,
    pub base: Option<PathBuf>,
    pub max_size: Option<u64>,
    pub keeps_existing: bool,
    /// What it may replace all the same.
    pub written: Option<Written>,
    pub protected: Vec<PathBuf>,
    pub deletes: bool,
    pub allows_mass_delete: bool,
    pub delays: bool,
    pub is_dry: bool,
    pub allows_any_link: bool,
}

pub(super) struct Job {
    pub remote: Remote,
    /// The whole directory, even the entries that the filter leaves out. Members are named by their
    /// index in it.
    pub directory: Directory,
    pub listing: Listing,
    pub folder: PathBuf,
    pub options: Options,
}

pub(super) enum Listing {
    /// The directory has this hash, and its members are blobs of the remote.
    Blob(Hash),
    /// It was made from a list, which knows neither sizes nor modes.
    List(Origins),
}

/// An entry of the directory, by its index among those of its kind.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Item {
    File(usize),
    Link(usize),
    EmptyFolder(usize),
}

impl Job {
    pub fn new(
        remote: &Remote,
        (hash, directory): (Hash, Directory),
        folder: PathBuf,
        options: Options,
    ) -> Self {
        Self { remote: remote.bases(), directory, listing: Listing::Blob(hash), folder, options }
    }

    /// Makes patterns that were typed as paths into the folder match what they name. This blocks.
    pub fn with_filter_as_meant(mut self) -> Result<Self, Error> {
        self.options.filter = self.options.filter.for_download(&self.folder, &self.directory)?;
        Ok(self)
    }

    pub fn member(&self, index: usize) -> &Member {
        &self.directory.members()[index]
    }

    pub fn is_list(&self) -> bool {
        matches!(self.listing, Listing::List(_))
    }

    /// The size that a member is said to have, which is only a hint.
    pub fn size(&self, member: usize) -> Option<u64> {
        (!self.is_list()).then(|| self.member(member).size.unverified())
    }

    pub fn executable(&self, member: usize) -> Option<bool> {
        (!self.is_list()).then(|| self.member(member).executable)
    }

    pub fn target(&self, member: usize) -> PathBuf {
        self.folder.join(&self.member(member).path)
    }

    /// The file with a member's path in the base, if there is one.
    pub fn in_base(&self, member: usize) -> Option<PathBuf> {
        let path = self.options.base.as_ref()?.join(&self.member(member).path);
        path.is_file().then_some(path)
    }

    /// Whether the entry at `path` may come to have the content `new`. It has the content
    /// `present`, if it exists.
    pub fn claim(&self, path: &str, present: Option<Hash>, new: Hash) -> bool {
        match &self.options.written {
            _ if !self.options.keeps_existing => true,
            Some(written) => written.claim(&self.folder.join(path), present, new),
            None => present.is_none_or(|present| present == new),
        }
    }

    /// The mirrors to ask for a member.
    pub fn mirrors(&self, member: usize) -> Cow<'_, Mirrors> {
        match &self.listing {
            Listing::Blob(_) => Cow::Borrowed(&self.remote.mirrors),
            Listing::List(origins) => {
                Cow::Owned(origins.mirrors(&self.remote.mirrors, member, self.member(member)))
            }
        }
    }

    pub fn tell(&self, event: Event<'_>) {
        self.remote.mirrors.tell(event);
    }

    /// The entries that the filter allows, sorted by path, if they can all be written.
    pub fn select(&self) -> Result<Vec<(&str, Item)>, Error> {
        let (directory, filter) = (&self.directory, &self.options.filter);
        let files = directory.members().iter().map(|member| member.path.as_str());
        let links = directory.symlinks().iter().map(|link| link.path.as_str());
        let folders = directory.empty_folders().iter().map(String::as_str);
        let mut entries = Vec::from_iter(files.zip((0..).map(Item::File)));
        entries.extend(links.zip((0..).map(Item::Link)));
        entries.extend(folders.zip((0..).map(Item::EmptyFolder)));
        let listed = entries.len();
        let allows = |path: &str, is_folder| match is_folder {
            true => filter.allows(format!("{path}/")),
            false => filter.allows(path),
        };
        entries.retain(|(path, item)| allows(path, matches!(item, Item::EmptyFolder(_))));
        entries.sort_by_key(|(path, _)| *path);

        // Of two names that would collide, the filter may leave one out.
        let mut taken = Cow::Borrowed(directory);
        if entries.len() < listed {
            taken.to_mut().retain(|it| allows(it.path(), matches!(it, Entry::EmptyFolder(_))));
        }
        check_members(&self.folder, &taken)?;
        Ok(entries)
    }

    pub fn claimed_size(&self, entries: &[(&str, Item)]) -> Option<u64> {
        entries.iter().try_fold(0u64, |sum, (_, item)| match item {
            Item::File(member) => Some(sum.saturating_add(self.size(*member)?)),
            _ => Some(sum),
        })
    }
}
