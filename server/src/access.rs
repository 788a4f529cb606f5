//! Who may read and write.

use crate::Server;
use crate::problem::Refusal;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use baostream_encoding::Hash;
use baostream_protocol::{LinkError, Token};
use baostream_store::Uploads;
use std::{net::IpAddr, time::SystemTime};

impl Server {
    /// Checks that the sender may read: anything, or by a signed link `blob`.
    pub(crate) fn check_read(&self, request: &Parts, blob: Option<Hash>) -> Result<(), Refusal> {
        if self.for_player {
            self.check_host(request)?;
        }
        let Some(token) = &self.read_token else { return Ok(()) };
        if offers(request, token)
            || self.uploads.as_ref().is_some_and(|(_, token)| offers(request, token))
        {
            return Ok(());
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        match blob.map(|hash| token.check_link(request.uri.query().unwrap_or_default(), hash, now))
        {
            Some(Ok(())) => Ok(()),
            None | Some(Err(LinkError::Unsigned)) => {
                Err(unauthorized("reading needs a valid bearer token"))
            }
            Some(Err(error)) => Err(Refusal::new(StatusCode::FORBIDDEN, error)),
        }
    }

    /// Checks that the sender may see what the server holds and does.
    pub(crate) fn check_overview(&self, request: &Parts) -> Result<(), Refusal> {
        self.check_host(request)?;
        self.check_read(request, None)
    }

    /// Checks that the sender may write, and gives the place to write to.
    pub(crate) fn check_write(&self, request: &Parts) -> Result<&dyn Uploads, Refusal> {
        match &self.uploads {
            None => Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "writes are off; start the server with --write-token-file",
            )),
            Some((uploads, token)) if offers(request, token) => Ok(&**uploads),
            Some(_) => Err(unauthorized("writing needs the write token, as a bearer token")),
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

fn offers(request: &Parts, token: &Token) -> bool {
    let value = request.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    (value.and_then(|value| value.split_once(' '))).is_some_and(|(scheme, offered)| {
        scheme.eq_ignore_ascii_case("bearer") && token.matches(offered.trim().as_bytes())
    })
}

fn unauthorized(detail: &str) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, detail).with_header(header::WWW_AUTHENTICATE, "Bearer")
}
