//! What a store notes outside its catalogue, so that it can tell when that has gone back in time.
//!
//! The notes are in the file of the write lock, and only the holder of that may touch them: the
//! number of commits as a little-endian u64, and then the hashes of the blobs whose files are
//! being made or deleted. Such a file with no record is known to be garbage, and no other is.
//!
//! Notes are never synced. Without one, `gc` only deletes less.

use super::record::{Queries, has_table};
use baostream_encoding::{Hash, ReadAt, WriteAt};
use rusqlite::Connection;
use std::{fs::File, io};

const HEADER_LEN: usize = 8;

pub(super) struct Logbook(pub File);

#[derive(Default)]
pub(super) struct Notes {
    pub commits: u64,
    pub unsettled: Vec<Hash>,
}

impl Logbook {
    pub fn read(&self) -> io::Result<Notes> {
        let mut bytes = vec![0; self.0.size()? as usize];
        self.0.read_exact_at(0, &mut bytes)?;
        let Some((commits, hashes)) = bytes.split_first_chunk::<HEADER_LEN>() else {
            return Ok(Notes::default());
        };
        let unsettled = hashes.as_chunks().0.iter().copied().map(Hash::from_bytes).collect();
        Ok(Notes { commits: u64::from_le_bytes(*commits), unsettled })
    }

    pub fn set_commits(&self, count: u64) -> io::Result<()> {
        self.0.try_clone()?.write_all_at(0, &count.to_le_bytes())
    }

    /// Notes `hashes` after the first `count` that are there.
    pub fn append(&self, count: usize, hashes: &[Hash]) -> io::Result<()> {
        let bytes = Vec::from_iter(hashes.iter().flat_map(|hash| *hash.as_bytes()));
        self.0.try_clone()?.write_all_at(offset(count), &bytes)
    }

    /// Forgets all hashes but the first `count`.
    pub fn truncate(&self, count: usize) -> io::Result<()> {
        self.0.set_len(offset(count))
    }
}

fn offset(count: usize) -> u64 {
    (HEADER_LEN + 32 * count) as u64
}

/// The catalogue's own number of commits.
pub(super) fn commits(db: &Connection) -> rusqlite::Result<u64> {
    if !has_table(db, "commits")? {
        return Ok(0);
    }
    Ok(db.one("SELECT count FROM commits", [], |row| row.get(0))?.map_or(0, i64::cast_unsigned))
}

/// Counts the commit that is under way, and returns the new number.
pub(super) fn count_commit(db: &Connection) -> rusqlite::Result<u64> {
    db.run("CREATE TABLE IF NOT EXISTS commits (id INTEGER PRIMARY KEY, count INTEGER)", [])?;
    db.run("INSERT INTO commits VALUES (0, 1) ON CONFLICT DO UPDATE SET count = count + 1", [])?;
    commits(db)
}
