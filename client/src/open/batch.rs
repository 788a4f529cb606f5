//! Fetches small files together, as a copy does: in a server's batches, a pack's frames, or side by side.

use super::{Folder, lock};
use crate::directory::listing::Packed;
use crate::many::{MirrorSource, SMALL};
use crate::{Blob, Error, Hash};
use async_trait::async_trait;
use baostream_blob::{Bulk, Cache, Destination, Listener, Role, Source, Wanted};
use baostream_encoding::{Mode, Piece};
use futures_util::TryStreamExt;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

/// The least and the most that the neighbours of a file weigh.
const LIGHTEST: u64 = 1 << 20;
const HEAVIEST: u64 = 4 << 20;

/// The files that one task fetches. Whoever waits for one is woken when it has come, or at the end.
struct Batch {
    folder: Arc<Folder>,
    files: Vec<(usize, CancellationToken)>,
    /// For the cache, which takes them in one commit.
    arrived: Mutex<Vec<(Hash, Vec<Piece>)>>,
}

impl Folder {
    pub(super) fn is_small(&self, file: usize) -> bool {
        !self.is_lone_file && self.directory.members()[file].size.unverified() <= SMALL
    }

    /// Waits until a small file has come with its neighbours, or has failed to.
    pub(super) async fn fetch_with_neighbours(self: &Arc<Self>, file: usize) {
        let hash = self.directory.members()[file].hash;
        if !lock(&self.coming).contains_key(&hash) {
            let weight = (4 * self.bandwidth_delay()).clamp(LIGHTEST, HEAVIEST).next_power_of_two();
            let pack = self.pack.clone().await;
            let frame = pack.and_then(|pack| self.layout.frame(file, &pack, weight));
            let files = frame.unwrap_or_else(|| self.layout.bundle(file, weight));
            self.fetch_batch((file..files.end).chain(files.start..file).collect());
        }
        let coming = lock(&self.coming).get(&hash).cloned();
        if let Some(coming) = coming {
            coming.cancelled().await;
        }
    }

    /// Starts to fetch the small ones among `files`, unless they are at hand or on their way.
    pub(super) fn fetch_batch(self: &Arc<Self>, files: Vec<usize>) -> Option<JoinHandle<()>> {
        let mut batch =
            Batch { folder: self.clone(), files: Vec::new(), arrived: Mutex::default() };
        let mut coming = lock(&self.coming);
        for file in files.into_iter().filter(|file| self.is_small(*file)) {
            let member = &self.directory.members()[file];
            if member.size.unverified() > 0
                && let Entry::Vacant(free) = coming.entry(member.hash)
            {
                batch.files.push((file, free.insert(CancellationToken::new()).clone()));
            }
        }
        drop(coming);
        let saving = &self.remote.mirrors.client.0.saving;
        (!batch.files.is_empty()).then(|| saving.spawn(Arc::new(batch).run()))
    }

    fn wake(&self, hash: Hash) {
        if let Some(coming) = lock(&self.coming).get(&hash) {
            coming.cancel();
        }
    }
}

impl Batch {
    async fn run(self: Arc<Self>) {
        let folder = &self.folder;
        let mirrors = &folder.remote.mirrors;
        let fetch = async {
            let slot = folder.batches.acquire().await;
            let turn = mirrors.take_turn(self.job().as_bytes()).await;
            self.clone().supply().await;
            (slot, turn)
        };
        let _held = folder.resting.run_until_cancelled(fetch).await;
        self.files.iter().for_each(|(_, coming)| coming.cancel());
        let arrived = std::mem::take(&mut *lock(&self.arrived));
        if let Some(cache) = &mirrors.cache {
            mirrors.note_caching(cache.put_many(arrived).await);
        }
    }

    /// The same for each process that fetches these files.
    fn job(&self) -> Hash {
        let mut files = Vec::from_iter(self.files.iter().map(|(file, _)| *file));
        files.sort_unstable();
        let mut job = Mode::PLAIN.hasher();
        for file in files {
            job.update(self.folder.directory.members()[file].hash.as_bytes());
        }
        job.finalize()
    }

    async fn supply(self: Arc<Self>) {
        let folder = &self.folder;
        let mut source = MirrorSource::new(&folder.remote, None);
        let pack = folder.pack.clone().await;
        source.packed = pack.map(|pack| Packed { pack, old: Arc::default(), places: [].into() });
        let mut wanted = Vec::new();
        for (file, coming) in &self.files {
            let member = &folder.directory.members()[*file];
            if folder.memory.held(member.hash).await.is_ok_and(|held| held.is_whole()) {
                coming.cancel();
                continue;
            }
            wanted.push(Wanted::new(member.hash, Some(member.size.unverified()), Role::Member));
            if let Some(packed) = &mut source.packed {
                packed.places.insert(member.hash, folder.layout.place(*file));
            }
        }
        // A file that does not come is read by itself if it is needed, and that says why.
        let _ = source.supply(&wanted, &Bulk::new(self.clone(), Listener::default())).await;
    }
}

#[async_trait]
impl Destination for Batch {
    async fn missing(&self, wanted: Vec<Wanted>, _: &Listener) -> Result<Vec<Wanted>, Error> {
        Ok(wanted)
    }

    async fn take_blob(&self, wanted: &Wanted, blob: Blob, _: &Listener) -> Result<(), Error> {
        let hash = wanted.hash;
        let verify = |piece: Piece| async move { piece.into_verified(hash).map_err(Error::Slice) };
        let pieces: Vec<Piece> = blob.pieces(0..u64::MAX).and_then(verify).try_collect().await?;
        self.folder.memory.put(hash, pieces.clone()).await?;
        self.folder.wake(hash);
        lock(&self.arrived).push((hash, pieces));
        Ok(())
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let mut coming = lock(&self.folder.coming);
        for (file, token) in &self.files {
            coming.remove(&self.folder.directory.members()[*file].hash);
            token.cancel();
        }
    }
}
