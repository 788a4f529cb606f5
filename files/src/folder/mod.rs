//! Between folders on disk and the paths of a directory's members.

pub(crate) mod collisions;
pub(crate) mod filter;
pub mod inputs;
pub(crate) mod links;
pub(crate) mod pattern;
pub(crate) mod scan;
pub(crate) mod secrets;

use crate::filesystem::{self, lock, scope::Scope};
use baostream_blob::Error;
use filter::Links;
pub use links::PlannedFolder;
pub use secrets::CATALOGUE;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Component, Path, PathBuf};

/// The real path of what a user named, and its last segment as the user spelled it.
pub fn locate(path: &Path) -> Result<(PathBuf, String), Error> {
    let absolute = path.canonicalize().map_err(Error::at(path))?;
    let name = path.file_name().or(absolute.file_name()).unwrap_or_default();
    let name = name.to_string_lossy().into_owned();
    Ok((absolute, name))
}

/// As `canonicalize`, for a path whose end is yet to be made.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let resolve =
        |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(resolve).ok_or_else(|| io::ErrorKind::NotFound.into())
}

/// Where the member at `member` goes under `folder`, after making the folders on
/// the way. It refuses whatever could lead outside: a segment that this system
/// would not take as one plain name, or a symlink or special file on the way.
pub fn place_member(folder: &Path, member: &str) -> Result<PathBuf, Error> {
    place_within(&Scope::Anywhere, folder, member)
}

pub(crate) fn place_within(scope: &Scope, folder: &Path, member: &str) -> Result<PathBuf, Error> {
    check_member(folder, member)?;
    let mut path = folder.to_owned();
    let mut is_there = false;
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
        scope.create_folders(parent).map_err(Error::at(parent))?;
    }
    Ok(path)
}

/// Refuses a path with a segment that this system would not take as one plain name.
pub(crate) fn check_member(folder: &Path, member: &str) -> Result<(), Error> {
    let plain =
        |segment: &str| Path::new(segment).components().eq([Component::Normal(segment.as_ref())]);
    let is_reserved =
        |segment: &str| cfg!(windows) && baostream_protocol::is_reserved_on_windows(segment);
    let is_safe =
        |segment: &str| plain(segment) && !segment.contains('\0') && !is_reserved(segment);
    if member == lock::NAME || !member.split('/').all(is_safe) {
        return Err(refuse(folder, &format!("the name {member:?} is not safe to write here")));
    }
    Ok(())
}

/// The error for a path that cannot be used for this reason.
pub fn refuse(path: &Path, why: &str) -> Error {
    Error::at(path)(io::Error::new(io::ErrorKind::InvalidInput, why))
}

#[cfg(unix)]
pub(crate) fn is_executable(metadata: &Metadata) -> bool {
    std::os::unix::fs::PermissionsExt::mode(&metadata.permissions()) & 0o100 != 0
}

#[cfg(not(unix))]
pub(crate) fn is_executable(_: &Metadata) -> bool {
    false
}

/// Lets those who may read `file` run it, or lets nobody. Where modes cannot be set,
/// it does nothing.
pub(crate) fn set_executable(file: &fs::File, executable: bool) -> io::Result<()> {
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
