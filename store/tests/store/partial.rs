//! Partial blobs, and the cache with its quota.

use crate::cases::{GROUP, Site, directory, pieces, slice};
use baostream_encoding::{Encoding, Params};
use baostream_harness::{data, hash};
use baostream_store::{Cache, Error, GroupSize, Held, Kept, Ranges, Source, Store, Uploads};
use std::ops::Range;

async fn import(store: &Store, blob: &[u8], range: Range<u64>, group: GroupSize) -> Held {
    let ranges = Ranges::from(range);
    store.import(hash(blob), &ranges, group, &slice(blob, &ranges, group)[..]).await.unwrap()
}

async fn cache(store: &Store, blob: &[u8], range: Range<u64>) {
    Cache::put(store, hash(blob), pieces(blob, range)).await.unwrap();
}

async fn with_quota(site: &Site, bytes: u64) -> Store {
    site.builder().quota(bytes).open(site.location()).await.unwrap()
}

#[tokio::test]
async fn slices_in_any_order_survive_restarts_and_become_the_blob() {
    for (seed, group) in
        [GroupSize::BAO, GroupSize::DEFAULT, GroupSize::MAX].into_iter().enumerate()
    {
        let (site, blob) = (Site::on_disk(), data(37 * GROUP as usize + 5));
        let (hash, len) = (hash(&blob), blob.len() as u64);
        let mut starts = Vec::from_iter((0..len).step_by(4 * GROUP as usize));
        fastrand::Rng::with_seed(seed as u64).shuffle(&mut starts);
        let mut expected = Ranges::new();
        for start in starts {
            let store = site.open().await;
            assert!(matches!(store.open(hash).await, Err(Error::NotFound(_))));
            assert!(store.list(None, 9).await.unwrap().is_empty());
            let end = len.min(start + 4 * GROUP);
            assert!(matches!(store.read(hash, start..end).await, Err(Error::NotFound(_))));
            let held = import(&store, &blob, start..end, group).await;
            expected.insert(start..end);
            assert_eq!((&held.ranges, held.len.is_some()), (&expected, expected.contains(len - 1)));
            assert!(store.gc().await.unwrap().blobs.is_empty());
            for run in expected.iter() {
                assert!(
                    store.read(hash, run.clone()).await.unwrap()
                        == blob[run.start as usize..run.end as usize]
                );
            }
        }
        assert_eq!(site.open().await.open(hash).await.unwrap().verified_len().get(), len);
        assert_eq!(site.contents(), [format!("{hash}"), format!("{hash}.obao")]);
        assert!(site.stored(&format!("blobs/{hash}.obao")) == Params::default().outboard(&blob).0);
    }
}

