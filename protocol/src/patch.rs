//! Patches: the body of an upload, written as steps that build it from blobs which the server has.
//!
//! A patch is only a way to send bytes. What it yields is verified like any other upload.

use crate::pack::{MAX_PREFIX, MAX_SPAN};
use baostream_encoding::Hash;
use std::ops::Range;

/// The header that says that a body is a patch, with the number of bytes that it yields.
pub const HEADER: &str = "baostream-patch";
/// The header with the most [memory](Frame::memory) that one of its frames takes.
pub const MEMORY_HEADER: &str = "baostream-patch-memory";
/// The most ranges in a frame's prefix.
pub const MAX_RANGES: usize = 16_384;
/// The most memory that a frame takes.
pub const MAX_MEMORY: u64 = MAX_FRAME + MAX_PREFIX + MAX_SPAN;
/// zstd adds a little to what it cannot shrink.
const MAX_FRAME: u64 = MAX_SPAN + MAX_SPAN / 128 + 1024;
const EXCERPT_LEN: usize = 48;

/// One step of a patch.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// Yields so many bytes, which follow it in the body.
    Bytes(u64),
    /// Yields a range of a blob.
    Copy(Excerpt),
    /// Unpacks a frame, in place of the last one. It yields nothing.
    Inflate(Frame),
    /// Yields a range of what was last unpacked.
    Take(Range<u64>),
}

/// A range of a blob.
pub type Excerpt = (Hash, Range<u64>);

/// A zstd frame, as in a [pack](crate::pack), that lies in a blob.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    /// Where it is.
    pub compressed: Excerpt,
    /// How many bytes it unpacks to.
    pub len: u64,
    /// What, joined, is its prefix.
    pub prefix: Vec<Excerpt>,
}

impl Frame {
    /// The bytes of itself, of its prefix and of what it unpacks to.
    pub fn memory(&self) -> u64 {
        let excerpts = self.prefix.iter().chain([&self.compressed]);
        excerpts.fold(self.len, |sum, (_, range)| sum.saturating_add(range.end - range.start))
    }
}

impl Step {
    /// How many bytes it yields.
    pub fn yields(&self) -> u64 {
        match self {
            Self::Bytes(len) => *len,
            Self::Copy((_, range)) | Self::Take(range) => range.end - range.start,
            Self::Inflate(_) => 0,
        }
    }

    /// Its encoding, without the bytes that follow [`Step::Bytes`].
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        match self {
            Self::Bytes(len) => {
                bytes.push(0);
                bytes.extend(len.to_le_bytes());
            }
            Self::Copy(excerpt) => {
                bytes.push(1);
                write_excerpt(excerpt, &mut bytes);
            }
            Self::Inflate(Frame { compressed, len, prefix }) => {
                bytes.push(2);
                write_excerpt(compressed, &mut bytes);
                bytes.extend(len.to_le_bytes());
                bytes.extend((prefix.len() as u64).to_le_bytes());
                prefix.iter().for_each(|excerpt| write_excerpt(excerpt, &mut bytes));
            }
            Self::Take(range) => {
                bytes.push(3);
                write_range(range, &mut bytes);
            }
        }
        bytes
    }

    /// The step at the start of `bytes`, and the length of its encoding.
    pub fn parse(bytes: &[u8]) -> Result<(Self, usize), PatchError> {
        let mut reader = Reader(bytes);
        let step = match reader.take()? {
            [0] => Self::Bytes(reader.number()?),
            [1] => Self::Copy(reader.excerpt()?),
            [2] => Self::Inflate(reader.frame()?),
            [3] => Self::Take(reader.range()?),
            _ => return Err(PatchError::Malformed),
        };
        if step.yields() == 0 && !matches!(step, Self::Inflate(_)) {
            return Err(PatchError::Malformed);
        }
        Ok((step, bytes.len() - reader.0.len()))
    }
}

fn write_range(range: &Range<u64>, bytes: &mut Vec<u8>) {
    bytes.extend(range.start.to_le_bytes());
    bytes.extend((range.end - range.start).to_le_bytes());
}

fn write_excerpt((hash, range): &Excerpt, bytes: &mut Vec<u8>) {
    bytes.extend(hash.as_bytes());
    write_range(range, bytes);
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Result<[u8; N], PatchError> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(PatchError::Short)?;
        self.0 = rest;
        Ok(*taken)
    }

    fn number(&mut self) -> Result<u64, PatchError> {
        self.take().map(u64::from_le_bytes)
    }

    fn range(&mut self) -> Result<Range<u64>, PatchError> {
        let start = self.number()?;
        Ok(start..start.checked_add(self.number()?).ok_or(PatchError::Malformed)?)
    }

    fn excerpt(&mut self) -> Result<Excerpt, PatchError> {
        Ok((Hash::from_bytes(self.take()?), self.range()?))
    }

    fn frame(&mut self) -> Result<Frame, PatchError> {
        let compressed = self.excerpt()?;
        let len = self.number()?;
        let count = self.number()?;
        if len > MAX_SPAN || count > MAX_RANGES as u64 {
            return Err(PatchError::TooLarge);
        }
        // A step that arrives slowly is parsed again and again, so this is found out at once.
        if self.0.len() < count as usize * EXCERPT_LEN {
            return Err(PatchError::Short);
        }
        let prefix = (0..count).map(|_| self.excerpt()).collect::<Result<_, _>>()?;
        let frame = Frame { compressed, len, prefix };
        if frame.memory() > MAX_MEMORY { Err(PatchError::TooLarge) } else { Ok(frame) }
    }
}

/// Why bytes are no step of a patch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PatchError {
    /// More must follow.
    #[error("it ends in the middle of a step")]
    Short,
    /// The step is of no known kind, is empty, or has a range that ends past 2^64.
    #[error("it has a malformed step")]
    Malformed,
    /// A frame is past a limit.
    #[error("it has a frame that is over the limits")]
    TooLarge,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame() -> Frame {
        let prefix = vec![([1; 32].into(), 5..9), ([2; 32].into(), 0..1)];
        Frame { compressed: ([3; 32].into(), 7..17), len: 100, prefix }
    }

    #[test]
    fn a_step_is_read_as_it_was_written_and_only_when_it_is_whole() {
        let copy = Step::Copy(([1; 32].into(), 1..2));
        for step in [Step::Bytes(5), copy, Step::Inflate(frame()), Step::Take(3..9)] {
            let bytes = step.to_bytes();
            assert_eq!(Step::parse(&[&bytes[..], b"more"].concat()), Ok((step, bytes.len())));
            assert!(
                (0..bytes.len()).all(|len| Step::parse(&bytes[..len]) == Err(PatchError::Short))
            );
        }
        assert_eq!(frame().memory(), 115);
    }

    #[test]
    fn a_step_that_is_empty_or_past_a_limit_is_refused() {
        let parse = |step: Step| Step::parse(&step.to_bytes());
        assert_eq!(parse(Step::Bytes(0)), Err(PatchError::Malformed));
        assert_eq!(Step::parse(&[9]), Err(PatchError::Malformed));
        let long = Frame { len: MAX_SPAN + 1, ..frame() };
        let wide = Frame { prefix: vec![([1; 32].into(), 0..u64::MAX); 2], ..frame() };
        let many = Frame { prefix: vec![([1; 32].into(), 0..1); MAX_RANGES + 1], ..frame() };
        for frame in [long, wide, many] {
            assert_eq!(parse(Step::Inflate(frame)), Err(PatchError::TooLarge));
        }
    }
}
