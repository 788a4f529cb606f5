//! HTTP as this client speaks it: who gets credentials, redirects, proxies and the rate limit.

mod credentials;
pub(crate) mod local;
mod netrc;
pub(crate) mod options;
mod proxies;
pub(crate) mod quota;
#[cfg(feature = "tls")]
mod tls;

use baostream_protocol::fetch::{Fault, Head, Policy, Reply, Request};
use reqwest::header::{self, HeaderMap};
use reqwest::{Method, RequestBuilder, Response};
use std::error::Error;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};
use std::{fmt, io, num::NonZeroU64};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;
use url::{Origin, Url};

/// As many as curl follows.
const MAX_REDIRECTS: usize = 50;

/// Connections, cookies and options, shared by its clones.
///
/// It obeys `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy`, or else those in upper case.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub http: reqwest::Client,
    pub credentials: HeaderMap,
    pub netrc: netrc::Netrc,
    pub proxies: proxies::Proxies,
    pub allows_http: bool,
    pub checks_certificates: bool,
    pub buckets: Option<Arc<dyn crate::Presign>>,
    pub policy: Policy,
    /// If the policy limits the connections to a host.
    pub quota: Option<quota::Quota>,
    pub stays_on_origin: bool,
    pub uses_packs: bool,
    pub is_offline: bool,
    /// Whoever has bytes that are yet to reach a cache holds a token of this.
    pub saving: TaskTracker,
    /// Bytes per second, and when the bytes so far will have been paid for.
    pub limit: Option<(NonZeroU64, Mutex<Instant>)>,
}

impl Client {
    /// Waits until the caches have all that has been read so far. Readers do not wait for that, so
    /// call it before the program ends.
    pub async fn saved(&self) {
        self.0.saving.wait().await;
    }

    pub(crate) fn policy(&self) -> Policy {
        self.0.policy
    }

    /// A request, with the credentials that were given for where it goes. Those given for
    /// no host in particular are for `trusted`.
    pub(crate) fn request(&self, method: Method, url: Url, trusted: &Origin) -> RequestBuilder {
        let credentials = self.credentials_for(&url, trusted);
        self.anonymous_request(method, url).headers(credentials)
    }

    fn anonymous_request(&self, method: Method, url: Url) -> RequestBuilder {
        self.0.http.request(method, url).header(header::ACCEPT_ENCODING, "identity")
    }

    /// Sends a request, unless that would expose credentials.
    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Response, Fault> {
        self.check_online()?;
        let request = request.build().map_err(|error| Fault::Connection(describe(error)))?;
        if request.url().scheme() == "s3" {
            return Err(Fault::Unsigned(
                "a bucket can be read only at an s3:// URL that you gave, and only as a static host".into(),
            ));
        }
        self.check_privacy(&request)?;
        self.execute(request).await.map_err(Fault::Connection)
    }

    fn check_online(&self) -> Result<(), Fault> {
        if self.0.is_offline { Err(Fault::Offline) } else { Ok(()) }
    }

    /// A failure is in words that follow the mirror's name.
    async fn execute(&self, request: reqwest::Request) -> Result<Response, String> {
        let method = request.method().clone();
        let url = request.url().clone();
        if cfg!(not(feature = "tls")) && url.scheme() == "https" {
            return Err("https needs the feature `tls` of baostream-client".into());
        }
        let range = request.headers().get(header::RANGE).cloned();
        let result = self.0.http.execute(request).await;
        // The rest of a URL may be a password or a signature.
        tracing::debug!(
            "{method} {}{} {}-> {}",
            url.origin().ascii_serialization(),
            baostream_protocol::DirectoryLink::redact(url.path()),
            range.and_then(|it| Some(format!("{} ", it.to_str().ok()?))).unwrap_or_default(),
            result.as_ref().map_or("no answer".into(), |response| response.status().to_string()),
        );
        // A proxy can answer in the mirror's place only over plain HTTP. An answer with
        // `Retry-After` is taken as the mirror's.
        let is_from_proxy = |response: &Response| {
            matches!(response.status().as_u16(), 407 | 502..=504)
                && url.scheme() == "http"
                && !response.headers().contains_key(header::RETRY_AFTER)
        };
        let proxy = || self.0.proxies.for_url(&url);
        let advice = "check the proxy, or bypass it with NO_PROXY";
        match result {
            Ok(response) if !is_from_proxy(&response) => Ok(response),
            Ok(response) => match proxy().filter(|proxy| proxy.starts_with("http")) {
                Some(proxy) => {
                    Err(format!("the proxy {proxy} answered {}; {advice}", response.status()))
                }
                None => Ok(response),
            },
            Err(error) => Err(match proxy().filter(|_| error.is_connect()) {
                Some(proxy) => format!(
                    "no connection through the proxy {proxy}: {}; {advice}",
                    describe(error)
                ),
                None => describe(error),
            }),
        }
    }

    /// Makes a request whose answer will be verified. With no `trusted` origin it has no
    /// credentials at all, not even those that were given for its host.
    pub(crate) async fn fetch(
        &self,
        asked: Request,
        trusted: Option<&Origin>,
    ) -> Result<(Head, Response), Fault> {
        self.follow(asked, trusted, |_| Ok(())).await
    }

