//! Runs a session in a task of its own, so that it reads ahead while its readers are busy, with the
//! cache as one more sink.

use super::driver::Driver;
use super::sharing::Sharing;
use crate::mirrors::Mirrors;
use baostream_blob::Held;
use baostream_encoding::{Hash, Piece, Ranges, VerifiedLen};
use baostream_protocol::fetch::{Action, Failure, Next, OutboardPart, Pace, ReaderId, RequestId};
use futures_util::future::{Fuse, FusedFuture, FutureExt};
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// The mirrors are not listened to while this much waits for the cache, or for a file.
const MAX_UNSAVED: u64 = 8 << 20;
const MAX_BACKLOG: u64 = 2 << 20;
/// Reads the final group, from which the cache learns the length.
pub(super) const FOR_CACHE: ReaderId = ReaderId(0);

pub(super) type Order = Box<dyn FnOnce(&mut Task) + Send>;

#[derive(Default)]
pub(super) struct Facts {
    pub len: OnceLock<VerifiedLen>,
    pub failed_at: OnceLock<Instant>,
}

pub(super) struct Task {
    pub driver: Driver,
    facts: Arc<Facts>,
    /// The readers that wait, and how much each takes at one time.
    pub takers: Vec<(ReaderId, u64, oneshot::Sender<VecDeque<Next>>)>,
    pub queries: HashMap<RequestId, oneshot::Sender<Result<Option<OutboardPart>, Failure>>>,
    sharing: Option<Sharing>,
    to_save: Vec<Piece>,
    /// The bytes of those, and of the pieces that are being saved.
    unsaved: u64,
    /// These are dropped when that is 0.
    pub awaiting_save: Vec<oneshot::Sender<()>>,
    save_token: Option<TaskTrackerToken>,
}

impl Task {
    pub async fn run(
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
        let sharing = mirrors.claim(hash).map(Sharing::new);
        driver.session.waits_to_plan = sharing.is_some();
        let mut task = Self {
            driver,
            facts,
            takers: Vec::new(),
            queries: HashMap::new(),
            sharing,
            to_save: Vec::new(),
            unsaved: 0,
            awaiting_save: Vec::new(),
            save_token: None,
        };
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
                saved = &mut saving => task.note_saved(saved),
                () = task.driver.listen(), if has_room => {}
            }
            // Orders that were given together are planned for together.
            while let Ok(order) = inbox.try_recv() {
                order(&mut task);
            }
            task.advance();
            task.share(hash).await;
            if task.unsaved == 0 {
                task.awaiting_save.clear();
                task.save_token = None;
            }
        }
        drop(task.driver);
        if !saving.is_terminated() {
            saving.await;
        }
        save(&mirrors, hash, task.to_save).await;
    }

    /// Plans what the readers lack, but for what other processes have fetched or are fetching.
    async fn share(&mut self, hash: Hash) {
        while let Some(sharing) = &mut self.sharing
            && let Some(cache) = &self.driver.mirrors.cache
            && let Some(lacking) = self.driver.session.unplanned()
        {
            let theirs = sharing.divide(&lacking, &**cache, hash).await;
            self.driver.session.elsewhere().extend(theirs.ranges.iter());
            if theirs.len.is_some() {
                self.driver.session.close(FOR_CACHE);
            }
            self.driver.session.plan();
            self.advance();
        }
    }

    /// A reader has found that the cache has only `held`, and will not wait for it to get `given_up`.
    pub fn note_miss(&mut self, mut held: Ranges, given_up: Range<u64>) {
        held.remove(given_up.clone());
        self.driver.session.elsewhere().subtract(&held.gaps(0..u64::MAX));
        if let Some(sharing) = &mut self.sharing {
            sharing.give_up(given_up);
        }
    }

    fn note_saved(&mut self, saved: Saved) {
        self.unsaved -= saved.bytes;
        self.driver.session.keep_spare(self.unsaved);
        let elsewhere = self.driver.session.elsewhere();
        if saved.is_kept {
            elsewhere.extend(saved.ranges.iter());
        }
        if let Some(sharing) = &mut self.sharing {
            sharing.unsaved.subtract(&saved.ranges);
        }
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

    pub fn save(&mut self, piece: Piece) {
        // Frames do not wait for the cache, so it goes without what it cannot keep up with.
        if self.driver.mirrors.cache.is_none() || self.unsaved > 4 * MAX_UNSAVED {
            return;
        }
        if self.facts.len.get().is_some_and(|len| len.get() == piece.range().end) {
            self.driver.session.close(FOR_CACHE);
        }
        self.unsaved += piece.range().end - piece.range().start;
        self.driver.session.keep_spare(self.unsaved);
        self.save_token.get_or_insert_with(|| self.driver.mirrors.client.0.saving.token());
        if let Some(sharing) = &mut self.sharing {
            sharing.unsaved.insert(piece.range());
        }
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

/// The pieces that the cache has been given.
struct Saved {
    bytes: u64,
    ranges: Ranges,
    is_kept: bool,
}

async fn save(mirrors: &Mirrors, hash: Hash, pieces: Vec<Piece>) -> Saved {
    let bytes = pieces.iter().map(|piece| piece.range().end - piece.range().start).sum();
    let ranges = pieces.iter().map(Piece::range).collect();
    let result = match mirrors.cache.as_ref().filter(|_| bytes > 0) {
        Some(cache) => cache.put(hash, pieces).await,
        None => Ok(()),
    };
    let is_kept = result.is_ok();
    mirrors.note_caching(result);
    Saved { bytes, ranges, is_kept }
}
