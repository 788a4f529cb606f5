//! The routes that move many small blobs in one request.

mod get;
mod put;

pub(crate) use get::get;
pub(crate) use put::{absent, keep, put};

use crate::App;
use crate::problem::Refusal;
use crate::uploads::body::{check_announced, incoming, size_at_most};
use axum::body::Body;
use axum::http::{StatusCode, header, request::Parts};
use baostream_encoding::Hash;
use baostream_protocol::batch::{self, BatchError, MAX_HASHES, MAX_LIST};
use futures_util::TryStreamExt;

/// The most bytes that a request's list can have, or a refusal before any is read.
fn list_size(request: &Parts, body: &Body) -> Result<u64, Refusal> {
    check_announced(request, header::CONTENT_LENGTH.as_str(), MAX_LIST)
        .map_err(|_| BatchError::TooMany)?;
    Ok(size_at_most(body, MAX_LIST))
}

async fn read_list(app: &App, body: Body) -> Result<Vec<Hash>, Refusal> {
    let mut parts = incoming(app, body, u64::MAX);
    let mut list = Vec::new();
    while let Some(bytes) = parts.try_next().await? {
        list.extend_from_slice(&bytes);
        if list.len() as u64 > MAX_LIST {
            return Err(BatchError::TooMany.into());
        }
    }
    Ok(batch::parse_list(&list)?)
}

/// The most hashes in a list of `size` bytes.
fn most_hashes(size: u64) -> u64 {
    (size / 64).min(MAX_HASHES as u64)
}

impl From<BatchError> for Refusal {
    fn from(error: BatchError) -> Self {
        let status = match error {
            BatchError::TooMany | BatchError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            BatchError::Mismatch(_) => StatusCode::UNPROCESSABLE_ENTITY,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, error)
    }
}
