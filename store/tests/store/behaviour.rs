//! What a store does, the same in a folder and in a bucket.

use crate::cases::{GROUP, Site, directory, pack, slice, sorted, tree, upload};
use crate::holds::*;
use crate::writers::a_writer_stores_only_at_its_commit;
use baostream_blob::{Destination, Listener, Role, Wanted};
use baostream_encoding::Params;
use baostream_harness::{data, hash, s3::S3};
use baostream_store::{Error, GroupSize, Kept, Ranges, Source, Uploads};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::io::{self, Read, Seek, SeekFrom};
use std::{fs, sync::Arc};

macro_rules! behaviours {
    ($($name:ident,)*) => {
        $(#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
        async fn $name() {
            super::$name(Site::on_disk()).await;
            super::$name(Site::in_memory()).await;
        })*

        #[tokio::test(flavor = "multi_thread")]
        #[ignore = "needs minio and curl"]
        async fn all_hold_in_minio_too() {
            let s3 = Arc::new(S3::start());
            $(eprintln!(stringify!($name));
            Box::pin(super::$name(Site::in_bucket(&s3, stringify!($name)))).await;)*
        }
    };
}

mod holds {
    use super::*;

    behaviours! {
        every_way_in_gives_the_same_blob,
        batches_keep_their_order,
        only_a_call_of_its_own_removes_what_is_withdrawn,
        a_blob_is_listed_under_each_file_name_that_it_came_with,
        a_name_moves_only_from_where_it_is_said_to_be,
        uploads_expire_and_adds_do_not,
        an_uploaders_room_counts_each_blob_once,
        slices_and_outboards_are_the_encoders,
        the_blocking_api_reads_and_seeks,
        lists_are_paged_and_labelled,
        other_handles_see_adds_and_removals,
        a_name_keeps_its_blob,
        a_directory_keeps_its_members,
        an_uploaded_directory_keeps_its_members,
        a_failed_upload_leaves_nothing,
        damage_is_named_and_adding_again_repairs_it,
        a_folder_comes_out_as_it_went_in,
        a_failed_export_leaves_files_as_they_were,
        gc_loses_nothing_that_was_acknowledged,
        other_files_are_not_taken_over,
        many_blobs_are_kept_at_once,
        a_pack_is_replaced_whole_or_not_at_all,
        a_pack_goes_with_its_blob,
        a_name_undoes_only_the_add_that_set_it,
        old_holds_end_and_names_stay,
        a_writer_stores_only_at_its_commit,
    }
}

async fn every_way_in_gives_the_same_blob(site: Site) {
    let store = site.open().await;
    for len in [0, 1, 16_384, 16_385, 65_536, 65_537, 1 << 20, (9 << 20) + 5] {
        let (blob, end) = (data(len), len as u64);
        for way in 0..4 {
            let stored = match way {
                0 => store.put(blob.clone()).await.unwrap(),
                1 => store.put_reader(&blob[..]).await.unwrap(),
                2 => store.add(site.write("file", &blob)).await.unwrap().hash,
                _ => store.receive(upload(&blob), Some(hash(&blob))).await.unwrap().hash,
            };
            assert_eq!(stored, hash(&blob));
            assert!(store.get(stored).await.unwrap() == blob, "{len} by way {way}");
            assert!(store.read(stored, end / 2..end + 9).await.unwrap() == blob[len / 2..]);
            assert!(store.read(stored, end + 1..end + 9).await.unwrap().is_empty());
            assert_eq!(store.remove(stored).await.unwrap(), None);
        }
    }
    assert_eq!(site.contents(), [""; 0]);
}

async fn batches_keep_their_order(site: Site) {
    let (store, blobs) = (site.open().await, [7, 100_000, 0, 7, 40_000, 3].map(data));
    let mut hashes = store.put_many(blobs.clone()).await.unwrap();
    assert_eq!(hashes, blobs.each_ref().map(|blob| hash(blob)));
    assert!(store.get_many(&hashes).await.unwrap() == blobs);
    hashes.push(hash(b"absent"));
    assert!(matches!(store.get_many(&hashes).await, Err(Error::NotFound(_))));
}

async fn slices_and_outboards_are_the_encoders(site: Site) {
    let store = site.open().await;
    for bytes in [0, 40_000, (20 << 20) + 7].map(data) {
        let blob = store.blob(store.put(bytes.clone()).await.unwrap()).await.unwrap();
        let ranges: Ranges =
            [5..2_000, 16_000_000..18_000_000, 30 << 20..31 << 20].into_iter().collect();
        for group in [GroupSize::BAO, GroupSize::DEFAULT, GroupSize::MAX] {
            let parts: Vec<_> = blob.slice(&ranges, group).try_collect().await.unwrap();
            assert!(parts.concat() == slice(&bytes, &ranges, group), "{group}");
        }
        let parts: Vec<_> = blob.outboard(0..u64::MAX).try_collect().await.unwrap();
        assert!(parts.concat() == Params::default().outboard(&bytes).0);
    }
}

