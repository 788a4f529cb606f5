//! What a Metalink says of a file besides its checksum.

use super::{Algorithm, Hasher};
use std::sync::Arc;

/// Smaller pieces are not worth keeping track of, and larger ones would be too much to lose with
/// each connection that breaks.
const PIECE_LENS: std::ops::RangeInclusive<u64> = 1 << 10..=64 << 20;

/// A file's size, and perhaps the digests of its pieces.
///
/// It is only a hint, which finds a damaged or outdated mirror early. A wrong one costs time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outline {
    size: u64,
    pieces: Option<Pieces>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Pieces {
    len: u64,
    algorithm: Algorithm,
    digests: Arc<[Vec<u8>]>,
}

impl Outline {
    /// That of a file of `size` bytes.
    pub fn new(size: u64) -> Self {
        Self { size, pieces: None }
    }

    /// Adds the `digests` of pieces of `len` bytes, by an `algorithm` such as `sha-1`. They are
    /// left out if that is unknown, or if they do not fit the size.
    #[must_use]
    pub fn with_pieces(mut self, algorithm: &str, len: u64, digests: Vec<Vec<u8>>) -> Self {
        let digest_len = digests.first().map_or(0, Vec::len);
        if let Some(algorithm) = Algorithm::named(algorithm, digest_len)
            && algorithm != Algorithm::Blake3
            && PIECE_LENS.contains(&len)
            && self.size.div_ceil(len) == digests.len() as u64
            && digests.iter().all(|digest| digest.len() == digest_len)
        {
            self.pieces = Some(Pieces { len, algorithm, digests: digests.into() });
        }
        self
    }

    /// The file's size.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The length of each piece but the last, if it has pieces.
    pub fn piece_len(&self) -> Option<u64> {
        Some(self.pieces.as_ref()?.len)
    }

    pub(crate) fn piece_hasher(&self) -> Option<Hasher> {
        let pieces = self.pieces.as_ref()?;
        pieces.algorithm.hasher(pieces.digests[0].len())
    }

    /// Whether `hasher` was given the piece that starts at `offset`.
    pub(crate) fn is_piece(&self, offset: u64, hasher: Hasher) -> bool {
        let Some(pieces) = &self.pieces else { return true };
        pieces.digests.get((offset / pieces.len) as usize) == Some(&hasher.finish())
    }
}
