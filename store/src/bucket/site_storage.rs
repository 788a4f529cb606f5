//! A site in a bucket as what is read back and pruned. Publishers and prunes keep apart by the same
//! leases as a store's writers and its `gc`.

use super::lease::Purpose;
use super::objects::{AT_ONCE, BLOBS, RECORDS};
use super::read::BucketBlob;
use super::site::SiteObjects;
use crate::{Blob, Error};
use async_trait::async_trait;
use baostream_encoding::{GroupSize, Hash, Layout, VerifiedLen};
use baostream_publish::feed::{FeedStorage, Work};
use baostream_publish::site::{Deletion, SiteStorage};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

impl SiteObjects {
    async fn size_of(&self, hash: Hash) -> Result<Option<u64>, Error> {
        let [data, _] = self.bucket.objects.blob_keys(hash);
        self.bucket.patient.size(&data).await
    }
}

#[async_trait]
impl SiteStorage for SiteObjects {
    fn location(&self) -> String {
        self.url.clone()
    }

    fn feeds(&self) -> Arc<dyn FeedStorage> {
        self.bucket.clone()
    }

    fn has_paged_runs(&self) -> bool {
        true
    }

    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        let len = VerifiedLen::from_record(self.size_of(hash).await?.ok_or(Error::NotFound(hash))?);
        let layout = Layout::new(len, GroupSize::DEFAULT);
        let bucket = self.bucket.clone();
        let pieces = BucketBlob { bucket, hash, layout, edition: fastrand::u32(..) };
        Ok(Blob::new(hash, len, Arc::new(pieces)))
    }

    async fn absent(&self, hashes: &[Hash]) -> Result<Vec<Hash>, Error> {
        let look = |hash: Hash| async move { Ok::<_, Error>((hash, self.size_of(hash).await?)) };
        let sizes: Vec<_> =
            stream::iter(hashes.to_vec()).map(look).buffered(AT_ONCE).try_collect().await?;
        Ok(sizes.into_iter().filter(|(_, size)| size.is_none()).map(|(hash, _)| hash).collect())
    }

    async fn blobs(&self) -> Result<HashMap<Hash, u64>, Error> {
        let mut sizes = HashMap::new();
        let mut objects = self.bucket.objects.hashes(BLOBS, None);
        while let Some((hash, size)) = objects.try_next().await? {
            *sizes.entry(hash).or_default() += size;
        }
        Ok(sizes)
    }

    async fn remove_blobs(&self, hashes: &[Hash]) -> Result<(), Error> {
        let objects = &self.bucket.objects;
        let mut keys = Vec::new();
        for hash in hashes {
            keys.extend(objects.blob_keys(*hash));
            keys.push(objects.pack_key(*hash));
        }
        objects.delete(keys).await
    }

    async fn has_records(&self) -> Result<bool, Error> {
        Ok(self.bucket.patient.list(RECORDS, None).try_next().await?.is_some())
    }

    async fn record_names(&self) -> Result<Vec<String>, Error> {
        let objects: Vec<_> = self.bucket.objects.list(RECORDS, None).try_collect().await?;
        Ok(objects.iter().filter_map(|it| it.location.filename()).map(str::to_owned).collect())
    }

    async fn get_record(&self, name: &str) -> Result<Option<Bytes>, Error> {
        self.bucket.objects.get(&self.bucket.objects.verbatim_key(RECORDS, name)).await
    }

    async fn put_record(&self, name: &str, text: Option<Bytes>) -> Result<(), Error> {
        let objects = &self.bucket.patient;
        let key = objects.verbatim_key(RECORDS, name);
        match text {
            Some(text) => objects.put(&key, text).await,
            None => objects.delete(vec![key]).await,
        }
    }

    async fn writing(&self, hashes: &HashSet<Hash>, work: Work<'_>) -> Result<(), Error> {
        self.bucket.patient.writing(hashes, work).await
    }

    async fn try_deleting(
        &self,
        hashes: &HashSet<Hash>,
        work: Deletion<'_>,
    ) -> Result<bool, Error> {
        let objects = &self.bucket.objects;
        let key = objects.lease_key(Purpose::Delete);
        let work = async { work(objects.leased(Purpose::Write, Some(&key)).await?).await };
        objects.holding(Purpose::Delete, &key, hashes, work).await.map(|()| true)
    }
}
