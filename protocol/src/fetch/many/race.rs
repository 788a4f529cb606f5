//! Lets mirrors with nothing else to do race for the blobs that lag, and ends the races.

use super::transfer::{Speed, Transfer};
use super::{Many, State};
use crate::batch::HEADER_LEN;
use std::collections::BTreeMap;
use std::time::Duration;

/// How long a request is watched before it is judged, and the least that a race must promise.
const PATIENCE: Duration = Duration::from_millis(200);
/// The most that a mirror races for while its rate is unknown, unless one blob has more.
const UNMEASURED_BYTES: u64 = 256 << 10;

/// A link that carries this share of its best rate is full.
const FULL: f64 = 0.85;
/// How often a mirror races for one blob that is making progress.
const MAX_RACES: usize = 3;

/// When a request is expected to have brought one of its blobs.
#[derive(Debug, Clone, Copy)]
struct Arrival {
    id: u64,
    /// Seconds from now, or `None` if it is too early to say.
    seconds: Option<f64>,
    is_queued: bool,
}

/// A blob that is on its way, and may be raced for.
#[derive(Debug, Clone, Copy)]
struct Lagging {
    blob: usize,
    /// The seconds until it is expected.
    seconds: f64,
    /// Whether it waits behind others in a batch, so that a race for it doubles nothing yet.
    is_queued: bool,
}

/// By blob, for those that are on their way.
type Arrivals = BTreeMap<usize, Vec<Arrival>>;

impl Many {
    pub(super) fn race(&mut self) {
        let mut arrivals = Arrivals::new();
        // By mirror, the bytes that it has yet to send.
        let mut backlogs = vec![0; self.hosts.len()];
        for (id, transfer) in &self.transfers {
            backlogs[transfer.mirror] += self.forecast(*id, transfer, &mut arrivals);
        }
        self.close_losers(&mut arrivals);

        let mut lagging = Vec::new();
        for (blob, arrivals) in &arrivals {
            let known: Option<Vec<f64>> = arrivals.iter().map(|it| it.seconds).collect();
            if let Some(seconds) = known.and_then(|known| known.into_iter().reduce(f64::min)) {
                let is_queued = arrivals.iter().all(|it| it.is_queued);
                lagging.push(Lagging { blob: *blob, seconds, is_queued });
            }
        }
        lagging.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        let mut mirrors = Vec::from_iter(0..self.hosts.len());
        mirrors.sort_by_key(|mirror| {
            let host = &self.hosts[*mirror];
            let rate = host.rate(self.now).unwrap_or(0.0) as u64;
            (host.is_doubtful(), !host.has_supplied, std::cmp::Reverse(rate))
        });
        let rate = self.meter.rate(self.now, 2 * PATIENCE).unwrap_or(0.0);
        self.best_rate = self.best_rate.max(rate);
        for mirror in mirrors {
            if self.next_for(mirror).is_none() {
                self.enter(mirror, backlogs[mirror], rate, &mut lagging);
            }
        }
    }

    /// Adds a request's blobs to `arrivals`, and gives the bytes that it has yet to bring.
    fn forecast(&self, id: u64, transfer: &Transfer, arrivals: &mut Arrivals) -> u64 {
        let speed = transfer.speed(self.now, self.patience(transfer));
        let mut bytes = 0;
        for (place, &blob) in transfer.blobs.iter().enumerate() {
            bytes += if transfer.is_batch() {
                HEADER_LEN as u64 + self.blobs[blob].size()
            } else {
                transfer.head.size().unwrap_or(transfer.expected)
            };
            let left = bytes.saturating_sub(transfer.partial()).max(1);
            let seconds = match speed {
                Speed::Unknown => None,
                Speed::Silent => Some(f64::INFINITY),
                Speed::Measured(rate) => Some(left as f64 / rate),
            };
            if self.blobs[blob].state == State::Open {
                arrivals.entry(blob).or_default().push(Arrival {
                    id,
                    seconds,
                    is_queued: place > 0,
                });
            }
        }
        bytes.saturating_sub(transfer.partial())
    }

    /// A mirror that is known to be far away gets its round trip.
    fn patience(&self, transfer: &Transfer) -> Duration {
        match self.hosts[transfer.mirror].round_trip {
            Some(round_trip) if transfer.head.status == 0 => PATIENCE + round_trip,
            _ => PATIENCE,
        }
    }

    /// Closes each request whose blobs have all come, or will come sooner from others.
    fn close_losers(&mut self, arrivals: &mut Arrivals) {
        for id in Vec::from_iter(self.transfers.keys().copied()) {
            let is_lost = |blob: &usize| {
                let Some(all) = arrivals.get(blob) else { return true };
                let own = all.iter().find(|it| it.id == id).and_then(|it| it.seconds);
                own.is_some_and(|own| all.iter().filter_map(|it| it.seconds).any(|it| it < own))
            };
            let blobs = &self.transfers[&id].blobs;
            if blobs.is_empty() || !blobs.iter().all(is_lost) {
                continue;
            }
            for blob in blobs {
                if let Some(all) = arrivals.get_mut(blob) {
                    all.retain(|it| it.id != id);
                }
            }
            self.close(id);
        }
    }

    /// Asks `mirror` for those of `lagging` that it should bring sooner, and takes them off that.
    /// All mirrors together now have that `rate`.
    fn enter(&mut self, mirror: usize, mut backlog: u64, rate: f64, lagging: &mut Vec<Lagging>) {
        // If bytes come as fast as they ever did, the limit may be the client's own link, and a
        // second copy of a blob would only take from the first.
        let own = self.hosts[mirror].rate(self.now);
        let is_link_full = own.is_some_and(|own| rate > FULL * self.best_rate.max(own));
        let mut blobs = Vec::new();
        let mut bytes = 0;
        lagging.retain(|&Lagging { blob, seconds, is_queued }| {
            let is_wasteful = is_link_full && !is_queued && seconds.is_finite();
            if is_wasteful || !self.may_win(mirror, backlog, blob, seconds) {
                return true;
            }
            if !self.joins(mirror, &blobs, bytes, blob) {
                self.send(mirror, std::mem::take(&mut blobs));
                bytes = 0;
            }
            if !self.has_room(mirror, blob) {
                return true;
            }
            self.blobs[blob].asked.push(mirror);
            self.blobs[blob].raced.push(mirror);
            backlog += self.blobs[blob].size();
            bytes += self.blobs[blob].size();
            blobs.push(blob);
            false
        });
        if !blobs.is_empty() {
            self.send(mirror, blobs);
        }
    }

    /// Whether `mirror`, behind `backlog` bytes, should bring `blob` in less than `seconds`.
    fn may_win(&self, mirror: usize, backlog: u64, blob: usize, seconds: f64) -> bool {
        let host = &self.hosts[mirror];
        let bytes = backlog + self.blobs[blob].size();
        let is_trusted = backlog == 0 || bytes <= UNMEASURED_BYTES || host.rate(self.now).is_some();
        // One that has lost a race may do better once it has nothing else to send.
        let races = self.blobs[blob].raced.iter().filter(|raced| **raced == mirror).count();
        let has_lost = seconds.is_finite() && races >= if backlog == 0 { MAX_RACES } else { 1 };
        is_trusted
            && !has_lost
            && host.time_for(bytes, self.now) + PATIENCE.as_secs_f64() < seconds
            && !self.blobs[blob].asked.contains(&mirror)
            && self.candidates(blob).any(|candidate| candidate == mirror)
    }
}
