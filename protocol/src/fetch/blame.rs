//! Decides whose fault a failed request is, and what follows for that mirror.

use super::job::{Job, Route, Task};
use super::peer::{Caches, Hosts, Mismatch, Slices, Tier, Tree};
use super::standing::Ranging;
use super::{Action, Fault, Fetch, GROUP, Head, front};
use crate::SliceQuery;
use baostream_encoding::VerifiedLen;

impl Fetch {
    /// Takes the outboard of `mirror` out of use, because bytes from an
    /// [`Action::Outboard`] failed verification for `offset`.
    pub fn reject_outboard(&mut self, mirror: usize, offset: u64) {
        self.blame_tree(mirror, Fault::WrongProof(offset));
    }

    pub(super) fn fail(&mut self, job: Job, fault: Fault) {
        self.close(&job);
        // A connection that breaks after some progress says nothing against its host.
        if job.delivered < GROUP || fault.failed_verification() {
            self.peers[job.mirror].shortcut.forget();
        }
        let mirror = job.mirror;
        let peer = &self.peers[job.mirror];
        let fault = match fault {
            Fault::Status(416) | Fault::Short(_) if peer.mirror.is_growing() => Fault::Behind,
            fault => refine(&job, fault),
        };
        let is_probe = match job.task {
            Task::Transfer(_) if job.gather().is_none() => {
                peer.slices == Slices::Untried && !job.head.has_type(SliceQuery::MEDIA_TYPE)
            }
            _ => matches!(job.task, Task::Probe(_) | Task::Locate),
        };
        // Some hosts answer 500 for whatever they lack, and to a browser a 404 without CORS
        // headers is a failed connection. But so is a host that has yet to come up.
        let is_hidden = job.head.status == 0 && peer.hosts != Hosts::Nobody;
        let is_no = match fault {
            _ if matches!(job.task, Task::Locate) => true,
            Fault::Status(500) => peer.failures >= 2,
            Fault::Connection(_) => peer.failures >= 2 && is_hidden,
            Fault::Short(_) => true,
            _ => false,
        };
        if fault.is_transient(&job.head) && !(is_probe && is_no) {
            return self.retry_later(&job, fault);
        }
        match (&job.task, job.gather()) {
            // A failed probe is not a lie. There may be an outboard instead.
            (Task::Transfer(_), None) if is_probe || !fault.is_lie() => {
                self.peers[mirror].slices = Slices::Absent;
            }
            (Task::Transfer(_), Some(gather)) if self.is_in_doubt(&job, gather.tree, &fault) => {
                self.blame_pair(&job, gather.tree, fault);
            }
            (Task::Transfer(_), Some(gather)) if matches!(fault, Fault::WrongProof(_)) => {
                self.blame_tree(gather.tree, fault);
            }
            (Task::Bare(_), _) => self.fail_bare(job, fault),
            (Task::Transfer(_) | Task::Unproven | Task::Parked, _) => self.blame_data(job, fault),
            (Task::Pages, _) => self.blame_tree(mirror, fault),
            (Task::Probe(_) | Task::Locate, _) => self.note_no_tree(&job, fault),
        }
    }

    /// Whether a `fault` may be that of the job's data as well as of the outboard of `tree`.
    fn is_in_doubt(&self, job: &Job, tree: usize, fault: &Fault) -> bool {
        if !fault.is_lie() || self.len.is_some() {
            return false;
        }
        let peer = &self.peers[tree];
        let Some(pin) = peer.mirror.pin().filter(|_| peer.mirror.is_pin()) else { return true };
        // A pin's proof fails by itself. Data that fails may be right only if the pin has a false
        // length, which the host then does not share.
        let claim = peer.outboard().map(|outboard| outboard.layout.claimed_len().unverified());
        !matches!(fault, Fault::WrongProof(_))
            && pin.believed_len(self.hash).is_none()
            && job.head.size() != claim
    }

    /// Records the verified length, which settles who was lying before it was known.
    pub(super) fn learn_len(&mut self, len: VerifiedLen, finder: usize) {
        self.len = Some(len);
        self.round_demand();
        self.replan();
        self.actions.push_back(Action::Length(len));

        let patience = self.peers[finder].patience();
        let is_late = |job: &&Job| job.mirror != finder && self.is_quiet(job, patience);
        let late: Vec<usize> = self.jobs.iter().filter(is_late).map(Job::waits_for).collect();
        late.iter().for_each(|mirror| self.note_slow(*mirror));
        self.close_jobs(|job| job.claim().is_some() || late.contains(&job.waits_for()));

        for mirror in 0..self.peers.len() {
            let claim = self.peers[mirror].outboard().map(|outboard| outboard.layout.claimed_len());
            if let Some(claim) = claim.filter(|claim| *claim != len.into()) {
                self.blame_tree(mirror, Fault::WrongLength(claim.unverified()));
            }
        }
        for mirror in 0..self.peers.len() {
            for mismatch in std::mem::take(&mut self.peers[mirror].mismatches) {
                match mismatch.fault {
                    _ if self.peers[mismatch.tree].outboard().is_none() => {}
                    Fault::WrongProof(_) => self.blame_tree(mismatch.tree, mismatch.fault),
                    fault => self.drop_data(mirror, fault),
                }
            }
        }
    }

