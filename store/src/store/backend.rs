//! What a folder and a bucket each do in their own way.

use super::batch::{Batch, Item};
use super::feeds::RunFile;
use super::holds::{Holders, Release};
use super::packs::NewPack;
use super::{Entry, Garbage, Kept, Recovered};
use crate::{CacheStats, Error, Held, HoldKind, Listing, Pack, Pieces};
use async_trait::async_trait;
use baostream_blob::resumable::Resumable;
use baostream_blob::{Claim, HoldChange, NameChange, Naming, PackBlock, Room, Terms, Uploader};
use baostream_encoding::{Hash, Piece, Ranges};
use baostream_protocol::FeedName;
use baostream_publish::feed::FeedStorage;
use bytes::Bytes;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

/// Takes each count of bytes done.
pub(crate) type Progress = Arc<dyn Fn(u64) + Send + Sync>;

/// How a file is taken into a store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Take {
    Copy,
    /// In place. A file that is known and unchanged is not read.
    Reference,
    /// In place, and hashed in any case.
    Rehash,
}

/// What is to keep a blob that is in the store already.
pub(crate) enum Keeper {
    Name(NameChange),
    Upload(Terms),
    /// As an upload, but its label takes the place of any other.
    Add(Terms),
}

/// How garbage is collected.
#[derive(Clone, Copy)]
pub(crate) struct Collection {
    pub dry_run: bool,
    /// The cache is left with no more than this, nor than its quota.
    pub most_cached: u64,
    /// Spares the earlier states that are still readable, and the blobs stored since this time.
    pub spares: Option<SystemTime>,
}

/// An open blob, whole or partial.
pub(crate) struct Found {
    pub held: Held,
    pub label: Option<String>,
    pub pieces: Arc<dyn Pieces>,
    /// All its bytes, unverified, if they came with its record.
    pub small: Option<Bytes>,
    /// Whether only the cache keeps it.
    pub is_cached: bool,
    /// Whether it is known that something keeps it.
    pub is_kept: bool,
}

#[async_trait]
pub(crate) trait Backend: Resumable {
    /// The store's own folder, if it has one.
    fn folder(&self) -> Option<&Path>;

    /// Where its feeds are.
    fn feed_storage(self: Arc<Self>) -> Arc<dyn FeedStorage>;

    /// Hashes a file, and gets it ready to be committed. This blocks.
    fn take(&self, batch: &Batch, path: &Path, how: Take) -> Result<Item, Error>;

    /// Stores a batch durably, replacing any content that its blobs had.
    async fn commit(self: Arc<Self>, batch: Batch) -> Result<(), Error>;

    /// Stores verified pieces with 16 KiB groups, as added or else as cached.
    async fn write(self: Arc<Self>, blobs: Vec<(Hash, Vec<Piece>)>, add: bool)
    -> Result<(), Error>;

    /// Stops trusting these ranges, where they can be fetched or hashed again.
    async fn distrust(self: Arc<Self>, hash: Hash, damaged: Ranges) -> Result<(), Error>;

    async fn open(self: Arc<Self>, hash: Hash) -> Result<Arc<Found>, Error>;

    /// Opens a blob without anything that is remembered of it.
    async fn reopen(self: Arc<Self>, hash: Hash) -> Result<Arc<Found>, Error>;

    /// Opens a blob that something keeps, or that is part of a feed's earlier state. One that
    /// only waits for `gc` is [`Error::NotFound`].
    async fn open_kept(self: Arc<Self>, hash: Hash) -> Result<Arc<Found>, Error>;

    /// Those blobs of a [list](Backend::list) that something keeps.
    async fn only_kept(self: Arc<Self>, page: Vec<Listing>) -> Result<Vec<Listing>, Error>;

    /// Leaves what a feed has named readable `until` so many seconds since 1970. For what a name
    /// has pointed at, `feed` is empty.
    async fn add_earlier_state(
        self: Arc<Self>,
        feed: String,
        hash: Hash,
        until: u64,
    ) -> Result<(), Error>;

    async fn drop_earlier_states(self: Arc<Self>, feed: FeedName) -> Result<(), Error>;

    async fn run_files(self: Arc<Self>) -> Result<Vec<RunFile>, Error>;

    async fn unconfirmed_paths(self: Arc<Self>) -> Result<Vec<PathBuf>, Error> {
        Ok(Vec::new())
    }

    /// For each blob that was added in place, its file.
    async fn paths_in_place(
        self: Arc<Self>,
        hashes: Vec<Hash>,
    ) -> Result<Vec<Option<PathBuf>>, Error> {
        Ok(vec![None; hashes.len()])
    }

    async fn holders(self: Arc<Self>, hash: Hash) -> Result<Holders, Error>;

    /// The verified bytes of those blobs that it can read quickly together.
    async fn get_small(self: Arc<Self>, hashes: Vec<Hash>) -> Result<Vec<Option<Bytes>>, Error> {
        Ok(vec![None; hashes.len()])
    }

