//! A client's options, and making it from them.

use crate::http::{Client, Inner, describe, netrc::Netrc, proxies::Proxies, quota::Quota};
use crate::{Error, Presign, Token};
use baostream_protocol::fetch::Policy;
use data_encoding::BASE64;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

impl Client {
    /// A client with the default options.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Starts to set options.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }
}

/// The options of a [`Client`].
#[derive(Default)]
#[must_use]
pub struct ClientBuilder {
    headers: Vec<(String, String)>,
    netrc: Option<Vec<u8>>,
    user_agent: Option<String>,
    proxy: Option<String>,
    #[cfg(feature = "tls")]
    trust: crate::http::tls::Trust,
    policy: Policy,
    allows_http: bool,
    buckets: Option<Arc<dyn Presign>>,
    stays_on_origin: bool,
    ignores_packs: bool,
    is_offline: bool,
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

    /// Sends a user's name and password, as [`ClientBuilder::header`] would.
    pub fn login(self, user: &str, password: &str) -> Self {
        let encoded = BASE64.encode(format!("{user}:{password}").as_bytes());
        self.header("authorization", format!("Basic {encoded}"))
    }

    /// Logs in to the hosts that this `.netrc` text names, also after a redirect unless that
    /// leaves HTTPS. Its `default` entry goes only to the origin of the first mirror.
    pub fn netrc(mut self, text: impl Into<Vec<u8>>) -> Self {
        self.netrc = Some(text.into());
        self
    }

    /// Sends credentials to `http://` URLs beyond this machine too, where anyone on the way
    /// can read them. Without it, such a request fails unsent.
    ///
    /// Credentials are a token, a login from anywhere, and any header whose name suggests
    /// one, such as `Cookie` or `X-Api-Key`.
    pub fn allow_http(mut self) -> Self {
        self.allows_http = true;
        self
    }

    /// Reads [`s3://` mirrors](crate::Mirror::from_user) with these keys, such as the `BucketKeys`
    /// of `baostream-store`.
    pub fn buckets(mut self, keys: impl Presign + 'static) -> Self {
        self.buckets = Some(Arc::new(keys));
        self
    }

    /// Sends this `User-Agent` to every host.
    pub fn user_agent(mut self, name: impl Into<String>) -> Self {
        self.user_agent = Some(name.into());
        self
    }

    /// Uses this HTTP or SOCKS proxy in place of the environment's, or if it is empty none.
    /// `NO_PROXY` still holds.
    pub fn proxy(mut self, url: impl Into<String>) -> Self {
        self.proxy = Some(url.into());
        self
    }

    /// Accepts any certificate. Bytes are verified all the same, but others on the way can
    /// then see what is read, and any credentials.
    #[cfg(feature = "tls")]
    pub fn trust_anyone(mut self) -> Self {
        self.trust.anyone = true;
        self
    }

    /// Trusts the certificates in a PEM file, beside the system's: as authorities, and each
    /// as a server's own, whatever its names and dates.
    #[cfg(feature = "tls")]
    pub fn trust(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.trust.pems.push(pem.into());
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

    /// The most connections that read from one host at once. Within that, their number follows the
    /// measured rate. By default it is 32 for each large file, and 128 for small files.
    ///
    /// Requests for a pack come on top, and so do responses that wait for a paused reader.
    pub fn connections(mut self, most: NonZeroUsize) -> Self {
        self.policy.connections = Some(most);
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

    /// Saves requests to static hosts when a blob is read at many places. It keeps up to 8 MiB
    /// of each open blob's outboard, not 1 MiB, and fetches more of that than it needs at once.
    pub fn for_random_access(mut self) -> Self {
        self.policy.is_random_access = true;
        self
    }

    /// Fetches all bytes raw, and does not look for packs.
    pub fn without_packs(mut self) -> Self {
        self.ignores_packs = true;
        self
    }

    /// Asks no host, so that only a [cache](crate::Remote::with_cache) and local files are read. A
    /// feed is then the last one that was read through that cache, unless it has expired.
    pub fn offline(mut self) -> Self {
        self.is_offline = true;
        self.without_packs()
    }

    /// Makes the client. No error repeats an option, which may be a secret.
    pub fn build(self) -> Result<Client, Error> {
        let invalid = |why: &str| Error::Options(why.into());
        let mut credentials = HeaderMap::new();
        for (name, value) in &self.headers {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) =
                header.ok_or(invalid("a header has characters that HTTP forbids"))?;
            value.set_sensitive(true);
            credentials.append(name, value);
        }
        let netrc = Netrc::parse(self.netrc.as_deref().unwrap_or_default())?;
        let agent = concat!("baostream/", env!("CARGO_PKG_VERSION"));
        let builder = reqwest::Client::builder();
        #[cfg(feature = "tls")]
        let builder = builder.tls_backend_preconfigured(crate::http::tls::config(&self.trust)?);
        let builder = builder
            .user_agent(self.user_agent.as_deref().unwrap_or(agent))
            .redirect(reqwest::redirect::Policy::none())
            .cookie_store(true)
            // Over HTTP/2 one paused response would hold up the others on its connection.
            .http1_only()
            // Only the hash is believed, so a sloppy head can do no harm.
            .http1_allow_obsolete_multiline_headers_in_responses(true)
            .http1_allow_spaces_after_header_name_in_responses(true)
            .http1_ignore_invalid_headers_in_responses(true)
            .http1_max_headers(1000)
            // Some hosts know their headers only in the usual case.
            .http1_title_case_headers()
            // Any crate in the program could otherwise switch decompression on.
            .no_gzip()
            .no_brotli()
            .no_zstd()
            .no_deflate();
        let (proxies, builder) = Proxies::apply(self.proxy.as_deref(), builder)?;
        let saving = TaskTracker::new();
        // Only a closed one can be waited for. It takes more tasks all the same.
        saving.close();
        Ok(Client(Arc::new(Inner {
            http: builder.build().map_err(|error| Error::Options(describe(error)))?,
            credentials,
            netrc,
            proxies,
            allows_http: self.allows_http,
            #[cfg(feature = "tls")]
            checks_certificates: !self.trust.anyone,
            #[cfg(not(feature = "tls"))]
            checks_certificates: false,
            buckets: self.buckets,
            policy: self.policy,
            quota: self.policy.connections.map(Quota::new),
            stays_on_origin: self.stays_on_origin,
            uses_packs: cfg!(feature = "zstd") && !self.ignores_packs,
            is_offline: self.is_offline,
            saving,
            limit: self.limit.map(|rate| (rate, Mutex::new(Instant::now()))),
        })))
    }
}
