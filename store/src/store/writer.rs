//! Takes a blob piece by piece, and stores it at the commit.

use super::Store;
use super::batch::{Batch, Item, SMALL};
use crate::{Error, Listing};
use baostream_blob::resumable::STEP;
use baostream_blob::unblock;
use baostream_encoding::Hash;
use baostream_files::filesystem::temporary::Temporary;
use futures_util::future::{BoxFuture, FutureExt};
use std::fs::File;
use std::future::poll_fn;
use std::io::{self, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};
use tokio::io::AsyncWrite;

/// Takes a blob's bytes in bounded memory. Only [`Writer::commit`] stores them: a writer that is
/// dropped, or whose write has failed, leaves nothing.
///
/// ```
/// # #[cfg(feature = "disk")]
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// use tokio::io::AsyncWriteExt;
///
/// let store = baostream_store::Store::open(&folder).await?;
/// let mut writer = store.with_name("report").await?.writer();
/// writer.write_all(b"hello, world").await?;
/// let hash = writer.commit().await?;
/// assert_eq!(store.resolve("report").await?, hash);
/// # Ok(()) }
/// # #[cfg(not(feature = "disk"))] fn main() {}
/// ```
#[must_use = "nothing is stored without a commit"]
pub struct Writer {
    store: Store,
    state: State,
}

enum State {
    Idle(Box<Spool>),
    Flushing(BoxFuture<'static, Result<Box<Spool>, Error>>),
    /// Bytes are lost, so the rest must never pass for the whole.
    Failed,
}

/// Holds the bytes until their hash is known. They are hashed once they have ended, so that a
/// writer that is slow or paused takes little memory.
struct Spool {
    file: Option<(File, Option<Temporary>)>,
    batch: Batch,
    pending: Vec<u8>,
}

impl Store {
    /// Starts a blob whose bytes are written one after another.
    pub fn writer(&self) -> Writer {
        let spool = Spool { file: None, batch: self.batch(), pending: Vec::new() };
        Writer { store: self.clone(), state: State::Idle(Box::new(spool)) }
    }
}

impl Writer {
    /// Stores what was written as [`Store::put`] would, and returns its hash.
    pub async fn commit(self) -> Result<Hash, Error> {
        Ok(self.commit_as(None).await?.hash)
    }

    pub(super) async fn commit_as(mut self, expected: Option<Hash>) -> Result<Listing, Error> {
        let spool = poll_fn(|context| self.poll_take(context)).await?;
        let finish = move || {
            let folder = spool.batch.scratch.folder().to_owned();
            let (mut batch, item) = spool.finish().map_err(Error::at(&folder))?;
            batch.push_received(item, expected).map(|listing| (batch, listing))
        };
        let (batch, listing) = unblock(finish).await?;
        self.store.backend.clone().commit(batch).await.map(|()| listing)
    }

    /// Takes all of `bytes`, as `write_all` does, but fails with the store's own error.
    pub async fn add(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        while !bytes.is_empty() {
            let count = poll_fn(|context| self.poll_add(context, bytes)).await?;
            bytes = &bytes[count..];
        }
        Ok(())
    }

    /// Takes as much of `bytes` as fits in a step, once a full step has been written out.
    fn poll_add(&mut self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<Result<usize, Error>> {
        loop {
            let mut spool = ready!(self.poll_take(context))?;
            if spool.pending.len() < STEP {
                let count = bytes.len().min(STEP - spool.pending.len());
                spool.pending.extend_from_slice(&bytes[..count]);
                self.state = State::Idle(spool);
                return Poll::Ready(Ok(count));
            }
            let flush = move || {
                spool.flush().map_err(Error::at(spool.batch.scratch.folder()))?;
                Ok(spool)
            };
            self.state = State::Flushing(unblock(flush).boxed());
        }
    }

    /// Waits for the spool, which the caller must put back if it is to go on.
    fn poll_take(&mut self, context: &mut Context<'_>) -> Poll<Result<Box<Spool>, Error>> {
        match mem::replace(&mut self.state, State::Failed) {
            State::Idle(spool) => Poll::Ready(Ok(spool)),
            State::Flushing(mut flush) => {
                let result = flush.poll_unpin(context);
                if result.is_pending() {
                    self.state = State::Flushing(flush);
                }
                result
            }
            State::Failed => {
                let why = "an earlier write has failed, so this blob must be written anew";
                Poll::Ready(Err(Error::Input(io::Error::other(why))))
            }
        }
    }
}

impl AsyncWrite for Writer {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(self.poll_add(context, bytes))?;
        (self.store.progress)(count as u64);
        Poll::Ready(Ok(count))
    }

    /// This makes nothing durable. The commit does.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.state = State::Idle(ready!(self.poll_take(context))?);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").finish_non_exhaustive()
    }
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
