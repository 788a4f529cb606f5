//! The rows of `holds`, and the flag `added` that follows them.

use super::change::{Change, micros, time_at};
use super::connection::Fault;
use super::kept::is_earlier_state;
use super::record::{Queries, Record, hash_at};
use crate::store::holds::{Holders, Release};
use crate::{Garbage, Hold, HoldKind};
use baostream_blob::{HoldChange, NameChange, Room, Terms, Uploader};
use baostream_encoding::Hash;
use rusqlite::{Connection, Result, params};
use std::collections::HashSet;
use std::time::SystemTime;

pub(super) fn holds(db: &Connection, hash: Hash) -> Result<Vec<Hold>> {
    let sql = "SELECT holder, made_with, since FROM holds WHERE hash = ?";
    db.all(sql, [hash.as_bytes()], |row| {
        let made_with = Hash::from_slice(&row.get::<_, Vec<u8>>(1)?).ok();
        Ok(Hold::of_holder(&row.get::<_, String>(0)?, made_with, time_at(row, 2)?))
    })
}

pub(super) fn holders(db: &Connection, hash: Hash) -> Result<Holders> {
    let is_named =
        db.prepare_cached("SELECT 1 FROM names WHERE hash = ?")?.exists([hash.as_bytes()])?;
    Ok(Holders { first: first_holder(db, hash)?, holds: holds(db, hash)?, is_named })
}

pub(super) fn first_holder(db: &Connection, hash: Hash) -> Result<Option<String>> {
    db.one("SELECT holder FROM first_holders WHERE hash = ?", [hash.as_bytes()], |row| row.get(0))
}

/// Whether a blob has a hold that lets a server offer it.
pub(super) fn has_served_hold(db: &Connection, hash: Hash) -> Result<bool> {
    db.prepare_cached("SELECT 1 FROM holds WHERE hash = ? AND is_served")?.exists([hash.as_bytes()])
}

/// See [`Uploads::room_of`](crate::Uploads::room_of).
pub(super) fn room_of(db: &Connection, uploader: Uploader) -> Result<Room> {
    let Uploader { name, wanted, members } = uploader;
    let _snapshot = db.unchecked_transaction()?;
    let wanted = serde_json::json!(Vec::from_iter(wanted.iter().map(Hash::to_string))).to_string();
    let sql = "WITH RECURSIVE theirs(hash) AS (
            SELECT hash FROM holds WHERE holder = ?1
            UNION SELECT hash FROM names WHERE owner = ?1
            UNION SELECT unhex(value) FROM json_each(?2)
            UNION SELECT members.hash FROM members JOIN theirs ON directory = theirs.hash
        )
        SELECT coalesce((SELECT sum(len) FROM theirs JOIN blobs USING (hash) WHERE NOT in_place), 0)
             + coalesce((SELECT sum(size) FROM theirs JOIN packs USING (hash)), 0)";
    let bytes = db.one(sql, [name, wanted], |row| row.get(0))?.map_or(0, i64::cast_unsigned);
    let mut room = Room { bytes, loose: Vec::new() };
    for hash in members {
        if let Some(record) = Record::find(db, hash)?
            && record.kept(db, hash)?.is_none()
        {
            room.bytes += record.size();
            room.loose.push(hash);
        }
    }
    Ok(room)
}

/// The digest of a hold's name, as its row has it.
fn name_column(hold: &Hold) -> &[u8] {
    hold.made_with.as_ref().map_or(&[], |digest| digest.as_bytes())
}

