//! The SQLite database: making it, and sharing it among threads and processes.

use crate::filesystem::{folder_of, lock_is_needed, sync_folder};
use crate::store::backend::FORMAT;
use crate::store::batch::{WAITING, lock_file};
use crate::{Builder, Error};
use rusqlite::{Connection, ErrorCode};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, time::Duration};

const DATABASE: &str = "baostream.db";
/// Whoever holds this may change the database and the folder of blobs.
const WRITE_LOCK: &str = "baostream.lock";
pub(super) const BLOBS: &str = "blobs";
/// What systems put in a folder that people call empty.
const CLUTTER: [&str; 4] = ["lost+found", ".DS_Store", "Thumbs.db", "desktop.ini"];
const READERS: usize = 8;

/// A failure of the database, or any other.
#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Sql(#[from] rusqlite::Error),
    #[error(transparent)]
    Store(#[from] Error),
}

pub(super) struct Catalogue {
    path: PathBuf,
    writer: Mutex<(Connection, File)>,
    readers: [Mutex<Option<Connection>>; READERS],
    next_reader: AtomicUsize,
    /// Never writes, so that its `data_version` shows every commit.
    watcher: Mutex<Connection>,
}

/// The right to write, in every process.
pub(super) struct Locked<'a>(MutexGuard<'a, (Connection, File)>);

impl Catalogue {
    /// Opens the catalogue in `folder`, or makes one. Returns the folder's real path too.
    pub fn open(folder: &Path, options: &Builder) -> Result<(Self, PathBuf), Error> {
        let root = claim(folder, options)?;
        let path = root.join(DATABASE);
        let lock = lock_file(&root.join(WRITE_LOCK)).map_err(Error::at(folder))?;
        let open = || {
            let connection = connect(&path)?;
            let format = format_of(&connection)?;
            let writer = Mutex::new((connection, lock));
            let format = match format {
                0 => create(Locked::wait(&writer).map_err(Error::at(folder))?.connection(), &root)?,
                format => format,
            };
            if format > FORMAT {
                let location = folder.display().to_string();
                return Err(Error::NewerFormat { location, format }.into());
            }
            for inner in [BLOBS, WAITING].map(|name| root.join(name)) {
                if !inner.is_dir() {
                    fs::create_dir_all(&inner)
                        .and_then(|()| sync_folder(&root))
                        .map_err(Error::at(&inner))?;
                }
            }
            let watcher = connect(&path)?;
            watcher.busy_timeout(Duration::ZERO)?;
            Ok((writer, Mutex::new(watcher)))
        };
        let (writer, watcher) = open().map_err(|fault| explain(&path, fault))?;
        let (readers, next_reader) = Default::default();
        Ok((Self { path, writer, readers, next_reader, watcher }, root))
    }

    /// Runs queries. Readers wait for no writer.
    pub fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T, Error> {
        let free = self.readers.iter().find_map(|reader| reader.try_lock().ok());
        let mut reader = free.unwrap_or_else(|| {
            lock(&self.readers[self.next_reader.fetch_add(1, Ordering::Relaxed) % READERS])
        });
        let run = || match &mut *reader {
            Some(connection) => work(connection),
            empty => work(empty.insert(connect(&self.path)?)),
        };
        self.explained(run)
    }

    /// Waits for the right to write.
    pub fn lock(&self) -> Result<Locked<'_>, Error> {
        Locked::wait(&self.writer).map_err(Error::at(&self.path))
    }

    /// A number that changes with every commit of any process. This reads only
    /// shared memory, and gives `None` rather than wait.
    pub fn version(&self) -> Option<i64> {
        let watcher = lock(&self.watcher);
        let mut statement = watcher.prepare_cached("PRAGMA data_version").ok()?;
        statement.query_row([], |row| row.get(0)).ok()
    }

    pub fn explained<T>(&self, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Error> {
        work().map_err(|fault| explain(&self.path, fault))
    }
}

impl<'a> Locked<'a> {
    fn wait(writer: &'a Mutex<(Connection, File)>) -> io::Result<Self> {
        let writer = lock(writer);
        writer.1.lock().map_err(lock_is_needed).map(|()| Self(writer))
    }

    pub fn connection(&self) -> &Connection {
        &self.0.0
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // This cannot fail on an open file.
        let _ = self.0.1.unlock();
    }
}

/// A panic elsewhere leaves these values whole: a transaction rolls back on drop.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Checks that `folder` is a store or may become one, and returns its real path.
fn claim(folder: &Path, options: &Builder) -> Result<PathBuf, Error> {
    let location = || folder.display().to_string();
    let is_store = || [DATABASE, WRITE_LOCK].iter().any(|name| folder.join(name).exists());
    if !is_store() {
        if options.must_exist {
            return Err(Error::NoStore(location()));
        }
        if folder.is_file() {
            return Err(Error::at(folder)(io::ErrorKind::NotADirectory.into()));
        }
        fs::create_dir_all(folder).map_err(Error::at(folder))?;
        // Another process may be making the store just now; its lock comes first.
        if holds_files(folder).map_err(Error::at(folder))? && !is_store() {
            return Err(Error::Occupied(location()));
        }
    }
    folder.canonicalize().map_err(Error::at(folder))
}

fn holds_files(folder: &Path) -> io::Result<bool> {
    let is_clutter = |entry: &fs::DirEntry| CLUTTER.iter().any(|name| entry.file_name() == *name);
    Ok(fs::read_dir(folder)?.flatten().any(|entry| !is_clutter(&entry)))
}

/// Makes the tables, unless another process just has. Returns their format.
fn create(connection: &Connection, root: &Path) -> Result<u32, Fault> {
    if let format @ 1.. = format_of(connection)? {
        return Ok(format);
    }
    // With a new catalogue, GC would take these blobs for leftovers.
    if holds_files(&root.join(BLOBS)).unwrap_or(false) {
        let why = "the store has blobs but its catalogue is lost; restore this file from a backup, \
                   or add the folder of blobs to a new store";
        return Err(Error::at(&root.join(DATABASE))(io::Error::other(why)).into());
    }
    connection.execute_batch(&format!(
        "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;
         BEGIN; {} PRAGMA user_version = {FORMAT}; COMMIT;",
        include_str!("schema.sql")
    ))?;
    sync_folder(root).and_then(|()| sync_folder(folder_of(root))).map_err(Error::at(root))?;
    Ok(FORMAT)
}

fn format_of(connection: &Connection) -> rusqlite::Result<u32> {
    connection.query_row("PRAGMA user_version", [], |row| row.get(0))
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(Duration::from_secs(60))?;
    connection.set_prepared_statement_cache_capacity(64);
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -8192;
         PRAGMA journal_size_limit = 16777216; PRAGMA temp_store = MEMORY;",
    )?;
    Ok(connection)
}

fn explain(database: &Path, fault: Fault) -> Error {
    let error = match fault {
        Fault::Sql(error) => error,
        Fault::Store(error) => return error,
    };
    let kind = match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => io::ErrorKind::StorageFull,
        Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => io::ErrorKind::PermissionDenied,
        _ => io::ErrorKind::Other,
    };
    Error::at(database)(io::Error::new(kind, error.to_string()))
}
