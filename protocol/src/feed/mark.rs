//! Which of two feeds is the later, and what is remembered of one in order to tell.

use super::Signer;
use baostream_encoding::Hash;
use std::cmp::Ordering;
use std::fmt;

/// What stands for the serial of a feed that has no certificate. It sorts before any number.
const NO_SERIAL: &str = "--------------------";

/// What a reader remembers of a feed, in order to refuse an older one later.
///
/// It displays without its signer, always at one length, and so that the texts of one signer's
/// marks sort as the marks do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    /// The key that signed it, or certified the key that did.
    pub signer: Signer,
    /// The serial of that certificate.
    pub serial: Option<u64>,
    /// Its sequence.
    pub sequence: u64,
    /// When it was signed, in seconds since 1970.
    pub time: u64,
    /// The hash of what was signed.
    pub digest: Hash,
}

impl Mark {
    /// Reads what a mark of `signer` has displayed. The first releases stored only a sequence and a
    /// digest, and that is read too.
    pub fn read(text: &str, signer: Signer) -> Option<Self> {
        let (serial, sequence, time, digest) = match Vec::from_iter(text.split_whitespace())[..] {
            ["serial", serial, "sequence", sequence, "time", time, digest] => {
                (serial, sequence, time, digest)
            }
            [sequence, digest] => (NO_SERIAL, sequence, "0", digest),
            _ => return None,
        };
        Some(Self {
            signer,
            serial: if serial == NO_SERIAL { None } else { Some(serial.parse().ok()?) },
            sequence: sequence.parse().ok()?,
            time: time.parse().ok()?,
            digest: Hash::from_hex(digest).ok()?,
        })
    }

    /// Whether its feed is earlier or later than the other's.
    ///
    /// Under one signer the serial counts first, so that no sequence outranks a new certificate.
    /// Two signers share no count, so there it is the time. Among marks of several signers this is
    /// therefore no total order.
    pub fn order(&self, other: &Self) -> Ordering {
        if self.signer == other.signer {
            (self.serial, self.sequence).cmp(&(other.serial, other.sequence))
        } else {
            (self.time, self.sequence).cmp(&(other.time, other.sequence))
        }
    }

    /// Whether its feed is later than the other's.
    pub fn is_after(&self, other: &Self) -> bool {
        self.order(other).is_gt()
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.serial {
            Some(serial) => write!(f, "serial {serial:020}")?,
            None => write!(f, "serial {NO_SERIAL}")?,
        }
        write!(f, " sequence {:020} time {:020} {}", self.sequence, self.time, self.digest)
    }
}
