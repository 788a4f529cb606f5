//! One blob's fetch, and the verified bytes that lie ahead of its readers.

use crate::message::{Effect, Upstream};
use baostream_encoding::{Hash, Piece, Ranges};
use baostream_protocol::ByteRange;
use baostream_protocol::fetch::{Action, Failure, Fetch, ReadAhead};
use bytes::Bytes;
use std::collections::{BTreeMap, VecDeque};
use std::{ops::Range, time::Duration};

/// The most that is kept outside all windows. A player whose buffer is full drops its
/// request, and soon asks again for what was read ahead or was on its way to it.
const MAX_SPARE: u64 = ReadAhead::MAX + (4 << 20);

#[derive(Debug)]
pub struct Session {
    pub id: u64,
    pub hash: Hash,
    pub fetch: Fetch,
    /// When it last had a reader.
    pub used_at: Duration,
    /// Verified bytes, with their ranges, the newest first.
    held: VecDeque<(Range<u64>, Bytes)>,
    /// A reader has just reached its end, so it will not be back for spare bytes.
    pub is_read_out: bool,
    /// The fetch has failed, and nothing has arrived since.
    pub has_failed: bool,
    /// The mirror of each open request.
    open: BTreeMap<u64, usize>,
}

/// One reader's place in a blob.
#[derive(Debug)]
pub struct Reader {
    pub hash: Hash,
    place: ReadAhead,
    /// Whether it is blocked, as opposed to merely reading ahead.
    is_waiting: bool,
    failure: Option<Failure>,
    /// Reading ahead has failed, and stops until the bytes are really needed.
    is_paused: bool,
}

impl Session {
    pub fn new(id: u64, hash: Hash, fetch: Fetch, now: Duration) -> Self {
        Self {
            id,
            hash,
            fetch,
            used_at: now,
            held: VecDeque::new(),
            is_read_out: false,
            has_failed: false,
            open: BTreeMap::new(),
        }
    }

    /// Asks for what `readers` lack, and lets go of old bytes.
    pub fn serve<'a>(&mut self, readers: impl Iterator<Item = &'a Reader>) {
        let (mut needed, mut wanted, mut cursors) = (Ranges::new(), Ranges::new(), Vec::new());
        for reader in readers.filter(|reader| reader.hash == self.hash) {
            needed.insert(reader.place.window());
            if !reader.is_paused {
                wanted.insert(reader.place.window());
                cursors.push(reader.place.rest().start);
            }
        }
        let mut room = if std::mem::take(&mut self.is_read_out) { 0 } else { MAX_SPARE };
        self.held.retain(|(range, _)| {
            if needed.within(range.clone()).next().is_some() {
                wanted.remove(range.clone());
                return true;
            }
            room = room.saturating_sub(range.end - range.start);
            room > 0
        });
        self.fetch.want(&wanted, &cursors);
    }

    /// Turns the fetch's requests into effects, and gives its next other action.
    pub fn poll(&mut self, now: Duration, effects: &mut Vec<Effect>) -> Option<Action> {
        loop {
            effects.push(match self.fetch.poll(now)? {
                Action::Send(request) => {
                    self.open.insert(request.id.0, request.mirror);
                    Effect::Send {
                        upstream: self.upstream(request.id.0),
                        url: request.url.into(),
                        range: request
                            .range
                            .map(|range| format!("bytes={}", ByteRange::from(range))),
                        fresh: request.fresh,
                    }
                }
                Action::Read(id) => Effect::Read { upstream: self.upstream(id.0) },
                Action::Close(id) => {
                    self.open.remove(&id.0);
                    Effect::Close { upstream: self.upstream(id.0) }
                }
                other => return Some(other),
            });
        }
    }

    pub fn keep(&mut self, piece: &Piece) {
        if let Ok(bytes) = piece.verify(self.hash) {
            self.has_failed = false;
            self.held.push_front((piece.range(), bytes));
        }
    }

    pub fn mirror_of(&self, request: u64) -> Option<usize> {
        self.open.get(&request).copied()
    }

    pub fn close(self, effects: &mut Vec<Effect>) {
        effects.extend(self.open.keys().map(|id| Effect::Close { upstream: self.upstream(*id) }));
    }

    fn upstream(&self, id: u64) -> Upstream {
        (self.id, id)
    }

    /// The first bytes of `range`, if they are at hand.
    fn front(&self, range: &Range<u64>) -> Option<Bytes> {
        let (held, bytes) = self.held.iter().find(|(held, _)| held.contains(&range.start))?;
        let index = |offset: u64| (offset.min(held.end) - held.start) as usize;
        Some(bytes.slice(index(range.start)..index(range.end)))
    }
}

impl Reader {
    pub fn new(hash: Hash, range: Range<u64>) -> Self {
        Self {
            hash,
            place: ReadAhead::new(range),
            is_waiting: false,
            failure: None,
            is_paused: false,
        }
    }

    pub fn is_done(&self) -> bool {
        self.place.rest().is_empty()
    }

    /// The verified length, or `None` while it must wait for that.
    pub fn len(&mut self, session: &Session) -> Result<Option<u64>, Failure> {
        match session.fetch.verified_len() {
            Some(len) => Ok(Some(len.get())),
            None => self.wait_for(None),
        }
    }

    /// The next bytes, or `None` while it must wait for them.
    pub fn next(&mut self, session: &Session) -> Result<Option<Bytes>, Failure> {
        let rest = self.place.rest();
        let Some(bytes) = self.wait_for(session.front(&rest))? else { return Ok(None) };
        self.place.advance_to(rest.start + bytes.len() as u64);
        Ok(Some(bytes))
    }

    /// A failure met in reading ahead may be long past by the time it matters, so
    /// only a reader that is waiting takes it as final.
    pub fn fail(&mut self, failure: &Failure) {
        self.is_paused = true;
        self.failure = self.is_waiting.then(|| failure.clone());
    }

    fn wait_for<T>(&mut self, found: Option<T>) -> Result<Option<T>, Failure> {
        self.is_waiting = found.is_none();
        self.is_paused &= !self.is_waiting;
        self.failure.take().filter(|_| self.is_waiting).map_or(Ok(found), Err)
    }
}
