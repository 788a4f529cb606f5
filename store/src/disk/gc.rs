//! Deletes what nothing keeps, and what killed processes left behind.

use super::Disk;
use super::catalogue::BLOBS;
use super::change::{Change, micros};
use super::connection::Fault;
use super::record::{Queries, Record, hash_at};
use crate::store::backend::Collection;
use crate::store::batch::{LOCK, WAITING, WORKSPACE, lock_file};
use crate::store::feeds::seconds_now;
use crate::store::lifetime::{self, Claims, Records};
use crate::{Error, Garbage};
use baostream_encoding::Hash;
use baostream_files::filesystem::{lock_is_needed, temporary};
use rusqlite::{Connection, params};
use std::fs::{self, DirEntry};
use std::io;

/// Finds in one pass the few blobs that are worth judging. An edition is the time of a write.
const UNKEPT: &str = "SELECT hash FROM blobs WHERE NOT added
    AND hash NOT IN (SELECT hash FROM names)
    AND hash NOT IN (SELECT hash FROM members)
    AND hash NOT IN (SELECT hash FROM cache)
    AND (?1 IS NULL OR edition < ?1 AND hash NOT IN (SELECT hash FROM earlier_states WHERE until > ?2))
    LIMIT ?3";

/// How many blobs to delete in a commit, once a commit of more has found no room.
const FIRST_STEP: usize = 1024;

impl Disk {
    pub(super) fn collect_garbage(&self, collection: Collection) -> Result<Garbage, Error> {
        let Collection { dry_run, most_cached, spares } = collection;
        // This comes first, since on a full disk it makes room for the commit.
        let abandoned =
            self.sweep_workspaces(dry_run).map_err(Error::at(&self.root.join(WAITING)))?;
        let set_aside = self.sweep_set_aside(dry_run).map_err(Error::at(&self.root.join(BLOBS)))?;
        let mut strays = self.strays()?;
        self.refuse_loss(&strays)?;
        let mut garbage = Garbage { bytes: abandoned + set_aside, ..Garbage::default() };
        // One commit is quickest, but on a full disk only a small one finds room.
        let mut limit = usize::MAX;
        loop {
            let step = self.free(|change| {
                change.dry_run = dry_run;
                change.spares = spares;
                change.collect(&strays, limit, most_cached)?;
                Ok(std::mem::take(&mut change.garbage))
            });
            match step {
                Ok(step) => {
                    let is_last = step.blobs.len() < limit;
                    garbage.blobs.extend(step.blobs);
                    garbage.bytes += step.bytes;
                    if is_last {
                        break;
                    }
                    strays.clear();
                    limit = limit.saturating_mul(2);
                }
                Err(error) if error.is_full() && limit > 1 && !dry_run => {
                    limit = (limit / 4).clamp(1, FIRST_STEP);
                }
                Err(error) => return Err(error),
            }
        }
        garbage.blobs.sort_unstable_by_key(|hash| *hash.as_bytes());
        Ok(garbage)
    }

    /// The files that no record had a use for just now.
    pub(super) fn strays(&self) -> Result<Vec<DirEntry>, Error> {
        let folder = self.root.join(BLOBS);
        let mut strays = Vec::new();
        for file in fs::read_dir(&folder).map_err(Error::at(&folder))? {
            let file = file.map_err(Error::at(&folder))?;
            if self.catalogue.read(|db| Ok(stray(db, &file)?))?.is_some() {
                strays.push(file);
            }
        }
        Ok(strays)
    }

    /// On Windows, a blob's file is renamed before it is deleted. This removes the files whose
    /// process was killed between the two, and returns their bytes.
    fn sweep_set_aside(&self, dry_run: bool) -> io::Result<u64> {
        let mut bytes = 0;
        for file in fs::read_dir(self.root.join(BLOBS))? {
            let file = file?;
            if !file.file_name().to_string_lossy().starts_with(temporary::PREFIX) {
                continue;
            }
            // Neither call works on a file that has been deleted but that a reader still has open.
            if let Ok(found) = file.metadata()
                && (dry_run || fs::remove_file(file.path()).is_ok())
            {
                bytes += found.len();
            }
        }
        Ok(bytes)
    }

