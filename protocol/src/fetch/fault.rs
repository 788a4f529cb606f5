//! What a mirror can do wrong, the one rule for trying it again, and how a fetch can fail.

use super::{GROUP, Head};
use crate::FeedError;
use std::num::NonZeroUsize;
use std::time::Duration;

/// When to give up on a request or a mirror.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Policy {
    /// A request that brings less than 16 KiB in this time has stalled. 30 s.
    pub timeout: Duration,
    /// How often to try a mirror again without progress in between. 5.
    pub retries: u32,
    /// The most connections to one host. With `None` that is 32 for a large blob, though readers
    /// that are waiting may take more, and 128 for small blobs.
    pub connections: Option<NonZeroUsize>,
    /// Whether a browser makes the requests. It caches unseen, opens few connections,
    /// and needs a host's leave to ask for several ranges at once.
    pub is_browser: bool,
    /// Whether many scattered reads are expected, for which more of an outboard is kept.
    pub is_random_access: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(30),
            retries: 5,
            connections: None,
            is_browser: false,
            is_random_access: false,
        }
    }
}

impl Policy {
    /// The rule for stalls: whether `count` more bytes after `received` start the timeout anew.
    pub fn is_progress(received: u64, count: u64) -> bool {
        received % GROUP + count >= GROUP
    }

    /// The rule for every request that fails, be it for ranges, a whole file or an upload:
    /// how long to wait before the next try, or `None` to give up. `failures` counts those
    /// since the last progress, this one included, and is 0 if this request made some.
    pub fn retry(&self, fault: &Fault, head: &Head, failures: u32) -> Option<Duration> {
        let doubled = if failures == 0 { 0 } else { 100 << failures.min(8) };
        let wait = Duration::from_millis(doubled).max(head.retry_after.unwrap_or_default());
        let is_bearable = failures <= self.retries && wait <= Duration::from_secs(600);
        (fault.is_transient(head) && is_bearable).then_some(wait)
    }
}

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
    #[error("answered with a different range than was asked for")]
    OtherRange,
    /// It compressed its answer, though asked not to.
    #[error("compressed its answer, so that it cannot be verified")]
    Compressed,
    /// It has neither slices nor an outboard for the blob.
    #[error("has no proof for the blob")]
    NoProof,
    /// It is a pin, and has done no wrong. No report names it.
    #[error("has only the proofs")]
    OnlyProofs,
    /// It is a local file that cannot be read, for this reason.
    #[error("cannot be read: {0}")]
    Unreadable(String),
    /// Its file did not stay the same while it was read without a proof.
    #[error("changed its file while the file was being read")]
    Unsteady,
    /// Its answer, complete as HTTP goes, ended before this offset of the blob.
    #[error("sent an answer that ends early, at offset {0}")]
    Short(u64),
    /// Its data is wrong at this offset.
    #[error("sent wrong data at offset {0}")]
    WrongData(u64),
    /// The piece that it sent for this offset differs from an [`Outline`](crate::Outline)'s, which
    /// is only a hint.
    #[error("sent a piece at offset {0} that does not match the Metalink")]
    WrongPiece(u64),
    /// Its proof is wrong for this offset. At 0, the hash may be the wrong one.
    #[error("sent a proof that does not match the hash at offset {0}")]
    WrongProof(u64),
    /// It says that the blob has this many bytes, which is false.
    #[error("gave a wrong length for the file ({0} bytes)")]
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
    /// The file that it sent, without a proof, went on past this many bytes, which is all
    /// that the blob has, that was allowed, or that there was room for.
    #[error("sent a file of more than {0} bytes, which is too large")]
    TooLarge(u64),
    /// What it sent for the file is a web page.
    #[error("sent a web page in place of the file")]
    Page,
    /// What it sent for the file is Git LFS's pointer to that.
    #[error("sent a Git LFS pointer in place of the file")]
    LfsPointer,
    /// Its feed is not to be believed.
    #[error("sent a feed that {0}")]
    Feed(FeedError),
    /// It has less of a growing file than a checkpoint names.
    #[error("does not yet have all the bytes that the feed names")]
    Behind,
    /// A request to this origin was not sent, since others could have read its credentials.
    #[error("was not asked, since credentials would go to {0} unencrypted")]
    Cleartext(String),
    /// A list of hashes was not asked of this origin, since others could have changed it.
    #[error("was not asked, since others could change the answer of {0}")]
    Unauthenticated(String),
    /// A request to an `s3://` location was not sent, for this reason.
    #[error("was not asked: {0}")]
    Unsigned(String),
    /// The client is offline, and its cache lacks the bytes.
    #[error("was not contacted, since offline mode is on, and the cache does not have this data")]
    Offline,
}

impl Fault {
    /// Whether the mirror is proved to have sent wrong bytes.
    pub fn is_lie(&self) -> bool {
        matches!(
            self,
            Self::WrongData(_)
                | Self::WrongProof(_)
                | Self::WrongLength(_)
                | Self::WrongFile
                | Self::Page
                | Self::LfsPointer
        ) || matches!(self, Self::Feed(error) if error.is_forgery())
    }

    /// Whether bytes arrived that failed verification, whoever is to blame.
    pub fn failed_verification(&self) -> bool {
        self.is_lie()
            || matches!(
                self,
                Self::Short(_) | Self::Mismatch(_) | Self::WrongPiece(_) | Self::Feed(_)
            )
    }

    /// Whether the same request may well succeed later. A signed URL that a redirect led
    /// to can expire, and the next redirect gives a new one.
    pub fn is_transient(&self, head: &Head) -> bool {
        match self {
            Self::Status(501 | 505 | 507) => false,
            Self::Status(408 | 425 | 429 | 500..) => true,
            Self::Status(400 | 401 | 403 | 410) => head.redirect.is_some(),
            Self::Connection(_) | Self::Stalled | Self::OtherRange | Self::Short(_) => true,
            Self::Behind => true,
            _ => false,
        }
    }
}

fn status_hint(status: u16) -> &'static str {
    match status {
        401 | 403 => " (access was refused)",
        404 | 410 => " (it has nothing at that URL)",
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
