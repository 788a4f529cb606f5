//! Random access to an encoding at rest: pieces, verified ranges and diffs.

use super::ProofCache;
use super::buffer::Buffer;
use crate::walk::Unit;
use crate::{
    ClaimedLen, Diff, DiffStep, HEADER_LEN, Hash, Layout, PARENT_LEN, Params, Piece, Ranges,
    ReadAt, Side, Tree, Verifier, VerifyError,
};
use bytes::Bytes;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;

/// The most data that one piece holds, unless a group is larger.
const PIECE_LEN: u64 = 256 * 1024;
/// The most verified data that waits for the output.
const DECODE_AHEAD: u64 = 4 << 20;

/// A combined encoding, or data with its outboard, in files or in memory.
///
/// ```
/// use baostream_encoding::{Decoder, Encoding, GroupSize, Params, Ranges};
/// use std::io::Read;
///
/// let blob = vec![3; 1 << 20];
/// let (outboard, root) = Params::default().outboard(&blob);
/// let ranges: Ranges = [0..10, 500_000..500_020].into_iter().collect();
///
/// // A Bao slice, cut from an outboard with 16 KiB groups.
/// let mut slice = Vec::new();
/// Encoding::outboard(Params::default(), &blob, &outboard)?.slice(&ranges, GroupSize::BAO, &mut slice)?;
///
/// let mut bytes = Vec::new();
/// Decoder::slice(Params::bao(), root.hash(), &ranges, &slice[..]).read_to_end(&mut bytes)?;
/// assert_eq!(bytes, [3; 30]);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Encoding<D, T = D> {
    pub(super) params: Params,
    pub(super) layout: Layout,
    tree: T,
    /// `None` if the data is in `tree`.
    pub(super) data: Option<D>,
    pub(super) cache: Option<ProofCache>,
}

impl<T: ReadAt> Encoding<T> {
    /// A combined encoding with the group size of `params`.
    pub fn combined(params: Params, encoded: T) -> io::Result<Self> {
        let mut header = [0; HEADER_LEN];
        read(&encoded, 0, &mut header, 0)?;
        let layout = Layout::new(ClaimedLen(u64::from_le_bytes(header)), params.group);
        Ok(Self { params, layout, tree: encoded, data: None, cache: None })
    }
}

impl<D: ReadAt, T: ReadAt> Encoding<D, T> {
    /// Data with an outboard of any group size, or iroh's `.obao4`. The layout is
    /// [inferred](Layout::infer), so the group size of `params` is not used.
    pub fn outboard(params: Params, data: D, outboard: T) -> io::Result<Self> {
        let size = outboard.size()?;
        let head = &mut [0; HEADER_LEN][..size.min(HEADER_LEN as u64) as usize];
        outboard.read_exact_at(0, head)?;
        let layout = Layout::infer(size, head, data.size()?)?;
        Ok(Self::with_layout(params, layout, data, outboard))
    }

    /// Data with an outboard whose layout is known.
    pub fn with_layout(params: Params, layout: Layout, data: D, outboard: T) -> Self {
        Self { params, layout, tree: outboard, data: Some(data), cache: None }
    }

    /// Takes from `cache` what many proofs share, which makes small random reads quicker.
    #[must_use]
    pub fn with_cache(self, cache: Option<ProofCache>) -> Self {
        Self { cache, ..self }
    }

    /// The claimed length and the group size.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// Reads a piece that starts with the group of `range.start`, and holds as
    /// much of `range` as fits in 256 KiB or one group. It is not yet verified.
    pub fn piece(&self, range: Range<u64>) -> io::Result<Piece> {
        let range = self.piece_range(range);
        let mut bytes = Buffer::new((range.end - range.start) as usize);
        let mut proof = Vec::new();
        if let Some(data) = &self.data {
            proof = self.proof(range.clone())?;
            read(data, range.start, bytes.as_mut(), range.start)?;
        } else {
            self.read_combined(range.clone(), &mut proof, bytes.as_mut())?;
        }
        Ok(Piece::new(self.params, &self.layout, range, proof, bytes))
    }

    /// The groups of the piece for `range`.
    pub(super) fn piece_range(&self, range: Range<u64>) -> Range<u64> {
        let start = self.layout.cover(range.clone()).start;
        self.layout.cover(start..range.end.min(start.saturating_add(PIECE_LEN)))
    }

    /// Reads the proof of the groups at `range` from the outboard.
    pub(super) fn proof(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let runs = self.layout.proof(range.clone());
        let size: u64 = runs.iter().map(|run| run.end - run.start).sum();
        let mut proof = Vec::with_capacity(size as usize);
        let mut unread = &runs[..];
        // The last run has the parents that start in `range`. Those never come from the cache, so
        // that reading all of a blob checks every byte of its outboard.
        if let Some(cache) = self.cache
            && let [ancestors @ .., _] = unread
        {
            let cached = cache.read(&self.tree, self.layout.size(), ancestors, &mut proof);
            match cached {
                Ok(()) => unread = &unread[ancestors.len()..],
                // An outboard that is cut short may have these runs, though not their whole pages.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => proof.clear(),
                Err(error) => return Err(error),
            }
        }
        for run in unread {
            let filled = proof.len();
            proof.resize(filled + (run.end - run.start) as usize, 0);
            read(&self.tree, run.start, &mut proof[filled..], range.start)?;
        }
        Ok(proof)
    }

