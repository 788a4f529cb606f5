//! Reads a blob by bounded ranges, with the pages of its outboard cached.

use super::Bucket;
use crate::{Error, Pieces};
use async_trait::async_trait;
use baostream_encoding::{Hash, Layout, Params, Piece, VerifyError};
use bytes::Bytes;
use futures_util::future::{try_join, try_join_all};
use futures_util::stream::{self, BoxStream, StreamExt};
use object_store::{ObjectStoreExt, path::Path};
use std::collections::BTreeSet;
use std::{ops::Range, sync::Arc};
use tokio::task::JoinSet;

/// The data in one request, and how many a reader has under way or waiting.
const STEP: u64 = 1 << 20;
const AHEAD: usize = 3;
pub(super) const BUFFERED: u64 = AHEAD as u64 * STEP;
/// A page of an outboard proves 16 MiB of data.
const PAGE: u64 = 64 * 1024;
const CACHED_BYTES: u64 = 32 << 20;

/// By hash, edition and number.
pub(super) type Pages = quick_cache::sync::Cache<(Hash, u32, u64), Bytes, BySize>;

#[derive(Clone)]
pub(super) struct BySize;

impl<K> quick_cache::Weighter<K, Bytes> for BySize {
    fn weight(&self, _: &K, page: &Bytes) -> u64 {
        page.len() as u64 + 256
    }
}

pub(super) fn pages() -> Pages {
    Pages::with_weighter((CACHED_BYTES / PAGE) as usize, CACHED_BYTES, BySize)
}

impl Bucket {
    /// Calls `read` for each step of `range`, a few ahead. An empty range has one empty step.
    pub(super) fn in_steps<T: Send + 'static, F>(
        self: Arc<Self>,
        Range { start, end }: Range<u64>,
        read: impl Fn(Range<u64>) -> F + Send + 'static,
    ) -> BoxStream<'static, Result<T, Error>>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        // As tasks, requests finish while the reader pauses, and so do not time out.
        let fetch = move |start: u64| {
            let bucket = self.clone();
            // Dropping the set cancels its task.
            let mut task = JoinSet::new();
            task.spawn(read(start..end.min(start + STEP)));
            async move {
                let ended = task.join_next().await.expect("the set has a task");
                ended.map_err(|error| bucket.objects.failed(error))?
            }
        };
        stream::iter((start..end.max(start + 1)).step_by(STEP as usize))
            .map(fetch)
            .buffered(AHEAD)
            .boxed()
    }
}

pub(super) struct BucketBlob {
    pub bucket: Arc<Bucket>,
    pub hash: Hash,
    pub layout: Layout,
    pub edition: u32,
}

impl BucketBlob {
    async fn piece(self: Arc<Self>, range: Range<u64>) -> Result<Piece, Error> {
        let [key, _] = self.bucket.objects.blob_keys(self.hash);
        let data = self.fetch(&key, range.clone(), range.start);
        let proof = self.gather(self.layout.proof(range.clone()), range.start);
        let (data, proof) = try_join(data, proof).await?;
        Ok(Piece::new(Params::default(), &self.layout, range, proof, data))
    }

    /// Runs of the outboard, joined. Their pages are fetched side by side.
    async fn gather(&self, runs: Vec<Range<u64>>, needed_at: u64) -> Result<Bytes, Error> {
        let numbers = |run: &Range<u64>| run.start / PAGE..run.end.div_ceil(PAGE);
        let wanted = Vec::from_iter(runs.iter().flat_map(numbers).collect::<BTreeSet<u64>>());
        let pages = try_join_all(wanted.iter().map(|number| self.page(*number, needed_at))).await?;
        let mut bytes = Vec::new();
        for run in &runs {
            for number in numbers(run) {
                let page = &pages[wanted.partition_point(|other| *other < number)];
                let within = |offset: u64| offset.saturating_sub(number * PAGE).min(PAGE) as usize;
                bytes.extend_from_slice(&page[within(run.start)..within(run.end)]);
            }
        }
        Ok(bytes.into())
    }

    async fn page(&self, number: u64, needed_at: u64) -> Result<Bytes, Error> {
        let [_, key] = self.bucket.objects.blob_keys(self.hash);
        let range = number * PAGE..self.layout.size().min((number + 1) * PAGE);
        // The copy lets go of the connection's buffer, which may be far larger.
        let fetch =
            async { Ok(Bytes::copy_from_slice(&self.fetch(&key, range, needed_at).await?)) };
        self.bucket.pages.get_or_insert_async(&(self.hash, self.edition, number), fetch).await
    }

    /// All of `range`. An object that is missing or short is damage at `offset`.
    async fn fetch(&self, key: &Path, range: Range<u64>, offset: u64) -> Result<Bytes, Error> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let objects = &self.bucket.objects;
        match objects.s3.get_range(key, range.clone()).await {
            Ok(bytes) if bytes.len() as u64 == range.end - range.start => return Ok(bytes),
            Ok(_) => {}
            // The blob may have been removed, or the whole bucket.
            Err(object_store::Error::NotFound { .. }) => drop(self.bucket.record(self.hash).await?),
            Err(error) => match objects.size(key).await {
                Ok(Some(size)) if size < range.end => {}
                _ => return Err(objects.failed(error)),
            },
        }
        Err(Error::Damaged { hash: self.hash, source: VerifyError::Truncated { offset } })
    }
}

#[async_trait]
impl Pieces for BucketBlob {
    fn pieces(self: Arc<Self>, range: Range<u64>) -> BoxStream<'static, Result<Piece, Error>> {
        let bucket = self.bucket.clone();
        let range = self.layout.cover(range);
        bucket.in_steps(range, move |range| self.clone().piece(range))
    }

    async fn outboard(self: Arc<Self>, range: Range<u64>) -> Result<Option<Bytes>, Error> {
        self.gather(vec![range], 0).await.map(Some)
    }
}
