//! Compares two trees from the top, opening only the nodes where they disagree.

use crate::verify::Expected;
use crate::walk::{Node, Walk};
use crate::{Cv, Hash, Layout, Mode, Parent, Piece, VerifyError};
use core::ops::Range;

/// An outboard whose length has been proved, ready to be compared.
#[derive(Debug, Clone)]
pub struct Tree {
    hash: Hash,
    mode: Mode,
    layout: Layout,
    walk: Walk,
    expected: Expected,
    /// The CV that a blob of one group would have as part of a longer one.
    sole_group: Option<Cv>,
}

impl Tree {
    /// Verifies `last`, a piece with the blob's final group, and that the
    /// outboard's `layout` has the length which that proves. Parents alone prove
    /// neither length nor position.
    pub fn new(hash: Hash, layout: Layout, last: &Piece) -> Result<Self, VerifyError> {
        let len = last.verify_len(hash)?.get();
        if len != layout.len {
            return Err(VerifyError::Data { offset: last.range.start });
        }
        let mode = last.params.mode;
        let whole = last.bytes(0..len).ok().filter(|_| 0 < len && len <= layout.group.bytes());
        Ok(Self {
            hash,
            mode,
            layout,
            walk: layout.walk(0..len),
            expected: Expected::new(hash),
            sole_group: whole.map(|data| mode.data_cv(0, data)),
        })
    }

    /// The CV of `node` as a subtree, if it is known.
    fn cv(&self, node: &Node) -> Option<Cv> {
        if node.is_root() { self.sole_group } else { Some(*self.expected.cv(node)) }
    }

    fn skip_to(&mut self, offset: u64) {
        while self.walk.peek().is_some_and(|node| node.start < offset) {
            self.walk.skip_subtree();
        }
    }
}

/// One of the two trees of a [`Diff`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The first.
    A,
    /// The second.
    B,
}

/// What a [`Diff`] needs or has found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DiffStep {
    /// It needs the 64 bytes at `offset` of an outboard, through [`Diff::supply`].
    /// On each side the offsets only grow.
    Read {
        /// Whose outboard.
        side: Side,
        /// Where in it.
        offset: u64,
        /// The bytes of the blob under that parent.
        under: Range<u64>,
    },
    /// These whole groups differ, or only one blob has them. They come in order.
    Differs(Range<u64>),
}

/// Finds the ranges in which two blobs differ, without doing any IO.
///
/// Every parent is verified. The result is as fine as the larger group size.
#[derive(Debug)]
pub struct Diff {
    trees: [Tree; 2],
    /// Everything before this offset has been compared.
    position: u64,
}

impl Diff {
    /// Compares two trees of the same mode.
    pub fn new(a: Tree, b: Tree) -> Self {
        let position = if a.hash == b.hash { u64::MAX } else { 0 };
        Self { trees: [a, b], position }
    }

    /// The next step, or `None` at the end. A `Read` is repeated until supplied.
    pub fn step(&mut self) -> Option<DiffStep> {
        let lens = [self.trees[0].layout.len, self.trees[1].layout.len];
        let shorter = lens[0].min(lens[1]);
        let longer = lens[0].max(lens[1]);
        while self.position < longer {
            let start = self.position;
            let [a, b] = &mut self.trees;
            a.skip_to(start);
            b.skip_to(start);
            let Some((x, y)) = a.walk.peek().zip(b.walk.peek()).filter(|_| start < shorter) else {
                return self.differs_up_to(longer);
            };
            if x.len == y.len && a.cv(&x).is_some() && a.cv(&x) == b.cv(&y) {
                self.position = x.end();
                continue;
            }
            // Open the larger node. Of two equal ones, a group cannot be opened.
            let (side, tree, node) = match (x.len, !x.is_parent) >= (y.len, !y.is_parent) {
                true => (Side::A, a, x),
                false => (Side::B, b, y),
            };
            if !node.is_parent {
                return self.differs_up_to(if node.end() >= shorter { longer } else { node.end() });
            }
            let offset = tree.layout.offset(&node);
            let under = node.range();
            return Some(DiffStep::Read { side, offset, under });
        }
        None
    }

    /// Answers the last [`DiffStep::Read`]. After a failure it can be answered
    /// again, from another copy of the outboard.
    pub fn supply(&mut self, side: Side, parent: &Parent) -> Result<(), VerifyError> {
        let tree = &mut self.trees[side as usize];
        if let Some(node) = tree.walk.peek().filter(|node| node.is_parent) {
            tree.expected.check_parent(&tree.mode, &node, parent)?;
            tree.walk.next();
        }
        Ok(())
    }

    fn differs_up_to(&mut self, end: u64) -> Option<DiffStep> {
        Some(DiffStep::Differs(core::mem::replace(&mut self.position, end)..end))
    }
}
