//! Packs, which are objects beside their blobs'.

use super::Bucket;
use super::objects::{BLOBS, Serving};
use crate::store::packs::NewPack;
use crate::{Error, Pack};
use baostream_encoding::{Hash, Mode};
use baostream_files::local::in_place::Stamp;
use futures_util::stream::TryStreamExt;
use object_store::{GetOptions, ObjectMeta, ObjectStore};
use std::collections::HashMap;
use std::{future::ready, ops::Range, sync::Arc};

impl Bucket {
    pub(super) async fn find_pack(self: Arc<Self>, hash: Hash) -> Result<Option<Pack>, Error> {
        let object = self.objects.head(&self.objects.pack_key(hash)).await?;
        let Some(ObjectMeta { location, size, e_tag, last_modified, .. }) = object else {
            return Ok(None);
        };
        let identity = e_tag.clone().unwrap_or_else(|| format!("{last_modified} {size}"));
        let digest = Mode::PLAIN.hasher().update(identity.as_bytes()).finalize();
        let read = move |range: Range<u64>| {
            let bucket = self.clone();
            let key = location.clone();
            let if_match = e_tag.clone();
            self.clone().in_steps(range, move |range| {
                // One answer never mixes two versions.
                let options =
                    GetOptions::new().with_if_match(if_match.clone()).with_range(Some(range));
                let objects = bucket.objects.clone();
                let key = key.clone();
                async move {
                    let bytes = async { objects.s3.get_opts(&key, options).await?.bytes().await };
                    bytes.await.map_err(|error| objects.failed(error))
                }
            })
        };
        Ok(Some(Pack::new(size, u64::from_le_bytes(digest.as_bytes().as_chunks().0[0]), read)))
    }

    pub(super) async fn store_pack(self: Arc<Self>, hash: Hash, new: NewPack) -> Result<(), Error> {
        let stamp = Stamp { len: new.size, ..Stamp::default() };
        let pack = baostream_files::local::packs::pack_in_file(
            new.file,
            stamp,
            new.batch.scratch.folder().to_owned(),
        );
        // Under the lease its blob cannot go meanwhile, and leave it behind.
        let work = async {
            self.record(hash).await?;
            self.send(
                &self.objects.pack_key(hash),
                pack.size(),
                pack.bytes(0..u64::MAX),
                Serving::Plain,
            )
            .await
        };
        self.patient.writing(&[hash].into(), work).await
    }

    /// The sizes of the packs of the blobs after `after`, up to `last`.
    pub(super) async fn pack_sizes(
        &self,
        after: Option<Hash>,
        last: Hash,
    ) -> Result<HashMap<Hash, u64>, Error> {
        let last = self.objects.pack_key(last);
        let size = |object: ObjectMeta| {
            let hash = object.location.filename()?.strip_suffix(".pack")?;
            Some((Hash::from_hex(hash).ok()?, object.size))
        };
        (self.objects.list(BLOBS, after))
            .try_take_while(|object| ready(Ok(object.location <= last)))
            .try_filter_map(|object| ready(Ok(size(object))))
            .try_collect()
            .await
    }
}
