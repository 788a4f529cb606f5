//! The ways into a store for whole blobs: bytes, streams, files and folders.

use super::Store;
use super::backend::{Keeper, Release, Take};
use super::batch::{Batch, Item, SMALL};
use crate::filesystem::temporary::Temporary;
use crate::folder::{locate, refuse};
use crate::local::in_place::{InPlace, Stamp};
use crate::source::resumable::{Resumable, STEP};
use crate::{Added, Error, Listing, Scan, Terms, Uploads, unblock};
use async_trait::async_trait;
use baostream_encoding::Hash;
use baostream_protocol::Member;
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use std::io::{self, Write};
use std::{fs::File, path::Path, pin::pin, sync::Arc};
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
        let content =
            content.inspect(|bytes| (self.progress)(bytes.as_ref().map_or(0, Bytes::len) as u64));
        Ok(self.put_stream(content, None).await?.hash)
    }

    /// Copies a file into the store, by a reflink where the file system can. A
    /// folder becomes a directory that keeps its files, all in one commit.
    pub async fn add(&self, path: impl AsRef<Path>) -> Result<Added, Error> {
        self.add_as(path.as_ref(), Take::Copy).await
    }

    /// As [`Store::add`], but the store keeps only the proofs, and reads the files
    /// where they lie. A file that is unchanged since it was last added is not
    /// read. After one changes, its blob is [`Error::Changed`].
    ///
    /// A bucket cannot do this.
    pub async fn add_in_place(&self, path: impl AsRef<Path>) -> Result<Added, Error> {
        match self.add_as(path.as_ref(), Take::Reference).await {
            // A blob that was known was deleted before the commit.
            Err(Error::NotFound(_)) => self.add_as(path.as_ref(), Take::Rehash).await,
            result => result,
        }
    }

    async fn add_as(&self, path: &Path, how: Take) -> Result<Added, Error> {
        let (store, path) = (self.clone(), path.to_owned());
        let (batch, added) = unblock(move || store.take_path(&path, how)).await?;
        self.backend.clone().commit(batch).await.map(|()| added)
    }

    fn take_path(&self, path: &Path, how: Take) -> Result<(Batch, Added), Error> {
        let (absolute, name) = locate(path)?;
        // Closing a second descriptor on the catalogue would drop SQLite's locks.
        if self.backend.folder().is_some_and(|ours| absolute.starts_with(ours)) {
            return Err(refuse(path, "this is part of the store itself"));
        }
        let mut batch = self.batch();
        let (mut top, directory, skipped) = if absolute.is_dir() {
            let scan = Scan::without_store(self.backend.folder(), &absolute, &self.filter)?;
            let mut members = Vec::with_capacity(scan.files.len());
            for file in &scan.files {
                let mut item = self.backend.take(&mut batch, &file.path, how)?;
                (item.added, item.listing.name) = (false, Some(format!("{name}/{}", file.member)));
                let Listing { hash, len, .. } = item.listing;
                members.push(Member::new(&*file.member, hash, len, file.executable));
                batch.items.push(item);
            }
            let directory = scan.directory(members)?;
            let mut top = Item::in_memory(directory.to_bytes().into());
            // This origin lets the next add of the folder find the directory that it supersedes.
            let origin = InPlace { path: absolute.clone(), stamp: Stamp::default(), matches: true };
            top.origin = (how != Take::Copy && absolute.to_str().is_some()).then_some(origin);
            (top, Some(directory), scan.skipped)
        } else {
            Scan::check_file(path, &self.filter)?;
            (self.backend.take(&mut batch, &absolute, how)?, None, Vec::new())
        };
        top.listing.name = Some(name);
        let added = Added { hash: top.listing.hash, directory, skipped };
        batch.items.push(top);
        Ok((batch, added))
    }

    async fn put_stream(
        &self,
        content: impl Stream<Item = io::Result<Bytes>>,
        expected: Option<Hash>,
    ) -> Result<Listing, Error> {
        let mut content = pin!(content);
        let mut spool = Box::new(Spool { file: None, batch: self.batch(), pending: Vec::new() });
        let folder = spool.batch.scratch.folder.clone();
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
    content: &mut (impl Stream<Item = io::Result<Bytes>> + Unpin),
    step: &mut Vec<u8>,
) -> Result<bool, Error> {
    while step.len() < STEP {
        let Some(bytes) = content.next().await else { return Ok(false) };
        step.extend_from_slice(&bytes.map_err(Error::Input)?);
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
        content: BoxStream<'static, io::Result<Bytes>>,
        expected: Option<Hash>,
    ) -> Result<Listing, Error> {
        self.put_stream(content, expected).await
    }

    async fn keep(&self, hash: Hash) -> Result<Listing, Error> {
        self.backend.clone().keep(hash, Keeper::Upload((*self.terms).clone())).await
    }

    async fn release(&self, hash: Hash) -> Result<(), Error> {
        self.remove(hash).await.map(drop)
    }

    fn with_terms(&self, terms: Terms) -> Option<Arc<dyn Uploads>> {
        Some(Arc::new(Self { terms: Arc::new(terms), ..self.clone() }))
    }

    fn resumable(&self) -> Option<Arc<dyn Resumable>> {
        Some(self.backend.clone())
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

    async fn keep_name(&self, name: &str, hash: Hash, moves: bool) -> Result<bool, Error> {
        match self.backend.clone().resolve(name.to_owned()).await? {
            Some(old) if old == hash || !moves => Ok(old == hash),
            _ => self.set_name(name, hash).await.map(|()| true),
        }
    }

    async fn release_name(&self, name: &str) -> Result<(), Error> {
        self.remove_named(name).await.map(drop)
    }

    async fn receive_many(&self, blobs: Vec<Bytes>) -> Result<(), Error> {
        self.put_many(blobs).await.map(drop)
    }

    async fn keep_many(&self, hashes: Vec<Hash>) -> Result<Vec<Hash>, Error> {
        self.backend.clone().keep_many(hashes, (*self.terms).clone()).await
    }

    async fn receive_pack(
        &self,
        hash: Hash,
        content: BoxStream<'static, io::Result<Bytes>>,
    ) -> Result<u64, Error> {
        self.spool_pack(hash, content).await
    }

    async fn receive_feed(&self, feed: &Feed) -> Result<(), Error> {
        self.put_feed(feed).await
    }

    async fn release_feed(&self, name: &FeedName) -> Result<(), Error> {
        self.remove_feed(name).await
    }

    async fn append(&self, append: crate::Append) -> Result<(), Error> {
        self.backend.clone().shelf().append(append).await
    }
}
