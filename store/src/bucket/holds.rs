//! A blob's holds, each of which is an empty object. The bucket's own time says how old it is,
//! unless a replica has written its source's time into the key.

use super::Bucket;
use super::objects::{ADDED, AT_ONCE, FORMAT, FORMAT_WITH_HOLDS, HOLDS, RECORDS, Record};
use crate::store::holds::{Holders, Release};
use crate::{Error, Hold, HoldKind};
use baostream_blob::{HoldChange, NameChange, Terms, from_micros, to_micros};
use baostream_encoding::Hash;
use bytes::Bytes;
use data_encoding::HEXLOWER;
use futures_util::future::try_join;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::{ObjectMeta, path::Path};
use std::collections::HashMap;
use std::future::ready;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A hold, and the blob and the object that it is of.
pub(super) struct Listed {
    pub hash: Hash,
    pub hold: Hold,
    key: Path,
}

type Holds<'a> = BoxStream<'a, Result<Listed, Error>>;

impl Bucket {
    /// In hex, any holder makes a key that every server takes.
    fn hold_key(&self, hash: Hash, hold: &Hold, is_dated: bool) -> Path {
        if hold.kind == HoldKind::Add && hold.made_with.is_none() && !is_dated {
            return self.objects.key(ADDED, hash);
        }
        let mut file = HEXLOWER.encode(hold.holder().as_bytes());
        if let Some(name) = hold.made_with {
            file += &format!("_{name}");
        }
        if is_dated {
            file += &format!(".{}", to_micros(hold.since));
        }
        self.objects.key(HOLDS, hash).join(file)
    }

    /// Gives a blob the hold that `terms` ask for, if any, and then their name.
    pub(super) async fn add_hold(&self, hash: Hash, terms: &Terms) -> Result<(), Error> {
        if terms.is_member {
            return Ok(());
        }
        let hold = Hold::on(terms);
        if hold.made_with.is_some() {
            self.patient.raise_format(FORMAT).await?;
        } else if hold.kind != HoldKind::Add {
            self.patient.raise_format(FORMAT_WITH_HOLDS).await?;
        }
        self.patient.put(&self.hold_key(hash, &hold, false), Bytes::new()).await?;
        match &terms.name {
            Some(name) => self.put_name(&NameChange::of(name), hash).await,
            None => Ok(()),
        }
    }

    /// Ends holds on a blob, and says whether there were any such.
    pub(super) async fn drop_holds(&self, hash: Hash, which: &Release) -> Result<bool, Error> {
        let holds = self.listed_holds(hash).await?;
        let ended = holds.into_iter().filter(|listed| which.ends(&listed.hold));
        let keys = Vec::from_iter(ended.map(|listed| listed.key));
        let has_any = !keys.is_empty();
        self.objects.delete(keys).await.map(|()| has_any)
    }

    /// Returns the blobs that are not here.
    pub(super) async fn change_all_holds(
        &self,
        changes: Vec<HoldChange>,
    ) -> Result<Vec<Hash>, Error> {
        self.patient.raise_format(FORMAT).await?;
        let hashes = changes.iter().map(|change| change.hash).collect();
        let if_absent = |change: HoldChange| async move {
            let is_here = self.change_holds_of(&change).await?;
            Ok::<_, Error>(if is_here { None } else { Some(change.hash) })
        };
        let absent = stream::iter(changes).map(if_absent).buffer_unordered(AT_ONCE);
        self.patient.writing(&hashes, absent.try_filter_map(|it| ready(Ok(it))).try_collect()).await
    }

    async fn change_holds_of(&self, change: &HoldChange) -> Result<bool, Error> {
        let hash = change.hash;
        let objects = &self.patient;
        let (old, listed) = try_join(objects.record(hash), self.listed_holds(hash)).await?;
        let Some(old) = old else { return Ok(false) };
        let record = Record {
            label: change.label.clone().or(old.label.clone()),
            first_holder: change.first_holder.clone().or(old.first_holder.clone()),
            ..old.clone()
        };
        if record != old {
            objects.put_json(&objects.key(RECORDS, hash), &record).await?;
        }
        let present = Vec::from_iter(listed.iter().map(|listed| listed.hold.clone()));
        let (added, ended) = change.against(&present);
        for hold in &added {
            objects.put(&self.hold_key(hash, hold, true), Bytes::new()).await?;
        }
        let ended = listed.into_iter().filter(|listed| ended.contains(&listed.hold));
        objects.delete(ended.map(|listed| listed.key).collect()).await.map(|()| true)
    }

