//! Carries what is to stay from the folder into the new tree. Files and links get another name, and
//! so are the very same. Folders are made anew, with the old ones' owner, mode and attributes.

use super::workshop::Workshop;
use crate::filesystem::marker::{Marker, is_leftover};
use crate::filesystem::{attribute, sync_folders};
use baostream_blob::Error;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

/// All paths are relative to both trees.
pub(super) struct Carrier<'a> {
    workshop: &'a Workshop,
    tree: PathBuf,
    /// The folders that have been carried, each after the one that it is in.
    folders: Vec<PathBuf>,
    is_carried: HashSet<PathBuf>,
    /// Which file or link had each name.
    seen: HashMap<PathBuf, u64>,
}

impl<'a> Carrier<'a> {
    pub fn new(workshop: &'a Workshop) -> Self {
        Self {
            workshop,
            tree: workshop.tree(),
            folders: Vec::new(),
            is_carried: HashSet::new(),
            seen: HashMap::new(),
        }
    }

    /// Carries the top, and the folders that `path` lies in as far as there are any. New files there
    /// then get the group and the ACL that they would have got in place.
    pub fn carry_folders_above(&mut self, path: &Path) -> Result<(), Error> {
        let mut above = Vec::from_iter(path.ancestors().skip(1));
        above.push("".as_ref());
        for folder in above.into_iter().rev() {
            if self.is_carried.contains(folder) {
                continue;
            }
            let old = self.workshop.folder.join(folder);
            if !old.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                break;
            }
            self.carry_folder(folder)?;
        }
        Ok(())
    }

    pub fn link(&self, path: &Path) -> Result<(), Error> {
        fs::hard_link(self.workshop.folder.join(path), self.tree.join(path))
            .map_err(|error| self.cannot_carry(path, error))
    }

    /// Carries all that is in the folder, but for what is `replaced`.
    pub fn carry_all_but(&mut self, replaced: &HashSet<PathBuf>) -> Result<(), Error> {
        let top = &self.workshop.folder;
        if !top.exists() {
            return Ok(());
        }
        for found in entries(top) {
            let (path, entry) = found.map_err(|error| self.workshop.refuse(error))?;
            let is_folder = entry.file_type().is_dir();
            if !is_folder {
                self.seen.insert(path.clone(), number(&entry));
            }
            if replaced.contains(&path) || (!is_folder && Marker::is_temporary(entry.file_name())) {
                continue;
            }
            // Something new may lie in a folder that was to be removed.
            self.carry_folders_above(&path)?;
            if is_folder { self.carry_folder(&path)? } else { self.link(&path)? }
        }
        Ok(())
    }

    /// Gives the folders their exact modes, once nothing more is put in them, and makes them durable.
    pub fn seal(&self) -> Result<(), Error> {
        for folder in self.folders.iter().rev() {
            let old = self.workshop.folder.join(folder).metadata();
            let sealed =
                old.and_then(|old| fs::set_permissions(self.tree.join(folder), old.permissions()));
            sealed.map_err(|error| self.cannot_carry(folder, error))?;
        }
        let folders = Vec::from_iter(self.folders.iter().map(|folder| self.tree.join(folder)));
        sync_folders(&Vec::from_iter(folders.iter().map(PathBuf::as_path)))
            .map_err(Error::at(&self.tree))
    }

    /// After the swap, moves over the files that other programs put in the folder just before it.
    pub fn carry_latecomers(&self, replaced: &HashSet<PathBuf>) -> Result<(), Error> {
        if !self.tree.exists() {
            return Ok(());
        }
        for found in entries(&self.tree) {
            let (path, entry) = found.map_err(Error::at(&self.tree))?;
            let is_known =
                self.seen.get(&path) == Some(&number(&entry)) || replaced.contains(&path);
            if is_known || entry.file_type().is_dir() || is_leftover(&path) {
                continue;
            }
            let target = self.workshop.folder.join(&path);
            let folder = target.parent().unwrap_or(&target);
            let moved = fs::create_dir_all(folder).and_then(|()| fs::rename(entry.path(), &target));
            moved.and_then(|()| sync_folders(&[folder])).map_err(Error::at(entry.path()))?;
        }
        Ok(())
    }

    fn carry_folder(&mut self, path: &Path) -> Result<(), Error> {
        if !self.is_carried.insert(path.to_owned()) {
            return Ok(());
        }
        self.folders.push(path.to_owned());
        copy_folder(&self.workshop.folder.join(path), &self.tree.join(path))
            .map_err(|error| self.cannot_carry(path, error))
    }

    fn cannot_carry(&self, path: &Path, error: io::Error) -> Error {
        let path = self.workshop.folder.join(path);
        self.workshop.refuse(format_args!(
            "{path:?} cannot be linked or copied into the new folder ({error})"
        ))
    }
}

