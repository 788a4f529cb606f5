//! The rules for replacing a feed, which are the same in a folder and in a bucket.

use async_trait::async_trait;
use baostream_blob::{Append, Error};
use baostream_protocol::feed::{Part, Run};
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{self, BoxStream, StreamExt};
use std::{ops::Range, sync::Arc};

/// A run is read in steps that end at multiples of this.
pub const PAGE: u64 = 256 << 10;

/// Where feeds and the files of their runs lie. Every write is durable when it returns.
#[async_trait]
pub trait FeedStorage: Send + Sync {
    /// The names of the feeds.
    async fn names(&self) -> Result<Vec<FeedName>, Error>;

    /// A feed's text.
    async fn get(&self, name: &FeedName) -> Result<Option<Bytes>, Error>;

    /// Replaces a feed in one step, or removes it.
    async fn put(&self, name: &FeedName, text: Option<Bytes>) -> Result<(), Error>;

    /// `None` unless all of `range` is there. It is at most a [`PAGE`] long.
    async fn read(
        &self,
        name: &FeedName,
        run: Run,
        part: Part,
        range: Range<u64>,
    ) -> Result<Option<Bytes>, Error>;

    /// How many reads it takes to keep one reader supplied.
    fn reads_at_once(&self) -> usize {
        1
    }

    /// Writes unless that would leave a gap, and says whether it did.
    async fn write(&self, append: Append) -> Result<bool, Error>;

    /// Removes the runs of a feed, but for `kept`.
    async fn clear(&self, name: &FeedName, kept: Option<Run>) -> Result<(), Error>;

    /// Runs `work` while no other process does for this name.
    async fn exclusively(&self, name: &FeedName, work: Work<'_>) -> Result<(), Error>;
}

/// What is done while a feed is locked.
pub type Work<'a> = BoxFuture<'a, Result<(), Error>>;

impl dyn FeedStorage {
    /// A damaged feed counts as none, so that publishing again repairs it.
    pub async fn feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        let Some(text) = self.get(name).await? else { return Ok(None) };
        let feed =
            Feed::parse(&text).inspect_err(|error| tracing::warn!("the feed {name} {error}"));
        Ok(feed.ok())
    }

    /// Writes to a run, and fails if that would leave a gap.
    pub async fn append(&self, append: Append) -> Result<(), Error> {
        let name = append.name.clone();
        if self.write(append).await? { Ok(()) } else { Err(lost_run(&name)) }
    }

    /// The present feed, if it names a growing file that `feed` declares finished.
    pub async fn run_ended_by(&self, feed: &Feed) -> Result<Option<Feed>, Error> {
        let is_ended =
            |old: &Feed| old.is_growing() && feed.is_final() && old.hash() == feed.hash();
        Ok(self.feed(feed.name()).await?.filter(is_ended))
    }

    /// `range` of a file of the run of `feed`.
    pub fn run_bytes(
        self: Arc<Self>,
        feed: &Feed,
        part: Part,
        range: Range<u64>,
    ) -> BoxStream<'static, Result<Bytes, Error>> {
        let feed = feed.clone();
        let at_once = self.reads_at_once();
        let read = move |page: u64| {
            let storage = self.clone();
            let feed = feed.clone();
            let inside = range.start.max(page * PAGE)..range.end.min((page + 1) * PAGE);
            async move {
                let run = feed.content().run().ok_or(Error::NotFound(feed.hash()))?;
                let bytes = storage.read(feed.name(), run, part, inside).await?;
                bytes.ok_or(Error::NotFound(feed.hash()))
            }
        };
        stream::iter(range.start / PAGE..range.end.div_ceil(PAGE))
            .map(read)
            .buffered(at_once)
            .boxed()
    }

    /// Puts `feed` in place of the present one, which must be the same signer's and older. `keep`
    /// runs just before, to keep the blob that it names.
    pub async fn replace(&self, feed: &Feed, keep: Work<'_>) -> Result<(), Error> {
        let name = feed.name();
        let run = feed.content().run();
        let work = async {
            let old = self.feed(name).await?;
            if let Some(old) = &old {
                check_signer(old, feed.signer())?;
                let refused = |error| Error::FeedRefused(format!("the new feed {name} {error}"));
                feed.check_order(old.mark()).map_err(refused)?;
            }
            for (run, part) in run.into_iter().flat_map(|it| [(it, Part::Data), (it, Part::Tree)]) {
                let size = feed.content().size_of(part);
                if size > 0 && self.read(name, run, part, size - 1..size).await?.is_none() {
                    return Err(lost_run(name));
                }
            }
            keep.await?;
            self.put(name, Some(Bytes::copy_from_slice(feed.as_bytes()))).await?;
            let goes_on = run.is_some() && old.is_some_and(|old| old.content().run() == run);
            if goes_on { Ok(()) } else { self.clear(name, run).await }
        };
        self.exclusively(name, work.boxed()).await
    }
}

/// Followers know one key, so a change of signer is never a side effect.
pub(super) fn check_signer(old: &Feed, signer: baostream_protocol::Signer) -> Result<(), Error> {
    let name = old.name();
    let owner = old.signer();
    if owner == signer {
        return Ok(());
    }
    Err(Error::FeedRefused(format!(
        "the feed {name} belongs to another key, {owner}; use that key or another name, or first \
         remove feeds/{name}, which on a server is an admin's DELETE"
    )))
}

fn lost_run(name: &FeedName) -> Error {
    Error::FeedRefused(format!(
        "the host lacks earlier bytes of this run of the feed {name}; another publisher may have \
         taken its place"
    ))
}
