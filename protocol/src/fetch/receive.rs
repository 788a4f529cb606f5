//! Takes responses in, and verifies them.

use super::body::MULTIPART;
use super::job::{Job, Line, Proof, Task};
use super::outboard::Outboard;
use super::peer::{Slices, Tree};
use super::standing::Ranging;
use super::{Action, Fault, Fetch, GROUP, Goal, Head, Policy, Reply, RequestId, front};
use baostream_encoding::{Layout, Ranges, VerifyError};
use bytes::Bytes;
use std::time::Duration;

/// An outboard up to this size is kept whole if its host sends it whole anyway.
const WHOLE_OUTBOARD: u64 = 16 << 20;

/// What is to become of a job.
pub(super) enum Flow {
    More,
    Hold,
    Done,
    /// The host cannot send several ranges at once, or a redirect's target has expired. That is
    /// no fault.
    Declined,
}

impl Fetch {
    /// Hands over what came of a request. One that has been closed is ignored.
    pub fn reply(&mut self, now: Duration, id: RequestId, reply: Reply) {
        self.now = now;
        let Some(mut job) = self.jobs.extract_if(.., |job| job.id == id).next() else { return };
        let flow = match reply {
            Reply::Head(head) => self.take_head(&mut job, head),
            Reply::Body(bytes) => {
                let count = bytes.len() as u64;
                if Policy::is_progress(job.received, count) {
                    job.progressed = now;
                }
                job.rate.add(now, count);
                self.peers[job.mirror].note_bytes(count, now);
                (job.received, job.body.unread) = (job.received + count, bytes);
                return self.read_on(job);
            }
            Reply::End if is_sparing(&job) => return self.ask_for_rest(job),
            Reply::End => self.take_bytes(&mut job, None),
            Reply::Failed(why) => Err(Fault::Connection(why)),
            Reply::Unanswered(fault) => Err(fault),
        };
        match flow {
            Ok(Flow::More) => self.read_on(job),
            flow => self.settle(job, flow),
        }
    }

    /// Uses what has arrived of a body, and asks for more if that is needed now.
    pub(super) fn read_on(&mut self, mut job: Job) {
        let flow = loop {
            if job.lacks().is_some() || (job.body.unread.is_empty() && self.is_early(&job)) {
                break Ok(Flow::Hold);
            }
            match job.body.take().and_then(|bytes| self.take_bytes(&mut job, Some(bytes))) {
                Ok(Flow::More) if job.body.wanted.is_empty() => {
                    break self.take_bytes(&mut job, None);
                }
                Ok(Flow::More) if !job.body.unread.is_empty() || self.is_early(&job) => {}
                flow => break flow,
            }
        };
        self.settle(job, flow);
    }

    fn settle(&mut self, job: Job, flow: Result<Flow, Fault>) {
        match flow {
            Ok(Flow::More) => {
                self.actions.push_back(Action::Read(job.id));
                self.jobs.push(Job { line: Line::Awaited, ..job });
            }
            Ok(Flow::Hold) => self.jobs.push(Job { line: Line::Held, ..job }),
            Ok(Flow::Done) => self.complete(job),
            Ok(Flow::Declined) => self.close(&job),
            Err(fault) => self.fail(job, fault),
        }
    }

