//! Carries out the protocol's [`Many`] over real connections.

use super::at_once;
use crate::mirrors::Mirrors;
use crate::{Event, Fault, Standing, http};
use baostream_encoding::Hash;
use baostream_protocol::batch;
use baostream_protocol::fetch::many::{Action, Ask, Limits, Many, Wanted};
use baostream_protocol::fetch::{Head, Reply, Request, RequestId};
use bytes::Bytes;
use futures_util::future::{AbortHandle, Abortable, BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use reqwest::{Method, Response, header};
use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval, sleep_until};
use url::Origin;

/// A blob up to this size is held in memory until it has verified, and needs no proof.
pub(crate) const SMALL: u64 = batch::MAX_BLOB;
/// The most requests in flight, and to one mirror.
const REQUESTS: usize = 256;
const REQUESTS_PER_MIRROR: usize = 128;
const TICK: Duration = Duration::from_millis(25);

/// A blob for [`fetch_small`]. There may be a million, so it is kept small.
pub(crate) struct SmallBlob<'a> {
    pub hash: Hash,
    /// What it must meet, if `hash` only stands for it.
    pub checksum: Option<&'a crate::Checksum>,
    /// The size that it is said to have.
    pub size: Option<u64>,
    /// Its own mirrors, if it is a file of a list.
    pub mirrors: Option<Box<Mirrors>>,
}

/// Sends each of `wanted` to `verified` with its index, and returns the indexes of those that did
/// not come. Those include any over [`SMALL`] or `max_size`. They are worth a download each, which
/// says what is wrong if it fails too. It stops early if `verified` is closed.
pub(crate) async fn fetch_small(
    mirrors: &Mirrors,
    wanted: &[SmallBlob<'_>],
    max_size: Option<u64>,
    verified: mpsc::Sender<(usize, Bytes)>,
) -> Vec<usize> {
    let mut driver = Driver::new(mirrors, wanted, max_size);
    let mut has_come = vec![false; wanted.len()];
    while let Some((blob, bytes)) = driver.next(&verified).await {
        if verified.send((blob, bytes)).await.is_err() {
            break;
        }
        has_come[blob] = true;
    }
    (0..wanted.len()).filter(|blob| !has_come[*blob]).collect()
}

struct Driver<'a> {
    many: Many,
    mirrors: &'a Mirrors,
    wanted: &'a [SmallBlob<'a>],
    /// For each of the protocol's mirrors, its place among the mirrors of a blob.
    places: Vec<usize>,
    pending: FuturesUnordered<Abortable<BoxFuture<'a, Step>>>,
    open: HashMap<RequestId, Open>,
    /// The mirrors that have been named for a wrong file.
    named: HashSet<usize>,
    ticks: Interval,
    /// The time spent listening. A wait for the destination or the rate limit is left out, so that
    /// no mirror is blamed for it.
    clock: Duration,
}

type Step = (RequestId, Reply, Option<Response>);

/// A request in flight, and one of the blobs that it is for.
struct Open {
    mirror: usize,
    blob: usize,
    handle: AbortHandle,
}

impl<'a> Driver<'a> {
    fn new(mirrors: &'a Mirrors, wanted: &'a [SmallBlob<'a>], max_size: Option<u64>) -> Self {
        let mut hosts = Hosts::default();
        let is_list = wanted.iter().any(|blob| blob.mirrors.is_some());
        if !is_list {
            hosts.number(mirrors);
        }
        let describe = |blob: &SmallBlob| {
            let own = blob.mirrors.as_deref().unwrap_or(mirrors);
            let mirrors = if is_list { hosts.number(own) } else { Vec::new() };
            Wanted { hash: blob.hash, checksum: blob.checksum.cloned(), size: blob.size, mirrors }
        };
        let blobs = wanted.iter().map(describe).collect();
        let policy = mirrors.client.policy();
        let most = policy.connections.map_or(REQUESTS_PER_MIRROR, NonZeroUsize::get);
        // Each mirror may keep a connection for each request that it ever had in flight at once.
        let limits = Limits {
            size: max_size.unwrap_or(SMALL),
            requests: at_once(REQUESTS.max(most), 4),
            requests_per_mirror: at_once(most, 4 * mirrors.with_data().len().max(1)),
        };
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            many: Many::new(blobs, &hosts.standings, limits, policy),
            mirrors,
            wanted,
            places: hosts.places,
            pending: FuturesUnordered::new(),
            open: HashMap::new(),
            named: HashSet::new(),
            ticks,
            clock: Duration::ZERO,
        }
    }

