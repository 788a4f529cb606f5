//! Every parent of a subtree whose bytes are at hand, computed a level at a time.

use crate::walk::Node;
use crate::{CHUNK_LEN, Cv, PARENT_LEN, Params, Parent, lanes};
use alloc::vec::Vec;
use core::ops::Range;

/// The CVs under one node of more than a chunk.
#[derive(Debug)]
pub(crate) struct Subtree {
    start: u64,
    end: u64,
    /// The chunks' CVs, then those of pairs, and so on up to the last two.
    cvs: Vec<Cv>,
}

impl Subtree {
    pub fn hash(params: &Params, start: u64, data: &[u8]) -> Self {
        Self::of_chunks(params, start..start + data.len() as u64, chunk_cvs(params, start, data))
    }

    /// The subtree over `range`, whose chunks have these `cvs`.
    pub fn of_chunks(params: &Params, range: Range<u64>, mut cvs: Vec<Cv>) -> Self {
        cvs.reserve(cvs.len());
        let mut level_start = 0;
        while cvs.len() - level_start > 2 {
            let above = level_above(params, &cvs[level_start..]);
            level_start = cvs.len();
            cvs.extend(above);
        }
        Self { start: range.start, end: range.end, cvs }
    }

    pub fn contains(&self, node: &Node) -> bool {
        self.start <= node.start && node.end() <= self.end
    }

    /// The children's CVs of `node`, which lies in this subtree.
    pub fn parent(&self, node: &Node) -> &Parent {
        let level = ((node.len - 1) / CHUNK_LEN as u64).ilog2();
        let pair = ((node.start - self.start) / CHUNK_LEN as u64) >> (level + 1);
        let chunks = (self.end - self.start).div_ceil(CHUNK_LEN as u64);
        let below: u64 = (0..level).map(|lower| chunks.div_ceil(1 << lower)).sum();
        &self.cvs[below as usize..].as_flattened().as_chunks().0[pair as usize]
    }
}

/// The CV of each chunk of `data`, which lies at `start` of its blob.
pub(crate) fn chunk_cvs(params: &Params, start: u64, data: &[u8]) -> Vec<Cv> {
    let (whole, tail) = data.as_chunks();
    let chunks: Vec<_> = whole.iter().zip(start / CHUNK_LEN as u64..).collect();
    let mut cvs = Vec::with_capacity(2 * data.len().div_ceil(CHUNK_LEN));
    lanes::chunk_cvs(params, &chunks, &mut cvs);
    if !tail.is_empty() {
        let tail_start = start + (data.len() - tail.len()) as u64;
        cvs.push(params.mode.data_cv(tail_start, tail));
    }
    cvs
}

/// Joins neighbouring CVs in pairs. An odd last one moves up as it is, which
/// gives BLAKE3's left-heavy shape.
pub(crate) fn level_above(params: &Params, cvs: &[Cv]) -> Vec<Cv> {
    let mut above = Vec::with_capacity(cvs.len().div_ceil(2));
    lanes::parent_cvs(params, cvs.as_flattened().as_chunks::<PARENT_LEN>().0, &mut above);
    above.extend(cvs.as_chunks::<2>().1);
    above
}
