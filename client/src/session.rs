//! One blob's fetch, shared by all who read it, each with a window of read-ahead.

use crate::driver::{Driver, Output};
use crate::remote::Mirrors;
use crate::{Blob, Error};
use async_trait::async_trait;
use baostream_encoding::{GroupSize, Hash, Layout, Params, Piece, Ranges, VerifiedLen};
use baostream_protocol::fetch::{Failure, ReadAhead, RequestId};
use baostream_store::{Error as SourceError, Pieces};
use bytes::Bytes;
use futures_util::future::{BoxFuture, Fuse, FusedFuture, FutureExt};
use futures_util::stream::{self, BoxStream, StreamExt};
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{ops::Range, time::Duration};
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// The fetch pauses while this much waits to be written to the cache.
const MAX_UNSAVED: u64 = 8 << 20;
/// How long after its first failure the liars get another chance, for lack of any other.
const SPENT_AFTER: Duration = Duration::from_secs(30);

/// The fetch runs as long as this lives.
pub(crate) struct Session {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    hash: Hash,
    mirrors: Mirrors,
    state: Mutex<State>,
    /// Tells the fetch that the demands have changed, and the readers that it has news.
    demand: Notify,
    news: Notify,
}

#[derive(Default)]
struct State {
    len: Option<VerifiedLen>,
    demands: HashMap<u64, Demand>,
    next_reader: u64,
    /// By their start: the pieces in some reader's window, or not yet in the cache.
    pieces: BTreeMap<u64, Piece>,
    unsaved: Ranges,
    queries: Vec<(Range<u64>, Answer)>,
    failed_at: Option<Instant>,
}

/// Where the bytes of the outboard go that a caller asked for.
type Answer = oneshot::Sender<Result<Option<Bytes>, Failure>>;

/// What one reader is waiting for.
#[derive(Default)]
struct Demand {
    window: Range<u64>,
    /// The part of the window that the cache lacked.
    missing: Ranges,
    failure: Option<Failure>,
}

impl Session {
    pub async fn start(mirrors: Mirrors, hash: Hash) -> Arc<Self> {
        let len = match &mirrors.cache {
            Some(cache) => cache.held(hash).await.ok().and_then(|held| held.len),
            None => None,
        };
        let state = Mutex::new(State { len, ..State::default() });
        let driver = Driver::new(mirrors.clone(), hash, len);
        let shared =
            Arc::new(Shared { hash, mirrors, state, demand: Notify::new(), news: Notify::new() });
        let _task = AbortOnDropHandle::new(tokio::spawn(shared.clone().run(driver)));
        Arc::new(Self { shared, _task })
    }

    pub fn is_spent(&self) -> bool {
        self.shared.state().failed_at.is_some_and(|time| time.elapsed() > SPENT_AFTER)
    }

    /// Waits for the length.
    pub async fn open(self: Arc<Self>) -> Result<Blob, Error> {
        let len = Reader::new(self.clone(), 0..0).wait(|state| state.len).await?;
        Ok(Blob::new(self.shared.hash, len, self))
    }
}

