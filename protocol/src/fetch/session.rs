//! The readers of one blob: their windows, what is kept for them, and when a failure is final.

use super::peer::Peer;
use super::{Action, Demand, Failure, Fetch, front};
use baostream_encoding::{Piece, Ranges};
use std::collections::{BTreeMap, VecDeque};
use std::{ops::Range, time::Duration};

/// A window starts small, since players drop many ranges after a few bytes. It grows with
/// what has been read to 8 MiB, or to what a far link needs. Several readers share `ALL_WINDOWS`.
const MIN_WINDOW: u64 = 512 << 10;
const WINDOW: u64 = 8 << 20;
const WINDOW_PER_CONNECTION: u64 = 1 << 20;
const ALL_WINDOWS: u64 = 32 << 20;
const LONE_WINDOW: u64 = 48 << 20;

/// A fetch, and those who read from it.
#[derive(Debug)]
pub struct Session {
    /// Replies go to this, and it has the deadline.
    pub fetch: Fetch,
    /// How many readers share the memory for reading ahead, with those of other sessions.
    pub crowd: usize,
    /// Whether the fetch learns what the readers lack only through [`Session::plan`], so that the
    /// caller can first look for that [elsewhere](Session::elsewhere).
    pub waits_to_plan: bool,
    readers: BTreeMap<ReaderId, Reader>,
    /// The latest pieces, which a new reader may be back for, up to so many bytes.
    spare: VecDeque<Piece>,
    spare_room: u64,
    /// What a cheaper source than the mirrors says that it has.
    elsewhere: Ranges,
    /// Whether the fetch has yet to be told what the readers lack.
    is_changed: bool,
}

/// Names a reader within its session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReaderId(pub u64);

/// How a reader goes through its ranges.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// In order, and it may stop at any point.
    Browsing,
    /// In order, to the end.
    InOrder,
    /// To the end, as the bytes come. Stop reading replies while it has a [`Session::backlog`].
    AnyOrder,
}

/// What a session has for a reader.
#[derive(Debug)]
pub enum Next {
    /// A verified piece, and the part of it that is now the reader's.
    Piece(Piece, Range<u64>),
    /// Read the start of this range from the cheaper source, then call [`Session::supply`].
    Elsewhere(Range<u64>),
    /// Nothing yet.
    Pending,
    /// It has had all, and the length is verified.
    Done,
    /// The rest cannot be had.
    Failed(Failure),
}

#[derive(Debug)]
struct Reader {
    pace: Pace,
    /// What it has yet to take, and how much it has taken.
    rest: Ranges,
    taken: u64,
    window_end: u64,
    /// Pieces for it, by their start.
    ready: BTreeMap<u64, Piece>,
    state: State,
}

#[derive(Debug)]
enum State {
    Reading,
    /// It has asked, and got nothing.
    Waiting,
    /// Reading ahead has failed, and stops until the bytes are really needed.
    Paused,
    Failed(Failure),
}

impl Session {
    /// A session with no readers.
    pub fn new(fetch: Fetch) -> Self {
        let (readers, spare, elsewhere) = Default::default();
        Self {
            fetch,
            crowd: 0,
            waits_to_plan: false,
            readers,
            spare,
            spare_room: 0,
            elsewhere,
            is_changed: false,
        }
    }

    /// Adds or replaces a reader of the ranges `rest`. One with none waits for the length.
    pub fn open(&mut self, id: ReaderId, rest: Ranges, pace: Pace) {
        let ready = BTreeMap::new();
        let state = State::Reading;
        self.readers.insert(id, Reader { pace, rest, taken: 0, window_end: 0, ready, state });
        self.move_window(id);
        self.is_changed = true;
    }

    /// Removes a reader, and cancels what only it wanted.
    pub fn close(&mut self, id: ReaderId) {
        self.is_changed |= self.readers.remove(&id).is_some();
    }

    /// The next thing to do. `now` is the time on any clock that never goes back. Pieces
    /// and failures have already gone to the readers, and are only news.
    pub fn poll(&mut self, now: Duration) -> Option<Action> {
        if self.needs_plan() && !self.waits_to_plan {
            self.plan();
        }
        let mut total = 0;
        let is_over = |piece: &Piece| {
            total += size(piece);
            total > self.spare_room
        };
        self.spare.truncate(self.spare.iter().position(is_over).unwrap_or(usize::MAX));
        let action = self.fetch.poll(now)?;
        match &action {
            Action::Piece(_, piece) => {
                self.readers.values_mut().for_each(|reader| reader.offer(piece));
                self.spare.push_front(piece.clone());
            }
            // A failure met in reading ahead may be long past by the time it matters.
            Action::Failed(failure) => self.readers.values_mut().for_each(|reader| {
                reader.state = match (&reader.state, reader.pace) {
                    (State::Reading | State::Paused, Pace::Browsing) => State::Paused,
                    _ => State::Failed(failure.clone()),
                }
            }),
            _ => {}
        }
        Some(action)
    }

    /// The ranges that are due from the mirrors, if the fetch has yet to be told of a change.
    pub fn unplanned(&self) -> Option<Ranges> {
        self.needs_plan().then(|| self.demand().unwrap_or_default().due)
    }

    /// Tells the fetch what the readers lack.
    pub fn plan(&mut self) {
        self.is_changed = false;
        self.fetch.want(self.demand());
    }

    fn needs_plan(&self) -> bool {
        self.is_changed && self.fetch.actions.is_empty()
    }

