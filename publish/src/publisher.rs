//! Prepares files for a static host, which knows nothing of baostream.

use crate::site::{self, FolderSite, SiteStorage};
use crate::{Changes, Outboard, Outlet, Packer, Sent};
use baostream_blob::{Error, block_on};
use baostream_encoding::{GroupSize, Hash, Params, VerifiedLen};
use baostream_files::folder::CATALOGUE;
use baostream_files::folder::{real_path, refuse};
use baostream_files::{Filter, PinOptions, PinWriter, Pinned, Scan, Skipped};
use baostream_protocol::Directory;
use baostream_protocol::pin::Place;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Writes the outboards that make any static host a mirror: beside each file, in a pin beside each
/// folder, or with copies of the files in a [folder of their own](Publisher::out).
#[derive(Clone)]
pub struct Publisher {
    params: Params,
    pin: PinOptions,
    out: Option<PathBuf>,
    filter: Filter,
    packer: Option<Packer>,
    changes: Changes,
    progress: Arc<dyn Fn(u64, u64) + Send + Sync>,
}

/// What was published from a path.
#[derive(Debug)]
#[non_exhaustive]
pub struct Published {
    /// The hash of the file, or of the folder's directory.
    pub hash: Hash,
    /// The length of that blob.
    pub len: VerifiedLen,
    /// Where its outboard is, or the pin that has those of its files.
    pub outboard: PathBuf,
    /// The pin, if the path was a folder and no site was built.
    pub pin: Option<Pinned>,
    /// Where its pack is, if one was asked for.
    pub pack: Option<PathBuf>,
    /// The directory, if the path was a folder.
    pub directory: Option<Directory>,
    /// What the folder had that a directory cannot hold.
    pub skipped: Vec<Skipped>,
}

impl Publisher {
    /// One that writes `FILE.obao` beside each file, with groups of 16 KiB, and `FOLDER.pin` beside
    /// each folder.
    pub fn new() -> Self {
        let progress = Arc::new(|_, _| {});
        Self {
            params: Params::default(),
            pin: PinOptions::default(),
            out: None,
            filter: Filter::default().for_sharing(),
            packer: None,
            changes: Changes::Edits,
            progress,
        }
    }

    /// Builds a site in `folder` instead, with `blobs/HASH` and `blobs/HASH.obao` for
    /// each file and directory. Blobs that are there stay, and are repaired if damaged.
    pub fn out(self, folder: impl Into<PathBuf>) -> Self {
        Self { out: Some(folder.into()), ..self }
    }

    /// The outboards' group size.
    pub fn group(mut self, group: GroupSize) -> Self {
        self.pin.group = Some(group);
        Self { params: self.params.with_group(group), ..self }
    }

