//! Serves content as RFC 9110 says: conditions, ranges and HEAD.

use crate::problem::{Answer, Refusal, log_fault, text};
use crate::{App, Server};
use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::response::Response;
use baostream_blob::Error;
use baostream_protocol::{ContentRange, Directory, Selection};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use std::ops::Range;

type Stream = BoxStream<'static, Result<Bytes, Error>>;

/// Something to serve, whose bytes are read only if they are needed.
pub(crate) struct Content<R> {
    /// With its quotes. It starts with the blob's hash.
    pub etag: String,
    pub life: Life,
    pub media_type: &'static str,
    pub is_playable: bool,
    pub size: u64,
    /// If it takes no ranges, `read` is only ever asked for all.
    pub takes_ranges: bool,
    pub read: R,
}

/// Whether the same URL always has the same bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Life {
    Immutable,
    Replaceable,
}

impl<R: Fn(Range<u64>) -> Stream + Send + 'static> Content<R> {
    pub async fn respond(self, app: &App, request: &Parts) -> Answer {
        let options = &app.options;
        let header = |name: &str| header_list(request, name);
        let is_get = request.method == Method::GET;
        let max_ranges = (self.takes_ranges && is_get).then_some(options.limits.ranges);
        let mut headers = self.headers(options);
        let ranges = match Selection::new(header, &self.etag, self.size, max_ranges)? {
            Selection::All => Vec::new(),
            Selection::Parts(ranges) => ranges,
            Selection::NotModified => {
                return Ok(response(StatusCode::NOT_MODIFIED, headers, Body::empty()));
            }
            Selection::PreconditionFailed => {
                return Err(Refusal::new(
                    StatusCode::PRECONDITION_FAILED,
                    "If-Match names another ETag",
                ));
            }
            Selection::Unsatisfiable => {
                let detail = format!("there are only {} bytes", self.size);
                let refusal = Refusal::new(StatusCode::RANGE_NOT_SATISFIABLE, detail);
                return Err(refusal.with_header(header::CONTENT_RANGE, self.content_range(None)));
            }
        };
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(self.media_type));
        let status = if ranges.is_empty() { StatusCode::OK } else { StatusCode::PARTIAL_CONTENT };
        if !is_get {
            headers.insert(header::CONTENT_LENGTH, self.size.into());
            return Ok(response(status, headers, Body::empty()));
        }
        let longest = ranges.iter().map(|range| range.end - range.start).max();
        let share = app.memory.for_response(longest.unwrap_or(self.size)).await?;
        let (size, mut stream) = match &ranges[..] {
            [] => (self.size, (self.read)(0..self.size)),
            [range] => {
                headers.insert(header::CONTENT_RANGE, text(self.content_range(Some(range))));
                (range.end - range.start, (self.read)(range.clone()))
            }
            _ => self.multipart(ranges, &mut headers).await?,
        };
        headers.insert(header::CONTENT_LENGTH, size.into());
        // Copying the content pushes our code out of the CPU's caches. So the other requests that
        // have arrived are parsed and checked first, while that code is still in them.
        tokio::task::yield_now().await;
        let first = stream.try_next().await?.unwrap_or_default();
        // A browser gets a directory's page in place of its listing. Other content does not vary,
        // and saying that it did would split it in caches.
        if first.get(..Directory::HEADER.len()).is_some_and(Directory::is_header) {
            headers.insert(header::VARY, HeaderValue::from_static("accept"));
        }
        Ok(response(status, headers, share.cover(body_from(first, Some(size), stream))))
    }

    fn headers(&self, options: &Server) -> HeaderMap {
        let fixed = HeaderValue::from_static;
        let mut headers = HeaderMap::with_capacity(12);
        headers.insert(header::ETAG, text(&self.etag));
        headers.insert(
            header::CACHE_CONTROL,
            fixed(match (self.life, options.is_private()) {
                (Life::Immutable, true) => "private, max-age=31536000, immutable, no-transform",
                (Life::Immutable, false) => "public, max-age=31536000, immutable, no-transform",
                (Life::Replaceable, true) => "private, no-cache, no-transform",
                (Life::Replaceable, false) => "public, no-cache, no-transform",
            }),
        );
        headers
            .insert(header::ACCEPT_RANGES, fixed(if self.takes_ranges { "bytes" } else { "none" }));
        headers.extend(safety_headers(self.is_playable));
        headers
    }

    fn content_range(&self, range: Option<&Range<u64>>) -> ContentRange {
        ContentRange { range: range.cloned(), size: Some(self.size) }
    }

    async fn multipart(
        self,
        ranges: Vec<Range<u64>>,
        headers: &mut HeaderMap,
    ) -> Result<(u64, Stream), Error> {
        // No content can hold its own hash.
        let boundary = &self.etag[1..65];
        headers.insert(
            header::CONTENT_TYPE,
            text(format_args!("multipart/byteranges; boundary={boundary}")),
        );
        let head = |range| {
            let range = self.content_range(Some(range));
            Bytes::from(format!(
                "\r\n--{boundary}\r\nContent-Type: {}\r\nContent-Range: {range}\r\n\r\n",
                self.media_type
            ))
        };
        let mut parts: Vec<_> = ranges.iter().map(|range| (head(range), range.clone())).collect();
        parts.push((format!("\r\n--{boundary}--\r\n").into(), 0..0));
        let size =
            parts.iter().map(|(head, range)| head.len() as u64 + range.end - range.start).sum();

        // A fault in the first group is an error status here too.
        let start = ranges[0].start;
        let mut first = (self.read)(start..start + 1);
        first.try_next().await?;
        let part = move |(head, range)| stream::iter([Ok(head)]).chain((self.read)(range));
        Ok((size, stream::iter(parts).flat_map(part).boxed()))
    }
}

/// The headers that keep content from running on the server's origin.
pub(crate) fn safety_headers(is_playable: bool) -> [(HeaderName, HeaderValue); 2] {
    // A sandbox would stop a browser's own player.
    let policy = if is_playable { "script-src 'none'" } else { "sandbox" };
    [
        (header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
        (header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(policy)),
    ]
}

/// All the values of a header, as one list.
pub(crate) fn header_list(request: &Parts, name: &str) -> Option<String> {
    let values = request.headers.get_all(name).iter();
    let values = values.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    values.reduce(|list, value| list + "," + &value)
}

/// Reads the first bytes before any header goes out, so that a fault in them is an
/// error status. A later one breaks the body off.
pub(crate) async fn body(size: Option<u64>, mut stream: Stream) -> Result<Body, Error> {
    let first = stream.try_next().await?.unwrap_or_default();
    Ok(body_from(first, size, stream))
}

fn body_from(first: Bytes, size: Option<u64>, rest: Stream) -> Body {
    if first.is_empty() || Some(first.len() as u64) == size {
        return first.into();
    }
    let rest = rest.or_else(|error| async {
        log_fault(&error);
        // hyper discards what it has buffered on an error, so let it write first.
        tokio::task::yield_now().await;
        Err(error)
    });
    Body::from_stream(stream::iter([Ok(first)]).chain(rest))
}

fn response(status: StatusCode, headers: HeaderMap, body: Body) -> Response {
    let mut response = Response::new(body);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}
