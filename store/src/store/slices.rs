//! Parts of blobs: slices that a user imports, and pieces that readers cache.

use super::{Store, backend::Found, cached::Cached};
use crate::{Cache, CacheStats, Error, Held, Pieces};
use async_trait::async_trait;
use baostream_blob::{Claim, PackBlock, unblock};
use baostream_encoding::{Assembler, GroupSize, Hash, Params, Piece, Ranges, VerifyError};
use bytes::Bytes;
use futures_util::TryStreamExt;
use std::{ops::Range, pin::pin, sync::Arc};
use tokio::io::{AsyncRead, AsyncReadExt};

/// How much of a slice shares one commit.
const STEP: u64 = 8 << 20;

impl Store {
    /// Verifies the slice of `ranges` with groups of `group`, keeps the whole
    /// 16 KiB groups in it until the blob is removed, and returns all that is now
    /// held. Slices may come in any order; the last makes the blob whole.
    ///
    /// If the slice fails part way, the groups before the fault are kept.
    /// A blob that was added in place stays there, and nothing is copied.
    /// A bucket cannot do this.
    pub async fn import(
        &self,
        hash: Hash,
        ranges: &Ranges,
        group: GroupSize,
        slice: impl AsyncRead,
    ) -> Result<Held, Error> {
        let mut slice = pin!(slice);
        let mut assembler = Assembler::slice(Params::new(group), hash, ranges);
        let (mut buffer, mut pieces, mut unsaved) = (vec![0; 256 * 1024], Vec::new(), 0);
        loop {
            let result = match slice.read(&mut buffer).await {
                Ok(0) => assembler.finish().map(|()| true).map_err(Error::Slice),
                Ok(count) => {
                    unsaved += count as u64;
                    let fed = assembler.feed(&buffer[..count], &mut pieces);
                    fed.map(|()| assembler.is_done()).map_err(Error::Slice)
                }
                Err(error) => Err(Error::Input(error)),
            };
            if !pieces.is_empty() && (unsaved >= STEP || !matches!(result, Ok(false))) {
                self.backend.clone().write(vec![(hash, std::mem::take(&mut pieces))], true).await?;
                unsaved = 0;
            }
            if result? {
                return self.held(hash).await;
            }
        }
    }

    /// A blob that can be read, at least in part. An edge serves what this finds.
    async fn at_hand(&self, hash: Hash) -> Result<Option<Arc<Found>>, Error> {
        match self.backend.clone().open_kept(hash).await {
            Ok(found) => Ok(Some(found)),
            Err(Error::NotFound(_) | Error::Changed(_)) => Ok(None),
            Err(Error::Damaged { .. }) => {
                self.backend.clone().distrust(hash, Ranges::all()).await.map(|()| None)
            }
            Err(error) => Err(error),
        }
    }
}

#[async_trait]
impl Cache for Store {
    async fn held(&self, hash: Hash) -> Result<Held, Error> {
        Ok(self.at_hand(hash).await?.map(|found| found.held.clone()).unwrap_or_default())
    }

    async fn get(&self, hash: Hash, range: Range<u64>) -> Result<Option<Piece>, Error> {
        let Some(found) = self.at_hand(hash).await? else { return Ok(None) };
        let wanted = range.start..range.end.max(range.start.saturating_add(1));
        let run = found.held.ranges.within(wanted).next().filter(|run| run.start == range.start);
        let is_empty = found.held.len.is_some_and(|len| len.get() == 0);
        let Some(run) = run.or(is_empty.then_some(0..0)) else { return Ok(None) };
        let checked = Cached { hash, pieces: found.pieces.clone(), backend: self.backend.clone() };
        match Arc::new(checked).pieces(run).try_next().await {
            // A rotten piece is a miss, so that the caller fetches it again.
            Err(Error::Damaged { .. } | Error::NotFound(_)) => Ok(None),
            result => result,
        }
    }

    async fn has_whole(&self, hashes: Vec<Hash>) -> Result<Vec<bool>, Error> {
        self.backend.clone().has_whole(hashes).await
    }

    fn claim(&self, hash: Hash) -> Option<Box<dyn Claim>> {
        self.backend.claim(hash)
    }

    async fn put_note(&self, key: Hash, about: Option<Hash>, value: Bytes) -> Result<(), Error> {
        self.backend.clone().put_note(key, about, value).await
    }

    async fn get_note(&self, key: Hash) -> Option<Bytes> {
        self.backend.clone().get_note(key).await.ok()?
    }

    async fn stats(&self) -> Result<CacheStats, Error> {
        self.backend.clone().cache_stats().await
    }

    async fn get_pack_block(&self, block: PackBlock) -> Option<Bytes> {
        self.backend.clone().get_pack_block(block).await
    }

    async fn put_pack_block(&self, block: PackBlock, bytes: Bytes) -> Result<(), Error> {
        self.backend.clone().put_pack_block(block, bytes).await
    }

    async fn put(&self, hash: Hash, pieces: Vec<Piece>) -> Result<(), Error> {
        Cache::put_many(self, vec![(hash, pieces)]).await
    }

    async fn put_many(&self, blobs: Vec<(Hash, Vec<Piece>)>) -> Result<(), Error> {
        let verify = |(hash, pieces): (Hash, Vec<Piece>)| {
            let pieces: Result<Vec<_>, _> =
                pieces.into_iter().map(|it| regrouped(hash, it)).collect();
            Ok::<_, Error>((hash, pieces.map_err(Error::Slice)?.concat()))
        };
        let mut blobs: Vec<_> =
            unblock(move || blobs.into_iter().map(verify).collect::<Result<_, _>>()).await?;
        blobs.retain(|(_, pieces)| !pieces.is_empty());
        if blobs.is_empty() {
            return Ok(());
        }
        self.backend.clone().write(blobs, false).await
    }
}

/// Verifies a piece, and gives what it holds in groups of 16 KiB.
fn regrouped(hash: Hash, piece: Piece) -> Result<Vec<Piece>, VerifyError> {
    let piece = piece.into_verified(hash)?;
    let data = piece.verify(hash)?;
    if piece.layout().group() == GroupSize::DEFAULT {
        return Ok(vec![piece]);
    }
    let proof = piece.outboard_runs().map(|(_, run)| run).collect::<Vec<_>>().concat();
    let mut assembler =
        Assembler::outboard(Params::default(), hash, &piece.layout(), piece.range());
    let mut pieces = Vec::new();
    assembler.feed_apart(&mut &proof[..], &mut &data[..], &mut pieces)?;
    assembler.finish().map(|()| pieces)
}
