//! Reads slices from an encoding at rest, with each byte going straight to its place.

use super::buffer::Buffer;
use super::stored::{name_early_end, read};
use crate::slice::Plan;
use crate::subtree::{Subtree, chunk_cvs};
use crate::{Encoding, GroupSize, Ranges, ReadAt, Slicer};
use bytes::Bytes;
use std::io::{self, IoSliceMut, Write};
use std::ops::Range;

impl<D: ReadAt, T: ReadAt> Encoding<D, T> {
    /// Writes the slice of `ranges` with groups of `group`. Its cost grows with
    /// its size and the logarithm of the blob's.
    pub fn slice(
        &self,
        ranges: &Ranges,
        group: GroupSize,
        mut output: impl Write,
    ) -> io::Result<()> {
        let mut slicer = Slicer::new(self.layout.claimed_len(), ranges, group);
        while slicer.wanted().is_some() {
            output.write_all(&self.next_of_slice(&mut slicer)?)?;
        }
        Ok(())
    }

    /// Reads the next bytes of the slice that `slicer` writes: about a [piece](Encoding::piece),
    /// or none when the slice is whole. After an error, `slicer` is of no further use.
    pub fn next_of_slice(&self, slicer: &mut Slicer) -> io::Result<Bytes> {
        let Some(wanted) = slicer.wanted() else { return Ok(Bytes::new()) };
        // A slice with smaller groups needs every stored group hashed, and so in one place.
        let has_our_parents = slicer.group().bytes() >= self.layout.group.bytes();
        match &self.data {
            Some(data) if has_our_parents => {
                let held = self.piece_range(wanted);
                let proof = self.proof(held.clone())?;
                let plan = slicer.plan(&self.layout, held, &proof, |it| self.subtree(data, it))?;
                fill(&plan, data)
            }
            _ => {
                let mut bytes = Vec::new();
                slicer.cut_into(&self.piece(wanted)?, &mut bytes)?;
                Ok(bytes.into())
            }
        }
    }

    /// The parents inside the group at `range`.
    fn subtree(&self, data: &D, range: Range<u64>) -> io::Result<Subtree> {
        let hash = || {
            let mut bytes = Buffer::new((range.end - range.start) as usize);
            read(data, range.start, bytes.as_mut(), range.start)?;
            Ok(chunk_cvs(&self.params, range.start, bytes.as_ref()))
        };
        let cvs = match self.cache {
            // The cache's bound counts on groups of this size.
            Some(cache) if self.layout.group == GroupSize::DEFAULT => {
                cache.chunk_cvs(range.start, hash)?
            }
            _ => hash()?,
        };
        Ok(Subtree::of_chunks(&self.params, range, cvs))
    }
}

/// The bytes that `plan` describes. Adjacent runs of `data` take one read together.
fn fill(plan: &Plan, data: &impl ReadAt) -> io::Result<Bytes> {
    let read = |range: &Range<u64>, places: &mut [IoSliceMut<'_>]| {
        let result = data.read_scattered_at(range.start, places);
        result.map_err(|error| name_early_end(error, range.start))
    };
    let mut buffer = Buffer::new(plan.size());
    let mut unfilled = buffer.as_mut();
    let mut places = Vec::new();
    let mut unread = 0..0;
    for (tree, run) in plan.parts() {
        let (for_tree, rest) = unfilled.split_at_mut(tree.len());
        let (for_data, rest) = rest.split_at_mut((run.end - run.start) as usize);
        unfilled = rest;
        for_tree.copy_from_slice(tree);
        if run.is_empty() {
            continue;
        }
        if run.start != unread.end && !places.is_empty() {
            read(&unread, &mut places)?;
            places.clear();
        }
        if places.is_empty() {
            unread.start = run.start;
        }
        unread.end = run.end;
        places.push(IoSliceMut::new(for_data));
    }
    if !places.is_empty() {
        read(&unread, &mut places)?;
    }
    Ok(buffer.into())
}
