//! A download's options, and its outputs: a writer or a file.

pub(crate) mod compare;
mod devices;
pub(crate) mod expected;
pub(crate) mod output;
mod partial;
pub(crate) mod pipeline;
pub(crate) mod sink;
mod spread;
mod trail;
mod turns;
mod unproven;

use crate::cache::Finished;
use crate::download::compare::Local;
use crate::download::expected::Expected;
use crate::download::pipeline::Pipeline;
use crate::download::sink::Sink;
use crate::{ByteRange, Checksum, Error, Event, ListedFile, Outline, Remote, Written};
use baostream_blob::unblock;
use baostream_encoding::{Hash, Params, ReadAt};
use baostream_files::filesystem::has_holes;
use baostream_files::{StagedFile, make_durable};
use baostream_protocol::Directory;
use baostream_protocol::fetch::Pace;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A download that has not started.
#[derive(Debug, Clone)]
#[must_use]
pub struct Download {
    pub(crate) remote: Remote,
    pub(crate) expected: Expected,
    pub(crate) outline: Option<Outline>,
    pub(crate) range: Option<ByteRange>,
    pub(crate) max_size: Option<u64>,
    pub(crate) base: Option<PathBuf>,
    pub(crate) keeps_existing: bool,
    /// What it may replace all the same.
    pub(crate) written: Option<Written>,
    refuses_directory: bool,
    /// Set for the members of a directory.
    pub(crate) member: Option<MemberOptions>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct MemberOptions {
    /// As it is claimed, if it is.
    pub size: Option<u64>,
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

    /// Prepares to download a file by its BLAKE3 hash, by another checksum, or by both. With only
    /// a checksum, all of it is verified before any is released.
    pub fn download_by(
        &self,
        hash: Option<Hash>,
        checksum: Option<Checksum>,
    ) -> Result<Download, Error> {
        if hash.is_none() && checksum.is_none() {
            return Err(Error::NoHash);
        }
        Ok(self.prepare(Expected { hash, checksum }))
    }

    /// Prepares to download a file of a list, from these mirrors and then from its own.
    pub fn download_listed(&self, file: &ListedFile) -> Result<Download, Error> {
        let remote = Self::new(self.mirrors.with_more(file.urls()));
        if remote.mirrors.urls.is_empty() {
            return Err(Error::Options(format!("the list has no HTTP URL for {:?}", file.path())));
        }
        let mut download = remote.prepare(Expected { hash: None, checksum: None });
        download.expect(file);
        Ok(download)
    }

    fn prepare(&self, expected: Expected) -> Download {
        let mut remote = self.clone();
        if let Some(hash) = expected.hash {
            remote.mirrors = remote.mirrors.for_blob(hash, None);
        }
        Download {
            remote,
            expected,
            outline: None,
            range: None,
            max_size: None,
            base: None,
            keeps_existing: false,
            written: None,
            refuses_directory: false,
            member: None,
        }
    }
}

impl Download {
    /// Downloads only these bytes.
    pub fn range(self, range: ByteRange) -> Self {
        Self { range: Some(range), ..self }
    }

    /// Fails with [`Error::TooLarge`] rather than write more than so many bytes, and takes
    /// no more than that from a mirror without a proof.
    pub fn max_size(self, bytes: u64) -> Self {
        Self { max_size: Some(bytes), ..self }
    }

    /// Requires this checksum too. Parts are still verified against the hash as they arrive, and a
    /// writer gets them at once; a wrong checksum is an [`Error::OtherChecksum`] at the end. For a
    /// range, the whole file is fetched first.
    pub fn checksum(mut self, checksum: Checksum) -> Self {
        self.expected.checksum = Some(checksum);
        self
    }

    /// Tells a download without a proof what size and pieces to expect, so that it finds a wrong
    /// mirror early.
    pub fn outline(self, outline: Outline) -> Self {
        Self { outline: Some(outline), ..self }
    }

    /// Copies from this file or block device the groups that are the same there, such as in an older
    /// version, and lets a pack's frames build on it. A writer or a range gets only the latter.
    /// For a directory it is a folder.
    pub fn base(self, path: impl Into<PathBuf>) -> Self {
        Self { base: Some(path.into()), ..self }
    }

