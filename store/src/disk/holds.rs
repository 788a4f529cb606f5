//! Who holds a blob that is added. One with no rows in `holds` belongs to the admins, so a
//! store gets that table only when it needs a row.

use super::change::Change;
use super::connection::Fault;
use super::record::{Queries, Record, has_table};
use crate::store::backend::Holders;
use baostream_encoding::Hash;
use rusqlite::{Connection, Result, params};

/// Stands for the admins, where they hold a blob beside others.
const ADMINS: &str = "";

/// The named uploaders that hold a blob, sorted.
pub(super) fn uploaders(db: &Connection, hash: Hash) -> Result<Vec<String>> {
    Ok(rows(db, hash)?.into_iter().filter(|holder| holder != ADMINS).collect())
}

pub(super) fn holders(db: &Connection, hash: Hash, record: &Record) -> Result<Holders> {
    let mut uploaders = rows(db, hash)?;
    let has_admins =
        record.added && (uploaders.is_empty() || uploaders.iter().any(|holder| holder == ADMINS));
    uploaders.retain(|holder| holder != ADMINS);
    let mut first = None;
    if has_table(db, "first_holders")? {
        let sql = "SELECT holder FROM first_holders WHERE hash = ?";
        first = db.one(sql, [hash.as_bytes()], |row| row.get(0))?;
    }
    let is_named =
        db.prepare_cached("SELECT 1 FROM names WHERE hash = ?")?.exists([hash.as_bytes()])?;
    Ok(Holders { first, uploaders, has_admins, is_named })
}

/// Whether an added blob may be held only since an earlier release once served its path. That
/// left the same rows as an add in place, which now also has one in `holds`.
pub(super) fn is_unconfirmed(db: &Connection, hash: Hash, record: &Record) -> Result<bool> {
    Ok((record.in_place || record.is_directory)
        && db.prepare_cached("SELECT 1 FROM origins WHERE hash = ?")?.exists([hash.as_bytes()])?
        && rows(db, hash)?.is_empty())
}

fn rows(db: &Connection, hash: Hash) -> Result<Vec<String>> {
    if !has_table(db, "holds")? {
        return Ok(Vec::new());
    }
    let sql = "SELECT holder FROM holds WHERE hash = ? ORDER BY holder";
    db.all(sql, [hash.as_bytes()], |row| row.get(0))
}

/// These change `record`, which the caller must then save.
impl Change<'_> {
    /// Gives `uploader`, or else the admins, a hold on a blob.
    pub fn add_hold(
        &self,
        hash: Hash,
        record: &mut Record,
        uploader: Option<&str>,
    ) -> Result<(), Fault> {
        if let Some(uploader) = uploader
            && holders(self.db, hash, record)?.is_alone(uploader)
        {
            self.db.execute_batch(include_str!("holds.sql"))?;
            let sql = "INSERT OR REPLACE INTO first_holders VALUES (?, ?)";
            self.db.run(sql, params![hash.as_bytes(), uploader])?;
        }
        let was_added = std::mem::replace(&mut record.added, true);
        let was_admins_alone = was_added && rows(self.db, hash)?.is_empty();
        if uploader.is_none() && (was_admins_alone || !was_added) {
            return Ok(());
        }
        self.db.execute_batch(include_str!("holds.sql"))?;
        let sql = "INSERT OR IGNORE INTO holds VALUES (?, ?)";
        if was_admins_alone {
            self.db.run(sql, params![hash.as_bytes(), ADMINS])?;
        }
        self.db.run(sql, params![hash.as_bytes(), uploader.unwrap_or(ADMINS)])?;
        Ok(())
    }

    /// Notes that the admins' hold on a blob was asked for. See [`is_unconfirmed`].
    pub fn confirm_hold(&self, hash: Hash) -> Result<(), Fault> {
        self.db.execute_batch(include_str!("holds.sql"))?;
        self.db
            .run("INSERT OR IGNORE INTO holds VALUES (?, ?)", params![hash.as_bytes(), ADMINS])?;
        Ok(())
    }

    /// Ends the hold of `uploader`, or else the admins', and says whether there was one.
    pub fn drop_hold(
        &self,
        hash: Hash,
        record: &mut Record,
        uploader: Option<&str>,
    ) -> Result<bool, Fault> {
        let holders = rows(self.db, hash)?.len();
        if holders == 0 {
            return Ok(uploader.is_none() && std::mem::take(&mut record.added));
        }
        let sql = "DELETE FROM holds WHERE hash = ? AND holder = ?";
        let dropped = self.db.run(sql, params![hash.as_bytes(), uploader.unwrap_or(ADMINS)])?;
        record.added = holders > dropped;
        Ok(dropped > 0)
    }
}
