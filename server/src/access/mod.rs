//! Who may read and write.

mod scope;
pub(crate) mod tokens;

use self::tokens::Grant;
use crate::problem::Refusal;
use crate::{Role, Server};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use baostream_blob::Uploads;
use baostream_encoding::Hash;
use baostream_protocol::{LinkError, Token};
use std::{net::IpAddr, time::SystemTime};

/// Who has sent a request.
pub(crate) struct Sender {
    /// `None` for a token that was given alone, outside a list of named ones.
    pub name: Option<String>,
    pub role: Role,
}

impl Server {
    /// Whether reads need a token.
    pub(crate) fn is_private(&self) -> bool {
        self.has_readers() || self.would_expose_source()
    }

    pub(crate) fn has_readers(&self) -> bool {
        self.tokens.closes_reads()
    }

    /// Whether open reads would give anyone what only the source's credentials can read.
    pub(crate) fn would_expose_source(&self) -> bool {
        self.source_uses_credentials && !self.is_public && !self.for_player
    }

    /// Whose token a request offers, if anyone's.
    pub(crate) fn sender(&self, headers: &HeaderMap) -> Option<Sender> {
        let (scheme, offered) =
            headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let offered: Token =
            scheme.eq_ignore_ascii_case("bearer").then_some(offered)?.parse().ok()?;
        let tokens = self.tokens.grants();
        let Grant { name, role, .. } = tokens.by_token.get(&offered)?;
        Some(Sender { name: name.clone(), role: *role })
    }

    /// Checks that the sender may read. A link that is signed for `blob` is enough to read that
    /// blob.
    pub(crate) fn check_read(&self, request: &Parts, blob: Option<Hash>) -> Result<(), Refusal> {
        if self.for_player {
            self.check_host(request)?;
        }
        if !self.is_private() || self.sender(&request.headers).is_some() {
            return Ok(());
        }
        let query = request.uri.query().unwrap_or_default();
        let blob = blob.filter(|_| query.contains("signature"));
        match blob.map(|hash| self.check_link(|token, now| token.check_link(query, hash, now))) {
            Some(Ok(())) => Ok(()),
            None | Some(Err(LinkError::Unsigned)) => {
                Err(unauthorized("reading needs a valid bearer token"))
            }
            Some(Err(error)) => Err(Refusal::new(StatusCode::FORBIDDEN, error)),
        }
    }

    /// What `check` says of a link at this time, under the read token that has signed it.
    pub(crate) fn check_link<T>(
        &self,
        check: impl Fn(&Token, u64) -> Result<T, LinkError>,
    ) -> Result<T, LinkError> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let tokens = self.tokens.grants();
        let signers = tokens.all.iter().filter(|it| it.role == Role::Read);
        let mut results = signers.map(|signer| check(&signer.token, now));
        results.find(|it| !matches!(it, Err(LinkError::Invalid))).unwrap_or(Err(LinkError::Invalid))
    }

    /// Checks that the sender may see what the server holds and does.
    pub(crate) fn check_overview(&self, request: &Parts) -> Result<(), Refusal> {
        self.check_host(request)?;
        self.check_read(request, None)
    }

    /// Checks that the sender has `role`, and gives the place to write to, and the sender.
    pub(crate) fn check_role(
        &self,
        request: &Parts,
        role: Role,
    ) -> Result<(&dyn Uploads, Sender), Refusal> {
        let uploads = self.uploads.as_deref().ok_or_else(|| {
            let detail =
                "writes are off; start the server with a store, and --tokens or --write-token-file";
            Refusal::new(StatusCode::FORBIDDEN, detail)
        })?;
        match self.sender(&request.headers) {
            Some(sender) if sender.role >= role => Ok((uploads, sender)),
            Some(Sender { name: Some(name), .. }) => {
                let role = if role == Role::Admin { "admin" } else { "write or admin" };
                let detail = format!("this needs the role {role}, which the token of {name} lacks");
                Err(Refusal::new(StatusCode::FORBIDDEN, detail))
            }
            _ => Err(unauthorized("writing needs a write token, as a bearer token")),
        }
    }

    fn check_host(&self, request: &Parts) -> Result<(), Refusal> {
        let Some(names) = &self.hosts else { return Ok(()) };
        let is_allowed = |host: &str| {
            host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || names
                    .iter()
                    .map(String::as_str)
                    .chain(["localhost"])
                    .any(|name| name.eq_ignore_ascii_case(host))
        };
        match authority(request) {
            Some(authority) if is_allowed(authority.host()) => Ok(()),
            _ => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "this host name is not allowed here; use localhost, or start the server with --allow-host",
            )),
        }
    }
}

/// The host and port that a request was sent to, in either version of HTTP.
pub(crate) fn authority(request: &Parts) -> Option<Authority> {
    let from_header = || request.headers.get(header::HOST)?.as_bytes().try_into().ok();
    request.uri.authority().cloned().or_else(from_header)
}

fn unauthorized(detail: &str) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, detail).with_header(header::WWW_AUTHENTICATE, "Bearer")
}
