//! Shares the wanted bytes among the mirrors, by their measured speed, and keeps enough of
//! them in flight to fill each link.

use super::job::{Job, Line, Route, Task};
use super::peer::{Caches, Hosts, Slices, Tree};
use super::segment::MIN_SEGMENT;
use super::standing::Ranging;
use super::{Action, Failure, Fault, Fetch, GROUP, Goal, front};
use baostream_encoding::Ranges;
use std::time::Duration;

/// How often a fetch looks for stalls while no response arrives.
pub(super) const TICK: Duration = Duration::from_millis(50);

/// The most mirrors that share the work.
const MAX_AT_WORK: usize = 16;

impl Fetch {
    pub(super) fn schedule(&mut self) {
        if self.is_idle() {
            let kept = self.jobs.iter().filter(|job| self.is_early(job));
            let kept: Vec<_> = kept.map(|job| job.id).collect();
            return self.close_jobs(|job| !kept.contains(&job.id));
        }
        while let Some(index) = self.jobs.iter().position(|job| self.has_stalled(job)) {
            let job = self.jobs.remove(index);
            self.fail(job, Fault::Stalled);
        }
        let mut waiting = Vec::from_iter(self.jobs.iter().map(|job| job.mirror));
        waiting.sort();
        waiting.dedup();
        for mirror in waiting {
            self.withdraw_ignored(mirror);
        }
        let ranked = self.ranked();
        match &self.goal {
            Goal::Unproven { mirror, url, rest } => {
                let mirror = *mirror;
                let url = url.clone();
                let ranging =
                    if *rest == Ranges::all() { Ranging::Refused } else { self.ranging(mirror) };
                let is_free = self.jobs.is_empty() && self.peers[mirror].dropped.is_none();
                if is_free && ranked.contains(&mirror) {
                    let batch = self.batch(mirror, ranging, &mut rest.iter().peekable(), u64::MAX);
                    self.add_job(mirror, url, ranging.ask(&batch), batch, Task::Unproven);
                }
            }
            Goal::Bare if self.bare.size().is_none() => self.find_size(&ranked),
            Goal::Bare => self.share_out(&ranked),
            _ if self.len.is_none() => self.find_len(&ranked),
            _ => {
                self.serve_queries(&ranked);
                self.share_out(&ranked);
            }
        }
        if std::mem::take(&mut self.wants_trees) {
            ranked.iter().for_each(|mirror| self.probe(*mirror));
        }
        self.request_pages();
        self.release_jobs();
        self.review_connections();
        let is_resting = self.peers.iter().any(|peer| self.now < peer.retry_at);
        let has_news = !self.actions.is_empty() || self.plan_at.is_zero();
        if !self.is_idle() && !is_resting && !has_news && self.working().next().is_none() {
            let offset = front(&self.demand.due).unwrap_or(0);
            if self.recall_liars(offset) { self.replan() } else { self.give_up(offset) }
        } else if !self.actions.is_empty() {
            self.replan();
        }
    }

    /// Whether a job would bring too much that is not wanted before anything that
    /// is, as after a seek.
    pub(super) fn is_useless(&self, job: &Job) -> bool {
        let Some(start) = job.claim().and_then(front) else { return false };
        let outboard = job.tree().and_then(|tree| self.peers[tree].outboard());
        let detour = match self.peers[job.mirror].sends_all() {
            true => u64::MAX,
            false => outboard.map_or(GROUP, |outboard| outboard.layout.group().bytes().max(GROUP)),
        };
        let near = start..start.saturating_add(detour);
        !self.is_early(job) && self.demand.due.within(near).next().is_none()
    }

    pub(super) fn ranging(&self, mirror: usize) -> Ranging {
        match self.peers[mirror].standing.ranging {
            _ if self.peers[mirror].mirror.is_paged() => Ranging::One,
            Ranging::Many if self.policy.is_browser => Ranging::One,
            ranging => ranging,
        }
    }

