//! Reads what a server says that it holds.

use crate::push::request::Server;
use crate::{Error, Remote};
use baostream_encoding::{ClaimedLen, Hash};
use baostream_protocol::FeedName;
use reqwest::{Method, header};
use serde_json::Value;
use std::time::Duration;

/// The most entries that a server gives in one answer.
const PAGE: &str = "1000";
/// A bucket makes a request for each of them.
const SLOWEST_PAGE: Duration = Duration::from_secs(60);

/// A blob in one of a server's lists. All of it is that server's word.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ListedBlob {
    /// Its hash.
    pub hash: Hash,
    /// Its size.
    pub size: ClaimedLen,
    /// Whether it is a directory.
    pub is_directory: bool,
    /// From [`Remote::names`], the name. From [`Remote::blobs`], its label if it has one.
    pub name: Option<String>,
    /// Whether the server keeps it even if no directory lists it.
    pub(super) is_added: bool,
}

impl Remote {
    /// The names in the first mirror's store, sorted.
    pub async fn names(&self) -> Result<Vec<ListedBlob>, Error> {
        self.pages("names", "names", "name").await
    }

    /// The whole blobs of the first mirror, directories' members included, by their hashes.
    pub async fn blobs(&self) -> Result<Vec<ListedBlob>, Error> {
        self.pages("", "blobs", "hash").await
    }

    /// The names of the first mirror's feeds.
    pub(crate) async fn feed_names(&self) -> Result<Vec<FeedName>, Error> {
        let server = Server::first_of(&self.mirrors)?;
        let request = || server.request(Method::GET, server.route("feeds"));
        let answer = server.ask(request, SLOWEST_PAGE).await.map_err(Error::of_listing)?;
        let page: Value = serde_json::from_slice(&answer.body).map_err(|_| answer.unexpected())?;
        let names =
            page["feeds"].as_array().map(|names| names.iter().map(|it| it.as_str()?.parse().ok()));
        names.and_then(Iterator::collect).ok_or_else(|| answer.unexpected())
    }

    /// The array `list` of each page at `route`, whose entries are sorted by their field `key`.
    async fn pages(&self, route: &str, list: &str, key: &str) -> Result<Vec<ListedBlob>, Error> {
        let server = Server::first_of(&self.mirrors)?;
        let (mut all, mut after) = (Vec::new(), None::<String>);
        loop {
            // Behind a proxy the server may not know its own address, so `next` is not followed.
            let mut url = server.route(route);
            url.query_pairs_mut().append_pair("limit", PAGE);
            url.query_pairs_mut().extend_pairs(after.iter().map(|after| ("after", after)));
            let request = || {
                server.request(Method::GET, url.clone()).header(header::ACCEPT, "application/json")
            };
            let answer = server.ask(request, SLOWEST_PAGE).await.map_err(Error::of_listing)?;
            let page: Value =
                serde_json::from_slice(&answer.body).map_err(|_| answer.unexpected())?;
            let entries = page[list].as_array().ok_or_else(|| answer.unexpected())?;
            for entry in entries {
                // A cache that ignores the query would give the first page for ever.
                let place = entry[key].as_str().filter(|place| Some(*place) > after.as_deref());
                after = Some(place.ok_or_else(|| answer.unexpected())?.to_owned());
                all.push(listed(entry).ok_or_else(|| answer.unexpected())?);
            }
            if page["next"].is_null() || entries.is_empty() {
                return Ok(all);
            }
        }
    }
}

fn listed(entry: &Value) -> Option<ListedBlob> {
    Some(ListedBlob {
        hash: Hash::from_hex(entry["hash"].as_str()?).ok()?,
        size: ClaimedLen::new(entry["size"].as_u64()?),
        is_directory: entry["directory"].as_bool()?,
        name: entry["name"].as_str().map(str::to_owned),
        is_added: entry["added"] == true,
    })
}
