//! A server as the destination of a copy.

use super::resumable::MAX_PLAIN;
use crate::mirrors::Mirrors;
use crate::server::{Outgoing, SLOWEST_COMMIT, Server};
use crate::{Blob, Error, Event, Hash};
use async_trait::async_trait;
use baostream_blob::{
    Append, Destination, FeedTerms, Listener, Pack, Refusal, Replaces, Role, Wanted, run_all,
};
use baostream_protocol::feed::{APPEND_OFFSET, FeedFile, MAX_APPEND, NEW_SIGNER, REPLACES, RunKey};
use baostream_protocol::json::{Appended, FeedStored, Stored};
use baostream_protocol::upload::{METADATA, Metadata};
use baostream_protocol::{Feed, FeedName, UPLOAD_LENGTH, batch};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use reqwest::{Method, RequestBuilder};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How many small blobs of one batch are under way, if they must go singly.
const SMALL_AT_ONCE: usize = 16;
/// A refusal of a smaller append than this is not about its size.
const LEAST_APPEND: usize = 16 << 10;

/// The mirrors' own listener hears of the bytes that are sent.
pub(super) struct ServerDestination {
    mirrors: Mirrors,
    /// The blobs that were sent only for the next feed. Once that keeps them, the uploader's holds
    /// on them are released.
    feed_states: Mutex<Vec<Hash>>,
    /// The most bytes in one append. A proxy may allow fewer than the server does.
    most_appended: AtomicUsize,
}

impl ServerDestination {
    pub fn new(mirrors: Mirrors) -> Self {
        Self { mirrors, feed_states: Mutex::default(), most_appended: (MAX_APPEND as usize).into() }
    }

