//! Takes responses in, and verifies them.

use super::job::{Job, Proof, Task, Transfer};
use super::outboard::{Outboard, cut};
use super::peer::Tree;
use super::{Action, Fault, Fetch, Head, Reply, RequestId};
use baostream_encoding::{GroupSize, Layout, VerifyError};
use bytes::Bytes;
use std::time::Duration;

/// An outboard up to this size is kept whole if its host sends it whole anyway.
const WHOLE_OUTBOARD: u64 = 16 << 20;

/// Whether a job needs more of its response.
enum Flow {
    More,
    Done,
}

impl Fetch {
    /// Hands over what came of a request. One that has been closed is ignored.
    pub fn reply(&mut self, now: Duration, id: RequestId, reply: Reply) {
        self.now = now;
        if let (Some(job), Reply::Body(bytes)) =
            (self.jobs.iter_mut().find(|job| job.id == id), &reply)
        {
            let step = GroupSize::DEFAULT.bytes();
            let before = job.received / step;
            job.received += bytes.len() as u64;
            self.peers[job.mirror].standing.received += bytes.len() as u64;
            if job.received / step > before {
                job.progressed = now;
            }
        }
        self.handle(id, reply);
    }

    pub(super) fn handle(&mut self, id: RequestId, reply: Reply) {
        let Some(mut job) = self.jobs.extract_if(.., |job| job.id == id).next() else { return };
        let flow = match reply {
            Reply::Head(head) => self.take_head(&mut job, head),
            Reply::Body(bytes) => {
                job.window.unread = bytes;
                let bytes = job.window.take();
                self.take_body(&mut job, &bytes, false)
            }
            Reply::End if job.is_sparing() => return self.ask_for_rest(job),
            Reply::End => self.take_body(&mut job, &[], true),
            Reply::Failed(why) => Err(Fault::Connection(why)),
        };
        match flow {
            Ok(Flow::More) => {
                self.actions.push_back(Action::Read(id));
                self.jobs.push(job);
            }
            Ok(Flow::Done) => self.complete(job),
            Err(fault) => self.fail(job, fault),
        }
    }

    fn take_head(&mut self, job: &mut Job, head: Head) -> Result<Flow, Fault> {
        let peer = &mut self.peers[job.mirror];
        peer.standing.latency = self.now.saturating_sub(job.started);
        let head = job.head.insert(head);
        job.window.position = head.body_start(job.window.wanted.start)?;
        let is_whole = head.status == 200;
        match &job.task {
            Task::Probe(_) if is_whole && head.size().is_none_or(|size| size <= WHOLE_OUTBOARD) => {
                job.window.wanted.end = WHOLE_OUTBOARD + 1;
            }
            Task::Transfer(transfer) => match &transfer.proof {
                Proof::Slice(etag) => {
                    let ours = format!("\"{}.", self.hash);
                    let sent = head.etag.as_deref().map(|sent| sent.trim_start_matches("W/"));
                    if sent.is_some_and(|sent| sent.starts_with(&ours) && sent != etag) {
                        return Err(Fault::NoProof);
                    }
                }
                Proof::Outboard(..) => peer.ignores_ranges = is_whole,
            },
            _ => {}
        }
        Ok(Flow::More)
    }

