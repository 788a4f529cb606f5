//! Tells the blobs that something keeps from those that only wait for `gc`.
//!
//! Finding what keeps a member takes reading every name and directory. So what was found is
//! remembered as a witness, and a later read only asks whether that one object is still there.
//! Nothing is believed from memory but a directory's members, which never change.

use super::Bucket;
use super::objects::{AT_ONCE, DIRECTORIES, EARLIER, RECORDS};
use crate::store::feeds::seconds_now;
use crate::store::lifetime;
use crate::{Error, Listing};
use baostream_encoding::Hash;
use baostream_protocol::FeedName;
use bytes::Bytes;
use data_encoding::HEXLOWER;
use futures_util::future::try_join;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use object_store::path::Path;
use quick_cache::{Weighter, sync::Cache};
use std::collections::{HashMap, HashSet};
use std::{convert::Infallible, future::ready, sync::Arc};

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
type Members = Arc<[[u8; 32]]>;

pub(super) struct Known {
    witnesses: Cache<Hash, Witness>,
    directories: Cache<Hash, Members, ByCount>,
    /// One search at a time, so that the reads of a folder's files share the first one's.
    searching: tokio::sync::Mutex<()>,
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
            searching: tokio::sync::Mutex::new(()),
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
                self.name_at(key.clone()).await?.is_some_and(|(_, hash)| hash == *named)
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

    /// Whether something keeps a blob, or it is part of a feed's earlier state.
    pub(super) async fn is_readable(&self, hash: Hash) -> Result<bool, Error> {
        if let Some(key) = self.any_hold(hash).await? {
            self.known.witnesses.insert(hash, Witness::Hold(key));
            return Ok(true);
        }
        let _turn = self.known.searching.lock().await;
        if self.is_still_kept(hash).await? {
            return Ok(true);
        }
        // A feed notes its earlier state before it moves its name, so they are read the other way.
        let mut roots = self.named().await?;
        for state in self.earlier_states().await? {
            roots.entry(state.hash).or_insert(Witness::Earlier(state));
        }
        Ok(!self.search(vec![hash], roots).await?.is_empty())
    }

    pub(super) async fn kept_in(&self, mut page: Vec<Listing>) -> Result<Vec<Listing>, Error> {
        let others = Vec::from_iter(page.iter().filter(|it| !it.is_added).map(|it| it.hash));
        if !others.is_empty() {
            let kept = self.search(others, self.named().await?).await?;
            page.retain(|listing| listing.is_added || kept.contains(&listing.hash));
        }
        Ok(page)
    }

    /// Those of `hashes` that are among `roots`, or under one or under a directory with a hold.
    async fn search(
        &self,
        hashes: Vec<Hash>,
        mut roots: HashMap<Hash, Witness>,
    ) -> Result<HashSet<Hash>, Error> {
        let mut directories = Vec::new();
        if !hashes.iter().all(|hash| roots.contains_key(hash)) {
            directories = self.directories().await?;
        }
        let mut kept = HashSet::new();
        let mut asked = HashSet::new();
        for hash in hashes {
            let line = with_directories_above(hash, &directories);
            if !line.iter().any(|hash| roots.contains_key(hash)) {
                let unasked =
                    Vec::from_iter(line[1..].iter().copied().filter(|it| !asked.contains(it)));
                let ask = |hash| async move { Ok::<_, Error>((hash, self.any_hold(hash).await?)) };
                let mut answers = stream::iter(unasked).map(ask).buffer_unordered(AT_ONCE);
                while let Some((directory, hold)) = answers.try_next().await? {
                    asked.insert(directory);
                    if let Some(key) = hold {
                        roots.insert(directory, Witness::Hold(key));
                        break;
                    }
                }
            }
            if let Some((root, witness)) = line.iter().find_map(|it| roots.get_key_value(it)) {
                self.known.witnesses.insert(*root, witness.clone());
                self.known.witnesses.insert(hash, witness.clone());
                kept.insert(hash);
            }
        }
        Ok(kept)
    }

    async fn named(&self) -> Result<HashMap<Hash, Witness>, Error> {
        let witness =
            |(name, hash): (String, Hash)| (hash, Witness::Name(self.name_key(&name), hash));
        Ok(self.all_names().await?.into_iter().map(witness).collect())
    }

    async fn directories(&self) -> Result<Vec<(Hash, Members)>, Error> {
        let read = |(hash, _)| async move {
            if let Some(members) = self.known.directories.get(&hash) {
                return Ok((hash, members));
            }
            let members = self.objects.get_hashes(&self.objects.key(DIRECTORIES, hash)).await?;
            let mut members = Vec::from_iter(members.into_iter().map(<[u8; 32]>::from));
            members.sort_unstable();
            let members = Members::from(members);
            // One that has just been deleted reads as empty, and may come back.
            if !members.is_empty() {
                self.known.directories.insert(hash, members.clone());
            }
            Ok((hash, members))
        };
        self.objects
            .hashes(DIRECTORIES, None)
            .map_ok(read)
            .try_buffered(AT_ONCE)
            .try_collect()
            .await
    }

    pub(super) async fn put_earlier_state(
        &self,
        feed: &FeedName,
        hash: Hash,
        until: u64,
    ) -> Result<(), Error> {
        let name = format!("{until:012}.{hash}.{}", in_hex(feed));
        self.patient.put(&self.objects.key(EARLIER, name), Bytes::new()).await
    }

    /// Deletes the notes that have expired, and all those of `feed`.
    pub(super) async fn delete_earlier_states(&self, feed: Option<&FeedName>) -> Result<(), Error> {
        let ending = feed.map(|feed| format!(".{}", in_hex(feed)));
        let is_done = |state: &EarlierState| {
            state.until <= seconds_now()
                || ending.as_ref().is_some_and(|ending| state.key.as_ref().ends_with(ending))
        };
        let states = self.earlier_states_from(0).await?.into_iter();
        self.objects.delete(states.filter(is_done).map(|state| state.key).collect()).await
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

fn in_hex(feed: &FeedName) -> String {
    HEXLOWER.encode(feed.as_str().as_bytes())
}

fn lists(members: &Members, hash: Hash) -> bool {
    members.binary_search(hash.as_bytes()).is_ok()
}

/// A blob, and then the directories that list it, at any depth.
fn with_directories_above(hash: Hash, directories: &[(Hash, Members)]) -> Vec<Hash> {
    let listing = |member| {
        let above = directories.iter().filter(|(_, members)| lists(members, member));
        Ok::<_, Infallible>(above.map(|(directory, _)| *directory).collect())
    };
    let mut line = Vec::new();
    let Ok(_) = lifetime::is_within(hash, listing, |hash| {
        line.push(hash);
        Ok(false)
    });
    line
}
