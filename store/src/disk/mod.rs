//! A store in a folder: SQLite as the catalogue, and plain files for large blobs.
//!
//! One lock, shared by all processes, covers every change to the catalogue and to
//! the folder of blobs. Hashing, writing and syncing happen before it is taken, and readers
//! never take it.
//!
//! A blob's files are synced and renamed before its record is committed, and removed only after
//! the record has gone. So a crash leaves at worst files that nothing names, which `gc` removes. A
//! small blob lies in the catalogue itself.

mod cache;
mod catalogue;
mod change;
mod claims;
mod commit;
mod connection;
mod evictable;
mod format;
mod gc;
mod holds;
mod kept;
mod labels;
mod logbook;
mod names;
mod open;
mod packs;
mod partial;
mod presence;
mod range_lock;
mod record;
mod recover;
mod reserve;
mod runs;
mod take;
mod transaction;
mod uploads;

use crate::store::backend::{Backend, Collection, Found, Keeper, Progress, Take};
use crate::store::batch::{Batch, Item};
use crate::store::feeds::RunFile;
use crate::store::holds::{Holders, Release};
use crate::store::packs::NewPack;
use crate::{Builder, CacheStats, Entry, Error, Garbage, HoldKind, Kept, Listing, Pack, Recovered};
use async_trait::async_trait;
use baostream_blob::{
    Claim, HoldChange, NameChange, Naming, PackBlock, Room, Terms, Uploader, unblock,
};
use baostream_encoding::{ClaimedLen, GroupSize, Hash, Layout, Piece, Ranges};
use baostream_protocol::FeedName;
use baostream_publish::feed::{FeedFolder, FeedStorage};
use bytes::Bytes;
use catalogue::{BLOBS, Catalogue};
use change::Change;
use connection::Fault;
use open::OpenBlobs;
use record::{Queries, Record};
use rusqlite::{Connection, params};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::SystemTime;

pub(crate) struct Disk {
    root: PathBuf,
    catalogue: Catalogue,
    open: OpenBlobs,
    evictions: AtomicU64,
}

impl Disk {
    pub fn new(folder: &Path, options: &Builder) -> Result<Self, Error> {
        let (catalogue, root) = Catalogue::open(folder, options)?;
        let disk = Self { root, catalogue, open: OpenBlobs::new(), evictions: 0.into() };
        if let Some(quota) = options.quota {
            disk.set_quota(quota)?;
        }
        Ok(disk)
    }

    /// Where a large blob's data and outboard are.
    fn paths(&self, hash: Hash) -> [PathBuf; 2] {
        let data = self.root.join(BLOBS).join(hash.to_hex().as_str());
        let outboard = data.with_extension("obao");
        [data, outboard]
    }

    /// Whether a blob is whole, and the files that it needs have their sizes.
    fn has_files(&self, hash: Hash, record: &Record) -> bool {
        let sizes =
            [record.len, Layout::new(ClaimedLen::new(record.len), GroupSize::DEFAULT).size()];
        let mut files = self.paths(hash).into_iter().zip(sizes).zip(record.files());
        let fits = |path: PathBuf, size| path.metadata().is_ok_and(|file| file.len() == size);
        record.held.is_none() && files.all(|((path, size), needed)| !needed || fits(path, size))
    }

    async fn reading<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        unblock(move || self.catalogue.read(work)).await
    }

    async fn changing<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&mut Change) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        unblock(move || self.change(work)).await
    }

    async fn freeing<T: Send + 'static>(
        self: Arc<Self>,
        work: impl Fn(&mut Change) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        unblock(move || self.free(work)).await
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if !catalogue::lock(&self.open.uses).is_empty() {
            self.save_uses();
        }
    }
}

#[async_trait]
impl Backend for Disk {
    fn folder(&self) -> Option<&Path> {
        Some(&self.root)
    }

    fn feed_storage(self: Arc<Self>) -> Arc<dyn FeedStorage> {
        FeedFolder::under(&self.root)
    }

    fn take(&self, batch: &Batch, path: &Path, how: Take) -> Result<Item, Error> {
        self.take_file(batch, path, how)
    }

