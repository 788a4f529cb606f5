//! The query of `/slices/{hash}`.

use crate::{ByteRange, ParseRangeError};
use baostream_encoding::{GroupSize, Hash, ParseGroupError, Ranges, VerifiedLen};
use std::fmt;
use url::form_urlencoded;

/// Which slice of a blob is asked for: `bytes=A-B,C-&group=16k`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SliceQuery {
    ranges: Vec<ByteRange>,
    group: GroupSize,
}

impl SliceQuery {
    /// The media type of the answer.
    pub const MEDIA_TYPE: &str = "application/vnd.baostream.slice";

    /// Asks for `ranges`, of which there is at least one.
    pub fn new(ranges: &Ranges, group: GroupSize) -> Self {
        Self { ranges: ranges.iter().map(ByteRange::from).collect(), group }
    }

    /// Reads a URL's query, with at most `limit` ranges. Other keys are ignored.
    pub fn parse(query: &str, limit: usize) -> Result<Self, SliceQueryError> {
        let mut ranges = None;
        let mut group = None;
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            let repeated = match &*key {
                "bytes" => ranges.replace(ByteRange::parse_list(&value, limit)?).is_some(),
                "group" => group.replace(value.parse()?).is_some(),
                _ => false,
            };
            if repeated {
                return Err(SliceQueryError::Repeated);
            }
        }
        let ranges = ranges.unwrap_or_else(|| vec![ByteRange::From(0)]);
        Ok(Self { ranges, group: group.unwrap_or_default() })
    }

    /// The bytes that it asks for in a blob of `len` bytes.
    pub fn ranges(&self, len: VerifiedLen) -> Ranges {
        let from_end =
            |range: ByteRange| range.resolve(len.get()).unwrap_or(u64::MAX - 1..u64::MAX);
        self.ranges
            .iter()
            .map(|range| range.absolute().unwrap_or_else(|| from_end(*range)))
            .collect()
    }

    /// The group size.
    pub fn group(&self) -> GroupSize {
        self.group
    }

    /// The answer's ETag. It names the ranges and the group too, so that a client
    /// can tell when a cache that ignores queries has sent another slice.
    pub fn etag(&self, hash: Hash) -> String {
        format!("\"{hash}.{}.{}\"", self.group, self.joined("_"))
    }

    fn joined(&self, separator: &str) -> String {
        self.ranges.iter().map(ByteRange::to_string).collect::<Vec<_>>().join(separator)
    }
}

impl fmt::Display for SliceQuery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bytes={}&group={}", self.joined(","), self.group)
    }
}

/// Why a query names no slice.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SliceQueryError {
    /// `bytes` is malformed.
    #[error("bytes: {0}")]
    Bytes(#[from] ParseRangeError),
    /// `group` is malformed.
    #[error("group: {0}")]
    Group(#[from] ParseGroupError),
    /// A key stands twice.
    #[error("bytes and group may each be given once; separate ranges with commas")]
    Repeated,
}
