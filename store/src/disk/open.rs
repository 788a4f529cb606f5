//! Opens blobs, and keeps the busy ones open for as long as nothing changes.

use super::Disk;
use super::cache::{Use, segments};
use super::catalogue::lock;
use super::change::now;
use super::holds::has_served_hold;
use super::kept;
use super::record::{Loaded, Queries, Record, origins};
use crate::Error;
use crate::store::backend::Found;
use baostream_encoding::{ClaimedLen, GroupSize, Hash, Layout, Piece, ProofCache, VerifiedLen};
use baostream_files::local::in_place::{InPlace, Stamp, open_unchanged};
use baostream_files::local::{LocalBlob, Place};
use quick_cache::{Weighter, sync::Cache};
use rusqlite::params;
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::{fs::File, io, path::Path, path::PathBuf};

/// Memory for small blobs. A blob with open files counts as a 64th of it.
const CAPACITY: u64 = 16 << 20;
/// How many microseconds a use of a cached blob may wait for another commit to join.
const USES_WAIT: i64 = 30_000_000;

/// A data file, and its stamp when it was opened.
type Watched = Option<(Arc<File>, Stamp)>;

pub(super) struct OpenBlobs {
    blobs: Cache<Hash, Opened, BySize>,
    /// The catalogue's version when it was last looked at.
    version: AtomicI64,
    /// When cached blobs were read, until that is written down.
    pub uses: Mutex<HashMap<Use, i64>>,
    uses_saved: AtomicI64,
    /// Files in place that this process has hashed again. Whoever opens such a blob holds
    /// its lock, so that the others wait for the finding and do not hash it too.
    rehashed: Cache<Hash, Arc<Mutex<Vec<InPlace>>>>,
}

#[derive(Clone)]
struct Opened {
    found: Arc<Found>,
    watched: Watched,
    /// A version of the catalogue from before the record was read.
    version: i64,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Hash, Opened> for BySize {
    fn weight(&self, _: &Hash, opened: &Opened) -> u64 {
        opened.found.small.as_ref().map_or(CAPACITY / 64, |bytes| bytes.len() as u64 + 1024)
    }
}

impl OpenBlobs {
    pub fn new() -> Self {
        let blobs = Cache::with_weighter(128, CAPACITY, BySize);
        Self {
            blobs,
            version: AtomicI64::new(-1),
            uses: Mutex::default(),
            uses_saved: now().into(),
            rehashed: Cache::new(1024),
        }
    }

    /// Lets go of files, so that the space of deleted ones is freed.
    pub fn clear(&self) {
        self.blobs.clear();
    }

    /// Lends `open` a blob's files in place, with all that this process has found out about
    /// them. Also returns those that it hashed again.
    fn hash_once<T>(
        &self,
        hash: Hash,
        mut origins: Vec<InPlace>,
        open: impl FnOnce(&mut [InPlace]) -> T,
    ) -> (T, Vec<InPlace>) {
        let Ok(found) =
            self.rehashed.get_or_insert_with(&hash, || Ok::<_, Infallible>(Arc::default()));
        let mut found = lock(&found);
        for origin in &mut origins {
            if let Some(newer) = found.iter().find(|found| found.path == origin.path) {
                origin.clone_from(newer);
            }
        }
        let before = origins.clone();
        let opened = open(&mut origins);
        let changed = origins.into_iter().zip(before).filter(|(now, before)| now != before);
        let changed = Vec::from_iter(changed.map(|(now, _)| now));
        found.retain(|old| changed.iter().all(|new| new.path != old.path));
        found.extend_from_slice(&changed);
        (opened, changed)
    }

    /// Notes that a piece of a cached blob has been read.
    pub fn note_read(&self, hash: Hash, piece: &Piece) {
        let now = now();
        lock(&self.uses).extend(segments(piece).map(|number| ((hash, Some(number)), now)));
    }

    /// Notes a use, and says whether it is time to write the uses down.
    pub fn note_use(&self, hash: Hash) -> bool {
        let now = now();
        lock(&self.uses).insert((hash, None), now);
        now - self.uses_saved.load(Ordering::Relaxed) > USES_WAIT
    }
}

impl Disk {
    /// A blob that is open already and still as it was. This waits for no disk.
    pub(super) fn reuse(&self, hash: Hash) -> Option<Arc<Found>> {
        let opened = self.open.blobs.get(&hash)?;
        let is_fresh = self.look()? == opened.version
            && opened.watched.is_none_or(|(file, stamp)| stamp.still_fits(&file))
            && !(opened.found.is_cached && self.open.note_use(hash));
        is_fresh.then_some(opened.found)
    }

    /// The catalogue's version. If it is new, all that is open is stale.
    fn look(&self) -> Option<i64> {
        let version = self.catalogue.version()?;
        if self.open.version.swap(version, Ordering::AcqRel) != version {
            self.open.clear();
        }
        Some(version)
    }

