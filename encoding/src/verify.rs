//! The one verifier: a state machine that takes an encoding in any fragments and
//! releases only what it has checked.

use crate::batch::{Batch, Input, hash_node};
use crate::complete::Complete;
use crate::walk::{Node, Unit, Walk};
use crate::{
    ClaimedLen, Cv, GroupSize, HEADER_LEN, Hash, Mode, Params, Parent, Ranges, VerifiedLen,
    VerifyError,
};
use alloc::vec::Vec;
use core::{mem, ops::Range};

/// Verifies a slice or a combined encoding, without doing any IO.
///
/// Whatever can be verified is released at once. After a failure, every call
/// returns that failure.
///
/// ```
/// use baostream_encoding::{Params, Ranges, Verifier};
///
/// let (encoded, root) = Params::bao().encode(&[1; 5000]);
/// let mut verifier = Verifier::new(Params::bao(), root.hash(), &Ranges::all());
/// let mut blob = Vec::new();
/// for fragment in encoded.chunks(100) {
///     verifier.feed(fragment, |_offset, bytes| blob.extend_from_slice(bytes))?;
/// }
/// verifier.finish()?;
/// assert_eq!(blob, [1; 5000]);
/// # Ok::<(), baostream_encoding::VerifyError>(())
/// ```
#[derive(Debug, Clone)]
pub struct Verifier {
    params: Params,
    unit: Unit,
    /// The requested bytes not yet released, last first.
    wanted: Vec<Range<u64>>,
    expected: Expected,
    /// The claimed length and the walk that it implies, once it has arrived.
    claim: Option<(u64, Walk)>,
    /// The start of the length or node that the last fragment left unfinished.
    carry: Vec<u8>,
    verified_len: Option<VerifiedLen>,
    failure: Option<VerifyError>,
}

impl Verifier {
    /// Expects the slice of `ranges`. For [`Ranges::all`] that is the combined
    /// encoding.
    pub fn new(params: Params, hash: Hash, ranges: &Ranges) -> Self {
        Self::with_unit(params, hash, ranges, Unit::Chunk)
    }

    pub(crate) fn with_unit(params: Params, hash: Hash, ranges: &Ranges, unit: Unit) -> Self {
        Self {
            params,
            unit,
            wanted: ranges.iter().rev().collect(),
            expected: Expected::new(hash),
            claim: None,
            carry: Vec::new(),
            verified_len: None,
            failure: None,
        }
    }

    /// Takes the next fragment, and calls `release` with the offset and bytes of
    /// each verified part of the requested ranges, in order. Parts before a fault
    /// are still released.
    ///
    /// Returns how much of `input` was used: all of it, unless the slice ended.
    pub fn feed(
        &mut self,
        input: &[u8],
        release: impl FnMut(u64, &[u8]),
    ) -> Result<usize, VerifyError> {
        let mut rest = Input::combined(input);
        self.feed_input(&mut rest, release)?;
        Ok(input.len() - rest.tree.len())
    }

    /// Says that the input has ended, which is an error unless all was verified.
    pub fn finish(&mut self) -> Result<(), VerifyError> {
        if self.failure.is_none() && !self.is_done() {
            let wanted = self.claim.as_ref().and_then(|(_, walk)| walk.wanted());
            let offset = wanted.map_or(0, |run| run.start);
            self.failure = Some(VerifyError::Truncated { offset });
        }
        self.failure.map_or(Ok(()), Err)
    }

    /// Whether everything requested has been verified.
    pub fn is_done(&self) -> bool {
        self.failure.is_none() && self.claim.is_some() && self.upcoming().is_none()
    }

    /// The length that the input states, once its first eight bytes have arrived.
    pub fn claimed_len(&self) -> Option<ClaimedLen> {
        self.claim.as_ref().map(|(len, _)| ClaimedLen(*len))
    }

    /// The blob's length, once its final chunk has been verified.
    pub fn verified_len(&self) -> Option<VerifiedLen> {
        self.verified_len
    }

    pub(crate) fn group(&self) -> GroupSize {
        self.params.group
    }

    /// The node that the next bytes belong to.
    pub(crate) fn upcoming(&self) -> Option<Node> {
        self.claim.as_ref()?.1.peek()
    }

    /// How much of the length or the upcoming node has arrived.
    #[cfg(feature = "std")]
    pub(crate) fn carried(&self) -> usize {
        self.carry.len()
    }

    /// Starts the walk, from a length that arrived in the input or apart from it.
    pub(crate) fn claim(&mut self, len: ClaimedLen) {
        let ranges = self.wanted.iter().rev().cloned();
        let walk = Walk::new(len.0, ranges, self.params.group, self.unit);
        self.claim = Some((len.0, walk));
    }

    /// As `feed_nodes`, but releases only the requested bytes.
    pub(crate) fn feed_input(
        &mut self,
        input: &mut Input<'_>,
        mut release: impl FnMut(u64, &[u8]),
    ) -> Result<(), VerifyError> {
        self.read_header(input);
        let mut wanted = mem::take(&mut self.wanted);
        let result = self.feed_nodes(input, |node, bytes| {
            if !node.is_parent {
                release_wanted(&mut wanted, node, bytes, &mut release);
            }
        });
        self.wanted = wanted;
        result
    }

