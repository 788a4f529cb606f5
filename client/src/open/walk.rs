//! Notices a program that goes through a folder's files in about their order, and fetches ahead of it.

use super::layout::Layout;
use super::{Folder, MAX_AHEAD, lock};
use std::ops::Range;
use std::sync::Arc;

/// Files this near to a walk, by weight, belong to it. Programs sort names in their own ways.
const NEAR: u64 = 8 << 20;
/// A walk that has read this much is fetched ahead of.
const STEADY: u64 = 2 << 20;
/// A large file of up to this size is fetched ahead as well.
const MEDIUM: u64 = 16 << 20;

/// The files that were opened last.
#[derive(Default)]
pub(super) struct Walk {
    /// From the first to the furthest.
    seen: Range<usize>,
    /// The files before this one have been asked for.
    front: usize,
    /// What those that were read weigh.
    read: u64,
    /// Whether one of them was not at hand.
    has_missed: bool,
}

impl Walk {
    /// Notes the first read of a file, and gives the weight to fetch from the front on, if any.
    fn step(&mut self, layout: &Layout, file: usize, is_miss: bool) -> Option<u64> {
        let is_near = layout.weight(file..self.seen.start) <= NEAR
            && layout.weight(self.front.max(self.seen.end)..file) <= NEAR;
        if !is_near {
            *self = Self { seen: file..file, ..Self::default() };
        }
        self.seen.end = self.seen.end.max(file + 1);
        self.front = self.front.max(self.seen.end);
        self.read += layout.weight(file..file + 1);
        self.has_missed |= is_miss;
        // One that picks out few of the files that it passes would waste most of what is fetched.
        let is_thorough = self.read >= STEADY && 2 * self.read >= layout.weight(self.seen.clone());
        let window = self.read.min(MAX_AHEAD);
        let is_due = layout.weight(self.seen.end..self.front) < window && self.front < layout.len();
        (self.has_missed && is_thorough && is_due).then_some(window / 2)
    }
}

impl Folder {
    /// Notes the first read of a file, and starts to fetch those that are likely to follow.
    pub(super) fn note_visit(self: &Arc<Self>, file: usize, is_miss: bool) {
        let mut walk = lock(&self.walk);
        let Some(weight) = walk.step(&self.layout, file, is_miss) else { return };
        let front = walk.front;
        let pack = self.pack.peek().and_then(Option::as_deref);
        let frame = pack.and_then(|pack| self.layout.frame(front, pack, weight));
        let end = match frame {
            Some(files) => files.end,
            // Beside a pack, the next step may be a frame.
            None if pack.is_some() && !self.is_small(front) => front + 1,
            None => self.layout.bundle(front, weight.next_power_of_two().min(NEAR)).end,
        };
        walk.front = end.max(front + 1);
        let files = front..walk.front;
        drop(walk);
        self.fetch_batch(files.clone().collect());
        for file in files.filter(|file| !self.is_small(*file)) {
            let size = self.directory.members()[file].size.unverified();
            if size <= MEDIUM {
                self.spawn(self.clone().fetch_ahead(file, (0..size).into()));
            }
        }
    }
}
