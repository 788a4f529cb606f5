//! A store in an S3-compatible bucket, which is all that its processes share.
//!
//! A bucket has no transactions, so order stands in for them. A blob's bytes are put first and its
//! record last, and a blob is in the store only while it has a record. A directory follows its
//! members, and a hold or a name follows its blob. Deleting goes the other way round. Whatever a
//! crash leaves is therefore either whole, or garbage that the next `gc` finds.
//!
//! Writers and collectors keep out of each other's way by leases: each puts an object with the
//! hashes that it is at work on, and then looks for the other kind's.

mod connect;
mod feeds;
mod gc;
mod holds;
mod index;
mod keep;
mod keepers;
mod kept;
mod keys;
mod lease;
mod names;
mod objects;
mod pace;
mod packs;
mod read;
mod site;
mod site_storage;
mod uploads;
mod write;

pub use keys::BucketKeys;
pub use site::BucketSite;

use crate::store::backend::{Backend, Collection, Found, Keeper, Take};
use crate::store::batch::{Batch, Item};
use crate::store::feeds::RunFile;
use crate::store::holds::{Holders, Release};
use crate::store::packs::NewPack;
use crate::{Builder, Entry, Error, Garbage, Held, HoldKind, Kept, Listing, Pack};
use async_trait::async_trait;
use baostream_blob::{HoldChange, NameChange, Naming, Room, Terms, Uploader};
use baostream_encoding::{GroupSize, Hash, Layout, Piece, Ranges, VerifiedLen};
use baostream_protocol::FeedName;
use baostream_publish::feed::FeedStorage;
use bytes::Bytes;
use connect::Patience;
use futures_util::future::try_join;
use futures_util::stream::{StreamExt, TryStreamExt};
use objects::{AT_ONCE, COPIED, Objects, RECORDS, Record};
use read::{BucketBlob, Pages};
use std::time::SystemTime;
use std::{future::ready, sync::Arc};
use tokio::sync::Semaphore;

pub(crate) struct Bucket {
    objects: Objects,
    /// The same objects through clients that retry for longer: `patient` for a write's small
    /// requests, and `sending` for those with a blob's bytes.
    patient: Objects,
    sending: Objects,
    pages: Pages,
    known: kept::Known,
    /// A permit for each MiB that uploads may hold.
    memory: Arc<Semaphore>,
    /// Whether readers fetch its objects directly, and it is no store.
    is_site: bool,
}

impl Bucket {
    pub async fn new(location: &str, options: &Builder) -> Result<Self, Error> {
        Self::with_objects(Objects::open(location, options).await?)
    }

    fn with_objects(objects: Objects) -> Result<Self, Error> {
        Ok(Self {
            patient: objects.with_patience(Patience::Long)?,
            sending: objects.with_patience(Patience::Sending)?,
            objects,
            pages: read::pages(),
            known: kept::Known::new(),
            memory: Semaphore::new(write::MEMORY as usize).into(),
            is_site: false,
        })
    }

    /// A bucket that is gone also answers 404, so a missing record is checked against that.
    async fn record(&self, hash: Hash) -> Result<Record, Error> {
        match self.objects.record(hash).await? {
            Some(record) => Ok(record),
            None => self.objects.check().await.and(Err(Error::NotFound(hash))),
        }
    }

    fn found(
        self: Arc<Self>,
        hash: Hash,
        Record { len, label, edition, .. }: Record,
    ) -> Arc<Found> {
        let len = VerifiedLen::from_record(len);
        let blob = BucketBlob {
            bucket: self,
            hash,
            layout: Layout::new(len, GroupSize::DEFAULT),
            edition,
        };
        Arc::new(Found {
            held: Held::whole(len),
            label,
            pieces: Arc::new(blob),
            small: None,
            is_cached: false,
            is_kept: false,
        })
    }