async fn the_blocking_api_reads_and_seeks(site: Site) {
    let use_it = || {
        let (store, blob) = (site.open_blocking(), data(3_000_000));
        let mut reader = store.reader(store.put_reader(&blob[..]).unwrap()).unwrap();
        let mut bytes = Vec::new();
        reader.seek(SeekFrom::End(-2_000_000)).unwrap();
        reader.read_to_end(&mut bytes).unwrap();
        assert!(bytes == blob[1_000_000..]);
        bytes.clear();
        store
            .slice(hash(&blob), &(7..9).into(), GroupSize::BAO)
            .unwrap()
            .read_to_end(&mut bytes)
            .unwrap();
        assert_eq!(bytes, slice(&blob, &(7..9).into(), GroupSize::BAO));
    };
    std::thread::scope(|scope| scope.spawn(use_it).join().unwrap());
    // Inside a runtime it is rude, but it works.
    use_it();
}

async fn lists_are_paged_and_labelled(site: Site) {
    let store = site.open().await;
    let many = store.put_many(["a", "b", "a"]).await.unwrap();
    let film = store.add(site.write("film.mp4", "c")).await.unwrap().hash;
    store.put("c").await.unwrap();
    let first = store.list(None, 2).await.unwrap();
    let all = [first.clone(), store.list(Some(first[1].hash), 2).await.unwrap()].concat();
    assert_eq!(Vec::from_iter(all.iter().map(|blob| blob.hash)), sorted([many[0], many[1], film]));
    assert_eq!(Vec::from_iter(all.iter().filter_map(|blob| blob.name.as_deref())), ["film.mp4"]);
    assert_eq!(store.blob(film).await.unwrap().name(), Some("film.mp4"));
    assert_eq!(
        store.entries(Some(all[0].hash), 1).await.unwrap(),
        [store.stat(all[1].hash).await.unwrap()]
    );
}

async fn other_handles_see_adds_and_removals(site: Site) {
    let (server, other) = (site.open().await, site.open().await);
    for blob in [10, 100_000].map(data) {
        assert!(matches!(server.open(hash(&blob)).await, Err(Error::NotFound(_))));
        other.put(blob.clone()).await.unwrap();
        for _ in 0..3 {
            assert!(server.get(hash(&blob)).await.unwrap() == blob);
        }
        other.release(hash(&blob)).await.unwrap();
        assert!(matches!(server.open(hash(&blob)).await, Err(Error::NotFound(_))));
        assert!(matches!(server.keep(hash(&blob)).await, Err(Error::NotFound(_))));
        assert!(matches!(server.release(hash(&blob)).await, Err(Error::NotFound(_))));
    }
    server.check().await.unwrap();
}

async fn a_name_keeps_its_blob(site: Site) {
    let (store, name) = (site.open().await, "../ü/'; DROP ?#%");
    let (old, new) = (store.put("old").await.unwrap(), store.put("newer").await.unwrap());
    store.set_name(name, old).await.unwrap();
    assert_eq!(store.remove(old).await.unwrap(), Some(Kept::Named));
    assert!(store.gc().await.unwrap().blobs.is_empty());
    assert_eq!(store.names().await.unwrap(), [(name.to_owned(), old)]);

    store.set_name(name, new).await.unwrap();
    let planned = store.gc_dry_run().await.unwrap();
    assert_eq!((&planned.blobs[..], planned.bytes), (&[old][..], 3));
    assert_eq!(store.stat(old).await.unwrap().kept, None);
    assert_eq!(store.gc().await.unwrap(), planned);
    assert!(matches!(store.set_name("gone", old).await, Err(Error::NotFound(_))));

    assert_eq!(store.remove_name(name).await.unwrap(), new);
    assert!(matches!(store.resolve(name).await, Err(Error::UnknownName(_))));
    for bad in ["", "a\nb", &new.to_string(), &"x".repeat(256)] {
        assert!(matches!(store.set_name(bad, new).await, Err(Error::InvalidName(_))));
    }
}

