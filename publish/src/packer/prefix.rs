//! Chooses the ranges of an old version that a span is compressed against.

use super::anchors::Anchors;
use super::content::{Content, Part};
use super::len;
use baostream_blob::Error;
use baostream_encoding::{Hash, Ranges};
use std::collections::HashMap;
use std::ops::Range;

/// The most that a prefix has. The format's limit is twice this, which takes more memory for no gain.
pub(super) const PREFIX: u64 = 16 << 20;
/// What is taken on each side of a block. Code that was compiled again has few anchors in
/// common with its old self, but many short matches.
const MARGIN: u64 = 64 << 10;
/// For a smaller member, naming its old version in the index costs more than it saves.
const MIN_MEMBER: u64 = 128;

/// An old version, ready to be searched.
pub(super) struct Old<'a> {
    pub content: &'a Content,
    anchors: Anchors,
    by_hash: HashMap<Hash, &'a Part>,
    by_name: HashMap<&'a str, &'a Part>,
}

/// Ranges of an old version's content.
#[derive(Default)]
pub(super) struct Prefix {
    pub ranges: Ranges,
    pub size: u64,
    /// Whether the span seems to be put together from long runs of it.
    pub is_copy: bool,
}

impl<'a> Old<'a> {
    pub fn new(content: &'a Content, progress: &(dyn Fn(u64) + Sync)) -> Result<Self, Error> {
        let parts = content.parts.iter();
        let by_hash = parts.clone().map(|part| (part.hash, part)).collect();
        let by_name = parts.filter_map(|part| Some((part.name.as_deref()?, part))).collect();
        Ok(Self { content, anchors: Anchors::of(content, progress)?, by_hash, by_name })
    }

    /// Whether it has this member whole, so that a client finds it on its disk.
    pub fn has(&self, part: &Part) -> bool {
        part.name.is_some() && self.by_hash.contains_key(&part.hash)
    }

    /// The prefix for `span` of `new`, which has these bytes.
    pub fn prefix(&self, new: &Content, span: &Range<u64>, bytes: &[u8]) -> Prefix {
        let likeness = self.anchors.find(bytes);
        let mut prefix = Prefix { is_copy: likeness.is_copy, ..Prefix::default() };
        likeness.blocks.iter().for_each(|block| prefix.add(block.clone()));
        for (part, range) in new.within(span).filter(|(part, _)| len(&part.range) >= MIN_MEMBER) {
            if let Some(range) = self.counterpart(part, &range) {
                prefix.add(range);
            }
        }
        for block in &likeness.blocks {
            for (part, _) in self.content.within(block) {
                prefix.add(around(block, &part.range));
            }
        }
        prefix
    }

    /// The same stretch of the old member with this one's hash or path.
    fn counterpart(&self, new: &Part, range: &Range<u64>) -> Option<Range<u64>> {
        let name = new.name.as_deref()?;
        let old = &self.by_hash.get(&new.hash).or(self.by_name.get(name))?.range;
        let scale = |offset: u64| {
            let offset = u128::from(offset - new.range.start) * u128::from(len(old));
            old.start + (offset / u128::from(len(&new.range))) as u64
        };
        Some(around(&(scale(range.start)..scale(range.end)), old))
    }

    /// The ranges of blobs that a prefix is made of.
    pub fn name(&self, prefix: &Prefix) -> Vec<(Hash, Range<u64>)> {
        let parts = prefix.ranges.iter().flat_map(|range| self.content.within(&range));
        let inside = |(part, range): (&Part, Range<u64>)| {
            (part.hash, range.start - part.range.start..range.end - part.range.start)
        };
        parts.map(inside).collect()
    }
}

impl Prefix {
    /// Adds `range` if there is room for it.
    fn add(&mut self, range: Range<u64>) {
        let known: u64 = self.ranges.within(range.clone()).map(|known| len(&known)).sum();
        let size = self.size + len(&range) - known;
        if size <= PREFIX {
            self.size = size;
            self.ranges.insert(range);
        }
    }
}

/// `range` with its margins, as far as they lie in `part`.
fn around(range: &Range<u64>, part: &Range<u64>) -> Range<u64> {
    range.start.saturating_sub(MARGIN).max(part.start)..(range.end + MARGIN).min(part.end)
}
