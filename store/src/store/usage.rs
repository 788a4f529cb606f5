//! Says what takes a store's space.

use super::{Entry, Kept, Store, lifetime};
use crate::Error;
use baostream_encoding::Hash;
use std::collections::{HashMap, HashSet};

/// What takes a store's space, in the bytes of data and packs that it holds itself.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Each name, and each added blob that has none. Those that would free most come first.
    pub holders: Vec<Holder>,
    /// What they keep together, with each blob counted once.
    pub kept_bytes: u64,
    /// What only the cache keeps.
    pub cached_bytes: u64,
    /// What nothing keeps, which [`Store::gc`] deletes.
    pub unkept_bytes: u64,
    /// What has arrived of resumable uploads that can still be finished.
    pub unfinished_bytes: u64,
    /// The growing files of feeds.
    pub growing_bytes: u64,
}

/// A name, or an added blob with none.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The name.
    pub name: Option<String>,
    /// Its blob.
    pub entry: Entry,
    /// The bytes of that blob, and of a directory's members.
    pub held_bytes: u64,
    /// Those of them that [`Store::remove_named`], or with no name [`Store::remove`], and then
    /// [`Store::gc`] would free.
    pub freeable_bytes: u64,
}

/// The blobs, and which of them keep which.
struct Graph {
    entries: HashMap<Hash, Entry>,
    members: HashMap<Hash, HashSet<Hash>>,
}

impl Store {
    /// What each name and upload holds, and what removing it would free. This reads every
    /// blob's record and every directory.
    pub async fn usage(&self) -> Result<Usage, Error> {
        let graph = self.graph().await?;
        let names = self.names().await?;
        let named: HashSet<Hash> = names.iter().map(|(_, hash)| *hash).collect();
        let is_unnamed = |it: &&Entry| !it.holds.is_empty() && !named.contains(&it.hash);
        let unnamed = graph.entries.values().filter(is_unnamed).map(|entry| (None, entry));
        let with_entry = |(name, hash)| Some((Some(name), graph.entries.get(&hash)?));
        let roots = Vec::from_iter(names.into_iter().filter_map(with_entry).chain(unnamed));

        // How many things keep each blob. A name and the hold that was made with it count as one,
        // and any other hold on a named blob counts apart.
        let kept = graph.reach(roots.iter().map(|(_, entry)| entry.hash));
        let mut keepers = HashMap::new();
        for (name, entry) in &roots {
            let is_held_apart = |name: &String| entry.holds.iter().any(|it| !it.goes_with(name));
            let count = if name.as_ref().is_some_and(is_held_apart) { 2 } else { 1 };
            *keepers.entry(entry.hash).or_default() += count;
        }
        for hash in kept.iter().flat_map(|hash| graph.members_of(*hash)) {
            *keepers.entry(hash).or_default() += 1;
        }

        let mut usage = Usage { kept_bytes: graph.size_of(&kept), ..Usage::default() };
        for (name, entry) in roots {
            let held_bytes = graph.size_of(&graph.reach([entry.hash]));
            let freeable_bytes = graph.size_of(&graph.freed_by(entry.hash, &keepers));
            usage.holders.push(Holder { name, entry: entry.clone(), held_bytes, freeable_bytes });
        }
        usage.holders.sort_by_key(|it| {
            (
                std::cmp::Reverse((it.freeable_bytes, it.held_bytes)),
                it.name.clone(),
                *it.entry.hash.as_bytes(),
            )
        });
        for entry in graph.entries.values().filter(|entry| !kept.contains(&entry.hash)) {
            match entry.kept {
                Some(Kept::Cached) => usage.cached_bytes += size(entry),
                _ => usage.unkept_bytes += size(entry),
            }
        }
        let uploads = self.backend.clone().sweep_uploads(true).await?;
        let runs = self.sweep_runs(true).await?;
        Ok(Usage {
            unkept_bytes: usage.unkept_bytes + uploads.expired + runs.abandoned,
            growing_bytes: runs.growing,
            unfinished_bytes: uploads.waiting,
            ..usage
        })
    }

    async fn graph(&self) -> Result<Graph, Error> {
        let mut entries = HashMap::new();
        let mut members = HashMap::new();
        let mut after = None;
        loop {
            let page = self.entries(after, 10_000).await?;
            let Some(last) = page.last() else { return Ok(Graph { entries, members }) };
            after = Some(last.hash);
            for hash in page.iter().filter(|entry| entry.is_directory).map(|entry| entry.hash) {
                match async { self.blob(hash).await?.directory().await }.await {
                    Ok(it) => {
                        _ = members.insert(hash, it.members().iter().map(|it| it.hash).collect())
                    }
                    // It has just been removed.
                    Err(Error::NotFound(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            entries.extend(page.into_iter().map(|entry| (entry.hash, entry)));
        }
    }
}

impl Graph {
    fn members_of(&self, hash: Hash) -> impl Iterator<Item = Hash> {
        self.members.get(&hash).into_iter().flatten().copied()
    }

    /// These blobs, and all that they keep.
    fn reach(&self, roots: impl IntoIterator<Item = Hash>) -> HashSet<Hash> {
        lifetime::reach(roots, |hash| self.members_of(hash))
    }

    /// The blobs that go when `root` loses one of its keepers.
    fn freed_by(&self, root: Hash, keepers: &HashMap<Hash, usize>) -> HashSet<Hash> {
        let mut freed = HashSet::new();
        let mut left = HashMap::new();
        let mut pending = vec![root];
        while let Some(hash) = pending.pop() {
            let count = left.entry(hash).or_insert(keepers[&hash]);
            *count -= 1;
            if *count == 0 {
                freed.insert(hash);
                pending.extend(self.members_of(hash));
            }
        }
        freed
    }

    /// A member need not be in the store.
    fn size_of(&self, blobs: &HashSet<Hash>) -> u64 {
        blobs.iter().filter_map(|hash| self.entries.get(hash)).map(size).sum()
    }
}

fn size(entry: &Entry) -> u64 {
    let data = if entry.path.is_some() { 0 } else { entry.held.ranges.bytes() };
    data + entry.pack_size.unwrap_or(0)
}