async fn a_directory_keeps_its_members(site: Site) {
    let (store, large) = (site.open().await, data(100_000));
    for (name, bytes) in
        [("a/own", &large[..]), ("a/twin", &large), ("a/shared", b"s"), ("b/shared", b"s")]
    {
        site.write(name, bytes);
    }
    let a = store.add(site.path("a")).await.unwrap().hash;
    let b = store.add(site.path("b")).await.unwrap().hash;
    assert_eq!(store.remove(hash(&large)).await.unwrap(), Some(Kept::Member));
    assert_eq!(store.stat(hash(&large)).await.unwrap().label.unwrap(), "a/own");
    assert!(store.gc().await.unwrap().blobs.is_empty());

    store.set_name("a", a).await.unwrap();
    store.remove(a).await.unwrap();
    store.remove_name("a").await.unwrap();
    assert_eq!(store.gc_dry_run().await.unwrap().blobs, sorted([a, hash(&large)]));
    assert_eq!(store.gc().await.unwrap().blobs, sorted([a, hash(&large)]));
    assert_eq!(store.get(hash(b"s")).await.unwrap(), "s");
    store.remove(b).await.unwrap();
    assert_eq!(store.gc().await.unwrap().blobs, [hash(b"s")]);
    assert_eq!(site.contents(), [""; 0]);
}

async fn an_uploaded_directory_keeps_its_members(site: Site) {
    let store = site.open().await;
    // Many names make the second one a large blob.
    for count in [1, 1000] {
        let names = Vec::from_iter((0..count).map(|number| format!("early{number:04}")));
        let mut files = Vec::from_iter(names.iter().map(|name| (name.as_str(), &b"1"[..])));
        files.push(("late", b"2"));
        let listing = directory(&files);
        store.put("1").await.unwrap();
        assert!(store.receive(upload(&listing), None).await.unwrap().is_directory);
        store.put("2").await.unwrap();
        for member in [hash(b"1"), hash(b"2")] {
            store.release(member).await.unwrap();
            assert_eq!(store.stat(member).await.unwrap().kept, Some(Kept::Member));
        }
        assert!(store.gc().await.unwrap().blobs.is_empty());
        store.release(hash(&listing)).await.unwrap();
        store.keep(hash(b"1")).await.unwrap();
        assert_eq!(store.gc().await.unwrap().blobs, [hash(b"2")]);
    }
}

async fn a_failed_upload_leaves_nothing(site: Site) {
    let store = site.open().await;
    for blob in [10, 3_000_000].map(data) {
        let wrong = store.receive(upload(&blob), Some(hash(b"other"))).await;
        assert!(matches!(wrong, Err(Error::Mismatch { actual, .. }) if actual == hash(&blob)));
        let cut = upload(&blob).chain(stream::iter([Err(Error::Input(io::Error::other("cut")))]));
        assert!(matches!(store.receive(cut.boxed(), None).await, Err(Error::Input(_))));

        let (stall, stalled) = tokio::sync::oneshot::channel();
        let stall = stream::once(async move {
            stall.send(()).unwrap();
            std::future::pending().await
        });
        tokio::select! {
            _ = store.receive(upload(&blob).chain(stall).boxed(), None) => unreachable!(),
            _ = stalled => {}
        }
    }
    assert_eq!(store.entries(None, 9).await.unwrap(), []);
    assert_eq!(site.contents(), [""; 0]);
}

async fn damage_is_named_and_adding_again_repairs_it(site: Site) {
    let (store, blob) = (site.open().await, data(64 * GROUP as usize));
    let (bad, good) =
        (store.put(blob.clone()).await.unwrap(), store.put(data(70_000)).await.unwrap());
    let (file, outboard) = (format!("blobs/{bad}"), format!("blobs/{bad}.obao"));
    let groups = |from: u64, to: u64| from * GROUP..to * GROUP;
    for case in 0..7 {
        let expected: Ranges = match case {
            0 => {
                [3, 4, 40].iter().for_each(|group| site.flip(&file, group * GROUP + 9));
                [groups(3, 5), groups(40, 41)].into_iter().collect()
            }
            1 => (site.flip(&outboard, 8 + 64), groups(0, 32)).1.into(),
            2 => (site.flip(&outboard, 0), groups(63, 64)).1.into(),
            3 => (site.tamper(&file, Some(&blob[..20 * GROUP as usize + 5])), groups(20, 64))
                .1
                .into(),
            4 => (site.tamper(&outboard, Some(b"")), groups(0, 64)).1.into(),
            5 => (site.tamper(&file, None), groups(0, 64)).1.into(),
            _ => (site.tamper(&outboard, None), groups(0, 64)).1.into(),
        };
        assert_eq!(store.verify(bad).await.unwrap(), expected, "case {case}");
        if case != 2 {
            assert!(
                matches!(site.open().await.get(bad).await, Err(Error::Damaged { .. })),
                "case {case}"
            );
        }
        assert_eq!(store.verify(good).await.unwrap(), Ranges::new());
        // Whoever offers a blob that is damaged must be asked to send it.
        assert!(matches!(store.keep(bad).await, Err(Error::NotFound(_))), "case {case}");
        site.open().await.add(site.write("again", &blob)).await.unwrap();
        assert!(store.get(bad).await.unwrap() == blob);
        assert_eq!(store.verify(bad).await.unwrap(), Ranges::new());
    }
}

