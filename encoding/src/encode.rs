//! The encoder's core: hashes a blob in blocks, and joins their CVs into a tree.

use crate::mode::first_bytes;
use crate::subtree::Subtree;
use crate::walk::{Node, Walk};
use crate::{CHUNK_LEN, ClaimedLen, Cv, Hash, Layout, OutputReader, Params, VerifiedLen};
use alloc::vec::Vec;
use blake3::hazmat::HasherExt;
use core::{convert::Infallible, fmt, ops::Range};

/// What an encoder writes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// The length, then parents and data in pre-order.
    Combined,
    /// The length and the parents, to be kept beside the data.
    Outboard,
}

/// What encoding a blob found out about it.
#[derive(Clone)]
pub struct Root {
    output: OutputReader,
    len: u64,
}

impl Root {
    /// The blob's hash, or in the keyed modes its MAC or derived key.
    pub fn hash(&self) -> Hash {
        first_bytes(self.xof()).into()
    }

    /// Output of any length, which starts with the hash and can seek.
    pub fn xof(&self) -> OutputReader {
        self.output.clone()
    }

    /// The blob's length.
    pub fn verified_len(&self) -> VerifiedLen {
        VerifiedLen(self.len)
    }
}

/// Never shows the output, which may be a key.
impl fmt::Debug for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Root").field("len", &self.len).finish_non_exhaustive()
    }
}

impl Params {
    /// The combined encoding of a blob in memory.
    pub fn encode(&self, blob: &[u8]) -> (Vec<u8>, Root) {
        self.encode_in_memory(Format::Combined, blob)
    }

    /// The outboard of a blob in memory.
    pub fn outboard(&self, blob: &[u8]) -> (Vec<u8>, Root) {
        self.encode_in_memory(Format::Outboard, blob)
    }

    fn encode_in_memory(&self, format: Format, blob: &[u8]) -> (Vec<u8>, Root) {
        let layout = Layout::new(ClaimedLen(blob.len() as u64), self.group);
        let mut encoded = Vec::with_capacity(format.size(&layout) as usize);
        encoded.extend(layout.len.to_le_bytes());
        let mut put = |range: Range<u64>, bytes: &[u8]| {
            write_into(&mut encoded, format.offset(&layout, &range) as usize, bytes);
            Ok::<(), Infallible>(())
        };
        let mut builder = Builder::new(*self, Some(format), 0);
        let Ok(()) = builder.absorb(layout.len, &InMemory(0, blob), &mut put);
        let Ok(peak) = builder.finish(&mut put);
        (encoded, peak.into_root())
    }
}

impl Format {
    pub(crate) fn size(self, layout: &Layout) -> u64 {
        layout.size() + if self == Self::Combined { layout.len } else { 0 }
    }

    /// Where the subtree over `range` starts.
    pub(crate) fn offset(self, layout: &Layout, range: &Range<u64>) -> u64 {
        let node = Node::find(layout.len, range);
        match self {
            Self::Combined => layout.combined_offset(&node),
            Self::Outboard => layout.offset(&node),
        }
    }
}

/// Writes into a vector as into a file, growing it where needed.
pub(crate) fn write_into(target: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    target.resize(target.len().max(offset), 0);
    let (inside, beyond) = bytes.split_at(bytes.len().min(target.len() - offset));
    target[offset..][..inside.len()].copy_from_slice(inside);
    target.extend_from_slice(beyond);
}

/// Where a builder gets its blocks. Threads read side by side.
pub(crate) trait Blocks<E>: Sync {
    fn block<'a>(&'a self, range: Range<u64>, scratch: &'a mut Vec<u8>) -> Result<&'a [u8], E>;
}

/// Bytes of a blob from the given offset on.
pub(crate) struct InMemory<'a>(pub u64, pub &'a [u8]);

impl<E> Blocks<E> for InMemory<'_> {
    fn block<'a>(&'a self, range: Range<u64>, _: &'a mut Vec<u8>) -> Result<&'a [u8], E> {
        Ok(&self.1[(range.start - self.0) as usize..(range.end - self.0) as usize])
    }
}

/// Takes the encoding of a block, or one parent above the blocks, with the range
/// under it. The calls come in post-order.
pub(crate) type Put<'a, E> = dyn FnMut(Range<u64>, &[u8]) -> Result<(), E> + 'a;

/// Hashes a subtree from left to right, without knowing where it will end.
pub(crate) struct Builder {
    params: Params,
    /// `None` computes the hash alone.
    format: Option<Format>,
    /// The complete subtrees so far, largest first.
    peaks: Vec<(Range<u64>, Cv)>,
    /// The output of the first of them. It is kept off the heap, since it is aligned to a cache line.
    /// glibc seldom reuses such a block, which would waste a kilobyte for each file of a folder.
    output: Option<OutputReader>,
    end: u64,
}

/// A hashed subtree.
pub(crate) struct Peak {
    range: Range<u64>,
    pub cv: Cv,
    /// Its output as the root, if it starts at 0 and so might be that.
    output: Option<OutputReader>,
}

impl Builder {
    pub fn new(params: Params, format: Option<Format>, start: u64) -> Self {
        Self { params, format, peaks: Vec::new(), output: None, end: start }
    }

