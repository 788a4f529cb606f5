//! Packs: an index, then zstd frames that each yield one span of a blob's content.
//!
//! A pack is a hint. Its index is checked only so far that using it is safe, and what a frame
//! yields is verified like anything else.

use baostream_encoding::{Hash, Layout};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::ops::Range;

const MAGIC: &[u8; 8] = b"baopack1";

/// The bytes in front of an index: the magic, and the length of all up to the first frame.
pub const HEADER_LEN: usize = 12;
/// The longest index, with its header.
pub const MAX_INDEX: u64 = 64 << 20;
/// The most frames that it lists, and the most ranges in its trace.
pub const MAX_FRAMES: usize = 1 << 20;
/// The most ranges that their prefixes have together. A range takes as few as three bytes of the
/// index, and 48 of memory.
pub const MAX_RANGES: usize = 1 << 21;
/// The most that a frame yields.
pub const MAX_SPAN: u64 = 8 << 20;
/// The most that it names as its prefix.
pub const MAX_PREFIX: u64 = 32 << 20;
/// The largest window that a frame may ask for, as a power of two.
pub const MAX_WINDOW_LOG: u32 = 26;

/// What a pack has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Index {
    /// The blob that it is for.
    pub hash: Hash,
    /// That blob's outboard, with groups of 16 KiB or more. Spans in the blob are whole groups
    /// of it, so no other proof is needed for them.
    pub outboard: Bytes,
    /// The frames, in the order in which they follow the index. Their spans may overlap.
    pub frames: Vec<Frame>,
    /// The ranges of the content that a reader is likely to want, in that order.
    pub trace: Vec<Range<u64>>,
}

/// One zstd frame.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    /// What it yields of the content, which is the blob, and for a directory then the bytes of
    /// its members in their order. No span has some of both.
    pub span: Range<u64>,
    /// Its size in the pack.
    pub size: u64,
    /// The ranges of other blobs that, joined, are its prefix.
    pub prefix: Vec<(Hash, Range<u64>)>,
}

/// The index as it is written, with each other blob's hash once.
#[derive(Serialize)]
struct Written<'a> {
    hash: [u8; 32],
    outboard: &'a [u8],
    blobs: Vec<[u8; 32]>,
    frames: Vec<WrittenFrame>,
}

/// Its span's start and length, its size, and for each prefix range a blob, start and length.
type WrittenFrame = (u64, u64, u64, Vec<(usize, u64, u64)>);

/// What is left of an index that is being read. Each count is checked before its items are read.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take<T: Deserialize<'a>>(&mut self) -> Result<T, PackError> {
        let (value, rest) = postcard::take_from_bytes(self.0).map_err(|_| PackError::Malformed)?;
        self.0 = rest;
        Ok(value)
    }

    fn count(&mut self, limit: usize) -> Result<usize, PackError> {
        let count = self.take()?;
        if count > limit { Err(PackError::TooMany) } else { Ok(count) }
    }

    fn range(&mut self) -> Result<Range<u64>, PackError> {
        let (start, len): (u64, u64) = self.take()?;
        Ok(start..start.checked_add(len).ok_or(PackError::Malformed)?)
    }

    fn frames(&mut self, blobs: &[[u8; 32]]) -> Result<Vec<Frame>, PackError> {
        let mut frames = Vec::new();
        let mut ranges_left = MAX_RANGES;
        for _ in 0..self.count(MAX_FRAMES)? {
            let mut frame = Frame { span: self.range()?, size: self.take()?, prefix: Vec::new() };
            let count = self.count(ranges_left)?;
            ranges_left -= count;
            frame.prefix.reserve_exact(count.min(self.0.len()));
            for _ in 0..count {
                let blob = blobs.get(self.take::<usize>()?).ok_or(PackError::Malformed)?;
                frame.prefix.push((Hash::from(*blob), self.range()?));
            }
            frames.push(frame);
        }
        Ok(frames)
    }

    /// An index without a trace ends after its frames.
    fn trace(&mut self) -> Result<Vec<Range<u64>>, PackError> {
        let count = if self.0.is_empty() { 0 } else { self.count(MAX_FRAMES)? };
        (0..count).map(|_| self.range()).collect()
    }
}

