//! The SQLite database: making it, and sharing it among threads and processes.

use super::connection::{Fault, connect, connect_alone, explain};
use super::format::{FORMAT, format_of, upgrade};
use super::logbook::Logbook;
use super::presence::Presence;
use super::reserve::Reserve;
use crate::store::batch::{WAITING, lock_file};
use crate::store::private::{adopt, close_to_others};
use crate::{Builder, Error};
use baostream_files::filesystem::{folder_of, lock_is_needed, sync_folder};
use rusqlite::Connection;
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
const SYNCED: &str = "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 1000;";
/// With less than NORMAL, a power cut could damage the whole catalogue. Only emptying the log then
/// waits for the disk, so that is put off until the log is nearly at its limit.
const UNSYNCED: &str = "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 4000;";

pub(super) struct Catalogue {
    path: PathBuf,
    pub reserve: Reserve,
    pub logbook: Logbook,
    /// Connections are made on first use, and on a full disk may not be had.
    writer: Mutex<Writer>,
    readers: [Mutex<Option<Connection>>; READERS],
    next_reader: AtomicUsize,
    /// Never writes, so that its `data_version` shows every commit.
    watcher: Mutex<Option<Connection>>,
    presence: Presence,
}

struct Writer {
    connection: Option<Connection>,
    /// Whether that connection's commits wait for the disk.
    syncs: bool,
    lock: File,
}

/// The right to write, in every process.
pub(super) struct Locked<'a> {
    catalogue: &'a Catalogue,
    writer: MutexGuard<'a, Writer>,
}

impl Catalogue {
    /// Opens the catalogue in `folder`, or makes one. Returns the folder's real path too.
    pub fn open(folder: &Path, options: &Builder) -> Result<(Self, PathBuf), Error> {
        let root = claim(folder, options)?;
        let path = root.join(DATABASE);
        // The folder of blobs is made after the catalogue, so it shows that there has been one.
        let is_new = !root.join(BLOBS).is_dir();
        let must_have_tables = !is_new && !options.replaces_lost_catalogue;
        let lost = || Error::CatalogueLost(path.clone());
        // SQLite would delete a log that has no database.
        if must_have_tables && path.metadata().map_or(!path.exists(), |file| file.len() == 0) {
            return Err(lost());
        }
        let lock = lock_file(&root.join(WRITE_LOCK)).map_err(Error::at(folder))?;
        let catalogue = Self {
            path: path.clone(),
            reserve: Reserve::new(path.clone()),
            logbook: Logbook(lock.try_clone().map_err(Error::at(folder))?),
            writer: Mutex::new(Writer { connection: None, syncs: true, lock }),
            readers: Default::default(),
            next_reader: AtomicUsize::new(0),
            watcher: Mutex::default(),
            presence: Presence::default(),
        };
        let format = match catalogue.read(|db| Ok(format_of(db)?))? {
            0 if must_have_tables => return Err(lost()),
            0 => catalogue.lock()?.run(|db| create(db, &root))?,
            1..FORMAT => {
                let mut locked = catalogue.lock()?;
                // A full store must open, or it could never be emptied.
                let _room = catalogue.reserve.lend();
                locked.run(|db| upgrade(db, &root))?
            }
            format => format,
        };
        // A connection to a database that was still empty had no locks to show.
        catalogue.read(|db| {
            format_of(db)?;
            catalogue.presence.announce(db, &path);
            Ok(())
        })?;
        if format > FORMAT {
            return Err(Error::NewerFormat { location: folder.display().to_string(), format });
        }
        for inner in [BLOBS, WAITING].map(|name| root.join(name)) {
            if !inner.is_dir() {
                fs::create_dir_all(&inner)
                    .and_then(|()| if is_new { close_to_others(&inner) } else { Ok(()) })
                    .and_then(|()| adopt(&inner))
                    .and_then(|()| sync_folder(&root))
                    .map_err(Error::at(&inner))?;
            }
        }
        Ok((catalogue, root))
    }

    /// Runs queries. Readers wait for no writer, unless the disk was full at the start.
    pub fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T, Error> {
        let free = self.readers.iter().find_map(|reader| reader.try_lock().ok());
        let mut reader = free.unwrap_or_else(|| {
            lock(&self.readers[self.next_reader.fetch_add(1, Ordering::Relaxed) % READERS])
        });
        if reader.is_none() {
            *reader = self.connect()?;
        }
        if let Some(connection) = &*reader {
            return self.explained(|| work(connection));
        }
        let mut locked = self.lock()?;
        let _room = self.reserve.lend();
        locked.run(work)
    }