impl Change<'_> {
    /// Gives a blob the hold that `terms` ask for, and their name. The caller must save `record`.
    pub fn add_hold(&self, hash: Hash, record: &mut Record, terms: &Terms) -> Result<(), Fault> {
        if let Some(uploader) = &terms.uploader
            && holders(self.db, hash)?.is_alone(uploader)
        {
            self.set_first_holder(hash, uploader)?;
        }
        self.insert_hold(hash, &Hold::on(terms))?;
        record.added = true;
        match &terms.name {
            Some(name) => self.set_name(&NameChange::of(name), hash, record),
            None => Ok(()),
        }
    }

    /// Ends holds on a blob, and says whether there were any such. The caller must save `record`.
    pub fn drop_holds(
        &self,
        hash: Hash,
        record: &mut Record,
        which: &Release,
    ) -> Result<bool, Fault> {
        let (ended, left): (Vec<_>, Vec<_>) =
            holds(self.db, hash)?.into_iter().partition(|hold| which.ends(hold));
        for hold in &ended {
            self.delete_hold(hash, hold)?;
        }
        if !ended.is_empty() || matches!(which, Release::All) {
            record.added = !left.is_empty();
        }
        Ok(!ended.is_empty())
    }

    /// Says whether the blob is here.
    pub fn change_holds(&mut self, change: &HoldChange) -> Result<bool, Fault> {
        let hash = change.hash;
        let Some(mut record) = Record::find(self.db, hash)? else { return Ok(false) };
        if record.held.is_some() {
            return Ok(false);
        }
        let (added, ended) = change.against(&holds(self.db, hash)?);
        for hold in &ended {
            self.delete_hold(hash, hold)?;
        }
        for hold in &added {
            self.insert_hold(hash, hold)?;
        }
        if let Some(uploader) = &change.first_holder {
            self.set_first_holder(hash, uploader)?;
        }
        record.added = !holds(self.db, hash)?.is_empty();
        record.label = change.label.clone().or(record.label);
        record.save(self.db, hash)?;
        if record.added {
            self.hold(hash)?;
        }
        Ok(true)
    }

    /// See [`Backend::expire`](crate::store::backend::Backend::expire).
    pub fn expire(&mut self, before: SystemTime, kind: Option<HoldKind>) -> Result<Garbage, Fault> {
        let release = Release::Before(before, kind);
        let sql = "SELECT DISTINCT hash FROM holds WHERE since < ?";
        let mut suspects = Vec::new();
        for hash in self.db.all(sql, [micros(before)], |row| hash_at(row, 0))? {
            let is_spared = kind == Some(HoldKind::Upload) && is_earlier_state(self.db, hash)?;
            if !is_spared && holds(self.db, hash)?.iter().any(|hold| release.ends(hold)) {
                suspects.push(hash);
            }
        }
        // A directory that goes may have been all that still kept its members.
        while !suspects.is_empty() {
            let mut orphans = HashSet::new();
            for hash in suspects {
                let Some(mut record) = Record::find(self.db, hash)? else { continue };
                self.drop_holds(hash, &mut record, &release)?;
                if record.kept(self.db, hash)?.is_some() {
                    record.save(self.db, hash)?;
                    continue;
                }
                let sql = "SELECT hash FROM members WHERE directory = ?";
                orphans.extend(self.db.all(sql, [hash.as_bytes()], |row| hash_at(row, 0))?);
                self.delete(hash)?;
            }
            suspects = orphans.into_iter().collect();
        }
        Ok(std::mem::take(&mut self.garbage))
    }

    fn insert_hold(&self, hash: Hash, hold: &Hold) -> Result<(), Fault> {
        let since = micros(hold.since);
        let is_served = !hold.is_withdrawn();
        let values = params![hash.as_bytes(), hold.holder(), name_column(hold), since, is_served];
        self.db.run("INSERT OR REPLACE INTO holds VALUES (?, ?, ?, ?, ?)", values)?;
        Ok(())
    }

    fn delete_hold(&self, hash: Hash, hold: &Hold) -> Result<(), Fault> {
        let sql = "DELETE FROM holds WHERE hash = ? AND holder = ? AND made_with = ?";
        self.db.run(sql, params![hash.as_bytes(), hold.holder(), name_column(hold)])?;
        Ok(())
    }

    fn set_first_holder(&self, hash: Hash, uploader: &str) -> Result<(), Fault> {
        let sql = "INSERT OR REPLACE INTO first_holders VALUES (?, ?)";
        self.db.run(sql, params![hash.as_bytes(), uploader])?;
        Ok(())
    }
}
