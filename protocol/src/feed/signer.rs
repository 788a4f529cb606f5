//! The public key that a reader trusts.

use crate::feed::ParseFeedError;
use ssh_key::{Algorithm, Fingerprint, HashAlg, PublicKey};
use std::{fmt, str::FromStr};

/// An OpenSSH Ed25519 key, known by its fingerprint.
///
/// It is read from the text of a `.pub` file, or from `SHA256:…` as `ssh-keygen -l` prints
/// that, which is also how it displays.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Signer([u8; 32]);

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
        let words = Vec::from_iter(text.split_whitespace());
        match words[..] {
            _ if text.contains("PRIVATE KEY-----") => Err(ParseFeedError::PrivateKey),
            _ if text.lines().count() > 1 => Err(ParseFeedError::Signer),
            // The second is the whole line that `ssh-keygen -l` prints.
            [word, ..] | [_, word, ..] if word.starts_with("SHA256:") => {
                let digest = word.parse().ok().and_then(Fingerprint::sha256);
                digest.map(Self).ok_or(ParseFeedError::Signer)
            }
            [kind, key, ..] => match PublicKey::from_openssh(&format!("{kind} {key}")) {
                Ok(key) => Self::of(&key),
                Err(_) if kind == "ssh-rsa" || kind.starts_with("ecdsa-") => {
                    Err(ParseFeedError::KeyKind(kind.escape_debug().to_string()))
                }
                Err(_) => Err(ParseFeedError::Signer),
            },
            _ => Err(ParseFeedError::Signer),
        }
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
