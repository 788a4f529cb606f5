//! Shares the wanted bytes among the mirrors, by their measured speed.

use super::job::{Job, Purpose, Task};
use super::peer::Tree;
use super::{Action, Failure, Fault, Fetch};
use baostream_encoding::{GroupSize, Layout, Ranges};
use std::{ops::Range, time::Duration};

/// How often a fetch looks for stalls while no response arrives.
pub(super) const TICK: Duration = Duration::from_millis(50);

const GROUP: u64 = GroupSize::DEFAULT.bytes();
/// A segment is a second's work or four round trips', within these bounds. The
/// smallest is also what comes along with the length, so that a small blob takes one request.
const MIN_SEGMENT: u64 = 256 << 10;
const MAX_SEGMENT: u64 = 64 << 20;
/// The most groups in a segment, which bounds the proof that is held for it.
const MAX_GROUPS: u64 = 4096;

/// Where the proof for a mirror's data comes from.
#[derive(Clone, Copy)]
enum Route {
    Slices,
    Outboard(usize, Layout),
}

impl Fetch {
    pub(super) fn schedule(&mut self) {
        if self.is_idle() {
            return self.close_jobs(|job| !matches!(job.task, Task::Parked));
        }
        while let Some(index) = self.jobs.iter().position(|job| self.has_stalled(job)) {
            let job = self.jobs.swap_remove(index);
            self.fail(job, Fault::Stalled);
        }
        match self.len {
            None => self.find_len(),
            Some(_) => {
                self.serve_queries();
                while self.ranked().into_iter().filter(|mirror| self.give_work(*mirror)).count() > 0
                {
                }
            }
        }
        let is_waiting = self.peers.iter().any(|peer| self.now < peer.retry_at);
        if !self.is_idle() && !is_waiting && !self.is_working() && self.actions.is_empty() {
            let offset = self.wanted.iter().next().map_or(0, |range| range.start);
            if self.recall_liars(offset) { self.schedule() } else { self.give_up(offset) }
        }
    }

    /// Whether a job would bring too much that is not wanted before anything that
    /// is, as after a seek.
    pub(super) fn is_useless(&self, job: &Job) -> bool {
        let Some(claim) = job.claim() else { return false };
        let outboard = job.tree().and_then(|tree| self.peers[tree].outboard());
        let detour = match self.peers[job.mirror].ignores_ranges {
            true => u64::MAX,
            false => outboard.map_or(GROUP, |outboard| outboard.layout.group().bytes().max(GROUP)),
        };
        self.wanted
            .within(claim.start..claim.end.min(claim.start.saturating_add(detour)))
            .next()
            .is_none()
    }

    fn has_stalled(&self, job: &Job) -> bool {
        !matches!(job.task, Task::Gather { .. } | Task::Parked)
            && self.now >= job.progressed + self.policy.timeout
    }

    fn is_working(&self) -> bool {
        self.jobs.iter().any(|job| !matches!(job.task, Task::Parked))
    }

    fn give_up(&mut self, offset: u64) {
        let faults = self.peers.iter().map(|peer| peer.obstacle()).collect();
        let unproven = (0..self.peers.len()).filter(|i| self.peers[*i].is_unproven()).collect();
        let failure = Failure { offset, faults, unproven };
        self.close_jobs(|_| true);
        self.actions.push_back(Action::Failed(failure));
        self.peers.iter_mut().for_each(|peer| peer.forgive());
        self.queries.clear();
        (self.wanted, self.active) = (Ranges::new(), false);
    }

    /// The mirrors that may be asked now, the best first.
    fn ranked(&self) -> Vec<usize> {
        let mut mirrors: Vec<usize> =
            (0..self.peers.len()).filter(|i| self.now >= self.peers[*i].retry_at).collect();
        mirrors.sort_by_key(|mirror| {
            let peer = &self.peers[*mirror];
            (
                peer.tier(self.now),
                peer.standing.strikes,
                std::cmp::Reverse(peer.standing.speed.unwrap_or(0.0) as u64),
            )
        });
        mirrors
    }

