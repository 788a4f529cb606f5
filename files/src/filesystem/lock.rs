//! Lets one run at a time write to a folder.
//!
//! The run locks a file in the folder. Where the file system has no locks, the run that has made
//! the file has the folder, and writes to the file each second to show that it is alive. Another
//! run takes over from one that has stopped doing that, so the first checks, before it gives any
//! file its name, that the file is still its own.

use super::scope::{Opening, Scope};
use super::temporary::Temporary;
use super::{Lock, is_at, is_full, is_refused, sync_data, try_lock};
use baostream_encoding::WriteAt;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// The lock's file. It is never a member of a directory.
pub(crate) const NAME: &str = ".baostream-lock";
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A run that has not written for so long is taken for dead.
const SILENCE: Duration = Duration::from_secs(5);

/// The right to write to a folder, until it is dropped.
pub(crate) enum FolderLock {
    /// The file must go before its lock does.
    Locked {
        path: Temporary,
        file: File,
    },
    Claimed(Claim),
    /// The folder takes no new file, so this run cannot change it much either.
    Unneeded,
}

/// The lock, on a file system that has none.
pub(crate) struct Claim {
    path: Option<Temporary>,
    token: String,
    heart: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

/// Asks for a folder's lock, as often as it takes.
pub(crate) struct Waiter {
    scope: Scope,
    path: PathBuf,
    /// What another run's claim said, and since when.
    seen: Option<(String, Instant)>,
}

impl Waiter {
    pub fn new(scope: &Scope, folder: &Path) -> Self {
        Self { scope: scope.clone(), path: folder.join(NAME), seen: None }
    }

    /// The lock, unless another run has it.
    pub fn try_take(&mut self) -> io::Result<Option<FolderLock>> {
        let (file, is_new) = match self.scope.open(&self.path, Opening::New { is_private: false }) {
            Ok(file) => (file, true),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => match self.open_existing() {
                Err(error) if error.kind() == ErrorKind::NotFound && !self.path.is_symlink() => {
                    return Ok(None);
                }
                opened => (opened?, false),
            },
            Err(error) if takes_no_file(&error) => return Ok(Some(FolderLock::Unneeded)),
            Err(error) => return Err(error),
        };
        let adopt = || Temporary::adopt(&self.scope, self.path.clone());
        match try_lock(&file, &self.path)? {
            Lock::Held => Ok(Some(FolderLock::Locked { path: adopt(), file })),
            Lock::Busy => Ok(None),
            Lock::Unsupported if is_new => {
                Ok(Some(FolderLock::Claimed(Claim::new(file, adopt())?)))
            }
            Lock::Unsupported => self.remove_if_dead(&file).map(|()| None),
        }
    }

    /// It may be another user's, and a local file can be locked by whoever can read it.
    fn open_existing(&self) -> io::Result<File> {
        let opened = self.scope.open(&self.path, Opening::ToWrite);
        opened.or_else(|_| self.scope.open(&self.path, Opening::ToRead))
    }

    fn remove_if_dead(&mut self, file: &File) -> io::Result<()> {
        let text = start_of(file)?;
        match &self.seen {
            Some((seen, since)) if *seen == text && since.elapsed() < SILENCE => {}
            Some((seen, _)) if *seen == text => {
                self.seen = None;
                match self.scope.remove_file(&self.path) {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
            _ => self.seen = Some((text, Instant::now())),
        }
        Ok(())
    }
}

impl FolderLock {
    /// Fails if another run has taken the folder over.
    pub fn check(&self) -> io::Result<()> {
        let stands = match self {
            Self::Claimed(claim) => claim.stands(),
            // An atomic run may have swapped the folder for another.
            Self::Locked { path, file } => is_at(file, path)?,
            Self::Unneeded => true,
        };
        if stands {
            Ok(())
        } else {
            Err(io::Error::other("another download has taken this folder over"))
        }
    }

    /// Whether a run has the lock of `folder`. This leaves no file there.
    pub fn is_held(folder: &Path) -> bool {
        let path = folder.join(NAME);
        File::open(&path).is_ok_and(|file| matches!(try_lock(&file, &path), Ok(Lock::Busy)))
    }
}

impl Claim {
    fn new(mut file: File, path: Temporary) -> io::Result<Self> {
        let token = format!("{:016x}", getrandom::u64().map_err(io::Error::other)?);
        let start = token.clone();
        let mut beat = move |count: u64| {
            file.write_all_at(0, format!("{start} {count}\n").as_bytes())?;
            // Other machines see only what has been synced.
            sync_data(&file)
        };
        beat(0)?;
        let (stop, stopped) = mpsc::channel();
        let thread = std::thread::Builder::new().spawn(move || {
            for count in 1.. {
                if stopped.recv_timeout(HEARTBEAT) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
                // If another run takes over because of this, the next check finds that.
                let _ = beat(count);
            }
        })?;
        Ok(Self { path: Some(path), token, heart: Some((stop, thread)) })
    }

    fn stands(&self) -> bool {
        let Some(Ok(file)) = self.path.as_deref().map(File::open) else { return false };
        start_of(&file).is_ok_and(|text| text.starts_with(&self.token))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // The file is closed first, since such file systems may not remove an open one.
        if let Some((stop, thread)) = self.heart.take() {
            drop(stop);
            let _ = thread.join();
        }
        if !self.stands()
            && let Some(path) = self.path.take()
        {
            path.keep();
        }
    }
}

fn takes_no_file(error: &io::Error) -> bool {
    is_refused(error) || is_full(error) || error.kind() == ErrorKind::ReadOnlyFilesystem
}

fn start_of(file: &File) -> io::Result<String> {
    io::read_to_string(file.take(64))
}
