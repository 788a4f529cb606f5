//! Reads a feed from many untrusted mirrors, and follows it, without IO.
//!
//! A [`Follower`] has two sides, which its caller drives independently, so that mirrors are
//! still asked while the reader is busy with a feed's content.
//!
//! - For each mirror, in a loop: carry out [`Follower::ask`], and give the outcome to
//!   [`Follower::hear`].
//! - For the reader: call [`Follower::latest`] or [`Follower::next`], and again after each `hear`,
//!   until it offers a feed. Answer that with [`Follower::accept`] or [`Follower::reject`]. If what
//!   it names cannot be read, call [`Follower::retry`].
//!
//! Only each mirror's last response is kept, and it is judged anew at each call, since a feed
//! can expire or fall behind while no mirror says anything. The choice is the newest feed
//! among those that pass. With none, the reader waits as long as some mirror may yet bring one.

use super::ask::{Ask, Peer, Response, Status};
use super::{Feed, FeedError, FeedName, Mark, POLL, Signers};
use crate::Mirror;
use crate::fetch::{Fault, Policy};
use std::mem::discriminant;
use std::time::Duration;

/// How long the first good feed waits for the other mirrors, which may have a newer one.
const GRACE: Duration = Duration::from_secs(1);

/// The state of following the feed of one name. Mirrors are named by their index.
#[derive(Debug)]
pub struct Follower {
    signers: Signers,
    name: FeedName,
    policy: Policy,
    peers: Vec<Peer>,
    /// No feed may be older than any of these. There is at most one for each signer.
    newest: Vec<Mark>,
    /// The feed that the reader accepted last.
    last: Option<Feed>,
    /// When the first good feed stops waiting for the other mirrors.
    grace_ends: Option<Duration>,
    /// How many mirrors had reached the feed that was offered last, at that time.
    suppliers: usize,
    state: State,
}

#[derive(Debug)]
enum State {
    /// The reader has the last feed, and has not come back for another.
    Reading,
    Choosing,
    /// No mirror has a good feed, and the reader has been told that one may come.
    Waiting,
    /// No mirror has a good feed or is expected to bring one. At this time that is a failure.
    GivingUp(Duration),
    Offering(Feed),
    /// What `feed` names could not be read.
    Pausing {
        feed: Feed,
        until: Duration,
        may_skip: bool,
    },
}

/// The present, on the two clocks that a [`Follower`] needs.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    /// On a clock that never goes back.
    pub elapsed: Duration,
    /// In seconds since 1970.
    pub date: u64,
}

/// What a [`Follower`] has for its reader.
#[derive(Debug, Clone, PartialEq)]
pub enum Next {
    /// This is the feed to believe.
    Feed(Feed),
    /// Call again after the next [`Follower::hear`], or after this long if that comes first.
    Pending(Option<Duration>),
    /// This mirror has gone wrong. Call again.
    Fault(usize, Fault),
    /// No mirror has a good feed, for these reasons, but one may yet. Call again.
    Waiting(Vec<(usize, Fault)>),
    /// No good feed can be expected, for these reasons.
    Failed(Vec<(usize, Fault)>),
    /// The last feed was final.
    Ended,
}

/// What to do about a feed whose content could not be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// [`Follower::next`] has another feed, which has taken its place.
    Replaced,
    /// After a pause, [`Follower::next`] offers it again, or a newer one.
    Later,
    /// Trying again would not help.
    Never,
}

impl Follower {
    /// A follower of the feed `name` of any of `signers`.
    pub fn new(
        signers: impl Into<Signers>,
        name: FeedName,
        mirrors: impl IntoIterator<Item = Mirror>,
        policy: Policy,
    ) -> Self {
        Self {
            signers: signers.into(),
            name,
            policy,
            peers: mirrors.into_iter().map(Peer::new).collect(),
            newest: Vec::new(),
            last: None,
            grace_ends: None,
            suppliers: 0,
            state: State::Choosing,
        }
    }

    /// From now on refuses feeds older than `mark`, which this user has seen.
    pub fn refuse_before(&mut self, mark: Mark) {
        match self.newest.iter_mut().find(|known| known.signer == mark.signer) {
            Some(known) if mark.is_after(known) => *known = mark,
            Some(_) => {}
            None if self.signers.contains(mark.signer) => self.newest.push(mark),
            None => {}
        }
    }

