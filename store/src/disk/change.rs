//! The changes to the catalogue: keeping and deleting blobs.

use super::Disk;
use super::connection::Fault;
use super::logbook::Notes;
use super::packs::pack_bytes;
use super::record::{Queries, Record, origins};
use crate::store::backend::Keeper;
use crate::store::batch::read_directory;
use crate::store::holds::Release;
use crate::{Error, Garbage, Kept, Listing};
use baostream_encoding::Hash;
use baostream_files::filesystem::is_full;
use rusqlite::{Connection, Row, params};
use std::io;
use std::ops::Range;
use std::time::SystemTime;

/// Changes that are made together or not at all, while no other process writes.
pub(super) struct Change<'a> {
    pub disk: &'a Disk,
    pub db: &'a Connection,
    /// What has been deleted.
    pub garbage: Garbage,
    /// Blobs whose files may not be needed once this has ended, either way.
    pub tidy: Vec<Hash>,
    /// Those of the deleted blobs that have files.
    pub deleted: Vec<Hash>,
    /// The ranges of files whose room is to be freed after the commit.
    pub holes: Vec<(Hash, Range<u64>)>,
    /// How many blobs and segments the cache has dropped for room.
    pub evictions: u64,
    pub dry_run: bool,
    /// What a collection of garbage [spares](crate::store::backend::Collection::spares).
    pub spares: Option<SystemTime>,
    /// What the logbook had when this began.
    pub notes: Notes,
    /// How many hashes this has added to those.
    pub noted: usize,
}

