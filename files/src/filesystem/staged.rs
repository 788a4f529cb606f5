//! The one way to write a file safely: under another name until it is whole.

use crate::filesystem::access::Access;
use crate::filesystem::device::{self, is_block_device};
use crate::filesystem::marker::Marker;
use crate::filesystem::partial::{self, Partial};
use crate::filesystem::scope::{Opening, Scope};
use crate::filesystem::temporary::Temporary;
use crate::filesystem::{self, folder_of};
use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// A file that takes its name only at [`StagedFile::commit`]. Until then, whatever
/// has that name stays as it is.
///
/// A symlink is followed, and its target replaced. A device or FIFO cannot be
/// replaced, so it is written to directly. A file that is replaced passes on its mode, ACL,
/// group and owner, as far as the file system and the user's rights allow. At no moment can
/// anybody read the new file who could not read the old.
#[derive(Debug)]
pub struct StagedFile {
    file: File,
    target: PathBuf,
    stage: Stage,
    /// A marker of its own, if it is written alone and not as one of a folder's files.
    marker: Marker,
    replaced: Replaced,
    /// What it was given in place of the usual for a new file.
    access: Option<Access>,
}

#[derive(Debug)]
enum Stage {
    /// Removed on drop.
    Temporary(Temporary),
    /// Kept on drop, unless it is empty.
    Partial(Partial),
    /// A special file, or one that has been committed.
    InPlace,
}

/// What had the target's name at the start.
#[derive(Debug)]
enum Replaced {
    File(Access),
    Nothing,
    /// Nothing, says the caller, who will see to it that no file comes meanwhile.
    Unwatched,
}

impl Stage {
    fn temporary(target: &Path, marker: &Marker, is_private: bool) -> io::Result<(File, Self)> {
        let create = |path: &Path| marker.scope.open(path, Opening::New { is_private });
        let (file, path) =
            Temporary::make_within(&marker.scope, folder_of(target), marker.prefix(), create)?;
        Ok((file, Self::Temporary(path)))
    }
}

impl StagedFile {
    /// What the name of a file from [`StagedFile::resume`] ends with.
    pub const PARTIAL_ENDING: &str = partial::ENDING;

    /// Starts an empty file for `target`. Dropping it leaves nothing behind.
    pub fn create(target: &Path) -> io::Result<Self> {
        Self::create_marked(target, &Marker::default())
    }

    /// As [`StagedFile::create`], for what is made from the files at `sources`. From its creation
    /// on, nobody can read it who cannot read all of them. A pipe or a device sets no limit.
    ///
    /// It first clears what such a call left when it was killed.
    pub fn create_derived(target: &Path, sources: &[&Path]) -> io::Result<Self> {
        let mut marker = Marker::default();
        let mut staged = Self::open(&Scope::Anywhere, target, sources, |target, is_private| {
            marker = Marker::for_file(target);
            Stage::temporary(target, &marker, is_private)
        })?;
        staged.marker = marker;
        Ok(staged)
    }

    /// As [`StagedFile::create`], after clearing what such a call left when it was killed.
    pub fn create_clearing(target: &Path) -> io::Result<Self> {
        Self::create_derived(target, &[])
    }

    /// As [`StagedFile::create`], for one of the files of the run that holds `marker`.
    pub fn create_marked(target: &Path, marker: &Marker) -> io::Result<Self> {
        Self::derive_marked(target, &[], marker)
    }

    /// As [`StagedFile::create_derived`], for one of the files of the run that holds `marker`.
    pub(crate) fn derive_marked(
        target: &Path,
        sources: &[&Path],
        marker: &Marker,
    ) -> io::Result<Self> {
        Self::open(&marker.scope, target, sources, |target, is_private| {
            Stage::temporary(target, marker, is_private)
        })
    }

    /// As [`StagedFile::create_marked`], where the caller has just found nothing at `target`.
    /// That saves three calls to the system, which counts for small files.
    pub(crate) fn create_new(target: &Path, marker: &Marker) -> io::Result<Self> {
        let (file, stage) = Stage::temporary(target, marker, false)?;
        Ok(Self::new(file, target.to_owned(), stage, Replaced::Unwatched))
    }

    /// Opens `TARGET.baostream.part`, with whatever an earlier run left in it, and keeps it
    /// if dropped. While another process has it open this fails with
    /// [`ErrorKind::WouldBlock`]. Where the file system has no locks, each gets a file of its own.
    pub fn resume(target: &Path) -> io::Result<Self> {
        Self::resume_derived(target, &[])
    }

