//! Cuts slices out of pieces.

use crate::subtree::Subtree;
use crate::walk::{Unit, Walk};
use crate::{ClaimedLen, GroupSize, HEADER_LEN, PARENT_LEN, Piece, Ranges, VerifyError};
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
    pub fn cut(&mut self, piece: &Piece, mut write: impl FnMut(&[u8])) -> Result<(), VerifyError> {
        let holds =
            |offset| piece.len == self.len && (self.len == 0 || piece.range.contains(&offset));
        if !self.header_written {
            write(&self.len.to_le_bytes());
            self.header_written = true;
        }
        if let Some(run) = self.wanted().filter(|run| !holds(run.start)) {
            return Err(VerifyError::Truncated { offset: run.start });
        }
        let mut stored = piece.parents();
        let mut computed: Option<Subtree> = None;
        while let Some((node, run)) = self.walk.peek().zip(self.wanted()) {
            if !holds(run.start) {
                break;
            } else if !node.is_parent {
                self.written_to = node.end().min(piece.range.end);
                write(piece.bytes(run.start..self.written_to)?);
                if self.written_to < node.end() {
                    break;
                }
            } else if node.len > piece.params.group.bytes() {
                let found = stored.find(|(other, _)| other.range() == node.range());
                write(found.ok_or(VerifyError::Truncated { offset: run.start })?.1);
            } else {
                let subtree = match computed.take().filter(|subtree| subtree.contains(&node)) {
                    Some(subtree) => subtree,
                    None => Subtree::hash(&piece.params, node.start, piece.bytes(node.range())?),
                };
                write(computed.insert(subtree).parent(&node));
            }
            self.walk.next();
        }
        Ok(())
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
