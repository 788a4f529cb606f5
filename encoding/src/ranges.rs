//! Sets of byte ranges.

use core::{fmt, ops::Range};
use rangemap::RangeSet;

/// A set of byte offsets, kept as sorted ranges that do not touch.
///
/// As a request, a set that reaches to or past the end of a blob also selects
/// its final chunk, which proves the length.
///
/// ```
/// use baostream_encoding::Ranges;
///
/// let ranges: Ranges = [20..30, 0..10, 5..15].into_iter().collect();
/// assert_eq!(ranges.iter().collect::<Vec<_>>(), [0..15, 20..30]);
/// ```
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Ranges(RangeSet<u64>);

impl Ranges {
    /// The empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Every byte of any blob.
    pub fn all() -> Self {
        Self::from(0..u64::MAX)
    }

    /// `count` bytes from `start`, by Bao's rule: a count of zero counts as one
    /// byte, so that a slice always proves something.
    pub fn span(start: u64, count: u64) -> Self {
        let start = start.min(u64::MAX - 1);
        Self::from(start..start.saturating_add(count.max(1)))
    }

    /// Adds a range. An empty one changes nothing.
    pub fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.0.insert(range);
        }
    }

    /// Takes a range out. An empty one changes nothing.
    pub fn remove(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.0.remove(range);
        }
    }

    /// Takes out all that is in `other`.
    pub fn subtract(&mut self, other: &Self) {
        other.iter().for_each(|range| self.remove(range));
    }

    /// A copy that has none of `other`.
    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        let mut rest = self.clone();
        rest.subtract(other);
        rest
    }

    /// The ranges, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Range<u64>> + '_ {
        self.0.iter().cloned()
    }

    /// The parts of `range` that are in the set, in order.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + '_ {
        let Range { start, end } = range;
        self.0
            .overlapping(range)
            .map(move |part| part.start.max(start)..part.end.min(end))
            .filter(|part| !part.is_empty())
    }

    /// The parts of `range` that are not in the set.
    pub fn gaps(&self, range: Range<u64>) -> Self {
        let mut gaps = Self::from(range.clone());
        self.within(range).for_each(|part| gaps.remove(part));
        gaps
    }

    /// Whether `offset` is in the set.
    pub fn contains(&self, offset: u64) -> bool {
        self.0.contains(&offset)
    }

    /// Whether the set is empty.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How many bytes the set holds.
    pub fn bytes(&self) -> u64 {
        self.iter().map(|range| range.end - range.start).sum()
    }
}

impl From<Range<u64>> for Ranges {
    fn from(range: Range<u64>) -> Self {
        core::iter::once(range).collect()
    }
}

impl Extend<Range<u64>> for Ranges {
    fn extend<I: IntoIterator<Item = Range<u64>>>(&mut self, ranges: I) {
        ranges.into_iter().for_each(|range| self.insert(range));
    }
}

impl FromIterator<Range<u64>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut set = Self::new();
        set.extend(ranges);
        set
    }
}

impl fmt::Debug for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
