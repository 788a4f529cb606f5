//! Downloads one blob, to a file or in order to any writer.

use crate::compare::Local;
use crate::driver::{Driver, Output};
use crate::unproven::{Expected, Fallback};
use crate::writer::Writer;
use crate::{ByteRange, Checksum, Error, Event, Remote};
use baostream_encoding::{Hash, Piece, Ranges, ReadAt, VerifiedLen, WriteAt};
use baostream_store::{StagedFile, set_executable, unblock};
use futures_util::TryStreamExt;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A download that has not started.
#[derive(Debug, Clone)]
#[must_use]
pub struct Download {
    pub(crate) remote: Remote,
    pub(crate) expected: Expected,
    range: Option<ByteRange>,
    pub(crate) base: Option<PathBuf>,
    keeps_existing: bool,
    /// Set for the members of a directory.
    pub(crate) member: Option<MemberOptions>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct MemberOptions {
    pub executable: bool,
    /// False if the directory has a member with the partial file's name.
    pub resumable: bool,
}

/// A download that has succeeded.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Downloaded {
    /// The blob's BLAKE3 hash.
    pub hash: Hash,
    /// The bytes of the output.
    pub size: u64,
    /// How many of them were already on this machine.
    pub reused: u64,
}

impl Remote {
    /// Prepares to download the blob `hash`.
    ///
    /// If no mirror has a good proof for it, the whole blob is fetched and verified
    /// before any more of it is released, after an [`Event::Unproven`].
    pub fn download(&self, hash: Hash) -> Download {
        self.prepare(Expected { hash: Some(hash), checksum: None })
    }

    /// Prepares to download a file that is known by another checksum. All of it is
    /// fetched and verified before any is released.
    pub fn download_by_checksum(&self, checksum: Checksum) -> Download {
        self.prepare(Expected { hash: None, checksum: Some(checksum) })
    }

    fn prepare(&self, expected: Expected) -> Download {
        Download {
            remote: self.clone(),
            expected,
            range: None,
            base: None,
            keeps_existing: false,
            member: None,
        }
    }
}

impl Download {
    /// Downloads only these bytes.
    pub fn range(self, range: ByteRange) -> Self {
        Self { range: Some(range), ..self }
    }

    /// Requires this checksum too, and so verifies the whole file before it releases
    /// any.
    pub fn checksum(mut self, checksum: Checksum) -> Self {
        self.expected.checksum = Some(checksum);
        self
    }

    /// Copies from this file the groups that are the same there, such as in an older
    /// version. For a directory it is a folder.
    pub fn base(self, path: impl Into<PathBuf>) -> Self {
        Self { base: Some(path.into()), ..self }
    }

    /// Fails with [`Error::Exists`] rather than replace a file with other content.
    pub fn keep_existing(self) -> Self {
        Self { keeps_existing: true, ..self }
    }

    /// Writes the verified bytes to `output`, in order and in bounded memory. The
    /// writes happen on a thread where they may block.
    pub async fn to_writer(self, output: impl Write + Send + 'static) -> Result<Downloaded, Error> {
        let writer = Writer::new(output, |output, _, bytes| output.write_all(bytes));
        let result = self.stream(&writer).await;
        let mut output = writer.finish().await.map_err(Error::Output)?;
        unblock(move || output.flush()).await.map_err(Error::Output)?;
        result
    }

    /// Writes the blob to `path`, which is replaced only on success.
    ///
    /// Until then the verified bytes collect in `PATH.part`. What is right in that
    /// file, in `path` itself or in the base is not fetched again. A device or FIFO
    /// is written to in order.
    pub async fn to_file(self, path: impl AsRef<Path>) -> Result<Downloaded, Error> {
        let path = path.as_ref();
        let (downloaded, staged) = self.to_staged(path).await?;
        unblock(|| staged.map_or(Ok(()), StagedFile::commit)).await.map_err(Error::at(path))?;
        Ok(downloaded)
    }

