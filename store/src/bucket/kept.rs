//! Tells the blobs that something keeps from those that only wait for `gc`.
//!
//! Finding what keeps a member takes several requests. So what was found is remembered as a witness,
//! and a later read of that folder only asks whether that one object is still there.
//! Nothing is believed from memory but a directory's members, which never change.

use super::Bucket;
use super::index::Lookup;
use super::objects::{AT_ONCE, DIRECTORIES, EARLIER, RECORDS};
use crate::store::feeds::seconds_now;
use crate::{Error, Listing};
use baostream_encoding::Hash;
use baostream_protocol::FeedName;
use bytes::Bytes;
use data_encoding::HEXLOWER;
use futures_util::future::try_join;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use object_store::path::Path;
use quick_cache::{Weighter, sync::Cache};
use std::collections::{HashSet, VecDeque};
use std::future::ready;
use std::sync::{Arc, Mutex, PoisonError};

const WITNESSES: usize = 16_384;
/// How many hashes of members are remembered.
const MEMBERS: u64 = 1 << 21;

/// An object that kept a blob, or a directory above it, when it was last seen.
#[derive(Clone)]
enum Witness {
    Hold(Path),
    Name(Path, Hash),
    Earlier(EarlierState),
}

/// What a feed has named.
#[derive(Clone)]
struct EarlierState {
    key: Path,
    hash: Hash,
    until: u64,
}

/// A directory's members, sorted.
pub(super) type Members = Arc<[[u8; 32]]>;

pub(super) struct Known {
    witnesses: Cache<Hash, Witness>,
    directories: Cache<Hash, Members, ByCount>,
    /// Without an index, the reads of a folder's files share the first one's scan.
    scanning: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct ByCount;

impl Weighter<Hash, Members> for ByCount {
    fn weight(&self, _: &Hash, members: &Members) -> u64 {
        members.len() as u64 + 4
    }
}

impl Known {
    pub fn new() -> Self {
        // One shard, so that the largest directory still fits.
        let mut options = quick_cache::OptionsBuilder::new();
        options.shards(1).estimated_items_capacity(1024).weight_capacity(MEMBERS);
        let options = options.build().expect("the capacities are set");
        Self {
            witnesses: Cache::new(WITNESSES),
            directories: Cache::with_options(options, ByCount, <_>::default(), <_>::default()),
            scanning: tokio::sync::Mutex::new(()),
        }
    }

    /// A witness for a blob, with the blob or directory that it was found for.
    fn witness(&self, hash: Hash) -> Option<(Hash, Witness)> {
        let with_witness = |hash| Some((hash, self.witnesses.get(&hash)?));
        with_witness(hash).or_else(|| {
            let mut above = self.directories.iter().filter(|(_, members)| lists(members, hash));
            above.find_map(|(directory, _)| with_witness(directory))
        })
    }
}

impl Bucket {
    /// Whether what kept a blob before still does. This is one request, or two side by side.
    pub(super) async fn is_still_kept(&self, hash: Hash) -> Result<bool, Error> {
        let Some((subject, witness)) = self.known.witness(hash) else { return Ok(false) };
        let is_there = async |key: &Path| Ok::<_, Error>(self.objects.size(key).await?.is_some());
        let stands = match &witness {
            Witness::Hold(key) => is_there(key).await?,
            Witness::Name(key, named) => {
                self.naming_at(key.clone()).await?.is_some_and(|it| it.hash == *named)
            }
            Witness::Earlier(EarlierState { key, hash, until }) => {
                let record = self.objects.key(RECORDS, hash);
                seconds_now() < *until
                    && try_join(is_there(key), is_there(&record)).await? == (true, true)
            }
        };
        if !stands {
            self.known.witnesses.remove(&subject);
        }
        Ok(stands)
    }

