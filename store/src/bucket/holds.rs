//! A blob's holds, each of which is an empty object. The bucket's own time says how old it is.

use super::Bucket;
use super::objects::{ADDED, FORMAT_WITH_HOLDS, FORMAT_WITH_NAMED_HOLDS, HOLDS, Record};
use crate::store::holds::{Holders, Release, name_digest};
use crate::{Error, Hold};
use baostream_blob::Terms;
use baostream_encoding::Hash;
use bytes::Bytes;
use data_encoding::HEXLOWER;
use futures_util::future::try_join;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use object_store::{ObjectMeta, path::Path};
use std::collections::HashMap;
use std::future::ready;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

type Holds<'a> = BoxStream<'a, Result<(Hash, Hold), Error>>;

impl Bucket {
    /// In hex, any uploader's name makes a key that every server takes.
    fn hold_key(&self, hash: Hash, uploader: Option<&str>, made_with: Option<Hash>) -> Path {
        let holder = HEXLOWER.encode(uploader.unwrap_or_default().as_bytes());
        match (uploader, made_with) {
            (None, None) => self.objects.key(ADDED, hash),
            (Some(_), None) => self.objects.key(HOLDS, hash).join(holder),
            (_, Some(name)) => self.objects.key(HOLDS, hash).join(format!("{holder}_{name}")),
        }
    }

    fn key_of_hold(&self, hash: Hash, hold: &Hold) -> Path {
        self.hold_key(hash, hold.uploader.as_deref(), hold.made_with)
    }

    /// Gives a blob the hold that `terms` ask for, if any, and then their name.
    pub(super) async fn add_hold(&self, hash: Hash, terms: &Terms) -> Result<(), Error> {
        if terms.is_member {
            return Ok(());
        }
        if terms.name.is_some() {
            self.patient.raise_format(FORMAT_WITH_NAMED_HOLDS).await?;
        } else if terms.uploader.is_some() {
            self.patient.raise_format(FORMAT_WITH_HOLDS).await?;
        }
        let made_with = terms.name.as_deref().map(name_digest);
        let key = self.hold_key(hash, terms.uploader.as_deref(), made_with);
        self.patient.put(&key, Bytes::new()).await?;
        match &terms.name {
            Some(name) => self.put_name(name, hash).await,
            None => Ok(()),
        }
    }

    /// Ends holds on a blob, and says whether there were any such.
    pub(super) async fn drop_holds(&self, hash: Hash, which: &Release) -> Result<bool, Error> {
        let holds = self.holds_of(hash).await?;
        let ended = holds.iter().filter(|hold| which.ends(hold));
        let keys = Vec::from_iter(ended.map(|hold| self.key_of_hold(hash, hold)));
        let has_any = !keys.is_empty();
        self.objects.delete(keys).await.map(|()| has_any)
    }

    pub(super) async fn is_added(&self, hash: Hash) -> Result<bool, Error> {
        Ok(self.any_hold(hash).await?.is_some())
    }

    /// The key of one of a blob's holds.
    pub(super) async fn any_hold(&self, hash: Hash) -> Result<Option<Path>, Error> {
        let plain = self.hold_key(hash, None, None);
        if self.objects.size(&plain).await?.is_some() {
            return Ok(Some(plain));
        }
        let other = self.other_holds_of(hash).try_next().await?;
        Ok(other.map(|(_, hold)| self.key_of_hold(hash, &hold)))
    }

    pub(super) async fn holds_of(&self, hash: Hash) -> Result<Vec<Hold>, Error> {
        let plain = self.hold_key(hash, None, None);
        let others = self.other_holds_of(hash).map_ok(|(_, hold)| hold).try_collect::<Vec<_>>();
        let (plain, mut holds) = try_join(self.objects.head(&plain), others).await?;
        if let Some((_, hold)) = plain.as_ref().and_then(plain_hold) {
            holds.insert(0, hold);
        }
        Ok(holds)
    }

    fn other_holds_of(&self, hash: Hash) -> Holds<'_> {
        holds_in(self.objects.list_under(&self.objects.key(HOLDS, hash), None), other_hold)
    }

    pub(super) async fn holders_of(&self, hash: Hash, record: &Record) -> Result<Holders, Error> {
        let (holds, names) = try_join(self.holds_of(hash), self.all_names()).await?;
        Ok(Holders {
            first: record.first_holder.clone(),
            holds,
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

    /// Every hold in the store.
    pub(super) fn all_holds(&self) -> Holds<'_> {
        let [plain, others] = self.holds_from(None);
        plain.chain(others).boxed()
    }

    /// The holds on the blobs from `first` to `last`.
    pub(super) async fn holds_between(
        &self,
        first: Hash,
        last: Hash,
    ) -> Result<HashMap<Hash, Vec<Hold>>, Error> {
        let mut found: HashMap<Hash, Vec<Hold>> = HashMap::new();
        for mut holds in self.holds_from(Some(first)) {
            while let Some((hash, hold)) = holds.try_next().await?
                && hash.as_bytes() <= last.as_bytes()
            {
                found.entry(hash).or_default().push(hold);
            }
        }
        Ok(found)
    }

    /// The admins' plain holds, and the others, each in the order of the hashes.
    fn holds_from(&self, first: Option<Hash>) -> [Holds<'_>; 2] {
        let list = |folder| {
            // SeaweedFS skips all of `HASH/` after `HASH`, so this starts just before that.
            let after = first.map(|first| self.objects.key(folder, &first.to_hex()[..63]));
            self.objects.list_under(&self.objects.folder(folder), after.as_ref())
        };
        [holds_in(list(ADDED), plain_hold), holds_in(list(HOLDS), other_hold)]
    }
}

/// An object that `read` does not know is not ours.
fn holds_in(
    objects: BoxStream<'_, Result<ObjectMeta, Error>>,
    read: fn(&ObjectMeta) -> Option<(Hash, Hold)>,
) -> Holds<'_> {
    objects.try_filter_map(move |object| ready(Ok(read(&object)))).boxed()
}

/// Reads `added/HASH`.
fn plain_hold(object: &ObjectMeta) -> Option<(Hash, Hold)> {
    let hold = Hold { uploader: None, since: time_of(object), made_with: None };
    Some((Hash::from_hex(object.location.filename()?).ok()?, hold))
}

/// Reads `holds/HASH/UPLOADER` and `holds/HASH/UPLOADER_NAME`.
fn other_hold(object: &ObjectMeta) -> Option<(Hash, Hold)> {
    let mut parts = object.location.as_ref().rsplit('/');
    let file = parts.next()?;
    let (holder, made_with) = match file.split_once('_') {
        Some((holder, name)) => (holder, Some(Hash::from_hex(name).ok()?)),
        None => (file, None),
    };
    let holder = String::from_utf8(HEXLOWER.decode(holder.as_bytes()).ok()?).ok()?;
    let uploader = if holder.is_empty() { None } else { Some(holder) };
    let hold = Hold { uploader, since: time_of(object), made_with };
    Some((Hash::from_hex(parts.next()?).ok()?, hold))
}

/// In whole seconds, since a list may be more exact than the object's own headers.
fn time_of(object: &ObjectMeta) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(object.last_modified.timestamp().unsigned_abs())
}
