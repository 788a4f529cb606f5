//! A cache in memory, and how the client uses a cache of any kind.
//!
//! Nothing depends on a cache: what it fails to keep is fetched again.

mod fill;
mod memory;
mod notes;
mod turn;

pub(crate) use fill::Finished;
pub use memory::MemoryCache;
pub(crate) use notes::Note;

use crate::Event;
use crate::mirrors::Mirrors;
use baostream_blob::{Cache, Claim, Error};
use baostream_encoding::{Hash, Piece};
use bytes::Bytes;
use std::error::Error as _;
use std::ops::Range;

impl Mirrors {
    /// Whether the cache has all of each of these blobs.
    pub(crate) async fn has_cached(&self, hashes: Vec<Hash>) -> Vec<bool> {
        let none = vec![false; hashes.len()];
        let Some(cache) = &self.cache else { return none };
        cache.has_whole(hashes).await.unwrap_or(none)
    }

    /// Whether the cache has all of one blob.
    pub(crate) async fn is_cached(&self, hash: Hash) -> bool {
        self.has_cached(vec![hash]).await == [true]
    }

    /// Tells of it if the cache has not taken something.
    pub(crate) fn note_caching(&self, result: Result<(), Error>) {
        if let Err(error) = result {
            let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            self.tell(Event::NotCached(&format!("{error}{cause}")));
        }
    }

    /// An empty claim, unless others had better not wait for this client.
    pub(crate) fn claim(&self, hash: Hash) -> Option<Box<dyn Claim>> {
        let client = &self.client.0;
        if client.limit.is_some() || client.is_offline {
            return None;
        }
        self.cache.as_ref()?.claim(hash)
    }
}

/// The verified bytes of `range`, if `piece_at` has them all. It is given what is left of the range.
pub(crate) async fn join_pieces<F: Future<Output = Option<Piece>>>(
    hash: Hash,
    mut range: Range<u64>,
    piece_at: impl Fn(Range<u64>) -> F,
) -> Option<Bytes> {
    let mut parts = Vec::new();
    while !range.is_empty() {
        let piece = piece_at(range.clone()).await.filter(|it| it.range().contains(&range.start))?;
        let end = piece.range().end.min(range.end);
        parts.push(piece.verify_part(hash, range.start..end).ok()?);
        range.start = end;
    }
    Some(if parts.len() == 1 { parts.swap_remove(0) } else { parts.concat().into() })
}

/// The verified bytes of `range`, if `cache` has them all.
pub(crate) async fn read(cache: &dyn Cache, hash: Hash, range: Range<u64>) -> Option<Bytes> {
    join_pieces(hash, range, |rest| async move { cache.get(hash, rest).await.ok()? }).await
}
