//! Names. Each is an object under the hash of its text, so that any text makes a key that every
//! server takes. An empty object under its text in hex gives their order.

use super::Bucket;
use super::index::Link;
use super::objects::{AT_ONCE, NAMES, ORDER};
use crate::{Error, Hold};
use baostream_blob::{NameChange, Naming, from_micros, to_micros};
use baostream_encoding::Hash;
use bytes::Bytes;
use data_encoding::HEXLOWER;
use futures_util::future::try_join;
use futures_util::stream::{StreamExt, TryStreamExt};
use object_store::{ObjectMeta, path::Path};
use serde::{Deserialize, Serialize};
use std::future::ready;

/// The bytes of a name in one part of a key. Some servers allow a part only 255 characters.
const PART: usize = 100;
/// Sorts before a slash and before any digit, as a name does before those that start with it.
const END: &str = ".n";

#[derive(Serialize, Deserialize)]
struct Written {
    name: String,
    hash: String,
    /// In microseconds since 1970. Without it, the object's own time counts.
    #[serde(default)]
    since: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    owner: Option<String>,
}

impl Bucket {
    pub(super) fn name_key(&self, name: &str) -> Path {
        self.objects.key(NAMES, Hold::digest_of_name(name))
    }

    pub(super) fn order_key(&self, name: &str) -> Path {
        let parts = Vec::from_iter(name.as_bytes().chunks(PART).map(|part| HEXLOWER.encode(part)));
        let path = parts.join("/") + END;
        path.split('/').fold(self.objects.folder(ORDER), Path::join)
    }

    fn name_of_order_key(&self, key: &Path) -> Option<String> {
        let hex = key.as_ref().strip_prefix(self.objects.folder(ORDER).as_ref())?;
        let hex = hex.strip_suffix(END)?.replace('/', "");
        String::from_utf8(HEXLOWER.decode(hex.as_bytes()).ok()?).ok()
    }

    pub(super) async fn naming_at(&self, key: Path) -> Result<Option<Naming>, Error> {
        let Some((bytes, modified)) = self.objects.get_dated(&key).await? else { return Ok(None) };
        let damaged = |error: &dyn std::fmt::Display| {
            self.objects.failed(format_args!("{key} is damaged: {error}"))
        };
        let Written { name, hash, since, owner } =
            serde_json::from_slice(&bytes).map_err(|error| damaged(&error))?;
        let hash = Hash::from_hex(hash).map_err(|error| damaged(&error))?;
        Ok(Some(Naming { name, hash, owner, since: since.map_or(modified, from_micros) }))
    }

    /// The caller must have a lease for writing `hash`.
    pub(super) async fn put_name(&self, change: &NameChange, hash: Hash) -> Result<(), Error> {
        let objects = &self.patient;
        let key = self.name_key(&change.name);
        let link = Link::name(&change.name);
        let put = async {
            let old = self.naming_at(key.clone()).await?;
            let Naming { name, since, owner, .. } = change.apply(old.as_ref(), hash)?;
            let link_key = self.link_key(hash, link);
            let order_key = self.order_key(&name);
            try_join(objects.put(&link_key, Bytes::new()), objects.put(&order_key, Bytes::new()))
                .await?;
            let since = Some(to_micros(since));
            objects.put_json(&key, &Written { name, hash: hash.to_string(), since, owner }).await?;
            if let Some(old) = old.filter(|old| old.hash != hash) {
                self.forget_hints(vec![self.link_key(old.hash, link)]).await;
            }
            Ok(())
        };
        objects.exclusively(lock_of(&change.name), put).await
    }

    /// Returns what the name pointed at.
    pub(super) async fn delete_name(&self, change: &NameChange) -> Result<Hash, Error> {
        let name = &change.name;
        let delete = async {
            let Some(old) = self.naming_at(self.name_key(name)).await? else {
                self.objects.check().await?;
                return Err(Error::UnknownName(name.clone()));
            };
            change.check(Some(&old), None)?;
            self.objects.delete(vec![self.name_key(name)]).await?;
            let link = self.link_key(old.hash, Link::name(name));
            self.forget_hints(vec![link, self.order_key(name)]).await;
            Ok(old.hash)
        };
        self.objects.exclusively(lock_of(name), delete).await
    }

    /// In any order. This reads every name, and needs no index.
    pub(super) async fn all_names(&self) -> Result<Vec<Naming>, Error> {
        let read = |object: ObjectMeta| self.naming_at(object.location);
        let names = self.objects.list(NAMES, None).map_ok(read).try_buffered(AT_ONCE);
        names.try_filter_map(|name| ready(Ok(name))).try_collect().await
    }

    /// Up to `limit` names after `after`, in their order.
    pub(super) async fn names_after(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Naming>, Error> {
        if limit == usize::MAX || !self.objects.is_indexed().await? {
            let mut names = self.all_names().await?;
            names.retain(|naming| Some(naming.name.as_str()) > after);
            names.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            names.truncate(limit);
            return Ok(names);
        }
        let after = after.map(|name| self.order_key(name));
        let objects = self.objects.list_under(&self.objects.folder(ORDER), after.as_ref());
        let names = objects.try_filter_map(|it| ready(Ok(self.name_of_order_key(&it.location))));
        let names = names.map_ok(|name| self.naming_at(self.name_key(&name))).try_buffered(AT_ONCE);
        names.try_filter_map(|name| ready(Ok(name))).take(limit).try_collect().await
    }
}

/// A feed is locked by the digest of its name, and sets names meanwhile.
fn lock_of(name: &str) -> Hash {
    Hold::digest_of_name(&format!("name\n{name}"))
}
