//! A server as the outlet of a feed.

use super::PushOptions;
use super::request::{Outgoing, SLOWEST_COMMIT, Server};
use crate::{Error, Hash, Remote};
use async_trait::async_trait;
use baostream_protocol::feed::{APPEND_OFFSET, RunKey};
use baostream_protocol::{Feed, FeedName};
use baostream_store::{Append, Error as StoreError, Filter, Outlet, Stored};
use futures_util::stream::{self, StreamExt};
use reqwest::Method;
use std::sync::{Mutex, PoisonError};
use std::{path::Path, time::Duration};

struct Pushing {
    remote: Remote,
    options: PushOptions,
    /// The blobs that were sent only for the next feed. Once that keeps them, the uploader's holds
    /// on them are released.
    passing: Mutex<Vec<Hash>>,
}

impl Remote {
    /// Its first mirror as the place for a [`FeedWriter`](baostream_store::FeedWriter), which
    /// then pushes with `options`. `Error::from` gives this crate's errors back.
    pub fn outlet(&self, options: PushOptions) -> impl Outlet + use<> {
        Pushing { remote: self.clone(), options, passing: Mutex::default() }
    }
}

#[async_trait]
impl Outlet for Pushing {
    async fn feed(&self, name: &FeedName) -> Result<Option<Feed>, StoreError> {
        let server = Server::first_of(&self.remote.mirrors)?;
        let request = || server.request(Method::GET, server.url.feed_url(name, None));
        match server.ask(request, Duration::ZERO).await {
            Ok(answer) => Ok(Feed::parse(&answer.body).ok()),
            Err(Error::Refused { status: 404, .. }) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn add(&self, path: &Path, is_transient: bool) -> Result<Stored, StoreError> {
        let pushed =
            self.remote.push_with(path, self.options.clone()).await.map_err(
                |error| match error {
                    Error::Store(error) => error,
                    error => error.into(),
                },
            )?;
        // What was there before may be held for another reason.
        if is_transient && pushed.is_new {
            self.passing.lock().unwrap_or_else(PoisonError::into_inner).push(pushed.hash);
        }
        Ok(Stored { hash: pushed.hash, len: pushed.len, skipped: pushed.skipped })
    }

    async fn append(&self, append: Append) -> Result<(), StoreError> {
        let (server, Append { name, key, part, offset, bytes }) =
            (Server::first_of(&self.remote.mirrors)?, append);
        let (url, len) = (server.url.run_url(&name, key.run(), part), bytes.len() as u64);
        let request = || {
            let request = server.request(Method::PATCH, url.clone());
            request.header(RunKey::HEADER, key.expose()).header(APPEND_OFFSET, offset)
        };
        let body = || Outgoing::whole(stream::iter([Ok(bytes.clone())]).boxed(), len);
        let answer = server.send(request, body).await.map_err(explain)?;
        Ok(answer.expect("size", offset + len)?)
    }

    async fn put_feed(&self, feed: &Feed) -> Result<(), StoreError> {
        let server = Server::first_of(&self.remote.mirrors)?;
        let url = server.url.feed_url(feed.name(), None);
        let request = || server.request(Method::PUT, url.clone()).body(feed.as_bytes().to_vec());
        // A final checkpoint has the server make a blob of the whole run.
        let storing = if feed.is_final() { feed.size().unverified() / SLOWEST_COMMIT } else { 0 };
        let answer = server.ask(request, Duration::from_secs(storing)).await.map_err(explain)?;
        answer.expect("sequence", feed.sequence())?;
        let passing =
            std::mem::take(&mut *self.passing.lock().unwrap_or_else(PoisonError::into_inner));
        for hash in passing {
            let request = || server.request(Method::DELETE, server.url.base().data_url(hash));
            if let Err(error) = server.ask(request, Duration::ZERO).await {
                tracing::warn!(%hash, %error, "cannot release a blob of a passing state");
            }
        }
        Ok(())
    }

    fn filter(&self) -> &Filter {
        &self.options.filter
    }

    fn set_filter(&mut self, filter: Filter) {
        self.options.filter = filter;
    }

    fn makes_packs(&self) -> bool {
        self.options.packer.is_some()
    }

    fn may_pass(&self, error: &StoreError) -> bool {
        let StoreError::Unavailable(cause) = error else { return false };
        matches!(cause.downcast_ref(), Some(Error::Unavailable(_)))
    }
}

fn explain(error: Error) -> Error {
    match error {
        Error::Refused { status: 404, .. } => {
            Error::Refused { status: 404, detail: "it keeps no feeds, and may be too old".into() }
        }
        error => error,
    }
}
