//! The last source: a mirror's whole file, which is fetched first and verified after.
//!
//! The protocol's `Unproven` makes the choices. This carries out its steps on real files.

use crate::download::compare::Local;
use crate::download::pipeline::Pipeline;
use crate::session::driver::Driver;
use crate::{Checksum, Error, Event, Fault, Mirror};
use baostream_encoding::{Hash, ReadAt, WriteAt};
use baostream_protocol::fetch::{Action, Failure, Head};
use baostream_protocol::unproven::{Miss, Start, Step, Unproven};
use baostream_store::unblock;
use flate2::read::MultiGzDecoder;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};
use std::{fs::File, sync::Arc};

/// What a download must match: one of these, or both.
#[derive(Debug, Clone)]
pub(crate) struct Expected {
    pub hash: Option<Hash>,
    pub checksum: Option<Checksum>,
}

impl Expected {
    /// The hash, if a proof against it is all that is needed.
    pub fn provable(&self) -> Option<Hash> {
        self.hash.filter(|_| self.checksum.is_none())
    }

    pub async fn is_met_by(&self, local: &Arc<Local>) -> Result<bool, Error> {
        let has_hash = self.hash.is_none_or(|hash| hash == local.root.hash());
        let Some(checksum) = self.checksum.clone().filter(|_| has_hash) else {
            return Ok(has_hash);
        };
        let owned = local.clone();
        let matches = move || (&owned.file).rewind().and_then(|()| checksum.matches(&owned.file));
        unblock(matches).await.map_err(Error::at(&local.path))
    }
}

/// The whole-file fetch of one download.
struct Whole<'a> {
    pipeline: &'a Pipeline<'a>,
    plan: Unproven,
    /// The file's name in errors, and where others may be made.
    path: PathBuf,
    folder: PathBuf,
    limit: Option<u64>,
    has_told: bool,
    /// The error behind the last [`Miss::NoRoom`] or [`Miss::Local`].
    local_error: Option<Error>,
}

impl Pipeline<'_> {
    /// Tries the mirrors in turn: all of them, or those of `failure` that lack only a proof. If the
    /// sink is a file, the bytes are fetched straight into it.
    pub(crate) async fn fetch_whole(&self, failure: Option<Error>) -> Result<Arc<Local>, Error> {
        let download = self.download;
        let (file, path, folder) = match self.sink.as_file()?.zip(self.sink.path.clone()) {
            Some((file, path)) => (file, path.clone(), path.with_file_name(".")),
            None => {
                let folder = std::env::temp_dir();
                (tempfile::tempfile().map_err(Error::at(&folder))?, folder.clone(), folder)
            }
        };
        let sizes = [
            self.len.map(|len| len.get()),
            download.member.and_then(|it| it.size),
            download.max_size,
        ];
        let limit = sizes.into_iter().flatten().min();
        let earlier = failure.as_ref().and_then(Error::report).map(|report| {
            let faults = report.faults.iter().map(|(_, fault)| fault.clone()).collect();
            let mut earlier = Failure::new(report.offset, faults);
            earlier.unproven.clone_from(&report.unproven);
            earlier
        });
        let held = file.size().map_err(Error::at(&path))?;
        let mut plan = Unproven::new(download.remote.mirrors.urls.len(), earlier, limit, held);
        if let Some(Ok(foreign)) = self.sink.foreign_partial.as_ref().map(std::fs::metadata) {
            plan.offer_foreign(foreign.len());
        }
        let whole =
            Whole { pipeline: self, plan, path, folder, limit, has_told: false, local_error: None };
        whole.run(&file).await
    }
}