    /// Up to `limit` blobs after `after`, each with its holds and its pack.
    async fn page(&self, after: Option<Hash>, limit: usize) -> Result<Vec<Listing>, Error> {
        let objects = &self.objects;
        let read = |(hash, _)| async move {
            Ok(objects.record(hash).await?.map(|record| record.listing(hash)))
        };
        let listings = objects.hashes(RECORDS, after).map_ok(read).try_buffered(AT_ONCE);
        let listings = listings.try_filter_map(|listing| ready(Ok(listing)));
        let page: Vec<Listing> = listings.take(limit).try_collect().await?;
        let (Some(first), Some(last)) = (page.first(), page.last()) else { return Ok(Vec::new()) };
        let holds = self.holds_between(first.hash, last.hash);
        let (mut holds, packs) = try_join(holds, self.pack_sizes(after, last.hash)).await?;
        let complete = |listing: Listing| {
            let holds = holds.remove(&listing.hash).unwrap_or_default();
            Listing { pack_size: packs.get(&listing.hash).copied(), ..listing.with_holds(holds) }
        };
        Ok(page.into_iter().map(complete).collect())
    }

    /// Adds to blobs that have their holds why each is kept.
    async fn as_entries(&self, listings: Vec<Listing>) -> Result<Vec<Entry>, Error> {
        let unheld = listings.iter().filter(|listing| !listing.is_added);
        let keepers = self.keepers_of(&unheld.map(|listing| listing.hash).collect()).await?;
        let entry = |listing: Listing| {
            let Listing { hash, len, name, is_directory, pack_size, uploaders, holds, .. } =
                listing;
            let kept = keepers.claims_of(hash, !holds.is_empty()).kept_with(&holds);
            let held = Held::whole(len);
            let path = None;
            Entry { hash, held, label: name, is_directory, kept, path, pack_size, uploaders, holds }
        };
        Ok(listings.into_iter().map(entry).collect())
    }

    /// Runs `work` as a task, which goes on to its end even if the caller leaves. So it drops its
    /// lease, for which others would wait, and tidies up.
    async fn to_the_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        tokio::spawn(work).await.map_err(|error| self.objects.failed(error))?
    }
}

impl Record {
    fn listing(self, hash: Hash) -> Listing {
        let listing = Listing::new(hash, VerifiedLen::from_record(self.len));
        Listing {
            name: self.label,
            is_directory: self.directory,
            first_holder: self.first_holder,
            other_names: self.other_labels,
            ..listing
        }
    }
}

#[async_trait]
impl Backend for Bucket {
    fn folder(&self) -> Option<&std::path::Path> {
        None
    }

    fn feed_storage(self: Arc<Self>) -> Arc<dyn FeedStorage> {
        self
    }

    fn take(&self, batch: &Batch, path: &std::path::Path, how: Take) -> Result<Item, Error> {
        match how {
            // Progress counts the upload, which takes far longer than this.
            Take::Copy => batch.outside(path, &|_| {}),
            _ => Err(Error::Unsupported("a store in a bucket cannot read files in place")),
        }
    }

    async fn commit(self: Arc<Self>, batch: Batch) -> Result<(), Error> {
        self.to_the_end(self.clone().commit_batch(batch)).await
    }

    async fn write(self: Arc<Self>, _: Vec<(Hash, Vec<Piece>)>, _: bool) -> Result<(), Error> {
        Err(Error::Unsupported(
            "a store in a bucket holds whole blobs only; for slices or a cache, use a folder",
        ))
    }

    async fn distrust(self: Arc<Self>, _: Hash, _: Ranges) -> Result<(), Error> {
        Ok(())
    }

    async fn open(self: Arc<Self>, hash: Hash) -> Result<Arc<Found>, Error> {
        let record = self.record(hash).await?;
        Ok(self.found(hash, record))
    }

    async fn reopen(self: Arc<Self>, hash: Hash) -> Result<Arc<Found>, Error> {
        let record = Record { edition: fastrand::u32(..), ..self.record(hash).await? };
        Ok(self.found(hash, record))
    }

    async fn open_kept(self: Arc<Self>, hash: Hash) -> Result<Arc<Found>, Error> {
        let (record, is_kept) = try_join(self.record(hash), self.is_still_kept(hash)).await?;
        if is_kept || self.is_readable(hash).await? {
            Ok(self.found(hash, record))
        } else {
            Err(Error::NotFound(hash))
        }
    }

    async fn only_kept(self: Arc<Self>, page: Vec<Listing>) -> Result<Vec<Listing>, Error> {
        self.kept_in(page).await
    }

    async fn add_earlier_state(
        self: Arc<Self>,
        feed: String,
        hash: Hash,
        until: u64,
    ) -> Result<(), Error> {
        self.put_earlier_state(&feed, hash, until).await
    }

    async fn drop_earlier_states(self: Arc<Self>, feed: FeedName) -> Result<(), Error> {
        self.delete_earlier_states(Some(&feed)).await
    }

