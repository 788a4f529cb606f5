//! Mirrors as the source of a copy.

use super::outages::Outages;
use super::small::{SmallBlob, fetch_small};
use super::{Gate, SMALL, at_once, packed, proved};
use crate::directory::list::Origins;
use crate::directory::listing::Packed;
use crate::mirrors::Mirrors;
use crate::{Blob, Error, Hash, ListedFile, Remote};
use async_trait::async_trait;
use baostream_blob::{AtOnce, Bulk, Listener, Partial, Source, Wanted, unblock};
use bytes::Bytes;
use futures_util::future::{Fuse, FusedFuture, FutureExt};
use std::pin::pin;
use tokio::sync::mpsc;

/// An old version of a file up to this size has too few groups to be worth comparing.
const NOT_WORTH_REPAIR: u64 = 32 << 10;
/// How many files are under way at once, and how many of them may be large. More large ones would
/// be no faster, and each holds buffers.
const AT_ONCE: usize = 16;
const LARGE_AT_ONCE: usize = 2;
/// Of the paths at which a pin has one content, so many are tried before that is given up.
const PATHS_TRIED: usize = 4;
/// How many small blobs may wait beside a full batch.
const WAITING: usize = 8;

/// The members of one directory or list.
pub(crate) struct MirrorSource {
    bases: Remote,
    max_size: Option<u64>,
    /// A blob that is not looked for at the bases, such as the directory itself.
    pub top: Option<Blob>,
    pub packed: Option<Packed>,
    pub origins: Option<Origins>,
    outages: Outages,
    gate: Gate,
}

impl MirrorSource {
    /// It refuses any blob of more than `max_size` bytes.
    pub fn new(remote: &Remote, max_size: Option<u64>) -> Self {
        Self {
            bases: remote.bases(),
            max_size,
            top: None,
            packed: None,
            origins: None,
            outages: Outages::default(),
            gate: Gate::default(),
        }
    }

    /// The sets of mirrors to try for a blob, in turn.
    fn mirrors(&self, hash: Hash) -> Vec<Mirrors> {
        let bases = &self.bases.mirrors;
        if let Some(origins) = &self.origins {
            return origins.mirrors(hash).collect();
        }
        let paths = bases.pin().into_iter().flat_map(|pin| pin.paths(hash)).take(PATHS_TRIED);
        let by_path = Vec::from_iter(paths.map(|path| bases.for_blob(hash, Some(path))));
        if by_path.is_empty() { vec![bases.clone()] } else { by_path }
    }

    /// What a list says of the file that `hash` stands for.
    fn listed(&self, hash: Hash) -> Option<&ListedFile> {
        self.origins.as_ref()?.file(hash)
    }

    /// Whether to try for all of a blob at once. One whose size is unknown may prove too large.
    fn is_small(&self, wanted: &Wanted) -> bool {
        if let Some(file) = self.listed(wanted.hash) {
            let has_both = file.hash().is_some() && file.checksum().is_some();
            if has_both || file.outline().is_some_and(|outline| outline.size() > SMALL) {
                return false;
            }
        }
        let Some(size) = wanted.size else { return !wanted.has_older };
        // A repair takes two more round trips.
        let not_worth_repair = || NOT_WORTH_REPAIR.max(2 * self.bases.mirrors.bandwidth_delay());
        size <= SMALL && (!wanted.has_older || size <= not_worth_repair())
    }

    async fn supply_small(&self, mut wanted: Vec<&Wanted>, bulk: &Bulk) -> Result<(), Error> {
        wanted.retain(|wanted| !bulk.has(wanted.hash) && self.is_small(wanted));
        let own_mirrors = |hash| self.origins.as_ref()?.mirrors(hash).next();
        let describe = |wanted: &&Wanted| SmallBlob {
            hash: wanted.hash,
            checksum: self.listed(wanted.hash).and_then(ListedFile::checksum),
            size: wanted.size,
            mirrors: own_mirrors(wanted.hash).map(Box::new),
        };
        let blobs = Vec::from_iter(wanted.iter().map(describe));
        let (sender, receiver) = mpsc::channel(WAITING);
        let fetch = fetch_small(&self.bases.mirrors, &blobs, self.max_size, sender);
        tokio::join!(fetch, hand_over(&wanted, receiver, bulk)).1
    }
}

#[async_trait]
impl Source for MirrorSource {
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        match &self.top {
            Some(top) if top.hash() == hash => Ok(top.clone()),
            _ => self.bases.blob(hash).await,
        }
    }

    async fn supply(&self, wanted: &[Wanted], bulk: &Bulk) -> Result<(), Error> {
        // What the cache has whole is read from there, one by one.
        let mirrors = &self.bases.mirrors;
        let are_cached = mirrors.has_cached(wanted.iter().map(|it| it.hash).collect()).await;
        let mut uncached = Vec::with_capacity(wanted.len());
        for (wanted, is_cached) in wanted.iter().zip(are_cached) {
            let is_cached = match self.listed(wanted.hash).and_then(ListedFile::checksum) {
                Some(checksum) if !is_cached => mirrors.cached_hash(checksum).await.is_some(),
                _ => is_cached,
            };
            if !is_cached {
                uncached.push(wanted);
            }
        }
        if let Some(pack) = &self.packed {
            packed::supply(mirrors, pack, &uncached, bulk).await?;
        }
        self.supply_small(uncached, bulk).await
    }

    async fn fill(&self, wanted: &Wanted, file: Partial, _: &Listener) -> Result<(), Error> {
        let mut result = Err(Error::NotFound(wanted.hash));
        for mirrors in self.mirrors(wanted.hash) {
            result = match self.outages.check(&mirrors) {
                Ok(()) => {
                    let listed = self.listed(wanted.hash);
                    let fill = || proved::fill(&mirrors, wanted, listed, &file, self.max_size);
                    let result = self.gate.pass(fill).await;
                    self.outages.note(&mirrors, &result);
                    result
                }
                Err(error) => Err(error),
            };
            if result.is_ok() {
                break;
            }
        }
        let filled = result?;
        unblock(move || file.accept(filled)).await
    }

    fn at_once(&self) -> AtOnce {
        // A list has no sizes, so any of its files may be large.
        let most = if self.origins.is_some() { AT_ONCE / 2 } else { AT_ONCE };
        AtOnce { all: at_once(most, 32), large: LARGE_AT_ONCE }
    }
}

/// Gives `bulk` what has come, whenever it is done with the last batch. So a batch is as large as
/// the destination is slow, and only when it is full do the mirrors wait.
async fn hand_over(
    asked: &[&Wanted],
    mut receiver: mpsc::Receiver<(usize, Bytes)>,
    bulk: &Bulk,
) -> Result<(), Error> {
    let mut giving = pin!(Fuse::terminated());
    let mut batch = Vec::new();
    let mut size = 0;
    let mut is_open = true;
    loop {
        if giving.is_terminated() && !batch.is_empty() {
            giving.set(bulk.give(std::mem::take(&mut batch)).fuse());
            size = 0;
        }
        let has_room = size < Bulk::BATCH_BYTES && batch.len() < Bulk::BATCH_BLOBS;
        tokio::select! {
            given = &mut giving, if !giving.is_terminated() => given?,
            received = receiver.recv(), if is_open && has_room => match received {
                Some((index, bytes)) => {
                    size += bytes.len() as u64;
                    batch.push((asked[index].clone(), bytes));
                }
                None => is_open = false,
            },
            else => return Ok(()),
        }
    }
}
