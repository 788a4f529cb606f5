//! The way into a store for packs.

use super::Store;
use super::batch::Batch;
use crate::{Error, Pack, Packer};
use baostream_blob::resumable::STEP;
use baostream_blob::unblock;
use baostream_encoding::{Hash, VerifiedLen};
use baostream_files::filesystem::temporary::Temporary;
use baostream_files::local::Place;
use baostream_protocol::pack::{HEADER_LEN, Index, PackError};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use std::io::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs::File, path::Path};

/// A pack that waits to be stored. Dropping it leaves nothing behind.
pub(crate) struct NewPack {
    pub file: Arc<File>,
    /// Its name in the batch's workspace, if the store is in a folder.
    pub path: Option<Temporary>,
    pub size: u64,
    pub batch: Batch,
}

impl Store {
    /// Makes the pack of `path`, which was added as `hash`, and keeps it for as long as that
    /// blob, in place of any that it had. Returns its size.
    ///
    /// The pack is made in the system's temporary folder. A folder is read with this store's
    /// [filter](Store::with_filter).
    pub async fn add_pack(
        &self,
        hash: Hash,
        path: impl AsRef<Path>,
        packer: Packer,
    ) -> Result<u64, Error> {
        let packer = packer.filter(self.own_filter());
        let pack = packer.make(path.as_ref(), hash, &std::env::temp_dir()).await?;
        self.spool_pack(hash, pack.bytes(0..u64::MAX)).await
    }

    /// As [`Store::add_pack`] for a pack that has been made. What is no whole pack of that blob
    /// is an [`Error::Input`].
    pub async fn put_pack(&self, hash: Hash, pack: impl Into<Bytes>) -> Result<u64, Error> {
        self.spool_pack(hash, stream::iter([Ok(pack.into())]).boxed()).await
    }

    pub(super) async fn spool_pack(
        &self,
        hash: Hash,
        mut content: BoxStream<'static, Result<Bytes, Error>>,
    ) -> Result<u64, Error> {
        let len = self.blob(hash).await?.verified_len();
        let batch = self.batch();
        let folder = batch.scratch.folder().to_owned();
        let mut pack = unblock(move || NewPack::new(batch)).await.map_err(Error::at(&folder))?;
        let mut has_more = true;
        while has_more {
            let mut bytes = Vec::new();
            has_more = fill_step(&mut content, &mut bytes).await?;
            if pack.size == 0 {
                Index::len_in(&bytes).map_err(refused)?;
            }
            pack.size += bytes.len() as u64;
            let write = move || (&*pack.file).write_all(&bytes).map(|()| pack);
            pack = unblock(write).await.map_err(Error::at(&folder))?;
        }
        let pack = unblock(move || pack.check(hash, len).map(|()| pack)).await?;
        let size = pack.size;
        if self.terms.writer().is_some()
            && let Some(present) = self.backend.clone().pack(hash).await?
            && !self.backend.clone().holders(hash).await?.let_replace(&self.terms)
        {
            return if pack.equals(&present).await? {
                Ok(size)
            } else {
                Err(Error::OthersPack(hash))
            };
        }
        self.backend.clone().commit_pack(hash, pack).await.map(|()| size)
    }
}

impl NewPack {
    fn new(batch: Batch) -> io::Result<Self> {
        let (file, path) = batch.create_spool()?;
        Ok(Self { file: file.into(), path, size: 0, batch })
    }

    async fn equals(&self, other: &Pack) -> Result<bool, Error> {
        if other.size() != self.size {
            return Ok(false);
        }
        let mut theirs = other.bytes(0..self.size);
        let mut offset = 0;
        while let Some(bytes) = theirs.try_next().await? {
            let range = offset..offset + bytes.len() as u64;
            offset = range.end;
            let ours = Place::File(self.file.clone(), 0);
            let ours = unblock(move || ours.read(range)).await;
            if ours.map_err(Error::at(self.batch.scratch.folder()))? != bytes {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Refuses all but a whole pack of the blob `hash`, of `len` bytes. Frames are not unpacked.
    fn check(&self, hash: Hash, len: VerifiedLen) -> Result<(), Error> {
        // An index can be far larger than the memory that an upload has reserved.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let start = |len: u64| {
            let read = Place::File(self.file.clone(), 0).read(0..len.min(self.size));
            read.map_err(Error::at(self.batch.scratch.folder()))
        };
        let index_len = Index::len_in(&start(HEADER_LEN as u64)?).map_err(refused)?;
        let index = Index::parse(&start(index_len)?, hash).map_err(refused)?;
        if index.layout().map_err(refused)?.claimed_len() != len.into() {
            return Err(refused(PackError::OtherBlob));
        }
        match index_len + index.frames.iter().map(|frame| frame.size).sum::<u64>() {
            size if size == self.size => Ok(()),
            size => Err(refused(format_args!("it has {} bytes, not {size}", self.size))),
        }
    }
}

fn refused(why: impl std::fmt::Display) -> Error {
    let message = format!("the pack is refused: {why}; make it again with --pack");
    Error::Input(io::Error::new(io::ErrorKind::InvalidData, message))
}

/// Adds `content` to `step` until that is worth a write. Says whether more may follow.
async fn fill_step(
    content: &mut (impl Stream<Item = Result<Bytes, Error>> + Unpin),
    step: &mut Vec<u8>,
) -> Result<bool, Error> {
    while step.len() < STEP {
        let Some(bytes) = content.next().await else { return Ok(false) };
        step.extend_from_slice(&bytes?);
    }
    Ok(true)
}
