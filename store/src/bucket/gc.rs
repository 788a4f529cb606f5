//! Deletes the blobs that nothing keeps, and counts what an uploader does.

use super::Bucket;
use super::holds::Listed;
use super::index::Link;
use super::keepers::Keepers;
use super::lease::Purpose;
use super::objects::{AT_ONCE, BLOBS, DIRECTORIES, RECORDS};
use crate::store::backend::Collection;
use crate::store::holds::Release;
use crate::{Error, Garbage, HoldKind, Kept};
use baostream_blob::{Room, Uploader};
use baostream_encoding::Hash;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::collections::{HashMap, HashSet};
use std::future::ready;
use std::time::SystemTime;

/// How a sweep finds what keeps its candidates.
#[derive(Clone, Copy)]
pub(super) enum Sweep<'a> {
    /// By the index.
    Few,
    /// By reading every name and directory.
    Many,
    /// The same, after it has ended holds, while no writer can renew them.
    Releasing(&'a Release),
}

impl Bucket {
    /// Deletes those of `candidates` that nothing keeps, and returns them.
    pub(super) async fn sweep(
        &self,
        candidates: HashSet<Hash>,
        how: Sweep<'_>,
    ) -> Result<Vec<Hash>, Error> {
        let objects = &self.objects;
        let key = objects.lease_key(Purpose::Delete);
        let work = async {
            // Leases come first: a writer drops its own only after it has marked its blobs.
            let busy = objects.leased(Purpose::Write, Some(&key)).await?;
            let idle: Vec<Hash> = candidates.difference(&busy).copied().collect();
            let unless_added = |hash| async move {
                if let Sweep::Releasing(release) = how {
                    self.drop_holds(hash, release).await?;
                }
                Ok::<_, Error>((!self.is_added(hash).await?).then_some(hash))
            };
            let idle = stream::iter(idle).map(unless_added).buffer_unordered(AT_ONCE);
            let idle = idle.try_filter_map(|hash| ready(Ok(hash))).try_collect().await?;
            let keepers = match how {
                Sweep::Few => self.keepers_of(&idle).await?,
                Sweep::Many | Sweep::Releasing(_) => self.all_keepers().await?,
            };
            let rounds = keepers.garbage_among(idle);
            for round in &rounds {
                self.delete_blobs(round).await?;
            }
            if !rounds.is_empty() && objects.is_versioned() {
                tracing::warn!(
                    "the bucket keeps versions, so deleting frees no room until a lifecycle rule expires noncurrent versions"
                );
            }
            Ok(rounds.concat())
        };
        objects.holding(Purpose::Delete, &key, &candidates, work).await
    }

    async fn delete_blobs(&self, hashes: &[Hash]) -> Result<(), Error> {
        let objects = &self.objects;
        let links_of = |directory: Hash| async move {
            let members = objects.get_hashes(&objects.key(DIRECTORIES, directory)).await?;
            let link = |member| self.link_key(member, Link::Directory(directory));
            Ok::<_, Error>(Vec::from_iter(members.into_iter().map(link)))
        };
        let links = stream::iter(hashes.to_vec()).map(links_of).buffer_unordered(AT_ONCE);
        let links = links.try_concat().await?;
        // A blob leaves the store with its record, before its bytes go.
        objects.delete(hashes.iter().map(|hash| objects.key(RECORDS, hash)).collect()).await?;
        let rest = |hash: &Hash| {
            let others = [objects.pack_key(*hash), objects.key(DIRECTORIES, hash)];
            objects.blob_keys(*hash).into_iter().chain(others)
        };
        objects.delete(hashes.iter().flat_map(rest).collect()).await?;
        self.forget_hints(links).await;
        Ok(())
    }

    /// Ends holds on a blob, and deletes it unless something else keeps it.
    pub(super) async fn release(&self, hash: Hash, which: Release) -> Result<Option<Kept>, Error> {
        // The holds go in any case, or a blob whose record is lost would stay for ever.
        let record = self.record(hash).await;
        let was_held = self.drop_holds(hash, &which).await?;
        record?;
        if !was_held && matches!(which, Release::Uploader(_)) {
            return Err(Error::NotHeld(hash));
        }
        if !self.sweep([hash].into(), Sweep::Few).await?.is_empty() {
            return Ok(None);
        }
        if self.is_added(hash).await? {
            return Ok(Some(Kept::Added));
        }
        let claims = self.keepers_of(&[hash].into()).await?.claims_of(hash, false);
        // If nothing keeps it, another process is adding it.
        Ok(claims.kept_after_removal().or(Some(Kept::Added)))
    }

