//! Runs a [`Change`], and finds room for one that deletes when the disk is full.
//!
//! A commit that fails, or whose process is killed, may lie whole in SQLite's log. Nobody sees it,
//! but it comes into force if the log is read again after a crash. So no file is deleted until
//! another commit has taken its place there.

use super::Disk;
use super::catalogue::{Locked, lock};
use super::change::Change;
use super::connection::Fault;
use super::format::FORMAT;
use super::logbook::{Notes, count_commit};
use super::record::{Queries, Record};
use crate::{Error, Garbage};
use baostream_encoding::Hash;
use baostream_files::filesystem::remove_open_file;
use rusqlite::{Connection, Transaction, TransactionBehavior};
use std::{fs, io, sync::atomic::Ordering};

impl Disk {
    /// Runs `work` in a transaction, which may not take the last of the disk.
    pub(super) fn change<T>(
        &self,
        work: impl FnOnce(&mut Change) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        self.transact(&mut self.catalogue.lock()?, &mut Vec::new(), |change| {
            let value = work(change)?;
            self.admit(change.db).map(|()| value)
        })
    }

    /// As [`Disk::change`] for `work` that touches no file, and that a power cut may undo. It is
    /// undone at once if it returns `false`.
    pub(super) fn change_unsynced(
        &self,
        work: impl FnOnce(&mut Change) -> Result<bool, Fault>,
    ) -> Result<bool, Error> {
        self.catalogue.lock()?.run_unsynced(|db| {
            let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
            if !work(&mut self.start_change(db, Notes::default()))? {
                return Ok(false);
            }
            self.admit(db)?;
            Ok(transaction.commit().map(|()| true)?)
        })
    }

    /// Fails if the commit that is under way would take the last of the disk.
    fn admit(&self, db: &Connection) -> Result<(), Fault> {
        let ask = |sql| Ok::<_, Fault>(db.one(sql, [], |row| row.get::<_, i64>(0))?.unwrap_or(0));
        let len = ask("PRAGMA page_count")? * ask("PRAGMA page_size")?;
        Ok(self.catalogue.reserve.admit(len.cast_unsigned()).map_err(Error::at(&self.root))?)
    }

    fn start_change<'a>(&'a self, db: &'a Connection, notes: Notes) -> Change<'a> {
        Change {
            disk: self,
            db,
            garbage: Garbage::default(),
            tidy: Vec::new(),
            deleted: Vec::new(),
            holes: Vec::new(),
            evictions: 0,
            dry_run: false,
            spares: None,
            notes,
            noted: 0,
        }
    }

    /// Runs `work`, which only deletes, in a transaction. On a full disk it is tried again with the
    /// reserve given up, and as a last resort after deleting the blobs' files first.
    pub(super) fn free<T>(
        &self,
        work: impl Fn(&mut Change) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        let mut locked = self.catalogue.lock()?;
        let mut doomed = Vec::new();
        let mut result = self.transact(&mut locked, &mut doomed, &work);
        if !result.as_ref().is_err_and(Error::is_full) {
            return result;
        }
        let _room = self.catalogue.reserve.lend();
        result = self.transact(&mut locked, &mut doomed, &work);
        if result.as_ref().is_err_and(Error::is_full) && !doomed.is_empty() {
            // A crash now leaves these blobs listed and damaged, until they are deleted again.
            self.open.clear();
            let files = doomed.iter().flat_map(|hash| [self.paths(*hash), self.pack_paths(*hash)]);
            files.flatten().for_each(|path| _ = fs::remove_file(path));
            result = self.transact(&mut locked, &mut doomed, &work);
        }
        let _ = locked.run(shrink_log);
        result
    }