    /// Removes the workspaces that no process holds, and returns their bytes.
    fn sweep_workspaces(&self, dry_run: bool) -> io::Result<u64> {
        let waiting = self.root.join(WAITING);
        // The lock may not be there yet, and a full disk may have no inode for it.
        if fs::read_dir(&waiting)?.next().is_none() {
            return Ok(0);
        }
        let gate = lock_file(&waiting.join(LOCK))?;
        gate.lock().map_err(lock_is_needed)?;
        let mut bytes = 0;
        for entry in fs::read_dir(&waiting)? {
            let entry = entry?;
            let sweep = || {
                let is_ours = entry.file_name().to_string_lossy().starts_with(WORKSPACE);
                if !is_ours || !entry.file_type()?.is_dir() || is_held(&entry)? {
                    return Ok(0);
                }
                let files = fs::read_dir(entry.path())?.flatten();
                let bytes = files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
                if dry_run { Ok(bytes) } else { fs::remove_dir_all(entry.path()).map(|()| bytes) }
            };
            bytes += match sweep() {
                // Its owner has just removed it.
                Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    tracing::warn!(path = ?entry.path(), "only its owner can remove this folder");
                    0
                }
                result => result?,
            };
        }
        Ok(bytes)
    }
}

impl Change<'_> {
    /// Deletes the files that are still stray, and up to `limit` blobs.
    fn collect(
        &mut self,
        strays: &[DirEntry],
        limit: usize,
        most_cached: u64,
    ) -> Result<(), Fault> {
        // A file that seemed stray may have been about to be recorded.
        for file in strays {
            if let Some(hash) = stray(self.db, file)? {
                self.garbage.bytes += file.metadata().map_or(0, |file| file.len());
                self.tidy.push(hash);
            }
        }
        // A write that is still under way finds its record gone, and starts again.
        let blank = "SELECT hash FROM blobs WHERE length(held) = 0";
        for hash in self.db.all(blank, [], |row| hash_at(row, 0))? {
            self.delete(hash)?;
        }
        lifetime::collect(self, limit)?;
        let quota = super::cache::quota(self.db)?.min(most_cached);
        while self.garbage.blobs.len() < limit && self.evict_one(quota)? {}
        Ok(())
    }
}

impl Records for Change<'_> {
    type Error = Fault;

    fn suspects(&self, most: usize) -> Result<Vec<Hash>, Fault> {
        let most = i64::try_from(most).unwrap_or(i64::MAX);
        let values = params![self.spares.map(micros), seconds_now().cast_signed(), most];
        Ok(self.db.all(UNKEPT, values, |row| hash_at(row, 0))?)
    }

    fn claims(&self, hash: Hash) -> Result<Claims, Fault> {
        Ok(Record::find(self.db, hash)?.unwrap_or_default().claims(self.db, hash)?)
    }

    fn delete(&mut self, hash: Hash) -> Result<(), Fault> {
        Change::delete(self, hash)
    }
}

fn is_held(workspace: &DirEntry) -> io::Result<bool> {
    match fs::File::open(workspace.path().join(LOCK)) {
        Ok(lock) => Ok(lock.try_lock_shared().is_err()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}

/// The hash in a file's name, if no record has a use for the file. A file with
/// any other name is not ours, and stays.
fn stray(db: &Connection, file: &DirEntry) -> rusqlite::Result<Option<Hash>> {
    let name = file.file_name();
    let name = name.to_string_lossy();
    let (stem, extension) = name.split_once('.').map_or((&*name, None), |(a, b)| (a, Some(b)));
    let Ok(hash) = Hash::from_hex(stem) else { return Ok(None) };
    let is_needed: fn(Record) -> bool = match extension {
        None => |record| record.files()[0],
        Some("obao") => |record| record.files()[1],
        Some(extension) if super::packs::EXTENSIONS.contains(&extension) => |_| true,
        Some(_) => return Ok(None),
    };
    Ok((!Record::find(db, hash)?.is_some_and(is_needed)).then_some(hash))
}
