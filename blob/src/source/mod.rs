//! Where a server or a copy reads blobs, and where a gateway caches them.

mod cache;
mod fallback;
mod layers;

pub use cache::{Cache, CacheStats, Claim, Held};
pub use layers::Layers;

use crate::{AtOnce, Blob, Bulk, Error, Hold, Listener, Pack, Partial, Wanted};
use async_trait::async_trait;
use baostream_encoding::{Hash, VerifiedLen};
use baostream_protocol::feed::{History, Part};
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use std::{ops::Range, path::PathBuf, time::SystemTime};

/// Anything that blobs can be read from: files, a store, or remote mirrors.
#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// Opens a blob, whose length is then known for certain.
    async fn open(&self, hash: Hash) -> Result<Blob, Error>;

    /// Up to `limit` whole blobs in the order of their hashes, starting after
    /// `after`. A source that cannot list its blobs has none to show.
    async fn list(&self, after: Option<Hash>, limit: usize) -> Result<Vec<Listing>, Error> {
        let _ = (after, limit);
        Ok(Vec::new())
    }

    /// Up to `limit` names with their blobs, in the order of the names' bytes, starting after
    /// `after`.
    async fn list_names(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(String, Listing)>, Error> {
        let _ = (after, limit);
        Ok(Vec::new())
    }

    /// The blob that a name points at, as [`Source::list_names`] gives it.
    async fn named(&self, name: &str) -> Result<Option<Listing>, Error> {
        let _ = name;
        Ok(None)
    }

    /// A blob's pack, if it has both.
    async fn pack(&self, hash: Hash) -> Result<Option<Pack>, Error> {
        let _ = hash;
        Ok(None)
    }

    /// The present feed of this name, whoever has signed it.
    async fn feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        let _ = name;
        Ok(None)
    }

    /// The releases that this feed has named.
    async fn feed_history(&self, name: &FeedName) -> Result<Option<History>, Error> {
        let _ = name;
        Ok(None)
    }

    /// The names of its feeds, in any order.
    async fn feed_names(&self) -> Result<Vec<FeedName>, Error> {
        Ok(Vec::new())
    }

    /// `range` of the data or the tree of the growing file that `feed` names. It may be
    /// unverified.
    async fn read_run(
        &self,
        feed: &Feed,
        part: Part,
        range: Range<u64>,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        let _ = (part, range);
        Err(Error::NotFound(feed.hash()))
    }

    /// For a copy: the local file that each of these blobs is read from, if there is one.
    async fn paths(&self, wanted: &[Wanted]) -> Result<Vec<Option<PathBuf>>, Error> {
        Ok(vec![None; wanted.len()])
    }

    /// For a copy: gives `bulk` those blobs that it can supply together more quickly than one by
    /// one. The copy asks for each of the others by itself, and so learns why one cannot be had.
    async fn supply(&self, wanted: &[Wanted], bulk: &Bulk) -> Result<(), Error> {
        let read = async |hash| {
            let blob = self.open(hash).await.ok()?;
            let is_small = blob.verified_len().get() <= Bulk::SMALL;
            if is_small { blob.read(0..u64::MAX).await.ok() } else { None }
        };
        for batch in Bulk::batches(wanted) {
            let reads = Vec::from_iter(batch.iter().map(|wanted| read(wanted.hash)));
            let bytes = stream::iter(reads).buffered(self.at_once().all).collect().await;
            bulk.give_found(batch, bytes).await?;
        }
        Ok(())
    }

    /// For a copy: writes a blob to a file, and has that accepted. A source that pays for each
    /// byte uses what the file and its older versions have of the blob.
    async fn fill(&self, wanted: &Wanted, file: Partial, listener: &Listener) -> Result<(), Error> {
        file.fill_from(self.open(wanted.hash).await?, listener).await
    }

    /// For a copy: how many blobs to read at once.
    fn at_once(&self) -> AtOnce {
        AtOnce { all: 16, large: 8 }
    }

    /// Whether it reads from other hosts with credentials, so that what it has may be private.
    fn uses_credentials(&self) -> bool {
        false
    }

    /// Fails if the source cannot answer at present.
    async fn check(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// A blob in a source's list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listing {
    /// Its hash.
    pub hash: Hash,
    /// Its length.
    pub len: VerifiedLen,
    /// A name for people, if it has one.
    pub name: Option<String>,
    /// The names of other files with the same content.
    pub other_names: Vec<String>,
    /// Whether it is known to be a directory.
    pub is_directory: bool,
    /// In a store's list, whether it is kept for its own sake, and not just for a directory, a
    /// name or a cache.
    pub is_added: bool,
    /// The names of the uploaders that hold it, sorted. In a list of names, the name's owner.
    pub uploaders: Vec<String>,
    /// When it was last added or uploaded. In a list of names, when the name was last set.
    pub time: Option<SystemTime>,
    /// In a store's list, the adds and uploads that keep it.
    pub holds: Vec<Hold>,
    /// In a store's list, the uploader that held it when nobody else did.
    pub first_holder: Option<String>,
    /// In a list of blobs, the size of its pack, if it has one.
    pub pack_size: Option<u64>,
}

impl Listing {
    /// A blob with no name, that is not a directory.
    pub fn new(hash: Hash, len: VerifiedLen) -> Self {
        Self {
            hash,
            len,
            name: None,
            other_names: Vec::new(),
            is_directory: false,
            is_added: false,
            uploaders: Vec::new(),
            time: None,
            holds: Vec::new(),
            first_holder: None,
            pack_size: None,
        }
    }

    /// The same, with `holds` and what follows from them.
    #[must_use]
    pub fn with_holds(self, holds: Vec<Hold>) -> Self {
        let times = holds.iter().filter(|hold| !hold.is_withdrawn()).map(|hold| hold.since);
        let time = times.max();
        Self { is_added: time.is_some(), uploaders: Hold::uploaders(&holds), time, holds, ..self }
    }
}