    /// As a last resort, asks mirrors that are damaged elsewhere than at `offset`, for as long
    /// as that gets further. Says whether it called any back.
    pub(super) fn recall_liars(&mut self, offset: u64) -> bool {
        let mut liars: Vec<_> = self.peers.iter_mut().map(|peer| &mut peer.dropped).collect();
        liars.retain(|dropped| matches!(dropped, Some(Fault::WrongData(_) | Fault::WrongPiece(_))));
        if self.recalled_at.replace(offset) == Some(offset) {
            return false;
        }
        let here = [Some(Fault::WrongData(offset)), Some(Fault::WrongPiece(offset))];
        liars.retain(|dropped| !here.contains(dropped));
        liars.iter_mut().for_each(|dropped| **dropped = None);
        !liars.is_empty()
    }

    pub(super) fn note_slow(&mut self, mirror: usize) {
        if self.peers[mirror].tier(self.now) == Tier::Sound {
            self.peers[mirror].bench(self.now);
            self.note(mirror, Fault::Slow);
        }
    }

    fn retry_later(&mut self, job: &Job, fault: Fault) {
        let mirror = job.mirror;
        let has_progressed = job.delivered >= GROUP;
        // The host may take only so many connections, which is no failure of its own.
        // But if it sends nothing on any of them, fewer would not help.
        let has_stalled_whole =
            fault == Fault::Stalled && self.sent_to(mirror).all(|other| other.received == 0);
        let has_others = self.sent_to(mirror).next().is_some();
        let is_crowded = has_others && job.received == 0 && !has_stalled_whole;
        if is_crowded {
            self.note_refusal(mirror);
        }
        if job.request.ranges.iter().count() > 1 && fault == Fault::OtherRange {
            self.peers[mirror].standing.ranging = Ranging::One;
        }
        if matches!(job.task, Task::Pages) {
            self.forget_moved_tree(mirror);
        }
        let peer = &mut self.peers[mirror];
        // Requests that were under way together fail together, and count once.
        if has_progressed || self.now < peer.retry_at {
            return;
        }
        peer.failures += u32::from(!is_crowded);
        peer.standing.strikes += 1;
        if let Some(wait) = self.policy.retry(&fault, &job.head, peer.failures) {
            peer.retry_at = self.now + wait;
            return self.note(mirror, fault);
        }
        if self.gives_up_resuming(job) {
            return;
        }
        if matches!(job.task, Task::Pages) || self.peers[mirror].outboard().is_none() {
            self.drop_tree(mirror, fault.clone());
        }
        if !matches!(job.task, Task::Pages) {
            self.drop_data(mirror, fault);
        }
    }

    /// Asks the mirror anew where its outboard is, if a redirect led to it.
    fn forget_moved_tree(&mut self, mirror: usize) {
        if self.peers[mirror].outboard().is_some_and(|outboard| outboard.head.redirect.is_some()) {
            self.set_tree(mirror, Tree::Untried);
        }
    }

    /// Whether a fault may not be the mirror's own, so that it is asked again: a cache may
    /// have held wrong bytes, or it may redirect to other hosts that are sound.
    fn excuses(&mut self, mirror: usize, head: &Head, fault: &Fault) -> bool {
        let peer = &mut self.peers[mirror];
        let host = head.other_host(peer.mirror.url()).cloned();
        let may_be_stale = head.is_cacheable && fault.failed_verification();
        if may_be_stale {
            peer.caches = Caches::Bypassed;
        }
        peer.detours += u32::from(head.redirect.is_some());
        let allowed = if peer.hosts == Hosts::Several { 16 } else { self.policy.retries.min(2) };
        let is_excused = may_be_stale || (head.redirect.is_some() && peer.detours <= allowed);
        if is_excused {
            let fault = fault.clone();
            self.actions.push_back(Action::Fault { mirror, host, fault, is_proved: false });
        }
        is_excused
    }

    /// A host that fails to resume may yet send all of the file. Says whether that is left to try.
    fn gives_up_resuming(&mut self, job: &Job) -> bool {
        let resumes =
            matches!(job.task, Task::Unproven) && job.request.ranges.contains(u64::MAX - 1);
        if resumes {
            self.peers[job.mirror].standing.ranging = Ranging::Refused;
        }
        resumes
    }

    pub(super) fn blame_data(&mut self, job: Job, fault: Fault) {
        if self.gives_up_resuming(&job) {
            return;
        }
        if !self.excuses(job.mirror, &job.head, &fault) {
            return self.drop_data(job.mirror, fault);
        }
        // Only the very same request shows whether a cache was at fault, and heals it.
        let route = job.gather().map_or(Route::Slices, |gather| Route::Outboard(gather.tree));
        if let (Task::Transfer(old), true) = (job.task, job.head.is_cacheable)
            && let Some(Job { task: Task::Transfer(new), .. }) =
                self.start(job.mirror, route, old.asked)
        {
            new.rest = old.rest;
        }
    }

