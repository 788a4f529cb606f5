//! The ways into a store for whole blobs: bytes and streams.

use super::Store;
use super::backend::{Keeper, Release};
use super::batch::{Batch, Item, SMALL};
use crate::{Error, Listing, Uploads};
use async_trait::async_trait;
use baostream_blob::resumable::{Resumable, STEP};
use baostream_blob::{Listener, Terms, unblock};
use baostream_encoding::Hash;
use baostream_files::filesystem::temporary::Temporary;
use baostream_protocol::FeedName;
use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt, TryStreamExt};
use std::io::{self, Write};
use std::{fs::File, pin::pin, sync::Arc};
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
        let mut spool = Box::new(Spool { file: None, batch: self.batch(), pending: Vec::new() });
        let folder = spool.batch.scratch.folder().to_owned();
        while fill_step(&mut content, &mut spool.pending).await? {
            let flush = move || spool.flush().map(|()| spool);
            spool = unblock(flush).await.map_err(Error::at(&folder))?;
        }
        let finish = move || {
            let (mut batch, item) = spool.finish().map_err(Error::at(&folder))?;
            batch.push_received(item, expected).map(|listing| (batch, listing))
        };
        let (batch, listing) = unblock(finish).await?;
        self.backend.clone().commit(batch).await.map(|()| listing)
    }

    pub(super) fn batch(&self) -> Batch {
        Batch::new(self.backend.folder(), self.progress.clone(), (*self.terms).clone())
    }
}

/// Adds `content` to `step` until that is worth a write. Says whether more may follow.
pub(super) async fn fill_step(
    content: &mut (impl Stream<Item = Result<Bytes, Error>> + Unpin),
    step: &mut Vec<u8>,
) -> Result<bool, Error> {
    while step.len() < STEP {
        let Some(bytes) = content.next().await else { return Ok(false) };
        step.extend_from_slice(&bytes?);
    }
    Ok(true)
}

/// Holds a stream until its hash is known. It is hashed once it has ended, so that one that
/// is slow or paused takes little memory.
struct Spool {
    file: Option<(File, Option<Temporary>)>,
    batch: Batch,
    pending: Vec<u8>,
}

impl Spool {
    fn flush(&mut self) -> io::Result<()> {
        let (file, _) = match &mut self.file {
            Some(open) => open,
            None => self.file.insert(self.batch.create_spool()?),
        };
        file.write_all(&self.pending)?;
        self.pending.clear();
        Ok(())
    }

    fn finish(mut self) -> io::Result<(Batch, Item)> {
        if self.file.is_some() || self.pending.len() as u64 > SMALL {
            self.flush()?;
        }
        let item = match self.file {
            Some((file, path)) => self.batch.hash_spool(&file, path)?,
            None => Item::in_memory(self.pending.into()),
        };
        Ok((self.batch, item))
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
        Ok(match &self.terms.uploader {
            _ if self.terms.is_member => true,
            Some(uploader) => holders.uploaders.contains(uploader),
            None => holders.has_admins,
        })
    }

    async fn release_hold(&self, hash: Hash, uploader: &str) -> Result<(), Error> {
        self.backend.clone().remove(hash, Release::Uploader(uploader.to_owned())).await.map(drop)
    }

    async fn release_name(&self, name: &str) -> Result<(), Error> {
        self.remove_named(name).await.map(drop)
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
