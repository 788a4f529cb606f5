//! The page of a folder, and the ways to it.

use super::request::{PageRequest, is_browser};
use super::rows::{Page, Rows};
use super::site::Site;
use super::tree::Tree;
use super::walk::Walk;
use super::{PATIENCE, view};
use crate::directories::OpenDirectory;
use crate::problem::{Answer, Refusal};
use crate::routes::{Segments, no_route};
use crate::{App, State};
use axum::extract::Path;
use axum::http::{StatusCode, header, request::Parts};
use axum::response::Response;
use baostream_blob::{Blob, unblock};
use baostream_encoding::Hash;
use baostream_protocol::parse_hash;
use std::sync::Arc;
use std::time::Instant;

/// `/dirs/{hash}` and `/dirs/{hash}/`
pub(crate) async fn top(app: State, hash: Segments<String>, request: Parts) -> Answer {
    let scope = app.scope(&request, None).await?;
    if !is_browser(&request.headers) {
        return Err(no_route().await);
    }
    let Path(hash) = hash?;
    let hash = parse_hash(&hash)?;
    scope.check_directory(hash)?;
    page(&app, &request, hash, "").await
}

/// Sends a browser from the URL of a directory's blob, which ends in `name`, to its page.
///
/// No cache keeps this answer, and the blob's own bytes say `Vary: Accept`.
pub(crate) async fn instead_of_blob(
    app: &App,
    request: &Parts,
    blob: &Blob,
    name: Option<&str>,
) -> Option<Response> {
    if !is_browser(&request.headers) || request.headers.contains_key(header::RANGE) {
        return None;
    }
    // A link that is signed for this one blob does not open its page.
    app.scope(request, None).await.ok()?.check_directory(blob.hash()).ok()?;
    app.directories.open(blob.clone()).await.ok()?;
    let tree = Tree::named(blob.hash(), blob.name(), name);
    Some(view::redirect(&Site::new(app, request), &tree.page_route("")))
}

/// The page of the folder at `path` of a directory that the sender may read.
pub(crate) async fn page(app: &App, request: &Parts, hash: Hash, path: &str) -> Answer {
    let asked = PageRequest::of(request)?;
    let directory = app.directory(hash).await?;
    let blob = app.options.source.open(hash).await?;
    let tree = Tree::named(hash, blob.name(), asked.name.as_deref());
    page_in(app, request, tree, &directory, path).await
}

/// The same for a `directory` that was reached as `tree` says.
pub(super) async fn page_in(
    app: &App,
    request: &Parts,
    tree: Tree,
    directory: &OpenDirectory,
    path: &str,
) -> Answer {
    let site = Site::new(app, request);
    let asked = PageRequest::of(request)?;
    let asked_path = path.trim_end_matches('/');
    let Some(path) = directory.resolve_folder(asked_path).await? else {
        let detail = "the directory has no file or folder at this path";
        return Err(Refusal::new(StatusCode::NOT_FOUND, detail));
    };
    let is_elsewhere = path != asked_path || !request.uri.path().ends_with('/');
    let path = if path.is_empty() { path } else { format!("{path}/") };
    if is_elsewhere {
        return Ok(view::redirect(&site, &tree.page_route(&path)));
    }
    let share = app.memory.for_response(u64::MAX).await?;
    let tree = Arc::new(tree);
    let rows = rows(app, tree.clone(), directory, &path, &asked).await;
    Ok(view::folder(&site, tree, &path, &rows, &asked).map(|body| share.cover(body)))
}

/// The rows that are `asked` for of the folder at `path`, which is empty or ends in `/`.
pub(super) async fn rows(
    app: &App,
    tree: Arc<Tree>,
    directory: &OpenDirectory,
    path: &str,
    asked: &PageRequest,
) -> Page {
    let _turn = app.index_pages.turn.lock().await;
    let deadline = Instant::now() + PATIENCE;
    let rows = Walk::new(tree, path).run(directory, Rows::new(asked), deadline).await;
    unblock(move || rows.into_page()).await
}
