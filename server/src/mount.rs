//! Where the server's routes lie in the URLs that its clients see: perhaps under a prefix,
//! and perhaps under the segment of a signed link.

use axum::extract::{OriginalUri, Request};
use axum::http::{Uri, request::Parts};
use axum::response::Redirect;
use axum::{Router, routing::get};
use baostream_protocol::DirectoryLink;
use std::str::FromStr;
use tower::ServiceExt;

/// The first segments of the server's routes. A prefix that started with one would clash with it.
const TAKEN: [&str; 12] = [
    "batch",
    "blobs",
    "dirs",
    "feeds",
    "healthz",
    "index.js",
    "metrics",
    "names",
    "openapi.json",
    "slices",
    "uploads",
    "web",
];

/// The path under which a proxy shows a server, such as `/files`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Prefix(String);

impl Prefix {
    /// `path` without this prefix, which a proxy may have taken off already.
    pub(crate) fn strip<'a>(&self, path: &'a str) -> &'a str {
        match path.strip_prefix(&self.0) {
            Some(rest) if rest.starts_with('/') => rest,
            _ => path,
        }
    }
}

impl FromStr for Prefix {
    type Err = PrefixError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let segments = Vec::from_iter(text.split('/').filter(|segment| !segment.is_empty()));
        let is_plain = |segment: &&str| {
            segment.chars().all(|c| c.is_ascii_alphanumeric() || "-._~".contains(c))
                && !matches!(*segment, "." | "..")
        };
        if !segments.iter().all(is_plain) {
            return Err(PrefixError::Malformed);
        }
        match TAKEN.into_iter().find(|taken| segments.first() == Some(taken)) {
            Some(taken) => Err(PrefixError::Taken(taken)),
            None => Ok(Self(segments.iter().flat_map(|segment| ["/", segment]).collect())),
        }
    }
}

/// Empty, or a path with a slash at its start and none at its end.
impl std::fmt::Display for Prefix {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Why text is no [`Prefix`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PrefixError {
    /// It is no plain path.
    #[error("a prefix is a path such as /files, of letters, digits and - . _ ~")]
    Malformed,
    /// It starts as a route does.
    #[error("/{0} is one of the server's own routes; choose another prefix")]
    Taken(&'static str),
}

/// The segment of a signed link that a request's path had.
#[derive(Clone)]
pub(crate) struct Signed(pub String);

/// Lets `routes` also answer under `prefix`, which a proxy may or may not take off, and
/// under a signed link.
pub(crate) fn around(routes: Router, prefix: &Prefix) -> Router {
    let unwrapping = {
        let prefix = prefix.clone();
        move |mut request| {
            unwrap(&mut request, &prefix);
            request
        }
    };
    let Some((_, last)) = prefix.0.rsplit_once('/') else {
        return routes.clone().fallback_service(routes.map_request(unwrapping));
    };
    let routes = routes.layer(axum::Extension(prefix.clone()));
    let to_index = get(Redirect::permanent(&format!("{last}/")));
    let inner = routes.clone().map_request(unwrapping);
    routes.route(&prefix.0, to_index).fallback_service(inner)
}

/// As [`around`], for a request that has no signed segment and passes the router by.
pub(crate) fn enter(request: &mut Request, prefix: &Prefix) {
    if !prefix.0.is_empty() {
        request.extensions_mut().insert(prefix.clone());
        unwrap(request, prefix);
    }
}

/// Takes the prefix and a signed link's segment off a request's path.
fn unwrap(request: &mut Request, prefix: &Prefix) {
    let uri = request.uri().clone();
    let target = uri.path_and_query().map_or("/", |target| target.as_str());
    let mut rest = prefix.strip(target);
    if let Some((segment, _)) = rest.strip_prefix('/').and_then(|rest| rest.split_once('/'))
        && DirectoryLink::secret_in(segment).is_some()
    {
        request.extensions_mut().insert(Signed(segment.to_owned()));
        rest = &rest[1 + segment.len()..];
    }
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = rest.parse().ok();
    if let Ok(uri) = Uri::from_parts(parts) {
        *request.uri_mut() = uri;
    }
}

/// The path of the index as the sender knows it, which starts and ends with `/`.
pub(crate) fn root(request: &Parts) -> String {
    if let Some(prefix) = request.extensions.get::<Prefix>() {
        return format!("{prefix}/");
    }
    let forwarded = request.headers.get("x-forwarded-prefix");
    let forwarded = forwarded.and_then(|value| value.to_str().ok()?.parse::<Prefix>().ok());
    // An application that nests the router has taken its own prefix off.
    let original = request.extensions.get::<OriginalUri>().map_or("", |uri| uri.path());
    let nested = original.strip_suffix(request.uri.path()).unwrap_or(original);
    format!("{}{nested}/", forwarded.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_route_can_be_a_prefix() {
        let description: serde_json::Value =
            serde_json::from_str(include_str!("../openapi.json")).unwrap();
        let paths = description["paths"].as_object().unwrap().keys();
        for path in paths.filter(|path| *path != "/") {
            assert!(path.parse::<Prefix>().is_err(), "{path}");
        }
    }
}
