//! Prepares files for a static host, which knows nothing of baostream.

mod mirror;
mod outboard;

pub use outboard::{Changes, Outboard};

use crate::folder::secrets::CATALOGUE;
use crate::folder::{real_path, refuse};
use crate::packer::Place;
use crate::{Error, Filter, Packer, Scan, Skipped};
use baostream_encoding::{GroupSize, Hash, Params, Root, VerifiedLen};
use baostream_protocol::Directory;
use mirror::Mirror;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Writes the outboards that make any static host a mirror: beside each file, or with
/// copies of the files in a [folder of their own](Publisher::out).
///
/// ```
/// # let scratch = tempfile::tempdir().unwrap();
/// # let (photos, site) = (scratch.path().join("photos"), scratch.path().join("site"));
/// # std::fs::create_dir(&photos).unwrap();
/// let published = baostream_store::Publisher::new().out(&site).publish(photos)?;
/// assert!(site.join(format!("blobs/{}", published.hash)).exists());
/// # Ok::<(), baostream_store::Error>(())
/// ```
#[derive(Clone)]
pub struct Publisher {
    pub(crate) params: Params,
    pub(crate) out: Option<PathBuf>,
    pub(crate) filter: Filter,
    pub(crate) packer: Option<Packer>,
    changes: Changes,
    pub(crate) progress: Arc<dyn Fn(u64, u64) + Send + Sync>,
}

/// What was published from a path.
#[derive(Debug)]
#[non_exhaustive]
pub struct Published {
    /// The hash of the file, or of the folder's directory.
    pub hash: Hash,
    /// The length of that blob.
    pub len: VerifiedLen,
    /// Where its outboard is.
    pub outboard: PathBuf,
    /// Where its pack is, if one was asked for.
    pub pack: Option<PathBuf>,
    /// The directory, if the path was a folder.
    pub directory: Option<Directory>,
    /// What the folder had that a directory cannot hold.
    pub skipped: Vec<Skipped>,
}

impl Publisher {
    /// One that writes `FILE.obao` beside each file, with groups of 16 KiB.
    pub fn new() -> Self {
        let progress = Arc::new(|_, _| {});
        Self {
            params: Params::default(),
            out: None,
            filter: Filter::default().for_sharing(),
            packer: None,
            changes: Changes::Edits,
            progress,
        }
    }

    /// Builds a mirror in `folder` instead, with `blobs/HASH` and `blobs/HASH.obao` for
    /// each file and directory. Blobs that are there stay, and are repaired if damaged.
    pub fn out(self, folder: impl Into<PathBuf>) -> Self {
        Self { out: Some(folder.into()), ..self }
    }

    /// The outboards' group size.
    pub fn group(self, group: GroupSize) -> Self {
        Self { params: self.params.with_group(group), ..self }
    }

    /// Which of a folder's files to take.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter: filter.for_sharing(), ..self }
    }

    /// Also writes a pack, as `FILE.pack` or `blobs/HASH.pack`. The packer takes this
    /// publisher's filter, and reports its own progress.
    pub fn pack(self, packer: Packer) -> Self {
        Self { packer: Some(packer), ..self }
    }

    /// Whether to replace `FILE.obao` even if the file differs from it without having been
    /// edited, which is otherwise taken for [damage](crate::Refusal::Damaged).
    pub fn accept_changes(self, accept: bool) -> Self {
        Self { changes: if accept { Changes::Any } else { Changes::Edits }, ..self }
    }

    /// Calls `progress`, from any thread, with a path's bytes done and its bytes in all.
    pub fn progress(self, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(progress), ..self }
    }

    /// Refuses what [`Publisher::publish`] would refuse as [`Error::NeedsMirror`] or
    /// [`Error::MirrorInside`], for its packer, or as a secret file, without writing anything.
    pub fn check(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        if let Some(packer) = &self.packer {
            packer.check()?;
        }
        if let Some(out) = self.out.as_ref().filter(|out| out.join(CATALOGUE).exists()) {
            return Err(refuse(out, "this is a store, not a site; choose another folder"));
        }
        if path.is_file() {
            Scan::check_file(path, &self.filter)?;
        }
        if !path.is_dir() {
            let is_beside = self.packer.is_some() && self.out.is_none();
            return if is_beside { Packer::check_target(&pack_of(path)) } else { Ok(()) };
        }
        let out = self.out.as_ref().ok_or_else(|| Error::NeedsMirror(path.to_owned()))?;
        let folder = path.canonicalize().map_err(Error::at(path))?;
        let blobs = real_path(&out.join(mirror::BLOBS)).map_err(Error::at(out))?;
        match blobs.strip_prefix(folder) {
            Ok(inside) if !self.filter.for_folder(path)?.excludes_folder(inside) => {
                Err(Error::MirrorInside(path.to_owned()))
            }
            _ => Ok(()),
        }
    }

    /// Publishes a file, or a folder and all in it. This blocks. What it has written is
    /// durable when it returns, and a directory never names a blob that is missing.
    /// A `FILE.pack` that was made for other content is removed.
    pub fn publish(&self, path: impl AsRef<Path>) -> Result<Published, Error> {
        let path = path.as_ref();
        self.check(path)?;
        let scan = path.is_dir().then(|| Scan::filtered(path, &self.filter)).transpose()?;
        let total = match &scan {
            Some(scan) => scan.size(),
            None => path.metadata().map_err(Error::at(path))?.len(),
        };
        let done = AtomicU64::new(0);
        let progress =
            |count| (self.progress)(done.fetch_add(count, Ordering::Relaxed) + count, total);
        let Some(out) = &self.out else {
            let (root, pack) = (self.beside(path, &progress)?, pack_of(path));
            Packer::remove_stale(&pack, root.hash()).map_err(Error::at(&pack))?;
            return self.finish(path, &root, path);
        };
        let mirror = Mirror::open(out, self.params, &progress)?;
        let (root, directory, skipped) = match scan {
            Some(scan) => {
                let (root, directory) = mirror.add_folder(&scan)?;
                (root, Some(directory), scan.skipped)
            }
            None => (mirror.add_file(path)?, None, Vec::new()),
        };
        Ok(Published { directory, skipped, ..self.finish(path, &root, &mirror.path(root.hash()))? })
    }

    /// Adds the pack of `path`, whose blob is at `data`.
    fn finish(&self, path: &Path, root: &Root, data: &Path) -> Result<Published, Error> {
        let mut published = Published::new(root, data);
        if let Some(packer) = &self.packer {
            let (packer, pack) = (packer.clone().filter(self.filter.clone()), pack_of(data));
            let place = if self.out.is_some() { Place::Site } else { Place::Anywhere };
            packer.write_checked(path, Some(root.hash()), published.pack.insert(pack), place)?;
        }
        Ok(published)
    }

    fn beside(&self, path: &Path, progress: &(dyn Fn(u64) + Sync)) -> Result<Root, Error> {
        let changes = self.changes.clone();
        Outboard { params: self.params, file: path, path: &outboard_of(path), changes }
            .write(progress)
    }
}

impl Default for Publisher {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Publisher");
        fields.field("out", &self.out).field("filter", &self.filter).finish_non_exhaustive()
    }
}

impl Published {
    fn new(root: &Root, data: &Path) -> Self {
        let (hash, len, outboard) = (root.hash(), root.verified_len(), outboard_of(data));
        Self { hash, len, outboard, pack: None, directory: None, skipped: Vec::new() }
    }
}

fn outboard_of(path: &Path) -> PathBuf {
    path.with_added_extension("obao")
}

fn pack_of(path: &Path) -> PathBuf {
    path.with_added_extension("pack")
}
