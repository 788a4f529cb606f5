//! A run of groups with its proof: what stores, caches and mirrors hand around.

use crate::batch::Input;
use crate::walk::{Node, Unit};
use crate::{ClaimedLen, Hash, Layout, Params, Parent, Ranges, VerifiedLen, Verifier, VerifyError};
use bytes::Bytes;
use core::{fmt, ops::Range};

/// Whole, adjacent groups of a blob, with the parents that tie them to the hash.
///
/// Its data comes out only through [`Piece::verify`], or inside a slice. Clones
/// share their bytes.
#[derive(Clone)]
pub struct Piece {
    pub(crate) params: Params,
    pub(crate) len: u64,
    pub(crate) range: Range<u64>,
    pub(crate) proof: Bytes,
    pub(crate) data: Bytes,
    /// The hash that it is known to verify against.
    pub(crate) checked: Option<Hash>,
}

impl Piece {
    /// The piece for `range`, from stored bytes that are not trusted: `data` is
    /// [`layout.cover(range)`](Layout::cover) of the blob, and `proof` is the runs
    /// [`layout.proof(range)`](Layout::proof) of the outboard, joined. The group
    /// size is the layout's.
    pub fn new(
        params: Params,
        layout: &Layout,
        range: Range<u64>,
        proof: impl Into<Bytes>,
        data: impl Into<Bytes>,
    ) -> Self {
        Self {
            params: params.with_group(layout.group),
            len: layout.len,
            range: layout.cover(range),
            proof: proof.into(),
            data: data.into(),
            checked: None,
        }
    }

    /// The bytes of the blob that it holds.
    pub fn range(&self) -> Range<u64> {
        self.range.clone()
    }

    /// The claimed length and group size that its proof is laid out for.
    pub fn layout(&self) -> Layout {
        Layout::new(ClaimedLen(self.len), self.params.group)
    }

    /// Verifies it and returns its data. That costs nothing for a piece that an
    /// [`Assembler`](crate::Assembler) has verified against `hash`.
    pub fn verify(&self, hash: Hash) -> Result<Bytes, VerifyError> {
        let (data, result) = self.verify_prefix(hash);
        result.map(|()| data)
    }

    /// As [`Piece::verify`], for the bytes of the blob at `part`, which must lie within it.
    pub fn verify_part(&self, hash: Hash, part: Range<u64>) -> Result<Bytes, VerifyError> {
        Ok(self.verify(hash)?.slice_ref(self.bytes(part)?))
    }

    /// Verifies it, so that verifying it again costs nothing.
    pub fn into_verified(self, hash: Hash) -> Result<Self, VerifyError> {
        // Whatever follows the piece's range in `data` was not verified, and is left behind.
        self.verify(hash).map(|data| Self { checked: Some(hash), data, ..self })
    }

    /// As [`Piece::verify`], but also returns the groups that precede a fault.
    pub fn verify_prefix(&self, hash: Hash) -> (Bytes, Result<(), VerifyError>) {
        if self.checked == Some(hash) {
            return (self.data.clone(), Ok(()));
        }
        let ranges = Ranges::span(self.range.start, self.range.end - self.range.start);
        let mut verifier = Verifier::with_unit(self.params, hash, &ranges, Unit::Group);
        verifier.claim(ClaimedLen(self.len));
        let mut good = 0;
        let mut input = Input::apart(&self.proof, &self.data);
        let result = verifier.feed_input(&mut input, |_, bytes| good += bytes.len());
        (self.data.slice(..good), result.and_then(|()| verifier.finish()))
    }

    /// Verifies it as the blob's final piece, which proves the length.
    pub fn verify_len(&self, hash: Hash) -> Result<VerifiedLen, VerifyError> {
        self.verify(hash)?;
        match self.range.end {
            end if end == self.len => Ok(VerifiedLen(end)),
            offset => Err(VerifyError::Truncated { offset }),
        }
    }

    /// The runs of its proof, each with its offset in an outboard.
    ///
    /// Once the piece has verified, these offsets are right even if the claimed
    /// length is not: a group proves the path that leads to it.
    pub fn outboard_runs(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let mut rest = &self.proof[..];
        (self.layout().proof(self.range()).into_iter()).map_while(move |run| {
            Some((run.start, rest.split_off(..(run.end - run.start) as usize)?))
        })
    }

    /// The parents of its proof, in pre-order.
    pub(crate) fn parents(&self) -> impl Iterator<Item = (Node, &Parent)> {
        let nodes = self.layout().walk(self.range()).filter(|node| node.is_parent);
        nodes.zip(self.proof.as_chunks().0)
    }

    /// Its unverified bytes at `range` of the blob.
    pub(crate) fn bytes(&self, range: Range<u64>) -> Result<&[u8], VerifyError> {
        let index = |offset: u64| usize::try_from(offset.checked_sub(self.range.start)?).ok();
        let bytes = || self.data.get(index(range.start)?..index(range.end)?);
        bytes().ok_or(VerifyError::Truncated { offset: range.start })
    }
}

impl fmt::Debug for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Piece({:?} of {}, {})", self.range, self.len, self.params.group)
    }
}
