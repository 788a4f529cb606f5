//! Fetching many small blobs from many untrusted mirrors, without IO.
//!
//! A small blob is hashed whole, so it needs no proof and costs one plain request, or a
//! place in a batch where the mirror is a baostream server.
//!
//! Each mirror takes the next blob that nobody has whenever it has room, so a quick one takes
//! more. Its room does not depend on the other mirrors. When it runs out of blobs it races for
//! those that it expects to bring sooner than the request that has them. A request is closed
//! only once another is seen to be ahead, so a wrong guess costs a moment of the link and loses
//! no progress. That is why one more mirror never slows the others down.
//!
//! Stalls and retries follow [`Policy`]. A blob that does not come is no failure yet: the caller
//! gives it a [`Fetch`](super::Fetch) of its own, which can resume it and says what went wrong.
//!
//! The caller carries out each [`Action`] from [`Many::poll`], hands all that comes of its
//! requests to [`Many::reply`], and polls again then or at [`Many::deadline`].

mod host;
mod race;
mod receive;
mod transfer;

use super::meter::Meter;
use super::{Policy, RequestId, Standing};
use crate::batch::MAX_BLOB;
use baostream_encoding::Hash;
use bytes::Bytes;
use host::{Batches, Host};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;
use transfer::Transfer;

/// How often it looks for requests that stall or lag.
const TICK: Duration = Duration::from_millis(25);
/// The most that one batch asks for. Several of a modest size share out better among mirrors,
/// and leave no gap on the link.
const BATCH_BLOBS: usize = 512;
const BATCH_BYTES: u64 = 4 << 20;
/// What a blob of unknown size is expected to have.
const ASSUMED_SIZE: u64 = 128 << 10;
/// The most bytes that the plain requests to all mirrors may be for.
const MAX_HELD: u64 = 48 << 20;

/// The state of fetching many small blobs. Blobs and mirrors are named by their index.
#[derive(Debug)]
pub struct Many {
    blobs: Vec<Blob>,
    /// How many blobs are still [`State::Open`].
    open: usize,
    hosts: Vec<Host>,
    transfers: BTreeMap<u64, Transfer>,
    actions: VecDeque<Action>,
    /// The bytes from all mirrors, and the best rate that those have had.
    meter: Meter,
    best_rate: f64,
    limits: Limits,
    policy: Policy,
    next_id: u64,
    now: Duration,
    review_at: Duration,
    /// Whether a mirror may have gained room or work since the blobs were last shared out.
    is_changed: bool,
}

/// A blob to fetch.
#[derive(Debug, Clone)]
pub struct Wanted {
    /// Its hash.
    pub hash: Hash,
    /// What it must meet, if `hash` only stands for it.
    pub checksum: Option<crate::Checksum>,
    /// The size that it is said to have.
    pub size: Option<u64>,
    /// The mirrors that have it under a name of its own. With none, any mirror may have it
    /// under its hash.
    pub mirrors: Vec<usize>,
}

/// What the caller can afford.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The largest blob to take. None over 1 MiB is taken anyway.
    pub size: u64,
    /// The most requests in flight.
    pub requests: usize,
    /// The most of those that go to one mirror.
    pub requests_per_mirror: usize,
}

/// What a [`Many`] wants done, or has to hand over.
#[derive(Debug)]
pub enum Action {
    /// Send a request, and reply with its head, each part of its body and its end.
    Send {
        /// What to call it in replies.
        id: RequestId,
        /// Where it goes.
        mirror: usize,
        /// What it is for.
        ask: Ask,
    },
    /// Drop this request. Nothing more of it is needed.
    Close(RequestId),
    /// A blob has come and is verified. None comes twice.
    Blob {
        /// Which it is.
        blob: usize,
        /// Who supplied it.
        mirror: usize,
        /// All of it.
        bytes: Bytes,
    },
    /// A mirror has sent a wrong file.
    WrongFile {
        /// The blob that it was asked for.
        blob: usize,
        /// The mirror.
        mirror: usize,
        /// Whether it is the mirror's own doing, and not perhaps a cache's.
        is_proved: bool,
    },
}

/// What a request is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ask {
    /// All of one blob.
    Plain {
        /// The blob.
        blob: usize,
        /// Whether to bypass caches, because one may have held wrong bytes.
        fresh: bool,
    },
    /// A [batch](crate::batch) of these blobs, in this order.
    Batch(Vec<usize>),
}

