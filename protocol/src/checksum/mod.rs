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
/// One that does not name its algorithm, as download pages show it, is met by any that gives so
/// many bytes.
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
    digests: Digests,
}

/// The same for the checksum alone, where the caller computes the BLAKE3 hash.
#[derive(Debug)]
pub struct Digests {
    hashers: Vec<Hasher>,
    checksum: Option<Checksum>,
}

/// Why there is no checksum to go by.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseChecksumError {
    /// The text is not a checksum.
    #[error(
        "a checksum is sha256: and 64 hex digits, sha512: and 128, or the like for sha224, sha384 and blake2b, with no file name; MD5 and SHA-1 can be forged, so they are not accepted"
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

    /// A BLAKE3 hash as a checksum.
    pub fn blake3(hash: Hash) -> Self {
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

    /// A checksum that names no algorithm, by any usual one that gives a digest of this length.
    /// `hint` is the one that its surroundings suggest.
    pub(crate) fn untagged(digest: Vec<u8>, hint: Option<Algorithm>) -> Option<Self> {
        use Algorithm::{Blake2b, Blake3, Sha224, Sha256, Sha384, Sha512};
        let algorithms: &[Algorithm] = match (hint, digest.len()) {
            (Some(Blake2b), _) => &[Blake2b],
            (Some(Blake3), 32) => &[Blake3],
            (Some(Sha256), 32) => &[Sha256, Blake3],
            (Some(Sha512), 64) => &[Sha512],
            (_, 64) => &[Sha512, Blake2b],
            _ => &[Blake3, Sha224, Sha256, Sha384],
        };
        Self::new(algorithms, digest)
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
        if let Ok(digest) = HEXLOWER_PERMISSIVE.decode(text.as_bytes()) {
            return Self::untagged(digest, Some(Algorithm::Sha256))
                .ok_or(ParseChecksumError::Malformed);
        }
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
        Self { blake3: blake3::Hasher::new(), digests: Digests::new(checksum) }
    }

    /// Takes the next bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        self.blake3.update(bytes);
        self.digests.update(bytes);
    }

    /// The file's BLAKE3 hash, and whether it meets the checksum.
    pub fn finish(self) -> (Hash, bool) {
        let hash = self.blake3.finalize();
        (hash, self.digests.finish(hash))
    }
}

impl Digests {
    /// With no checksum it does nothing, and any file meets it.
    pub fn new(checksum: Option<&Checksum>) -> Self {
        let mut hashers = Vec::new();
        if let Some(Checksum { algorithms, digest }) = checksum {
            hashers.extend(algorithms.iter().filter_map(|it| it.hasher(digest.len())));
        }
        Self { hashers, checksum: checksum.cloned() }
    }

    /// Goes on from a `state` that was [saved](Digests::save) for the same checksum.
    pub fn resume(checksum: Option<&Checksum>, mut state: &[u8]) -> Option<Self> {
        let mut digests = Self::new(checksum);
        digests.hashers.retain(|hasher| hasher.save().is_some());
        for hasher in &mut digests.hashers {
            let own = state.split_off(..hasher.save()?.len())?;
            *hasher = hasher.resume(own)?;
        }
        if state.is_empty() { Some(digests) } else { None }
    }

    /// Its state, for another process to go on from. BLAKE2b has none to give, so there is none if
    /// that is the likeliest algorithm, and otherwise the rest goes on without it.
    pub fn save(&self) -> Option<Vec<u8>> {
        if self.hashers.first().is_some_and(|likeliest| likeliest.save().is_none()) {
            return None;
        }
        Some(self.hashers.iter().filter_map(Hasher::save).flatten().collect())
    }

    /// Takes the next bytes.
    pub fn update(&mut self, bytes: &[u8]) {
        for hasher in &mut self.hashers {
            hasher.update(bytes);
        }
    }

    /// Whether the file, whose BLAKE3 hash is `hash`, meets the checksum.
    pub fn finish(self, hash: Hash) -> bool {
        let Some(checksum) = self.checksum else { return true };
        checksum.possible_hash() == Some(hash)
            || self.hashers.into_iter().any(|hasher| hasher.finish() == checksum.digest)
    }
}