    async fn commit(self: Arc<Self>, batch: Batch) -> Result<(), Error> {
        unblock(move || self.commit_batch(batch)).await
    }

    async fn write(
        self: Arc<Self>,
        blobs: Vec<(Hash, Vec<Piece>)>,
        add: bool,
    ) -> Result<(), Error> {
        unblock(move || self.write_pieces(blobs, add)).await
    }

    async fn distrust(self: Arc<Self>, hash: Hash, damaged: Ranges) -> Result<(), Error> {
        unblock(move || self.distrust_ranges(hash, &damaged)).await
    }

    async fn open(self: Arc<Self>, hash: Hash) -> Result<Arc<Found>, Error> {
        match self.reuse(hash) {
            Some(found) => Ok(found),
            None => self.reopen(hash).await,
        }
    }

    async fn reopen(self: Arc<Self>, hash: Hash) -> Result<Arc<Found>, Error> {
        unblock(move || self.open_blob(hash)).await
    }

    async fn open_kept(self: Arc<Self>, hash: Hash) -> Result<Arc<Found>, Error> {
        let found = self.clone().open(hash).await;
        match &found {
            Ok(found) if found.is_kept => return Ok(found.clone()),
            Err(Error::NotFound(_)) => return found,
            _ => {}
        }
        let is_readable = self.reading(move |db| {
            let _snapshot = db.unchecked_transaction()?;
            Ok(kept::is_earlier_state(db, hash)? || kept::is_kept(db, hash)?)
        });
        if is_readable.await? { found } else { Err(Error::NotFound(hash)) }
    }

    async fn only_kept(self: Arc<Self>, page: Vec<Listing>) -> Result<Vec<Listing>, Error> {
        self.reading(move |db| {
            let _snapshot = db.unchecked_transaction()?;
            let mut kept = Vec::new();
            for listing in page {
                if kept::is_kept(db, listing.hash)? {
                    kept.push(listing);
                }
            }
            Ok(kept)
        })
        .await
    }

    async fn add_earlier_state(
        self: Arc<Self>,
        feed: String,
        hash: Hash,
        until: u64,
    ) -> Result<(), Error> {
        self.changing(move |change| change.add_earlier_state(&feed, hash, until)).await
    }

    async fn drop_earlier_states(self: Arc<Self>, feed: FeedName) -> Result<(), Error> {
        self.freeing(move |change| change.drop_earlier_states(&feed)).await
    }

    async fn run_files(self: Arc<Self>) -> Result<Vec<RunFile>, Error> {
        unblock(move || runs::files_under(&self.root)).await
    }

    async fn unconfirmed_paths(self: Arc<Self>) -> Result<Vec<PathBuf>, Error> {
        self.reading(|db| Ok(kept::unconfirmed_paths(db)?)).await
    }

    async fn paths_in_place(
        self: Arc<Self>,
        hashes: Vec<Hash>,
    ) -> Result<Vec<Option<PathBuf>>, Error> {
        self.reading(move |db| {
            let _snapshot = db.unchecked_transaction()?;
            let mut paths = Vec::with_capacity(hashes.len());
            for hash in hashes {
                paths.push(match Record::find(db, hash)? {
                    Some(record) => record.path(db, hash)?,
                    None => None,
                });
            }
            Ok(paths)
        })
        .await
    }

    async fn holders(self: Arc<Self>, hash: Hash) -> Result<Holders, Error> {
        self.reading(move |db| {
            let _snapshot = db.unchecked_transaction()?;
            Record::find(db, hash)?.ok_or(Error::NotFound(hash))?;
            Ok(holds::holders(db, hash)?)
        })
        .await
    }

    async fn get_small(self: Arc<Self>, hashes: Vec<Hash>) -> Result<Vec<Option<Bytes>>, Error> {
        self.reading(move |db| Ok(record::small_blobs(db, &hashes)?)).await
    }

    async fn stat(self: Arc<Self>, hash: Hash) -> Result<Entry, Error> {
        self.reading(move |db| {
            let record = Record::find(db, hash)?.filter(|record| !record.is_blank());
            Ok(record.ok_or(Error::NotFound(hash))?.entry(db, hash)?)
        })
        .await
    }