    pub(super) async fn is_added(&self, hash: Hash) -> Result<bool, Error> {
        Ok(self.find_hold(hash, |_| true).await?.is_some())
    }

    /// The key of a hold that lets a server offer a blob.
    pub(super) async fn served_hold(&self, hash: Hash) -> Result<Option<Path>, Error> {
        self.find_hold(hash, |hold| !hold.is_withdrawn()).await
    }

    async fn find_hold(
        &self,
        hash: Hash,
        counts: fn(&Hold) -> bool,
    ) -> Result<Option<Path>, Error> {
        let plain = self.objects.key(ADDED, hash);
        if self.objects.size(&plain).await?.is_some() {
            return Ok(Some(plain));
        }
        let mut others = self.other_holds_of(hash).try_filter(|it| ready(counts(&it.hold)));
        Ok(others.try_next().await?.map(|listed| listed.key))
    }

    pub(super) async fn holds_of(&self, hash: Hash) -> Result<Vec<Hold>, Error> {
        Ok(self.listed_holds(hash).await?.into_iter().map(|listed| listed.hold).collect())
    }

    async fn listed_holds(&self, hash: Hash) -> Result<Vec<Listed>, Error> {
        let plain = self.objects.key(ADDED, hash);
        let others = self.other_holds_of(hash).try_collect::<Vec<_>>();
        let (plain, others) = try_join(self.objects.head(&plain), others).await?;
        Ok(plain.and_then(plain_hold).into_iter().chain(others).collect())
    }

    fn other_holds_of(&self, hash: Hash) -> Holds<'_> {
        holds_in(self.objects.list_under(&self.objects.key(HOLDS, hash), None), other_hold)
    }

    pub(super) async fn holders_of(&self, hash: Hash, record: &Record) -> Result<Holders, Error> {
        let lookup = self.lookup().await?;
        let (holds, above) = try_join(self.holds_of(hash), self.above(&lookup, hash)).await?;
        Ok(Holders { first: record.first_holder.clone(), holds, is_named: above.name.is_some() })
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
            while let Some(Listed { hash, hold, .. }) = holds.try_next().await?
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
    read: fn(ObjectMeta) -> Option<Listed>,
) -> Holds<'_> {
    objects.try_filter_map(move |object| ready(Ok(read(object)))).boxed()
}

/// Reads `added/HASH`.
fn plain_hold(object: ObjectMeta) -> Option<Listed> {
    let hash = Hash::from_hex(object.location.filename()?).ok()?;
    Some(Listed { hash, hold: Hold::of_holder("", None, time_of(&object)), key: object.location })
}

/// Reads `holds/HASH/HOLDER[_NAME][.TIME]`.
fn other_hold(object: ObjectMeta) -> Option<Listed> {
    let mut parts = object.location.as_ref().rsplit('/');
    let file = parts.next()?;
    let hash = Hash::from_hex(parts.next()?).ok()?;
    let (file, since) = match file.split_once('.') {
        Some((file, micros)) => (file, from_micros(micros.parse().ok()?)),
        None => (file, time_of(&object)),
    };
    let (holder, made_with) = match file.split_once('_') {
        Some((holder, name)) => (holder, Some(Hash::from_hex(name).ok()?)),
        None => (file, None),
    };
    let holder = String::from_utf8(HEXLOWER.decode(holder.as_bytes()).ok()?).ok()?;
    Some(Listed { hash, hold: Hold::of_holder(&holder, made_with, since), key: object.location })
}

/// In whole seconds, since a list may be more exact than the object's own headers.
fn time_of(object: &ObjectMeta) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(object.last_modified.timestamp().unsigned_abs())
}
