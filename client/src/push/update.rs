//! Finds the shortcuts for the blobs of one file or folder: its pack's frames, and what is unchanged
//! since the version that its name or its feed points at.
//!
//! All of it is a hint, and is looked for only once the server is found to lack something.

use super::frames::SentPack;
use super::older::{older_members, unchanged};
use super::payload::{Origin, Payload, Shortcut};
use crate::server::Server;
use crate::{Blob, Error, Hash, Remote};
use baostream_blob::Update;
use baostream_encoding::Ranges;
use std::collections::HashMap;
use tokio::sync::{OnceCell, Semaphore, SemaphorePermit};

/// A smaller blob is sent sooner than it is compared.
const LEAST_COMPARED: u64 = 256 << 10;
/// A server needs tens of MiB for each request with frames.
const UNPACKED_AT_ONCE: usize = 2;

pub(super) struct Shortcuts {
    update: Update,
    /// The name that is to point at it.
    name: Option<String>,
    /// The server, for reading.
    remote: Remote,
    pack: OnceCell<SentPack>,
    /// The older version of each blob that has one.
    older: OnceCell<HashMap<Hash, Hash>>,
    turns: Semaphore,
}

impl Shortcuts {
    pub fn new(update: Update, name: Option<String>, remote: Remote) -> Self {
        let turns = Semaphore::new(UNPACKED_AT_ONCE);
        Self { update, name, remote, pack: OnceCell::new(), older: OnceCell::new(), turns }
    }

    /// Its pack, if it has one. The first call sends that.
    pub async fn pack(&self, server: Server<'_>) -> Result<Option<&SentPack>, Error> {
        let Some(pack) = &self.update.pack else { return Ok(None) };
        self.pack.get_or_try_init(|| SentPack::send(server, &self.update, pack)).await.map(Some)
    }

    /// Waits until a request may be sent that might have frames.
    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.update.pack.as_ref()?;
        self.turns.acquire().await.ok()
    }

    pub async fn payload(&self, server: Server<'_>, blob: Blob) -> Result<Payload, Error> {
        let mut payload = Payload::of_blob(blob.clone());
        if let Some(directory) = &self.update.directory
            && payload.hash == self.update.hash
        {
            payload.members = directory.members().len() as u32;
        }
        if let Some(pack) = self.pack(server).await? {
            payload.shortcuts = pack.shortcuts(payload.hash, payload.len);
        }
        let covered: Ranges = payload.shortcuts.iter().map(|it| it.range.clone()).collect();
        if payload.len - covered.bytes() < LEAST_COMPARED {
            return Ok(payload);
        }
        if let Some((old, mut same)) = self.compare(server, &blob).await {
            same.subtract(&covered);
            for range in same.iter() {
                let start = range.start;
                payload.shortcuts.push(Shortcut { range, origin: Origin::Blob(old), start });
            }
            payload.shortcuts.sort_unstable_by_key(|shortcut| shortcut.range.start);
        }
        Ok(payload)
    }

    /// The older version of a blob, and what is the same in that.
    async fn compare(&self, server: Server<'_>, blob: &Blob) -> Option<(Hash, Ranges)> {
        let find = async || as_hint(self.find_older(server).await).unwrap_or_default();
        let old = *self.older.get_or_init(find).await.get(&blob.hash())?;
        if old == blob.hash() {
            // The server has found its copy damaged.
            return None;
        }
        let old = as_hint(self.remote.blob(old).await)?;
        Some((old.hash(), as_hint(unchanged(blob, &old).await)?))
    }

    async fn find_older(&self, server: Server<'_>) -> Result<HashMap<Hash, Hash>, Error> {
        let old = match (&self.update.feed, &self.name) {
            (Some(feed), _) => server.present_feed(feed).await?.map(|feed| feed.hash()),
            (None, Some(name)) => server.named(name).await?,
            (None, None) => None,
        };
        let Some(old) = old else { return Ok(HashMap::new()) };
        let mut older = match &self.update.directory {
            Some(directory) => older_members(&self.remote, old, directory).await?,
            None => HashMap::new(),
        };
        older.insert(self.update.hash, old);
        Ok(older)
    }
}

fn as_hint<T>(result: Result<T, Error>) -> Option<T> {
    result.inspect_err(|error| tracing::debug!(%error, "the older version is of no use")).ok()
}
