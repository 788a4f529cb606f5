//! Which certificates a client accepts.

use crate::Error;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use std::sync::{Arc, OnceLock};

/// Whom to trust beside the system's authorities.
#[derive(Default)]
pub(crate) struct Trust {
    /// The content of PEM files.
    pub pems: Vec<Vec<u8>>,
    pub anyone: bool,
}

#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    given: Vec<CertificateDer<'static>>,
    /// Then the handshake's signature is not checked either. It would prove only that the peer has
    /// the key that it has just named, and rustls cannot read that from an X.509 v1 certificate.
    trusts_anyone: bool,
    /// Loaded at the first handshake, since plain HTTP must work on a machine that has no
    /// authorities.
    system: OnceLock<Result<rustls_platform_verifier::Verifier, rustls::Error>>,
}

pub(crate) fn config(trust: &Trust) -> Result<ClientConfig, Error> {
    let mut given = Vec::new();
    for pem in &trust.pems {
        let found: Option<Vec<_>> = CertificateDer::pem_slice_iter(pem).map(Result::ok).collect();
        let none = || Error::Options("the CA file has no PEM certificate".into());
        given.extend(found.filter(|found| !found.is_empty()).ok_or_else(none)?);
    }
    let provider = CryptoProvider::get_default().cloned();
    let provider = provider.unwrap_or_else(|| aws_lc_rs::default_provider().into());
    let builder =
        ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| Error::Options(error.to_string()))?;
    let verifier =
        Verifier { provider, given, trusts_anyone: trust.anyone, system: OnceLock::new() };
    let mut config = builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        // `openssl req -x509` marks a certificate as an authority's and gives it no host name,
        // so it could not pass as a server's. The handshake still proves that it has the key.
        if self.trusts_anyone || self.given.iter().any(|given| given == own) {
            return Ok(ServerCertVerified::assertion());
        }
        let system = self.system.get_or_init(|| {
            rustls_platform_verifier::Verifier::new_with_extra_roots(
                self.given.clone(),
                self.provider.clone(),
            )
        });
        system.as_ref().map_err(Clone::clone)?.verify_server_cert(own, chain, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.trusts_anyone {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls12_signature(
            message,
            own,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if self.trusts_anyone {
            return Ok(HandshakeSignatureValid::assertion());
        }
        verify_tls13_signature(
            message,
            own,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
