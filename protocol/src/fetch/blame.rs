//! Decides whose fault a failed request is, and what follows for that mirror.

use super::job::{Job, Proof, Task};
use super::peer::{Mismatch, Peer, Tree};
use super::{Action, Fault, Fetch, Head};
use crate::SliceQuery;
use baostream_encoding::VerifiedLen;

impl Fetch {
    /// Takes the outboard of `mirror` out of use, because bytes from an
    /// [`Action::Outboard`] failed verification for `offset`.
    pub fn reject_outboard(&mut self, mirror: usize, offset: u64) {
        self.drop_tree(mirror, Fault::WrongProof(offset));
    }

    pub(super) fn fail(&mut self, job: Job, fault: Fault) {
        self.close(&job);
        let (mirror, head) = (job.mirror, job.head.clone().unwrap_or_default());
        let fault = if head.is_compressed() && fault.failed_verification() {
            Fault::Compressed
        } else {
            fault
        };
        let is_passing = match fault {
            Fault::Status(_) => head.is_transient(),
            Fault::Connection(_) | Fault::Stalled | Fault::OtherRange => true,
            _ => false,
        };
        // Some hosts answer 500 for whatever they do not have.
        let is_no = matches!(fault, Fault::Status(500 | 501)) && self.peers[mirror].failures >= 2;
        let Task::Transfer(transfer) = &job.task else {
            return match fault {
                _ if is_passing && !is_no => self.retry_later(mirror, fault, &head, false),
                Fault::Status(401 | 403) | Fault::WrongLength(_) => self.drop_tree(mirror, fault),
                _ => self.drop_tree(mirror, Fault::NoProof),
            };
        };
        let progressed = transfer.verified > 0;
        let Proof::Outboard(tree, _) = transfer.proof else {
            let says_slice = head
                .media_type
                .as_deref()
                .is_some_and(|name| name.starts_with(SliceQuery::MEDIA_TYPE));
            let is_slice = says_slice || self.peers[mirror].slices_proved;
            // To a browser, a 404 without CORS headers is a failed connection.
            let is_hidden = job.head.is_none() && matches!(fault, Fault::Connection(_));
            let is_no = is_no || (is_hidden && self.peers[mirror].failures >= 2);
            return match fault {
                _ if is_passing && (is_slice || !is_no) => {
                    self.retry_later(mirror, fault, &head, progressed)
                }
                Fault::Short(_) if is_slice => self.retry_later(mirror, fault, &head, progressed),
                _ if is_slice && fault.is_lie() => self.drop_data(mirror, fault),
                // A failed probe is not a lie. There may be an outboard instead.
                _ => self.peers[mirror].slices = false,
            };
        };
        // A file that ends before the range is another file, not a passing fault.
        let end = head.size().filter(|size| *size < transfer.rest.end);
        let fault = match (fault, end) {
            (Fault::Status(416) | Fault::Short(_), Some(size)) => Fault::WrongLength(size),
            (Fault::Status(416), None) => Fault::WrongData(transfer.rest.start),
            (fault, _) => fault,
        };
        match fault {
            _ if is_passing || matches!(fault, Fault::Short(_)) => {
                self.retry_later(mirror, fault, &head, progressed)
            }
            _ if fault.is_lie() && self.len.is_none() => {
                self.fault_pair(mirror, tree, fault, transfer.rest.start)
            }
            Fault::WrongProof(_) => self.drop_tree(tree, fault),
            _ => self.drop_data(mirror, fault),
        }
    }

    /// Records the verified length, which settles who was lying before it was known.
    pub(super) fn learn_len(&mut self, len: VerifiedLen, finder: usize) {
        self.len = Some(len);
        self.set_wanted(&self.wanted.clone());
        self.actions.push_back(Action::Length(len));

        let patience = self.peers[finder].patience();
        let is_late = |job: &&Job| job.mirror != finder && self.now >= job.progressed + patience;
        let late: Vec<usize> = self.jobs.iter().filter(is_late).map(Job::waits_for).collect();
        late.iter().for_each(|mirror| self.note_slow(*mirror));
        self.close_jobs(|job| job.claim().is_some() || late.contains(&job.waits_for()));

        for mirror in 0..self.peers.len() {
            let claim = self.peers[mirror].outboard().map(|outboard| outboard.layout.claimed_len());
            if let Some(claim) = claim.filter(|claim| *claim != len.into()) {
                self.drop_tree(mirror, Fault::WrongLength(claim.unverified()));
            }
        }
        for mirror in 0..self.peers.len() {
            for mismatch in std::mem::take(&mut self.peers[mirror].mismatches) {
                match mismatch.fault {
                    _ if self.peers[mismatch.tree].outboard().is_none() => {}
                    Fault::WrongProof(_) => self.drop_tree(mismatch.tree, mismatch.fault),
                    fault => self.drop_data(mirror, fault),
                }
            }
        }
    }

