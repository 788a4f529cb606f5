//! The rows of `names`.

use super::change::{Change, micros, time_at};
use super::connection::Fault;
use super::record::{Queries, Record, hash_at};
use crate::Error;
use baostream_blob::{NameChange, Naming};
use baostream_encoding::Hash;
use rusqlite::{Connection, Result, Row, params};

pub(super) fn find(db: &Connection, name: &str) -> Result<Option<Naming>> {
    db.one("SELECT name, hash, since, owner FROM names WHERE name = ?", [name], from_row)
}

/// Up to `limit` names after `after`.
pub(super) fn page(db: &Connection, after: &str, limit: usize) -> Result<Vec<Naming>> {
    let sql = "SELECT name, hash, since, owner FROM names WHERE name > ? ORDER BY name LIMIT ?";
    db.all(sql, params![after, i64::try_from(limit).unwrap_or(i64::MAX)], from_row)
}

fn from_row(row: &Row) -> Result<Naming> {
    Ok(Naming {
        name: row.get(0)?,
        hash: hash_at(row, 1)?,
        since: time_at(row, 2)?,
        owner: row.get(3)?,
    })
}

impl Change<'_> {
    /// Points a name at a blob, which is also its label if it has none. The caller must save `record`.
    pub fn set_name(
        &self,
        change: &NameChange,
        hash: Hash,
        record: &mut Record,
    ) -> Result<(), Fault> {
        let new = change.apply(find(self.db, &change.name)?.as_ref(), hash)?;
        let sql = "INSERT OR REPLACE INTO names VALUES (?, ?, ?, ?)";
        self.db.run(sql, params![new.name, hash.as_bytes(), micros(new.since), new.owner])?;
        record.label.get_or_insert(new.name);
        Ok(())
    }

    /// Returns what the name pointed at.
    pub fn drop_name(&self, change: &NameChange) -> Result<Hash, Fault> {
        let old = find(self.db, &change.name)?;
        let old = old.ok_or_else(|| Error::UnknownName(change.name.clone()))?;
        change.check(Some(&old), None)?;
        self.db.run("DELETE FROM names WHERE name = ?", [&change.name])?;
        Ok(old.hash)
    }
}
