//! Work that is under way, and starting it.

use super::http::Window;
use super::outboard::PAGE;
use super::peer::Tree;
use super::{Action, Fetch, Head, OutboardPart, Request, RequestId};
use crate::SliceQuery;
use baostream_encoding::{Assembler, GroupSize, Layout, Params, Piece, Ranges};
use bytes::Bytes;
use std::{ops::Range, time::Duration};
use url::Url;

/// One request, or the wait for several.
#[derive(Debug)]
pub(super) struct Job {
    pub id: RequestId,
    pub mirror: usize,
    pub task: Task,
    pub head: Option<Head>,
    pub window: Window,
    pub started: Duration,
    /// When the last whole 16 KiB arrived. A trickle does not count as progress.
    pub progressed: Duration,
    pub received: u64,
}

#[derive(Debug)]
pub(super) enum Task {
    /// Finds out whether the mirror has an outboard, and of what layout.
    Probe(Vec<u8>),
    /// Fetches these pages of its outboard.
    Pages(Range<u64>, Vec<u8>),
    /// Waits for runs of the outboard of the mirror `tree`. It has no request.
    Gather { tree: usize, runs: Vec<(Range<u64>, Option<Bytes>)>, purpose: Purpose },
    /// Fetches groups of the blob.
    Transfer(Box<Transfer>),
    /// The rest of a response that ignored its range, kept for the next transfer.
    Parked,
}

#[derive(Debug)]
pub(super) enum Purpose {
    /// To be the proof for these groups.
    Transfer(Range<u64>),
    Query(RequestId),
}

#[derive(Debug)]
pub(super) struct Transfer {
    /// The groups still to come from it.
    pub rest: Range<u64>,
    pub proof: Proof,
    pub assembler: Assembler,
    /// Pieces that wait for the length to be verified.
    pub held: Vec<Piece>,
    pub verified: u64,
}

#[derive(Debug)]
pub(super) enum Proof {
    /// In the response, which is a slice with this ETag.
    Slice(String),
    /// These parents, from the outboard of that mirror.
    Outboard(usize, Bytes),
}

impl Job {
    /// The groups that it has undertaken to supply.
    pub fn claim(&self) -> Option<Range<u64>> {
        match &self.task {
            Task::Gather { purpose: Purpose::Transfer(range), .. } => Some(range.clone()),
            Task::Transfer(transfer) => Some(transfer.rest.clone()),
            _ => None,
        }
    }

    /// The mirror whose outboard it fetches or rests on.
    pub fn tree(&self) -> Option<usize> {
        match &self.task {
            Task::Probe(_) | Task::Pages(..) => Some(self.mirror),
            Task::Gather { tree, .. } => Some(*tree),
            Task::Transfer(transfer) => match transfer.proof {
                Proof::Outboard(tree, _) => Some(tree),
                Proof::Slice(_) => None,
            },
            Task::Parked => None,
        }
    }

    /// Whether its host has sent a part of the range, and says that it has the rest.
    pub fn is_sparing(&self) -> bool {
        let Window { start, wanted, .. } = &self.window;
        let has_rest = |head: &Head| head.status == 206 && head.size() >= Some(wanted.end);
        let is_part = *start < wanted.start && !wanted.is_empty();
        is_part && self.tree().is_some() && self.head.as_ref().is_some_and(has_rest)
    }

    /// The mirror that it is waiting for.
    pub fn waits_for(&self) -> usize {
        if let Task::Gather { tree, .. } = self.task { tree } else { self.mirror }
    }
}

impl Fetch {
    pub(super) fn start_probe(&mut self, mirror: usize) {
        if !self.jobs.iter().any(|job| job.mirror == mirror && matches!(job.task, Task::Probe(_))) {
            self.ask_outboard(mirror, 0..PAGE, Task::Probe(Vec::new()));
        }
    }

    fn ask_outboard(&mut self, mirror: usize, range: Range<u64>, task: Task) {
        let url = self.peers[mirror].mirror.outboard_url(self.hash);
        self.send(mirror, url, Some(range), task);
    }

    /// Asks for a slice of `range`, and of the final chunk if the length is unknown.
    pub(super) fn start_slice(&mut self, mirror: usize, range: Range<u64>) {
        let mut ranges = Ranges::from(range.clone());
        ranges.extend(self.len.is_none().then_some(u64::MAX - 1..u64::MAX));
        let query = SliceQuery::new(&ranges, GroupSize::DEFAULT);
        let assembler = Assembler::slice(Params::default(), self.hash, &ranges);
        let task = transfer(range, Proof::Slice(query.etag(self.hash)), assembler);
        self.send(mirror, self.peers[mirror].mirror.slice_url(self.hash, &query), None, task);
    }

