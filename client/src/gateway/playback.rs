//! A gateway's source for a media player. Players go on after a response that breaks off, and
//! follow any URL in a playlist, so this remembers the first and refuses the second.

use super::{Gateway, playlist};
use crate::{Blob, Error, Hash, Remote};
use async_trait::async_trait;
use baostream_blob::{Pieces, Source};
use baostream_encoding::Piece;
use baostream_protocol::Directory;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// What one player has asked for and not been given. Clones share it.
#[derive(Debug, Clone, Default)]
pub struct Playback(Arc<Mutex<HashMap<Gap, Error>>>);

/// Where a read stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Gap {
    file: File,
    /// `None` if the file could not be opened.
    offset: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum File {
    /// The blob that is played, which has a new hash whenever it grows.
    Top,
    Member(Hash),
}

impl Playback {
    /// As [`Remote::gateway_source`], but it serves no HLS or DASH playlist that names
    /// anything but relative paths.
    pub fn source(
        &self,
        remote: &Remote,
        hash: Hash,
        directory: Option<&Directory>,
    ) -> Arc<dyn Source> {
        let mut playlists = HashSet::new();
        let name = remote.mirrors.urls.first().and_then(|url| url.file_name());
        if directory.is_none() && name.is_some_and(playlist::is_name) {
            playlists.insert(hash);
        }
        for member in directory.map(Directory::members).unwrap_or_default() {
            if playlist::is_name(&member.path) {
                playlists.insert(member.hash);
            }
        }
        let gateway = Gateway::new(remote, hash, directory);
        Arc::new(Watched { gateway, playlists, playback: self.clone() })
    }

    /// Fails if there are bytes that the player asked for and has never got. Of several
    /// causes it gives the gravest.
    pub fn finish(&self) -> Result<(), Error> {
        let is_grave = |error: &Error| {
            matches!(
                error,
                Error::Verification(_) | Error::PlaylistLeadsOut(_) | Error::BadPlaylist(_)
            )
        };
        match self.gaps().drain().map(|(_, error)| error).max_by_key(is_grave) {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// Remembers `error`, and gives it back.
    fn note(&self, gap: Gap, error: Error) -> Error {
        self.gaps().insert(gap, error.duplicate());
        error
    }

    /// Forgets the gaps that `range` of `file` fills.
    fn fill(&self, file: File, range: Range<u64>) {
        self.gaps().retain(|gap, _| {
            gap.file != file || gap.offset.is_some_and(|offset| !range.contains(&offset))
        });
    }

    fn gaps(&self) -> MutexGuard<'_, HashMap<Gap, Error>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Watched {
    gateway: Gateway,
    /// The blobs that are playlists by their names.
    playlists: HashSet<Hash>,
    playback: Playback,
}

#[async_trait]
impl Source for Watched {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        let file = if hash == self.gateway.hash { File::Top } else { File::Member(hash) };
        let opened = self.gateway.remote_of(hash)?.blob(hash).await;
        let gap = Gap { file, offset: None };
        let blob = opened.map_err(|error| self.playback.note(gap, error.of_read(hash)))?;
        let len = blob.verified_len();
        let is_playlist = self.playlists.contains(&hash);
        let pieces = WatchedBlob { blob, file, is_playlist, playback: self.playback.clone() };
        Ok(Blob::new(hash, len, Arc::new(pieces)))
    }
}

struct WatchedBlob {
    blob: Blob,
    file: File,
    is_playlist: bool,
    playback: Playback,
}

impl WatchedBlob {
    /// Checks all of a playlist before the first piece that a reader gets of it.
    async fn check(&self, first: &Piece) -> Result<(), Error> {
        let starts_as_one = || playlist::is_start(&first.verify_prefix(self.blob.hash()).0);
        if !self.is_playlist && (first.range().start > 0 || !starts_as_one()) {
            return Ok(());
        }
        if self.blob.verified_len().get() > playlist::MAX_LEN {
            return Err(Error::BadPlaylist("it has more than 32 MiB".into()));
        }
        playlist::check(&self.blob.read(0..u64::MAX).await?)
    }
}

#[async_trait]
impl Pieces for WatchedBlob {
    fn pieces(self: Arc<Self>, range: Range<u64>) -> BoxStream<'static, Result<Piece, Error>> {
        let pieces = self.blob.pieces(range.clone());
        let cursor = Cursor { watched: self, pieces, offset: range.start, is_checked: false };
        let next = |mut cursor: Cursor| async move {
            let gap = Gap { file: cursor.watched.file, offset: Some(cursor.offset) };
            match cursor.next().await {
                Ok(piece) => Ok(piece.map(|piece| (piece, cursor))),
                Err(error) => Err(cursor.watched.playback.note(gap, error)),
            }
        };
        stream::try_unfold(cursor, next).boxed()
    }

    async fn outboard(self: Arc<Self>, range: Range<u64>) -> Result<Option<Bytes>, Error> {
        let parts: Vec<Bytes> = self.blob.outboard(range).try_collect().await?;
        Ok(Some(parts.concat().into()))
    }
}

/// How far one reader has come.
struct Cursor {
    watched: Arc<WatchedBlob>,
    pieces: BoxStream<'static, Result<Piece, Error>>,
    offset: u64,
    is_checked: bool,
}

impl Cursor {
    async fn next(&mut self) -> Result<Option<Piece>, Error> {
        let Some(piece) = self.pieces.try_next().await? else { return Ok(None) };
        if !self.is_checked {
            self.watched.check(&piece).await?;
            self.is_checked = true;
        }
        self.watched.playback.fill(self.watched.file, self.offset..piece.range().end);
        self.offset = piece.range().end;
        Ok(Some(piece))
    }
}
