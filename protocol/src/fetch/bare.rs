//! Fetching a bare file, which no proof covers, from many mirrors at once.
//!
//! The scheduler shares it out like any blob. What differs is that the size is the first mirror's
//! claim, and that bytes are passed on unverified. They count as arrived in whole units: groups,
//! or the pieces of an [`Outline`], which are checked on the way.
//!
//! The first request asks for all the rest of the file, as curl's would. So a small file takes
//! one request, and a host that refuses a second one, or any range, can still finish the first.

use super::job::{Job, Line, Task};
use super::receive::Flow;
use super::standing::Ranging;
use super::{Action, Fault, Fetch, GROUP, Goal, Head, RequestId, front};
use crate::Outline;
use crate::checksum::Hasher;
use baostream_encoding::Ranges;
use bytes::Bytes;
use std::ops::Range;
use url::Url;

/// How much the first request claims at first. That doubles while nobody else has the rest.
const FIRST_CLAIM: u64 = 1 << 20;
/// The most mirrors that are asked for the size at once.
const MAX_ASKED: usize = 16;
/// The most hosts behind one mirror that are remembered.
const MAX_HOSTS: usize = 64;
/// How many of those in a row may have another size, before the mirror is left.
const MAX_DETOURS: u32 = 3;

/// The file to fetch, and what has been seen of it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Bare {
    /// One for each mirror.
    pub copies: Vec<Replica>,
    /// Only mirrors whose file has this size are used. The first response sets it if need be.
    pub outline: Option<Outline>,
    /// The most bytes that it may have.
    pub limit: Option<u64>,
}

/// One mirror's copy of the file.
#[derive(Debug, Clone)]
pub(crate) struct Replica {
    pub url: Url,
    /// The size that it has claimed last.
    pub size: Option<u64>,
    pub version: Version,
    /// The other hosts that it has redirected to, each with the size that it claimed.
    pub hosts: Vec<(Url, u64)>,
    /// The head of its first response.
    pub first: Option<Head>,
    /// How many of the responses were of use.
    answers: u32,
}

/// Whether all responses of a mirror were of one file, as far as their headers tell.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Version {
    Unseen,
    /// They had this ETag or time, and came from this other host, if any.
    One {
        validator: Option<String>,
        host: Option<Url>,
    },
    Several,
}

/// What a job is to fetch of the file.
#[derive(Debug)]
pub(super) struct Run {
    /// The units that are still to come from it.
    pub rest: Ranges,
    /// Whether its request reaches to the end of the file, so that it can go on past those.
    is_open: bool,
    /// It has the start of the piece that is on its way.
    hasher: Option<Hasher>,
}

impl Bare {
    pub fn size(&self) -> Option<u64> {
        self.outline.as_ref().map(Outline::size)
    }

    pub fn unit(&self) -> u64 {
        self.outline.as_ref().and_then(Outline::piece_len).unwrap_or(GROUP)
    }

    /// The whole units that `ranges` touch.
    pub fn cover(&self, ranges: impl Iterator<Item = Range<u64>>) -> Ranges {
        let unit = self.unit();
        let size = self.size().unwrap_or(u64::MAX);
        let mut units = Ranges::new();
        for range in ranges.filter(|range| range.start < size) {
            let end = range.end.checked_next_multiple_of(unit).unwrap_or(u64::MAX);
            units.insert(range.start / unit * unit..end.min(size));
        }
        units
    }
}

impl Replica {
    pub fn new(url: Url) -> Self {
        Self {
            url,
            size: None,
            version: Version::Unseen,
            hosts: Vec::new(),
            first: None,
            answers: 0,
        }
    }

    /// Forgets all but its hosts.
    pub fn reset(&mut self) {
        *self = Self { hosts: std::mem::take(&mut self.hosts), ..Self::new(self.url.clone()) };
    }

