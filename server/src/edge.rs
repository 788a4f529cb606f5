//! Counts how much of what an edge serves its cache already had.

use async_trait::async_trait;
use baostream_blob::{Blob, Cache, Error, Pieces, Source};
use baostream_encoding::{Hash, Piece, Ranges};
use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use prometheus_client::registry::Registry;
use std::sync::atomic::Ordering::Relaxed;
use std::{ops::Range, sync::Arc};

pub(crate) struct Edge {
    cache: Arc<dyn Cache>,
    hits: Tally,
    misses: Tally,
    size: Gauge,
    evictions: Counter,
}

#[derive(Default)]
struct Tally {
    reads: Counter,
    bytes: Counter,
}

impl Edge {
    pub fn new(cache: Arc<dyn Cache>, registry: &mut Registry) -> Arc<Self> {
        let (hits, misses, size, evictions) = Default::default();
        let edge = Self { cache, hits, misses, size, evictions };
        for (name, help, counter) in [
            ("edge_hits", "Reads of a range that the cache had whole", &edge.hits.reads),
            ("edge_misses", "Reads of a range that needed an upstream", &edge.misses.reads),
            ("edge_hit_bytes", "Bytes read that the cache had", &edge.hits.bytes),
            ("edge_miss_bytes", "Bytes read that it lacked", &edge.misses.bytes),
            ("edge_evictions", "Blobs, or pieces in memory, dropped for room", &edge.evictions),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry.register("edge_cache_bytes", "What the cache holds", edge.size.clone());
        Arc::new(edge)
    }

    /// Opens a blob whose reads are counted against what the cache has of it now.
    pub async fn open(self: &Arc<Self>, source: &dyn Source, hash: Hash) -> Result<Blob, Error> {
        let held = self.cache.held(hash).await.unwrap_or_default().ranges;
        let blob = source.open(hash).await?;
        let counted = Counted { blob: blob.clone(), held, edge: self.clone() };
        let counted = Blob::new(hash, blob.verified_len(), Arc::new(counted));
        Ok(match blob.name() {
            Some(name) => counted.with_name(name),
            None => counted,
        })
    }

    /// Brings the cache's own figures up to date. If it fails, the last ones stay.
    pub async fn refresh(&self) {
        if let Ok(stats) = self.cache.stats().await {
            self.size.set(stats.bytes.cast_signed());
            self.evictions.inner().store(stats.evictions, Relaxed);
        }
    }
}

struct Counted {
    blob: Blob,
    held: Ranges,
    edge: Arc<Edge>,
}

#[async_trait]
impl Pieces for Counted {
    fn pieces(self: Arc<Self>, range: Range<u64>) -> BoxStream<'static, Result<Piece, Error>> {
        let is_hit = self.held.gaps(range.clone()).is_empty();
        if is_hit { &self.edge.hits } else { &self.edge.misses }.reads.inc();
        let pieces = self.blob.pieces(range.clone());
        let count = move |piece: &Piece| {
            let end = piece.range().end.min(range.end);
            let read = piece.range().start.max(range.start).min(end)..end;
            let missed = self.held.gaps(read.clone()).bytes();
            self.edge.misses.bytes.inc_by(missed);
            self.edge.hits.bytes.inc_by(read.end - read.start - missed);
        };
        pieces.inspect_ok(count).boxed()
    }

    async fn outboard(self: Arc<Self>, range: Range<u64>) -> Result<Option<Bytes>, Error> {
        match self.blob.outboard(range).try_collect::<Vec<_>>().await {
            Ok(parts) => Ok(Some(parts.concat().into())),
            Err(Error::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