#[derive(Debug)]
struct Blob {
    wanted: Wanted,
    state: State,
    /// The mirrors that it is on its way from.
    asked: Vec<usize>,
    /// The mirrors that are not to be asked for it again.
    tried: Vec<usize>,
    /// The mirrors that have raced for it, once for each time.
    raced: Vec<usize>,
    /// The mirrors that sent another file, and whether that was their own doing. They are blamed
    /// only when the blob has come, since until then the hash may be the wrong one.
    suspects: Vec<(usize, bool)>,
    may_batch: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Open,
    Done,
    Missed,
}

impl Many {
    /// A fetch of `wanted` from mirrors of which `standings` says what is known.
    pub fn new(
        wanted: Vec<Wanted>,
        standings: &[Standing],
        limits: Limits,
        policy: Policy,
    ) -> Self {
        let mut many = Self {
            open: wanted.len(),
            hosts: standings.iter().map(|known| Host::new(known, limits)).collect(),
            blobs: wanted.into_iter().map(Blob::new).collect(),
            transfers: BTreeMap::new(),
            actions: VecDeque::new(),
            meter: Meter::default(),
            best_rate: 0.0,
            limits: Limits { size: limits.size.min(MAX_BLOB), ..limits },
            policy,
            next_id: 0,
            now: Duration::ZERO,
            review_at: TICK,
            is_changed: true,
        };
        for blob in 0..many.blobs.len() {
            let Wanted { size, mirrors, .. } = &many.blobs[blob].wanted;
            for mirror in mirrors {
                many.hosts[*mirror].queue.push_back(blob);
            }
            if many.hosts.is_empty() || size.is_some_and(|size| size > many.limits.size) {
                many.settle(blob, State::Missed);
            }
        }
        if many.open == 1 {
            many.hosts.iter_mut().for_each(|host| host.batches = Batches::Refused);
        }
        many
    }

    /// The next thing to do. `now` is the time on a clock that runs only while the caller listens
    /// to the network, so that no mirror is blamed for a slow disk.
    pub fn poll(&mut self, now: Duration) -> Option<Action> {
        self.now = now;
        if self.actions.is_empty() && self.open > 0 {
            let is_due = now >= self.review_at;
            if is_due {
                self.review_at = now + TICK;
                self.fail_stalled();
            }
            if std::mem::take(&mut self.is_changed) || is_due {
                self.share_out();
            }
            if is_due && self.hosts.len() > 1 {
                self.race();
            }
        }
        self.actions.pop_front()
    }

    /// When to poll again if no reply comes first, or `None` once it has ended.
    pub fn deadline(&self) -> Option<Duration> {
        (self.open > 0).then_some(self.review_at)
    }

    /// The blobs that have not come.
    pub fn missing(&self) -> Vec<usize> {
        (0..self.blobs.len()).filter(|blob| self.blobs[*blob].state != State::Done).collect()
    }

    /// Gives the mirrors a request each, in turn, until none has room or work.
    fn share_out(&mut self) {
        loop {
            let before = self.transfers.len();
            for mirror in 0..self.hosts.len() {
                self.give_work(mirror);
            }
            if self.transfers.len() == before {
                return;
            }
        }
    }

    fn give_work(&mut self, mirror: usize) {
        let Some(first) = self.next_for(mirror) else { return };
        if !self.has_room(mirror, first) || self.is_outranked(mirror, first) {
            return;
        }
        let mut blobs = Vec::new();
        let mut bytes = 0;
        while let Some(blob) = self.next_for(mirror) {
            if !self.joins(mirror, &blobs, bytes, blob) {
                break;
            }
            self.blobs[blob].asked.push(mirror);
            bytes += self.blobs[blob].size();
            blobs.push(blob);
        }
        self.send(mirror, blobs);
    }

    /// The first blob in line for `mirror` that nobody is asked for.
    fn next_for(&mut self, mirror: usize) -> Option<usize> {
        let host = &mut self.hosts[mirror];
        let is_free = |blob: &Blob| {
            blob.state == State::Open && blob.asked.is_empty() && !blob.tried.contains(&mirror)
        };
        while let Some(&blob) = host.queue.front() {
            if is_free(&self.blobs[blob]) {
                return Some(blob);
            }
            host.queue.pop_front();
        }
        while let Some(blob) = self.blobs.get(host.cursor) {
            if blob.wanted.mirrors.is_empty() && is_free(blob) {
                return Some(host.cursor);
            }
            host.cursor += 1;
        }
        while let Some(&blob) = host.retries.front() {
            if is_free(&self.blobs[blob]) {
                return Some(blob);
            }
            host.retries.pop_front();
        }
        None
    }

