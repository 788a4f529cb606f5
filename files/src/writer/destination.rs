//! A folder as the destination of a copy. The copy goes by hash, so each blob comes once, and
//! is written to the path of every member that has it.

use super::plan::Want;
use super::staging::{Origin, Staging};
use super::survey::PathState;
use crate::filesystem::has_holes;
use async_trait::async_trait;
use baostream_blob::{
    Blob, Bulk, Destination, Error, Event, Filled, Listener, Partial, Role, Wanted, unblock,
    write_keeping_holes,
};
use baostream_encoding::{Hash, Mode, Params, ReadAt};
use bytes::Bytes;
use rayon::prelude::*;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Clones share it. The job's own listener hears of its progress.
#[derive(Clone)]
pub(super) struct FolderDestination {
    staging: Arc<Staging>,
    /// The members that are neither staged nor failed. The source is asked for the first of each.
    waiting: Arc<Mutex<HashMap<Hash, Vec<Want>>>>,
}

impl FolderDestination {
    /// Also gives the blobs of `wants`.
    pub fn new(staging: Arc<Staging>, wants: &[Want]) -> (Self, Vec<Wanted>) {
        let mut waiting: HashMap<Hash, Vec<Want>> = HashMap::with_capacity(wants.len());
        let mut wanted = Vec::with_capacity(wants.len());
        for want in wants {
            let hash = staging.job.member(want.member).hash;
            let members = waiting.entry(hash).or_insert_with(|| Vec::with_capacity(1));
            if members.is_empty() {
                wanted.push(Wanted::new(hash, staging.job.size(want.member), Role::Member));
            }
            members.push(*want);
        }
        (Self { staging, waiting: Arc::new(Mutex::new(waiting)) }, wanted)
    }

    /// Stages a blob from what the disk has, and gives it back if that fails. This blocks.
    fn take_local(&self, mut wanted: Wanted) -> Option<Wanted> {
        let job = &self.staging.job;
        if wanted.hash == Mode::PLAIN.hasher().finalize() {
            for want in self.take_members(wanted.hash) {
                self.staging.put(want, &[], Origin::Local);
            }
        } else if let Some(path) = job.index.find(wanted.hash) {
            self.copy_from_path(wanted.hash, &path);
        }
        let first = self.first_member(wanted.hash)?;
        wanted.has_older =
            first.path_state == PathState::Taken || job.in_base(first.member).is_some();
        Some(wanted)
    }

    /// Copies the file at `path` to each member with `hash`, and leaves those waiting for which
    /// that fails. If it is the folder that fails, the source meets that too and reports it.
    fn copy_from_path(&self, hash: Hash, path: &Path) {
        let Ok(file) = File::open(path) else { return };
        let mut members = self.take_members(hash);
        members.retain(|want| self.copy(*want, &file, Some(path)).is_err());
        self.waiting().insert(hash, members);
    }

    /// Stages a copy of `source` that is no more readable than the file at `limit`.
    fn copy(&self, want: Want, source: &File, limit: Option<&Path>) -> Result<(), Error> {
        if self.staging.is_full() {
            return Err(Error::Stopped);
        }
        let expected = self.staging.job.member(want.member).hash;
        let (mut staged, path) = self.staging.begin(want, false, limit)?;
        copy_file(source, staged.file()).map_err(Error::at(&path))?;
        // The source may have changed since it was hashed.
        let root = Params::default().hash_file(&*staged.file()).map_err(Error::at(&path))?;
        let is_right = self.staging.job.is_content(want.member, staged.file(), root.hash());
        if !is_right.map_err(Error::at(&path))? {
            return Err(Error::Mismatch { expected, actual: root.hash() });
        }
        let size = root.verified_len().get();
        self.staging.accept(want, staged, size, Origin::Local)?;
        self.staging.job.tell(Event::Reused(size));
        Ok(())
    }

    /// The file for the first member with this blob that can have one. This blocks.
    fn open_partial(&self, wanted: &Wanted) -> Result<Partial, Error> {
        let job = &self.staging.job;
        let is_large = wanted.size.is_none_or(|size| size > Bulk::SMALL);
        let may_resume = is_large && !job.options.discards_unfinished;
        let (want, mut staged, path) = loop {
            let want = self.first_member(wanted.hash).ok_or(Error::NotFound(wanted.hash))?;
            match self.staging.begin(want, may_resume, None) {
                Ok((staged, path)) => break (want, staged, path),
                Err(error) => match self.waiting().get_mut(&wanted.hash) {
                    Some(members) if members.len() > 1 => {
                        self.staging.fail(members.remove(0), error)
                    }
                    _ => return Err(error),
                },
            }
        };
        let mut old = None;
        if want.path_state == PathState::Taken {
            old = File::open(job.target(want.member)).ok();
        }
        let base = job.in_base(want.member);
        let older = [old.as_ref().map(File::metadata), base.as_deref().map(Path::metadata)];
        let file = staged.file().try_clone().map_err(Error::at(&path))?;
        let leftover = staged.foreign_partial();
        let destination = self.clone();
        let hash = wanted.hash;
        let accept = move |Filled { size, reused }| {
            let twins = destination.waiting().insert(hash, vec![want]).unwrap_or_default();
            // Their bytes came from the source, so whom the first is private to does not matter.
            for twin in twins.into_iter().skip(1) {
                if let Err(error) = destination.copy(twin, staged.file(), None) {
                    destination.staging.fail(twin, error);
                }
            }
            destination.staging.accept(want, staged, size, Origin::Source { reused })?;
            destination.take_members(hash);
            Ok(())
        };
        let keeps_holes = older.iter().flatten().flatten().any(has_holes);
        Ok(Partial { file, path, old, base, leftover, keeps_holes, on_accept: Box::new(accept) })
    }

