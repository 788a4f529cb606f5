//! Where the parents lie in an outboard.

use crate::walk::{self, Node, Unit, Walk};
use crate::{ClaimedLen, GroupSize, HEADER_LEN, LayoutError, PARENT_LEN, Ranges};
use alloc::vec::Vec;
use core::ops::Range;

/// The shape of an outboard: the length it claims, its group size, and whether
/// the length stands in front.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Layout {
    pub(crate) len: u64,
    pub(crate) group: GroupSize,
    pub(crate) header: u64,
}

impl Layout {
    /// How many of an outboard's first bytes [`Layout::infer`] needs.
    pub const HEADER_LEN: usize = HEADER_LEN;

    /// An outboard with the length in front.
    pub fn new(len: impl Into<ClaimedLen>, group: GroupSize) -> Self {
        let len = len.into().0;
        let header = HEADER_LEN as u64;
        Self { len, group, header }
    }

    /// Whether an outboard of `size` bytes is iroh's `.obao4`, which has 16 KiB
    /// groups and no length in front.
    pub fn is_headerless(size: u64) -> bool {
        size.is_multiple_of(PARENT_LEN as u64)
    }

    /// Finds the layout of an outboard of `size` bytes that starts with `head`.
    /// `data_size` is the claim if it [has no header](Layout::is_headerless), and
    /// is not used otherwise.
    ///
    /// An outboard without parents fits every group size that holds the blob;
    /// the result is then the smallest from 16 KiB up.
    pub fn infer(size: u64, head: &[u8], data_size: u64) -> Result<Self, LayoutError> {
        let fits = |layout: &Self| layout.size() == size;
        let layout = if Self::is_headerless(size) {
            let layout = Self::new(ClaimedLen(data_size), GroupSize::DEFAULT);
            Some(Self { header: 0, ..layout }).filter(fits)
        } else {
            head.first_chunk().and_then(|header| {
                let len = ClaimedLen(u64::from_le_bytes(*header));
                let groups = [GroupSize::DEFAULT].into_iter().chain(GroupSize::all());
                groups.map(|group| Self::new(len, group)).find(fits)
            })
        };
        layout.ok_or(LayoutError { size })
    }

    /// Finds the layout of the tree in a combined encoding of `size` bytes that
    /// starts with `head`. One that is cut short, or has more after it, has none.
    pub fn infer_combined(size: u64, head: &[u8]) -> Option<Self> {
        let tree = size.checked_sub(u64::from_le_bytes(*head.first_chunk()?))?;
        Self::infer(tree, head, 0).ok().filter(|layout| layout.header > 0)
    }

    /// The blob's length, as the outboard claims it.
    pub fn claimed_len(&self) -> ClaimedLen {
        ClaimedLen(self.len)
    }

    /// The group size.
    pub fn group(&self) -> GroupSize {
        self.group
    }

    /// The outboard's size in bytes.
    pub fn size(&self) -> u64 {
        self.header + self.group.parents(self.len) * PARENT_LEN as u64
    }

    /// The whole groups that hold `range`: at least one, and the final one if
    /// `range` starts at or past the end.
    pub fn cover(&self, range: Range<u64>) -> Range<u64> {
        walk::cover(self.len, range, self.group)
    }

    /// The runs of the outboard that prove [the groups of](Layout::cover) `range`,
    /// in order. There is at most one for each level of the tree.
    pub fn proof(&self, range: Range<u64>) -> Vec<Range<u64>> {
        self.runs(self.walk(range))
    }

    /// As [`Layout::proof`], for all of `ranges` at once.
    pub fn proof_of(&self, ranges: &Ranges) -> Vec<Range<u64>> {
        self.runs(Walk::new(self.len, ranges.iter(), self.group, Unit::Group))
    }

    fn runs(&self, mut walk: Walk) -> Vec<Range<u64>> {
        let mut runs: Vec<Range<u64>> = Vec::with_capacity(16);
        while let Some(node) = walk.peek() {
            let start = self.offset(&node);
            let parents = if walk.wants_whole_subtree() {
                walk.skip_subtree();
                self.group.parents(node.len)
            } else {
                walk.next();
                1
            };
            let end = start + parents * PARENT_LEN as u64;
            match runs.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ if parents > 0 => runs.push(start..end),
                _ => {}
            }
        }
        runs
    }

    pub(crate) fn walk(&self, range: Range<u64>) -> Walk {
        Walk::new(self.len, [range], self.group, Unit::Group)
    }

    /// Where the subtree under `node` starts in the outboard.
    pub(crate) fn offset(&self, node: &Node) -> u64 {
        self.header + node.parents_before(self.group)
    }

    /// Where it starts in the combined encoding. A false length can put that past
    /// the end of any file.
    pub(crate) fn combined_offset(&self, node: &Node) -> u64 {
        self.offset(node).saturating_add(node.start)
    }
}
