//! Takes responses in, verifies them, and decides what follows for a mirror that fails.

use super::host::Batches;
use super::transfer::Body;
use super::{Action, Many, State};
use crate::batch::{BatchError, HEADER_LEN};
use crate::fetch::outage::DOWN_AFTER;
use crate::fetch::{Fault, GROUP, Head, Reply, RequestId};
use bytes::Bytes;
use std::time::Duration;

impl Many {
    /// Hands over what came of a request. One that has been closed is ignored.
    pub fn reply(&mut self, now: Duration, RequestId(id): RequestId, reply: Reply) {
        self.now = now;
        let result = match reply {
            Reply::Head(head) => self.take_head(id, head),
            Reply::Body(bytes) => self.take_bytes(id, &bytes),
            Reply::End => self.take_end(id),
            Reply::Failed(why) => Err(Fault::Connection(why)),
            Reply::Unanswered(fault) => Err(fault),
        };
        if let Err(fault) = result {
            self.fail(id, fault);
        }
    }

    pub(super) fn fail_stalled(&mut self) {
        let mut stalled = Vec::new();
        for (id, transfer) in &self.transfers {
            if self.now.saturating_sub(transfer.progressed) >= self.policy.timeout {
                stalled.push(*id);
            }
        }
        for id in stalled {
            self.fail(id, Fault::Stalled);
        }
    }

    fn take_head(&mut self, id: u64, head: Head) -> Result<(), Fault> {
        let Some(transfer) = self.transfers.get_mut(&id) else { return Ok(()) };
        let host = &mut self.hosts[transfer.mirror];
        let latency = self.now.saturating_sub(transfer.started);
        host.round_trip = Some(host.round_trip.unwrap_or(latency).min(latency));
        transfer.note_head(head, self.now);
        if transfer.head.status != 200 {
            return Err(Fault::Status(transfer.head.status));
        }
        if let (Body::Plain { bytes, .. }, Some(size)) = (&mut transfer.body, transfer.head.size())
        {
            let limit = self.blobs[transfer.blobs[0]].wanted.size.unwrap_or(self.limits.size);
            if size > limit {
                return Err(Fault::TooLarge(limit));
            }
            bytes.reserve_exact(size as usize);
        }
        Ok(())
    }

    fn take_bytes(&mut self, id: u64, part: &[u8]) -> Result<(), Fault> {
        let Some(transfer) = self.transfers.get_mut(&id) else { return Ok(()) };
        transfer.note_bytes(part.len() as u64, self.now);
        self.meter.add(self.now, part.len() as u64);
        self.hosts[transfer.mirror].received += part.len() as u64;
        match &mut transfer.body {
            Body::Plain { bytes, .. } => {
                let limit = self.blobs[transfer.blobs[0]].wanted.size.unwrap_or(self.limits.size);
                if transfer.received > limit {
                    return Err(Fault::TooLarge(limit));
                }
                bytes.extend_from_slice(part);
            }
            Body::Batch { reader, .. } => {
                reader.push(part);
                while self.take_record(id)? {}
            }
        }
        Ok(())
    }

    /// Takes the next record of a batch, and says whether there was one.
    fn take_record(&mut self, id: u64) -> Result<bool, Fault> {
        let Some(transfer) = self.transfers.get_mut(&id) else { return Ok(false) };
        let Body::Batch { reader, taken } = &mut transfer.body else { return Ok(false) };
        let mirror = transfer.mirror;
        let Some(&blob) = transfer.blobs.front() else {
            // It stays open only for its end, which keeps the connection for the next request.
            self.hosts[mirror].batches = Batches::Served;
            return reader.finish().map(|()| false).map_err(|_| Fault::TooLarge(*taken));
        };
        let hash = self.blobs[blob].wanted.hash;
        let bytes = match reader.next_record() {
            Ok(None) => return Ok(false),
            Ok(Some(record)) if record.hash == hash => record.bytes,
            Err(BatchError::Mismatch(sent)) if sent == hash => {
                self.blame(blob, mirror, true);
                return Err(Fault::WrongFile);
            }
            _ => return Err(Fault::NoProof),
        };
        *taken += (HEADER_LEN + bytes.as_ref().map_or(0, Bytes::len)) as u64;
        transfer.blobs.pop_front();
        match bytes {
            Some(bytes) if bytes.len() as u64 <= self.limits.size => {
                self.deliver(blob, mirror, bytes);
            }
            Some(_) => self.miss(blob),
            None => self.blobs[blob].may_batch = false,
        }
        self.release(blob, mirror);
        Ok(true)
    }