    /// Uses as much of `input` as it can, and hands on each node that verifies.
    pub(crate) fn feed_nodes(
        &mut self,
        input: &mut Input<'_>,
        mut accept: impl FnMut(&Node, &[u8]),
    ) -> Result<(), VerifyError> {
        self.read_header(input);
        let (None, Some((len, walk))) = (self.failure, &mut self.claim) else {
            return self.failure.map_or(Ok(()), Err);
        };
        let mut batch = Batch::new(&self.params, input);
        // Nodes are hashed in place. Only one that is split between fragments is copied.
        if let Some(node) = walk.peek().filter(|_| !self.carry.is_empty()) {
            if !top_up(&mut self.carry, input.stream(&node), node.size()) {
                return Ok(());
            }
            batch.push(node, &self.carry);
            walk.next();
        }
        let mut accept = |node: &Node, bytes: &[u8]| {
            // The final-chunk rule: nothing else proves the length.
            if !node.is_parent && node.end() == *len {
                self.verified_len = Some(VerifiedLen(*len));
            }
            accept(node, bytes);
        };
        loop {
            if batch.is_empty()
                && let Some(subtree) = Complete::upcoming(&self.params, walk, input)
                && subtree.matches(&self.params, *input, self.expected.cv(&subtree.top))
            {
                subtree.visit(input, |_, node, bytes| accept(node, bytes));
                walk.skip_subtree();
            } else if batch.fill(walk, input) {
                let checked = batch.drain(|node, bytes, cv| {
                    self.expected.check(node, bytes, cv).map(|()| accept(node, bytes))
                });
                checked.inspect_err(|failure| self.failure = Some(*failure))?;
            } else {
                break;
            }
        }
        self.carry.clear();
        if let Some(node) = walk.peek() {
            top_up(&mut self.carry, input.stream(&node), node.size());
        }
        Ok(())
    }

    fn read_header(&mut self, input: &mut Input<'_>) {
        if self.claim.is_none() && top_up(&mut self.carry, &mut input.tree, HEADER_LEN) {
            self.claim(ClaimedLen(u64::from_le_bytes(self.carry.as_chunks().0[0])));
            self.carry.clear();
        }
    }
}

/// The stack of expected CVs: the hash, then the verified parents on the way
/// down to the current node.
#[derive(Debug, Clone)]
pub(crate) struct Expected {
    hash: Hash,
    stack: Vec<Parent>,
}

impl Expected {
    pub fn new(hash: Hash) -> Self {
        let stack = Vec::new();
        Self { hash, stack }
    }

    /// The CV that `node` must have. Its ancestors have been checked.
    #[inline]
    pub fn cv(&self, node: &Node) -> &Cv {
        match usize::from(node.depth).checked_sub(1) {
            None => self.hash.as_bytes(),
            Some(above) => &self.stack[above].as_chunks().0[usize::from(node.side)],
        }
    }

    /// Checks one parent by itself, for callers that read no data.
    pub fn check_parent(
        &mut self,
        mode: &Mode,
        node: &Node,
        parent: &Parent,
    ) -> Result<(), VerifyError> {
        self.check(node, parent, &hash_node(mode, node, parent))
    }

    /// Checks `node`, whose `bytes` hash to `cv`.
    #[inline(always)]
    fn check(&mut self, node: &Node, bytes: &[u8], cv: &Cv) -> Result<(), VerifyError> {
        // The root may be a MAC, so it is compared in constant time. Every other
        // CV is one that the sender has sent.
        let matches = if node.is_root() { self.hash == *cv } else { self.cv(node) == cv };
        let offset = node.start;
        match (matches, node.is_parent) {
            (false, true) => return Err(VerifyError::Parent { offset }),
            (false, false) => return Err(VerifyError::Data { offset }),
            (true, true) => {
                self.stack.truncate(node.depth.into());
                self.stack.push(bytes.as_chunks().0[0]);
            }
            (true, false) => {}
        }
        Ok(())
    }
}

/// Moves bytes from `stream` to `carry` until that holds `size`; says if it does.
fn top_up(carry: &mut Vec<u8>, stream: &mut &[u8], size: usize) -> bool {
    let (head, rest) = stream.split_at(stream.len().min(size - carry.len()));
    carry.extend_from_slice(head);
    *stream = rest;
    carry.len() == size
}

/// Releases the parts of a verified leaf that were asked for.
#[inline]
fn release_wanted(
    wanted: &mut Vec<Range<u64>>,
    leaf: &Node,
    bytes: &[u8],
    release: &mut impl FnMut(u64, &[u8]),
) {
    while let Some(range) = wanted.last().filter(|range| range.start < leaf.end()) {
        let start = range.start.max(leaf.start);
        let end = range.end.min(leaf.end());
        release(start, &bytes[(start - leaf.start) as usize..(end - leaf.start) as usize]);
        if range.end > leaf.end() {
            break;
        }
        wanted.pop();
    }
}

impl Params {
    /// Verifies a combined encoding in memory, and returns the blob.
    pub fn decode(&self, hash: Hash, encoded: &[u8]) -> Result<Vec<u8>, VerifyError> {
        let mut blob = Vec::with_capacity(encoded.len());
        let mut verifier = Verifier::new(*self, hash, &Ranges::all());
        verifier.feed(encoded, |_, bytes| blob.extend_from_slice(bytes))?;
        verifier.finish().map(|()| blob)
    }
}
