//! Uploads blobs. They are hashed first, so each goes straight to its final key.

use super::Bucket;
use super::gc::Sweep;
use super::objects::{AT_ONCE, DIRECTORIES, RECORDS, Record, Serving, join_hashes};
use super::read::{self, BucketBlob};
use crate::store::backend::Progress;
use crate::store::batch::{Batch, Data, Item};
use crate::store::labels::other_labels;
use crate::{Blob, Error, Listing};
use baostream_blob::{Terms, run_all, unblock};
use baostream_encoding::{GroupSize, Hash, Layout, VerifiedLen};
use baostream_files::local::in_place::open_regular;
use baostream_files::local::{LocalBlob, Place};
use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use object_store::{Attributes, MultipartUpload, ObjectStore, PutPayload, path::Path};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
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
        let Batch { items, progress, terms, .. } = batch;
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
                let upload = |item| self.upload(item, &members, &terms, &progress);
                run_all(items, AT_ONCE, upload).await?;
            }
            let added = unique.values().filter(|item| item.added).map(|item| item.listing.hash);
            run_all(added.collect(), AT_ONCE, |hash| self.add_hold(hash, &terms)).await
        };
        let result = self.patient.writing(&hashes, work).await;
        if result.is_err()
            && let Err(error) = self.sweep(unique.into_keys().collect(), Sweep::Few).await
        {
            tracing::debug!(%error, "what a failed upload left is for gc");
        }
        result
    }

    async fn upload(
        self: &Arc<Self>,
        item: &Item,
        members: &HashMap<Hash, HashSet<Hash>>,
        terms: &Terms,
        progress: &Progress,
    ) -> Result<(), Error> {
        let Listing { hash, len, ref name, is_directory, .. } = item.listing;
        // A blob that is read back, found damaged and then sent still counts once.
        let shown = AtomicU64::new(0);
        let reached = |offset: u64| {
            if item.origin.is_some() {
                progress(offset.saturating_sub(shown.fetch_max(offset, Ordering::Relaxed)));
            }
        };
        let old = self.patient.record(hash).await?;
        let edition = fastrand::u32(..);
        if old.is_none() || !self.holds_sound_copy(hash, len, edition, &reached).await? {
            self.send_blob(item, &reached).await?;
        }
        if let Some(members) = members.get(&hash) {
            self.link_members(hash, members).await?;
            self.patient.put(&self.objects.key(DIRECTORIES, hash), join_hashes(members)).await?;
        }
        let mut first_holder = old.as_ref().and_then(|old| old.first_holder.clone());
        let mut label = old.as_ref().and_then(|old| old.label.clone()).or(name.clone());
        let mut others = old.as_ref().map(|old| old.other_labels.clone()).unwrap_or_default();
        if item.added && !terms.is_member {
            first_holder = self.first_holder(hash, old.as_ref(), terms).await?;
            if terms.writer().is_none_or(|writer| first_holder.as_deref() == Some(writer)) {
                label = name.clone().or(label);
            }
            label = label.or(terms.name.clone());
            others = other_labels(others, [&old.and_then(|old| old.label), name, &label]);
        }
        // Pages of the edition that was read back may be the damaged ones.
        let record = Record {
            len: len.get(),
            directory: is_directory,
            label,
            edition: edition.wrapping_add(1),
            first_holder,
            other_labels: others,
        };
        self.patient.put_json(&self.objects.key(RECORDS, hash), &record).await
    }

    /// Reads a blob back. Sending it again without looking would repair it too, but a bucket with
    /// versions keeps every copy that it is sent.
    pub(super) async fn holds_sound_copy(
        self: &Arc<Self>,
        hash: Hash,
        len: VerifiedLen,
        edition: u32,
        reached: &(dyn Fn(u64) + Sync),
    ) -> Result<bool, Error> {
        let layout = Layout::new(len, GroupSize::DEFAULT);
        for (key, size) in self.objects.blob_keys(hash).iter().zip([len.get(), layout.size()]) {
            if self.patient.size(key).await? != Some(size) {
                return Ok(false);
            }
        }
        let _memory = self.reserve(len.get().min(read::BUFFERED)).await?;
        let pieces = BucketBlob { bucket: self.clone(), hash, layout, edition };
        let offset = AtomicU64::new(0);
        let progress = |count| reached(offset.fetch_add(count, Ordering::Relaxed) + count);
        // What cannot be read for any reason is sent, which has more patience.
        Ok(Blob::new(hash, len, Arc::new(pieces)).check(progress).await.is_ok())
    }

    async fn send_blob(&self, item: &Item, reached: &(dyn Fn(u64) + Sync)) -> Result<(), Error> {
        let Listing { hash, len, .. } = item.listing;
        let (blob, [data, outboard]) = (local(item).await?, self.objects.blob_keys(hash));
        // Verifying on the way out catches a file that changed after it was hashed.
        let content = counted(blob.bytes(0..u64::MAX), reached);
        let content = content.map_err(|error| match (error, &item.origin) {
            (Error::Damaged { .. }, Some(_)) => Error::Changed(hash),
            (error, _) => error,
        });
        self.send(&data, len.get(), content.boxed(), Serving::Plain).await?;
        self.send(&outboard, item.layout().size(), blob.outboard(0..u64::MAX), Serving::Plain).await
    }

    /// Waits for `bytes` of the memory that uploads share, or for all of it.
    pub(super) async fn reserve(&self, bytes: u64) -> Result<OwnedSemaphorePermit, Error> {
        let permits = bytes.div_ceil(MIB).min(MEMORY.into()) as u32;
        let memory = self.memory.clone().acquire_many_owned(permits).await;
        memory.map_err(|error| self.objects.failed(error))
    }

    /// Puts an object of `len` bytes. The parts of one that fails are aborted.
    pub(super) async fn send(
        &self,
        key: &Path,
        len: u64,
        content: BoxStream<'_, Result<Bytes, Error>>,
        serving: Serving,
    ) -> Result<(), Error> {
        let failed = |error| self.objects.failed(error);
        let attributes = Attributes::from(serving);
        let mut parts =
            Parts { bucket: self, content, size: part_size(len), left: len, spare: Bytes::new() };
        if len <= parts.size {
            let (part, _memory) = parts.next().await?;
            return self
                .sending
                .s3
                .put_opts(key, part, attributes.into())
                .await
                .map(drop)
                .map_err(failed);
        }
        let mut upload =
            self.sending.s3.put_multipart_opts(key, attributes.into()).await.map_err(failed)?;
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

/// Tells `reached` how far `content` has come.
pub(super) fn counted<'a>(
    content: BoxStream<'a, Result<Bytes, Error>>,
    reached: &'a (dyn Fn(u64) + Sync),
) -> BoxStream<'a, Result<Bytes, Error>> {
    let mut offset = 0;
    let count = move |bytes: &Bytes| {
        offset += bytes.len() as u64;
        reached(offset);
    };
    content.inspect_ok(count).boxed()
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
    let blob = LocalBlob {
        hash,
        layout: item.layout(),
        data,
        outboard: item.outboard.clone(),
        path,
        cache: None,
    };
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
        let memory = self.bucket.reserve(wanted).await?;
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
