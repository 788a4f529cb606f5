//! The status, headers and bytes that a request gets, by RFC 9110.

use crate::message::{Headers, Request};
use baostream_encoding::Hash;
use baostream_protocol::{ContentRange, MediaType, Selection};
use std::ops::Range;

/// A longer list of ranges is ignored.
const MAX_RANGES: usize = 64;

pub struct Answer {
    pub status: u16,
    pub headers: Headers,
    pub body: Range<u64>,
}

impl Answer {
    pub fn new(request: &Request, hash: Hash, len: u64, media_type: MediaType) -> Self {
        let etag = format!("\"{hash}\"");
        let (status, body) = select(request, &etag, len);
        let mut headers = vec![("accept-ranges", "bytes".to_owned()), ("etag", etag)];
        if matches!(status, 200 | 206) {
            headers.push(("content-type", media_type.as_str().to_owned()));
            headers.push(("content-length", (body.end - body.start).to_string()));
        }
        if matches!(status, 206 | 416) {
            let range = (status == 206).then(|| body.clone());
            headers.push(("content-range", ContentRange { range, size: Some(len) }.to_string()));
        }
        Self {
            status,
            headers: headers.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
            body: if request.method == "HEAD" { 0..0 } else { body },
        }
    }
}

/// A server may ignore a `Range` header, and this does if it is malformed or would
/// need a multipart body.
fn select(request: &Request, etag: &str, len: u64) -> (u16, Range<u64>) {
    let header = |name: &str| request.headers.get(name).cloned();
    match Selection::new(header, etag, len, (request.method == "GET").then_some(MAX_RANGES)) {
        Ok(Selection::Parts(mut parts)) if parts.len() == 1 => (206, parts.remove(0)),
        Ok(Selection::All | Selection::Parts(_)) | Err(_) => (200, 0..len),
        Ok(Selection::NotModified) => (304, 0..0),
        Ok(Selection::PreconditionFailed) => (412, 0..0),
        Ok(Selection::Unsatisfiable) => (416, 0..0),
    }
}
