//! Writes packs: compressed frames of a file or a folder, plain and against old versions.

mod anchors;
mod compress;
mod content;
mod prefix;
mod runs;
mod spans;
mod spool;
mod stored;

use baostream_blob::{Error, Pack, Source, unblock};
use baostream_encoding::Hash;
use baostream_files::filesystem::folder_of;
use baostream_files::folder::refuse;
use baostream_files::local::in_place::{Stamp, changed, open_regular};
use baostream_files::local::packs::pack_in_file;
use baostream_files::{Filter, StagedFile};
use baostream_protocol::Trace;
use baostream_protocol::pack::{HEADER_LEN, Index, PackError};
use content::Input;
use runs::Runs;
use spool::Spool;
use std::io::{self, Read, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, fs};
use stored::Stored;

/// Writes the pack of a file or a folder, from which a download takes compressed bytes, and an
/// update only what has changed. The same inputs give the same pack.
///
/// ```
/// # let scratch = tempfile::tempdir().unwrap();
/// # let (old, new) = (scratch.path().join("app-1.tar"), scratch.path().join("app-2.tar"));
/// # std::fs::write(&old, "one ".repeat(9999)).unwrap();
/// # std::fs::write(&new, "one ".repeat(9999) + "two").unwrap();
/// let mut pack = Vec::new();
/// let packed = baostream_publish::Packer::new().from(old).write(new, &mut pack)?;
/// assert_eq!(packed.size, pack.len() as u64);
/// # Ok::<(), baostream_blob::Error>(())
/// ```
#[derive(Clone)]
pub struct Packer {
    olds: Vec<PathBuf>,
    /// Old versions that are yet to be fetched: by their hashes, and so many of a feed's releases.
    old_hashes: Vec<Hash>,
    pub(crate) last_releases: usize,
    stored: Vec<Arc<Stored>>,
    level: u8,
    has_plain_frames: bool,
    filter: Filter,
    trace: Option<Arc<Trace>>,
    progress: Arc<dyn Fn(u64, u64) + Send + Sync>,
}

/// A pack that has been written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packed {
    /// The hash of the file, or of the folder's directory.
    pub hash: Hash,
    /// The pack's own bytes.
    pub size: u64,
}

impl Packer {
    /// The levels of compression, which are zstd's.
    pub const LEVELS: RangeInclusive<u8> = 1..=19;

    /// One that compresses at level 9, and knows no old version.
    pub fn new() -> Self {
        let progress = Arc::new(|_, _| {});
        Self {
            olds: Vec::new(),
            old_hashes: Vec::new(),
            last_releases: 0,
            stored: Vec::new(),
            level: 9,
            has_plain_frames: true,
            filter: Filter::default(),
            trace: None,
            progress,
        }
    }

    /// Adds frames for those who have `old`, which is a file or a folder.
    pub fn from(mut self, old: impl Into<PathBuf>) -> Self {
        self.olds.push(old.into());
        self
    }

    /// Adds frames for those who have the file or folder with this hash. It is read from the site or
    /// the server that the pack is sent to, into a temporary file.
    pub fn from_hash(mut self, old: Hash) -> Self {
        self.old_hashes.push(old);
        self
    }

    /// As [`Packer::from_hash`] for each of the last `count` releases of the feed that a
    /// [`FeedWriter`](crate::FeedWriter) publishes, as far as there are any.
    pub fn from_last(self, count: usize) -> Self {
        Self { last_releases: self.last_releases.max(count), ..self }
    }

    /// Whether an old version has yet to be fetched.
    pub(crate) fn needs_contents(&self) -> bool {
        !self.old_hashes.is_empty()
    }

    /// Forgets the old versions, named by hash, that `source` does not have, and calls `tell` for each.
    pub(crate) async fn without_lost_olds(
        mut self,
        source: &dyn Source,
        tell: impl Fn(Hash),
    ) -> Result<Self, Error> {
        for hash in std::mem::take(&mut self.old_hashes) {
            match source.open(hash).await {
                Ok(_) => self.old_hashes.push(hash),
                Err(Error::NotFound(_)) => tell(hash),
                Err(error) => return Err(error),
            }
        }
        Ok(self)
    }

