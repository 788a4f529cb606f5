//! `/names`: a store's names, one or a page at a time, and their setting and removal.

use crate::content::header_list;
use crate::problem::{Answer, Refusal};
use crate::routes::Segments;
use crate::uploads::Writer;
use crate::uploads::body::read_body;
use crate::{App, State, mount};
use axum::body::Body;
use axum::extract::{Path, Query, rejection::QueryRejection};
use axum::http::{StatusCode, header, request::Parts};
use axum::response::IntoResponse;
use baostream_blob::{Error, Listing, NameChange, Naming, Replaces, to_micros};
use baostream_protocol::json::{NamePage, NameRow, NameTarget};
use baostream_protocol::{blob_path, parse_hash};

const PAGE: usize = 100;
const MAX_PAGE: usize = 1000;
const MAX_BODY: u64 = 1024;
const NO_STORE: (header::HeaderName, &str) = (header::CACHE_CONTROL, "no-store");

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
    let names = names.into_iter().map(|(name, blob)| describe(&root, name, &blob)).collect();
    Ok(([NO_STORE], axum::Json(NamePage { names, next })).into_response())
}

/// `GET /names/{name}`: leads to the blob, or with `?json` only says which that is.
pub(crate) async fn get(app: State, name: Segments<String>, request: Parts) -> Answer {
    // A name can be guessed, so a stranger is held to the same as for the list.
    if app.options.sender(&request.headers).is_none() {
        app.options.check_overview(&request)?;
    }
    let Path(name) = name?;
    let blob = app.options.source.named(&name).await?;
    let blob = blob.ok_or_else(|| Error::UnknownName(name.clone()))?;
    let row = describe(&mount::root(&request), name, &blob);
    let etag = [(header::ETAG, format!("\"{}\"", row.hash))];
    if has_flag(&request, "json") {
        return Ok(([NO_STORE], etag, axum::Json(row)).into_response());
    }
    let location = [(header::LOCATION, row.url.clone())];
    Ok((StatusCode::TEMPORARY_REDIRECT, [NO_STORE], etag, location, axum::Json(row))
        .into_response())
}

/// `PUT /names/{name}`. With `?check` it changes nothing, and the blob need not be here yet.
pub(crate) async fn put(app: State, name: Segments<String>, request: Parts, body: Body) -> Answer {
    let Writer { uploads, terms } = Writer::of(&app, &request)?;
    let Path(name) = name?;
    Naming::check_for_url(&name).map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))?;
    refuse_query_but(&request, &["check"])?;
    let replaces = condition(&request)?;
    let body = read_body(&app, &request, body, MAX_BODY).await?;
    let NameTarget { hash } = serde_json::from_slice(&body).map_err(|_| {
        Refusal::new(
            StatusCode::BAD_REQUEST,
            r#"the body must be the JSON {"hash": "64 hex digits"}, with no other fields"#,
        )
    })?;
    let change = NameChange { replaces, by: terms.clone(), ..NameChange::of(&name) };
    change.check(present(&app, &name).await?.as_ref(), Some(hash))?;
    if has_flag(&request, "check") {
        return Ok(([NO_STORE], axum::Json(NameTarget { hash })).into_response());
    }
    app.check_holding(&terms, &[hash]).await?;
    let set = async {
        // What has been deleted, and only waits for `gc`, must not come back by its hash alone.
        app.options.source.open(hash).await?;
        uploads.take_name(&name, hash, replaces).await
    };
    set.await.map_err(|error| match error {
        Error::NotFound(_) | Error::Changed(_) => {
            Refusal::new(StatusCode::CONFLICT, format!("upload blob {hash} before its name"))
        }
        error => error.into(),
    })?;
    app.index_pages.forget();
    tracing::info!(user = terms.uploader, %hash, name, "named");
    Ok(([NO_STORE], axum::Json(NameTarget { hash })).into_response())
}

/// `DELETE /names/{name}`
pub(crate) async fn delete(app: State, name: Segments<String>, request: Parts) -> Answer {
    let writer = Writer::of(&app, &request)?;
    let Path(name) = name?;
    refuse_query_but(&request, &[])?;
    let released = writer.uploads.release_name(&name, condition(&request)?).await;
    app.index_pages.forget();
    released?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

fn describe(root: &str, name: String, blob: &Listing) -> NameRow {
    let Naming { name, hash, owner, since } = Naming::listed(name, blob);
    NameRow {
        name,
        hash,
        size: blob.len.get(),
        directory: blob.is_directory,
        owner,
        since: to_micros(since),
        url: format!("{root}{}", blob_path(hash, blob.name.as_deref())),
    }
}

async fn present(app: &App, name: &str) -> Result<Option<Naming>, Error> {
    let blob = app.options.source.named(name).await?;
    Ok(blob.map(|blob| Naming::listed(name.to_owned(), &blob)))
}

/// A name's ETag is the hash of its blob.
fn condition(request: &Parts) -> Result<Replaces, Refusal> {
    let malformed = || {
        let detail = "a name takes either If-Match with one hash, or If-None-Match: *";
        Refusal::new(StatusCode::BAD_REQUEST, detail)
    };
    match (header_list(request, "if-match"), header_list(request, "if-none-match").as_deref()) {
        (None, None) => Ok(Replaces::Any),
        (None, Some("*")) => Ok(Replaces::Nothing),
        (Some(etag), None) => {
            parse_hash(etag.trim_matches('"')).map(Replaces::Only).map_err(|_| malformed())
        }
        _ => Err(malformed()),
    }
}

/// A write must not go ahead when its sender has asked for a guard that does not exist.
fn refuse_query_but(request: &Parts, known: &[&str]) -> Result<(), Refusal> {
    let query = request.uri.query().unwrap_or_default();
    if form_urlencoded::parse(query.as_bytes()).all(|(key, _)| known.contains(&&*key)) {
        return Ok(());
    }
    let detail =
        "a name's PUT takes only ?check, and its DELETE no query; a condition goes in If-Match";
    Err(Refusal::new(StatusCode::BAD_REQUEST, detail))
}

fn has_flag(request: &Parts, flag: &str) -> bool {
    let query = request.uri.query().unwrap_or_default();
    form_urlencoded::parse(query.as_bytes()).any(|(key, _)| key == flag)
}
