//! A server as the destination of a copy.

use super::payload::{Origin, Payload, Shortcut};
use super::update::Shortcuts;
use crate::mirrors::Mirrors;
use crate::server::{Outgoing, SLOWEST_COMMIT, Server};
use crate::{Blob, Error, Event, Hash, Remote};
use async_trait::async_trait;
use baostream_blob::{
    Append, Bulk, Destination, FeedTerms, Listener, Pack, Refusal, Replaces, Role, Update, Wanted,
    run_all,
};
use baostream_protocol::feed::{APPEND_OFFSET, FeedFile, MAX_APPEND, NEW_SIGNER, REPLACES, RunKey};
use baostream_protocol::json::{Appended, FeedStored};
use baostream_protocol::{Feed, FeedName, batch};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use reqwest::Method;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How many small blobs of one batch are under way, if they must go singly.
const SMALL_AT_ONCE: usize = 16;
/// A refusal of a smaller append than this is not about its size.
const LEAST_APPEND: usize = 16 << 10;

/// The mirrors' own listener hears of the bytes that are sent.
#[derive(Clone)]
pub(super) struct ServerDestination {
    mirrors: Mirrors,
    /// The name that is to point at what is sent, and that may point at an older version.
    name: Option<String>,
    /// Whether every byte is to be sent.
    resends: bool,
    shortcuts: Option<Arc<Shortcuts>>,
    /// The blobs that were sent only for the next feed. Once that keeps them, the uploader's holds
    /// on them are released.
    feed_states: Arc<Mutex<Vec<Hash>>>,
    /// The most bytes in one append. A proxy may allow fewer than the server does.
    most_appended: Arc<AtomicUsize>,
}

impl ServerDestination {
    pub fn new(mirrors: Mirrors, name: Option<String>, resends: bool) -> Self {
        Self {
            mirrors,
            name,
            resends,
            shortcuts: None,
            feed_states: Arc::default(),
            most_appended: Arc::new((MAX_APPEND as usize).into()),
        }
    }

    /// Sends small members in one request.
    async fn send_batch(&self, members: &[(Wanted, Bytes)]) -> Result<(), Error> {
        let server = self.server()?;
        let payload =
            |(wanted, bytes): &(Wanted, Bytes)| Payload::of_bytes(wanted.hash, bytes.clone());
        let mut payloads = Vec::from_iter(members.iter().map(payload));
        let mut _turn = None;
        if let Some(shortcuts) = &self.shortcuts
            && let Some(pack) = shortcuts.pack(server).await?
        {
            for payload in &mut payloads {
                payload.shortcuts = pack.shortcuts(payload.hash, payload.len);
            }
            _turn = shortcuts.turn().await;
        }
        server.send_batch(payloads).await
    }

    fn server(&self) -> Result<Server<'_>, Error> {
        Server::first_of(&self.mirrors)
    }

    fn feed_states(&self) -> MutexGuard<'_, Vec<Hash>> {
        self.feed_states.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Server<'_> {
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
        if Wanted::total(&missing) > Bulk::BATCH_BYTES {
            server.check_room(Wanted::total(&missing)).await?;
        }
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

    fn for_update(&self, update: Update) -> Option<Arc<dyn Destination>> {
        if self.resends {
            return None;
        }
        // What is read back is no part of the upload's progress.
        let shortcuts =
            Shortcuts::new(update, self.name.clone(), Remote::new(self.mirrors.aside()));
        Some(Arc::new(Self { shortcuts: Some(shortcuts.into()), ..self.clone() }))
    }

    async fn take_blob(&self, wanted: &Wanted, blob: Blob, _: &Listener) -> Result<(), Error> {
        let server = self.server()?;
        let Some(shortcuts) = &self.shortcuts else {
            return server.send_blob(wanted, Payload::of_blob(blob)).await;
        };
        let payload = shortcuts.payload(server, blob).await?;
        let _turn = if payload.shortcuts.is_empty() { None } else { shortcuts.turn().await };
        server.send_blob(wanted, payload).await
    }

    async fn take_small(
        &self,
        blobs: Vec<(Wanted, Bytes)>,
        listener: &Listener,
    ) -> Result<(), Error> {
        if blobs.iter().all(|(wanted, _)| wanted.role == Role::Member) {
            match self.send_batch(&blobs).await {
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
        let mut payload = Payload::of_pack(hash, pack);
        let sent = match &self.shortcuts {
            Some(shortcuts) => shortcuts.pack(server).await?,
            None => None,
        };
        let Some(sent) = sent else { return server.send_pack(payload).await };
        let origin = Origin::Blob(sent.carrier);
        payload.shortcuts = vec![Shortcut { range: 0..payload.len, origin, start: 0 }];
        let result = server.send_pack(payload).await;
        // After a cut, the next push finds it.
        if result.as_ref().is_err_and(Error::is_transient) {
            return result;
        }
        result.and(server.release(sent.carrier).await)
    }

    async fn take_name(&self, name: &str, hash: Hash, replaces: Replaces) -> Result<(), Error> {
        self.server()?.put_name(name, hash, replaces, false).await
    }

    async fn present_feed(&self, name: &FeedName) -> Result<Option<Feed>, Error> {
        self.server()?.present_feed(name).await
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
            // The feed is stored, and the state only takes room.
            if let Err(error) = server.release(hash).await {
                tracing::warn!(%hash, %error, "cannot release a blob that is no longer needed");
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
