//! The store: what is the same whether blobs are in a folder or in a bucket.

mod add;
pub(crate) mod backend;
pub(crate) mod batch;
mod builder;
mod cached;
mod destination;
mod export;
pub(crate) mod feeds;
pub(crate) mod holds;
pub(crate) mod labels;
pub(crate) mod lifetime;
pub(crate) mod names;
pub(crate) mod packs;
pub(crate) mod private;
mod put;
mod recover;
mod replica;
mod served;
mod slices;
mod usage;
mod verify;
mod writer;

pub use builder::Builder;
pub use lifetime::Kept;
pub use recover::Recovered;
pub use served::ServedPaths;
pub use usage::{Holder, Usage};
pub use writer::Writer;

use crate::{Blob, Error, Filter, Held, Hold, Listing, Pack, Source};
use async_trait::async_trait;
use backend::{Backend, Collection, Found, Progress};
use baostream_blob::Terms;
use baostream_blob::{gather, verified};
use baostream_encoding::{Hash, Mode};
use baostream_protocol::{Feed, FeedName, feed::History, feed::Part};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use holds::Release;
use std::path::{Path, PathBuf};
use std::{fmt, ops::Range, sync::Arc};

/// Blobs by their BLAKE3 hash, in a folder or an S3 bucket. Clones share it, and
/// any number of processes may use it at once.
///
/// Every read is verified. Every write is durable when its call returns, and
/// stores nothing if it fails.
///
/// It is also a [`Source`], takes [`Uploads`](crate::Uploads), and is a
/// [`Cache`](crate::Cache). In those roles it offers only the blobs that something keeps, and
/// for an hour the earlier states of its feeds.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    progress: Progress,
    filter: Arc<Filter>,
    terms: Arc<Terms>,
    /// The most that `gc` leaves in the cache.
    most_cached: u64,
}

/// What a store knows of a blob.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its hash.
    pub hash: Hash,
    /// The bytes that are here, and its length if that is proved.
    pub held: Held,
    /// The name that it was added under, usually a file's. This keeps nothing.
    pub label: Option<String>,
    /// Whether it is known to be a directory.
    pub is_directory: bool,
    /// Why it is kept. With `None`, the next [`Store::gc`] deletes it.
    pub kept: Option<Kept>,
    /// The file that it is read from, if it was added in place.
    pub path: Option<PathBuf>,
    /// The bytes that the store holds of its pack, if any.
    pub pack_size: Option<u64>,
    /// The names of the uploaders that hold it, sorted.
    pub uploaders: Vec<String>,
    /// The adds and uploads that keep it.
    pub holds: Vec<Hold>,
}

/// What a collection deletes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Garbage {
    /// Blobs that nothing keeps, and cached ones past the quota.
    pub blobs: Vec<Hash>,
    /// Their bytes and their packs', and those left behind by writes that were cut off.
    pub bytes: u64,
}

impl Store {
    /// Opens the store in a folder or at `s3://BUCKET/PREFIX`, or makes one if
    /// that place is new or empty.
    pub async fn open(location: impl AsRef<Path>) -> Result<Self, Error> {
        Self::builder().open(location).await
    }

