//! Keeps blobs that are in the bucket already.

use super::Bucket;
use super::objects::{AT_ONCE, RECORDS, Record};
use crate::store::backend::Keeper;
use crate::store::labels::other_labels;
use crate::{Error, Listing};
use baostream_blob::Terms;
use baostream_encoding::{GroupSize, Hash, Layout, VerifiedLen};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::collections::HashSet;
use std::future::ready;

impl Bucket {
    pub(super) async fn keep_one(&self, hash: Hash, by: Keeper) -> Result<Listing, Error> {
        let objects = &self.patient;
        let label = match &by {
            Keeper::Upload(terms) if terms.is_member => {
                return Ok(self.whole_record(hash).await?.listing(hash));
            }
            Keeper::Upload(terms) | Keeper::Add(terms) => terms.label.clone(),
            Keeper::Name(change) => Some(change.name.clone()),
        };
        // Most blobs that a client asks about are new, and those need no lease.
        self.record(hash).await?;
        let work = async {
            let old = self.whole_record(hash).await?;
            let mut record = old.clone();
            if label.is_some() && (record.label.is_none() || matches!(by, Keeper::Add(_))) {
                record.label = label;
            }
            if let Keeper::Upload(terms) | Keeper::Add(terms) = &by {
                record.label = record.label.or(terms.name.clone());
                let labels = [&old.label, &terms.label, &record.label];
                record.other_labels = other_labels(record.other_labels, labels);
                record.first_holder = self.first_holder(hash, Some(&old), terms).await?;
            }
            if record != old {
                objects.put_json(&objects.key(RECORDS, hash), &record).await?;
            }
            match by {
                Keeper::Upload(terms) | Keeper::Add(terms) => self.add_hold(hash, &terms).await?,
                Keeper::Name(change) => self.put_name(&change, hash).await?,
            }
            Ok(record.listing(hash))
        };
        objects.writing(&[hash].into(), work).await
    }

    /// Keeps those of `hashes` that are here under one lease, and returns the others.
    pub(super) async fn keep_all(
        &self,
        mut hashes: Vec<Hash>,
        terms: &Terms,
    ) -> Result<Vec<Hash>, Error> {
        self.objects.check().await?;
        let has_record = |hash| async move { Ok(self.objects.record(hash).await?.is_some()) };
        let listed = filter_hashes(hashes.clone(), has_record).await?;
        if listed.is_empty() {
            return Ok(hashes);
        }
        let keep = |hash| async move {
            match self.whole_record(hash).await {
                Ok(_) => self.add_hold(hash, terms).await.map(|()| true),
                Err(Error::NotFound(_)) => Ok(false),
                Err(error) => Err(error),
            }
        };
        let work = filter_hashes(listed.iter().copied().collect(), keep);
        let kept = self.patient.writing(&listed, work).await?;
        hashes.retain(|hash| !kept.contains(hash));
        Ok(hashes)
    }

    /// A blob's record, if its objects have their sizes.
    async fn whole_record(&self, hash: Hash) -> Result<Record, Error> {
        let record = self.record(hash).await?;
        let outboard = Layout::new(VerifiedLen::from_record(record.len), GroupSize::DEFAULT).size();
        for (key, size) in self.objects.blob_keys(hash).into_iter().zip([record.len, outboard]) {
            if self.patient.size(&key).await? != Some(size) {
                return Err(Error::NotFound(hash));
            }
        }
        Ok(record)
    }
}

/// The hashes that pass `test`, which is run on several at once.
async fn filter_hashes<F: Future<Output = Result<bool, Error>>>(
    hashes: Vec<Hash>,
    test: impl Fn(Hash) -> F,
) -> Result<HashSet<Hash>, Error> {
    let tests = hashes.into_iter().map(|hash| {
        let passes = test(hash);
        async move { Ok(passes.await?.then_some(hash)) }
    });
    let results = stream::iter(Vec::from_iter(tests)).buffer_unordered(AT_ONCE);
    results.try_filter_map(|hash| ready(Ok(hash))).try_collect().await
}
