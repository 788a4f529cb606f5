//! Packs, which are files beside their blobs', with their sizes in `packs`. They go with the blob.
//!
//! `HASH.pack` is the store's own. `HASH.relayed` has blocks of an upstream's, each in a slot of
//! its own behind its length and a digest. So a block that is missing, torn, rotten or of another
//! version is detected by one check, and the file is never synced.

use super::Disk;
use super::catalogue::BLOBS;
use super::change::Change;
use super::connection::Fault;
use super::record::{Queries, Record, origins};
use crate::store::packs::NewPack;
use crate::store::private::open_or_create;
use crate::{Error, Kept, Pack};
use baostream_blob::PackBlock;
use baostream_encoding::{Hash, Mode, ReadAt, WriteAt};
use baostream_files::filesystem::staged::StagedGroup;
use baostream_files::local::packs::{pack_at, pack_beside};
use bytes::Bytes;
use rusqlite::{Connection, params};
use std::fs::{self, File, Metadata};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub(super) const EXTENSIONS: [&str; 2] = ["pack", "relayed"];
/// A little-endian u32 and a digest.
const SLOT_HEADER: usize = 36;

impl Disk {
    /// Where a blob's own pack is, and the blocks of an upstream's.
    pub(super) fn pack_paths(&self, hash: Hash) -> [PathBuf; 2] {
        EXTENSIONS.map(|extension| self.root.join(BLOBS).join(format!("{hash}.{extension}")))
    }

    /// The size of the pack that is served with a blob.
    pub(super) fn served_pack_size(
        &self,
        db: &Connection,
        hash: Hash,
    ) -> Result<Option<u64>, Fault> {
        let sql = "SELECT size FROM packs WHERE hash = ? AND NOT is_relayed";
        if let Some(size) = db.one(sql, [hash.as_bytes()], |row| row.get::<_, i64>(0))? {
            return Ok(Some(size.cast_unsigned()));
        }
        let origins = origins(db, hash)?;
        Ok(pack_beside(origins.iter().map(|origin| &*origin.path), hash).map(|pack| pack.size()))
    }

    /// Its own pack, or else one beside a file in place.
    pub(super) fn find_pack(&self, hash: Hash) -> Result<Option<Pack>, Error> {
        if let Some(pack) = pack_at(&self.pack_paths(hash)[0], hash) {
            return Ok(Some(pack));
        }
        let origins = self.catalogue.read(|db| Ok(origins(db, hash)?))?;
        Ok(pack_beside(origins.iter().map(|origin| &*origin.path), hash))
    }

    pub(super) fn store_pack(&self, hash: Hash, pack: NewPack) -> Result<(), Error> {
        let (NewPack { path, batch: _workspace, .. }, [target, _]) = (pack, self.pack_paths(hash));
        let mut group = StagedGroup::default();
        group.push(path.expect("a pack for a folder waits in that"), target);
        let group = group.sync().map_err(Error::at(&self.root))?;
        // A rename is not undone, so a disk that is too full must be found first.
        self.change(|_| Ok(()))?;
        self.change(|change| {
            let record = Record::find(change.db, hash)?.ok_or(Error::NotFound(hash))?;
            let folder = self.root.join(BLOBS);
            group.commit(&folder).map_err(Error::at(&folder))?;
            change.charge(hash, &record).map(drop)
        })
    }

    pub(super) fn read_block(&self, block: PackBlock) -> Option<Bytes> {
        let file = File::open(&self.pack_paths(block.hash)[1]).ok()?;
        let (start, mut header) = (slot(block)?, [0; SLOT_HEADER]);
        file.read_exact_at(start, &mut header).ok()?;
        let len = u64::from(u32::from_le_bytes(*header.first_chunk()?)).min(PackBlock::LEN);
        let mut bytes = vec![0; len as usize];
        file.read_exact_at(start + SLOT_HEADER as u64, &mut bytes).ok()?;
        (header[..] == slot_header(block, &bytes)).then(|| {
            self.open.note_use(block.hash);
            bytes.into()
        })
    }

