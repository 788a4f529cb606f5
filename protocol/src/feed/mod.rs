//! Feeds: a signed statement of which hash is current, and the checks on it.
//!
//! A feed is one line of JSON with an armoured SSH signature after it. The signature holds its
//! key, and any certificate for that, so a feed can be checked against itself; whose key that is,
//! is the reader's to check. A [`Follower`] makes those checks, and chooses among the feeds of
//! several mirrors.

mod ask;
mod certificate;
mod date;
mod error;
mod follower;
mod history;
mod mark;
mod name;
mod signer;
mod statement;

pub use ask::{Ask, Response, Status};
pub use certificate::{Certificate, CertificateError};
pub use date::Date;
pub use error::{FeedError, ParseFeedError};
pub use follower::{Follower, Next, Now, Retry};
pub use history::History;
pub use mark::Mark;
pub use name::{FeedFile, FeedName, Part, Run, RunKey};
pub use signer::{Signer, Signers};
pub use statement::{Content, Stage, Statement};

use baostream_encoding::{ClaimedLen, Hash, Mode};
use ssh_key::{PublicKey, SshSig};
use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

/// The SSHSIG namespace, so that nothing else that a key signs can pass for a feed. It is also the
/// principal that a certificate must have.
pub const NAMESPACE: &str = "baostream-feed";
/// The longest that a server holds a request for a newer feed.
pub const HOLD: Duration = Duration::from_secs(20);
/// The most bytes that one request adds to a growing file.
pub const MAX_APPEND: u64 = 4 << 20;
/// The header that says where they go.
pub const APPEND_OFFSET: &str = crate::upload::OFFSET;
/// The size of the pages that a run's files are cut into, where files cannot grow.
pub const PAGE: u64 = 256 << 10;
/// The header that says which feed a new one is to replace: its digest, or `none`. It is not
/// `If-Match`, which a caching proxy may judge for itself.
pub const REPLACES: &str = "baostream-replaces";
/// The header that asks a server to let another signer take a feed over.
pub const NEW_SIGNER: &str = "baostream-new-signer";
/// By how many seconds a signer's clock may be ahead of a reader's.
const MAX_LEAD: u64 = 24 * 60 * 60;
/// How often a follower asks a host that does not hold requests.
pub const POLL: Duration = Duration::from_secs(1);

/// A feed whose signature is good. That says nothing yet of who has signed it: see
/// [`Feed::check`]. Clones share it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Feed(Arc<Signed>);