    fn take_head(&mut self, job: &mut Job, mut head: Head) -> Result<Flow, Fault> {
        self.join_page(job, &mut head);
        if !self.follow_shortcut(job, &mut head) {
            return Ok(Flow::Declined);
        }
        let peer = &mut self.peers[job.mirror];
        // A job that asks for the rest of a range keeps its first request's clock.
        if job.received == 0 {
            peer.note_latency(job.started, self.now);
        }
        peer.note_head(&head);
        head.is_cacheable = !job.request.fresh && (head.is_cacheable || self.policy.is_browser);
        job.head = head;
        if let Task::Bare(_) = job.task {
            return self.take_bare_head(job);
        }
        let head = &job.head;
        let asked = &job.request.ranges;
        let is_slice = matches!(job.transfer().map(|it| &it.proof), Some(Proof::Slice(_)));
        let is_declined = match job.transfer().filter(|_| is_slice) {
            Some(transfer) => transfer.asked.iter().count() > 1 && head.status == 400,
            None => {
                let is_answer = matches!(head.status, 200 | 206 | 400 | 403 | 416 | 501);
                asked.iter().count() > 1 && is_answer && !head.has_type(MULTIPART)
            }
        };
        if is_declined {
            peer.standing.ranging = Ranging::One;
            return Ok(Flow::Declined);
        }
        if let (Task::Unproven, 416, false) = (&job.task, head.status, asked.is_empty()) {
            return Ok(Flow::Done);
        }
        job.body.begin(head)?;
        let is_all = head.status == 200 && head.range.is_none();
        match &job.task {
            Task::Probe(_) if is_all && head.size().is_none_or(|size| size <= WHOLE_OUTBOARD) => {
                job.body.wanted = Ranges::from(0..WHOLE_OUTBOARD + 1);
            }
            Task::Locate => {
                let url = head.redirect.as_ref().ok_or(Fault::NoProof)?;
                peer.tree = Tree::Moved(crate::mirror::outboard_beside(url));
                return Ok(Flow::Done);
            }
            Task::Transfer(transfer) => match &transfer.proof {
                // A cache that ignores queries sends one slice for all.
                Proof::Slice(etag) => {
                    let ours = format!("\"{}.", self.hash);
                    let sent = head.etag.as_deref().map(|sent| sent.trim_start_matches("W/"));
                    if sent.is_some_and(|sent| sent.starts_with(&ours) && sent != etag) {
                        return Err(Fault::NoProof);
                    }
                }
                Proof::Outboard(..) if is_all && head.size() != Some(asked.bytes()) => {
                    peer.standing.ranging = Ranging::Ignored;
                }
                Proof::Outboard(..) if peer.sends_all() && !is_all => {
                    peer.standing.ranging = Ranging::One;
                }
                Proof::Outboard(..) => {}
            },
            Task::Unproven => self.actions.push_back(Action::Begun(head.clone())),
            _ => {}
        }
        Ok(Flow::More)
    }

    /// Takes bytes with their offset, or with `None` the end of them.
    fn take_bytes(&mut self, job: &mut Job, bytes: Option<(u64, Bytes)>) -> Result<Flow, Fault> {
        let mirror = job.mirror;
        let next = front(&job.body.wanted);
        match (&mut job.task, bytes) {
            (Task::Transfer(_), bytes) => return self.take_groups(job, bytes.map(|it| it.1)),
            (Task::Bare(_), bytes) => return self.take_bare(job, bytes),
            (_, Some((_, bytes))) if bytes.is_empty() => {}
            (Task::Probe(front), Some((_, bytes))) => front.extend_from_slice(&bytes),
            (Task::Probe(front), None) => {
                let size = job.head.size().or(next.map(|_| front.len() as u64));
                let size = size.filter(|size| !Layout::is_headerless(*size));
                let layout = size.and_then(|size| Layout::infer(size, front, 0).ok());
                let layout = layout.ok_or(Fault::NoProof)?;
                self.check_claim(layout.claimed_len().unverified())?;
                let url = job.head.redirect.clone().unwrap_or(job.request.url.clone());
                let head = job.head.clone();
                let front = std::mem::take(front).into();
                let outboard = Outboard::new(layout, url, head, front);
                let peer = &mut self.peers[mirror];
                peer.tree = Tree::Found(Box::new(outboard));
                peer.standing.is_static |= peer.slices == Slices::Absent;
                return Ok(Flow::Done);
            }
            (Task::Pages, Some((start, bytes))) => {
                job.delivered += bytes.len() as u64;
                self.share_pages(mirror, start, &bytes);
            }
            (Task::Unproven, Some((start, bytes))) => {
                job.delivered += bytes.len() as u64;
                if job.delivered >= GROUP {
                    self.peers[mirror].note_progress();
                }
                if let Goal::Unproven { rest, .. } = &mut self.goal {
                    rest.remove(start..job.body.position);
                }
                self.actions.push_back(Action::Unverified(start, bytes));
            }
            (Task::Unproven, None)
                if !job.head.has_type(MULTIPART) && job.head.size() <= Some(job.body.position) =>
            {
                return Ok(Flow::Done);
            }
            (_, _) => return next.map_or(Ok(Flow::Done), |offset| Err(Fault::Short(offset))),
        }
        Ok(Flow::More)
    }

