//! Fetching one blob from many untrusted mirrors, without IO.
//!
//! A [`Fetch`] decides what to request from whom, verifies what comes back, and
//! lays the blame when that fails. Its caller makes the HTTP requests and supplies
//! the time:
//!
//! 1. Say what is wanted, with [`Fetch::want`].
//! 2. Carry out each [`Action`] from [`Fetch::poll`], until there is none.
//! 3. Wait for a response or for [`Fetch::deadline`]. Hand a response to
//!    [`Fetch::reply`], and go back to 2.
//!
//! The length is always verified first. Until then, a mismatch between one mirror's
//! outboard and another's data is the fault of the pair; afterwards it is known
//! whose bytes were wrong.

mod blame;
mod fault;
mod http;
mod job;
mod outboard;
mod peer;
mod read_ahead;
mod receive;
mod schedule;

pub use fault::{Failure, Fault};
pub use http::{Head, Reply, Request, RequestId};
pub use peer::{Policy, Standing};
pub use read_ahead::ReadAhead;

use crate::Mirror;
use baostream_encoding::{GroupSize, Hash, Layout, Piece, Ranges, VerifiedLen};
use bytes::Bytes;
use job::{Job, Task};
use peer::Peer;
use std::collections::VecDeque;
use std::{ops::Range, time::Duration};

/// The state of fetching one blob. Mirrors are named by their index.
#[derive(Debug)]
pub struct Fetch {
    hash: Hash,
    policy: Policy,
    peers: Vec<Peer>,
    len: Option<VerifiedLen>,
    /// Whether anything is asked of it, if only the length.
    active: bool,
    /// The bytes still to deliver; whole groups once the length is known.
    wanted: Ranges,
    /// Where readers are waiting. What lies just after these is fetched first.
    cursors: Vec<u64>,
    queries: Vec<Query>,
    jobs: Vec<Job>,
    actions: VecDeque<Action>,
    /// The first byte that was wanted when liars were last called back.
    recalled_at: Option<u64>,
    next_id: u64,
    now: Duration,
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
    /// Verified groups, in any order. A piece may hold more than was wanted.
    Piece {
        /// The mirror that sent the data.
        mirror: usize,
        /// The groups.
        piece: Piece,
    },
    /// The answer to [`Fetch::want_outboard`]: `None` if no mirror has such a one.
    Outboard(RequestId, Option<OutboardPart>),
    /// A mirror has gone wrong. The fetch goes on without it, or tries it again.
    Fault {
        /// The mirror.
        mirror: usize,
        /// What it did.
        fault: Fault,
    },
    /// No mirror can supply the rest, which is no longer wanted. After another
    /// [`Fetch::want`], every mirror that has not lied is tried afresh.
    Failed(Failure),
}

/// Unverified bytes of a mirror's outboard, whose length header is right.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct OutboardPart {
    /// The mirror that sent them.
    pub mirror: usize,
    /// The outboard's layout.
    pub layout: Layout,
    /// The bytes asked for, cut to the outboard's size.
    pub bytes: Bytes,
}

/// A call of `want_outboard` that has not been answered.
#[derive(Debug, Clone)]
struct Query {
    id: RequestId,
    group: Option<GroupSize>,
    range: Range<u64>,
}

impl Fetch {
    /// A fetch from `mirrors`, each with what is known of it from other blobs.
    pub fn new(
        hash: Hash,
        mirrors: impl IntoIterator<Item = (Mirror, Standing)>,
        policy: Policy,
    ) -> Self {
        Self {
            hash,
            policy,
            peers: mirrors.into_iter().map(|(mirror, known)| Peer::new(mirror, known)).collect(),
            len: None,
            active: false,
            wanted: Ranges::new(),
            cursors: Vec::new(),
            queries: Vec::new(),
            jobs: Vec::new(),
            actions: VecDeque::new(),
            recalled_at: None,
            next_id: 0,
            now: Duration::ZERO,
        }
    }

    /// Saves a round trip when the length was verified earlier.
    pub fn with_len(self, len: VerifiedLen) -> Self {
        Self { len: Some(len), ..self }
    }

    /// Replaces what is wanted, and cancels the requests that no longer serve. The
    /// length is always wanted. The bytes that follow each of `cursors` come first.
    pub fn want(&mut self, ranges: &Ranges, cursors: &[u64]) {
        self.active = true;
        self.cursors = cursors.to_vec();
        self.set_wanted(ranges);
        let on_their_way = self.actions.iter().filter_map(|action| match action {
            Action::Piece { piece, .. } => Some(piece.range()),
            _ => None,
        });
        on_their_way.for_each(|range| self.wanted.remove(range));
        if self.len.is_some() {
            let useless = self.jobs.iter().filter(|job| self.is_useless(job));
            let useless: Vec<RequestId> = useless.map(|job| job.id).collect();
            self.close_jobs(|job| useless.contains(&job.id));
        }
    }

    /// Asks for `range` of any mirror's outboard, or of one with groups of `group`.
    pub fn want_outboard(&mut self, group: Option<GroupSize>, range: Range<u64>) -> RequestId {
        let id = self.new_id();
        self.active = true;
        self.queries.push(Query { id, group, range });
        id
    }

    /// The next thing to do. `now` is the time on any clock that never goes back.
    /// Time in which the caller was not listening to the network should not count.
    pub fn poll(&mut self, now: Duration) -> Option<Action> {
        self.now = now;
        if self.actions.is_empty() {
            self.schedule();
        }
        self.actions.pop_front()
    }

    /// When to poll again if no response comes first, or `None` if it is idle.
    pub fn deadline(&self) -> Option<Duration> {
        (!self.is_idle()).then(|| self.now + schedule::TICK)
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

    fn is_idle(&self) -> bool {
        !self.active || (self.len.is_some() && self.wanted.is_empty() && self.queries.is_empty())
    }

    fn set_wanted(&mut self, ranges: &Ranges) {
        self.wanted = match self.len {
            None => ranges.clone(),
            Some(len) => {
                let layout = Layout::new(len, GroupSize::DEFAULT);
                ranges.within(0..len.get()).map(|range| layout.cover(range)).collect()
            }
        };
    }

    fn new_id(&mut self) -> RequestId {
        self.next_id += 1;
        RequestId(self.next_id)
    }

    fn close_jobs(&mut self, is_over: impl Fn(&Job) -> bool) {
        let over: Vec<Job> = self.jobs.extract_if(.., |job| is_over(job)).collect();
        over.iter().for_each(|job| self.close(job));
    }

    /// Ends the request of a job that has left `jobs`, if it has one.
    fn close(&mut self, job: &Job) {
        if !matches!(job.task, Task::Gather { .. }) {
            self.actions.push_back(Action::Close(job.id));
        }
    }
}
