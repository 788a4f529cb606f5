//! The calls that change a file system, either anywhere or only below one folder.

use cap_std::fs::Dir;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Where changes may land. Its calls take whole paths.
#[derive(Debug, Clone, Default)]
pub(crate) enum Scope {
    /// Wherever a path leads.
    #[default]
    Anywhere,
    /// Below an open folder. The system resolves each path from that folder's handle, and refuses
    /// one that leads out, even through a link that another process has only just made.
    Below(Arc<OpenFolder>),
}

#[derive(Debug)]
pub(crate) struct OpenFolder {
    handle: Dir,
    /// Its path as it was given, and as the paths of temporary files have it.
    spellings: [PathBuf; 2],
}

/// How a file is opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Opening {
    ToRead,
    ToWrite,
    /// To write, and made if it is not there. A private one is for its owner alone.
    OrCreate {
        is_private: bool,
    },
    /// As `OrCreate`, but it must not be there.
    New {
        is_private: bool,
    },
}

/// The options of `std` and of `cap_std` have the same methods, and no trait.
macro_rules! options {
    ($module:ident, $opening:expr) => {{
        let mut options = $module::OpenOptions::new();
        options.read(true).write($opening != Opening::ToRead);
        options.create(matches!($opening, Opening::OrCreate { .. }));
        options.create_new(matches!($opening, Opening::New { .. }));
        #[cfg(unix)]
        if let Opening::OrCreate { is_private: true } | Opening::New { is_private: true } = $opening
        {
            options.mode(0o600);
        }
        options
    }};
}

impl Scope {
    pub fn below(folder: &Path) -> io::Result<Self> {
        let handle = Dir::open_ambient_dir(folder, cap_std::ambient_authority())?;
        let spellings = [folder.to_owned(), std::path::absolute(folder)?];
        Ok(Self::Below(Arc::new(OpenFolder { handle, spellings })))
    }

    pub fn open(&self, path: &Path, opening: Opening) -> io::Result<File> {
        use cap_std::fs as cap_fs;
        #[cfg(unix)]
        use {cap_std::fs::OpenOptionsExt as _, std::os::unix::fs::OpenOptionsExt as _};
        match self {
            Self::Anywhere => options!(fs, opening).open(path),
            Self::Below(top) => {
                let file = top.handle.open_with(top.inside(path)?, &options!(cap_fs, opening))?;
                Ok(file.into_std())
            }
        }
    }

    pub fn create_folders(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Anywhere => fs::create_dir_all(path),
            Self::Below(top) => top.handle.create_dir_all(top.inside(path)?),
        }
    }

    pub fn remove_file(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Anywhere => fs::remove_file(path),
            Self::Below(top) => top.handle.remove_file(top.inside(path)?),
        }
    }

    pub fn remove_folder(&self, path: &Path) -> io::Result<()> {
        match self {
            Self::Anywhere => fs::remove_dir(path),
            Self::Below(top) => top.handle.remove_dir(top.inside(path)?),
        }
    }

    /// Makes a link at `path`. Its target is only text, and may lead anywhere.
    #[cfg(unix)]
    pub fn make_link(&self, path: &Path, target: &str) -> io::Result<()> {
        match self {
            Self::Anywhere => std::os::unix::fs::symlink(target, path),
            Self::Below(top) => top.handle.symlink_contents(target, top.inside(path)?),
        }
    }

    /// Makes a link at `path`.
    #[cfg(windows)]
    pub fn make_link(&self, path: &Path, target: &str) -> io::Result<()> {
        use std::os::windows::fs::{symlink_dir, symlink_file};
        let target = target.replace('/', "\\");
        match (self, path.with_file_name(&target).is_dir()) {
            (Self::Anywhere, true) => symlink_dir(target, path),
            (Self::Anywhere, false) => symlink_file(target, path),
            (Self::Below(top), true) => top.handle.symlink_dir(target, top.inside(path)?),
            (Self::Below(top), false) => top.handle.symlink_file(target, top.inside(path)?),
        }
    }

    /// Gives the file at `from` the name `to`, in place of any file that has it.
    pub fn replace(&self, from: &Path, to: &Path) -> io::Result<()> {
        let Err(error) = self.rename(from, to) else { return Ok(()) };
        if !to.symlink_metadata().is_ok_and(|found| found.is_file()) {
            return Err(error);
        }
        match error.kind() {
            // SFTP and WebDAV mounts rename only to a name that is free.
            ErrorKind::AlreadyExists | ErrorKind::PermissionDenied => {
                let old = from.with_added_extension("old");
                if old.symlink_metadata().is_ok() || self.rename(to, &old).is_err() {
                    return Err(error);
                }
                self.rename(from, to).inspect_err(|_| _ = self.rename(&old, to))?;
                // The new file has its name, whatever becomes of the old one.
                let _ = self.remove_file(&old);
                Ok(())
            }
            ErrorKind::ResourceBusy | ErrorKind::CrossesDevices => Err(io::Error::new(
                error.kind(),
                "the file is in use or is a mount point, so it cannot be replaced; close it, \
                 mount its folder instead, or write to another name",
            )),
            _ => Err(error),
        }
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        match self {
            Self::Anywhere => fs::rename(from, to),
            Self::Below(top) => top.handle.rename(top.inside(from)?, &top.handle, top.inside(to)?),
        }
    }
}

impl OpenFolder {
    fn inside<'a>(&self, path: &'a Path) -> io::Result<&'a Path> {
        let inside = self.spellings.iter().find_map(|top| path.strip_prefix(top).ok());
        inside.ok_or_else(|| io::Error::new(ErrorKind::InvalidInput, "it lies outside the folder"))
    }
}