    fn blame_tree(&mut self, mirror: usize, fault: Fault) {
        let Some(head) = self.peers[mirror].outboard().map(|it| it.head.clone()) else { return };
        match self.excuses(mirror, &head, &fault) {
            true => self.set_tree(mirror, Tree::Untried),
            false => self.drop_tree(mirror, fault),
        }
    }

    fn blame_pair(&mut self, job: &Job, tree: usize, fault: Fault) {
        let offset = match fault {
            Fault::WrongProof(offset) | Fault::WrongData(offset) => offset,
            _ => job.claim().and_then(front).unwrap_or(0),
        };
        let head = self.peers[tree].outboard().map(|it| it.head.clone()).unwrap_or_default();
        let doubt = Fault::Mismatch(offset);
        // Another mirror's outboard gets its second chances with that mirror's own data.
        let is_own = tree == job.mirror;
        if self.excuses(job.mirror, &job.head, &doubt)
            || (is_own && self.excuses(tree, &head, &doubt))
        {
            if is_own {
                self.set_tree(tree, Tree::Untried);
            }
            return;
        }
        self.peers[job.mirror].mismatches.push(Mismatch { tree, fault, offset });
        self.note(job.mirror, doubt);
    }

    fn note_no_tree(&mut self, job: &Job, fault: Fault) {
        let mirror = job.mirror;
        let peer = &self.peers[job.mirror];
        let is_telling = match fault {
            // Many hosts answer so for what they lack, but it may also be why all else fails.
            Fault::Status(403) => !(peer.standing.is_readable && job.head.may_hide_absence()),
            Fault::Status(401) | Fault::WrongLength(_) => true,
            Fault::Cleartext(_) | Fault::Unsigned(_) | Fault::Offline => true,
            _ => false,
        };
        let fault = if is_telling { fault } else { Fault::NoProof };
        if let Tree::Missing(first) = &peer.tree {
            self.drop_tree(mirror, first.clone());
        } else if matches!(peer.tree, Tree::Untried)
            && !fault.is_lie()
            && !peer.mirror.may_have_slices()
        {
            self.set_tree(mirror, Tree::Missing(fault));
        } else if fault.is_lie() && self.excuses(mirror, &job.head, &fault) {
            self.set_tree(mirror, Tree::Untried);
        } else {
            self.drop_tree(mirror, fault);
        }
    }

    fn drop_data(&mut self, mirror: usize, fault: Fault) {
        if self.peers[mirror].dropped.is_none() {
            self.peers[mirror].dropped = Some(fault.clone());
            let is_in_pieces = matches!(fault, Fault::WrongPiece(_));
            let spared = if is_in_pieces { self.cut_to_one_piece(mirror) } else { Vec::new() };
            let is_for_data = |job: &Job| job.claim().is_some() || matches!(job.task, Task::Parked);
            self.close_jobs(|job| {
                job.mirror == mirror && is_for_data(job) && !spared.contains(&job.id)
            });
            self.note(mirror, fault);
        }
    }

    fn drop_tree(&mut self, mirror: usize, fault: Fault) {
        if !matches!(self.peers[mirror].tree, Tree::Unusable(_)) {
            self.set_tree(mirror, Tree::Unusable(fault.clone()));
            if fault.is_lie() {
                self.note(mirror, fault);
            }
        }
    }

    /// Replaces what is known of a mirror's outboard, and ends all that rests on it.
    fn set_tree(&mut self, mirror: usize, tree: Tree) {
        if matches!(tree, Tree::Untried) {
            self.peers.iter_mut().for_each(|peer| peer.mismatches.retain(|it| it.tree != mirror));
        }
        self.peers[mirror].tree = tree;
        self.close_jobs(|job| job.tree() == Some(mirror));
        for query in &mut self.queries {
            query.gather.take_if(|gather| gather.tree == mirror);
        }
        self.replan();
    }

    fn note(&mut self, mirror: usize, fault: Fault) {
        self.peers[mirror].standing.note(fault.clone());
        self.actions.push_back(Action::Fault { mirror, host: None, fault, is_proved: true });
    }
}

/// What a fault really is, given the response's headers.
fn refine(job: &Job, fault: Fault) -> Fault {
    if job.head.is_compressed && fault.failed_verification() && job.transfer().is_some() {
        return Fault::Compressed;
    }
    let Some(rest) = job.claim().filter(|_| job.gather().is_some()) else { return fault };
    // A file that ends before the range is another file, not a passing fault.
    let end = job.head.size().filter(|size| rest.iter().any(|range| *size < range.end));
    match (fault, end) {
        (Fault::Status(416) | Fault::Short(_), Some(size)) => Fault::WrongLength(size),
        (Fault::Status(416), None) => Fault::WrongData(front(rest).unwrap_or(0)),
        (fault, _) => fault,
    }
}