    async fn run_files(self: Arc<Self>) -> Result<Vec<RunFile>, Error> {
        self.run_pages().await
    }

    async fn holders(self: Arc<Self>, hash: Hash) -> Result<Holders, Error> {
        self.holders_of(hash, &self.record(hash).await?).await
    }

    async fn stat(self: Arc<Self>, hash: Hash) -> Result<Entry, Error> {
        let listing = self.record(hash).await?.listing(hash).with_holds(self.holds_of(hash).await?);
        let pack_size = self.objects.size(&self.objects.pack_key(hash)).await?;
        Ok(self.as_entries(vec![Listing { pack_size, ..listing }]).await?.remove(0))
    }

    async fn listing(self: Arc<Self>, hash: Hash) -> Result<Listing, Error> {
        Ok(self.record(hash).await?.listing(hash))
    }

    async fn entries(
        self: Arc<Self>,
        after: Option<Hash>,
        limit: usize,
    ) -> Result<Vec<Entry>, Error> {
        self.as_entries(self.page(after, limit).await?).await
    }

    async fn list(
        self: Arc<Self>,
        after: Option<Hash>,
        limit: usize,
    ) -> Result<Vec<Listing>, Error> {
        self.page(after, limit).await
    }

    async fn keep(self: Arc<Self>, hash: Hash, by: Keeper) -> Result<Listing, Error> {
        let bucket = self.clone();
        self.to_the_end(async move { bucket.keep_one(hash, by).await }).await
    }

    async fn keep_many(
        self: Arc<Self>,
        hashes: Vec<Hash>,
        terms: Terms,
    ) -> Result<Vec<Hash>, Error> {
        self.keep_all(hashes, &terms).await
    }

    async fn pack(self: Arc<Self>, hash: Hash) -> Result<Option<Pack>, Error> {
        self.find_pack(hash).await
    }

    async fn commit_pack(self: Arc<Self>, hash: Hash, pack: NewPack) -> Result<(), Error> {
        self.to_the_end(self.clone().store_pack(hash, pack)).await
    }

    async fn remove(self: Arc<Self>, hash: Hash, whose: Release) -> Result<Option<Kept>, Error> {
        let bucket = self.clone();
        self.to_the_end(async move { bucket.release(hash, whose).await }).await
    }

    async fn expire(
        self: Arc<Self>,
        before: SystemTime,
        kind: Option<HoldKind>,
        dry_run: bool,
    ) -> Result<Garbage, Error> {
        let bucket = self.clone();
        let release = Release::Before(before, kind);
        self.to_the_end(async move { bucket.expire_holds(release, dry_run).await }).await
    }

    async fn change_holds(self: Arc<Self>, changes: Vec<HoldChange>) -> Result<Vec<Hash>, Error> {
        self.change_all_holds(changes).await
    }

    async fn room_of(self: Arc<Self>, uploader: Uploader) -> Result<Room, Error> {
        self.count_room(uploader).await
    }

    async fn get_marks(self: Arc<Self>, source: Hash) -> Result<Bytes, Error> {
        Ok(self.sending.get(&self.objects.key(COPIED, source)).await?.unwrap_or_default())
    }

    async fn put_marks(self: Arc<Self>, source: Hash, marks: Bytes) -> Result<(), Error> {
        self.sending.put(&self.objects.key(COPIED, source), marks).await
    }

    async fn naming(self: Arc<Self>, name: String) -> Result<Option<Naming>, Error> {
        match self.naming_at(self.name_key(&name)).await? {
            Some(naming) => Ok(Some(naming)),
            None => self.objects.check().await.map(|()| None),
        }
    }

    async fn remove_name(self: Arc<Self>, change: NameChange) -> Result<Hash, Error> {
        let bucket = self.clone();
        self.to_the_end(async move { bucket.delete_name(&change).await }).await
    }

    async fn namings(
        self: Arc<Self>,
        after: Option<String>,
        limit: usize,
    ) -> Result<Vec<Naming>, Error> {
        self.names_after(after.as_deref(), limit).await
    }

    async fn collect(self: Arc<Self>, collection: Collection) -> Result<Garbage, Error> {
        let bucket = self.clone();
        self.to_the_end(async move { bucket.collect_garbage(collection).await }).await
    }

    async fn check(self: Arc<Self>) -> Result<(), Error> {
        self.objects.check().await
    }
}
