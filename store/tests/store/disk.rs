//! What is particular to a folder: its files, and files added in place.

use crate::cases::{Site, tree};
use baostream_harness::{data, hash};
use baostream_store::{Error, Source, Store, blocking};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, sync::Arc, thread};
use tokio::io::AsyncReadExt;

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let site = Site::on_disk();
    site.open_blocking().put("kept").unwrap();
    let mut catalogue = site.stored("baostream.db");
    // SQLite's header has `user_version` here.
    catalogue[60..64].copy_from_slice(&3u32.to_be_bytes());
    site.tamper("baostream.db", Some(&catalogue));
    let error = blocking::Store::open(site.location()).unwrap_err();
    assert!(matches!(error, Error::NewerFormat { format: 3, .. }), "{error}");
    assert!(site.stored("baostream.db") == catalogue);
}

#[test]
fn blobs_whose_catalogue_is_lost_are_not_taken_for_garbage() {
    let site = Site::on_disk();
    site.open_blocking().put(data(100_000)).unwrap();
    for catalogue in [None, Some(&b""[..]), Some(&[7; 5000])] {
        site.tamper("baostream.db", catalogue);
        let error = blocking::Store::open(site.location()).unwrap_err();
        assert!(error.to_string().contains("baostream.db"), "{error}");
    }
    assert_eq!(site.contents().len(), 2);
}

#[test]
fn many_can_make_the_same_store_at_once() {
    for _ in 0..10 {
        let site = &Site::on_disk();
        thread::scope(|scope| {
            (0..6).for_each(|len| {
                drop(scope.spawn(move || site.open_blocking().put(data(len)).unwrap()))
            })
        });
        assert_eq!(site.open_blocking().entries(None, 9).unwrap().len(), 6);
    }
}

#[test]
fn a_rotten_small_blob_is_found_and_repaired() {
    let (site, blob) = (Site::on_disk(), data(1000));
    site.open_blocking().put(blob.clone()).unwrap();
    let offset = site.stored("baostream.db").windows(32).position(|bytes| bytes == &blob[..32]);
    site.flip("baostream.db", offset.unwrap() as u64);
    let store = site.open_blocking();
    assert!(matches!(store.get(hash(&blob)), Err(Error::Damaged { .. })));
    assert!(matches!(store.get_many(&[hash(&blob)]), Err(Error::Damaged { .. })));
    assert_eq!(store.verify(hash(&blob)).unwrap(), (0..1000).into());
    assert_eq!(store.get(store.put(blob.clone()).unwrap()).unwrap(), blob);
}

#[tokio::test]
async fn a_read_under_way_outlives_its_blob() {
    let (site, blob) = (Site::on_disk(), data(2_000_000));
    let (store, other) = (site.open().await, site.open().await);
    let mut reader = store.open(store.put(blob.clone()).await.unwrap()).await.unwrap().reader();
    let mut bytes = vec![reader.read_u8().await.unwrap()];
    other.remove(hash(&blob)).await.unwrap();
    other.gc().await.unwrap();
    reader.read_to_end(&mut bytes).await.unwrap();
    assert!(bytes == blob);
}

#[test]
fn gc_removes_a_file_that_a_killed_process_had_renamed_to_delete_it() {
    let site = Site::on_disk();
    let store = site.open_blocking();
    let kept = store.put(data(100_000)).unwrap();
    site.tamper("blobs/.baostream-tmp-0123456789abcdef", Some(b"half deleted"));
    site.tamper("blobs/notes.txt", Some(b"not ours"));
    assert_eq!(store.gc().unwrap().bytes, 12);
    assert_eq!(store.gc().unwrap().bytes, 0);
    assert_eq!(site.stored("blobs/notes.txt"), b"not ours");
    assert!(store.get(kept).unwrap() == data(100_000));
}

#[tokio::test]
async fn gc_spares_an_add_under_way() {
    use tokio::io::AsyncWriteExt;
    let (site, blob) = (Site::on_disk(), data(3_000_000));
    let (store, other) = (site.open().await, site.open().await);
    let (mut pipe, content) = tokio::io::duplex(1 << 16);
    let feed = async {
        pipe.write_all(&blob).await.unwrap();
        assert_eq!(site.contents().len(), 2, "a workspace has its lock and the data");
        assert_eq!(other.gc().await.unwrap().bytes, 0);
        drop(pipe);
    };
    let (stored, ()) = tokio::join!(store.put_reader(content), feed);
    assert!(other.get(stored.unwrap()).await.unwrap() == blob);
}

#[tokio::test]
async fn a_file_in_place_is_not_copied_or_deleted_and_a_change_is_noticed() {
    for blob in [100, 200_000].map(data) {
        let site = Site::on_disk();
        let (store, path) = (site.open().await, site.write("file", &blob));
        let stored = store.add_in_place(&path).await.unwrap().hash;
        assert!(!site.contents().contains(&stored.to_string()));
        assert_eq!(store.stat(stored).await.unwrap().path, path.canonicalize().ok());
        for _ in 0..2 {
            assert!(store.get(stored).await.unwrap() == blob);
        }
        site.write("file", "other");
        assert!(matches!(store.open(stored).await, Err(Error::Changed(_))));
        assert!(matches!(store.verify(stored).await, Err(Error::Changed(_))));
        assert!(baostream_store::Uploads::keep(&store, stored).await.is_err());
        site.write("file", &blob);
        assert!(store.get(stored).await.unwrap() == blob);

        store.remove(stored).await.unwrap();
        store.gc().await.unwrap();
        assert!(fs::read(&path).unwrap() == blob);
        assert_eq!(site.contents(), [""; 0]);
    }
}

