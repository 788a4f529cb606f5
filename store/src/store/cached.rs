//! Reads of a blob that the cache keeps. What has rotted is dropped, so that it is fetched anew.

use super::backend::Backend;
use crate::{Error, Pieces};
use async_trait::async_trait;
use baostream_encoding::{Hash, Piece, Ranges};
use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt};
use std::{ops::Range, sync::Arc};

/// Verifies even the pieces that are read for a slice, or nothing would notice their rot.
pub(super) struct Cached {
    pub hash: Hash,
    pub pieces: Arc<dyn Pieces>,
    pub backend: Arc<dyn Backend>,
}

impl Cached {
    async fn check(self: Arc<Self>, piece: Result<Piece, Error>) -> Result<Piece, Error> {
        let hash = self.hash;
        let (damaged, error) = match piece {
            Ok(piece) => match piece.clone().into_verified(hash) {
                Ok(piece) => {
                    self.backend.note_read(hash, &piece);
                    return Ok(piece);
                }
                Err(source) => (piece.range(), Error::Damaged { hash, source }),
            },
            Err(error @ Error::Damaged { .. }) => (0..u64::MAX, error),
            Err(error) => return Err(error),
        };
        let now = self.backend.clone().reopen(hash).await;
        if now.is_ok_and(|now| {
            damaged.end < u64::MAX && !now.held.ranges.gaps(damaged.clone()).is_empty()
        }) {
            // It was evicted while it was being read.
            return Err(Error::NotFound(hash));
        }
        tracing::warn!(%hash, offset = damaged.start, "a stored piece is damaged");
        self.backend.clone().distrust(hash, Ranges::from(damaged)).await?;
        Err(error)
    }
}

#[async_trait]
impl Pieces for Cached {
    fn pieces(self: Arc<Self>, range: Range<u64>) -> BoxStream<'static, Result<Piece, Error>> {
        self.pieces.clone().pieces(range).then(move |piece| self.clone().check(piece)).boxed()
    }

    async fn outboard(self: Arc<Self>, range: Range<u64>) -> Result<Option<Bytes>, Error> {
        self.pieces.clone().outboard(range).await
    }
}