impl Change<'_> {
    /// Call this before making the files of these blobs, so that they go if the change fails.
    pub fn expect_files(&mut self, blobs: impl IntoIterator<Item = Hash>) -> Result<(), Fault> {
        let mut new = Vec::new();
        for hash in blobs {
            if Record::find(self.db, hash)?.is_some() {
                self.tidy.push(hash);
            } else if !self.disk.paths(hash)[0].exists() {
                // A file that is there already is all that is left of a lost record.
                new.push(hash);
            }
        }
        if let Err(error) = self.note_unsettled(&new)
            && is_full(&error)
        {
            return Err(Error::at(&self.disk.root)(error).into());
        }
        self.tidy.extend(new);
        Ok(())
    }

    /// Notes that these blobs' files are garbage, should a crash leave them without records.
    pub fn note_unsettled(&mut self, blobs: &[Hash]) -> io::Result<()> {
        if blobs.is_empty() {
            return Ok(());
        }
        let count = self.notes.unsettled.len() + self.noted;
        self.noted += blobs.len();
        self.disk.catalogue.logbook.append(count, blobs)
    }

    /// Notes that something other than the cache keeps a blob. If it is a
    /// directory, that now keeps its members.
    pub fn hold(&mut self, hash: Hash) -> Result<(), Fault> {
        let mut pending = vec![hash];
        while let Some(hash) = pending.pop() {
            self.uncache(hash)?;
            let Some(loaded) = Record::load(self.db, hash)? else { continue };
            let mut record = loaded.record.clone();
            if record.held.is_some() || record.is_directory {
                continue;
            }
            let (blob, _) = self.disk.local(hash, loaded, &mut origins(self.db, hash)?)?;
            let read = |range| blob.data.read(range).map_err(|error| blob.blame(error));
            let Some(directory) = read_directory(record.len, read)? else { continue };
            record.is_directory = true;
            record.save(self.db, hash)?;
            for member in directory.members() {
                let pair = [hash.as_bytes(), member.hash.as_bytes()];
                self.db.run("INSERT OR IGNORE INTO members VALUES (?, ?)", pair)?;
                if self.uncache(member.hash)? {
                    pending.push(member.hash);
                }
            }
        }
        Ok(())
    }

    /// Keeps a blob, if it is here and whole.
    pub fn keep(&mut self, hash: Hash, by: &Keeper) -> Result<Option<Listing>, Fault> {
        // Whoever offers a blob counts on it, and a file in place may change at any time.
        let is_safe = |record: &Record| matches!(by, Keeper::Name(_)) || !record.in_place;
        let old = Record::find(self.db, hash)?;
        let Some(old) = old.filter(|it| is_safe(it) && self.disk.has_files(hash, it)) else {
            return Ok(None);
        };
        let mut record = old.clone();
        let label = match by {
            Keeper::Name(change) => {
                self.set_name(change, hash, &mut record)?;
                None
            }
            Keeper::Upload(terms) | Keeper::Add(terms) if terms.is_evictable => {
                let name = if terms.is_member { None } else { terms.name.as_deref() };
                self.leave_to_cache(hash, &record, name)?;
                return Ok(Some(record.listing(hash)));
            }
            Keeper::Upload(terms) if terms.is_member => return Ok(Some(record.listing(hash))),
            Keeper::Upload(terms) | Keeper::Add(terms) => {
                self.add_hold(hash, &mut record, terms)?;
                terms.label.as_ref()
            }
        };
        if label.is_some() && (old.label.is_none() || matches!(by, Keeper::Add(_))) {
            record.label = label.cloned();
        }
        self.note_labels(hash, [&old.label, &label.cloned(), &record.label])?;
        if record != old {
            record.save(self.db, hash)?;
        }
        self.hold(hash)?;
        Ok(Some(Record::find(self.db, hash)?.unwrap_or(record).listing(hash)))
    }

    /// Ends holds on a blob, and deletes it unless something else keeps it.
    pub fn release(
        &mut self,
        hash: Hash,
        mut record: Record,
        whose: &Release,
    ) -> Result<Option<Kept>, Fault> {
        if !self.drop_holds(hash, &mut record, whose)? && matches!(whose, Release::Uploader(_)) {
            return Err(Error::NotHeld(hash).into());
        }
        let kept = record.claims(self.db, hash)?.kept_after_removal();
        match kept {
            Some(_) => record.save(self.db, hash)?,
            None => self.delete(hash)?,
        }
        Ok(kept)
    }

    /// Deletes a blob, whatever keeps it.
    pub fn delete(&mut self, hash: Hash) -> Result<(), Fault> {
        self.uncache(hash)?;
        let Some(record) = Record::find(self.db, hash)? else { return Ok(()) };
        let pack = pack_bytes(self.db, hash)?;
        self.db.run("DELETE FROM contents WHERE id = ?", [record.content])?;
        for sql in [
            "DELETE FROM blobs WHERE hash = ?",
            "DELETE FROM cache_notes WHERE about = ?",
            "DELETE FROM holds WHERE hash = ?",
            "DELETE FROM first_holders WHERE hash = ?",
            "DELETE FROM other_labels WHERE hash = ?",
            "DELETE FROM packs WHERE hash = ?",
            "DELETE FROM origins WHERE hash = ?",
            "DELETE FROM members WHERE directory = ?",
        ] {
            self.db.run(sql, [hash.as_bytes()])?;
        }
        self.garbage.blobs.push(hash);
        self.garbage.bytes += record.size() + pack.unwrap_or(0);
        if record.content.is_none() || pack.is_some() {
            self.tidy.push(hash);
            self.deleted.push(hash);
        }
        Ok(())
    }

    /// Puts a small blob's bytes in its row of `contents`, which it may not have yet.
    pub fn set_content(
        &self,
        record: &mut Record,
        outboard: &[u8],
        data: Option<&[u8]>,
    ) -> Result<(), Fault> {
        let values = params![record.content, outboard, data];
        self.db.run("INSERT OR REPLACE INTO contents VALUES (?, ?, ?)", values)?;
        record.content = Some(self.db.last_insert_rowid());
        Ok(())
    }
}

/// Microseconds since 1970.
pub(super) fn now() -> i64 {
    micros(SystemTime::now())
}

/// A time as the catalogue has it.
pub(super) fn micros(time: SystemTime) -> i64 {
    baostream_blob::to_micros(time).cast_signed()
}

pub(super) fn time_at(row: &Row, index: usize) -> rusqlite::Result<SystemTime> {
    Ok(baostream_blob::from_micros(row.get::<_, i64>(index)?.unsigned_abs()))
}
