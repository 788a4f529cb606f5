//! How many connections a host gets.
//!
//! One TCP connection is held back by packet loss and by a host's cap, and neither shows in the
//! round trip or the rate. So the number is found by trial: it is doubled for as long as that
//! raises the rate, and then lowered for as long as that does not lower it. It comes down in small
//! steps, since the connections that remain take time to fill the room. Between trials it rests,
//! unless the rate falls.
//!
//! On a far link each trial takes a second, and slow start as long again. So a large transfer there
//! opens with many connections, and finds out afterwards how many it needs.

use super::GROUP;
use super::history::{History, Rates};
use std::time::Duration;

/// The number to start with. The second connection hides the gap between requests.
const FIRST: usize = 2;
/// On a link with at least this round trip, up to so many open a transfer: one for each so many
/// bytes, and past the first few only three times as many as the host is answering.
const FAR: Duration = Duration::from_millis(15);
const OPENING: usize = 16;
const BYTES_FOR_EACH: u64 = 4 << 20;
/// So many are kept once they are open. With fewer, each gap between requests is felt.
const FEW: usize = 4;
/// How many round trips TCP's slow start may take, which is not to be mistaken for a gain.
const SLOW_START: u32 = 10;
/// After a change, so many round trips pass before the rate is measured, and so many more while
/// it is. On a near link the times apply.
const ROUND_TRIPS: u32 = 4;
const WARM_UP: Duration = Duration::from_millis(100);
const MEASUREMENT: Duration = Duration::from_millis(200);
/// The share by which more connections must raise the rate, and by which fewer may lower it.
const GAIN: f64 = 0.12;
const LOSS: f64 = 0.06;
/// The connections that remain get so many periods to make up for those that were given up.
const PERIODS_TO_RECOVER: u32 = 5;
/// A rate that was once higher by this share has fallen, so the link has room.
const FALL: f64 = 0.2;
const FIRST_REST: Duration = Duration::from_secs(15);
const LONGEST_REST: Duration = Duration::from_secs(120);
/// How long a host that has refused a connection is not offered it again, the first time.
const FIRST_REFUSAL: Duration = Duration::from_secs(30);

/// The number of connections to one host, which follows the measured rate.
///
/// The caller keeps [`Connections::allowed`] requests in flight while it has work for them, and
/// calls [`Connections::review`] a few dozen times a second.
#[derive(Debug)]
pub(crate) struct Connections {
    count: usize,
    most: usize,
    phase: Phase,
    period: Option<Period>,
    history: History,
    /// The kind of trial that ends the next rest.
    next: Trial,
    rest: Duration,
    ceiling: Option<Ceiling>,
}

/// What has been seen of a host until now.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Traffic {
    /// Its requests in flight.
    pub requests: usize,
    /// How many of those it has begun to answer.
    pub answered: usize,
    /// The bytes that are still wanted, and how many hosts share them.
    pub wanted: u64,
    pub hosts: usize,
    /// The bytes from it so far.
    pub received: u64,
    /// The same from all hosts. Connections that only take from another host's gain nothing.
    pub received_from_all: u64,
    /// How long its quickest answer took to begin.
    pub round_trip: Duration,
}

#[derive(Debug, Clone, Copy)]
enum Phase {
    /// Nothing has been measured, nor was known.
    Opening,
    /// It goes on with the number that an earlier transfer found.
    Starting,
    /// The count has been raised, and gave these rates before.
    TryingMore(Rates),
    /// It has been lowered from `from`, and the rate has been lower for so many periods since.
    TryingFewer { from: usize, lower: u32 },
    /// The trials have ended at the rates `level`.
    Resting { until: Duration, level: Rates },
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Trial {
    More,
    Fewer,
}

/// A measurement under way.
#[derive(Debug)]
struct Period {
    started: Duration,
    /// The traffic at its start.
    traffic: Traffic,
    /// The sum of the seconds for which each request was in flight, up to `reviewed`.
    request_seconds: f64,
    reviewed: Duration,
    is_warm: bool,
}

/// As many connections as a host has been seen to take.
#[derive(Debug, Clone, Copy)]
struct Ceiling {
    count: usize,
    since: Duration,
    lasts: Duration,
}

impl Connections {
    /// The most for one host, unless the user says otherwise.
    pub const DEFAULT_MOST: usize = 32;

