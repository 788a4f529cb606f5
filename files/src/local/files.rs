//! Files and folders as a source of blobs, read where they lie.

use crate::folder::locate;
use crate::folder::scan::hash_steady;
use crate::local::in_place::{InPlace, Stamp, open_unchanged, read_steady};
use crate::local::packs::pack_beside;
use crate::local::scratch::Scratch;
use crate::local::{LocalBlob, Place};
use crate::{Counted, Filter, Scan, ScannedFile, Skipped};
use async_trait::async_trait;
use baostream_blob::{Blob, Bulk, Error, Listing, Pack, Role, Source, Wanted, run_all, unblock};
use baostream_encoding::{GroupSize, Hash, Layout, Mode, ProofCache, VerifiedLen};
use baostream_protocol::Directory;
use bytes::Bytes;
use rayon::prelude::*;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// How many files are kept open between requests.
const OPEN_FILES: usize = 128;
/// How many batches of small files a copy has under way.
const BATCHES: usize = 8;

/// A source of files in place. Their outboards live in one temporary file, which
/// goes when this does.
///
/// A file whose size, times or identity change is hashed again when it is next opened, and
/// is [`Error::Changed`] if its content differs.
pub struct Files {
    entries: BTreeMap<[u8; 32], Arc<Entry>>,
    /// The blobs of the folders' directories, which are in no file.
    listings: BTreeMap<[u8; 32], Blob>,
    /// The names that a blob was added under, beside the one in its listing.
    other_names: HashMap<Hash, Vec<String>>,
    outboards: Arc<Scratch>,
    /// A smaller file gets its outboard only when it is opened.
    outboards_from: u64,
    filter: Filter,
    open: quick_cache::sync::Cache<Hash, (Blob, Arc<File>, Stamp)>,
}

/// A file or a folder that a filter has let through, and that has not been read.
#[derive(Debug)]
pub struct Selection {
    /// As the user has spelled it, and where it really is.
    path: PathBuf,
    real: PathBuf,
    name: String,
    scan: Option<Scan>,
    size: u64,
}

/// What was added from a path.
#[derive(Debug)]
pub struct Added {
    /// The hash of the file, or of the folder's directory.
    pub hash: Hash,
    /// The length of that blob.
    pub len: VerifiedLen,
    /// The last segment of the path.
    pub name: String,
    /// The directory, if the path was a folder.
    pub directory: Option<Directory>,
    /// What the folder had that a directory cannot hold.
    pub skipped: Vec<Skipped>,
}

struct Entry {
    hash: Hash,
    len: VerifiedLen,
    name: String,
    outboard: OnceLock<Place>,
    /// The files with this content. The lock also lets one request at a time hash
    /// a changed file.
    copies: Mutex<Vec<InPlace>>,
}

/// A file that has been hashed.
struct Hashed {
    hash: Hash,
    len: VerifiedLen,
    file: InPlace,
    outboard: Option<Place>,
}

impl Selection {
    /// Lists the file or folder at `path`, and refuses what `filter` does. This blocks.
    pub fn new(path: &Path, filter: &Filter) -> Result<Self, Error> {
        let (real, name) = locate(path)?;
        let (scan, size) = if real.is_dir() {
            let scan = Scan::filtered(path, filter)?;
            let size = scan.size();
            (Some(scan), size)
        } else {
            Scan::check_file(path, filter)?;
            (None, path.metadata().map_err(Error::at(path))?.len())
        };
        Ok(Self { path: path.to_owned(), real, name, scan, size })
    }

    /// The bytes of all its files.
    pub fn size(&self) -> u64 {
        self.size
    }
}

impl Added {
    /// The blob and its members, as a [copy](baostream_blob::Copier::tree) takes them.
    pub fn wanted(&self, role: Role) -> (Wanted, Vec<Wanted>) {
        let mut top = Wanted::new(self.hash, Some(self.len.get()), role);
        top.name = Some(self.name.clone());
        let members = self.directory.as_ref().map(|it| Wanted::members(it, Some(&self.name)));
        (top, members.unwrap_or_default())
    }
}

impl Default for Files {
    fn default() -> Self {
        Self::new()
    }
}

impl Files {
    /// A source with no files.
    pub fn new() -> Self {
        Self {
            entries: BTreeMap::new(),
            listings: BTreeMap::new(),
            other_names: HashMap::new(),
            outboards: Arc::new(Scratch::new(std::env::temp_dir())),
            outboards_from: 0,
            filter: Filter::default().for_sharing(),
            open: quick_cache::sync::Cache::new(OPEN_FILES),
        }
    }

