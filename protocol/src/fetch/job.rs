//! Work that is under way, and starting it.

use super::bare::Run;
use super::body::Body;
use super::meter::RecentRate;
use super::outboard::Gather;
use super::peer::Caches;
use super::standing::Ranging;
use super::{Action, Fetch, GROUP, Head, Request, RequestId, front};
use crate::SliceQuery;
use baostream_encoding::{Assembler, GroupSize, Layout, Params, Piece, Ranges};
use std::time::Duration;
use url::Url;

/// One request, and what its answer is for.
#[derive(Debug)]
pub(super) struct Job {
    pub id: RequestId,
    pub mirror: usize,
    pub request: Request,
    /// Whether its URL is where the mirror redirected an earlier request.
    pub is_shortcut: bool,
    /// Whether it is likely to end before its response does, as when another has taken over.
    pub is_cut: bool,
    pub task: Task,
    pub line: Line,
    pub head: Head,
    pub body: Body,
    pub started: Duration,
    /// When the last whole 16 KiB arrived. A trickle does not count as progress.
    pub progressed: Duration,
    pub received: u64,
    pub rate: RecentRate,
    /// How many of the bytes that it was for have come, and are of use.
    pub delivered: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Line {
    Unsent,
    /// The mirror owes the next reply.
    Awaited,
    /// The response is not being read, until its proof has come or there is room for it.
    Held,
}

#[derive(Debug)]
pub(super) enum Task {
    /// Finds out whether the mirror has an outboard, and of what layout.
    Probe(Vec<u8>),
    /// Finds out where its file redirects to.
    Locate,
    /// Fetches pages of its outboard.
    Pages,
    /// Fetches groups of the blob.
    Transfer(Box<Transfer>),
    /// The rest of a response that ignored its range, kept for the next transfer.
    Parked,
    /// Fetches ranges of a file, unverified.
    Unproven,
    /// Fetches its share of a file that has no proof.
    Bare(Box<Run>),
}

#[derive(Debug)]
pub(super) struct Transfer {
    /// The groups that it asked for, and those of them that are still to come from it.
    pub asked: Ranges,
    pub rest: Ranges,
    pub proof: Proof,
    pub assembler: Assembler,
    /// Pieces that wait for the length to be verified.
    pub held: Vec<Piece>,
}

#[derive(Debug)]
pub(super) enum Proof {
    /// In the response, which is a slice with this ETag.
    Slice(String),
    /// In an outboard, of which so many gathered bytes have been used. It is fetched
    /// alongside the data, so that both take one round trip.
    Outboard(Gather, usize),
}

/// Where the proof for a mirror's data comes from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Route {
    Slices,
    Outboard(usize),
    /// There is none.
    Bare,
}

impl Ranging {
    /// What to ask such a host for, to get `wanted`.
    pub fn ask(self, wanted: &Ranges) -> Ranges {
        match (self, front(wanted).zip(wanted.iter().next_back())) {
            (Self::Many, _) => wanted.clone(),
            (Self::Refused, _) | (_, None) => Ranges::new(),
            (_, Some((start, last))) => Ranges::from(start..last.end),
        }
    }
}

impl Job {
    pub fn transfer(&self) -> Option<&Transfer> {
        if let Task::Transfer(transfer) = &self.task { Some(transfer) } else { None }
    }

    /// The groups that it has undertaken to supply.
    pub fn claim(&self) -> Option<&Ranges> {
        match &self.task {
            Task::Transfer(transfer) => Some(&transfer.rest),
            Task::Bare(run) => Some(&run.rest),
            _ => None,
        }
    }

    /// Bytes per second of late, if it is for data and has had enough to tell.
    pub fn speed(&self, now: Duration) -> Option<f64> {
        if self.claim().is_none() || self.received < GROUP {
            return None;
        }
        let average =
            self.received as f64 / now.saturating_sub(self.started).as_secs_f64().max(1e-4);
        // A lost packet holds up those behind it, which says little of the connection.
        Some(self.rate.get(now).map_or(average, |recent| recent.max(average / 4.0)))
    }

    pub fn gather(&self) -> Option<&Gather> {
        if let Proof::Outboard(gather, _) = &self.transfer()?.proof { Some(gather) } else { None }
    }

    pub fn gather_mut(&mut self) -> Option<&mut Gather> {
        let Task::Transfer(transfer) = &mut self.task else { return None };
        if let Proof::Outboard(gather, _) = &mut transfer.proof { Some(gather) } else { None }
    }

    pub fn is_pages_of(&self, mirror: usize) -> bool {
        self.mirror == mirror && matches!(self.task, Task::Pages)
    }

    /// The mirror whose outboard it fetches or rests on.
    pub fn tree(&self) -> Option<usize> {
        match self.task {
            Task::Probe(_) | Task::Locate | Task::Pages => Some(self.mirror),
            _ => Some(self.gather()?.tree),
        }
    }

    /// The mirror whose outboard it cannot go on without.
    pub fn lacks(&self) -> Option<usize> {
        self.gather().filter(|gather| !gather.missing.is_empty()).map(|gather| gather.tree)
    }

    /// The mirror that it is waiting for.
    pub fn waits_for(&self) -> usize {
        self.lacks().filter(|_| self.line != Line::Awaited).unwrap_or(self.mirror)
    }
}