    /// Whether something keeps a blob, or it is part of an earlier state.
    pub(super) async fn is_readable(&self, hash: Hash) -> Result<bool, Error> {
        if let Some(key) = self.served_hold(hash).await? {
            self.known.witnesses.insert(hash, Witness::Hold(key));
            return Ok(true);
        }
        let mut _turn = None;
        if !self.objects.is_indexed().await? {
            _turn = Some(self.known.scanning.lock().await);
            if self.is_still_kept(hash).await? {
                return Ok(true);
            }
        }
        let mut seen = HashSet::new();
        if self.search(&self.lookup().await?, hash, &mut seen).await?.is_some() {
            return Ok(true);
        }
        // An earlier state is noted before its name moves, so they are read the other way.
        for state in self.earlier_states().await? {
            if seen.contains(&state.hash) && self.objects.record(state.hash).await?.is_some() {
                self.remember(hash, state.hash, Witness::Earlier(state)).await?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) async fn kept_in(&self, page: Vec<Listing>) -> Result<Vec<Listing>, Error> {
        if page.iter().all(|listing| listing.is_added) {
            return Ok(page);
        }
        let lookup = &self.lookup().await?;
        let folders = &Mutex::new(Vec::new());
        let kept_folders = move || folders.lock().unwrap_or_else(PoisonError::into_inner);
        let if_kept = |listing: Listing| async move {
            let hash = listing.hash;
            if listing.is_added || kept_folders().iter().any(|members| lists(members, hash)) {
                return Ok::<_, Error>(Some(listing));
            }
            let Some(root) = self.search(lookup, hash, &mut HashSet::new()).await? else {
                return Ok(None);
            };
            kept_folders().extend(self.known.directories.get(&root));
            Ok(Some(listing))
        };
        let kept = stream::iter(page).map(if_kept).buffered(AT_ONCE);
        kept.try_filter_map(|listing| ready(Ok(listing))).try_collect().await
    }

    /// A blob that has a name, or a directory above it that has a name or a hold. The caller has
    /// looked for the blob's own holds. `seen` gets the blobs that were looked at.
    async fn search(
        &self,
        lookup: &Lookup,
        hash: Hash,
        seen: &mut HashSet<Hash>,
    ) -> Result<Option<Hash>, Error> {
        seen.insert(hash);
        let mut pending = VecDeque::from([hash]);
        while let Some(root) = pending.pop_front() {
            if root != hash
                && let Some(key) = self.served_hold(root).await?
            {
                return self.remember(hash, root, Witness::Hold(key)).await.map(|()| Some(root));
            }
            let above = self.above(lookup, root).await?;
            if let Some(key) = above.name {
                let witness = Witness::Name(key, root);
                return self.remember(hash, root, witness).await.map(|()| Some(root));
            }
            pending.extend(above.directories.into_iter().filter(|it| seen.insert(*it)));
        }
        Ok(None)
    }

    /// Notes that `witness` keeps `root`, and so `hash` and all else that `root` lists.
    async fn remember(&self, hash: Hash, root: Hash, witness: Witness) -> Result<(), Error> {
        if root != hash {
            self.members_of(root).await?;
            self.known.witnesses.insert(root, witness.clone());
        }
        self.known.witnesses.insert(hash, witness);
        Ok(())
    }

    pub(super) async fn members_of(&self, directory: Hash) -> Result<Members, Error> {
        let read = async {
            let members = self.objects.get_hashes(&self.objects.key(DIRECTORIES, directory)).await;
            let mut members = Vec::from_iter(members?.into_iter().map(<[u8; 32]>::from));
            members.sort_unstable();
            Ok::<_, Error>(Members::from(members))
        };
        let guard = match self.known.directories.get_value_or_guard_async(&directory).await {
            Ok(members) => return Ok(members),
            Err(guard) => guard,
        };
        let members = read.await?;
        // One that has just been deleted reads as empty, and may come back.
        if !members.is_empty() {
            let _ = guard.insert(members.clone());
        }
        Ok(members)
    }

    pub(super) async fn put_earlier_state(
        &self,
        feed: &str,
        hash: Hash,
        until: u64,
    ) -> Result<(), Error> {
        let name = format!("{until:012}.{hash}.{}", in_hex(feed));
        self.patient.put(&self.objects.key(EARLIER, name), Bytes::new()).await
    }

    /// Deletes the notes that have expired, and all those of `feed`.
    pub(super) async fn delete_earlier_states(&self, feed: Option<&FeedName>) -> Result<(), Error> {
        let ending = feed.map(|feed| format!(".{}", in_hex(feed.as_str())));
        let is_done = |state: &EarlierState| {
            state.until <= seconds_now()
                || ending.as_ref().is_some_and(|ending| state.key.as_ref().ends_with(ending))
        };
        let states = self.earlier_states_from(0).await?.into_iter();
        self.objects.delete(states.filter(is_done).map(|state| state.key).collect()).await
    }

    /// What is still readable as an earlier state.
    pub(super) async fn earlier_hashes(&self) -> Result<Vec<Hash>, Error> {
        Ok(self.earlier_states().await?.into_iter().map(|state| state.hash).collect())
    }

    async fn earlier_states(&self) -> Result<Vec<EarlierState>, Error> {
        self.earlier_states_from(seconds_now() + 1).await
    }

    async fn earlier_states_from(&self, until: u64) -> Result<Vec<EarlierState>, Error> {
        let read = |key: Path| {
            let mut parts = key.filename()?.split('.');
            let until = parts.next()?.parse().ok()?;
            let hash = Hash::from_hex(parts.next()?).ok()?;
            Some(EarlierState { key, hash, until })
        };
        let after = self.objects.key(EARLIER, format_args!("{until:012}"));
        let objects = self.objects.list_under(&self.objects.folder(EARLIER), Some(&after));
        objects.try_filter_map(|object| ready(Ok(read(object.location)))).try_collect().await
    }
}

fn in_hex(feed: &str) -> String {
    HEXLOWER.encode(feed.as_bytes())
}

pub(super) fn lists(members: &Members, hash: Hash) -> bool {
    members.binary_search(hash.as_bytes()).is_ok()
}
