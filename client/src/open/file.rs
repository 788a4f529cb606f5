//! Reads one file of an open folder.

use super::runs::Runs;
use super::{Folder, lock};
use crate::Error;
use crate::cache::join_pieces;
use baostream_blob::Cache;
use baostream_encoding::{Mode, Piece};
use baostream_protocol::fetch::Pace;
use baostream_protocol::{DirectoryError, Member};
use bytes::Bytes;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{fmt, ops::Range};

/// A file of an [`OpenFolder`](super::OpenFolder). Many reads may be under way at once. Reading
/// ahead in it stops when it is dropped.
pub struct OpenFile {
    folder: Arc<Folder>,
    index: usize,
    runs: Mutex<Runs>,
    has_been_read: AtomicBool,
}

impl OpenFile {
    pub(super) fn new(folder: Arc<Folder>, index: usize) -> Result<Self, Error> {
        let file = Self { folder, index, runs: Mutex::default(), has_been_read: false.into() };
        // No read would show that an empty one is wrong.
        if file.size() == 0 && file.member().hash != Mode::PLAIN.hasher().finalize() {
            return Err(file.wrong_size().of_member(&*file.member().path));
        }
        Ok(file)
    }

    /// What the listing says of it.
    pub fn member(&self) -> &Member {
        &self.folder.directory.members()[self.index]
    }

    /// The verified bytes of `range`, cut to its listed size. It fails if that is not its real one.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes, Error> {
        if let Some(bytes) = self.read_at_hand(range.clone()).await {
            return Ok(bytes);
        }
        let range = range.start..range.end.min(self.size());
        if self.folder.is_small(self.index) {
            // The file itself must be asked for before those that follow it.
            let fetch = self.folder.fetch_with_neighbours(self.index);
            tokio::join!(biased; fetch, async { self.note_read(range.clone(), true) });
            if let Some(bytes) = self.look_up(range.clone()).await {
                return Ok(bytes);
            }
        } else {
            self.note_read(range.clone(), true);
        }
        self.fetch(range).await.map_err(|error| error.of_member(&*self.member().path))
    }

    /// As [`OpenFile::read`], if that needs no host. It never waits for one.
    pub async fn read_at_hand(&self, range: Range<u64>) -> Option<Bytes> {
        let range = range.start..range.end.min(self.size());
        let bytes = self.look_up(range.clone()).await?;
        self.note_read(range, false);
        Some(bytes)
    }

    async fn look_up(&self, range: Range<u64>) -> Option<Bytes> {
        let hash = self.member().hash;
        let piece_at = |rest: Range<u64>| async move {
            let mut piece = self.folder.memory.get(hash, rest.clone()).await.ok()?;
            if piece.is_none() {
                piece = self.folder.remote.mirrors.cache.as_ref()?.get(hash, rest).await.ok()?;
            }
            piece.filter(|piece| self.fits(piece))
        };
        join_pieces(hash, range, piece_at).await
    }

    fn note_read(&self, range: Range<u64>, is_miss: bool) {
        if !self.has_been_read.swap(true, Relaxed) {
            self.folder.note_visit(self.index, is_miss);
        }
        if !self.folder.is_small(self.index) && !range.is_empty() {
            lock(&self.runs).note(&self.folder, self.index, range, is_miss);
        }
    }

    async fn fetch(&self, range: Range<u64>) -> Result<Bytes, Error> {
        let shared = self.folder.remote.shared(self.member().hash);
        let mut reader = shared.read(range.into(), Pace::Browsing);
        let mut bytes = Vec::new();
        while let Some((piece, part)) = reader.next().await? {
            bytes.extend_from_slice(&shared.bytes_of(&piece, part)?);
        }
        if shared.len().await?.get() != self.size() {
            return Err(self.wrong_size());
        }
        Ok(bytes.into())
    }

    /// The final piece verifies only with the real length, so no file can be read to a wrong end.
    fn fits(&self, piece: &Piece) -> bool {
        piece.layout().claimed_len() == self.member().size
    }

    fn size(&self) -> u64 {
        self.member().size.unverified()
    }

    fn wrong_size(&self) -> Error {
        DirectoryError::WrongSize(self.size()).into()
    }
}

impl fmt::Debug for OpenFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OpenFile").field(self.member()).finish()
    }
}
