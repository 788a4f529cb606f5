//! Reads of a blob that only the cache keeps. Rot evicts it, so that it is fetched anew.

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
        let damaged = |source| Error::Damaged { hash: self.hash, source };
        let piece = piece.and_then(|piece| piece.into_verified(self.hash).map_err(damaged));
        if let Err(Error::Damaged { .. }) = piece {
            self.backend.clone().distrust(self.hash, Ranges::all()).await?;
        }
        piece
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
