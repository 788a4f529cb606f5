//! A new store is for its owner alone. What is made in a store is as private as the folder that
//! it lies in, so one that its owner has opened up stays readable.

use baostream_files::filesystem::{self, folder_of, hand_over};
use std::fs::File;
use std::{io, path::Path};

/// Takes all access to `path` from its group and from others, where this user can.
pub(crate) fn close_to_others(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let mode = path.metadata()?.permissions().mode();
        // This goes by the path, since closing a descriptor on the catalogue drops SQLite's locks.
        if mode & 0o077 != 0
            && let Err(error) =
                std::fs::set_permissions(path, PermissionsExt::from_mode(mode & !0o077))
            && !filesystem::is_refused(&error)
        {
            return Err(error);
        }
    }
    #[cfg(not(unix))]
    let _ = path;
    Ok(())
}

/// Gives what has just been made in a store the owner and the privacy of its folder.
pub(crate) fn adopt(path: &Path) -> io::Result<()> {
    if is_private(folder_of(path))? {
        close_to_others(path)?;
    }
    hand_over(path)
}

/// Opens a store's file to read and write it. A new one is [adopted](adopt).
pub(crate) fn open_or_create(path: &Path) -> io::Result<File> {
    let is_new = !path.exists();
    let file = filesystem::open_or_create(path)?;
    if is_new {
        adopt(path)?;
    }
    Ok(file)
}

#[cfg(unix)]
fn is_private(folder: &Path) -> io::Result<bool> {
    Ok(std::os::unix::fs::MetadataExt::mode(&folder.metadata()?) & 0o077 == 0)
}

#[cfg(not(unix))]
fn is_private(_: &Path) -> io::Result<bool> {
    Ok(false)
}