    fn take_groups(&mut self, job: &mut Job, bytes: Option<Bytes>) -> Result<Flow, Fault> {
        let Task::Transfer(transfer) = &mut job.task else { return Ok(Flow::Done) };
        let assembler = &mut transfer.assembler;
        let held = &mut transfer.held;
        let result = match (&mut transfer.proof, bytes) {
            (_, None) => assembler.finish(),
            (Proof::Slice(_), Some(bytes)) => assembler.feed(&bytes, held),
            (Proof::Outboard(gather, used), Some(bytes)) => {
                let mut parents = &gather.bytes[*used..];
                let result = assembler.feed_shared(&mut parents, &bytes, held);
                *used = gather.bytes.len() - parents.len();
                result
            }
        };
        if let Some(claim) = assembler.claimed_len() {
            self.check_claim(claim.unverified())?;
        }
        if let Some(len) = assembler.verified_len().filter(|_| self.len.is_none()) {
            self.learn_len(len, job.mirror);
        }
        if matches!(transfer.proof, Proof::Slice(_)) && (!held.is_empty() || assembler.is_done()) {
            self.peers[job.mirror].slices = Slices::Proved;
        }
        for piece in held.extract_if(.., |_| self.len.is_some()) {
            let range = piece.range();
            let peer = &mut self.peers[job.mirror];
            let new_in =
                |ranges: &Ranges| ranges.within(range.clone()).map(|it| it.end - it.start).sum();
            let new = u64::max(new_in(&transfer.rest), new_in(&self.demand.due));
            if new > 0 {
                job.delivered += new;
                peer.standing.verified += new;
                peer.standing.is_readable = true;
                peer.note_progress();
                for ranges in [&mut transfer.rest, &mut self.demand.due, &mut self.demand.later] {
                    ranges.remove(range.clone());
                }
                self.actions.push_back(Action::Piece(job.mirror, piece));
            }
        }
        match result {
            Ok(()) if assembler.is_done() => Ok(Flow::Done),
            Ok(()) if self.len.is_some() && transfer.rest.is_empty() => Ok(Flow::Done),
            Ok(()) => Ok(Flow::More),
            Err(VerifyError::Parent { offset }) => Err(Fault::WrongProof(offset)),
            Err(VerifyError::Truncated { offset }) => Err(Fault::Short(offset)),
            Err(error) => Err(Fault::WrongData(error.offset())),
        }
    }

    fn check_claim(&self, claim: u64) -> Result<(), Fault> {
        match self.len {
            Some(len) if len.get() != claim => Err(Fault::WrongLength(claim)),
            _ => Ok(()),
        }
    }

    fn complete(&mut self, job: Job) {
        let peer = &mut self.peers[job.mirror];
        // A request that was cut short loses its connection.
        if let Some(speed) = job.speed(self.now).filter(|_| !job.is_cut) {
            peer.note_freed(self.now, speed);
        }
        match job.task {
            Task::Transfer(_) | Task::Bare(_) => {
                peer.note_transfer(job.received, job.started, self.now);
                let has_more = self.len.is_some_and(|len| job.body.position < len.get());
                if peer.sends_all() && has_more && job.gather().is_some() {
                    self.replan();
                    return self.jobs.push(Job { task: Task::Parked, line: Line::Held, ..job });
                }
            }
            // The file has ended before its ranges did.
            Task::Unproven if !job.body.wanted.is_empty() => self.goal = Goal::Nothing,
            _ => {}
        }
        self.close(&job);
    }
}

/// Whether a host has sent the start of a range, and says that it has more of it.
fn is_sparing(job: &Job) -> bool {
    let next = front(&job.body.wanted);
    let has_sent = next > front(&job.request.ranges) && !job.request.ranges.is_empty();
    let last = job.body.wanted.iter().next_back().map(|range| range.end - 1);
    let needed = if matches!(job.task, Task::Unproven | Task::Probe(_)) { next } else { last };
    has_sent && job.head.status == 206 && job.head.size() > needed
}
