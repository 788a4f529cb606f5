//! The status, headers and bytes that a request gets, by RFC 9110.

use crate::message::{Headers, Request};
use baostream_encoding::Hash;
use baostream_protocol::{ByteRange, ContentRange};
use std::ops::Range;

/// A longer list of ranges is ignored.
const MAX_RANGES: usize = 64;

pub struct Answer {
    pub status: u16,
    pub headers: Headers,
    pub body: Range<u64>,
}

impl Answer {
    pub fn new(request: &Request, hash: Hash, len: u64, media_type: &str) -> Self {
        let etag = format!("\"{hash}\"");
        let (status, body) = select(request, &etag, len);
        let mut headers = vec![("accept-ranges", "bytes".to_owned()), ("etag", etag)];
        if matches!(status, 200 | 206) {
            headers.push(("content-type", media_type.to_owned()));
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

fn select(request: &Request, etag: &str, len: u64) -> (u16, Range<u64>) {
    let header = |name: &str| request.headers.get(name);
    let lists = |tags: &String, weak: &str| {
        let mut tags = tags.split(',').map(str::trim);
        tags.any(|tag| tag == "*" || tag.strip_prefix(weak).unwrap_or(tag) == etag)
    };
    if header("if-match").is_some_and(|tags| !lists(tags, "")) {
        return (412, 0..0);
    }
    if header("if-none-match").is_some_and(|tags| lists(tags, "W/")) {
        return (304, 0..0);
    }
    let applies = request.method == "GET" && header("if-range").is_none_or(|tag| tag == etag);
    let Some(ranges) = header("range").filter(|_| applies).and_then(|text| parse(text)) else {
        return (200, 0..len);
    };
    let found: Vec<_> = ranges.iter().filter_map(|range| range.resolve(len)).collect();
    // The end of an empty blob can be satisfied, but no `Content-Range` can name it.
    let wants_end = ranges.iter().any(|range| matches!(range, ByteRange::Last(1..)));
    match &found[..] {
        [] if !wants_end => (416, 0..0),
        [range] => (206, range.clone()),
        _ => (200, 0..len),
    }
}

fn parse(header: &str) -> Option<Vec<ByteRange>> {
    let (_, list) =
        header.split_once('=').filter(|(unit, _)| unit.eq_ignore_ascii_case("bytes"))?;
    ByteRange::parse_list(list, MAX_RANGES).ok()
}
