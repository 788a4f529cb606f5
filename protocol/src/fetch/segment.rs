//! Which bytes a request is for.

use super::job::Route;
use super::standing::Ranging;
use super::{Fetch, GROUP};
use baostream_encoding::Ranges;
use std::iter::Peekable;
use std::{ops::Range, time::Duration};

/// The bounds of a segment. The smallest is also what comes along with the length, so that a
/// small blob takes one request.
pub(super) const MIN_SEGMENT: u64 = 256 << 10;
const MAX_SEGMENT: u64 = 64 << 20;
/// A browser takes in all of an answer, even while nobody reads it.
const MAX_SEGMENT_IN_BROWSER: u64 = 32 << 20;
/// The most groups in a segment, which bounds the proof that is held for it.
const MAX_GROUPS: u64 = 4096;
/// The most ranges in a request. It is our server's own limit.
const MAX_RANGES: usize = 64;
/// How many of the wanted ranges count in sharing them out.
const COUNTED_RANGES: usize = 2048;
/// A connection is idle for a round trip between two requests, so a segment is the work of so many
/// round trips, within these times.
const ROUND_TRIPS: u32 = 40;
const SHORT: Duration = Duration::from_secs(1);
const LONG: Duration = Duration::from_secs(6);
/// No segment is cut to less work than this, just to give each connection some.
const SHORTEST: Duration = Duration::from_millis(150);

impl Fetch {
    /// As many unclaimed bytes from `start` on as suit `mirror`, which has `others` beside it.
    pub(super) fn segment(
        &self,
        mirror: usize,
        route: Route,
        start: u64,
        claimed: &Ranges,
        others: u64,
    ) -> Ranges {
        let mut runs = Self::unclaimed(&self.demand.due, start, claimed).peekable();
        let first = runs.peek().cloned().unwrap_or_default();
        let len = match others {
            0 => self.len_alone(mirror),
            _ => self.len_in_company(mirror, start, others),
        };
        let (most, ranging) = match route {
            Route::Slices => (MAX_SEGMENT, self.peers[mirror].standing.ranging),
            Route::Bare => (MAX_SEGMENT, Ranging::One),
            Route::Outboard(tree) => {
                let group =
                    self.peers[tree].outboard().map_or(GROUP, |it| it.layout.group().bytes());
                (MAX_SEGMENT.min(MAX_GROUPS * group), self.ranging(mirror))
            }
        };
        let most = if self.policy.is_browser { most.min(MAX_SEGMENT_IN_BROWSER) } else { most };
        let len = len.clamp(self.least_len(mirror, others), most).next_multiple_of(GROUP);
        // Alone, a mirror is asked for what is wanted later too, which saves it the gaps.
        let later = Self::unclaimed(&self.demand.later, first.end, claimed).next();
        let later = later.filter(|later| others == 0 && later.start == first.end);
        // A reader's own request is not to wait for another's, nor can a slice have gaps
        // that it does not prove.
        let is_single =
            self.demand.cursors.len() > 1 || (route == Route::Slices && ranging != Ranging::Many);
        match later {
            None if !is_single => self.batch(mirror, ranging, &mut runs, len),
            _ => Ranges::from(start..later.unwrap_or(first).end.min(start + len)),
        }
    }

    fn len_alone(&self, mirror: usize) -> u64 {
        let peer = &self.peers[mirror];
        let count = peer.connections.allowed().min(self.room(mirror)).max(1) as u64;
        if count == 1 || peer.sends_all() || self.policy.is_browser {
            return peer.standing.bytes_in(self.segment_time(mirror));
        }
        let all = peer.standing.bytes_in(Duration::from_secs(1)) as f64;
        let (speed, time) = match peer.next_speed(self.now) {
            Some(speed) if speed * count as f64 > all => {
                (speed.min(all), self.segment_time(mirror))
            }
            // A slow one may soon be given up.
            Some(speed) => (speed, self.segment_time(mirror) / 2),
            None => {
                // A cold connection must first show its speed. Those that start together get
                // different lengths, so that their gaps do not coincide.
                let place = count.min(self.transfers_of(mirror).count() as u64 + 1);
                let stagger = (count + place) as f64 / (2 * count) as f64;
                (all / count as f64, self.segment_time(mirror).mul_f64(stagger / 3.0))
            }
        };
        // All connections finish together at the end, and each is done before a reader gets there.
        let left = self.due_from(0) as f64 / peer.recent_rate(self.now).unwrap_or(all);
        let most = match self.demand.later.is_empty() {
            true => left,
            // Until more connections prove of use, one goes on beyond the reader's window.
            false if count <= 2 => f64::INFINITY,
            false => 0.7 * left,
        };
        (speed * time.as_secs_f64().min(most).max(SHORTEST.as_secs_f64())) as u64
    }

