//! Feeds: a signed statement of which hash is current, and the checks on it.
//!
//! A feed is one line of JSON with an armoured SSH signature after it. The signature holds its
//! key, so a feed can be checked against itself; whose key that is, is the reader's to check.
//! A [`Follower`] makes those checks, and chooses among the feeds of several mirrors.

mod ask;
mod follower;
mod name;
mod signer;
mod statement;

pub use ask::{Ask, Response, Status};
pub use follower::{Follower, Next, Now, Retry};
pub use name::{FeedName, Part, Run, RunKey};
pub use signer::Signer;
pub use statement::{Content, Statement};

use baostream_encoding::{ClaimedLen, Hash, Mode};
use ssh_key::{PublicKey, SshSig};
use std::sync::Arc;
use std::time::Duration;

/// The SSHSIG namespace, so that nothing else that a key signs can pass for a feed.
pub const NAMESPACE: &str = "baostream-feed";
/// The longest that a server holds a request for a newer feed.
pub const HOLD: Duration = Duration::from_secs(20);
/// The most bytes that one request adds to a growing file.
pub const MAX_APPEND: u64 = 4 << 20;
/// The header that says where they go.
pub const APPEND_OFFSET: &str = crate::upload::OFFSET;
/// How often a follower asks a host that does not hold requests.
pub const POLL: Duration = Duration::from_secs(1);

/// A feed whose signature is good. That says nothing yet of who has signed it: see
/// [`Feed::check`]. Clones share it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Feed(Arc<Signed>);

#[derive(Debug, PartialEq, Eq)]
struct Signed {
    statement: Statement,
    signer: Signer,
    digest: Hash,
    text: Box<[u8]>,
}

/// What a reader remembers of a feed, in order to refuse an older one later.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mark {
    /// Its sequence.
    pub sequence: u64,
    /// The hash of what was signed.
    pub digest: Hash,
}

impl Feed {
    /// The most bytes that a feed has.
    pub const MAX_LEN: usize = 16 << 10;

    /// Reads a feed, and checks its signature against the key that it names.
    pub fn parse(text: &[u8]) -> Result<Self, FeedError> {
        let malformed = |why: &str| FeedError::Malformed(why.into());
        if text.len() > Self::MAX_LEN {
            return Err(malformed("it has more than 16 KiB"));
        }
        if !text.starts_with(statement::START.as_bytes()) {
            return Err(malformed("it does not start as a feed does"));
        }
        let end = text.iter().position(|byte| *byte == b'\n');
        let (line, armour) = text.split_at(end.ok_or_else(|| malformed("it has no signature"))?);
        // Git may have changed the line ends on the way to a static host.
        let message = [line.strip_suffix(b"\r").unwrap_or(line), b"\n"].concat();
        let signature = SshSig::from_pem(armour.trim_ascii()).map_err(|_| FeedError::Signature)?;
        let key = PublicKey::from(signature.public_key().clone());
        key.verify(NAMESPACE, &message, &signature).map_err(|_| FeedError::Signature)?;
        Ok(Self(Arc::new(Signed {
            signer: Signer::of(&key).map_err(|_| FeedError::Signature)?,
            statement: Statement::parse(&message)?,
            digest: Mode::PLAIN.hasher().update(&message).finalize(),
            text: text.into(),
        })))
    }

    /// Fails unless it is the feed `name` of `signer`, and has not expired at the time `now`,
    /// in seconds since 1970.
    pub fn check(&self, signer: &Signer, name: &FeedName, now: u64) -> Result<(), FeedError> {
        self.check_origin(signer, name)?;
        self.check_expiry(now)
    }

    fn check_origin(&self, signer: &Signer, name: &FeedName) -> Result<(), FeedError> {
        if self.signer() != *signer {
            Err(FeedError::OtherSigner(self.signer()))
        } else if self.name() != name {
            Err(FeedError::OtherName(self.name().clone()))
        } else {
            Ok(())
        }
    }