    fn take_end(&mut self, id: u64) -> Result<(), Fault> {
        let Some(transfer) = self.transfers.get_mut(&id) else { return Ok(()) };
        let mirror = transfer.mirror;
        match (&mut transfer.body, transfer.blobs.front()) {
            (_, None) => {}
            (Body::Batch { .. }, Some(_)) => return Err(Fault::Short(transfer.received)),
            (Body::Plain { bytes, .. }, Some(&blob)) => {
                if !self.blobs[blob].wanted.is_met_by(bytes) {
                    return Err(Fault::WrongFile);
                }
                let bytes = std::mem::take(bytes).into();
                self.deliver(blob, mirror, bytes);
            }
        }
        self.close(id);
        Ok(())
    }

    fn deliver(&mut self, blob: usize, mirror: usize, bytes: Bytes) {
        self.hosts[mirror].note_blob();
        if self.blobs[blob].state == State::Done {
            return;
        }
        self.settle(blob, State::Done);
        for (suspect, is_proved) in std::mem::take(&mut self.blobs[blob].suspects) {
            self.blame(blob, suspect, is_proved);
        }
        self.actions.push_back(Action::Blob { blob, mirror, bytes });
    }

    fn miss(&mut self, blob: usize) {
        if self.blobs[blob].state == State::Open {
            self.settle(blob, State::Missed);
        }
    }

    fn blame(&mut self, blob: usize, mirror: usize, is_proved: bool) {
        self.hosts[mirror].has_lied |= is_proved;
        self.actions.push_back(Action::WrongFile { blob, mirror, is_proved });
    }

    fn fail(&mut self, id: u64, fault: Fault) {
        let Some(transfer) = self.transfers.get(&id) else { return };
        let mirror = transfer.mirror;
        let head = transfer.head.clone();
        let is_transient = fault.is_transient(&head);
        let host = &mut self.hosts[mirror];
        let may_retry = match transfer.body {
            Body::Batch { .. } if is_transient && host.batches == Batches::Served => true,
            // Static hosts refuse a batch in all sorts of ways.
            Body::Batch { .. } => {
                host.batches = Batches::Refused;
                false
            }
            // A connection that breaks on the way may do so each time, and only a `Fetch` resumes.
            Body::Plain { .. } if is_transient && transfer.received < GROUP => true,
            Body::Plain { fresh, .. } => {
                self.note_miss(transfer.blobs[0], mirror, &fault, &head, fresh);
                false
            }
        };
        self.close(id);
        if may_retry {
            self.retry_later(mirror, &fault, &head);
        }
    }

    /// Notes that a plain request has not brought `blob`.
    fn note_miss(&mut self, blob: usize, mirror: usize, fault: &Fault, head: &Head, fresh: bool) {
        if matches!(fault, Fault::TooLarge(_)) && self.blobs[blob].wanted.size.is_none() {
            return self.miss(blob);
        }
        // Another host may have answered, and a body without a length may have been cut short.
        let is_its_own = head.redirect.is_none() && !head.is_compressed && head.size().is_some();
        if *fault == Fault::WrongFile && is_its_own {
            let may_be_stale = head.is_cacheable && !fresh;
            if self.blobs[blob].state == State::Done {
                self.blame(blob, mirror, !may_be_stale);
            } else {
                self.blobs[blob].suspects.push((mirror, !may_be_stale));
            }
            if may_be_stale {
                self.hosts[mirror].bypasses_caches = true;
                return;
            }
        }
        self.hosts[mirror].misses += 1;
        self.blobs[blob].tried.push(mirror);
    }

    fn retry_later(&mut self, mirror: usize, fault: &Fault, head: &Head) {
        let host = &mut self.hosts[mirror];
        host.narrow();
        // Requests that were under way together fail together, and the last one counts.
        if host.requests() == 0 {
            host.failures += 1;
        }
        match self.policy.retry(fault, head, host.failures) {
            Some(wait) => host.retry_at = host.retry_at.max(self.now + wait),
            // For the sake of many blobs, one that worked until now gets its retries once more.
            None if host.has_supplied && head.retry_after.is_none() && self.open > DOWN_AFTER => {
                host.has_supplied = false;
                host.failures = 0;
            }
            None => self.drop_mirror(mirror),
        }
    }

    fn drop_mirror(&mut self, mirror: usize) {
        self.hosts[mirror].is_dropped = true;
        while let Some(blob) = self.next_for(mirror) {
            self.blobs[blob].tried.push(mirror);
            if self.candidates(blob).next().is_none() {
                self.miss(blob);
            }
        }
    }
}