async fn a_folder_comes_out_as_it_went_in(site: Site) {
    let store = site.open().await;
    for (name, len) in
        [("in/empty", 0), ("in/a b/ü.txt", 9), ("in/a b/c/large", 600_000), ("in/run", 5)]
    {
        site.write(name, data(len));
    }
    #[cfg(unix)]
    {
        fs::set_permissions(
            site.path("in/run"),
            std::os::unix::fs::PermissionsExt::from_mode(0o755),
        )
        .unwrap();
        std::os::unix::fs::symlink("run", site.path("in/link")).unwrap();
    }
    let added = store.add(site.path("in")).await.unwrap();
    assert!(added.skipped.is_empty());
    store.export(added.hash, site.path("new/out")).await.unwrap();
    assert_eq!(tree(&site.path("new/out")), tree(&site.path("in")));
    assert_eq!(store.add(site.path("new/out")).await.unwrap().hash, added.hash);
    store.export(hash(&data(9)), site.path("one")).await.unwrap();
    assert_eq!(fs::read(site.path("one")).unwrap(), data(9));
}

async fn a_failed_export_leaves_files_as_they_were(site: Site) {
    let (store, large) = (site.open().await, data(900_000));
    let listing = directory(&[("a", b"new"), ("z", &large)]);
    store.put_many([b"new".to_vec(), large.clone(), listing.clone()]).await.unwrap();
    site.flip(&format!("blobs/{}", hash(&large)), 800_000);
    site.write("out/a", "old");
    for (blob, target) in [(&listing, "out"), (&large, "out/a")] {
        let cause = match store.export(hash(blob), site.path(target)).await.unwrap_err() {
            Error::Member { path, source } if path == "z" => *source,
            error => error,
        };
        assert!(matches!(cause, Error::Damaged { .. }), "{cause}");
        assert_eq!(tree(&site.path("out")), [("a".to_owned(), b"old".to_vec())].into());
    }

    // What only looks like a directory is a file, and a symlink is not followed.
    let escape = String::from_utf8(directory(&[("xx/a", b"new")])).unwrap().replace("xx", "..");
    store.export(store.put(escape.clone()).await.unwrap(), site.path("plain")).await.unwrap();
    assert_eq!(fs::read_to_string(site.path("plain")).unwrap(), escape);
    #[cfg(unix)]
    for path in ["link/a", "link"] {
        let target = site.path(&path.replace('/', "-"));
        fs::create_dir(&target).unwrap();
        std::os::unix::fs::symlink(site.path("out"), target.join("link")).unwrap();
        let listing = store.put(directory(&[(path, b"new")])).await.unwrap();
        let error = store.export(listing, target).await.unwrap_err();
        let Error::Member { source, .. } = &error else { panic!("{error}") };
        assert!(matches!(**source, Error::InTheWay(_)), "{source}");
        assert_eq!(fs::read(site.path("out/a")).unwrap(), b"old");
    }
}

async fn gc_loses_nothing_that_was_acknowledged(site: Site) {
    let (store, collector) = (site.open().await, site.open().await);
    site.write("folder/large", data(200_000));
    site.write("folder/small", data(20));
    let collect = tokio::spawn(async move {
        loop {
            collector.gc().await.unwrap();
            // A bucket in memory never makes it wait.
            tokio::task::yield_now().await;
        }
    });
    // Each round adds again what the last has just made garbage.
    for _ in 0..15 {
        let folder = store.add(site.path("folder")).await.unwrap().hash;
        assert_eq!(store.get(hash(&data(20))).await.unwrap(), data(20));
        assert!(store.get(hash(&data(200_000))).await.unwrap() == data(200_000));
        store.remove(folder).await.unwrap();
    }
    collect.abort();
    assert!(collect.await.unwrap_err().is_cancelled());
}

