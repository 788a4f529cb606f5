//! The tree of a file that still grows, and the proof that it has only grown.
//!
//! An outboard is in pre-order, so every append moves most of it. Here the parents that can
//! no longer change are in post-order, which only ever gets longer. The others are the
//! ancestors of the last group, the *edge*, and go with each [`Checkpoint`].

use crate::mode::first_bytes;
use crate::walk::Node;
use crate::{
    ClaimedLen, Cv, GroupSize, HEADER_LEN, Hash, Mode, PARENT_LEN, Parent, Piece, VerifyError,
};
use alloc::vec::Vec;
use core::{fmt, iter, ops::Range};

const GROUP: GroupSize = GroupSize::DEFAULT;
const PARENT: u64 = PARENT_LEN as u64;

/// Hashes a file as it grows. An append or a checkpoint costs the same at any length, but
/// for one hash for each level of the tree.
///
/// ```
/// use baostream_encoding::GrowingTree;
///
/// let (mut tree, mut parents) = (GrowingTree::default(), Vec::new());
/// tree.append(b"hello, ", &mut parents);
/// tree.append(b"world", &mut parents);
/// assert_eq!(tree.checkpoint().hash(), blake3::hash(b"hello, world"));
/// ```
#[derive(Clone, Default)]
pub struct GrowingTree {
    /// The CVs of the complete subtrees left of the last group, largest first.
    peaks: Vec<Cv>,
    /// Where the last group starts, and its bytes. It is hashed only once more follows,
    /// since until then it may be the root.
    start: u64,
    last: Vec<u8>,
}

/// A growing file at one length: its hash, and the edge of its tree.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checkpoint {
    hash: Hash,
    len: u64,
    /// From the root down.
    edge: Vec<Parent>,
}

impl GrowingTree {
    /// Takes more of the file, and adds to `parents` those that it completes.
    pub fn append(&mut self, mut data: &[u8], parents: &mut Vec<u8>) {
        while !data.is_empty() {
            if self.last.len() as u64 == GROUP.bytes() {
                self.close_group(parents);
            }
            let room = GROUP.bytes() as usize - self.last.len();
            let (taken, rest) = data.split_at(room.min(data.len()));
            self.last.extend_from_slice(taken);
            data = rest;
        }
    }

    /// The file as it is now.
    pub fn checkpoint(&self) -> Checkpoint {
        let (hash, edge) = fold(&Mode::PLAIN, &self.peaks, self.start, &self.last);
        Checkpoint { hash, len: self.start + self.last.len() as u64, edge }
    }

    fn close_group(&mut self, parents: &mut Vec<u8>) {
        let mut cv = Mode::PLAIN.data_cv(self.start, &self.last);
        self.start += GROUP.bytes();
        self.last.clear();
        let completed = (self.start / GROUP.bytes()).trailing_zeros() as usize;
        for left in self.peaks.drain(self.peaks.len() - completed..).rev() {
            let parent = join(&left, &cv);
            parents.extend_from_slice(&parent);
            cv = Mode::PLAIN.parent_cv(&parent);
        }
        self.peaks.push(cv);
    }
}

impl Checkpoint {
    /// A checkpoint that another has made. It fails unless `edge` leads down from `hash`,
    /// as far as the last group of so many bytes.
    pub fn new(hash: Hash, len: ClaimedLen, edge: &[u8]) -> Result<Self, VerifyError> {
        let wrong = VerifyError::Parent { offset: 0 };
        let (edge, []) = edge.as_chunks::<PARENT_LEN>() else { return Err(wrong) };
        let has_depth = edge.len() == GROUP.parents(len.0).count_ones() as usize;
        let has_root =
            edge.first().is_none_or(|root| hash == first_bytes(Mode::PLAIN.parent_root(root)));
        let is_linked = edge.windows(2).all(|it| it[0][32..] == Mode::PLAIN.parent_cv(&it[1]));
        match has_depth && has_root && is_linked {
            true => Ok(Self { hash, len: len.0, edge: edge.to_vec() }),
            false => Err(wrong),
        }
    }

