//! How many requests a mirror gets at once.

use super::job::{Job, Line, Task};
use super::{Connections, Fetch, Policy, Traffic};
use baostream_encoding::Ranges;
use std::num::NonZeroUsize;
use std::time::Duration;

/// The most requests to a mirror, with those for proofs and for readers that are waiting.
const ROOM: usize = 64;
const ROOM_IN_BROWSER: usize = 4;
/// A browser has six connections to a host, for all that a page does.
const CONNECTIONS_IN_BROWSER: usize = 2;
/// Longer than it takes TCP to make up for a lost handshake.
const IGNORED: Duration = Duration::from_secs(2);

impl Policy {
    /// The most connections that read ahead from one mirror.
    pub(super) fn most_connections(&self) -> usize {
        let usual =
            if self.is_browser { CONNECTIONS_IN_BROWSER } else { Connections::DEFAULT_MOST };
        self.connections.map_or(usual, NonZeroUsize::get)
    }
}

impl Fetch {
    /// How many requests `mirror` has in flight, but for those that wait for a reader.
    pub fn requests(&self, mirror: usize) -> usize {
        self.sent_to(mirror).filter(|job| !self.is_early(job)).count()
    }

    /// From now on it sends `mirror` no request while that has `most`, which may be none. That is
    /// how several fetches share a limit.
    pub fn limit_requests(&mut self, mirror: usize, most: usize) {
        if most > std::mem::replace(&mut self.peers[mirror].share, most) {
            self.replan();
        }
    }

    /// How many requests `mirror` may have at once. One may always wait for its turn.
    pub(super) fn room(&self, mirror: usize) -> usize {
        let peer = &self.peers[mirror];
        if peer.is_single {
            return 1;
        }
        let usual = if self.policy.is_browser { ROOM_IN_BROWSER } else { ROOM };
        let most = self.policy.connections.map_or(usual, NonZeroUsize::get);
        most.min(peer.connections.ceiling(self.now).unwrap_or(most)).min(peer.share).max(1)
    }

    pub(super) fn may_send(&self, job: &Job) -> bool {
        let peer = &self.peers[job.mirror];
        let room = self.room(job.mirror);
        let is_limited = self.policy.connections.is_some()
            || peer.connections.ceiling(self.now).is_some()
            || room == 1;
        if !is_limited {
            return true;
        }
        // Responses that wait for a proof must not keep that from being asked for.
        let is_needed = matches!(job.task, Task::Pages)
            && self.sent_to(job.mirror).all(|other| other.line == Line::Held)
            && self.sent_to(job.mirror).any(|other| other.lacks().is_some());
        let for_proof = usize::from(job.lacks().is_some());
        is_needed || self.requests(job.mirror) + for_proof < room.min(peer.share)
    }

    /// Whether `mirror` is to have one more request. While it has too many, a connection goes on
    /// only if it is among the quick ones.
    pub(super) fn has_spare_connection(&self, mirror: usize) -> bool {
        let peer = &self.peers[mirror];
        let count = self.transfers_of(mirror).count();
        if count < peer.connections.allowed() {
            return true;
        }
        let (Some(next), Some(rate)) = (peer.next_speed(self.now), peer.recent_rate(self.now))
        else {
            return false;
        };
        let keeps_up = |job: &&Job| job.speed(self.now).is_none_or(|speed| speed >= 0.5 * next);
        count < self.policy.most_connections()
            && next > 1.5 * rate / count as f64
            && self.transfers_of(mirror).filter(keeps_up).count() < peer.connections.allowed()
    }

    /// Whether what is not `claimed` is scattered, and the requests to `mirror` are so small that
    /// its link would stand idle between them.
    pub(super) fn needs_more_in_flight(&self, mirror: usize, claimed: &Ranges) -> bool {
        let standing = &self.peers[mirror].standing;
        let size = |job: &Job| job.received + job.claim().map_or(0, Ranges::bytes);
        let asked: u64 = self.transfers_of(mirror).map(size).sum();
        let most = self.policy.most_connections().max(ROOM_IN_BROWSER);
        self.transfers_of(mirror).count() < most
            && asked < standing.bytes_in(2 * standing.round_trip.unwrap_or_default())
            && Self::unclaimed(&self.demand.due, 0, claimed).nth(1).is_some()
    }

    pub(super) fn review_connections(&mut self) {
        let received_from_all = self.peers.iter().map(|peer| peer.received.total()).sum();
        let mut requests = vec![(0, 0); self.peers.len()];
        for job in self.working().filter(|job| job.claim().is_some()) {
            let (sent, answered) = &mut requests[job.mirror];
            *sent += 1;
            *answered += usize::from(job.head.status != 0);
        }
        let hosts = self.peers.iter().filter(|peer| peer.dropped.is_none()).count();
        let is_opening = self.peers.iter().any(|peer| peer.connections.measured().is_none());
        let wanted = if is_opening { self.wanted() } else { 0 };
        for (peer, (requests, answered)) in self.peers.iter_mut().zip(requests) {
            let Some(round_trip) = peer.standing.round_trip else { continue };
            let before = peer.connections.allowed();
            let traffic = Traffic {
                requests,
                answered,
                wanted,
                hosts,
                received: peer.received.total(),
                received_from_all,
                round_trip,
            };
            peer.connections.review(self.now, traffic);
            if peer.connections.allowed() != before {
                peer.standing.connections = peer.connections.measured();
                self.plan_at = self.now;
            }
        }
    }

    /// About how many bytes the readers lack, which is not known before the length is.
    fn wanted(&self) -> u64 {
        if self.len.is_none() && self.bare.size().is_none() {
            return 0;
        }
        let later = self.demand.later.iter().next().map_or(0, |run| run.end - run.start);
        self.due_from(0).saturating_add(later)
    }

    /// Some hosts leave the connections beyond their limit waiting. That is taken for a refusal
    /// once half of the requests have been passed over for long.
    pub(super) fn withdraw_ignored(&mut self, mirror: usize) {
        let peer = &self.peers[mirror];
        let patience = IGNORED.max(2 * peer.patience());
        let is_ignored = |job: &&Job| {
            job.head.status == 0
                && job.received == 0
                && self.now >= job.started + patience
                && peer.latest_answered >= Some(job.started)
        };
        let ignored = Vec::from_iter(self.sent_to(mirror).filter(is_ignored).map(|job| job.id));
        if ignored.is_empty() || 2 * ignored.len() < self.sent_to(mirror).count() {
            return;
        }
        self.close_jobs(|job| ignored.contains(&job.id));
        self.note_refusal(mirror);
    }

    /// `mirror` has refused a request beside those that it has.
    pub(super) fn note_refusal(&mut self, mirror: usize) {
        let others = self.sent_to(mirror).count();
        let answered = self.sent_to(mirror).filter(|job| job.head.status != 0).count();
        let peer = &mut self.peers[mirror];
        peer.connections.note_refusal(self.now, others, answered);
        peer.standing.connections = Some(peer.connections.allowed());
        // Responses that are not being read would keep the host busy.
        self.close_jobs(|job| job.mirror == mirror && job.line != Line::Awaited);
    }

    pub(super) fn sent_to(&self, mirror: usize) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(move |job| job.mirror == mirror && job.line != Line::Unsent)
    }

    /// Its jobs for data that do not just wait for the readers.
    pub(super) fn transfers_of(&self, mirror: usize) -> impl Iterator<Item = &Job> {
        self.working().filter(move |job| job.mirror == mirror && job.claim().is_some())
    }
}
