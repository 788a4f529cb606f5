//! The rows of `other_labels`.

use super::change::Change;
use super::connection::Fault;
use super::record::Queries;
use crate::store::labels::other_labels;
use baostream_encoding::Hash;
use rusqlite::{Connection, Result, params};

pub(super) fn others(db: &Connection, hash: Hash) -> Result<Vec<String>> {
    db.all("SELECT label FROM other_labels WHERE hash = ?", [hash.as_bytes()], |row| row.get(0))
}

impl Change<'_> {
    /// `labels` are as for [`other_labels`].
    pub fn note_labels(&self, hash: Hash, labels: [&Option<String>; 3]) -> Result<(), Fault> {
        let [old, offered, _] = labels;
        if old.is_none() || offered.is_none() || old == offered {
            return Ok(());
        }
        let others = other_labels(others(self.db, hash)?, labels);
        self.db.run("DELETE FROM other_labels WHERE hash = ?", [hash.as_bytes()])?;
        for label in others {
            self.db
                .run("INSERT INTO other_labels VALUES (?, ?)", params![hash.as_bytes(), label])?;
        }
        Ok(())
    }
}
