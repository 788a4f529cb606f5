//! Reads a request's body within a limit on its size and on its pauses.

use crate::App;
use crate::problem::Refusal;
use axum::body::{Body, BodyDataStream};
use axum::http::{StatusCode, request::Parts};
use baostream_blob::Error;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use std::io::{self, ErrorKind};

/// The bytes of `body`. The stream fails if the sender stalls, or sends more than `limit`.
pub(crate) fn incoming(
    app: &App,
    body: Body,
    limit: u64,
) -> BoxStream<'static, Result<Bytes, Error>> {
    let stall = app.options.limits.stall;
    let next = move |(mut parts, room): (BodyDataStream, u64)| async move {
        let part = tokio::time::timeout(stall, parts.next()).await;
        let part = part.map_err(|_| io::Error::new(ErrorKind::TimedOut, "the upload stalled"))?;
        let Some(bytes) = part.transpose().map_err(io::Error::other)? else { return Ok(None) };
        let room = room.checked_sub(bytes.len() as u64);
        let room = room.ok_or_else(|| io::Error::new(ErrorKind::FileTooLarge, too_large(limit)))?;
        Ok(Some((bytes, (parts, room))))
    };
    stream::try_unfold((body.into_data_stream(), limit), next).map_err(Error::Input).boxed()
}

/// The size that the sender has announced for `body`, or `limit` if that is less or there is none.
pub(crate) fn size_at_most(body: &Body, limit: u64) -> u64 {
    http_body::Body::size_hint(body).upper().map_or(limit, |size| size.min(limit))
}

/// Refuses a request whose `header` announces more than `limit` bytes.
pub(crate) fn check_announced(request: &Parts, header: &str, limit: u64) -> Result<(), Refusal> {
    let size = request.headers.get(header).and_then(|value| value.to_str().ok()?.parse().ok());
    check_size(size.unwrap_or(0), limit)
}

pub(crate) fn check_size(size: u64, limit: u64) -> Result<(), Refusal> {
    if size > limit {
        return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, too_large(limit)));
    }
    Ok(())
}

fn too_large(limit: u64) -> String {
    format!("an upload may have at most {limit} bytes")
}
