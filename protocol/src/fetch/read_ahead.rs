//! How far ahead of a reader to fetch.

use std::ops::Range;

/// A reader's place in a range, and the window to fetch in front of it.
///
/// The window starts at 512 KiB, since players drop many ranges after a few bytes,
/// and grows with what has been read.
#[derive(Debug, Clone)]
pub struct ReadAhead {
    start: u64,
    rest: Range<u64>,
    window_end: u64,
}

impl ReadAhead {
    /// The most that it looks ahead.
    pub const MAX: u64 = 8 << 20;

    /// A reader at the start of `range`.
    pub fn new(range: Range<u64>) -> Self {
        let mut reader = Self { start: range.start, window_end: range.start, rest: range };
        reader.advance_to(reader.start);
        reader
    }

    /// What it has yet to read.
    pub fn rest(&self) -> Range<u64> {
        self.rest.clone()
    }

    /// The front of that, which should be fetched.
    pub fn window(&self) -> Range<u64> {
        self.rest.start..self.window_end
    }

    /// Notes that it has read up to `offset`. The window's end moves in steps, so
    /// that requests stay large.
    pub fn advance_to(&mut self, offset: u64) {
        self.rest.start = offset.min(self.rest.end).max(self.rest.start);
        let ahead = (self.rest.start - self.start).saturating_mul(2).clamp(512 << 10, Self::MAX);
        let end = self.rest.start.saturating_add(ahead).min(self.rest.end);
        if end == self.rest.end || end >= self.window_end.saturating_add(ahead / 4) {
            self.window_end = end;
        }
    }
}