    /// What there is for a reader. Poll afterwards, since it may want more.
    pub fn take(&mut self, id: ReaderId) -> Next {
        let Some(reader) = self.readers.get_mut(&id) else { return Next::Done };
        if let Some(len) = self.fetch.len {
            reader.rest.remove(len.get()..u64::MAX);
            let Some(first) = reader.rest.iter().next() else { return Next::Done };
            if let Some((piece, range)) = reader.take(first.start) {
                if let State::Waiting = reader.state {
                    reader.state = State::Reading;
                }
                self.move_window(id);
                return Next::Piece(piece, range);
            }
            if self.elsewhere.contains(first.start) {
                return Next::Elsewhere(first);
            }
        }
        match std::mem::replace(&mut reader.state, State::Waiting) {
            State::Failed(failure) => {
                reader.state = State::Paused;
                return Next::Failed(failure);
            }
            State::Paused => self.is_changed = true,
            State::Reading => self.fetch.demand.cursors = self.cursors(),
            State::Waiting => {}
        }
        Next::Pending
    }

    /// Gives a reader a verified piece from the cheaper source.
    pub fn supply(&mut self, id: ReaderId, piece: &Piece) {
        if let Some(reader) = self.readers.get_mut(&id) {
            reader.offer(piece);
        }
    }

    /// What the cheaper source has, to be brought up to date.
    pub fn elsewhere(&mut self) -> &mut Ranges {
        self.is_changed = true;
        &mut self.elsewhere
    }

    /// From the next poll on, keeps so many bytes of the latest pieces, whoever has taken them.
    pub fn keep_spare(&mut self, bytes: u64) {
        self.spare_room = bytes;
    }

    /// The bytes that lie ready for readers whom no window holds back.
    pub fn backlog(&self) -> u64 {
        let unbounded = self.readers.values().filter(|reader| reader.pace == Pace::AnyOrder);
        unbounded.flat_map(|reader| reader.ready.values()).map(size).sum()
    }

    /// Moves a window's end in steps, so that requests stay large, and gives its reader what
    /// others hold of it.
    fn move_window(&mut self, id: ReaderId) {
        let crowd = self.crowd.max(self.readers.len()) as u64;
        let link: u64 = self.fetch.peers.iter().map(|peer| self.window_for(peer)).sum();
        let is_alone = crowd <= 1 && !self.fetch.policy.is_browser;
        let room = if is_alone { LONE_WINDOW } else { ALL_WINDOWS / crowd.max(1) };
        let most = room.clamp(MIN_WINDOW, link.max(WINDOW));
        let Some(mut reader) = self.readers.remove(&id) else { return };
        let ahead = match reader.pace {
            Pace::Browsing => reader.taken.saturating_mul(2).clamp(MIN_WINDOW, most),
            Pace::InOrder => most,
            Pace::AnyOrder => u64::MAX,
        };
        let start = front(&reader.rest).unwrap_or(0);
        let last = reader.rest.iter().next_back().map_or(0, |range| range.end);
        let old = reader.window_end;
        let end = start.saturating_add(ahead).min(last);
        if end > old && (end == last || end - old >= ahead / 8) {
            (reader.window_end, self.is_changed) = (end, true);
            let held = self.readers.values().flat_map(|other| other.ready.values());
            held.chain(&self.spare).for_each(|piece| reader.offer(piece));
        }
        self.readers.insert(id, reader);
    }

    /// The window that keeps the link to a mirror full.
    fn window_for(&self, peer: &Peer) -> u64 {
        let connections = peer.connections.allowed() as u64;
        if self.fetch.policy.is_browser {
            return 3 * peer.standing.bandwidth_delay();
        }
        // Each connection needs a segment of many round trips, and all wait for the slowest.
        (20 * peer.standing.bandwidth_delay()).max(connections * WINDOW_PER_CONNECTION)
    }

    fn active(&self) -> impl Iterator<Item = &Reader> {
        self.readers.values().filter(|it| matches!(it.state, State::Reading | State::Waiting))
    }

    fn cursors(&self) -> Vec<u64> {
        let in_order = self.active().filter(|reader| reader.pace != Pace::AnyOrder);
        in_order.filter_map(|reader| front(&reader.rest)).collect()
    }

    fn demand(&self) -> Option<Demand> {
        self.active().next()?;
        let mut demand = Demand { cursors: self.cursors(), ..Demand::default() };
        for reader in self.active() {
            let mut lacking: Ranges = reader.rest.within(0..reader.reach()).collect();
            reader.ready.values().for_each(|piece| lacking.remove(piece.range()));
            self.elsewhere.within(0..reader.reach()).for_each(|range| lacking.remove(range));
            demand.due.extend(lacking.within(0..reader.window_end));
            demand.later.extend(lacking.within(reader.window_end..u64::MAX));
        }
        Some(demand)
    }
}

impl Reader {
    /// How far it may be sent bytes.
    fn reach(&self) -> u64 {
        if self.pace == Pace::Browsing { self.window_end } else { u64::MAX }
    }

    fn offer(&mut self, piece: &Piece) {
        let range = piece.range();
        let is_wanted =
            self.rest.within(range.clone()).next().is_some_and(|it| it.start < self.reach());
        if is_wanted && self.ready.get(&range.start).is_none_or(|old| size(old) < size(piece)) {
            self.ready.insert(range.start, piece.clone());
        }
    }

    /// A piece for it, which in order is the one at `next`.
    fn take(&mut self, next: u64) -> Option<(Piece, Range<u64>)> {
        loop {
            let first = self.ready.first_entry()?;
            let Some(range) = self.rest.within(first.get().range()).next() else {
                first.remove();
                continue;
            };
            if self.pace != Pace::AnyOrder && range.start != next {
                return None;
            }
            self.rest.remove(range.clone());
            self.taken += range.end - range.start;
            let has_more = self.rest.within(first.get().range()).next().is_some();
            return Some((if has_more { first.get().clone() } else { first.remove() }, range));
        }
    }
}

fn size(piece: &Piece) -> u64 {
    piece.range().end - piece.range().start
}
