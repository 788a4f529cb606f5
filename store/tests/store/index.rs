//! A bucket's index of what keeps each blob, and the spacing of its writes, on a mock that counts.

use crate::cases::{directory, upload};
use async_trait::async_trait;
use baostream_blob::Terms;
use baostream_harness::hash;
use baostream_store::object_store::{self, memory::InMemory, path::Path, *};
use baostream_store::{Kept, Source, Store, Uploads};
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::{fmt, time::Duration};
use tokio::time::Instant;

#[derive(Debug, Default)]
struct Counting {
    objects: InMemory,
    requests: AtomicUsize,
    /// When each key was last put, and how often that came within a second of the time before.
    puts: Mutex<(HashMap<Path, Instant>, usize)>,
}

impl Counting {
    async fn open(self: &Arc<Self>, builder: baostream_store::Builder) -> Store {
        builder.object_store(self.clone()).open("s3://mock").await.unwrap()
    }

    fn count(&self) -> &InMemory {
        self.requests.fetch_add(1, Relaxed);
        &self.objects
    }

    /// Leaves the store as a release without an index has written it.
    async fn drop_index(&self) {
        for folder in ["keepers", "order"] {
            let keys = self.objects.list(Some(&folder.into())).map_ok(|it| it.location).boxed();
            self.objects.delete_stream(keys).try_collect::<Vec<_>>().await.unwrap();
        }
        self.objects.put(&"baostream.json".into(), r#"{"format":2}"#.into()).await.unwrap();
    }
}

impl fmt::Display for Counting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mock")
    }
}

#[async_trait]
impl ObjectStore for Counting {
    async fn put_opts(&self, key: &Path, bytes: PutPayload, opts: PutOptions) -> Result<PutResult> {
        {
            let (times, hasty) = &mut *self.puts.lock().unwrap();
            let before = times.insert(key.clone(), Instant::now());
            *hasty += usize::from(before.is_some_and(|it| it.elapsed() < Duration::from_secs(1)));
        }
        self.count().put_opts(key, bytes, opts).await
    }

    async fn put_multipart_opts(
        &self,
        key: &Path,
        opts: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.count().put_multipart_opts(key, opts).await
    }

    async fn get_opts(&self, key: &Path, options: GetOptions) -> Result<GetResult> {
        self.count().get_opts(key, options).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.count().delete_stream(keys)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.count().list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.count().list_with_delimiter(prefix).await
    }

    async fn copy_opts(
        &self,
        from: &Path,
        to: &Path,
        opts: object_store::CopyOptions,
    ) -> Result<()> {
        self.count().copy_opts(from, to, opts).await
    }
}

/// Gives the store `count` folders of one file, each of which only its name keeps.
async fn fill(store: &Store, count: usize) {
    let unheld = store.with_terms(Terms { is_member: true, ..Terms::default() });
    for number in 0..count {
        let file = number.to_string().into_bytes();
        unheld.receive(upload(&file), None).await.unwrap();
        let folder = unheld.receive(upload(&directory(&[("file", &file)])), None).await.unwrap();
        store.set_name(&format!("name {number}"), folder.hash).await.unwrap();
    }
}

#[tokio::test]
async fn the_work_of_a_request_does_not_grow_with_the_store() {
    let mut counts = Vec::new();
    for names in [30, 150] {
        let mock = Arc::new(Counting::default());
        fill(&mock.open(Store::builder()).await, names).await;
        let store = mock.open(Store::builder()).await;
        let extra = store.put("extra").await.unwrap();
        let taken = || mock.requests.swap(0, Relaxed);
        taken();
        assert_eq!(store.remove(extra).await.unwrap(), None);
        assert_eq!(store.remove(hash(b"1")).await.unwrap(), Some(Kept::Member));
        let deletes = taken();
        Source::open(&store, hash(b"2")).await.unwrap();
        let read = taken();
        assert_eq!(store.list_names(None, 10).await.unwrap().len(), 10);
        let names = taken();
        assert!(store.entries(None, 10).await.unwrap().iter().all(|entry| entry.kept.is_some()));
        counts.push([deletes, read, names, taken()]);
    }
    assert_eq!(counts[0], counts[1]);
}

#[tokio::test]
async fn a_store_without_an_index_loses_nothing_and_gc_gives_it_one() {
    let mock = Arc::new(Counting::default());
    fill(&mock.open(Store::builder()).await, 40).await;
    mock.drop_index().await;
    let store = mock.open(Store::builder()).await;
    let check = async || {
        assert_eq!(store.remove(hash(b"1")).await.unwrap(), Some(Kept::Member));
        let folder = store.resolve("name 1").await.unwrap();
        assert_eq!(store.remove(folder).await.unwrap(), Some(Kept::Named));
        assert_eq!(store.list(None, 999).await.unwrap().len(), 80);
        assert_eq!(store.list_names(Some("name 8"), 9).await.unwrap()[0].0, "name 9");
        mock.requests.store(0, Relaxed);
        Source::open(&mock.open(Store::builder()).await, hash(b"2")).await.unwrap();
        mock.requests.load(Relaxed)
    };
    assert!(check().await > 80);
    assert!(store.gc().await.unwrap().blobs.is_empty());
    assert!(check().await < 20);

    // A kill may leave links that stand for nothing.
    let folder = store.remove_name("name 3").await.unwrap();
    let name = baostream_store::Hold::digest_of_name("name 4");
    let file = hash(b"3");
    for link in [format!("keepers/{folder}/name-{name}"), format!("keepers/{file}/in-{name}")] {
        mock.objects.put(&link.into(), "".into()).await.unwrap();
    }
    assert!(Source::open(&store, file).await.is_err());
    assert_eq!(store.remove(folder).await.unwrap(), None);
    assert_eq!(store.remove(file).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn writes_to_one_key_are_spaced_even_between_processes() {
    for is_spaced in [false, true] {
        let mock = Arc::new(Counting::default());
        let builder = if is_spaced { Store::builder().space_writes() } else { Store::builder() };
        let stores = [mock.open(builder.clone()).await, mock.open(builder).await];
        let blobs = stores[0].put_many(["one", "two"]).await.unwrap();
        stores[0].put("one").await.unwrap();
        for (store, blob) in [(0, 0), (0, 1), (1, 0), (0, 1)] {
            stores[store].set_name("release", blobs[blob]).await.unwrap();
        }
        assert_eq!(mock.puts.lock().unwrap().1 == 0, is_spaced);
    }
}