async fn other_files_are_not_taken_over(site: Site) {
    let missing = site.builder().must_exist(true).open(site.location()).await;
    assert!(matches!(missing, Err(Error::NoStore(_))));
    site.tamper("thesis.tex", Some(b"years of work"));
    assert!(matches!(site.builder().open(site.location()).await, Err(Error::Occupied(_))));
    site.tamper("thesis.tex", None);
    let store = site.open().await;
    site.tamper("blobs/notes", Some(b"mine"));
    assert_eq!(store.gc().await.unwrap().bytes, 0);
    assert_eq!(site.stored("blobs/notes"), b"mine");
}

async fn many_blobs_are_kept_at_once(site: Site) {
    let (store, blobs) = (site.open().await, [10, 100_000, 200_000, 7].map(data));
    blobs[..3].iter().for_each(|blob| drop(site.write(&format!("folder/{}", blob.len()), blob)));
    let folder = store.add(site.path("folder")).await.unwrap().hash;
    let hashes = blobs.each_ref().map(|blob| hash(blob));
    site.tamper(&format!("blobs/{}", hashes[2]), None);
    let wanted = hashes.map(|hash| Wanted::new(hash, None, Role::Own));
    assert_eq!(store.missing(wanted.to_vec(), &Listener::default()).await.unwrap(), wanted[2..]);
    store.remove(folder).await.unwrap();
    assert_eq!(store.gc().await.unwrap().blobs, [hashes[2]]);
    assert!(store.get_many(&hashes[..2]).await.unwrap() == blobs[..2]);
}

async fn a_pack_is_replaced_whole_or_not_at_all(site: Site) {
    let (store, blob) = (site.open().await, data(3 << 20));
    let (first, second) = (pack(&blob, 2_500_000), pack(&blob, 1000));
    assert!(matches!(store.put_pack(hash(&blob), first.clone()).await, Err(Error::NotFound(_))));
    let blob_hash = store.put(blob.clone()).await.unwrap();
    assert!(store.pack(blob_hash).await.unwrap().is_none());
    assert_eq!(store.receive_pack(blob_hash, upload(&first)).await.unwrap(), first.len() as u64);

    let (files, other) = (site.contents(), pack(&data(9), 9));
    for bad in [&first[..first.len() - 1], &first[..100], &[&first[..], b"!"].concat(), &other, b""]
    {
        let refused = store.receive_pack(blob_hash, upload(bad)).await;
        assert!(
            matches!(refused, Err(Error::Input(why)) if why.kind() == io::ErrorKind::InvalidData)
        );
    }
    assert_eq!(site.contents(), files);
    let old = site.open().await.pack(blob_hash).await.unwrap().unwrap();
    let parts: Vec<_> = old.bytes(5..u64::MAX).try_collect().await.unwrap();
    assert!(parts.concat() == first[5..]);

    store.put_pack(blob_hash, second.clone()).await.unwrap();
    let new = store.pack(blob_hash).await.unwrap().unwrap();
    assert!(new.version() != old.version() && new.size() == second.len() as u64);
    // A reader of the old one gets its bytes or an error, and nothing of the new one.
    let stale = old.bytes(0..1000).try_collect::<Vec<_>>().await;
    assert!(stale.ok().is_none_or(|parts| parts.concat() == first[..1000]));
    assert_eq!(store.stat(blob_hash).await.unwrap().pack_size, Some(new.size()));
    assert_eq!(store.entries(None, 9).await.unwrap()[0].pack_size, Some(new.size()));
}

async fn a_pack_goes_with_its_blob(site: Site) {
    let store = site.open().await;
    for blob in [data(100), data(100_000)] {
        let (blob_hash, pack) = (store.put(blob.clone()).await.unwrap(), pack(&blob, 50));
        store.put_pack(blob_hash, pack.clone()).await.unwrap();
        assert_eq!(store.gc().await.unwrap().bytes, 0);
        store.remove(blob_hash).await.unwrap();
        assert_eq!(site.contents(), [""; 0]);

        store.put(blob.clone()).await.unwrap();
        store.put_pack(blob_hash, pack.clone()).await.unwrap();
        store.set_name("name", blob_hash).await.unwrap();
        store.remove(blob_hash).await.unwrap();
        store.remove_name("name").await.unwrap();
        assert_eq!(store.gc().await.unwrap().bytes, (blob.len() + pack.len()) as u64);
        assert_eq!(site.contents(), [""; 0]);

        // A release that knows no packs leaves one behind.
        site.tamper(&format!("blobs/{blob_hash}.pack"), Some(&pack));
        assert!(store.pack(blob_hash).await.unwrap().is_none());
        assert_eq!(store.gc().await.unwrap().bytes, pack.len() as u64);
        assert_eq!(site.contents(), [""; 0]);
    }
}
