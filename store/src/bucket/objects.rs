//! Says what is under which key, and makes the small requests.

use super::connect::{Clients, Patience};
use super::pace::Pace;
use crate::{Builder, Error, Hold};
use baostream_encoding::Hash;
use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use object_store::path::{Path, PathPart};
use object_store::{Attribute, Attributes, ObjectMeta, ObjectStore, ObjectStoreExt};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::{fmt, sync::Arc, time::SystemTime};

/// `HASH`, `HASH.obao` and `HASH.pack`.
pub(super) const BLOBS: &str = "blobs";
/// `HASH`: a [`Record`], without which a blob is not in the store.
pub(super) const RECORDS: &str = "records";
/// `HASH`: empty; the admins' hold.
pub(super) const ADDED: &str = "added";
/// `HASH/HOLDER[_NAME][.TIME]`: empty; any other hold.
pub(super) const HOLDS: &str = "holds";
/// `ID/state.json` and `ID/NUMBER`: a resumable upload and its parts.
pub(super) const UPLOADS: &str = "uploads";
/// `HASH`: the hashes of its members.
pub(super) const DIRECTORIES: &str = "directories";
/// The hash of a name: JSON with the name and what it points at.
pub(super) const NAMES: &str = "names";
/// `HASH/name-NAME` and `HASH/in-DIRECTORY`: empty; what may keep a blob.
pub(super) const KEEPERS: &str = "keepers";
/// A name in hex: empty; it may exist.
pub(super) const ORDER: &str = "order";
/// The hash of a server's URL: the marks of what a replica has copied from it.
pub(super) const COPIED: &str = "copied";
/// `SECONDS.HASH.FEED`: empty; what a feed has named, which stays readable until then.
pub(super) const EARLIER: &str = "earlier";
/// `write-ID`, `delete-ID` and `alone-ID`: the hashes that a process is at work on.
pub(super) const LEASES: &str = "leases";
const MARKER: &str = "baostream.json";
/// The format of a store that may have [`HOLDS`]. A release that reads only the one before
/// would take the blobs that they keep for garbage.
pub(super) const FORMAT_WITH_HOLDS: u32 = 2;
/// The newest format, which may have holds with names or times, and an index to keep up.
pub(super) const FORMAT: u32 = 3;

/// How many small requests one operation has under way.
pub(super) const AT_ONCE: usize = 16;

#[derive(Serialize, Deserialize)]
struct Marker {
    format: u32,
    /// Whether [`KEEPERS`] and [`ORDER`] lack nothing.
    #[serde(default)]
    indexed: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub len: u64,
    pub directory: bool,
    pub label: Option<String>,
    /// New with every upload, so that pages cached before a repair are not used.
    pub edition: u32,
    /// The uploader that held it when nobody else did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_holder: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_labels: Vec<String>,
}

