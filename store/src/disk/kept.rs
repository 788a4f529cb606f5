//! Tells the blobs that something keeps from those that only wait for `gc`.

use super::change::Change;
use super::connection::Fault;
use super::holds::is_unconfirmed;
use super::record::{Queries, Record, has_table, hash_at};
use crate::store::feeds::seconds_now;
use crate::store::lifetime;
use baostream_encoding::Hash;
use baostream_protocol::FeedName;
use rusqlite::{Connection, Result, params};
use std::path::PathBuf;

/// What feeds have named, and until when that stays readable, in seconds since 1970.
const EARLIER: &str = "CREATE TABLE IF NOT EXISTS earlier_states
    (hash BLOB, feed TEXT, until INTEGER NOT NULL, PRIMARY KEY (hash, feed)) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS earlier_states_by_age ON earlier_states (until)";

/// Whether a hold, a name or the cache keeps a blob, or a directory that lists it.
pub(super) fn is_kept(db: &Connection, hash: Hash) -> Result<bool> {
    is_within(db, hash, |hash| {
        let Some(record) = Record::find(db, hash)? else { return Ok(false) };
        let mut claims = record.claims(db, hash)?;
        claims.is_added = claims.is_added && !is_unconfirmed(db, hash, &record)?;
        Ok(claims.is_root())
    })
}

/// Whether a blob is part of what a feed has named until lately.
pub(super) fn is_earlier_state(db: &Connection, hash: Hash) -> Result<bool> {
    if !has_table(db, "earlier_states")? {
        return Ok(false);
    }
    let now = seconds_now().cast_signed();
    is_within(db, hash, |hash| {
        let sql = "SELECT 1 FROM earlier_states WHERE hash = ? AND until > ?";
        db.prepare_cached(sql)?.exists(params![hash.as_bytes(), now])
    })
}

/// The paths in place that are not served, since nothing shows that they were meant to be.
pub(super) fn unconfirmed_paths(db: &Connection) -> Result<Vec<PathBuf>> {
    let sql = "SELECT hash, path FROM origins JOIN blobs USING (hash) WHERE added ORDER BY path";
    let mut paths = Vec::new();
    for (hash, path) in db.all(sql, [], |row| Ok((hash_at(row, 0)?, row.get::<_, String>(1)?)))? {
        if !is_kept(db, hash)? {
            paths.push(path.into());
        }
    }
    Ok(paths)
}

fn is_within(db: &Connection, hash: Hash, test: impl Fn(Hash) -> Result<bool>) -> Result<bool> {
    let sql = "SELECT directory FROM members WHERE hash = ?";
    lifetime::is_within(hash, |hash| db.all(sql, [hash.as_bytes()], |row| hash_at(row, 0)), test)
}

impl Change<'_> {
    pub fn add_earlier_state(&self, feed: &FeedName, hash: Hash, until: u64) -> Result<(), Fault> {
        self.db.execute_batch(EARLIER)?;
        self.db
            .run("DELETE FROM earlier_states WHERE until <= ?", [seconds_now().cast_signed()])?;
        let values = params![hash.as_bytes(), feed.as_str(), until.cast_signed()];
        self.db.run("INSERT OR REPLACE INTO earlier_states VALUES (?, ?, ?)", values)?;
        Ok(())
    }

    pub fn drop_earlier_states(&self, feed: &FeedName) -> Result<(), Fault> {
        if has_table(self.db, "earlier_states")? {
            self.db.run("DELETE FROM earlier_states WHERE feed = ?", [feed.as_str()])?;
        }
        Ok(())
    }
}
