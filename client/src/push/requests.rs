//! The requests that upload one blob, pack or name.

use super::payload::Payload;
use super::resumable::MAX_PLAIN;
use crate::server::{SLOWEST_COMMIT, Server};
use crate::{Error, Event, Feed, Hash};
use baostream_blob::{Replaces, Role, Wanted};
use baostream_protocol::json::{NameRow, NameTarget, Stored};
use baostream_protocol::upload::{METADATA, Metadata};
use baostream_protocol::{FeedName, UPLOAD_LENGTH};
use reqwest::{Method, RequestBuilder, header};
use std::time::Duration;
use url::Url;

impl Server<'_> {
    /// Whether the server has a blob. Asking for it to be kept, and not merely whether it is there,
    /// keeps a collection of garbage off it. The size lets the server refuse at once what would be
    /// over its limit.
    pub(super) async fn keeps(&self, wanted: &Wanted) -> Result<bool, Error> {
        let size = wanted.size.unwrap_or(0);
        let request = || self.for_blob(Method::POST, wanted).header(UPLOAD_LENGTH, size);
        match self.ask(request, Duration::from_secs(size / SLOWEST_COMMIT)).await {
            Ok(answer) if answer.json::<Stored>()?.hash == wanted.hash => Ok(true),
            Ok(answer) => Err(answer.unexpected()),
            Err(Error::Refused { status: 404, .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn send_blob(
        &self,
        wanted: &Wanted,
        mut payload: Payload,
    ) -> Result<(), Error> {
        if payload.len > MAX_PLAIN {
            return self.send_resumably(payload, &metadata(wanted)).await;
        }
        if wanted.role == Role::Member {
            // A refusal that comes while a body is being sent may be lost with the connection.
            self.keeps(wanted).await?;
        }
        match self.put(|| self.for_blob(Method::PUT, wanted), &mut payload).await {
            Ok(saved) => {
                self.mirrors.tell(Event::Reused(saved));
                Ok(())
            }
            // The server has agreed to the size, so this limit is a proxy's.
            Err(Error::Refused { status: 413, .. }) => {
                self.send_resumably(payload, &metadata(wanted)).await
            }
            Err(error) => Err(error),
        }
    }

    pub(super) async fn send_pack(&self, mut pack: Payload) -> Result<(), Error> {
        let hash = pack.hash;
        let request = || self.request(Method::PUT, self.url.base().pack_url(hash));
        match self.put(request, &mut pack).await {
            Err(Error::Refused { status, detail }) => {
                let detail = format!("blob {hash} is stored, but not its pack: {detail}");
                Err(Error::Refused { status, detail })
            }
            result => result.map(drop),
        }
    }

    /// Sends all of `payload` in one request, and returns how many of its bytes that has saved.
    async fn put(
        &self,
        request: impl Fn() -> RequestBuilder,
        payload: &mut Payload,
    ) -> Result<u64, Error> {
        loop {
            let body = payload.body(0..payload.len);
            match self.send(&request, || body.outgoing()).await {
                Ok(answer) => {
                    answer.expect(Stored { hash: payload.hash, size: payload.len })?;
                    return Ok(body.saved());
                }
                Err(error) if payload.falls_back_after(&error) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Ends a hold that was needed only for a while.
    pub(super) async fn release(&self, hash: Hash) -> Result<(), Error> {
        let request = || self.request(Method::DELETE, self.url.base().data_url(hash));
        match self.ask(request, Duration::ZERO).await {
            // Another run has ended it already.
            Ok(_) | Err(Error::Refused { status: 403 | 404 | 409, .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub(super) async fn present_feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        let body = self.get(self.url.feed_url(name, None)).await?;
        Ok(body.and_then(|body| Feed::parse(&body).ok()))
    }

    /// The blob that a name points at.
    pub(super) async fn named(&self, name: &str) -> Result<Option<Hash>, Error> {
        let mut url = self.url.name_url(name);
        url.query_pairs_mut().append_key_only("json");
        let row = self.get(url).await?.and_then(|body| serde_json::from_slice(&body).ok());
        Ok(row.map(|row: NameRow| row.hash))
    }

    /// Points a name at a blob. If it `only_checks`, it fails as that would, and changes nothing.
    pub(super) async fn put_name(
        &self,
        name: &str,
        hash: Hash,
        replaces: Replaces,
        only_checks: bool,
    ) -> Result<(), Error> {
        let mut url = self.url.name_url(name);
        if only_checks {
            url.query_pairs_mut().append_key_only("check");
        }
        let body = serde_json::json!(NameTarget { hash }).to_string();
        let request = || {
            let request = self.request(Method::PUT, url.clone()).body(body.clone());
            let request = request.header(header::CONTENT_TYPE, "application/json");
            match replaces {
                Replaces::Any => request,
                Replaces::Nothing => request.header(header::IF_NONE_MATCH, "*"),
                Replaces::Only(old) => request.header(header::IF_MATCH, format!("\"{old}\"")),
            }
        };
        match self.ask(request, Duration::ZERO).await {
            Err(Error::Refused { status: 412, .. }) => {
                Err(Error::NameMoved { name: name.to_owned(), now: self.named(name).await? })
            }
            result => result?.expect(NameTarget { hash }),
        }
    }

    /// `None` if there is nothing at `url`.
    async fn get(&self, url: Url) -> Result<Option<Vec<u8>>, Error> {
        match self.ask(|| self.request(Method::GET, url.clone()), Duration::ZERO).await {
            Ok(answer) => Ok(Some(answer.body)),
            Err(Error::Refused { status: 404, .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn for_blob(&self, method: Method, wanted: &Wanted) -> RequestBuilder {
        let url = self.url.base().data_url(wanted.hash);
        self.request(method, url).header(METADATA, metadata(wanted).to_string())
    }
}

fn metadata(wanted: &Wanted) -> Metadata {
    if wanted.role == Role::Member {
        return Metadata { is_member: true, ..Metadata::default() };
    }
    let name = wanted.name.clone().filter(|name| Metadata::is_name(name));
    Metadata { name, ..Metadata::default() }
}
