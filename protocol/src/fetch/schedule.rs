//! Shares the wanted bytes among the mirrors, by their measured speed, and keeps enough of
//! them in flight to fill each link.

use super::job::{Job, Line, Route, Task};
use super::peer::{Hosts, Slices, Tier, Tree};
use super::standing::Ranging;
use super::{Action, Failure, Fault, Fetch, GROUP, Goal, front};
use baostream_encoding::Ranges;
use std::iter::Peekable;
use std::{ops::Range, time::Duration};

/// How often a fetch looks for stalls while no response arrives.
pub(super) const TICK: Duration = Duration::from_millis(50);

/// A segment is a second's work or four round trips', within these bounds. The
/// smallest is also what comes along with the length, so that a small blob takes one request.
const MIN_SEGMENT: u64 = 256 << 10;
const MAX_SEGMENT: u64 = 64 << 20;
/// A browser takes in all of an answer, even while nobody reads it.
const MAX_SEGMENT_IN_BROWSER: u64 = 32 << 20;
/// The most groups in a segment, which bounds the proof that is held for it.
const MAX_GROUPS: u64 = 4096;
/// The most ranges in a request. It is our server's own limit.
const MAX_RANGES: usize = 64;
/// The most mirrors that share the work.
const MAX_AT_WORK: usize = 16;
/// The most requests to a mirror for reading ahead. Readers that are waiting may take it up
/// to `ROOM`.
const PARALLEL: usize = 32;
const ROOM: usize = 64;
const ROOM_IN_BROWSER: usize = 4;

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
        let ranked = self.ranked();
        match &self.goal {
            Goal::Unproven { mirror, url, rest } => {
                let (mirror, url) = (*mirror, url.clone());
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

    /// How many requests `mirror` may have at once.
    pub(super) fn room(&self, mirror: usize) -> usize {
        let most = if self.policy.is_browser { ROOM_IN_BROWSER } else { ROOM };
        let crowding = self.peers[mirror].crowding.filter(|(until, _)| self.now < *until);
        crowding.map_or(most, |(_, room)| room.min(most))
    }

    pub(super) fn ranging(&self, mirror: usize) -> Ranging {
        match self.peers[mirror].standing.ranging {
            Ranging::Many if self.policy.is_browser => Ranging::One,
            ranging => ranging,
        }
    }

    /// Takes from `runs` as many as go well in one request, up to `len` bytes. A host that
    /// sends one range also sends the gaps that cost less than another request would.
    pub(super) fn batch(
        &self,
        mirror: usize,
        ranging: Ranging,
        runs: &mut Peekable<impl Iterator<Item = Range<u64>>>,
        len: u64,
    ) -> Ranges {
        let requests = self.room(mirror).min(PARALLEL) as u64;
        let (count, gap) = match ranging {
            Ranging::Many => (MAX_RANGES, u64::MAX),
            Ranging::One => (MAX_RANGES, self.peers[mirror].standing.price() / requests),
            Ranging::Ignored | Ranging::Refused => (usize::MAX, u64::MAX),
        };
        let (mut batch, mut left, mut end) = (Ranges::new(), len, None);
        for _ in 0..count {
            let is_near = |run: &Range<u64>| end.is_none_or(|end| run.start - end <= gap);
            let Some(run) = runs.next_if(|run| left > 0 && is_near(run)) else { break };
            let taken = left.min(run.end - run.start);
            batch.insert(run.start..run.start + taken);
            (left, end) = (left - taken, Some(run.end));
        }
        batch
    }

    fn has_stalled(&self, job: &Job) -> bool {
        // Some hosts never answer a HEAD, and little is lost without it.
        let most = matches!(job.task, Task::Locate).then(|| 10 * self.peers[job.mirror].patience());
        let timeout = self.policy.timeout.min(most.unwrap_or(Duration::MAX));
        job.line == Line::Awaited && self.now >= job.progressed + timeout
    }

    /// The jobs that do not just wait for the readers.
    fn working(&self) -> impl Iterator<Item = &Job> + Clone {
        self.jobs.iter().filter(|job| !self.is_early(job))
    }

    fn give_up(&mut self, offset: u64) {
        let faults = self.peers.iter().map(|peer| peer.obstacle()).collect();
        let unproven = (0..self.peers.len()).filter(|i| self.peers[*i].is_unproven()).collect();
        self.close_jobs(|_| true);
        self.actions.push_back(Action::Failed(Failure { offset, faults, unproven }));
        self.peers.iter_mut().for_each(|peer| peer.forgive());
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
                self.now >= job.started + peer.patience() || self.peers[job.mirror].detours > 0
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
    fn route(&mut self, ranked: &[usize], mirror: usize) -> Option<Route> {
        if let Goal::Bare = self.goal {
            return Some(Route::Bare);
        }
        let peer = &self.peers[mirror];
        let (slices, is_untried) = (peer.slices, matches!(peer.tree, Tree::Untried));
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
        let own = self.working().filter(|job| job.mirror == mirror).filter_map(Job::claim);
        let (busy, in_flight) = (own.clone().count(), own.map(Ranges::bytes).sum::<u64>());
        let room = if peer.sends_all() { 1 } else { self.room(mirror) };
        if peer.dropped.is_some() || busy >= room {
            return None;
        }
        // A second request hides the gap between segments, and more fill a far link. But
        // among others, a mirror must first show what it can do.
        let is_trusted = peer.standing.speed.is_some() || free.is_some_and(|free| free.1 == 0);
        let link = peer.standing.bytes_in(2 * peer.standing.round_trip.unwrap_or_default());
        let is_hungry =
            busy == 0 || (is_trusted && busy < PARALLEL && (busy < 2 || in_flight < link));
        let tier = peer.tier(self.now);
        let is_outranked = self.working().any(|job| self.peers[job.mirror].tier(self.now) < tier);
        let start = free.filter(|_| !is_outranked).and_then(|free| self.most_urgent(free.0));
        match free.zip(start) {
            Some(((claimed, others), (start, distance)))
                if is_hungry || (is_trusted && distance == 0) =>
            {
                let route = self.route(ranked, mirror)?;
                let segment = self.segment(mirror, route, start, claimed, others);
                self.start(mirror, route, segment)?.claim().cloned()
            }
            _ if is_hungry => self.take_over(ranked, mirror, busy == 0),
            _ => None,
        }
    }

    /// The parts of `ranges` from `start` on that no job has claimed.
    fn unclaimed<'a>(
        ranges: &'a Ranges,
        start: u64,
        claimed: &'a Ranges,
    ) -> impl Iterator<Item = Range<u64>> + 'a {
        let runs = ranges.within(start / GROUP * GROUP..u64::MAX);
        runs.flat_map(|run| claimed.gaps(run).iter().collect::<Vec<_>>())
    }

    /// The unclaimed offset that a reader will need soonest, and how far that reader has to go.
    fn most_urgent(&self, claimed: &Ranges) -> Option<(u64, u64)> {
        let after =
            |cursor: u64| Some(Self::unclaimed(&self.demand.due, cursor, claimed).next()?.start);
        let near = self.demand.cursors.iter().filter_map(|cursor| {
            after(*cursor).map(|start| (start, start.saturating_sub(*cursor)))
        });
        near.min_by_key(|(_, distance)| *distance).or_else(|| Some((after(0)?, u64::MAX)))
    }

    /// As many unclaimed bytes from `start` on as suit `mirror`, which has `others` beside it.
    fn segment(
        &self,
        mirror: usize,
        route: Route,
        start: u64,
        claimed: &Ranges,
        others: u64,
    ) -> Ranges {
        let standing = &self.peers[mirror].standing;
        let time = (4 * standing.latency).max(Duration::from_secs(1));
        let mut runs = Self::unclaimed(&self.demand.due, start, claimed).peekable();
        let first = runs.peek().cloned().unwrap_or_default();
        let len = match others {
            0 => standing.bytes_in(time),
            // With company, segments shrink towards the end, so that all finish together.
            _ => {
                let run = self.demand.due.within(start..u64::MAX).take(MAX_RANGES * PARALLEL);
                let share = run.map(|run| run.end - run.start).sum::<u64>() / (4 * others + 1);
                share.min((standing.speed.unwrap_or(0.0) * time.as_secs_f64()) as u64)
            }
        };
        let (most, ranging) = match route {
            Route::Slices => (MAX_SEGMENT, standing.ranging),
            Route::Bare => (MAX_SEGMENT, Ranging::One),
            Route::Outboard(tree) => {
                let group =
                    self.peers[tree].outboard().map_or(GROUP, |it| it.layout.group().bytes());
                (MAX_SEGMENT.min(MAX_GROUPS * group), self.ranging(mirror))
            }
        };
        let most = if self.policy.is_browser { most.min(MAX_SEGMENT_IN_BROWSER) } else { most };
        let len = len.clamp(MIN_SEGMENT, most).next_multiple_of(GROUP);
        // Alone, a mirror is asked for what is wanted later too, which saves it the gaps.
        let later = Self::unclaimed(&self.demand.later, first.end, claimed).next();
        let later = later.filter(|later| others == 0 && later.start == first.end);
        // A reader's own request is not to wait for another's, nor can a slice have gaps
        // that it does not prove.
        let is_single =
            self.demand.cursors.len() > 1 || (route == Route::Slices && ranging != Ranging::Many);
        match later {
            None if !is_single => self.batch(mirror, ranging, &mut runs, len),
            _ => Ranges::from(start..later.unwrap_or(first).end.min(start + len)),
        }
    }

    /// Takes what `mirror` can finish sooner from the job that lags most: all of one
    /// that has gone quiet, or else, if it `is_idle`, a share by their speeds.
    fn take_over(&mut self, ranked: &[usize], mirror: usize, is_idle: bool) -> Option<Ranges> {
        let peer = &self.peers[mirror];
        let patience = peer.patience();
        let unit = self.bare.unit();
        let offer = |job: &Job| {
            let rest = job.claim()?;
            let start = front(rest)?;
            let age = self.now.saturating_sub(job.started);
            if job.mirror == mirror || job.waits_for() == mirror || age < patience {
                return None;
            }
            // A mirror that is known to be far away gets its round trip.
            let standing = &self.peers[job.waits_for()].standing;
            let allowed = standing.speed.map_or(Duration::ZERO, |_| standing.latency * 3 / 2);
            if self.now >= job.progressed + patience.max(allowed) {
                return Some((f64::INFINITY, start, job.id));
            }
            if !is_idle || peer.sends_all() || age < allowed {
                return None;
            }
            let theirs = job.received as f64 / age.as_secs_f64();
            // One that has not been measured, or not since it was benched, is given the chance.
            let ours = peer.standing.speed.unwrap_or(2.0 * theirs);
            // A host that ignores ranges first sends all that lies before them.
            let skipped = if self.peers[job.mirror].sends_all() {
                start.saturating_sub(job.body.position)
            } else {
                0
            };
            let len = (skipped + rest.bytes()) as f64;
            let share = (len * theirs / (ours + theirs)) as u64;
            let kept = share.saturating_sub(skipped) / unit * unit;
            let time_left = len / theirs;
            let gains = time_left > patience.max(allowed).as_secs_f64()
                && time_left > 2.0 * (rest.bytes() - kept) as f64 / ours;
            let mut groups = rest.iter().flat_map(|run| run.step_by(unit as usize));
            let split = groups.nth((kept / unit) as usize)?;
            gains.then_some((time_left, split, job.id))
        };
        let offers = self.working().filter_map(offer);
        let (_, split, id) = offers.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)))?;
        let route = self.route(ranked, mirror)?;
        let index = self.jobs.iter().position(|job| job.id == id)?;
        match &mut self.jobs[index].task {
            Task::Transfer(it) if front(&it.rest) < Some(split) => it.rest.remove(split..u64::MAX),
            Task::Bare(it) if front(&it.rest) < Some(split) => it.rest.remove(split..u64::MAX),
            _ => {
                let job = self.jobs.remove(index);
                self.close(&job);
                // Its patience must grow whatever its tier, or two could take turns for ever.
                let slow = &mut self.peers[job.waits_for()];
                slow.standing.strikes += u32::from(slow.tier(self.now) != Tier::Sound);
                self.note_slow(job.waits_for());
            }
        }
        // The next plan gives out whatever this segment leaves of what was freed.
        self.replan();
        let claimed = self.jobs.iter().filter_map(Job::claim).flat_map(Ranges::iter).collect();
        let start = Self::unclaimed(&self.demand.due, split, &claimed).next()?.start;
        let segment = self.segment(mirror, route, start, &claimed, 0);
        self.start(mirror, route, segment)?.claim().cloned()
    }
}
