//! `/web/`: the files of a folder, but for those that are hidden or lie outside it.

use crate::routes::no_route;
use axum::extract::{RawQuery, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use baostream_blob::{Error, unblock};
use baostream_files::{Filter, Scan};
use percent_encoding::percent_decode_str;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Refuses a folder with a secret among the files that would be served.
pub(crate) fn check(folder: &Path, withheld: &[PathBuf]) -> Result<(), Error> {
    let hidden = ".*".parse().expect("the pattern is valid");
    let filter = Filter::default().exclude([hidden]).files_only(true);
    Scan::filtered(folder, &filter.for_sharing().withhold(withheld)).map(drop)
}

/// Leads from `/web` to `/web/`, with the query that tells the player what to play.
pub(crate) async fn add_slash(RawQuery(query): RawQuery) -> Redirect {
    match query {
        Some(query) => Redirect::permanent(&format!("web/?{query}")),
        None => Redirect::permanent("web/"),
    }
}

/// Lets a request through if what it names really lies in `folder`, and is not hidden.
pub(crate) async fn guard(
    State(folder): State<Arc<Path>>,
    request: Request,
    next: Next,
) -> Response {
    let path = percent_decode_str(request.uri().path()).decode_utf8_lossy().into_owned();
    if unblock(move || is_shown(&folder, path.trim_start_matches('/').as_ref())).await {
        next.run(request).await
    } else {
        no_route().await.into_response()
    }
}

fn is_shown(folder: &Path, path: &Path) -> bool {
    let is_hidden = |path: &Path| path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
    let mut file = folder.join(path);
    if file.is_dir() {
        file.push("index.html");
    }
    let (Ok(folder), Ok(file)) = (folder.canonicalize(), file.canonicalize()) else { return false };
    !is_hidden(path) && file.strip_prefix(folder).is_ok_and(|inside| !is_hidden(inside))
}
