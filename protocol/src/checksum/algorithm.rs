//! The hash functions that checksums name.

use sha1::Sha1;
use sha2::digest::common::hazmat::SerializableState;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Algorithm {
    Blake3,
    Sha1,
    Sha224,
    Sha256,
    Sha384,
    Sha512,
    Blake2b,
}

#[derive(Debug, Clone)]
pub(crate) enum Hasher {
    Sha1(Sha1),
    Sha224(Sha224),
    Sha256(Sha256),
    Sha384(Sha384),
    Sha512(Sha512),
    Blake2b(blake2b_simd::State),
}

impl Algorithm {
    /// The one that `name` stands for in any spelling, if it gives digests of `len` bytes.
    pub fn named(name: &str, len: usize) -> Option<Self> {
        let name = name.trim().to_ascii_lowercase().replace(['-', '_'], "");
        let algorithm = match name.as_str() {
            "blake3" => Self::Blake3,
            "sha1" => Self::Sha1,
            // OpenSSL writes SHA2-256.
            "sha224" | "sha2224" => Self::Sha224,
            "sha256" | "sha2256" => Self::Sha256,
            "sha384" | "sha2384" => Self::Sha384,
            "sha512" | "sha2512" => Self::Sha512,
            "blake2b" => Self::Blake2b,
            _ if name == format!("blake2b{}", len * 8) => Self::Blake2b,
            _ => return None,
        };
        if algorithm.gives(len) { Some(algorithm) } else { None }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Blake3 => "BLAKE3",
            Self::Sha1 => "SHA-1",
            Self::Sha224 => "SHA-224",
            Self::Sha256 => "SHA-256",
            Self::Sha384 => "SHA-384",
            Self::Sha512 => "SHA-512",
            Self::Blake2b => "BLAKE2b",
        }
    }

    /// Whether its digest can have `len` bytes.
    pub fn gives(self, len: usize) -> bool {
        match self {
            Self::Sha1 => len == 20,
            Self::Sha224 => len == 28,
            Self::Blake3 | Self::Sha256 => len == 32,
            Self::Sha384 => len == 48,
            Self::Sha512 => len == 64,
            Self::Blake2b => (16..=64).contains(&len),
        }
    }

    pub fn is_secure(self) -> bool {
        self != Self::Sha1
    }

    /// For a digest of `len` bytes. BLAKE3 has none here, since every file is hashed with it anyway.
    pub fn hasher(self, len: usize) -> Option<Hasher> {
        Some(match self {
            Self::Blake3 => return None,
            Self::Sha1 => Hasher::Sha1(Sha1::new()),
            Self::Sha224 => Hasher::Sha224(Sha224::new()),
            Self::Sha256 => Hasher::Sha256(Sha256::new()),
            Self::Sha384 => Hasher::Sha384(Sha384::new()),
            Self::Sha512 => Hasher::Sha512(Sha512::new()),
            Self::Blake2b => {
                Hasher::Blake2b(blake2b_simd::Params::new().hash_length(len).to_state())
            }
        })
    }
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha1(state) => state.update(bytes),
            Self::Sha224(state) => state.update(bytes),
            Self::Sha256(state) => state.update(bytes),
            Self::Sha384(state) => state.update(bytes),
            Self::Sha512(state) => state.update(bytes),
            Self::Blake2b(state) => _ = state.update(bytes),
        }
    }

    pub fn save(&self) -> Option<Vec<u8>> {
        match self {
            Self::Sha224(state) => Some(state.serialize().to_vec()),
            Self::Sha256(state) => Some(state.serialize().to_vec()),
            Self::Sha384(state) => Some(state.serialize().to_vec()),
            Self::Sha512(state) => Some(state.serialize().to_vec()),
            Self::Sha1(_) | Self::Blake2b(_) => None,
        }
    }

    /// One of the same algorithm, in a state that was saved.
    pub fn resume(&self, saved: &[u8]) -> Option<Self> {
        fn read<T: SerializableState>(saved: &[u8]) -> Option<T> {
            T::deserialize(saved.try_into().ok()?).ok()
        }
        match self {
            Self::Sha224(_) => read(saved).map(Self::Sha224),
            Self::Sha256(_) => read(saved).map(Self::Sha256),
            Self::Sha384(_) => read(saved).map(Self::Sha384),
            Self::Sha512(_) => read(saved).map(Self::Sha512),
            Self::Sha1(_) | Self::Blake2b(_) => None,
        }
    }

    pub fn finish(self) -> Vec<u8> {
        match self {
            Self::Sha1(state) => state.finalize().to_vec(),
            Self::Sha224(state) => state.finalize().to_vec(),
            Self::Sha256(state) => state.finalize().to_vec(),
            Self::Sha384(state) => state.finalize().to_vec(),
            Self::Sha512(state) => state.finalize().to_vec(),
            Self::Blake2b(state) => state.finalize().as_bytes().to_vec(),
        }
    }
}
