//! Fetching one blob from many untrusted mirrors, without IO.
//!
//! A [`Session`] keeps its readers' places, and tells its [`Fetch`] what they lack. That
//! decides what to request from whom, verifies what comes back, and lays the blame when
//! that fails. The caller makes the HTTP requests and supplies the time:
//!
//! 1. Carry out each [`Action`] from [`Session::poll`], until there is none.
//! 2. Give the readers what [`Session::take`] has for them.
//! 3. Wait for a response or for [`Fetch::deadline`]. Hand a response to
//!    [`Fetch::reply`], and go back to 1.
//!
//! Each mirror has a number of connections that follows its measured rate (`connections.rs`,
//! `room.rs`). A free one gets the most urgent bytes that nobody has claimed, as many as suit its
//! speed (`segment.rs`). When none are left, it takes over from one that lags (`take_over.rs`).
//!
//! The length is always verified first. Until then, a mismatch between one mirror's
//! outboard and another's data is the fault of the pair; afterwards it is known
//! whose bytes were wrong.

pub(crate) mod bare;
mod blame;
mod body;
mod connections;
mod fault;
mod history;
mod http;
mod job;
pub mod many;
mod meter;
mod outage;
mod outboard;
pub mod pack;
mod paged;
mod peer;
mod receive;
mod room;
mod schedule;
mod segment;
mod session;
mod shortcut;
mod standing;
mod take_over;

pub use fault::{Failure, Fault, Policy};
pub use http::{Head, Reply, Request, RequestId};
pub use outage::Outages;
pub use outboard::OutboardPart;
pub use session::{Next, Pace, ReaderId, Session};
pub use standing::Standing;

use crate::Mirror;
use baostream_encoding::{GroupSize, Hash, Layout, Piece, Ranges, VerifiedLen};
use bare::Bare;
use bytes::Bytes;
use connections::{Connections, Traffic};
use job::{Job, Line};
use outboard::Query;
use peer::Peer;
use std::collections::VecDeque;
use std::{ops::Range, time::Duration};
use url::Url;

const GROUP: u64 = GroupSize::DEFAULT.bytes();

/// The state of fetching one blob. Mirrors are named by their index.
#[derive(Debug)]
pub struct Fetch {
    hash: Hash,
    policy: Policy,
    peers: Vec<Peer>,
    len: Option<VerifiedLen>,
    goal: Goal,
    bare: Bare,
    demand: Demand,
    queries: Vec<Query>,
    jobs: Vec<Job>,
    actions: VecDeque<Action>,
    /// The first byte that was wanted when liars were last called back.
    recalled_at: Option<u64>,
    next_id: u64,
    now: Duration,
    /// When to share out the work again. Whatever changes the picture makes it zero.
    plan_at: Duration,
    /// Whether the plan under way has found no sound outboard where it needed one.
    wants_trees: bool,
}

#[derive(Debug)]
enum Goal {
    Nothing,
    /// The length, the demand and the queries.
    Proved,
    /// The demand, of a file that has no proof.
    Bare,
    /// These ranges of a mirror's file, unverified.
    Unproven {
        mirror: usize,
        url: Url,
        rest: Ranges,
    },
}

/// What the readers lack; whole groups once the length is known.
#[derive(Debug, Default)]
struct Demand {
    due: Ranges,
    /// What they are sure to want, but have no room for yet. A request may reach into
    /// it, and then waits there.
    later: Ranges,
    /// Where they are. What lies just after these is fetched first.
    cursors: Vec<u64>,
}

/// What a [`Fetch`] wants done, or has to hand over.
#[derive(Debug)]
pub enum Action {
    /// Send this request, and reply with its head.
    Send(Request),
    /// Reply with the next part of this response's body, or its end.
    Read(RequestId),
    /// Drop this request. Nothing more of it is needed.
    Close(RequestId),
    /// The length has been verified. This comes before any piece.
    Length(VerifiedLen),
    /// Verified groups from this mirror, in any order, and perhaps more than was wanted.
    Piece(usize, Piece),
    /// The answer to [`Fetch::want_outboard`]: `None` if no mirror has such a one.
    Outboard(RequestId, Option<OutboardPart>),
    /// After [`Fetch::want_unproven`]: a response has begun.
    Begun(Head),
    /// Of a file without a proof: the bytes at this offset.
    Unverified(u64, Bytes),
    /// In a [`Spread`](crate::unproven::Spread): the size that the first mirror gives.
    Claimed(u64),
    /// In a [`Spread`](crate::unproven::Spread): this mirror has sent all of this range.
    Arrived(usize, Range<u64>),
    /// A mirror has gone wrong. The fetch goes on without it, or tries it again.
    Fault {
        /// The mirror.
        mirror: usize,
        /// Where it redirected to, if it was another host that answered.
        host: Option<Url>,
        /// What was done.
        fault: Fault,
        /// Whether it is the mirror's own doing, and not perhaps a cache's or that host's.
        is_proved: bool,
    },
    /// No mirror can supply the rest, which is no longer wanted. When more is wanted,
    /// every mirror that has not lied is tried afresh.
    Failed(Failure),
}

