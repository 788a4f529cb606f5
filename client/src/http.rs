//! HTTP as this client speaks it: who gets credentials, redirects, and the rate limit.

use crate::Error;
use baostream_protocol::Token;
use baostream_protocol::fetch::{Head, Policy, Request};
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Method, RequestBuilder, Response};
use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};
use tokio::time::Instant;
use url::{Origin, Url};

const MAX_REDIRECTS: usize = 10;

/// Connections and options, shared by its clones.
///
/// It obeys `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`.
#[derive(Debug, Clone)]
pub struct Client(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    http: reqwest::Client,
    credentials: HeaderMap,
    policy: Policy,
    stays_on_origin: bool,
    /// Bytes per second, and when the bytes so far will have been paid for.
    limit: Option<(NonZeroU64, Mutex<Instant>)>,
}

/// The options of a [`Client`].
#[derive(Default)]
#[must_use]
pub struct ClientBuilder {
    headers: Vec<(String, String)>,
    authorities: Vec<Vec<u8>>,
    policy: Policy,
    stays_on_origin: bool,
    limit: Option<NonZeroU64>,
}

impl ClientBuilder {
    /// Adds a header. It goes only to the origin of a remote's first mirror, and
    /// never follows a redirect elsewhere.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sends a bearer token, as [`ClientBuilder::header`] would.
    pub fn token(self, token: &Token) -> Self {
        self.header("authorization", format!("Bearer {}", token.expose()))
    }

    /// Trusts the certificates in a PEM file, beside the system's.
    pub fn trust(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.authorities.push(pem.into());
        self
    }

    /// Gives up a request that brings less than 16 KiB in this time. 30 s by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.policy.timeout = timeout;
        self
    }

    /// How often a mirror is tried again without progress in between. 5 by default.
    pub fn retries(mut self, retries: u32) -> Self {
        self.policy.retries = retries;
        self
    }

    /// Limits all its transfers together to so many bytes per second.
    pub fn limit_rate(mut self, bytes_per_second: NonZeroU64) -> Self {
        self.limit = Some(bytes_per_second);
        self
    }

    /// Refuses redirects to other origins, so that it contacts only the mirrors
    /// that it was given.
    pub fn stay_on_origin(mut self) -> Self {
        self.stays_on_origin = true;
        self
    }

    /// Makes the client.
    pub fn build(self) -> Result<Client, Error> {
        let mut credentials = HeaderMap::new();
        for (name, value) in &self.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) = header.ok_or_else(|| {
                Error::Options("a header has characters that HTTP forbids".into())
            })?;
            value.set_sensitive(true);
            credentials.append(name, value);
        }
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("baostream/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            // Over HTTP/2 one paused response would hold up the others on its connection.
            .http1_only()
            // Any crate in the program could otherwise switch decompression on.
            .no_gzip()
            .no_brotli()
            .no_zstd()
            .no_deflate();
        for pem in &self.authorities {
            let found = Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
            builder = builder.tls_certs_merge(
                found.ok_or_else(|| Error::Options("the CA file has no PEM certificate".into()))?,
            );
        }
        Ok(Client(Arc::new(Inner {
            http: builder.build().map_err(|error| Error::Options(describe(error)))?,
            credentials,
            policy: self.policy,
            stays_on_origin: self.stays_on_origin,
            limit: self.limit.map(|rate| (rate, Mutex::new(Instant::now()))),
        })))
    }
}

impl Client {
    /// A client with the default options.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Starts to set options.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    pub(crate) fn policy(&self) -> Policy {
        self.0.policy
    }

    /// A request, with the credentials if it goes to `trusted`.
    pub(crate) fn request(&self, method: Method, url: Url, trusted: &Origin) -> RequestBuilder {
        let credentials =
            if url.origin() == *trusted { self.0.credentials.clone() } else { HeaderMap::new() };
        self.0
            .http
            .request(method, url)
            .headers(credentials)
            .header(header::ACCEPT_ENCODING, "identity")
    }

    /// Follows redirects itself, to decide at each hop who gets the credentials.
    /// Where one led is not remembered, as a signed URL may soon expire.
    pub(crate) async fn fetch(
        &self,
        asked: Request,
        trusted: &Origin,
    ) -> Result<(Head, Response), String> {
        let (first, mut url) = (asked.url.origin(), asked.url.clone());
        let method = if asked.method == Method::HEAD { Method::HEAD } else { Method::GET };
        for hops in 0..=MAX_REDIRECTS {
            let mut request = self.request(method.clone(), url.clone(), trusted);
            if let Some(ranges) = asked.range_header() {
                request = request.header(header::RANGE, ranges);
            }
            if asked.fresh {
                request = request.header(header::CACHE_CONTROL, "no-cache");
            }
            let response = request.send().await.map_err(describe)?;
            let location = response
                .headers()
                .get(header::LOCATION)
                .filter(|_| response.status().is_redirection());
            let Some(location) = location else {
                return Ok((head(&response, (hops > 0).then_some(url)), response));
            };
            let next = url.join(&String::from_utf8_lossy(location.as_bytes()));
            url = next.map_err(|_| "it redirects to a malformed URL")?;
            if self.0.stays_on_origin && url.origin() != first {
                return Err("it redirects to another origin".into());
            }
        }
        Err("it redirects in a loop".into())
    }

    /// Counts `bytes` against the rate limit, and says until when to wait.
    pub(crate) fn pay(&self, bytes: usize) -> Option<Instant> {
        let (rate, paid_until) = self.0.limit.as_ref()?;
        let mut paid_until = paid_until.lock().unwrap_or_else(PoisonError::into_inner);
        // A little credit makes up for timers that fire late.
        let earliest = Instant::now().checked_sub(Duration::from_millis(50)).unwrap_or(*paid_until);
        *paid_until =
            earliest.max(*paid_until) + Duration::from_secs_f64(bytes as f64 / rate.get() as f64);
        Some(*paid_until)
    }
}

pub(crate) fn head(response: &Response, redirect: Option<Url>) -> Head {
    Head::new(response.status().as_u16(), redirect, |name| {
        let value = response.headers().get(name)?.to_str().ok()?;
        match httpdate::parse_http_date(value) {
            // The protocol has no calendar, so it takes `Retry-After` in seconds alone.
            Ok(date) => Some(
                date.duration_since(SystemTime::now())
                    .map_or(0, |wait| wait.as_secs() + 1)
                    .to_string(),
            ),
            Err(_) => Some(value.to_owned()),
        }
    })
}

/// The root cause of a failed request. It leaves out the URL, which may be signed.
pub(crate) fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes =
        std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    // rustls has no words for the fault of the certificates that `openssl req -x509` makes.
    match cause.contains("CaUsedAsEndEntity") {
        true => "its certificate is an authority's; make one with basicConstraints=CA:FALSE".into(),
        false => cause,
    }
}
