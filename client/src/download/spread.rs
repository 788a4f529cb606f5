//! Carries out the protocol's `Spread` on real files: ranges from all mirrors at once.

use super::partial::Partial;
use super::trail::{Overlay, Trail};
use super::unproven::{Unproven, Whole};
use crate::session::driver::Driver;
use crate::{Error, Event, Hash};
use baostream_blob::unblock;
use baostream_encoding::{GroupSize, Ranges, WriteAt};
use baostream_protocol::fetch::{Action, Failure, Fetch};
use baostream_protocol::unproven::{Pass, Spread, Verdict};
use bytes::Bytes;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// What has arrived is written once it is so much, or has waited so long.
const BATCH: u64 = 1 << 20;
const LINGER: Duration = Duration::from_millis(40);

pub(super) enum Outcome {
    Done(Whole),
    /// The plan has no more passes.
    Exhausted,
}

/// The files of one pass.
#[derive(Clone)]
struct Files {
    partial: Arc<Mutex<Partial>>,
    /// The output, with a trial's scratch file laid over it.
    content: Overlay,
}

/// Bytes that wait to be written.
struct Batch {
    parts: Vec<(u64, Bytes)>,
    len: u64,
    started: Instant,
}

impl Unproven<'_> {
    /// Makes the output the file, or leaves it with what is worth keeping.
    pub(super) async fn spread(
        &mut self,
        plan: &mut Spread,
        partial: Partial,
    ) -> Result<Outcome, Error> {
        let mirrors = &self.download.remote.mirrors;
        let partial = Arc::new(Mutex::new(partial));
        loop {
            let mut driver = Driver::unproven(mirrors.clone(), mirrors.client.policy());
            let pass = plan.start(&mut driver.session.fetch);
            let mut files =
                Files { partial: partial.clone(), content: Overlay::of(self.output.clone()) };
            files.settle(plan.held()).await.map_err(Error::at(&self.path))?;
            match pass {
                None => return Ok(Outcome::Exhausted),
                Some(Pass::Fill) => {}
                Some(Pass::Trial(ranges)) => {
                    mirrors.tell(Event::Mismatch(ranges.bytes()));
                    let scratch = self.scratch().map_err(Error::at(&self.path))?;
                    files.content.patch = Some((scratch, ranges));
                }
            }
            let verdict = match self.pass(plan, &mut driver, &files).await? {
                Ok(hash) => {
                    let whole = self.conclude(plan, &driver.session.fetch, files.content, hash);
                    return Ok(Outcome::Done(whole.await?));
                }
                Err(verdict) => verdict,
            };
            mirrors.tell(Event::Discarded(plan.present()));
            for (mirror, fault) in plan.miss(&driver.session.fetch, verdict) {
                self.blame(mirror, fault);
            }
        }
    }

    /// Fetches what this pass lacks, and gives the hash if the file is then right.
    async fn pass(
        &mut self,
        plan: &mut Spread,
        driver: &mut Driver,
        files: &Files,
    ) -> Result<Result<Hash, Verdict>, Error> {
        if plan.size().is_some() {
            self.announce(plan.size());
        }
        driver.mirrors.tell(Event::Reused(plan.present()));
        let trail = self.trail(files.content.clone());
        match self.receive(plan, driver, files, &trail).await {
            Ok(None) => {}
            Ok(Some(failure)) => return Ok(Err(Verdict::Failed(failure))),
            Err(error) => {
                if self.note_error(error) && plan.may_outlast_full_disk(&driver.session.fetch) {
                    return Ok(Err(Verdict::NoRoom));
                }
                return Err(self.local_error.take().unwrap_or(Error::Stopped));
            }
        }
        let size = plan.size().unwrap_or(0);
        match self.judge(trail, size).await? {
            Some(hash) => Ok(Ok(hash)),
            None => Ok(Err(Verdict::Wrong(self.diagnose(files.content.clone(), size).await?))),
        }
    }

    /// Writes what the mirrors send, until all has come or the fetch fails.
    async fn receive(
        &mut self,
        plan: &mut Spread,
        driver: &mut Driver,
        files: &Files,
        trail: &Trail,
    ) -> io::Result<Option<Failure>> {
        let mut batch = Batch::new();
        let mut failure = None;
        loop {
            while let Some(action) = driver.poll() {
                plan.take(&action);
                match action {
                    Action::Claimed(size) => self.announce(Some(size)),
                    Action::Unverified(offset, bytes) => {
                        batch.len += bytes.len() as u64;
                        batch.parts.push((offset, bytes));
                    }
                    Action::Arrived(_, range) => {
                        driver.mirrors.tell(Event::Transferred(range.end - range.start));
                    }
                    Action::Failed(failed) => failure = Some(failed),
                    _ => {}
                }
            }
            let is_over = driver.session.fetch.deadline().is_none();
            if is_over || batch.len >= BATCH || batch.started.elapsed() >= LINGER {
                files.write(batch.parts, plan).await?;
                trail.advance(plan.complete_until());
                batch = Batch::new();
            }
            if is_over {
                return Ok(failure);
            }
            driver.listen().await;
        }
    }

    /// Puts a trial's ranges in the output, and gives each mirror its credit or blame.
    async fn conclude(
        &self,
        plan: &mut Spread,
        fetch: &Fetch,
        content: Overlay,
        hash: Hash,
    ) -> Result<Whole, Error> {
        let damaged = unblock(move || apply(&content)).await.map_err(Error::at(&self.path))?;
        for (mirror, fault) in plan.succeed(fetch, &damaged) {
            self.blame(mirror, fault);
        }
        let size = plan.size().unwrap_or(0);
        let mut reused = size;
        let mirrors = &self.download.remote.mirrors;
        for mirror in 0..mirrors.with_data().len() {
            mirrors.standings()[mirror].verified += plan.share(mirror);
            reused -= plan.share(mirror);
        }
        Ok(Whole { file: self.output.clone(), hash, size, reused })
    }
}