    /// The next request to `mirror`.
    pub fn ask(&mut self, now: Now, mirror: usize) -> Ask {
        self.peers[mirror].ask(now.elapsed, mirror, &self.name, &self.policy)
    }

    /// Takes the outcome of that request.
    pub fn hear(&mut self, now: Now, mirror: usize, outcome: Result<Response, Fault>) {
        self.peers[mirror].hear(now.elapsed, outcome, &self.signers, &self.name, &self.policy);
    }

    /// How each mirror stands. A feed that is not to be believed counts as a fault.
    pub fn statuses(&self, now: Now) -> Vec<Status> {
        self.peers.iter().map(|peer| self.status(now, peer)).collect()
    }

    /// The newest feed that the mirrors have now. If they have only older ones than this user has
    /// seen, they get some seconds, since a cache may be in the way.
    pub fn latest(&mut self, now: Now) -> Next {
        let statuses = self.statuses(now);
        if let Some(fault) = self.new_fault(&statuses) {
            return fault;
        }
        match best_of(&statuses) {
            Ok(Some(best)) => match self.grace_left(now) {
                Some(wait) => Next::Pending(Some(wait)),
                None => Next::Feed(best),
            },
            Ok(None) if is_open(&statuses) => Next::Pending(None),
            Ok(None) => {
                let faults = faults_of(&statuses);
                let patience = if has_stale(&faults) { self.patience_with_caches() } else { 0 };
                self.give_up_after(now, patience, faults)
            }
            Err(rivals) => Next::Failed(rivals),
        }
    }

    /// The newest feed, once it is newer than the last that was accepted. It waits for a feed
    /// that is not there yet, and for a mirror that is down or catching up. The offer stands
    /// until it is answered.
    pub fn next(&mut self, now: Now) -> Next {
        if matches!(self.state, State::Reading) {
            if self.last.as_ref().is_some_and(Feed::is_final) {
                return Next::Ended;
            }
            self.state = State::Choosing;
        }
        let statuses = self.statuses(now);
        if let Some(fault) = self.new_fault(&statuses) {
            return fault;
        }
        if let State::Pausing { feed, until, may_skip } = &self.state {
            let best = best_of(&statuses).ok().flatten();
            let is_replaced = best.as_ref().is_some_and(|best| ends_run(best, feed));
            if now.elapsed < *until && !is_replaced && !self.has_new_supplier(feed) {
                return Next::Pending(Some(*until - now.elapsed));
            }
            match best {
                Some(best) if is_replaced || *may_skip => self.offer(best),
                _ => self.offer(feed.clone()),
            }
        }
        if let State::Offering(feed) = &self.state {
            if self.check(now, feed).is_ok() {
                return Next::Feed(feed.clone());
            }
            self.state = State::Choosing;
        }
        match best_of(&statuses) {
            Ok(Some(best)) => self.consider(now, best),
            Ok(None) if is_open(&statuses) => Next::Pending(None),
            Ok(None) => self.wait_or_fail(now, faults_of(&statuses)),
            Err(rivals) => Next::Failed(rivals),
        }
    }

    /// Notes that the reader has taken `feed`. No older one is believed from now on.
    pub fn accept(&mut self, feed: &Feed) {
        self.refuse_before(feed.mark());
        self.last = Some(feed.clone());
        self.state = State::Reading;
    }

    /// Refuses `feed`, and from now on the mirrors that have it or a later one of its run.
    pub fn reject(&mut self, feed: &Feed, why: FeedError) {
        let run = feed.content().run();
        for peer in &mut self.peers {
            let Status::Has(its) = &peer.status else { continue };
            let is_of_run = run.is_some() && its.content().run() == run;
            if its.mark() == feed.mark() || (is_of_run && its.mark().is_after(&feed.mark())) {
                peer.barred = Some(why.clone());
            }
        }
        self.state = State::Choosing;
    }

