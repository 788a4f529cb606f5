//! Signs a client's requests to `s3://` mirrors with the keys that a store would use.

use super::connect::{self, Patience};
use crate::Builder;
use async_trait::async_trait;
use baostream_blob::{BucketObject, Error, Presign, PresignError};
use baostream_protocol::Url;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::signer::{Method, Signer};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// Each request is signed anew, so this need only outlast the difference of two clocks.
const LIFE: Duration = Duration::from_mins(15);
const HEADS_AT_ONCE: usize = 32;

/// The keys and endpoint of the environment, for a client's `s3://` mirrors. They are not looked
/// for until the first request to one.
#[derive(Default)]
pub struct BucketKeys {
    options: Builder,
    buckets: Mutex<HashMap<String, Access>>,
}

#[derive(Clone)]
struct Access {
    client: AmazonS3,
    is_anonymous: bool,
}

impl BucketKeys {
    /// The same, with the bucket options of `options` over the environment's.
    pub fn with_options(options: Builder) -> Self {
        Self { options, buckets: Mutex::default() }
    }

    fn access(&self, bucket: &str) -> Result<Access, connect::Unusable> {
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(access) = buckets.get(bucket) {
            return Ok(access.clone());
        }
        let mut settings = connect::settings(bucket, &self.options)?;
        let is_anonymous =
            settings.get_config_value(&Key::SkipSignature).is_some_and(|it| it == "true");
        if is_anonymous {
            // The library gives an object's URL only with a signature, which is then taken off.
            settings = settings.with_access_key_id("none").with_secret_access_key("none");
        }
        let access = Access { client: connect::client(settings, Patience::None)?, is_anonymous };
        buckets.insert(bucket.to_owned(), access.clone());
        Ok(access)
    }
}

#[async_trait]
impl Presign for BucketKeys {
    async fn presign(&self, location: &Url, is_head: bool) -> Result<Url, PresignError> {
        let unusable = |error: &dyn fmt::Display| PresignError::Unusable(error.to_string());
        let access = self.access(location.authority()).map_err(|error| unusable(&error))?;
        let key = Path::from_url_path(location.path()).map_err(|error| unusable(&error))?;
        let method = if is_head { Method::HEAD } else { Method::GET };
        let signed = access.client.signed_url(method, &key, LIFE).await;
        let mut url = signed.map_err(|error| PresignError::NoKeys(error.to_string()))?;
        if access.is_anonymous {
            url.set_query(None);
        }
        Ok(url)
    }

    async fn list(&self, prefix: &Url) -> Result<Vec<BucketObject>, Error> {
        let unusable = |error: &dyn fmt::Display| Error::Options(format!("{prefix}: {error}"));
        let failed = |error| Error::Unreachable(format!("cannot list {prefix}: {error}").into());
        let client = connect::settings(prefix.authority(), &self.options)
            .and_then(|settings| connect::client(settings, Patience::Brief))
            .map_err(|error| unusable(&error))?;
        let folder = Path::from_url_path(prefix.path()).map_err(|error| unusable(&error))?;
        let listed: Vec<ObjectMeta> =
            client.list(Some(&folder)).try_collect().await.map_err(failed)?;
        let found = stream::iter(listed).map(|object| unless_folder(&client, object));
        let found: Vec<_> = found.buffered(HEADS_AT_ONCE).try_collect().await.map_err(failed)?;
        let mut objects = Vec::new();
        for object in found.into_iter().flatten() {
            let path = object.location.as_ref().strip_prefix(folder.as_ref()).unwrap_or_default();
            let path = path.trim_start_matches('/').to_owned();
            if !path.is_empty() {
                objects.push(BucketObject { path, size: object.size, etag: object.e_tag });
            }
        }
        Ok(objects)
    }
}

/// Consoles make a folder as an empty object whose key ends in a slash. The listing leaves that
/// slash out, so only a request tells it from an empty file.
async fn unless_folder(
    client: &AmazonS3,
    object: ObjectMeta,
) -> object_store::Result<Option<ObjectMeta>> {
    if object.size > 0 {
        return Ok(Some(object));
    }
    match client.head(&object.location).await {
        Ok(found) if found.size == 0 => Ok(Some(object)),
        Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

impl fmt::Debug for BucketKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BucketKeys").finish_non_exhaustive()
    }
}
