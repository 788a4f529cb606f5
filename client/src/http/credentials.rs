//! Who gets the user's credentials, and the rule that they do not cross a network in the clear.

use super::Client;
use crate::{Error, Fault, Remote};
use baostream_protocol::{DirectoryLink, Mirror, fetch};
use data_encoding::BASE64;
use percent_encoding::percent_decode_str;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Request};
use std::net::IpAddr;
use url::{Origin, Url};

/// A header is a credential if its name has one of these, as `X-Api-Key` and `Private-Token` do.
const SECRET_WORDS: [&str; 8] =
    ["auth", "cookie", "token", "key", "secret", "password", "session", "credential"];

impl Remote {
    /// Fails if a mirror would be sent credentials in the clear, without
    /// [`allow_http`](crate::ClientBuilder::allow_http). Such a request is never sent in any
    /// case; this tells of it before the first one to any mirror.
    pub fn check_credentials(&self) -> Result<(), Error> {
        let client = &self.mirrors.client;
        for mirror in self.mirrors.urls.iter().filter(|mirror| may_get_credentials(mirror)) {
            let request =
                client.request(Method::GET, mirror.url().clone(), &self.mirrors.trusted());
            if let Ok(request) = request.build()
                && let Err(Fault::Cleartext(origin)) = client.check_privacy(&request)
            {
                return Err(Error::Cleartext(origin));
            }
        }
        Ok(())
    }

    /// Whether any mirror is sent a token, a login, or what may be the signature of a link.
    pub(crate) fn has_credentials(&self) -> bool {
        let mirrors = self.mirrors.urls.iter().filter(|mirror| may_get_credentials(mirror));
        mirrors.map(Mirror::url).any(|url| {
            let headers = self.mirrors.client.credentials_for(url, &self.mirrors.trusted());
            let has_login = !url.username().is_empty() || url.password().is_some();
            let is_signed =
                url.query().is_some() || DirectoryLink::redact(url.path()) != url.path();
            has_login || is_signed || url.scheme() == "s3" || headers.keys().any(is_secret)
        })
    }
}

impl Client {
    /// The headers that were given for `url`. Those for no host in particular are for `trusted`.
    pub(super) fn credentials_for(&self, url: &Url, trusted: &Origin) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if let Some(login) = self.netrc_login(url, trusted) {
            headers.insert(header::AUTHORIZATION, login);
        }
        if url.origin() == *trusted {
            headers.extend(self.0.credentials.clone());
        }
        headers
    }

    fn netrc_login(&self, url: &Url, trusted: &Origin) -> Option<HeaderValue> {
        let leaves_tls =
            url.scheme() == "http" && matches!(trusted, Origin::Tuple(it, ..) if it == "https");
        if leaves_tls || url.password().is_some() {
            return None;
        }
        let user = Vec::from_iter(percent_decode_str(url.username()));
        let login = self.0.netrc.find(url, &user, url.origin() == *trusted)?;
        let user = if user.is_empty() { &login.user } else { &user };
        let encoded = BASE64.encode(&[user, &b":"[..], &login.password].concat());
        let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
        value.set_sensitive(true);
        Some(value)
    }

    /// The URL for a request to an `s3://` location.
    pub(super) async fn presign(&self, asked: &fetch::Request) -> Result<Url, Fault> {
        let Some(buckets) = &self.0.buckets else {
            return Err(Fault::Unsigned("this client has no keys for buckets".into()));
        };
        let signed = buckets.presign(&asked.url, asked.method == Method::HEAD).await;
        signed.map_err(|error| Fault::Unsigned(error.to_string()))
    }

    /// Whether a request for `url` never leaves this machine.
    pub(super) fn stays_here(&self, url: &Url) -> bool {
        let is_here = |proxy: String| Url::parse(&proxy).is_ok_and(|proxy| is_loopback(&proxy));
        is_loopback(url) && self.0.proxies.for_url(url).is_none_or(is_here)
    }

    /// Every request passes this. A login in its URL is in its headers by now.
    pub(super) fn check_privacy(&self, request: &Request) -> Result<(), Fault> {
        let url = request.url();
        if self.0.allows_http || url.scheme() == "https" || !request.headers().keys().any(is_secret)
        {
            return Ok(());
        }
        let origin = url.origin().ascii_serialization();
        if !is_loopback(url) {
            return Err(Fault::Cleartext(origin));
        }
        match self.0.proxies.for_url(url) {
            Some(proxy) if !Url::parse(&proxy).is_ok_and(|proxy| is_loopback(&proxy)) => {
                Err(Fault::Cleartext(format!("{origin} through the proxy {proxy}")))
            }
            _ => Ok(()),
        }
    }
}

fn may_get_credentials(mirror: &Mirror) -> bool {
    !mirror.is_local() && !mirror.is_anonymous()
}

fn is_secret(name: &HeaderName) -> bool {
    SECRET_WORDS.iter().any(|word| name.as_str().contains(word))
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        // A connection to 0.0.0.0 stays on this machine too.
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host.eq_ignore_ascii_case("localhost"),
    }
}