    /// Takes what stopped each mirror from supplying the content of the feed that is on offer,
    /// or else of the last. `failures` counts such failures in a row, this one included.
    pub fn retry(&mut self, now: Now, faults: &[Fault], failures: u32) -> Retry {
        let feed = match (&self.state, &self.last) {
            (State::Offering(feed), _) | (_, Some(feed)) => feed.clone(),
            _ => return Retry::Never,
        };
        // A host may get a feed before the files that it names, or drop a run's files first.
        let has_retries = failures <= self.patience_with_caches().max(1);
        let may_supply = |(peer, fault): (&Peer, &Fault)| match fault {
            Fault::Behind | Fault::NoProof | Fault::Status(404) => {
                has_retries || peer.is_catching_up(feed.mark(), now.date)
            }
            // Its feed can be read, so this is a bucket's word for a missing file.
            Fault::Status(403) if matches!(peer.status, Status::Has(_)) => {
                has_retries || peer.is_catching_up(feed.mark(), now.date)
            }
            _ => peer.is_down(fault),
        };
        if !self.peers.iter().zip(faults).any(may_supply) && !self.has_new_supplier(&feed) {
            if matches!(self.state, State::Offering(_)) {
                self.state = State::Choosing;
            }
            return Retry::Never;
        }
        let best = best_of(&self.statuses(now)).ok().flatten();
        let is_replaced = best.is_some_and(|best| ends_run(&best, &feed));
        // A mirror that is behind must get time to catch up with one feed, and would never
        // reach the newest of a feed that moves on.
        let may_skip = failures > self.policy.retries;
        self.state = State::Pausing { feed, until: now.elapsed + POLL, may_skip };
        if is_replaced { Retry::Replaced } else { Retry::Later }
    }

    /// The feed that was accepted last.
    pub fn last(&self) -> Option<&Feed> {
        self.last.as_ref()
    }

    /// Whether the reader has accepted a feed, and has neither asked for another nor retried it.
    pub fn is_reading(&self) -> bool {
        matches!(self.state, State::Reading)
    }

    fn status(&self, now: Now, peer: &Peer) -> Status {
        let checked = match (&peer.barred, &peer.status) {
            (Some(why), _) => Err(why.clone()),
            (None, Status::Has(feed)) => self.check(now, feed),
            (None, _) => Ok(()),
        };
        match checked {
            Ok(()) => peer.status.clone(),
            Err(error) => Status::Failed(Fault::Feed(error)),
        }
    }

    fn check(&self, now: Now, feed: &Feed) -> Result<(), FeedError> {
        feed.check_time(now.date)?;
        self.newest.iter().try_for_each(|newest| feed.check_order(*newest))
    }

    /// For how many polls a host may show what is out of date.
    fn patience_with_caches(&self) -> u32 {
        self.policy.retries.saturating_mul(2)
    }

    /// A fault that the reader has not been told of. Being behind is none.
    fn new_fault(&mut self, statuses: &[Status]) -> Option<Next> {
        for (mirror, (peer, status)) in self.peers.iter_mut().zip(statuses).enumerate() {
            let (Status::Failing(fault) | Status::Failed(fault)) = status else { continue };
            let is_behind = matches!(fault, Fault::Feed(FeedError::Behind { .. }));
            let is_known = peer.reported.as_ref().is_some_and(|known| is_alike(known, fault));
            if !is_behind && !is_known {
                peer.reported = Some(fault.clone());
                return Some(Next::Fault(mirror, fault.clone()));
            }
        }
        None
    }

    /// How much longer the first good feed waits for the mirrors that have not been heard.
    fn grace_left(&mut self, now: Now) -> Option<Duration> {
        let ends = *self.grace_ends.get_or_insert(now.elapsed + GRACE);
        let is_unheard = |peer: &Peer| matches!(peer.status, Status::Unheard);
        if now.elapsed < ends && self.peers.iter().any(is_unheard) {
            Some(ends - now.elapsed)
        } else {
            None
        }
    }

    /// Offers `best`, unless the reader has it already or a newer one may be on its way.
    fn consider(&mut self, now: Now, best: Feed) -> Next {
        self.state = State::Choosing;
        match &self.last {
            Some(last) if !best.mark().is_after(&last.mark()) => {
                let life = best.valid_until().map(|expires| expires.saturating_sub(now.date));
                return Next::Pending(life.map(Duration::from_secs));
            }
            Some(_) => {}
            None => {
                if let Some(wait) = self.grace_left(now) {
                    return Next::Pending(Some(wait));
                }
            }
        }
        self.offer(best.clone());
        Next::Feed(best)
    }

    fn offer(&mut self, feed: Feed) {
        self.suppliers = self.count_suppliers(&feed);
        self.state = State::Offering(feed);
    }

    /// Whether a mirror has caught up with `feed` since that was offered.
    fn has_new_supplier(&self, feed: &Feed) -> bool {
        self.count_suppliers(feed) > self.suppliers
    }

