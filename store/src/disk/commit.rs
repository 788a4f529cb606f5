//! Stores whole blobs: sync the files, rename them, sync the folder, then record.

use super::Disk;
use super::catalogue::BLOBS;
use super::change::{Change, now};
use super::connection::Fault;
use super::holds::holders;
use super::record::{Queries, Record, hash_at, origins};
use crate::Error;
use crate::store::batch::{Batch, Data, Item, SMALL};
use crate::store::holds::Release;
use baostream_blob::Terms;
use baostream_encoding::Hash;
use baostream_files::filesystem::staged::StagedGroup;
use baostream_files::filesystem::temporary::Temporary;
use baostream_files::local::Place;
use baostream_files::local::in_place::InPlace;
use rusqlite::params;
use std::io::{self, Write};

impl Disk {
    pub(super) fn commit_batch(&self, mut batch: Batch) -> Result<(), Error> {
        if batch.terms.is_evictable && self.try_unsynced(&batch)? {
            return Ok(());
        }
        let mut items = std::mem::take(&mut batch.items);
        let mut group = StagedGroup::default();
        let mut large = Vec::new();
        for item in items.iter_mut().filter(|item| item.listing.len.get() > SMALL) {
            self.stage(&batch, item, &mut group).map_err(Error::at(&self.root))?;
            large.push(item.listing.hash);
        }
        let group = group.sync().map_err(Error::at(&self.root))?;
        self.change(|change| {
            change.expect_files(large)?;
            let folder = self.root.join(BLOBS);
            group.commit(&folder).map_err(Error::at(&folder))?;
            let mut displaced = Vec::new();
            for item in &items {
                change.record(item, &batch.terms)?;
                if let Some(origin) = &item.origin {
                    displaced.extend(change.set_origin(item.listing.hash, origin)?);
                }
                if item.listing.is_directory && !batch.terms.is_evictable {
                    change.hold(item.listing.hash)?;
                }
            }
            if batch.terms.is_evictable {
                change.evict_with_slack(items.iter().map(|item| item.listing.len.get()).sum())?;
            }
            displaced.into_iter().try_for_each(|hash| change.supersede(hash))
        })
    }

    /// Puts the files of a large blob in `group`.
    fn stage(&self, batch: &Batch, item: &mut Item, group: &mut StagedGroup) -> io::Result<()> {
        let [data, outboard] = self.paths(item.listing.hash);
        // The item keeps an empty placeholder, which tells `record` that the store has the data.
        let stored = Data::At(Place::Memory(bytes::Bytes::new()));
        match std::mem::replace(&mut item.data, stored) {
            Data::Staged(file) => group.push(file, data),
            Data::At(place) => group.push(spill(batch, &place, item.listing.len.get())?, data),
            Data::Outside => item.data = Data::Outside,
            Data::Known => {
                item.data = Data::Known;
                return Ok(());
            }
        }
        group.push(spill(batch, &item.outboard, item.layout().size())?, outboard);
        Ok(())
    }
}

/// Copies `len` bytes to a file of their own.
fn spill(batch: &Batch, place: &Place, len: u64) -> io::Result<Temporary> {
    const STEP: u64 = 1 << 20;
    let (mut file, path) = batch.create_file()?;
    for start in (0..len).step_by(STEP as usize) {
        file.write_all(&place.read(start..len.min(start + STEP))?)?;
    }
    Ok(path)
}

impl Change<'_> {
    pub fn record(&mut self, item: &Item, terms: &Terms) -> Result<(), Fault> {
        let hash = item.listing.hash;
        let len = item.listing.len.get();
        let old = Record::find(self.db, hash)?;
        let is_owned = old.as_ref().is_some_and(|old| !old.in_place && old.held.is_none());
        let is_whole = old.as_ref().is_some_and(|old| old.held.is_none());
        if old.is_some() {
            self.uncache(hash)?;
        }
        let mut record = old.clone().unwrap_or_default();
        match &item.data {
            Data::Known if !is_whole => return Err(Error::NotFound(hash).into()),
            Data::Known => {}
            Data::Outside if is_owned => {}
            data => {
                (record.len, record.held) = (len, None);
                record.in_place = matches!(data, Data::Outside);
                record.edition = now().max(record.edition + 1);
                if len <= SMALL {
                    let read =
                        |place: &Place, len| place.read(0..len).map_err(Error::at(&self.disk.root));
                    let data =
                        if let Data::At(place) = data { Some(read(place, len)?) } else { None };
                    let outboard = read(&item.outboard, item.layout().size())?;
                    self.set_content(&mut record, &outboard, data.as_deref())?;
                    self.tidy
                        .extend(old.as_ref().filter(|old| old.content.is_none()).map(|_| hash));
                }
            }
        }
        let is_held = item.added && !terms.is_member && !terms.is_evictable;
        let had_label = record.label.is_some();
        if is_held {
            self.add_hold(hash, &mut record, terms)?;
        }
        if item.listing.name.is_some()
            && (!had_label || is_held && holders(self.db, hash)?.let_replace(terms))
        {
            record.label = item.listing.name.clone();
        }
        if is_held && let Some(old) = &old {
            self.note_labels(hash, [&old.label, &item.listing.name, &record.label])?;
        }
        if old.as_ref() != Some(&record) {
            record.save(self.db, hash)?;
        }
        if terms.is_evictable {
            let name = if item.added { terms.name.as_deref() } else { None };
            self.leave_to_cache(hash, &record, name)?;
        }
        Ok(())
    }

    /// Deals with a blob whose path in place now holds something else. A file's content is
    /// gone. A folder's directory is released, unless the store has all its members itself.
    fn supersede(&mut self, hash: Hash) -> Result<(), Fault> {
        let Some(record) = Record::find(self.db, hash)? else { return Ok(()) };
        let sql = "SELECT 1 FROM members m LEFT JOIN blobs b USING (hash)
                   WHERE m.directory = ? AND in_place IS NOT 0";
        if !origins(self.db, hash)?.is_empty() {
            Ok(())
        } else if record.in_place && record.claims(self.db, hash)?.is_named {
            // A name always has a record, whose reads then say that the file has changed.
            self.release(hash, record, &Release::All).map(drop)
        } else if record.in_place {
            self.delete(hash)
        } else if self.db.prepare_cached(sql)?.exists([hash.as_bytes()])? {
            self.release(hash, record, &Release::Admins).map(drop)
        } else {
            Ok(())
        }
    }

    /// Notes that a file has the content of `hash`, and returns what it had before.
    fn set_origin(
        &self,
        hash: Hash,
        InPlace { path, stamp, .. }: &InPlace,
    ) -> Result<Option<Hash>, Fault> {
        let path = path.to_str();
        let len = stamp.len.cast_signed();
        let before = self
            .db
            .one("SELECT hash FROM origins WHERE path = ?", [path], |row| hash_at(row, 0))?;
        let values = params![path, hash.as_bytes(), len, stamp.digest];
        self.db.run("INSERT OR REPLACE INTO origins VALUES (?, ?, ?, ?, 1)", values)?;
        Ok(before.filter(|before| *before != hash))
    }
}
