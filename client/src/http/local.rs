//! Answers a request for a local file as a host would, so that a pin on the disk, and the folder
//! beside it, are read as any mirror is.

use crate::Fault;
use baostream_blob::unblock;
use baostream_encoding::ReadAt;
use baostream_files::local::in_place::open_regular;
use baostream_protocol::fetch::{Head, Request};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use reqwest::{Body, Response};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use url::Url;

const READ: u64 = 512 << 10;

/// Opens the file at a `file:` URL.
pub(crate) async fn open(url: &Url) -> io::Result<Arc<File>> {
    let path = url.to_file_path().map_err(|()| io::ErrorKind::InvalidInput)?;
    unblock(move || Ok(open_regular(&path)?.0.into())).await
}

/// Answers with one range that has all that is asked for, from `file` if that is open already.
pub(crate) async fn respond(
    request: &Request,
    file: Option<Arc<File>>,
) -> Result<(Head, Response), Fault> {
    let unreadable = |error: io::Error| Fault::Unreadable(error.to_string());
    let file = match file {
        Some(file) => file,
        None => open(&request.url).await.map_err(unreadable)?,
    };
    let size = file.size().map_err(unreadable)?;
    let first = request.ranges.iter().next();
    let last = request.ranges.iter().next_back();
    let (status, range, stated) = match first.zip(last) {
        None => (200, 0..size, None),
        Some((first, _)) if first.start >= size => (416, 0..0, Some(format!("bytes */{size}"))),
        Some((first, last)) => {
            let range = first.start..last.end.min(size);
            let stated = format!("bytes {}-{}/{size}", range.start, range.end - 1);
            (206, range, Some(stated))
        }
    };
    let head = Head::new(status, None, |name| match name {
        "content-length" => Some((range.end - range.start).to_string()),
        "content-range" => stated.clone(),
        _ => None,
    });
    Ok((head, http::Response::new(body(file, range)).into()))
}

fn body(file: Arc<File>, range: Range<u64>) -> Body {
    let read = move |start: u64| {
        let file = file.clone();
        unblock(move || {
            let mut bytes = vec![0; READ.min(range.end - start) as usize];
            file.read_exact_at(start, &mut bytes).map(|()| Bytes::from(bytes))
        })
    };
    Body::wrap_stream(stream::iter((range.start..range.end).step_by(READ as usize)).then(read))
}
