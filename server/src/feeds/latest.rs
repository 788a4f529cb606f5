//! `/feeds/{name}/{path}`: the bytes that a feed names at present, for clients that know no feeds.

use super::{no_feed, parse_name};
use crate::content::{Life, body, safety_headers};
use crate::problem::{Answer, Refusal};
use crate::routes::Segments;
use crate::{App, State, blobs, index};
use axum::extract::Path;
use axum::http::{Method, StatusCode, header, request::Parts};
use axum::response::IntoResponse;
use baostream_blob::Error;
use baostream_protocol::{Feed, MediaType, feed::Part};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use std::sync::Arc;

/// The member at `path` of a folder, or else the file, under any name.
pub(crate) async fn member(
    app: State,
    segments: Segments<(String, String)>,
    request: Parts,
) -> Answer {
    app.options.check_read(&request, None)?;
    let Path((name, path)) = segments?;
    let name = parse_name(&name)?;
    let feed = app.feed(&name).await?.ok_or_else(|| no_feed(&name))?;
    if feed.is_growing() {
        return growing(app.0, &request, feed, &path).await;
    }
    if feed.is_directory() {
        app.directory(feed.hash()).await.map_err(Refusal::of_known_file)?;
        if index::is_browser(&request.headers) && app.member(feed.hash(), &path).await? == Ok(None)
        {
            return index::feed::inner_folder(&app, &request, &feed, &path).await;
        }
        return blobs::member_for(Life::Replaceable, &app, &request, feed.hash(), &path).await;
    }
    blobs::known_for(Life::Replaceable, &app, &request, feed.hash(), &path).await
}

/// All of the file in one response, which ends with the final checkpoint.
async fn growing(app: Arc<App>, request: &Parts, feed: Feed, path: &str) -> Answer {
    // Only a player's gateway has verified the bytes, and that each checkpoint extends the last.
    if !app.options.for_player {
        let detail =
            "this file still grows; read it with `baostream get --follow` or `play --follow`";
        return Err(Refusal::new(StatusCode::CONFLICT, detail));
    }
    let media_type = MediaType::of_file(path);
    let headers =
        [(header::CONTENT_TYPE, media_type.as_str()), (header::CACHE_CONTROL, "no-store")];
    let headers = (headers, safety_headers(media_type.is_playable()));
    if request.method != Method::GET {
        return Ok((headers.0, headers.1, ()).into_response());
    }
    let share = app.memory.for_response(u64::MAX).await?;
    let reader = Reader { bytes: stream::empty().boxed(), app, feed, offset: 0 };
    let bytes = stream::try_unfold(reader, Reader::next).boxed();
    Ok((headers.0, headers.1, share.cover(body(None, bytes).await?)).into_response())
}

struct Reader {
    app: Arc<App>,
    feed: Feed,
    offset: u64,
    bytes: BoxStream<'static, Result<Bytes, Error>>,
}

impl Reader {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>, Error> {
        loop {
            let failure = match self.read().await {
                Ok(Some(bytes)) => {
                    self.offset += bytes.len() as u64;
                    return Ok(Some((bytes, self)));
                }
                Ok(None) if self.feed.is_final() => return Ok(None),
                Ok(None) => None,
                Err(error) if self.feed.is_final() => return Err(error),
                // Its run may just have ended, and the next feed says where the bytes are now.
                Err(error) => Some(error),
            };
            let name = self.feed.name().clone();
            let mark = self.feed.mark();
            let newer = self.app.feed_after(&name, mark.sequence).await.ok().flatten();
            match (newer.filter(|feed| feed.mark().is_after(&mark)), failure) {
                (Some(feed), _) => self.feed = feed,
                (None, Some(error)) => return Err(error),
                (None, None) if self.app.draining.is_cancelled() => {
                    return Err(Error::NotFound(self.feed.hash()));
                }
                (None, None) => {}
            }
            self.bytes = stream::empty().boxed();
        }
    }

    /// More of what the feed at hand has signed.
    async fn read(&mut self) -> Result<Option<Bytes>, Error> {
        let source = &self.app.options.source;
        let rest = self.offset..self.feed.size().unverified();
        if rest.is_empty() {
            return Ok(None);
        } else if let Some(bytes) = self.bytes.try_next().await? {
            return Ok(Some(bytes));
        }
        self.bytes = match self.feed.is_growing() {
            true => source.read_run(&self.feed, Part::Data, rest).await?,
            false => source.open(self.feed.hash()).await?.bytes(rest),
        };
        self.bytes.try_next().await
    }
}