    /// Notes the size that a response claims, and says whether another host sent that.
    fn note_size(&mut self, head: &Head, size: u64) -> bool {
        self.size = Some(size);
        self.first.get_or_insert_with(|| head.clone());
        let Some(host) = head.other_host(&self.url) else { return false };
        let is_known = self.hosts.iter().any(|(known, _)| known.origin() == host.origin());
        if !is_known && self.hosts.len() < MAX_HOSTS {
            self.hosts.push((host.clone(), size));
        }
        true
    }

    fn note_version(&mut self, head: &Head) {
        let host = head.other_host(&self.url);
        self.answers += 1;
        self.version = match &self.version {
            Version::Unseen => {
                Version::One { validator: head.validator().map(Into::into), host: host.cloned() }
            }
            Version::One { validator, host: first }
                if validator.as_deref() == head.validator()
                    && first.as_ref().map(Url::origin) == host.map(Url::origin) =>
            {
                return;
            }
            _ => Version::Several,
        };
    }
}

impl Fetch {
    /// Asks `mirrors` for `ranges` of a bare file, which are whole units.
    pub(crate) fn want_bare(&mut self, bare: Bare, mirrors: &[usize], ranges: Ranges) {
        for (mirror, peer) in self.peers.iter_mut().enumerate() {
            if !mirrors.contains(&mirror) {
                peer.dropped = Some(Fault::NoProof);
            } else if peer.standing.strikes > self.policy.retries {
                // One that has just used up its retries gets a single try.
                peer.failures = self.policy.retries;
            }
        }
        self.bare = bare;
        self.demand.due = ranges;
        self.aim(Goal::Bare);
    }

    /// Also asks for `range` of the bare file, for a reader that has come up to `cursor`.
    pub(crate) fn want_more_bare(&mut self, range: Range<u64>, cursor: u64) {
        self.demand.due.insert(range);
        self.demand.cursors = vec![cursor];
        self.replan();
    }

    /// Each mirror's copy of the bare file, with what has been seen of it.
    pub(crate) fn copies(&self) -> &[Replica] {
        &self.bare.copies
    }

    /// Asks the best mirror for the file, and one more for each that takes long to answer.
    pub(super) fn find_size(&mut self, ranked: &[usize]) {
        let Some(first) = self.demand.due.iter().next() else { return };
        for &mirror in ranked {
            let peer = &self.peers[mirror];
            let is_late =
                |job: &Job| job.mirror != mirror && self.now >= job.started + peer.patience();
            if peer.dropped.is_some()
                || self.jobs.len() >= MAX_ASKED
                || !self.jobs.iter().all(is_late)
            {
                continue;
            }
            let tail = Ranges::from(first.start..u64::MAX);
            let asked =
                if first.start == 0 { Ranges::new() } else { self.ranging(mirror).ask(&tail) };
            let rest = Ranges::from(first.start..first.end.min(first.start + FIRST_CLAIM));
            let task = Task::Bare(Box::new(Run { rest, is_open: true, hasher: None }));
            self.add_job(mirror, self.bare.copies[mirror].url.clone(), asked, tail, task).is_cut =
                true;
        }
    }

    /// Starts to fetch the first run of `ranges`.
    pub(super) fn start_bare(&mut self, mirror: usize, ranges: &Ranges) -> Option<&mut Job> {
        let rest = if self.peers[mirror].sends_all() {
            self.unclaimed_from(front(ranges)?)
        } else {
            self.bare.cover(ranges.iter().take(1))
        };
        let url = self.bare.copies[mirror].url.clone();
        let mut run = Run { rest, is_open: false, hasher: None };
        let wanted = self.wanted_for(mirror, &mut run);
        let asked = self.ranging(mirror).ask(&wanted);
        Some(self.add_job(mirror, url, asked, wanted, Task::Bare(Box::new(run))))
    }

    /// The bytes to take from the response for `run`. If `mirror` ignores ranges, that goes on past
    /// a reader's window, since another request would start from the top again.
    fn wanted_for(&self, mirror: usize, run: &mut Run) -> Ranges {
        let has_window = !self.demand.cursors.is_empty();
        match front(&run.rest) {
            Some(start) if has_window && self.peers[mirror].sends_all() => {
                run.rest = run.rest.iter().take(1).collect();
                run.is_open = true;
                Ranges::from(start..self.bare.size().unwrap_or(u64::MAX))
            }
            _ => run.rest.clone(),
        }
    }

