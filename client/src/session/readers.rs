//! A session that runs in a task of its own, so that it reads ahead while its readers are
//! busy, with the cache as its cheaper source and as one more sink.

use crate::Error;
use crate::mirrors::Mirrors;
use crate::pack::{Pack, Parts, Prefixes, blend};
use crate::session::driver::Driver;
use baostream_blob::Held;
use baostream_encoding::{GroupSize, Hash, Piece, Ranges, VerifiedLen};
use baostream_protocol::fetch::{Action, Failure, Next, OutboardPart, Pace, ReaderId, RequestId};
use bytes::Bytes;
use futures_util::future::{Fuse, FusedFuture, FutureExt};
use futures_util::stream::{self, StreamExt};
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{ops::Range, time::Duration};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

/// The mirrors are not listened to while this much waits for the cache, or for a file.
const MAX_UNSAVED: u64 = 8 << 20;
const MAX_BACKLOG: u64 = 2 << 20;
/// The most that a download takes at one time.
const BATCH: u64 = 1 << 20;
/// How long after its first failure the liars get another chance, for lack of any other.
const SPENT_AFTER: Duration = Duration::from_secs(30);
const PACK_PATIENCE: Duration = Duration::from_secs(3);
/// Reads the final group, from which the cache learns the length.
const FOR_CACHE: ReaderId = ReaderId(0);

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

type Order = Box<dyn FnOnce(&mut Task) + Send>;

#[derive(Default)]
struct Facts {
    len: OnceLock<VerifiedLen>,
    failed_at: OnceLock<Instant>,
}

struct Task {
    driver: Driver,
    facts: Arc<Facts>,
    /// The readers that wait, and how much each takes at one time.
    takers: Vec<(ReaderId, u64, oneshot::Sender<VecDeque<Next>>)>,
    queries: HashMap<RequestId, oneshot::Sender<Result<Option<OutboardPart>, Failure>>>,
    to_save: Vec<Piece>,
    unsaved: u64,
    /// Dropped when that is 0.
    awaiting_save: Vec<oneshot::Sender<()>>,
}

/// One reader's place in the blob. Dropping it withdraws its demand.
pub(crate) struct Reader {
    shared: Arc<Shared>,
    id: ReaderId,
    pace: Pace,
    taken: VecDeque<Next>,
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
        Reader { shared: self.clone(), id, pace, taken: VecDeque::new() }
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
                Some(Next::Piece(piece, range)) => return Ok(Some((piece, range))),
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

    async fn read_cache(&self, range: Range<u64>) {
        let (Shared { hash, mirrors, facts, .. }, id) = (&*self.shared, self.id);
        let Some(cache) = &mirrors.cache else { return };
        let fits = |piece: &Piece| {
            facts.len.get().is_some_and(|len| piece.layout().claimed_len() == (*len).into())
                && piece.range().contains(&range.start)
        };
        let piece = cache.get(*hash, range.clone()).await.ok().flatten().filter(fits);
        if let Some(piece) = piece.and_then(|piece| piece.into_verified(*hash).ok()) {
            self.shared.cached().insert(piece.range());
            return self.shared.order(move |task| task.driver.session.supply(id, &piece));
        }
        // It has been evicted, or has rotted.
        let mut held = cache.held(*hash).await.unwrap_or_default().ranges;
        held.remove(range.start..range.start.saturating_add(BATCH));
        self.shared.order(move |task| {
            let session = &mut task.driver.session;
            held.gaps(0..u64::MAX).iter().for_each(|lost| session.elsewhere().remove(lost));
        });
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let id = self.id;
        self.shared.mirrors.readers.fetch_sub(1, Relaxed);
        self.shared.order(move |task| task.driver.session.close(id));
    }
}

