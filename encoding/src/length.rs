//! A blob's length, before and after its final chunk has been verified.

/// The length that an encoding states. Whoever wrote the encoding chose it, so
/// it may steer a progress bar but no size, end of file or allocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ClaimedLen(pub(crate) u64);

impl ClaimedLen {
    /// A claim of `len` bytes.
    pub const fn new(len: u64) -> Self {
        Self(len)
    }

    /// The number claimed.
    pub const fn unverified(self) -> u64 {
        self.0
    }
}

/// A length that was proved by verifying the final chunk, or by hashing the
/// whole blob.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct VerifiedLen(pub(crate) u64);

impl VerifiedLen {
    /// A length that the caller verified earlier and has kept where only it can
    /// write, such as in a store's catalogue. Never pass a peer's claim.
    pub const fn from_record(len: u64) -> Self {
        Self(len)
    }

    /// The length in bytes.
    pub const fn get(self) -> u64 {
        self.0
    }
}

impl From<VerifiedLen> for ClaimedLen {
    fn from(len: VerifiedLen) -> Self {
        Self(len.0)
    }
}
