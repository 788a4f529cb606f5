//! A mirror as far as one blob goes: how it can be verified, and how patient to be with it.

use super::meter::RecentRate;
use super::outboard::Outboard;
use super::shortcut::Shortcut;
use super::standing::Ranging;
use super::{Connections, Fault, GROUP, Head, Policy, Standing};
use crate::Mirror;
use std::time::Duration;
use url::{Origin, Url};

/// TCP forgets the speed of a connection that has been idle for about so long.
const WARM: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub(super) struct Peer {
    pub mirror: Mirror,
    pub standing: Standing,
    pub reported: Standing,
    pub slices: Slices,
    pub tree: Tree,
    /// Why its data is not to be used.
    pub dropped: Option<Fault>,
    /// The outboards that its data did not match while the length was unknown.
    pub mismatches: Vec<Mismatch>,
    /// Its failures since it last made progress, and of those the ones that were put down
    /// to a host that it redirects to.
    pub failures: u32,
    pub detours: u32,
    pub retry_at: Duration,
    /// Whether its latest answer said when to come back.
    has_asked_to_wait: bool,
    /// Until then it gets work only if no better mirror can take it.
    pub benched_until: Duration,
    pub connections: Connections,
    /// The connections that have finished a transfer: when, and at how many bytes per second. An
    /// HTTP client gives the next request to the last of them.
    freed: Vec<(Duration, f64)>,
    /// The most requests that the caller can spare for it.
    pub share: usize,
    /// Whether it is kept to one request at a time.
    pub is_single: bool,
    /// Its bytes in this fetch.
    pub received: RecentRate,
    /// The highest that its [recent rate](Peer::recent_rate) has been.
    pub top_rate: f64,
    /// When the newest request that it has answered was sent, and the newest that it has finished.
    pub latest_answered: Option<Duration>,
    pub latest_finished: Option<Duration>,
    pub caches: Caches,
    pub hosts: Hosts,
    pub shortcut: Shortcut,
    /// When the present measurement of its rate began, and the bytes since.
    meter: (Duration, u64),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Slices {
    Untried,
    Proved,
    Absent,
}

/// A mirror's outboard.
#[derive(Debug)]
pub(super) enum Tree {
    Untried,
    /// It is not beside the URL, which may yet redirect to a file that has one.
    Missing(Fault),
    /// It may be here, beside the file that the URL redirects to.
    Moved(Url),
    Found(Box<Outboard>),
    Unusable(Fault),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Caches {
    Used,
    Bypassed,
}

/// Who has answered for a mirror.
#[derive(Debug, PartialEq)]
pub(super) enum Hosts {
    Nobody,
    Itself,
    Another(Origin),
    Several,
}

/// The better comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    Sound,
    Benched,
    /// It is kept as the last resort.
    Liar,
}

#[derive(Debug)]
pub(super) struct Mismatch {
    pub tree: usize,
    /// What it means if that outboard's length turns out to be right.
    pub fault: Fault,
    pub offset: u64,
}

impl Peer {
    pub fn new(mirror: Mirror, known: Standing, policy: Policy) -> Self {
        let known = Standing { received: 0, verified: 0, ..known };
        let may_have_slices = mirror.may_have_slices() && !known.is_static;
        Self {
            slices: if may_have_slices { Slices::Untried } else { Slices::Absent },
            tree: match Outboard::pinned(&mirror) {
                Some(outboard) => Tree::Found(outboard.into()),
                None if mirror.is_pin() => Tree::Unusable(Fault::OnlyProofs),
                None => Tree::Untried,
            },
            dropped: if mirror.is_pin() { Some(Fault::OnlyProofs) } else { None },
            mismatches: Vec::new(),
            failures: 0,
            detours: 0,
            retry_at: Duration::ZERO,
            has_asked_to_wait: false,
            benched_until: Duration::ZERO,
            connections: Connections::new(policy.most_connections(), known.connections),
            freed: Vec::new(),
            share: usize::MAX,
            is_single: false,
            received: RecentRate::default(),
            top_rate: 0.0,
            latest_answered: None,
            latest_finished: None,
            caches: Caches::Used,
            hosts: Hosts::Nobody,
            shortcut: Shortcut::Unknown,
            meter: (Duration::ZERO, 0),
            reported: known.clone(),
            standing: known,
            mirror,
        }
    }

    pub fn outboard(&self) -> Option<&Outboard> {
        if let Tree::Found(outboard) = &self.tree { Some(outboard) } else { None }
    }

    pub fn tier(&self, now: Duration) -> Tier {
        match (self.standing.has_lied(), now < self.benched_until) {
            (true, _) => Tier::Liar,
            (false, true) => Tier::Benched,
            (false, false) => Tier::Sound,
        }
    }

    /// Whether every answer of its starts at the start of the file.
    pub fn sends_all(&self) -> bool {
        matches!(self.standing.ranging, Ranging::Ignored | Ranging::Refused)
    }

    /// How long it lets another mirror's request run before it takes that over. It
    /// grows with its own strikes, so that two slow mirrors cannot starve each other.
    pub fn patience(&self) -> Duration {
        Duration::from_millis(200 << self.standing.strikes.min(8)).max(self.standing.latency * 3)
    }

    pub fn bench(&mut self, now: Duration) {
        self.benched_until = now + Duration::from_secs(2 << (2 * self.standing.strikes.min(3)));
        self.standing.strikes += 1;
        self.standing.speed = None;
        self.shortcut.forget();
    }

    /// The same for a request of its own, on another connection.
    pub fn own_patience(&self) -> Duration {
        Duration::from_millis(400).max(4 * self.standing.round_trip.unwrap_or_default())
    }

    pub fn note_latency(&mut self, started: Duration, now: Duration) {
        let latency = now.saturating_sub(started);
        self.latest_answered = self.latest_answered.max(Some(started));
        self.standing.latency = latency;
        self.standing.round_trip = Some(self.standing.round_trip.unwrap_or(latency).min(latency));
    }

    pub fn note_head(&mut self, head: &Head) {
        self.has_asked_to_wait = head.retry_after.is_some();
        self.hosts = match (&self.hosts, head.other_host(self.mirror.url()).map(Url::origin)) {
            (Hosts::Nobody, None) => Hosts::Itself,
            (Hosts::Nobody | Hosts::Itself, Some(host)) => Hosts::Another(host),
            (Hosts::Another(first), Some(host)) if *first != host => Hosts::Several,
            _ => return,
        };
    }

    pub fn note_bytes(&mut self, count: u64, now: Duration) {
        self.standing.received += count;
        self.received.add(now, count);
        self.top_rate = self.top_rate.max(self.recent_rate(now).unwrap_or(0.0));
        let time = now.saturating_sub(self.meter.0);
        let bytes = self.meter.1 + count;
        self.meter.1 = bytes;
        if bytes >= 64 << 10 && time >= Duration::from_millis(50) {
            self.standing.note_rate(bytes, time);
            self.meter = (now, 0);
        }
    }

    /// Bytes per second on all its connections, if it has lately sent enough to tell.
    pub fn recent_rate(&self, now: Duration) -> Option<f64> {
        self.received.get(now).filter(|rate| *rate >= GROUP as f64)
    }

    pub fn note_progress(&mut self) {
        (self.failures, self.detours) = (0, 0);
    }

    pub fn note_transfer(&mut self, bytes: u64, started: Duration, now: Duration) {
        self.latest_finished = self.latest_finished.max(Some(started));
        let speed = bytes as f64 / now.saturating_sub(started).as_secs_f64().max(1e-4);
        self.standing.speed = Some(self.standing.speed.map_or(speed, |old| (old + speed) / 2.0));
        (self.standing.strikes, self.benched_until) = (0, Duration::ZERO);
    }

    pub fn note_freed(&mut self, now: Duration, speed: f64) {
        self.freed.retain(|(time, _)| now < *time + WARM);
        self.freed.push((now, speed));
    }

    /// The speed of the connection that its next request will get, unless that is a cold one.
    pub fn next_speed(&self, now: Duration) -> Option<f64> {
        let (time, speed) = *self.freed.last()?;
        (now < time + WARM).then_some(speed)
    }

    pub fn take_connection(&mut self) {
        self.freed.pop();
    }

    /// What keeps it from supplying the blob.
    pub fn obstacle(&self) -> Fault {
        let tree = if let Tree::Unusable(fault) = &self.tree { Some(fault.clone()) } else { None };
        if self.mirror.is_pin() {
            return tree.unwrap_or(Fault::OnlyProofs);
        }
        let mismatch = || self.mismatches.first().map(|mismatch| Fault::Mismatch(mismatch.offset));
        let lie = tree.clone().filter(Fault::is_lie);
        let worst = self.dropped.clone().filter(Fault::is_lie).or(lie).or_else(mismatch);
        worst.or(self.dropped.clone()).or(tree).unwrap_or(Fault::NoProof)
    }

    /// Whether a plain request might still bring the right file. What failed may have been
    /// only its outboard, or its way with ranges.
    pub fn is_unproven(&self) -> bool {
        let is_final = |fault: &Fault| match fault {
            Fault::Status(401 | 404 | 410 | 429) | Fault::OnlyProofs | Fault::Unreadable(_) => true,
            // Some hosts answer so to any range. One that is really busy may say for how long.
            Fault::Status(503) => self.has_asked_to_wait,
            _ => false,
        };
        // All of a growing file is more than any checkpoint names.
        !self.mirror.is_growing()
            && self.dropped.as_ref().is_none_or(|fault| !fault.is_lie() && !is_final(fault))
    }

    /// Forgets all that is not a lie.
    pub fn forgive(&mut self, policy: Policy) {
        if !self.obstacle().is_lie() {
            let standing = self.standing.clone();
            let reported = self.reported.clone();
            let fresh = Self::new(self.mirror.clone(), standing.clone(), policy);
            *self = Self { reported, share: self.share, ..fresh };
            self.standing = standing;
        }
    }
}