impl Task {
    async fn run(
        mirrors: Mirrors,
        hash: Hash,
        facts: Arc<Facts>,
        mut inbox: mpsc::UnboundedReceiver<Order>,
    ) {
        let held = match &mirrors.cache {
            Some(cache) => cache.held(hash).await.unwrap_or_default(),
            None => Held::default(),
        };
        held.len.inspect(|len| _ = facts.len.set(*len));
        let session = mirrors.session(hash, facts.len.get().copied(), mirrors.client.policy());
        let mut driver = Driver::new(mirrors.clone(), session);
        *driver.session.elsewhere() = held.ranges;
        let (takers, queries, to_save, awaiting_save) = Default::default();
        let mut task = Self { driver, facts, takers, queries, to_save, unsaved: 0, awaiting_save };
        let mut saving = std::pin::pin!(Fuse::terminated());
        loop {
            if saving.is_terminated() && !task.to_save.is_empty() {
                saving.set(save(&mirrors, hash, std::mem::take(&mut task.to_save)).fuse());
            }
            let has_room =
                task.unsaved < MAX_UNSAVED && task.driver.session.backlog() < MAX_BACKLOG;
            tokio::select! {
                biased;
                order = inbox.recv() => match order {
                    Some(order) => order(&mut task),
                    None => break,
                },
                (bytes, saved) = &mut saving => {
                    task.unsaved -= bytes;
                    task.driver.session.keep_spare(task.unsaved);
                    task.driver.session.elsewhere().extend(saved.iter());
                }
                () = task.driver.listen(), if has_room => {}
            }
            // Orders that were given together are planned for together.
            while let Ok(order) = inbox.try_recv() {
                order(&mut task);
            }
            task.advance();
            if task.unsaved == 0 {
                task.awaiting_save.clear();
            }
        }
        drop(task.driver);
        if !saving.is_terminated() {
            saving.await;
        }
        save(&mirrors, hash, task.to_save).await;
    }

    /// Serves the readers once the session has nothing to do, which may give it more.
    fn advance(&mut self) {
        let mut is_served = false;
        loop {
            match self.driver.poll() {
                Some(action) => {
                    self.take(action);
                    is_served = false;
                }
                None if is_served => return,
                None => {
                    self.serve_takers();
                    is_served = true;
                }
            }
        }
    }

    fn take(&mut self, action: Action) {
        let session = &mut self.driver.session;
        let has_cache = self.driver.mirrors.cache.is_some();
        match action {
            Action::Length(len) => {
                self.facts.len.set(len).ok();
                if has_cache && len.get() > 0 {
                    session.open(FOR_CACHE, (len.get() - 1..len.get()).into(), Pace::Browsing);
                }
            }
            Action::Piece(_, piece) => self.save(piece),
            Action::Outboard(id, part) => _ = self.queries.remove(&id).map(|to| to.send(Ok(part))),
            Action::Failed(failure) => {
                self.facts.failed_at.get_or_init(Instant::now);
                self.queries.drain().for_each(|(_, to)| _ = to.send(Err(failure.clone())));
            }
            _ => {}
        }
    }

    fn save(&mut self, piece: Piece) {
        // Frames do not wait for the cache, so it goes without what it cannot keep up with.
        if self.driver.mirrors.cache.is_none() || self.unsaved > 4 * MAX_UNSAVED {
            return;
        }
        if self.facts.len.get().is_some_and(|len| len.get() == piece.range().end) {
            self.driver.session.close(FOR_CACHE);
        }
        self.unsaved += piece.range().end - piece.range().start;
        self.driver.session.keep_spare(self.unsaved);
        self.to_save.push(piece);
    }

    fn serve_takers(&mut self) {
        let session = &mut self.driver.session;
        session.crowd = self.driver.mirrors.readers.load(Relaxed);
        for (id, most, sender) in std::mem::take(&mut self.takers) {
            let mut taken = VecDeque::new();
            let mut bytes = 0;
            while bytes < most {
                let next = session.take(id);
                bytes +=
                    if let Next::Piece(_, range) = &next { range.end - range.start } else { most };
                taken.push_back(next);
            }
            match taken.front() {
                Some(Next::Pending) => self.takers.push((id, most, sender)),
                _ => _ = sender.send(taken),
            }
        }
    }
}

/// Gives the bytes that it has dealt with, and those now in the cache. Readers do not
/// depend on the cache, so a failure is only logged.
async fn save(mirrors: &Mirrors, hash: Hash, pieces: Vec<Piece>) -> (u64, Ranges) {
    let bytes = pieces.iter().map(|piece| piece.range().end - piece.range().start).sum();
    let ranges = pieces.iter().map(Piece::range).collect();
    if let Some(cache) = mirrors.cache.as_ref().filter(|_| bytes > 0)
        && let Err(error) = cache.put(hash, pieces).await
    {
        tracing::warn!(%hash, error = &error as &dyn std::error::Error, "cannot write to the cache");
        return (bytes, Ranges::new());
    }
    (bytes, ranges)
}
