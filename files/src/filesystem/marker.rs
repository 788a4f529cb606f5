//! Lets a run clear the temporary files of an earlier one that was killed.
//!
//! A run that writes to a target holds the lock of `.baostream-TAG`, and names its
//! temporary files `.baostream-TAG-*`; the tag is a digest of the target's path. A marker
//! that is found unlocked was left by a dead run, and only then is anything searched.

use crate::filesystem::scope::{Opening, Scope};
use crate::filesystem::temporary::{PREFIX, Temporary, UNMARKED};
use crate::filesystem::{Lock, folder_of, lock, partial, try_lock};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::Path;

/// Shows that a run is alive, until it is dropped. Drop it after the run's files.
#[derive(Debug, Default)]
pub struct Marker {
    held: Option<LockedMarker>,
    /// Where the run may write.
    pub(crate) scope: Scope,
}

/// The file must go before its lock does.
#[derive(Debug)]
struct LockedMarker {
    prefix: String,
    _path: Temporary,
    _lock: File,
}

impl Marker {
    /// For a run that writes files anywhere under `folder`, which must exist.
    pub fn for_folder(folder: &Path) -> Self {
        Self::within(Scope::Anywhere, folder)
    }

    pub(crate) fn within(scope: Scope, folder: &Path) -> Self {
        Self::new(scope, folder, "".as_ref(), usize::MAX)
    }

    /// For a run whose temporary files are cleared in some other way.
    pub(crate) fn unheld(scope: Scope) -> Self {
        Self { held: None, scope }
    }

    pub(crate) fn for_file(target: &Path) -> Self {
        let name = target.file_name().unwrap_or_default();
        Self::new(Scope::Anywhere, folder_of(target), name.as_ref(), 1)
    }

    /// Where another run has the marker, or there are no locks, this one does without.
    fn new(scope: Scope, folder: &Path, name: &Path, depth: usize) -> Self {
        Self { held: LockedMarker::take(&scope, folder, name, depth).ok().flatten(), scope }
    }

    /// What the names of the run's temporary files start with.
    pub(crate) fn prefix(&self) -> &str {
        self.held.as_ref().map_or(UNMARKED, |held| &held.prefix)
    }

    /// Whether a file of this name is a marker or a temporary file, of any run. A user's own
    /// name may start as theirs do.
    pub(crate) fn is_temporary(name: &OsStr) -> bool {
        let name = name.to_str().unwrap_or_default();
        let tag = name.strip_prefix(PREFIX).and_then(|rest| rest.split('-').next());
        let is_tag = |tag: &str| tag.len() == 16 && tag.bytes().all(|it| it.is_ascii_hexdigit());
        name.starts_with(UNMARKED) || name == lock::NAME || tag.is_some_and(is_tag)
    }

    /// Whether a file of this name may belong to a run that is alive.
    pub(crate) fn is_in_use(&self, name: &OsStr) -> bool {
        match &self.held {
            Some(_) if name == lock::NAME => true,
            Some(held) => format!("{}-", name.display()).starts_with(&held.prefix),
            None => Self::is_temporary(name),
        }
    }
}

impl LockedMarker {
    fn take(scope: &Scope, folder: &Path, name: &Path, depth: usize) -> io::Result<Option<Self>> {
        let target = folder.canonicalize()?.join(name);
        let mut hasher = baostream_encoding::Mode::PLAIN.hasher();
        let digest = hasher.update(target.as_os_str().as_encoded_bytes()).finalize();
        let marker = format!("{PREFIX}{}", &digest.to_hex()[..16]);
        let path = folder.join(&marker);
        let prefix = marker + "-";
        let is_left = path.symlink_metadata().is_ok_and(|found| found.is_file());
        let opening = if is_left { Opening::ToWrite } else { Opening::New { is_private: false } };
        let file = scope.open(&path, opening)?;
        match try_lock(&file, &path)? {
            Lock::Held => {}
            Lock::Busy => return Ok(None),
            Lock::Unsupported => return scope.remove_file(&path).map(|()| None),
        }
        if is_left {
            let found = walkdir::WalkDir::new(folder).min_depth(1).max_depth(depth);
            for entry in found.into_iter().flatten() {
                if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()) {
                    // One that stays is only clutter.
                    let _ = scope.remove_file(entry.path());
                }
            }
        }
        Ok(Some(Self { prefix, _path: Temporary::adopt(scope, path), _lock: file }))
    }
}

/// Whether it is a temporary or partial file of some run.
pub(crate) fn is_leftover(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    Marker::is_temporary(name) || name.as_encoded_bytes().ends_with(partial::ENDING.as_bytes())
}
