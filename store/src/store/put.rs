//! The ways into a store for whole blobs: bytes and streams.

use super::Store;
use super::backend::{Collection, Keeper};
use super::batch::{Batch, Item};
use super::holds::{Release, ago};
use crate::{Error, HoldKind, Listing, Replaces, Uploads};
use async_trait::async_trait;
use baostream_blob::resumable::Resumable;
use baostream_blob::{Listener, Room, Terms, Uploader, unblock};
use baostream_encoding::Hash;
use baostream_protocol::FeedName;
use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, TryStreamExt};
use std::{pin::pin, sync::Arc, time::Duration};
use tokio::io::AsyncRead;
use tokio_util::io::ReaderStream;

impl Store {
    /// Stores a blob, and keeps it until it is removed. Putting a blob again
    /// repairs it.
    pub async fn put(&self, bytes: impl Into<Bytes>) -> Result<Hash, Error> {
        Ok(self.put_many([bytes.into()]).await?[0])
    }

    /// As [`Store::put`] for several blobs, in one commit, which is far quicker.
    pub async fn put_many(
        &self,
        blobs: impl IntoIterator<Item = impl Into<Bytes>>,
    ) -> Result<Vec<Hash>, Error> {
        let blobs: Vec<Bytes> = blobs.into_iter().map(Into::into).collect();
        if self.terms.name.is_some() && blobs.len() != 1 {
            return Err(Error::Options(
                "a name points at one blob, so put the named blob by itself".into(),
            ));
        }
        let mut batch = self.batch();
        batch.items = unblock(move || blobs.into_iter().map(Item::in_memory).collect()).await;
        let hashes = batch.items.iter().map(|item| item.listing.hash).collect();
        self.backend.clone().commit(batch).await.map(|()| hashes)
    }

    /// As [`Store::put`] for all that `reader` gives, in bounded memory.
    pub async fn put_reader(&self, reader: impl AsyncRead) -> Result<Hash, Error> {
        let content = ReaderStream::with_capacity(reader, 256 * 1024);
        let content = content.inspect_ok(|bytes| (self.progress)(bytes.len() as u64));
        let content = content.map_err(Error::Input);
        Ok(self.put_stream(content, None).await?.hash)
    }

    async fn put_stream(
        &self,
        content: impl Stream<Item = Result<Bytes, Error>>,
        expected: Option<Hash>,
    ) -> Result<Listing, Error> {
        let mut content = pin!(content);
        let mut writer = self.writer();
        while let Some(bytes) = content.try_next().await? {
            writer.add(&bytes).await?;
        }
        writer.commit_as(expected).await
    }

    pub(super) fn batch(&self) -> Batch {
        Batch::new(self.backend.folder(), self.progress.clone(), (*self.terms).clone())
    }
}

#[async_trait]
impl Uploads for Store {
    async fn receive(
        &self,
        content: BoxStream<'static, Result<Bytes, Error>>,
        expected: Option<Hash>,
    ) -> Result<Listing, Error> {
        self.put_stream(content, expected).await
    }

    async fn keep(&self, hash: Hash) -> Result<Listing, Error> {
        if !self.is_sound(hash, &Listener::default()).await? {
            return Err(Error::NotFound(hash));
        }
        self.backend.clone().keep(hash, Keeper::Upload((*self.terms).clone())).await
    }

    async fn release(&self, hash: Hash) -> Result<(), Error> {
        self.remove(hash).await.map(drop)
    }

    fn with_terms(&self, terms: Terms) -> Arc<dyn Uploads> {
        Arc::new(Self { terms: Arc::new(terms), ..self.clone() })
    }

    fn resumable(&self) -> Arc<dyn Resumable> {
        self.backend.clone()
    }

    async fn still_keeps(&self, hash: Hash) -> Result<bool, Error> {
        let holders = match self.backend.clone().holders(hash).await {
            Err(Error::NotFound(_)) => return Ok(false),
            result => result?,
        };
        Ok(self.terms.is_member || holders.include(self.terms.uploader.as_deref()))
    }

    async fn release_hold(&self, hash: Hash, uploader: &str) -> Result<(), Error> {
        self.backend.clone().remove(hash, Release::Uploader(uploader.to_owned())).await.map(drop)
    }

    async fn release_name(&self, name: &str, replaces: Replaces) -> Result<(), Error> {
        self.remove_named_if(name, replaces).await.map(drop)
    }

    async fn expire_uploads(&self, age: Duration, grace: Duration) -> Result<u64, Error> {
        let expired = self.expire(age, Some(HoldKind::Upload), false).await?;
        for hash in &expired.blobs {
            tracing::info!(%hash, "deleted, since its upload has expired");
        }
        let spares = Some(ago(grace));
        let rest = self.collect(Collection { dry_run: false, most_cached: u64::MAX, spares });
        Ok(expired.bytes + rest.await?.bytes)
    }

    async fn room_of(&self, uploader: Uploader) -> Result<Room, Error> {
        self.backend.clone().room_of(uploader).await
    }

    async fn receive_pack(
        &self,
        hash: Hash,
        content: BoxStream<'static, Result<Bytes, Error>>,
    ) -> Result<u64, Error> {
        self.spool_pack(hash, content).await
    }

    async fn release_feed(&self, name: &FeedName) -> Result<(), Error> {
        self.remove_feed(name).await
    }
}
