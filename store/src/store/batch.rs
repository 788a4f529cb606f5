//! Blobs that have been hashed, and wait to be stored in one commit.

use super::backend::Progress;
use super::private::{adopt, open_or_create};
use crate::{Error, Listing};
use baostream_blob::Terms;
use baostream_encoding::{GroupSize, Hash, Layout, Params, ReadAt, Root};
use baostream_files::Counted;
use baostream_files::filesystem::lock_is_needed;
use baostream_files::filesystem::temporary::Temporary;
use baostream_files::local::Place;
use baostream_files::local::in_place::{InPlace, read_steady};
use baostream_files::local::scratch::Scratch;
use baostream_protocol::Directory;
use bytes::Bytes;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{io, ops::Range};
use tempfile::TempDir;

/// The longest blob that counts as small: one for which a file of its own costs
/// more than its bytes.
pub(crate) const SMALL: u64 = 64 * 1024;

/// The folder in a store where writes wait for their commit.
pub(crate) const WAITING: &str = "tmp";
/// The lock file in that folder, and in each workspace.
pub(crate) const LOCK: &str = "lock";
/// What a workspace's name starts with.
pub(crate) const WORKSPACE: &str = "add-";

/// Dropping a batch leaves nothing behind.
pub(crate) struct Batch {
    pub items: Vec<Item>,
    pub scratch: Scratch,
    pub progress: Progress,
    /// How its added items are kept.
    pub terms: Terms,
    /// Whether it is on the store's own file system.
    pub in_store: bool,
    /// A folder for files with names, and the lock that shows GC that it is in use.
    workspace: Mutex<Option<(TempDir, File)>>,
}

/// A blob in a batch.
pub(crate) struct Item {
    pub listing: Listing,
    pub data: Data,
    pub outboard: Place,
    /// The file that it came from, if that is to be remembered.
    pub origin: Option<InPlace>,
    /// Whether it is added in its own right, and not as a member.
    pub added: bool,
}

/// Where an item's bytes are.
pub(crate) enum Data {
    At(Place),
    /// In a file of the workspace, ready to be renamed.
    Staged(Temporary),
    /// Only in its origin.
    Outside,
    /// In the store already.
    Known,
}

impl Batch {
    pub fn new(store: Option<&Path>, progress: Progress, terms: Terms) -> Self {
        let scratch =
            Scratch::new(store.map_or_else(std::env::temp_dir, |store| store.join(WAITING)));
        Self {
            items: Vec::new(),
            scratch,
            progress,
            terms,
            in_store: store.is_some(),
            workspace: Mutex::default(),
        }
    }

    /// Its own folder in the store, made on first use.
    pub fn workspace(&self) -> io::Result<PathBuf> {
        let mut workspace = self.workspace.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((folder, _)) = &*workspace {
            return Ok(folder.path().to_owned());
        }
        // GC holds this alone, so it never finds a workspace that is yet to be locked.
        let gate = lock_file(&self.scratch.folder().join(LOCK))?;
        gate.lock_shared().map_err(lock_is_needed)?;
        let folder =
            tempfile::Builder::new().prefix(WORKSPACE).tempdir_in(self.scratch.folder())?;
        adopt(folder.path())?;
        let lock = lock_file(&folder.path().join(LOCK))?;
        lock.lock()?;
        Ok(workspace.insert((folder, lock)).0.path().to_owned())
    }

    /// A new file in its workspace.
    pub fn create_file(&self) -> io::Result<(File, Temporary)> {
        let (file, path) = Temporary::create_in(&self.workspace()?)?;
        adopt(&path).map(|()| (file, path))
    }

    /// A new file for what is being sent. In a store's folder it has a name in the workspace.
    pub fn create_spool(&self) -> io::Result<(File, Option<Temporary>)> {
        match self.in_store {
            true => self.create_file().map(|(file, path)| (file, Some(path))),
            false => Ok((tempfile::tempfile_in(self.scratch.folder())?, None)),
        }
    }

    /// Hashes such a file, once it is whole.
    pub fn hash_spool(&self, file: &File, path: Option<Temporary>) -> io::Result<Item> {
        let data = match path {
            Some(path) if file.size()? > SMALL => Data::Staged(path),
            _ => Data::At(Place::File(file.try_clone()?.into(), 0)),
        };
        self.hash(file, file, data)
    }

    /// Takes an item that was sent, if it has the `expected` hash.
    pub fn push_received(
        &mut self,
        mut item: Item,
        expected: Option<Hash>,
    ) -> Result<Listing, Error> {
        if let Some(expected) = expected.filter(|expected| *expected != item.listing.hash) {
            return Err(Error::Mismatch { expected, actual: item.listing.hash });
        }
        item.listing.name = self.terms.label.clone();
        let listing = item.listing.clone();
        self.items.push(item);
        Ok(listing)
    }

    /// Hashes a file that stays where it is.
    pub fn outside(&self, path: &Path, progress: &(dyn Fn(u64) + Sync)) -> Result<Item, Error> {
        let hash = |file: &File| self.hash(Counted(file, progress), file, Data::Outside);
        let (item, origin) = read_steady(path, hash).map_err(Error::at(path))?;
        Ok(Item { origin: Some(origin), ..item })
    }

    /// Hashes `input`, whose bytes can afterwards be read from `kept`.
    pub fn hash(&self, input: impl ReadAt, kept: &File, data: Data) -> io::Result<Item> {
        let (root, outboard) = self.scratch.encode(input)?;
        Item::in_file(&root, kept, data, outboard)
    }
}

impl Item {
    pub fn in_memory(bytes: Bytes) -> Self {
        let (outboard, root) = Params::default().outboard(&bytes);
        let is_directory = Directory::parse(&bytes).is_ok();
        Self::new(
            &root,
            is_directory,
            Data::At(Place::Memory(bytes)),
            Place::Memory(outboard.into()),
        )
    }

    fn in_file(root: &Root, file: &File, data: Data, outboard: Place) -> io::Result<Self> {
        let place = Place::File(file.try_clone()?.into(), 0);
        let directory = read_directory(root.verified_len().get(), |range| place.read(range))?;
        Ok(Self::new(root, directory.is_some(), data, outboard))
    }

    fn new(root: &Root, is_directory: bool, data: Data, outboard: Place) -> Self {
        let listing = Listing { is_directory, ..Listing::new(root.hash(), root.verified_len()) };
        Self { listing, data, outboard, origin: None, added: true }
    }

    pub fn layout(&self) -> Layout {
        Layout::new(self.listing.len, GroupSize::DEFAULT)
    }
}

/// The directory that a blob of `len` bytes is, if it is one. A store goes by
/// content alone, so a directory keeps its members however it arrived.
pub(crate) fn read_directory<E>(
    len: u64,
    read: impl Fn(Range<u64>) -> Result<Bytes, E>,
) -> Result<Option<Directory>, E> {
    let header = Directory::HEADER.len() as u64;
    if !(header..=Directory::MAX_LEN).contains(&len) || !Directory::is_header(&read(0..header)?) {
        return Ok(None);
    }
    Ok(Directory::parse(&read(0..len)?).ok())
}

/// Opens a file that exists only to be locked.
pub(crate) fn lock_file(path: &Path) -> io::Result<File> {
    open_or_create(path).or_else(|error| match error.kind() {
        // It may be another user's, and a local file can be locked by whoever can read it.
        io::ErrorKind::PermissionDenied => File::open(path).map_err(|_| error),
        _ => Err(error),
    })
}
