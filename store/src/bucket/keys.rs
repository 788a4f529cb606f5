//! Signs a client's requests to `s3://` mirrors with the keys that a store would use.

use super::connect::{self, Patience};
use crate::Builder;
use async_trait::async_trait;
use baostream_blob::{Presign, PresignError};
use baostream_protocol::Url;
use object_store::aws::{AmazonS3, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::signer::{Method, Signer};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// Each request is signed anew, so this need only outlast the difference of two clocks.
const LIFE: Duration = Duration::from_mins(15);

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
}

impl fmt::Debug for BucketKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BucketKeys").finish_non_exhaustive()
    }
}
