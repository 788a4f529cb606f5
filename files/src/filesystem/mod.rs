//! The calls that not every file system has: syncs, locks, modes and owners.
//!
//! Network and FUSE file systems refuse some of them, each with an error of its own
//! choice. Such a refusal is no failure here. An error that means lost data, such as
//! `EIO` or `ENOSPC`, always is.

#[cfg_attr(not(unix), path = "access_elsewhere.rs")]
mod access;
pub(crate) mod attribute;
pub mod device;
pub(crate) mod lock;
pub mod marker;
mod partial;
pub(crate) mod scope;
pub mod staged;
pub mod temporary;

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Whether the file system says that it has no such call.
fn is_unsupported(error: &io::Error) -> bool {
    #[cfg(unix)]
    {
        use rustix::io::Errno;
        /// Linux's inner `ENOTSUPP`, which NFS and Cray's DVS let out.
        const NOTSUPP: Errno = Errno::from_raw_os_error(524);
        let refusals = [Errno::NOTSUP, Errno::NOTTY, Errno::NOLCK, NOTSUPP];
        if Errno::from_io_error(error).is_some_and(|errno| refusals.contains(&errno)) {
            return true;
        }
    }
    #[cfg(windows)]
    if let Some(/* ERROR_INVALID_FUNCTION */ 1 | /* ERROR_NOT_SUPPORTED */ 50) = error.raw_os_error()
    {
        return true;
    }
    matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::InvalidInput)
}

/// Whether it has no such call, or does not let this user make it.
pub fn is_refused(error: &io::Error) -> bool {
    is_unsupported(error) || error.kind() == ErrorKind::PermissionDenied
}

/// Whether the disk, or the user's share of it, is full.
pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

fn forgive(result: io::Result<()>, is_harmless: impl Fn(&io::Error) -> bool) -> io::Result<()> {
    result.or_else(|error| {
        if !is_harmless(&error) {
            return Err(error);
        }
        tracing::debug!(%error, "going on without a call that the file system refuses");
        Ok(())
    })
}

/// Our folder in the one that `variable` names, or else in `usual` or the user's folder for data.
/// `dirs` heeds such variables only on Linux.
pub fn user_folder(variable: &str, usual: Option<PathBuf>) -> Option<PathBuf> {
    let chosen = std::env::var_os(variable).map(PathBuf::from).filter(|it| it.is_absolute());
    Some(chosen.or(usual).or_else(dirs::data_local_dir)?.join("baostream"))
}

/// Where this user's runs keep what they can fetch again, if there is such a place.
pub fn cache_folder() -> Option<PathBuf> {
    user_folder("XDG_CACHE_HOME", dirs::cache_dir())
}

/// Where this user's runs keep what they remember, if there is such a place.
pub fn state_folder() -> Option<PathBuf> {
    user_folder("XDG_STATE_HOME", dirs::state_dir())
}

/// The folder that `path` lies in, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

/// Whether a file takes less room than its length, as a sparse image does.
pub fn has_holes(metadata: &fs::Metadata) -> bool {
    #[cfg(unix)]
    return std::os::unix::fs::MetadataExt::blocks(metadata) * 512 < metadata.len();
    #[cfg(not(unix))]
    {
        let _ = metadata;
        false
    }
}

/// How long after 1970 the file or folder at `path` was made, if its file system keeps that.
pub(crate) fn birth(path: &Path) -> Option<Duration> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
        let found = statx(CWD, path, AtFlags::empty(), StatxFlags::BTIME).ok()?;
        if found.stx_mask & StatxFlags::BTIME.bits() == 0 {
            return None;
        }
        Some(Duration::new(found.stx_btime.tv_sec.try_into().ok()?, found.stx_btime.tv_nsec))
    }
    #[cfg(not(target_os = "linux"))]
    #[expect(clippy::disallowed_methods, reason = "musl is for Linux")]
    {
        path.metadata().ok()?.created().ok()?.duration_since(std::time::UNIX_EPOCH).ok()
    }
}

/// Makes a file durable, where the file system can.
pub fn sync_file(file: &File) -> io::Result<()> {
    sync_with(file, File::sync_all)
}

/// As [`sync_file`], without waiting for its times.
pub fn sync_data(file: &File) -> io::Result<()> {
    sync_with(file, File::sync_data)
}

fn sync_with(file: &File, sync: fn(&File) -> io::Result<()>) -> io::Result<()> {
    let result = sync(file);
    // There std asks for `F_FULLFSYNC`, which shares refuse though they have `fsync`.
    #[cfg(target_vendor = "apple")]
    let result = match result {
        Err(error) if is_unsupported(&error) => rustix::fs::fsync(file).map_err(io::Error::from),
        result => result,
    };
    forgive(result, is_unsupported)
}

/// Makes the names in `folder` durable. Only Unix can, and only Unix needs to.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    #[cfg(unix)]
    {
        // A drop box can be written to but not opened. SMB gives `ENOENT` for a folder
        // that it cannot sync, and some systems `EBADF`, as it is not open for writing.
        let cannot = |error: &io::Error| {
            is_refused(error)
                || error.kind() == ErrorKind::NotFound
                || error.raw_os_error() == Some(rustix::io::Errno::BADF.raw_os_error())
        };
        forgive(File::open(folder).and_then(|folder| sync_file(&folder)), cannot)?;
    }
    #[cfg(not(unix))]
    let _ = folder;
    Ok(())
}

/// Makes `folder` and any above it, durably.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let is_new = |above: &&Path| !above.as_os_str().is_empty() && !above.exists();
    let new = Vec::from_iter(folder.ancestors().take_while(is_new));
    fs::create_dir_all(folder)?;
    new.into_iter().map(folder_of).try_for_each(sync_folder)
}