    fn has_stalled(&self, job: &Job) -> bool {
        // Some hosts never answer a HEAD, and little is lost without it.
        let most = matches!(job.task, Task::Locate).then(|| 10 * self.peers[job.mirror].patience());
        let timeout = self.policy.timeout.min(most.unwrap_or(Duration::MAX));
        job.line == Line::Awaited && self.now >= job.progressed + timeout
    }

    /// The jobs that do not just wait for the readers.
    pub(super) fn working(&self) -> impl Iterator<Item = &Job> + Clone {
        self.jobs.iter().filter(|job| !self.is_early(job))
    }

    fn give_up(&mut self, offset: u64) {
        let faults = self.peers.iter().map(|peer| peer.obstacle()).collect();
        let unproven = (0..self.peers.len()).filter(|i| self.peers[*i].is_unproven()).collect();
        self.close_jobs(|_| true);
        self.actions.push_back(Action::Failed(Failure { offset, faults, unproven }));
        self.peers.iter_mut().for_each(|peer| peer.forgive(self.policy));
        self.queries.clear();
        self.recalled_at = None;
        (self.demand, self.goal) = (Default::default(), Goal::Nothing);
    }

    /// The mirrors that may be asked now, the best first.
    fn ranked(&self) -> Vec<usize> {
        let mut mirrors: Vec<usize> =
            (0..self.peers.len()).filter(|i| self.now >= self.peers[*i].retry_at).collect();
        mirrors.sort_by_cached_key(|mirror| {
            let peer = &self.peers[*mirror];
            let speed = peer.standing.speed.unwrap_or(0.0) as u64;
            (peer.tier(self.now), peer.standing.strikes, std::cmp::Reverse(speed))
        });
        mirrors
    }

    /// Asks the best mirror for the length, and more of them the longer that takes.
    fn find_len(&mut self, ranked: &[usize]) {
        for &mirror in ranked {
            let peer = &self.peers[mirror];
            // One that is asked again and again would always have a young request.
            let is_due = |job: &Job| {
                let asked = &self.peers[job.mirror];
                let is_asked_again = asked.detours > 0 || asked.caches == Caches::Bypassed;
                is_asked_again || self.now >= job.started + peer.patience()
            };
            let newest = self.jobs.len().saturating_sub(MAX_AT_WORK);
            if !self.jobs.is_empty() && !self.jobs[newest..].iter().any(is_due) {
                continue;
            }
            let is_asked = |job: &Job| job.mirror == mirror && job.claim().is_some();
            if peer.dropped.is_some() || self.jobs.iter().any(is_asked) {
                continue;
            }
            // The final chunk comes last, where a connection that keeps breaking never gets.
            let first = self.demand.due.within(0..MIN_SEGMENT).next();
            let first = first.filter(|range| range.start == 0 && peer.failures == 0);
            let first = first.map_or(0, |range| range.end.next_multiple_of(GROUP));
            let Some(route) = self.route(ranked, mirror) else { continue };
            let range = match self.layout_len(route) {
                None => 0..first,
                Some(len) if len <= first => 0..u64::MAX,
                Some(_) => u64::MAX - 1..u64::MAX,
            };
            self.start(mirror, route, range.into());
        }
    }

    fn layout_len(&self, route: Route) -> Option<u64> {
        let Route::Outboard(tree) = route else { return None };
        Some(self.peers[tree].outboard()?.layout.claimed_len().unverified())
    }

