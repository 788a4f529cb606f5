//! Hashes adjacent nodes of one level, in SIMD lanes and on all cores.

use super::Shape;
use baostream_encoding::ReadAt;
use rayon::prelude::*;
use std::io;
use std::ops::Range;

/// The most of one node that is in memory at a time. A multiple of both block sizes.
pub const STEP: u64 = 64 << 10;

/// The `Params` of `blake2b_simd` or `blake2s_simd`, which have the same methods but no trait.
pub trait Blake2: Send + Sync + Sized {
    type State: Send;

    /// How many nodes the CPU hashes at once.
    fn lanes() -> u64;
    fn for_level(&self, shape: Shape, depth: u8, length: usize) -> Self;
    fn start(&self, offset: u64) -> Self::State;
    fn update<'a>(pairs: impl IntoIterator<Item = (&'a mut Self::State, &'a Vec<u8>)>)
    where
        Self::State: 'a;
    fn finish(state: Self::State, is_last: bool) -> Vec<u8>;
    /// Hashes whole nodes, each given as its offset, its bytes and whether it is the last.
    /// Unlike `finish`, this uses the lanes for final blocks too.
    fn hash_whole<'a>(&self, nodes: impl Iterator<Item = (u64, &'a [u8], bool)>) -> Vec<u8>;
}

macro_rules! implement {
    ($library:ident) => {
        impl Blake2 for $library::Params {
            type State = $library::State;

            fn lanes() -> u64 {
                $library::many::degree() as u64
            }

            fn for_level(&self, shape: Shape, depth: u8, length: usize) -> Self {
                let mut params = self.clone();
                params.fanout(shape.fanout).max_leaf_length(shape.leaf_size);
                params.max_depth(shape.max_depth).inner_hash_length(shape.inner_length.into());
                params.node_depth(depth).hash_length(length);
                params
            }

            fn start(&self, offset: u64) -> Self::State {
                self.clone().node_offset(offset).to_state()
            }

            fn update<'a>(pairs: impl IntoIterator<Item = (&'a mut Self::State, &'a Vec<u8>)>) {
                $library::many::update_many(pairs);
            }

            fn finish(mut state: Self::State, is_last: bool) -> Vec<u8> {
                state.set_last_node(is_last).finalize().as_bytes().to_vec()
            }

            fn hash_whole<'a>(
                &self,
                nodes: impl Iterator<Item = (u64, &'a [u8], bool)>,
            ) -> Vec<u8> {
                let mut params = self.clone();
                let mut hashes = Vec::new();
                let jobs = nodes.map(|(offset, bytes, is_last)| {
                    let params = params.node_offset(offset).last_node(is_last);
                    $library::many::HashManyJob::new(params, bytes)
                });
                let mut jobs: Vec<_> = jobs.collect();
                $library::many::hash_many(&mut jobs);
                for job in jobs {
                    hashes.extend(job.to_hash().as_bytes());
                }
                hashes
            }
        }
    };
}
implement!(blake2b_simd);
implement!(blake2s_simd);

/// The nodes of a level from `offset` on, each of `span` bytes.
pub struct Row<B> {
    pub params: B,
    pub span: u64,
    pub offset: u64,
}

impl<B: Blake2> Row<B> {
    /// The joined hashes of the nodes in `range`. With `is_end`, the last of them ends the level.
    pub fn hash(&self, input: &dyn ReadAt, range: Range<u64>, is_end: bool) -> io::Result<Vec<u8>> {
        let count = (range.end - range.start).div_ceil(self.span);
        let start_of =
            |node: u64| range.end.min(range.start.saturating_add(node.saturating_mul(self.span)));
        let is_last = |node: u64| is_end && node + 1 == count;

        // Small nodes come in one read. Large ones advance side by side, a step at a time.
        let hash_task = |nodes: Range<u64>| -> io::Result<Vec<u8>> {
            if self.span <= STEP {
                let bytes = read(input, start_of(nodes.start)..start_of(nodes.end))?;
                let nodes = nodes.zip(bytes.chunks(self.span as usize));
                let nodes = nodes.map(|(node, bytes)| (self.offset + node, bytes, is_last(node)));
                return Ok(self.params.hash_whole(nodes));
            }
            let mut states: Vec<_> =
                nodes.clone().map(|node| self.params.start(self.offset + node)).collect();
            for done in
                (0..start_of(nodes.start + 1) - start_of(nodes.start)).step_by(STEP as usize)
            {
                let steps = nodes.clone().map(|node| {
                    let from = start_of(node) + done;
                    let end = start_of(node + 1);
                    read(input, end.min(from)..end.min(from + STEP))
                });
                let steps = steps.collect::<io::Result<Vec<_>>>()?;
                B::update(states.iter_mut().zip(&steps));
            }
            Ok(nodes.zip(states).flat_map(|(node, it)| B::finish(it, is_last(node))).collect())
        };

        let per_task = B::lanes() * (STEP / 2 / self.span).clamp(1, 64);
        let tasks = (0..count.div_ceil(per_task)).into_par_iter();
        let hashes = tasks.map(|task| hash_task(task * per_task..count.min((task + 1) * per_task)));
        Ok(hashes.collect::<io::Result<Vec<_>>>()?.concat())
    }
}

pub fn read(input: &dyn ReadAt, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    input.read_exact_at(range.start, &mut bytes).map(|()| bytes)
}
