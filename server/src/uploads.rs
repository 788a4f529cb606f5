//! The routes that write.

use crate::problem::{Answer, Refusal};
use crate::routes::Segments;
use crate::{Limits, State};
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use baostream_encoding::Hash;
use baostream_protocol::{UPLOAD_LENGTH, blob_path, parse_hash};
use baostream_store::{Listing, Uploads};
use futures_util::stream::{self, StreamExt};
use std::io::{self, ErrorKind};

/// `PUT /blobs/{hash}`
pub(crate) async fn put(app: State, hash: Segments<String>, request: Parts, body: Body) -> Answer {
    let uploads = app.options.check_write(&request)?;
    receive(uploads, app.options.limits, &request, Some(parse_hash(&hash?)?), body).await
}

/// `POST /blobs`
pub(crate) async fn post(app: State, request: Parts, body: Body) -> Answer {
    receive(app.options.check_write(&request)?, app.options.limits, &request, None, body).await
}

/// `POST /blobs/{hash}`: keeps a blob that is already here, or says to upload it.
pub(crate) async fn keep(app: State, hash: Segments<String>, request: Parts) -> Answer {
    match app.options.check_write(&request)?.keep(parse_hash(&hash?)?).await {
        Ok(listing) => Ok(stored(StatusCode::OK, &listing)),
        Err(error) => {
            check_size(&request, UPLOAD_LENGTH, app.options.limits)?;
            Err(error.into())
        }
    }
}

/// `DELETE /blobs/{hash}`
pub(crate) async fn delete(app: State, hash: Segments<String>, request: Parts) -> Answer {
    app.options.check_write(&request)?.release(parse_hash(&hash?)?).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn receive(
    uploads: &dyn Uploads,
    limits: Limits,
    request: &Parts,
    expected: Option<Hash>,
    body: Body,
) -> Answer {
    check_size(request, header::CONTENT_LENGTH.as_str(), limits)?;
    let next = move |(mut parts, room): (axum::body::BodyDataStream, u64)| async move {
        let part = tokio::time::timeout(limits.stall, parts.next()).await;
        let part = part.map_err(|_| io::Error::new(ErrorKind::TimedOut, "the upload stalled"))?;
        let Some(bytes) = part.transpose().map_err(io::Error::other)? else { return Ok(None) };
        let room = room.checked_sub(bytes.len() as u64);
        let room =
            room.ok_or_else(|| io::Error::new(ErrorKind::FileTooLarge, too_large(limits)))?;
        Ok(Some((bytes, (parts, room))))
    };
    let content = stream::try_unfold((body.into_data_stream(), limits.upload_bytes), next);
    Ok(stored(StatusCode::CREATED, &uploads.receive(content.boxed(), expected).await?))
}

fn check_size(request: &Parts, header: &str, limits: Limits) -> Result<(), Refusal> {
    match request.headers.get(header).and_then(|value| value.to_str().ok()?.parse::<u64>().ok()) {
        Some(size) if size > limits.upload_bytes => {
            Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, too_large(limits)))
        }
        _ => Ok(()),
    }
}

fn too_large(limits: Limits) -> String {
    format!("an upload may have at most {} bytes", limits.upload_bytes)
}

fn stored(status: StatusCode, blob: &Listing) -> Response {
    let headers = [
        (header::LOCATION, format!("/{}", blob_path(blob.hash, None))),
        (header::CACHE_CONTROL, "no-store".into()),
    ];
    let body = serde_json::json!({ "hash": blob.hash.to_string(), "size": blob.len.get() });
    (status, headers, axum::Json(body)).into_response()
}
