//! The cache's accounts: what counts against the quota, what goes first, and readers' notes.
//!
//! A blob is evicted a segment at a time, and its final segment last, since that proves its length.
//! An evicted segment becomes a hole in the blob's file, after the commit that forgets it.

use super::Disk;
use super::change::{Change, now};
use super::connection::Fault;
use super::packs::pack_bytes;
use super::record::{Queries, Record, hash_at};
use super::reserve::Space;
use crate::{CacheStats, Error};
use baostream_encoding::{Hash, Piece, Ranges};
use bytes::Bytes;
use rusqlite::{Connection, params};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::{io, path::Path};

const SEGMENT: u64 = 1 << 20;
/// The least that a cached blob counts for, so that the quota bounds rows too.
const LEAST_CHARGE: u64 = 1024;
/// The cache leaves a twentieth of its disk free, or this much if that is less.
const MOST_LEFT_FREE: u64 = 1 << 30;

/// What has been used: a blob, or with a number one of its segments.
pub(super) type Use = (Hash, Option<u64>);

impl Disk {
    pub(super) fn set_quota(&self, bytes: u64) -> Result<(), Error> {
        let bytes = i64::try_from(bytes).unwrap_or(i64::MAX);
        if self.catalogue.read(quota)? == bytes.cast_unsigned() {
            return Ok(());
        }
        self.free(|change| Ok(change.db.run("UPDATE cache_quota SET bytes = ?", [bytes])?))
            .map(drop)
    }

    pub(super) fn read_cache_stats(&self) -> Result<CacheStats, Error> {
        let evictions = self.evictions.load(Ordering::Relaxed);
        self.catalogue
            .read(|db| Ok(CacheStats { bytes: cached_bytes(db)?, quota: quota(db)?, evictions }))
    }

    /// Evicts until the disk has room for `bytes` more of cache. Returns the quota, or less if
    /// the disk has no room for that much.
    pub(super) fn make_room(&self, bytes: u64) -> Result<u64, Error> {
        let CacheStats { bytes: cached, quota, .. } = self.read_cache_stats()?;
        if cached > quota {
            // It has been lowered, perhaps so far that no write will fit.
            self.free(|change| change.evict(quota))?;
        }
        let Some((space, left_free)) = self.lack_of_room(bytes) else { return Ok(quota) };
        let quota = (cached.min(quota) + space.free).saturating_sub(left_free).min(quota);
        self.free(|change| change.evict(quota.saturating_sub(bytes))).map(|()| quota)
    }

    /// If the disk has no room for `bytes` more of cache: its room, and what is to be left of that.
    pub(super) fn lack_of_room(&self, bytes: u64) -> Option<(Space, u64)> {
        let space = self.catalogue.reserve.space()?;
        let left_free = (space.total / 20).min(MOST_LEFT_FREE);
        if space.free < left_free + bytes { Some((space, left_free)) } else { None }
    }

    pub(super) fn write_note(
        &self,
        key: Hash,
        about: Option<Hash>,
        value: &[u8],
    ) -> Result<(), Error> {
        if self.read_note(key)?.is_some_and(|old| old == value) {
            return Ok(());
        }
        self.change(|change| change.put_note(key, about, value))
    }

    pub(super) fn read_note(&self, key: Hash) -> Result<Option<Bytes>, Error> {
        let sql = "SELECT value FROM cache_notes WHERE key = ?";
        let read =
            |db: &Connection| Ok(db.one(sql, [key.as_bytes()], |row| row.get::<_, Vec<u8>>(0))?);
        Ok(self.catalogue.read(read)?.map(Bytes::from))
    }

    /// Gives back the room of evicted segments. If that fails, it comes back with their blobs.
    pub(super) fn punch_holes(&self, holes: &[(Hash, Range<u64>)]) {
        for (hash, range) in holes {
            if let Err(error) = punch_hole(&self.paths(*hash)[0], range.clone())
                && error.kind() != io::ErrorKind::NotFound
            {
                tracing::warn!(%hash, %error, "cannot free a part of a cached blob");
            }
        }
    }
}