    pub(super) async fn expire_holds(
        &self,
        release: Release,
        dry_run: bool,
    ) -> Result<Garbage, Error> {
        self.objects.check().await?;
        let mut old = HashSet::new();
        let mut young = HashSet::new();
        let mut holds = self.all_holds();
        while let Some(Listed { hash, hold, .. }) = holds.try_next().await? {
            let set = if release.ends(&hold) { &mut old } else { &mut young };
            set.insert(hash);
        }
        if let Release::Before(_, Some(HoldKind::Upload)) = release {
            for hash in self.earlier_hashes().await? {
                old.remove(&hash);
                young.insert(hash);
            }
        }
        if old.is_empty() {
            return Ok(Garbage::default());
        }
        let sizes = self.sizes().await?;
        let keepers = self.all_keepers().await?;
        let mut suspects = keepers.reach(old.iter().copied());
        suspects.retain(|hash| sizes.contains_key(hash) && !young.contains(hash));
        let mut blobs = keepers.garbage_among(suspects).concat();
        if !dry_run {
            old.extend(blobs);
            blobs = self.sweep(old, Sweep::Releasing(&release)).await?;
        }
        Ok(Garbage { bytes: blobs.iter().filter_map(|hash| sizes.get(hash)).sum(), blobs })
    }

    /// See [`Uploads::room_of`](crate::Uploads::room_of). This reads as much as `gc` does.
    pub(super) async fn count_room(&self, uploader: Uploader) -> Result<Room, Error> {
        let Uploader { name, wanted: mut roots, members } = uploader;
        let scan = self.scan().await?;
        let is_theirs = |holder: &Option<String>| holder.as_ref() == Some(&name);
        let names = scan.names.values().flatten().filter(|naming| is_theirs(&naming.owner));
        roots.extend(names.map(|naming| naming.hash));
        let mut held = HashSet::new();
        let mut holds = self.all_holds();
        while let Some(Listed { hash, hold, .. }) = holds.try_next().await? {
            held.insert(hash);
            if is_theirs(&hold.uploader) {
                roots.push(hash);
            }
        }
        let sizes = self.sizes().await?;
        let keepers = Keepers::from(&scan);
        let is_loose = |hash: &Hash| {
            sizes.contains_key(hash)
                && keepers.claims_of(*hash, held.contains(hash)).kept().is_none()
        };
        let loose = Vec::from_iter(members.into_iter().filter(is_loose));
        let theirs = keepers.reach(roots);
        Ok(Room { bytes: theirs.iter().chain(&loose).filter_map(|it| sizes.get(it)).sum(), loose })
    }

    /// Every blob of which there is any object, with the bytes of its data and its pack.
    async fn sizes(&self) -> Result<HashMap<Hash, u64>, Error> {
        let mut sizes: HashMap<Hash, u64> = HashMap::new();
        for folder in [BLOBS, RECORDS, DIRECTORIES] {
            let mut objects = self.objects.hashes(folder, None);
            while let Some((hash, size)) = objects.try_next().await? {
                *sizes.entry(hash).or_default() += if folder == BLOBS { size } else { 0 };
            }
        }
        Ok(sizes)
    }

    /// The earlier states, and the blobs that were stored `since` a time.
    async fn spared(&self, since: SystemTime) -> Result<Vec<Hash>, Error> {
        let mut spared = self.earlier_hashes().await?;
        let mut records = self.objects.list(RECORDS, None);
        while let Some(record) = records.try_next().await? {
            if SystemTime::from(record.last_modified) >= since {
                spared.extend(record.location.filename().and_then(|it| Hash::from_hex(it).ok()));
            }
        }
        Ok(spared)
    }

    pub(super) async fn collect_garbage(&self, collection: Collection) -> Result<Garbage, Error> {
        let dry_run = collection.dry_run;
        // Without this, a bucket that has lost its store would seem to have no garbage.
        self.objects.check().await?;
        if !dry_run {
            self.delete_earlier_states(None).await?;
        }
        let sizes = self.sizes().await?;
        let busy =
            if dry_run { self.objects.leased(Purpose::Write, None).await? } else { HashSet::new() };
        let mut candidates: HashSet<Hash> =
            sizes.keys().filter(|hash| !busy.contains(hash)).copied().collect();
        if let Some(since) = collection.spares {
            for hash in self.spared(since).await? {
                candidates.remove(&hash);
            }
        }
        let mut holds = self.all_holds();
        while let Some(Listed { hash, .. }) = holds.try_next().await? {
            candidates.remove(&hash);
        }
        let mut blobs = self.all_keepers().await?.garbage_among(candidates).concat();
        if !dry_run {
            if !blobs.is_empty() {
                blobs = self.sweep(blobs.into_iter().collect(), Sweep::Many).await?;
            }
            self.complete_index().await?;
        }
        blobs.sort_unstable_by_key(|hash| *hash.as_bytes());
        Ok(Garbage { bytes: blobs.iter().map(|hash| sizes[hash]).sum(), blobs })
    }
}
