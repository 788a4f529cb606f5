//! `POST /batch/get`: the blobs of a list, in its order, read many at a time.

use super::{list_size, most_hashes, read_list};
use crate::content;
use crate::memory::{Wait, tie};
use crate::problem::{Answer, log_fault};
use crate::{App, State};
use axum::body::Body;
use axum::http::{header, request::Parts};
use axum::response::IntoResponse;
use baostream_blob::{Blob, Error};
use baostream_encoding::Hash;
use baostream_protocol::batch::{self, HEADER_LEN, MAX_BLOB};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::sync::Arc;
use tokio::sync::Semaphore;

/// Enough to hide the round trips to a bucket or an upstream.
const AT_ONCE: usize = 64;
/// The bytes that may be read before their turn.
const AHEAD: u64 = 2 << 20;
/// What a source holds for a blob that is open: its final group and a proof, or all of a small one.
const OPEN_BLOB: u64 = 64 << 10;

/// A blob that waits for its turn.
enum Waiting {
    Record(Bytes),
    /// There was no room to read it ahead. To wait for room could block the blobs before it.
    Unread(Blob),
}

pub(crate) async fn get(app: State, request: Parts, body: Body) -> Answer {
    let scope = app.scope(&request, None).await?;
    let size = list_size(&request, &body)?;
    let count = most_hashes(size);
    let records = (count * MAX_BLOB).min(AHEAD + MAX_BLOB);
    let held = 2 * size + count.min(AT_ONCE as u64) * OPEN_BLOB + records;
    let share = app.memory.for_batch(held, Wait::with_body(&request)).await?;
    let hashes = read_list(&app, body).await?;
    for hash in &hashes {
        scope.check_blob(*hash).await?;
    }

    let app = app.0;
    let room = Arc::new(Semaphore::new(AHEAD as usize));
    let waiting = stream::iter(hashes).map(move |hash| open(app.clone(), hash, room.clone()));
    let records = waiting.buffered(AT_ONCE).and_then(|waiting| async {
        match waiting {
            Waiting::Record(record) => Ok(record),
            Waiting::Unread(blob) => read(blob).await,
        }
    });
    let headers = [
        (header::CONTENT_TYPE, batch::MEDIA_TYPE),
        (header::CACHE_CONTROL, "no-store, no-transform"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, share.cover(content::body(None, records.boxed()).await?)).into_response())
}

async fn open(app: Arc<App>, hash: Hash, room: Arc<Semaphore>) -> Result<Waiting, Error> {
    let blob = match app.blob(hash).await {
        Ok(blob) if blob.verified_len().get() <= MAX_BLOB => blob,
        Ok(_) => return Ok(Waiting::Record(absent(hash))),
        Err(error) => return pass_over(hash, error).map(Waiting::Record),
    };
    Ok(match room.try_acquire_many_owned(blob.verified_len().get() as u32) {
        Ok(taken) => Waiting::Record(tie(read(blob).await?, taken)),
        Err(_) => Waiting::Unread(blob),
    })
}

/// A blob's record. All of it is verified first, so that rot costs only that blob.
async fn read(blob: Blob) -> Result<Bytes, Error> {
    let hash = blob.hash();
    let len = blob.verified_len().get();
    let mut record = Vec::with_capacity(HEADER_LEN + len as usize);
    record.extend(batch::header(hash, Some(len)));
    let mut parts = blob.bytes(0..len);
    while let Some(part) = parts.next().await {
        match part {
            Ok(bytes) => record.extend_from_slice(&bytes),
            Err(error) => return pass_over(hash, error),
        }
    }
    Ok(record.into())
}

/// A fault of one blob leaves that out. A source that is down must not pass for an empty one.
fn pass_over(hash: Hash, error: Error) -> Result<Bytes, Error> {
    match error {
        Error::NotFound(_) | Error::Changed(_) => {}
        Error::Damaged { .. } => log_fault(&error),
        error => return Err(error),
    }
    Ok(absent(hash))
}

fn absent(hash: Hash) -> Bytes {
    Bytes::copy_from_slice(&batch::header(hash, None))
}
