//! `/names`: a store's names, a page at a time, and their removal.

use crate::problem::{Answer, Refusal};
use crate::routes::Segments;
use crate::{Role, State, mount};
use axum::extract::{Path, Query, rejection::QueryRejection};
use axum::http::{StatusCode, header, request::Parts};
use axum::response::IntoResponse;
use baostream_blob::{Error, Listing};
use baostream_protocol::blob_path;
use baostream_protocol::json::{NamePage, NameRow};

const PAGE: usize = 100;
const MAX_PAGE: usize = 1000;

#[derive(serde::Deserialize)]
pub(crate) struct Page {
    after: Option<String>,
    limit: Option<usize>,
}

/// `GET /names`
pub(crate) async fn list(
    app: State,
    page: Result<Query<Page>, QueryRejection>,
    request: Parts,
) -> Answer {
    app.options.check_overview(&request)?;
    let page = page.ok().map(|Query(page)| (page.after, page.limit.unwrap_or(PAGE)));
    let (after, limit) =
        page.filter(|(_, limit)| (1..=MAX_PAGE).contains(limit)).ok_or_else(|| {
            let detail = format!("a page is ?after=NAME&limit=N, with N from 1 to {MAX_PAGE}");
            Refusal::new(StatusCode::BAD_REQUEST, detail)
        })?;
    let mut names = app.options.source.list_names(after.as_deref(), limit + 1).await?;
    let root = mount::root(&request);
    let next = (names.len() > limit).then(|| {
        let last = form_urlencoded::byte_serialize(names[limit - 1].0.as_bytes());
        format!("{root}names?after={}&limit={limit}", String::from_iter(last))
    });
    names.truncate(limit);
    let describe = |(name, blob): (String, Listing)| NameRow {
        name,
        hash: blob.hash,
        size: blob.len.get(),
        directory: blob.is_directory,
        url: format!("{root}{}", blob_path(blob.hash, blob.name.as_deref())),
    };
    let body = NamePage { names: names.into_iter().map(describe).collect(), next };
    Ok(([(header::CACHE_CONTROL, "no-store")], axum::Json(body)).into_response())
}

/// `DELETE /names/{name}`
pub(crate) async fn delete(app: State, name: Segments<String>, request: Parts) -> Answer {
    let ((uploads, _), Path(name)) = (app.options.check_role(&request, Role::Admin)?, name?);
    let released = uploads.release_name(&name).await;
    app.index_pages.forget();
    match released {
        Ok(()) => Ok(StatusCode::NO_CONTENT.into_response()),
        Err(error @ Error::UnknownName(_)) => Err(Refusal::new(StatusCode::NOT_FOUND, error)),
        Err(error) => Err(error.into()),
    }
}
