//! What the server holds, a page at a time: a file browser for people, and JSON for programs.
//!
//! A page gathers [rows](row) from the [catalogue] or from a [walk] through a directory, and
//! keeps only those that it may have to show. Uploaders are named on `/` alone, which has the
//! access rules of the JSON list: a signed link, or another origin, can read the other pages.

mod catalogue;
mod error;
pub(crate) mod feed;
pub(crate) mod folder;
mod inventory;
mod order;
mod request;
mod row;
mod rows;
mod search;
mod site;
mod summary;
mod tree;
mod view;
mod walk;

pub(crate) use catalogue::IndexPages;
pub(crate) use error::for_browsers;
pub(crate) use request::is_browser;
pub(crate) use view::script;

use crate::problem::Answer;
use crate::{App, State, mount};
use axum::http::request::Parts;
use axum::response::IntoResponse;
use baostream_blob::Listing;
use baostream_encoding::Hash;
use baostream_protocol::json::{BlobPage, BlobRow};
use baostream_protocol::{blob_path, parse_hash};
use request::PageRequest;
use site::Site;
use std::time::Duration;

/// Each step of making a page stops after this time, and the page then says that it lacks rows.
const PATIENCE: Duration = Duration::from_secs(5);

/// `/`
pub(crate) async fn page(app: State, request: Parts) -> Answer {
    app.options.check_overview(&request)?;
    let asked = PageRequest::of(&request)?;
    let after = asked.after.as_deref().map(parse_hash).transpose()?;
    if request::wants_json(&request.headers) {
        return as_json(&app, &request, after, asked.limit).await;
    }
    let page = catalogue::page(&app, &asked).await?;
    Ok(view::top(&Site::new(&app, &request), &page, &asked))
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