impl Whole<'_> {
    /// Makes `output` the blob.
    async fn run(mut self, output: &File) -> Result<Arc<Local>, Error> {
        let mirrors = &self.pipeline.download.remote.mirrors;
        loop {
            match self.plan.step() {
                Step::Fetch(mirror, start) => match self.attempt(mirror, start, output).await {
                    Ok(local) => return Ok(local),
                    Err(miss) => {
                        self.plan.missed(miss, output.size().map_err(Error::at(&self.path))?);
                    }
                },
                Step::Truncate(len) => output.set_len(len).map_err(Error::at(&self.path))?,
                Step::Shun(host, fault) => {
                    if let Ok(host) = host.as_str().parse() {
                        mirrors.tell(Event::Fault(&host, &fault));
                    }
                }
                Step::Blame(mirror, fault) => {
                    mirrors.standings()[mirror].note(fault.clone());
                    mirrors.tell(Event::Fault(&mirrors.urls[mirror], &fault));
                }
                Step::Failed(failure) => return Err(mirrors.error(failure)),
                Step::Abort => return Err(self.local_error.unwrap_or(Error::Stopped)),
            }
        }
    }

    async fn attempt(
        &mut self,
        mirror: usize,
        start: Start,
        output: &File,
    ) -> Result<Arc<Local>, Miss> {
        match start {
            Start::Output(held) => self.complete(mirror, output, held).await,
            Start::Foreign(_) => {
                let path = self.pipeline.sink.foreign_partial.as_ref().ok_or(Miss::NotCopied)?;
                let foreign = File::open(path).map_err(|_| Miss::NotCopied)?;
                let copied = overwrite(output, foreign).await.map_err(|_| Miss::NotCopied)?;
                self.complete(mirror, output, copied).await
            }
            Start::Scratch => {
                let scratch = tempfile::tempfile_in(&self.folder);
                let scratch = scratch.map_err(|error| self.miss(error, 0))?;
                let local = self.complete(mirror, &scratch, 0).await?;
                self.replace(output, scratch).await?;
                Ok(local)
            }
        }
    }

    /// Goes on from the `held` bytes in `file`, and checks the result.
    async fn complete(
        &mut self,
        mirror: usize,
        file: &File,
        held: u64,
    ) -> Result<Arc<Local>, Miss> {
        let mirrors = &self.pipeline.download.remote.mirrors;
        mirrors.tell(Event::Reused(held));
        let fetched = self.append(mirror, file, held).await;
        let size = file.size().map_err(|error| self.miss(error, 0))?;
        let result = match fetched {
            Ok(head) => self.check(file, &head, &mirrors.urls[mirror]).await,
            // A host may promise more bytes than the file has, and then hang up.
            Err(Miss::Failed(fault)) if size > held => {
                self.matching(file).await?.ok_or(Miss::Failed(fault))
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
    async fn append(&mut self, mirror: usize, file: &File, start: u64) -> Result<Head, Miss> {
        let download = self.pipeline.download;
        let mirrors = &download.remote.mirrors;
        let url = match download.expected.hash {
            Some(hash) => mirrors.urls[mirror].data_url(hash),
            None => mirrors.urls[mirror].url().clone(),
        };
        let mut driver = Driver::unproven(mirrors.clone(), mirrors.client.policy());
        driver.session.fetch.want_unproven(mirror, url.clone(), (start..u64::MAX).into());
        let mut head = Head::default();
        while let Some(action) = driver.next().await {
            match action {
                Action::Begun(begun) => {
                    head = begun;
                    self.plan.check_host(&url, &head)?;
                    if !self.has_told {
                        self.has_told = true;
                        mirrors.tell(Event::Unproven);
                    }
                    if let Some(size) = head.size() {
                        download.tell_total(size);
                    }
                }
                Action::Unverified(offset, bytes) => {
                    let count = bytes.len() as u64;
                    self.plan.check_size(&url, &head, offset + count)?;
                    let mut file = file.try_clone().map_err(|error| self.miss(error, offset))?;
                    let written = unblock(move || file.write_all_at(offset, &bytes)).await;
                    written.map_err(|error| self.miss(error, offset))?;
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

    /// Verifies `file`, or else what it decompresses to, which then replaces it.
    async fn check(
        &mut self,
        file: &File,
        head: &Head,
        mirror: &Mirror,
    ) -> Result<Arc<Local>, Miss> {
        let wrong = |fault| Miss::Wrong(fault, head.other_host(mirror.url()).cloned());
        if let Some(local) = self.matching(file).await? {
            return Ok(local);
        }
        if !head.is_compressed {
            return Err(wrong(self.diagnose(file).await?));
        }
        let folder = self.folder.clone();
        let limit = self.limit.unwrap_or(u64::MAX);
        let zipped = file.try_clone().map_err(|error| self.miss(error, 0))?;
        let (plain, result) = unblock(move || unzip(zipped, &folder, limit))
            .await
            .map_err(|error| self.miss(error, 0))?;
        // The decoder's own errors only mean that it is no gzip file.
        if let Err(error) = result
            && error.raw_os_error().is_some()
        {
            return Err(self.miss(error, plain.size().unwrap_or(0)));
        }
        let local = self.matching(&plain).await?.ok_or(wrong(Fault::Compressed))?;
        self.replace(file, plain).await?;
        Ok(local)
    }

    /// What a file that does not match most likely is.
    async fn diagnose(&mut self, file: &File) -> Result<Fault, Miss> {
        let hash = self.pipeline.download.expected.hash;
        let file = file.try_clone();
        let look = move || {
            let mut file = file?;
            let mut start = Vec::new();
            file.rewind()?;
            (&file).take(512).read_to_end(&mut start)?;
            file.rewind()?;
            let is_sha256 = match hash {
                Some(hash) => Checksum::sha256(hash.into()).matches(file)?,
                None => false,
            };
            Ok((start, is_sha256))
        };
        let (start, is_sha256) = unblock(look).await.map_err(|error| self.miss(error, 0))?;
        match hash {
            Some(hash) if is_sha256 => Err(self.stop(Error::IsSha256(hash))),
            _ => Ok(Unproven::diagnose(&start)),
        }
    }

    async fn matching(&mut self, file: &File) -> Result<Option<Arc<Local>>, Miss> {
        let file = file.try_clone().map_err(|error| self.miss(error, 0))?;
        let local = Local::hash(file, &self.path).await.map_err(|error| self.stop(error))?;
        let is_met = self.pipeline.download.expected.is_met_by(&local).await;
        Ok(is_met.map_err(|error| self.stop(error))?.then_some(local))
    }

    /// Puts `content`, which has verified, in `file`.
    async fn replace(&mut self, file: &File, content: File) -> Result<(), Miss> {
        let result = overwrite(file, content).await.map_err(Error::at(&self.path));
        result.map(drop).map_err(|error| self.stop(error))
    }

    /// A local failure, when a mirror's file had reached `size`.
    fn miss(&mut self, error: io::Error, size: u64) -> Miss {
        use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let is_full = matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge);
        self.local_error = Some(Error::at(&self.path)(error));
        if is_full { Miss::NoRoom(size) } else { Miss::Local }
    }

    fn stop(&mut self, error: Error) -> Miss {
        self.local_error = Some(error);
        Miss::Local
    }
}

/// Replaces what `file` holds with `content`, and gives the size of that.
async fn overwrite(file: &File, mut content: File) -> io::Result<u64> {
    let mut file = file.try_clone()?;
    let copy = move || {
        file.set_len(0)?;
        file.rewind()?;
        content.rewind()?;
        io::copy(&mut content, &mut file)
    };
    unblock(copy).await
}

/// Gunzips at most one byte more than `limit` into a new file in `folder`.
fn unzip(mut zipped: File, folder: &Path, limit: u64) -> io::Result<(File, io::Result<u64>)> {
    let mut plain = zipped.rewind().and_then(|()| tempfile::tempfile_in(folder))?;
    let result =
        io::copy(&mut MultiGzDecoder::new(zipped).take(limit.saturating_add(1)), &mut plain);
    Ok((plain, result))
}