    /// With company, segments shrink towards the end, so that all mirrors finish together.
    fn len_in_company(&self, mirror: usize, start: u64, others: u64) -> u64 {
        let peer = &self.peers[mirror];
        let count = peer.connections.allowed() as u64;
        let mut share = self.due_from(start) / ((count + 2) * others + 1);
        // Much slower company is not worth the round trips that small segments cost.
        if let Some(own) = peer.recent_rate(self.now) {
            let all: f64 = self.peers.iter().filter_map(|it| it.recent_rate(self.now)).sum();
            let part = own / (own + 4.0 * (all - own));
            share = share.max((self.due_from(0) as f64 * part) as u64 / count);
        }
        let seconds = (4 * peer.standing.latency).max(SHORT).as_secs_f64();
        share.min((peer.standing.speed.unwrap_or(0.0) * seconds) as u64)
    }

    /// A slow mirror among others gets little at a time, or all would wait for it.
    fn least_len(&self, mirror: usize, others: u64) -> u64 {
        let peer = &self.peers[mirror];
        match peer.recent_rate(self.now) {
            Some(rate) if others > 0 && !peer.sends_all() => {
                let len = rate * self.segment_time(mirror).as_secs_f64() / 2.0;
                (len as u64).clamp(2 * GROUP, MIN_SEGMENT)
            }
            _ => MIN_SEGMENT,
        }
    }

    fn segment_time(&self, mirror: usize) -> Duration {
        let round_trip = self.peers[mirror].standing.round_trip.unwrap_or_default();
        (ROUND_TRIPS * round_trip).clamp(SHORT, LONG)
    }

    pub(super) fn due_from(&self, start: u64) -> u64 {
        let runs = self.demand.due.within(start..u64::MAX).take(COUNTED_RANGES);
        runs.map(|run| run.end - run.start).sum()
    }

    /// Whether `mirror` ignores ranges, and would still be sending what lies before `start` when
    /// the others have brought all that is due.
    pub(super) fn is_out_of_reach(&self, mirror: usize, start: u64) -> bool {
        let peer = &self.peers[mirror];
        if !peer.sends_all() || peer.top_rate == 0.0 {
            return false;
        }
        let is_other = |other: &usize| *other != mirror && self.transfers_of(*other).count() > 0;
        let others = (0..self.peers.len()).filter(is_other);
        let rate: f64 = others.filter_map(|other| self.peers[other].recent_rate(self.now)).sum();
        let positions = self.sent_to(mirror).map(|job| job.body.position);
        let position = positions.filter(|position| *position <= start).max().unwrap_or(0);
        (start - position) as f64 * rate > self.due_from(0) as f64 * peer.top_rate
    }

    /// Takes from `runs` as many as go well in one request, up to `len` bytes. A host that
    /// sends one range also sends the gaps that cost less than another request would.
    pub(super) fn batch(
        &self,
        mirror: usize,
        ranging: Ranging,
        runs: &mut Peekable<impl Iterator<Item = Range<u64>>>,
        len: u64,
    ) -> Ranges {
        let requests = self.room(mirror).clamp(1, self.policy.most_connections()) as u64;
        let (count, gap) = match ranging {
            Ranging::Many => (MAX_RANGES, u64::MAX),
            Ranging::One => (MAX_RANGES, self.peers[mirror].standing.bandwidth_delay() / requests),
            Ranging::Ignored | Ranging::Refused => (usize::MAX, u64::MAX),
        };
        let mut batch = Ranges::new();
        let mut left = len;
        let mut end = None;
        for _ in 0..count {
            let is_near = |run: &Range<u64>| end.is_none_or(|end| run.start - end <= gap);
            let Some(run) = runs.next_if(|run| left > 0 && is_near(run)) else { break };
            let taken = left.min(run.end - run.start);
            batch.insert(run.start..run.start + taken);
            (left, end) = (left - taken, Some(run.end));
        }
        batch
    }

    /// The parts of `ranges` from `start` on that no job has claimed.
    pub(super) fn unclaimed<'a>(
        ranges: &'a Ranges,
        start: u64,
        claimed: &'a Ranges,
    ) -> impl Iterator<Item = Range<u64>> + 'a {
        let runs = ranges.within(start / GROUP * GROUP..u64::MAX);
        runs.flat_map(|run| claimed.gaps(run).iter().collect::<Vec<_>>())
    }

    /// The unclaimed offset that a reader will need soonest, and how far that reader has to go.
    pub(super) fn most_urgent(&self, claimed: &Ranges) -> Option<(u64, u64)> {
        let after =
            |cursor: u64| Some(Self::unclaimed(&self.demand.due, cursor, claimed).next()?.start);
        let near = self.demand.cursors.iter().filter_map(|cursor| {
            after(*cursor).map(|start| (start, start.saturating_sub(*cursor)))
        });
        near.min_by_key(|(_, distance)| *distance).or_else(|| Some((after(0)?, u64::MAX)))
    }
}
