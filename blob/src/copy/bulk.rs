//! The way from a source to a destination for blobs that travel together.

use crate::{Destination, Error, Listener, Partial, Wanted};
use baostream_encoding::Hash;
use baostream_protocol::batch;
use bytes::Bytes;
use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Takes blobs from [`Source::supply`](crate::Source::supply), and remembers which have come.
pub struct Bulk {
    destination: Arc<dyn Destination>,
    listener: Listener,
    done: Mutex<HashSet<Hash>>,
}

impl Bulk {
    /// A blob up to this size travels in memory, and needs no proof.
    pub const SMALL: u64 = batch::MAX_BLOB;
    /// A batch ends with so many bytes. All of one that fails is sent again.
    pub const BATCH_BYTES: u64 = 4 << 20;
    /// The most blobs in a batch.
    pub const BATCH_BLOBS: usize = 1024;

    /// One that hands what it is given to `destination`.
    pub fn new(destination: Arc<dyn Destination>, listener: Listener) -> Self {
        Self { destination, listener, done: Mutex::default() }
    }

    /// Those of `wanted` that are said to be small, in batches.
    pub fn batches(wanted: &[Wanted]) -> Vec<Vec<Wanted>> {
        let mut batches: Vec<Vec<Wanted>> = Vec::new();
        let mut bytes = 0;
        for blob in wanted {
            let Some(size @ ..=Self::SMALL) = blob.size else { continue };
            match batches.last_mut() {
                Some(last) if last.len() < Self::BATCH_BLOBS && bytes < Self::BATCH_BYTES => {
                    last.push(blob.clone());
                    bytes += size;
                }
                _ => {
                    batches.push(vec![blob.clone()]);
                    bytes = size;
                }
            }
        }
        batches
    }

    /// Hands over small blobs whose bytes have been verified. An error ends the copy.
    pub async fn give(&self, blobs: Vec<(Wanted, Bytes)>) -> Result<(), Error> {
        if blobs.is_empty() {
            return Ok(());
        }
        self.done().extend(blobs.iter().map(|(wanted, _)| wanted.hash));
        self.destination.take_small(blobs, &self.listener).await
    }

    /// As [`Bulk::give`] for those of a batch whose bytes could be had.
    pub async fn give_found(
        &self,
        batch: Vec<Wanted>,
        bytes: Vec<Option<Bytes>>,
    ) -> Result<(), Error> {
        let found =
            batch.into_iter().zip(bytes).filter_map(|(wanted, bytes)| Some((wanted, bytes?)));
        self.give(found.collect()).await
    }

    /// A file for a large blob, if the destination can offer one. What is written to it is still
    /// there when it is opened again.
    pub async fn partial_file(&self, wanted: &Wanted) -> Option<Partial> {
        // The copy meets a failure again when it asks for this blob by itself, and reports it.
        self.destination.partial_file(wanted, &self.listener).await.ok().flatten()
    }

    /// Notes that such a file has been accepted.
    pub fn note_accepted(&self, hash: Hash) {
        self.done().insert(hash);
    }

    /// Whether a blob has come.
    pub fn has(&self, hash: Hash) -> bool {
        self.done().contains(&hash)
    }

    fn done(&self) -> MutexGuard<'_, HashSet<Hash>> {
        self.done.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
