//! A directory as a visitor has reached it, and the URLs of what is in it.

use super::request::query;
use super::row::short;
use baostream_encoding::Hash;
use baostream_protocol::{Feed, blob_path, feed_path, member_path};

pub(super) struct Tree {
    pub hash: Hash,
    pub via: Via,
}

pub(super) enum Via {
    /// Its hash, under the name that the source has for it, if any.
    Hash(Option<String>),
    /// Its hash, under another name, which its pages hand on in their links.
    Alias(String),
    /// A feed that names it now. Links then lead to what the feed names when they are followed.
    Feed(Feed),
}

impl Tree {
    /// The directory `hash`, which the source calls `own_name` and the visitor `name`.
    pub fn named(hash: Hash, own_name: Option<&str>, name: Option<&str>) -> Self {
        let via = match name {
            Some(name) if !name.is_empty() && Some(name) != own_name => Via::Alias(name.into()),
            _ => Via::Hash(own_name.filter(|name| !name.is_empty()).map(str::to_owned)),
        };
        Self { hash, via }
    }

    pub fn of_feed(feed: &Feed) -> Self {
        Self { hash: feed.hash(), via: Via::Feed(feed.clone()) }
    }

    pub fn name(&self) -> Option<&str> {
        match &self.via {
            Via::Hash(name) => name.as_deref(),
            Via::Alias(name) => Some(name),
            Via::Feed(feed) => Some(feed.name().as_str()),
        }
    }

    /// Its name, or else the start of its hash.
    pub fn title(&self) -> String {
        self.name().map_or_else(|| short(self.hash), str::to_owned)
    }

    pub fn feed(&self) -> Option<&Feed> {
        match &self.via {
            Via::Feed(feed) => Some(feed),
            Via::Hash(_) | Via::Alias(_) => None,
        }
    }

    /// The URL of `path`, under the server's root.
    pub fn route(&self, path: &str) -> String {
        match self.feed() {
            Some(feed) => feed_path(feed.name(), path),
            None => member_path(self.hash, path),
        }
    }

    /// The URL of a folder's page. Its `path` is empty or ends in `/`.
    pub fn page_route(&self, path: &str) -> String {
        match &self.via {
            Via::Alias(name) => self.route(path) + &query(&[("name", name.clone())]),
            Via::Hash(_) | Via::Feed(_) => self.route(path),
        }
    }

    /// The URL to give to `get`, which names its output after the last segment.
    pub fn download_route(&self, path: &str) -> String {
        match self.feed() {
            Some(feed) => signed_route(feed, path),
            None if path.is_empty() => blob_path(self.hash, self.name()),
            None => self.route(path),
        }
    }
}

/// The URL of a feed, or of `path` in its folder, with the signer that a reader is to believe.
pub(super) fn signed_route(feed: &Feed, path: &str) -> String {
    let route = match path {
        "" => format!("feeds/{}", feed.name()),
        path => feed_path(feed.name(), path),
    };
    format!("{route}#signer={}", feed.signer())
}
