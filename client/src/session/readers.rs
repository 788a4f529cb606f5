//! The readers of one blob, who share a session. The cache is its cheaper source.

use super::task::{FOR_CACHE, Facts, Order, Task};
use crate::Error;
use crate::mirrors::Mirrors;
use crate::pack::{Pack, Parts, Prefixes, blend};
use baostream_blob::Cache;
use baostream_encoding::{GroupSize, Hash, Piece, Ranges, VerifiedLen};
use baostream_protocol::fetch::{Next, OutboardPart, Pace, ReaderId};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{ops::Range, time::Duration};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

/// The most that a download takes at one time.
const BATCH: u64 = 1 << 20;
/// How long after its first failure the liars get another chance, for lack of any other.
const SPENT_AFTER: Duration = Duration::from_secs(30);
const PACK_PATIENCE: Duration = Duration::from_secs(3);
/// How long a reader waits for bytes that another process is fetching: one that someone is watching,
/// and a download while the cache gets nothing more of the blob.
const BRIEF_PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

/// The way to a session's task, which runs as long as this lives.
pub(crate) struct Shared {
    pub hash: Hash,
    mirrors: Mirrors,
    orders: mpsc::UnboundedSender<Order>,
    facts: Arc<Facts>,
    last_reader: AtomicU64,
    /// What its readers have taken from the cache.
    cached: std::sync::Mutex<Ranges>,
    /// Set once a search for the blob's pack has begun, and within when it has ended.
    pack: OnceLock<Arc<OnceLock<Option<Arc<Pack>>>>>,
}

/// One reader's place in the blob. Dropping it withdraws its demand.
pub(crate) struct Reader {
    shared: Arc<Shared>,
    id: ReaderId,
    pace: Pace,
    taken: VecDeque<Next>,
    /// Since when it has been waiting for another process, and how much the cache had then.
    waiting: Option<(Instant, u64)>,
}

impl Shared {
    pub fn start(mirrors: Mirrors, hash: Hash) -> Arc<Self> {
        // A cache learns the length only from the final group, so with one that is fetched anyway.
        let pin = mirrors.pin().filter(|_| mirrors.cache.is_none());
        let len = pin.and_then(|pin| pin.believed_len(hash));
        Self::with_len(mirrors, hash, len)
    }

    /// One that takes the caller's word for the length, if it gives one.
    pub fn with_len(mirrors: Mirrors, hash: Hash, len: Option<VerifiedLen>) -> Arc<Self> {
        let mirrors = mirrors.for_blob(hash, None);
        let (orders, inbox) = mpsc::unbounded_channel();
        let facts = Arc::<Facts>::default();
        if let Some(len) = len {
            facts.len.set(len).ok();
        }
        tokio::spawn(Task::run(mirrors.clone(), hash, facts.clone(), inbox));
        Arc::new(Self {
            hash,
            mirrors,
            orders,
            facts,
            last_reader: FOR_CACHE.0.into(),
            cached: Default::default(),
            pack: OnceLock::new(),
        })
    }

    /// The ranges that its readers have taken from the cache.
    pub fn cached(&self) -> std::sync::MutexGuard<'_, Ranges> {
        self.cached.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub fn is_spent(&self) -> bool {
        let failed_at = self.facts.failed_at.get();
        self.orders.is_closed() || failed_at.is_some_and(|time| time.elapsed() > SPENT_AFTER)
    }

    /// Starts to fetch `ranges`.
    pub fn read(self: &Arc<Self>, ranges: Ranges, pace: Pace) -> Reader {
        let id = ReaderId(self.last_reader.fetch_add(1, Relaxed) + 1);
        let crowd = self.mirrors.readers.fetch_add(1, Relaxed) + 1;
        self.order(move |task| {
            task.driver.session.crowd = crowd;
            task.driver.session.open(id, ranges, pace);
        });
        Reader { shared: self.clone(), id, pace, taken: VecDeque::new(), waiting: None }
    }

    /// `wanted`, from the frames of `pack` where those are cheaper than the cache and the mirrors.
    pub async fn read_with(
        self: &Arc<Self>,
        pack: Option<Arc<Pack>>,
        prefixes: Arc<dyn Prefixes>,
        wanted: Ranges,
        pace: Pace,
    ) -> Parts {
        let pack = pack.filter(|pack| self.facts.len.get().is_some_and(|len| pack.fits(len.get())));
        let cached = match self.mirrors.cache.as_ref().filter(|_| pack.is_some()) {
            Some(cache) => cache.held(self.hash).await.unwrap_or_default().ranges,
            None => Ranges::new(),
        };
        let shared = self.clone();
        let saver = self.clone();
        let read_raw = move |ranges| shared.read(ranges, pace).into_parts();
        let save = move |piece: Piece| saver.order(|task| task.save(piece));
        blend(pack, prefixes, (wanted, &cached), pace, read_raw, save)
    }

    /// The bytes at `range` of one of its pieces.
    pub fn bytes_of(&self, piece: &Piece, range: Range<u64>) -> Result<Bytes, Error> {
        let hash = self.hash;
        piece.verify_part(hash, range).map_err(|source| Error::Damaged { hash, source })
    }

    pub async fn len(self: &Arc<Self>) -> Result<VerifiedLen, Error> {
        if self.facts.len.get().is_none() {
            self.read(Ranges::new(), Pace::Browsing).next().await?;
        }
        self.facts.len.get().copied().ok_or(Error::Stopped)
    }

