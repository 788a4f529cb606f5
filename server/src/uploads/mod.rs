//! The routes that write.

pub(crate) mod body;
pub(crate) mod quota;
pub(crate) mod tus;
pub(crate) mod upkeep;

use self::body::{Content, check_announced, check_size};
use self::quota::{Asking, Reserved};
use crate::access::Sender;
use crate::content::header_list;
use crate::memory::{Share, Wait};
use crate::problem::{Answer, Refusal};
use crate::routes::Segments;
use crate::{App, Role, State, mount, packs};
use axum::body::Body;
use axum::extract::Path;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use baostream_blob::{Error, Listing, Terms, Uploads};
use baostream_encoding::Hash;
use baostream_protocol::json::Stored;
use baostream_protocol::upload::{METADATA, Metadata};
use baostream_protocol::{Selection, UPLOAD_LENGTH, blob_path, parse_hash};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use std::sync::Arc;

/// The most that an upload holds: what a store gathers for one write, plus one more read.
pub(crate) const GATHERED: u64 = 512 << 10;

/// A sender that may write, and what it says of its upload.
pub(crate) struct Writer {
    /// Keeps what it is sent on `terms`.
    pub uploads: Arc<dyn Uploads>,
    pub terms: Terms,
}

impl Writer {
    pub fn of(app: &App, request: &Parts) -> Result<Self, Refusal> {
        let (uploads, sender) = app.options.check_role(request, Role::Write)?;
        let terms = terms(sender, &metadata(request)?);
        Ok(Self { uploads: uploads.with_terms(terms.clone()), terms })
    }
}

pub(crate) fn metadata(request: &Parts) -> Result<Metadata, Refusal> {
    let text = header_list(request, METADATA).unwrap_or_default();
    text.parse().map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))
}

pub(crate) fn terms(sender: Sender, metadata: &Metadata) -> Terms {
    Terms {
        is_admin: sender.role == Role::Admin,
        uploader: sender.name,
        is_member: metadata.is_member,
        label: metadata.name.clone(),
        is_upload: true,
        ..Terms::default()
    }
}

/// Notes who has uploaded what. The log leaves out a folder's members, so that gets one line.
pub(crate) fn note_upload(app: &App, terms: &Terms, hash: Hash, size: u64) {
    app.note_stored(terms, [hash]);
    if !terms.is_member {
        tracing::info!(user = terms.uploader, %hash, size, name = terms.label, "uploaded");
    }
}

/// `PUT /blobs/{hash}` and `PUT /blobs/{hash}.pack`
pub(crate) async fn put(app: State, hash: Segments<String>, request: Parts, body: Body) -> Answer {
    let writer = Writer::of(&app, &request)?;
    let Path(hash) = hash?;
    if let Some(hash) = hash.strip_suffix(packs::SUFFIX) {
        return packs::put(&app, writer, &request, parse_hash(hash)?, body).await;
    }
    let hash = parse_hash(&hash)?;
    check_conditions(&app, &request, hash).await?;
    receive(&app, writer, &request, Some(hash), body).await
}

/// `POST /blobs`
pub(crate) async fn post(app: State, request: Parts, body: Body) -> Answer {
    receive(&app, Writer::of(&app, &request)?, &request, None, body).await
}

/// `POST /blobs/{hash}`: keeps a blob that is already here, or says to upload it.
pub(crate) async fn keep(app: State, hash: Segments<String>, request: Parts) -> Answer {
    let writer = Writer::of(&app, &request)?;
    let hash = parse_hash(&hash?)?;
    check_conditions(&app, &request, hash).await?;
    app.check_holding(&writer.terms, &[hash]).await?;
    match writer.uploads.keep(hash).await {
        Ok(listing) => Ok(stored(&app, StatusCode::OK, &request, &writer.terms, &listing)),
        Err(error) => {
            check_announced(&request, UPLOAD_LENGTH, app.options.limits.upload_bytes)?;
            app.check_room(&writer.terms, &request).await?;
            Err(error.into())
        }
    }
}

