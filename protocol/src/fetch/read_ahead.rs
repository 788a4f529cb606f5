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
    most: u64,
}

impl ReadAhead {
    /// The most that it looks ahead.
    pub const MAX: u64 = 8 << 20;
    const MIN: u64 = 512 << 10;
    /// What readers that [`share`](Self::share) look ahead together.
    const SHARED: u64 = 4 * Self::MAX;

    /// A reader at the start of `range`.
    pub fn new(range: Range<u64>) -> Self {
        let mut reader =
            Self { start: range.start, window_end: range.start, rest: range, most: Self::MAX };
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

    /// From now on it is one of so many readers, and looks ahead only its share.
    pub fn share(&mut self, readers: usize) {
        self.most = (Self::SHARED / readers.max(1) as u64).clamp(Self::MIN, Self::MAX);
    }

    /// Notes that it has read up to `offset`. The window's end moves in steps, so
    /// that requests stay large.
    pub fn advance_to(&mut self, offset: u64) {
        self.rest.start = offset.min(self.rest.end).max(self.rest.start);
        let ahead = (self.rest.start - self.start).saturating_mul(2).clamp(Self::MIN, self.most);
        let end = self.rest.start.saturating_add(ahead).min(self.rest.end);
        if end == self.rest.end || end >= self.window_end.saturating_add(ahead / 4) {
            self.window_end = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_readers_each_look_less_far_ahead() {
        for (readers, ahead) in [(1, 8 << 20), (4, 8 << 20), (16, 2 << 20), (1000, 512 << 10)] {
            let mut reader = ReadAhead::new(0..1 << 30);
            reader.share(readers);
            reader.advance_to(100 << 20);
            assert_eq!(reader.window(), 100 << 20..(100 << 20) + ahead);
        }
    }
}