    /// Never more than `most`. It starts at `known`, if that number has been found before.
    pub fn new(most: usize, known: Option<usize>) -> Self {
        Self {
            count: known.unwrap_or(FIRST).min(most),
            most,
            phase: if known.is_some() { Phase::Starting } else { Phase::Opening },
            period: None,
            history: History::default(),
            next: Trial::Fewer,
            rest: FIRST_REST,
            ceiling: None,
        }
    }

    /// How many requests to keep in flight.
    pub fn allowed(&self) -> usize {
        self.count
    }

    /// The same, once that rests on a measurement.
    pub fn measured(&self) -> Option<usize> {
        if matches!(self.phase, Phase::Opening) { None } else { Some(self.count) }
    }

    /// Whether it has just added connections, to see what they bring.
    pub fn is_trying_more(&self) -> bool {
        matches!(self.phase, Phase::TryingMore(_))
    }

    /// The most requests of any kind that the host takes, if it has lately refused more.
    pub fn ceiling(&self, now: Duration) -> Option<usize> {
        let ceiling = self.ceiling?;
        (now < ceiling.since + ceiling.lasts).then_some(ceiling.count)
    }

    /// The host has refused a request while it had so many `others`, of which it has `answered`
    /// so many.
    pub fn note_refusal(&mut self, now: Duration, others: usize, answered: usize) {
        let count = answered.max(others.div_ceil(2)).clamp(1, self.most);
        self.ceiling = Some(match (self.ceiling, self.ceiling(now)) {
            (Some(old), Some(_)) => Ceiling { count: count.min(old.count), ..old },
            (Some(old), None) => Ceiling { count, since: now, lasts: old.lasts.saturating_mul(2) },
            (None, _) => Ceiling { count, since: now, lasts: FIRST_REFUSAL },
        });
        if count < self.count {
            self.change_to(count);
            self.history.best = Rates::default();
            self.rest(now, self.history.last);
        }
    }

    /// Measures, and changes the number if it is time to.
    pub fn review(&mut self, now: Duration, traffic: Traffic) {
        let most = self.ceiling(now).unwrap_or(self.most);
        if self.count < FIRST.min(most) {
            self.change_to(FIRST);
        }
        if matches!(self.phase, Phase::Opening) && self.count < opening(traffic).min(most) {
            self.change_to(opening(traffic).min(most));
        }
        let Some(rates) = self.measure(now, traffic) else { return };
        let has_fallen = self.history.best.exceeds(self.history.last.max(rates), FALL);
        let last = self.history.last;
        self.history.add(rates);
        match self.phase {
            Phase::Opening | Phase::Starting => self.try_more(now, most, rates),
            // Making up for a dip is no gain.
            Phase::TryingMore(_) if self.history.is_at_plateau() => self.take_back(now, rates),
            Phase::TryingMore(before) if rates.exceeds(before, GAIN) => {
                self.try_more(now, most, rates);
            }
            // Loss may have slowed the old connections by as much as the new ones brought.
            Phase::TryingMore(_) if has_fallen => {
                self.history.best = rates;
                self.try_more(now, most, rates);
            }
            Phase::TryingMore(_) => self.take_back(now, rates),
            Phase::TryingFewer { .. } if !self.history.steady.exceeds(rates, LOSS) => {
                self.try_fewer(now, rates);
            }
            Phase::TryingFewer { from, lower } if lower + 1 < PERIODS_TO_RECOVER => {
                self.phase = Phase::TryingFewer { from, lower: lower + 1 };
            }
            Phase::TryingFewer { from, .. } => {
                self.change_to(from.min(most));
                // The link may have become slower, which the rest will show.
                let level = std::mem::take(&mut self.history.steady);
                self.rest(now, level);
            }
            Phase::Resting { until, level } => {
                // A full link has a steady rate, so any change says that there may be room.
                let has_changed = has_fallen || last.min(rates).exceeds(level, FALL);
                if has_changed && self.count < most {
                    self.try_more(now, most, last.max(rates));
                } else if now >= until {
                    self.end_rest(now, most, last.max(rates));
                }
            }
        }
    }

