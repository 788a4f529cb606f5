//! The one parser of byte ranges: on the command line, in queries and in headers.

use std::{fmt, ops::Range, str::FromStr};

/// A range as curl and HTTP write it: `A-B` with both ends included, `A-` from A
/// on, or `-N` for the last N bytes.
///
/// A number too large for a `u64` counts as the largest one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ByteRange {
    /// From `first` up to and including `last`.
    Between {
        /// The offset of the first byte.
        first: u64,
        /// The offset of the last byte.
        last: u64,
    },
    /// From this offset to the end.
    From(u64),
    /// This many bytes at the end.
    Last(u64),
}

impl ByteRange {
    /// Reads ranges with commas between them, at least one and at most `limit`.
    pub fn parse_list(text: &str, limit: usize) -> Result<Vec<Self>, ParseRangeError> {
        let parts = text.split(',').filter(|part| !part.trim().is_empty());
        match parts.clone().take(limit.saturating_add(1)).count() {
            0 => Err(ParseRangeError::Form),
            count if count > limit => Err(ParseRangeError::TooMany(limit)),
            _ => parts.map(str::parse).collect(),
        }
    }

    /// The bytes that it selects in a blob of `len` bytes, if there are any.
    pub fn resolve(self, len: u64) -> Option<Range<u64>> {
        let range = match self {
            Self::Last(count) => len.saturating_sub(count)..len,
            _ => self.absolute()?,
        };
        Some(range.start..range.end.min(len)).filter(|range| !range.is_empty())
    }

    /// Its offsets, never empty, unless they depend on the blob's length.
    pub fn absolute(self) -> Option<Range<u64>> {
        match self {
            Self::Between { first, last } => Some(first.min(u64::MAX - 1)..last.saturating_add(1)),
            Self::From(first) => Some(first.min(u64::MAX - 1)..u64::MAX),
            Self::Last(_) => None,
        }
    }
}

/// A range that ends at `u64::MAX` is open. An empty one counts as one byte.
impl From<Range<u64>> for ByteRange {
    fn from(Range { start, end }: Range<u64>) -> Self {
        match end {
            u64::MAX => Self::From(start),
            _ => Self::Between { first: start, last: end.saturating_sub(1).max(start) },
        }
    }
}

impl FromStr for ByteRange {
    type Err = ParseRangeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().split_once('-').ok_or(ParseRangeError::Form)? {
            ("", count) => Ok(Self::Last(number(count)?)),
            (first, "") => Ok(Self::From(number(first)?)),
            (first, last) => match (number(first)?, number(last)?) {
                (first, last) if first > last => Err(ParseRangeError::Backwards),
                (first, last) => Ok(Self::Between { first, last }),
            },
        }
    }
}

impl fmt::Display for ByteRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Between { first, last } => write!(f, "{first}-{last}"),
            Self::From(first) => write!(f, "{first}-"),
            Self::Last(count) => write!(f, "-{count}"),
        }
    }
}

fn number(digits: &str) -> Result<u64, ParseRangeError> {
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(ParseRangeError::Form);
    }
    Ok(digits.parse().unwrap_or(u64::MAX))
}

/// A `Content-Range` header.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContentRange {
    /// The bytes in the body, or `None` in a 416.
    pub range: Option<Range<u64>>,
    /// The size of the whole, if it is stated.
    pub size: Option<u64>,
}

impl FromStr for ContentRange {
    type Err = ParseRangeError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.trim().strip_prefix("bytes ").and_then(|rest| rest.split_once('/'));
        let (range, size) = parts.ok_or(ParseRangeError::Form)?;
        let range = match (range != "*").then(|| range.parse()).transpose()? {
            Some(ByteRange::From(_) | ByteRange::Last(_)) => return Err(ParseRangeError::Form),
            range => range.and_then(ByteRange::absolute),
        };
        Ok(Self { range, size: (size != "*").then(|| number(size)).transpose()? })
    }
}

impl fmt::Display for ContentRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.range {
            Some(range) => write!(f, "bytes {}-{}/", range.start, range.end.saturating_sub(1))?,
            None => f.write_str("bytes */")?,
        }
        match self.size {
            Some(size) => write!(f, "{size}"),
            None => f.write_str("*"),
        }
    }
}

/// Why text is not a range.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseRangeError {
    /// It has none of the three forms.
    #[error("a range is A-B (both ends included), A- or -N, in bytes")]
    Form,
    /// It ends before it starts.
    #[error("the range ends before it starts")]
    Backwards,
    /// The list is longer than this limit.
    #[error("at most {0} ranges are allowed at once")]
    TooMany(usize),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_resolve_as_rfc_9110_says() {
        for (text, len, expected) in [
            ("0-0", 10, Some(0..1)),
            ("0-", 10, Some(0..10)),
            ("0-19", 10, Some(0..10)),
            ("10-", 10, None),
            ("-0", 10, None),
            ("-19", 10, Some(0..10)),
            ("-3", 10, Some(7..10)),
            ("2-99999999999999999999", 10, Some(2..10)),
            ("99999999999999999999-", 10, None),
            ("0-", 0, None),
            ("0-0", 1, Some(0..1)),
        ] {
            assert_eq!(text.parse::<ByteRange>().unwrap().resolve(len), expected, "{text}");
        }
    }

    #[test]
    fn malformed_ranges_are_refused() {
        for text in ["", "-", "5", "a-b", "+1-2", "1--2", "1-2-3", "１-2", ","] {
            assert_eq!(ByteRange::parse_list(text, 9), Err(ParseRangeError::Form), "{text}");
        }
        assert_eq!(ByteRange::parse_list("5-2", 9), Err(ParseRangeError::Backwards));
        assert_eq!(ByteRange::parse_list("0-1,2-3,4-5", 2), Err(ParseRangeError::TooMany(2)));
        assert_eq!(ByteRange::parse_list("0-1, ,4-", 2).unwrap().len(), 2);
    }

    #[test]
    fn content_ranges_round_trip() {
        for text in ["bytes 0-9/10", "bytes */10", "bytes 5-5/*"] {
            assert_eq!(text.parse::<ContentRange>().unwrap().to_string(), text);
        }
        assert!("bytes 5-/10".parse::<ContentRange>().is_err());
    }
}
