//! Shows other processes that this one has the catalogue open.
//!
//! SQLite does that with POSIX locks, all of which a process loses when any of its code closes
//! any descriptor on the file, as a copy of the store's folder does. The next process to open the
//! catalogue would then reset its shared memory, and the next to close it would delete its log,
//! with the commits that follow. So those two locks are also taken in the form that belongs to
//! one descriptor. SQLite's other locks keep writers apart, which the write lock does too.
//! On Windows SQLite's own locks belong to the open file.

use super::catalogue::lock;
use super::range_lock::{self, Kind};
use rusqlite::Connection;
use std::{fs::File, ops::Range, path::Path, sync::Mutex};

/// The bytes that each user of a database locks: of the database, and of its shared memory.
/// They are part of SQLite's file format.
const LOCKS: [(&str, Range<i64>); 2] = [("db", 0x4000_0002..0x4000_0200), ("db-shm", 128..129)];

/// Drop this after the connections, since closing its files drops their locks.
#[derive(Default)]
pub(super) struct Presence(Mutex<Vec<File>>);

impl Presence {
    /// Takes the locks, if `connection` to the database at `path` has SQLite's own.
    pub fn announce(&self, connection: &Connection, path: &Path) {
        let mut files = lock(&self.0);
        let has = |pragma, value: &str| {
            let found = connection.pragma_query_value(None, pragma, |row| row.get::<_, String>(0));
            found.is_ok_and(|found| found == value)
        };
        if !files.is_empty() || !has("journal_mode", "wal") || !has("locking_mode", "normal") {
            return;
        }
        for (extension, bytes) in LOCKS {
            let locked = File::open(path.with_extension(extension)).and_then(|file| {
                let locked = range_lock::set(&file, bytes, Kind::Shared);
                files.push(file);
                locked
            });
            if let Err(error) = locked {
                tracing::debug!(%error, "the catalogue has only SQLite's own locks");
            }
        }
    }

    /// Lets the last connection of all processes move the log into the database.
    pub fn withdraw(&self) {
        for (file, (_, bytes)) in lock(&self.0).iter().zip(LOCKS) {
            // A lock that stays only leaves the log for the next process.
            let _ = range_lock::set(file, bytes, Kind::Unlocked);
        }
    }
}
