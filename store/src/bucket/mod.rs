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
mod keep;
mod kept;
mod keys;
mod lease;
mod objects;
mod packs;
mod read;
mod site;
mod site_storage;
mod uploads;
mod write;

pub use keys::BucketKeys;
pub use site::BucketSite;

use crate::store::backend::{Backend, Found, Keeper, Take};
use crate::store::batch::{Batch, Item};
use crate::store::holds::{Holders, Release, name_digest, uploaders_of};
use crate::store::packs::NewPack;
use crate::{Builder, Entry, Error, Garbage, Held, Hold, Kept, Listing, Pack};
use async_trait::async_trait;
use baostream_blob::Terms;
use baostream_encoding::{GroupSize, Hash, Layout, Piece, Ranges, VerifiedLen};
use baostream_protocol::FeedName;
use baostream_publish::feed::FeedStorage;
use connect::Patience;
use futures_util::future::try_join;
use futures_util::stream::{StreamExt, TryStreamExt};
use object_store::{ObjectMeta, path::Path};
use objects::{AT_ONCE, NAMES, Name, Objects, RECORDS, Record};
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

    /// The name is hashed, so that any text makes a key that every server takes.
    fn name_key(&self, name: &str) -> Path {
        self.objects.key(NAMES, name_digest(name))
    }

    async fn put_name(&self, name: &str, hash: Hash) -> Result<(), Error> {
        let content = Name { name: name.to_owned(), hash: hash.to_string() };
        self.patient.put_json(&self.name_key(name), &content).await
    }

    /// Up to `limit` blobs after `after`, each with its holds.
    async fn page(
        &self,
        after: Option<Hash>,
        limit: usize,
    ) -> Result<Vec<(Listing, Vec<Hold>)>, Error> {
        let objects = &self.objects;
        let read = |(hash, _)| async move {
            Ok(objects.record(hash).await?.map(|record| record.listing(hash)))
        };
        let listings = objects.hashes(RECORDS, after).map_ok(read).try_buffered(AT_ONCE);
        let listings = listings.try_filter_map(|listing| ready(Ok(listing)));
        let page: Vec<Listing> = listings.take(limit).try_collect().await?;
        let (Some(first), Some(last)) = (page.first(), page.last()) else { return Ok(Vec::new()) };
        let mut holds = self.holds_between(first.hash, last.hash).await?;
        let with_holds = |listing: Listing| {
            let holds = holds.remove(&listing.hash).unwrap_or_default();
            (listing, holds)
        };
        Ok(page.into_iter().map(with_holds).collect())
    }

    /// Runs `work` as a task, which goes on to its end even if the caller leaves. So it drops its
    /// lease, for which others would wait, and tidies up.
    async fn to_the_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Result<T, Error> {
        tokio::spawn(work).await.map_err(|error| self.objects.failed(error))?
    }

    async fn name_at(&self, key: Path) -> Result<Option<(String, Hash)>, Error> {
        let Some(Name { name, hash }) = self.objects.get_json(&key).await? else { return Ok(None) };
        let damaged = |error| self.objects.failed(format_args!("{key} is damaged: {error}"));
        Ok(Some((name, Hash::from_hex(hash).map_err(damaged)?)))
    }

    async fn all_names(&self) -> Result<Vec<(String, Hash)>, Error> {
        let names = self
            .objects
            .list(NAMES, None)
            .map_ok(|object: ObjectMeta| self.name_at(object.location));
        names.try_buffered(AT_ONCE).try_filter_map(|name| ready(Ok(name))).try_collect().await
    }
}

impl Record {
    fn listing(self, hash: Hash) -> Listing {
        let listing = Listing::new(hash, VerifiedLen::from_record(self.len));
        Listing { name: self.label, is_directory: self.directory, ..listing }
    }
}

