//! How long a download waits for a pack.

use crate::fetch::Policy;
use std::time::Duration;

/// How long a download that could start waits for a pack that makes no progress.
const PATIENCE: Duration = Duration::from_millis(800);
/// How long it waits in all, once some mirror is known to have none. That one may be much quicker.
const SHORT_PATIENCE: Duration = Duration::from_millis(300);
/// How long one mirror has to send the rest of an index before another is asked as well.
const HEAD_START: Duration = Duration::from_millis(200);

/// The search for a pack. The caller asks each mirror for the start of its pack, and for the rest
/// of the index when [`Search::poll`] says so. The first whole index ends the search.
#[derive(Debug)]
pub struct Search {
    mirrors: Vec<State>,
    /// The bytes that each mirror has sent.
    received: Vec<u64>,
    ready_at: Option<Duration>,
    progressed: Duration,
    /// When the next mirror may be asked for the rest of its index.
    next_turn: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum State {
    Asked,
    /// It has a pack whose index is longer than what it was asked for.
    Waiting,
    Reading,
    Absent,
}

impl Search {
    /// A search among so many mirrors, which begins at time zero.
    pub fn new(mirrors: usize) -> Self {
        Self {
            mirrors: vec![State::Asked; mirrors],
            received: vec![0; mirrors],
            ready_at: None,
            progressed: Duration::ZERO,
            next_turn: Duration::ZERO,
        }
    }

    /// The download could now start without a pack.
    pub fn note_ready(&mut self, now: Duration) {
        self.ready_at.get_or_insert(now);
    }

    /// So many more bytes of a mirror's pack have come.
    pub fn note_bytes(&mut self, now: Duration, mirror: usize, count: u64) {
        if Policy::is_progress(self.received[mirror], count) {
            self.progressed = now;
        }
        self.received[mirror] += count;
    }

    /// A mirror has sent the start of a pack, and there is more of its index.
    pub fn note_start(&mut self, mirror: usize) {
        self.mirrors[mirror] = State::Waiting;
    }

    /// A mirror has no pack that is of use.
    pub fn note_absent(&mut self, mirror: usize) {
        self.mirrors[mirror] = State::Absent;
    }

    /// The mirror to ask now for the rest of its index.
    pub fn poll(&mut self, now: Duration) -> Option<usize> {
        if now < self.next_turn && self.mirrors.contains(&State::Reading) {
            return None;
        }
        let mirror = self.mirrors.iter().position(|state| *state == State::Waiting)?;
        self.mirrors[mirror] = State::Reading;
        self.next_turn = now + HEAD_START;
        Some(mirror)
    }

    /// Whether to go on without a pack.
    pub fn is_over(&self, now: Duration) -> bool {
        if self.mirrors.iter().all(|state| *state == State::Absent) {
            return true;
        }
        let Some(ready_at) = self.ready_at else { return false };
        // On a far link, an answer takes as long as it took the download to get ready.
        if self.mirrors.contains(&State::Absent) {
            now >= ready_at + SHORT_PATIENCE.max(ready_at)
        } else {
            now >= ready_at.max(self.progressed) + PATIENCE.max(ready_at)
        }
    }
}
