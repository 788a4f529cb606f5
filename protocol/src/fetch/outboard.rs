//! The parts of a mirror's outboard that have been fetched.

use baostream_encoding::Layout;
use bytes::Bytes;
use std::{collections::VecDeque, ops::Range};

/// Outboards are fetched in whole pages, since a parent's neighbours are likely to
/// be needed next.
pub(super) const PAGE: u64 = 4096;
/// The most that is kept, apart from the front.
const KEPT: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Outboard {
    pub layout: Layout,
    /// Its first page; or all of it, from a host that ignores ranges.
    front: Bytes,
    /// Other runs with their offsets, the most recently used last.
    runs: VecDeque<(u64, Bytes)>,
}

impl Outboard {
    pub fn new(layout: Layout, front: Bytes) -> Self {
        Self { layout, front, runs: VecDeque::new() }
    }

    pub fn get(&mut self, range: &Range<u64>) -> Option<Bytes> {
        if let Some(bytes) = cut(0, &self.front, range) {
            return Some(bytes);
        }
        let index = self.runs.iter().rposition(|(start, run)| holds(*start, run, range))?;
        let (start, run) = self.runs.remove(index)?;
        self.runs.push_back((start, run.clone()));
        cut(start, &run, range)
    }

    pub fn insert(&mut self, start: u64, run: Bytes) {
        self.runs.push_back((start, run));
        while self.runs.iter().map(|(_, run)| run.len()).sum::<usize>() > KEPT {
            self.runs.pop_front();
        }
    }

    /// The whole pages that hold `range`.
    pub fn pages(&self, range: &Range<u64>) -> Range<u64> {
        range.start / PAGE * PAGE..range.end.next_multiple_of(PAGE).min(self.layout.size())
    }
}

fn holds(start: u64, run: &Bytes, range: &Range<u64>) -> bool {
    start <= range.start && range.end <= start + run.len() as u64
}

/// The bytes at `range`, if `run`, which is at `start`, has them all.
pub(super) fn cut(start: u64, run: &Bytes, range: &Range<u64>) -> Option<Bytes> {
    holds(start, run, range)
        .then(|| run.slice((range.start - start) as usize..(range.end - start) as usize))
}
