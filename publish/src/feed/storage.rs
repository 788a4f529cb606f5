//! The rules for replacing a feed, which are the same in a folder and in a bucket.

use async_trait::async_trait;
use baostream_blob::{Append, Error, FeedTerms, Refusal, Replaces};
use baostream_protocol::feed::{FeedFile, History, PAGE, Part, Run};
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{self, BoxStream, StreamExt};
use std::{ops::Range, sync::Arc};

/// Where feeds and the files of their runs lie. Every write is durable when it returns.
#[async_trait]
pub trait FeedStorage: Send + Sync {
    /// The feeds and their histories, and perhaps other files of theirs.
    async fn files(&self) -> Result<Vec<(FeedName, FeedFile)>, Error>;

    /// The text of a feed or of its history.
    async fn get(&self, name: &FeedName, file: FeedFile) -> Result<Option<Bytes>, Error>;

    /// Replaces a feed or its history in one step, or removes it.
    async fn put(&self, name: &FeedName, file: FeedFile, text: Option<Bytes>) -> Result<(), Error>;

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
    async fn write(
        &self,
        name: &FeedName,
        run: Run,
        part: Part,
        offset: u64,
        bytes: Bytes,
    ) -> Result<bool, Error>;

    /// Removes the runs of a feed, but for `kept`.
    async fn clear(&self, name: &FeedName, kept: Option<Run>) -> Result<(), Error>;

    /// Runs `work` while no other process does for this name.
    async fn exclusively(&self, name: &FeedName, work: Work<'_>) -> Result<(), Error>;
}

/// What is done while a feed is locked.
pub type Work<'a> = BoxFuture<'a, Result<(), Error>>;

impl dyn FeedStorage {
    /// The names of the feeds.
    pub async fn names(&self) -> Result<Vec<FeedName>, Error> {
        let feeds = self.files().await?.into_iter().filter(|(_, file)| *file == FeedFile::Feed);
        Ok(feeds.map(|(name, _)| name).collect())
    }

    /// A feed's history, if it has one.
    pub async fn history(&self, name: &FeedName) -> Result<Option<History>, Error> {
        let text = self.get(name, FeedFile::History).await?;
        text.map(|text| History::parse(&text)).transpose().map_err(|error| {
            let file = name.file(FeedFile::History);
            Error::FeedRefused(format!("the feed {name} {error}; restore or remove feeds/{file}"))
        })
    }

    /// A damaged feed counts as none, so that publishing again repairs it.
    pub async fn feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        let Some(text) = self.get(name, FeedFile::Feed).await? else { return Ok(None) };
        let feed =
            Feed::parse(&text).inspect_err(|error| tracing::warn!("the feed {name} {error}"));
        Ok(feed.ok())
    }

    /// Writes to a run, and fails if that would leave a gap.
    pub async fn append(&self, append: Append) -> Result<(), Error> {
        let Append { name, key, part, offset, bytes } = append;
        self.write_run(&name, key.run(), part, offset, bytes).await
    }

    /// The same, for whoever need not show the run's key.
    pub async fn write_run(
        &self,
        name: &FeedName,
        run: Run,
        part: Part,
        offset: u64,
        bytes: Bytes,
    ) -> Result<(), Error> {
        if self.write(name, run, part, offset, bytes).await? { Ok(()) } else { Err(lost_run(name)) }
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

    /// Puts `feed` in place of the present one, as [`take_feed`] has it, and adds it to the history.
    /// `keep` runs just before, to keep the blob that it names.
    ///
    /// [`take_feed`]: baostream_blob::Destination::take_feed
    pub async fn replace(
        &self,
        feed: &Feed,
        terms: FeedTerms,
        keep: Work<'_>,
    ) -> Result<(), Error> {
        let name = feed.name();
        let run = feed.content().run();
        let work = async {
            let old = self.feed(name).await?;
            check_terms(old.as_ref(), feed, terms)?;
            for (run, part) in run.into_iter().flat_map(|it| [(it, Part::Data), (it, Part::Tree)]) {
                let size = feed.content().size_of(part);
                if size > 0 && self.read(name, run, part, size - 1..size).await?.is_none() {
                    return Err(lost_run(name));
                }
            }
            let history = self.longer_history(old.as_ref(), feed).await?;
            keep.await?;
            self.put(name, FeedFile::Feed, Some(Bytes::copy_from_slice(feed.as_bytes()))).await?;
            if let Some(history) = history {
                self.put(name, FeedFile::History, Some(history.to_bytes().into())).await?;
            }
            let goes_on = run.is_some() && old.is_some_and(|old| old.content().run() == run);
            if goes_on { Ok(()) } else { self.clear(name, run).await }
        };
        self.exclusively(name, work.boxed()).await
    }

    /// The history with `new`, unless that adds nothing. It may lack `old` too, after a crash or an
    /// earlier release of this program.
    async fn longer_history(
        &self,
        old: Option<&Feed>,
        new: &Feed,
    ) -> Result<Option<History>, Error> {
        if new.is_live() && old.is_none_or(Feed::is_live) {
            return Ok(None);
        }
        let mut history = self.history(new.name()).await?.unwrap_or_default();
        let has_added_old = old.is_some_and(|old| history.add(old));
        let has_added_new = history.add(new);
        Ok(if has_added_old || has_added_new { Some(history) } else { None })
    }
}

fn check_terms(old: Option<&Feed>, new: &Feed, terms: FeedTerms) -> Result<(), Error> {
    let name = new.name();
    // A publisher that has missed the answer sends its feed again.
    if old.is_some_and(|old| old.mark() == new.mark()) {
        return Ok(());
    }
    if terms.replaces != Replaces::Any && terms.replaces != Replaces::just(old) {
        return Err(Refusal::FeedChanged(name.clone()).into());
    }
    match old {
        Some(old) if old.signer() == new.signer() => new
            .check_order(old.mark())
            .map_err(|error| Error::FeedRefused(format!("the new feed {name} {error}"))),
        // Readers know their keys, so a change of signer is never a side effect.
        Some(old) if !terms.takes_over => Err(Error::FeedRefused(format!(
            "the feed {name} belongs to another key, {}",
            old.signer()
        ))),
        _ => Ok(()),
    }
}

fn lost_run(name: &FeedName) -> Error {
    Error::FeedRefused(format!(
        "the host lacks earlier bytes of the growing file of the feed {name}; the feed has been \
         ended, or another publisher has taken it over"
    ))
}
