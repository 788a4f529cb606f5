//! A static site in a bucket: the objects of a [`Publisher`]'s folder, with the headers that
//! the bucket, or a CDN in front of it, is to serve them with.

use super::Bucket;
use super::objects::{AT_ONCE, Objects, Serving};
use super::write::counted;
use crate::{Blob, Builder, Error, Pack, Published, Publisher};
use async_trait::async_trait;
use baostream_blob::{
    Append, Destination, Event, FeedTerms, Listener, Role, Wanted, run_all, unblock,
};
use baostream_encoding::{Format, GroupSize, Hash, Layout, Params, VerifiedLen};
use baostream_files::local::{LocalBlob, Place};
use baostream_protocol::feed::Part;
use baostream_protocol::{Feed, FeedName, MediaType};
use baostream_publish::Outlet;
use baostream_publish::site::SiteStorage;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A [`Publisher`] that writes its site to a bucket. It needs a tokio runtime.
#[derive(Debug, Clone)]
pub struct BucketSite {
    outlet: Outlet,
    url: String,
}

pub(super) struct SiteObjects {
    pub bucket: Arc<Bucket>,
    pub url: String,
}

impl BucketSite {
    /// Has `publisher` build its site at `s3://BUCKET/PREFIX`, in place of a folder. The bucket is
    /// reached as `options` would reach a store.
    pub async fn open(publisher: &Publisher, url: &str, options: &Builder) -> Result<Self, Error> {
        let location = url.strip_prefix("s3://");
        let location =
            location.ok_or(Error::Unsupported("a bucket is written as s3://BUCKET/PREFIX"))?;
        if publisher.group_size() != GroupSize::DEFAULT {
            return Err(Error::Unsupported("a site in a bucket has groups of 16 KiB"));
        }
        let objects = Objects::connect(location, options)?;
        if objects.has_store().await? {
            return Err(Error::Unsupported(
                "there is a store at this place, whose gc would remove a site; choose another prefix",
            ));
        }
        let bucket = Bucket { is_site: true, ..Bucket::with_objects(objects)? }.into();
        let url = url.trim_end_matches('/').to_owned();
        let site = SiteObjects { bucket, url: url.clone() };
        Ok(Self { outlet: publisher.outlet_to(Arc::new(site)), url })
    }

    /// As [`Publisher::publish`]. A blob that is there is read back, and sent only if it is damaged.
    pub async fn publish(&self, path: impl AsRef<Path>) -> Result<Published, Error> {
        Ok(Published::of(self.outlet.send(path.as_ref()).await?, self.url.as_ref()))
    }
}

impl From<BucketSite> for Outlet {
    fn from(site: BucketSite) -> Self {
        site.outlet
    }
}

impl SiteObjects {
    /// Makes a blob of the growing file that `feed` names. Its outboard is made on this machine.
    async fn take_run(&self, feed: &Feed) -> Result<(), Error> {
        let scratch = std::env::temp_dir();
        let mut file = tempfile::tempfile().map_err(Error::at(&scratch))?;
        let mut parts = self.feeds().run_bytes(feed, Part::Data, 0..feed.size().unverified());
        while let Some(bytes) = parts.try_next().await? {
            let write = move || file.write_all(&bytes).map(|()| file);
            file = unblock(write).await.map_err(Error::at(&scratch))?;
        }
        let encode = move || {
            let mut outboard = tempfile::tempfile()?;
            let root = Params::default().encode_file(Format::Outboard, &file, &mut outboard)?;
            Ok((root, Place::File(file.into(), 0), Place::File(outboard.into(), 0)))
        };
        let (root, data, outboard) = unblock(encode).await.map_err(Error::at(&scratch))?;
        let hash = feed.hash();
        if root.hash() != hash {
            return Err(Error::Mismatch { expected: hash, actual: root.hash() });
        }
        let layout = Layout::new(root.verified_len(), GroupSize::DEFAULT);
        let pieces =
            Arc::new(LocalBlob { hash, layout, data, outboard, path: scratch, cache: None });
        let mut wanted = Wanted::new(hash, None, Role::Own);
        wanted.name = Some(feed.file_name().to_owned());
        let blob = Blob::new(hash, root.verified_len(), pieces);
        self.take_blob(&wanted, blob, &Listener::default()).await
    }

    async fn if_missing(
        &self,
        wanted: Wanted,
        listener: &Listener,
    ) -> Result<Option<Wanted>, Error> {
        let Some(size) = wanted.size else { return Ok(Some(wanted)) };
        // Reading the blob back proves this length too.
        let len = VerifiedLen::from_record(size);
        if !self.bucket.holds_sound_copy(wanted.hash, len, fastrand::u32(..), &|_| {}).await? {
            return Ok(Some(wanted));
        }
        listener.tell(Event::Reused(size));
        Ok(None)
    }
}

#[async_trait]
impl Destination for SiteObjects {
    async fn missing(
        &self,
        wanted: Vec<Wanted>,
        listener: &Listener,
    ) -> Result<Vec<Wanted>, Error> {
        let checks = stream::iter(wanted).map(|wanted| self.if_missing(wanted, listener));
        let missing: Vec<_> = checks.buffered(AT_ONCE).try_collect().await?;
        Ok(missing.into_iter().flatten().collect())
    }

    async fn take_blob(
        &self,
        wanted: &Wanted,
        blob: Blob,
        listener: &Listener,
    ) -> Result<(), Error> {
        let bucket = &self.bucket;
        let len = blob.verified_len();
        let shown = AtomicU64::new(0);
        let reached =
            |offset| listener.tell(Event::Transferred(offset - shown.swap(offset, Relaxed)));
        let [data, outboard] = bucket.objects.blob_keys(wanted.hash);
        let media_type = MediaType::of_file(wanted.name.as_deref().unwrap_or_default());
        let content = counted(blob.bytes(0..u64::MAX), &reached);
        bucket.send(&data, len.get(), content, Serving::Immutable(media_type.as_str())).await?;
        let size = Layout::new(len, GroupSize::DEFAULT).size();
        let serving = Serving::Immutable(MediaType::BYTES.as_str());
        bucket.send(&outboard, size, blob.outboard(0..u64::MAX), serving).await
    }

    async fn take_small(
        &self,
        blobs: Vec<(Wanted, Bytes)>,
        listener: &Listener,
    ) -> Result<(), Error> {
        let take = |(wanted, bytes): (Wanted, Bytes)| async move {
            self.take_blob(&wanted, Blob::from_bytes(bytes), listener).await
        };
        run_all(blobs, AT_ONCE, take).await
    }

    async fn take_pack(&self, hash: Hash, pack: Pack) -> Result<(), Error> {
        let key = self.bucket.objects.pack_key(hash);
        let serving = Serving::Replaceable(MediaType::BYTES.as_str());
        self.bucket.send(&key, pack.size(), pack.bytes(0..pack.size()), serving).await
    }

    async fn present_feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        self.feeds().feed(name).await
    }

    async fn take_feed(&self, feed: &Feed, terms: FeedTerms) -> Result<(), Error> {
        let feeds = self.feeds();
        if let Some(growing) = feeds.run_ended_by(feed).await? {
            self.take_run(&growing).await?;
        }
        feeds.replace(feed, terms, async { Ok(()) }.boxed()).await
    }

    async fn append(&self, append: Append) -> Result<(), Error> {
        self.feeds().append(append).await
    }
}