    async fn stat(self: Arc<Self>, hash: Hash) -> Result<Entry, Error>;

    /// A whole blob, as it is listed.
    async fn listing(self: Arc<Self>, hash: Hash) -> Result<Listing, Error>;

    async fn entries(
        self: Arc<Self>,
        after: Option<Hash>,
        limit: usize,
    ) -> Result<Vec<Entry>, Error>;

    async fn list(
        self: Arc<Self>,
        after: Option<Hash>,
        limit: usize,
    ) -> Result<Vec<Listing>, Error>;

    /// Keeps a whole blob.
    async fn keep(self: Arc<Self>, hash: Hash, by: Keeper) -> Result<Listing, Error>;

    /// Keeps whole blobs, and returns those that it lacks.
    async fn keep_many(
        self: Arc<Self>,
        hashes: Vec<Hash>,
        terms: Terms,
    ) -> Result<Vec<Hash>, Error>;

    /// A blob's pack, which may have been left behind by it.
    async fn pack(self: Arc<Self>, hash: Hash) -> Result<Option<Pack>, Error>;

    /// Stores a pack durably, if its blob is still there.
    async fn commit_pack(self: Arc<Self>, hash: Hash, pack: NewPack) -> Result<(), Error>;

    async fn cache_stats(self: Arc<Self>) -> Result<CacheStats, Error> {
        Ok(CacheStats::default())
    }

    /// Whether each of these blobs is whole and kept. A bucket would need requests to say so.
    async fn has_whole(self: Arc<Self>, hashes: Vec<Hash>) -> Result<Vec<bool>, Error> {
        Ok(vec![false; hashes.len()])
    }

    /// Notes that a piece of a cached blob has been read, so that it is evicted later.
    fn note_read(&self, _: Hash, _: &Piece) {}

    fn claim(&self, _: Hash) -> Option<Box<dyn Claim>> {
        None
    }

    async fn put_note(self: Arc<Self>, _: Hash, _: Option<Hash>, _: Bytes) -> Result<(), Error> {
        Ok(())
    }

    async fn get_note(self: Arc<Self>, _: Hash) -> Result<Option<Bytes>, Error> {
        Ok(None)
    }

    async fn get_pack_block(self: Arc<Self>, _: PackBlock) -> Option<Bytes> {
        None
    }

    async fn put_pack_block(self: Arc<Self>, _: PackBlock, _: Bytes) -> Result<(), Error> {
        Ok(())
    }

    async fn remove(self: Arc<Self>, hash: Hash, whose: Release) -> Result<Option<Kept>, Error>;

    /// Drops a name, and the hold that was made with it.
    async fn remove_named(self: Arc<Self>, change: NameChange) -> Result<Option<Kept>, Error> {
        let release = Release::Name(change.name.clone());
        let hash = self.clone().remove_name(change).await?;
        self.remove(hash, release).await
    }

    /// Ends the holds from `before` a time, or those of one `kind`, and deletes those of their
    /// blobs, and of those blobs' members, that nothing keeps. If only uploads end, those stay that
    /// are earlier states.
    async fn expire(
        self: Arc<Self>,
        before: SystemTime,
        kind: Option<HoldKind>,
        dry_run: bool,
    ) -> Result<Garbage, Error>;

    /// Returns the blobs that it does not have.
    async fn change_holds(self: Arc<Self>, changes: Vec<HoldChange>) -> Result<Vec<Hash>, Error>;

    async fn room_of(self: Arc<Self>, uploader: Uploader) -> Result<Room, Error>;

    /// What a replica has noted of `source`. It is empty at first.
    async fn get_marks(self: Arc<Self>, source: Hash) -> Result<Bytes, Error>;

    async fn put_marks(self: Arc<Self>, source: Hash, marks: Bytes) -> Result<(), Error>;

    async fn naming(self: Arc<Self>, name: String) -> Result<Option<Naming>, Error>;

    /// Returns what the name pointed at.
    async fn remove_name(self: Arc<Self>, change: NameChange) -> Result<Hash, Error>;

    /// Up to `limit` names after `after`, in the order of their bytes.
    async fn namings(
        self: Arc<Self>,
        after: Option<String>,
        limit: usize,
    ) -> Result<Vec<Naming>, Error>;

    async fn collect(self: Arc<Self>, collection: Collection) -> Result<Garbage, Error>;

    /// Fails if it has lost records. A bucket has no catalogue that could fall behind.
    async fn check_catalogue(self: Arc<Self>) -> Result<(), Error> {
        Ok(())
    }

    async fn recover(self: Arc<Self>, _: Progress) -> Result<Recovered, Error> {
        Ok(Recovered::default())
    }

    async fn check(self: Arc<Self>) -> Result<(), Error>;
}
