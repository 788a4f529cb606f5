//! Signing feeds, and keeping them on a static site or in a store.

mod folder;
mod growing;
mod identity;
mod ledger;
mod shelf;
mod site;
mod states;
mod writer;

pub use identity::Identity;
pub use ledger::Ledger;
pub use writer::{FeedEvent, FeedWriter};
pub(crate) use {
    folder::Folder,
    shelf::{PAGE, Shelf, Work},
};

use crate::{Error, Filter, Skipped};
use async_trait::async_trait;
use baostream_encoding::{Hash, VerifiedLen};
use baostream_protocol::feed::{Part, RunKey};
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use std::path::Path;

/// Where a [`FeedWriter`] publishes: a [`Publisher`](crate::Publisher)'s site, or a server.
/// Only baostream's own crates implement it.
#[async_trait]
pub trait Outlet: Send + Sync {
    /// The feed that is there now.
    #[doc(hidden)]
    async fn feed(&self, name: &FeedName) -> Result<Option<Feed>, Error>;

    /// Publishes a file or a folder, durably. If it `is_transient`, it need only be kept while the
    /// feed names it.
    #[doc(hidden)]
    async fn add(&self, path: &Path, is_transient: bool) -> Result<Stored, Error>;

    /// Writes to a file of a run, durably.
    #[doc(hidden)]
    async fn append(&self, append: Append) -> Result<(), Error>;

    /// Replaces the feed in one step. One that names a run's data as a file makes that a blob.
    #[doc(hidden)]
    async fn put_feed(&self, feed: &Feed) -> Result<(), Error>;

    /// What `add` takes of a folder.
    #[doc(hidden)]
    fn filter(&self) -> &Filter;

    /// Replaces that.
    #[doc(hidden)]
    fn set_filter(&mut self, filter: Filter);

    /// Whether `add` makes a pack.
    #[doc(hidden)]
    fn makes_packs(&self) -> bool;

    /// Whether `error` is likely to be temporary, so that the call is worth repeating.
    #[doc(hidden)]
    fn may_pass(&self, error: &Error) -> bool {
        let _ = error;
        false
    }
}

/// What an outlet has published from a path.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct Stored {
    pub hash: Hash,
    pub len: VerifiedLen,
    pub skipped: Vec<Skipped>,
}

/// Bytes for a file of a run. They leave no gap, and may be sent twice.
#[derive(Clone)]
#[allow(missing_docs)]
pub struct Append {
    pub name: FeedName,
    pub key: RunKey,
    pub part: Part,
    pub offset: u64,
    pub bytes: Bytes,
}