/// `top` and all under it, each with its path from there. No link is followed.
fn entries(top: &Path) -> impl Iterator<Item = io::Result<(PathBuf, DirEntry)>> {
    WalkDir::new(top).into_iter().map(move |entry| {
        let entry = entry?;
        Ok((entry.path().strip_prefix(top).unwrap_or(entry.path()).to_owned(), entry))
    })
}

/// Makes the folder `new` if need be, as `old` is, except that its owner can write to it.
fn copy_folder(old: &Path, new: &Path) -> io::Result<()> {
    match fs::create_dir(new) {
        Err(error)
            if error.kind() == ErrorKind::AlreadyExists && new.symlink_metadata()?.is_dir() => {}
        result => result?,
    }
    let handle = File::open(new)?;
    let metadata = old.symlink_metadata()?;
    copy_owner(&metadata, &handle)?;
    let names = attribute::names(old)?;
    for inherited in attribute::names(new)? {
        if inherited.starts_with("system.posix_acl") && !names.contains(&inherited) {
            attribute::remove(&handle, &inherited)?;
        }
    }
    for name in names {
        if let Some(value) = attribute::get(old, &name)?
            && attribute::get(new, &name)?.as_ref() != Some(&value)
        {
            attribute::set(&handle, &name, &value)?;
        }
    }
    handle.set_permissions(metadata.permissions())?;
    open_up(new)
}

#[cfg(unix)]
fn copy_owner(old: &Metadata, new: &File) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, fchown};
    let present = new.metadata()?;
    if (present.uid(), present.gid()) == (old.uid(), old.gid()) {
        return Ok(());
    }
    fchown(new, Some(old.uid()), Some(old.gid()))
}

/// Lets its owner change a folder.
#[cfg(unix)]
pub(super) fn open_up(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;
    let mode = folder.metadata()?.permissions().mode();
    if mode & 0o700 == 0o700 {
        return Ok(());
    }
    fs::set_permissions(folder, fs::Permissions::from_mode(mode | 0o700))
}

#[cfg(unix)]
fn number(entry: &DirEntry) -> u64 {
    walkdir::DirEntryExt::ino(entry)
}

// No other system gets as far as these, since none can swap two folders.

#[cfg(not(unix))]
fn copy_owner(_: &Metadata, _: &File) -> io::Result<()> {
    Ok(())
}

#[cfg(not(unix))]
pub(super) fn open_up(_: &Path) -> io::Result<()> {
    Ok(())
}

#[cfg(not(unix))]
fn number(_: &DirEntry) -> u64 {
    0
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use crate::writer::protected::Protected;
    use crate::writer::{FolderWriter, WriteOptions};
    use baostream_protocol::Directory;

    #[test]
    fn what_another_program_writes_just_before_the_swap_is_kept() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("folder");
        fs::create_dir(&folder).unwrap();
        for name in ["kept", "saved again", "replaced", ".baostream-tmp-stale"] {
            fs::write(folder.join(name), "old").unwrap();
        }
        let nothing = Directory::archive(Vec::new(), Vec::new(), Vec::new()).unwrap();
        let job = FolderWriter::for_list(nothing, &folder, WriteOptions::default()).job;
        let (workshop, _) = Workshop::open(&folder, &Protected::new(&job).unwrap()).unwrap();
        let replaced = HashSet::from(["replaced".into()]);
        let mut carrier = Carrier::new(&workshop);
        carrier.carry_all_but(&replaced).unwrap();
        fs::write(workshop.tree().join("replaced"), "release").unwrap();

        for name in ["new", "saved again", "replaced"] {
            fs::write(folder.join("draft"), "late").unwrap();
            fs::rename(folder.join("draft"), folder.join(name)).unwrap();
        }
        workshop.swap().unwrap();
        carrier.carry_latecomers(&replaced).unwrap();

        let read = |name| fs::read_to_string(folder.join(name)).unwrap();
        assert_eq!(
            ["kept", "new", "saved again", "replaced"].map(read),
            ["old", "late", "late", "release"]
        );
        assert!(!folder.join(".baostream-tmp-stale").exists());
    }

    #[test]
    fn a_folder_is_not_copied_onto_a_link_to_another() {
        let scratch = tempfile::tempdir().unwrap();
        let link = scratch.path().join("link");
        std::os::unix::fs::symlink(".", &link).unwrap();
        assert_eq!(
            copy_folder(scratch.path(), &link).unwrap_err().kind(),
            ErrorKind::AlreadyExists
        );
    }
}
