//! Serves files and folders where they lie, with no store.

use crate::folder::locate;
use crate::local::in_place::{InPlace, Stamp, open_unchanged, read_steady};
use crate::local::scratch::Scratch;
use crate::local::{LocalBlob, Place, unblock};
use crate::{Blob, Error, Filter, Listing, Pack, Scan, Skipped, Source};
use async_trait::async_trait;
use baostream_encoding::{Format, GroupSize, Hash, Layout, Params, ReadAt, VerifiedLen};
use baostream_protocol::{Directory, Member};
use bytes::Bytes;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

/// How many files are kept open between requests.
const OPEN_FILES: usize = 128;

/// A source of files in place. Their outboards live in one temporary file, which
/// goes when this does.
///
/// A file whose size, times or identity change is hashed again when it is next opened, and
/// is [`Error::Changed`] if its content differs.
pub struct Files {
    entries: BTreeMap<[u8; 32], Arc<Entry>>,
    /// The names that a blob was added under, beside the one in its listing.
    other_names: HashMap<Hash, Vec<String>>,
    outboards: Scratch,
    filter: Filter,
    open: quick_cache::sync::Cache<Hash, (Blob, Arc<File>, Stamp)>,
}

/// What was added from a path.
#[derive(Debug)]
#[non_exhaustive]
pub struct Added {
    /// The hash of the file, or of the folder's directory.
    pub hash: Hash,
    /// The directory, if the path was a folder.
    pub directory: Option<Directory>,
    /// What the folder had that a directory cannot hold.
    pub skipped: Vec<Skipped>,
}

struct Entry {
    listing: Listing,
    outboard: Place,
    /// A directory's blob, which is in no file.
    content: Option<Bytes>,
    /// The files with this content. The lock also lets one request at a time hash
    /// a changed file.
    copies: Mutex<Vec<InPlace>>,
}

impl Default for Files {
    fn default() -> Self {
        Self::new()
    }
}

impl Files {
    /// A source with no files.
    pub fn new() -> Self {
        let open = quick_cache::sync::Cache::new(OPEN_FILES);
        Self {
            entries: BTreeMap::new(),
            other_names: HashMap::new(),
            outboards: Scratch::new(std::env::temp_dir()),
            filter: Filter::default().for_sharing(),
            open,
        }
    }

    /// From now on it takes only those files of a folder that `filter` allows.
    pub fn with_filter(self, filter: Filter) -> Self {
        Self { filter: filter.for_sharing(), ..self }
    }

    /// Hashes a file, or a folder and all in it, and offers it from then on. This
    /// blocks. `progress` is called with each count of bytes read.
    pub fn add(&mut self, path: &Path, progress: &(dyn Fn(u64) + Sync)) -> Result<Added, Error> {
        let (absolute, name) = locate(path)?;
        if !absolute.is_dir() {
            Scan::check_file(path, &self.filter)?;
            let (hash, _) = self.add_file(&absolute, &name, progress).map_err(Error::at(path))?;
            return Ok(Added { hash, directory: None, skipped: Vec::new() });
        }
        let scan = Scan::filtered(&absolute, &self.filter)?;
        let mut members = Vec::with_capacity(scan.files.len());
        for file in &scan.files {
            let name = format!("{name}/{}", file.member);
            let (hash, len) =
                self.add_file(&file.path, &name, progress).map_err(Error::at(&file.path))?;
            members.push(Member::new(&*file.member, hash, len, file.executable));
        }
        let directory = scan.directory(members)?;
        let content = Bytes::from(directory.to_bytes());
        let (outboard, root) = Params::default().outboard(&content);
        let mut listing = Listing::new(root.hash(), root.verified_len());
        (listing.name, listing.is_directory) = (Some(name), true);
        let outboard = Place::Memory(outboard.into());
        let entry = Entry { listing, outboard, content: Some(content), copies: Mutex::default() };
        if let Some(twin) = self.entries.insert(root.hash().into(), Arc::new(entry)) {
            self.other_names.entry(root.hash()).or_default().extend(twin.listing.name.clone());
        }
        Ok(Added { hash: root.hash(), directory: Some(directory), skipped: scan.skipped })
    }

