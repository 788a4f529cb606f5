//! Packs, which are files beside their blobs' and have no rows. They go with the blob's record.
//!
//! `HASH.pack` is the store's own. `HASH.relayed` has blocks of an upstream's, each in a slot of
//! its own behind its length and a digest. So a block that is missing, torn, rotten or of another
//! version is detected by one check, and the file is never synced.

use super::Disk;
use super::catalogue::BLOBS;
use super::change::Change;
use super::connection::Fault;
use super::record::{Record, origins};
use crate::store::packs::NewPack;
use crate::store::private::open_or_create;
use crate::{Error, Kept, Pack};
use baostream_blob::PackBlock;
use baostream_encoding::{Hash, Mode, ReadAt, WriteAt};
use baostream_files::filesystem::staged::StagedGroup;
use bytes::Bytes;
use std::fs::{File, Metadata};
use std::path::PathBuf;

pub(super) const EXTENSIONS: [&str; 2] = ["pack", "relayed"];
/// A little-endian u32 and a digest.
const SLOT_HEADER: usize = 36;

impl Disk {
    /// Where a blob's own pack is, and the blocks of an upstream's.
    pub(super) fn pack_paths(&self, hash: Hash) -> [PathBuf; 2] {
        EXTENSIONS.map(|extension| self.root.join(BLOBS).join(format!("{hash}.{extension}")))
    }

    /// The bytes that those hold, if there is either.
    pub(super) fn pack_bytes(&self, hash: Hash) -> Option<u64> {
        let [own, relayed] = self.pack_paths(hash).map(|path| path.metadata().ok());
        let sizes = [own.map(|file| file.len()), relayed.map(|file| without_holes(&file))];
        sizes.into_iter().flatten().reduce(|own, relayed| own + relayed)
    }

    /// Its own pack, or else one beside a file in place.
    pub(super) fn find_pack(&self, hash: Hash) -> Result<Option<Pack>, Error> {
        if let Some(pack) = baostream_files::local::packs::pack_at(&self.pack_paths(hash)[0], hash)
        {
            return Ok(Some(pack));
        }
        let origins = self.catalogue.read(|db| Ok(origins(db, hash)?))?;
        Ok(baostream_files::local::packs::pack_beside(
            origins.iter().map(|origin| &*origin.path),
            hash,
        ))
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
    /// Counts a blob against the quota anew, if it is in the cache.
    fn charge(&self, hash: Hash, record: &Record) -> Result<(), Fault> {
        if self.last_use(hash)?.is_some() { self.cache(hash, record.size()) } else { Ok(()) }
    }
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
