//! `/blobs/{hash}.pack`: a blob's pack, which is passed on as it is and can be replaced.

use crate::content::{Content, Life};
use crate::problem::{Answer, Refusal};
use crate::uploads::{Writer, admit};
use crate::{App, mount};
use axum::body::Body;
use axum::http::{StatusCode, header, request::Parts};
use axum::response::IntoResponse;
use baostream_blob::Error;
use baostream_encoding::Hash;
use baostream_protocol::{MediaType, json::Stored};

pub(crate) const SUFFIX: &str = ".pack";

pub(crate) async fn get(app: &App, request: &Parts, hash: Hash) -> Answer {
    let missing = || Refusal::new(StatusCode::NOT_FOUND, format!("blob {hash} has no pack here"));
    let pack = app.options.source.pack(hash).await?.ok_or_else(missing)?;
    let content = Content {
        etag: format!("\"{hash}{SUFFIX}-{:016x}\"", pack.version()),
        life: Life::Replaceable,
        media_type: MediaType::BYTES.as_str(),
        is_playable: false,
        size: pack.size(),
        takes_ranges: true,
        read: move |range| pack.bytes(range),
    };
    content.respond(app, request).await
}

pub(crate) async fn put(
    app: &App,
    Writer { uploads, terms }: Writer,
    request: &Parts,
    hash: Hash,
    body: Body,
) -> Answer {
    let (_room, content) = admit(app, &terms, request, body).await?;
    let size = uploads.receive_pack(hash, content).await.map_err(|error| match error {
        Error::NotFound(_) => {
            Refusal::new(StatusCode::NOT_FOUND, format!("upload blob {hash} before its pack"))
        }
        Error::Unsupported(why) => Refusal::new(StatusCode::FORBIDDEN, why),
        error => error.into(),
    })?;
    let headers = [
        (header::LOCATION, format!("{}blobs/{hash}{SUFFIX}", mount::root(request))),
        (header::CACHE_CONTROL, "no-store".into()),
    ];
    let body = Stored { hash, size };
    Ok((StatusCode::CREATED, headers, axum::Json(body)).into_response())
}
