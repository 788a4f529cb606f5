//! Who holds a blob that is added: an empty object for the admins, and one for each uploader.

use super::Bucket;
use super::objects::{ADDED, HOLDS, Record};
use crate::store::backend::{Holders, Release};
use crate::{Error, Listing};
use baostream_blob::Terms;
use baostream_encoding::Hash;
use bytes::Bytes;
use data_encoding::HEXLOWER;
use futures_util::future::try_join3;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use object_store::{ObjectMeta, path::Path};
use std::collections::HashMap;
use std::future::ready;

impl Bucket {
    /// In hex, any name makes a key that every server takes.
    fn hold_key(&self, hash: Hash, uploader: Option<&str>) -> Path {
        match uploader {
            Some(name) => self.objects.key(HOLDS, hash).join(HEXLOWER.encode(name.as_bytes())),
            None => self.objects.key(ADDED, hash),
        }
    }

    /// Gives a blob the hold that `terms` ask for, if any.
    pub(super) async fn add_hold(&self, hash: Hash, terms: &Terms) -> Result<(), Error> {
        if terms.is_member {
            return Ok(());
        }
        if terms.uploader.is_some() {
            self.patient.allow_holds().await?;
        }
        self.patient.put(&self.hold_key(hash, terms.uploader.as_deref()), Bytes::new()).await
    }

    pub(super) async fn drop_holds(&self, hash: Hash, whose: &Release) -> Result<(), Error> {
        let mut keys = vec![self.hold_key(hash, None)];
        match whose {
            Release::Admins => {}
            Release::All => {
                let uploaders = self.uploaders(hash).await?;
                keys.extend(uploaders.iter().map(|name| self.hold_key(hash, Some(name))));
            }
            Release::Uploader(name) => {
                keys = vec![self.hold_key(hash, Some(name))];
                if self.objects.size(&keys[0]).await?.is_none() {
                    return self.record(hash).await.and(Err(Error::NotHeld(hash)));
                }
            }
        }
        self.objects.delete(keys).await
    }

    pub(super) async fn is_added(&self, hash: Hash) -> Result<bool, Error> {
        Ok(self.any_hold(hash).await?.is_some())
    }

    /// The key of one of a blob's holds.
    pub(super) async fn any_hold(&self, hash: Hash) -> Result<Option<Path>, Error> {
        let of_admins = self.hold_key(hash, None);
        if self.objects.size(&of_admins).await?.is_some() {
            return Ok(Some(of_admins));
        }
        Ok(self.uploaders(hash).await?.first().map(|name| self.hold_key(hash, Some(name))))
    }

    pub(super) async fn holders_of(&self, hash: Hash, record: &Record) -> Result<Holders, Error> {
        let of_admins = self.hold_key(hash, None);
        let (of_admins, uploaders, names) =
            try_join3(self.objects.size(&of_admins), self.uploaders(hash), self.all_names())
                .await?;
        Ok(Holders {
            first: record.first_holder.clone(),
            uploaders,
            has_admins: of_admins.is_some(),
            is_named: names.iter().any(|(_, named)| *named == hash),
        })
    }

    /// Who a blob's first holder is, once it is held on `terms`.
    pub(super) async fn first_holder(
        &self,
        hash: Hash,
        old: Option<&Record>,
        terms: &Terms,
    ) -> Result<Option<String>, Error> {
        let Some(old) = old else { return Ok(terms.uploader.clone()) };
        match &terms.uploader {
            Some(uploader)
                if old.first_holder != terms.uploader
                    && self.holders_of(hash, old).await?.is_alone(uploader) =>
            {
                Ok(Some(uploader.clone()))
            }
            _ => Ok(old.first_holder.clone()),
        }
    }

    /// The named uploaders that hold a blob, sorted.
    pub(super) async fn uploaders(&self, hash: Hash) -> Result<Vec<String>, Error> {
        let holds = holds_in(self.objects.list_under(&self.objects.key(HOLDS, hash), None));
        holds.map_ok(|(_, name)| name).try_collect().await
    }

    /// The uploaders' holds, in the order of the hashes, from `first` on.
    pub(super) fn holds(
        &self,
        first: Option<Hash>,
    ) -> BoxStream<'_, Result<(Hash, String), Error>> {
        holds_in(self.objects.list(HOLDS, first))
    }

    /// Fills in who holds the blobs of a page.
    pub(super) async fn name_uploaders(&self, page: &mut [Listing]) -> Result<(), Error> {
        let (Some(first), Some(last)) = (page.first(), page.last()) else { return Ok(()) };
        let mut holds = self.holds(Some(first.hash));
        let last = last.hash;
        let mut blobs: HashMap<_, _> = page.iter_mut().map(|blob| (blob.hash, blob)).collect();
        while let Some((hash, name)) = holds.try_next().await?
            && hash.as_bytes() <= last.as_bytes()
        {
            if let Some(blob) = blobs.get_mut(&hash) {
                blob.uploaders.push(name);
            }
        }
        Ok(())
    }
}

/// An object with another name is not ours.
fn holds_in(
    objects: BoxStream<'_, Result<ObjectMeta, Error>>,
) -> BoxStream<'_, Result<(Hash, String), Error>> {
    let hold = |object: ObjectMeta| {
        let mut parts = object.location.as_ref().rsplit('/');
        let name = String::from_utf8(HEXLOWER.decode(parts.next()?.as_bytes()).ok()?).ok()?;
        Some((Hash::from_hex(parts.next()?).ok()?, name))
    };
    objects.try_filter_map(move |object| ready(Ok(hold(object)))).boxed()
}
