//! Partial blobs: pieces are written where they will lie in the whole blob's files,
//! and count once the catalogue says so.

use super::Disk;
use super::catalogue::BLOBS;
use super::change::{Change, now};
use super::connection::Fault;
use super::record::{Queries, Record};
use crate::store::batch::SMALL;
use crate::store::private::open_or_create;
use crate::{Error, Kept};
use baostream_encoding::{Hash, Piece, Ranges, WriteAt};
use baostream_files::filesystem::{sync_data, sync_folder};
use std::{fs, io};

/// The quota of a store that was given none.
const DEFAULT_QUOTA: u64 = 10 << 30;
/// The cache leaves a twentieth of its disk free, or this much if that is less.
const MOST_LEFT_FREE: u64 = 1 << 30;

impl Disk {
    pub(super) fn write_pieces(
        &self,
        mut blobs: Vec<(Hash, Vec<Piece>)>,
        add: bool,
    ) -> Result<(), Error> {
        let mut quota = self.quota.unwrap_or(DEFAULT_QUOTA);
        if !add {
            let pieces = blobs.iter().flat_map(|(_, pieces)| pieces);
            let bytes = pieces.map(|piece| piece.range().end - piece.range().start).sum();
            quota = self.make_room(bytes)?;
        }
        // Twice at most: a blob that outgrows the quota is dropped, and starts anew.
        loop {
            let write = |change: &mut Change| {
                let mut dropped = Vec::new();
                for (hash, mut pieces) in std::mem::take(&mut blobs) {
                    if !change.write_pieces(hash, &mut pieces, add, quota)? {
                        dropped.push((hash, pieces));
                    }
                }
                Ok(dropped)
            };
            match self.change(write) {
                Ok(dropped) if dropped.is_empty() => return Ok(()),
                Ok(dropped) => blobs = dropped,
                Err(error) => {
                    // A user's quota of the disk shows only when it is met.
                    if !add && error.is_full() {
                        self.free(|change| change.evict(cached_bytes(change.db)? / 2))?;
                    }
                    return Err(error);
                }
            }
        }
    }

    /// Evicts until the disk has room for `bytes` more of cache. Returns the quota, or less if
    /// the disk has no room for that much.
    pub(super) fn make_room(&self, bytes: u64) -> Result<u64, Error> {
        let quota = self.quota.unwrap_or(DEFAULT_QUOTA);
        let Some(space) = self.catalogue.reserve.space() else { return Ok(quota) };
        let left_free = (space.total / 20).min(MOST_LEFT_FREE);
        if space.free >= left_free + bytes {
            return Ok(quota);
        }
        let cached = self.catalogue.read(cached_bytes)?;
        let quota = (cached + space.free).saturating_sub(left_free).min(quota);
        self.free(|change| change.evict(quota.saturating_sub(bytes))).map(|()| quota)
    }

    pub(super) fn distrust_ranges(&self, hash: Hash, damaged: &Ranges) -> Result<(), Error> {
        self.free(|change| {
            let Some(mut record) = Record::find(change.db, hash)? else { return Ok(()) };
            if record.kept(change.db, hash)? == Some(Kept::Cached) {
                return change.delete(hash);
            }
            let Some(held) = &mut record.held else {
                // The next add in place must then read the file, and so repair the blob.
                change.db.run(
                    "UPDATE origins SET stamp = zeroblob(16) WHERE hash = ?",
                    [hash.as_bytes()],
                )?;
                change.db.run(
                    "UPDATE blobs SET edition = edition + 1 WHERE hash = ?",
                    [hash.as_bytes()],
                )?;
                return Ok(());
            };
            held.subtract(damaged);
            if held.is_empty() { change.delete(hash) } else { Ok(record.save(change.db, hash)?) }
        })
    }

    /// Writes pieces to a blob's files, and its length too if that is proved.
    fn write_files(
        &self,
        hash: Hash,
        pieces: &[Piece],
        len: Option<u64>,
        is_new: bool,
    ) -> io::Result<()> {
        let [data, outboard] = self.paths(hash);
        let is_new = is_new || !data.exists() || !outboard.exists();
        let mut data = open_or_create(&data)?;
        let mut outboard = open_or_create(&outboard)?;
        for piece in pieces {
            data.write_all_at(piece.range().start, &piece.verify(hash)?)?;
            for (offset, run) in piece.outboard_runs() {
                outboard.write_all_at(offset, run)?;
            }
        }
        if let Some(len) = len {
            outboard.write_all_at(0, &len.to_le_bytes())?;
        }
        sync_data(&data)?;
        sync_data(&outboard)?;
        if is_new { sync_folder(&self.root.join(BLOBS)) } else { Ok(()) }
    }
}

