//! Each add has a hold of its own, which ends with its name or with age.

use crate::cases::{Site, directory, sorted, upload};
use baostream_blob::{HoldChange, Replica, Terms, Uploader};
use baostream_harness::{data, hash};
use baostream_store::{Error, Kept, Replaces, Source, Store, Uploads};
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
    let [old, own, member, uploaded] =
        ["old", "own", "member", "uploaded"].map(|it| hash(it.as_bytes()));
    let gone = sorted([folder, superseded, old, own, member, uploaded]);
    assert_eq!(planned.blobs, gone);
    assert_eq!(store.get(superseded).await.unwrap(), "superseded");
    assert_eq!(store.remove_older_than(between.elapsed().unwrap()).await.unwrap(), planned);
    assert!(store.gc().await.unwrap().blobs.is_empty());

    let left = store.entries(None, 9).await.unwrap();
    let left = Vec::from_iter(left.iter().map(|entry| entry.hash));
    assert_eq!(left, sorted([present, hash(b"renewed"), hash(b"shared")]));
    assert_eq!(store.stat(present).await.unwrap().kept, Some(Kept::Named));
    let [hold] = &store.stat(hash(b"shared")).await.unwrap().holds[..] else { panic!() };
    assert!(hold.uploader.as_deref() == Some("bob") && hold.since > between);
}

pub async fn a_name_moves_only_from_where_it_is_said_to_be(site: Site) {
    let store = site.open().await;
    let blobs = store.put_many(["0", "1", "2", "3", "4"]).await.unwrap();
    let refused = store.set_name_if("n", blobs[0], Replaces::Only(blobs[1])).await;
    assert!(matches!(refused, Err(Error::NameMoved { now: None, .. })));
    store.set_name_if("n", blobs[0], Replaces::Nothing).await.unwrap();
    store.set_name_if("n", blobs[0], Replaces::Nothing).await.unwrap();

    let moves = blobs[1..].iter().map(async |blob| {
        site.open().await.set_name_if("n", *blob, Replaces::Only(blobs[0])).await.map(|()| *blob)
    });
    let results = futures_util::future::join_all(moves).await;
    let winner = store.resolve("n").await.unwrap();
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
    for result in results {
        match result {
            Ok(blob) | Err(Error::NameMoved { now: Some(blob), .. }) => assert_eq!(blob, winner),
            Err(error) => panic!("{error}"),
        }
    }

    // A key of a bucket has parts of 100 bytes.
    let mut names = Vec::from_iter([99, 100, 101, 200, 255].map(|len| "x".repeat(len)));
    names.extend(["n", "n/a", "n.a", "n0", "ü", &("x".repeat(100) + " ")].map(String::from));
    names.sort();
    for name in &names {
        store.set_name(name, winner).await.unwrap();
    }
    let mut listed: Vec<String> = Vec::new();
    while let page @ [_, ..] =
        &store.list_names(listed.last().map(|it| &**it), 2).await.unwrap()[..]
    {
        listed.extend(page.iter().map(|(name, _)| name.clone()));
    }
    assert_eq!(listed, names);
}

pub async fn uploads_expire_and_adds_do_not(site: Site) {
    const HOUR: Duration = Duration::from_hours(1);
    let store = site.open().await;
    let added = store.put("added").await.unwrap();
    for content in ["old", "named", "added"] {
        upload_as(&store, "ann", content.as_bytes()).await;
    }
    let by_admin = store.with_terms(Terms { is_upload: true, ..Terms::default() });
    by_admin.receive(upload(b"the admin's"), None).await.unwrap();
    let unheld = store.with_terms(Terms { is_member: true, ..Terms::default() });
    let loose = unheld.receive(upload(b"loose"), None).await.unwrap().hash;
    store.set_name("n", hash(b"named")).await.unwrap();
    let left = async || {
        Vec::from_iter(store.entries(None, 9).await.unwrap().iter().map(|entry| entry.hash))
    };

    assert_eq!(store.expire_uploads(HOUR, HOUR).await.unwrap(), 0);
    assert_eq!(store.expire_uploads(Duration::ZERO, HOUR).await.unwrap(), 14);
    assert_eq!(left().await, sorted([added, hash(b"named"), loose]));

    upload_as(&store, "ann", b"named").await;
    // Whoever is reading what a name has just left can finish.
    baostream_store::Destination::take_name(&store, "n", added, Replaces::Any).await.unwrap();
    store.expire_uploads(Duration::ZERO, Duration::ZERO).await.unwrap();
    assert_eq!(left().await, sorted([added, hash(b"named")]));
    assert!(Source::open(&store, hash(b"named")).await.is_ok());
}

pub async fn only_a_call_of_its_own_removes_what_is_withdrawn(site: Site) {
    let store = site.open().await;
    let blob = store.put("withdrawn").await.unwrap();
    let end = store.stat(blob).await.unwrap().holds;
    let change = HoldChange { end, is_withdrawn: true, ..HoldChange::of(blob) };
    assert!(store.change_holds(vec![change]).await.unwrap().is_empty());
    assert!(store.remove_older_than(Duration::ZERO).await.unwrap().blobs.is_empty());
    assert_eq!(store.expire_uploads(Duration::ZERO, Duration::ZERO).await.unwrap(), 0);
    assert_eq!(store.stat(blob).await.unwrap().kept, Some(Kept::Withdrawn));
    assert!(Source::open(&store, blob).await.is_err() && store.get(blob).await.is_ok());
    assert_eq!(store.remove_withdrawn(Duration::ZERO).await.unwrap().blobs, [blob]);
}

pub async fn a_blob_is_listed_under_each_file_name_that_it_came_with(site: Site) {
    let store = site.open().await;
    for name in ["a.txt", "b.txt", "a.txt"] {
        store.add(site.write(name, "equal")).await.unwrap();
    }
    let terms =
        Terms { uploader: Some("ann".into()), label: Some("c.txt".into()), ..Terms::default() };
    store.with_terms(terms).receive(upload(b"equal"), None).await.unwrap();
    let listed = store.list(None, 9).await.unwrap().remove(0);
    assert_eq!(listed.name.as_deref(), Some("a.txt"));
    assert_eq!(listed.other_names, ["b.txt", "c.txt"]);
}

pub async fn an_uploaders_room_counts_each_blob_once(site: Site) {
    let store = site.open().await;
    let ann = Terms { uploader: Some("ann".into()), ..Terms::default() };
    let members = store.with_terms(Terms { is_member: true, ..ann.clone() });
    let [shared, member, loose] = [100, 2000, 30_000].map(data);
    for blob in [&shared, &member, &loose] {
        members.receive(upload(blob), None).await.unwrap();
    }
    let folder = directory(&[("a", &shared), ("b", &member)]);
    for blob in [&shared, &folder] {
        store.with_terms(ann.clone()).receive(upload(blob), None).await.unwrap();
    }
    upload_as(&store, "bob", b"bob's").await;
    let members = vec![hash(&member), hash(&loose), hash(b"gone")];
    let room =
        store.room_of(Uploader { name: "ann".into(), wanted: vec![], members }).await.unwrap();
    assert_eq!(room.bytes, 32_100 + folder.len() as u64);
    assert_eq!(room.loose, [hash(&loose)]);
    let bob = Uploader { name: "bob".into(), wanted: vec![hash(&folder)], members: vec![] };
    assert_eq!(store.room_of(bob).await.unwrap().bytes, 2105 + folder.len() as u64);
}
