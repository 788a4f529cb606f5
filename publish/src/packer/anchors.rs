//! Finds which blocks of an old version have something of new bytes, wherever it has moved.
//!
//! An anchor is a window of 32 bytes whose rolling hash is small, so equal bytes have equal
//! anchors at any offset. They are sampled more thinly in a larger version, which bounds the table.

use super::content::Content;
use super::len;
use baostream_blob::Error;
use rayon::prelude::*;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

/// The anchors that a table aims at, of 8 bytes each, and the fewest bytes to one.
const TABLE: u64 = 4 << 20;
const MIN_SPACING: u64 = 64;
/// How many blocks are read by one task, and how many tasks run before the table takes theirs.
const TASK: usize = 16;
const ROUND: usize = 256;
/// Of the blocks that share an anchor, only so many get its vote.
const MAX_SHARING: usize = 16;
/// The fewest bytes in common for which a block is worth naming. One anchor may be chance.
const MIN_GAIN: u64 = 256;
const MIN_VOTES: u64 = 2;

pub(super) struct Anchors {
    /// The bytes to an anchor, on average.
    spacing: u64,
    /// Ranges of the old content, each within one of its parts.
    blocks: Vec<Range<u64>>,
    /// Fingerprints with the blocks that have them, sorted.
    table: Vec<(u32, u32)>,
}

/// What an old version has of some bytes.
pub(super) struct Likeness {
    /// The blocks that share bytes with them, the most useful first.
    pub blocks: Vec<Range<u64>>,
    /// Whether it has nearly all of them.
    pub is_copy: bool,
}

impl Anchors {
    pub fn of(old: &Content, progress: &(dyn Fn(u64) + Sync)) -> Result<Self, Error> {
        let spacing = (old.len() / TABLE).max(MIN_SPACING);
        let block = (spacing * 32).clamp(64 << 10, 1 << 20);
        let blocks = old.parts.iter().flat_map(|part| {
            let starts = part.range.clone().step_by(block as usize);
            starts.map(|start| start..part.range.end.min(start + block))
        });
        let blocks = Vec::from_iter(blocks);
        let task = |(task, blocks): (usize, &[Range<u64>])| {
            let mut bytes = Vec::new();
            let mut found = Vec::new();
            for (block, number) in blocks.iter().zip((task * TASK) as u32..) {
                bytes.clear();
                old.read(block, &mut bytes)?;
                // Bytes that were made to be all anchors must not fill the memory.
                let most = 2 * (len(block) / spacing) as usize + 2;
                found.extend(
                    sample(&bytes, spacing).iter().take(most).map(|print| (*print, number)),
                );
                progress(len(block));
            }
            Ok(found)
        };
        let tasks = Vec::from_iter(blocks.chunks(TASK).enumerate());
        let mut table = Vec::with_capacity((old.len() / spacing) as usize * 9 / 8);
        for round in tasks.chunks(ROUND) {
            let found: Result<Vec<_>, Error> = round.par_iter().copied().map(task).collect();
            table.extend(found?.into_iter().flatten());
        }
        table.par_sort_unstable();
        Ok(Self { spacing, blocks, table })
    }

    /// Takes the block with most of the anchors of `bytes`, then that with most of the others,
    /// and so on.
    pub fn find(&self, bytes: &[u8]) -> Likeness {
        let prints = sample(bytes, self.spacing);
        let mut votes = Vec::new();
        let mut rest = &self.table[..];
        let mut known = 0;
        for (anchor, print) in prints.iter().enumerate() {
            rest = &rest[rest.partition_point(|(other, _)| other < print)..];
            let sharing = rest.iter().take(MAX_SHARING).take_while(|(other, _)| other == print);
            let before = votes.len();
            votes.extend(sharing.map(|(_, block)| (*block, anchor as u32)));
            known += usize::from(votes.len() > before);
        }
        votes.sort_unstable();
        let ballots = votes.chunk_by(|a, b| a.0 == b.0);
        let mut queue: BinaryHeap<_> = ballots.map(|votes| (votes.len(), Reverse(votes))).collect();
        let least = (MIN_GAIN / self.spacing).max(MIN_VOTES) as usize;
        let (mut is_covered, mut blocks) = (vec![false; prints.len()], Vec::new());
        while let Some((count, Reverse(votes))) = queue.pop().filter(|(count, _)| *count >= least) {
            let left = votes.iter().filter(|(_, anchor)| !is_covered[*anchor as usize]).count();
            if left < count {
                queue.push((left, Reverse(votes)));
                continue;
            }
            votes.iter().for_each(|(_, anchor)| is_covered[*anchor as usize] = true);
            blocks.push(self.blocks[votes[0].0 as usize].clone());
        }
        Likeness { blocks, is_copy: known > 0 && prints.len() - known <= prints.len() / 200 }
    }
}

/// The fingerprints of the anchors in `bytes`, sorted and each once.
fn sample(bytes: &[u8], spacing: u64) -> Vec<u32> {
    let limit = u64::MAX / spacing;
    let mut hash = 0u64;
    let mut prints = Vec::new();
    for byte in bytes {
        // A byte is shifted out after 32 steps.
        hash = (hash << 2).wrapping_add(GEARS[usize::from(*byte)]);
        if hash < limit {
            let print = mix(hash) as u32;
            if prints.last() != Some(&print) {
                prints.push(print);
            }
        }
    }
    prints.sort_unstable();
    prints.dedup();
    prints
}

/// A random number for each byte.
static GEARS: [u64; 256] = {
    let (mut gears, mut byte) = ([0; 256], 0);
    while byte < 256 {
        gears[byte] = mix(byte as u64 + 1);
        byte += 1;
    }
    gears
};

/// Spreads each bit over all, as SplitMix64 does.
const fn mix(number: u64) -> u64 {
    let number = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let number = (number ^ (number >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ (number >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ (number >> 31)
}