    /// Starts to collect `runs` of the outboard of `tree`, on behalf of `mirror`.
    pub(super) fn start_gather(
        &mut self,
        mirror: usize,
        tree: usize,
        runs: Vec<Range<u64>>,
        purpose: Purpose,
    ) {
        let mut gathered = Vec::new();
        for run in runs {
            let Tree::Found(outboard) = &mut self.peers[tree].tree else { return };
            let (bytes, pages) = (outboard.get(&run), outboard.pages(&run));
            let brings_it = |job: &Job| matches!(&job.task, Task::Pages(other, _) if other.start <= run.start && run.end <= other.end);
            if bytes.is_none() && !self.jobs.iter().any(|job| job.mirror == tree && brings_it(job))
            {
                self.ask_outboard(tree, pages.clone(), Task::Pages(pages, Vec::new()));
            }
            gathered.push((run, bytes));
        }
        self.push_job(mirror, 0..0, Task::Gather { tree, runs: gathered, purpose });
        self.finish_gathers();
    }

    /// Goes on with the jobs that have all the runs they waited for.
    pub(super) fn finish_gathers(&mut self) {
        let is_whole = |job: &mut Job| matches!(&job.task, Task::Gather { runs, .. } if runs.iter().all(|(_, bytes)| bytes.is_some()));
        loop {
            let Some(job) = self.jobs.extract_if(.., is_whole).next() else { return };
            let Task::Gather { tree, runs, purpose } = job.task else { continue };
            let Some(layout) = self.peers[tree].outboard().map(|outboard| outboard.layout) else {
                continue;
            };
            let runs: Vec<Bytes> = runs.into_iter().filter_map(|(_, bytes)| bytes).collect();
            let bytes = Bytes::from(runs.concat());
            match purpose {
                Purpose::Transfer(range) => {
                    self.start_data(job.mirror, &layout, range, Proof::Outboard(tree, bytes))
                }
                Purpose::Query(id) => {
                    self.answer(id, Some(OutboardPart { mirror: tree, layout, bytes }))
                }
            }
        }
    }

    pub(super) fn answer(&mut self, id: RequestId, part: Option<OutboardPart>) {
        self.queries.retain(|query| query.id != id);
        self.actions.push_back(Action::Outboard(id, part));
    }

    /// Asks for plain bytes, or reads on in a parked response that leads to them.
    fn start_data(&mut self, mirror: usize, layout: &Layout, range: Range<u64>, proof: Proof) {
        let assembler = Assembler::outboard(Params::default(), self.hash, layout, range.clone());
        let task = transfer(range.clone(), proof, assembler);
        let is_parked = |job: &Job| job.mirror == mirror && matches!(job.task, Task::Parked);
        self.close_jobs(|job| is_parked(job) && job.window.position > range.start);
        let Some(job) = self.jobs.iter_mut().find(|job| is_parked(job)) else {
            let url = self.peers[mirror].mirror.data_url(self.hash);
            return self.send(mirror, url, Some(range).filter(|range| !range.is_empty()), task);
        };
        (job.task, job.window.wanted) = (task, range);
        (job.started, job.progressed, job.received) = (self.now, self.now, 0);
        let (id, unread) = (job.id, std::mem::take(&mut job.window.unread));
        self.handle(id, super::Reply::Body(unread));
    }

    /// Goes on in a new request. Its clocks run on, so that small answers are a trickle.
    pub(super) fn ask_for_rest(&mut self, job: Job) {
        self.close(&job);
        let (id, rest, mirror) = (self.new_id(), job.window.wanted, &self.peers[job.mirror].mirror);
        let url = match job.task {
            Task::Transfer(_) => mirror.data_url(self.hash),
            _ => mirror.outboard_url(self.hash),
        };
        self.request(id, job.mirror, url, Some(rest.clone()));
        self.jobs.push(Job { id, head: None, window: Window::new(rest), ..job });
    }

    fn send(&mut self, mirror: usize, url: Url, range: Option<Range<u64>>, task: Task) {
        let id = self.push_job(mirror, range.clone().unwrap_or(0..u64::MAX), task);
        self.request(id, mirror, url, range);
    }

    fn request(&mut self, id: RequestId, mirror: usize, url: Url, range: Option<Range<u64>>) {
        let fresh = self.peers[mirror].fresh;
        self.actions.push_back(Action::Send(Request { id, mirror, url, range, fresh }));
    }

    fn push_job(&mut self, mirror: usize, wanted: Range<u64>, task: Task) -> RequestId {
        let (id, window, now) = (self.new_id(), Window::new(wanted), self.now);
        self.jobs.push(Job {
            id,
            mirror,
            task,
            head: None,
            window,
            started: now,
            progressed: now,
            received: 0,
        });
        id
    }
}

fn transfer(rest: Range<u64>, proof: Proof, assembler: Assembler) -> Task {
    Task::Transfer(Box::new(Transfer { rest, proof, assembler, held: Vec::new(), verified: 0 }))
}
