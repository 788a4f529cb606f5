//! Gives a connection that has nothing to do the work of one that lags.

use super::job::{Job, Line, Task};
use super::peer::Tier;
use super::{Fetch, GROUP, RequestId, front};
use baostream_encoding::Ranges;
use std::time::Duration;

/// The least that a mirror takes from another connection of its own.
const LEAST_OWN: u64 = 4 * GROUP;
const LONGEST_SILENCE: Duration = Duration::from_secs(3);

/// The end of a job, which another request could bring sooner.
struct Offer {
    id: RequestId,
    /// The seconds that the job would still take.
    time_left: f64,
    /// The first offset to take.
    split: u64,
}

impl Fetch {
    /// Takes what `mirror` can finish sooner from the job that lags most: all of one that has gone
    /// quiet, or else a share by their speeds.
    pub(super) fn take_over(&mut self, ranked: &[usize], mirror: usize) -> Option<Ranges> {
        let offers = self.working().filter_map(|job| match job.mirror == mirror {
            true => self.offer_of_own(job),
            false => self.offer_of_other(job, mirror),
        });
        let offer = offers
            .max_by(|a, b| a.time_left.total_cmp(&b.time_left).then(b.split.cmp(&a.split)))?;
        self.accept(ranked, mirror, offer)
    }

    /// Gives a warm connection of `mirror` the end of a job of that mirror's, if a reader's window
    /// would otherwise fill up behind that job. There are so many `unclaimed` bytes in the window.
    pub(super) fn unblock_reader(
        &mut self,
        ranked: &[usize],
        mirror: usize,
        unclaimed: u64,
    ) -> Option<Ranges> {
        let peer = &self.peers[mirror];
        let [cursor] = self.demand.cursors[..] else { return None };
        let speed = peer.next_speed(self.now)?;
        let rate = peer.recent_rate(self.now)?;
        let blocks = |job: &Job| {
            let offer = self.offer_of_own(job)?;
            let room = unclaimed + front(job.claim()?)?.saturating_sub(cursor);
            let is_slow = job.speed(self.now).is_none_or(|theirs| 2.0 * theirs < speed);
            (is_slow && offer.time_left > room as f64 / rate).then_some(offer)
        };
        let offer = self.transfers_of(mirror).filter_map(blocks).min_by_key(|it| it.split)?;
        self.accept(ranked, mirror, offer)
    }

    fn accept(&mut self, ranked: &[usize], mirror: usize, offer: Offer) -> Option<Ranges> {
        let Offer { id, split, .. } = offer;
        let route = self.route(ranked, mirror)?;
        let index = self.jobs.iter().position(|job| job.id == id)?;
        self.jobs[index].is_cut = true;
        match &mut self.jobs[index].task {
            Task::Transfer(it) if front(&it.rest) < Some(split) => it.rest.remove(split..u64::MAX),
            Task::Bare(it) if front(&it.rest) < Some(split) => it.rest.remove(split..u64::MAX),
            _ => self.abandon(index, mirror),
        }
        // The next plan gives out whatever this segment leaves of what was freed.
        self.replan();
        let claimed = self.jobs.iter().filter_map(Job::claim).flat_map(Ranges::iter).collect();
        let start = Self::unclaimed(&self.demand.due, split, &claimed).next()?.start;
        let segment = self.segment(mirror, route, start, &claimed, 0);
        self.start(mirror, route, segment)?.claim().cloned()
    }

    /// Whether a job has made no progress for longer than `patience`, and than is usual for it.
    pub(super) fn is_quiet(&self, job: &Job, patience: Duration) -> bool {
        let silence = self.now.saturating_sub(job.progressed);
        if silence < patience {
            return false;
        }
        // On a slow link, or one that many connections share, groups come far apart.
        let mirror = job.waits_for();
        let Some(rate) = self.peers[mirror].recent_rate(self.now) else { return true };
        let usual = (GROUP * self.requests(mirror) as u64) as f64 / rate;
        silence >= LONGEST_SILENCE || silence.as_secs_f64() >= 3.0 * usual
    }

    /// Ends a job, all of whose work goes to `taker`.
    fn abandon(&mut self, index: usize, taker: usize) {
        let job = self.jobs.remove(index);
        self.close(&job);
        if job.mirror != taker {
            // Its patience must grow whatever its tier, or two could take turns for ever.
            let slow = &mut self.peers[job.waits_for()];
            slow.standing.strikes += u32::from(slow.tier(self.now) != Tier::Sound);
            self.note_slow(job.waits_for());
        }
    }

