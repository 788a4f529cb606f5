//! How a client that knows nothing of buckets reads from a private one.

use async_trait::async_trait;
use baostream_protocol::Url;

/// Turns an `s3://` location into an HTTP URL that lets one request through.
#[async_trait]
pub trait Presign: Send + Sync {
    /// The URL for a `GET` of `location`, or with `is_head` for a `HEAD`.
    async fn presign(&self, location: &Url, is_head: bool) -> Result<Url, PresignError>;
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