    pub(super) fn open_blob(&self, hash: Hash) -> Result<Arc<Found>, Error> {
        let opened = loop {
            if let Some(opened) = self.try_open(hash)? {
                break opened;
            }
        };
        if opened.found.is_cached && self.open.note_use(hash) {
            self.open.uses_saved.store(now(), Ordering::Relaxed);
            self.save_uses();
        }
        let found = opened.found.clone();
        // Without a thread to hop to, reading a small blob again is as quick.
        if found.small.is_none() || !baostream_blob::may_block() {
            self.open.blobs.insert(hash, opened);
        }
        Ok(found)
    }

    /// A read must not fail because the order of eviction cannot be written.
    pub(super) fn save_uses(&self) {
        if let Err(error) = self.change(|_| Ok(())) {
            tracing::warn!(%error, "cannot record which cached blobs are in use");
        }
    }

    /// Gives `None` if the blob's files were replaced meanwhile.
    fn try_open(&self, hash: Hash) -> Result<Option<Opened>, Error> {
        self.catalogue.watch();
        let version = self.open.version.load(Ordering::Acquire);
        let (loaded, origins, is_kept) = self.catalogue.read(|db| {
            let loaded = Record::load(db, hash)?.ok_or(Error::NotFound(hash))?;
            let origins = if loaded.record.in_place { origins(db, hash)? } else { Vec::new() };
            let is_kept =
                loaded.is_cached || has_served_hold(db, hash)? || kept::is_kept(db, hash)?;
            Ok((loaded, origins, is_kept))
        })?;
        let Loaded { is_cached, ref record, .. } = loaded;
        let held = record.held();
        let label = record.label.clone();
        let edition = record.edition;
        let small = loaded.data.clone();
        let (local, rehashed) = match loaded.record.in_place {
            true => self.open.hash_once(hash, origins, |origins| self.local(hash, loaded, origins)),
            false => (self.local(hash, loaded, &mut []), Vec::new()),
        };
        if small.is_none() {
            self.look();
            let now = self.catalogue.read(|db| Ok(Record::find(db, hash)?))?;
            if now.is_none_or(|record| record.edition != edition) {
                return Ok(None);
            }
        }
        if !rehashed.is_empty() {
            self.note_origins(hash, &rehashed);
        }
        let (local, watched) = local?;
        let pieces = Arc::new(local);
        let found = Arc::new(Found { held, label, pieces, small, is_cached, is_kept });
        Ok(Some(Opened { found, watched, version }))
    }

    /// Saves hashing these files again. If that fails, it only costs time.
    fn note_origins(&self, hash: Hash, origins: &[InPlace]) {
        let sql = "UPDATE origins SET len = ?, stamp = ?, matches = ? WHERE path = ? AND hash = ?";
        let saved = self.change(|change| {
            for InPlace { path, stamp, matches } in origins {
                let len = stamp.len.cast_signed();
                let path = path.to_str();
                change.db.run(sql, params![len, stamp.digest, matches, path, hash.as_bytes()])?;
            }
            Ok(())
        });
        if let Err(error) = saved {
            tracing::warn!(%hash, %error, "cannot record that a file was hashed again");
        }
    }

    /// Opens the files that a record names.
    pub(super) fn local(
        &self,
        hash: Hash,
        loaded: Loaded,
        origins: &mut [InPlace],
    ) -> Result<(LocalBlob, Watched), Error> {
        let Loaded { record, outboard, data, .. } = loaded;
        let open = |path: &Path| match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::lost(hash)),
            result => result.map(Arc::new).map_err(Error::at(path)),
        };
        let (data, watched, path) = match data {
            Some(bytes) => (Place::Memory(bytes), None, PathBuf::new()),
            None if record.in_place => {
                let (file, origin) =
                    open_unchanged(origins, hash, VerifiedLen::from_record(record.len))?;
                (Place::File(file.clone(), 0), Some((file, origin.stamp)), origin.path)
            }
            None => {
                let [path, _] = self.paths(hash);
                let file = open(&path)?;
                let stamp = Stamp::of(&file).map_err(Error::at(&path))?;
                (Place::File(file.clone(), 0), Some((file, stamp)), path)
            }
        };
        let outboard = match outboard {
            Some(bytes) => Place::Memory(bytes),
            None => Place::File(open(&self.paths(hash)[1])?, 0),
        };
        let layout = Layout::new(ClaimedLen::new(record.len), GroupSize::DEFAULT);
        let is_whole = record.held.is_none();
        let cache = if is_whole { Some(ProofCache::default()) } else { None };
        Ok((LocalBlob { hash, layout, data, outboard, path, cache }, watched))
    }
}