    pub(super) fn write_block(&self, block: PackBlock, bytes: &[u8]) -> Result<(), Error> {
        let hash = block.hash;
        let quota = self.make_room(bytes.len() as u64)?;
        // Without sparse files, a slot takes room for all before it, so it must lie within the
        // quota.
        let Some(start) = slot(block).filter(|start| start + PackBlock::LEN <= quota) else {
            return Ok(());
        };
        self.change(|change| {
            let record = Record::find(change.db, hash)?.ok_or(Error::NotFound(hash))?;
            // Only what the quota counts may grow.
            if record.kept(change.db, hash)? != Some(Kept::Cached) {
                return Ok(());
            }
            let (slot, [_, path]) =
                ([&slot_header(block, bytes), bytes].concat(), self.pack_paths(hash));
            let written =
                open_or_create(&path).and_then(|mut file| file.write_all_at(start, &slot));
            written.map_err(Error::at(&path))?;
            change.charge(hash, &record)?;
            change.evict(quota)
        })
    }
}

impl Change<'_> {
    /// Records a blob's packs anew, and counts them against the quota if it is in the cache.
    fn charge(&self, hash: Hash, record: &Record) -> Result<(), Fault> {
        for path in self.disk.pack_paths(hash) {
            record_file(self.db, &path)?;
        }
        if self.last_use(hash)?.is_some() { self.cache(hash, record.size()) } else { Ok(()) }
    }
}

/// The bytes that a blob's packs hold, if it has any.
pub(super) fn pack_bytes(db: &Connection, hash: Hash) -> rusqlite::Result<Option<u64>> {
    let sql = "SELECT sum(size) FROM packs WHERE hash = ?";
    let bytes = db.one(sql, [hash.as_bytes()], |row| row.get::<_, Option<i64>>(0))?;
    Ok(bytes.flatten().map(i64::cast_unsigned))
}

/// Gives a row to each pack in a store's folder whose blob has a record.
pub(super) fn record_all(db: &Connection, root: &Path) -> Result<(), Fault> {
    let folder = root.join(BLOBS);
    let files = match fs::read_dir(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        files => files.map_err(Error::at(&folder))?,
    };
    for file in files {
        record_file(db, &file.map_err(Error::at(&folder))?.path())?;
    }
    Ok(())
}

/// Gives the file at `path` its row, if it is the pack of a blob that has a record.
fn record_file(db: &Connection, path: &Path) -> Result<(), Fault> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let Some((stem, extension)) = name.split_once('.') else { return Ok(()) };
    if EXTENSIONS.contains(&extension)
        && let Ok(hash) = Hash::from_hex(stem)
        && let Ok(file) = path.metadata()
    {
        let is_relayed = extension == EXTENSIONS[1];
        let size = if is_relayed { without_holes(&file) } else { file.len() };
        let sql = "INSERT OR REPLACE INTO packs SELECT hash, ?, ? FROM blobs WHERE hash = ?";
        db.run(sql, params![is_relayed, size.cast_signed(), hash.as_bytes()])?;
    }
    Ok(())
}

/// Where a block's slot starts.
fn slot(block: PackBlock) -> Option<u64> {
    let start = block.number.checked_mul(SLOT_HEADER as u64 + PackBlock::LEN)?;
    (start < 1 << 62).then_some(start)
}

fn slot_header(PackBlock { version, number, .. }: PackBlock, bytes: &[u8]) -> Vec<u8> {
    let mut hasher = Mode::PLAIN.hasher();
    hasher.update(&version.to_le_bytes()).update(&number.to_le_bytes()).update(bytes);
    [&(bytes.len() as u32).to_le_bytes()[..], hasher.finalize().as_bytes()].concat()
}

#[cfg(unix)]
fn without_holes(file: &Metadata) -> u64 {
    file.len().min(std::os::unix::fs::MetadataExt::blocks(file) * 512)
}

#[cfg(not(unix))]
fn without_holes(file: &Metadata) -> u64 {
    file.len()
}
