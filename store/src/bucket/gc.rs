//! Finds what keeps blobs, and deletes those that nothing keeps.

use super::Bucket;
use super::lease::Purpose;
use super::objects::{AT_ONCE, BLOBS, DIRECTORIES, RECORDS};
use crate::store::holds::Release;
use crate::store::lifetime::{self, Claims, Records};
use crate::{Error, Garbage, Kept};
use baostream_encoding::Hash;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::future::ready;
use std::time::SystemTime;

/// What keeps blobs, apart from their having been added.
pub(super) struct Keepers {
    named: HashSet<Hash>,
    directories: HashMap<Hash, Vec<Hash>>,
    /// How many directories list each hash.
    members: HashMap<Hash, usize>,
    /// The blobs to judge, of which none has a hold.
    unheld: HashSet<Hash>,
}

impl Keepers {
    pub fn claims_of(&self, hash: Hash, is_added: bool) -> Claims {
        Claims {
            is_added,
            is_named: self.named.contains(&hash),
            is_member: self.members.get(&hash).is_some_and(|count| *count > 0),
            is_cached: false,
        }
    }

    /// Those of `unheld` that are garbage, round by round.
    fn garbage_among(mut self, unheld: HashSet<Hash>) -> Vec<Vec<Hash>> {
        self.unheld = unheld;
        let Ok(rounds) = lifetime::collect(&mut self, usize::MAX);
        rounds
    }
}

impl Records for Keepers {
    type Error = Infallible;

    fn suspects(&self, most: usize) -> Result<Vec<Hash>, Infallible> {
        Ok(self.unheld.iter().copied().take(most).collect())
    }

    fn claims(&self, hash: Hash) -> Result<Claims, Infallible> {
        Ok(self.claims_of(hash, false))
    }

    fn delete(&mut self, hash: Hash) -> Result<(), Infallible> {
        self.unheld.remove(&hash);
        for member in self.directories.remove(&hash).unwrap_or_default() {
            self.members.entry(member).and_modify(|count| *count -= 1);
        }
        Ok(())
    }
}

impl Bucket {
    pub(super) async fn keepers(&self) -> Result<Keepers, Error> {
        let named = self.all_names().await?.into_iter().map(|(_, hash)| hash).collect();
        let read = |(hash, _)| async move {
            Ok((hash, self.objects.get_hashes(&self.objects.key(DIRECTORIES, hash)).await?))
        };
        let directories = self.objects.hashes(DIRECTORIES, None).map_ok(read);
        let directories: HashMap<Hash, Vec<Hash>> =
            directories.try_buffered(AT_ONCE).try_collect().await?;
        let mut members = HashMap::new();
        for member in directories.values().flatten() {
            *members.entry(*member).or_default() += 1;
        }
        Ok(Keepers { named, directories, members, unheld: HashSet::new() })
    }

    /// Deletes those of `candidates` that nothing keeps, and returns them.
    pub(super) async fn sweep(&self, candidates: HashSet<Hash>) -> Result<Vec<Hash>, Error> {
        self.release_and_sweep(candidates, None).await
    }

    /// As [`Bucket::sweep`], but it first ends holds, while no writer can renew them.
    async fn release_and_sweep(
        &self,
        candidates: HashSet<Hash>,
        release: Option<&Release>,
    ) -> Result<Vec<Hash>, Error> {
        let objects = &self.objects;
        let key = objects.lease_key(Purpose::Delete);
        let work = async {
            // Leases come first: a writer drops its own only after it has marked its blobs.
            let busy = objects.leased(Purpose::Write, Some(&key)).await?;
            let idle: Vec<Hash> = candidates.difference(&busy).copied().collect();
            let unless_added = |hash| async move {
                if let Some(release) = release {
                    self.drop_holds(hash, release).await?;
                }
                Ok::<_, Error>((!self.is_added(hash).await?).then_some(hash))
            };
            let idle = stream::iter(idle).map(unless_added).buffer_unordered(AT_ONCE);
            let idle = idle.try_filter_map(|hash| ready(Ok(hash))).try_collect().await?;
            let rounds = self.keepers().await?.garbage_among(idle);
            for round in &rounds {
                // A blob leaves the store with its record, before its bytes go.
                objects
                    .delete(round.iter().map(|hash| objects.key(RECORDS, hash)).collect())
                    .await?;
                let rest = |hash: &Hash| {
                    let others = [objects.pack_key(*hash), objects.key(DIRECTORIES, hash)];
                    objects.blob_keys(*hash).into_iter().chain(others)
                };
                objects.delete(round.iter().flat_map(rest).collect()).await?;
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

    /// Ends holds on a blob, and deletes it unless something else keeps it.
    pub(super) async fn release(&self, hash: Hash, which: Release) -> Result<Option<Kept>, Error> {
        // The holds go in any case, or a blob whose record is lost would stay for ever.
        let record = self.record(hash).await;
        let was_held = self.drop_holds(hash, &which).await?;
        record?;
        if !was_held && matches!(which, Release::Uploader(_)) {
            return Err(Error::NotHeld(hash));
        }
        if !self.sweep([hash].into()).await?.is_empty() {
            return Ok(None);
        }
        if self.is_added(hash).await? {
            return Ok(Some(Kept::Added));
        }
        // If nothing keeps it, another process is adding it.
        Ok(self.keepers().await?.claims_of(hash, false).kept_after_removal().or(Some(Kept::Added)))
    }

    pub(super) async fn expire_holds(
        &self,
        before: SystemTime,
        dry_run: bool,
    ) -> Result<Garbage, Error> {
        self.objects.check().await?;
        let release = Release::Before(before);
        let mut old = HashSet::new();
        let mut young = HashSet::new();
        let mut holds = self.all_holds();
        while let Some((hash, hold)) = holds.try_next().await? {
            let set = if release.ends(&hold) { &mut old } else { &mut young };
            set.insert(hash);
        }
        if old.is_empty() {
            return Ok(Garbage::default());
        }
        let sizes = self.sizes().await?;
        let blobs = if dry_run {
            self.keepers().await?.garbage_among(&old - &young).concat()
        } else {
            self.release_and_sweep(old, Some(&release)).await?
        };
        Ok(Garbage { bytes: blobs.iter().filter_map(|hash| sizes.get(hash)).sum(), blobs })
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

    pub(super) async fn collect_garbage(&self, dry_run: bool) -> Result<Garbage, Error> {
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
        let mut holds = self.all_holds();
        while let Some((hash, _)) = holds.try_next().await? {
            candidates.remove(&hash);
        }
        let mut blobs = self.keepers().await?.garbage_among(candidates).concat();
        if !dry_run && !blobs.is_empty() {
            blobs = self.sweep(blobs.into_iter().collect()).await?;
        }
        blobs.sort_unstable_by_key(|hash| *hash.as_bytes());
        Ok(Garbage { bytes: blobs.iter().map(|hash| sizes[hash]).sum(), blobs })
    }
}