    /// Fetches the old versions that are named by hash, into `scratch`.
    pub async fn fetch_olds(
        mut self,
        source: Arc<dyn Source>,
        scratch: &Path,
    ) -> Result<Self, Error> {
        for hash in std::mem::take(&mut self.old_hashes) {
            match Stored::fetch(source.clone(), hash, scratch).await {
                Ok(stored) => self.stored.push(stored.into()),
                Err(Error::NotFound(_)) => {
                    return Err(Error::Options(format!(
                        "the old version {hash} is missing or incomplete at the site or server \
                         that you publish to; check the hash, or give the old files"
                    )));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(self)
    }

    /// One of [`Packer::LEVELS`].
    pub fn level(self, level: u8) -> Self {
        Self { level, ..self }
    }

    /// Leaves out the frames for those who have no old version, and who then get the raw bytes. The
    /// pack is about as small as the change. With no old version, this changes nothing.
    pub fn updates_only(self) -> Self {
        Self { has_plain_frames: false, ..self }
    }

    /// Notes in a folder's pack what `trace` has read, and puts the small files among that first. A
    /// mount then fetches it all ahead.
    pub fn trace(self, trace: Trace) -> Self {
        Self { trace: Some(Arc::new(trace)), ..self }
    }

    /// What to take of a folder, old or new.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Calls `progress`, from any thread, with a path's bytes done and its bytes in all.
    pub fn progress(self, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(progress), ..self }
    }

    /// Refuses a level that is out of range, or an old version that is no file or folder.
    pub fn check(&self) -> Result<(), Error> {
        if cfg!(not(feature = "zstd")) {
            return Err(Error::Unsupported("packs need the feature `zstd`"));
        } else if !Self::LEVELS.contains(&self.level) {
            return Err(Error::Unsupported("a pack's level is from 1 to 19"));
        }
        let mut files = self.olds.iter().filter(|old| !old.is_dir());
        files.try_for_each(|old| open_regular(old).map(drop).map_err(Error::at(old)))
    }

    /// Writes the pack of the file or folder at `path` to `output`. This blocks. The index comes
    /// first, so until that is known the frames wait in the system's temporary folder.
    pub fn write(&self, path: impl AsRef<Path>, mut output: impl Write) -> Result<Packed, Error> {
        let input = Input::find(path.as_ref(), &self.filter)?;
        self.spool(&input, &std::env::temp_dir())?
            .write(&mut output)
            .map_err(Error::at("the pack".as_ref()))
    }

    /// As [`Packer::write`] to the file `target`, beside which the frames wait. It is durable
    /// when this returns. A file that is there is replaced only if it is a pack. It is no
    /// more readable than what it is made from.
    pub fn write_file(
        &self,
        path: impl AsRef<Path>,
        target: impl AsRef<Path>,
    ) -> Result<Packed, Error> {
        self.write_checked(path.as_ref(), None, target.as_ref())
    }

    /// As [`Packer::write_file`], if `path` still has the hash that is `expected`.
    pub(crate) fn write_checked(
        &self,
        path: &Path,
        expected: Option<Hash>,
        target: &Path,
    ) -> Result<Packed, Error> {
        Self::check_target(target)?;
        let input = Input::find(path, &self.filter)?;
        let spool = self.spool(&input, folder_of(target))?;
        if expected.is_some_and(|hash| hash != spool.hash) {
            return Err(Error::at(path)(changed()));
        }
        let write = |mut file: StagedFile| {
            let packed = spool.write(file.file())?;
            file.commit().map(|()| packed)
        };
        let file = StagedFile::create_derived(target, &input.paths());
        file.and_then(write).map_err(Error::at(target))
    }

    /// Makes the pack of `path`, which must still have `hash`, in a nameless file in `scratch`.
    pub async fn make(self, path: &Path, hash: Hash, scratch: &Path) -> Result<Pack, Error> {
        let path = path.to_owned();
        let scratch = scratch.to_owned();
        unblock(move || {
            let spool = self.spool(&Input::find(&path, &self.filter)?, &scratch)?;
            if spool.hash != hash {
                return Err(Error::at(&path)(changed()));
            }
            let write = || {
                let mut file = tempfile::tempfile_in(&scratch)?;
                spool.write(&mut file)?;
                Ok((Stamp::of(&file)?, file))
            };
            let (stamp, file) = write().map_err(Error::at(&scratch))?;
            Ok(pack_in_file(file.into(), stamp, scratch))
        })
        .await
    }

    /// Refuses to write over a file of another kind, of which many are named `.pack`.
    pub(crate) fn check_target(target: &Path) -> Result<(), Error> {
        let has_content = target.metadata().is_ok_and(|found| found.len() > 0);
        match has_content && !Self::is_pack(target) {
            true => Err(refuse(target, "this is in the way, and is not a pack; move it first")),
            false => Ok(()),
        }
    }

    /// Whether the file at `path` starts as a pack does.
    pub fn is_pack(path: &Path) -> bool {
        start_of(path, HEADER_LEN as u64)
            .is_ok_and(|start| Index::len_in(&start) != Err(PackError::NotAPack))
    }

    /// Removes the file at `path` if it is a pack, but no sound one of `hash`.
    pub(crate) fn remove_stale(path: &Path, hash: Hash) -> io::Result<()> {
        if !Self::is_pack(path) {
            return Ok(());
        }
        let len = Index::len_in(&start_of(path, HEADER_LEN as u64)?).unwrap_or(0);
        match Index::parse(&start_of(path, len)?, hash) {
            Ok(_) => Ok(()),
            Err(_) => fs::remove_file(path),
        }
    }

    /// Makes all frames, in a temporary file in `folder`.
    fn spool(&self, new: &Input, folder: &Path) -> Result<Spool, Error> {
        self.check()?;
        if self.last_releases > 0 {
            return Err(Error::Options(
                "only a feed has last releases to make updates from; name the feed".into(),
            ));
        }
        if self.needs_contents() {
            let why = "an old version can be given by its hash only when you publish to a site or a server; give the old files";
            return Err(Error::Options(why.into()));
        }
        let old_filter = self.filter.for_comparing();
        let olds = self.olds.iter().map(|old| Input::find(old, &old_filter));
        let olds = olds.collect::<Result<Vec<_>, _>>()?;
        let old_sizes =
            olds.iter().map(|old| old.size).chain(self.stored.iter().map(|old| old.size));
        let work = |old_size: u64| 2 * old_size + Runs::WEIGHT * new.size;
        let total = (1 + Runs::WEIGHT) * new.size + old_sizes.map(work).sum::<u64>();
        let done = AtomicU64::new(0);
        let progress = |count: u64| {
            let done = total.min(done.fetch_add(count, Ordering::Relaxed) + count);
            let share = u128::from(done) * u128::from(new.size) / u128::from(total.max(1));
            (self.progress)(share as u64, new.size);
        };
        let version = new.read(&progress)?;
        let spool = Spool::new(&version, folder)?;
        let runs = Runs { new: &version, level: self.level, spool: &spool, progress: &progress };
        if let Some(trace) = &self.trace {
            runs.traced(trace)?;
        }
        let has_olds = !olds.is_empty() || !self.stored.is_empty();
        let plain = if self.has_plain_frames || !has_olds { Some(runs.plain()?) } else { None };
        let mut seen = vec![version.hash];
        let stored = self.stored.iter().map(|old| Ok(old.version()));
        for old in olds.iter().map(|old| old.read(&progress)).chain(stored) {
            let old = old?;
            if !seen.contains(&old.hash) {
                seen.push(old.hash);
                runs.against(old, plain.as_ref())?;
            }
        }
        progress(total);
        Ok(spool)
    }
}

impl Default for Packer {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Packer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Packer");
        fields.field("from", &self.olds).field("level", &self.level).finish_non_exhaustive()
    }
}

/// The first `len` bytes of a file, or all of a shorter one.
fn start_of(path: &Path, len: u64) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    open_regular(path)?.0.take(len).read_to_end(&mut start).map(|_| start)
}

fn len(range: &std::ops::Range<u64>) -> u64 {
    range.end - range.start
}