    /// As [`StagedFile::resume`], with the limit of [`StagedFile::create_derived`].
    pub fn resume_derived(target: &Path, sources: &[&Path]) -> io::Result<Self> {
        Self::resume_within(&Scope::Anywhere, target, sources)
    }

    pub(crate) fn resume_within(
        scope: &Scope,
        target: &Path,
        sources: &[&Path],
    ) -> io::Result<Self> {
        Self::open(scope, target, sources, |target, is_private| {
            let (file, partial) = Partial::open(scope, target, is_private)?;
            if is_private {
                // An earlier run may have had no such limit.
                Access::revoke(&file)?;
            }
            Ok((file, Stage::Partial(partial)))
        })
    }

    fn new(file: File, target: PathBuf, stage: Stage, replaced: Replaced) -> Self {
        Self { file, target, stage, marker: Marker::default(), replaced, access: None }
    }

    /// `stage` is told whether to make the file for its owner alone.
    fn open(
        scope: &Scope,
        target: &Path,
        sources: &[&Path],
        stage: impl FnOnce(&Path, bool) -> io::Result<(File, Stage)>,
    ) -> io::Result<Self> {
        let (target, existing) = match scope {
            Scope::Anywhere => {
                // These name an open descriptor, whose file must not be swapped under it.
                let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];
                let is_descriptor = descriptors.iter().any(|start| target.starts_with(start));
                let existing = metadata_if_any(target)?;
                if is_descriptor || existing.as_ref().is_some_and(|found| !found.is_file()) {
                    let file = if !is_descriptor && existing.as_ref().is_some_and(is_block_device) {
                        device::open_alone(target)?
                    } else {
                        OpenOptions::new().write(true).append(is_descriptor).open(target)?
                    };
                    return Ok(Self::new(file, target.into(), Stage::InPlace, Replaced::Unwatched));
                }
                (follow_symlinks(target)?, existing)
            }
            // A link or a device at the name is replaced, and never written through.
            Scope::Below(_) => {
                (target.to_owned(), target.symlink_metadata().ok().filter(fs::Metadata::is_file))
            }
        };
        let existing = existing.map(|found| Access::of(&target, &found)).transpose()?;
        let mut access = existing.clone();
        for source in sources {
            match (&mut access, access_of(source)?) {
                (Some(access), Some(limit)) => access.narrow(&limit),
                (None, Some(limit)) if !limit.is_public() => {
                    access = Some(limit.for_derived(folder_of(&target)));
                }
                _ => {}
            }
        }
        let (file, stage) = stage(&target, access.is_some())?;
        let replaced = existing.map_or(Replaced::Nothing, Replaced::File);
        let mut staged = Self::new(file, target, stage, replaced);
        if let Some(access) = &access {
            access.grant(&staged.file)?;
        }
        staged.access = access;
        Ok(staged)
    }

    /// `TARGET.part`, if that may have some of a resumed file's bytes: other programs and earlier
    /// releases leave such files. It may as well be the user's own, so it is only to be read, and
    /// is not offered if it is more private than this file.
    pub fn foreign_partial(&self) -> Option<PathBuf> {
        let Stage::Partial(own) = &self.stage else { return None };
        let path = partial::with_ending(&self.target, ".part");
        let found = path.symlink_metadata().ok().filter(|it| it.is_file() && it.len() > 0)?;
        File::open(&path).ok()?;
        let limit = Access::of(&path, &found).ok()?;
        access_of(&own.path).ok()??.is_within(&limit).then_some(path)
    }

    /// The file to write to.
    pub fn file(&mut self) -> &mut File {
        &mut self.file
    }

    /// Where its bytes are until the commit. A special file has no such place.
    pub fn path(&self) -> Option<&Path> {
        match &self.stage {
            Stage::Temporary(path) => Some(path),
            Stage::Partial(partial) => Some(&partial.path),
            Stage::InPlace => None,
        }
    }

    /// Whether it is a device or FIFO, which must be written in order, and shows
    /// every write at once.
    pub fn is_special(&self) -> bool {
        matches!(self.stage, Stage::InPlace)
    }

    /// Gives the file its name, durably: it syncs the file, renames it, and syncs
    /// the folder. A sync that the file system does not have is left out. A device is only synced.
    pub fn commit(mut self) -> io::Result<()> {
        self.seal()?;
        filesystem::sync_file(&self.file)?;
        let Some(path) = self.take_path() else { return Ok(()) };
        SyncedGroup(StagedGroup(vec![(path, self.target.clone())])).commit(folder_of(&self.target))
    }

    /// Leaves its commit to `group`. It may then be closed.
    pub fn join(&mut self, group: &mut StagedGroup) -> io::Result<()> {
        self.join_as(group, &self.target.clone())
    }

    /// Leaves it to `group` to give it the name `target`, on the same file system.
    pub(crate) fn join_as(&mut self, group: &mut StagedGroup, target: &Path) -> io::Result<()> {
        self.seal()?;
        match self.take_path() {
            Some(path) => group.push(path, target.to_owned()),
            None => filesystem::sync_file(&self.file)?,
        }
        Ok(())
    }

    /// The path to rename, which a special file does not have.
    fn take_path(&mut self) -> Option<Temporary> {
        match std::mem::replace(&mut self.stage, Stage::InPlace) {
            Stage::Temporary(path) => Some(path),
            Stage::Partial(partial) => {
                Some(Temporary::lasting_within(&partial.scope, partial.path))
            }
            Stage::InPlace => None,
        }
    }

    /// Gives it the rest of its access. The target may have come, or been made more private,
    /// while it was written.
    fn seal(&mut self) -> io::Result<()> {
        let now = match self.replaced {
            Replaced::Unwatched => None,
            _ => access_of(&self.target)?,
        };
        if let Some(now) = now
            && !matches!(&self.replaced, Replaced::File(then) if *then == now)
            && let Some(mut access) = self.path().map(access_of).transpose()?.flatten()
        {
            access.narrow(&now);
            Access::revoke(&self.file)?;
            access.grant(&self.file)?;
        }
        match &self.access {
            Some(access) => access.seal(&self.file),
            None => Ok(()),
        }
    }
}

