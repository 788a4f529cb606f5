//! Blobs that a program leaves to the cache.

use crate::cases::Site;
use baostream_harness::{data, hash};
use baostream_store::{Error, Kept};

#[test]
fn the_quota_pushes_out_what_was_least_recently_read_with_its_name() {
    for len in [10_000, 100_000] {
        let site = Site::on_disk();
        let store = site.builder().quota(10 * len as u64).open_blocking(site.location()).unwrap();
        let cache = store.evictable().unwrap();
        let kept = store.put(data(len - 1)).unwrap();
        cache.put(data(len - 1)).unwrap();
        for number in 0..30 {
            let named = cache.with_name(&number.to_string()).unwrap();
            assert_eq!(named.put(data(len + number)).unwrap(), hash(&data(len + number)));
            assert!(cache.get(cache.resolve("0").unwrap()).unwrap() == data(len));
            assert!(store.usage().unwrap().cached_bytes <= 10 * len as u64);
        }
        assert!(matches!(cache.resolve("1"), Err(Error::UnknownName(_))));
        assert!(matches!(cache.get(hash(&data(len + 1))), Err(Error::NotFound(_))));
        assert_eq!(store.stat(cache.resolve("29").unwrap()).unwrap().kept, Some(Kept::Cached));
        assert_eq!(store.stat(kept).unwrap().kept, Some(Kept::Added));
        assert!(store.names().unwrap().is_empty() && store.resolve("29").is_err());
        assert!(store.gc().unwrap().blobs.is_empty());
        assert!(matches!(cache.put(data(11 * len)), Err(Error::OverQuota { .. })));

        store.put(data(len)).unwrap();
        store.with_cache_shrunk_to(0).gc().unwrap();
        assert_eq!(store.entries(None, 99).unwrap().len(), 2);
    }
}

#[test]
fn a_folder_is_cached_with_its_files_and_a_bucket_refuses() {
    let site = Site::on_disk();
    site.write("out/small", "small");
    site.write("out/large", data(100_000));
    let store = site.open_blocking();
    for name in ["first", "again"] {
        let cache = store.evictable().unwrap().with_name(name).unwrap();
        let folder = cache.add(site.path("out")).unwrap().hash;
        assert_eq!(cache.resolve(name).unwrap(), folder);
        assert!(store.gc().unwrap().blobs.is_empty());
        cache.export(folder, site.path(name)).unwrap();
        assert_eq!(std::fs::read(site.path(name).join("large")).unwrap(), data(100_000));
    }
    assert!(store.entries(None, 9).unwrap().iter().all(|entry| entry.kept == Some(Kept::Cached)));
    assert!(matches!(Site::in_memory().open_blocking().evictable(), Err(Error::Unsupported(_))));
}
