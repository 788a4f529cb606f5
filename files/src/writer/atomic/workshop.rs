//! The private folder beside the target in which the new tree is built, and the old one removed.

use crate::filesystem::scope::Scope;
use crate::filesystem::temporary::PREFIX;
use crate::filesystem::{create_folder, exchange, sync_folder};
use crate::folder::inputs::resolve;
use crate::writer::protected::Protected;
use baostream_blob::Error;
use baostream_encoding::Mode;
use std::collections::HashSet;
use std::fmt;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// It is removed when this is dropped, unless it holds files for the next run, or that run's lock.
pub(super) struct Workshop {
    pub path: PathBuf,
    /// The real path of the target.
    pub folder: PathBuf,
}

impl Workshop {
    /// Makes the workshop of `folder` if need be, and gives it with its scope.
    pub fn open(folder: &Path, protected: &Protected) -> Result<(Self, Scope), Error> {
        let folder = resolve(folder, &mut Vec::new());
        let refuse = |why: String| Error::NotAtomic { folder: folder.clone(), why };
        let (Some(parent), Some(name), false) =
            (folder.parent(), folder.file_name(), protected.is_mount_point())
        else {
            return Err(refuse("a file system is mounted there; name a folder inside it".into()));
        };
        if let Some(path) = protected.immovable() {
            return Err(refuse(format!("{path:?} in it is a mount, or is used by this command")));
        }
        if std::env::current_dir().is_ok_and(|current| current.starts_with(&folder)) {
            let why = "your shell would be left in the old folder; run the command from outside it";
            return Err(refuse(why.into()));
        }
        let tag = Mode::PLAIN.hasher().update(name.as_encoded_bytes()).finalize().to_hex();
        let path = parent.join(format!("{PREFIX}{}-swap", &tag[..16]));
        let opened = create_folder(parent).and_then(|()| make_private(&path));
        let scope = opened.and_then(|()| Scope::below(&path)).map_err(|error| {
            refuse(format!("the new folder cannot be built beside it, in {parent:?}: {error}"))
        })?;
        Ok((Self { path, folder }, scope))
    }

    /// The new tree, and after the swap the old one.
    pub fn tree(&self) -> PathBuf {
        self.path.join("tree")
    }

    pub fn refuse(&self, why: impl fmt::Display) -> Error {
        Error::NotAtomic { folder: self.folder.clone(), why: why.to_string() }
    }

    /// Tries a swap and a hard link, which not every file system has.
    pub fn check_file_system(&self) -> Result<(), Error> {
        let trial = self.path.join("trial");
        let one = trial.join("one");
        let other = trial.join("other");
        let prepare = || {
            remove_tree(&trial)?;
            fs::create_dir_all(&one)?;
            fs::create_dir(&other)?;
            File::create(one.join("file")).map(drop)
        };
        prepare().map_err(Error::at(&trial))?;
        let linked = fs::hard_link(one.join("file"), other.join("file"));
        let swapped = exchange(&one, &other);
        remove_tree(&trial).map_err(Error::at(&trial))?;
        swapped.map_err(|error| {
            self.refuse(format_args!("its file system cannot swap two folders ({error})"))
        })?;
        linked.map_err(|error| {
            self.refuse(format_args!("its file system has no hard links ({error})"))
        })
    }

    /// Puts the new tree in the folder's place, durably.
    pub fn swap(&self) -> Result<(), Error> {
        let swapped = match self.folder.symlink_metadata() {
            Ok(_) => exchange(&self.tree(), &self.folder),
            Err(_) => fs::rename(self.tree(), &self.folder),
        };
        swapped.map_err(|error| self.refuse(format_args!("the swap has failed ({error})")))?;
        let parent = self.path.parent().unwrap_or(&self.path);
        sync_folder(parent).and_then(|()| sync_folder(&self.path)).map_err(Error::at(parent))
    }

    pub fn clear_tree(&self) -> Result<(), Error> {
        remove_tree(&self.tree()).map_err(Error::at(&self.tree()))
    }

    /// Leaves a tree with only those of the files at `kept` that it has. They are relative to it.
    pub fn clear_tree_but(&self, kept: &HashSet<PathBuf>) -> Result<(), Error> {
        let tree = self.tree();
        let cleared = remove_all_but(&tree, kept).and_then(|()| fs::create_dir_all(&tree));
        cleared.map_err(Error::at(&tree))
    }
}

impl Drop for Workshop {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.path);
    }
}

/// Makes a folder that only this user can enter, or checks that the one at `path` is such.
fn make_private(path: &Path) -> io::Result<()> {
    let builder = &mut DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(builder, 0o700);
    match builder.create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        result => return result,
    }
    let found = path.symlink_metadata()?;
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&found) != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other(format!("{path:?} is another user's")));
    }
    if found.is_dir() { Ok(()) } else { Err(io::Error::other(format!("{path:?} is in the way"))) }
}

fn remove_tree(top: &Path) -> io::Result<()> {
    remove_all_but(top, &HashSet::new())
}

/// Removes `top` with all in it, but for the files at `kept` and the folders that they are in.
fn remove_all_but(top: &Path, kept: &HashSet<PathBuf>) -> io::Result<()> {
    if !top.try_exists()? {
        return Ok(());
    }
    let mut folders = Vec::new();
    for entry in walkdir::WalkDir::new(top).same_file_system(true) {
        let entry = entry?;
        let is_kept = entry.path().strip_prefix(top).is_ok_and(|path| kept.contains(path));
        if entry.file_type().is_dir() {
            super::carry::open_up(entry.path())?;
            folders.push(entry.into_path());
        } else if !(is_kept && entry.file_type().is_file()) {
            fs::remove_file(entry.path())?;
        }
    }
    for folder in folders.iter().rev() {
        match fs::remove_dir(folder) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty && !kept.is_empty() => {}
            result => result?,
        }
    }
    Ok(())
}