    async fn listing(self: Arc<Self>, hash: Hash) -> Result<Listing, Error> {
        let record = self.reading(move |db| Ok(Record::find(db, hash)?)).await?;
        Ok(record.filter(|it| it.held.is_none()).ok_or(Error::NotFound(hash))?.listing(hash))
    }

    async fn entries(
        self: Arc<Self>,
        after: Option<Hash>,
        limit: usize,
    ) -> Result<Vec<Entry>, Error> {
        self.reading(move |db| {
            let _snapshot = db.unchecked_transaction()?;
            let page = Record::page(db, after, limit, true)?;
            page.into_iter().map(|(hash, record)| Ok(record.entry(db, hash)?)).collect()
        })
        .await
    }

    async fn list(
        self: Arc<Self>,
        after: Option<Hash>,
        limit: usize,
    ) -> Result<Vec<Listing>, Error> {
        let disk = self.clone();
        self.reading(move |db| {
            let _snapshot = db.unchecked_transaction()?;
            let describe = |(hash, record): (Hash, Record)| {
                Ok(Listing {
                    other_names: labels::others(db, hash)?,
                    first_holder: holds::first_holder(db, hash)?,
                    pack_size: disk.served_pack_size(db, hash)?,
                    ..record.listing(hash).with_holds(holds::holds(db, hash)?)
                })
            };
            Record::page(db, after, limit, false)?.into_iter().map(describe).collect()
        })
        .await
    }

    async fn keep(self: Arc<Self>, hash: Hash, by: Keeper) -> Result<Listing, Error> {
        // Whoever offers a blob that cannot be read must be asked to send it.
        match self.clone().reopen(hash).await {
            Err(Error::Changed(_) | Error::Damaged { .. }) => return Err(Error::NotFound(hash)),
            result => drop(result?),
        }
        self.changing(move |change| Ok(change.keep(hash, &by)?.ok_or(Error::NotFound(hash))?)).await
    }

    async fn keep_many(
        self: Arc<Self>,
        hashes: Vec<Hash>,
        terms: Terms,
    ) -> Result<Vec<Hash>, Error> {
        let by = Keeper::Upload(terms);
        self.changing(move |change| {
            let mut missing = Vec::new();
            for hash in hashes {
                if change.keep(hash, &by)?.is_none() {
                    missing.push(hash);
                }
            }
            Ok(missing)
        })
        .await
    }

    async fn pack(self: Arc<Self>, hash: Hash) -> Result<Option<Pack>, Error> {
        unblock(move || self.find_pack(hash)).await
    }

    async fn commit_pack(self: Arc<Self>, hash: Hash, pack: NewPack) -> Result<(), Error> {
        unblock(move || self.store_pack(hash, pack)).await
    }

    async fn cache_stats(self: Arc<Self>) -> Result<CacheStats, Error> {
        unblock(move || self.read_cache_stats()).await
    }

    async fn has_whole(self: Arc<Self>, hashes: Vec<Hash>) -> Result<Vec<bool>, Error> {
        self.reading(move |db| {
            let _snapshot = db.unchecked_transaction()?;
            let mut whole =
                db.prepare_cached("SELECT 1 FROM blobs WHERE hash = ? AND held IS NULL")?;
            let has = |hash: Hash| Ok(whole.exists([hash.as_bytes()])? && kept::is_kept(db, hash)?);
            hashes.into_iter().map(has).collect()
        })
        .await
    }

    fn note_read(&self, hash: Hash, piece: &Piece) {
        self.open.note_read(hash, piece);
    }

    fn claim(&self, hash: Hash) -> Option<Box<dyn Claim>> {
        Some(Box::new(claims::LockedRanges::new(&self.root, hash)))
    }

    async fn put_note(
        self: Arc<Self>,
        key: Hash,
        about: Option<Hash>,
        value: Bytes,
    ) -> Result<(), Error> {
        unblock(move || self.write_note(key, about, &value)).await
    }

    async fn get_note(self: Arc<Self>, key: Hash) -> Result<Option<Bytes>, Error> {
        unblock(move || self.read_note(key)).await
    }