    fn count_suppliers(&self, feed: &Feed) -> usize {
        self.peers.iter().filter(|peer| peer.has_reached(feed.mark())).count()
    }

    /// Every mirror has failed, with these `faults`.
    fn wait_or_fail(&mut self, now: Now, faults: Vec<(usize, Fault)>) -> Next {
        let may_recover = |(mirror, fault): &(usize, Fault)| {
            let peer = &self.peers[*mirror];
            let is_catching_up = |last: &Feed| peer.is_catching_up(last.mark(), now.date);
            // The nodes of a CDN take turns, and some may have an older feed for a long time.
            let is_behind = matches!(fault, Fault::Feed(FeedError::Behind { .. }));
            *fault == Fault::Status(404)
                || peer.is_down(fault)
                || (is_behind && self.last.is_some())
                || self.last.as_ref().is_some_and(is_catching_up)
        };
        if faults.iter().any(may_recover) {
            return match std::mem::replace(&mut self.state, State::Waiting) {
                State::Waiting => Next::Pending(None),
                _ => Next::Waiting(faults),
            };
        }
        let polls = if has_stale(&faults) {
            self.patience_with_caches()
        } else if self.last.is_some() && self.peers.iter().any(|peer| peer.barred.is_none()) {
            // A host may be half-way through an upload, so it gets one poll for each retry.
            self.policy.retries
        } else {
            0
        };
        self.give_up_after(now, polls, faults)
    }

    /// Fails with `faults`, once there has been no good feed for so many `polls`.
    fn give_up_after(&mut self, now: Now, polls: u32, faults: Vec<(usize, Fault)>) -> Next {
        let deadline = match self.state {
            State::GivingUp(deadline) => deadline,
            _ => now.elapsed + POLL * polls,
        };
        if now.elapsed < deadline {
            self.state = State::GivingUp(deadline);
            return Next::Pending(Some(deadline - now.elapsed));
        }
        self.state = State::Choosing;
        Next::Failed(faults)
    }
}

/// The newest feed. If several differ, the error has their mirrors.
fn best_of(statuses: &[Status]) -> Result<Option<Feed>, Vec<(usize, Fault)>> {
    let mut feeds = Vec::new();
    for (mirror, status) in statuses.iter().enumerate() {
        if let Status::Has(feed) = status {
            feeds.push((mirror, feed.mark(), feed));
        }
    }
    // Each signer's newest comes first, so that the time of a revoked feed counts for nothing.
    let marks = Vec::from_iter(feeds.iter().map(|(_, mark, _)| *mark));
    feeds.retain(|(_, mark, _)| {
        !marks.iter().any(|it| it.signer == mark.signer && it.is_after(mark))
    });
    let Some(&(_, newest, best)) = feeds.iter().max_by(|a, b| a.1.order(&b.1)) else {
        return Ok(None);
    };
    feeds.retain(|(_, mark, _)| mark.order(&newest).is_eq());
    if feeds.iter().all(|(_, mark, _)| mark.digest == newest.digest) {
        return Ok(Some(best.clone()));
    }
    let fault = Fault::Feed(FeedError::SignedTwice(newest.sequence));
    Err(feeds.iter().map(|(mirror, ..)| (*mirror, fault.clone())).collect())
}

fn has_stale(faults: &[(usize, Fault)]) -> bool {
    faults.iter().any(|(_, fault)| matches!(fault, Fault::Feed(error) if error.is_stale()))
}

/// Whether some mirror has yet to answer, or to use up its retries.
fn is_open(statuses: &[Status]) -> bool {
    statuses.iter().any(|status| matches!(status, Status::Unheard | Status::Failing(_)))
}

fn faults_of(statuses: &[Status]) -> Vec<(usize, Fault)> {
    let mut faults = Vec::new();
    for (mirror, status) in statuses.iter().enumerate() {
        if let Status::Failed(fault) = status {
            faults.push((mirror, fault.clone()));
        }
    }
    faults
}

/// Whether the run of `feed` has ended by `later`. A run's files go when it ends.
fn ends_run(later: &Feed, feed: &Feed) -> bool {
    feed.is_growing() && later.content().run() != feed.content().run()
}

/// Whether they differ at most in their figures.
fn is_alike(a: &Fault, b: &Fault) -> bool {
    match (a, b) {
        (Fault::Feed(a), Fault::Feed(b)) => discriminant(a) == discriminant(b),
        _ => a == b,
    }
}
