//! Where a folder's files lie in its pack, and which of them are fetched together.

use crate::many::SMALL;
use crate::pack::Pack;
use baostream_protocol::Member;
use std::ops::Range;

/// What a file weighs beyond its bytes, for the work of fetching it.
const OVERHEAD: u64 = 16 << 10;
/// A frame with more files than this is too much for memory.
const MOST_IN_FRAME: usize = 32_768;

/// Each list has a sum for the files before each one, and last that for all.
pub(super) struct Layout {
    /// Offsets in the pack's content.
    starts: Vec<u64>,
    /// A large file weighs as much as the largest small one.
    weights: Vec<u64>,
}

impl Layout {
    /// The first of `members` is at `start` in the pack's content.
    pub fn new(members: &[Member], start: u64) -> Self {
        let mut layout = Self { starts: vec![start], weights: vec![0] };
        for (index, member) in members.iter().enumerate() {
            let size = member.size.unverified();
            layout.starts.push(layout.starts[index].saturating_add(size));
            layout.weights.push(layout.weights[index] + size.min(SMALL) + OVERHEAD);
        }
        layout
    }

    /// Where a file lies in the pack's content.
    pub fn place(&self, file: usize) -> Range<u64> {
        self.starts[file]..self.starts[file + 1]
    }

    /// The file that has the byte at `offset` of that content.
    pub fn file_at(&self, offset: u64) -> Option<usize> {
        let after = self.starts.partition_point(|start| *start <= offset);
        (1..self.starts.len()).contains(&after).then(|| after - 1)
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// What these files weigh together.
    pub fn weight(&self, files: Range<usize>) -> u64 {
        self.weights[files.end].saturating_sub(self.weights[files.start])
    }

    /// The files around `file` that weigh about `weight`. They are the same for each of them.
    pub fn bundle(&self, file: usize, weight: u64) -> Range<usize> {
        let start = self.weights[file] / weight * weight;
        let first_from = |sum| self.weights.partition_point(|it| *it < sum).min(self.len());
        first_from(start)..first_from(start + weight)
    }

    /// The files of the longest plain frame that has `file`, if that takes at most `most` bytes.
    pub fn frame(&self, file: usize, pack: &Pack, most: u64) -> Option<Range<usize>> {
        let place = self.place(file);
        let frames = pack.contents.frames().iter().filter(|frame| {
            frame.prefix.is_empty()
                && frame.span.start <= place.start
                && place.end <= frame.span.end
        });
        let frame = frames.max_by_key(|frame| frame.span.end - frame.span.start)?;
        let first = self.starts.partition_point(|start| *start < frame.span.start);
        let files = first..self.starts.partition_point(|start| *start <= frame.span.end) - 1;
        (frame.size <= most && files.len() <= MOST_IN_FRAME).then_some(files)
    }
}
