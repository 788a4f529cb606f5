//! Random calls on a store, held against a model of the rules of lifetime.

use crate::cases::{GROUP, Site, directory, pieces, slice};
use baostream_harness::{data, hash};
use baostream_store::{Cache, Error, GroupSize, Hash, Kept, Ranges, Source, Store, Uploads};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use std::collections::BTreeMap;
use std::{ops::Range, sync::LazyLock};

/// Four files, a directory, and a directory with that one in it.
static BLOBS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let mut blobs = Vec::from([0, 10, 40_000, 70_000].map(data));
    for members in &MEMBERS[4..] {
        blobs.push(directory(&[("a", &blobs[members[0]]), ("b", &blobs[members[1]])]));
    }
    blobs
});
const MEMBERS: [&[usize]; 6] = [&[], &[], &[], &[], &[1, 3], &[2, 4]];

#[derive(Debug, Clone)]
enum Call {
    Put(usize),
    AddInPlace(usize),
    Import(usize, Range<u64>),
    Cache(usize, Range<u64>),
    Keep(usize),
    Remove(usize),
    SetName(&'static str, usize),
    RemoveName(&'static str),
    Gc { empty_the_cache: bool },
    Reopen,
}

fn call() -> impl Strategy<Value = Call> {
    let (blob, name) = (|| 0..BLOBS.len(), || prop_oneof![Just("x"), Just("y")]);
    let groups =
        || (0..5u64, 1..6u64).prop_map(|(start, count)| start * GROUP..(start + count) * GROUP);
    prop_oneof![
        2 => blob().prop_map(Call::Put),
        1 => blob().prop_map(Call::AddInPlace),
        2 => (blob(), groups()).prop_map(|(blob, range)| Call::Import(blob, range)),
        4 => (blob(), groups()).prop_map(|(blob, range)| Call::Cache(blob, range)),
        1 => blob().prop_map(Call::Keep),
        4 => blob().prop_map(Call::Remove),
        2 => (name(), blob()).prop_map(|(name, blob)| Call::SetName(name, blob)),
        1 => name().prop_map(Call::RemoveName),
        2 => any::<bool>().prop_map(|empty_the_cache| Call::Gc { empty_the_cache }),
        1 => Just(Call::Reopen),
    ]
}

#[derive(Default)]
struct State {
    held: Ranges,
    added: bool,
    cached: bool,
    in_place: bool,
}

#[derive(Default)]
struct Model {
    blobs: BTreeMap<usize, State>,
    names: BTreeMap<&'static str, usize>,
}

fn len(blob: usize) -> u64 {
    BLOBS[blob].len() as u64
}

fn hash_of(blob: usize) -> Hash {
    hash(&BLOBS[blob])
}

impl Model {
    fn is_whole(&self, blob: usize) -> bool {
        self.blobs.get(&blob).is_some_and(|state| state.held.bytes() == len(blob))
    }

    fn kept(&self, blob: usize) -> Option<Kept> {
        let lists_it =
            |(other, state): (&usize, &State)| !state.cached && MEMBERS[*other].contains(&blob);
        let reasons = [
            (self.blobs[&blob].added, Kept::Added),
            (self.names.values().any(|named| *named == blob), Kept::Named),
            (self.blobs.iter().any(lists_it), Kept::Member),
            (self.blobs[&blob].cached, Kept::Cached),
        ];
        reasons.into_iter().find_map(|(holds, kept)| holds.then_some(kept))
    }

    /// Whether readers from outside get it.
    fn is_served(&self, blob: usize) -> bool {
        let is_listed = self.blobs.iter().any(|(other, state)| {
            !state.cached && MEMBERS[*other].contains(&blob) && self.is_served(*other)
        });
        is_listed || self.kept(blob).is_some_and(|kept| kept != Kept::Member)
    }

    /// A slice at or past the end has the final chunk, which may be a whole group.
    fn store(&mut self, blob: usize, range: Range<u64>, add: bool) {
        let start = if len(blob) <= 1024 { 0 } else { range.start };
        if start < len(blob).max(1) {
            let state =
                self.blobs.entry(blob).or_insert(State { cached: true, ..State::default() });
            state.held.insert(start..range.end.min(len(blob)));
            state.added |= add;
        }
    }

    /// What something else keeps leaves the cache, and then keeps its own members.
    fn settle(&mut self) {
        for blob in Vec::from_iter(self.blobs.keys().rev().copied()) {
            let cached = self.kept(blob) == Some(Kept::Cached);
            self.blobs.get_mut(&blob).unwrap().cached = cached;
        }
    }

    fn collect(&mut self, empty_the_cache: bool) -> Vec<Hash> {
        let mut deleted = Vec::new();
        for blob in Vec::from_iter(self.blobs.keys().rev().copied()) {
            if self.kept(blob).is_none_or(|kept| kept == Kept::Cached && empty_the_cache) {
                self.blobs.remove(&blob);
                deleted.push(hash_of(blob));
            }
        }
        deleted.sort_by_key(|hash| *hash.as_bytes());
        deleted
    }

    async fn apply(&mut self, call: Call, store: &mut Store, site: &Site) {
        match call {
            Call::Put(blob) => {
                store.put(&BLOBS[blob][..]).await.unwrap();
                self.store(blob, 0..u64::MAX, true);
                self.blobs.get_mut(&blob).unwrap().in_place = false;
            }
            Call::AddInPlace(blob) => {
                store.add_in_place(site.write(&blob.to_string(), &BLOBS[blob])).await.unwrap();
                let is_new = !self.is_whole(blob);
                self.store(blob, 0..u64::MAX, true);
                self.blobs.get_mut(&blob).unwrap().in_place |= is_new;
            }
            Call::Import(blob, range) => {
                let (ranges, group) = (range.clone().into(), GroupSize::BAO);
                store
                    .import(hash_of(blob), &ranges, group, &slice(&BLOBS[blob], &ranges, group)[..])
                    .await
                    .unwrap();
                self.store(blob, range, true);
            }
            Call::Cache(blob, range) => {
                Cache::put(store, hash_of(blob), pieces(&BLOBS[blob], range.clone()))
                    .await
                    .unwrap();
                let is_stored =
                    !pieces(&BLOBS[blob], range.clone()).is_empty() && !self.is_whole(blob);
                self.store(blob, range, false);
                if is_stored && self.kept(blob).is_none() {
                    self.blobs.get_mut(&blob).unwrap().cached = true;
                }
            }
            Call::Keep(blob) => {
                let has_copy = self.is_whole(blob) && !self.blobs[&blob].in_place;
                assert_eq!(store.keep(hash_of(blob)).await.is_ok(), has_copy);
                if has_copy {
                    self.store(blob, 0..u64::MAX, true);
                }
            }
            Call::Remove(blob) => {
                let result = store.remove(hash_of(blob)).await;
                let Some(state) = self.blobs.get_mut(&blob) else {
                    return assert!(matches!(result, Err(Error::NotFound(_))));
                };
                (state.added, state.cached) = (false, false);
                assert_eq!(result.unwrap(), self.kept(blob));
                if self.kept(blob).is_none() {
                    self.blobs.remove(&blob);
                }
            }
            Call::SetName(name, blob) => {
                assert_eq!(store.set_name(name, hash_of(blob)).await.is_ok(), self.is_whole(blob));
                self.names.extend(self.is_whole(blob).then_some((name, blob)));
            }
            Call::RemoveName(name) => {
                assert_eq!(store.remove_name(name).await.ok(), self.names.remove(name).map(hash_of))
            }
            Call::Gc { empty_the_cache } => {
                let most = if empty_the_cache { 0 } else { u64::MAX };
                let other = site.open().await.with_cache_shrunk_to(most);
                let planned = other.gc_dry_run().await.unwrap();
                assert_eq!(other.gc().await.unwrap(), planned);
                assert_eq!(planned.blobs, self.collect(empty_the_cache));
            }
            Call::Reopen => *store = site.open().await,
        }
    }

    async fn check(&self, store: &Store) {
        assert_eq!(store.entries(None, 99).await.unwrap().len(), self.blobs.len());
        let names = Vec::from_iter(
            self.names.iter().map(|(name, blob)| (name.to_string(), hash_of(*blob))),
        );
        assert_eq!(store.names().await.unwrap(), names);
        for (blob, bytes) in BLOBS.iter().enumerate() {
            let hash = hash_of(blob);
            assert_eq!(store.blob(hash).await.is_ok(), self.is_whole(blob), "blob {blob}");
            let Some(state) = self.blobs.get(&blob) else { continue };
            if self.is_whole(blob) {
                assert_eq!(
                    Source::open(store, hash).await.is_ok(),
                    self.is_served(blob),
                    "blob {blob}"
                );
            }
            let entry = store.stat(hash).await.unwrap();
            assert_eq!(
                (&entry.held.ranges, entry.kept),
                (&state.held, self.kept(blob)),
                "blob {blob}"
            );
            for run in state.held.iter() {
                assert!(
                    store.read(hash, run.clone()).await.unwrap()
                        == bytes[run.start as usize..run.end as usize]
                );
            }
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_store_on_disk_follows_the_model(calls in prop::collection::vec(call(), 1..40)) {
        follow_the_model(Site::on_disk(), calls);
    }

    #[test]
    fn a_store_in_a_bucket_follows_the_model(mut calls in prop::collection::vec(call(), 1..60)) {
        // A bucket holds only whole blobs of its own.
        calls.retain(|call| !matches!(call, Call::AddInPlace(_) | Call::Import(..) | Call::Cache(..)));
        follow_the_model(Site::in_memory(), calls);
    }
}

fn follow_the_model(site: Site, calls: Vec<Call>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let mut model = Model::default();
        let mut store = site.open().await;
        for call in calls {
            model.apply(call, &mut store, &site).await;
            model.settle();
            model.check(&store).await;
        }
        for name in model.names.keys() {
            store.remove_name(name).await.unwrap();
        }
        for blob in model.blobs.keys().rev() {
            assert_eq!(store.remove(hash_of(*blob)).await.unwrap(), None);
        }
        assert_eq!(site.contents(), [""; 0]);
    });
}
