//! What a server writes to: a destination that also knows who holds each blob.

mod hold;
mod naming;
mod replica;
pub mod resumable;
mod terms;

pub use hold::{Hold, HoldKind, from_micros, to_micros};
pub use naming::{NameChange, Naming};
pub use replica::{FeedCopy, HoldChange, Replica};
pub use terms::Terms;

use crate::{Destination, Error, Listing, Replaces};
use async_trait::async_trait;
use baostream_encoding::Hash;
use baostream_protocol::FeedName;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use resumable::Resumable;
use std::sync::Arc;
use std::time::Duration;

/// A place that takes uploads. What it has acknowledged survives a crash, and is
/// kept until it is released.
#[async_trait]
pub trait Uploads: Destination {
    /// The same place, which keeps what it is sent on `terms`.
    fn with_terms(&self, terms: Terms) -> Arc<dyn Uploads>;

    /// Where its uploads wait until they are whole.
    fn resumable(&self) -> Arc<dyn Resumable>;

    /// Stores `content`. If that fails, or lacks the `expected` hash, or the future
    /// is dropped, nothing is left behind.
    async fn receive(
        &self,
        content: BoxStream<'static, Result<Bytes, Error>>,
        expected: Option<Hash>,
    ) -> Result<Listing, Error>;

    /// Keeps `content` as the pack of a blob that is here, for as long as that is, and returns
    /// its size. It replaces any other in one step. What is no whole pack of that blob is an
    /// [`Error::Input`] of the kind `InvalidData`.
    async fn receive_pack(
        &self,
        hash: Hash,
        content: BoxStream<'static, Result<Bytes, Error>>,
    ) -> Result<u64, Error>;

    /// Verifies a blob that is already here, and keeps it as if it had just been uploaded. One
    /// that is damaged, or could not be kept as safely, such as a file in place, is
    /// [`Error::NotFound`].
    async fn keep(&self, hash: Hash) -> Result<Listing, Error>;

    /// Whether a blob that was uploaded here is still kept as that upload left it.
    async fn still_keeps(&self, hash: Hash) -> Result<bool, Error>;

    /// Ends all holds on a blob.
    async fn release(&self, hash: Hash) -> Result<(), Error>;

    /// Ends one uploader's hold on a blob.
    async fn release_hold(&self, hash: Hash, uploader: &str) -> Result<(), Error>;

    /// Drops a name that points at what it `replaces`, and the hold that was made with it.
    async fn release_name(&self, name: &str, replaces: Replaces) -> Result<(), Error>;

    /// Removes a feed, after which any signer can take its name.
    async fn release_feed(&self, name: &FeedName) -> Result<(), Error>;

    /// Ends the uploads' holds that are older than `age`, and deletes what nothing keeps, unless it
    /// was stored within `grace`. Returns the bytes that this has freed.
    async fn expire_uploads(&self, _age: Duration, _grace: Duration) -> Result<u64, Error> {
        Err(Error::Unsupported("this storage does not record when its blobs were uploaded"))
    }

    /// The room that an uploader takes, with each blob counted once.
    async fn room_of(&self, _uploader: Uploader) -> Result<Room, Error> {
        Err(Error::Unsupported("this storage does not record who uploaded its blobs"))
    }
}

/// Whose room is to be counted.
#[derive(Debug, Clone, Default)]
pub struct Uploader {
    /// Its holds and names count, with the files of their folders.
    pub name: String,
    /// So do these blobs, as if it held them.
    pub wanted: Vec<Hash>,
    /// So do these, which it has sent for a folder, unless something keeps them by now.
    pub members: Vec<Hash>,
}

/// The room that an uploader takes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Room {
    /// The bytes of the blobs, and of their packs.
    pub bytes: u64,
    /// Those of the members that are here, and that no directory lists yet.
    pub loose: Vec<Hash>,
}
