//! Gathers what the verifier accepts into pieces, so that the proofs are kept.

use crate::batch::Input;
use crate::subtree::Subtree;
use crate::walk::{Node, Unit, Walk};
use crate::{
    ClaimedLen, GroupSize, Hash, Layout, PARENT_LEN, Params, Parent, Piece, Ranges, VerifiedLen,
    Verifier, VerifyError,
};
use alloc::vec::Vec;
use bytes::Bytes;
use core::{mem, ops::Range};

/// A [`Verifier`] whose output is verified [`Piece`]s, which can be stored and
/// served onward.
///
/// The pieces have 16 KiB groups, whatever the input has. They hold whole groups
/// only: the chunks of a partly requested group are verified and dropped.
#[derive(Debug)]
pub struct Assembler {
    verifier: Verifier,
    gathered: Gathered,
}

impl Assembler {
    /// Expects the slice of `ranges`, through [`Assembler::feed`].
    pub fn slice(params: Params, hash: Hash, ranges: &Ranges) -> Self {
        Self::new(params, hash, Verifier::new(params, hash, ranges))
    }

    /// Expects, through [`Assembler::feed_apart`], the
    /// [`proof`](Layout::proof) and the [`cover`](Layout::cover) of `range`. The
    /// group size is the layout's.
    pub fn outboard(params: Params, hash: Hash, layout: &Layout, range: Range<u64>) -> Self {
        let ranges = Ranges::span(range.start, range.end.saturating_sub(range.start));
        Self::outboard_of(params, hash, layout, &ranges)
    }

    /// As [`Assembler::outboard`], for all of `ranges` at once.
    pub fn outboard_of(params: Params, hash: Hash, layout: &Layout, ranges: &Ranges) -> Self {
        let params = params.with_group(layout.group);
        let mut verifier = Verifier::with_unit(params, hash, ranges, Unit::Group);
        verifier.claim(layout.claimed_len());
        Self::new(params, hash, verifier)
    }

    fn new(params: Params, hash: Hash, verifier: Verifier) -> Self {
        let gathered = Gathered {
            params: params.with_group(GROUP),
            hash,
            len: 0,
            path: Vec::new(),
            in_proof: 0,
            start: 0,
            proof: Vec::new(),
            data: Vec::new(),
            fragment: Bytes::new(),
            shared: 0..0,
            whole: None,
            room: 0,
        };
        Self { verifier, gathered }
    }

    /// Takes the next fragment of a slice, and appends to `pieces` the groups that
    /// it completes, also when it goes on to fail. Bytes past the end of the slice
    /// are ignored.
    pub fn feed(&mut self, input: &[u8], pieces: &mut Vec<Piece>) -> Result<(), VerifyError> {
        self.run(&mut Input::combined(input), pieces)
    }

    /// As [`Assembler::feed`], for a proof and data that arrive apart. It advances
    /// both, until one that it needs more of is empty.
    pub fn feed_apart(
        &mut self,
        proof: &mut &[u8],
        data: &mut &[u8],
        pieces: &mut Vec<Piece>,
    ) -> Result<(), VerifyError> {
        let mut input = Input::apart(proof, data);
        let result = self.run(&mut input, pieces);
        *proof = &proof[proof.len() - input.tree.len()..];
        *data = &data[data.len() - input.data.map_or(0, <[u8]>::len)..];
        result
    }

    /// As [`Assembler::feed_apart`]. If `data` is large and has 16 KiB groups, the pieces
    /// share it, and only a group that is split between fragments is copied.
    pub fn feed_shared(
        &mut self,
        proof: &mut &[u8],
        data: &Bytes,
        pieces: &mut Vec<Piece>,
    ) -> Result<(), VerifyError> {
        if data.len() >= MIN_SHARED && self.verifier.group() == GROUP {
            self.gathered.fragment = data.clone();
        }
        let result = self.feed_apart(proof, &mut &data[..], pieces);
        self.gathered.fragment = Bytes::new();
        result
    }

    /// See [`Verifier::finish`].
    pub fn finish(&mut self) -> Result<(), VerifyError> {
        self.verifier.finish()
    }

    /// See [`Verifier::is_done`].
    pub fn is_done(&self) -> bool {
        self.verifier.is_done()
    }

    /// See [`Verifier::claimed_len`].
    pub fn claimed_len(&self) -> Option<ClaimedLen> {
        self.verifier.claimed_len()
    }

