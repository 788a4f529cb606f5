//! BLAKE3's three modes, and hashing one node at a time in any of them.

use crate::{Cv, Parent};
use blake3::hazmat::{self, HasherExt};
use blake3::{Hasher, OutputReader};
use core::fmt;

/// Which BLAKE3 function a tree computes. The tree's shape is the same in each.
///
/// In the keyed modes the root is a MAC: only a holder of the key can make an
/// encoding that verifies. Outboards and slices show CVs, which reveal where
/// two blobs under one key are equal, but not the root.
#[derive(Clone, Copy, Default)]
pub struct Mode(Kind);

#[derive(Clone, Copy, Default)]
enum Kind {
    #[default]
    Plain,
    Keyed([u8; 32]),
    DeriveKey(hazmat::ContextKey),
}

impl Mode {
    /// The ordinary hash, as `b3sum` prints it.
    pub const PLAIN: Self = Self(Kind::Plain);

    /// `blake3::keyed_hash` under `key`.
    pub const fn keyed(key: &[u8; 32]) -> Self {
        Self(Kind::Keyed(*key))
    }

    /// `blake3::derive_key` for `context`, the blob being the key material.
    pub fn derive_key(context: &str) -> Self {
        Self(Kind::DeriveKey(hazmat::hash_derive_key_context(context)))
    }

    /// A streaming hasher in this mode.
    pub fn hasher(&self) -> Hasher {
        match &self.0 {
            Kind::Plain => Hasher::new(),
            Kind::Keyed(key) => Hasher::new_keyed(key),
            Kind::DeriveKey(key) => Hasher::new_from_context_key(key),
        }
    }

    /// The key, where it replaces the IV, and the flags of every compression.
    pub(crate) fn key_and_flags(&self) -> (Option<&[u8; 32]>, u32) {
        match &self.0 {
            Kind::Plain => (None, 0),
            Kind::Keyed(key) => (Some(key), 1 << 4),
            Kind::DeriveKey(key) => (Some(key), 1 << 6),
        }
    }

    /// The CV of the non-empty subtree whose bytes are `data`, at `start`.
    pub(crate) fn data_cv(&self, start: u64, data: &[u8]) -> Cv {
        let mut hasher = self.hasher();
        hasher.set_input_offset(start).update(data);
        hasher.finalize_non_root()
    }

    pub(crate) fn data_root(&self, data: &[u8]) -> OutputReader {
        self.hasher().update(data).finalize_xof()
    }

    pub(crate) fn parent_cv(&self, parent: &Parent) -> Cv {
        let children = parent.as_chunks().0;
        hazmat::merge_subtrees_non_root(&children[0], &children[1], self.hazmat())
    }

    pub(crate) fn parent_root(&self, parent: &Parent) -> OutputReader {
        let children = parent.as_chunks().0;
        hazmat::merge_subtrees_root_xof(&children[0], &children[1], self.hazmat())
    }

    fn hazmat(&self) -> hazmat::Mode<'_> {
        match &self.0 {
            Kind::Plain => hazmat::Mode::Hash,
            Kind::Keyed(key) => hazmat::Mode::KeyedHash(key),
            Kind::DeriveKey(key) => hazmat::Mode::DeriveKeyMaterial(key),
        }
    }
}

/// The first 32 bytes of a root's output.
pub(crate) fn first_bytes(mut output: OutputReader) -> Cv {
    let mut bytes = Cv::default();
    output.fill(&mut bytes);
    bytes
}

/// Never shows the key.
impl fmt::Debug for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Kind::Plain => "Plain",
            Kind::Keyed(_) => "Keyed",
            Kind::DeriveKey(_) => "DeriveKey",
        })
    }
}