    /// All of `to_file` but the commit. There is none to make if `path` is right.
    pub(crate) async fn to_staged(
        &self,
        path: &Path,
    ) -> Result<(Downloaded, Option<StagedFile>), Error> {
        let existing = match open_regular(path).await {
            Some(file) if self.range.is_none() => Some(self.hash_local(file, path).await?),
            _ => None,
        };
        if let Some(existing) = &existing {
            if self.expected.is_met_by(existing).await? {
                return Ok((self.already_there(existing).await?, None));
            } else if self.keeps_existing {
                return Err(Error::Exists(path.to_owned()));
            }
        }
        let mut staged = self.stage(path).await?;
        let file = staged.file().try_clone().map_err(Error::at(path))?;
        let downloaded = if staged.is_special() || self.range.is_some() {
            self.clone().to_writer(file).await.map_err(|error| match error {
                Error::Output(source) => Error::at(path)(source),
                other => other,
            })?
        } else {
            self.fill(file, path, existing).await?
        };
        let (owned, member, keeps_existing) = (path.to_owned(), self.member, self.keeps_existing);
        unblock(move || {
            if keeps_existing && !staged.is_special() && differs(&owned, staged.file()) {
                return Err(Error::Exists(owned));
            }
            let executable =
                member.map_or(Ok(()), |member| set_executable(staged.file(), member.executable));
            executable.map_err(Error::at(&owned))?;
            Ok((downloaded, Some(staged)))
        })
        .await
    }

    async fn hash_local(&self, file: File, path: &Path) -> Result<Arc<Local>, Error> {
        self.remote.mirrors.tell(Event::Hashing(path));
        Local::hash(file, path).await
    }

    async fn already_there(&self, existing: &Local) -> Result<Downloaded, Error> {
        let (path, size) = (existing.path.clone(), existing.root.verified_len().get());
        if let Some(member) = self.member {
            let set =
                move || File::open(&path).and_then(|file| set_executable(&file, member.executable));
            unblock(set).await.map_err(Error::at(&existing.path))?;
        }
        self.tell_total(size);
        self.remote.mirrors.tell(Event::Reused(size));
        Ok(Downloaded { hash: existing.root.hash(), size, reused: size })
    }

    async fn stage(&self, path: &Path) -> Result<StagedFile, Error> {
        let resumable = self.range.is_none() && self.member.is_none_or(|member| member.resumable);
        let owned = path.to_owned();
        let stage =
            move || if resumable { StagedFile::resume(&owned) } else { StagedFile::create(&owned) };
        unblock(stage).await.map_err(Error::at(path))
    }

