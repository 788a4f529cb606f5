//! Finds what has changed in a blob from two of its outboards, when the old data is gone.

use crate::mode::first_bytes;
use crate::verify::Expected;
use crate::walk::{Node, Walk};
use crate::{Cv, Encoding, Hash, Layout, Params, Ranges, ReadAt};
use std::io::{self, ErrorKind};

impl Params {
    /// The groups in which the blobs of two outboards differ. Both have their length in front,
    /// and the same group size.
    ///
    /// Only groups that both blobs have in the same size are compared, so an append or a
    /// truncation is no change. Nor is anything in a blob of one group, whose outboard holds no
    /// CV. An outboard whose parents do not fit together is an error of the kind `InvalidData`.
    pub fn changes(&self, old: impl ReadAt, new: impl ReadAt) -> io::Result<Ranges> {
        let mut changes = Ranges::new();
        let (Some(mut old), Some(mut new)) = (Groups::of(self, old)?, Groups::of(self, new)?)
        else {
            return Ok(changes);
        };
        if old.layout().group != new.layout().group {
            let why = "the outboards have different group sizes";
            return Err(io::Error::new(ErrorKind::InvalidInput, why));
        }
        while let (Some((before, old_cv)), Some((after, new_cv))) = (old.next()?, new.next()?) {
            if before.len == after.len && old_cv != new_cv {
                changes.insert(before.range());
            }
        }
        Ok(changes)
    }

    /// The hash that all parents of an outboard lead to, unless it has none. One whose parents do not
    /// fit together is an error of the kind `InvalidData`.
    pub fn hash_of_outboard(&self, outboard: impl ReadAt) -> io::Result<Option<Hash>> {
        let Some(mut groups) = Groups::of(self, outboard)? else { return Ok(None) };
        while groups.next()?.is_some() {}
        Ok(Some(groups.hash))
    }
}

/// Reads the CV of each group from an outboard, and checks each parent against the one above it.
struct Groups<'a, T> {
    params: &'a Params,
    outboard: Encoding<&'static [u8], T>,
    hash: Hash,
    walk: Walk,
    expected: Expected,
}

impl<'a, T: ReadAt> Groups<'a, T> {
    /// `None` if it has no parents.
    fn of(params: &'a Params, outboard: T) -> io::Result<Option<Self>> {
        let outboard = Encoding::outboard(*params, &[][..], outboard)?;
        let layout = outboard.layout();
        if layout.len <= layout.group.bytes() {
            return Ok(None);
        }
        let root = outboard.parent(layout.header, 0)?;
        let hash = Hash::from(first_bytes(params.mode.parent_root(&root)));
        let walk = layout.walk(0..layout.len);
        Ok(Some(Self { params, outboard, hash, walk, expected: Expected::new(hash) }))
    }

    fn layout(&self) -> Layout {
        self.outboard.layout()
    }

    fn next(&mut self) -> io::Result<Option<(Node, Cv)>> {
        while let Some(node) = self.walk.next() {
            if !node.is_parent {
                return Ok(Some((node, *self.expected.cv(&node))));
            }
            let parent = self.outboard.parent(self.layout().offset(&node), node.start)?;
            self.expected.check_parent(&self.params.mode, &node, &parent)?;
        }
        Ok(None)
    }
}