    /// Waits for the right to write.
    pub fn lock(&self) -> Result<Locked<'_>, Error> {
        let writer = lock(&self.writer);
        writer.lock.lock().map_err(lock_is_needed).map_err(Error::at(&self.path))?;
        Ok(Locked { catalogue: self, writer })
    }

    /// Gets [`Catalogue::version`] ready. Without it, blobs are only opened more often.
    pub fn watch(&self) {
        if lock(&self.watcher).is_some() {
            return;
        }
        if let Ok(Some(watcher)) = self.connect()
            && watcher.busy_timeout(Duration::ZERO).is_ok()
        {
            lock(&self.watcher).get_or_insert(watcher);
        }
    }

    /// A number that changes with every commit of any process. This reads only
    /// shared memory, and gives `None` rather than wait.
    pub fn version(&self) -> Option<i64> {
        let watcher = lock(&self.watcher);
        let mut statement = watcher.as_ref()?.prepare_cached("PRAGMA data_version").ok()?;
        statement.query_row([], |row| row.get(0)).ok()
    }

    pub fn explained<T>(&self, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Error> {
        work().map_err(|fault| explain(&self.path, fault))
    }

    fn connect(&self) -> Result<Option<Connection>, Error> {
        let connection = connect(&self.path)?;
        if let Some(connection) = &connection {
            self.presence.announce(connection, &self.path);
        }
        Ok(connection)
    }
}

impl Drop for Catalogue {
    fn drop(&mut self) {
        let mut writer = lock(&self.writer);
        // The last connection deletes the log, which must not be one that a writer has just begun.
        let is_locked = writer.lock.try_lock().is_ok();
        if is_locked {
            self.presence.withdraw();
        }
        for connection in self.readers.iter().chain([&self.watcher]) {
            *lock(connection) = None;
        }
        writer.connection = None;
        if is_locked {
            // A child that is being started may have a copy of the descriptor.
            let _ = writer.lock.unlock();
        }
    }
}

impl Locked<'_> {
    /// Lends `work` the connection that writes.
    pub fn run<T>(
        &mut self,
        work: impl FnOnce(&Connection) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        self.run_with(true, work)
    }

    /// The same, but its commits do not wait for the disk.
    pub fn run_unsynced<T>(
        &mut self,
        work: impl FnOnce(&Connection) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        self.run_with(false, work)
    }

    fn run_with<T>(
        &mut self,
        syncs: bool,
        work: impl FnOnce(&Connection) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        if self.writer.connection.is_none() {
            let connection = self.catalogue.connect()?;
            // The log may be new. SQLite syncs its name too, but ignores a failure of that.
            let root = folder_of(&self.catalogue.path);
            sync_folder(root).map_err(Error::at(root))?;
            self.writer.connection = connection;
        }
        if let Some(connection) = &self.writer.connection
            && self.writer.syncs != syncs
        {
            let settings = if syncs { SYNCED } else { UNSYNCED };
            self.catalogue.explained(|| Ok(connection.execute_batch(settings)?))?;
            self.writer.syncs = syncs;
        }
        let result = match &self.writer.connection {
            Some(connection) => work(connection),
            None => work(&connect_alone(&self.catalogue.path)?),
        };
        result.map_err(|fault| explain(&self.catalogue.path, fault))
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // This cannot fail on an open file.
        let _ = self.writer.lock.unlock();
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
        close_to_others(folder).map_err(Error::at(folder))?;
    }
    folder.canonicalize().map_err(Error::at(folder))
}

fn holds_files(folder: &Path) -> io::Result<bool> {
    let is_clutter = |entry: &fs::DirEntry| CLUTTER.iter().any(|name| entry.file_name() == *name);
    Ok(fs::read_dir(folder)?.flatten().any(|entry| !is_clutter(&entry)))
}

/// Makes the tables, unless another process just has. Returns their format.
fn create(connection: &Connection, root: &Path) -> Result<u32, Fault> {
    if format_of(connection)? > 0 {
        return upgrade(connection, root);
    }
    // SQLite gives its other files the mode and the owner of this one.
    let path = root.join(DATABASE);
    close_to_others(&path).and_then(|()| adopt(&path)).map_err(Error::at(root))?;
    connection.pragma_update(None, "auto_vacuum", "FULL")?;
    // This commits after it has given its row, so only reading on past that shows a failure.
    connection.pragma(None, "journal_mode", "WAL", |_| Ok(()))?;
    let format = upgrade(connection, root)?;
    sync_folder(root).and_then(|()| sync_folder(folder_of(root))).map_err(Error::at(root))?;
    Ok(format)
}