    async fn stream<W: Send + 'static>(&self, writer: &Writer<W>) -> Result<Downloaded, Error> {
        let Some(hash) = self.expected.provable() else {
            return self.stream_unproven(Fallback::to_every_mirror(), writer, 0).await;
        };
        let mut done = 0;
        let fallback = match self.stream_proved(hash, writer, &mut done).await {
            Ok(downloaded) => return Ok(downloaded),
            Err(error) => Fallback::after(error)?,
        };
        self.remote.mirrors.tell(Event::Discarded(done));
        self.stream_unproven(fallback, writer, done).await
    }

    /// Counts in `done` the bytes that it has written.
    async fn stream_proved<W: Send + 'static>(
        &self,
        hash: Hash,
        writer: &Writer<W>,
        done: &mut u64,
    ) -> Result<Downloaded, Error> {
        let blob = self.remote.blob(hash).await?;
        let range = self.resolve(blob.verified_len())?;
        self.tell_total(range.end - range.start);
        let mut parts = blob.bytes(range.clone());
        while let Some(bytes) = parts.try_next().await? {
            *done += bytes.len() as u64;
            self.remote.mirrors.tell(Event::Transferred(bytes.len() as u64));
            if !writer.write(0, bytes).await {
                break;
            }
        }
        Ok(Downloaded { hash, size: range.end - range.start, reused: 0 })
    }

    /// The bytes to output, of a blob of `len` bytes.
    pub(crate) fn resolve(&self, len: VerifiedLen) -> Result<Range<u64>, Error> {
        match self.range {
            None | Some(ByteRange::From(0)) => Ok(0..len.get()),
            Some(range) => range.resolve(len.get()).ok_or(Error::Range { len: len.get() }),
        }
    }

    pub(crate) fn tell_total(&self, size: u64) {
        if self.member.is_none() {
            self.remote.mirrors.tell(Event::Total(size));
        }
    }

    /// Makes `partial` the whole blob, from what is at hand and from the mirrors.
    async fn fill(
        &self,
        partial: File,
        path: &Path,
        existing: Option<Arc<Local>>,
    ) -> Result<Downloaded, Error> {
        let Some(hash) = self.expected.provable() else {
            return self.fill_unproven(Fallback::to_every_mirror(), partial, path).await;
        };
        let (file, mut done) = (partial.try_clone().map_err(Error::at(path))?, 0);
        let fallback = match self.fill_proved(hash, file, path, existing, &mut done).await {
            Ok(downloaded) => return Ok(downloaded),
            Err(error) => Fallback::after(error)?,
        };
        self.remote.mirrors.tell(Event::Discarded(done));
        self.fill_unproven(fallback, partial, path).await
    }

    /// Counts in `done` the bytes that are right in `partial`.
    async fn fill_proved(
        &self,
        hash: Hash,
        partial: File,
        path: &Path,
        existing: Option<Arc<Local>>,
        done: &mut u64,
    ) -> Result<Downloaded, Error> {
        let at = Error::at(path);
        let mut locals = Vec::new();
        let is_resumed = partial.size().map_err(&at)? > 0;
        if is_resumed {
            locals.push(self.hash_local(partial.try_clone().map_err(&at)?, path).await?);
        }
        locals.extend(existing);
        if let Some(base) = &self.base {
            locals.push(self.hash_local(File::open(base).map_err(Error::at(base))?, base).await?);
        }

        let mut driver = Driver::new(self.remote.mirrors.clone(), hash, None);
        let at_once = if locals.is_empty() { Ranges::all() } else { Ranges::new() };
        let len = driver.verify_len(&at_once).await?;
        let size = len.get();
        self.tell_total(size);
        let mut missing = Ranges::from(0..size);
        let last = if locals.is_empty() { None } else { last_piece(&mut driver, len).await? };
        for (index, local) in locals.into_iter().enumerate() {
            let Some(last) = last.as_ref().filter(|_| !missing.is_empty()) else { break };
            let same = local.matching(hash, last, &mut driver).await?;
            let mut useful: Ranges = same.iter().flat_map(|range| missing.within(range)).collect();
            if index > 0 || !is_resumed {
                let mut target = partial.try_clone().map_err(&at)?;
                useful = unblock(move || local.copy(&useful, &mut target)).await.map_err(&at)?;
            }
            useful.iter().for_each(|range| missing.remove(range));
            *done += useful.bytes();
            self.remote.mirrors.tell(Event::Reused(useful.bytes()));
        }
        let reused = *done;

        let writer = Writer::new(partial, |file, offset, bytes| file.write_all_at(offset, bytes));
        let result = self.fetch(&mut driver, &mut missing, last, &writer, hash).await;
        *done = size - missing.bytes();
        let partial = writer.finish().await.map_err(&at)?;
        result?;
        if is_resumed {
            unblock(move || partial.set_len(size)).await.map_err(&at)?;
        }
        Ok(Downloaded { hash, size, reused })
    }

    /// Fetches and writes `missing`, of which `piece` may be a part.
    async fn fetch(
        &self,
        driver: &mut Driver,
        missing: &mut Ranges,
        mut piece: Option<Piece>,
        writer: &Writer<File>,
        hash: Hash,
    ) -> Result<(), Error> {
        let mut wanted = missing.clone();
        piece.iter().for_each(|piece| wanted.remove(piece.range()));
        driver.fetch.want(&wanted, &[]);
        loop {
            if let Some(piece) = piece.take() {
                let bytes = piece
                    .verify(hash)
                    .map_err(|source| baostream_store::Error::Damaged { hash, source })?;
                let new = missing.within(piece.range()).map(|range| range.end - range.start).sum();
                missing.remove(piece.range());
                if !writer.write(piece.range().start, bytes).await {
                    return Ok(());
                }
                self.remote.mirrors.tell(Event::Transferred(new));
            }
            match driver.try_next().await? {
                Some(Output::Piece(next)) => piece = Some(next),
                Some(_) => {}
                None => return Ok(()),
            }
        }
    }
}

/// Opens `path` if it is a regular file that can be read.
async fn open_regular(path: &Path) -> Option<File> {
    let path = path.to_owned();
    unblock(move || path.is_file().then(|| File::open(path).ok()).flatten()).await
}

/// Fetches the final group. The empty blob has none to fetch.
async fn last_piece(driver: &mut Driver, len: VerifiedLen) -> Result<Option<Piece>, Error> {
    driver.fetch.want(&Ranges::from(len.get().saturating_sub(1)..len.get()), &[]);
    let mut last = None;
    while let Some(output) = driver.try_next().await? {
        if let Output::Piece(piece) = output {
            last = Some(piece).filter(|piece| piece.range().end == len.get()).or(last);
        }
    }
    Ok(last)
}

/// Whether there is a file at `path`, with other content than `file`.
fn differs(path: &Path, file: &File) -> bool {
    let hash = |file: &File| {
        baostream_encoding::Params::default().hash_file(file).ok().map(|root| root.hash())
    };
    path.exists() && File::open(path).ok().and_then(|existing| hash(&existing)) != hash(file)
}
