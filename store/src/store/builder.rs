//! Choosing and opening a store, with options.

use super::{Store, backend::Backend};
use crate::{Error, blocking};
use std::{fmt, path::Path, sync::Arc};

/// Options for opening a [`Store`].
#[derive(Clone, Default)]
pub struct Builder {
    pub(crate) quota: Option<u64>,
    pub(crate) must_exist: bool,
    pub(crate) replaces_lost_catalogue: bool,
    pub(crate) spaces_writes: bool,
    pub(crate) bucket_options: Vec<(String, String)>,
    #[cfg(feature = "bucket")]
    pub(crate) object_store: Option<Arc<dyn object_store::ObjectStore>>,
}

impl Builder {
    /// The most bytes that cached blobs may take. The store remembers it for all who use it, and
    /// starts with 10 GiB. Blobs that are kept for another reason do not count.
    pub fn quota(self, bytes: u64) -> Self {
        Self { quota: Some(bytes), ..self }
    }

    /// Whether a new or empty place is an error, or becomes a store.
    pub fn must_exist(self, must_exist: bool) -> Self {
        Self { must_exist, ..self }
    }

    /// Whether a store that has lost its catalogue gets an empty one, for [`Store::recover`] to
    /// fill, or is [`Error::CatalogueLost`].
    pub fn replace_lost_catalogue(self, replaces_lost_catalogue: bool) -> Self {
        Self { replaces_lost_catalogue, ..self }
    }

    /// Overrides one of the environment variables that say how to reach a bucket,
    /// such as `AWS_ENDPOINT_URL` or `AWS_ACCESS_KEY_ID`.
    pub fn bucket_option(mut self, variable: &str, value: &str) -> Self {
        self.bucket_options.push((variable.to_owned(), value.to_owned()));
        self
    }

    /// Reaches a bucket through `objects`, in place of an S3 client. The bucket's name in the
    /// location is then only for messages. It must list objects in the order of their keys, and
    /// show each write at once.
    #[cfg(feature = "bucket")]
    pub fn object_store(self, objects: Arc<dyn object_store::ObjectStore>) -> Self {
        Self { object_store: Some(objects), ..self }
    }

    /// Leaves a second between two writes to one key of a bucket. That is always done at the
    /// endpoints of Backblaze B2, Cloudflare R2 and Google Cloud Storage, which need it. Ask for it
    /// if one of those is behind another name, or behind your own `ObjectStore`.
    pub fn space_writes(self) -> Self {
        Self { spaces_writes: true, ..self }
    }

    /// Opens the store in a folder, or at `s3://BUCKET/PREFIX`.
    pub async fn open(self, location: impl AsRef<Path>) -> Result<Store, Error> {
        let location = location.as_ref();
        let backend: Arc<dyn Backend> = match url_of(location) {
            #[cfg(feature = "bucket")]
            Some(("s3", rest)) => Arc::new(crate::bucket::Bucket::new(rest, &self).await?),
            #[cfg(not(feature = "bucket"))]
            Some(("s3", _)) => {
                return Err(Error::Unsupported("this build lacks the feature `bucket`"));
            }
            Some(("http" | "https", _)) => {
                return Err(Error::Unsupported(
                    "a store is a folder or s3://BUCKET/PREFIX, not a web address; an S3 \
                     service's address goes in AWS_ENDPOINT_URL, and a baostream server is used \
                     with `baostream get` and `baostream push`",
                ));
            }
            Some(_) => return Err(Error::Unsupported("a store is a folder or s3://BUCKET/PREFIX")),
            // A slash too few must not make a folder named `s3:`.
            None if location.starts_with("s3:") && !location.exists() => {
                return Err(Error::Unsupported("a bucket is written as s3://BUCKET/PREFIX"));
            }
            #[cfg(feature = "disk")]
            None => {
                let folder = location.to_owned();
                Arc::new(
                    baostream_blob::unblock(move || crate::disk::Disk::new(&folder, &self)).await?,
                )
            }
            #[cfg(not(feature = "disk"))]
            None => return Err(Error::Unsupported("this build lacks the feature `disk`")),
        };
        Ok(Store {
            backend,
            progress: Arc::new(|_| {}),
            filter: Arc::default(),
            terms: Arc::default(),
            most_cached: u64::MAX,
        })
    }

    /// As [`Builder::open`], for the blocking API.
    pub fn open_blocking(self, location: impl AsRef<Path>) -> Result<blocking::Store, Error> {
        blocking::Store::start(url_of(location.as_ref()).is_some(), self.open(location))
    }
}

impl Store {
    /// Where the user's own store is: `baostream/store` in `XDG_DATA_HOME`, or else in the
    /// system's folder for a user's data. `None` if the user has no such folder.
    #[cfg(feature = "disk")]
    pub fn default_location() -> Option<std::path::PathBuf> {
        Some(baostream_files::filesystem::user_folder("XDG_DATA_HOME", None)?.join("store"))
    }

    /// Where a mount's cache is unless it is given one: `baostream/store` in `XDG_CACHE_HOME`, or
    /// else in the system's folder for a user's caches.
    #[cfg(feature = "disk")]
    pub fn default_cache_location() -> Option<std::path::PathBuf> {
        Some(baostream_files::filesystem::cache_folder()?.join("store"))
    }

    /// Whether `location` names a bucket, which can be no cache and hold no file in place.
    pub fn is_bucket(location: impl AsRef<Path>) -> bool {
        matches!(url_of(location.as_ref()), Some(("s3", _)))
    }
}

/// The scheme and the rest, if `location` is a URL.
fn url_of(location: &Path) -> Option<(&str, &str)> {
    let is_scheme = |text: &str| text.len() > 1 && text.chars().all(|c| c.is_ascii_alphanumeric());
    location.to_str()?.split_once("://").filter(|(scheme, _)| is_scheme(scheme))
}

/// Never shows the bucket's options, which hold keys.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("quota", &self.quota).finish_non_exhaustive()
    }
}
