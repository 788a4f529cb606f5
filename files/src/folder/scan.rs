//! Reads a folder as a directory.

use crate::filesystem::marker::is_leftover;
use crate::folder::links::PlannedFolder;
use crate::folder::{Links, is_executable, refuse, secrets};
use crate::local::in_place::{InPlace, read_steady};
use crate::{Counted, Filter};
use baostream_blob::{Error, Refusal};
use baostream_encoding::{Hash, Params, Root, VerifiedLen};
use baostream_protocol::{Directory, Member, Symlink};
use rayon::prelude::*;
use std::path::{Path, PathBuf};
use std::{fmt, fs};
use walkdir::{DirEntry, WalkDir};

/// What lies under a folder.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Scan {
    /// The regular files.
    pub files: Vec<ScannedFile>,
    /// What its directory will not hold.
    pub skipped: Vec<Skipped>,
    symlinks: Vec<Symlink>,
    empty_folders: Vec<String>,
}

/// A file that will be a member of a directory.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ScannedFile {
    /// Where it is.
    pub path: PathBuf,
    /// Its path in the directory.
    pub member: String,
    /// Its size when it was found.
    pub size: u64,
    /// Whether its owner may run it.
    pub executable: bool,
    /// Whether other users are kept from reading it.
    pub(crate) is_private: bool,
}

/// A special file, or what [`Filter::files_only`] leaves out. It displays as a warning.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Skipped {
    /// Where it is.
    pub path: PathBuf,
    /// Whether it is a symlink.
    pub is_symlink: bool,
    /// Whether it is an empty folder.
    pub is_empty_folder: bool,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match (self.is_symlink, self.is_empty_folder) {
            (true, _) => "symlink",
            (_, true) => "empty folder",
            _ => "special file",
        };
        write!(f, "skipped the {kind} {:?}", self.path)
    }
}

impl Scan {
    /// Lists `folder` and all below it. A name that is not UTF-8 is an error.
    pub fn new(folder: &Path) -> Result<Self, Error> {
        Self::filtered(folder, &Filter::default())
    }

    /// As [`Scan::new`] for what `filter` takes. What it leaves out need not be readable.
    pub fn filtered(folder: &Path, filter: &Filter) -> Result<Self, Error> {
        let filter = filter.for_folder(folder)?;
        let mut store = None;
        if let (Some(real), false) = (&filter.store, filter.is_shared) {
            store = real.strip_prefix(folder.canonicalize().map_err(Error::at(folder))?).ok();
        }
        let scan = Self::walk(folder, &filter, store)?;
        if filter.is_shared {
            secrets::check_folder(folder, &scan.files, &filter)?;
        }
        if filter.links == Links::Inside {
            scan.check_links(folder)?;
        }
        if filter.needs_content && scan.size() == 0 {
            return Err(Refusal::Empty(folder.to_owned()).into());
        }
        Ok(scan)
    }

    /// Refuses of one file what a scan would of a folder.
    pub fn check_file(path: &Path, filter: &Filter) -> Result<(), Error> {
        let metadata = path.metadata().map_err(Error::at(path))?;
        if filter.is_shared {
            secrets::check_file(path, &metadata, filter)?;
        }
        if filter.needs_content && metadata.is_file() && metadata.len() == 0 {
            return Err(Refusal::Empty(path.to_owned()).into());
        }
        Ok(())
    }

    /// Refuses to share a stream that starts with `bytes`, if those are a secret. `path` is for
    /// the message.
    pub fn check_start(path: &Path, bytes: &[u8], filter: &Filter) -> Result<(), Error> {
        secrets::check_start(path, bytes, filter)
    }

    fn walk(folder: &Path, filter: &Filter, left_out: Option<&Path>) -> Result<Self, Error> {
        let is_taken = |entry: &DirEntry| match entry.file_type().is_dir() {
            true => Some(inside(entry)) != left_out && !filter.excludes_folder(inside(entry)),
            false => !is_leftover(entry.path()) && filter.allows(inside(entry)),
        };
        let failed = |error: walkdir::Error| {
            let path = error.path().unwrap_or(folder).to_owned();
            match error.into_io_error() {
                Some(_) if filter.links == Links::Followed && is_dangling(&path) => {
                    refuse(&path, "this symlink leads nowhere")
                }
                Some(source) => Error::Io { path, source },
                None => refuse(&path, "this symlink leads to a folder that it lies in"),
            }
        };
        // A link that cannot be followed fails before the filter has seen it.
        let is_left_out = |error: &walkdir::Error| {
            let inside = error.path().and_then(|path| path.strip_prefix(folder).ok());
            error.path().is_some_and(Path::is_symlink)
                && inside.is_some_and(|it| !filter.allows(it) || filter.excludes_folder(it))
        };
        let mut scan = Self::default();
        // The last folder that was entered, for as long as nothing in it has been listed.
        let mut bare = None::<DirEntry>;
        let entries = WalkDir::new(folder).min_depth(1).sort_by_file_name();
        let entries = entries.follow_links(filter.links == Links::Followed);
        for entry in entries.into_iter().filter_entry(is_taken) {
            let entry = match entry {
                Err(error) if error.depth() > 0 && is_left_out(&error) => continue,
                entry => entry.map_err(failed)?,
            };
            let kind = entry.file_type();
            let path = entry.path().to_owned();
            let is_kept_link = kind.is_symlink() && filter.links != Links::Skipped;
            if !kind.is_file() && !kind.is_dir() && !is_kept_link {
                let is_symlink = kind.is_symlink();
                scan.skipped.push(Skipped { path, is_symlink, is_empty_folder: false });
                continue;
            }
            if let Some(bare) = bare.take().filter(|bare| !path.starts_with(bare.path())) {
                scan.add_bare(&bare, filter)?;
            }
            if kind.is_file() {
                let metadata = entry.metadata().map_err(failed)?;
                scan.files.push(ScannedFile {
                    member: member(&entry)?,
                    size: metadata.len(),
                    executable: is_executable(&metadata),
                    is_private: secrets::is_private(&path, &metadata),
                    path,
                });
            } else if kind.is_dir() {
                bare = Some(entry);
            } else {
                scan.symlinks.push(Symlink::new(member(&entry)?, target(&path)?));
            }
        }
        if let Some(bare) = bare {
            scan.add_bare(&bare, filter)?;
        }
        Ok(scan)
    }