#[async_trait]
impl Pieces for Session {
    fn pieces(
        self: Arc<Self>,
        range: Range<u64>,
    ) -> BoxStream<'static, Result<Piece, SourceError>> {
        if range.is_empty() {
            let layout = Layout::new(VerifiedLen::from_record(0), GroupSize::DEFAULT);
            return stream::iter([Ok(Piece::new(
                Params::default(),
                &layout,
                range,
                Bytes::new(),
                Bytes::new(),
            ))])
            .boxed();
        }
        let next = |mut reader: Reader| async move {
            Ok(reader.next().await?.map(|piece| (piece, reader)))
        };
        stream::try_unfold(Reader::new(self, range), next).boxed()
    }

    async fn outboard(self: Arc<Self>, range: Range<u64>) -> Result<Option<Bytes>, SourceError> {
        let (sender, receiver) = oneshot::channel();
        self.shared.state().queries.push((range, sender));
        self.shared.demand.notify_one();
        let answer = receiver.await.unwrap_or(Ok(None));
        Ok(answer.map_err(|failure| Error::from_failure(failure, &self.shared.mirrors.urls))?)
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn run(self: Arc<Self>, mut driver: Driver) {
        let mut queries: HashMap<RequestId, Answer> = HashMap::new();
        let mut to_save: Vec<Piece> = Vec::new();
        let mut saving: Fuse<BoxFuture<'_, Ranges>> = Fuse::terminated();
        // The cache learns the length from the final group.
        let mut for_cache = Ranges::new();
        let mut is_idle = true;
        loop {
            if saving.is_terminated() && !to_save.is_empty() {
                saving = self.save(std::mem::take(&mut to_save)).boxed().fuse();
            }
            let has_room = self.state().unsaved.bytes() < MAX_UNSAVED;
            tokio::select! {
                () = self.demand.notified() => {}
                saved = &mut saving => {
                    let mut state = self.state();
                    saved.iter().for_each(|range| state.unsaved.remove(range));
                    state.prune();
                    continue;
                }
                output = driver.next(), if has_room && !is_idle => {
                    let mut state = self.state();
                    self.news.notify_waiters();
                    match output {
                        Ok(Some(Output::Length(len))) => {
                            state.len = Some(len);
                            for_cache.extend(self.mirrors.cache.as_ref().map(|_| len.get().saturating_sub(1)..len.get()));
                        }
                        Ok(Some(Output::Piece(piece))) => {
                            for_cache.remove(piece.range());
                            if self.mirrors.cache.is_some() {
                                state.unsaved.insert(piece.range());
                                to_save.push(piece.clone());
                            }
                            state.keep(piece);
                            continue;
                        }
                        Ok(Some(Output::Outboard(id, part))) => {
                            queries.remove(&id).map(|sender| sender.send(Ok(part.map(|part| part.bytes))));
                        }
                        Ok(None) => {
                            is_idle = true;
                            continue;
                        }
                        Err(failure) => {
                            for_cache = Ranges::new();
                            queries.drain().for_each(|(_, sender)| drop(sender.send(Err(failure.clone()))));
                            state.demands.values_mut().for_each(|demand| demand.failure = Some(failure.clone()));
                            state.failed_at.get_or_insert_with(Instant::now);
                        }
                    }
                }
            }
            let mut state = self.state();
            for (range, sender) in state.queries.drain(..) {
                queries.insert(driver.fetch.want_outboard(Some(GroupSize::DEFAULT), range), sender);
            }
            let (mut wanted, cursors) = state.wanted();
            wanted.extend(for_cache.iter());
            // With nobody waiting for the length, asking for nothing would still ask for that.
            is_idle = state.len.is_none() && cursors.is_empty();
            if !is_idle {
                driver.fetch.want(&wanted, &cursors);
            }
        }
    }

    /// Returns the ranges that are dealt with. Readers do not depend on the cache.
    async fn save(&self, pieces: Vec<Piece>) -> Ranges {
        let ranges = pieces.iter().map(Piece::range).collect();
        if let Some(cache) = &self.mirrors.cache
            && let Err(error) = cache.put(self.hash, pieces).await
        {
            tracing::warn!(hash = %self.hash, error = &error as &dyn std::error::Error, "cannot write to the cache");
        }
        ranges
    }
}

impl State {
    /// What the readers lack, and where they are.
    fn wanted(&self) -> (Ranges, Vec<u64>) {
        let demands = self.demands.values().filter(|demand| demand.failure.is_none());
        let missing =
            demands.clone().flat_map(|demand| demand.missing.within(demand.window.clone()));
        let mut wanted: Ranges = missing.collect();
        self.pieces.values().for_each(|piece| wanted.remove(piece.range()));
        (wanted, demands.map(|demand| demand.window.start).collect())
    }

    fn piece_at(&self, offset: u64) -> Option<Piece> {
        let mut before = self.pieces.range(..=offset).rev();
        before.find(|(_, piece)| piece.range().contains(&offset)).map(|(_, piece)| piece.clone())
    }

