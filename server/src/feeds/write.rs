//! The routes under `/feeds` that write.

use super::{no_feed, parse_name};
use crate::content::header_list;
use crate::memory::Wait;
use crate::problem::{Answer, Refusal};
use crate::routes::Segments;
use crate::uploads::Writer;
use crate::uploads::body::{check_size, read_body, size_at_most};
use crate::uploads::quota::Asking;
use crate::{Role, State};
use axum::body::Body;
use axum::extract::Path;
use axum::http::{StatusCode, header, request::Parts};
use axum::response::IntoResponse;
use baostream_blob::{Append, Error, FeedTerms, Replaces};
use baostream_encoding::Hash;
use baostream_protocol::feed::{APPEND_OFFSET, FeedFile, MAX_APPEND, NEW_SIGNER, REPLACES, RunKey};
use baostream_protocol::json::{Appended, FeedStored};
use baostream_protocol::{Feed, FeedName};
use std::time::SystemTime;

/// `PUT /feeds/{name}`
pub(crate) async fn put(app: State, name: Segments<String>, request: Parts, body: Body) -> Answer {
    let writer = Writer::of(&app, &request)?;
    let name = parse_name(&name?)?;
    let terms = terms_of(&request)?;
    if terms.takes_over && !writer.terms.is_admin {
        let detail = "only an admin lets another key take over a feed";
        return Err(Refusal::new(StatusCode::FORBIDDEN, detail));
    }
    let text = read_body(&app, &request, body, Feed::MAX_LEN as u64).await?;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let feed = Feed::parse(&text).and_then(|it| it.check(it.signer(), &name, now).map(|()| it));
    let feed = feed.map_err(|error| {
        Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, format!("the feed {error}"))
    })?;
    writer.uploads.take_feed(&feed, terms).await.map_err(refusal)?;
    // Reading the feed wakes its followers. If the read fails, they get that error themselves.
    app.feed(&name).await.ok();
    done(FeedStored { hash: feed.hash(), sequence: feed.sequence() })
}

fn terms_of(request: &Parts) -> Result<FeedTerms, Refusal> {
    let replaces = match header_list(request, REPLACES).as_deref() {
        None => Replaces::Any,
        Some("none") => Replaces::Nothing,
        Some(digest) => Replaces::Only(Hash::from_hex(digest).map_err(|_| {
            let detail = "Baostream-Replaces takes a feed's ETag without its quotes, or none";
            Refusal::new(StatusCode::BAD_REQUEST, detail)
        })?),
    };
    Ok(FeedTerms { replaces, takes_over: request.headers.contains_key(NEW_SIGNER) })
}

/// `PATCH /feeds/{name}~{run}.data` and `.tree`
pub(crate) async fn append(
    app: State,
    file: Segments<String>,
    request: Parts,
    body: Body,
) -> Answer {
    let Writer { uploads, terms } = Writer::of(&app, &request)?;
    let Path(file) = file?;
    let malformed = |what: &str| Refusal::new(StatusCode::BAD_REQUEST, what);
    let Some((name, FeedFile::Run(run, part))) = FeedName::of_file(&file) else {
        return Err(malformed("only NAME~RUN.data and NAME~RUN.tree are appended to"));
    };
    let offset = header_list(&request, APPEND_OFFSET).and_then(|text| text.parse::<u64>().ok());
    let offset = offset.ok_or_else(|| {
        malformed("this needs the header Upload-Offset, with the offset at which to append")
    })?;
    let key = header_list(&request, RunKey::HEADER).and_then(|text| RunKey::parse(&text));
    let key = key.filter(|key| key.run() == run).ok_or_else(|| {
        Refusal::new(
            StatusCode::FORBIDDEN,
            "only the publisher that began a growing file may append to it",
        )
    })?;
    let most = size_at_most(&body, MAX_APPEND);
    let _share = app.memory.for_upload(2 * most, Wait::with_body(&request)).await?;
    let bytes = read_body(&app, &request, body, MAX_APPEND).await?;
    let size = offset.saturating_add(bytes.len() as u64);
    check_size(size, app.options.limits.upload_bytes)?;
    app.reserve(&terms, Asking::Whether(size)).await?;
    uploads.append(Append { name, key, part, offset, bytes }).await.map_err(refusal)?;
    done(Appended { size })
}

/// `DELETE /feeds/{name}`
pub(crate) async fn delete(app: State, name: Segments<String>, request: Parts) -> Answer {
    let ((uploads, _), name) =
        (app.options.check_role(&request, Role::Admin)?, parse_name(&name?)?);
    let released = uploads.release_feed(&name).await;
    app.index_pages.forget();
    match released {
        Ok(()) => Ok(StatusCode::NO_CONTENT.into_response()),
        Err(Error::UnknownName(_)) => Err(no_feed(&name)),
        Err(error) => Err(refusal(error)),
    }
}

fn refusal(error: Error) -> Refusal {
    match error {
        Error::FeedRefused(why) => Refusal::new(StatusCode::CONFLICT, why),
        Error::Guarded(why) if matches!(*why, baostream_blob::Refusal::FeedChanged(_)) => {
            Refusal::new(StatusCode::PRECONDITION_FAILED, why)
        }
        Error::NotFound(hash) => {
            Refusal::new(StatusCode::CONFLICT, format!("upload blob {hash} before its feed"))
        }
        Error::Unsupported(why) => Refusal::new(StatusCode::FORBIDDEN, why),
        error => error.into(),
    }
}

fn done(body: impl serde::Serialize) -> Answer {
    Ok(([(header::CACHE_CONTROL, "no-store")], axum::Json(body)).into_response())
}
