//! Reads what a server says that it holds.

use crate::server::Server;
use crate::{Error, Remote};
use baostream_blob::{Hold, from_micros};
use baostream_encoding::{ClaimedLen, Hash};
use baostream_protocol::FeedName;
use baostream_protocol::json::{BlobPage, FeedList, NamePage};
use reqwest::{Method, header};
use serde::de::DeserializeOwned;
use std::time::{Duration, SystemTime};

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
    pub is_added: bool,
    /// When the name was last set, or the blob last added or uploaded.
    pub time: Option<SystemTime>,
    /// The name's owner, or the uploaders that hold the blob.
    pub uploaders: Vec<String>,
    pub(super) holds: Vec<Hold>,
    pub(super) first_holder: Option<String>,
    pub(super) pack_size: Option<u64>,
}

impl Remote {
    /// The names in the first mirror's store, sorted.
    pub async fn names(&self) -> Result<Vec<ListedBlob>, Error> {
        self.pages::<NamePage>("names").await
    }

    /// The whole blobs of the first mirror, directories' members included, by their hashes.
    pub async fn blobs(&self) -> Result<Vec<ListedBlob>, Error> {
        self.pages::<BlobPage>("").await
    }

    /// The names of the first mirror's feeds.
    pub async fn feed_names(&self) -> Result<Vec<FeedName>, Error> {
        let server = Server::first_of(&self.mirrors)?;
        let request = || server.request(Method::GET, server.route("feeds"));
        let answer = server.ask(request, SLOWEST_PAGE).await.map_err(Error::of_listing)?;
        Ok(answer.json::<FeedList>()?.feeds.into_iter().map(|feed| feed.0).collect())
    }

    /// The entries of all pages at `route`.
    async fn pages<P: Page>(&self, route: &str) -> Result<Vec<ListedBlob>, Error> {
        let server = Server::first_of(&self.mirrors)?;
        let mut all = Vec::new();
        let mut after = None::<String>;
        loop {
            // Behind a proxy the server may not know its own address, so `next` is not followed.
            let mut url = server.route(route);
            url.query_pairs_mut().append_pair("limit", PAGE);
            url.query_pairs_mut().extend_pairs(after.iter().map(|after| ("after", after)));
            let request = || {
                server.request(Method::GET, url.clone()).header(header::ACCEPT, "application/json")
            };
            let answer = server.ask(request, SLOWEST_PAGE).await.map_err(Error::of_listing)?;
            let page: P = answer.json()?;
            let has_next = page.has_next();
            let entries = page.entries();
            let is_last = !has_next || entries.is_empty();
            for (place, entry) in entries {
                // A cache that ignores the query would give the first page for ever.
                if after.is_some_and(|after| place <= after) {
                    return Err(answer.unexpected());
                }
                after = Some(place);
                all.push(entry);
            }
            if is_last {
                return Ok(all);
            }
        }
    }
}

/// A page of one of a server's lists.
trait Page: DeserializeOwned {
    fn has_next(&self) -> bool;

    /// Each with the text by which the list is sorted.
    fn entries(self) -> Vec<(String, ListedBlob)>;
}

impl Page for BlobPage {
    fn has_next(&self) -> bool {
        self.next.is_some()
    }

    fn entries(self) -> Vec<(String, ListedBlob)> {
        let mut entries = Vec::new();
        for row in self.blobs {
            let holds = Vec::from_iter(row.holds.into_iter().map(Hold::from));
            let blob = ListedBlob {
                hash: row.hash,
                size: ClaimedLen::new(row.size),
                is_directory: row.directory,
                name: row.name,
                is_added: row.added,
                time: holds.iter().map(|hold| hold.since).max(),
                uploaders: row.uploaders,
                holds,
                first_holder: row.first_holder,
                pack_size: row.pack,
            };
            entries.push((row.hash.to_string(), blob));
        }
        entries
    }
}

impl Page for NamePage {
    fn has_next(&self) -> bool {
        self.next.is_some()
    }

    fn entries(self) -> Vec<(String, ListedBlob)> {
        let mut entries = Vec::new();
        for row in self.names {
            let blob = ListedBlob {
                hash: row.hash,
                size: ClaimedLen::new(row.size),
                is_directory: row.directory,
                name: Some(row.name.clone()),
                is_added: false,
                time: Some(from_micros(row.since)),
                uploaders: Vec::from_iter(row.owner),
                holds: Vec::new(),
                first_holder: None,
                pack_size: None,
            };
            entries.push((row.name, blob));
        }
        entries
    }
}