    fn take_body(&mut self, job: &mut Job, bytes: &[u8], at_end: bool) -> Result<Flow, Fault> {
        let is_full = job.window.wanted.is_empty();
        match &mut job.task {
            Task::Probe(body) => {
                body.extend_from_slice(bytes);
                if !is_full && !at_end {
                    return Ok(Flow::More);
                }
                let size = job
                    .head
                    .as_ref()
                    .and_then(Head::size)
                    .or((!is_full).then_some(body.len() as u64));
                let size =
                    size.filter(|size| !Layout::is_headerless(*size)).ok_or(Fault::NoProof)?;
                let layout = Layout::infer(size, body, 0).map_err(|_| Fault::NoProof)?;
                self.check_claim(layout.claimed_len().unverified())?;
                let peer = &mut self.peers[job.mirror];
                peer.tree = Tree::Found(Outboard::new(layout, std::mem::take(body).into()));
                peer.standing.is_static |= !peer.slices;
                Ok(Flow::Done)
            }
            Task::Pages(pages, body) => {
                body.extend_from_slice(bytes);
                match (is_full, at_end) {
                    (true, _) => Ok(Flow::Done),
                    (false, true) => Err(Fault::Short(pages.start)),
                    (false, false) => Ok(Flow::More),
                }
            }
            Task::Transfer(transfer) => self.take_groups(job.mirror, transfer, bytes, at_end),
            Task::Gather { .. } | Task::Parked => Ok(Flow::Done),
        }
    }

    fn take_groups(
        &mut self,
        mirror: usize,
        transfer: &mut Transfer,
        mut bytes: &[u8],
        at_end: bool,
    ) -> Result<Flow, Fault> {
        let Transfer { assembler, held, proof, rest, verified } = transfer;
        let result = match proof {
            Proof::Slice(_) => assembler.feed(bytes, held),
            Proof::Outboard(_, parents) => {
                let mut unused = &parents[..];
                let result = assembler.feed_apart(&mut unused, &mut bytes, held);
                *parents = parents.slice(parents.len() - unused.len()..);
                result
            }
        };
        let result = result.and_then(|()| if at_end { assembler.finish() } else { Ok(()) });
        if let Some(claim) = assembler.claimed_len() {
            self.check_claim(claim.unverified())?;
        }
        if let Some(len) = assembler.verified_len().filter(|_| self.len.is_none()) {
            self.learn_len(len, mirror);
        }
        let is_slice = matches!(proof, Proof::Slice(_));
        self.peers[mirror].slices_proved |= is_slice && (!held.is_empty() || assembler.is_done());
        for piece in held.extract_if(.., |_| self.len.is_some()) {
            let (range, peer) = (piece.range(), &mut self.peers[mirror]);
            rest.start = rest.start.max(range.end).min(rest.end);
            *verified += range.end - range.start;
            peer.standing.verified += range.end - range.start;
            peer.failures = 0;
            self.wanted.remove(range);
            self.actions.push_back(Action::Piece { mirror, piece });
        }
        match result {
            Ok(()) if assembler.is_done() || (self.len.is_some() && rest.is_empty()) => {
                Ok(Flow::Done)
            }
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

    fn complete(&mut self, mut job: Job) {
        let peer = &mut self.peers[job.mirror];
        match &mut job.task {
            Task::Transfer(transfer) => {
                peer.measure(job.received, self.now.saturating_sub(job.started));
                let has_more = self.len.is_some_and(|len| job.window.position < len.get());
                if peer.ignores_ranges && has_more && matches!(transfer.proof, Proof::Outboard(..))
                {
                    return self.jobs.push(Job { task: Task::Parked, ..job });
                }
            }
            Task::Pages(pages, body) => {
                let (start, body) = (pages.start, Bytes::from(std::mem::take(body)));
                peer.failures = 0;
                self.close(&job);
                return self.share_pages(job.mirror, start, body);
            }
            _ => {}
        }
        self.close(&job);
    }

    fn share_pages(&mut self, mirror: usize, start: u64, pages: Bytes) {
        for job in &mut self.jobs {
            if let Task::Gather { tree, runs, .. } = &mut job.task
                && *tree == mirror
            {
                for (range, bytes) in runs.iter_mut().filter(|(_, bytes)| bytes.is_none()) {
                    *bytes = cut(start, &pages, range);
                }
            }
        }
        if let Tree::Found(outboard) = &mut self.peers[mirror].tree {
            outboard.insert(start, pages);
        }
        self.finish_gathers();
    }
}