/// How a public bucket is to serve an object, with its media type.
#[derive(Clone, Copy)]
pub(super) enum Serving {
    /// As the bucket chooses.
    Plain,
    Immutable(&'static str),
    Replaceable(&'static str),
}

impl From<Serving> for Attributes {
    fn from(serving: Serving) -> Self {
        let (media_type, caching) = match serving {
            Serving::Plain => return Self::new(),
            Serving::Immutable(it) => (it, "public, max-age=31536000, immutable, no-transform"),
            Serving::Replaceable(it) => (it, "no-cache, no-transform"),
        };
        Self::from_iter([(Attribute::ContentType, media_type), (Attribute::CacheControl, caching)])
    }
}

#[derive(Clone)]
pub(super) struct Objects {
    pub s3: Arc<dyn ObjectStore>,
    /// For deleting, which must not go on for long after its lease.
    brief: Arc<dyn ObjectStore>,
    clients: Clients,
    prefix: Path,
    url: String,
    /// Whether the bucket gave a version to an object that was put.
    is_versioned: Arc<AtomicBool>,
    /// The format that the store is known to have at least.
    known_format: Arc<AtomicU32>,
    is_known_indexed: Arc<AtomicBool>,
    pub pace: Arc<Pace>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use {url}: {cause}")]
struct Failure {
    url: String,
    cause: String,
}

impl Objects {
    /// Opens the store at `BUCKET/PREFIX`, or makes one.
    pub async fn open(location: &str, options: &Builder) -> Result<Self, Error> {
        let objects = Self::connect(location, options)?;
        objects.claim(options).await.map(|()| objects)
    }

    /// The objects at `BUCKET/PREFIX`, which need be no store's.
    pub fn connect(location: &str, options: &Builder) -> Result<Self, Error> {
        let url = format!("s3://{location}");
        let failed = |cause: &dyn fmt::Display| failure(&url, cause);
        let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if bucket.is_empty() || !bucket.chars().all(is_plain) {
            return Err(Error::Unsupported(
                "a bucket's name has only letters, digits, \"-\", \".\" and \"_\"",
            ));
        }
        let (clients, s3) = Clients::new(bucket, options).map_err(|error| failed(&error))?;
        Ok(Self {
            pace: Pace::new(options.spaces_writes || clients.need_pacing()).into(),
            is_known_indexed: Arc::default(),
            clients,
            brief: s3.clone(),
            s3,
            prefix: Path::parse(prefix).map_err(|error| failed(&error))?,
            url: url.clone(),
            is_versioned: Arc::default(),
            known_format: Arc::default(),
        })
    }

    /// The same objects, through a client that retries for as long as `patience` says.
    pub fn with_patience(&self, patience: Patience) -> Result<Self, Error> {
        let s3 = self.clients.with_patience(patience);
        Ok(Self { s3: s3.map_err(|error| self.failed(error))?, ..self.clone() })
    }

    async fn claim(&self, options: &Builder) -> Result<(), Error> {
        let key = self.prefix.clone().join(MARKER);
        let mut marker: Option<Marker> = self.get_json(&key).await?;
        if marker.is_none() {
            // This also fails if there is no such bucket.
            let objects = self.list_under(&self.prefix, None);
            // A console makes a "folder" as an empty object, which is listed before all in it.
            let mut inside =
                objects.try_filter(|it| std::future::ready(it.location != self.prefix));
            let is_empty = inside.try_next().await?.is_none();
            // Another process may be making the store just now; its marker comes first.
            marker = self.get_json(&key).await?;
            if marker.is_none() && options.must_exist {
                return Err(Error::NoStore(self.url.clone()));
            } else if marker.is_none() && !is_empty {
                return Err(Error::Occupied(self.url.clone()));
            }
        }
        let Marker { format, indexed } = match marker {
            Some(marker) => marker,
            None => self.put_indexed_marker().await?,
        };
        if format > FORMAT {
            return Err(Error::NewerFormat { location: self.url.clone(), format });
        }
        self.known_format.store(format, Ordering::Relaxed);
        self.is_known_indexed.store(indexed, Ordering::Relaxed);
        Ok(())
    }

    async fn put_indexed_marker(&self) -> Result<Marker, Error> {
        let marker = Marker { format: FORMAT, indexed: true };
        self.put_json(&self.prefix.clone().join(MARKER), &marker).await.map(|()| marker)
    }

    /// Whether the index lacks nothing. In a store of an earlier release, `gc` completes it.
    pub async fn is_indexed(&self) -> Result<bool, Error> {
        if !self.is_known_indexed.load(Ordering::Relaxed) {
            let marker = self.get_json::<Marker>(&self.prefix.clone().join(MARKER)).await?;
            self.is_known_indexed.fetch_or(marker.is_some_and(|it| it.indexed), Ordering::Relaxed);
        }
        Ok(self.is_known_indexed.load(Ordering::Relaxed))
    }

    /// Call this once the index is complete, and the format is the newest.
    pub async fn note_indexed(&self) -> Result<(), Error> {
        if self.is_indexed().await? { Ok(()) } else { self.put_indexed_marker().await.map(drop) }
    }

    /// Raises the store's format before the first hold that needs it. Nothing else changes, so this
    /// one put is the whole migration.
    pub async fn raise_format(&self, format: u32) -> Result<(), Error> {
        if self.known_format.load(Ordering::Relaxed) >= format {
            return Ok(());
        }
        let key = self.prefix.clone().join(MARKER);
        let is_older = async || {
            Ok::<_, Error>(self.get_json(&key).await?.is_some_and(|it: Marker| it.format < format))
        };
        if is_older().await? {
            // Of two that raise it at once, the lower must not come last.
            let raise = async {
                if is_older().await? {
                    self.put_json(&key, &Marker { format, indexed: false }).await
                } else {
                    Ok(())
                }
            };
            self.exclusively(Hold::digest_of_name(MARKER), raise).await?;
        }
        self.known_format.fetch_max(format, Ordering::Relaxed);
        Ok(())
    }

    /// Fails unless the store answers. A bucket that is gone, or a proxy with no
    /// route to it, answers 404 to everything.
    pub async fn check(&self) -> Result<(), Error> {
        self.has_store()
            .await?
            .then_some(())
            .ok_or_else(|| self.failed("the store is no longer there"))
    }

    pub async fn has_store(&self) -> Result<bool, Error> {
        Ok(self.size(&self.prefix.clone().join(MARKER)).await?.is_some())
    }

    pub fn folder(&self, folder: &str) -> Path {
        self.prefix.clone().join(folder)
    }

    pub fn key(&self, folder: &str, name: impl fmt::Display) -> Path {
        self.folder(folder).join(name.to_string())
    }

    /// As [`Objects::key`] for a name with a tilde, which that would escape. It must have no slash.
    pub fn verbatim_key(&self, folder: &str, name: &str) -> Path {
        match PathPart::parse(name) {
            Ok(part) => self.folder(folder).join(part),
            Err(_) => self.key(folder, name),
        }
    }

    /// The keys of a blob's data and outboard.
    pub fn blob_keys(&self, hash: Hash) -> [Path; 2] {
        [self.key(BLOBS, hash), self.key(BLOBS, format_args!("{hash}.obao"))]
    }

    pub fn pack_key(&self, hash: Hash) -> Path {
        self.key(BLOBS, format_args!("{hash}.pack"))
    }

    pub fn failed(&self, cause: impl fmt::Display) -> Error {
        failure(&self.url, &cause)
    }

    /// `None` if there is no such object.
    fn optional<T>(&self, result: object_store::Result<T>) -> Result<Option<T>, Error> {
        match result {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            result => result.map(Some).map_err(|error| self.failed(error)),
        }
    }

    pub async fn head(&self, key: &Path) -> Result<Option<ObjectMeta>, Error> {
        self.optional(self.s3.head(key).await)
    }

    pub async fn size(&self, key: &Path) -> Result<Option<u64>, Error> {
        Ok(self.head(key).await?.map(|object| object.size))
    }

    pub async fn get(&self, key: &Path) -> Result<Option<Bytes>, Error> {
        self.optional(async { self.s3.get(key).await?.bytes().await }.await)
    }

    /// An object, and when it was put.
    pub async fn get_dated(&self, key: &Path) -> Result<Option<(Bytes, SystemTime)>, Error> {
        let get = async {
            let object = self.s3.get(key).await?;
            let time = object.meta.last_modified.into();
            Ok((object.bytes().await?, time))
        };
        self.optional(get.await)
    }

    pub async fn get_json<T: DeserializeOwned>(&self, key: &Path) -> Result<Option<T>, Error> {
        let value = self.get(key).await?.map(|bytes| serde_json::from_slice(&bytes));
        value.transpose().map_err(|error| self.failed(format_args!("{key} is damaged: {error}")))
    }

    /// A damaged record counts as none, so that adding the blob again repairs it.
    pub async fn record(&self, hash: Hash) -> Result<Option<Record>, Error> {
        let bytes = self.get(&self.key(RECORDS, hash)).await?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    /// The hashes in an object, or none if it is gone.
    pub async fn get_hashes(&self, key: &Path) -> Result<Vec<Hash>, Error> {
        let bytes = self.get(key).await?.unwrap_or_default();
        Ok(bytes.as_chunks().0.iter().copied().map(Hash::from_bytes).collect())
    }

    pub async fn put(&self, key: &Path, bytes: Bytes) -> Result<(), Error> {
        self.put_as(key, bytes, Serving::Plain).await
    }

    pub async fn put_as(&self, key: &Path, bytes: Bytes, serving: Serving) -> Result<(), Error> {
        let put = self.s3.put_opts(key, bytes.into(), Attributes::from(serving).into());
        let put = self.pace.spaced(std::slice::from_ref(key), put).await;
        let put = put.map_err(|error| self.failed(error))?;
        let is_versioned = put.version.is_some_and(|version| version != "null");
        self.is_versioned.store(is_versioned, Ordering::Relaxed);
        Ok(())
    }

    /// Whether deleted objects go on taking room. It is known after a put.
    pub fn is_versioned(&self) -> bool {
        self.is_versioned.load(Ordering::Relaxed)
    }

    pub async fn put_json(&self, key: &Path, value: &impl Serialize) -> Result<(), Error> {
        self.put(key, serde_json::to_vec(value).map_err(|error| self.failed(error))?.into()).await
    }

    /// Not every server deletes in bulk, so that is only tried, and only for many keys.
    pub async fn delete(&self, keys: Vec<Path>) -> Result<(), Error> {
        self.pace.spaced(&keys, self.delete_now(keys.clone())).await
    }

    async fn delete_now(&self, keys: Vec<Path>) -> Result<(), Error> {
        if keys.len() > 4 * AT_ONCE {
            match self.delete_through(&self.with_patience(Patience::None)?.s3, keys.clone()).await {
                Ok(()) => return Ok(()),
                Err(error) => tracing::debug!(%error, "deleting one by one instead"),
            }
        }
        self.delete_through(&self.brief, keys).await
    }

    async fn delete_through(
        &self,
        s3: &Arc<dyn ObjectStore>,
        keys: Vec<Path>,
    ) -> Result<(), Error> {
        let mut deleted = s3.delete_stream(futures_util::stream::iter(keys).map(Ok).boxed());
        while let Some(result) = deleted.next().await {
            self.optional(result)?;
        }
        Ok(())
    }

    /// The objects in a folder, in order, starting after the one named `after`.
    pub fn list(
        &self,
        folder: &str,
        after: Option<Hash>,
    ) -> BoxStream<'_, Result<ObjectMeta, Error>> {
        let after = after.map(|after| self.key(folder, after));
        self.list_under(&self.folder(folder), after.as_ref())
    }

    /// All the store's objects after the key `start`.
    pub fn list_from(&self, start: &Path) -> BoxStream<'_, Result<ObjectMeta, Error>> {
        self.list_under(&self.prefix, Some(start))
    }

    /// As [`Objects::list`], for a folder at any depth.
    pub fn list_under(
        &self,
        folder: &Path,
        after: Option<&Path>,
    ) -> BoxStream<'_, Result<ObjectMeta, Error>> {
        let objects = match after {
            Some(after) => self.s3.list_with_offset(Some(folder), after),
            None => self.s3.list(Some(folder)),
        };
        objects.map_err(|error| self.failed(error)).boxed()
    }

    /// As [`Objects::list`], as hashes and sizes, in which outboards count for nothing. An
    /// object with another name is not ours.
    pub fn hashes(
        &self,
        folder: &str,
        after: Option<Hash>,
    ) -> BoxStream<'_, Result<(Hash, u64), Error>> {
        let hash = |object: ObjectMeta| {
            let name = object.location.filename()?;
            let (stem, size) = match name.strip_suffix(".obao") {
                Some(stem) => (stem, 0),
                None => (name.strip_suffix(".pack").unwrap_or(name), object.size),
            };
            Some((Hash::from_hex(stem).ok()?, size))
        };
        self.list(folder, after)
            .try_filter_map(move |object| std::future::ready(Ok(hash(object))))
            .boxed()
    }
}

/// Hashes end to end, as [`Objects::get_hashes`] reads them.
pub(super) fn join_hashes<'a>(hashes: impl IntoIterator<Item = &'a Hash>) -> Bytes {
    hashes.into_iter().flat_map(|hash| *hash.as_bytes()).collect()
}

fn failure(url: &str, cause: &dyn fmt::Display) -> Error {
    Error::Unreachable(Box::new(Failure { url: url.to_owned(), cause: cause.to_string() }))
}
