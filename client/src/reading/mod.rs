//! Reads a host's file once and in order, to hash it, and keeps none of it.
//!
//! This carries out the protocol's [`InOrder`]. Making a pin and a full audit both rest on it.

mod hasher;

pub(crate) use hasher::{Journal, Outboard, Spool};

use crate::mirrors::Mirrors;
use crate::session::driver::Driver;
use crate::{Checksum, Error, Event, Fault, Hash};
use baostream_blob::{Uploads, unblock};
use baostream_encoding::Layout;
use baostream_files::pin::Progress;
use baostream_protocol::fetch::{Failure, Head};
use baostream_protocol::pin::{Note, Stamp};
use baostream_protocol::unproven::{InOrder, diagnose};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use hasher::Hasher;
use std::sync::Arc;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use url::Url;

const MIB: u64 = 1 << 20;
/// The memory for bytes that come early, in MiB: of all files together, and the least for one.
const WINDOWS: u32 = 48;
const LEAST_WINDOW: u32 = 4;
/// A file up to this size comes in its first response, and needs no window.
const SMALL: u64 = MIB;
/// The hasher is given so much at a time, and so many of those may wait for it.
const BATCH: usize = 1 << 20;
const WAITING: usize = 2;

/// How many files are read at once.
pub(crate) fn files_at_once() -> usize {
    crate::many::at_once(32, 16)
}

/// The memory that the readings of one job share.
pub(crate) struct Windows {
    free: Semaphore,
    /// The most for one file.
    each: u32,
}

/// One file to read.
pub(crate) struct Reading<'a> {
    pub mirrors: Mirrors,
    /// Where each of them has it. With no checksum only the first is read.
    pub urls: Vec<Url>,
    pub checksum: Option<Checksum>,
    /// Its size, if something has claimed one.
    pub size: Option<u64>,
    /// The layout of the outboard to make, for a size.
    pub layout: &'a (dyn Fn(u64) -> Layout + Sync),
    pub windows: &'a Windows,
    /// Whether to tell of its size as that of the whole job.
    pub is_alone: bool,
    /// Where to note the progress, and how far an earlier run got.
    pub journal: Option<Journal>,
    pub earlier: Option<Progress>,
    /// Where a copy goes.
    pub store: Option<Arc<dyn Uploads>>,
}

/// A file that has been read, and has met any checksum.
pub(crate) struct Read {
    pub hash: Hash,
    pub size: u64,
    pub outboard: Outboard,
    pub note: Note,
    /// The head of the first response.
    pub head: Head,
    /// What it would most likely be, if it were not the right file.
    pub likeness: Fault,
}

/// How one pass has ended.
enum Pass {
    Right(Box<Read>),
    Missed(Result<Fault, Failure>),
    /// It has learnt something that calls for the same pass anew.
    Again,
}

impl Windows {
    /// For a job of so many `files`.
    pub fn new(files: usize) -> Self {
        let each = if files > 1 { WINDOWS / 2 } else { WINDOWS };
        Self { free: Semaphore::new(WINDOWS as usize), each }
    }

    /// The MiB that a file of `size` bytes takes.
    fn share(&self, size: u64) -> u32 {
        if size <= SMALL {
            return 0;
        }
        size.div_ceil(MIB).clamp(LEAST_WINDOW.into(), self.each.into()) as u32
    }
}

impl<'a> Reading<'a> {
    /// One that resumes nothing, and keeps no copy.
    pub fn new(
        mirrors: Mirrors,
        urls: Vec<Url>,
        layout: &'a (dyn Fn(u64) -> Layout + Sync),
        windows: &'a Windows,
    ) -> Self {
        Self {
            mirrors,
            urls,
            checksum: None,
            size: None,
            layout,
            windows,
            is_alone: false,
            journal: None,
            earlier: None,
            store: None,
        }
    }

    pub async fn run(mut self) -> Result<Read, Error> {
        let mut plan = match (&self.checksum, self.urls.first()) {
            (None, Some(first)) => InOrder::unchecked(first.clone()),
            _ => InOrder::checked(self.urls.clone()),
        };
        let mut repeats = 0;
        loop {
            let share = self.size.map_or(0, |size| self.windows.share(size));
            let window = self.windows.free.acquire_many(share).await.map_err(|_| Error::Stopped)?;
            let mut driver = Driver::unproven(self.mirrors.clone(), self.mirrors.client.policy());
            let offset = self.earlier.as_ref().map_or(0, |earlier| earlier.offset);
            let start = plan.start(&mut driver.session.fetch, offset);
            if start.map_err(|failure| self.mirrors.error(failure))? == 0 {
                self.earlier = None;
            }
            let outcome = match self.pass(&mut plan, &mut driver, window).await? {
                Pass::Right(read) => return Ok(*read),
                Pass::Missed(outcome) => outcome,
                Pass::Again if repeats < 3 => {
                    repeats += 1;
                    continue;
                }
                Pass::Again => Err(Failure::new(0, vec![Fault::Unsteady; self.urls.len()])),
            };
            self.earlier = None;
            if let (Some(mirror), Ok(fault)) =
                (plan.miss(&driver.session.fetch, outcome.clone()), outcome)
            {
                self.mirrors.tell(Event::Fault(&self.mirrors.urls[mirror], &fault));
            }
        }
    }