#[derive(Debug, PartialEq, Eq)]
struct Signed {
    statement: Statement,
    key: Signer,
    certificate: Option<Certificate>,
    digest: Hash,
    text: Box<[u8]>,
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
        let (key, certificate) = check_signature(&message, &signature)?;
        let statement = Statement::parse(&message)?;
        // A signature does not cover its certificate. Without this a host could pass an old feed off
        // as new, under a later certificate for the same key.
        if statement.serial != certificate.as_ref().map(|certificate| certificate.serial) {
            return Err(malformed("it was not signed with the certificate that it carries"));
        }
        let digest = Mode::PLAIN.hasher().update(&message).finalize();
        Ok(Self(Arc::new(Signed { statement, key, certificate, digest, text: text.into() })))
    }

    /// Fails unless it is the feed `name` of one of `signers`, and is valid at the time `now`,
    /// in seconds since 1970.
    pub fn check(
        &self,
        signers: impl Into<Signers>,
        name: &FeedName,
        now: u64,
    ) -> Result<(), FeedError> {
        self.check_origin(&signers.into(), name)?;
        self.check_time(now)
    }

    /// Fails unless it is the feed `name` of one of `signers`.
    pub fn check_origin(&self, signers: &Signers, name: &FeedName) -> Result<(), FeedError> {
        if !signers.contains(self.signer()) {
            return Err(match self.certificate() {
                Some(certificate) => FeedError::OtherRoot(certificate.root),
                None => FeedError::OtherSigner(self.signer()),
            });
        }
        if self.name() != name {
            return Err(FeedError::OtherName(self.name().clone()));
        }
        Ok(())
    }

    /// Fails unless it and its certificate are valid at the time `now`.
    pub fn check_time(&self, now: u64) -> Result<(), FeedError> {
        let time = self.time();
        if time > now.saturating_add(MAX_LEAD) {
            return Err(FeedError::Ahead { time, now });
        }
        if let Some(certificate) = self.certificate() {
            // By the feed's own time, so that a reader whose clock is a little slow takes a new one.
            if time < certificate.starts {
                return Err(FeedError::CertificateEarly(certificate.starts));
            }
            if let Some(ends) = certificate.ends
                && now >= ends
            {
                return Err(FeedError::CertificateExpired(ends));
            }
        }
        match self.expires() {
            Some(expires) if now >= expires => Err(FeedError::Expired(now - expires)),
            _ => Ok(()),
        }
    }

    /// Fails unless it is the feed that `newest` marks, or a later one.
    pub fn check_order(&self, newest: Mark) -> Result<(), FeedError> {
        let mark = self.mark();
        let sequence = mark.sequence;
        match mark.order(&newest) {
            Ordering::Greater => Ok(()),
            Ordering::Equal if mark.digest == newest.digest => Ok(()),
            Ordering::Equal => Err(FeedError::SignedTwice(sequence)),
            Ordering::Less if mark.signer != newest.signer => {
                Err(FeedError::Superseded(newest.signer))
            }
            Ordering::Less => match newest.serial {
                Some(newest) if mark.serial != Some(newest) => {
                    Err(FeedError::Revoked { serial: mark.serial, newest })
                }
                _ => Err(FeedError::Behind { sequence, newest: newest.sequence }),
            },
        }
    }

    /// The key that its readers hold: the one that has signed it, or else the root that has
    /// certified that.
    pub fn signer(&self) -> Signer {
        self.certificate().map_or(self.0.key, |certificate| certificate.root)
    }

    /// The certificate of the key that has signed it, unless the signer has signed it itself.
    pub fn certificate(&self) -> Option<&Certificate> {
        self.0.certificate.as_ref()
    }

    /// The serial of that certificate.
    pub fn serial(&self) -> Option<u64> {
        self.0.statement.serial
    }

    /// When it or its certificate expires, whichever does first.
    pub fn valid_until(&self) -> Option<u64> {
        let ends = self.certificate().and_then(|certificate| certificate.ends);
        self.expires().into_iter().chain(ends).min()
    }

    /// All that it says.
    pub fn statement(&self) -> &Statement {
        &self.0.statement
    }

    /// Its name.
    pub fn name(&self) -> &FeedName {
        &self.0.statement.name
    }

    /// A number that is higher in each later feed of this signer, serial and name.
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
        matches!(self.content(), Content::File(..) | Content::Directory { stage: Stage::Final, .. })
    }

    /// Whether it is a passing state of a file or a folder that its publisher follows.
    pub fn is_live(&self) -> bool {
        self.content().is_live()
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
        Mark {
            signer: self.signer(),
            serial: self.serial(),
            sequence: self.sequence(),
            time: self.time(),
            digest: self.0.digest,
        }
    }

    /// The ETag that our server gives it, by which a follower knows that it holds requests.
    pub fn etag(&self) -> String {
        format!("\"{}\"", self.0.digest)
    }
}

/// The key that has signed `message`, with its certificate if the signature carries one.
fn check_signature(
    message: &[u8],
    signature: &SshSig,
) -> Result<(Signer, Option<Certificate>), FeedError> {
    let certificate = signature.public_key().certificate();
    let key = certificate.map_or(signature.public_key(), ssh_key::Certificate::public_key);
    // The library verifies only with a bare key.
    let bare = SshSig::new(
        key.clone(),
        signature.namespace(),
        signature.hash_alg(),
        signature.signature().clone(),
    );
    let key = PublicKey::from(key.clone());
    let certificate = certificate.map(Certificate::of).transpose();
    let certificate = certificate.map_err(FeedError::Certificate)?;
    bare.and_then(|bare| key.verify(NAMESPACE, message, &bare))
        .map_err(|_| FeedError::Signature)?;
    Ok((Signer::of(&key).map_err(|_| FeedError::Signature)?, certificate))
}
