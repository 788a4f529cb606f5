//! Files on their way to a name. The process keeps a list of them, since a signal
//! runs no destructors.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, RwLock};
use std::{io, ops::Deref};

/// What their names start with.
pub(crate) const PREFIX: &str = ".baostream-";

/// The same, for a run that has no [marker](super::marker).
pub(crate) const UNMARKED: &str = ".baostream-tmp-";

/// How to open a file to read and write it. One that `is_private` is made for its owner alone.
pub(super) fn options(is_private: bool) -> OpenOptions {
    let mut options = File::options();
    options.read(true).write(true);
    #[cfg(unix)]
    if is_private {
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    #[cfg(not(unix))]
    let _ = is_private;
    options
}

/// The files to remove, as strings, which compare far quicker than paths. Whoever makes or
/// removes one shares the outer lock meanwhile.
static LISTED: RwLock<Mutex<BTreeSet<OsString>>> = RwLock::new(Mutex::new(BTreeSet::new()));

/// The path of a file that goes when this is dropped, unless it was renamed.
#[derive(Debug)]
pub(crate) struct Temporary(PathBuf);

impl Temporary {
    /// A new file in `folder`, with the usual permissions.
    pub fn create_in(folder: &Path, prefix: &str) -> io::Result<(File, Self)> {
        Self::make_in(folder, prefix, |path| File::create_new(path))
    }

    /// Lets `make` put a file at a new path in `folder`.
    pub fn make_in<T>(
        folder: &Path,
        prefix: &str,
        make: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<(T, Self)> {
        let listed = LISTED.read().unwrap_or_else(PoisonError::into_inner);
        let (made, path) = tempfile::Builder::new().prefix(prefix).make_in(folder, make)?.keep()?;
        listed.lock().unwrap_or_else(PoisonError::into_inner).insert(path.clone().into());
        Ok((made, Self(path)))
    }

    /// A file that was made in another way.
    pub fn adopt(path: PathBuf) -> Self {
        let listed = LISTED.read().unwrap_or_else(PoisonError::into_inner);
        listed.lock().unwrap_or_else(PoisonError::into_inner).insert(path.clone().into());
        Self(path)
    }

    /// A file that stays where it is if it is not renamed.
    pub fn lasting(path: PathBuf) -> Self {
        Self(path)
    }

    /// Lets the file stay, and gives its path.
    pub fn keep(self) -> PathBuf {
        self.unlist(|| {});
        self.0.clone()
    }

    pub fn rename(self, target: &Path) -> io::Result<()> {
        crate::filesystem::rename(&self.0, target)?;
        self.unlist(|| {});
        Ok(())
    }

    /// Takes it off the list, and if it was there calls `then`.
    fn unlist(&self, then: impl FnOnce()) {
        let listed = LISTED.read().unwrap_or_else(PoisonError::into_inner);
        let was_listed =
            listed.lock().unwrap_or_else(PoisonError::into_inner).remove(self.0.as_os_str());
        was_listed.then(then);
    }
}

impl Deref for Temporary {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        self.unlist(|| _ = fs::remove_file(&self.0));
    }
}

/// Holds up all work on temporary files until the result is dropped. A process that forks
/// meanwhile cannot leave its child with a list that is locked for good.
pub fn pause_temporary_files() -> impl Sized {
    LISTED.write().unwrap_or_else(PoisonError::into_inner)
}

/// Removes the temporary files of this process, and lets no thread make another while
/// `exit` runs.
pub fn abandon_temporary_files(exit: impl FnOnce()) {
    let mut listed = LISTED.write().unwrap_or_else(PoisonError::into_inner);
    for path in std::mem::take(listed.get_mut().unwrap_or_else(PoisonError::into_inner)) {
        let _ = fs::remove_file(path);
    }
    exit();
}