    /// The next verified blob, unless no more will come or `verified` takes no more.
    async fn next(&mut self, verified: &mpsc::Sender<(usize, Bytes)>) -> Option<(usize, Bytes)> {
        loop {
            match self.many.poll(self.clock) {
                Some(Action::Send { id, mirror, ask }) => self.send(id, mirror, ask),
                Some(Action::Close(id)) => {
                    if let Some(open) = self.open.remove(&id) {
                        open.handle.abort();
                    }
                }
                Some(Action::Blob { blob, mirror, bytes }) => {
                    let place = self.places[mirror];
                    self.mirrors_of(blob).standings()[place].verified += bytes.len() as u64;
                    return Some((blob, bytes));
                }
                Some(Action::WrongFile { blob, mirror, is_proved }) => {
                    self.blame(blob, mirror, is_proved);
                }
                None if self.many.deadline().is_none() || verified.is_closed() => return None,
                None => self.listen().await,
            }
        }
    }

    /// Waits for one reply, or for a moment.
    async fn listen(&mut self) {
        let since = Instant::now();
        let step = tokio::select! {
            biased;
            Some(step) = self.pending.next() => step.ok(),
            _ = self.ticks.tick() => None,
        };
        self.clock += since.elapsed();
        let Some((id, reply, response)) = step else { return };
        let Some(&Open { mirror, blob, .. }) = self.open.get(&id) else { return };
        if let Some(mut response) = response {
            let read = async move {
                let reply = http::read(&mut response).await;
                let is_open = matches!(reply, Reply::Body(_));
                (id, reply, is_open.then_some(response))
            };
            self.wait_for(id, mirror, blob, read.boxed());
        }
        if let Reply::Body(bytes) = &reply {
            self.mirrors_of(blob).standings()[self.places[mirror]].received += bytes.len() as u64;
            if let Some(until) = self.mirrors.client.pay(bytes.len()) {
                sleep_until(until).await;
            }
        }
        self.many.reply(self.clock, id, reply);
    }

    fn send(&mut self, id: RequestId, mirror: usize, ask: Ask) {
        let client = &self.mirrors.client;
        let place = self.places[mirror];
        let to_step = move |answer: Result<(Head, Response), Fault>| match answer {
            Ok((head, response)) => (id, Reply::Head(head), Some(response)),
            Err(fault) => (id, Reply::Unanswered(fault), None),
        };
        match ask {
            Ask::Plain { blob, fresh } => {
                let mirrors = self.mirrors_of(blob);
                let url = mirrors.urls[place].data_url(self.wanted[blob].hash);
                let mut request = Request::plain(place, url);
                request.fresh = fresh;
                let get = async move { to_step(mirrors.fetch(request).await) };
                self.wait_for(id, mirror, blob, get.boxed());
            }
            Ask::Batch(blobs) => {
                let mut url = self.mirrors.urls[place].url().clone();
                url.set_path(&format!("{}{}", url.path(), batch::GET_PATH));
                let request = client
                    .request(Method::POST, url, &self.mirrors.trusted())
                    .header(header::CONTENT_TYPE, batch::LIST_MEDIA_TYPE)
                    .body(batch::write_list(blobs.iter().map(|blob| self.wanted[*blob].hash)));
                let post = async move {
                    let answer = client.send(request).await;
                    to_step(answer.map(|response| (http::head(&response, None), response)))
                };
                self.wait_for(id, mirror, blobs[0], post.boxed());
            }
        }
    }

    fn wait_for(&mut self, id: RequestId, mirror: usize, blob: usize, step: BoxFuture<'a, Step>) {
        let (handle, registration) = AbortHandle::new_pair();
        self.open.insert(id, Open { mirror, blob, handle });
        self.pending.push(Abortable::new(step, registration));
    }

    /// Notes that a mirror sent a wrong file, and names it the first time.
    fn blame(&mut self, blob: usize, mirror: usize, is_proved: bool) {
        let mirrors = self.mirrors_of(blob);
        let place = self.places[mirror];
        let is_known = mirrors.standings()[place].has_lied();
        if is_proved {
            mirrors.standings()[place].note(Fault::WrongFile);
        }
        if !is_known && self.named.insert(mirror) {
            let url = mirrors.urls[place].for_blob(self.wanted[blob].hash, None);
            mirrors.tell(Event::Fault(&url, &Fault::WrongFile));
        }
    }

    fn mirrors_of(&self, blob: usize) -> &'a Mirrors {
        self.wanted[blob].mirrors.as_deref().unwrap_or(self.mirrors)
    }
}

/// The mirrors of all blobs. Files of a list share one if they name its origin in the same place.
#[derive(Default)]
struct Hosts {
    numbers: HashMap<(usize, Origin), usize>,
    places: Vec<usize>,
    standings: Vec<Standing>,
}

impl Hosts {
    fn number(&mut self, mirrors: &Mirrors) -> Vec<usize> {
        let mut numbers = Vec::new();
        for (place, mirror) in mirrors.with_data().iter().enumerate() {
            let next = self.places.len();
            let number = *self.numbers.entry((place, mirror.origin())).or_insert(next);
            if number == next {
                self.places.push(place);
                self.standings.push(mirrors.standings()[place].clone());
            }
            numbers.push(number);
        }
        numbers
    }
}
