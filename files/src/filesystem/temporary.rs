//! Files on their way to a name. The process keeps a list of them, since a signal
//! runs no destructors.

use super::scope::{Opening, Scope};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError, RwLock};
use std::{io, ops::Deref};

/// What their names start with.
pub const PREFIX: &str = ".baostream-";

/// The same, for a run that has no [marker](super::marker).
pub(crate) const UNMARKED: &str = ".baostream-tmp-";

/// The files to remove, as strings, which compare far quicker than paths. Whoever makes or
/// removes one shares the outer lock meanwhile.
static LISTED: RwLock<Mutex<BTreeMap<OsString, Scope>>> = RwLock::new(Mutex::new(BTreeMap::new()));

/// The path of a file that goes when this is dropped, unless it was renamed.
#[derive(Debug)]
pub struct Temporary {
    path: PathBuf,
    scope: Scope,
}

impl Temporary {
    /// A new file in `folder`, with the usual permissions.
    pub fn create_in(folder: &Path) -> io::Result<(File, Self)> {
        Self::make_in(folder, |path| Scope::Anywhere.open(path, Opening::New { is_private: false }))
    }

    /// Lets `make` put a file at a new path in `folder`.
    pub fn make_in<T>(
        folder: &Path,
        make: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<(T, Self)> {
        Self::make_within(&Scope::Anywhere, folder, PREFIX, make)
    }

    pub(crate) fn make_within<T>(
        scope: &Scope,
        folder: &Path,
        prefix: &str,
        make: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<(T, Self)> {
        let listed = LISTED.read().unwrap_or_else(PoisonError::into_inner);
        let (made, path) = tempfile::Builder::new().prefix(prefix).make_in(folder, make)?.keep()?;
        let mut listed = listed.lock().unwrap_or_else(PoisonError::into_inner);
        listed.insert(path.clone().into(), scope.clone());
        Ok((made, Self { path, scope: scope.clone() }))
    }

    /// A file that was made in another way.
    pub(crate) fn adopt(scope: &Scope, path: PathBuf) -> Self {
        let listed = LISTED.read().unwrap_or_else(PoisonError::into_inner);
        let mut listed = listed.lock().unwrap_or_else(PoisonError::into_inner);
        listed.insert(path.clone().into(), scope.clone());
        Self { path, scope: scope.clone() }
    }

    /// A file that stays where it is if it is not renamed.
    pub fn lasting(path: PathBuf) -> Self {
        Self::lasting_within(&Scope::Anywhere, path)
    }

    pub(crate) fn lasting_within(scope: &Scope, path: PathBuf) -> Self {
        Self { path, scope: scope.clone() }
    }

    /// Lets the file stay, and gives its path.
    pub fn keep(self) -> PathBuf {
        self.unlist(|| {});
        self.path.clone()
    }

    /// Gives the file the name `target`, in place of any file that has it.
    pub fn rename(self, target: &Path) -> io::Result<()> {
        self.scope.replace(&self.path, target)?;
        self.unlist(|| {});
        Ok(())
    }

    /// Takes it off the list, and if it was there calls `then`.
    fn unlist(&self, then: impl FnOnce()) {
        let listed = LISTED.read().unwrap_or_else(PoisonError::into_inner);
        let removed =
            listed.lock().unwrap_or_else(PoisonError::into_inner).remove(self.path.as_os_str());
        if removed.is_some() {
            then();
        }
    }
}

impl Deref for Temporary {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        self.unlist(|| _ = self.scope.remove_file(&self.path));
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
    for (path, scope) in std::mem::take(listed.get_mut().unwrap_or_else(PoisonError::into_inner)) {
        let _ = scope.remove_file(path.as_ref());
    }
    exit();
}
