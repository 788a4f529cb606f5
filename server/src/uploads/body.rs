//! Reads a request's body within a limit on its size and on its pauses, and applies it if it is a patch.

use crate::App;
use crate::content::header_list;
use crate::problem::Refusal;
use axum::body::{Body, BodyDataStream};
use axum::http::{StatusCode, header, request::Parts};
use baostream_blob::{Error, Patch};
use baostream_protocol::patch;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use std::io::{self, ErrorKind};

/// What a patch's steps may take beside the bytes that it yields.
const MOST_STEPS: u64 = 64 << 20;
/// What a patch holds of a blob that it copies from.
const COPIED: u64 = 1 << 20;

/// What an upload brings: its body, or what that yields if it is a patch.
pub(crate) struct Content {
    body: Body,
    patch: Option<Patch>,
}

impl Content {
    pub fn of(request: &Parts, body: Body) -> Result<Self, Refusal> {
        let Some(len) = header_list(request, patch::HEADER) else {
            return Ok(Self { body, patch: None });
        };
        let memory = header_list(request, patch::MEMORY_HEADER).map_or(Ok(0), |text| text.parse());
        match (len.parse(), memory) {
            (Ok(len), Ok(memory @ ..=patch::MAX_MEMORY)) => {
                Ok(Self { body, patch: Some(Patch { len, memory }) })
            }
            _ => {
                let detail = format!(
                    "Baostream-Patch and Baostream-Patch-Memory must be numbers of bytes, and Baostream-Patch-Memory at most {}",
                    patch::MAX_MEMORY
                );
                Err(Refusal::new(StatusCode::BAD_REQUEST, detail))
            }
        }
    }

    /// Its size, if the sender has announced that.
    pub fn size(&self) -> Option<u64> {
        match self.patch {
            Some(patch) => Some(patch.len),
            None => http_body::Body::size_hint(&self.body).exact(),
        }
    }

    /// The memory that it takes, where up to `gathered` bytes of it wait to be written.
    pub fn held(&self, app: &App, gathered: u64) -> u64 {
        let gathered = self.size().map_or(gathered, |size| size.min(gathered));
        match self.patch {
            Some(patch) => gathered + COPIED + app.options.read_ahead + patch.memory,
            None => gathered,
        }
    }

    /// As [`incoming`]. A patch builds only on what any token may read.
    pub fn bytes(self, app: &App, limit: u64) -> BoxStream<'static, Result<Bytes, Error>> {
        let Some(patch) = self.patch else { return incoming(app, self.body, limit) };
        let steps = incoming(app, self.body, patch.len.saturating_add(MOST_STEPS));
        patch.apply(steps, app.options.source.clone())
    }
}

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

/// All of a body that has at most `most` bytes.
pub(crate) async fn read_body(
    app: &App,
    request: &Parts,
    body: Body,
    most: u64,
) -> Result<Bytes, Refusal> {
    check_announced(request, header::CONTENT_LENGTH.as_str(), most)?;
    let parts: Vec<Bytes> = incoming(app, body, most).try_collect().await?;
    Ok(parts.concat().into())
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