/// What a route under `/blobs/{hash}` names, whatever follows the hash.
#[derive(serde::Deserialize)]
pub(crate) struct Target {
    hash: String,
}

/// `DELETE /blobs/{hash}` and `DELETE /blobs/{hash}/{name}`
pub(crate) async fn delete(app: State, target: Segments<Target>, request: Parts) -> Answer {
    let (uploads, sender) = app.options.check_role(&request, Role::Write)?;
    let hash = parse_hash(&target?.hash)?;
    check_conditions(&app, &request, hash).await?;
    let released = match sender {
        Sender { role: Role::Admin, .. } => uploads.release(hash).await,
        Sender { name: Some(name), .. } => uploads.release_hold(hash, &name).await,
        Sender { name: None, .. } => Err(Error::NotHeld(hash)),
    };
    app.index_pages.forget();
    match released {
        Ok(()) => Ok(StatusCode::NO_CONTENT.into_response()),
        Err(error @ Error::NotHeld(_)) => Err(Refusal::new(StatusCode::FORBIDDEN, error)),
        Err(error) => Err(error.into()),
    }
}

/// Holds a write to its `If-Match` and `If-None-Match`, as RFC 9110 says.
async fn check_conditions(app: &App, request: &Parts, hash: Hash) -> Result<(), Refusal> {
    let header = |name: &str| header_list(request, name);
    let must_match = header("if-match").is_some();
    if !must_match && header("if-none-match").is_none() {
        return Ok(());
    }
    let failure = match app.options.source.open(hash).await {
        Ok(_) | Err(Error::Damaged { .. }) => {
            match Selection::new(header, &format!("\"{hash}\""), 0, None)? {
                Selection::PreconditionFailed => "If-Match names another ETag",
                Selection::NotModified => "the blob is here, which If-None-Match rules out",
                _ => return Ok(()),
            }
        }
        Err(Error::NotFound(_) | Error::Changed(_)) if !must_match => return Ok(()),
        Err(Error::NotFound(_) | Error::Changed(_)) if request.method == Method::PUT => {
            "the blob is not here, which If-Match requires"
        }
        Err(error) => return Err(error.into()),
    };
    Err(Refusal::new(StatusCode::PRECONDITION_FAILED, failure))
}

async fn receive(
    app: &App,
    Writer { uploads, terms }: Writer,
    request: &Parts,
    expected: Option<Hash>,
    body: Body,
) -> Answer {
    let (_room, content) = admit(app, &terms, request, body).await?;
    let blob = uploads.receive(content, expected).await?;
    Ok(stored(app, StatusCode::CREATED, request, &terms, &blob))
}

/// Lets an upload begin, if it is within the limit and the quota, and there is memory for it.
pub(crate) async fn admit(
    app: &App,
    terms: &Terms,
    request: &Parts,
    body: Body,
) -> Result<((Reserved, Share), BoxStream<'static, Result<Bytes, Error>>), Refusal> {
    let limit = app.options.limits.upload_bytes;
    let content = Content::of(request, body)?;
    check_size(content.size().unwrap_or(0), limit)?;
    let reserved = app.reserve(terms, Asking::Body(content.size())).await?;
    let held = content.held(app, GATHERED.min(limit));
    let share = app.memory.for_upload(held, Wait::with_body(request)).await?;
    Ok(((reserved, share), content.bytes(app, limit)))
}

fn stored(
    app: &App,
    status: StatusCode,
    request: &Parts,
    terms: &Terms,
    blob: &Listing,
) -> Response {
    note_upload(app, terms, blob.hash, blob.len.get());
    let headers = [
        (header::LOCATION, mount::root(request) + &blob_path(blob.hash, None)),
        (header::CACHE_CONTROL, "no-store".into()),
    ];
    let body = Stored { hash: blob.hash, size: blob.len.get() };
    (status, headers, axum::Json(body)).into_response()
}
