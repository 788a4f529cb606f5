//! The routes under `/feeds`, as far as they read. The server checks a feed's signature, but
//! whose key to believe is for its reader to say.

mod latest;
mod watch;
pub(crate) mod write;

pub(crate) use latest::member;
pub(crate) use watch::Feeds;

use crate::content::{Content, Life};
use crate::problem::{Answer, Refusal};
use crate::routes::Segments;
use crate::{App, State, index};
use axum::extract::Path;
use axum::http::{HeaderValue, StatusCode, header, request::Parts};
use axum::response::IntoResponse;
use baostream_encoding::Mode;
use baostream_protocol::feed::{FeedFile, PAGE, Part, Run};
use baostream_protocol::json::{FeedList, ListedFeed};
use baostream_protocol::{Feed, FeedName, MediaType};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use std::{ops::Range, sync::Arc};

/// `GET /feeds`
pub(crate) async fn list(app: State, request: Parts) -> Answer {
    app.options.check_overview(&request)?;
    let mut names = app.options.source.feed_names().await?;
    names.sort();
    names.dedup();
    let body = FeedList { feeds: names.into_iter().map(ListedFeed).collect() };
    Ok(([(header::CACHE_CONTROL, "no-store")], axum::Json(body)).into_response())
}

/// `GET /feeds/{name}`, and of its history and a growing file's run beside that.
pub(crate) async fn get(app: State, file: Segments<String>, request: Parts) -> Answer {
    app.options.check_read(&request, None)?;
    let Path(file) = file?;
    let name = match FeedName::of_file(&file) {
        Some((name, FeedFile::History)) => return history(app.0, &request, &name).await,
        Some((name, FeedFile::Run(run, part))) => {
            return run_file(app.0, &request, &name, run, part, 0..u64::MAX).await;
        }
        // An edge passes on the feed of a bucket, whose readers ask for pages.
        Some((name, FeedFile::Page(run, part, page))) => {
            let start = page.saturating_mul(PAGE);
            let window = start..start.saturating_add(PAGE);
            return run_file(app.0, &request, &name, run, part, window).await;
        }
        _ => parse_name(&file)?,
    };
    if index::is_browser(&request.headers) {
        return Ok(index::feed::instead_of_feed(&app, &request, &name));
    }
    let query = request.uri.query().unwrap_or_default();
    let after = form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == "after");
    let after = after.map(|(_, text)| text.parse()).transpose();
    let feed = match after
        .map_err(|_| Refusal::new(StatusCode::BAD_REQUEST, "?after= takes a sequence number"))?
    {
        Some(sequence) => app.feed_after(&name, sequence).await?,
        None => app.feed(&name).await?,
    };
    let feed = feed.ok_or_else(|| no_feed(&name))?;
    let bytes = Bytes::copy_from_slice(feed.as_bytes());
    let mut response = text(&app, &request, feed.etag(), bytes).await?;
    response.headers_mut().insert(header::VARY, HeaderValue::from_static("accept"));
    Ok(response)
}

async fn history(app: Arc<App>, request: &Parts, name: &FeedName) -> Answer {
    let history = app.options.source.feed_history(name).await?.ok_or_else(|| {
        Refusal::new(StatusCode::NOT_FOUND, format!("the feed {name} has no history"))
    })?;
    let bytes = history.to_bytes();
    let etag = format!("\"{}\"", Mode::PLAIN.hasher().update(&bytes).finalize());
    text(&app, request, etag, bytes.into()).await
}

async fn text(app: &Arc<App>, request: &Parts, etag: String, text: Bytes) -> Answer {
    let content = Content {
        etag,
        life: Life::Replaceable,
        media_type: "text/plain; charset=utf-8",
        is_playable: false,
        size: text.len() as u64,
        takes_ranges: false,
        read: move |_| stream::iter([Ok(text.clone())]).boxed(),
    };
    content.respond(app, request).await
}

/// As much of the `window` of a run's file as the present feed has signed.
async fn run_file(
    app: Arc<App>,
    request: &Parts,
    name: &FeedName,
    run: Run,
    part: Part,
    window: Range<u64>,
) -> Answer {
    let feed = app.feed(name).await?.filter(|feed| feed.content().run() == Some(run));
    let feed: Feed = feed.ok_or_else(|| {
        Refusal::new(
            StatusCode::NOT_FOUND,
            format!("this growing file is not the current content of the feed {name}"),
        )
    })?;
    let shared = app.clone();
    let content = Content {
        etag: format!("\"{}.{part:?}\"", feed.hash()),
        life: Life::Replaceable,
        media_type: MediaType::BYTES.as_str(),
        is_playable: false,
        size: feed.content().size_of(part).min(window.end).saturating_sub(window.start),
        takes_ranges: true,
        read: move |range: Range<u64>| {
            let range = window.start + range.start..window.start + range.end;
            shared.clone().run_bytes(feed.clone(), part, range)
        },
    };
    content.respond(&app, request).await
}

pub(crate) fn parse_name(text: &str) -> Result<FeedName, Refusal> {
    text.parse().map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))
}

pub(crate) fn no_feed(name: &FeedName) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, format!("there is no feed {name}"))
}
