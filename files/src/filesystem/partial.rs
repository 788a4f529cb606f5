//! The file in which a download collects, and which outlasts a run that fails.
//!
//! It is `TARGET.baostream.part`, a name that nothing else has a use for. One run at a time writes
//! to it: the one that has its lock, or where there are no locks, the one that has moved it to a
//! name of its own.

use super::scope::{Opening, Scope};
use super::temporary::{Temporary, UNMARKED};
use super::{Lock, folder_of, try_lock};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

pub(crate) const ENDING: &str = ".baostream.part";

#[derive(Debug)]
pub(super) struct Partial {
    /// Where the next run looks for it.
    home: PathBuf,
    /// Where it is now.
    pub path: PathBuf,
    pub scope: Scope,
}

impl Partial {
    /// Opens that of `target`. One that `is_private` is made for its owner alone.
    pub fn open(scope: &Scope, target: &Path, is_private: bool) -> io::Result<(File, Self)> {
        let home = with_ending(target, ENDING);
        if home.symlink_metadata().is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other(format!("{home:?} is in the way, and is not a file")));
        }
        let file = scope.open(&home, Opening::OrCreate { is_private })?;
        match try_lock(&file, &home)? {
            Lock::Held => Ok((file, Self { path: home.clone(), home, scope: scope.clone() })),
            Lock::Busy => {
                Err(io::Error::new(ErrorKind::WouldBlock, "another process is writing it"))
            }
            Lock::Unsupported => {
                drop(file);
                Self::take(scope, home, is_private)
            }
        }
    }

    /// Moves the file at `home` out of the reach of other runs.
    fn take(scope: &Scope, home: PathBuf, is_private: bool) -> io::Result<(File, Self)> {
        let ((), path) = Temporary::make_within(scope, folder_of(&home), UNMARKED, |path| {
            scope.open(path, Opening::New { is_private }).map(drop)
        })?;
        let path = path.keep();
        match scope.replace(&home, &path) {
            // Another run was quicker, and this one starts from nothing.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => {
                let _ = scope.remove_file(&path);
                return Err(error);
            }
            Ok(()) => {}
        }
        Ok((scope.open(&path, Opening::ToWrite)?, Self { home, path, scope: scope.clone() }))
    }

    /// Leaves it for the next run. A failure here costs only what was downloaded.
    pub fn leave(&self, file: &File) {
        if file.metadata().is_ok_and(|file| file.len() == 0) {
            let _ = self.scope.remove_file(&self.path);
        } else if self.path != self.home {
            let _ = self.scope.rename(&self.path, &self.home);
        }
    }
}

/// `target` with `ending`, or a digest of its name where that would be too long for a name.
pub(super) fn with_ending(target: &Path, ending: &str) -> PathBuf {
    let mut name = target.file_name().unwrap_or_default().to_owned();
    if name.len() + ending.len() > 255 {
        let mut hasher = baostream_encoding::Mode::PLAIN.hasher();
        name = hasher.update(name.as_encoded_bytes()).finalize().to_string().into();
    }
    name.push(ending);
    target.with_file_name(name)
}
