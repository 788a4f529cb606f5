//! The size of a group: the run of chunks whose inner parents are left out.

use crate::CHUNK_LEN;
use core::{fmt, str::FromStr};

/// A power of two from 1 KiB to 1 MiB, written `1k` to `1m`.
///
/// Larger groups make a smaller tree, and a coarser unit of verification. The
/// hash is the same for all.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupSize(u8);

impl GroupSize {
    /// 1 KiB, which is Bao's format. The tree adds 6.25%.
    pub const BAO: Self = Self(0);
    /// 16 KiB, as used by stores, servers and iroh. The tree adds 0.4%.
    pub const DEFAULT: Self = Self(4);
    /// 1 MiB.
    pub const MAX: Self = Self(10);

    /// The size in bytes.
    pub const fn bytes(self) -> u64 {
        (CHUNK_LEN as u64) << self.0
    }

    /// The group size of so many bytes, if there is one.
    pub fn from_bytes(bytes: u64) -> Option<Self> {
        Self::all().find(|group| group.bytes() == bytes)
    }

    /// Every group size, smallest first.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..=Self::MAX.0).map(Self)
    }

    /// How many parents a subtree of `len` bytes stores.
    pub(crate) fn parents(self, len: u64) -> u64 {
        len.saturating_sub(1) / self.bytes()
    }

    /// The start of the group that holds `offset`.
    pub(crate) fn floor(self, offset: u64) -> u64 {
        offset & !(self.bytes() - 1)
    }
}

impl Default for GroupSize {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl fmt::Display for GroupSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::MAX => f.write_str("1m"),
            Self(log) => write!(f, "{}k", 1 << log),
        }
    }
}

impl fmt::Debug for GroupSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Reads `16k`, `16K`, `16KiB`, `1m` or a number of bytes.
impl FromStr for GroupSize {
    type Err = ParseGroupError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.bytes().take_while(u8::is_ascii_digit).count();
        let (number, unit) = text.split_at(digits);
        let unit: u64 = match unit.to_ascii_lowercase().as_str() {
            "" => 1,
            "k" | "kib" => 1 << 10,
            "m" | "mib" => 1 << 20,
            _ => return Err(ParseGroupError),
        };
        let number: u32 = number.parse().map_err(|_| ParseGroupError)?;
        Self::from_bytes(u64::from(number) * unit).ok_or(ParseGroupError)
    }
}

/// Text that names no group size.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("a group size is a power of two from 1k to 1m, such as 16k")]
#[non_exhaustive]
pub struct ParseGroupError;
