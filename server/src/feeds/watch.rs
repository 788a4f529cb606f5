//! Lets any number of followers share each read of a feed, and of a growing file's new bytes.

use crate::App;
use crate::problem::Refusal;
use baostream_blob::Error;
use baostream_protocol::feed::{HOLD, Part, Run};
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use quick_cache::sync::Cache;
use std::{convert::Infallible, ops::Range, sync::Arc, time::Duration};
use tokio::sync::{Mutex, Notify};
use tokio::time::{Instant, sleep_until};

/// How often a feed that somebody waits for is read again. Another replica, or the upstream,
/// may have replaced it.
const CHECK: Duration = Duration::from_millis(200);
const WATCHED: usize = 4096;
/// How many reads of a run are cached. Only those of up to `SHORT` bytes are.
const RECENT: usize = 64;
const SHORT: u64 = 256 << 10;

pub(crate) struct Feeds {
    watches: Cache<FeedName, Arc<Watch>>,
    /// Followers all ask for the same few ranges, just after a checkpoint.
    recent: Cache<(FeedName, Option<Run>, Part, Range<u64>), Bytes>,
}

#[derive(Default)]
struct Watch {
    last: Mutex<Option<Reading>>,
    changed: Notify,
}

struct Reading {
    begun: Instant,
    result: Result<Option<Feed>, Refusal>,
}

impl Default for Feeds {
    fn default() -> Self {
        Self { watches: Cache::new(WATCHED), recent: Cache::new(RECENT) }
    }
}

impl App {
    /// The feed as it is now. Those who wait for a change learn of one.
    pub(crate) async fn feed(&self, name: &FeedName) -> Result<Option<Feed>, Refusal> {
        self.read(&self.watch(name), name, Duration::ZERO).await
    }

    /// The feed, once its sequence is higher than `sequence` or it changes, or else after [`HOLD`].
    pub(super) async fn feed_after(
        &self,
        name: &FeedName,
        sequence: u64,
    ) -> Result<Option<Feed>, Refusal> {
        let watch = self.watch(name);
        let deadline = Instant::now() + HOLD;
        let mut first = None;
        loop {
            let changed = watch.changed.notified();
            let feed = self.read(&watch, name, CHECK).await?;
            // A new certificate may start with a lower sequence.
            let mark = feed.as_ref().map(Feed::mark);
            let has_changed = *first.get_or_insert(mark) != mark;
            let is_newer = mark.is_some_and(|mark| mark.sequence > sequence || has_changed);
            if is_newer || Instant::now() >= deadline || self.draining.is_cancelled() {
                return Ok(feed);
            }
            tokio::select! {
                () = changed => {}
                () = sleep_until(Instant::now() + CHECK) => {}
            }
        }
    }

    /// `range` of a file of the run of `feed`.
    pub(super) fn run_bytes(
        self: Arc<Self>,
        feed: Feed,
        part: Part,
        range: Range<u64>,
    ) -> BoxStream<'static, Result<Bytes, Error>> {
        let open = async move {
            let read = self.options.source.read_run(&feed, part, range.clone());
            if range.end - range.start > SHORT {
                return read.await;
            }
            let gather = async {
                Ok::<_, Error>(read.await?.try_collect::<Vec<_>>().await?.concat().into())
            };
            let key = (feed.name().clone(), feed.content().run(), part, range);
            let bytes = self.feeds.recent.get_or_insert_async(&key, gather).await?;
            Ok(stream::iter([Ok(bytes)]).boxed())
        };
        stream::once(open).try_flatten().boxed()
    }

    fn watch(&self, name: &FeedName) -> Arc<Watch> {
        let new = || Ok::<_, Infallible>(Arc::default());
        let Ok(watch) = self.feeds.watches.get_or_insert_with(name, new);
        watch
    }

    /// The result of a read that began at most `age` before this call.
    async fn read(
        &self,
        watch: &Watch,
        name: &FeedName,
        age: Duration,
    ) -> Result<Option<Feed>, Refusal> {
        let asked = Instant::now();
        let mut last = watch.last.lock().await;
        if let Some(last) = last.as_ref().filter(|last| last.begun + age > asked) {
            return last.result.clone();
        }
        let begun = Instant::now();
        let result = self.options.source.feed(name).await.map_err(Refusal::from);
        if last.as_ref().is_some_and(|last| last.result.as_ref().ok() != result.as_ref().ok()) {
            watch.changed.notify_waiters();
        }
        last.insert(Reading { begun, result }).result.clone()
    }
}
