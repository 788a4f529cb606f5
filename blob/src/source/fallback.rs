//! Goes on from another source when a blob gives out in mid-read, as one does that a cache evicts.

use crate::{Blob, Error, Layers, Pieces, Source, gather};
use async_trait::async_trait;
use baostream_encoding::{Piece, Slicer};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use std::{ops::Range, sync::Arc};

struct Fallback {
    first: Blob,
    others: Layers,
}

/// How far one reader has come.
struct Cursor {
    pieces: BoxStream<'static, Result<Piece, Error>>,
    rest: Range<u64>,
    /// `None` once it has been used.
    fallback: Option<Arc<Fallback>>,
}

/// `first`, with `others` behind it.
pub(super) fn with_fallback(first: Blob, others: Layers) -> Blob {
    let fallback = Arc::new(Fallback { first: first.clone(), others });
    let blob = Blob::new(first.hash(), first.verified_len(), fallback);
    match first.name() {
        Some(name) => blob.with_name(name),
        None => blob,
    }
}

#[async_trait]
impl Pieces for Fallback {
    fn pieces(self: Arc<Self>, range: Range<u64>) -> BoxStream<'static, Result<Piece, Error>> {
        let pieces = self.first.pieces(range.clone());
        let cursor = Cursor { pieces, rest: range, fallback: Some(self) };
        let next = |mut cursor: Cursor| async move {
            let piece = cursor.next().await?;
            Ok(piece.map(|piece| (piece, cursor)))
        };
        stream::try_unfold(cursor, next).boxed()
    }

    async fn next_of_slice(self: Arc<Self>, slicer: &mut Slicer) -> Result<Option<Bytes>, Error> {
        match self.first.pieces.clone().next_of_slice(slicer).await {
            // Its pieces then meet the same fault, and go on from another source.
            Err(Error::NotFound(_) | Error::Damaged { .. }) => Ok(None),
            result => result,
        }
    }

    async fn outboard(self: Arc<Self>, range: Range<u64>) -> Result<Option<Bytes>, Error> {
        match gather(self.first.outboard(range)).await {
            Err(Error::NotFound(_)) => Ok(None),
            result => result.map(Some),
        }
    }
}

impl Cursor {
    async fn next(&mut self) -> Result<Option<Piece>, Error> {
        let piece = match (self.pieces.try_next().await, &self.fallback) {
            (Err(error @ (Error::NotFound(_) | Error::Damaged { .. })), Some(fallback)) => {
                let Ok(other) = fallback.others.open(fallback.first.hash()).await else {
                    return Err(error);
                };
                self.fallback = None;
                self.pieces = other.pieces(self.rest.clone());
                self.pieces.try_next().await?
            }
            (result, _) => result?,
        };
        Ok(piece.inspect(|piece| self.rest.start = piece.range().end))
    }
}