    /// Asks the best mirror for the length, and the others too if it is slow.
    fn find_len(&mut self) {
        for mirror in self.ranked() {
            let patience = self.peers[mirror].patience();
            let is_due = self.jobs.iter().any(|job| self.now >= job.started + patience);
            let is_asked =
                self.jobs.iter().any(|job| job.mirror == mirror && job.claim().is_some());
            if is_asked || self.peers[mirror].dropped.is_some() || (self.is_working() && !is_due) {
                continue;
            }
            let front = self.wanted.within(0..MIN_SEGMENT).next().filter(|range| range.start == 0);
            // The final chunk comes last, where a connection that keeps breaking never gets.
            let front = front.filter(|_| self.peers[mirror].failures == 0);
            let front = front.map_or(0, |range| range.end.next_multiple_of(GROUP));
            match self.route(mirror) {
                Some(Route::Slices) => self.start_slice(mirror, 0..front),
                Some(route @ Route::Outboard(_, layout)) => {
                    let is_small = layout.claimed_len().unverified() <= front;
                    self.start(
                        mirror,
                        route,
                        if is_small { 0..u64::MAX } else { u64::MAX..u64::MAX },
                    );
                }
                None => {}
            }
        }
    }

    fn serve_queries(&mut self) {
        for query in self.queries.clone() {
            let serves_it = |job: &Job| matches!(job.task, Task::Gather { purpose: Purpose::Query(id), .. } if id == query.id);
            let suits =
                |_: usize, layout: &Layout| query.group.is_none_or(|group| layout.group() == group);
            let serving = self.jobs.iter().find(|job| serves_it(job)).map(Job::waits_for);
            if let Some(tree) = serving {
                if self.is_late_with_pages(tree) && self.peers.len() > 1 {
                    self.note_slow(tree);
                }
                if self.peers[tree].tier(self.now) == 0 {
                    continue;
                }
            }
            match self.find_tree(None, suits) {
                Some((tree, _)) if serving.is_some() && self.peers[tree].tier(self.now) > 0 => {}
                None if serving.is_some() => {}
                Some((tree, layout)) => {
                    self.close_jobs(serves_it);
                    let end = query.range.end.min(layout.size());
                    let runs = Some(query.range.start..end).filter(|run| !run.is_empty());
                    self.start_gather(
                        tree,
                        tree,
                        runs.into_iter().collect(),
                        Purpose::Query(query.id),
                    );
                }
                None if self.peers.iter().any(|peer| match &peer.tree {
                    Tree::Untried => true,
                    Tree::Found(outboard) => suits(0, &outboard.layout),
                    Tree::Unusable(_) => false,
                }) => {}
                None => self.answer(query.id, None),
            }
        }
    }

    fn is_late_with_pages(&self, mirror: usize) -> bool {
        let patience = self.peers[mirror].patience();
        let pages = self.jobs.iter().filter(|job| matches!(job.task, Task::Pages(..)));
        pages.filter(|job| job.mirror == mirror).any(|job| self.now >= job.progressed + patience)
    }

    /// How `mirror` can be verified. While that is unknown, it looks for outboards.
    fn route(&mut self, mirror: usize) -> Option<Route> {
        let peer = &self.peers[mirror];
        if peer.slices {
            return Some(Route::Slices);
        }
        if matches!(peer.tree, Tree::Untried) {
            self.start_probe(mirror);
            return None;
        }
        let mismatched: Vec<usize> = peer.mismatches.iter().map(|mismatch| mismatch.tree).collect();
        let found = self.find_tree(Some(mirror), |tree, _| !mismatched.contains(&tree));
        found.map(|(tree, layout)| Route::Outboard(tree, layout))
    }

    /// The best outboard that `suits`, that of `own` among equals. Unless it is a
    /// sound mirror's, the mirrors not yet asked for theirs are asked.
    fn find_tree(
        &mut self,
        own: Option<usize>,
        suits: impl Fn(usize, &Layout) -> bool,
    ) -> Option<(usize, Layout)> {
        let ranked = self.ranked();
        let found =
            ranked.iter().filter_map(|tree| Some((*tree, self.peers[*tree].outboard()?.layout)));
        let found = found.filter(|(tree, layout)| suits(*tree, layout));
        let best =
            found.min_by_key(|(tree, _)| (self.peers[*tree].tier(self.now), Some(*tree) != own));
        if best.is_none_or(|(tree, _)| self.peers[tree].tier(self.now) > 0) {
            for tree in ranked {
                if matches!(self.peers[tree].tree, Tree::Untried) {
                    self.start_probe(tree);
                }
            }
        }
        best
    }

    /// Gives `mirror` one more segment if it has room for one. Says whether it did.
    fn give_work(&mut self, mirror: usize) -> bool {
        let peer = &self.peers[mirror];
        // A second request hides the round trip between segments.
        let slots = if peer.standing.speed.is_some() && !peer.ignores_ranges { 2 } else { 1 };
        let busy =
            self.jobs.iter().filter(|job| job.mirror == mirror && job.claim().is_some()).count();
        if self.wanted.is_empty() || peer.dropped.is_some() || busy >= slots {
            return false;
        }
        let tier = peer.tier(self.now);
        let is_outranked = self.jobs.iter().any(|job| {
            !matches!(job.task, Task::Parked) && self.peers[job.mirror].tier(self.now) < tier
        });
        let Some(route) = self.route(mirror) else { return false };
        let free = if is_outranked { None } else { self.free_segment(mirror) };
        let Some(range) = free.or_else(|| self.take_over(mirror, busy == 0)) else { return false };
        self.start(mirror, route, range);
        true
    }

