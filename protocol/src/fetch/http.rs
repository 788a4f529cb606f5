//! Requests and responses, as much of them as a fetch needs to know.

use crate::{ByteRange, ContentRange, Problem};
use baostream_encoding::Ranges;
use bytes::Bytes;
use std::time::Duration;
use url::Url;

const BUCKET_HEADERS: [&str; 3] = ["x-amz-request-id", "x-goog-generation", "x-ms-request-id"];

/// Names a request within one fetch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RequestId(pub u64);

/// A request to make. Follow redirects, and ask for no compression.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Request {
    /// What to call it in replies.
    pub id: RequestId,
    /// The mirror that it goes to.
    pub mirror: usize,
    /// `GET` or `HEAD`.
    pub method: &'static str,
    /// Its URL.
    pub url: Url,
    /// The bytes that it asks for. With none it asks for all.
    pub ranges: Ranges,
    /// Whether to bypass caches, because one may have held wrong bytes.
    pub fresh: bool,
}

impl Request {
    /// A request for all of `url`, outside any fetch.
    pub fn plain(mirror: usize, url: Url) -> Self {
        Self { id: RequestId(0), mirror, method: "GET", url, ranges: Ranges::new(), fresh: false }
    }

    /// Its `Range` header, if it has one.
    pub fn range_header(&self) -> Option<String> {
        let list = self.ranges.iter().map(|range| ByteRange::from(range).to_string());
        list.reduce(|list, range| list + "," + &range).map(|list| format!("bytes={list}"))
    }
}

/// What came of a request.
#[derive(Debug, Clone)]
pub enum Reply {
    /// The status and headers.
    Head(Head),
    /// A part of the body.
    Body(Bytes),
    /// The body is complete.
    End,
    /// The connection failed, for this reason.
    Failed(String),
    /// The request got no response, because of this.
    Unanswered(super::Fault),
}

/// A response's status and headers. The default stands for no response.
#[derive(Debug, Clone, Default)]
pub struct Head {
    /// The status code.
    pub status: u16,
    /// The URL that answered, if redirects led there.
    pub redirect: Option<Url>,
    /// Its `Content-Range`.
    pub range: Option<ContentRange>,
    /// Whether the body is said to be compressed, though that was not asked for.
    pub is_compressed: bool,
    length: Option<u64>,
    media_type: String,
    pub(crate) etag: Option<String>,
    modified: Option<String>,
    /// Whether it was sent in the very second in which its file was modified.
    is_fresh: bool,
    pub(super) retry_after: Option<Duration>,
    /// Whether it may have come from a cache.
    pub(super) is_cacheable: bool,
    /// Whether it is from an object store. Those send one range to a request.
    pub(super) is_from_bucket: bool,
}

impl Head {
    /// Reads a response, given a way to look up its headers by lower-case name.
    pub fn new(
        status: u16,
        redirect: Option<Url>,
        header: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let number = |name| header(name).and_then(|text| text.parse().ok());
        // Hosts send their limits with every answer, and only a refusal is a reason to wait.
        let reset = || match status {
            429 | 503 => header("ratelimit").and_then(|text| seconds_to_reset(&text)),
            _ => None,
        };
        Self {
            status,
            redirect,
            range: header("content-range").and_then(|text| text.parse().ok()),
            is_compressed: header("content-encoding").is_some_and(|name| name != "identity"),
            length: number("content-length"),
            media_type: header("content-type").unwrap_or_default().to_ascii_lowercase(),
            etag: header("etag"),
            modified: header("last-modified"),
            is_fresh: header("date").is_some_and(|now| header("last-modified") == Some(now)),
            retry_after: number("retry-after").or_else(reset).map(Duration::from_secs),
            is_cacheable: header("age").is_some()
                || header("cache-control").is_some_and(|rules| rules.contains("max-age")),
            is_from_bucket: BUCKET_HEADERS.iter().any(|name| header(name).is_some()),
        }
    }

    /// The size that it claims for the whole resource.
    pub fn size(&self) -> Option<u64> {
        if self.status == 200 { self.length } else { self.range.as_ref()?.size }
    }

    /// Its ETag, or else the time at which its file was modified.
    pub(crate) fn validator(&self) -> Option<&str> {
        self.etag.as_deref().or(self.modified.as_deref())
    }

    /// The same, if the file cannot change again without that changing too. Most hosts make an ETag
    /// of the time in seconds, but a bucket makes it of the content.
    pub fn lasting_validator(&self) -> Option<&str> {
        if self.is_fresh && !self.is_from_bucket { None } else { self.validator() }
    }

    /// Whether its body is the file, or the one range of it that it states, as it is.
    pub(super) fn is_plain(&self) -> bool {
        let is_as_stated = match (self.status, &self.range) {
            (200, None) => true,
            (206, Some(ContentRange { range: Some(range), .. })) => {
                self.length.is_none_or(|length| length == range.end - range.start)
            }
            _ => false,
        };
        is_as_stated && !self.is_compressed
    }

    /// Whether its media type starts so.
    pub fn has_type(&self, start: &str) -> bool {
        self.media_type.starts_with(start)
    }

    /// Whether it is a 403 that may stand for a missing file. Our own server's never does.
    pub fn may_hide_absence(&self) -> bool {
        self.status == 403 && !self.has_type(Problem::MEDIA_TYPE)
    }

    /// The URL that answered, if it is on another host than `asked`.
    pub fn other_host(&self, asked: &Url) -> Option<&Url> {
        self.redirect.as_ref().filter(|url| url.origin() != asked.origin())
    }
}

/// The longest wait of the used-up limits in a header such as `RateLimit: "files";r=0;t=120`.
fn seconds_to_reset(header: &str) -> Option<u64> {
    let wait = |limit: &str| {
        let parameter = |name: &str| {
            limit.split(';').find_map(|part| part.trim().strip_prefix(name)?.parse::<u64>().ok())
        };
        if parameter("r=").unwrap_or(0) == 0 { parameter("t=") } else { None }
    };
    header.split(',').filter_map(wait).max()
}