    /// A source for one copy to `destination`. It makes only the outboards that this may need.
    pub fn for_copy_to(destination: &dyn baostream_blob::Destination) -> Self {
        let outboards_from = if destination.takes_files() { u64::MAX } else { Bulk::SMALL + 1 };
        Self { outboards_from, ..Self::new() }
    }

    /// From now on it takes only those files of a folder that `filter` allows.
    pub fn with_filter(self, filter: Filter) -> Self {
        Self { filter: filter.for_sharing(), ..self }
    }

    /// Hashes a file, or a folder and all in it, and offers it from then on. This
    /// blocks. `progress` is called with each count of bytes read.
    pub fn add(&mut self, path: &Path, progress: &(dyn Fn(u64) + Sync)) -> Result<Added, Error> {
        self.add_selection(Selection::new(path, &self.filter)?, progress)
    }

    /// As [`Files::add`], whatever its own filter.
    pub fn add_selection(
        &mut self,
        selection: Selection,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Added, Error> {
        let Selection { path, real, name, scan, size } = selection;
        let Some(scan) = scan else {
            let hashed = self.hash(&path, real, size, progress)?;
            let added = Added {
                hash: hashed.hash,
                len: hashed.len,
                name,
                directory: None,
                skipped: Vec::new(),
            };
            self.insert(hashed, added.name.clone());
            return Ok(added);
        };
        let (directory, hashed) = scan.read(|file: &ScannedFile| {
            let hashed = self.hash(&file.path, real.join(&file.member), file.size, progress)?;
            Ok((file.with_content(hashed.hash, hashed.len), hashed))
        })?;
        for (file, hashed) in scan.files.iter().zip(hashed) {
            self.insert(hashed, format!("{name}/{}", file.member));
        }
        let blob = Blob::from_bytes(directory.to_bytes());
        let hash = blob.hash();
        let len = blob.verified_len();
        self.add_listing(blob, &name);
        Ok(Added { hash, len, name, directory: Some(directory), skipped: scan.skipped })
    }

    /// Offers a file that the caller has just hashed.
    pub fn add_hashed(&mut self, hash: Hash, file: InPlace, name: String) {
        let len = VerifiedLen::from_record(file.stamp.len);
        self.insert(Hashed { hash, len, file, outboard: None }, name);
    }

    /// Offers the blob of a directory.
    pub fn add_listing(&mut self, blob: Blob, name: &str) {
        let hash = blob.hash();
        let replaced = self.listings.insert(hash.into(), blob.with_name(name));
        let other_name = match replaced {
            Some(twin) => twin.name().map(str::to_owned),
            None => self.entries.remove(hash.as_bytes()).map(|file| file.name.clone()),
        };
        if let Some(name) = other_name {
            self.other_names.entry(hash).or_default().push(name);
        }
    }

    /// Hashes the file at `path`, which is to be read at `real` from now on.
    fn hash(
        &self,
        path: &Path,
        real: PathBuf,
        size: u64,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Hashed, Error> {
        let (root, outboard, file) = if size < self.outboards_from {
            let (root, file) = hash_steady(path, progress)?;
            (root, None, file)
        } else {
            let read = read_steady(path, |file| self.outboards.encode(Counted(file, progress)));
            let ((root, outboard), file) = read.map_err(Error::at(path))?;
            (root, Some(outboard), file)
        };
        let file = InPlace { path: real, ..file };
        Ok(Hashed { hash: root.hash(), len: root.verified_len(), file, outboard })
    }

    fn insert(&mut self, Hashed { hash, len, file, outboard }: Hashed, name: String) {
        if self.listings.contains_key(hash.as_bytes()) {
            self.other_names.entry(hash).or_default().push(name);
            return;
        }
        let Some(entry) = self.entries.get(hash.as_bytes()) else {
            let outboard = outboard.map_or_else(OnceLock::new, OnceLock::from);
            let entry = Entry { hash, len, name, outboard, copies: Mutex::new(vec![file]) };
            self.entries.insert(hash.into(), Arc::new(entry));
            return;
        };
        entry.copies().push(file);
        if entry.name != name {
            self.other_names.entry(hash).or_default().push(name);
        }
    }

    fn entry(&self, hash: Hash) -> Option<Arc<Entry>> {
        self.entries.get(hash.as_bytes()).cloned()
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
        if let Some(listing) = self.listings.get(hash.as_bytes()) {
            return Ok(listing.clone());
        }
        let entry = self.entry(hash).ok_or(Error::NotFound(hash))?;
        let outboards = self.outboards.clone();
        let opened = unblock(move || entry.open(&outboards)).await?;
        self.open.insert(hash, opened.clone());
        Ok(opened.0)
    }

    async fn pack(&self, hash: Hash) -> Result<Option<Pack>, Error> {
        let Some(entry) = self.entry(hash) else { return Ok(None) };
        let pack =
            unblock(move || pack_beside(entry.copies().iter().map(|copy| &*copy.path), hash));
        Pack::unless_blob_is_gone(pack.await, self, hash).await
    }

    async fn list(&self, after: Option<Hash>, limit: usize) -> Result<Vec<Listing>, Error> {
        let start = after.map_or(Bound::Unbounded, |hash| Bound::Excluded(*hash.as_bytes()));
        let describe = |hash, len, name: Option<&str>, is_directory| Listing {
            name: name.map(str::to_owned),
            other_names: self.other_names.get(&hash).cloned().unwrap_or_default(),
            is_directory,
            ..Listing::new(hash, len)
        };
        let files = self.entries.range((start, Bound::Unbounded)).take(limit);
        let files = Vec::from_iter(files.map(|(_, file)| file.clone()));
        let with_pack = |file: Arc<Entry>| {
            let pack = pack_beside(file.copies().iter().map(|copy| &*copy.path), file.hash);
            (file, pack.map(|pack| pack.size()))
        };
        let mut page = Vec::new();
        for (file, pack_size) in
            unblock(move || Vec::from_iter(files.into_iter().map(with_pack))).await
        {
            page.push(Listing {
                pack_size,
                ..describe(file.hash, file.len, Some(&file.name), false)
            });
        }
        for (_, blob) in self.listings.range((start, Bound::Unbounded)).take(limit) {
            page.push(describe(blob.hash(), blob.verified_len(), blob.name(), true));
        }
        page.sort_by_key(|listing| *listing.hash.as_bytes());
        page.truncate(limit);
        Ok(page)
    }

    async fn paths(&self, wanted: &[Wanted]) -> Result<Vec<Option<PathBuf>>, Error> {
        let path = |wanted: &Wanted| Some(self.entry(wanted.hash)?.copies().first()?.path.clone());
        Ok(wanted.iter().map(path).collect())
    }

    async fn supply(&self, wanted: &[Wanted], bulk: &Bulk) -> Result<(), Error> {
        let send = |batch: Vec<Wanted>| async move {
            let entries = Vec::from_iter(batch.iter().map(|wanted| self.entry(wanted.hash)));
            let read = move || entries.par_iter().map(|entry| entry.as_ref()?.read()).collect();
            bulk.give_found(batch, unblock(read).await).await
        };
        run_all(Bulk::batches(wanted), BATCHES, send).await
    }
}

impl Entry {
    /// Opens the first of its files that still has its content.
    fn open(&self, outboards: &Scratch) -> Result<(Blob, Arc<File>, Stamp), Error> {
        let (file, InPlace { path, stamp, .. }) =
            open_unchanged(&mut self.copies(), self.hash, self.len)?;
        let outboard = match self.outboard.get() {
            Some(outboard) => outboard,
            None => {
                let (root, outboard) = outboards.encode(&*file).map_err(Error::at(&path))?;
                if root.hash() != self.hash {
                    return Err(Error::Changed(self.hash));
                }
                self.outboard.get_or_init(|| outboard)
            }
        };
        let local = LocalBlob {
            hash: self.hash,
            layout: Layout::new(self.len, GroupSize::DEFAULT),
            data: Place::File(file.clone(), 0),
            outboard: outboard.clone(),
            path,
            cache: Some(ProofCache::default()),
        };
        Ok((Blob::new(self.hash, self.len, Arc::new(local)).with_name(&self.name), file, stamp))
    }

    /// All its bytes, if its first file still has them.
    fn read(&self) -> Option<Bytes> {
        let path = self.copies().first()?.path.clone();
        let (file, _) = super::in_place::open_regular(&path).ok()?;
        let bytes = Place::File(file.into(), 0).read(0..self.len.get()).ok()?;
        (Mode::PLAIN.hasher().update(&bytes).finalize() == self.hash).then_some(bytes)
    }

    fn copies(&self) -> MutexGuard<'_, Vec<InPlace>> {
        self.copies.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