    fn add_file(
        &mut self,
        path: &Path,
        name: &str,
        progress: &(dyn Fn(u64) + Sync),
    ) -> io::Result<(Hash, VerifiedLen)> {
        let mut tail = self.outboards.tail()?;
        let (root, copy) = read_steady(path, |file| {
            Params::default().encode_file(Format::Outboard, Counted(file, progress), &mut tail)
        })?;
        let entry = self.entries.entry(root.hash().into()).or_insert_with(|| {
            let mut listing = Listing::new(root.hash(), root.verified_len());
            listing.name = Some(name.to_owned());
            let outboard = tail.place();
            Arc::new(Entry { listing, outboard, content: None, copies: Mutex::default() })
        });
        if entry.listing.name.as_deref() != Some(name) {
            self.other_names.entry(root.hash()).or_default().push(name.to_owned());
        }
        let mut copies = entry.copies.lock().unwrap_or_else(PoisonError::into_inner);
        copies.push(copy);
        Ok((root.hash(), root.verified_len()))
    }
}

#[async_trait]
impl Source for Files {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        if let Some((blob, file, stamp)) = self.open.get(&hash) {
            if stamp.still_fits(&file) {
                return Ok(blob);
            }
            self.open.remove(&hash);
        }
        let entry = self.entries.get(hash.as_bytes()).ok_or(Error::NotFound(hash))?.clone();
        if let Some(content) = &entry.content {
            return Ok(entry.blob(Place::Memory(content.clone()), PathBuf::new()));
        }
        let opened = unblock(move || entry.open_copy()).await?;
        self.open.insert(hash, opened.clone());
        Ok(opened.0)
    }

    async fn pack(&self, hash: Hash) -> Result<Option<Pack>, Error> {
        let Some(entry) = self.entries.get(hash.as_bytes()).cloned() else { return Ok(None) };
        let pack = unblock(move || {
            let copies = entry.copies.lock().unwrap_or_else(PoisonError::into_inner);
            Pack::beside(copies.iter().map(|copy| &*copy.path), hash)
        });
        Pack::unless_blob_is_gone(pack.await, self, hash).await
    }

    async fn list(&self, after: Option<Hash>, limit: usize) -> Result<Vec<Listing>, Error> {
        let start = after.map_or(Bound::Unbounded, |hash| Bound::Excluded(*hash.as_bytes()));
        let entries = self.entries.range((start, Bound::Unbounded)).take(limit);
        let describe = |Entry { listing, .. }: &Entry| {
            let other_names = self.other_names.get(&listing.hash).cloned().unwrap_or_default();
            Listing { other_names, ..listing.clone() }
        };
        Ok(entries.map(|(_, entry)| describe(entry)).collect())
    }
}

impl Entry {
    /// Opens the first of its files that still has its content.
    fn open_copy(&self) -> Result<(Blob, Arc<File>, Stamp), Error> {
        let Listing { hash, len, .. } = self.listing;
        let mut copies = self.copies.lock().unwrap_or_else(PoisonError::into_inner);
        let (file, InPlace { path, stamp, .. }) = open_unchanged(&mut copies, hash, len)?;
        Ok((self.blob(Place::File(file.clone(), 0), path), file, stamp))
    }

    fn blob(&self, data: Place, path: PathBuf) -> Blob {
        let Listing { hash, len, ref name, .. } = self.listing;
        let layout = Layout::new(len, GroupSize::DEFAULT);
        let local = LocalBlob { hash, layout, data, outboard: self.outboard.clone(), path };
        Blob::new(hash, len, Arc::new(local)).with_name(name.as_deref().unwrap_or_default())
    }
}

/// An input that reports each count of bytes read from it, for a progress bar.
pub struct Counted<'a, R>(pub R, pub &'a (dyn Fn(u64) + Sync));

impl<R: ReadAt> ReadAt for Counted<'_, R> {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(offset, buffer).inspect(|()| self.1(buffer.len() as u64))
    }
}
