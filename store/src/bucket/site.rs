//! A static site in a bucket: the objects of a [`Publisher`]'s folder, with the headers that
//! the bucket, or a CDN in front of it, is to serve them with.

use super::Bucket;
use super::objects::{AT_ONCE, Objects, Serving};
use super::write::counted;
use crate::{Blob, Builder, Error, Pack, Published, Publisher};
use async_trait::async_trait;
use baostream_blob::{Append, Destination, Event, Listener, Wanted, run_all};
use baostream_encoding::{GroupSize, Hash, Layout, VerifiedLen};
use baostream_protocol::{Feed, FeedName, MediaType};
use baostream_publish::Outlet;
use baostream_publish::feed::FeedStorage;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A [`Publisher`] that writes its site to a bucket. It needs a tokio runtime.
#[derive(Debug, Clone)]
pub struct BucketSite {
    outlet: Outlet,
    url: String,
}

struct SiteObjects(Arc<Bucket>);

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
        let site = SiteObjects(Bucket::with_objects(objects)?.into());
        let url = url.trim_end_matches('/').to_owned();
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
    fn feeds(&self) -> &(dyn FeedStorage + 'static) {
        &*self.0
    }

    async fn if_missing(
        &self,
        wanted: Wanted,
        listener: &Listener,
    ) -> Result<Option<Wanted>, Error> {
        let Some(size) = wanted.size else { return Ok(Some(wanted)) };
        // Reading the blob back proves this length too.
        let len = VerifiedLen::from_record(size);
        if !self.0.holds_sound_copy(wanted.hash, len, fastrand::u32(..), &|_| {}).await? {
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
        let bucket = &self.0;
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
        let key = self.0.objects.pack_key(hash);
        let serving = Serving::Replaceable(MediaType::BYTES.as_str());
        self.0.send(&key, pack.size(), pack.bytes(0..pack.size()), serving).await
    }

    async fn present_feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        self.feeds().feed(name).await
    }

    async fn take_feed(&self, feed: &Feed) -> Result<(), Error> {
        self.feeds().replace(feed, async { Ok(()) }.boxed()).await
    }

    async fn append(&self, _: Append) -> Result<(), Error> {
        Err(Error::Unsupported(
            "an object cannot grow, so a site in a bucket takes no growing file; push it to a \
             server, which may keep it in a bucket",
        ))
    }
}