#[tokio::test]
async fn only_whole_verified_groups_are_kept() {
    let (site, blob) = (Site::on_disk(), data(10 * GROUP as usize));
    let (store, all) = (site.open().await, Ranges::all());
    assert_eq!(import(&store, &blob, 5..9, GroupSize::BAO).await, Held::default());
    assert_eq!(
        import(&store, &blob, 2000..2 * GROUP + 9, GroupSize::BAO).await.ranges,
        (GROUP..2 * GROUP).into()
    );

    let mut forged = slice(&blob, &all, GroupSize::DEFAULT);
    forged[7 * GROUP as usize / 2] ^= 1;
    for bad in [&forged[..], &forged[..3 * GROUP as usize + 2000], &[]] {
        assert!(matches!(
            store.import(hash(&blob), &all, GroupSize::DEFAULT, bad).await,
            Err(Error::Slice(_))
        ));
        assert_eq!(store.held(hash(&blob)).await.unwrap().ranges, (0..3 * GROUP).into());
    }
    let foreign = Cache::put(&store, hash(b"other"), pieces(&blob, 0..GROUP)).await;
    assert!(matches!(foreign, Err(Error::Slice(_))));
    assert_eq!(store.entries(None, 9).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_false_length_sizes_nothing_and_spoils_nothing() {
    let blob = data(27 * GROUP as usize + 5);
    let (hash, len) = (hash(&blob), blob.len() as u64);
    // Each of these groups verifies under its false claim.
    let lies = [
        (2, 17 * GROUP),
        (17, 32 * GROUP),
        (9, 16 * GROUP + 1),
        (25, 28 * GROUP),
        (20, 24 * GROUP + 1),
    ];
    for seed in 0..6 {
        let (site, mut lies) = (Site::on_disk(), lies);
        let store = site.open().await;
        fastrand::Rng::with_seed(seed).shuffle(&mut lies);
        let mut rightmost = 0;
        for (group, claim) in lies {
            let ranges = Ranges::from(group * GROUP..(group + 1) * GROUP);
            let mut lie = slice(&blob, &ranges, GroupSize::DEFAULT);
            lie[..8].copy_from_slice(&claim.to_le_bytes());
            let held = store.import(hash, &ranges, GroupSize::DEFAULT, &lie[..]).await.unwrap();
            rightmost = rightmost.max((group + 1) * GROUP);
            assert_eq!(
                (held.len, site.stored(&format!("blobs/{hash}")).len() as u64),
                (None, rightmost)
            );
            assert_eq!(store.verify(hash).await.unwrap(), Ranges::new());
        }
        for gap in store.held(hash).await.unwrap().ranges.gaps(0..len).iter().rev() {
            import(&store, &blob, gap, GroupSize::DEFAULT).await;
        }
        assert!(store.get(hash).await.unwrap() == blob);
        assert_eq!(store.verify(hash).await.unwrap(), Ranges::new());
    }
}

#[tokio::test]
async fn the_cache_gives_back_pieces_of_any_group_size() {
    let site = Site::on_disk();
    let store = site.open().await;
    for (blob, group) in [
        (data(0), GroupSize::DEFAULT),
        (data(50_000), GroupSize::BAO),
        (data(200_000), GroupSize::MAX),
    ] {
        let params = Params::new(group);
        let encoding = Encoding::combined(params, params.encode(&blob).0).unwrap();
        assert!(Cache::get(&store, hash(&blob), 0..1).await.unwrap().is_none());
        Cache::put(&store, hash(&blob), vec![encoding.piece(0..u64::MAX).unwrap()]).await.unwrap();
        let piece = Cache::get(&store, hash(&blob), 0..u64::MAX).await.unwrap().unwrap();
        assert!(piece.verify(hash(&blob)).unwrap() == blob);
        assert_eq!(store.stat(hash(&blob)).await.unwrap().kept, Some(Kept::Cached));
    }
    assert_eq!(site.contents().len(), 2, "small blobs move into the catalogue");
}

#[tokio::test]
async fn the_least_recently_used_are_evicted_and_kept_blobs_never() {
    let (site, blobs) = (Site::on_disk(), [0, 1, 2, 3, 4, 5].map(|extra| data(100_000 + extra)));
    let store = with_quota(&site, 350_000).await;
    let present = async || {
        let entries = store.entries(None, 9).await.unwrap();
        Vec::from_iter(
            (0..6).filter(|&index| entries.iter().any(|entry| entry.hash == hash(&blobs[index]))),
        )
    };
    for blob in &blobs[..3] {
        cache(&store, blob, 0..u64::MAX).await;
    }
    // A use counts whichever process makes it.
    site.open().await.get(hash(&blobs[0])).await.unwrap();
    cache(&store, &blobs[3], 0..u64::MAX).await;
    assert_eq!(present().await, [0, 2, 3]);
    Cache::get(&store, hash(&blobs[2]), 0..1).await.unwrap().unwrap();
    cache(&store, &blobs[4], 0..u64::MAX).await;
    assert_eq!(present().await, [2, 3, 4]);

    store.keep(hash(&blobs[2])).await.unwrap();
    store.put(directory(&[("member", &blobs[3])])).await.unwrap();
    cache(&store, &blobs[5], 0..u64::MAX).await;
    assert!(site.open().await.gc().await.unwrap().blobs.is_empty());
    assert_eq!(with_quota(&site, 0).await.gc().await.unwrap().blobs.len(), 2);
    assert_eq!(present().await, [2, 3]);
    assert_eq!(site.contents().len(), 4);
}

#[tokio::test]
async fn a_quota_of_less_than_a_segment_is_kept_too() {
    let (site, blob, quota) = (Site::on_disk(), data(100 * GROUP as usize), 20 * GROUP);
    let store = with_quota(&site, quota).await;
    for start in (0..96 * GROUP).step_by(8 * GROUP as usize) {
        cache(&store, &blob, start..start + 8 * GROUP).await;
        let path = std::path::Path::new(&site.location()).join(format!("blobs/{}", hash(&blob)));
        let file = std::fs::read(path).unwrap_or_default();
        let written =
            file.chunks(GROUP as usize).filter(|group| group.iter().any(|byte| *byte != 0));
        assert!(written.count() as u64 * GROUP <= quota);
    }
    cache(&store, &blob, 0..u64::MAX).await;
    assert!(store.held(hash(&blob)).await.unwrap().ranges.bytes() <= quota);
}

#[tokio::test]
async fn rot_in_the_cache_is_a_miss_and_in_a_partial_blob_a_gap() {
    let (site, blob) = (Site::on_disk(), data(10 * GROUP as usize));
    let (store, file) = (site.open().await, format!("blobs/{}", hash(&blob)));
    for (end, is_lost) in [(4 * GROUP, false), (u64::MAX, false), (4 * GROUP, true)] {
        cache(&store, &blob, 0..end).await;
        if is_lost {
            site.tamper(&file, None)
        } else {
            site.flip(&file, 5)
        }
        assert!(Cache::get(&store, hash(&blob), 0..9).await.unwrap().is_none());
        assert!(!store.held(hash(&blob)).await.unwrap().ranges.contains(0));
        store.with_cache_shrunk_to(0).gc().await.unwrap();
    }
    import(&store, &blob, 0..4 * GROUP, GroupSize::DEFAULT).await;
    site.flip(&file, 5);
    assert_eq!(store.verify(hash(&blob)).await.unwrap(), (0..GROUP).into());
    assert_eq!(store.held(hash(&blob)).await.unwrap().ranges, (GROUP..4 * GROUP).into());
}

#[tokio::test]
async fn importing_a_whole_blob_again_repairs_it() {
    for blob in [data(10 * GROUP as usize), data(70_000)] {
        let site = Site::on_disk();
        let store = site.open().await;
        site.flip(&format!("blobs/{}", store.put(blob.clone()).await.unwrap()), GROUP);
        import(&store, &blob, GROUP..2 * GROUP, GroupSize::DEFAULT).await;
        assert!(store.get(hash(&blob)).await.unwrap() == blob);
    }
}

const MIB: u64 = 1 << 20;

#[tokio::test]
#[cfg(target_os = "linux")]
async fn the_least_recently_used_ranges_go_first_and_free_their_room() {
    use std::os::unix::fs::MetadataExt;
    let site = Site::on_disk();
    let blob = data(10 * MIB as usize);
    let store = with_quota(&site, 4 * MIB).await;
    cache(&store, &blob, 9 * MIB..10 * MIB).await;
    for start in (0..9 * MIB).step_by(MIB as usize) {
        cache(&store, &blob, start..start + MIB).await;
        assert!(Cache::get(&store, hash(&blob), 0..1).await.unwrap().is_some());
    }
    let held = store.held(hash(&blob)).await.unwrap();
    assert_eq!(held.ranges, Ranges::from_iter([0..MIB, 7 * MIB..10 * MIB]));
    assert_eq!(held.len.unwrap().get(), 10 * MIB);
    let file = std::path::Path::new(&site.location()).join(format!("blobs/{}", hash(&blob)));
    assert!(file.metadata().unwrap().blocks() * 512 < 5 * MIB);
    for range in held.ranges.iter() {
        let bytes = store.read(hash(&blob), range.clone()).await.unwrap();
        assert!(bytes == blob[range.start as usize..range.end as usize]);
    }
}

#[tokio::test]
async fn the_store_remembers_its_quota_and_shrinking_does_not_change_it() {
    let site = Site::on_disk();
    assert_eq!(site.open().await.stats().await.unwrap().quota, 10 << 30);
    cache(&with_quota(&site, 50 << 30).await, &data(100_000), 0..u64::MAX).await;
    let store = site.open().await;
    assert_eq!(store.with_cache_shrunk_to(0).gc().await.unwrap().bytes, 100_000);
    let stats = store.stats().await.unwrap();
    assert_eq!((stats.bytes, stats.quota), (0, 50 << 30));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_counts_as_held_is_right_however_writers_evict_each_others_ranges() {
    let site = Site::on_disk();
    let blob = std::sync::Arc::new(data(6 * MIB as usize));
    let mut writers = Vec::new();
    for seed in 0..4 {
        let store = with_quota(&site, 2 * MIB).await;
        let parts = (0..24).map(|part| part * MIB / 4..(part + 1) * MIB / 4);
        let all = Vec::from_iter(parts.flat_map(|range| pieces(&blob, range)));
        let hash = hash(&blob);
        writers.push(tokio::spawn(async move {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..60 {
                let piece = random.choice(&all).unwrap().clone();
                Cache::put(&store, hash, vec![piece]).await.unwrap();
            }
        }));
    }
    for writer in writers {
        writer.await.unwrap();
    }
    let store = site.open().await;
    assert!(store.verify(hash(&blob)).await.unwrap().is_empty());
    assert!((1..=2 * MIB).contains(&store.stats().await.unwrap().bytes));
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_range_is_claimed_by_one_at_a_time() {
    let site = Site::on_disk();
    let [one, other] = [site.open().await, site.open().await];
    let mut first = one.claim(hash(b"a")).unwrap();
    let mut second = other.claim(hash(b"a")).unwrap();
    assert!(first.set(&Ranges::from_iter([GROUP..2 * GROUP, 4 * GROUP..5 * GROUP])).is_empty());
    assert!(other.claim(hash(b"b")).unwrap().set(&Ranges::all()).is_empty());
    assert_eq!(second.set(&(0..3 * GROUP).into()), (GROUP..2 * GROUP).into());
    assert_eq!(
        first.of_others(&Ranges::all()),
        Ranges::from_iter([0..GROUP, 2 * GROUP..3 * GROUP])
    );
    drop(first);
    assert!(second.set(&Ranges::all()).is_empty());
}
