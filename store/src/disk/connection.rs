//! Connections to SQLite, and its errors as the store's.

use crate::Error;
use baostream_encoding::WriteAt;
use baostream_files::filesystem::{folder_of, is_full};
use rusqlite::{Connection, ErrorCode, ffi};
use std::{io, path::Path, time::Duration};

/// How much of a transaction a connection holds in memory.
pub(super) const PAGE_CACHE: u64 = 8 << 20;

/// A failure of the database, or any other.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error(transparent)]
    Store(#[from] Error),
}

/// A connection that works beside others, through a file of shared memory. `None` if the
/// disk has no room for that file.
pub(super) fn connect(path: &Path) -> Result<Option<Connection>, Error> {
    match open(path, "NORMAL") {
        Err(error) if error.is_full() => Ok(None),
        result => result.map(Some),
    }
}

/// A connection that needs no room to read, and shuts out all others while it is open.
pub(super) fn connect_alone(path: &Path) -> Result<Connection, Error> {
    open(path, "EXCLUSIVE")
}

fn open(path: &Path, locking: &str) -> Result<Connection, Error> {
    let open = || {
        let connection = Connection::open(path)?;
        connection.busy_timeout(Duration::from_secs(60))?;
        connection.set_prepared_statement_cache_capacity(64);
        // These read the schema, so a lack of room for shared memory shows here.
        connection.execute_batch(&format!(
            "PRAGMA locking_mode = {locking}; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA cache_size = -{}; PRAGMA journal_size_limit = 16777216;
             PRAGMA temp_store = MEMORY;",
            PAGE_CACHE / 1024
        ))?;
        Ok(connection)
    };
    open().map_err(|fault| explain(path, fault))
}

pub(super) fn explain(database: &Path, fault: Fault) -> Error {
    let error = match fault {
        Fault::Sql(error) => error,
        Fault::Store(error) => return error,
    };
    let said = |kind| io::Error::new(kind, error.to_string());
    let full = || io::Error::new(io::ErrorKind::StorageFull, "the disk is full");
    let cause = match error.sqlite_error().map(|error| (error.code, error.extended_code.get())) {
        Some((ErrorCode::DiskFull, _) | (_, ffi::SQLITE_IOERR_SHMSIZE)) => full(),
        Some((ErrorCode::ReadOnly | ErrorCode::PermissionDenied, _)) => {
            said(io::ErrorKind::PermissionDenied)
        }
        Some((ErrorCode::SystemIoFailure | ErrorCode::CannotOpen, _)) => {
            lack_of_room(folder_of(database)).unwrap_or_else(|| said(io::ErrorKind::Other))
        }
        _ => said(io::ErrorKind::Other),
    };
    Error::at(database)(cause)
}

/// SQLite hides a quota or a lack of inodes behind other errors, so this tries a write.
fn lack_of_room(folder: &Path) -> Option<io::Error> {
    let written = tempfile::tempfile_in(folder).and_then(|mut it| it.write_all_at(0, &[1; 65_536]));
    written.err().filter(is_full)
}
