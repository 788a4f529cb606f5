//! The server as the visitor knows it, from which the links and commands of a page start.

use super::request::query;
use super::row::Row;
use crate::access::authority;
use crate::{App, mount};
use axum::http::request::Parts;

pub(super) struct Site {
    origin: String,
    /// The path of the index.
    pub root: String,
    /// The segment of the signed link that the visitor came by, with its slash, or nothing.
    signed: String,
    /// A gateway for a player has no index, and no script for its pages.
    pub is_gateway: bool,
    pub has_player: bool,
}

impl Site {
    /// What goes into a shell command is left out or escaped, unless it has only the usual characters.
    pub fn new(app: &App, request: &Parts) -> Self {
        let is_plain = |text: &String| {
            text.chars().all(|c| c.is_ascii_alphanumeric() || "-._~:[]".contains(c))
        };
        let host = authority(request).map(|host| host.to_string()).filter(is_plain);
        let is_secure = app.options.has_tls()
            || request.headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
        let scheme = if is_secure { "https" } else { "http" };
        let signed = request.extensions.get::<mount::Signed>().map(|signed| signed.0.clone());
        let signed = signed.map(|it| if is_plain(&it) { it + "/" } else { String::new() });
        let root = mount::root(request);
        let signed = signed.unwrap_or_default();
        Self {
            origin: format!("{scheme}://{}", host.as_deref().unwrap_or("localhost")),
            root: root.strip_suffix(&signed).unwrap_or(&root).replace('\'', "%27"),
            signed,
            is_gateway: app.options.for_player,
            has_player: app.options.web.is_some(),
        }
    }

    /// The index, if the visitor may have one.
    pub fn home(&self) -> Option<&str> {
        (!self.is_gateway && self.signed.is_empty()).then_some(&self.root)
    }

    pub fn link(&self, route: &str) -> String {
        format!("{}{}{route}", self.root, self.signed)
    }

    pub fn url(&self, route: &str) -> String {
        format!("{}{}", self.origin, self.link(route))
    }

    /// The command that fetches `row`. Names are percent-encoded in its URL, so no quote ends it.
    pub fn command(&self, row: &Row) -> Option<String> {
        let (flags, route) = row.download()?;
        Some(format!("baostream get {flags}'{}'", self.url(&route)))
    }

    /// The link that opens `row` in the player, if there is one that can play it.
    pub fn player_link(&self, row: &Row) -> Option<String> {
        if !self.has_player || !row.is_playable() {
            return None;
        }
        let mut parameters = vec![("url", format!("../{}{}", self.signed, row.route()?))];
        if let Some(feed) = row.feed() {
            parameters.push(("hash", feed.signer().to_string()));
        }
        Some(format!("{}web/{}", self.root, query(&parameters)))
    }
}
