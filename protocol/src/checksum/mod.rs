//! The other checksums that publishers give, of whole files and of their pieces.

mod algorithm;
mod outline;

pub(crate) use algorithm::{Algorithm, Hasher};
pub use outline::Outline;

use crate::Mirror;
use baostream_encoding::Hash;
use data_encoding::{BASE64, HEXLOWER_PERMISSIVE};
use std::str::FromStr;

/// A SHA-2 or BLAKE2b digest of a whole file.
///
/// It is written `sha256:HEX` as by Docker, `sha-256=HEX` as by aria2, `sha256=HEX` as by pip,
/// or `sha256-BASE64` as by npm; and so for `sha224`, `sha384`, `sha512` and `blake2b`. A
/// BLAKE2b digest may have any length from 16 to 64 bytes.
///
/// One from a list that does not name its algorithm is met by any that gives so many bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checksum {
    /// The likeliest comes first.
    algorithms: Vec<Algorithm>,
    digest: Vec<u8>,
}

/// Hashes a file that is given to it in order, with BLAKE3 and for a checksum.
#[derive(Debug)]
pub struct Check {
    blake3: blake3::Hasher,
    others: Vec<Hasher>,
    checksum: Option<Checksum>,
}

/// Why there is no checksum to go by.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseChecksumError {
    /// The text is not a checksum.
    #[error(
        "a checksum is sha256: and 64 hex digits, sha512: and 128, or the like for sha224, sha384 and blake2b; MD5 and SHA-1 can be forged, so they are not taken, and a BLAKE3 hash is given as the hash"
    )]
    Malformed,
    /// Two different ones were given.
    #[error("two checksums were given; give one")]
    Conflict,
}

impl Checksum {
    /// The SHA-256 digest `digest`.
    pub fn sha256(digest: [u8; 32]) -> Self {
        Self { algorithms: vec![Algorithm::Sha256], digest: digest.into() }
    }

    /// The one checksum that `given` and the fragments of `mirrors` name, if they name any.
    pub fn agreed(
        given: Option<Self>,
        mirrors: &[Mirror],
    ) -> Result<Option<Self>, ParseChecksumError> {
        let mut agreed = given;
        for text in mirrors.iter().filter_map(Mirror::checksum) {
            let stated: Self = text.parse()?;
            if agreed.is_some_and(|agreed| agreed.digest != stated.digest) {
                return Err(ParseChecksumError::Conflict);
            }
            agreed = Some(stated);
        }
        Ok(agreed)
    }

    /// Its algorithm for a message, such as `SHA-256` or `SHA-512 or BLAKE2b`.
    pub fn name(&self) -> String {
        Vec::from_iter(self.algorithms.iter().map(|algorithm| algorithm.name())).join(" or ")
    }

    /// Its digest, if that may be a BLAKE3 hash.
    pub fn possible_hash(&self) -> Option<Hash> {
        if self.algorithms.contains(&Algorithm::Blake3) {
            Hash::from_slice(&self.digest).ok()
        } else {
            None
        }
    }

    /// Its digest, if that is more likely a BLAKE3 hash than anything else.
    pub fn likely_hash(&self) -> Option<Hash> {
        if self.algorithms.first() == Some(&Algorithm::Blake3) {
            self.possible_hash()
        } else {
            None
        }
    }

    /// Its digest in hex.
    pub fn to_hex(&self) -> String {
        HEXLOWER_PERMISSIVE.encode(&self.digest)
    }

    pub(crate) fn blake3(hash: Hash) -> Self {
        Self { algorithms: vec![Algorithm::Blake3], digest: hash.as_bytes().into() }
    }

    /// Its digest, if that is a BLAKE3 hash and nothing else.
    pub(crate) fn certain_hash(&self) -> Option<Hash> {
        if self.algorithms.len() == 1 { self.possible_hash() } else { None }
    }

    /// Whether the two may be of one algorithm, and yet differ.
    pub(crate) fn contradicts(&self, other: &Self) -> bool {
        self.digest.len() == other.digest.len()
            && self.digest != other.digest
            && self.algorithms.iter().any(|algorithm| other.algorithms.contains(algorithm))
    }

    /// A checksum by any of `algorithms` that give a digest of this length, if one does.
    pub(crate) fn new(algorithms: &[Algorithm], digest: Vec<u8>) -> Option<Self> {
        let mut algorithms = algorithms.to_vec();
        algorithms.retain(|algorithm| algorithm.is_secure() && algorithm.gives(digest.len()));
        if algorithms.is_empty() { None } else { Some(Self { algorithms, digest }) }
    }
}

impl FromStr for Checksum {
    type Err = ParseChecksumError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let (name, digest) = match (text.split_once([':', '=']), text.split_once('-')) {
            // Base64 may end in `=` too, but not so early.
            (Some((name, hex)), _) if name.len() <= 12 => {
                (name, HEXLOWER_PERMISSIVE.decode(hex.trim().as_bytes()))
            }
            (_, Some((name, base64))) => (name, BASE64.decode(base64.as_bytes())),
            _ => return Err(ParseChecksumError::Malformed),
        };
        let digest = digest.map_err(|_| ParseChecksumError::Malformed)?;
        match Algorithm::named(name, digest.len()) {
            None | Some(Algorithm::Blake3) => Err(ParseChecksumError::Malformed),
            Some(algorithm) => Self::new(&[algorithm], digest).ok_or(ParseChecksumError::Malformed),
        }
    }
}

impl Check {
    /// With no checksum it only gives the hash.
    pub fn new(checksum: Option<&Checksum>) -> Self {
        let mut others = Vec::new();
        if let Some(Checksum { algorithms, digest }) = checksum {
            others.extend(algorithms.iter().filter_map(|it| it.hasher(digest.len())));
        }
        Self { blake3: blake3::Hasher::new(), others, checksum: checksum.cloned() }
    }

    /// Takes the next bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        self.blake3.update(bytes);
        for hasher in &mut self.others {
            hasher.update(bytes);
        }
    }

    /// The file's BLAKE3 hash, and whether it meets the checksum.
    pub fn finish(self) -> (Hash, bool) {
        let hash = self.blake3.finalize();
        let Some(checksum) = self.checksum else { return (hash, true) };
        let is_met = checksum.possible_hash() == Some(hash)
            || self.others.into_iter().any(|hasher| hasher.finish() == checksum.digest);
        (hash, is_met)
    }
}
