//! The files under a site's `records/`. None is ever changed: it is replaced under a new name.

use super::SiteStorage;
use baostream_blob::Error;
use baostream_encoding::Hash;
use baostream_protocol::feed::Content;
use baostream_protocol::{Feed, FeedName};
use bytes::Bytes;
use std::fmt::Write;

const HEADER: &str = "baostream-record 1";

/// What a file's name says that it is.
pub(super) enum Kind {
    /// `NAME~RANDOM`: a [`Record`] of that feed.
    OfFeed(FeedName),
    /// `HASH.file` or `HASH.folder`, which is empty: that was published for its own sake.
    Own { hash: Hash, is_directory: bool },
}

/// Blobs that were written for a feed.
#[derive(Debug, Clone)]
pub(super) struct Record {
    /// Only a live publisher's record has this.
    pub outgoing: Option<Outgoing>,
    pub written: Vec<Hash>,
}

/// The folder's state that a live publisher replaces, which players may want for a while yet.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Outgoing {
    pub(super) state: Option<Hash>,
    /// In seconds since 1970.
    pub(super) until: u64,
}

impl Outgoing {
    /// For what `feed` names, if that is a folder.
    pub fn of(feed: Option<&Feed>, until: u64) -> Self {
        let state = match feed.map(Feed::content) {
            Some(Content::Directory { hash, .. }) => Some(*hash),
            _ => None,
        };
        Self { state, until }
    }
}

impl Kind {
    /// Other files may lie there too, such as the lock.
    pub fn of(name: &str) -> Option<Self> {
        if let Some((feed, random)) = name.split_once('~') {
            u64::from_str_radix(random, 16).ok()?;
            return feed.parse().ok().map(Self::OfFeed);
        }
        let (hash, is_directory) = match name.split_once('.')? {
            (hash, "file") => (hash, false),
            (hash, "folder") => (hash, true),
            _ => return None,
        };
        Some(Self::Own { hash: Hash::from_hex(hash).ok()?, is_directory })
    }
}

impl Record {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(text).ok()?.lines();
        if lines.next()? != HEADER {
            return None;
        }
        let mut record = Self { outgoing: None, written: Vec::new() };
        for line in lines {
            match Vec::from_iter(line.split(' '))[..] {
                [hash] => record.written.push(Hash::from_hex(hash).ok()?),
                ["live", until, ref state @ ..] => {
                    let state = state.first().map(Hash::from_hex).transpose().ok()?;
                    record.outgoing = Some(Outgoing { state, until: until.parse().ok()? });
                }
                _ => return None,
            }
        }
        Some(record)
    }

    fn to_bytes(&self) -> Bytes {
        let mut text = format!("{HEADER}\n");
        let _ = match self.outgoing {
            Some(Outgoing { state: Some(state), until }) => writeln!(text, "live {until} {state}"),
            Some(Outgoing { state: None, until }) => writeln!(text, "live {until}"),
            None => Ok(()),
        };
        for hash in &self.written {
            let _ = writeln!(text, "{hash}");
        }
        text.into()
    }
}

impl dyn SiteStorage {
    /// Records those of `hashes` that the site lacks. That comes before they are written, so that
    /// what a killed publisher leaves is pruned too.
    pub(crate) async fn record_for_feed(
        &self,
        feed: &FeedName,
        outgoing: Option<Outgoing>,
        hashes: &[Hash],
    ) -> Result<(), Error> {
        let written = self.absent(hashes).await?;
        if written.is_empty() && outgoing.is_none() {
            return Ok(());
        }
        self.add_record(feed, &Record { outgoing, written }).await
    }

    /// Keeps a file or a folder for good, though a feed may have written some of its blobs.
    pub(crate) async fn record_own(&self, hash: Hash, is_directory: bool) -> Result<(), Error> {
        if !self.has_records().await? {
            return Ok(());
        }
        let kind = if is_directory { "folder" } else { "file" };
        self.put_record(&format!("{hash}.{kind}"), Some(Bytes::new())).await
    }

    pub(super) async fn add_record(&self, feed: &FeedName, record: &Record) -> Result<(), Error> {
        let random =
            getrandom::u64().map_err(|error| Error::Input(std::io::Error::other(error)))?;
        self.put_record(&format!("{feed}~{random:016x}"), Some(record.to_bytes())).await
    }
}
