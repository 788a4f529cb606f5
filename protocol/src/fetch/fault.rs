//! What a mirror can do wrong, and how a whole fetch can fail.

/// Something that a mirror did wrong. It displays after the mirror's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The connection could not be made, or broke.
    #[error("failed: {0}")]
    Connection(String),
    /// It answered with this HTTP status.
    #[error("answered with HTTP status {0}{hint}", hint = status_hint(*.0))]
    Status(u16),
    /// It sent less than 16 KiB within the timeout.
    #[error("stalled")]
    Stalled,
    /// It was so slow that its work went to another mirror.
    #[error("was too slow")]
    Slow,
    /// It answered with a range that lacks the one asked for.
    #[error("answered with another range than was asked for")]
    OtherRange,
    /// It compressed its answer, though asked not to.
    #[error("compressed its answer, so that it cannot be verified")]
    Compressed,
    /// It has neither slices nor an outboard for the blob.
    #[error("has no proof for the blob")]
    NoProof,
    /// Its answer, complete as HTTP goes, ended before this offset of the blob.
    #[error("sent an answer that ends early, at offset {0}")]
    Short(u64),
    /// Its data is wrong at this offset.
    #[error("sent wrong data at offset {0}")]
    WrongData(u64),
    /// Its proof is wrong for this offset. At 0, the hash may be the wrong one.
    #[error("sent a proof that does not match the hash at offset {0}")]
    WrongProof(u64),
    /// It says that the blob has this many bytes, which is false.
    #[error("lied about the length, which is not {0} bytes")]
    WrongLength(u64),
    /// The whole file that it sent, without a proof, is wrong somewhere.
    #[error("sent a file that does not match the hash")]
    WrongFile,
    /// Its data and an outboard disagree at this offset. The length is not yet
    /// known, so either may be at fault.
    #[error(
        "has data and an outboard that together do not match the hash at offset {0} (the outboard may be stale)"
    )]
    Mismatch(u64),
}

impl Fault {
    /// Whether the mirror is proved to have sent wrong bytes.
    pub fn is_lie(&self) -> bool {
        matches!(
            self,
            Self::WrongData(_) | Self::WrongProof(_) | Self::WrongLength(_) | Self::WrongFile
        )
    }

    /// Whether bytes arrived that failed verification, whoever is to blame.
    pub fn failed_verification(&self) -> bool {
        self.is_lie() || matches!(self, Self::Short(_) | Self::Mismatch(_))
    }
}

fn status_hint(status: u16) -> &'static str {
    match status {
        401 | 403 => " (it needs a token, or the link has expired)",
        404 | 410 => " (it does not have the blob)",
        _ => "",
    }
}

/// Why a fetch could not go on.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The first wanted byte that could not be had.
    pub offset: u64,
    /// What stopped each mirror, in their order.
    pub faults: Vec<Fault>,
    /// The mirrors whose file may yet be right as a whole, though no part of it can be proved.
    pub unproven: Vec<usize>,
}

impl Failure {
    /// A failure at `offset`.
    pub fn new(offset: u64, faults: Vec<Fault>) -> Self {
        Self { offset, faults, unproven: Vec::new() }
    }

    /// Whether any mirror sent bytes that failed verification.
    pub fn failed_verification(&self) -> bool {
        self.faults.iter().any(Fault::failed_verification)
    }
}
