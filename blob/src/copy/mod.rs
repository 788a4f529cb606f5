//! The one copy, from any source to any destination.
//!
//! The destination says which blobs it lacks. Those then come in the cheapest way that both ends
//! know, and what one way does not bring is left to the next:
//!
//! 1. As local files, which the destination copies itself, perhaps by a reflink.
//! 2. Together: small blobs in batches, and whatever a pack's frames bring.
//! 3. One by one. Only this way fails a blob, so the reason is always that of a full attempt.
//!
//! A directory comes after its members, so that no destination has one that it cannot supply.

pub(crate) mod bulk;
pub(crate) mod destination;
pub(crate) mod partial;

use crate::{Bulk, Destination, Error, Event, Listener, Role, Source, Wanted};
use futures_util::stream::{self, StreamExt};
use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::sync::Semaphore;

/// A blob over this size is large: it fills a link by itself, and holds buffers.
const LARGE: u64 = 4 << 20;

/// Copies blobs from a source to a destination.
pub struct Copier {
    source: Arc<dyn Source>,
    destination: Arc<dyn Destination>,
    listener: Listener,
    resends: bool,
}

/// What a copy has done. A blob that several members share counts once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Copied {
    /// How many blobs were transferred.
    pub sent: usize,
    /// How many were not, since the destination had them.
    pub present: usize,
}

/// How many blobs a copy has under way.
#[derive(Debug, Clone, Copy)]
pub struct AtOnce {
    /// Of any size.
    pub all: usize,
    /// Of more than 4 MiB.
    pub large: usize,
}

impl Copier {
    /// One that tells nobody of its progress.
    pub fn new(source: Arc<dyn Source>, destination: Arc<dyn Destination>) -> Self {
        Self { source, destination, listener: Listener::default(), resends: false }
    }

    /// Tells `listener` of each byte that has been transferred, or needs no transfer.
    #[must_use]
    pub fn listener(self, listener: Listener) -> Self {
        Self { listener, ..self }
    }

    /// Whether to send even the blobs that the destination has.
    #[must_use]
    pub fn resend(self, resends: bool) -> Self {
        Self { resends, ..self }
    }

    /// Copies these blobs, in any order.
    pub async fn blobs(&self, wanted: Vec<Wanted>) -> Result<Copied, Error> {
        let wanted = Self::distinct(wanted);
        let count = wanted.len();
        let missing = self.missing(wanted).await?;
        let sent = missing.len();
        self.transfer(missing).await?;
        self.destination.commit().await?;
        Ok(Copied { sent, present: count - sent })
    }

    /// Copies `members`, and then `top`: their directory, or a file if there are none.
    pub async fn tree(&self, top: Wanted, members: Vec<Wanted>) -> Result<Copied, Error> {
        let members = Self::distinct(members);
        let count = members.len() + 1;
        let missing = self.missing(members.clone()).await?;
        let mut sent: HashSet<_> = missing.iter().map(|wanted| wanted.hash).collect();
        self.transfer(missing).await?;

        let top = self.missing(vec![top]).await?;
        sent.extend(top.iter().map(|top| top.hash));
        self.one_by_one(self.as_files(top).await?).await?;
        self.destination.commit().await?;

        // Until their directory was there, nothing kept the members from a collection of garbage.
        let lost = self.destination.lost(members).await?;
        if !lost.is_empty() {
            self.listener.tell(Event::Discarded(Wanted::total(&lost)));
            sent.extend(lost.iter().map(|wanted| wanted.hash));
            self.transfer(lost).await?;
            self.destination.commit().await?;
        }
        Ok(Copied { sent: sent.len(), present: count - sent.len() })
    }

    /// The first of `wanted` with each hash, which are what a copy of them moves.
    pub fn distinct(mut wanted: Vec<Wanted>) -> Vec<Wanted> {
        let mut seen = HashSet::with_capacity(wanted.len());
        wanted.retain(|wanted| seen.insert(wanted.hash));
        wanted
    }