    /// One for an outboard that has hashed up to `end`, a multiple of two blocks, and has put these
    /// `parents`.
    #[cfg(feature = "std")]
    pub fn resume(params: Params, end: u64, mut parents: &[u8]) -> Option<Self> {
        let mut builder = Self::new(params, Some(Format::Outboard), 0);
        while builder.end < end {
            let len = 1 << (end - builder.end).ilog2();
            let size = params.group.parents(len).checked_mul(crate::PARENT_LEN as u64)?;
            // In post-order a parent ends its subtree.
            let top = parents.split_off(..usize::try_from(size).ok()?)?.last_chunk()?;
            builder.add(Peak::of_parent(&params, builder.end..builder.end + len, top));
        }
        if parents.is_empty() { Some(builder) } else { None }
    }

    /// The unit of work: it stays in a core's cache from reading to hashing.
    pub fn block_len(&self) -> u64 {
        self.params.group.bytes().max(256 * 1024)
    }

    /// Hashes up to `end`, which is a multiple of the block length in every call
    /// but the last.
    pub fn absorb<E: Send>(
        &mut self,
        end: u64,
        blocks: &impl Blocks<E>,
        put: &mut Put<'_, E>,
    ) -> Result<(), E> {
        // So far may hashing run ahead of `put`, with its output held in memory.
        let ahead: u64 = match self.format {
            Some(Format::Combined) => 8 << 20,
            Some(Format::Outboard) => 64 << 20,
            None => 1 << 30,
        };
        let params = self.params;
        let format = self.format;
        let first = self.end;
        let len = self.block_len();
        // The empty blob is one block.
        let count = (end - first).div_ceil(len).max(self.peaks.is_empty().into());
        let hash = |index, scratch: &mut Vec<u8>| {
            let start = first + index * len;
            let data = blocks.block(start..start + len.min(end - start), scratch)?;
            Ok(Self::hash_block(&params, format, start, data))
        };
        params.in_order(count, ahead / len, hash, |hashed| {
            hashed.and_then(|(peak, encoded)| self.push(peak, &encoded, put))
        })
    }

    /// Joins the peaks that are left, from the right. Follows `absorb`.
    pub fn finish<E>(mut self, put: &mut Put<'_, E>) -> Result<Peak, E> {
        while self.peaks.len() > 1 {
            self.join(put)?;
        }
        let (range, cv) = self.peaks.swap_remove(0);
        Ok(Peak { range, cv, output: self.output })
    }

    fn push<E>(&mut self, peak: Peak, encoded: &[u8], put: &mut Put<'_, E>) -> Result<(), E> {
        put(peak.range.clone(), encoded)?;
        self.add(peak);
        while let [.., (left, _), (right, _)] = &self.peaks[..]
            && left.end - left.start == right.end - right.start
        {
            self.join(put)?;
        }
        Ok(())
    }

    fn add(&mut self, peak: Peak) {
        self.end = peak.range.end;
        self.peaks.push((peak.range, peak.cv));
        if peak.output.is_some() {
            self.output = peak.output;
        }
    }

    fn join<E>(&mut self, put: &mut Put<'_, E>) -> Result<(), E> {
        let children = self.peaks.split_off(self.peaks.len() - 2);
        let (left, left_cv) = &children[0];
        let (right, right_cv) = &children[1];
        let range = left.start..right.end;
        let parent = [*left_cv, *right_cv];
        put(range.clone(), parent.as_flattened())?;
        let parent = &parent.as_flattened().as_chunks().0[0];
        self.add(Peak::of_parent(&self.params, range, parent));
        Ok(())
    }

    fn hash_block(
        params: &Params,
        format: Option<Format>,
        start: u64,
        data: &[u8],
    ) -> (Peak, Vec<u8>) {
        let top = Node { start, ..Node::root(data.len() as u64) };
        let combined = format == Some(Format::Combined);
        if format.is_none() || data.len() <= CHUNK_LEN {
            let mut hasher = params.mode.hasher();
            hasher.set_input_offset(start).update(data);
            let peak = Peak {
                range: top.range(),
                cv: if data.is_empty() { Cv::default() } else { hasher.finalize_non_root() },
                output: (start == 0).then(|| hasher.finalize_xof()),
            };
            return (peak, if combined { data.to_vec() } else { Vec::new() });
        }
        let subtree = Subtree::hash(params, start, data);
        let layout = Layout::new(ClaimedLen(top.len), params.group);
        let size = format.map_or(0, |format| format.size(&layout));
        let mut encoded = Vec::with_capacity(size as usize);
        for node in Walk::under(top, params.group) {
            if node.is_parent {
                encoded.extend_from_slice(subtree.parent(&node));
            } else if combined {
                encoded.extend_from_slice(&data[(node.start - start) as usize..][..node.size()]);
            }
        }
        (Peak::of_parent(params, top.range(), subtree.parent(&top)), encoded)
    }
}

impl Peak {
    pub fn of_parent(params: &Params, range: Range<u64>, parent: &crate::Parent) -> Self {
        Self {
            cv: params.mode.parent_cv(parent),
            output: (range.start == 0).then(|| params.mode.parent_root(parent)),
            range,
        }
    }

    /// Takes it as the whole blob.
    pub fn into_root(self) -> Root {
        let output = self.output.expect("the root starts at offset 0");
        Root { output, len: self.range.end }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_builder_keeps_nothing_on_the_heap_that_needs_more_than_the_usual_alignment() {
        let mut builder = Builder::new(Params::default(), None, 0);
        let Ok(()) = builder.absorb(3, &InMemory(0, b"abc"), &mut |_, _| Ok::<_, Infallible>(()));
        assert!(align_of_val(&builder.peaks[0]) <= align_of::<u64>());
    }
}