    fn keep(&mut self, piece: Piece) {
        if self
            .pieces
            .get(&piece.range().start)
            .is_none_or(|old| old.range().end < piece.range().end)
        {
            self.pieces.insert(piece.range().start, piece);
        }
        self.prune();
    }

    fn prune(&mut self) {
        let mut needed = self.unsaved.clone();
        needed.extend(self.demands.values().map(|demand| demand.window.clone()));
        self.pieces.retain(|_, piece| needed.within(piece.range()).next().is_some());
    }
}

/// One reader's place in the blob. Dropping it withdraws its demand.
struct Reader {
    session: Arc<Session>,
    id: u64,
    place: ReadAhead,
    /// The end of the window that the fetch knows of.
    announced: u64,
}

impl Reader {
    fn new(session: Arc<Session>, range: Range<u64>) -> Self {
        let mut state = session.shared.state();
        state.next_reader += 1;
        let id = state.next_reader;
        state.demands.insert(id, Demand::default());
        drop(state);
        session.shared.mirrors.readers.fetch_add(1, Relaxed);
        Self { session, id, announced: range.start, place: ReadAhead::new(range) }
    }

    async fn next(&mut self) -> Result<Option<Piece>, Error> {
        let Some(position) = self.place.rest().next() else { return Ok(None) };
        self.announce_window().await;
        let at_hand = self.session.shared.state().piece_at(position);
        let piece = match at_hand {
            Some(piece) => piece,
            None => match self.read_cache().await {
                Some(piece) => piece,
                None => self.wait(|state| state.piece_at(position)).await?,
            },
        };
        self.place.share(self.session.shared.mirrors.readers.load(Relaxed));
        self.place.advance_to(piece.range().end);
        Ok(Some(piece))
    }

    async fn announce_window(&mut self) {
        // From now on no piece in the window is dropped, so the cache's answer stays true.
        let window = self.place.window();
        self.change(|demand| demand.window = window.clone());
        if std::mem::replace(&mut self.announced, window.end) < window.end {
            let shared = &self.session.shared;
            let held = match &shared.mirrors.cache {
                Some(cache) => cache.held(shared.hash).await.unwrap_or_default().ranges,
                None => Ranges::new(),
            };
            self.change(|demand| demand.missing = held.gaps(window));
            shared.demand.notify_one();
        }
    }

    /// The next piece, if the cache has it and it has not rotted there.
    async fn read_cache(&self) -> Option<Piece> {
        let shared = &self.session.shared;
        let len = shared.state().len?;
        let piece =
            shared.mirrors.cache.as_ref()?.get(shared.hash, self.place.rest()).await.ok()??;
        let fits = piece.layout().claimed_len() == len.into()
            && piece.range().contains(&self.place.rest().start);
        (fits && piece.verify(shared.hash).is_ok()).then_some(piece)
    }

    /// Waits until `found` finds something, or the fetch fails.
    async fn wait<T>(&self, found: impl Fn(&State) -> Option<T>) -> Result<T, Error> {
        let shared = &self.session.shared;
        let mut has_asked = false;
        loop {
            let news = shared.news.notified();
            {
                let mut state = shared.state();
                if let Some(value) = found(&state) {
                    return Ok(value);
                }
                let demand = state.demands.entry(self.id).or_default();
                // A failure met in reading ahead may be long past, so ask once more.
                if let Some(failure) = demand.failure.take().filter(|_| has_asked) {
                    return Err(Error::from_failure(failure, &shared.mirrors.urls));
                }
                if !std::mem::replace(&mut has_asked, true) {
                    if !demand.missing.contains(self.place.rest().start) {
                        // The cache has lost what it said it had.
                        demand.missing = demand.window.clone().into();
                    }
                    shared.demand.notify_one();
                }
            }
            news.await;
        }
    }

    fn change(&self, change: impl FnOnce(&mut Demand)) {
        let mut state = self.session.shared.state();
        change(state.demands.entry(self.id).or_default());
        state.prune();
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let mut state = self.session.shared.state();
        self.session.shared.mirrors.readers.fetch_sub(1, Relaxed);
        state.demands.remove(&self.id);
        state.prune();
        self.session.shared.demand.notify_one();
    }
}
