//! Verified members wait here, closed, for their names.

use super::job::Job;
use super::plan::Want;
use super::record::Record;
use super::report::{FolderReport, failure};
use super::survey::{PathState, describe};
use crate::StagedFile;
use crate::filesystem::lock::FolderLock;
use crate::filesystem::marker::Marker;
use crate::filesystem::staged::StagedGroup;
use crate::folder::{place_within, set_executable};
use baostream_blob::{Error, Event};
use baostream_encoding::Params;
use std::collections::{HashMap, HashSet};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// What the name of a held file starts with. Its hash follows.
pub(super) const HELD: &str = ".baostream.";

/// The files of one run that have no names yet. All calls block, except `fail` and `is_full`.
pub(super) struct Staging {
    pub job: Arc<Job>,
    state: Mutex<State>,
    committing: Mutex<()>,
    is_full: AtomicBool,
    /// It must outlast the files in `state`.
    pub marker: Marker,
    lock: FolderLock,
}

#[derive(Default)]
struct State {
    /// The files that may take their names at any time.
    ready: StagedGroup,
    held: Held,
    /// The folders that are known to be there, with no link on the way to them.
    folders: HashSet<String>,
    report: FolderReport,
}

/// The files that take their names only once every member has verified.
#[derive(Default)]
pub(super) struct Held {
    pub files: StagedGroup,
    /// Where each member is until then.
    pub paths: HashMap<usize, PathBuf>,
}

/// Where a member's bytes came from.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    Local,
    /// From the source, except for `reused` bytes that were on this machine.
    Source {
        reused: u64,
    },
}

impl Staging {
    pub fn new(job: Arc<Job>, marker: Marker, lock: FolderLock, report: FolderReport) -> Self {
        let state = Mutex::new(State { report, ..State::default() });
        Self {
            job,
            state,
            committing: Mutex::default(),
            is_full: AtomicBool::default(),
            marker,
            lock,
        }
    }

    /// Takes the verified bytes of a member.
    pub fn put(&self, want: Want, bytes: &[u8], origin: Origin) {
        let size = bytes.len() as u64;
        let result = self.begin(want, false, None).and_then(|(mut file, path)| {
            file.file().write_all(bytes).map_err(Error::at(&path))?;
            self.accept(want, file, size, origin)
        });
        match (result, origin) {
            (Ok(()), Origin::Local) => self.job.tell(Event::Reused(size)),
            (Ok(()), Origin::Source { .. }) => self.job.tell(Event::Transferred(size)),
            (Err(error), _) => self.fail(want, error),
        }
    }

    /// A file to write a member to, and the path that it stands for. One that `may_resume`
    /// has what an earlier run left. It is no more readable than `source`, or than the file that
    /// has its path in the base.
    pub fn begin(
        &self,
        want: Want,
        may_resume: bool,
        source: Option<&Path>,
    ) -> Result<(StagedFile, PathBuf), Error> {
        let job = &self.job;
        let member = self.job.member(want.member);
        let name = match want.path_state {
            // Its own folder cannot be made yet, so it waits in the nearest that is there.
            PathState::Free(nearest) | PathState::Blocked(nearest) if self.holds(want) => {
                format!("{}{HELD}{}", &member.path[..nearest], member.hash)
            }
            _ => member.path.clone(),
        };
        let path = job.folder.join(&name);
        let folder = name.rsplit_once('/').map_or("", |(folder, _)| folder);
        if !self.state().folders.contains(folder) {
            place_within(&self.marker.scope, &job.folder, &name)?;
            self.state().folders.insert(folder.into());
        }
        let is_new = match path.symlink_metadata() {
            Ok(found) if found.is_file() => false,
            Ok(found) => return Err(Error::InTheWay(describe(found.file_type()))),
            Err(error) if error.kind() == ErrorKind::NotFound => true,
            // Found only at the rename, this would fail the files that are committed with it.
            Err(error) => return Err(Error::at(&path)(error)),
        };
        let in_base = job.in_base(want.member);
        let sources = Vec::from_iter([source, in_base.as_deref()].into_iter().flatten());
        let file = if may_resume && self.is_free(&format!("{name}{}", StagedFile::PARTIAL_ENDING)) {
            StagedFile::resume_within(&self.marker.scope, &path, &sources)
        } else if is_new && sources.is_empty() {
            StagedFile::create_new(&path, &self.marker)
        } else {
            StagedFile::derive_marked(&path, &sources, &self.marker)
        };
        Ok((file.map_err(Error::at(&path))?, path))
    }

    /// Whether a partial file may have this path.
    fn is_free(&self, path: &str) -> bool {
        let directory = &self.job.directory;
        let found = self.job.folder.join(path).symlink_metadata();
        directory.entry(path).is_none()
            && !directory.has_folder(path)
            && !found.is_ok_and(|found| !found.is_file())
    }

    fn holds(&self, want: Want) -> bool {
        self.job.options.delays || matches!(want.path_state, PathState::Blocked(_))
    }

    /// Takes a file from [`Staging::begin`] whose `size` bytes are verified.
    pub fn accept(
        &self,
        want: Want,
        mut file: StagedFile,
        size: u64,
        origin: Origin,
    ) -> Result<(), Error> {
        let target = self.job.target(want.member);
        let mut closed = StagedGroup::default();
        if let Some(executable) = self.job.executable(want.member) {
            set_executable(file.file(), executable).map_err(Error::at(&target))?;
        }
        let member = self.job.member(want.member);
        let hash = match self.job.checksum(want.member) {
            Some(_) => {
                Params::default().hash_file(&*file.file()).map_err(Error::at(&target))?.hash()
            }
            None => member.hash,
        };
        Record::stamp(file.file(), &member.path, hash);
        let held_at = file.path().filter(|_| self.holds(want)).map(Path::to_owned);
        file.join_as(&mut closed, &target).map_err(Error::at(&target))?;
        drop(file);

        let state = &mut *self.state();
        match held_at {
            Some(path) => {
                state.held.files.append(closed);
                state.held.paths.insert(want.member, path);
            }
            None => state.ready.append(closed),
        }
        let report = &mut state.report;
        let (count, reused) = match origin {
            Origin::Local => (&mut report.copied, size),
            Origin::Source { reused } => (&mut report.fetched, reused),
        };
        *count += 1;
        report.size += size;
        report.reused += reused;
        Ok(())
    }

    /// Gives up on a member.
    pub fn fail(&self, want: Want, error: Error) {
        if error.is_full() {
            self.is_full.store(true, Relaxed);
        }
        self.state().report.failures.push(failure(&self.job.member(want.member).path, error));
    }

    /// Whether the disk has filled up, so that there is no use in starting on more members.
    pub fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// Syncs the files that need not wait for the end, all together, and gives them their names.
    pub fn commit(&self) -> Result<(), Error> {
        let _turn = self.pause_commits();
        let ready = std::mem::take(&mut self.state().ready);
        let folder = &self.job.folder;
        let synced = ready.sync().map_err(Error::at(folder))?;
        self.check_lock()?;
        synced.commit(folder).map_err(Error::at(folder))
    }

    /// No file is replaced until the result is dropped.
    pub fn pause_commits(&self) -> MutexGuard<'_, ()> {
        self.committing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn check_lock(&self) -> Result<(), Error> {
        self.lock.check().map_err(Error::at(&self.job.folder))
    }

    /// What is left after the last commit.
    pub fn close(&self) -> (Held, FolderReport) {
        let State { held, report, .. } = std::mem::take(&mut *self.state());
        (held, report)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
