//! The public keys that a reader trusts.

use crate::feed::ParseFeedError;
use ssh_key::{Algorithm, Fingerprint, HashAlg, PublicKey};
use std::{fmt, str::FromStr};

/// An OpenSSH Ed25519 key, known by its fingerprint.
///
/// It is read from the text of a `.pub` file, or from `SHA256:…` as `ssh-keygen -l` prints
/// that, which is also how it displays.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Signer([u8; 32]);

/// One or more keys, any of which may sign a feed or certify the key that does.
///
/// It is read from, and displays as, one [`Signer`] on each line. Empty lines, and those that start
/// with `#`, are passed over.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signers(Vec<Signer>);

impl Signer {
    /// The signer that has `key`.
    pub fn of(key: &PublicKey) -> Result<Self, ParseFeedError> {
        match (key.algorithm(), key.fingerprint(HashAlg::Sha256).sha256()) {
            (Algorithm::Ed25519, Some(digest)) => Ok(Self(digest)),
            (other, _) => Err(ParseFeedError::KeyKind(other.to_string())),
        }
    }

    /// The SHA-256 of the key.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl FromStr for Signer {
    type Err = ParseFeedError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.contains("PRIVATE KEY-----") {
            return Err(ParseFeedError::PrivateKey);
        }
        if text.lines().count() > 1 {
            return Err(ParseFeedError::Signer);
        }
        // `cat` joins two files so if the first has no line break at its end.
        if text.matches("ssh-ed25519 AAAA").count() > 1 {
            return Err(ParseFeedError::Joined);
        }
        // Other words come first in a line of `ssh-keygen -l`, or of an `allowed_signers` file.
        let starts = ["SHA256:", "ssh-", "ecdsa-", "sk-"];
        let is_other = |word: &&str| !starts.iter().any(|start| word.starts_with(start));
        match Vec::from_iter(text.split_whitespace().skip_while(is_other))[..] {
            [word, ..] if word.starts_with("SHA256:") => {
                let digest = word.parse().ok().and_then(Fingerprint::sha256);
                digest.map(Self).ok_or(ParseFeedError::Signer)
            }
            [kind, ..] if kind.ends_with("-cert-v01@openssh.com") => {
                Err(ParseFeedError::Certificate)
            }
            ["ssh-ed25519", key, ..] => {
                let key = PublicKey::from_openssh(&format!("ssh-ed25519 {key}"));
                Self::of(&key.map_err(|_| ParseFeedError::Signer)?)
            }
            [kind, _, ..] => Err(ParseFeedError::KeyKind(kind.escape_debug().to_string())),
            _ => Err(ParseFeedError::Signer),
        }
    }
}

impl Signers {
    /// These and the `others`.
    #[must_use]
    pub fn and(mut self, others: impl Into<Self>) -> Self {
        for signer in others.into().0 {
            if !self.contains(signer) {
                self.0.push(signer);
            }
        }
        self
    }

    /// Whether `signer` is one of them.
    pub fn contains(&self, signer: Signer) -> bool {
        self.0.contains(&signer)
    }

    /// The one that was given first.
    pub fn first(&self) -> Signer {
        self.0[0]
    }

    /// Each of them, once.
    pub fn iter(&self) -> impl Iterator<Item = Signer> + '_ {
        self.0.iter().copied()
    }
}

impl From<Signer> for Signers {
    fn from(signer: Signer) -> Self {
        Self(vec![signer])
    }
}

impl From<&Signer> for Signers {
    fn from(signer: &Signer) -> Self {
        Self::from(*signer)
    }
}

impl FromStr for Signers {
    type Err = ParseFeedError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut signers: Option<Self> = None;
        for (index, line) in text.lines().enumerate() {
            // Files that were joined may each have begun with a byte order mark.
            let line = line.trim_start_matches('\u{feff}').trim();
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            signers = match (line.parse::<Signer>(), signers) {
                (Ok(signer), Some(earlier)) => Some(earlier.and(signer)),
                (Ok(signer), None) => Some(signer.into()),
                (Err(error), Some(_)) => return Err(ParseFeedError::Line(index + 1, error.into())),
                (Err(error), None) => return Err(error),
            };
        }
        signers.ok_or(ParseFeedError::Signer)
    }
}

impl fmt::Display for Signers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.iter().map(|signer| signer.to_string())).join("\n"))
    }
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&Fingerprint::Sha256(self.0), f)
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