impl Fetch {
    /// Starts to fetch the groups of `ranges`, and while the length is unknown the final
    /// chunk with them.
    pub(super) fn start(
        &mut self,
        mirror: usize,
        route: Route,
        ranges: Ranges,
    ) -> Option<&mut Job> {
        if route == Route::Bare {
            return self.start_bare(mirror, &ranges);
        }
        let params = Params::default();
        let peer = &self.peers[mirror];
        let transfer = |asked: Ranges, proof, assembler| {
            let rest = asked.clone();
            let held = Vec::new();
            Task::Transfer(Box::new(Transfer { asked, rest, proof, assembler, held }))
        };
        let Route::Outboard(tree) = route else {
            let mut sliced = ranges.clone();
            sliced.extend(self.len.is_none().then_some(u64::MAX - 1..u64::MAX));
            let query = SliceQuery::new(&sliced, GroupSize::DEFAULT);
            let assembler = Assembler::slice(params, self.hash, &sliced);
            let task = transfer(ranges, Proof::Slice(query.etag(self.hash)), assembler);
            let url = peer.mirror.slice_url(self.hash, &query);
            return Some(self.add_job(mirror, url, Ranges::new(), Ranges::all(), task));
        };
        let outboard = self.peers[tree].outboard()?;
        let layout = outboard.layout;
        let coarse = Layout::new(layout.claimed_len(), layout.group().max(GroupSize::DEFAULT));
        let groups: Ranges = ranges.iter().map(|range| coarse.cover(range)).collect();
        // The empty blob has no bytes to name, but its one chunk is verified all the same.
        let proved = if groups.is_empty() { &ranges } else { &groups };
        let proof = Proof::Outboard(outboard.gather(tree, layout.proof_of(proved)), 0);
        let assembler = Assembler::outboard_of(params, self.hash, &layout, proved);
        let url = peer.mirror.data_url(self.hash);
        let task = transfer(groups.clone(), proof, assembler);

        let is_parked = |job: &Job| job.mirror == mirror && matches!(job.task, Task::Parked);
        self.close_jobs(|job| is_parked(job) && Some(job.body.position) > front(&groups));
        let Some(parked) = self.jobs.iter().position(is_parked) else {
            return Some(self.add_job(
                mirror,
                url,
                self.ranging(mirror).ask(&groups),
                groups,
                task,
            ));
        };
        let job = &mut self.jobs[parked];
        (job.task, job.body.wanted, job.received, job.delivered) = (task, groups, 0, 0);
        (job.started, job.progressed) = (self.now, self.now);
        Some(job)
    }

    /// A job that asks for `ranges` of `url`, and uses `wanted` of them.
    pub(super) fn add_job(
        &mut self,
        mirror: usize,
        url: Url,
        ranges: Ranges,
        wanted: Ranges,
        task: Task,
    ) -> &mut Job {
        let id = self.new_id();
        let fresh = self.peers[mirror].caches == Caches::Bypassed;
        let method = if matches!(task, Task::Locate) { "HEAD" } else { "GET" };
        let target = if method == "GET" { self.peers[mirror].shortcut.target(&url) } else { None };
        let is_shortcut = target.is_some();
        let url = target.cloned().unwrap_or(url);
        self.jobs.push_mut(Job {
            id,
            mirror,
            request: Request { id, mirror, method, url, ranges, fresh },
            is_shortcut,
            is_cut: false,
            task,
            line: Line::Unsent,
            head: Head::default(),
            body: Body::new(wanted),
            started: self.now,
            progressed: self.now,
            received: 0,
            rate: RecentRate::default(),
            delivered: 0,
        })
    }

    /// Goes on in a new request, after an answer with less than was asked for. Its clocks
    /// run on, so that small answers are a trickle.
    pub(super) fn ask_for_rest(&mut self, mut job: Job) {
        self.close(&job);
        let id = self.new_id();
        let wanted = std::mem::take(&mut job.body.wanted);
        let request = Request { id, ranges: Ranging::One.ask(&wanted), ..job.request };
        let job = Job { id, request, head: Head::default(), body: Body::new(wanted), ..job };
        self.actions.push_back(Action::Send(self.outgoing(&job)));
        self.jobs.push(job);
    }

    /// Whether a job has run ahead of what the readers have room for.
    pub(super) fn is_early(&self, job: &Job) -> bool {
        let next = job.claim().and_then(front).filter(|_| self.len.is_some());
        matches!(job.task, Task::Parked) || next.is_some_and(|at| self.demand.later.contains(at))
    }

    /// Sends the requests that can go, proofs first, and reads on where a wait is over.
    pub(super) fn release_jobs(&mut self) {
        // A proof that nothing waits for goes last, to leave the warmest connection to the data.
        let awaited = Vec::from_iter(self.jobs.iter().filter_map(Job::lacks));
        self.jobs.sort_by_key(|job| {
            let can_wait = matches!(job.task, Task::Pages) && !awaited.contains(&job.mirror);
            (can_wait, job.claim().is_some())
        });
        let waiting = self.jobs.iter().filter(|job| job.line != Line::Awaited);
        for id in waiting.map(|job| job.id).collect::<Vec<_>>() {
            let Some(index) = self.jobs.iter().position(|job| job.id == id) else { continue };
            let job = &self.jobs[index];
            if job.line == Line::Unsent && self.may_send(job) {
                let job = &mut self.jobs[index];
                (job.line, job.started, job.progressed) = (Line::Awaited, self.now, self.now);
                self.actions.push_back(Action::Send(self.outgoing(&self.jobs[index])));
            } else if job.line == Line::Held && job.lacks().is_none() && !self.is_early(job) {
                let job = self.jobs.remove(index);
                self.read_on(Job { progressed: self.now, ..job });
            }
        }
    }
}