impl Fetch {
    /// A fetch from `mirrors`, each with what is known of it from other blobs. Giving a
    /// `len` that was verified earlier saves a round trip.
    pub fn new(
        hash: Hash,
        len: Option<VerifiedLen>,
        mirrors: impl IntoIterator<Item = (Mirror, Standing)>,
        policy: Policy,
    ) -> Self {
        Self {
            hash,
            policy,
            peers: mirrors
                .into_iter()
                .map(|(mirror, known)| Peer::new(mirror.for_blob(hash, None), known, policy))
                .collect(),
            len,
            goal: Goal::Nothing,
            bare: Bare::default(),
            demand: Demand::default(),
            queries: Vec::new(),
            jobs: Vec::new(),
            actions: VecDeque::new(),
            recalled_at: None,
            next_id: 0,
            now: Duration::ZERO,
            plan_at: Duration::ZERO,
            wants_trees: false,
        }
    }

    /// Asks for `range` of any mirror's outboard, or of one with groups of `group`.
    pub fn want_outboard(&mut self, group: Option<GroupSize>, range: Range<u64>) -> RequestId {
        let id = self.new_id();
        self.queries.push(Query { id, group, range, gather: None });
        self.aim(Goal::Proved);
        id
    }

    /// Asks for the ranges `rest` of the file at `url` of `mirror`, in order and with no proof.
    /// The fetch falls idle when they have come, or the file has ended.
    pub fn want_unproven(&mut self, mirror: usize, url: Url, rest: Ranges) {
        // One that has just used up its retries gets a single try.
        let peer = &mut self.peers[mirror];
        if peer.standing.strikes > self.policy.retries {
            peer.failures = self.policy.retries;
        }
        peer.is_single = true;
        self.aim(Goal::Unproven { mirror, url, rest });
    }

    /// When to poll again if no response comes first, or `None` if it is idle. Time in
    /// which the caller is not listening to the network should not count.
    pub fn deadline(&self) -> Option<Duration> {
        (!self.is_idle()).then(|| self.now + schedule::TICK)
    }

    /// How long it is until `mirror` is tried again, if that has failed and is to rest first.
    pub fn retry_in(&self, mirror: usize) -> Option<Duration> {
        self.peers[mirror].retry_at.checked_sub(self.now).filter(|wait| !wait.is_zero())
    }

    /// The length, once it has been verified.
    pub fn verified_len(&self) -> Option<VerifiedLen> {
        self.len
    }

    /// Brings `standings`, one for each mirror, up to date with this fetch. Several
    /// fetches may report to the same ones.
    pub fn report(&mut self, standings: &mut [Standing]) {
        for (peer, standing) in self.peers.iter_mut().zip(standings) {
            standing.absorb(&mut peer.standing, &mut peer.reported);
        }
    }

    /// Replaces the demand, and cancels the requests that no longer serve. With none at
    /// all, not even the length is wanted.
    fn want(&mut self, demand: Option<Demand>) {
        match (&self.goal, &demand) {
            (Goal::Proved, None) if self.queries.is_empty() => self.aim(Goal::Nothing),
            (_, None) => {}
            (_, Some(_)) => self.aim(Goal::Proved),
        }
        self.demand = demand.unwrap_or_default();
        self.round_demand();
        if self.len.is_some() {
            let useless = self.jobs.iter().filter(|job| self.is_useless(job));
            let useless: Vec<RequestId> = useless.map(|job| job.id).collect();
            self.close_jobs(|job| useless.contains(&job.id));
        }
    }

    fn poll(&mut self, now: Duration) -> Option<Action> {
        self.now = now;
        while self.actions.is_empty() && now >= self.plan_at {
            self.plan_at = now + schedule::TICK / 5;
            self.schedule();
        }
        self.actions.pop_front()
    }

    fn aim(&mut self, goal: Goal) {
        self.goal = goal;
        self.replan();
    }

    fn replan(&mut self) {
        self.plan_at = Duration::ZERO;
    }

    fn is_idle(&self) -> bool {
        match self.goal {
            Goal::Nothing => true,
            Goal::Proved => {
                self.len.is_some() && self.demand.due.is_empty() && self.queries.is_empty()
            }
            Goal::Bare => self.demand.due.is_empty(),
            Goal::Unproven { ref rest, .. } => rest.is_empty(),
        }
    }

    fn round_demand(&mut self) {
        let Some(len) = self.len else { return };
        let layout = Layout::new(len, GroupSize::DEFAULT);
        for ranges in [&mut self.demand.due, &mut self.demand.later] {
            *ranges = ranges.within(0..len.get()).map(|range| layout.cover(range)).collect();
        }
        self.demand.later.subtract(&self.demand.due);
    }

    fn new_id(&mut self) -> RequestId {
        self.next_id += 1;
        RequestId(self.next_id)
    }

    fn close_jobs(&mut self, is_over: impl Fn(&Job) -> bool) {
        let over: Vec<Job> = self.jobs.extract_if(.., |job| is_over(job)).collect();
        over.iter().for_each(|job| self.close(job));
    }

    /// Ends the request of a job that has left `jobs`.
    fn close(&mut self, job: &Job) {
        self.replan();
        if job.line != Line::Unsent {
            self.actions.push_back(Action::Close(job.id));
        }
    }
}

/// The first offset of `ranges`.
fn front(ranges: &Ranges) -> Option<u64> {
    ranges.iter().next().map(|range| range.start)
}
