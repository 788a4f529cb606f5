//! What the server holds, a page at a time: a file browser for people, and JSON for programs.

mod catalogue;
mod error;
mod rows;
mod view;

pub(crate) use catalogue::IndexPages;
pub(crate) use error::for_browsers;

use crate::problem::{Answer, Refusal};
use crate::routes::Segments;
use crate::{App, State, mount};
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode, header, request::Parts};
use axum::response::{IntoResponse, Redirect};
use baostream_blob::{Listing, unblock};
use baostream_encoding::Hash;
use baostream_protocol::json::{BlobPage, BlobRow};
use baostream_protocol::{blob_path, member_path, parse_hash};
use rows::{Rows, Search};
use view::{Place, Site};

const PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

/// What a request asks to see.
#[derive(serde::Deserialize)]
#[serde(default)]
struct PageRequest {
    /// Programs page by hash, and people by number.
    after: Option<String>,
    page: usize,
    limit: usize,
    q: String,
}

impl Default for PageRequest {
    fn default() -> Self {
        Self { after: None, page: 1, limit: PAGE, q: String::new() }
    }
}

impl PageRequest {
    fn of(request: &Parts) -> Result<Self, Refusal> {
        let asked = Query::<Self>::try_from_uri(&request.uri).ok().map(|Query(asked)| asked);
        asked.filter(|asked| (1..=MAX_PAGE).contains(&asked.limit)).ok_or_else(|| {
            let detail = format!(
                "a page is ?after=HASH&limit=N or ?page=NUMBER&limit=N, with N from 1 to {MAX_PAGE}"
            );
            Refusal::new(StatusCode::BAD_REQUEST, detail)
        })
    }
}

/// `/`
pub(crate) async fn page(app: State, request: Parts) -> Answer {
    app.options.check_overview(&request)?;
    let asked = PageRequest::of(&request)?;
    let after = asked.after.as_deref().map(parse_hash).transpose()?;
    if accepts(&request.headers, "application/json") && !accepts(&request.headers, "text/html") {
        return as_json(&app, &request, after, asked.limit).await;
    }
    let rows = catalogue::rows(&app, Search::new(&asked.q)).await?;
    Ok(view::listing(&Site::new(&app, &request), None, &rows.page(asked.page, asked.limit), &asked))
}

async fn as_json(app: &App, request: &Parts, after: Option<Hash>, limit: usize) -> Answer {
    let root = mount::root(request);
    let mut blobs = app.options.source.list(after, limit + 1).await?;
    let next = (blobs.len() > limit)
        .then(|| format!("{root}?after={}&limit={limit}", blobs[limit - 1].hash));
    blobs.truncate(limit);
    let describe = |blob: Listing| BlobRow {
        url: format!("{root}{}", blob_path(blob.hash, blob.name.as_deref())),
        hash: blob.hash,
        size: blob.len.get(),
        name: blob.name,
        directory: blob.is_directory,
        added: blob.is_added,
        uploaders: blob.uploaders,
        holds: blob.holds.iter().filter(|hold| !hold.is_withdrawn()).map(Into::into).collect(),
        first_holder: blob.first_holder,
        pack: blob.pack_size,
    };
    let body = BlobPage { blobs: blobs.into_iter().map(describe).collect(), next };
    Ok((view::HEADERS, axum::Json(body)).into_response())
}

/// `/dirs/{hash}` and `/dirs/{hash}/`
pub(crate) async fn top_folder(app: State, hash: Segments<String>, request: Parts) -> Answer {
    let scope = app.scope(&request, None).await?;
    if !is_browser(&request.headers) {
        return Err(crate::routes::no_route().await);
    }
    let Path(hash) = hash?;
    let hash = parse_hash(&hash)?;
    scope.check_directory(hash)?;
    folder(&app, &request, hash, "").await
}

/// The page of the folder at `path` of a directory that the sender may read.
pub(crate) async fn folder(app: &App, request: &Parts, hash: Hash, path: &str) -> Answer {
    let site = Site::new(app, request);
    let asked = PageRequest::of(request)?;
    let directory = app.directory(hash).await?;
    let asked_path = path.trim_end_matches('/');
    let Some(path) = directory.resolve_folder(asked_path).await? else {
        let detail = "the directory has no file or folder at this path";
        return Err(Refusal::new(StatusCode::NOT_FOUND, detail));
    };
    let is_elsewhere = path != asked_path || !request.uri.path().ends_with('/');
    let path = if path.is_empty() { path } else { format!("{path}/") };
    if is_elsewhere {
        let with_slash = Redirect::temporary(&site.link(&member_path(hash, &path)));
        return Ok((view::HEADERS, with_slash).into_response());
    }
    let blob = app.options.source.open(hash).await?;
    let place = Place { hash, name: blob.name().map(Into::into), path: path.clone() };
    let share = app.memory.for_response(u64::MAX).await?;
    let _turn = app.index_pages.turn.lock().await;
    let rows = Rows::new(Search::new(&asked.q)).with_folder(hash, &directory, &path, "").await;
    let rows = unblock(move || rows.sorted());
    let page =
        view::listing(&site, Some(&place), &rows.await.page(asked.page, asked.limit), &asked);
    Ok(page.map(|body| share.cover(body)))
}

/// `/index.js`
pub(crate) async fn script() -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, "text/javascript"), (header::CACHE_CONTROL, "no-cache")],
        include_str!("index.js"),
    )
}

/// Whether a person is looking. Java's client asks for HTML too, in words of its own.
pub(crate) fn is_browser(headers: &HeaderMap) -> bool {
    accepts(headers, "text/html") && !accepts(headers, "*; q=.2")
}

fn accepts(headers: &HeaderMap, media_type: &str) -> bool {
    let types = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    types.is_some_and(|types| types.contains(media_type))
}
