//! What a server writes to. Most methods have defaults, so a simple place needs only three.

use super::resumable::Resumable;
use crate::{Append, Error, Listing, Terms};
use async_trait::async_trait;
use baostream_encoding::Hash;
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use std::{io, sync::Arc};

const NO_FEEDS: Error = Error::Unsupported("this store keeps no feeds");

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

    /// The same place, which keeps what it is sent on `terms`. `None` if it does not tell uploaders
    /// apart.
    #[doc(hidden)]
    fn with_terms(&self, terms: Terms) -> Option<Arc<dyn Uploads>> {
        let _ = terms;
        None
    }

    /// Where its uploads wait until they are whole, if they can.
    #[doc(hidden)]
    fn resumable(&self) -> Option<Arc<dyn Resumable>> {
        None
    }

    /// Whether a blob that was uploaded here is still kept as that upload left it.
    async fn still_keeps(&self, hash: Hash) -> Result<bool, Error> {
        match self.keep(hash).await {
            Err(Error::NotFound(_)) => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Ends one uploader's hold on a blob, where [`Uploads::release`] ends all.
    #[doc(hidden)]
    async fn release_hold(&self, hash: Hash, uploader: &str) -> Result<(), Error> {
        let _ = uploader;
        Err(Error::NotHeld(hash))
    }

    /// Points a name at a blob that is here. If the name is that of another blob and `moves` is
    /// false, nothing changes and this returns `false`.
    #[doc(hidden)]
    async fn keep_name(&self, name: &str, hash: Hash, moves: bool) -> Result<bool, Error> {
        let _ = (name, hash, moves);
        Err(Error::Unsupported("this store keeps no names"))
    }

    /// Drops a name, and the admins' hold on its blob.
    async fn release_name(&self, name: &str) -> Result<(), Error> {
        Err(Error::UnknownName(name.to_owned()))
    }

    /// Stores several blobs. If that fails, some may have been stored.
    async fn receive_many(&self, blobs: Vec<Bytes>) -> Result<(), Error> {
        for blob in blobs {
            self.receive(stream::iter([Ok(blob)]).boxed(), None).await?;
        }
        Ok(())
    }

    /// As [`Uploads::keep`] for several blobs. Returns those that are not here, in order.
    async fn keep_many(&self, hashes: Vec<Hash>) -> Result<Vec<Hash>, Error> {
        let mut missing = Vec::new();
        for hash in hashes {
            match self.keep(hash).await {
                Err(Error::NotFound(_)) => missing.push(hash),
                result => drop(result?),
            }
        }
        Ok(missing)
    }

    /// Keeps `content` as the pack of a blob that is here, for as long as that is, and returns
    /// its size. It replaces any other in one step. What is no whole pack of that blob is an
    /// [`Error::Input`] of the kind `InvalidData`.
    async fn receive_pack(
        &self,
        hash: Hash,
        content: BoxStream<'static, io::Result<Bytes>>,
    ) -> Result<u64, Error> {
        let _ = (hash, content);
        Err(Error::Unsupported("this store keeps no packs"))
    }

    /// Makes `feed` the feed of its name, and keeps its blob, which must be here, for as long
    /// as it is that. Unless the feed that it replaces has the same signer and a lower sequence,
    /// it is [`Error::FeedRefused`].
    async fn receive_feed(&self, feed: &Feed) -> Result<(), Error> {
        let _ = feed;
        Err(NO_FEEDS)
    }

    /// Removes a feed, after which any signer can take its name.
    async fn release_feed(&self, name: &FeedName) -> Result<(), Error> {
        let _ = name;
        Err(NO_FEEDS)
    }

    /// Adds to a growing file, ahead of the feed that names the new bytes.
    #[doc(hidden)]
    async fn append(&self, append: Append) -> Result<(), Error> {
        let _ = append;
        Err(NO_FEEDS)
    }
}