    fn offer_of_other(&self, job: &Job, taker: usize) -> Option<Offer> {
        let peer = &self.peers[taker];
        let patience = peer.patience();
        let rest = job.claim()?;
        let start = front(rest)?;
        let age = self.now.saturating_sub(job.started);
        if job.waits_for() == taker || age < patience {
            return None;
        }
        // A mirror that is known to be far away gets its round trip.
        let standing = &self.peers[job.waits_for()].standing;
        let allowed = standing.speed.map_or(Duration::ZERO, |_| standing.latency * 3 / 2);
        if self.is_quiet(job, patience.max(allowed)) {
            return Some(Offer { id: job.id, time_left: f64::INFINITY, split: start });
        }
        if peer.sends_all() || age < allowed {
            return None;
        }
        let theirs = job.received as f64 / age.as_secs_f64();
        // One that has not been measured, or not since it was benched, is given the chance.
        let mut ours = peer.standing.speed.unwrap_or(2.5 * theirs);
        // Its requests were measured while they shared its link.
        if peer.standing.speed.is_some() && self.transfers_of(taker).next().is_none() {
            ours = ours.max(peer.top_rate);
        }
        // A host that ignores ranges first sends all that lies before them.
        let skipped = if self.peers[job.mirror].sends_all() {
            start.saturating_sub(job.body.position)
        } else {
            0
        };
        let len = (skipped + rest.bytes()) as f64;
        let share = (len * theirs / (ours + theirs)) as u64;
        let unit = self.bare.unit();
        let mut kept = share.saturating_sub(skipped) / unit * unit;
        // What has come of a large piece would be lost.
        let begun = job.body.position.saturating_sub(start).min(unit);
        if unit > GROUP && (unit - begun) as f64 / theirs < 2.0 * unit as f64 / ours {
            kept = kept.max(unit).min(rest.bytes());
        }
        let time_left = len / theirs;
        let gains = time_left > patience.max(allowed).as_secs_f64()
            && time_left > 2.0 * (rest.bytes() - kept) as f64 / ours;
        gains.then_some(Offer { id: job.id, time_left, split: self.offset_after(rest, kept)? })
    }

    /// Connections to one mirror differ too, where packets are lost. The bytes that are on their
    /// way to the one that is cut short are wasted, so it must have much left.
    fn offer_of_own(&self, job: &Job) -> Option<Offer> {
        let peer = &self.peers[job.mirror];
        let patience = peer.own_patience();
        let rest = job.claim()?;
        let age = self.now.saturating_sub(job.started);
        if job.line != Line::Awaited || peer.sends_all() || age < patience {
            return None;
        }
        // Silence is the connection's own only if another has got its answer meanwhile.
        if self.is_quiet(job, 2 * patience) {
            let is_stuck = peer.latest_finished >= Some(job.progressed);
            let offer = Offer { id: job.id, time_left: f64::INFINITY, split: front(rest)? };
            return is_stuck.then_some(offer);
        }
        let theirs = job.speed(self.now)?;
        let has_room = peer.recent_rate(self.now).is_none_or(|rate| rate < 0.7 * peer.top_rate);
        let ours = match peer.next_speed(self.now) {
            Some(speed) => speed,
            // A new connection would gain nothing on a full link, and an old one would be lost.
            None if has_room || peer.connections.is_trying_more() => theirs,
            None => return None,
        };
        let time_left = rest.bytes() as f64 / theirs;
        // The new request loses a round trip.
        let head_start = ours * peer.standing.latency.as_secs_f64();
        let share = (rest.bytes() as f64 + head_start) * theirs / (ours + theirs);
        let kept = (share as u64).max(1).next_multiple_of(self.bare.unit());
        let gains = time_left > patience.as_secs_f64() && rest.bytes() >= kept + LEAST_OWN;
        gains.then_some(Offer { id: job.id, time_left, split: self.offset_after(rest, kept)? })
    }

    /// The start of the group, or the piece of a bare file, that follows so many bytes of `ranges`.
    fn offset_after(&self, ranges: &Ranges, bytes: u64) -> Option<u64> {
        let unit = self.bare.unit();
        ranges.iter().flat_map(|run| run.step_by(unit as usize)).nth((bytes / unit) as usize)
    }
}
