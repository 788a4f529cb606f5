//! A session as a [`Blob`](crate::Blob), whose readers may stop at any point.

use crate::Error;
use crate::pack::Parts;
use crate::session::readers::Shared;
use async_trait::async_trait;
use baostream_blob::Pieces;
use baostream_encoding::{GroupSize, Layout, Params, Piece, VerifiedLen};
use baostream_protocol::fetch::Pace;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use std::{ops::Range, sync::Arc};

/// A reader gets a pack's frames only once it has read this much, since each is megabytes.
const RAW_AT_FIRST: u64 = 1 << 20;

/// How far one reader has come, and where its next pieces are from.
struct Cursor {
    shared: Arc<Shared>,
    parts: Parts,
    rest: Range<u64>,
    /// The offset from which it may use a pack's frames. `None` once it does.
    switch_at: Option<u64>,
}

#[async_trait]
impl Pieces for Shared {
    fn pieces(self: Arc<Self>, range: Range<u64>) -> BoxStream<'static, Result<Piece, Error>> {
        if range.is_empty() {
            let layout = Layout::new(VerifiedLen::from_record(0), GroupSize::DEFAULT);
            let empty = Piece::new(Params::default(), &layout, range, Bytes::new(), Bytes::new());
            return stream::iter([Ok(empty)]).boxed();
        }
        let parts = self.read(range.clone().into(), Pace::Browsing).into_parts();
        let switch_at = Some(range.start.saturating_add(RAW_AT_FIRST));
        let cursor = Cursor { shared: self, parts, rest: range, switch_at };
        let next = |mut cursor: Cursor| async move {
            let piece = cursor.next().await.map_err(|error| error.of_source(cursor.shared.hash))?;
            Ok(piece.map(|piece| (piece, cursor)))
        };
        stream::try_unfold(cursor, next).boxed()
    }

    async fn outboard(self: Arc<Self>, range: Range<u64>) -> Result<Option<Bytes>, Error> {
        let part = self.outboard_part(Some(GroupSize::DEFAULT), range).await;
        Ok(part.map_err(|error| error.of_source(self.hash))?.map(|part| part.bytes))
    }
}

impl Cursor {
    async fn next(&mut self) -> Result<Option<Piece>, Error> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        if self.switch_at.is_some_and(|offset| self.rest.start >= offset)
            && let pack @ Some(_) = self.shared.known_pack()
        {
            let no_prefixes = Arc::new(Vec::new());
            let rest = self.rest.clone().into();
            self.parts = self.shared.read_with(pack, no_prefixes, rest, Pace::Browsing).await;
            self.switch_at = None;
        }
        // The caller gets whole pieces, so a part that the last piece covered is skipped.
        while let Some((piece, _)) = self.parts.try_next().await? {
            if piece.range().end > self.rest.start {
                self.rest.start = piece.range().end;
                return Ok(Some(piece));
            }
        }
        Ok(None)
    }
}