    /// Ends the copy once the disk is full.
    fn check_room(&self) -> Result<(), Error> {
        if self.staging.is_full() { Err(Error::Stopped) } else { Ok(()) }
    }

    fn first_member(&self, hash: Hash) -> Option<Want> {
        self.waiting().get(&hash)?.first().copied()
    }

    fn take_members(&self, hash: Hash) -> Vec<Want> {
        self.waiting().remove(&hash).unwrap_or_default()
    }

    fn waiting(&self) -> MutexGuard<'_, HashMap<Hash, Vec<Want>>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Destination for FolderDestination {
    /// The plan has verified the files that are right, so this looks for the others' content.
    async fn missing(&self, wanted: Vec<Wanted>, _: &Listener) -> Result<Vec<Wanted>, Error> {
        let destination = self.clone();
        let missing = unblock(move || {
            // It reads files that a commit would replace.
            let _paused = destination.staging.pause_commits();
            wanted.into_par_iter().filter_map(|wanted| destination.take_local(wanted)).collect()
        });
        let missing = missing.await;
        self.check_room().map(|()| missing)
    }

    async fn take_blob(
        &self,
        wanted: &Wanted,
        blob: Blob,
        listener: &Listener,
    ) -> Result<(), Error> {
        let destination = self.clone();
        let wanted = wanted.clone();
        unblock(move || destination.open_partial(&wanted)).await?.fill_from(blob, listener).await
    }

    async fn take_small(&self, blobs: Vec<(Wanted, Bytes)>, _: &Listener) -> Result<(), Error> {
        let destination = self.clone();
        unblock(move || {
            for (wanted, bytes) in blobs {
                let mut origin = Origin::Source { reused: 0 };
                for want in destination.take_members(wanted.hash) {
                    destination.check_room()?;
                    destination.staging.put(want, &bytes, origin);
                    origin = Origin::Local;
                }
            }
            destination.check_room()
        })
        .await
    }

    fn takes_files(&self) -> bool {
        true
    }

    async fn take_files(
        &self,
        files: Vec<(Wanted, PathBuf)>,
        _: &Listener,
    ) -> Result<Vec<Wanted>, Error> {
        let destination = self.clone();
        let copy = move |(wanted, path): (Wanted, PathBuf)| {
            destination.copy_from_path(wanted.hash, &path);
            destination.first_member(wanted.hash).map(|_| wanted)
        };
        Ok(unblock(move || files.into_par_iter().filter_map(copy).collect()).await)
    }

    async fn partial_file(&self, wanted: &Wanted, _: &Listener) -> Result<Option<Partial>, Error> {
        let destination = self.clone();
        let wanted = wanted.clone();
        unblock(move || destination.open_partial(&wanted).map(Some)).await
    }

    fn note_failure(&self, wanted: &Wanted, error: Error) -> Result<(), Error> {
        if let Some((first, twins)) = self.take_members(wanted.hash).split_first() {
            for twin in twins {
                self.staging.fail(*twin, error.duplicate());
            }
            self.staging.fail(*first, error);
        }
        self.check_room()
    }

    async fn commit(&self) -> Result<(), Error> {
        let staging = self.staging.clone();
        unblock(move || staging.commit()).await
    }
}

/// Copies all of `source`. The copy shares its blocks where the file system can, and has its holes.
fn copy_file(mut source: &File, target: &mut File) -> io::Result<()> {
    const STEP: u64 = 1 << 20;
    let metadata = source.metadata()?;
    if !has_holes(&metadata) {
        source.rewind()?;
        return io::copy(&mut source, target).map(drop);
    }
    let mut buffer = vec![0; metadata.len().min(STEP) as usize];
    for offset in (0..metadata.len()).step_by(STEP as usize) {
        let bytes = &mut buffer[..STEP.min(metadata.len() - offset) as usize];
        source.read_exact_at(offset, bytes)?;
        write_keeping_holes(target, offset, bytes)?;
    }
    target.set_len(metadata.len())
}