    fn check_expiry(&self, now: u64) -> Result<(), FeedError> {
        match self.expires() {
            Some(expires) if now >= expires => Err(FeedError::Expired(now - expires)),
            _ => Ok(()),
        }
    }

    /// Fails unless it is the feed that `newest` marks, or a later one.
    pub fn check_order(&self, newest: Mark) -> Result<(), FeedError> {
        let sequence = self.sequence();
        if sequence < newest.sequence {
            Err(FeedError::Behind { sequence, newest: newest.sequence })
        } else if sequence == newest.sequence && self.mark() != newest {
            Err(FeedError::SignedTwice(sequence))
        } else {
            Ok(())
        }
    }

    /// The key that has signed it.
    pub fn signer(&self) -> Signer {
        self.0.signer
    }

    /// Its name.
    pub fn name(&self) -> &FeedName {
        &self.0.statement.name
    }

    /// A number that is higher in each later feed of this signer and name.
    pub fn sequence(&self) -> u64 {
        self.0.statement.sequence
    }

    /// When it was signed, in seconds since 1970.
    pub fn time(&self) -> u64 {
        self.0.statement.time
    }

    /// From when on it is no longer believed, in seconds since 1970.
    pub fn expires(&self) -> Option<u64> {
        self.0.statement.expires
    }

    /// The hash of the file as it then was, or of the directory.
    pub fn hash(&self) -> Hash {
        self.content().hash()
    }

    /// That blob's length.
    pub fn size(&self) -> ClaimedLen {
        self.content().size()
    }

    /// The signer's name for the file or folder. It may be no safe name for a file.
    pub fn file_name(&self) -> &str {
        &self.0.statement.file
    }

    /// Whether it names a directory.
    pub fn is_directory(&self) -> bool {
        matches!(self.content(), Content::Directory { .. })
    }

    /// Whether it names a file that still grows.
    pub fn is_growing(&self) -> bool {
        matches!(self.content(), Content::Growing(..))
    }

    /// Whether followers stop here: at a file that does not grow, or a live folder's last state.
    pub fn is_final(&self) -> bool {
        matches!(self.content(), Content::File(..) | Content::Directory { is_final: true, .. })
    }

    /// The feed as a host has it.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0.text
    }

    /// What it names.
    pub fn content(&self) -> &Content {
        &self.0.statement.content
    }

    /// What a reader remembers of it.
    pub fn mark(&self) -> Mark {
        Mark { sequence: self.sequence(), digest: self.0.digest }
    }

    /// The ETag that our server gives it, by which a follower knows that it holds requests.
    pub fn etag(&self) -> String {
        format!("\"{}\"", self.0.digest)
    }
}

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
    /// It has this other name.
    #[error("has another name, {0}")]
    OtherName(FeedName),
    /// It expired so many seconds ago.
    #[error("expired {0} s ago by this machine's clock")]
    Expired(u64),
    /// A later one has been seen.
    #[error("is older than one seen before: its sequence is {sequence}, not {newest}")]
    Behind {
        /// Its sequence.
        sequence: u64,
        /// The later one's.
        newest: u64,
    },
    /// Another feed has been signed with this sequence.
    #[error("differs from another with the sequence {0}, which is the signer's fault")]
    SignedTwice(u64),
    /// Its file does not start with these many bytes, which the follower has.
    #[error("names a file that does not start with the {0} bytes at hand")]
    Rewritten(u64),
}

impl FeedError {
    /// Whether the host has made it up or mixed it up. The other errors are about what the
    /// signer really signed under this name.
    pub(crate) fn is_forgery(&self) -> bool {
        matches!(
            self,
            Self::Malformed(_) | Self::Signature | Self::OtherSigner(_) | Self::OtherName(_)
        )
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
    /// It is a key of this other kind.
    #[error("this is a key of the kind {0}; make one for feeds with `ssh-keygen -t ed25519`")]
    KeyKind(String),
}
