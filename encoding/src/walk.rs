//! The tree's geometry, and the one pre-order traversal of it.

use crate::{CHUNK_LEN, GroupSize, PARENT_LEN};
use alloc::{vec, vec::Vec};
use core::ops::Range;

const CHUNK: u64 = CHUNK_LEN as u64;

/// Yields, in pre-order, the nodes on the way to some ranges of a blob.
///
/// A subtree is a leaf, with its inner parents left out, if it is one chunk, or
/// is wholly requested and no larger than a group.
#[derive(Debug, Clone)]
pub(crate) struct Walk {
    group: GroupSize,
    /// The requested chunk numbers not yet passed, last first.
    wanted: Vec<Range<u64>>,
    /// Right siblings still to be visited, the next one last.
    stack: Vec<Node>,
    upcoming: Option<Node>,
}

/// What a walk rounds its ranges out to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    /// As in a slice, where a partly requested group carries its inner parents.
    Chunk,
    /// As in a stored encoding, which has no parents inside groups.
    Group,
}

impl Walk {
    /// A walk over a blob of `len` bytes. `ranges` are sorted by their start; one
    /// that starts at or past the end selects the final chunk.
    pub fn new(
        len: u64,
        ranges: impl IntoIterator<Item = Range<u64>>,
        group: GroupSize,
        unit: Unit,
    ) -> Self {
        let unit = match unit {
            Unit::Chunk => GroupSize::BAO,
            Unit::Group => group,
        };
        let mut wanted: Vec<Range<u64>> = Vec::new();
        for range in ranges {
            let chunks = chunks_of(&cover(len, range, unit));
            match wanted.last_mut() {
                Some(last) if last.end >= chunks.start => last.end = chunks.end,
                _ => wanted.push(chunks),
            }
        }
        wanted.reverse();
        Self::starting_at(Node::root(len), wanted, group)
    }

    /// A walk over all of the subtree under `node`.
    pub fn under(node: Node, group: GroupSize) -> Self {
        Self::starting_at(node, vec![chunks_of(&node.range())], group)
    }

    fn starting_at(node: Node, wanted: Vec<Range<u64>>, group: GroupSize) -> Self {
        let mut walk = Self { group, wanted, stack: vec![node], upcoming: None };
        walk.skip_subtree();
        walk
    }

    /// The size up to which a wholly requested subtree is a leaf.
    #[cfg(feature = "std")]
    pub fn group(&self) -> GroupSize {
        self.group
    }

    /// The node that `next` will return.
    pub fn peek(&self) -> Option<Node> {
        self.upcoming
    }

    /// The first run of requested bytes from the upcoming node on. It may reach
    /// past that node, and past the end of the blob.
    pub fn wanted(&self) -> Option<Range<u64>> {
        let node = self.upcoming?;
        let run = self.wanted.last()?;
        Some(node.start.max(run.start * CHUNK)..run.end.saturating_mul(CHUNK))
    }

    /// Whether every byte under the upcoming node is requested.
    pub fn wants_whole_subtree(&self) -> bool {
        (self.upcoming.zip(self.wanted()))
            .is_some_and(|(node, run)| run.start == node.start && run.end >= node.end())
    }

    /// Passes over the upcoming node and everything under it.
    #[inline]
    pub fn skip_subtree(&mut self) {
        self.upcoming = None;
        while let Some(node) = self.stack.pop() {
            if self.arrive(node) {
                return;
            }
        }
    }

    /// Makes `node` the upcoming one, if anything under it is requested.
    #[inline]
    fn arrive(&mut self, mut node: Node) -> bool {
        let chunks = chunks_of(&node.range());
        while self.wanted.pop_if(|run| run.end <= chunks.start).is_some() {}
        let Some(run) = self.wanted.last().filter(|run| run.start < chunks.end) else {
            return false;
        };
        let whole = run.start <= chunks.start && run.end >= chunks.end;
        node.is_parent = !whole || node.len > self.group.bytes();
        self.upcoming = Some(node);
        true
    }
}

impl Iterator for Walk {
    type Item = Node;

    #[inline]
    fn next(&mut self) -> Option<Node> {
        let node = self.upcoming?;
        if node.is_parent {
            let [left, right] = node.children();
            // A short range passes many siblings by, and they need no place on the stack.
            let wanted_end = self.wanted.first().map_or(0, |run| run.end);
            if right.start / CHUNK < wanted_end {
                self.stack.push(right);
            }
            if self.arrive(left) {
                return Some(node);
            }
        }
        self.skip_subtree();
        Some(node)
    }
}

/// `range` rounded out to whole groups and cut to the blob. It holds at least
/// one group: the final one, if `range` starts at or past the end.
pub(crate) fn cover(len: u64, range: Range<u64>, group: GroupSize) -> Range<u64> {
    let first = range.start.min(len.saturating_sub(1));
    let last = range.end.saturating_sub(1).max(first);
    group.floor(first)..group.floor(last).saturating_add(group.bytes()).min(len)
}

/// The numbers of the chunks that hold `bytes`. The empty blob has one chunk.
#[inline]
fn chunks_of(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / CHUNK..bytes.end.saturating_sub(1) / CHUNK + 1
}

/// A subtree: the bytes under it, and its place in the tree.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Node {
    pub start: u64,
    pub len: u64,
    /// How many ancestors it has.
    pub depth: u8,
    /// 0 for a left child or the root, 1 for a right child.
    pub side: u8,
    /// Whether the walk that gave it opens it, or treats it as a leaf.
    pub is_parent: bool,
}

impl Node {
    pub fn root(len: u64) -> Self {
        Self { start: 0, len, depth: 0, side: 0, is_parent: false }
    }

    /// The subtree over `range`, which must be one, in a blob of `len` bytes.
    pub fn find(len: u64, range: &Range<u64>) -> Self {
        let mut node = Self::root(len);
        while node.range() != *range {
            let [left, right] = node.children();
            node = if range.start < right.start { left } else { right };
        }
        node
    }

    /// The left child holds the largest power of two that leaves a byte over.
    #[inline]
    pub fn children(&self) -> [Self; 2] {
        let left_len = 1 << (self.len - 1).ilog2();
        let child =
            |start, len, side| Self { start, len, depth: self.depth + 1, side, is_parent: false };
        [child(self.start, left_len, 0), child(self.start + left_len, self.len - left_len, 1)]
    }

    pub fn is_root(&self) -> bool {
        self.depth == 0
    }

    pub fn end(&self) -> u64 {
        self.start + self.len
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.end()
    }

    /// Its own bytes in a stream: a parent's, or at most a group's.
    pub fn size(&self) -> usize {
        if self.is_parent { PARENT_LEN } else { self.len as usize }
    }

    /// The bytes of parents that lie wholly to its left. The groups there form
    /// one complete subtree for each bit of their count.
    pub fn parents_left(&self, group: GroupSize) -> u64 {
        let groups = self.start / group.bytes();
        (groups - u64::from(groups.count_ones())) * PARENT_LEN as u64
    }

    /// The bytes of parents that precede it in pre-order: those to its left, and
    /// its ancestors. Not for a node inside a group.
    pub fn parents_before(&self, group: GroupSize) -> u64 {
        self.parents_left(group) + u64::from(self.depth) * PARENT_LEN as u64
    }
}