    /// Verifies `range` of the blob, cut to its end, and writes it to `output`. That takes at
    /// least [one group](Layout::cover), and goes on [all cores](Params::with_threads).
    /// The groups before a fault are still written.
    pub fn decode(&self, hash: Hash, range: Range<u64>, mut output: impl Write) -> io::Result<()> {
        let mut write = |start: u64, (bytes, verdict): (Bytes, Result<(), VerifyError>)| {
            let index = |offset: u64| offset.saturating_sub(start).min(bytes.len() as u64) as usize;
            output.write_all(&bytes[index(range.start)..index(range.end.max(range.start))])?;
            io::Result::Ok(verdict?)
        };
        let cover = self.layout.cover(range.clone());
        let group = self.layout.group.bytes();
        let len = PIECE_LEN.max(group);
        let work = |index, scratch: &mut Vec<u8>| {
            let start = cover.start + index * len;
            let part = start..start + len.min(cover.end - start);
            (part.clone(), self.verified(hash, part, scratch))
        };
        let count = (cover.end - cover.start).div_ceil(len).max(1);
        self.params.in_order(count, DECODE_AHEAD / len, work, |(part, result)| match result {
            Ok(verified) => write(part.start, verified),
            Err(error) if part.is_empty() => Err(error),
            // A file that is cut short may still have some of this piece's groups.
            Err(_) => part.step_by(group as usize).try_for_each(|start| {
                let group = self.layout.cover(start..start);
                write(start, self.verified(hash, group, &mut Vec::new())?)
            }),
        })
    }

    /// The groups of a piece's `range` up to any fault, and that fault.
    fn verified(
        &self,
        hash: Hash,
        range: Range<u64>,
        scratch: &mut Vec<u8>,
    ) -> io::Result<(Bytes, Result<(), VerifyError>)> {
        if self.data.is_some() {
            return Ok(self.piece(range)?.verify_prefix(hash));
        }
        // The verifier parts the data from the parents as it goes, which a piece would do first.
        self.read_nodes(range.clone(), scratch)?;
        let ranges = Ranges::span(range.start, range.end - range.start);
        let mut verifier = Verifier::with_unit(self.params, hash, &ranges, Unit::Group);
        verifier.claim(self.layout.claimed_len());
        let mut data = Vec::with_capacity((range.end - range.start) as usize);
        let result = verifier.feed(scratch, |_, bytes| data.extend_from_slice(bytes));
        Ok((data.into(), result.and_then(|_| verifier.finish())))
    }

    /// Verifies the final group, which makes the tree fit for a [`Diff`].
    pub fn tree(&self, hash: Hash) -> io::Result<Tree> {
        Ok(Tree::new(hash, self.layout, &self.piece(u64::MAX..u64::MAX)?)?)
    }

    /// The whole groups in which this blob and another differ. It reads the final
    /// group of each, and the parents at which they disagree.
    pub fn diff(
        &self,
        hash: Hash,
        other: &Encoding<impl ReadAt, impl ReadAt>,
        other_hash: Hash,
    ) -> io::Result<Ranges> {
        let mut diff = Diff::new(self.tree(hash)?, other.tree(other_hash)?);
        let mut ranges = Ranges::new();
        while let Some(step) = diff.step() {
            match step {
                DiffStep::Differs(range) => ranges.insert(range),
                DiffStep::Read { side, offset, under } => {
                    let parent = match side {
                        Side::A => self.parent(offset, under.start)?,
                        Side::B => other.parent(offset, under.start)?,
                    };
                    diff.supply(side, &parent)?;
                }
            }
        }
        Ok(ranges)
    }

    /// The parent at `offset` of the outboard, whose subtree starts at `start`.
    pub(super) fn parent(&self, offset: u64, start: u64) -> io::Result<[u8; PARENT_LEN]> {
        let offset = offset.saturating_add(if self.data.is_none() { start } else { 0 });
        let mut parent = [0; PARENT_LEN];
        read(&self.tree, offset, &mut parent, start).map(|()| parent)
    }

    /// Replaces `nodes` with those for `range` of a combined encoding. Ancestors that start
    /// before `range` are scattered; the rest is one run.
    fn read_nodes(&self, range: Range<u64>, nodes: &mut Vec<u8>) -> io::Result<()> {
        let runs = self.layout.proof(range.clone()).into_iter().chain([range.clone()]);
        nodes.resize(runs.map(|run| (run.end - run.start) as usize).sum(), 0);
        for (node, at) in self.layout.walk(range.clone()).zip((0..).step_by(PARENT_LEN)) {
            let offset = self.layout.combined_offset(&node);
            if node.start == range.start {
                return read(&self.tree, offset, &mut nodes[at..], range.start);
            }
            read(&self.tree, offset, &mut nodes[at..][..PARENT_LEN], range.start)?;
        }
        Ok(())
    }

    fn read_combined(
        &self,
        range: Range<u64>,
        proof: &mut Vec<u8>,
        data: &mut [u8],
    ) -> io::Result<()> {
        let mut nodes = Vec::new();
        self.read_nodes(range.clone(), &mut nodes)?;
        let mut rest = &nodes[..];
        for node in self.layout.walk(range.clone()) {
            let bytes;
            (bytes, rest) = rest.split_at(node.size());
            if node.is_parent {
                proof.extend_from_slice(bytes);
            } else {
                data[(node.start - range.start) as usize..][..bytes.len()].copy_from_slice(bytes);
            }
        }
        Ok(())
    }
}

/// Reads bytes that the blob needs at `needed_at`, which an early end then names.
pub(super) fn read(
    source: &impl ReadAt,
    offset: u64,
    buffer: &mut [u8],
    needed_at: u64,
) -> io::Result<()> {
    source.read_exact_at(offset, buffer).map_err(|error| name_early_end(error, needed_at))
}

pub(super) fn name_early_end(error: io::Error, needed_at: u64) -> io::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => VerifyError::Truncated { offset: needed_at }.into(),
        _ => error,
    }
}
