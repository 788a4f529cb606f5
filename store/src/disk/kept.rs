//! Tells the blobs that something keeps from those that only wait for `gc`.

use super::change::Change;
use super::connection::Fault;
use super::holds::has_served_hold;
use super::record::{Queries, Record, hash_at};
use crate::store::feeds::seconds_now;
use crate::store::lifetime;
use baostream_encoding::Hash;
use baostream_protocol::FeedName;
use rusqlite::{Connection, Result, params};
use std::path::PathBuf;

/// Whether a hold, a name or the cache keeps a blob, or a directory that lists it.
pub(super) fn is_kept(db: &Connection, hash: Hash) -> Result<bool> {
    is_within(db, hash, |hash| {
        let Some(record) = Record::find(db, hash)? else { return Ok(false) };
        let mut claims = record.claims(db, hash)?;
        claims.is_added = claims.is_added && has_served_hold(db, hash)?;
        Ok(claims.is_root())
    })
}

/// Whether a blob is part of what a feed has named until lately.
pub(super) fn is_earlier_state(db: &Connection, hash: Hash) -> Result<bool> {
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
    pub fn add_earlier_state(&self, feed: &str, hash: Hash, until: u64) -> Result<(), Fault> {
        self.db
            .run("DELETE FROM earlier_states WHERE until <= ?", [seconds_now().cast_signed()])?;
        let values = params![hash.as_bytes(), feed, until.cast_signed()];
        self.db.run("INSERT OR REPLACE INTO earlier_states VALUES (?, ?, ?)", values)?;
        Ok(())
    }

    pub fn drop_earlier_states(&self, feed: &FeedName) -> Result<(), Fault> {
        self.db.run("DELETE FROM earlier_states WHERE feed = ?", [feed.as_str()])?;
        Ok(())
    }
}
