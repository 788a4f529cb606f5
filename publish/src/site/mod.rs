//! Static sites: what a folder and a bucket have in common, and how both are pruned.
//!
//! A site has `blobs/` and `feeds/`, which readers fetch, and `records/`, which says which blobs
//! were written for a feed. Only those are ever pruned unasked.

mod folder;
mod janitor;
mod prune;
mod records;
mod sweep;

pub(crate) use folder::{BLOBS, FolderSite, NoSite};
pub(crate) use janitor::Janitor;
pub use prune::{PruneOptions, Pruned};
pub(crate) use records::Outgoing;

use crate::feed::{FeedStorage, Work};
use async_trait::async_trait;
use baostream_blob::{Blob, Destination, Error, Listener, Source, Wanted};
use baostream_encoding::Hash;
use baostream_protocol::feed::{History, Part};
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

/// What is done while no publisher can come to need some blobs. It is given those of them that one
/// is at work on.
pub type Deletion<'a> = Box<dyn FnOnce(HashSet<Hash>) -> Work<'a> + Send + 'a>;

/// The files of a site. Every write is durable when it returns.
#[async_trait]
pub trait SiteStorage: Destination {
    /// Its URL, or the real path of its folder.
    fn location(&self) -> String;

    /// Its feeds.
    fn feeds(&self) -> Arc<dyn FeedStorage>;

    /// Whether the files of a run are cut into pages there.
    fn has_paged_runs(&self) -> bool;

    /// Opens a blob, whose bytes are verified as they are read.
    async fn open(&self, hash: Hash) -> Result<Blob, Error>;

    /// Those of `hashes` for which it has no file. It reads none.
    async fn absent(&self, hashes: &[Hash]) -> Result<Vec<Hash>, Error>;

    /// Those of `wanted` that a reader could not get from it whole.
    async fn unreadable(&self, wanted: Vec<Wanted>) -> Result<Vec<Wanted>, Error> {
        self.missing(wanted, &Listener::default()).await
    }

    /// Each blob of which it has any file, with the size of those files.
    async fn blobs(&self) -> Result<HashMap<Hash, u64>, Error>;

    /// Removes the data, the outboard and the pack of each.
    async fn remove_blobs(&self, hashes: &[Hash]) -> Result<(), Error>;

    /// Whether any blob may have been written for a feed.
    async fn has_records(&self) -> Result<bool, Error>;

    /// The names of the files under `records/`.
    async fn record_names(&self) -> Result<Vec<String>, Error>;

    /// One of those files.
    async fn get_record(&self, name: &str) -> Result<Option<Bytes>, Error>;

    /// Writes one in one step, or removes it.
    async fn put_record(&self, name: &str, text: Option<Bytes>) -> Result<(), Error>;

    /// Runs `work` once no process is deleting any of `hashes`, and keeps all from starting to.
    async fn writing(&self, hashes: &HashSet<Hash>, work: Work<'_>) -> Result<(), Error>;

    /// Runs `work` for `hashes`, unless it would have to wait for a publisher. Says whether it did.
    async fn try_deleting(&self, hashes: &HashSet<Hash>, work: Deletion<'_>)
    -> Result<bool, Error>;
}

/// A site as a source.
pub(crate) struct SiteContents(pub Arc<dyn SiteStorage>);

#[async_trait]
impl Source for SiteContents {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        self.0.open(hash).await
    }

    async fn feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        self.0.feeds().feed(name).await
    }

    async fn feed_history(&self, name: &FeedName) -> Result<Option<History>, Error> {
        self.0.feeds().history(name).await
    }

    async fn feed_names(&self) -> Result<Vec<FeedName>, Error> {
        self.0.feeds().names().await
    }

    async fn read_run(
        &self,
        feed: &Feed,
        part: Part,
        range: Range<u64>,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        Ok(self.0.feeds().run_bytes(feed, part, range))
    }
}
