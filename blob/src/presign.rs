//! How a client that knows nothing of buckets reads from a private one.

use crate::Error;
use async_trait::async_trait;
use baostream_protocol::Url;

/// Turns an `s3://` location into an HTTP URL that lets one request through.
#[async_trait]
pub trait Presign: Send + Sync {
    /// The URL for a `GET` of `location`, or with `is_head` for a `HEAD`.
    async fn presign(&self, location: &Url, is_head: bool) -> Result<Url, PresignError>;

    /// All objects below the folder `prefix`, which is an `s3://` location.
    async fn list(&self, _prefix: &Url) -> Result<Vec<BucketObject>, Error> {
        Err(Error::Unsupported("these keys cannot list a bucket"))
    }
}

/// An object, as a bucket lists it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BucketObject {
    /// Its key after the prefix.
    pub path: String,
    /// Its size.
    pub size: u64,
    /// Its ETag, if the bucket gives one.
    pub etag: Option<String>,
}

/// Why a location cannot be signed for.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PresignError {
    /// The bucket's settings or the object's key cannot be used.
    #[error("{0}")]
    Unusable(String),
    /// The keys could not be had.
    #[error("no keys were found ({0}); set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")]
    NoKeys(String),
}
