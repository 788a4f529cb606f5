//! The other checksums that publishers give.

use data_encoding::HEXLOWER_PERMISSIVE;
use sha2::{Digest, Sha256};
use std::io::{self, BufReader, Read};
use std::str::FromStr;

/// A SHA-256 or BLAKE2b digest of a whole file, written `sha256:HEX` or
/// `blake2b:HEX`. A BLAKE2b digest may have any length from 16 to 64 bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checksum {
    algorithm: Algorithm,
    digest: Vec<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Algorithm {
    Sha256,
    Blake2b,
}

impl Checksum {
    pub(crate) fn matches(&self, input: impl Read) -> io::Result<bool> {
        let mut input = BufReader::with_capacity(256 << 10, input);
        Ok(match self.algorithm {
            Algorithm::Sha256 => {
                let mut hasher = Sha256::new();
                io::copy(&mut input, &mut hasher)?;
                hasher.finalize()[..] == self.digest
            }
            Algorithm::Blake2b => {
                let mut hasher =
                    blake2b_simd::Params::new().hash_length(self.digest.len()).to_state();
                io::copy(&mut input, &mut hasher)?;
                hasher.finalize() == self.digest[..]
            }
        })
    }
}

impl FromStr for Checksum {
    type Err = ParseChecksumError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, hex) = text.trim().split_once(':').ok_or(ParseChecksumError)?;
        let digest =
            HEXLOWER_PERMISSIVE.decode(hex.trim().as_bytes()).map_err(|_| ParseChecksumError)?;
        let algorithm = match (name.to_ascii_lowercase().as_str(), digest.len()) {
            ("sha256" | "sha-256", 32) => Algorithm::Sha256,
            ("blake2b", 16..=64) => Algorithm::Blake2b,
            _ => return Err(ParseChecksumError),
        };
        Ok(Self { algorithm, digest })
    }
}

/// Text that is not a checksum.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a checksum is sha256: and 64 hex digits, or blake2b: and from 32 to 128")]
#[non_exhaustive]
pub struct ParseChecksumError;
