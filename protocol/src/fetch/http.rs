//! Requests and responses, as much of them as a fetch needs to know.

use super::Fault;
use crate::ContentRange;
use bytes::{Buf, Bytes};
use std::{ops::Range, time::Duration};
use url::Url;

/// Names a request within one fetch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct RequestId(pub u64);

/// A GET to make. Follow redirects, and ask for no compression.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Request {
    /// What to call it in replies.
    pub id: RequestId,
    /// The mirror that it goes to.
    pub mirror: usize,
    /// Its URL.
    pub url: Url,
    /// The bytes for a `Range` header, if it has one.
    pub range: Option<Range<u64>>,
    /// Whether to bypass caches, because one may have held wrong bytes.
    pub fresh: bool,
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
}

/// A response's status and headers.
#[derive(Debug, Clone, Default)]
pub struct Head {
    pub(super) status: u16,
    redirected: bool,
    range: Option<ContentRange>,
    length: Option<u64>,
    pub(super) media_type: Option<String>,
    pub(super) etag: Option<String>,
    compressed: bool,
    retry_after: Option<Duration>,
}

impl Head {
    /// Reads a response, given a way to look up its headers by lower-case name.
    pub fn new(status: u16, redirected: bool, header: impl Fn(&str) -> Option<String>) -> Self {
        Self {
            status,
            redirected,
            range: header("content-range").and_then(|text| text.parse().ok()),
            length: header("content-length").and_then(|text| text.parse().ok()),
            media_type: header("content-type"),
            etag: header("etag"),
            compressed: header("content-encoding").is_some_and(|name| name != "identity"),
            retry_after: header("retry-after")
                .and_then(|text| text.parse().ok())
                .map(Duration::from_secs),
        }
    }

    /// Whether the same request may well succeed later. A signed URL that a
    /// redirect led to can expire, and the next redirect gives a new one.
    pub fn is_transient(&self) -> bool {
        matches!(self.status, 408 | 425 | 429 | 500..)
            || (self.redirected && matches!(self.status, 400 | 401 | 403 | 410))
    }

    /// How long the server asks to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Whether the body is said to be compressed, though that was not asked for.
    pub fn is_compressed(&self) -> bool {
        self.compressed
    }

    /// The size that it claims for the whole resource.
    pub fn size(&self) -> Option<u64> {
        if self.status == 200 { self.length } else { self.range.as_ref()?.size }
    }

    /// The offset of the body's first byte, if it is a success that starts at or
    /// before `wanted`. A host may ignore a range, or widen it.
    pub fn body_start(&self, wanted: u64) -> Result<u64, Fault> {
        match (self.status, self.range.as_ref().and_then(|header| header.range.as_ref())) {
            (200, _) => Ok(0),
            (206, Some(range)) if range.start <= wanted => Ok(range.start),
            // Without the header, verification will tell whether it is the right range.
            (206, None) => Ok(wanted),
            (206, _) => Err(Fault::OtherRange),
            (status, _) => Err(Fault::Status(status)),
        }
    }
}

/// Cuts the wanted range out of a body as it arrives.
#[derive(Debug, Default)]
pub(super) struct Window {
    /// The first offset that was asked for.
    pub start: u64,
    /// The offsets still to pass on.
    pub wanted: Range<u64>,
    /// The offset of `unread`.
    pub position: u64,
    pub unread: Bytes,
}

impl Window {
    pub fn new(wanted: Range<u64>) -> Self {
        Self { start: wanted.start, wanted, ..Self::default() }
    }

    /// Takes the wanted part of `unread`, and leaves what follows it.
    pub fn take(&mut self) -> Bytes {
        let at_most = |count: u64, unread: &Bytes| count.min(unread.len() as u64) as usize;
        let skipped = at_most(self.wanted.start.saturating_sub(self.position), &self.unread);
        self.unread.advance(skipped);
        let taken = at_most(self.wanted.end - self.wanted.start, &self.unread);
        self.position += (skipped + taken) as u64;
        self.wanted.start += taken as u64;
        self.unread.split_to(taken)
    }
}
