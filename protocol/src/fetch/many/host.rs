//! A mirror as far as small blobs go: its line of blobs, its room, and how it has done.

use super::Limits;
use super::transfer::Transfer;
use crate::fetch::Standing;
use crate::fetch::standing::ASSUMED_RATE;
use std::collections::VecDeque;
use std::time::Duration;

/// How many plain requests it gets at first, and on a near link.
const FIRST_WINDOW: usize = 16;
/// The most bytes that those may be for.
const MAX_HELD: u64 = 16 << 20;
const MAX_BATCHES: usize = 8;
/// One that lacks so many blobs in a row may have none.
const MANY_MISSES: usize = 16;
/// Fewer bytes than this say nothing about its rate.
const SAMPLE: u64 = 64 << 10;

#[derive(Debug)]
pub(super) struct Host {
    /// Its line of blobs is `queue`, then all from `cursor` on that any mirror may have, and then
    /// `retries`. Those that are no longer free are passed over.
    pub queue: VecDeque<usize>,
    pub cursor: usize,
    pub retries: VecDeque<usize>,
    pub batches: Batches,
    pub bypasses_caches: bool,
    pub has_lied: bool,
    pub is_dropped: bool,
    /// Whether it has supplied a blob since it last used up its retries.
    pub has_supplied: bool,
    /// Its failures, and the blobs that it has lacked, since it last supplied one.
    pub failures: u32,
    pub misses: usize,
    pub retry_at: Duration,
    /// How long its quickest answer took to begin.
    pub round_trip: Option<Duration>,
    pub received: u64,
    load: Load,
    /// How many requests it may have, and the most that this may grow to.
    window: usize,
    max_window: usize,
    /// For how long it has had requests, up to `busy_since`.
    busy: Duration,
    busy_since: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Batches {
    Untried,
    Served,
    /// It is a static host, or stands behind something that lets no batch through.
    Refused,
}

/// Its requests in flight, and the bytes that the plain ones are for.
#[derive(Debug, Default)]
struct Load {
    batches: usize,
    plain: usize,
    held: u64,
}

impl Host {
    pub fn new(known: &Standing, limits: Limits) -> Self {
        let may_batch = !known.is_static && !known.has_lied();
        let max_window = limits.requests_per_mirror.max(1);
        Self {
            queue: VecDeque::new(),
            cursor: 0,
            retries: VecDeque::new(),
            batches: if may_batch { Batches::Untried } else { Batches::Refused },
            bypasses_caches: false,
            has_lied: known.has_lied(),
            is_dropped: false,
            has_supplied: false,
            failures: 0,
            misses: 0,
            retry_at: Duration::ZERO,
            round_trip: None,
            received: 0,
            load: Load::default(),
            window: FIRST_WINDOW.min(max_window),
            max_window,
            busy: Duration::ZERO,
            busy_since: Duration::ZERO,
        }
    }

    pub fn is_up(&self, now: Duration) -> bool {
        !self.is_dropped && now >= self.retry_at
    }

    pub fn requests(&self) -> usize {
        self.load.batches + self.load.plain
    }

    pub fn held(&self) -> u64 {
        self.load.held
    }

    pub fn has_room_for_batch(&self) -> bool {
        self.requests() < self.window && self.load.batches < MAX_BATCHES
    }

    pub fn has_room_for_plain(&self) -> bool {
        self.requests() < self.window && self.load.held < MAX_HELD
    }

    pub fn is_doubtful(&self) -> bool {
        self.has_lied || self.misses >= MANY_MISSES
    }

    /// A liar is the last resort. One that lacks much keeps one request, in case that changes.
    pub fn yields_to(&self, other: &Self) -> bool {
        if self.has_lied { !other.has_lied } else { self.requests() > 0 && !other.is_doubtful() }
    }

    pub fn begin(&mut self, transfer: &Transfer, now: Duration) {
        if self.requests() == 0 {
            self.busy_since = now;
        }
        if transfer.is_batch() {
            self.load.batches += 1;
        } else {
            self.load.plain += 1;
            self.load.held += transfer.expected;
        }
    }

    pub fn end(&mut self, transfer: &Transfer, now: Duration) {
        if transfer.is_batch() {
            self.load.batches -= 1;
        } else {
            self.load.plain -= 1;
            self.load.held -= transfer.expected;
        }
        self.busy += now.saturating_sub(self.busy_since);
        self.busy_since = now;
    }

    pub fn note_blob(&mut self) {
        self.has_supplied = true;
        self.failures = 0;
        self.misses = 0;
        // Near by, more requests would only wait for each other.
        let useful = FIRST_WINDOW.max(4 * self.round_trip.unwrap_or_default().as_millis() as usize);
        self.window = (self.window + 1).min(useful).min(self.max_window);
    }

    /// It has failed, perhaps under more requests than it can bear.
    pub fn narrow(&mut self) {
        self.window = self.window.div_ceil(2);
    }

    /// Bytes per second on all its connections, if it has sent enough to tell.
    pub fn rate(&self, now: Duration) -> Option<f64> {
        let mut busy = self.busy;
        if self.requests() > 0 {
            busy += now.saturating_sub(self.busy_since);
        }
        (self.received >= SAMPLE).then(|| self.received as f64 / busy.as_secs_f64().max(1e-4))
    }

    /// The seconds in which it may be hoped to bring `bytes`.
    pub fn time_for(&self, bytes: u64, now: Duration) -> f64 {
        let rate = self.rate(now).unwrap_or(ASSUMED_RATE);
        self.round_trip.unwrap_or_default().as_secs_f64() + bytes as f64 / rate
    }
}
