//! Each add has a hold of its own, which ends with its name or with age.

use crate::cases::{Site, sorted};
use baostream_blob::Terms;
use baostream_harness::{data, hash};
use baostream_store::{Error, Kept, Store, Uploads};
use futures_util::stream::{self, StreamExt};
use std::time::{Duration, SystemTime};
use tokio::time::sleep;

async fn upload_as(store: &Store, uploader: &str, bytes: &'static [u8]) {
    let terms = Terms { uploader: Some(uploader.into()), ..Terms::default() };
    let content = stream::iter([Ok(bytes.into())]).boxed();
    store.with_terms(terms).receive(content, None).await.unwrap();
}

async fn freeable(store: &Store, name: &str) -> u64 {
    let holders = store.usage().await.unwrap().holders;
    holders.iter().find(|it| it.name.as_deref() == Some(name)).unwrap().freeable_bytes
}

pub async fn a_name_undoes_only_the_add_that_set_it(site: Site) {
    let store = site.open().await;
    let name = "../ü/'; DROP ?#%";
    let named = store.with_name(name).await.unwrap();
    let file = site.write("file", data(100_000));
    let blob = hash(&data(100_000));
    for is_named_first in [false, true] {
        let order = if is_named_first { [&named, &store] } else { [&store, &named] };
        for handle in order {
            handle.add(&file).await.unwrap();
        }
        assert_eq!(store.stat(blob).await.unwrap().holds.len(), 2);
        assert_eq!(freeable(&store, name).await, 0);
        assert_eq!(store.remove_named(name).await.unwrap(), Some(Kept::Added));
        assert!(store.gc().await.unwrap().blobs.is_empty());
        assert_eq!(store.remove(blob).await.unwrap(), None);
    }

    named.add(&file).await.unwrap();
    assert_eq!(freeable(&store, name).await, 100_000);
    let newer = named.put("newer").await.unwrap();
    assert_eq!(store.resolve(name).await.unwrap(), newer);
    assert_eq!(store.stat(newer).await.unwrap().label.as_deref(), Some(name));
    assert_eq!(store.remove_named(name).await.unwrap(), None);
    // What the name pointed at before is still added.
    assert!(store.gc().await.unwrap().blobs.is_empty());
    assert_eq!(store.entries(None, 9).await.unwrap()[0].kept, Some(Kept::Added));
    assert_eq!(store.remove(blob).await.unwrap(), None);

    assert!(matches!(named.put_many(["a", "b"]).await, Err(Error::Options(_))));
    assert!(matches!(store.with_name("a\nb").await, Err(Error::InvalidName(_))));
    assert_eq!(site.contents(), [""; 0]);
}

pub async fn old_holds_end_and_names_stay(site: Site) {
    let store = site.open().await;
    site.write("folder/member", "member");
    site.write("folder/own", "own");
    let folder = store.add(site.path("folder")).await.unwrap().hash;
    let named = store.with_name("n").await.unwrap();
    let superseded = named.put("superseded").await.unwrap();
    let present = named.put("present").await.unwrap();
    store.put_many(["old", "own", "renewed", "shared"]).await.unwrap();
    upload_as(&store, "ann", b"uploaded").await;
    for age in [Duration::from_secs(3600), Duration::MAX] {
        assert!(store.remove_older_than(age).await.unwrap().blobs.is_empty());
    }

    // A bucket's times may be in whole seconds.
    sleep(Duration::from_millis(1100)).await;
    let between = SystemTime::now();
    sleep(Duration::from_millis(1100)).await;
    store.put("renewed").await.unwrap();
    upload_as(&store, "bob", b"shared").await;

    let planned = store.remove_older_than_dry_run(between.elapsed().unwrap()).await.unwrap();
    let gone = sorted([folder, superseded, hash(b"old"), hash(b"own"), hash(b"uploaded")]);
    assert_eq!(planned.blobs, gone);
    assert_eq!(store.get(superseded).await.unwrap(), "superseded");
    assert_eq!(store.remove_older_than(between.elapsed().unwrap()).await.unwrap(), planned);
    assert_eq!(store.gc().await.unwrap().blobs, [hash(b"member")]);

    let left = store.entries(None, 9).await.unwrap();
    let left = Vec::from_iter(left.iter().map(|entry| entry.hash));
    assert_eq!(left, sorted([present, hash(b"renewed"), hash(b"shared")]));
    assert_eq!(store.stat(present).await.unwrap().kept, Some(Kept::Named));
    let [hold] = &store.stat(hash(b"shared")).await.unwrap().holds[..] else { panic!() };
    assert!(hold.uploader.as_deref() == Some("bob") && hold.since > between);
}