    fn end_rest(&mut self, now: Duration, most: usize, rates: Rates) {
        if self.count > FEW && (self.next == Trial::Fewer || self.count >= most) {
            self.next = Trial::More;
            self.try_fewer(now, rates);
        } else {
            self.next = Trial::Fewer;
            self.try_more(now, most, rates);
        }
    }

    fn try_more(&mut self, now: Duration, most: usize, before: Rates) {
        if self.count < most {
            self.change_to(most.min(2 * self.count));
            self.phase = Phase::TryingMore(before);
        } else {
            self.history.best = before;
            self.rest(now, before);
        }
    }

    /// Gives up the connections that the last doubling added.
    fn take_back(&mut self, now: Duration, before: Rates) {
        let half = self.count / 2;
        self.try_fewer(now, before);
        self.count = self.count.min(half.max(FEW));
    }

    fn try_fewer(&mut self, now: Duration, before: Rates) {
        if self.count > FEW {
            self.phase = Phase::TryingFewer { from: self.count, lower: 0 };
            self.change_to(FEW.max(self.count * 3 / 4));
        } else {
            self.rest(now, before.max(self.history.steady));
        }
    }

    fn rest(&mut self, now: Duration, level: Rates) {
        self.phase = Phase::Resting { until: now + self.rest, level };
        self.rest = LONGEST_REST.min(2 * self.rest);
    }

    fn change_to(&mut self, count: usize) {
        self.count = count;
        self.period = None;
    }

    /// The rates of a period that has just ended, if the connections were in use for it.
    fn measure(&mut self, now: Duration, traffic: Traffic) -> Option<Rates> {
        // Connections that are given up first finish their requests.
        if traffic.requests > self.count || traffic.requests == 0 {
            self.period = None;
            return None;
        }
        let period = self.period.get_or_insert(Period::new(now, traffic, false));
        let since_review = now.saturating_sub(period.reviewed);
        period.request_seconds += traffic.requests as f64 * since_review.as_secs_f64();
        period.reviewed = now;

        let elapsed = now.saturating_sub(period.started);
        let received = traffic.received.saturating_sub(period.traffic.received);
        let shortest = if period.is_warm { MEASUREMENT } else { WARM_UP };
        let is_enough = !period.is_warm || received >= 2 * GROUP * self.count as u64;
        let is_first = !period.is_warm && matches!(self.phase, Phase::Opening | Phase::Starting);
        let round_trips = if is_first { SLOW_START } else { ROUND_TRIPS };
        if elapsed < shortest.max(round_trips * traffic.round_trip) || !is_enough {
            return None;
        }
        let ended = std::mem::replace(period, Period::new(now, traffic, true));
        let seconds = elapsed.as_secs_f64();
        let were_used = ended.request_seconds > 0.4 * self.count as f64 * seconds;
        let from_all = traffic.received_from_all.saturating_sub(ended.traffic.received_from_all);
        let rates = Rates { own: received as f64 / seconds, all: from_all as f64 / seconds };
        (ended.is_warm && were_used).then_some(rates)
    }
}

/// How many connections a transfer gets before anything has been measured.
fn opening(traffic: Traffic) -> usize {
    if traffic.round_trip < FAR {
        return FIRST;
    }
    let most = (3 * traffic.answered).clamp(FEW, OPENING);
    let worth = (traffic.wanted / BYTES_FOR_EACH).min(most as u64) as usize;
    worth / traffic.hosts.max(1)
}

impl Period {
    fn new(now: Duration, traffic: Traffic, is_warm: bool) -> Self {
        Self { started: now, traffic, request_seconds: 0.0, reviewed: now, is_warm }
    }
}
