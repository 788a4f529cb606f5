//! What is known of each mirror, and how patient to be with it.

use super::Fault;
use super::outboard::Outboard;
use crate::Mirror;
use std::time::Duration;

/// When to give up on a request or a mirror.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Policy {
    /// A request that brings less than 16 KiB in this time has stalled. 30 s.
    pub timeout: Duration,
    /// How often to try a mirror again without progress in between. 5.
    pub retries: u32,
    /// Whether wrong bytes are first put down to a cache, so that the mirror gets
    /// one more try with [`fresh`](super::Request::fresh) requests. No.
    pub suspect_caches: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(30), retries: 5, suspect_caches: false }
    }
}

impl Policy {
    /// How long to wait after so many failures in a row, or `None` to give up: also
    /// if the server asks for more than ten minutes.
    pub fn backoff(&self, failures: u32, retry_after: Option<Duration>) -> Option<Duration> {
        let doubled = Duration::from_millis(100 << failures.min(8));
        let wait = doubled.max(retry_after.unwrap_or_default());
        (failures <= self.retries && wait <= Duration::from_secs(600)).then_some(wait)
    }
}

/// How a mirror has done. Pass it on to the fetch of the next blob.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Standing {
    /// The bytes of all its bodies, proofs included.
    pub received: u64,
    /// The verified bytes that it supplied.
    pub verified: u64,
    /// Its first lie, or else its latest fault.
    pub fault: Option<Fault>,
    /// Bytes per second on one connection, waiting included.
    pub(super) speed: Option<f64>,
    pub(super) latency: Duration,
    /// How many times in a row it has been slow or has failed.
    pub(super) strikes: u32,
    /// It is a static host, so there is no use in asking for slices.
    pub(super) is_static: bool,
}

impl Standing {
    /// Whether it is proved to have sent wrong bytes.
    pub fn has_lied(&self) -> bool {
        self.fault.as_ref().is_some_and(Fault::is_lie)
    }

    /// Notes a fault. A lie is never forgotten.
    #[doc(hidden)]
    pub fn note(&mut self, fault: Fault) {
        if !self.has_lied() {
            self.fault = Some(fault);
        }
    }

    /// Takes over the counts of `latest`, and the rest of it if that is no longer as
    /// it was last `reported`.
    pub(super) fn absorb(&mut self, latest: &mut Self, reported: &mut Self) {
        self.received += std::mem::take(&mut latest.received);
        self.verified += std::mem::take(&mut latest.verified);
        if latest != reported {
            reported.clone_from(latest);
            let fault = self.fault.take();
            *self =
                Self { received: self.received, verified: self.verified, fault, ..latest.clone() };
            latest.fault.clone().into_iter().for_each(|fault| self.note(fault));
        }
    }
}

/// A mirror, as far as this blob goes.
#[derive(Debug)]
pub(super) struct Peer {
    pub mirror: Mirror,
    pub standing: Standing,
    pub reported: Standing,
    /// Whether to ask it for slices, and whether one has verified.
    pub slices: bool,
    pub slices_proved: bool,
    pub tree: Tree,
    /// Why its data is not to be used.
    pub dropped: Option<Fault>,
    /// The outboards that its data did not match while the length was unknown.
    pub mismatches: Vec<Mismatch>,
    pub failures: u32,
    pub retry_at: Duration,
    /// Until then it gets work only if no better mirror can take it.
    pub benched_until: Duration,
    pub fresh: bool,
    pub ignores_ranges: bool,
}

#[derive(Debug)]
pub(super) struct Mismatch {
    pub tree: usize,
    /// What it means if that outboard's length turns out to be right.
    pub fault: Fault,
    pub offset: u64,
}

/// A mirror's outboard.
#[derive(Debug)]
pub(super) enum Tree {
    Untried,
    Found(Outboard),
    Unusable(Fault),
}

impl Peer {
    pub fn new(mirror: Mirror, known: Standing) -> Self {
        let known = Standing { received: 0, verified: 0, ..known };
        Self {
            slices: mirror.may_have_slices() && !known.is_static,
            slices_proved: false,
            tree: Tree::Untried,
            dropped: None,
            mismatches: Vec::new(),
            failures: 0,
            retry_at: Duration::ZERO,
            benched_until: Duration::ZERO,
            fresh: false,
            ignores_ranges: false,
            reported: known.clone(),
            standing: known,
            mirror,
        }
    }

    pub fn outboard(&self) -> Option<&Outboard> {
        match &self.tree {
            Tree::Found(outboard) => Some(outboard),
            _ => None,
        }
    }

    /// Lower is better: sound, benched, or a liar kept as the last resort.
    pub fn tier(&self, now: Duration) -> u8 {
        if self.standing.has_lied() { 2 } else { u8::from(now < self.benched_until) }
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
    }

    pub fn measure(&mut self, bytes: u64, elapsed: Duration) {
        let speed = bytes as f64 / elapsed.as_secs_f64().max(1e-4);
        self.standing.speed = Some(self.standing.speed.map_or(speed, |old| (old + speed) / 2.0));
        (self.standing.strikes, self.benched_until) = (0, Duration::ZERO);
    }

    /// What keeps it from supplying the blob.
    pub fn obstacle(&self) -> Fault {
        let tree = match &self.tree {
            Tree::Unusable(fault) => Some(fault.clone()),
            _ => None,
        };
        let mismatch = || self.mismatches.first().map(|mismatch| Fault::Mismatch(mismatch.offset));
        let lie = tree.clone().filter(Fault::is_lie);
        let worst = self.dropped.clone().filter(Fault::is_lie).or(lie).or_else(mismatch);
        worst.or(self.dropped.clone()).or(tree).unwrap_or(Fault::NoProof)
    }

    /// Whether all that it lacks is a way to verify its parts. Many hosts answer 403 for
    /// an outboard that is not there.
    pub fn is_unproven(&self) -> bool {
        match &self.dropped {
            Some(fault) => *fault == Fault::Compressed,
            None => matches!(self.tree, Tree::Unusable(Fault::NoProof | Fault::Status(401 | 403))),
        }
    }

    /// Forgets all that is not a lie.
    pub fn forgive(&mut self) {
        if !self.obstacle().is_lie() {
            let (standing, reported) = (self.standing.clone(), self.reported.clone());
            *self = Self { reported, ..Self::new(self.mirror.clone(), standing.clone()) };
            self.standing = standing;
        }
    }
}