impl Index {
    /// How many bytes the index has, header included, in a pack that starts with `start`.
    pub fn len_in(start: &[u8]) -> Result<u64, PackError> {
        let len = start.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk);
        match u32::from_le_bytes(*len.ok_or(PackError::NotAPack)?).into() {
            len if len > MAX_INDEX => Err(PackError::TooLarge),
            len if len < HEADER_LEN as u64 => Err(PackError::Malformed),
            len => Ok(len),
        }
    }

    /// Reads the index at the start of `pack`, which must be for the blob `hash`.
    pub fn parse(pack: &[u8], hash: Hash) -> Result<Self, PackError> {
        let bytes =
            pack.get(HEADER_LEN..Self::len_in(pack)? as usize).ok_or(PackError::Malformed)?;
        let mut reader = Reader(bytes);
        if reader.take::<[u8; 32]>()? != *hash.as_bytes() {
            return Err(PackError::OtherBlob);
        }
        let outboard = Bytes::copy_from_slice(reader.take()?);
        let blobs: Vec<[u8; 32]> = reader.take()?;
        let index = Self { hash, outboard, frames: reader.frames(&blobs)?, trace: reader.trace()? };
        index.layout().map(|_| index)
    }

    /// The index with its header. The frames follow it without gaps.
    pub fn to_bytes(&self) -> Result<Vec<u8>, PackError> {
        self.layout()?;
        let mut blobs = Vec::new();
        let mut numbers = HashMap::new();
        let mut part = |(hash, range): &(Hash, Range<u64>)| {
            let number = *numbers.entry(*hash).or_insert(blobs.len());
            blobs.extend((number == blobs.len()).then_some(*hash.as_bytes()));
            (number, range.start, len(range))
        };
        let frames = self.frames.iter().map(|frame| {
            (
                frame.span.start,
                len(&frame.span),
                frame.size,
                frame.prefix.iter().map(&mut part).collect(),
            )
        });
        let frames = frames.collect();
        let written = Written { hash: self.hash.into(), outboard: &self.outboard, blobs, frames };
        let mut body = postcard::to_allocvec(&written).map_err(|_| PackError::Malformed)?;
        if !self.trace.is_empty() {
            let trace = Vec::from_iter(self.trace.iter().map(|range| (range.start, len(range))));
            body.extend(postcard::to_allocvec(&trace).map_err(|_| PackError::Malformed)?);
        }
        let len =
            u32::try_from(HEADER_LEN + body.len()).ok().filter(|len| u64::from(*len) <= MAX_INDEX);
        Ok([MAGIC, &len.ok_or(PackError::TooLarge)?.to_le_bytes()[..], &body].concat())
    }

    /// The layout of its outboard, if that and all frames are within the format's limits.
    pub fn layout(&self) -> Result<Layout, PackError> {
        let ranges: usize = self.frames.iter().map(|frame| frame.prefix.len()).sum();
        if self.frames.len().max(self.trace.len()) > MAX_FRAMES || ranges > MAX_RANGES {
            return Err(PackError::TooMany);
        }
        let size = self.outboard.len() as u64;
        let layout = Layout::infer(size, &self.outboard, 0).ok();
        let layout =
            layout.filter(|it| !Layout::is_headerless(size) && it.group().bytes() >= 16 << 10);
        let layout = layout.ok_or(PackError::Malformed)?;
        let is_sound = |Frame { span, size, prefix }: &Frame| {
            let is_member = span.start >= layout.claimed_len().unverified();
            (1..=MAX_SPAN).contains(&len(span))
                && (is_member || layout.cover(span.clone()) == *span)
                // zstd adds a little to what it cannot shrink.
                && (1..=len(span) + len(span) / 128 + 1024).contains(size)
                && prefix.iter().all(|(_, range)| (1..=MAX_PREFIX).contains(&len(range)))
                && prefix.iter().map(|(_, range)| len(range)).sum::<u64>() <= MAX_PREFIX
        };
        self.frames.iter().all(is_sound).then_some(layout).ok_or(PackError::Malformed)
    }
}

/// Cuts a directory's listing into the parts that a prefix names, each as a blob of its own.
///
/// A part ends after about one line in 64, chosen by the hash of the line's path. So a listing that
/// is rebuilt from a folder in which a file was changed, added or removed still has all other
/// parts.
pub fn listing_parts(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    #[derive(Deserialize)]
    struct Line {
        path: String,
    }
    let is_last = |line: &[u8]| {
        let hash = |line: Line| {
            baostream_encoding::Mode::PLAIN.hasher().update(line.path.as_bytes()).finalize()
        };
        serde_json::from_slice(line).is_ok_and(|line| hash(line).as_bytes()[0] % 64 == 0)
    };
    let mut rest = listing;
    std::iter::from_fn(move || {
        let mut len = 0;
        for line in rest.split_inclusive(|byte| *byte == b'\n') {
            len += line.len();
            if is_last(line) {
                break;
            }
        }
        rest.split_off(..len).filter(|part| !part.is_empty())
    })
}

