//! Carries out the protocol's `Turns` on real files: one mirror's whole file after another.

use super::trail::{Overlay, Trail};
use super::unproven::{Unproven, Whole, overwrite};
use crate::session::driver::Driver;
use crate::{Error, Event, Fault, Mirror};
use baostream_blob::unblock;
use baostream_encoding::{Hash, ReadAt, WriteAt};
use baostream_protocol::fetch::{Action, Head};
use baostream_protocol::unproven::{Miss, Start, Step, Turns};
use flate2::read::MultiGzDecoder;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::Arc;

impl Unproven<'_> {
    /// Makes the output the file.
    pub(super) async fn take_turns(&mut self, mut plan: Turns) -> Result<Whole, Error> {
        let mirrors = &self.download.remote.mirrors;
        let output = self.output.clone();
        loop {
            match plan.step() {
                Step::Fetch(mirror, start) => {
                    let result = self.attempt(&plan, mirror, start).await;
                    let size = output.size().map_err(Error::at(&self.path))?;
                    let reused = if let Start::Output(held) = start { held.min(size) } else { 0 };
                    match result {
                        Ok(hash) => return Ok(Whole { file: output, hash, size, reused }),
                        Err(miss) => plan.missed(miss, size),
                    }
                }
                Step::Truncate(len) => output.set_len(len).map_err(Error::at(&self.path))?,
                Step::Shun(host, fault) => self.blame_host(&host, &fault),
                Step::Blame(mirror, fault) => self.blame(mirror, fault),
                Step::Failed(failure) => return Err(mirrors.error(failure)),
                Step::Abort => return Err(self.local_error.take().unwrap_or(Error::Stopped)),
            }
        }
    }

    async fn attempt(&mut self, plan: &Turns, mirror: usize, start: Start) -> Result<Hash, Miss> {
        let output = self.output.clone();
        match start {
            Start::Output(held) => self.complete(plan, mirror, &output, held).await,
            Start::Scratch => {
                let scratch = self.scratch().map_err(|error| self.miss(error, 0))?;
                let hash = self.complete(plan, mirror, &scratch, 0).await?;
                self.replace(&output, scratch).await?;
                Ok(hash)
            }
        }
    }

    /// Goes on from the `held` bytes in `file`, and checks the result.
    async fn complete(
        &mut self,
        plan: &Turns,
        mirror: usize,
        file: &Arc<File>,
        held: u64,
    ) -> Result<Hash, Miss> {
        let mirrors = &self.download.remote.mirrors;
        mirrors.tell(Event::Reused(held));
        let trail = self.trail(Overlay::of(file.clone()));
        let fetched = self.append(plan, mirror, file, held, &trail).await;
        let size = file.size().map_err(|error| self.miss(error, 0))?;
        let result = match fetched {
            Ok(head) => match self.matching(trail, size).await? {
                Some(hash) => Ok(hash),
                None => self.explain(file, size, &head, &mirrors.urls[mirror]).await,
            },
            // A host may promise more bytes than the file has, and then hang up.
            Err(Miss::Failed(fault)) if size > held => {
                self.matching(trail, size).await?.ok_or(Miss::Failed(fault))
            }
            Err(miss) => Err(miss),
        };
        match &result {
            Ok(_) => mirrors.standings()[mirror].verified += size - held,
            Err(_) => mirrors.tell(Event::Discarded(size)),
        }
        result
    }

    /// Appends the rest of the mirror's file, and gives the last response's head.
    async fn append(
        &mut self,
        plan: &Turns,
        mirror: usize,
        file: &Arc<File>,
        start: u64,
        trail: &Trail,
    ) -> Result<Head, Miss> {
        let mirrors = &self.download.remote.mirrors;
        let url = self.url(&mirrors.urls[mirror]);
        let mut driver = Driver::unproven(mirrors.clone(), mirrors.client.policy());
        driver.session.fetch.want_unproven(mirror, url.clone(), (start..u64::MAX).into());
        let mut head = Head::default();
        while let Some(action) = driver.next().await {
            match action {
                Action::Begun(begun) => {
                    head = begun;
                    plan.check_host(&url, &head)?;
                    self.announce(head.size());
                }
                Action::Unverified(offset, bytes) => {
                    let count = bytes.len() as u64;
                    plan.check_size(&url, &head, offset + count)?;
                    let mut file = file.try_clone().map_err(|error| self.miss(error, offset))?;
                    let written = unblock(move || file.write_all_at(offset, &bytes)).await;
                    written.map_err(|error| self.miss(error, offset))?;
                    trail.advance(offset + count);
                    mirrors.tell(Event::Transferred(count));
                }
                Action::Failed(mut failure) => {
                    return Err(Miss::Failed(failure.faults.swap_remove(mirror)));
                }
                _ => {}
            }
        }
        Ok(head)
    }

    /// Says what is wrong with `file`, unless it decompresses to the right one, which then
    /// replaces it.
    async fn explain(
        &mut self,
        file: &Arc<File>,
        size: u64,
        head: &Head,
        mirror: &Mirror,
    ) -> Result<Hash, Miss> {
        let wrong = |fault| Miss::wrong(fault, head.other_host(mirror.url()));
        if !head.is_compressed {
            let fault = self.diagnose(Overlay::of(file.clone()), size).await;
            return Err(wrong(fault.map_err(|error| self.stop(error))?));
        }
        let folder = self.folder.clone();
        let limit = self.limit.unwrap_or(u64::MAX);
        let zipped = file.try_clone().map_err(|error| self.miss(error, 0))?;
        let (plain, result) = unblock(move || unzip(zipped, &folder, limit))
            .await
            .map_err(|error| self.miss(error, 0))?;
        let size = plain.size().map_err(|error| self.miss(error, 0))?;
        // The decoder's own errors only mean that it is no gzip file.
        if let Err(error) = result
            && error.raw_os_error().is_some()
        {
            return Err(self.miss(error, size));
        }
        let plain = Arc::new(plain);
        let trail = self.trail(Overlay::of(plain.clone()));
        let hash = self.matching(trail, size).await?.ok_or(wrong(Fault::Compressed))?;
        self.replace(file, plain).await?;
        Ok(hash)
    }

    async fn matching(&mut self, trail: Trail, size: u64) -> Result<Option<Hash>, Miss> {
        self.judge(trail, size).await.map_err(|error| self.stop(error))
    }

    /// Puts `content`, which has verified, in `file`.
    async fn replace(&mut self, file: &Arc<File>, content: Arc<File>) -> Result<(), Miss> {
        let result = overwrite(file.clone(), content).await.map_err(Error::at(&self.path));
        result.map_err(|error| self.stop(error))
    }

    /// A local failure, when a mirror's file had reached `size`.
    fn miss(&mut self, error: io::Error, size: u64) -> Miss {
        if self.note_error(error) { Miss::NoRoom(size) } else { Miss::Local }
    }

    fn stop(&mut self, error: Error) -> Miss {
        self.local_error = Some(error);
        Miss::Local
    }
}

/// Gunzips at most one byte more than `limit` into a new file in `folder`.
fn unzip(mut zipped: File, folder: &Path, limit: u64) -> io::Result<(File, io::Result<u64>)> {
    let mut plain = zipped.rewind().and_then(|()| tempfile::tempfile_in(folder))?;
    let result =
        io::copy(&mut MultiGzDecoder::new(zipped).take(limit.saturating_add(1)), &mut plain);
    Ok((plain, result))
}
