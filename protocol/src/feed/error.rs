//! Why a feed is not believed, and why text is no name or key.

use super::{CertificateError, Date, FeedName, Signer};

/// Why a feed is not believed. It displays after "a feed that".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FeedError {
    /// It is no feed, for this reason.
    #[error("is malformed: {0}")]
    Malformed(String),
    /// It has this format, which a later release wrote.
    #[error("has format {0}, which is newer than this release reads")]
    NewerFormat(u64),
    /// It was changed after it was signed.
    #[error("does not match its signature")]
    Signature,
    /// This other key has signed it.
    #[error("is signed by another key, {0}")]
    OtherSigner(Signer),
    /// This other root has certified the key that has signed it.
    #[error("is signed with a certificate from another root, {0}")]
    OtherRoot(Signer),
    /// Its certificate is not for feeds.
    #[error("has a certificate that {0}")]
    Certificate(CertificateError),
    /// Its certificate ended at this time.
    #[error("has a certificate that expired at {}", Date(*.0))]
    CertificateExpired(u64),
    /// It was signed before this time, at which its certificate starts.
    #[error("has a certificate that is not valid before {}", Date(*.0))]
    CertificateEarly(u64),
    /// A certificate with a higher serial has been seen.
    #[error("{}, and is revoked by the certificate with the serial {newest}", signed_with(*serial))]
    Revoked {
        /// The serial of its own certificate, if it has one.
        serial: Option<u64>,
        /// The higher one.
        newest: u64,
    },
    /// It is dated more than a day ahead.
    #[error("is dated {} by its signer's clock, and this machine's says {}", Date(*time), Date(*now))]
    Ahead {
        /// When it says that it was signed.
        time: u64,
        /// The time here.
        now: u64,
    },
    /// It has this other name.
    #[error("has another name, {0}")]
    OtherName(FeedName),
    /// It expired so many seconds ago.
    #[error("expired {0} s ago by this machine's clock")]
    Expired(u64),
    /// A later one has been seen.
    #[error(
        "is older than one seen before (it has the sequence number {sequence}, and this machine has seen {newest})"
    )]
    Behind {
        /// Its sequence.
        sequence: u64,
        /// The later one's.
        newest: u64,
    },
    /// A later one has been seen from this other signer, whom the reader trusts too.
    #[error("is older than one seen before, which {0} has signed")]
    Superseded(Signer),
    /// Another feed has been signed with this sequence.
    #[error("differs from another feed with the sequence {0}, which is the signer's fault")]
    SignedTwice(u64),
    /// Its file does not start with these many bytes, which the follower has.
    #[error("names a file that does not start with the {0} bytes that are already here")]
    Rewritten(u64),
}

impl FeedError {
    /// Whether the host has made it up or mixed it up. The other errors are about what the
    /// signer really signed under this name.
    pub(crate) fn is_forgery(&self) -> bool {
        matches!(
            self,
            Self::Malformed(_)
                | Self::Signature
                | Self::OtherSigner(_)
                | Self::OtherRoot(_)
                | Self::Certificate(_)
                | Self::OtherName(_)
        )
    }

    /// Whether it was good once and has been replaced, so that a cache may still have it.
    pub fn is_stale(&self) -> bool {
        matches!(self, Self::Behind { .. } | Self::Revoked { .. } | Self::Superseded(_))
    }
}

fn signed_with(serial: Option<u64>) -> String {
    match serial {
        Some(serial) => format!("has a certificate with the serial {serial}"),
        None => "is signed by the root itself".into(),
    }
}

/// Why text is not a feed's name or a signer.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseFeedError {
    /// It is no name.
    #[error(
        "a feed's name has 1 to 100 letters, digits, dots, dashes and underscores, and starts with a letter or digit"
    )]
    Name,
    /// It is neither a public key nor a fingerprint.
    #[error("a signer is one public key (ssh-ed25519 AAAA…) or its fingerprint (SHA256:…)")]
    Signer,
    /// It is a private key.
    #[error("this is a private key; a signer is its public half, in the file that ends in .pub")]
    PrivateKey,
    /// It is a certificate.
    #[error("this is a certificate; a signer is the public key of the root that has issued it")]
    Certificate,
    /// It has more than one key on a line.
    #[error("two keys are on one line; put a line break before the second `ssh-ed25519`")]
    Joined,
    /// This line of several is wrong.
    #[error("line {0}: {1}")]
    Line(usize, Box<ParseFeedError>),
    /// It is a key of this other kind.
    #[error("this is a key of the kind {0}; make one for feeds with `ssh-keygen -t ed25519`")]
    KeyKind(String),
}