    fn start(&mut self, mirror: usize, route: Route, range: Range<u64>) {
        let Route::Outboard(tree, layout) = route else { return self.start_slice(mirror, range) };
        let most = range.start.saturating_add(MAX_GROUPS * layout.group().bytes());
        let coarse = Layout::new(layout.claimed_len(), layout.group().max(GroupSize::DEFAULT));
        let range = coarse.cover(range.start..range.end.min(most));
        self.start_gather(mirror, tree, layout.proof(range.clone()), Purpose::Transfer(range));
    }

    /// The most urgent bytes that no job has claimed, as many as suit the mirror.
    fn free_segment(&self, mirror: usize) -> Option<Range<u64>> {
        let claimed: Ranges = self.jobs.iter().filter_map(Job::claim).collect();
        let first_after = |cursor: u64| {
            let mut runs = self.wanted.within(cursor / GROUP * GROUP..u64::MAX);
            runs.find_map(|run| claimed.gaps(run).iter().next())
        };
        let near = self.cursors.iter().filter_map(|cursor| Some((first_after(*cursor)?, *cursor)));
        let near = near.min_by_key(|(run, cursor)| run.start.saturating_sub(*cursor));
        let run = near.map(|(run, _)| run).or_else(|| first_after(0))?;

        let standing = &self.peers[mirror].standing;
        let seconds = (4.0 * standing.latency.as_secs_f64()).max(1.0);
        let work = (standing.speed.unwrap_or(0.0) * seconds) as u64;
        let others = self
            .peers
            .iter()
            .filter(|peer| peer.dropped.is_none() && peer.standing.strikes == 0)
            .count()
            .saturating_sub(1);
        // With company, segments shrink towards the end, so that all finish together.
        let share = (run.end - run.start) / (4 * others as u64 + 1);
        let len = work.min(share).clamp(MIN_SEGMENT, MAX_SEGMENT).next_multiple_of(GROUP);
        Some(run.start..run.end.min(run.start + len))
    }

    /// Takes what `mirror` can finish sooner from the job that lags most: all of one
    /// that has gone quiet, or else, if it `is_idle`, a share by their speeds.
    fn take_over(&mut self, mirror: usize, is_idle: bool) -> Option<Range<u64>> {
        let peer = &self.peers[mirror];
        let (patience, speed) = (peer.patience(), peer.standing.speed.filter(|_| is_idle));
        let offer = |job: &Job| {
            let (rest, age) = (job.claim()?, self.now.saturating_sub(job.started));
            if job.mirror == mirror
                || job.waits_for() == mirror
                || age < patience
                || rest.is_empty()
            {
                return None;
            }
            // A mirror that is known to be far away gets its round trip.
            let standing = &self.peers[job.waits_for()].standing;
            let allowed = standing.speed.map_or(Duration::ZERO, |_| standing.latency * 3);
            if self.now >= job.progressed + patience.max(allowed) {
                return Some((f64::INFINITY, rest));
            }
            let (ours, theirs) = (speed?, job.received as f64 / age.as_secs_f64());
            let len = (rest.end - rest.start) as f64;
            let kept = (len * theirs / (ours + theirs)) as u64 / GROUP * GROUP;
            let time_left = len / theirs;
            let gains = time_left > patience.max(allowed).as_secs_f64()
                && time_left > 2.0 * (len - kept as f64) / ours;
            (gains && age >= allowed).then_some((time_left, rest.start + kept..rest.end))
        };
        let offers =
            self.jobs.iter().enumerate().filter_map(|(index, job)| Some((index, offer(job)?)));
        let (index, (_, taken)) =
            offers.max_by(|(_, a), (_, b)| a.0.total_cmp(&b.0).then(b.1.start.cmp(&a.1.start)))?;
        match &mut self.jobs[index].task {
            Task::Transfer(transfer) if transfer.rest.start < taken.start => {
                transfer.rest.end = taken.start
            }
            _ => {
                let job = self.jobs.swap_remove(index);
                self.close(&job);
                self.note_slow(job.waits_for());
            }
        }
        Some(taken)
    }
}