    /// How `mirror` can be verified. While that is unknown, it looks for outboards.
    pub(super) fn route(&mut self, ranked: &[usize], mirror: usize) -> Option<Route> {
        if let Goal::Bare = self.goal {
            return Some(Route::Bare);
        }
        let peer = &self.peers[mirror];
        let slices = peer.slices;
        // A place is asked for an outboard only once the pin has failed.
        let is_untried = matches!(peer.tree, Tree::Untried) && !peer.mirror.is_place();
        // An answer to this tells a host that is down from one that refuses only slices.
        let is_silent =
            slices == Slices::Untried && peer.failures > 0 && peer.hosts == Hosts::Nobody;
        if is_untried && (slices == Slices::Absent || is_silent) {
            self.probe(mirror);
        }
        if slices != Slices::Absent || is_untried {
            return (slices != Slices::Absent).then_some(Route::Slices);
        }
        let mismatched: Vec<usize> =
            self.peers[mirror].mismatches.iter().map(|it| it.tree).collect();
        self.find_tree(ranked, Some(mirror), |tree, _| !mismatched.contains(&tree))
            .map(Route::Outboard)
    }

    /// Gives the mirrors a segment each, in turn, until none has room or work.
    fn share_out(&mut self, ranked: &[usize]) {
        let mut claimed: Ranges =
            self.jobs.iter().filter_map(Job::claim).flat_map(Ranges::iter).collect();
        let sound = self.peers.iter().filter(|it| it.dropped.is_none() && it.standing.strikes == 0);
        let others = sound.count().clamp(1, MAX_AT_WORK) as u64 - 1;
        let mut turns: Vec<usize> = ranked.to_vec();
        while !turns.is_empty() && !self.demand.due.is_empty() {
            let mut at_work = 0;
            turns.retain(|&mirror| {
                let may_start = at_work < MAX_AT_WORK;
                let started =
                    self.give_work(ranked, mirror, may_start.then_some((&claimed, others)));
                if started.is_some() {
                    self.peers[mirror].take_connection();
                }
                at_work += usize::from(self.jobs.iter().any(|job| job.mirror == mirror));
                started.map(|ranges| claimed.extend(ranges.iter())).is_some()
            });
        }
    }

    /// Gives `mirror` one more segment if it has room for one: with `free`, one that is not
    /// claimed, and sized for so many other mirrors.
    fn give_work(
        &mut self,
        ranked: &[usize],
        mirror: usize,
        free: Option<(&Ranges, u64)>,
    ) -> Option<Ranges> {
        let peer = &self.peers[mirror];
        let busy = self.transfers_of(mirror).count();
        let room = if peer.sends_all() { 1 } else { self.room(mirror) };
        if peer.dropped.is_some() || busy >= room {
            return None;
        }
        // Among others, a mirror must first show what it can do.
        let is_trusted = peer.standing.speed.is_some()
            || self.transfers_of(mirror).any(|job| job.delivered >= 2 * GROUP)
            || free.is_some_and(|free| free.1 == 0);
        let has_spare = busy == 0 || (is_trusted && self.has_spare_connection(mirror));
        let is_hungry = has_spare
            || (is_trusted && free.is_some_and(|free| self.needs_more_in_flight(mirror, free.0)));
        let tier = peer.tier(self.now);
        let is_outranked = self.working().any(|job| self.peers[job.mirror].tier(self.now) < tier);
        let start = free.filter(|_| !is_outranked).and_then(|free| self.most_urgent(free.0));
        let start = start.filter(|(start, _)| !self.is_out_of_reach(mirror, *start));
        match free.zip(start) {
            Some(((claimed, others), (start, distance)))
                if is_hungry || (is_trusted && distance == 0) =>
            {
                let runs = Self::unclaimed(&self.demand.due, start, claimed);
                let unclaimed = runs.take(2).map(|run| run.end - run.start).sum();
                if let Some(taken) = self.unblock_reader(ranked, mirror, unclaimed) {
                    return Some(taken);
                }
                let route = self.route(ranked, mirror)?;
                let segment = self.segment(mirror, route, start, claimed, others);
                let claim = self.start(mirror, route, segment)?.claim()?.clone();
                if let (Route::Outboard(tree), 0) = (route, others) {
                    self.read_proof_ahead(mirror, tree, &claim);
                }
                Some(claim)
            }
            _ if has_spare => self.take_over(ranked, mirror),
            _ => None,
        }
    }
}