pub(super) fn cached_bytes(db: &rusqlite::Connection) -> Result<u64, Fault> {
    let total = db.one("SELECT size FROM cache_total", [], |row| row.get(0))?;
    Ok(total.map_or(0, i64::cast_unsigned))
}

impl Change<'_> {
    /// Returns `false` if it only made room, and must be called again.
    fn write_pieces(
        &mut self,
        hash: Hash,
        pieces: &mut Vec<Piece>,
        add: bool,
        quota: u64,
    ) -> Result<bool, Fault> {
        let old = Record::find(self.db, hash)?;
        let is_new = old.is_none();
        let new = || Record { held: Some(Ranges::new()), edition: now(), ..Record::default() };
        let mut record = old.unwrap_or_else(new);
        if add {
            self.add_hold(hash, &mut record, None)?;
            if super::holds::is_unconfirmed(self.db, hash, &record)? {
                self.confirm_hold(hash)?;
            }
        }
        let is_cached = matches!(record.kept(self.db, hash)?, None | Some(Kept::Cached));
        if let Some(mut held) = record.held.take() {
            if is_cached {
                let mut sizes = pieces.iter().map(|piece| piece.range().end - piece.range().start);
                let mut room = Some(quota);
                let fitting = sizes.position(|size| {
                    room = room.and_then(|room| room.checked_sub(size));
                    room.is_none()
                });
                pieces.truncate(fitting.unwrap_or(pieces.len()));
                if pieces.is_empty() {
                    return Ok(true);
                }
            }
            for piece in &*pieces {
                // The length that the rightmost group claims is kept, since only that fits the
                // proofs of all the others.
                if held.iter().next_back().is_none_or(|last| piece.range().end > last.end) {
                    record.len = piece.layout().claimed_len().unverified();
                }
                held.insert(piece.range());
            }
            if is_cached && held.bytes() > quota {
                self.evictions += 1;
                return self.delete(hash).map(|()| false);
            }
            // An empty blob has no ranges, and its one piece proves it whole.
            record.held = (held.bytes() != record.len).then_some(held);
            self.store_pieces(hash, pieces, &mut record, is_new)?;
        } else if !add {
            return Ok(true);
        } else if record.files() == [true; 2] {
            // This repairs any rot in these groups.
            self.store_pieces(hash, pieces, &mut record, false)?;
        }
        record.save(self.db, hash)?;
        if is_cached {
            self.cache(hash, record.size())?;
            self.evict(quota)?;
        } else {
            self.hold(hash)?;
        }
        Ok(true)
    }

    fn store_pieces(
        &mut self,
        hash: Hash,
        pieces: &[Piece],
        record: &mut Record,
        is_new: bool,
    ) -> Result<(), Fault> {
        let [data, outboard] = self.disk.paths(hash);
        let moves_inside = record.held.is_none() && record.len <= SMALL;
        if let (true, [whole]) = (is_new && moves_inside, pieces) {
            // It goes straight into the catalogue, which saves three waits for the disk.
            let mut outboard = record.len.to_le_bytes().to_vec();
            whole.outboard_runs().for_each(|(_, run)| outboard.extend_from_slice(run));
            return self.set_content(
                record,
                &outboard,
                Some(&whole.verify(hash).map_err(Error::Slice)?),
            );
        }
        if is_new {
            self.expect_files([hash])?;
        } else if moves_inside {
            self.tidy.push(hash);
        }
        let len = record.held().len.map(|len| len.get());
        self.disk.write_files(hash, pieces, len, is_new).map_err(Error::at(&data))?;
        if moves_inside {
            let [data, outboard] =
                [data, outboard].map(|path| fs::read(&path).map_err(Error::at(&path)));
            self.set_content(record, &outboard?, Some(&data?))?;
            record.edition += 1;
        }
        Ok(())
    }
}
