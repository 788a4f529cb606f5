//! Fetches ahead what a trace has read.

use super::{Folder, MAX_AHEAD};
use baostream_blob::Cache;
use baostream_encoding::Ranges;
use futures_util::stream::{self, StreamExt};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// The most that a pack's trace can have fetched, since the user has not asked for it.
const MOST_UNASKED: u64 = 1 << 30;
const LARGE_AT_ONCE: usize = 16;

impl Folder {
    pub(super) async fn fetch_published_trace(self: Arc<Self>) {
        let Some(pack) = self.pack.clone().await else { return };
        let locate = |range: &Range<u64>| {
            let file = self.layout.file_at(range.start)?;
            let place = self.layout.place(file);
            Some((file, range.start - place.start..range.end.min(place.end) - place.start))
        };
        let ranges = pack.contents.trace().iter().filter_map(locate).collect();
        self.fetch_ranges(ranges, MOST_UNASKED).await;
    }

    /// Fetches these ranges of files in about their order, up to `most` bytes and half of the cache.
    pub(super) async fn fetch_ranges(self: Arc<Self>, ranges: Vec<(usize, Range<u64>)>, most: u64) {
        let cache = self.remote.mirrors.cache.as_deref().unwrap_or(&self.memory as &dyn Cache);
        let mut room = most.min(cache.stats().await.map_or(0, |stats| stats.quota / 2));
        let mut files: Vec<(usize, Ranges)> = Vec::new();
        let mut known = HashMap::new();
        for (file, mut range) in ranges {
            let index = *known.entry(file).or_insert(files.len());
            if index == files.len() {
                files.push((file, Ranges::new()));
            }
            if self.is_small(file) {
                range = 0..self.directory.members()[file].size.unverified();
            }
            let Some(left) = room.checked_sub(files[index].1.gaps(range.clone()).bytes()) else {
                break;
            };
            room = left;
            files[index].1.insert(range);
        }
        let (small, large): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|it| self.is_small(it.0));
        let large = stream::iter(large).for_each_concurrent(LARGE_AT_ONCE, |(file, ranges)| {
            self.clone().fetch_ahead(file, ranges)
        });
        tokio::join!(
            self.fetch_in_batches(small.into_iter().map(|(file, _)| file).collect()),
            large
        );
    }

    async fn fetch_in_batches(self: &Arc<Self>, files: Vec<usize>) {
        let mut files = files.into_iter().peekable();
        while files.peek().is_some() {
            let mut batch = Vec::new();
            let mut weight = 0;
            while weight < MAX_AHEAD
                && let Some(file) = files.next()
            {
                weight += self.layout.weight(file..file + 1);
                batch.push(file);
            }
            if let Some(task) = self.fetch_batch(batch) {
                task.await.ok();
            }
        }
    }
}