    /// The plain BLAKE3 hash of the file up to here.
    pub fn hash(&self) -> Hash {
        self.hash
    }

    /// Its length.
    pub fn claimed_len(&self) -> ClaimedLen {
        ClaimedLen(self.len)
    }

    /// The ancestors of the last group, from the root down.
    pub fn edge(&self) -> &[u8] {
        self.edge.as_flattened()
    }

    /// The bytes of all other parents, which [`GrowingTree::append`] has given.
    pub fn tree_size(&self) -> u64 {
        (GROUP.parents(self.len) - self.edge.len() as u64) * PARENT
    }

    /// What an outboard has beyond those: its header and the edge.
    pub fn trailer(&self) -> Vec<u8> {
        [&self.len.to_le_bytes(), self.edge()].concat()
    }

    /// Where `range` of this length's outboard lies, part by part, in the tree with the
    /// [trailer](Checkpoint::trailer) after it.
    pub fn locate(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let header = HEADER_LEN as u64;
        let trailer = self.tree_size();
        let mut at = range.start;
        let end = range.end.min(header + GROUP.parents(self.len) * PARENT);
        iter::from_fn(move || {
            let (start, most) = match at.checked_sub(header) {
                _ if at >= end => return None,
                None => (trailer + at, header - at),
                Some(offset) => {
                    let node = self.parent_at(offset / PARENT);
                    let inside = offset % PARENT;
                    let start = match node.end() == self.len {
                        true => trailer + header + u64::from(node.depth) * PARENT,
                        // In post-order a parent ends its subtree.
                        false => node.parents_left(GROUP) + (GROUP.parents(node.len) - 1) * PARENT,
                    };
                    (start + inside, PARENT - inside)
                }
            };
            let len = most.min(end - at);
            at += len;
            Some(start..start + len)
        })
    }

    /// The parent that has `index` others before it in pre-order.
    fn parent_at(&self, mut index: u64) -> Node {
        let mut node = Node::root(self.len);
        while index > 0 {
            let [left, right] = node.children();
            (node, index) = match (index - 1).checked_sub(GROUP.parents(left.len)) {
                Some(rest) => (right, rest),
                None => (left, index - 1),
            };
        }
        node
    }
}

impl Piece {
    /// Verifies it, and gives the hash of the blob's first `len` bytes, the last of which it
    /// must hold. If that is the hash of an earlier version, the blob extends that.
    pub fn prefix_hash(&self, hash: Hash, len: u64) -> Result<Hash, VerifyError> {
        self.verify(hash)?;
        if len > self.range.end {
            return Err(VerifyError::Truncated { offset: self.range.end });
        }
        let start = self.params.group.floor(len.saturating_sub(1));
        let data = self.bytes(start..len)?;
        let is_on_the_right = |node: &Node| node.children()[1].range().contains(&start);
        let above = self.parents().filter(|(node, _)| is_on_the_right(node));
        let siblings: Vec<Cv> = above.map(|(_, parent)| parent.as_chunks().0[0]).collect();
        Ok(fold(&self.params.mode, &siblings, start, data).0)
    }
}

/// The hash and the edge of a blob that ends with `last` at `start`, after the subtrees `peaks`.
fn fold(mode: &Mode, peaks: &[Cv], start: u64, last: &[u8]) -> (Hash, Vec<Parent>) {
    let mut edge: Vec<Parent> = Vec::with_capacity(peaks.len());
    for left in peaks.iter().rev() {
        let right = edge.last().map_or_else(|| mode.data_cv(start, last), |it| mode.parent_cv(it));
        edge.push(join(left, &right));
    }
    edge.reverse();
    let root = edge.first().map_or_else(|| mode.data_root(last), |root| mode.parent_root(root));
    (first_bytes(root).into(), edge)
}

fn join(left: &Cv, right: &Cv) -> Parent {
    [*left, *right].as_flattened().as_chunks().0[0]
}

impl fmt::Debug for GrowingTree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GrowingTree({} bytes)", self.start + self.last.len() as u64)
    }
}