    pub(super) fn take_bare_head(&mut self, job: &mut Job) -> Result<Flow, Fault> {
        let mirror = job.mirror;
        let start = front(&job.body.wanted).unwrap_or(0);
        let is_past_the_end =
            job.head.status == 416 && job.head.size().is_some_and(|size| size <= start);
        if !is_past_the_end {
            job.body.begin(&job.head)?;
        }
        let is_plain = is_past_the_end || job.head.is_plain();
        let (Some(size), true) = (job.head.size(), is_plain) else {
            if !self.keep_to_one_request(mirror) {
                self.set_aside(mirror);
            }
            return Ok(Flow::Declined);
        };
        if let Some(limit) = self.bare.limit
            && size > limit
        {
            return Err(Fault::TooLarge(limit));
        }
        let is_elsewhere = self.bare.copies[mirror].note_size(&job.head, size);
        if self.bare.outline.is_none() {
            self.bare.outline = Some(Outline::new(size));
            self.demand.due.remove(size..u64::MAX);
            self.close_jobs(|_| true);
            self.actions.push_back(Action::Claimed(size));
        }
        self.replan();
        if self.bare.size() != Some(size) {
            let peer = &mut self.peers[mirror];
            peer.detours += 1;
            if !is_elsewhere || peer.detours > MAX_DETOURS {
                self.set_aside(mirror);
            }
            return Ok(Flow::Declined);
        }

        let Task::Bare(run) = &mut job.task else { return Ok(Flow::Done) };
        if job.head.range.is_none() && !job.request.ranges.is_empty() {
            self.peers[mirror].standing.ranging = Ranging::Ignored;
            if self.keep_to_one_request(mirror) {
                return Ok(Flow::Declined);
            }
            // Another request would have to start from the top again.
            run.rest = self.unclaimed_from(start);
            job.body.wanted = self.wanted_for(mirror, run);
        }
        run.rest.remove(size..u64::MAX);
        job.body.wanted.remove(size..u64::MAX);
        if run.rest.is_empty() {
            return Ok(Flow::Declined);
        }
        self.bare.copies[mirror].note_version(&job.head);
        Ok(Flow::More)
    }

    /// Takes bytes with their offset, or with `None` the end of them.
    pub(super) fn take_bare(
        &mut self,
        job: &mut Job,
        bytes: Option<(u64, Bytes)>,
    ) -> Result<Flow, Fault> {
        let Task::Bare(run) = &mut job.task else { return Ok(Flow::Done) };
        let Some((mut offset, mut bytes)) = bytes else {
            return front(&run.rest).map_or(Ok(Flow::Done), |offset| Err(Fault::Short(offset)));
        };
        loop {
            let Some(claim) = run.rest.iter().next() else { return Ok(Flow::Done) };
            if bytes.is_empty() {
                return Ok(Flow::More);
            }
            let part = bytes.split_to((claim.end - offset).min(bytes.len() as u64) as usize);
            let end = offset + part.len() as u64;
            self.actions.push_back(Action::Unverified(offset, part.clone()));
            let whole = if end == claim.end { end } else { end - end % self.bare.unit() };
            let damage = self.check_pieces(run, offset, &part, claim.end).err();
            let arrived = claim.start..damage.unwrap_or(whole);
            if !arrived.is_empty() {
                job.delivered += arrived.end - arrived.start;
                self.peers[job.mirror].note_progress();
                run.rest.remove(arrived.clone());
                self.demand.due.remove(arrived.clone());
                self.actions.push_back(Action::Arrived(job.mirror, arrived));
            }
            if let Some(offset) = damage {
                return Err(Fault::WrongPiece(offset));
            }
            if run.rest.is_empty() && run.is_open {
                run.rest = self.claim_more(job.mirror, end..end + job.delivered.max(FIRST_CLAIM));
            }
            offset = end;
        }
    }

