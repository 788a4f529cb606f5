//! Room that a store holds back on its disk. Deleting a blob takes a commit, and a commit
//! takes room, so without this a full store could never be emptied.
//!
//! Only the holder of the write lock may touch it.

use super::connection::PAGE_CACHE;
use crate::store::private::adopt;
use baostream_files::filesystem::is_full;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

const MIB: u64 = 1 << 20;
const MOST: u64 = 32 * MIB;

/// A file with no content, whose blocks are allocated.
pub(super) struct Reserve {
    path: PathBuf,
    catalogue: PathBuf,
}

/// The reserve's room, free until this is dropped.
pub(super) struct Lent<'a>(&'a Reserve);

impl Reserve {
    pub fn new(catalogue: PathBuf) -> Self {
        Self { path: catalogue.with_extension("reserve"), catalogue }
    }

    /// Fails if the disk cannot take a commit that brings the catalogue to `len` bytes,
    /// and still spare the reserve.
    pub fn admit(&self, len: u64) -> io::Result<()> {
        let held = self.path.metadata().map_or(0, |file| file.len());
        let wanted = wanted(len);
        if !(wanted..=2 * wanted).contains(&held)
            && let Err(error) = self.resize(wanted)
        {
            self.take_back();
            return Err(error);
        }
        // A commit goes to the log and then to the catalogue. One that fits only once would
        // stay in the log, and swallow the reserve as soon as that was lent.
        let growth = len.saturating_sub(self.catalogue.metadata()?.len());
        let needed = growth + growth.min(PAGE_CACHE);
        if growth > wanted / 2 && self.space().is_some_and(|space| space.free < needed) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    pub fn lend(&self) -> Lent<'_> {
        // There may be none, and whoever borrows finds out whether there is room.
        let _ = fs::remove_file(&self.path);
        Lent(self)
    }

    /// Takes as much of its room as there is. The next write that adds takes the rest.
    fn take_back(&self) {
        let _ = fs::remove_file(&self.path);
        let wanted = wanted(self.catalogue.metadata().map_or(0, |file| file.len()));
        let _ = self.resize(self.space().map_or(wanted, |space| space.free.min(wanted)));
    }

    /// Fails only for lack of room. The file is made anew, since the old may be root's.
    fn resize(&self, len: u64) -> io::Result<()> {
        let _ = fs::remove_file(&self.path);
        let made = File::create_new(&self.path).and_then(|file| {
            adopt(&self.path)?;
            match fs4::FileExt::allocate(&file, len) {
                // Where nothing can be allocated, the length saves trying at each commit.
                Err(error) if !is_full(&error) => file.set_len(len),
                result => result,
            }
        });
        made.or_else(|error| if is_full(&error) { Err(error) } else { Ok(()) })
    }

    /// The room on its file system, if that tells.
    pub fn space(&self) -> Option<Space> {
        let disk = fs4::statvfs(self.path.parent()?).ok().filter(|disk| disk.total_space() > 0)?;
        Some(Space { free: disk.available_space(), total: disk.total_space() })
    }
}

/// In bytes.
pub(super) struct Space {
    pub free: u64,
    pub total: u64,
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        self.0.take_back();
    }
}

/// Deleting a directory may rewrite much of the catalogue, so the reserve grows with that.
fn wanted(catalogue_len: u64) -> u64 {
    ((catalogue_len / MIB + 1) * MIB).min(MOST)
}
