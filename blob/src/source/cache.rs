//! Where a gateway or an edge keeps what it has fetched.

use crate::{Error, PackBlock};
use async_trait::async_trait;
use baostream_encoding::{Hash, Piece, Ranges, VerifiedLen};
use bytes::Bytes;
use std::ops::Range;

/// A bounded place for verified pieces. It may drop any of them at any time.
#[async_trait]
pub trait Cache: Send + Sync + 'static {
    /// What it has of a blob.
    async fn held(&self, hash: Hash) -> Result<Held, Error>;

    /// A piece that holds `range.start`, and perhaps more of `range`.
    async fn get(&self, hash: Hash, range: Range<u64>) -> Result<Option<Piece>, Error>;

    /// Verifies pieces of a blob and keeps them.
    async fn put(&self, hash: Hash, pieces: Vec<Piece>) -> Result<(), Error>;

    /// As [`Cache::put`] for several blobs.
    async fn put_many(&self, blobs: Vec<(Hash, Vec<Piece>)>) -> Result<(), Error> {
        for (hash, pieces) in blobs {
            self.put(hash, pieces).await?;
        }
        Ok(())
    }

    /// How full it is, and how much it has dropped.
    async fn stats(&self) -> Result<CacheStats, Error>;

    /// A block of an upstream's pack, as it was put.
    async fn get_pack_block(&self, _: PackBlock) -> Option<Bytes> {
        None
    }

    /// Keeps a block with its blob. It is [`Error::NotFound`] if it has nothing of that.
    async fn put_pack_block(&self, _: PackBlock, _: Bytes) -> Result<(), Error> {
        Ok(())
    }
}

/// A cache's own figures.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CacheStats {
    /// What counts against its limit now.
    pub bytes: u64,
    /// How many of its entries this process has dropped for room.
    pub evictions: u64,
}

/// The part of a blob that is at hand.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Held {
    /// The bytes, in whole groups.
    pub ranges: Ranges,
    /// The blob's length, if its final group has been seen.
    pub len: Option<VerifiedLen>,
}

impl Held {
    /// Whether it is all of the blob.
    pub fn is_whole(&self) -> bool {
        self.len.is_some_and(|len| self.ranges.bytes() == len.get())
    }

    /// All of a blob of this length.
    pub fn whole(len: VerifiedLen) -> Self {
        Self { ranges: (0..len.get()).into(), len: Some(len) }
    }
}