impl Change<'_> {
    pub fn put_note(&self, key: Hash, about: Option<Hash>, value: &[u8]) -> Result<(), Fault> {
        let values = params![key.as_bytes(), about.map(<[u8; 32]>::from), value];
        self.db.run("INSERT OR REPLACE INTO cache_notes VALUES (?, ?, ?)", values)?;
        Ok(())
    }

    /// Takes a blob out of the cache's accounts, and says whether it was in them.
    pub fn uncache(&self, hash: Hash) -> Result<bool, Fault> {
        let was_cached = self.db.run("DELETE FROM cache WHERE hash = ?", [hash.as_bytes()])? > 0;
        if was_cached {
            self.db.run("DELETE FROM cache_segments WHERE hash = ?", [hash.as_bytes()])?;
        }
        Ok(was_cached)
    }

    /// Counts `size` bytes of a blob, and its pack, against the quota, as just used.
    pub fn cache(&self, hash: Hash, size: u64) -> Result<(), Fault> {
        self.count(hash, size + pack_bytes(self.db, hash)?.unwrap_or(0), now())
    }

    /// When a blob was last used, if it is in the cache.
    pub fn last_use(&self, hash: Hash) -> Result<Option<i64>, Fault> {
        Ok(self
            .db
            .one("SELECT used FROM cache WHERE hash = ?", [hash.as_bytes()], |row| row.get(0))?)
    }

    /// Counts `size` bytes in all against the quota, as last used at `used`.
    pub fn count(&self, hash: Hash, size: u64, used: i64) -> Result<(), Fault> {
        // The total follows deletions and insertions.
        self.db.run("DELETE FROM cache WHERE hash = ?", [hash.as_bytes()])?;
        let values = params![hash.as_bytes(), size.max(LEAST_CHARGE).cast_signed(), used];
        self.db.run("INSERT INTO cache VALUES (?, ?, ?)", values)?;
        Ok(())
    }

    /// Writes down a use, if the blob is in the cache.
    pub fn record_use(&self, (hash, segment): Use, used: i64) -> Result<(), Fault> {
        let sql = "UPDATE cache SET used = max(used, ?) WHERE hash = ?";
        if self.db.run(sql, params![used, hash.as_bytes()])? > 0
            && let Some(number) = segment
        {
            let sql = "INSERT INTO cache_segments VALUES (?1, ?2, ?3)
                       ON CONFLICT DO UPDATE SET used = max(used, ?3)";
            self.db.run(sql, params![hash.as_bytes(), number.cast_signed(), used])?;
        }
        Ok(())
    }

    /// Drops what was least recently used, until the rest fits.
    pub fn evict(&mut self, quota: u64) -> Result<(), Fault> {
        while self.evict_one(quota)? {}
        Ok(())
    }

    /// One step of [`Change::evict`]. Says whether there was one to take.
    pub fn evict_one(&mut self, quota: u64) -> Result<bool, Fault> {
        if cached_bytes(self.db)? <= quota {
            return Ok(false);
        }
        let sql = "SELECT hash, used FROM cache ORDER BY used LIMIT 1";
        let oldest = self.db.one(sql, [], |row| Ok((hash_at(row, 0)?, row.get::<_, i64>(1)?)))?;
        let Some((oldest, used)) = oldest else { return Ok(false) };
        let sql = "SELECT hash, number FROM cache_segments WHERE used <= ? ORDER BY used LIMIT 1";
        let segment =
            self.db.one(sql, [used], |row| Ok((hash_at(row, 0)?, row.get::<_, i64>(1)?)))?;
        self.evictions += 1;
        match segment {
            Some((hash, number)) => self.evict_segment(hash, number)?,
            None => self.delete(oldest)?,
        }
        Ok(true)
    }

    fn evict_segment(&mut self, hash: Hash, number: i64) -> Result<(), Fault> {
        let sql = "DELETE FROM cache_segments WHERE hash = ? AND number = ?";
        self.db.run(sql, params![hash.as_bytes(), number])?;
        let Some(record) = Record::find(self.db, hash)? else { return Ok(()) };
        // A hole past the end changes nothing, and shows whether the file system has holes.
        if punch_hole(&self.disk.paths(hash)[0], record.len..record.len + 1).is_err() {
            return self.delete(hash);
        }
        let start = number.cast_unsigned() * SEGMENT;
        self.holes.push((hash, start..start + SEGMENT));
        self.forget_ranges(hash, record, &(start..start + SEGMENT).into())
    }

    /// No longer counts `lost` as held of a blob that is partial or cached.
    pub fn forget_ranges(
        &mut self,
        hash: Hash,
        mut record: Record,
        lost: &Ranges,
    ) -> Result<(), Fault> {
        let before = record.size();
        let mut held = record.held().ranges;
        held.subtract(lost);
        if held.is_empty() || record.content.is_some() || record.in_place {
            return self.delete(hash);
        }
        if held.bytes() == before {
            return Ok(());
        }
        self.garbage.bytes += before - held.bytes();
        record.held = Some(held);
        record.edition += 1;
        record.save(self.db, hash)?;
        let pack = pack_bytes(self.db, hash)?.unwrap_or(0);
        match self.last_use(hash)? {
            Some(used) => self.count(hash, record.size() + pack, used),
            None => Ok(()),
        }
    }
}

/// The numbers of the segments that `piece` lies in, without its blob's final one.
pub(super) fn segments(piece: &Piece) -> Range<u64> {
    let last = piece.layout().claimed_len().unverified().saturating_sub(1) / SEGMENT;
    piece.range().start / SEGMENT..piece.range().end.div_ceil(SEGMENT).min(last)
}

pub(super) fn quota(db: &Connection) -> Result<u64, Fault> {
    Ok(db.one("SELECT bytes FROM cache_quota", [], |row| row.get(0))?.map_or(0, i64::cast_unsigned))
}

pub(super) fn cached_bytes(db: &Connection) -> Result<u64, Fault> {
    Ok(db.one("SELECT size FROM cache_total", [], |row| row.get(0))?.map_or(0, i64::cast_unsigned))
}

#[cfg(target_os = "linux")]
fn punch_hole(path: &Path, range: Range<u64>) -> io::Result<()> {
    use rustix::fs::{FallocateFlags, fallocate};
    let file = std::fs::File::options().write(true).open(path)?;
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    Ok(fallocate(file, flags, range.start, range.end - range.start)?)
}

#[cfg(not(target_os = "linux"))]
fn punch_hole(_: &Path, _: Range<u64>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