    /// `range` of any mirror's outboard, or of one with groups of `group`.
    pub async fn outboard_part(
        &self,
        group: Option<GroupSize>,
        range: Range<u64>,
    ) -> Result<Option<OutboardPart>, Error> {
        let (sender, answer) = oneshot::channel();
        self.order(move |task| {
            task.queries.insert(task.driver.session.fetch.want_outboard(group, range), sender);
        });
        answer.await.map_err(|_| Error::Stopped)?.map_err(|failure| self.mirrors.error(failure))
    }

    /// Waits until the cache has been given all that has been read, since a process may then end.
    pub async fn saved(&self) {
        if self.mirrors.cache.is_some() {
            let (sender, answer) = oneshot::channel();
            self.order(move |task| task.awaiting_save.push(sender));
            answer.await.ok();
        }
    }

    pub fn reject_outboard(&self, mirror: usize, offset: u64) {
        self.order(move |task| task.driver.session.fetch.reject_outboard(mirror, offset));
    }

    /// The blob's pack, if it has been found by now. The first call starts the search.
    pub fn known_pack(&self) -> Option<Arc<Pack>> {
        let search = || {
            let found = Arc::new(OnceLock::new());
            let mirrors = self.mirrors.clone();
            let hash = self.hash;
            let result = found.clone();
            // Nobody waits for it, so it gets more than a moment.
            let patience = tokio::time::sleep(PACK_PATIENCE);
            tokio::spawn(
                async move { result.set(Pack::find(&mirrors, hash, patience).await).is_ok() },
            );
            found
        };
        self.pack.get_or_init(search).get()?.clone()
    }

    /// If the task has ended, the order is dropped, and with it the way to answer.
    fn order(&self, order: impl FnOnce(&mut Task) + Send + 'static) {
        self.orders.send(Box::new(order)).ok();
    }
}

impl Reader {
    /// The next verified piece, and the part of it that was asked for.
    pub async fn next(&mut self) -> Result<Option<(Piece, Range<u64>)>, Error> {
        loop {
            match self.taken.pop_front() {
                Some(Next::Piece(piece, range)) => {
                    self.waiting = None;
                    return Ok(Some((piece, range)));
                }
                Some(Next::Elsewhere(range)) => self.read_cache(range).await,
                Some(Next::Done) => return Ok(None),
                Some(Next::Failed(failure)) => return Err(self.shared.mirrors.error(failure)),
                Some(Next::Pending) | None => {
                    let (id, (sender, answer)) = (self.id, oneshot::channel());
                    let most = if self.pace == Pace::Browsing { 1 } else { BATCH };
                    self.shared.order(move |task| task.takers.push((id, most, sender)));
                    self.taken = answer.await.map_err(|_| Error::Stopped)?;
                }
            }
        }
    }

    pub fn into_parts(self) -> Parts {
        let next =
            |mut reader: Self| async move { Ok(reader.next().await?.map(|it| (it, reader))) };
        stream::try_unfold(self, next).boxed()
    }

    async fn read_cache(&mut self, range: Range<u64>) {
        let Some(cache) = self.shared.mirrors.cache.clone() else { return };
        if self.take_from(&*cache, &range).await {
            return;
        }
        // It has been evicted, has rotted, or is yet to come from another process.
        let held = cache.held(self.shared.hash).await.unwrap_or_default().ranges;
        let given_up = if !held.contains(range.start) {
            self.wait_for_others(&range, held.bytes()).await
        } else if !self.take_from(&*cache, &range).await {
            range.start..range.start.saturating_add(BATCH)
        } else {
            return;
        };
        self.shared.order(move |task| task.note_miss(held, given_up));
    }

    /// Says whether the cache has supplied the start of `range`.
    async fn take_from(&self, cache: &dyn Cache, range: &Range<u64>) -> bool {
        let Shared { hash, facts, .. } = &*self.shared;
        let fits = |piece: &Piece| {
            facts.len.get().is_some_and(|len| piece.layout().claimed_len() == (*len).into())
                && piece.range().contains(&range.start)
        };
        let piece = cache.get(*hash, range.clone()).await.ok().flatten().filter(fits);
        let Some(piece) = piece.and_then(|piece| piece.into_verified(*hash).ok()) else {
            return false;
        };
        self.shared.cached().insert(piece.range());
        let id = self.id;
        self.shared.order(move |task| task.driver.session.supply(id, &piece));
        true
    }

    /// Waits a moment, and gives the part of `range` that it will wait for no longer.
    async fn wait_for_others(&mut self, range: &Range<u64>, held: u64) -> Range<u64> {
        let is_watched = self.pace == Pace::Browsing;
        let since = match self.waiting {
            Some((since, had)) if is_watched || had == held => since,
            _ => self.waiting.insert((Instant::now(), held)).0,
        };
        if since.elapsed() < if is_watched { BRIEF_PATIENCE } else { PATIENCE } {
            tokio::time::sleep(POLL).await;
            return 0..0;
        }
        self.waiting = None;
        let reach = if is_watched { range.start.saturating_add(8 * BATCH) } else { u64::MAX };
        range.start..range.end.min(reach)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let id = self.id;
        self.shared.mirrors.readers.fetch_sub(1, Relaxed);
        self.shared.order(move |task| task.driver.session.close(id));
    }
}
