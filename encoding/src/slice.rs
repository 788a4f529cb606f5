//! Cuts slices out of pieces.

use crate::subtree::Subtree;
use crate::walk::{Unit, Walk};
use crate::{ClaimedLen, GroupSize, HEADER_LEN, Layout, PARENT_LEN, Piece, Ranges, VerifyError};
use alloc::vec::Vec;
use core::ops::Range;

/// Writes a slice, without doing any IO: it says which bytes it needs next, and
/// is handed a [`Piece`] that holds them.
///
/// The slice's group size need not be the pieces'. Nothing is verified here;
/// that is the receiver's job.
#[derive(Debug, Clone)]
pub struct Slicer {
    len: u64,
    walk: Walk,
    size: u64,
    header_written: bool,
    /// The data before this offset has been written. A leaf can span pieces.
    written_to: u64,
}

/// A part of a slice whose data has not been read yet.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    /// The length and the parents, joined.
    tree: Vec<u8>,
    /// Each run of the blob, and how much of `tree` comes before it.
    data: Vec<(usize, Range<u64>)>,
}

impl Slicer {
    /// The slice of `ranges`, with groups of `group`, in a blob of `len` bytes.
    pub fn new(len: impl Into<ClaimedLen>, ranges: &Ranges, group: GroupSize) -> Self {
        let len = len.into().0;
        let walk = Walk::new(len, ranges.iter(), group, Unit::Chunk);
        Self {
            len,
            size: size_of_slice(walk.clone(), group),
            walk,
            header_written: false,
            written_to: 0,
        }
    }

    /// The size of the whole slice in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The next run of the blob that is needed, or `None` when the slice is whole.
    /// A piece that holds only the start of it will do.
    pub fn wanted(&self) -> Option<Range<u64>> {
        match self.walk.wanted() {
            Some(run) => Some(run.start.max(self.written_to)..run.end.min(self.len)),
            // A slice of no ranges is the length alone, and any piece will do.
            None => (!self.header_written).then_some(0..0),
        }
    }

    /// Hands `write` as much more of the slice as `piece` can supply.
    ///
    /// Fails if the piece lacks the start of [`Slicer::wanted`], or is shorter
    /// than it says.
    pub fn cut(&mut self, piece: &Piece, write: impl FnMut(&[u8])) -> Result<(), VerifyError> {
        self.plan_for(piece)?.write(piece, write)
    }

    /// As [`Slicer::cut`], appending to `bytes`, which grows once and by just enough.
    pub fn cut_into(&mut self, piece: &Piece, bytes: &mut Vec<u8>) -> Result<(), VerifyError> {
        let plan = self.plan_for(piece)?;
        bytes.reserve_exact(plan.size());
        plan.write(piece, |part| bytes.extend_from_slice(part))
    }

    fn plan_for(&mut self, piece: &Piece) -> Result<Plan, VerifyError> {
        let hash = |group: Range<u64>| {
            piece.bytes(group.clone()).map(|data| Subtree::hash(&piece.params, group.start, data))
        };
        self.plan(&piece.layout(), piece.range(), &piece.proof, hash)
    }

    /// The size of the slice's groups.
    #[cfg(feature = "std")]
    pub(crate) fn group(&self) -> GroupSize {
        self.walk.group()
    }

    /// Plans as much more of the slice as the stored groups at `held` can supply, given their
    /// `proof`. An outboard has no parents inside groups, so `subtree` must give those.
    pub(crate) fn plan<E: From<VerifyError>>(
        &mut self,
        layout: &Layout,
        held: Range<u64>,
        proof: &[u8],
        mut subtree: impl FnMut(Range<u64>) -> Result<Subtree, E>,
    ) -> Result<Plan, E> {
        let len = self.len;
        let holds = |offset| layout.len == len && (len == 0 || held.contains(&offset));
        let mut plan =
            Plan { tree: Vec::with_capacity(HEADER_LEN + proof.len()), data: Vec::new() };
        if !self.header_written {
            plan.tree.extend_from_slice(&len.to_le_bytes());
            self.header_written = true;
        }
        if let Some(run) = self.wanted()
            && !holds(run.start)
        {
            return Err(VerifyError::Truncated { offset: run.start }.into());
        }
        let stored_nodes = layout.walk(held.clone()).filter(|node| node.is_parent);
        let mut stored = stored_nodes.zip(proof.as_chunks::<PARENT_LEN>().0);
        let mut last_subtree: Option<Subtree> = None;
        while let Some((node, run)) = self.walk.peek().zip(self.wanted()) {
            if !holds(run.start) {
                break;
            } else if !node.is_parent {
                self.written_to = node.end().min(held.end);
                plan.push_data(run.start..self.written_to);
                if self.written_to < node.end() {
                    break;
                }
            } else if node.len > layout.group.bytes() {
                let found = stored.find(|(other, _)| other.range() == node.range());
                let (_, parent) = found.ok_or(VerifyError::Truncated { offset: run.start })?;
                plan.tree.extend_from_slice(parent);
            } else {
                let around = match last_subtree.take() {
                    Some(last) if last.contains(&node) => last,
                    _ => subtree(node.range())?,
                };
                plan.tree.extend_from_slice(around.parent(&node));
                last_subtree = Some(around);
            }
            self.walk.next();
        }
        Ok(plan)
    }
}

impl Plan {
    /// In order, some bytes of the tree and the run of the blob that follows them. Either may be
    /// empty.
    pub fn parts(&self) -> impl Iterator<Item = (&[u8], Range<u64>)> {
        let mut tree_start = 0;
        let last = (self.tree.len(), 0..0);
        self.data.iter().cloned().chain([last]).map(move |(tree_end, data)| {
            let tree = &self.tree[tree_start..tree_end];
            tree_start = tree_end;
            (tree, data)
        })
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        let data: u64 = self.data.iter().map(|(_, run)| run.end - run.start).sum();
        self.tree.len() + data as usize
    }

    fn write(&self, piece: &Piece, mut write: impl FnMut(&[u8])) -> Result<(), VerifyError> {
        for (tree, data) in self.parts() {
            write(tree);
            if !data.is_empty() {
                write(piece.bytes(data)?);
            }
        }
        Ok(())
    }

    fn push_data(&mut self, run: Range<u64>) {
        match self.data.last_mut() {
            Some((tree_end, last)) if *tree_end == self.tree.len() && last.end == run.start => {
                last.end = run.end;
            }
            _ => self.data.push((self.tree.len(), run)),
        }
    }
}

/// Sums the nodes of `walk`, taking wholly requested subtrees at one step.
fn size_of_slice(mut walk: Walk, group: GroupSize) -> u64 {
    let mut size = HEADER_LEN as u64;
    while let Some(node) = walk.peek() {
        let (parents, data) = if walk.wants_whole_subtree() {
            walk.skip_subtree();
            (group.parents(node.len), node.len)
        } else {
            walk.next();
            (1, 0)
        };
        size = (size.saturating_add(parents * PARENT_LEN as u64)).saturating_add(data);
    }
    size
}