    /// As a last resort, lets mirrors that are damaged in different places make up for
    /// each other, for as long as that gets further. Says whether it called any back.
    pub(super) fn recall_liars(&mut self, offset: u64) -> bool {
        let is_damaged = |peer: &&mut Peer| matches!(peer.dropped, Some(Fault::WrongData(_)));
        let mut liars: Vec<&mut Peer> = self.peers.iter_mut().filter(is_damaged).collect();
        if liars.len() < 2 || self.recalled_at == Some(offset) {
            return false;
        }
        self.recalled_at = Some(offset);
        liars.retain(|peer| peer.dropped != Some(Fault::WrongData(offset)));
        liars.iter_mut().for_each(|peer| peer.dropped = None);
        !liars.is_empty()
    }

    pub(super) fn note_slow(&mut self, mirror: usize) {
        if self.peers[mirror].tier(self.now) == 0 {
            self.peers[mirror].bench(self.now);
            self.note(mirror, Fault::Slow);
        }
    }

    fn fault_pair(&mut self, mirror: usize, tree: usize, fault: Fault, offset: u64) {
        if self.retry_fresh(mirror, &fault) | self.retry_fresh(tree, &fault) {
            return;
        }
        let offset =
            if let Fault::WrongProof(at) | Fault::WrongData(at) = fault { at } else { offset };
        self.peers[mirror].mismatches.push(Mismatch { tree, fault, offset });
        self.note(mirror, Fault::Mismatch(offset));
    }

    /// Progress resets the count of failures, and is followed by no wait.
    fn retry_later(&mut self, mirror: usize, fault: Fault, head: &Head, progressed: bool) {
        if progressed {
            return;
        }
        self.close_jobs(|job| job.waits_for() == mirror && !matches!(job.task, Task::Transfer(_)));
        let peer = &mut self.peers[mirror];
        // Requests that were under way together fail together, and count once.
        if self.now < peer.retry_at {
            return;
        }
        peer.failures += 1;
        peer.standing.strikes += 1;
        match self.policy.backoff(peer.failures, head.retry_after()) {
            Some(wait) => {
                peer.retry_at = self.now + wait;
                self.note(mirror, fault);
            }
            None => {
                if peer.outboard().is_none() || peer.dropped.is_some() {
                    self.drop_tree(mirror, fault.clone());
                }
                self.drop_data(mirror, fault);
            }
        }
    }

    fn drop_data(&mut self, mirror: usize, fault: Fault) {
        if self.peers[mirror].dropped.is_some() || self.retry_fresh(mirror, &fault) {
            return;
        }
        self.peers[mirror].dropped = Some(fault.clone());
        self.close_jobs(|job| {
            job.mirror == mirror && (job.claim().is_some() || matches!(job.task, Task::Parked))
        });
        self.note(mirror, fault);
    }

    fn drop_tree(&mut self, mirror: usize, fault: Fault) {
        if matches!(self.peers[mirror].tree, Tree::Unusable(_)) || self.retry_fresh(mirror, &fault)
        {
            return;
        }
        self.peers[mirror].tree = Tree::Unusable(fault.clone());
        self.close_jobs(|job| job.tree() == Some(mirror));
        if fault.is_lie() {
            self.note(mirror, fault);
        }
    }

    /// Gives a mirror that sent wrong bytes its one try past the caches, if the
    /// policy has that. Says whether it did.
    fn retry_fresh(&mut self, mirror: usize, fault: &Fault) -> bool {
        let peer = &mut self.peers[mirror];
        let retry = fault.is_lie() && self.policy.suspect_caches && !peer.fresh;
        if retry {
            (peer.fresh, peer.tree) = (true, Tree::Untried);
            self.close_jobs(|job| job.mirror == mirror || job.tree() == Some(mirror));
        }
        retry
    }

    fn note(&mut self, mirror: usize, fault: Fault) {
        self.peers[mirror].standing.note(fault.clone());
        self.actions.push_back(Action::Fault { mirror, fault });
    }
}