/// As [`sync_file`] for files that are closed.
pub(crate) fn sync_files(paths: &[&Path]) -> io::Result<()> {
    sync_many(paths, |path| sync_file(&File::options().read(true).write(!cfg!(unix)).open(path)?))
}

/// Makes files and folders durable that were not written as staged files.
pub fn make_durable(files: &[&Path], folders: &[&Path]) -> io::Result<()> {
    // Other systems sync a file only for those who may write to it.
    forgive(sync_files(files), |error| !cfg!(unix) && is_refused(error))?;
    sync_folders(folders)
}

/// As [`sync_folder`] for many.
pub(crate) fn sync_folders(paths: &[&Path]) -> io::Result<()> {
    sync_many(paths, sync_folder)
}

/// For many paths, one call a file system is far quicker than one each.
fn sync_many(paths: &[&Path], sync: impl Fn(&Path) -> io::Result<()>) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if paths.len() > 64 {
        let mut devices = std::collections::BTreeSet::new();
        let synced: io::Result<()> = paths.iter().try_for_each(|path| {
            if devices.insert(std::os::unix::fs::MetadataExt::dev(&path.metadata()?)) {
                let file = File::open(path)?;
                // FUSE reports success, and does not pass the call on.
                if rustix::fs::fstatfs(&file)?.f_type == /* FUSE_SUPER_MAGIC */ 0x6573_5546 {
                    return Err(ErrorKind::Unsupported.into());
                }
                rustix::fs::syncfs(file)?;
            }
            Ok(())
        });
        if !synced.as_ref().is_err_and(is_refused) {
            return synced;
        }
    }
    paths.iter().try_for_each(|path| sync(path))
}

/// Gives the file at `from` the name `to`, in place of any file that has it.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    scope::Scope::Anywhere.replace(from, to)
}

/// Removes a file that others may have open, and frees its name at once.
pub fn remove_open_file(path: &Path) -> io::Result<()> {
    if cfg!(unix) {
        return fs::remove_file(path);
    }
    // Windows may keep a deleted file under its name until the last reader has closed it.
    let random = getrandom::u64().map_err(io::Error::other)?;
    let aside = path.with_file_name(format!("{}{random:016x}", temporary::UNMARKED));
    fs::rename(path, &aside)?;
    fs::remove_file(aside)
}

/// Gives each of two folders the other's name, in one step.
pub(crate) fn exchange(one: &Path, other: &Path) -> io::Result<()> {
    #[cfg(any(target_os = "linux", target_vendor = "apple"))]
    {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        Ok(renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?)
    }
    #[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
    {
        let _ = (one, other);
        Err(ErrorKind::Unsupported.into())
    }
}

/// What came of asking for a lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    /// The caller has it.
    Held,
    /// Another has it.
    Busy,
    /// The file system has no locks.
    Unsupported,
}

/// Tries to lock `file`, which was opened at `path`, until it is closed.
pub fn try_lock(file: &File, path: &Path) -> io::Result<Lock> {
    judge_lock(file.try_lock(), file, path)
}

/// As [`try_lock`], for a lock that others may hold at the same time.
pub fn try_lock_shared(file: &File, path: &Path) -> io::Result<Lock> {
    judge_lock(file.try_lock_shared(), file, path)
}

fn judge_lock(result: Result<(), TryLockError>, file: &File, path: &Path) -> io::Result<Lock> {
    match result {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Ok(Lock::Busy),
        Err(TryLockError::Error(error)) if is_unsupported(&error) => return Ok(Lock::Unsupported),
        // This is how SMB says that another has the lock.
        Err(TryLockError::Error(error)) if error.kind() == ErrorKind::PermissionDenied => {
            return Ok(Lock::Busy);
        }
        Err(TryLockError::Error(error)) => return Err(error),
    }
    // The last holder may have renamed or removed the file between our open and our lock.
    Ok(if is_at(file, path)? { Lock::Held } else { Lock::Busy })
}

/// Whether `path` still names `file`.
fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let ours = same_file::Handle::from_file(file.try_clone()?)?;
    Ok(same_file::Handle::from_path(path).is_ok_and(|found| found == ours))
}

/// For `map_err` on a lock that a store cannot do without.
pub fn lock_is_needed(error: io::Error) -> io::Error {
    if !is_unsupported(&error) {
        return error;
    }
    let why = "this file system has no locks, which a store needs; put the store on a local \
               disk or in a bucket";
    io::Error::new(ErrorKind::Unsupported, why)
}

/// Sets a file's mode, where the file system keeps modes and lets this user.
pub(crate) fn set_permissions(file: &File, permissions: Permissions) -> io::Result<()> {
    forgive(file.set_permissions(permissions), is_refused)
}

/// Gives what root has just made in a store to the owner of its folder, so that an
/// operator's command leaves nothing that the service cannot use.
pub fn hand_over(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, lchown};
        let folder = folder_of(path).metadata()?;
        if folder.uid() != 0 && path.symlink_metadata()?.uid() == 0 {
            forgive(lchown(path, Some(folder.uid()), Some(folder.gid())), is_refused)?;
        }
    }
    #[cfg(not(unix))]
    let _ = path;
    Ok(())
}

/// Opens a store's file to read and write it. A new one is [handed over](hand_over).
pub fn open_or_create(path: &Path) -> io::Result<File> {
    let open =
        |create| File::options().read(true).write(true).create(create).truncate(false).open(path);
    match open(false) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            open(true).and_then(|file| hand_over(path).map(|()| file))
        }
        result => result,
    }
}