    /// Names in a folder's pin a place that will have its files, besides the folder beside the pin.
    pub fn place(mut self, place: Place) -> Self {
        self.pin.places.push(place);
        self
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
    /// edited, which is otherwise taken for [damage](baostream_blob::Refusal::Damaged), and
    /// `FOLDER.pin` even if files have changed or gone.
    pub fn accept_changes(mut self, accept: bool) -> Self {
        self.pin.accepts_changes = accept;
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
        self.check_site()?;
        if path.is_file() {
            Scan::check_file(path, &self.filter)?;
        }
        if !path.is_dir() {
            let is_beside = self.packer.is_some() && self.out.is_none();
            return if is_beside { Packer::check_target(&pack_of(path)) } else { Ok(()) };
        }
        let Some(out) = &self.out else {
            return match self.packer {
                Some(_) => Err(Error::NeedsMirror(path.to_owned())),
                None => PinWriter::path_beside(path).map(drop),
            };
        };
        let folder = path.canonicalize().map_err(Error::at(path))?;
        let blobs = real_path(&out.join(site::BLOBS)).map_err(Error::at(out))?;
        match blobs.strip_prefix(folder) {
            Ok(inside) if !self.filter.for_folder(path)?.excludes_folder(inside) => {
                Err(Error::MirrorInside(path.to_owned()))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a [folder for its site](Publisher::out) that is a store's.
    pub fn check_site(&self) -> Result<(), Error> {
        match &self.out {
            Some(out) if out.join(CATALOGUE).exists() => {
                Err(refuse(out, "this is a store, not a site; choose another folder"))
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
        match &self.out {
            Some(out) => Ok(Published::of(block_on(self.site_in(out).send(path))?, out)),
            None if path.is_dir() => self.pin(path),
            None => self.beside(path),
        }
    }

    /// An outlet with these options, for a site that is not in a folder.
    pub fn outlet_to(&self, site: Arc<dyn SiteStorage>) -> Outlet {
        let mut outlet =
            Outlet::for_site(site).filter(self.filter.clone()).pack(self.packer.clone());
        outlet.progress = self.progress.clone();
        outlet
    }

    /// The group size of its outboards.
    pub fn group_size(&self) -> GroupSize {
        self.params.group()
    }

    fn site_in(&self, out: &Path) -> Outlet {
        let mut outlet = self.outlet_to(Arc::new(FolderSite::new(out, self.params)));
        outlet.scratch = Some(out.join(site::BLOBS));
        outlet
    }

    /// Takes counts of bytes, of `total` in all.
    fn counter(&self, total: u64) -> impl Fn(u64) + Sync {
        let done = AtomicU64::new(0);
        move |count| (self.progress)(done.fetch_add(count, Ordering::Relaxed) + count, total)
    }

    fn pin(&self, folder: &Path) -> Result<Published, Error> {
        let scan = Scan::filtered(folder, &self.filter)?;
        let progress = self.counter(scan.size());
        let (pin, directory) = PinWriter::for_folder(folder, &scan, self.pin.clone(), &progress)?;
        Ok(Published {
            hash: pin.hash,
            len: VerifiedLen::from_record(directory.to_bytes().len() as u64),
            outboard: pin.path.clone(),
            pin: Some(pin),
            pack: None,
            directory: Some(directory),
            skipped: scan.skipped,
        })
    }

    fn beside(&self, path: &Path) -> Result<Published, Error> {
        let progress = self.counter(path.metadata().map_err(Error::at(path))?.len());
        let outboard = outboard_of(path);
        let changes = self.changes.clone();
        let root = Outboard { params: self.params, file: path, path: &outboard, changes }
            .write(&progress)?;
        let pack = pack_of(path);
        Packer::remove_stale(&pack, root.hash()).map_err(Error::at(&pack))?;
        if let Some(packer) = &self.packer {
            packer.clone().filter(self.filter.clone()).write_checked(
                path,
                Some(root.hash()),
                &pack,
            )?;
        }
        Ok(Published {
            hash: root.hash(),
            len: root.verified_len(),
            outboard,
            pin: None,
            pack: self.packer.is_some().then_some(pack),
            directory: None,
            skipped: Vec::new(),
        })
    }
}

/// Its [site](Publisher::out), for a [`FeedWriter`](crate::FeedWriter).
impl From<Publisher> for Outlet {
    fn from(publisher: Publisher) -> Self {
        match &publisher.out {
            Some(out) => publisher.site_in(out),
            None => Outlet::new(Arc::new(site::NoSite)),
        }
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
    /// What an outlet has sent to the site at `top`.
    pub fn of(sent: Sent, top: &Path) -> Self {
        let Sent { added, pack_size, .. } = sent;
        let data = top.join(site::BLOBS).join(added.hash.to_string());
        Self {
            hash: added.hash,
            len: added.len,
            outboard: outboard_of(&data),
            pin: None,
            pack: pack_size.map(|_| pack_of(&data)),
            directory: added.directory,
            skipped: added.skipped,
        }
    }
}

pub(crate) fn outboard_of(path: &Path) -> PathBuf {
    path.with_added_extension("obao")
}

pub(crate) fn pack_of(path: &Path) -> PathBuf {
    path.with_added_extension("pack")
}