    /// Files are deleted after their records, and before another process can make them
    /// again. `doomed` gets the blobs with files that `work` deletes, even if it fails.
    fn transact<T>(
        &self,
        locked: &mut Locked,
        doomed: &mut Vec<Hash>,
        work: impl FnOnce(&mut Change) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        locked.run(|db| {
            let notes = self.catalogue.logbook.read().map_err(Error::at(&self.root))?;
            let mut change = self.start_change(db, notes);
            let result = self.catalogue.explained(|| self.commit_change(&mut change, work));
            if !change.dry_run {
                self.settle(&change, result.is_ok());
                if result.is_ok() {
                    self.punch_holes(&change.holes);
                }
                *doomed = change.deleted;
            }
            if result.as_ref().is_err_and(Error::is_full) {
                let _ = shrink_log(db);
            }
            Ok(result?)
        })
    }

    fn commit_change<T>(
        &self,
        change: &mut Change,
        work: impl FnOnce(&mut Change) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let db = change.db;
        let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
        for (what, used) in std::mem::take(&mut *lock(&self.open.uses)) {
            change.record_use(what, used)?;
        }
        let rows_before = db.total_changes();
        let value = match work(change) {
            Ok(value) if change.dry_run => return Ok(value),
            Ok(value) => value,
            Err(fault) => {
                drop(transaction);
                if !change.dry_run && !change.tidy.is_empty() {
                    // This may fail on a full disk, where the new files must go all the same.
                    let _ = commit_nothing(db);
                }
                return Err(fault);
            }
        };
        let deletes_files = !change.tidy.is_empty() || !change.notes.unsettled.is_empty();
        let must_write = deletes_files || db.total_changes() > rows_before;
        let count = if must_write { Some(count_commit(db)?) } else { None };
        // Deleting must work on a full disk.
        let _ = change.note_unsettled(&change.deleted.clone());
        transaction.commit().inspect_err(|_| {
            if commit_nothing(db).is_err() {
                change.tidy.clear();
                change.noted = 0;
            }
        })?;
        if let Some(count) = count {
            // Commits that were lost earlier stay missing from the catalogue's count.
            let _ = self.catalogue.logbook.set_commits(count.max(change.notes.commits + 1));
        }
        self.evictions.fetch_add(change.evictions, Ordering::Relaxed);
        Ok(value)
    }

    /// Deletes the files that a change has left without a use, and after a commit also those
    /// that a crash had.
    fn settle(&self, change: &Change, is_committed: bool) {
        let earlier = &change.notes.unsettled;
        if !self.tidy(change.db, &change.tidy) {
            return;
        }
        if is_committed && !earlier.is_empty() && self.tidy(change.db, earlier) {
            let _ = self.catalogue.logbook.truncate(0);
        } else if change.noted > 0 {
            let _ = self.catalogue.logbook.truncate(earlier.len());
        }
    }

    /// Deletes those of these blobs' files that their records have no use for, and says whether
    /// it could.
    fn tidy(&self, db: &Connection, blobs: &[Hash]) -> bool {
        let tidy = |hash| -> Result<(), Fault> {
            let needed =
                Record::find(db, hash)?.map_or([[false; 2]; 2], |it| [it.files(), [true; 2]]);
            let paths = [self.paths(hash), self.pack_paths(hash)].concat();
            for (path, _) in paths.iter().zip(needed.concat()).filter(|(_, needed)| !needed) {
                match remove_open_file(path) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    result => result.map_err(Error::at(path))?,
                }
            }
            Ok(())
        };
        if !blobs.is_empty() {
            self.open.clear();
        }
        let mut is_done = true;
        for hash in blobs {
            if let Err(error) = tidy(*hash) {
                is_done = false;
                tracing::warn!(%hash, %error, "cannot delete a blob's files; gc will try again");
            }
        }
        is_done
    }
}

/// Writes a commit to the log that changes nothing.
fn commit_nothing(db: &Connection) -> rusqlite::Result<()> {
    db.pragma_update(None, "user_version", FORMAT)
}

/// Gives back the room of the log, and that of the catalogue's deleted pages.
fn shrink_log(db: &Connection) -> Result<(), Fault> {
    Ok(db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
}
