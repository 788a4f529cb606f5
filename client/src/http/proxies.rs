//! Which proxy a request goes through, by curl's rules.

use crate::Error;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{NoProxy, Proxy};
use url::Url;

/// The rules that [`Proxies::apply`] gave reqwest, which cannot be asked about them.
pub(crate) struct Proxies(Matcher);

impl Proxies {
    /// Sets `builder` to use the proxy `given`, none if that is empty, or else the environment's.
    pub fn apply(
        given: Option<&str>,
        builder: reqwest::ClientBuilder,
    ) -> Result<(Self, reqwest::ClientBuilder), Error> {
        let choose = |name| match given {
            Some(url) => url.to_owned(),
            // Under CGI, a request's `Proxy` header arrives as `HTTP_PROXY`.
            None if std::env::var_os("REQUEST_METHOD").is_some() => String::new(),
            None => variable(name).or(variable("all_proxy")).unwrap_or_default(),
        };
        let http = choose("http_proxy");
        let https = choose("https_proxy");
        let spared = spared_hosts();
        let mut builder = builder.no_proxy();
        let mut rules = Matcher::builder().no(&spared);
        if !http.is_empty() {
            let url = parse(&http)?;
            rules = rules.http(url.as_str());
            builder = builder.proxy(sparing(Proxy::http(url), &spared)?);
        }
        if !https.is_empty() {
            let url = parse(&https)?;
            rules = rules.https(url.as_str());
            builder = builder.proxy(sparing(Proxy::https(url), &spared)?);
        }
        Ok((Self(rules.build()), builder))
    }

    /// The proxy for `url`, as `SCHEME://HOST:PORT` and without its password.
    pub fn for_url(&self, url: &Url) -> Option<String> {
        let proxy = self.0.intercept(&url.origin().ascii_serialization().parse().ok()?)?;
        Some(format!("{}://{}", proxy.uri().scheme_str()?, proxy.uri().authority()?))
    }
}

/// The name in lower case goes first, and an empty variable is not set.
fn variable(name: &str) -> Option<String> {
    let names = [name.to_owned(), name.to_ascii_uppercase()];
    names.iter().flat_map(std::env::var).find(|value| !value.is_empty())
}

/// `no_proxy`, spelled so that reqwest takes it as curl does.
fn spared_hosts() -> String {
    let list = variable("no_proxy").unwrap_or_default();
    let hosts = list.split([',', ' ', '\t']).map(|host| match host {
        // For reqwest, `*` matches only names.
        "*" => "*,0.0.0.0/0,::/0",
        _ => host.trim_matches(['[', ']', '.']),
    });
    hosts.collect::<Vec<_>>().join(",")
}

/// A proxy that cannot be used is an error, since requests would otherwise go past it.
fn parse(text: &str) -> Result<Url, Error> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = Url::parse(&format!("{scheme}{text}")).map_err(|_| malformed())?;
    match url.scheme() {
        "http" | "https" | "socks4" | "socks4a" | "socks5" | "socks5h" => Ok(url),
        _ => Err(malformed()),
    }
}

fn sparing(proxy: reqwest::Result<Proxy>, spared: &str) -> Result<Proxy, Error> {
    Ok(proxy.map_err(|_| malformed())?.no_proxy(NoProxy::from_string(spared)))
}

fn malformed() -> Error {
    Error::Options(
        "a proxy is http://HOST:PORT or socks5h://HOST:PORT; check http_proxy, https_proxy and all_proxy too".into(),
    )
}
