//! The rows of `holds`, and the flag `added` that follows them.

use super::change::{Change, now};
use super::connection::Fault;
use super::record::{Queries, Record, hash_at};
use crate::store::holds::{Holders, Release, name_digest};
use crate::{Garbage, Hold};
use baostream_blob::Terms;
use baostream_encoding::Hash;
use rusqlite::{Connection, Result, params};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The holder that stands for the admins.
const ADMINS: &str = "";

pub(super) fn holds(db: &Connection, hash: Hash) -> Result<Vec<Hold>> {
    let sql = "SELECT holder, made_with, since FROM holds WHERE hash = ?";
    db.all(sql, [hash.as_bytes()], |row| {
        let holder: String = row.get(0)?;
        Ok(Hold {
            uploader: if holder == ADMINS { None } else { Some(holder) },
            made_with: Hash::from_slice(&row.get::<_, Vec<u8>>(1)?).ok(),
            since: UNIX_EPOCH + Duration::from_micros(row.get::<_, i64>(2)?.unsigned_abs()),
        })
    })
}

pub(super) fn holders(db: &Connection, hash: Hash) -> Result<Holders> {
    let sql = "SELECT holder FROM first_holders WHERE hash = ?";
    let first = db.one(sql, [hash.as_bytes()], |row| row.get(0))?;
    let is_named =
        db.prepare_cached("SELECT 1 FROM names WHERE hash = ?")?.exists([hash.as_bytes()])?;
    Ok(Holders { first, holds: holds(db, hash)?, is_named })
}

/// Whether an added blob may be held only since an earlier release once served its path. That
/// left the same rows as an add in place.
pub(super) fn is_unconfirmed(db: &Connection, hash: Hash) -> Result<bool> {
    let sql = "SELECT is_confirmed FROM holds WHERE hash = ?";
    let confirmed: Vec<bool> = db.all(sql, [hash.as_bytes()], |row| row.get(0))?;
    Ok(confirmed == [false])
}

/// A hold's holder and name, as its row has them.
fn key_of(uploader: Option<&str>, made_with: Option<Hash>) -> (&str, Vec<u8>) {
    (uploader.unwrap_or(ADMINS), made_with.map_or(Vec::new(), |it| it.as_bytes().to_vec()))
}

impl Change<'_> {
    /// Gives a blob the hold that `terms` ask for, and their name. The caller must save `record`.
    pub fn add_hold(&self, hash: Hash, record: &mut Record, terms: &Terms) -> Result<(), Fault> {
        if let Some(uploader) = &terms.uploader
            && holders(self.db, hash)?.is_alone(uploader)
        {
            let sql = "INSERT OR REPLACE INTO first_holders VALUES (?, ?)";
            self.db.run(sql, params![hash.as_bytes(), uploader])?;
        }
        let (holder, made_with) =
            key_of(terms.uploader.as_deref(), terms.name.as_deref().map(name_digest));
        let sql = "INSERT OR REPLACE INTO holds VALUES (?, ?, ?, ?, 1)";
        self.db.run(sql, params![hash.as_bytes(), holder, made_with, now()])?;
        record.added = true;
        match &terms.name {
            Some(name) => self.set_name(name, hash, record),
            None => Ok(()),
        }
    }

    /// Points a name at a blob, which is also its label if it has none. The caller must save `record`.
    pub fn set_name(&self, name: &str, hash: Hash, record: &mut Record) -> Result<(), Fault> {
        self.db
            .run("INSERT OR REPLACE INTO names VALUES (?, ?)", params![name, hash.as_bytes()])?;
        record.label.get_or_insert_with(|| name.to_owned());
        Ok(())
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
            let (holder, made_with) = key_of(hold.uploader.as_deref(), hold.made_with);
            let sql = "DELETE FROM holds WHERE hash = ? AND holder = ? AND made_with = ?";
            self.db.run(sql, params![hash.as_bytes(), holder, made_with])?;
        }
        if !ended.is_empty() || matches!(which, Release::All) {
            record.added = !left.is_empty();
        }
        Ok(!ended.is_empty())
    }

    /// Ends the holds from `before` a time, and deletes those of their blobs that nothing keeps.
    pub fn expire(&mut self, before: SystemTime) -> Result<Garbage, Fault> {
        let micros = before.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as i64;
        let sql = "SELECT DISTINCT hash FROM holds WHERE since < ?";
        let mut suspects = self.db.all(sql, [micros], |row| hash_at(row, 0))?;
        // A directory that goes may have been all that still kept another of them.
        loop {
            let deleted = self.garbage.blobs.len();
            let mut kept = Vec::new();
            for hash in suspects {
                if let Some(record) = Record::find(self.db, hash)?
                    && self.release(hash, record, &Release::Before(before))?.is_some()
                {
                    kept.push(hash);
                }
            }
            if self.garbage.blobs.len() == deleted {
                return Ok(std::mem::take(&mut self.garbage));
            }
            suspects = kept;
        }
    }
}