    async fn missing(&self, wanted: Vec<Wanted>) -> Result<Vec<Wanted>, Error> {
        if wanted.is_empty() {
            return Ok(wanted);
        }
        if self.resends {
            // Asking still lets the destination refuse early what it would not take.
            self.destination.missing(wanted.clone(), &Listener::default()).await?;
            return Ok(wanted);
        }
        self.destination.missing(wanted, &self.listener).await
    }

    async fn transfer(&self, wanted: Vec<Wanted>) -> Result<(), Error> {
        let mut wanted = self.as_files(wanted).await?;
        if !wanted.is_empty() {
            let bulk = Bulk::new(self.destination.clone(), self.listener.clone());
            self.source.supply(&wanted, &bulk).await?;
            wanted.retain(|wanted| !bulk.has(wanted.hash));
        }
        self.one_by_one(wanted).await
    }

    /// Returns those that are still wanted.
    async fn as_files(&self, wanted: Vec<Wanted>) -> Result<Vec<Wanted>, Error> {
        if wanted.is_empty() || !self.destination.takes_files() {
            return Ok(wanted);
        }
        let paths = self.source.paths(&wanted).await?;
        let mut files = Vec::new();
        let mut rest = Vec::new();
        for (wanted, path) in wanted.into_iter().zip(paths) {
            match path {
                Some(path) => files.push((wanted, path)),
                None => rest.push(wanted),
            }
        }
        if !files.is_empty() {
            rest.extend(self.destination.take_files(files, &self.listener).await?);
        }
        Ok(rest)
    }

    async fn one_by_one(&self, wanted: Vec<Wanted>) -> Result<(), Error> {
        let at_once = self.source.at_once();
        let large = &Semaphore::new(at_once.large);
        let has_failed = &AtomicBool::new(false);
        let copy = |wanted: Wanted| async move {
            let is_large = wanted.size.is_some_and(|size| size > LARGE);
            let _turn = if is_large { large.acquire().await.ok() } else { None };
            if has_failed.load(Ordering::Relaxed) {
                return Ok(());
            }
            let Err(error) = self.one(&wanted).await else { return Ok(()) };
            let result = self.destination.note_failure(&wanted, with_name(error, &wanted));
            has_failed.fetch_or(result.is_err(), Ordering::Relaxed);
            result
        };
        run_all(wanted, at_once.all, copy).await
    }

    async fn one(&self, wanted: &Wanted) -> Result<(), Error> {
        match self.destination.partial_file(wanted, &self.listener).await? {
            Some(file) => self.source.fill(wanted, file, &self.listener).await,
            None => {
                let blob = self.source.open(wanted.hash).await?;
                self.destination.take_blob(wanted, blob, &self.listener).await
            }
        }
    }
}

/// Names a file that has changed, or a member that no mirror has. A hash would tell the user little.
fn with_name(error: Error, wanted: &Wanted) -> Error {
    let is_of_member = wanted.role == Role::Member && error.report().is_some();
    match &wanted.name {
        Some(name) if is_of_member || matches!(error, Error::Changed(_)) => error.of_member(name),
        _ => error,
    }
}

/// Does `work` for each of `items`, so many at once. After a failure it starts no more, but lets
/// the others end, so that no upload is cut off between its parts.
pub async fn run_all<T, F: Future<Output = Result<(), Error>>>(
    items: Vec<T>,
    at_once: usize,
    work: impl Fn(T) -> F,
) -> Result<(), Error> {
    let mut items = items.into_iter();
    let mut running = stream::FuturesUnordered::new();
    let mut first = Ok(());
    loop {
        while first.is_ok()
            && running.len() < at_once.max(1)
            && let Some(item) = items.next()
        {
            running.push(work(item));
        }
        let Some(result) = running.next().await else { return first };
        first = first.and(result);
    }
}