    /// Takes a fault that another try would not mend.
    pub(super) fn fail_bare(&mut self, job: Job, fault: Fault) {
        // A link may be good for one use, or a host may refuse ranges.
        let is_refusal = matches!(fault, Fault::Status(_)) && job.head.redirect.is_none();
        if !(is_refusal && self.keep_to_one_request(job.mirror)) {
            self.blame_data(job, fault);
        }
    }

    /// Lets the jobs of a mirror with a wrong piece finish the pieces that they have begun, if it has
    /// sent right ones too, and gives those jobs.
    pub(super) fn cut_to_one_piece(&mut self, mirror: usize) -> Vec<RequestId> {
        let unit = self.bare.unit();
        let has_sent_right = self.peers[mirror].latest_finished.is_some()
            || self.transfers_of(mirror).any(|job| job.delivered > 0);
        let mut spared = Vec::new();
        for job in self.jobs.iter_mut().filter(|job| job.mirror == mirror && has_sent_right) {
            if let Task::Bare(run) = &mut job.task
                && let (Some(start), Some(_)) = (front(&run.rest), &run.hasher)
            {
                run.rest.remove(start + unit..u64::MAX);
                run.is_open = false;
                spared.push(job.id);
            }
        }
        spared
    }

    /// If `mirror` is sending a response, leaves it at that one, and says so.
    fn keep_to_one_request(&mut self, mirror: usize) -> bool {
        let is_sending = self.jobs.iter().any(|job| job.mirror == mirror && job.head.status != 0);
        if is_sending {
            self.peers[mirror].is_single = true;
            self.close_jobs(|job| job.mirror == mirror && job.line == Line::Unsent);
        }
        is_sending
    }

    /// Hashes `bytes` at `offset`, in a claim that reaches to `claim_end`. The error is the start of
    /// a piece that is wrong.
    fn check_pieces(
        &self,
        run: &mut Run,
        mut offset: u64,
        mut bytes: &[u8],
        claim_end: u64,
    ) -> Result<(), u64> {
        let Some(outline) = &self.bare.outline else { return Ok(()) };
        let unit = self.bare.unit();
        while !bytes.is_empty() {
            let Some(mut hasher) = run.hasher.take().or_else(|| outline.piece_hasher()) else {
                return Ok(());
            };
            let start = offset - offset % unit;
            let end = claim_end.min(start + unit);
            let (now, later) = bytes.split_at(bytes.len().min((end - offset) as usize));
            hasher.update(now);
            offset += now.len() as u64;
            bytes = later;
            if offset < end {
                run.hasher = Some(hasher);
            } else if !outline.is_piece(start, hasher) {
                return Err(start);
            }
        }
        Ok(())
    }

    /// How much of `next` the first request to `mirror`, which has come up to that, may go on with.
    fn claim_more(&mut self, mirror: usize, next: Range<u64>) -> Ranges {
        let offset = next.start;
        // Until the host has answered a second request, this one may be the only one that it will.
        if self.bare.copies[mirror].answers < 2 {
            let is_next = |job: &Job| job.claim().and_then(front) == Some(offset);
            self.close_jobs(|job| job.mirror == mirror && is_next(job));
        }
        match self.unclaimed_from(offset).iter().next() {
            Some(free) if free.start == offset => Ranges::from(offset..free.end.min(next.end)),
            _ => Ranges::new(),
        }
    }

    fn unclaimed_from(&self, offset: u64) -> Ranges {
        let mut free: Ranges = self.demand.due.within(offset..u64::MAX).collect();
        for claim in self.jobs.iter().filter_map(Job::claim) {
            free.subtract(claim);
        }
        free
    }

    /// Goes on without `mirror`. That is no fault yet, as its file may be the right one.
    fn set_aside(&mut self, mirror: usize) {
        self.peers[mirror].dropped = Some(Fault::OtherRange);
        self.close_jobs(|job| job.mirror == mirror);
    }
}
