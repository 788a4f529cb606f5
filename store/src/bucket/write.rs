//! Uploads blobs. They are hashed first, so each goes straight to its final key.

use super::Bucket;
use super::objects::{ADDED, AT_ONCE, DIRECTORIES, RECORDS, Record, join_hashes};

use crate::in_place::open_regular;
use crate::local::{LocalBlob, Place};
use crate::store::backend::Progress;
use crate::store::batch::{Batch, Data, Item};
use crate::{Blob, Error, Listing, unblock};
use baostream_encoding::Hash;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload, path::Path};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;

const MIB: u64 = 1 << 20;
/// The memory, in MiB, that all uploads of a store share.
pub(super) const MEMORY: u32 = 32;
/// S3's limit.
const MAX_PARTS: u64 = 10_000;

/// The size of all but the last part of an object of `len` bytes.
fn part_size(len: u64) -> u64 {
    len.div_ceil(MAX_PARTS).next_multiple_of(MIB).max(8 * MIB)
}

impl Bucket {
    pub(super) async fn commit_batch(self: Arc<Self>, batch: Batch) -> Result<(), Error> {
        let Batch { items, progress, .. } = batch;
        let mut members = HashMap::new();
        let mut unique: HashMap<Hash, Item> = HashMap::new();
        for item in items {
            if item.listing.is_directory {
                let directory = local(&item).await?.directory().await?;
                let hashes: HashSet<_> =
                    directory.members().iter().map(|member| member.hash).collect();
                members.insert(item.listing.hash, hashes);
            }
            if item.added || !unique.contains_key(&item.listing.hash) {
                unique.insert(item.listing.hash, item);
            }
        }
        let hashes: HashSet<Hash> =
            unique.keys().chain(members.values().flatten()).copied().collect();
        // A directory appears only after its members, and is added last of all.
        let (directories, files): (Vec<&Item>, Vec<&Item>) =
            unique.values().partition(|item| item.listing.is_directory);
        let work = async {
            for items in [files, directories] {
                let uploads = items
                    .into_iter()
                    .map(|item| self.upload(item, members.get(&item.listing.hash), &progress));
                each(uploads.collect()).await?;
            }
            let added = unique.values().filter(|item| item.added);
            each(added.map(|item| self.mark_added(item.listing.hash)).collect()).await
        };
        let result = self.objects.writing(&hashes, work).await;
        if result.is_err()
            && let Err(error) = self.sweep(unique.into_keys().collect()).await
        {
            tracing::debug!(%error, "what a failed upload left is for gc");
        }
        result
    }

    pub(super) async fn mark_added(&self, hash: Hash) -> Result<(), Error> {
        self.objects.put(&self.objects.key(ADDED, hash), Bytes::new()).await
    }

    async fn upload(
        &self,
        item: &Item,
        members: Option<&HashSet<Hash>>,
        progress: &Progress,
    ) -> Result<(), Error> {
        let Listing { hash, len, ref name, is_directory } = item.listing;
        let (blob, [data, outboard]) = (local(item).await?, self.objects.blob_keys(hash));
        let counted = blob.bytes(0..u64::MAX).inspect_ok(|bytes| {
            if item.origin.is_some() {
                progress(bytes.len() as u64);
            }
        });
        // Verifying on the way out catches a file that changed after it was hashed.
        let content = counted.map_err(|error| match (error, &item.origin) {
            (Error::Damaged { .. }, Some(_)) => Error::Changed(hash),
            (error, _) => error,
        });
        self.send(&data, len.get(), content.boxed()).await?;
        self.send(&outboard, item.layout().size(), blob.outboard(0..u64::MAX)).await?;
        if let Some(members) = members {
            self.objects.put(&self.objects.key(DIRECTORIES, hash), join_hashes(members)).await?;
        }
        let mut label = name.clone().filter(|_| item.added);
        if label.is_none() {
            label = self.objects.record(hash).await?.and_then(|old| old.label).or(name.clone());
        }
        let record =
            Record { len: len.get(), directory: is_directory, label, edition: fastrand::u32(..) };
        self.objects.put_json(&self.objects.key(RECORDS, hash), &record).await
    }

