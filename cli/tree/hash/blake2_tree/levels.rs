//! Builds the tree from the leaves up, as its input arrives.
//!
//! Every level is alike. It cuts its input into spans, hashes each span as a node, and gives the
//! hashes to the level above as that level's input. It keeps only its one unfinished node.

use super::Shape;
use super::nodes::{self, Blake2, Row, STEP};
use baostream_encoding::ReadAt;
use std::io;

/// The most nodes hashed at a time, which bounds the memory for their hashes.
const BATCH: u64 = 1 << 14;
/// The span of the root, which takes all that reaches it.
const ALL: u64 = u64::MAX;

pub struct Levels<'a, B: Blake2> {
    params: &'a B,
    shape: Shape,
    root_length: usize,
    levels: Vec<Level<B>>,
    /// The output of the highest level. It waits here until it shows whether the next level is the
    /// root, whose parameters differ. At the end it is the root's hash.
    top: Vec<u8>,
}

struct Level<B: Blake2> {
    /// Its offset is that of the next node to be finished.
    row: Row<B>,
    /// A node that has begun, and its bytes so far. Even a full one stays open until it is known
    /// whether it is the last.
    open: Option<(B::State, u64)>,
}

impl<'a, B: Blake2> Levels<'a, B> {
    pub fn new(params: &'a B, shape: Shape, root_length: usize) -> Self {
        let mut levels = Self { params, shape, root_length, levels: Vec::new(), top: Vec::new() };
        levels.add_level(shape.leaf_size.into());
        levels
    }

    pub fn update(&mut self, input: &dyn ReadAt) -> io::Result<()> {
        self.absorb(0, input, false)
    }

    /// Takes the rest of the input, and gives the root's hash.
    pub fn finish(mut self, input: &dyn ReadAt) -> io::Result<Vec<u8>> {
        self.absorb(0, input, true).map(|()| self.top)
    }

    fn add_level(&mut self, span: u64) {
        let length = if span == ALL { self.root_length } else { self.shape.inner_length.into() };
        let params = self.params.for_level(self.shape, self.levels.len() as u8, length);
        self.levels.push(Level { row: Row { params, span, offset: 0 }, open: None });
    }

    /// Gives `input` to a level. `is_end` says that no more will follow.
    fn absorb(&mut self, depth: usize, input: &dyn ReadAt, is_end: bool) -> io::Result<()> {
        let mut at = 0;
        let size = input.size()?;
        loop {
            let Level { row, open } = &mut self.levels[depth];
            let rest = size - at;
            let ready =
                if is_end { rest.div_ceil(row.span) } else { rest.saturating_sub(1) / row.span };
            let hashes = if open.is_none() && ready > 0 {
                let count = ready.min(BATCH);
                let range = at..size.min(at.saturating_add(count * row.span));
                at = range.end;
                let hashes = row.hash(input, range, is_end && at == size)?;
                row.offset += count;
                hashes
            } else {
                let (mut state, filled) =
                    open.take().unwrap_or_else(|| (row.params.start(row.offset), 0));
                let count = rest.min(row.span - filled);
                for start in (0..count).step_by(STEP as usize) {
                    let bytes = nodes::read(input, at + start..at + count.min(start + STEP))?;
                    B::update([(&mut state, &bytes)]);
                }
                at += count;
                if at == size && !is_end {
                    *open = Some((state, filled + count));
                    return Ok(());
                }
                row.offset += 1;
                B::finish(state, at == size)
            };
            self.carry(depth + 1, hashes, at == size)?;
            if at == size {
                return Ok(());
            }
        }
    }

    /// Gives hashes to the level at `depth`, which may not exist yet.
    fn carry(&mut self, depth: usize, mut hashes: Vec<u8>, is_end: bool) -> io::Result<()> {
        if depth == self.levels.len() {
            self.top.append(&mut hashes);
            if self.levels[depth - 1].row.span == ALL {
                return Ok(());
            }
            let Shape { fanout, max_depth, inner_length, .. } = self.shape;
            let span = u64::from(fanout) * u64::from(inner_length);
            let fits_one_node = self.top.len() as u64 <= span;
            if fanout == 0 || depth + 1 == usize::from(max_depth) || (fits_one_node && is_end) {
                self.add_level(ALL);
            } else if fits_one_node {
                return Ok(());
            } else {
                self.add_level(span);
            }
            hashes = std::mem::take(&mut self.top);
        }
        self.absorb(depth, &hashes, is_end)
    }
}