    /// Refuses the links that a download would refuse to make.
    fn check_links(&self, folder: &Path) -> Result<(), Error> {
        let on_disk = PlannedFolder {
            top: Some(folder),
            links: Default::default(),
            removed: Default::default(),
        };
        for link in &self.symlinks {
            if !on_disk.stays_inside(link.path.as_ref()) {
                let target = link.target.clone().into();
                let link = secrets::obstacle(folder, link.path.as_ref());
                return Err(Refusal::LinkLeadsOut { link, target }.into());
            }
        }
        Ok(())
    }

    /// Takes a folder of which nothing is listed, though it may hold what was left out.
    fn add_bare(&mut self, folder: &DirEntry, filter: &Filter) -> Result<(), Error> {
        if !filter.allows(inside(folder).join("")) {
            return Ok(());
        }
        if filter.links != Links::Skipped {
            self.empty_folders.push(member(folder)?);
        } else if fs::read_dir(folder.path()).is_ok_and(|mut names| names.next().is_none()) {
            let path = folder.path().to_owned();
            self.skipped.push(Skipped { path, is_symlink: false, is_empty_folder: true });
        }
        Ok(())
    }

    /// The bytes of all its files.
    pub fn size(&self) -> u64 {
        self.files.iter().map(|file| file.size).sum()
    }

    /// Hashes its files on all cores. `progress` is called with each count of bytes read.
    pub fn hash(&self, progress: &(dyn Fn(u64) + Sync)) -> Result<Directory, Error> {
        let hash = |file: &ScannedFile| Ok((file.hash(progress)?.0, ()));
        self.read(hash).map(|(directory, _)| directory)
    }

    /// The one way from a scan to its directory. `read` is called for each file, on all cores, and
    /// gives its member and whatever else the caller needs of it. That comes back in the order of
    /// [`Scan::files`].
    pub fn read<T: Send>(
        &self,
        read: impl Fn(&ScannedFile) -> Result<(Member, T), Error> + Send + Sync,
    ) -> Result<(Directory, Vec<T>), Error> {
        let files: Result<Vec<_>, Error> = self.files.par_iter().map(read).panic_fuse().collect();
        let (members, rest) = files?.into_iter().unzip();
        Ok((Directory::archive(members, self.symlinks.clone(), self.empty_folders.clone())?, rest))
    }
}

impl ScannedFile {
    /// Its member, if it has this content.
    pub fn with_content(&self, hash: Hash, len: VerifiedLen) -> Member {
        Member::new(&*self.member, hash, len, self.executable)
    }

    /// Its member, and what shows that it has changed since.
    pub fn hash(&self, progress: &(dyn Fn(u64) + Sync)) -> Result<(Member, InPlace), Error> {
        let (root, read) = hash_steady(&self.path, progress)?;
        Ok((self.with_content(root.hash(), root.verified_len()), read))
    }
}

/// Hashes a regular file on all cores, and fails if it changes meanwhile. `progress` is called
/// with each count of bytes read.
pub fn hash_file(path: &Path, progress: &(dyn Fn(u64) + Sync)) -> Result<Root, Error> {
    hash_steady(path, progress).map(|(root, _)| root)
}

pub(crate) fn hash_steady(
    path: &Path,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<(Root, InPlace), Error> {
    let hash = |file: &fs::File| Params::default().hash_file(Counted(file, progress));
    read_steady(path, hash).map_err(Error::at(path))
}

fn is_dangling(path: &Path) -> bool {
    path.is_symlink() && !path.exists()
}

/// Its path from the top folder.
fn inside(entry: &DirEntry) -> &Path {
    let top = entry.path().ancestors().nth(entry.depth());
    top.and_then(|top| entry.path().strip_prefix(top).ok()).unwrap_or(entry.path())
}

/// Its path in the directory.
fn member(entry: &DirEntry) -> Result<String, Error> {
    let segments: Option<Vec<&str>> = inside(entry).iter().map(|name| name.to_str()).collect();
    Ok(segments
        .ok_or_else(|| refuse(entry.path(), "the name is not UTF-8, so rename it"))?
        .join("/"))
}

fn target(link: &Path) -> Result<String, Error> {
    let target = fs::read_link(link).map_err(Error::at(link))?;
    let target = target.to_str().ok_or_else(|| refuse(link, "the link's target is not UTF-8"))?;
    Ok(target.replace(std::path::MAIN_SEPARATOR, "/"))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_leads_nowhere_is_named_unless_it_is_left_out() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("nowhere", folder.path().join("gone")).unwrap();
        let following = Filter::default().dereference(true);
        let error = Scan::filtered(folder.path(), &following).map(drop).unwrap_err();
        assert!(format!("{error:?}").contains("leads nowhere"), "{error:?}");
        for pattern in ["gone", "gone/"] {
            let filter = following.clone().exclude([pattern.parse().unwrap()]);
            assert!(Scan::filtered(folder.path(), &filter).unwrap().files.is_empty());
        }

        let error =
            Scan::filtered(&folder.path().join("absent"), &following).map(drop).unwrap_err();
        assert!(!format!("{error:?}").contains("leads nowhere"), "{error:?}");
    }
}
