//! What a pack has: which of its frames to fetch, where they are, and what is right in them.

use crate::pack::{Frame, Index, PackError};
use baostream_encoding::{Assembler, Hash, Layout, Params, Piece, Ranges};
use std::ops::Range;

/// A pack's index, ready for use.
#[derive(Debug)]
pub struct Contents {
    index: Index,
    layout: Layout,
    /// Where each frame starts in the pack.
    offsets: Vec<u64>,
}

/// A frame that is worth fetching.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Choice {
    /// Its number in the index.
    pub frame: usize,
    /// Its size in the pack.
    pub size: u64,
    /// The wanted bytes that it yields.
    pub gain: u64,
}

impl Contents {
    /// Reads the index at the start of `pack`, which must be for the blob `hash`.
    pub fn parse(pack: &[u8], hash: Hash) -> Result<Self, PackError> {
        let index = Index::parse(pack, hash)?;
        let mut offset = Index::len_in(pack)?;
        let mut offsets = Vec::with_capacity(index.frames.len());
        for frame in &index.frames {
            offsets.push(offset);
            offset += frame.size;
        }
        Ok(Self { layout: index.layout()?, index, offsets })
    }

    /// The blob that it is for.
    pub fn hash(&self) -> Hash {
        self.index.hash
    }

    /// The length that it claims for that blob.
    pub fn blob_len(&self) -> u64 {
        self.layout.claimed_len().unverified()
    }

    /// Its frames.
    pub fn frames(&self) -> &[Frame] {
        &self.index.frames
    }

    /// The ranges of the content that its publisher expects a reader to want.
    pub fn trace(&self) -> &[Range<u64>] {
        &self.index.trace
    }

    /// Where a frame is in the pack.
    pub fn place(&self, frame: usize) -> Range<u64> {
        self.offsets[frame]..self.offsets[frame] + self.index.frames[frame].size
    }

    /// The frames that bring parts of `wanted` in fewer bytes than those have, given the blobs
    /// that the caller `has` for prefixes. Those of the blob come in its order and do not
    /// overlap, and those of members in the pack's order.
    pub fn choose(&self, wanted: &Ranges, has: impl Fn(Hash) -> bool) -> Vec<Choice> {
        let mut offers = Vec::new();
        for (number, frame) in self.frames().iter().enumerate() {
            let gain = gain(wanted, frame);
            if gain > 0
                && let Some(cost) = cost(frame, &has)
            {
                offers.push((cost as f64 / gain as f64, cost, number));
            }
        }
        offers.sort_by(|a, b| a.0.total_cmp(&b.0));

        let mut lacking = wanted.clone();
        let mut covered = Ranges::new();
        let mut chosen = Vec::new();
        for (_, cost, number) in offers {
            let frame = &self.frames()[number];
            let gain = gain(&lacking, frame);
            let is_worth_it = if frame.span.start < self.blob_len() {
                cost < gain && covered.within(frame.span.clone()).next().is_none()
            } else {
                // A run of small members saves requests, even if it does not shrink.
                gain > 0 && cost < gain + gain / 64 + 1024
            };
            if is_worth_it {
                lacking.remove(frame.span.clone());
                covered.insert(frame.span.clone());
                chosen.push(Choice { frame: number, size: frame.size, gain });
            }
        }
        chosen
            .sort_by_key(|it| (self.frames()[it.frame].span.start.min(self.blob_len()), it.frame));
        chosen
    }

    /// The groups of the blob that are right in the `bytes` that a frame has yielded for the
    /// span from `start`, and whether all of them are.
    pub fn verify(&self, start: u64, bytes: &[u8]) -> (Vec<Piece>, bool) {
        let step = self.layout.group().bytes() as usize;
        let mut pieces = Vec::new();
        let mut is_right = true;
        for (start, mut bytes) in (start..).step_by(step).zip(bytes.chunks(step)) {
            let range = start..start + bytes.len() as u64;
            let mut proof = Vec::new();
            for run in self.layout.proof(range.clone()) {
                proof.extend_from_slice(&self.index.outboard[run.start as usize..run.end as usize]);
            }
            let mut assembler =
                Assembler::outboard(Params::default(), self.index.hash, &self.layout, range);
            is_right &= assembler.feed_apart(&mut &proof[..], &mut bytes, &mut pieces).is_ok();
        }
        (pieces, is_right)
    }
}

fn gain(wanted: &Ranges, frame: &Frame) -> u64 {
    wanted.within(frame.span.clone()).map(|range| range.end - range.start).sum()
}

/// The bytes that a frame costs, or `None` if none of its prefix is at hand. What a missing part
/// of the prefix spoils must be fetched again.
fn cost(frame: &Frame, has: impl Fn(Hash) -> bool) -> Option<u64> {
    let mut cost = frame.size;
    let mut is_usable = frame.prefix.is_empty();
    for (hash, range) in &frame.prefix {
        if has(*hash) {
            is_usable = true;
        } else {
            cost += range.end - range.start;
        }
    }
    is_usable.then_some(cost)
}