    async fn get_pack_block(self: Arc<Self>, block: PackBlock) -> Option<Bytes> {
        unblock(move || self.read_block(block)).await
    }

    async fn put_pack_block(self: Arc<Self>, block: PackBlock, bytes: Bytes) -> Result<(), Error> {
        unblock(move || self.write_block(block, &bytes)).await
    }

    async fn remove(self: Arc<Self>, hash: Hash, whose: Release) -> Result<Option<Kept>, Error> {
        self.freeing(move |change| {
            let record = Record::find(change.db, hash)?.ok_or(Error::NotFound(hash))?;
            change.release(hash, record, &whose)
        })
        .await
    }

    async fn remove_named(self: Arc<Self>, dropped: NameChange) -> Result<Option<Kept>, Error> {
        self.freeing(move |change| {
            let hash = change.drop_name(&dropped)?;
            let record = Record::find(change.db, hash)?.ok_or(Error::NotFound(hash))?;
            change.release(hash, record, &Release::Name(dropped.name.clone()))
        })
        .await
    }

    async fn expire(
        self: Arc<Self>,
        before: SystemTime,
        kind: Option<HoldKind>,
        dry_run: bool,
    ) -> Result<Garbage, Error> {
        // A catalogue that is behind may lack the holds that were renewed.
        self.clone().check_catalogue().await?;
        self.freeing(move |change| {
            change.dry_run = dry_run;
            change.expire(before, kind)
        })
        .await
    }

    async fn change_holds(self: Arc<Self>, changes: Vec<HoldChange>) -> Result<Vec<Hash>, Error> {
        self.changing(move |change| {
            let mut absent = Vec::new();
            for holds in changes {
                if !change.change_holds(&holds)? {
                    absent.push(holds.hash);
                }
            }
            Ok(absent)
        })
        .await
    }

    async fn room_of(self: Arc<Self>, uploader: Uploader) -> Result<Room, Error> {
        self.reading(move |db| Ok(holds::room_of(db, uploader)?)).await
    }

    async fn get_marks(self: Arc<Self>, source: Hash) -> Result<Bytes, Error> {
        self.reading(move |db| {
            let sql = "SELECT marks FROM copied WHERE source = ?";
            let marks = db.one(sql, [source.as_bytes()], |row| row.get::<_, Vec<u8>>(0))?;
            Ok(marks.unwrap_or_default().into())
        })
        .await
    }

    async fn put_marks(self: Arc<Self>, source: Hash, marks: Bytes) -> Result<(), Error> {
        self.changing(move |change| {
            let sql = "INSERT OR REPLACE INTO copied VALUES (?, ?)";
            Ok(change.db.run(sql, params![source.as_bytes(), &marks[..]]).map(drop)?)
        })
        .await
    }

    async fn naming(self: Arc<Self>, name: String) -> Result<Option<Naming>, Error> {
        self.reading(move |db| Ok(names::find(db, &name)?)).await
    }

    async fn remove_name(self: Arc<Self>, dropped: NameChange) -> Result<Hash, Error> {
        self.freeing(move |change| change.drop_name(&dropped)).await
    }

    async fn namings(
        self: Arc<Self>,
        after: Option<String>,
        limit: usize,
    ) -> Result<Vec<Naming>, Error> {
        self.reading(move |db| Ok(names::page(db, &after.unwrap_or_default(), limit)?)).await
    }

    async fn collect(self: Arc<Self>, collection: Collection) -> Result<Garbage, Error> {
        unblock(move || self.collect_garbage(collection)).await
    }

    async fn check_catalogue(self: Arc<Self>) -> Result<(), Error> {
        unblock(move || self.refuse_loss(&self.strays()?)).await
    }

    async fn recover(self: Arc<Self>, progress: Progress) -> Result<Recovered, Error> {
        unblock(move || self.take_back(progress)).await
    }

    async fn check(self: Arc<Self>) -> Result<(), Error> {
        let folder = self.root.join(BLOBS);
        self.reading(move |db| {
            folder.metadata().map_err(Error::at(&folder))?;
            Ok(Record::page(db, None, 1, true).map(drop)?)
        })
        .await
    }
}
