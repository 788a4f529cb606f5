//! Between folders on disk and the paths of a directory's members.

use crate::{Error, Filter, filesystem};
use std::fs::{self, Metadata};
use std::path::{Component, Path, PathBuf};
use std::{fmt, io};

/// The regular files under a folder.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Scan {
    /// The files.
    pub files: Vec<ScannedFile>,
    /// What a directory cannot hold.
    pub skipped: Vec<Skipped>,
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
}

/// A symlink or a special file. It displays as a warning.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Skipped {
    /// Where it is.
    pub path: PathBuf,
    /// Whether it is a symlink.
    pub is_symlink: bool,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_symlink { "symlink" } else { "special file" };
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
        let is_taken = |entry: &walkdir::DirEntry| {
            let inside = entry.path().strip_prefix(folder).unwrap_or(entry.path());
            match entry.file_type().is_dir() {
                true => !filter.excludes_folder(inside),
                false => filter.allows(inside),
            }
        };
        let mut scan = Self::default();
        let entries = walkdir::WalkDir::new(folder).min_depth(1).sort_by_file_name();
        for entry in entries.into_iter().filter_entry(is_taken) {
            let failed = |error: walkdir::Error| {
                let path = error.path().unwrap_or(folder).to_owned();
                let source = error.into_io_error().unwrap_or_else(|| io::ErrorKind::Other.into());
                Error::Io { path, source }
            };
            let entry = entry.map_err(failed)?;
            let (kind, path) = (entry.file_type(), entry.path().to_owned());
            if kind.is_file() {
                let metadata = entry.metadata().map_err(failed)?;
                let segments = path.iter().skip(path.iter().count() - entry.depth());
                let segments: Option<Vec<&str>> = segments.map(|name| name.to_str()).collect();
                let member =
                    segments.ok_or_else(|| refuse(&path, "the name is not UTF-8"))?.join("/");
                let (size, executable) = (metadata.len(), is_executable(&metadata));
                scan.files.push(ScannedFile { path, member, size, executable });
            } else if !kind.is_dir() {
                scan.skipped.push(Skipped { path, is_symlink: kind.is_symlink() });
            }
        }
        Ok(scan)
    }
}

/// The real path of what a user named, and its last segment as the user spelled it.
pub(crate) fn locate(path: &Path) -> Result<(PathBuf, String), Error> {
    let absolute = path.canonicalize().map_err(Error::at(path))?;
    let name = path.file_name().or(absolute.file_name()).unwrap_or_default();
    let name = name.to_string_lossy().into_owned();
    Ok((absolute, name))
}

/// Where the member at `member` goes under `folder`, after making the folders on
/// the way. It refuses whatever could lead outside: a segment that this system
/// would not take as one plain name, or a symlink or special file on the way.
pub fn place_member(folder: &Path, member: &str) -> Result<PathBuf, Error> {
    check_member(folder, member)?;
    let (mut path, mut is_there) = (folder.to_owned(), false);
    for segment in member.split('/') {
        path.push(segment);
        let found = path.symlink_metadata().ok();
        if found.as_ref().is_some_and(|found| !found.is_file() && !found.is_dir()) {
            return Err(refuse(&path, "a symlink or special file is in the way; remove it first"));
        }
        is_there = found.is_some();
    }
    let parent = filesystem::folder_of(&path);
    if !is_there && !parent.is_dir() {
        fs::create_dir_all(parent).map_err(Error::at(parent))?;
    }
    Ok(path)
}

/// Refuses a path with a segment that this system would not take as one plain name.
pub(crate) fn check_member(folder: &Path, member: &str) -> Result<(), Error> {
    let plain =
        |segment: &str| Path::new(segment).components().eq([Component::Normal(segment.as_ref())]);
    let device_or_stream = |segment: &str| cfg!(windows) && segment.contains(':');
    if !member
        .split('/')
        .all(|segment| plain(segment) && !segment.contains('\0') && !device_or_stream(segment))
    {
        return Err(refuse(folder, &format!("the name {member:?} is not safe to write here")));
    }
    Ok(())
}

pub(crate) fn refuse(path: &Path, why: &str) -> Error {
    Error::at(path)(io::Error::new(io::ErrorKind::InvalidInput, why))
}

#[cfg(unix)]
fn is_executable(metadata: &Metadata) -> bool {
    std::os::unix::fs::PermissionsExt::mode(&metadata.permissions()) & 0o100 != 0
}

#[cfg(not(unix))]
fn is_executable(_: &Metadata) -> bool {
    false
}

/// Lets those who may read `file` run it, or lets nobody. Where modes cannot be set,
/// it does nothing.
pub fn set_executable(file: &fs::File, executable: bool) -> io::Result<()> {
    let metadata = file.metadata()?;
    #[cfg(unix)]
    if is_executable(&metadata) != executable {
        use std::os::unix::fs::PermissionsExt;
        let mode = metadata.permissions().mode() & !0o111;
        let run = if executable { (mode & 0o444) >> 2 } else { 0 };
        filesystem::set_permissions(file, fs::Permissions::from_mode(mode | run))?;
    }
    #[cfg(not(unix))]
    let _ = (metadata, executable);
    Ok(())
}
