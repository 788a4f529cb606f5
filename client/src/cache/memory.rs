//! A cache of verified pieces in memory.

use async_trait::async_trait;
use baostream_blob::{Cache, CacheStats, Error, Held};
use baostream_encoding::{Hash, Piece};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Keeps the most recently used pieces, up to a limit in bytes.
#[derive(Debug)]
pub struct MemoryCache {
    limit: u64,
    state: Mutex<State>,
}

/// A blob, and a piece's start in it.
type Key = ([u8; 32], u64);

#[derive(Debug, Default)]
struct State {
    /// Each with the time of its last use, which is its key in `by_use`.
    pieces: BTreeMap<Key, (Piece, u64)>,
    by_use: BTreeMap<u64, Key>,
    clock: u64,
    bytes: u64,
    evictions: u64,
}

impl MemoryCache {
    /// An empty cache for `limit` bytes.
    pub fn new(limit: u64) -> Self {
        Self { limit, state: Mutex::default() }
    }

    /// Drops all that it has.
    pub fn clear(&self) {
        *self.state() = State::default();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn insert(&mut self, key: Key, piece: Piece) {
        self.remove(&key);
        self.clock += 1;
        self.bytes += weight(&piece);
        self.by_use.insert(self.clock, key);
        self.pieces.insert(key, (piece, self.clock));
    }

    fn remove(&mut self, key: &Key) {
        if let Some((piece, used)) = self.pieces.remove(key) {
            self.by_use.remove(&used);
            self.bytes -= weight(&piece);
        }
    }
}

/// Its data, and an allowance for its proof and its buffer's spare room.
fn weight(piece: &Piece) -> u64 {
    let size = piece.range().end - piece.range().start;
    size + (size + 1024).min(16 * 1024)
}

#[async_trait]
impl Cache for MemoryCache {
    async fn held(&self, hash: Hash) -> Result<Held, Error> {
        let state = self.state();
        let mut held = Held::default();
        for (_, (piece, _)) in state.pieces.range((hash.into(), 0)..=(hash.into(), u64::MAX)) {
            held.ranges.insert(piece.range());
            held.len = held.len.or_else(|| piece.verify_len(hash).ok());
        }
        Ok(held)
    }

    async fn get(&self, hash: Hash, range: Range<u64>) -> Result<Option<Piece>, Error> {
        let mut state = self.state();
        let mut before = state.pieces.range((hash.into(), 0)..=(hash.into(), range.start)).rev();
        let found = before.find(|(_, (piece, _))| piece.range().contains(&range.start));
        let found = found.map(|(key, (piece, _))| (*key, piece.clone()));
        Ok(found.inspect(|(key, piece)| state.insert(*key, piece.clone())).map(|(_, piece)| piece))
    }

    async fn stats(&self) -> Result<CacheStats, Error> {
        let state = self.state();
        Ok(CacheStats { bytes: state.bytes, quota: self.limit, evictions: state.evictions })
    }

    async fn put(&self, hash: Hash, pieces: Vec<Piece>) -> Result<(), Error> {
        for piece in pieces {
            piece.verify(hash).map_err(Error::Slice)?;
            let mut state = self.state();
            state.insert((hash.into(), piece.range().start), piece);
            while state.bytes > self.limit
                && let Some(oldest) = state.by_use.values().next().copied()
            {
                state.remove(&oldest);
                state.evictions += 1;
            }
        }
        Ok(())
    }
}
