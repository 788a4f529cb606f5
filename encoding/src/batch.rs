//! Gathers the nodes that have arrived, and hashes them together for the verifier.

use crate::complete::Complete;
use crate::mode::first_bytes;
use crate::subtree::level_above;
use crate::walk::{Node, Walk};
use crate::{CHUNK_LEN, Cv, Mode, Params, Parent, VerifyError, lanes};
use alloc::vec::Vec;

/// A batch ends at so many chunks: enough to fill the lanes at every level of
/// 16 KiB groups, and few enough to stay in the cache.
pub(crate) const CHUNKS: usize = 256;

/// Nodes in the order of their arrival. Parents share lanes with each other, and so
/// do the chunks of whole groups; the few other nodes are hashed one by one.
pub(crate) struct Batch<'a> {
    params: &'a Params,
    nodes: Vec<(Node, &'a [u8])>,
    parents: Vec<&'a Parent>,
    chunks: Vec<(&'a [u8; CHUNK_LEN], u64)>,
}

impl<'a> Batch<'a> {
    /// An empty batch, with room for what `input` may hold.
    pub fn new(params: &'a Params, input: &Input<'_>) -> Self {
        let chunks = CHUNKS.min(input.data.unwrap_or(input.tree).len() / CHUNK_LEN);
        let groups = chunks * CHUNK_LEN / params.group.bytes() as usize;
        // Each group brings one parent. The rest is for the path down to the first.
        let parents = if chunks == 0 { 0 } else { groups + 24 };
        Self {
            params,
            nodes: Vec::with_capacity(groups + parents),
            parents: Vec::with_capacity(parents),
            chunks: Vec::with_capacity(chunks),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Takes the nodes of `walk` that `input` has whole, up to the next [`Complete`] subtree.
    /// Says whether there are any.
    pub fn fill<'i: 'a>(&mut self, walk: &mut Walk, input: &mut Input<'i>) -> bool {
        while let Some(node) = walk.peek()
            && self.chunks.len() < CHUNKS
            && (self.is_empty() || Complete::upcoming(self.params, walk, input).is_none())
            && let Some(bytes) = input.stream(&node).split_off(..node.size())
        {
            self.push(node, bytes);
            walk.next();
        }
        !self.is_empty()
    }

    #[inline(always)]
    pub fn push(&mut self, node: Node, bytes: &'a [u8]) {
        self.nodes.push((node, bytes));
        match (self.is_in_lanes(&node), node.is_parent) {
            (true, true) => self.parents.push(&bytes.as_chunks().0[0]),
            (true, false) => {
                for chunk in bytes.as_chunks().0.iter().zip(node.start / CHUNK_LEN as u64..) {
                    self.chunks.push(chunk);
                }
            }
            (false, _) => {}
        }
    }

    /// Hashes the nodes, and hands each in turn to `check` with its bytes and CV.
    #[inline]
    pub fn drain(
        &mut self,
        mut check: impl FnMut(&Node, &[u8], &Cv) -> Result<(), VerifyError>,
    ) -> Result<(), VerifyError> {
        let group_cvs = group_cvs(self.params, &self.chunks);
        let mut parent_cvs = Vec::new();
        lanes::parent_cvs(self.params, &self.parents, &mut parent_cvs);
        let mut group_cvs = group_cvs.iter();
        let mut parent_cvs = parent_cvs.iter();
        for (node, bytes) in &self.nodes {
            let from_lanes = match (self.is_in_lanes(node), node.is_parent) {
                (true, true) => parent_cvs.next(),
                (true, false) => group_cvs.next(),
                (false, _) => None,
            };
            let cv = match from_lanes {
                Some(cv) => cv,
                None => &hash_node(&self.params.mode, node, bytes),
            };
            check(node, bytes, cv)?;
        }
        self.nodes.clear();
        self.parents.clear();
        self.chunks.clear();
        Ok(())
    }

    #[inline]
    fn is_in_lanes(&self, node: &Node) -> bool {
        !node.is_root() && (node.is_parent || node.len == self.params.group.bytes())
    }
}

/// The CVs of whole groups, from their chunks.
pub(crate) fn group_cvs(params: &Params, chunks: &[(&[u8; CHUNK_LEN], u64)]) -> Vec<Cv> {
    let mut cvs = Vec::new();
    lanes::chunk_cvs(params, chunks, &mut cvs);
    for _ in 0..(params.group.bytes() / CHUNK_LEN as u64).ilog2() {
        cvs = level_above(params, &cvs);
    }
    cvs
}

/// The CV of one node, or for the root the hash.
pub(crate) fn hash_node(mode: &Mode, node: &Node, bytes: &[u8]) -> Cv {
    match (node.is_root(), node.is_parent) {
        (true, true) => first_bytes(mode.parent_root(&bytes.as_chunks().0[0])),
        (true, false) => first_bytes(mode.data_root(bytes)),
        (false, true) => mode.parent_cv(&bytes.as_chunks().0[0]),
        (false, false) => mode.data_cv(node.start, bytes),
    }
}

/// Bytes to verify: one stream, or an outboard's parents and the data apart.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub tree: &'a [u8],
    pub data: Option<&'a [u8]>,
}

impl<'a> Input<'a> {
    pub fn combined(tree: &'a [u8]) -> Self {
        Self { tree, data: None }
    }

    pub fn apart(tree: &'a [u8], data: &'a [u8]) -> Self {
        let data = Some(data);
        Self { tree, data }
    }

    #[inline]
    pub fn stream(&mut self, node: &Node) -> &mut &'a [u8] {
        match &mut self.data {
            Some(data) if !node.is_parent => data,
            _ => &mut self.tree,
        }
    }
}