    /// Fails with [`Error::Exists`] rather than replace a file with other content.
    pub fn keep_existing(self) -> Self {
        Self { keeps_existing: true, ..self }
    }

    /// As [`Download::keep_existing`], but replaces what an earlier download with the same
    /// `written` has left.
    pub fn keep_existing_except(self, written: &Written) -> Self {
        Self { keeps_existing: true, written: Some(written.clone()), ..self }
    }

    /// Makes [`Download::to_file`] fail with [`Error::IsDirectory`] rather than save a directory's
    /// listing as a file. [`Remote::download_folder`] then fetches its files. This costs a file no
    /// request. A range, a checksum or a device still takes the listing's bytes.
    pub fn refuse_directory(self) -> Self {
        Self { refuses_directory: true, ..self }
    }

    /// Writes the verified bytes to `output`, in order and in bounded memory. The
    /// writes happen on a thread where they may block.
    pub async fn to_writer(self, output: impl Write + Send + 'static) -> Result<Downloaded, Error> {
        Pipeline::new(&self, Sink::stream(output, None)).run(None).await
    }

    /// Writes the blob to `path`, which is replaced only on success.
    ///
    /// Until then the verified bytes collect in `PATH.baostream.part`. What is right in that
    /// file, in `PATH.part`, in `path` itself or in the base is not fetched again. The result is
    /// no more readable than the file that it replaces, or than the base. A FIFO is written to in
    /// order. A block device is written in place, with only verified bytes and only where it differs;
    /// one that is too small or is mounted is refused first.
    pub async fn to_file(self, path: impl AsRef<Path>) -> Result<Downloaded, Error> {
        let path = path.as_ref();
        let mirrors = &self.remote.mirrors;
        // Nobody must wait for whoever reads a FIFO.
        let is_whole_file = self.range.is_none() && (path.is_file() || !path.exists());
        let _turn = match is_whole_file {
            true => mirrors.take_turn(self.expected.digest().as_bytes()).await,
            false => None,
        };
        let (downloaded, staged) = self.to_staged(path).await?;
        let owned = path.to_owned();
        let commit = move || match staged {
            Some(staged) => staged.commit(),
            // Whatever put it there may not have waited for the disk.
            None => make_durable(&[&owned], &[&owned.with_file_name(".")]),
        };
        unblock(commit).await.map_err(Error::at(path))?;
        if is_whole_file {
            let checksum = self.expected.checksum.clone();
            let file = Finished { path: path.to_owned(), hash: Some(downloaded.hash), checksum };
            mirrors.fill_cache(vec![file]).await;
        }
        Ok(downloaded)
    }

    /// All of `to_file` but the commit. There is none to make if `path` is right.
    async fn to_staged(&self, path: &Path) -> Result<(Downloaded, Option<StagedFile>), Error> {
        self.refuse_directory_early(path).await?;
        let existing = match open_regular(path).await {
            Some(file) if self.range.is_none() => Some(self.hash_local(file, path).await?),
            _ => None,
        };
        if let Some(existing) = &existing {
            let present = existing.root.hash();
            if self.expected.is_met_by(existing).await? {
                if self.wants_file() && is_listing(&existing.file) {
                    return Err(Error::IsDirectory);
                }
                self.check_replaceable(path, Some(present), present)?;
                return Ok((self.already_there(existing), None));
            }
            match self.expected.hash {
                Some(hash) => self.check_replaceable(path, Some(present), hash)?,
                None if self.keeps_existing => return Err(Error::Exists(path.to_owned())),
                None => {}
            }
        }
        let mut staged = self.stage(path).await?;
        let pace = if self.range.is_some() { Pace::InOrder } else { Pace::AnyOrder };
        let mut sink = Sink::staged(&mut staged, path, pace)?;
        let older = [Some(path), self.base.as_deref()].into_iter().flatten();
        sink.keeps_holes = older.flat_map(Path::metadata).any(|it| has_holes(&it));
        let downloaded = Pipeline::new(self, sink).run(existing).await?;
        let download = self.clone();
        let path = path.to_owned();
        unblock(move || {
            if !staged.is_special() {
                download.check_staged(&path, staged.file(), downloaded.hash)?;
            }
            Ok((downloaded, Some(staged)))
        })
        .await
    }