    /// Makes a request whose answer will be believed, so nobody on the way may be able to change it.
    pub(crate) async fn fetch_authentic(
        &self,
        asked: Request,
        trusted: &Origin,
    ) -> Result<(Head, Response), Fault> {
        let mut has_used_tls = false;
        let check = |url: &Url| {
            let is_tls = url.scheme() == "https";
            let is_safe = (is_tls && self.0.checks_certificates) || self.stays_here(url);
            if !is_safe || (has_used_tls && !is_tls) {
                return Err(Fault::Unauthenticated(url.origin().ascii_serialization()));
            }
            has_used_tls = is_tls;
            Ok(())
        };
        self.follow(asked, Some(trusted), check).await
    }

    /// Follows redirects itself, to `check` each hop and to decide who gets the credentials.
    async fn follow(
        &self,
        mut asked: Request,
        trusted: Option<&Origin>,
        mut check: impl FnMut(&Url) -> Result<(), Fault>,
    ) -> Result<(Head, Response), Fault> {
        self.check_online()?;
        // Only here, so that no redirect is ever signed for.
        if asked.url.scheme() == "s3" {
            asked.url = self.presign(&asked).await?;
        }
        let bad_redirect = |how: &str| Fault::Connection(format!("it redirects {how}"));
        let first = asked.url.origin();
        let mut url = asked.url.clone();
        let method = if asked.method == Method::HEAD { Method::HEAD } else { Method::GET };
        for hops in 0..=MAX_REDIRECTS {
            check(&url)?;
            let mut request = match trusted {
                Some(trusted) => self.request(method.clone(), url.clone(), trusted),
                None => self.anonymous_request(method.clone(), url.clone()),
            };
            if let Some(ranges) = asked.range_header() {
                request = request.header(header::RANGE, ranges);
            }
            if asked.fresh {
                request = request.header(header::CACHE_CONTROL, "no-cache");
            }
            let response = self.send(request).await?;
            let location = response.headers().get(header::LOCATION);
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return Ok((head(&response, (hops > 0).then_some(url)), response));
            };
            // Bytes outside ASCII are passed on as they are, whatever their encoding.
            let location =
                percent_encoding::percent_encode(location.as_bytes(), percent_encoding::CONTROLS);
            let target = url.join(&location.to_string());
            url = with_login_of(&url, target.map_err(|_| bad_redirect("to a malformed URL"))?);
            if self.0.stays_on_origin && url.origin() != first {
                return Err(bad_redirect("to another origin"));
            }
        }
        Err(bad_redirect("in a loop"))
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

/// A login in the URL `from` holds for a `target` on its origin that names none.
fn with_login_of(from: &Url, mut target: Url) -> Url {
    if target.origin() == from.origin()
        && target.username().is_empty()
        && target.password().is_none()
    {
        // These fail only for a URL without a host, which has no origin to share.
        target.set_username(from.username()).ok();
        target.set_password(from.password()).ok();
    }
    target
}

pub(crate) fn head(response: &Response, redirect: Option<Url>) -> Head {
    Head::new(response.status().as_u16(), redirect, |name| {
        let value = response.headers().get(name)?.to_str().ok()?;
        match httpdate::parse_http_date(value) {
            // The protocol has no calendar, so it takes `Retry-After` in seconds alone.
            Ok(date) if name == "retry-after" => Some(
                date.duration_since(SystemTime::now())
                    .map_or(0, |wait| wait.as_secs() + 1)
                    .to_string(),
            ),
            _ => Some(value.to_owned()),
        }
    })
}

/// The next part of a response's body.
pub(crate) async fn read(response: &mut Response) -> Reply {
    let is_hang_up = |cause: &(dyn Error + 'static)| {
        cause.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::UnexpectedEof)
    };
    let has_no_length = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING]
        .map(|it| response.headers().contains_key(it))
        == [false; 2];
    match response.chunk().await {
        Ok(Some(bytes)) => Reply::Body(bytes),
        Ok(None) => Reply::End,
        // Many hosts end such a body without TLS's close_notify. The hash tells if it is whole.
        Err(error) if has_no_length && causes(&error).any(is_hang_up) => Reply::End,
        Err(error) => Reply::Failed(describe(error)),
    }
}

/// The root cause of a failed request. It leaves out the URL, which may be signed.
pub(crate) fn describe(error: reqwest::Error) -> String {
    let cause = causes(&error.without_url()).last().map(ToString::to_string).unwrap_or_default();
    // rustls has only its own names for these.
    match &cause {
        _ if cause.contains("CaUsedAsEndEntity") || cause.contains("UnknownIssuer") => {
            crate::Report::UNTRUSTED.into()
        }
        _ if cause.contains("UnsupportedCertVersion") => {
            "its certificate is of X.509 version 1, which cannot be checked; -k accepts any".into()
        }
        _ if cause.contains("InvalidContentType") => "it does not speak TLS; try http://".into(),
        _ if cause.contains("invalid HTTP version") => {
            "it does not speak plain HTTP; try https://".into()
        }
        _ => cause,
    }
}

fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(Some(error as &dyn Error), |cause| (*cause).source())
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("policy", &self.0.policy).finish_non_exhaustive()
    }
}
