//! A static site in a bucket: the objects of a [`Publisher`]'s folder, with the headers that
//! the bucket, or a CDN in front of it, is to serve them with.

use super::Bucket;
use super::objects::{Objects, Serving};
use super::write::{counted, run_all};
use crate::feed::{Append, Outlet, Shelf, Stored};
use crate::{Blob, Builder, Error, Files, Filter, Published, Publisher, Source, unblock};
use async_trait::async_trait;
use baostream_encoding::{GroupSize, Layout};
use baostream_protocol::{Feed, FeedName, MediaType};
use futures_util::FutureExt;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fmt, sync::Arc};

/// A [`Publisher`] that writes its site to a bucket. It needs a tokio runtime.
#[derive(Clone)]
pub struct BucketSite {
    publisher: Publisher,
    url: String,
    bucket: Arc<Bucket>,
}

impl Publisher {
    /// Builds the site at `s3://BUCKET/PREFIX`, in place of a folder. The bucket is reached as
    /// `options` would reach a store.
    pub async fn in_bucket(self, url: &str, options: &Builder) -> Result<BucketSite, Error> {
        let location = url.strip_prefix("s3://");
        let location =
            location.ok_or(Error::Unsupported("a bucket is written as s3://BUCKET/PREFIX"))?;
        if self.params.group() != GroupSize::DEFAULT {
            return Err(Error::Unsupported("a site in a bucket has groups of 16 KiB"));
        }
        let objects = Objects::connect(location, options)?;
        if objects.has_store().await? {
            return Err(Error::Unsupported(
                "there is a store at this place, whose gc would remove a site; choose another prefix",
            ));
        }
        let url = url.trim_end_matches('/').to_owned();
        Ok(BucketSite { publisher: self, url, bucket: Bucket::with_objects(objects)?.into() })
    }
}

impl BucketSite {
    /// As [`Publisher::publish`]. An object that is there with the right size is not sent again.
    pub async fn publish(&self, path: impl AsRef<Path>) -> Result<Published, Error> {
        let (path, Publisher { filter, packer, progress, .. }) = (path.as_ref(), &self.publisher);
        let (mut files, owned) = (Files::new().with_filter(filter.clone()), path.to_owned());
        let (added, files) = unblock(move || (files.add(&owned, &|_| {}), files)).await;
        let (added, mut seen) = (added?, HashSet::new());
        let top = files.open(added.hash).await?;
        let members = added.directory.iter().flat_map(|directory| directory.members());
        let members = Vec::from_iter(members.filter(|member| seen.insert(member.hash)));
        let total =
            members.iter().map(|it| it.size.unverified()).sum::<u64>() + top.verified_len().get();
        let done = AtomicU64::new(0);
        let advance = |count| progress(done.fetch_add(count, Relaxed) + count, total);
        let put = |hash| {
            let (files, advance) = (&files, &advance);
            async move { self.put(&files.open(hash).await?, advance).await }
        };
        // The members go first, so that a directory never names a missing blob.
        run_all(members.iter().map(|member| put(member.hash)).collect()).await?;
        self.put(&top, &advance).await?;

        let (hash, len) = (added.hash, top.verified_len());
        let place =
            |extension: &str| PathBuf::from(format!("{}/blobs/{hash}.{extension}", self.url));
        if let Some(packer) = packer {
            let pack = packer.clone().filter(filter.clone()).make(path, hash).await?;
            let (key, serving) = (
                self.bucket.objects.pack_key(hash),
                Serving::Replaceable(MediaType::BYTES.as_str()),
            );
            self.bucket.send(&key, pack.size(), pack.bytes(0..pack.size()), serving).await?;
        }
        let (outboard, pack) = (place("obao"), packer.as_ref().map(|_| place("pack")));
        Ok(Published {
            hash,
            len,
            outboard,
            pack,
            directory: added.directory,
            skipped: added.skipped,
        })
    }

    async fn put(&self, blob: &Blob, advance: &(dyn Fn(u64) + Sync)) -> Result<(), Error> {
        let (bucket, len, shown) = (&self.bucket, blob.verified_len(), AtomicU64::new(0));
        let reached = |offset: u64| advance(offset - shown.swap(offset, Relaxed));
        let [data, outboard] = bucket.objects.blob_keys(blob.hash());
        let media_type = MediaType::of_file(blob.name().unwrap_or_default());
        let outboard_size = Layout::new(len, GroupSize::DEFAULT).size();
        for (key, size, media_type, content) in [
            (data, len.get(), media_type, counted(blob.bytes(0..u64::MAX), &reached)),
            (outboard, outboard_size, MediaType::BYTES, blob.outboard(0..u64::MAX)),
        ] {
            if bucket.patient.size(&key).await? != Some(size) {
                bucket.send(&key, size, content, Serving::Immutable(media_type.as_str())).await?;
            }
        }
        reached(len.get());
        Ok(())
    }

    fn shelf(&self) -> &(dyn Shelf + 'static) {
        &*self.bucket
    }
}

#[async_trait]
impl Outlet for BucketSite {
    async fn feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        self.shelf().feed(name).await
    }

    async fn add(&self, path: &Path, _: bool) -> Result<Stored, Error> {
        let Published { hash, len, skipped, .. } = self.publish(path).await?;
        Ok(Stored { hash, len, skipped })
    }

    async fn append(&self, _: Append) -> Result<(), Error> {
        Err(Error::Unsupported(
            "an object cannot grow, so a site in a bucket takes no growing file; push it to a \
             server, which may keep it in a bucket",
        ))
    }

    async fn put_feed(&self, feed: &Feed) -> Result<(), Error> {
        self.shelf().replace(feed, async { Ok(()) }.boxed()).await
    }

    fn filter(&self) -> &Filter {
        &self.publisher.filter
    }

    fn set_filter(&mut self, filter: Filter) {
        self.publisher.filter = filter;
    }

    fn makes_packs(&self) -> bool {
        self.publisher.packer.is_some()
    }

    fn may_pass(&self, error: &Error) -> bool {
        matches!(error, Error::Unavailable(_))
    }
}

impl fmt::Debug for BucketSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BucketSite").field(&self.url).finish()
    }
}
