//! An OpenSSH certificate, by which a root lets another key sign its feeds.

use super::{NAMESPACE, Signer};
use ssh_key::{HashAlg, PublicKey};

/// A certificate for feeds, whose signature is good. That says nothing yet of whose its root is,
/// or of whether it is valid now.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Certificate {
    /// The key that has signed it, which is the one that readers hold.
    pub root: Signer,
    /// The key that it lets sign.
    pub key: Signer,
    /// The name that the root has given that key. It may be any text.
    pub id: String,
    /// A reader who has seen it refuses all certificates with a lower serial.
    pub serial: u64,
    /// From when on it is valid, in seconds since 1970.
    pub starts: u64,
    /// From when on it no longer is, unless it is valid for ever.
    pub ends: Option<u64>,
}

/// Why a certificate is not for feeds. It displays after "a certificate that".
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CertificateError {
    /// It is a host's.
    #[error("is for a host, and not for signing")]
    Host,
    /// It lacks the principal.
    #[error("is for another purpose: it lacks the principal {NAMESPACE}")]
    Purpose,
    /// It has critical options.
    #[error("has critical options, which a reader cannot enforce")]
    Options,
    /// One of its keys is of another kind.
    #[error("has a key or a root that is not Ed25519")]
    KeyKind,
    /// It was changed after the root had signed it.
    #[error("does not match its root's signature")]
    Signature,
}

impl Certificate {
    /// Checks the signature and the purpose of `certificate`.
    pub fn of(certificate: &ssh_key::Certificate) -> Result<Self, CertificateError> {
        let signer = |key: &ssh_key::public::KeyData| {
            Signer::of(&PublicKey::from(key.clone())).map_err(|_| CertificateError::KeyKind)
        };
        let root = signer(certificate.signature_key())?;
        let key = signer(certificate.public_key())?;
        if !certificate.cert_type().is_user() {
            return Err(CertificateError::Host);
        }
        // To OpenSSH, no principal at all may mean any. Here the purpose must be spelled out.
        if !certificate.valid_principals().iter().any(|principal| principal == NAMESPACE) {
            return Err(CertificateError::Purpose);
        }
        if !certificate.critical_options().is_empty() {
            return Err(CertificateError::Options);
        }
        let starts = certificate.valid_after();
        let own_root = certificate.signature_key().fingerprint(HashAlg::Sha256);
        certificate.validate_at(starts, [&own_root]).map_err(|_| CertificateError::Signature)?;
        Ok(Self {
            root,
            key,
            id: certificate.key_id().to_owned(),
            serial: certificate.serial(),
            starts,
            ends: match certificate.valid_before() {
                u64::MAX => None,
                ends => Some(ends),
            },
        })
    }
}
