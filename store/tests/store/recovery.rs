//! A store whose catalogue is lost, or older than the rest of it.

use crate::cases::{Site, directory};
use baostream_harness::{data, hash};
use baostream_store::{Error, Kept, blocking::Store};
use std::fs;

#[test]
fn blobs_that_an_old_catalogue_lacks_outlive_gc_and_are_taken_back() {
    // A backup of the whole folder also puts back the count of commits.
    for restored in [&["baostream.db"][..], &["baostream.db", "baostream.lock"]] {
        let site = Site::on_disk();
        site.open_blocking().put("old").unwrap();
        let backup = Vec::from_iter(restored.iter().map(|name| site.stored(name)));
        let [sound, rotten] =
            [100_000, 200_000].map(|len| site.open_blocking().put(data(len)).unwrap());
        restored.iter().zip(&backup).for_each(|(name, bytes)| site.tamper(name, Some(bytes)));
        site.flip(&format!("blobs/{rotten}"), 5);

        let store = site.open_blocking();
        store.put("a later commit does not hide the loss").unwrap();
        let Err(Error::CatalogueBehind { blobs, .. }) = store.gc() else { panic!("gc went on") };
        assert!(blobs.len() == 2 && blobs.contains(&sound));
        let recovered = store.recover().unwrap();
        assert_eq!(recovered.blobs, [sound]);
        assert_eq!(recovered.lost_commits, if restored.len() == 1 { 2 } else { 0 });
        assert!(store.gc().unwrap().blobs.is_empty());
        assert!(store.get(sound).unwrap() == data(100_000));
        assert_eq!(fs::read(&recovered.damaged[0]).unwrap().len(), 200_000);
    }
}

#[test]
fn a_lost_log_is_named_even_if_only_small_blobs_went_with_it() {
    let site = Site::on_disk();
    site.open_blocking().put("old").unwrap();
    let store = site.open_blocking();
    store.put("new").unwrap();
    // This is what a kill leaves, but for the log.
    for name in ["baostream.db", "baostream.lock"] {
        site.write(&format!("copy/{name}"), site.stored(name));
    }
    let copy = Store::open(site.path("copy")).unwrap();
    assert!(matches!(copy.gc(), Err(Error::CatalogueBehind { commits: 1, .. })));
    assert!(copy.check_catalogue().is_err() && store.check_catalogue().is_ok());
}

#[test]
fn a_store_of_small_blobs_does_not_reopen_as_empty() {
    for catalogue in [None, Some(&b""[..])] {
        let site = Site::on_disk();
        site.open_blocking().put("small").unwrap();
        site.tamper("baostream.db", catalogue);
        assert!(matches!(Store::open(site.location()), Err(Error::CatalogueLost(_))));
        let store = site.builder().replace_lost_catalogue(true).open_blocking(site.location());
        assert_eq!(store.unwrap().recover().unwrap().lost_commits, 1);
    }
}

#[test]
fn a_recovered_member_is_kept_by_its_directory_alone() {
    let (site, member) = (Site::on_disk(), data(100_000));
    let listing = site.open_blocking().put(directory(&[("a", &member)])).unwrap();
    let backup = site.stored("baostream.db");
    site.open_blocking().put(member.clone()).unwrap();
    site.tamper("baostream.db", Some(&backup));
    let store = site.open_blocking();
    store.recover().unwrap();
    assert_eq!(store.stat(hash(&member)).unwrap().kept, Some(Kept::Member));
    store.remove(listing).unwrap();
    assert_eq!(store.gc().unwrap().blobs, [hash(&member)]);
}