    /// Goes by what a list says of the file.
    pub(crate) fn expect(&mut self, file: &ListedFile) {
        self.expected = Expected { hash: file.hash(), checksum: file.checksum().cloned() };
        self.outline = file.outline().cloned();
    }

    fn wants_file(&self) -> bool {
        self.refuses_directory && self.range.is_none() && self.expected.checksum.is_none()
    }

    /// A folder at `path` or as the base would stop the download before it has seen the blob.
    async fn refuse_directory_early(&self, path: &Path) -> Result<(), Error> {
        let has_folder = path.is_dir() || self.base.as_deref().is_some_and(Path::is_dir);
        if let Some(hash) = self.expected.hash
            && self.wants_file()
            && has_folder
            && self.remote.blob(hash).await?.is_directory().await?
        {
            return Err(Error::IsDirectory);
        }
        Ok(())
    }

    /// Whether the whole `file`, from the blob `hash`, may take the name `path`. This blocks.
    fn check_staged(&self, path: &Path, file: &File, hash: Hash) -> Result<(), Error> {
        if self.wants_file() && is_listing(file) {
            self.remote.mirrors.tell(Event::Discarded(file.size().map_err(Error::at(path))?));
            // An empty partial file is not kept.
            file.set_len(0).map_err(Error::at(path))?;
            return Err(Error::IsDirectory);
        }
        if !self.keeps_existing {
            return Ok(());
        }
        // A file may have come meanwhile.
        if !path.exists() {
            return self.check_replaceable(path, None, hash);
        }
        let hash_of = |file: &File| Params::default().hash_file(file).map(|root| root.hash());
        let new = hash_of(file).map_err(Error::at(path))?;
        match File::open(path).and_then(|present| hash_of(&present)) {
            Ok(present) => self.check_replaceable(path, Some(present), new),
            Err(_) => Err(Error::Exists(path.to_owned())),
        }
    }

    fn check_replaceable(
        &self,
        path: &Path,
        present: Option<Hash>,
        new: Hash,
    ) -> Result<(), Error> {
        if self.keeps_existing
            && !self.written.clone().unwrap_or_default().claim(path, present, new)
        {
            return Err(Error::Exists(path.to_owned()));
        }
        Ok(())
    }

    pub(crate) async fn hash_local(&self, file: File, path: &Path) -> Result<Arc<Local>, Error> {
        self.remote.mirrors.tell(Event::Hashing(path));
        Local::hash(file, path).await
    }

    fn already_there(&self, existing: &Local) -> Downloaded {
        let size = existing.root.verified_len().get();
        self.tell_total(size);
        self.remote.mirrors.tell(Event::Reused(size));
        Downloaded { hash: existing.root.hash(), size, reused: size }
    }

    async fn stage(&self, path: &Path) -> Result<StagedFile, Error> {
        let resumable = self.range.is_none();
        let owned = path.to_owned();
        let base = self.base.clone();
        let stage = move || {
            let sources = Vec::from_iter(base.as_deref());
            if resumable {
                StagedFile::resume_derived(&owned, &sources)
            } else {
                StagedFile::create_derived(&owned, &sources)
            }
        };
        unblock(stage).await.map_err(Error::at(path))
    }

    pub(crate) fn check_size(&self, size: u64) -> Result<(), Error> {
        Error::check_size(size, self.max_size)
    }

    pub(crate) fn tell_total(&self, size: u64) {
        if self.member.is_none() {
            self.remote.mirrors.tell(Event::Total(size));
        }
    }
}

/// Opens `path` if it is a regular file that can be read.
async fn open_regular(path: &Path) -> Option<File> {
    let path = path.to_owned();
    unblock(move || path.is_file().then(|| File::open(path).ok()).flatten()).await
}

fn is_listing(file: &File) -> bool {
    let mut header = [0; Directory::HEADER.len()];
    file.read_exact_at(0, &mut header).is_ok() && Directory::is_header(&header)
}