fn entry(
    Listing { hash, len, name, is_directory, .. }: Listing,
    holds: Vec<Hold>,
    kept: Option<Kept>,
    pack_size: Option<u64>,
) -> Entry {
    Entry {
        hash,
        held: Held::whole(len),
        label: name,
        is_directory,
        kept,
        path: None,
        pack_size,
        uploaders: uploaders_of(&holds),
        holds,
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
        feed: FeedName,
        hash: Hash,
        until: u64,
    ) -> Result<(), Error> {
        self.put_earlier_state(&feed, hash, until).await
    }

    async fn drop_earlier_states(self: Arc<Self>, feed: FeedName) -> Result<(), Error> {
        self.delete_earlier_states(Some(&feed)).await
    }

    async fn holders(self: Arc<Self>, hash: Hash) -> Result<Holders, Error> {
        self.holders_of(hash, &self.record(hash).await?).await
    }

    async fn stat(self: Arc<Self>, hash: Hash) -> Result<Entry, Error> {
        let listing = self.record(hash).await?.listing(hash);
        let holds = self.holds_of(hash).await?;
        let kept = if holds.is_empty() {
            self.keepers().await?.claims_of(hash, false).kept()
        } else {
            Some(Kept::Added)
        };
        Ok(entry(listing, holds, kept, self.objects.size(&self.objects.pack_key(hash)).await?))
    }

    async fn listing(self: Arc<Self>, hash: Hash) -> Result<Listing, Error> {
        Ok(self.record(hash).await?.listing(hash))
    }

    async fn entries(
        self: Arc<Self>,
        after: Option<Hash>,
        limit: usize,
    ) -> Result<Vec<Entry>, Error> {
        let page = self.page(after, limit).await?;
        let Some(last) = page.last().map(|(listing, _)| listing.hash) else {
            return Ok(Vec::new());
        };
        let keepers = self.keepers().await?;
        let packs = self.pack_sizes(after, last).await?;
        let describe = |(listing, holds): (Listing, Vec<Hold>)| {
            let kept = keepers.claims_of(listing.hash, !holds.is_empty()).kept();
            let pack = packs.get(&listing.hash).copied();
            entry(listing, holds, kept, pack)
        };
        Ok(page.into_iter().map(describe).collect())
    }

    async fn list(
        self: Arc<Self>,
        after: Option<Hash>,
        limit: usize,
    ) -> Result<Vec<Listing>, Error> {
        let describe = |(listing, holds): (Listing, Vec<Hold>)| Listing {
            is_added: !holds.is_empty(),
            uploaders: uploaders_of(&holds),
            ..listing
        };
        Ok(self.page(after, limit).await?.into_iter().map(describe).collect())
    }

    async fn keep(self: Arc<Self>, hash: Hash, by: Keeper) -> Result<Listing, Error> {
        self.keep_one(hash, by).await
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

    async fn expire(self: Arc<Self>, before: SystemTime, dry_run: bool) -> Result<Garbage, Error> {
        let bucket = self.clone();
        self.to_the_end(async move { bucket.expire_holds(before, dry_run).await }).await
    }

    async fn resolve(self: Arc<Self>, name: String) -> Result<Option<Hash>, Error> {
        match self.name_at(self.name_key(&name)).await? {
            Some((_, hash)) => Ok(Some(hash)),
            None => self.objects.check().await.map(|()| None),
        }
    }

    async fn remove_name(self: Arc<Self>, name: String) -> Result<(), Error> {
        self.objects.delete(vec![self.name_key(&name)]).await
    }

    async fn names(self: Arc<Self>) -> Result<Vec<(String, Hash)>, Error> {
        let mut names = self.all_names().await?;
        names.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(names)
    }

    async fn collect(self: Arc<Self>, dry_run: bool, _: u64) -> Result<Garbage, Error> {
        let bucket = self.clone();
        self.to_the_end(async move { bucket.collect_garbage(dry_run).await }).await
    }

    async fn check(self: Arc<Self>) -> Result<(), Error> {
        self.objects.check().await
    }
}