/// Whole files that take their names together, in the steps of [`StagedFile::commit`].
/// Dropping it removes them.
#[derive(Debug, Default)]
pub struct StagedGroup(Vec<(Temporary, PathBuf)>);

/// A group whose bytes are durable.
#[derive(Debug)]
pub struct SyncedGroup(StagedGroup);

impl StagedGroup {
    /// Adds a file that is to have the name `target`.
    pub fn push(&mut self, file: Temporary, target: PathBuf) {
        self.0.push((file, target));
    }

    /// Takes over the files of `other`.
    pub fn append(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Makes their bytes durable.
    pub fn sync(self) -> io::Result<SyncedGroup> {
        filesystem::sync_files(&Vec::from_iter(self.0.iter().map(|(file, _)| &**file)))?;
        Ok(SyncedGroup(self))
    }
}

impl SyncedGroup {
    /// Renames the files, and syncs their folders up to `top`.
    pub fn commit(self, top: &Path) -> io::Result<()> {
        let (files, targets): (Vec<_>, Vec<_>) = self.0.0.into_iter().unzip();
        let mut folders = BTreeSet::new();
        let mut last = None;
        for (file, target) in files.into_iter().zip(&targets) {
            file.rename(target)?;
            let folder = folder_of(target);
            if last.replace(folder.as_os_str()) == Some(folder.as_os_str()) {
                continue;
            }
            folders.insert(folder);
            folders.extend(target.ancestors().skip(1).take_while(|above| above.starts_with(top)));
        }
        folders.remove(Path::new(""));
        filesystem::sync_folders(&Vec::from_iter(folders))
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        if let Stage::Partial(partial) = &self.stage {
            partial.leave(&self.file);
        }
    }
}

fn metadata_if_any(path: &Path) -> io::Result<Option<fs::Metadata>> {
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// That of the regular file at `path`, if there is one.
fn access_of(path: &Path) -> io::Result<Option<Access>> {
    match metadata_if_any(path)? {
        Some(found) if found.is_file() => Access::of(path, &found).map(Some),
        _ => Ok(None),
    }
}

/// Unlike `canonicalize`, this also follows a link whose target is yet to be made.
fn follow_symlinks(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        let Ok(link) = fs::read_link(&path) else { return Ok(path) };
        path = folder_of(&path).join(link);
    }
    Err(io::Error::other("too many levels of symbolic links"))
}