    fn server(&self) -> Result<Server<'_>, Error> {
        Server::first_of(&self.mirrors)
    }

    fn feed_states(&self) -> MutexGuard<'_, Vec<Hash>> {
        self.feed_states.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Server<'_> {
    /// Whether the server has a blob. Asking for it to be kept, and not merely whether it is there,
    /// keeps a collection of garbage off it. The size lets the server refuse at once what would be
    /// over its limit.
    async fn keeps(&self, wanted: &Wanted) -> Result<bool, Error> {
        let size = wanted.size.unwrap_or(0);
        let request = || self.for_blob(Method::POST, wanted).header(UPLOAD_LENGTH, size);
        match self.ask(request, Duration::from_secs(size / SLOWEST_COMMIT)).await {
            Ok(answer) if answer.json::<Stored>()?.hash == wanted.hash => Ok(true),
            Ok(answer) => Err(answer.unexpected()),
            Err(Error::Refused { status: 404, .. }) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn append(&self, append: &Append) -> Result<(), Error> {
        let Append { name, key, part, offset, bytes } = append;
        let url = self.url.feed_file_url(name, FeedFile::Run(key.run(), *part));
        let len = bytes.len() as u64;
        let request = || {
            let request = self.request(Method::PATCH, url.clone());
            request.header(RunKey::HEADER, key.expose()).header(APPEND_OFFSET, *offset)
        };
        let body = || Outgoing::whole(stream::iter([Ok(bytes.clone())]).boxed(), len);
        self.send(request, body).await?.expect(Appended { size: offset + len })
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

#[async_trait]
impl Destination for ServerDestination {
    async fn missing(
        &self,
        wanted: Vec<Wanted>,
        listener: &Listener,
    ) -> Result<Vec<Wanted>, Error> {
        let server = self.server()?;
        let total = Wanted::total(&wanted);
        let (mut missing, others): (Vec<_>, Vec<_>) =
            wanted.into_iter().partition(|wanted| wanted.role == Role::Member);
        let lacking = server.sift(batch::KEEP_PATH, &missing).await?;
        missing.retain(|member| lacking.contains(&member.hash));
        for wanted in others {
            if !server.keeps(&wanted).await? {
                // What was there before may be held for another reason.
                if wanted.role == Role::FeedState {
                    self.feed_states().push(wanted.hash);
                }
                missing.push(wanted);
            }
        }
        listener.tell(Event::Reused(total - Wanted::total(&missing)));
        Ok(missing)
    }

    async fn take_blob(&self, wanted: &Wanted, blob: Blob, _: &Listener) -> Result<(), Error> {
        let server = self.server()?;
        let size = blob.verified_len().get();
        if size > MAX_PLAIN {
            return server.send_resumably(&blob, &metadata(wanted)).await;
        }
        if wanted.role == Role::Member {
            // A refusal that comes while a body is being sent may be lost with the connection.
            server.keeps(wanted).await?;
        }
        let body = || Outgoing::whole(blob.bytes(0..size), size);
        match server.send(|| server.for_blob(Method::PUT, wanted), body).await {
            Ok(answer) => answer.expect(Stored { hash: wanted.hash, size }),
            // The server has agreed to the size, so this limit is a proxy's.
            Err(Error::Refused { status: 413, .. }) => {
                server.send_resumably(&blob, &metadata(wanted)).await
            }
            Err(error) => Err(error),
        }
    }

    async fn take_small(
        &self,
        blobs: Vec<(Wanted, Bytes)>,
        listener: &Listener,
    ) -> Result<(), Error> {
        if blobs.iter().all(|(wanted, _)| wanted.role == Role::Member) {
            match self.server()?.send_batch(&blobs).await {
                // A proxy may allow less than the server does.
                Err(Error::Refused { status: 413, .. }) => {}
                result => return result,
            }
        }
        let take = |(wanted, bytes): (Wanted, Bytes)| async move {
            self.take_blob(&wanted, Blob::from_bytes(bytes), listener).await
        };
        run_all(blobs, SMALL_AT_ONCE, take).await
    }

    async fn lost(&self, mut members: Vec<Wanted>) -> Result<Vec<Wanted>, Error> {
        let absent = self.server()?.sift(batch::ABSENT_PATH, &members).await?;
        members.retain(|member| absent.contains(&member.hash));
        Ok(members)
    }

    async fn take_pack(&self, hash: Hash, pack: Pack) -> Result<(), Error> {
        let server = self.server()?;
        let size = pack.size();
        let request = || server.request(Method::PUT, server.url.base().pack_url(hash));
        match server.send(request, || Outgoing::whole(pack.bytes(0..size), size)).await {
            Ok(answer) => answer.expect(Stored { hash, size }),
            Err(Error::Refused { status, detail }) => {
                let detail = format!("blob {hash} is stored, but not its pack: {detail}");
                Err(Error::Refused { status, detail })
            }
            Err(error) => Err(error),
        }
    }

    async fn present_feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        let server = self.server()?;
        let request = || server.request(Method::GET, server.url.feed_url(name, None));
        match server.ask(request, Duration::ZERO).await {
            Ok(answer) => Ok(Feed::parse(&answer.body).ok()),
            Err(Error::Refused { status: 404, .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn take_feed(&self, feed: &Feed, terms: FeedTerms) -> Result<(), Error> {
        let server = self.server()?;
        let url = server.url.feed_url(feed.name(), None);
        let request = || {
            let mut request =
                server.request(Method::PUT, url.clone()).body(feed.as_bytes().to_vec());
            if terms.takes_over {
                request = request.header(NEW_SIGNER, "1");
            }
            match terms.replaces {
                Replaces::Any => request,
                Replaces::Nothing => request.header(REPLACES, "none"),
                Replaces::Only(digest) => request.header(REPLACES, digest.to_string()),
            }
        };
        // A final checkpoint has the server make a blob of the whole run.
        let storing = if feed.is_final() { feed.size().unverified() / SLOWEST_COMMIT } else { 0 };
        let answer = match server.ask(request, Duration::from_secs(storing)).await {
            Err(Error::Refused { status: 412, .. }) => {
                return Err(Refusal::FeedChanged(feed.name().clone()).into());
            }
            result => result?,
        };
        answer.expect(FeedStored { hash: feed.hash(), sequence: feed.sequence() })?;
        let states = std::mem::take(&mut *self.feed_states());
        for hash in states {
            let request = || server.request(Method::DELETE, server.url.base().data_url(hash));
            if let Err(error) = server.ask(request, Duration::ZERO).await {
                tracing::warn!(%hash, %error, "cannot release a blob of a passing state");
            }
        }
        Ok(())
    }

    async fn append(&self, mut rest: Append) -> Result<(), Error> {
        let server = self.server()?;
        loop {
            let len = rest.bytes.len().min(self.most_appended.load(Relaxed));
            let result =
                server.append(&Append { bytes: rest.bytes.slice(..len), ..rest.clone() }).await;
            // A proxy's refusal may also be lost with the connection.
            let may_be_too_large = match &result {
                Err(Error::Refused { status, .. }) => *status == 413,
                Err(error) => error.is_transient() && len > MAX_APPEND as usize / 8,
                Ok(()) => false,
            };
            if may_be_too_large && len > LEAST_APPEND {
                self.most_appended.store(LEAST_APPEND.max(len / 4), Relaxed);
                continue;
            }
            result?;
            rest.offset += len as u64;
            rest.bytes = rest.bytes.slice(len..);
            if rest.bytes.is_empty() {
                return Ok(());
            }
        }
    }
}
