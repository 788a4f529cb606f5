//! `POST /batch/keep`, `/batch/put` and `/batch/absent`: an upload of many blobs in few requests.

use super::{list_size, read_list};
use crate::memory::{Share, Wait};
use crate::problem::{Answer, Refusal};
use crate::uploads::Writer;
use crate::uploads::body::{Content, check_size};
use crate::uploads::quota::Asking;
use crate::{App, State};
use axum::body::Body;
use axum::http::{StatusCode, header, request::Parts};
use axum::response::{IntoResponse, Response};
use baostream_blob::{Listener, Role, Wanted};
use baostream_encoding::Hash;
use baostream_protocol::batch::{self, BatchError, MAX_HASHES, MAX_PUT, Reader};
use baostream_protocol::json::BatchStored;
use bytes::Bytes;
use futures_util::TryStreamExt;

/// Blobs are committed once this much waits.
const COMMIT: usize = 3 << 20;
/// What a store holds of the blobs that it reads back.
const READ_BACK: u64 = 2 << 20;
/// The most that a request holds: the waiting blobs, one more, and twice the reader's buffer.
const MOST_HELD: u64 = 6 << 20;

/// Verifies and keeps the blobs of a list that are here, and lists the others.
pub(crate) async fn keep(app: State, request: Parts, body: Body) -> Answer {
    let (writer, hashes, share) = list(&app, &request, body, READ_BACK).await?;
    app.check_holding(&writer.terms, &hashes).await?;
    let wanted = hashes.into_iter().map(wanted).collect();
    Ok(answer(writer.uploads.missing(wanted, &Listener::default()).await?, share))
}

/// Lists the blobs of a list that are not here, and neither reads nor keeps the others.
pub(crate) async fn absent(app: State, request: Parts, body: Body) -> Answer {
    let (writer, hashes, share) = list(&app, &request, body, 0).await?;
    Ok(answer(writer.uploads.lost(hashes.into_iter().map(wanted).collect()).await?, share))
}

/// The blobs that a writer asks about, with room for them and for `more` bytes.
async fn list(
    app: &App,
    request: &Parts,
    body: Body,
    more: u64,
) -> Result<(Writer, Vec<Hash>, Share), Refusal> {
    let writer = Writer::of(app, request)?;
    app.check_room(&writer.terms, request).await?;
    let size = list_size(request, &body)?;
    let share = app.memory.for_batch(4 * size + more, Wait::with_body(request)).await?;
    Ok((writer, read_list(app, body).await?, share))
}

/// The upload's terms say whether it is a member.
fn wanted(hash: Hash) -> Wanted {
    Wanted::new(hash, None, Role::Own)
}

fn answer(blobs: Vec<Wanted>, share: Share) -> Response {
    let headers =
        [(header::CONTENT_TYPE, batch::LIST_MEDIA_TYPE), (header::CACHE_CONTROL, "no-store")];
    let list = batch::write_list(blobs.iter().map(|blob| blob.hash));
    (headers, share.cover(list.into())).into_response()
}

/// Stores the blobs of records. If one is refused, some of those before it may stay.
pub(crate) async fn put(app: State, request: Parts, body: Body) -> Answer {
    let Writer { uploads, terms } = Writer::of(&app, &request)?;
    let limits = app.options.limits;
    let content = Content::of(&request, body)?;
    check_size(content.size().unwrap_or(0), MAX_PUT)?;
    let _reserved = app.reserve(&terms, Asking::Body(content.size())).await?;
    let held = content.held(&app, MOST_HELD);
    let _share = app.memory.for_upload(held, Wait::with_body(&request)).await?;
    let commit = async |blobs: Vec<(Wanted, Bytes)>| {
        let hashes = Vec::from_iter(blobs.iter().map(|(wanted, _)| wanted.hash));
        uploads.take_small(blobs, &Listener::default()).await?;
        app.note_stored(&terms, hashes);
        Ok::<_, Refusal>(())
    };

    let mut parts = content.bytes(&app, MAX_PUT);
    let mut reader = Reader::default();
    let mut blobs = Vec::new();
    let mut waiting = 0;
    let mut count = 0;
    while let Some(bytes) = parts.try_next().await? {
        reader.push(&bytes);
        while let Some(record) = reader.next_record()? {
            let Some(blob) = record.bytes else {
                let detail = format!("the record of blob {} has no bytes", record.hash);
                return Err(Refusal::new(StatusCode::BAD_REQUEST, detail));
            };
            check_size(blob.len() as u64, limits.upload_bytes)?;
            if count == MAX_HASHES {
                return Err(BatchError::TooMany.into());
            }
            (count, waiting) = (count + 1, waiting + blob.len());
            blobs.push((wanted(record.hash), blob));
            if waiting >= COMMIT {
                commit(std::mem::take(&mut blobs)).await?;
                waiting = 0;
            }
        }
    }
    reader.finish()?;
    if !blobs.is_empty() {
        commit(blobs).await?;
    }
    let answer = axum::Json(BatchStored { stored: count });
    Ok((StatusCode::CREATED, [(header::CACHE_CONTROL, "no-store")], answer).into_response())
}