    /// Opens a store with options.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A handle on the same store, whose adds, exports and checks call `progress`
    /// with each count of bytes done.
    pub fn with_progress(&self, progress: impl Fn(u64) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(progress), ..self.clone() }
    }

    /// A handle on the same store, whose adds take only those files of a folder that
    /// `filter` allows.
    pub fn with_filter(&self, filter: Filter) -> Self {
        Self { filter: Arc::new(filter), ..self.clone() }
    }

    /// A handle on the same store, whose [`Store::gc`] also shrinks the cache to `bytes`. The quota
    /// stays as it is.
    pub fn with_cache_shrunk_to(&self, bytes: u64) -> Self {
        Self { most_cached: bytes, ..self.clone() }
    }

    /// A handle on the same store, whose puts, adds and writers leave their blobs to the cache. The
    /// [quota](Builder::quota) pushes out what was least recently read. Small blobs do not wait for
    /// the disk, so a power cut may lose them, but nothing ever reads back wrong.
    ///
    /// Its [names](Store::with_name) keep nothing and go with their blobs. Only such a handle
    /// [resolves](Store::resolve) them. A bucket has no cache.
    pub fn evictable(&self) -> Result<Self, Error> {
        if self.backend.folder().is_none() {
            return Err(Error::Unsupported("a store in a bucket has no cache; use a folder"));
        }
        let terms = Terms { is_evictable: true, ..(*self.terms).clone() };
        Ok(Self { terms: Arc::new(terms), ..self.clone() })
    }

    /// All of a blob, in memory.
    pub async fn get(&self, hash: Hash) -> Result<Bytes, Error> {
        self.read(hash, 0..u64::MAX).await
    }

    /// As [`Store::get`] for several blobs, which is quicker when they are small.
    pub async fn get_many(&self, hashes: &[Hash]) -> Result<Vec<Bytes>, Error> {
        let small = self.backend.clone().get_small(hashes.to_vec()).await?;
        let mut blobs = Vec::with_capacity(hashes.len());
        for (small, hash) in small.into_iter().zip(hashes) {
            blobs.push(match small {
                Some(bytes) => bytes,
                None => self.get(*hash).await?,
            });
        }
        Ok(blobs)
    }

    /// A range of a blob, cut to its end. Of a partial blob, any range that is
    /// held can be read; others are [`Error::NotFound`].
    pub async fn read(&self, hash: Hash, range: Range<u64>) -> Result<Bytes, Error> {
        let found = self.backend.clone().open(hash).await?;
        let range = range.start..range.end.min(found.held.len.map_or(u64::MAX, |len| len.get()));
        if let Some(small) = &found.small
            && range == (0..small.len() as u64)
            && Mode::PLAIN.hasher().update(small).finalize() == hash
        {
            return Ok(small.clone());
        }
        if !range.is_empty() && !found.held.ranges.gaps(range.clone()).is_empty() {
            return Err(Error::NotFound(hash));
        }
        gather(verified(hash, found.pieces.clone(), range)).await
    }

    /// Opens a whole blob, to stream, seek in or slice it.
    pub async fn blob(&self, hash: Hash) -> Result<Blob, Error> {
        self.whole(hash, &*self.backend.clone().open(hash).await?)
    }

    fn whole(&self, hash: Hash, found: &Found) -> Result<Blob, Error> {
        let len = found.held.len.filter(|_| found.held.is_whole()).ok_or(Error::NotFound(hash))?;
        let mut pieces = found.pieces.clone();
        if found.is_cached {
            pieces = Arc::new(cached::Cached { hash, pieces, backend: self.backend.clone() });
        }
        let blob = Blob::new(hash, len, pieces);
        Ok(match &found.label {
            Some(name) => blob.with_name(name),
            None => blob,
        })
    }

    /// What the store knows of a blob, whole or partial.
    pub async fn stat(&self, hash: Hash) -> Result<Entry, Error> {
        self.backend.clone().stat(hash).await
    }

    /// Up to `limit` blobs, whole or partial, in the order of their hashes,
    /// starting after `after`.
    pub async fn entries(&self, after: Option<Hash>, limit: usize) -> Result<Vec<Entry>, Error> {
        self.backend.clone().entries(after, limit).await
    }

    /// Undoes every adding of a blob, and deletes it unless a name or a directory
    /// keeps it, which is then returned. A directory's members go at the next
    /// [`Store::gc`]. A file that was added in place is never deleted.
    pub async fn remove(&self, hash: Hash) -> Result<Option<Kept>, Error> {
        self.backend.clone().remove(hash, Release::All).await
    }

    /// Deletes the blobs that nothing keeps, expired uploads, and what killed processes left.
    /// It also brings the cache within its [quota](Builder::quota).
    ///
    /// If the catalogue has lost commits, it deletes no blob and is [`Error::CatalogueBehind`].
    pub async fn gc(&self) -> Result<Garbage, Error> {
        self.collect(Collection { dry_run: false, most_cached: self.most_cached, spares: None })
            .await
    }

    /// What [`Store::gc`] would delete.
    pub async fn gc_dry_run(&self) -> Result<Garbage, Error> {
        self.collect(Collection { dry_run: true, most_cached: self.most_cached, spares: None })
            .await
    }

    async fn collect(&self, collection: Collection) -> Result<Garbage, Error> {
        // On a full disk the uploads and the runs make room for the rest.
        let uploads = self.backend.clone().sweep_uploads(collection.dry_run).await?;
        let runs = self.sweep_runs(collection.dry_run).await?;
        let garbage = self.backend.clone().collect(collection).await?;
        Ok(Garbage { bytes: garbage.bytes + uploads.expired + runs.abandoned, ..garbage })
    }
}

#[async_trait]
impl Source for Store {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        self.whole(hash, &*self.backend.clone().open_kept(hash).await?)
    }

    async fn list(&self, mut after: Option<Hash>, limit: usize) -> Result<Vec<Listing>, Error> {
        let mut kept = Vec::new();
        let mut step = limit;
        while kept.len() < limit {
            let page = self.backend.clone().list(after, step).await?;
            let is_last = page.len() < step;
            after = page.last().map(|listing| listing.hash);
            kept.extend(self.backend.clone().only_kept(page).await?);
            if is_last {
                break;
            }
            // A short list may have many blobs to pass over.
            step = step.max(100);
        }
        kept.truncate(limit);
        Ok(kept)
    }

    async fn list_names(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(String, Listing)>, Error> {
        self.listed_names(after, limit).await
    }

    async fn named(&self, name: &str) -> Result<Option<Listing>, Error> {
        match self.backend.clone().naming(name.to_owned()).await? {
            Some(naming) => self.listing_of(&naming).await,
            None => Ok(None),
        }
    }

    async fn pack(&self, hash: Hash) -> Result<Option<Pack>, Error> {
        Pack::unless_blob_is_gone(self.backend.clone().pack(hash).await?, self, hash).await
    }

    async fn feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        self.backend.clone().feed_storage().feed(name).await
    }

    async fn feed_history(&self, name: &FeedName) -> Result<Option<History>, Error> {
        self.backend.clone().feed_storage().history(name).await
    }

    async fn feed_names(&self) -> Result<Vec<FeedName>, Error> {
        self.backend.clone().feed_storage().names().await
    }

    async fn read_run(
        &self,
        feed: &Feed,
        part: Part,
        range: Range<u64>,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        let mut bytes = self.backend.clone().feed_storage().run_bytes(feed, part, range);
        let first = bytes.try_next().await?;
        Ok(stream::iter(first.map(Ok)).chain(bytes).boxed())
    }

    async fn check(&self) -> Result<(), Error> {
        self.backend.clone().check().await
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