    /// Puts an object of `len` bytes. The parts of one that fails are aborted.
    async fn send(
        &self,
        key: &Path,
        len: u64,
        content: BoxStream<'_, Result<Bytes, Error>>,
    ) -> Result<(), Error> {
        let failed = |error| self.objects.failed(error);
        let mut parts =
            Parts { bucket: self, content, size: part_size(len), left: len, spare: Bytes::new() };
        if len <= parts.size {
            let (part, _memory) = parts.next().await?;
            return self.objects.patient.put(key, part).await.map(drop).map_err(failed);
        }
        let mut upload = self.objects.patient.put_multipart(key).await.map_err(failed)?;
        let mut tasks = JoinSet::new();
        let result = parts.send(&mut *upload, &mut tasks).await;
        if result.is_err() {
            // A part that lands after the abort would stay.
            while tasks.join_next().await.is_some() {}
            if let Err(error) = upload.abort().await {
                tracing::warn!(%key, %error, "cannot abort an upload; its parts stay in the bucket");
            }
        }
        result
    }
}

/// Runs several at once. After a failure it starts no more, but lets the others
/// end, so that none is cut off between its parts.
async fn each(work: Vec<impl Future<Output = Result<(), Error>>>) -> Result<(), Error> {
    let has_failed = AtomicBool::new(false);
    let work = work.into_iter().take_while(|_| !has_failed.load(Ordering::Relaxed));
    let mut results = stream::iter(work).buffer_unordered(AT_ONCE);
    let mut first = Ok(());
    while let Some(result) = results.next().await {
        has_failed.fetch_or(result.is_err(), Ordering::Relaxed);
        first = first.and(result);
    }
    first
}

/// An item as a blob on this machine.
async fn local(item: &Item) -> Result<Blob, Error> {
    let Listing { hash, len, .. } = item.listing;
    let path = item.origin.as_ref().map_or_else(std::env::temp_dir, |origin| origin.path.clone());
    let data = match &item.data {
        Data::At(place) => place.clone(),
        _ => {
            let path = path.clone();
            let (file, _) = unblock(move || open_regular(&path).map_err(Error::at(&path))).await?;
            Place::File(file.into(), 0)
        }
    };
    let blob =
        LocalBlob { hash, layout: item.layout(), data, outboard: item.outboard.clone(), path };
    Ok(Blob::new(hash, len, Arc::new(blob)))
}

/// Cuts a stream into parts of one size, as the shared memory allows.
struct Parts<'a> {
    bucket: &'a Bucket,
    content: BoxStream<'a, Result<Bytes, Error>>,
    size: u64,
    left: u64,
    spare: Bytes,
}

impl Parts<'_> {
    async fn next(&mut self) -> Result<(PutPayload, OwnedSemaphorePermit), Error> {
        let mut wanted = self.size.min(self.left);
        self.left -= wanted;
        let memory = self
            .bucket
            .memory
            .clone()
            .acquire_many_owned(wanted.div_ceil(MIB).min(MEMORY.into()) as u32);
        let memory = memory.await.map_err(|error| self.bucket.objects.failed(error))?;
        let mut chunks = Vec::new();
        while wanted > 0 {
            if self.spare.is_empty() {
                let short = || Error::Input(std::io::ErrorKind::UnexpectedEof.into());
                self.spare = self.content.try_next().await?.ok_or_else(short)?;
            }
            let chunk = self.spare.split_to(wanted.min(self.spare.len() as u64) as usize);
            wanted -= chunk.len() as u64;
            chunks.push(chunk);
        }
        Ok((chunks.into_iter().collect(), memory))
    }

    async fn send(
        &mut self,
        upload: &mut dyn MultipartUpload,
        tasks: &mut JoinSet<object_store::Result<()>>,
    ) -> Result<(), Error> {
        let objects = &self.bucket.objects;
        let ended = |task: Result<object_store::Result<()>, tokio::task::JoinError>| {
            task.map_err(|error| objects.failed(error))?.map_err(|error| objects.failed(error))
        };
        while self.left > 0 {
            let (part, memory) = self.next().await?;
            std::iter::from_fn(|| tasks.try_join_next()).try_for_each(ended)?;
            let sending = upload.put_part(part);
            tasks.spawn(async move {
                let _memory = memory;
                sending.await
            });
        }
        while let Some(task) = tasks.join_next().await {
            ended(task)?;
        }
        upload.complete().await.map(drop).map_err(|error| objects.failed(error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_that_s3_takes_fits_its_limits_on_parts() {
        for len in [0, 5 << 30, 80_000 * MIB, 80_000 * MIB + 1, 1 << 40, 5 << 40] {
            assert!(len.div_ceil(part_size(len)) <= MAX_PARTS, "{len}");
            assert!((5 * MIB..=5 << 30).contains(&part_size(len)), "{len}");
        }
    }
}
