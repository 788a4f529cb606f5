//! What one run is to do, which stays the same throughout.

use crate::{Filter, LocalIndex, Written, check_members};
use baostream_blob::{Error, Event, Listener};
use baostream_encoding::Hash;
use baostream_protocol::{Check, Checksum, Directory, Entry, Member};
use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::path::PathBuf;
use std::sync::Arc;

/// How a [`FolderWriter`](crate::FolderWriter) treats the folder.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct WriteOptions {
    /// It takes only the entries that this allows, and deletes nothing else.
    pub filter: Filter,
    /// A folder to copy from: the files that it has under any name, and the parts that are the same
    /// in a file with the same path.
    pub base: Option<PathBuf>,
    /// It fails with [`Error::TooLarge`] if the files claim more than so many bytes together.
    pub max_size: Option<u64>,
    /// Whether a file or link with other content is left, and reported as [`Error::Exists`].
    pub keeps_existing: bool,
    /// What it may replace all the same.
    pub written: Option<Written>,
    /// Files and folders that it never deletes, with the links that lead to them. It fails with
    /// [`Error::Protected`] rather than write to one. The base and the user's state folder need no
    /// mention.
    pub protected: Vec<PathBuf>,
    /// Whether to remove what the directory does not have, once all that it has is verified. Only
    /// then can a file become a folder or a link, or the reverse. Mounts are spared.
    pub deletes: bool,
    /// Whether it may delete many files that no earlier run wrote or verified there. Otherwise it
    /// fails with [`Error::MassDelete`] before it writes anything.
    pub allows_mass_delete: bool,
    /// Whether to put all files in place together at the end, and none if any fails.
    pub delays: bool,
    /// Whether to build the new tree beside the folder, and swap the two in one step. What the run
    /// would leave in place is carried over by hard links. Where that cannot be done it fails with
    /// [`Error::NotAtomic`], and the folder is as it was.
    pub is_atomic: bool,
    /// Whether a file that does not get its name is removed. Otherwise the next run resumes it.
    pub discards_unfinished: bool,
    /// Whether to change nothing, and report [what would change](crate::FolderReport::changes).
    pub is_dry: bool,
    /// Whether to make links that lead out of the folder. They are still never followed.
    pub allows_any_link: bool,
}

pub(super) struct Job {
    /// The whole directory, even the entries that the filter leaves out. Members are named by their
    /// index in it.
    pub directory: Directory,
    /// The directory's hash. A list has none, and knows neither sizes nor modes.
    pub hash: Option<Hash>,
    /// For the members of a list whose hash only stands for them, what they must meet.
    pub checksums: HashMap<Hash, Checksum>,
    pub folder: PathBuf,
    pub options: WriteOptions,
    pub index: Arc<LocalIndex>,
    pub listener: Listener,
}

/// An entry of the directory, by its index among those of its kind.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Item {
    File(usize),
    Link(usize),
    EmptyFolder(usize),
}

impl Job {
    /// Makes patterns that were typed as paths into the folder match what they name. This blocks.
    pub fn with_filter_as_meant(mut self) -> Result<Self, Error> {
        self.options.filter = self.options.filter.for_download(&self.folder, &self.directory)?;
        Ok(self)
    }

    pub fn member(&self, index: usize) -> &Member {
        &self.directory.members()[index]
    }

    pub fn checksum(&self, member: usize) -> Option<&Checksum> {
        self.checksums.get(&self.member(member).hash)
    }

    /// Whether `file`, which has `hash`, has a member's content. This blocks.
    pub fn is_content(&self, member: usize, mut file: &File, hash: Hash) -> io::Result<bool> {
        let checksum = match self.checksum(member) {
            Some(checksum) if checksum.possible_hash() != Some(hash) => checksum,
            _ => return Ok(hash == self.member(member).hash),
        };
        let mut check = Check::new(Some(checksum));
        file.rewind()?;
        let mut reader = BufReader::with_capacity(256 << 10, file);
        while let count @ 1.. = reader.fill_buf()?.len() {
            check.update(reader.buffer());
            reader.consume(count);
        }
        Ok(check.finish() == (hash, true))
    }

    /// The hash of a member whose file has been found right. This may block.
    pub fn present_hash(&self, member: usize) -> Hash {
        let listed = self.member(member).hash;
        match self.checksum(member) {
            Some(_) => self.index.hash(&self.target(member)).map_or(listed, |(hash, _)| hash),
            None => listed,
        }
    }

    pub fn is_list(&self) -> bool {
        self.hash.is_none()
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

    pub fn tell(&self, event: Event<'_>) {
        self.listener.tell(event);
    }

    /// The entries that the filter allows, sorted by path, unless they cannot all be written or are
    /// too large.
    pub fn select(&self) -> Result<Vec<Item>, Error> {
        let directory = &self.directory;
        let mut items = Vec::from_iter((0..directory.members().len()).map(Item::File));
        items.extend((0..directory.symlinks().len()).map(Item::Link));
        items.extend((0..directory.empty_folders().len()).map(Item::EmptyFolder));
        let listed = items.len();
        let allows = |path: &str, is_folder: bool| {
            let filter = &self.options.filter;
            if is_folder { filter.allows(format!("{path}/")) } else { filter.allows(path) }
        };
        items.retain(|item| allows(self.path_of(*item), matches!(item, Item::EmptyFolder(_))));
        items.sort_by_key(|item| self.path_of(*item));

        // Of two names that would collide, the filter may leave one out.
        let mut taken = Cow::Borrowed(directory);
        if items.len() < listed {
            taken.to_mut().retain(|it| allows(it.path(), matches!(it, Entry::EmptyFolder(_))));
        }
        check_members(&self.folder, &taken)?;
        if !self.is_list() {
            let sizes = taken.members().iter().map(|member| member.size.unverified());
            let size = sizes.fold(0, u64::saturating_add);
            Error::check_size(size, self.options.max_size)?;
            self.tell(Event::Total(size));
        }
        Ok(items)
    }

    pub fn with_paths(&self, items: &[Item]) -> Vec<(&str, Item)> {
        items.iter().map(|item| (self.path_of(*item), *item)).collect()
    }

    fn path_of(&self, item: Item) -> &str {
        match item {
            Item::File(index) => &self.member(index).path,
            Item::Link(index) => &self.directory.symlinks()[index].path,
            Item::EmptyFolder(index) => &self.directory.empty_folders()[index],
        }
    }
}