    async fn pass(
        &mut self,
        plan: &mut InOrder,
        driver: &mut Driver,
        mut window: SemaphorePermit<'a>,
    ) -> Result<Pass, Error> {
        let head = match first_head(plan, driver).await {
            Ok(head) => head,
            Err(failure) => return Ok(Pass::Missed(Err(failure))),
        };
        self.size = plan.size().or(self.size);
        let size = self.size.unwrap_or(0);
        let lacking = self.windows.share(size).saturating_sub(window.num_permits() as u32);
        // Rather than keep its host waiting, it asks again when its turn has come.
        let Ok(more) = self.windows.free.try_acquire_many(lacking) else { return Ok(Pass::Again) };
        window.merge(more);
        plan.set_window(SMALL.max(window.num_permits() as u64 * MIB));

        let stamp =
            head.lasting_validator().map(|it| Stamp::of_mirror(&self.mirrors.urls[0], size, it));
        let note = Note::new(self.checksum.as_ref(), stamp);
        let layout = (self.layout)(size);
        let hasher =
            Hasher::new(layout, self.checksum.as_ref(), note.clone(), self.journal.clone());
        let hasher = match self.earlier.take() {
            None => hasher,
            Some(earlier) => match hasher.resume(self.checksum.as_ref(), &earlier) {
                Some(hasher) => hasher,
                None => return Ok(Pass::Again),
            },
        };
        if self.is_alone && plan.size().is_some() {
            self.mirrors.tell(Event::Total(size));
        }
        self.mirrors.tell(Event::Reused(hasher.offset()));

        let (batches, waiting) = mpsc::channel(WAITING);
        let (copy, copied) = mpsc::channel(WAITING);
        let (received, hasher, stored) = tokio::join!(
            receive(plan, driver, batches),
            hash(hasher, waiting, self.store.as_ref().map(|_| copy)),
            store(self.store.clone(), copied),
        );
        stored?;
        let hasher = hasher?;
        let size = hasher.offset();
        let likeness = diagnose(hasher.start());
        let pass = match received {
            Err(failure) => Pass::Missed(Err(failure)),
            // A host that gave no size has now shown it, and it calls for larger groups.
            Ok(()) if (self.layout)(size).group() != layout.group() => {
                self.size = Some(size);
                Pass::Again
            }
            Ok(()) => match unblock(move || hasher.finish()).await? {
                Some((hash, outboard)) => {
                    return Ok(Pass::Right(
                        Read { hash, size, outboard, note, head, likeness }.into(),
                    ));
                }
                None => Pass::Missed(Ok(likeness)),
            },
        };
        self.mirrors.tell(Event::Discarded(size));
        Ok(pass)
    }
}

/// Waits until a mirror has answered.
async fn first_head(plan: &mut InOrder, driver: &mut Driver) -> Result<Head, Failure> {
    loop {
        if let Some(head) = plan.head() {
            return Ok(head.clone());
        }
        match driver.poll() {
            Some(action) => plan.take(&driver.session.fetch, action),
            None => match plan.outcome(&driver.session.fetch) {
                Some(outcome) => return outcome.map(|()| Head::default()),
                None => driver.listen().await,
            },
        }
    }
}

/// Sends the rest of the file to `batches`, unless that is closed first.
async fn receive(
    plan: &mut InOrder,
    driver: &mut Driver,
    batches: mpsc::Sender<Vec<Bytes>>,
) -> Result<(), Failure> {
    let mut batch = Vec::new();
    let mut len = 0;
    loop {
        if let Some(bytes) = plan.next_bytes(&mut driver.session.fetch) {
            driver.mirrors.tell(Event::Transferred(bytes.len() as u64));
            len += bytes.len();
            batch.push(bytes);
            if len >= BATCH {
                len = 0;
                if batches.send(std::mem::take(&mut batch)).await.is_err() {
                    return Ok(());
                }
            }
        } else if let Some(action) = driver.poll() {
            plan.take(&driver.session.fetch, action);
        } else if let Some(outcome) = plan.outcome(&driver.session.fetch) {
            batches.send(batch).await.ok();
            return outcome;
        } else {
            driver.listen().await;
        }
    }
}

/// Hashes each batch beside the receiving of the next, and passes it on to `copy`.
async fn hash(
    mut hasher: Hasher,
    mut batches: mpsc::Receiver<Vec<Bytes>>,
    copy: Option<mpsc::Sender<Bytes>>,
) -> Result<Hasher, Error> {
    while let Some(batch) = batches.recv().await {
        if let Some(copy) = &copy
            && copy.send(batch.concat().into()).await.is_err()
        {
            break;
        }
        hasher = unblock(move || hasher.update(&batch).map(|()| hasher)).await?;
    }
    Ok(hasher)
}

/// A pass that goes wrong leaves a blob that nothing holds, which is garbage.
async fn store(
    store: Option<Arc<dyn Uploads>>,
    mut parts: mpsc::Receiver<Bytes>,
) -> Result<(), Error> {
    let Some(store) = store else { return Ok(()) };
    let content = stream::poll_fn(move |context| parts.poll_recv(context)).map(Ok);
    store.receive(content.boxed(), None).await.map(drop)
}
