//! What a server reads blobs from, writes uploads to, and a gateway caches in.

use crate::{Blob, Error};
use async_trait::async_trait;
use baostream_encoding::{Hash, Piece, Ranges, VerifiedLen};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use std::{io, ops::Range, sync::Arc};

/// Anything that blobs can be read from: files, a store, or remote mirrors.
#[async_trait]
pub trait Source: Send + Sync + 'static {
    /// Opens a blob, whose length is then known for certain.
    async fn open(&self, hash: Hash) -> Result<Blob, Error>;

    /// Up to `limit` whole blobs in the order of their hashes, starting after
    /// `after`. A source that cannot list its blobs has none to show.
    async fn list(&self, after: Option<Hash>, limit: usize) -> Result<Vec<Listing>, Error> {
        let _ = (after, limit);
        Ok(Vec::new())
    }

    /// Fails if the source cannot answer at present.
    async fn check(&self) -> Result<(), Error> {
        Ok(())
    }
}

/// A blob in a source's list.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing {
    /// Its hash.
    pub hash: Hash,
    /// Its length.
    pub len: VerifiedLen,
    /// A name for people, if it has one.
    pub name: Option<String>,
    /// Whether it is known to be a directory.
    pub is_directory: bool,
}

impl Listing {
    /// A blob with no name, that is not a directory.
    pub fn new(hash: Hash, len: VerifiedLen) -> Self {
        Self { hash, len, name: None, is_directory: false }
    }
}

/// A place that takes uploads. What it has acknowledged survives a crash, and is
/// kept until it is released.
#[async_trait]
pub trait Uploads: Send + Sync + 'static {
    /// Stores `content`. If that fails, or lacks the `expected` hash, or the future
    /// is dropped, nothing is left behind.
    async fn receive(
        &self,
        content: BoxStream<'static, io::Result<Bytes>>,
        expected: Option<Hash>,
    ) -> Result<Listing, Error>;

    /// Keeps a blob that is already here, whole, as if it had just been uploaded. One that
    /// could not be kept as safely, such as a file in place, is [`Error::NotFound`].
    async fn keep(&self, hash: Hash) -> Result<Listing, Error>;

    /// Stops keeping a blob.
    async fn release(&self, hash: Hash) -> Result<(), Error>;
}

/// A bounded place for verified pieces. It may drop any of them at any time.
#[async_trait]
pub trait Cache: Send + Sync + 'static {
    /// What it has of a blob.
    async fn held(&self, hash: Hash) -> Result<Held, Error>;

    /// A piece that holds `range.start`, and perhaps more of `range`.
    async fn get(&self, hash: Hash, range: Range<u64>) -> Result<Option<Piece>, Error>;

    /// Verifies pieces of a blob and keeps them.
    async fn put(&self, hash: Hash, pieces: Vec<Piece>) -> Result<(), Error>;
}

/// The part of a blob that is at hand.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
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

    pub(crate) fn whole(len: VerifiedLen) -> Self {
        Self { ranges: (0..len.get()).into(), len: Some(len) }
    }
}

/// Several sources as one. The first that can open a blob supplies it.
#[derive(Clone, Default)]
pub struct Layers(Vec<Arc<dyn Source>>);

impl Layers {
    /// Adds a source behind the others.
    pub fn push(&mut self, source: Arc<dyn Source>) {
        self.0.push(source);
    }
}

#[async_trait]
impl Source for Layers {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        let mut failure = Error::NotFound(hash);
        for source in &self.0 {
            match source.open(hash).await {
                Ok(blob) => return Ok(blob),
                Err(Error::NotFound(_)) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn list(&self, after: Option<Hash>, limit: usize) -> Result<Vec<Listing>, Error> {
        let mut all = Vec::new();
        for source in &self.0 {
            all.extend(source.list(after, limit).await?);
        }
        all.sort_by_key(|listing| *listing.hash.as_bytes());
        all.dedup_by_key(|listing| listing.hash);
        all.truncate(limit);
        Ok(all)
    }

    async fn check(&self) -> Result<(), Error> {
        for source in &self.0 {
            source.check().await?;
        }
        Ok(())
    }
}
