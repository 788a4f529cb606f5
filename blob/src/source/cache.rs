//! Where readers keep what they have fetched.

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

    /// Whether it has all of each of these blobs.
    async fn has_whole(&self, hashes: Vec<Hash>) -> Result<Vec<bool>, Error> {
        let mut answers = Vec::with_capacity(hashes.len());
        for hash in hashes {
            answers.push(self.held(hash).await?.is_whole());
        }
        Ok(answers)
    }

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

    /// An empty claim on a blob, if other processes may be filling this cache too.
    fn claim(&self, _: Hash) -> Option<Box<dyn Claim>> {
        None
    }

    /// Keeps a few bytes under `key`, if it outlives the process. A note that is `about` a blob goes
    /// when that does.
    async fn put_note(&self, _key: Hash, _about: Option<Hash>, _: Bytes) -> Result<(), Error> {
        Ok(())
    }

    /// The last note that was put under `key`.
    async fn get_note(&self, _key: Hash) -> Option<Bytes> {
        None
    }
}

/// The ranges of a blob that one reader is bringing into a cache, so that others can wait for them.
/// It ends when it is dropped, or with its process. Its calls never wait.
pub trait Claim: Send + Sync {
    /// From now on claims `wanted` and nothing else. Gives the part that it could not have, since
    /// others claim that.
    fn set(&mut self, wanted: &Ranges) -> Ranges;

    /// The part of `ranges` that others claim.
    fn of_others(&self, ranges: &Ranges) -> Ranges;
}

/// A cache's own figures.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CacheStats {
    /// What counts against its limit now.
    pub bytes: u64,
    /// That limit.
    pub quota: u64,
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
