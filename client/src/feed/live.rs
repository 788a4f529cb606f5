//! A followed feed as the source behind a gateway.

use super::Subscription;
use crate::{Blob, Hash, Playback};
use async_trait::async_trait;
use baostream_blob::{Error, Source};
use baostream_protocol::{Directory, Feed, FeedName, feed::Part};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// How many states stay readable, since a request may have read the feed just before it was
/// replaced.
const KEPT_STATES: usize = 4;

/// A source with the feed that a [`Subscription`] has [reached](Subscription::advance), and
/// the verified content of that.
pub struct Live {
    states: Mutex<VecDeque<(Feed, Arc<dyn Source>)>>,
    playback: Playback,
    /// The path that a player reloads.
    entry: OnceLock<String>,
}

impl Subscription {
    /// As [`Subscription::next`], and puts the feed in `live`. A folder's comes with its directory.
    pub async fn advance(
        &mut self,
        live: &Live,
    ) -> Result<Option<(Feed, Option<Directory>)>, crate::Error> {
        while let Some(feed) = self.next().await? {
            let remote = self.remote.for_feed(&feed);
            let read = async {
                let blob = remote.blob(feed.hash()).await?;
                Ok(if feed.is_directory() { Some(blob.directory().await?) } else { None })
            };
            match read.await {
                Ok(Some(directory)) if feed.is_live() && live.lacks_entry(&directory) => {}
                Ok(directory) => {
                    let mut states = live.states();
                    states.truncate(KEPT_STATES - 1);
                    states.push_front((
                        feed.clone(),
                        live.playback.source(&remote, feed.hash(), directory.as_ref()),
                    ));
                    return Ok(Some((feed, directory)));
                }
                Err(error) => self.retry(error).await?,
            }
        }
        Ok(None)
    }
}

impl Live {
    /// A source that has nothing yet, and whose reads are part of `playback`.
    pub fn new(playback: Playback) -> Self {
        Self { states: Mutex::default(), playback, entry: OnceLock::new() }
    }

    /// From now on passes over the states of a folder that lack the playlist at `path`, as those of
    /// an encoder that is starting again do. A player gives up at a playlist that is missing.
    pub fn keep_playlist(&self, path: &str) {
        self.entry.get_or_init(|| path.to_owned());
    }

    fn lacks_entry(&self, directory: &Directory) -> bool {
        self.entry.get().is_some_and(|path| !matches!(directory.resolve_file(path), Ok(Some(_))))
    }

    fn states(&self) -> MutexGuard<'_, VecDeque<(Feed, Arc<dyn Source>)>> {
        self.states.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Source for Live {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        let states = self.states().clone();
        for (_, source) in states {
            match source.open(hash).await {
                Err(Error::NotFound(_)) => {}
                result => return result,
            }
        }
        Err(Error::NotFound(hash))
    }

    async fn feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        Ok(self.states().front().map(|(feed, _)| feed.clone()).filter(|feed| feed.name() == name))
    }

    /// Gives a run's data, verified. Its tree is not passed on.
    async fn read_run(
        &self,
        feed: &Feed,
        part: Part,
        range: Range<u64>,
    ) -> Result<BoxStream<'static, Result<Bytes, Error>>, Error> {
        match part {
            Part::Data => Ok(self.open(feed.hash()).await?.bytes(range)),
            Part::Tree => Err(Error::NotFound(feed.hash())),
        }
    }
}