fn len(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

/// Why bytes are not a pack's index, or one cannot be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PackError {
    /// They do not start as a pack does.
    #[error("it is not a pack")]
    NotAPack,
    /// The index is longer than 64 MiB.
    #[error("its index is over the limit of 64 MiB")]
    TooLarge,
    /// The index has more than [`MAX_FRAMES`] or [`MAX_RANGES`].
    #[error("its index is over the limit of 1,048,576 frames or 2,097,152 prefix ranges")]
    TooMany,
    /// The index is cut short or damaged, or a frame is past a limit.
    #[error("its index is damaged")]
    Malformed,
    /// It was made for another blob.
    #[error("it was made for another blob")]
    OtherBlob,
}

#[cfg(test)]
mod tests {
    use super::*;
    use baostream_encoding::Params;

    fn index() -> Index {
        let (outboard, root) = Params::default().outboard(&[0; 40_000]);
        let prefix = vec![([1; 32].into(), 5..9), ([2; 32].into(), 0..1), ([1; 32].into(), 0..5)];
        let frames = vec![
            Frame { span: 16_384..40_000, size: 9, prefix },
            Frame { span: 40_001..40_002, size: 9, prefix: vec![] },
        ];
        Index { hash: root.hash(), outboard: outboard.into(), frames, trace: vec![7..9, 0..1] }
    }

    #[test]
    fn an_index_is_read_as_it_was_written_and_only_for_its_blob() {
        let (index, bytes) = (index(), index().to_bytes().unwrap());
        assert_eq!(Index::len_in(&bytes), Ok(bytes.len() as u64));
        assert_eq!(Index::parse(&[&bytes[..], b"frames"].concat(), index.hash), Ok(index.clone()));
        assert_eq!(Index::parse(&bytes, [0; 32].into()), Err(PackError::OtherBlob));
        assert!((0..bytes.len()).all(|len| Index::parse(&bytes[..len], index.hash).is_err()));
        assert_eq!(Index::len_in(b"baopack1\x01\0\0\x04"), Err(PackError::TooLarge));
    }

    #[test]
    fn frames_past_a_limit_are_refused() {
        let changes: [fn(&mut Frame); 6] = [
            |frame| frame.span = 1..40_000,
            |frame| frame.span = 0..40_001,
            |frame| frame.span = 40_000..40_001 + MAX_SPAN,
            |frame| frame.size = 30_000,
            |frame| frame.prefix[0].1 = 0..MAX_PREFIX,
            |frame| frame.prefix[0].1 = 0..u64::MAX,
        ];
        for change in changes {
            let mut index = index();
            change(&mut index.frames[0]);
            assert_eq!(index.layout(), Err(PackError::Malformed));
        }
    }

    #[test]
    fn too_many_frames_or_ranges_are_refused_by_their_count_alone() {
        let index = index();
        let parse = |counts: &[usize]| {
            let head = (index.hash.as_bytes(), &index.outboard[..], vec![[1u8; 32]]);
            let mut body = postcard::to_allocvec(&head).unwrap();
            body.extend(counts.iter().flat_map(|count| postcard::to_allocvec(count).unwrap()));
            let len = (HEADER_LEN + body.len()) as u32;
            Index::parse(&[MAGIC, &len.to_le_bytes()[..], &body].concat(), index.hash)
        };
        assert_eq!(parse(&[MAX_FRAMES + 1]), Err(PackError::TooMany));
        assert_eq!(parse(&[1, 40_000, 9, 9, 20_000_000]), Err(PackError::TooMany));
        // The limit is on the ranges of all frames together.
        let first = [2, 40_000, 9, 9, 1, 0, 0, 1];
        assert_eq!(
            parse(&[&first[..], &[40_009, 9, 9, MAX_RANGES]].concat()),
            Err(PackError::TooMany)
        );
        assert!(parse(&[&first[..], &[40_009, 9, 9, 0]].concat()).is_ok());
    }

    #[test]
    fn a_changed_line_spoils_one_part_of_a_listing() {
        let listing = |size: u32| -> String {
            (0..1000)
                .map(|n| {
                    format!(
                        "{{\"path\":\"{n}\",\"size\":\"{}\"}}\n",
                        if n == 500 { size } else { 1 }
                    )
                })
                .collect()
        };
        let old = listing(1);
        let new = listing(22);
        let [old_parts, new_parts] =
            [&old, &new].map(|it| listing_parts(it.as_bytes()).collect::<Vec<_>>());
        assert!(old_parts.concat() == old.as_bytes() && (8..30).contains(&old_parts.len()));
        assert_eq!(new_parts.iter().filter(|part| !old_parts.contains(part)).count(), 1);
    }
}