    fn has_room(&self, mirror: usize, blob: usize) -> bool {
        let host = &self.hosts[mirror];
        if !host.is_up(self.now) || self.transfers.len() >= self.limits.requests {
            return false;
        }
        if self.is_batched(mirror, blob) {
            return host.has_room_for_batch();
        }
        host.has_room_for_plain() && self.hosts.iter().map(Host::held).sum::<u64>() < MAX_HELD
    }

    fn is_batched(&self, mirror: usize, blob: usize) -> bool {
        self.hosts[mirror].batches != Batches::Refused && self.blobs[blob].may_batch
    }

    /// Whether `blob` can go in one request with `blobs`, which have so many `bytes`.
    fn joins(&self, mirror: usize, blobs: &[usize], bytes: u64, blob: usize) -> bool {
        let Some(first) = blobs.first() else { return true };
        self.is_batched(mirror, *first)
            && self.is_batched(mirror, blob)
            && blobs.len() < BATCH_BLOBS
            && bytes + self.blobs[blob].size() <= BATCH_BYTES
    }

    /// Whether `mirror` is to leave `blob` to a better one.
    fn is_outranked(&self, mirror: usize, blob: usize) -> bool {
        let host = &self.hosts[mirror];
        host.is_doubtful() && self.candidates(blob).any(|other| host.yields_to(&self.hosts[other]))
    }

    /// The mirrors that may yet supply `blob`.
    fn candidates(&self, blob: usize) -> impl Iterator<Item = usize> + '_ {
        let Blob { wanted, tried, .. } = &self.blobs[blob];
        let any = if wanted.mirrors.is_empty() { 0..self.hosts.len() } else { 0..0 };
        any.chain(wanted.mirrors.iter().copied())
            .filter(|mirror| !tried.contains(mirror) && !self.hosts[*mirror].is_dropped)
    }

    /// Makes one request for `blobs`, which are already marked as asked of `mirror`.
    fn send(&mut self, mirror: usize, blobs: Vec<usize>) {
        let bytes = blobs.iter().map(|blob| self.blobs[*blob].size()).sum();
        let ask = if self.is_batched(mirror, blobs[0]) {
            Ask::Batch(blobs)
        } else {
            Ask::Plain { blob: blobs[0], fresh: self.hosts[mirror].bypasses_caches }
        };
        let transfer = Transfer::new(mirror, &ask, bytes, self.now);
        self.hosts[mirror].begin(&transfer, self.now);
        self.next_id += 1;
        self.transfers.insert(self.next_id, transfer);
        self.actions.push_back(Action::Send { id: RequestId(self.next_id), mirror, ask });
    }

    /// Ends a request, and puts the blobs that it has not brought back in line.
    fn close(&mut self, id: u64) {
        let Some(transfer) = self.transfers.remove(&id) else { return };
        self.hosts[transfer.mirror].end(&transfer, self.now);
        self.actions.push_back(Action::Close(RequestId(id)));
        self.is_changed = true;
        for blob in transfer.blobs.into_iter().rev() {
            self.release(blob, transfer.mirror);
        }
    }

    /// Notes that `blob` is no longer on its way from `mirror`.
    fn release(&mut self, blob: usize, mirror: usize) {
        self.blobs[blob].asked.retain(|asked| *asked != mirror);
        // There may be a million blobs, and few are ever asked for again.
        self.blobs[blob].asked.shrink_to_fit();
        if self.blobs[blob].state != State::Open || !self.blobs[blob].asked.is_empty() {
            return;
        }
        let candidates: Vec<usize> = self.candidates(blob).collect();
        if candidates.is_empty() {
            self.settle(blob, State::Missed);
        }
        for other in candidates {
            // The blob may be why the mirror failed, so there it goes behind the others.
            let host = &mut self.hosts[other];
            if other == mirror { host.retries.push_back(blob) } else { host.queue.push_front(blob) }
        }
        self.is_changed = true;
    }

    fn settle(&mut self, blob: usize, state: State) {
        if self.blobs[blob].state == State::Open {
            self.open -= 1;
        }
        self.blobs[blob].state = state;
    }
}

impl Wanted {
    fn is_met_by(&self, bytes: &[u8]) -> bool {
        let mut check = crate::Check::new(self.checksum.as_ref());
        check.update(bytes);
        let (hash, is_met) = check.finish();
        if self.checksum.is_some() { is_met } else { hash == self.hash }
    }
}

impl Blob {
    fn new(wanted: Wanted) -> Self {
        Self {
            state: State::Open,
            asked: Vec::new(),
            tried: Vec::new(),
            raced: Vec::new(),
            suspects: Vec::new(),
            may_batch: wanted.mirrors.is_empty(),
            wanted,
        }
    }

    fn size(&self) -> u64 {
        self.wanted.size.unwrap_or(ASSUMED_SIZE)
    }
}