impl Files {
    async fn write(&self, parts: Vec<(u64, Bytes)>, plan: &Spread) -> io::Result<()> {
        let files = self.clone();
        let size = plan.size().unwrap_or(0);
        let held = plan.held();
        unblock(move || {
            let Some((scratch, _)) = &files.content.patch else {
                return files.partial().write(&parts, size, held);
            };
            let mut scratch = scratch.try_clone()?;
            parts.iter().try_for_each(|(offset, bytes)| scratch.write_all_at(*offset, bytes))
        })
        .await
    }

    async fn settle(&self, held: Ranges) -> io::Result<()> {
        let files = self.clone();
        unblock(move || files.partial().settle(held)).await
    }

    fn partial(&self) -> MutexGuard<'_, Partial> {
        self.partial.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Batch {
    fn new() -> Self {
        Self { parts: Vec::new(), len: 0, started: Instant::now() }
    }
}

/// Writes the patch of `content` to its file, and gives the first offset that was different in
/// each group.
fn apply(content: &Overlay) -> io::Result<Ranges> {
    let mut damaged = Ranges::new();
    let Some((patch, ranges)) = &content.patch else { return Ok(damaged) };
    let old = Overlay::of(content.file.clone());
    let mut output = content.file.try_clone()?;
    let group = GroupSize::DEFAULT.bytes() as usize;
    for part in Overlay::of(patch.clone()).parts(ranges) {
        let (start, right) = part?;
        let present = old.read(start..start + right.len() as u64)?;
        let groups = right.chunks(group).zip(present.chunks(group));
        for (offset, (right, present)) in (start..).step_by(group).zip(groups) {
            if right != present {
                output.write_all_at(offset, right)?;
                let same = right.iter().zip(present).take_while(|(a, b)| a == b).count() as u64;
                damaged.insert(offset + same..offset + same + 1);
            }
        }
    }
    Ok(damaged)
}