    /// See [`Verifier::verified_len`].
    pub fn verified_len(&self) -> Option<VerifiedLen> {
        self.verifier.verified_len()
    }

    fn run(&mut self, input: &mut Input<'_>, pieces: &mut Vec<Piece>) -> Result<(), VerifyError> {
        let gathered = &mut self.gathered;
        gathered.room = input.data.unwrap_or(input.tree).len() + GROUP.bytes() as usize;
        let result = self.verifier.feed_nodes(input, |node, bytes| {
            gathered.accept(node, bytes, pieces);
        });
        gathered.flush(pieces);
        result
    }
}

const GROUP: GroupSize = GroupSize::DEFAULT;
/// A smaller fragment may be a small part of a buffer, all of which its pieces would keep.
const MIN_SHARED: usize = 128 << 10;

/// The piece under construction.
#[derive(Debug)]
struct Gathered {
    params: Params,
    hash: Hash,
    len: u64,
    /// The ancestors of the current group, and how many of them `proof` has.
    path: Vec<Parent>,
    in_proof: usize,
    start: u64,
    proof: Vec<u8>,
    data: Vec<u8>,
    /// The current fragment if it may be shared, and the part of it that stands in for `data`.
    fragment: Bytes,
    shared: Range<usize>,
    /// How much of `data` is whole groups, if any is.
    whole: Option<usize>,
    /// The most data that the current fragment can bring.
    room: usize,
}

impl Gathered {
    fn accept(&mut self, node: &Node, bytes: &[u8], pieces: &mut Vec<Piece>) {
        if node.is_root() {
            self.len = node.len;
        }
        self.path.truncate(node.depth.into());
        self.in_proof = self.in_proof.min(self.path.len());
        match (node.is_parent, node.len > GROUP.bytes()) {
            (true, true) => self.path.push(bytes.as_chunks::<PARENT_LEN>().0[0]),
            (true, false) => {}
            (false, true) => self.split_large_group(node, bytes, pieces),
            (false, false) => self.append(node, bytes, pieces),
        }
    }

    /// Recomputes the parents that an input with larger groups leaves out.
    fn split_large_group(&mut self, leaf: &Node, bytes: &[u8], pieces: &mut Vec<Piece>) {
        let subtree = Subtree::hash(&self.params, leaf.start, bytes);
        for node in Walk::under(*leaf, GROUP) {
            let bytes = match node.is_parent {
                true => subtree.parent(&node),
                false => &bytes[(node.start - leaf.start) as usize..][..node.size()],
            };
            self.accept(&node, bytes, pieces);
        }
    }

    fn append(&mut self, leaf: &Node, bytes: &[u8], pieces: &mut Vec<Piece>) {
        let is_shared =
            leaf.len == GROUP.bytes() && self.fragment.as_ptr_range().contains(&bytes.as_ptr());
        let filled = if is_shared { self.shared.len() } else { self.data.len() };
        if leaf.start != self.start + filled as u64 {
            self.flush(pieces);
            self.data.clear();
            self.start = GROUP.floor(leaf.start);
            if leaf.start != self.start {
                return;
            }
        }
        if is_shared {
            let end = bytes.as_ptr_range().end.addr() - self.fragment.as_ptr().addr();
            self.shared = end - bytes.len() - self.shared.len()..end;
        } else {
            if self.data.capacity() - self.data.len() < bytes.len() {
                let room = if self.fragment.is_empty() { self.room } else { 0 };
                self.data.reserve_exact(room.max(bytes.len()));
            }
            self.data.extend_from_slice(bytes);
        }
        self.room = self.room.saturating_sub(bytes.len());
        if leaf.end() == self.len || leaf.end().is_multiple_of(GROUP.bytes()) {
            self.proof.extend_from_slice(self.path[self.in_proof..].as_flattened());
            self.in_proof = self.path.len();
            self.whole = Some(self.data.len() + self.shared.len());
        }
    }

    fn flush(&mut self, pieces: &mut Vec<Piece>) {
        let Some(whole) = self.whole.take() else { return };
        let data = if self.shared.is_empty() {
            let unfinished = self.data.split_off(whole);
            mem::replace(&mut self.data, unfinished).into()
        } else {
            self.fragment.slice(mem::take(&mut self.shared))
        };
        let range = self.start..self.start + whole as u64;
        self.start = range.end;
        self.in_proof = 0;
        pieces.push(Piece {
            params: self.params,
            len: self.len,
            range,
            proof: mem::take(&mut self.proof).into(),
            data,
            checked: Some(self.hash),
        });
    }
}
