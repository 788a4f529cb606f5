//! What all work on a set of mirrors shares: the client, the cache, the standings and the
//! listener.

use crate::http::local;
use crate::{Client, Error, Event, Fault, Standing};
use baostream_blob::{Cache, Listener};
use baostream_encoding::{Hash, VerifiedLen};
use baostream_protocol::fetch::{Failure, Fetch, Head, Policy, Request, Session};
use baostream_protocol::{Mirror, Pin};
use reqwest::Response;
use std::fs::File;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use url::Origin;

#[derive(Clone)]
pub(crate) struct Mirrors {
    pub client: Client,
    pub urls: Arc<[Mirror]>,
    pub cache: Option<Arc<dyn Cache>>,
    pub listener: Listener,
    /// How many are reading their blobs now.
    pub readers: Arc<AtomicUsize>,
    /// The bytes of all uploads' bodies so far.
    pub uploaded: Arc<AtomicU64>,
    /// The origin for the credentials, if that is not the first URL's.
    pub trusted: Option<Origin>,
    /// A local pin stays open, since pinning again may replace it while it is in use.
    pub pin_file: Option<Arc<File>>,
    standings: Arc<Mutex<Vec<Standing>>>,
    is_silent: bool,
}

impl Mirrors {
    pub fn new(client: Client, urls: Arc<[Mirror]>) -> Self {
        let standings = Arc::new(Mutex::new(urls.iter().map(Standing::of).collect()));
        Self {
            client,
            urls,
            cache: None,
            listener: Listener::default(),
            readers: Arc::default(),
            uploaded: Arc::default(),
            trusted: None,
            pin_file: None,
            standings,
            is_silent: false,
        }
    }

    /// A copy for side work, such as reading a pack. It sends no events, and what it learns does
    /// not change these mirrors' standings.
    pub fn aside(&self) -> Self {
        let standings = Arc::new(Mutex::new(self.standings().clone()));
        Self { standings, is_silent: true, ..self.clone() }
    }

    /// The same with `more` after them. Nothing that has been learnt is kept.
    pub fn with_more(&self, more: &[Mirror]) -> Self {
        let mut urls = self.urls.to_vec();
        for mirror in more {
            if urls.iter().all(|known| known.url() != mirror.url()) {
                urls.push(mirror.clone());
            }
        }
        self.with_urls(urls)
    }

    /// The same with other mirrors, of which nothing is known.
    pub fn with_urls(&self, urls: Vec<Mirror>) -> Self {
        let Self { urls, standings, .. } = Self::new(self.client.clone(), urls.into());
        Self { urls, standings, ..self.clone() }
    }

    /// The same for one blob, so that a pin's places are named with the file's `path`.
    pub fn for_blob(&self, hash: Hash, path: Option<&str>) -> Self {
        if self.pin().is_none() {
            return self.clone();
        }
        Self {
            urls: self.urls.iter().map(|url| url.for_blob(hash, path)).collect(),
            ..self.clone()
        }
    }

    /// The pin that they were made from, if there is one.
    pub fn pin(&self) -> Option<&Arc<Pin>> {
        self.urls.first()?.pin()
    }

    /// Those that have data, which are all but a pin's own files. Those come last.
    pub fn with_data(&self) -> &[Mirror] {
        &self.urls[..self.urls.partition_point(|mirror| !mirror.is_pin())]
    }

    /// How many of the first may have packs. A pin's places are not asked for any.
    pub fn with_packs(&self) -> usize {
        self.with_data().iter().take_while(|mirror| !mirror.is_place()).count()
    }

    /// Makes a request to one of them, whose answer will be verified.
    pub async fn fetch(&self, request: Request) -> Result<(Head, Response), Fault> {
        let mirror = &self.urls[request.mirror];
        if mirror.is_local() {
            let is_pin = mirror.is_pin() || mirror.pin().is_none();
            let file = if is_pin { self.pin_file.clone() } else { None };
            return local::respond(&request, file).await;
        }
        let trusted = if mirror.is_anonymous() { None } else { Some(self.trusted()) };
        self.client.fetch(request, trusted.as_ref()).await
    }

    pub fn session(&self, hash: Hash, len: Option<VerifiedLen>, policy: Policy) -> Session {
        let known = self.urls.iter().cloned().zip(self.standings().clone());
        Session::new(Fetch::new(hash, len, known, policy))
    }

    pub fn standings(&self) -> MutexGuard<'_, Vec<Standing>> {
        self.standings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The bandwidth-delay product: how many unneeded bytes are worth fetching to save one.
    pub fn bandwidth_delay(&self) -> u64 {
        self.standings().iter().map(Standing::bandwidth_delay).max().unwrap_or(0)
    }

    /// The one origin that gets the credentials.
    pub fn trusted(&self) -> Origin {
        let first = || self.urls.first().map(|first| first.url().origin());
        self.trusted.clone().or_else(first).unwrap_or_else(Origin::new_opaque)
    }

    pub fn error(&self, failure: Failure) -> Error {
        Error::from_failure(failure, &self.urls)
    }

    pub fn tell(&self, event: Event<'_>) {
        match event {
            _ if self.is_silent => return,
            Event::Fault(mirror, fault) if fault.is_lie() => tracing::warn!("{mirror} {fault}"),
            Event::Fault(mirror, fault) => tracing::info!("{mirror} {fault}"),
            Event::Waiting(error) => tracing::info!("waiting: {error}"),
            Event::NotCached(why) => tracing::warn!("cannot write to the cache: {why}"),
            Event::BadPack(mirror, why) => tracing::warn!("the pack of {mirror} is bad: {why}"),
            _ => {}
        }
        self.listener.tell(event);
    }

    /// A listener that [tells](Mirrors::tell) each event.
    pub fn as_listener(&self) -> Listener {
        let mirrors = self.clone();
        Listener::new(move |event| mirrors.tell(event))
    }
}