#[test]
fn an_unchanged_file_is_not_read_again() {
    let site = Site::on_disk();
    let path = site.write("file", data(2_000_000));
    // Progress comes in blocks while a file is read, and all at once if it is known.
    let steps = || {
        let steps = Arc::new(AtomicU64::new(0));
        let count = steps.clone();
        let store =
            site.open_blocking().with_progress(move |_| _ = count.fetch_add(1, Ordering::Relaxed));
        assert_eq!(store.add_in_place(&path).unwrap().hash, hash(&fs::read(&path).unwrap()));
        assert_eq!(store.entries(None, 9).unwrap().len(), 1);
        steps.load(Ordering::Relaxed)
    };
    assert!(steps() > 1);
    assert_eq!(steps(), 1);
    site.write("file", data(2_000_001));
    assert!(steps() > 1);
    assert_eq!(steps(), 1);

    let stored = hash(&data(2_000_001));
    site.flip(&format!("blobs/{stored}.obao"), 100);
    assert!(!site.open_blocking().verify(stored).unwrap().is_empty());
    assert!(steps() > 1);
    assert!(site.open_blocking().verify(stored).unwrap().is_empty());
}

#[test]
fn a_copy_is_never_given_up_for_a_reference() {
    for (blob, in_place_first) in
        [(data(100), true), (data(100), false), (data(99_000), true), (data(99_000), false)]
    {
        let site = Site::on_disk();
        let (store, path) = (site.open_blocking(), site.write("file", &blob));
        for in_place in [in_place_first, !in_place_first] {
            if in_place { store.add_in_place(&path) } else { store.add(&path) }.unwrap();
        }
        store.add_in_place(site.write("file", "other")).unwrap();
        assert!(store.get(hash(&blob)).unwrap() == blob);
    }
}

#[test]
fn a_file_in_place_that_is_replaced_by_one_of_its_size_and_time_is_seen_to_change() {
    let site = Site::on_disk();
    let paths = [site.write("file", "first"), site.write("other", "later")];
    for path in &paths {
        let file = fs::File::options().write(true).open(path).unwrap();
        file.set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1 << 30)).unwrap();
    }
    site.open_blocking().add_in_place(&paths[0]).unwrap();
    fs::rename(&paths[1], &paths[0]).unwrap();
    assert!(matches!(site.open_blocking().get(hash(b"first")), Err(Error::Changed(_))));
}

#[test]
fn any_unchanged_twin_serves_a_blob_in_place() {
    let site = Site::on_disk();
    let (store, twins) =
        (site.open_blocking(), ["in/a", "in/b"].map(|name| site.write(name, "twin")));
    store.add_in_place(site.path("in")).unwrap();
    fs::remove_file(&twins[0]).unwrap();
    assert_eq!(store.get(hash(b"twin")).unwrap(), "twin");
    fs::remove_file(&twins[1]).unwrap();
    assert!(matches!(store.get(hash(b"twin")), Err(Error::Changed(_))));
}

#[test]
fn a_store_does_not_add_itself() {
    let site = Site::on_disk();
    let store = site.open_blocking();
    let stored = store.add(site.write("file", data(100_000))).unwrap().hash;
    assert_eq!(store.add(site.path("")).unwrap().directory.unwrap().members().len(), 1);
    assert!(store.add_in_place(site.path(&format!("store/blobs/{stored}"))).is_err());
    assert_eq!(site.contents().len(), 2);
}

#[tokio::test]
async fn locations_that_are_no_folder_are_refused() {
    let site = Site::on_disk();
    assert!(matches!(Store::open("gs://bucket").await, Err(Error::Unsupported(_))));
    assert!(matches!(Store::open(site.write("file", "x")).await, Err(Error::Io { .. })));
    assert_eq!(tree(&site.path("")).len(), 1);
}

#[test]
fn a_name_whose_file_in_place_is_replaced_says_so_and_can_be_removed() {
    let site = Site::on_disk();
    let store = site.open_blocking();
    let named = store.with_name("n").unwrap();
    named.add_in_place(site.write("file", "one")).unwrap();
    named.add_in_place(site.write("file", "second")).unwrap();
    assert_eq!(store.entries(None, 9).unwrap().len(), 1);
    store.add_in_place(site.write("file", "the third")).unwrap();
    assert!(matches!(store.verify(store.resolve("n").unwrap()), Err(Error::Changed(_))));
    assert_eq!(store.remove_named("n").unwrap(), None);
    assert_eq!(store.entries(None, 9).unwrap().len(), 1);
}
