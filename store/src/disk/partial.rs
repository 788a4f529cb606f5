//! Partial blobs: pieces are written where they will lie in the whole blob's files,
//! and count once the catalogue says so.
//!
//! The write lock is not held while they are written and synced. A new blob first gets a record
//! that holds nothing, so that its files are never strays; nothing lists it, and `gc` deletes it.
//! If a blob has lost any part meanwhile, its edition shows that, and the pieces count only if the
//! files still have them.

use super::Disk;
use super::cache::{cached_bytes, quota, segments};
use super::catalogue::BLOBS;
use super::change::{Change, now};
use super::connection::Fault;
use super::packs::pack_bytes;
use super::record::{Queries, Record};
use crate::store::batch::SMALL;
use crate::store::private::open_or_create;
use crate::{Error, Kept};
use baostream_blob::Terms;
use baostream_encoding::{Hash, Piece, Ranges, ReadAt, WriteAt};
use baostream_files::filesystem::make_durable;
use rusqlite::Connection;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

/// The pieces of one blob, on their way in.
struct Write {
    hash: Hash,
    pieces: Vec<Piece>,
    way: Way,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    /// Only the catalogue changes: the blob is whole already, or small enough to go there.
    Catalogue,
    /// It needs files, and has none yet.
    NewFiles,
    /// Into the files of this edition, whose names may not be durable while they hold nothing.
    Files { edition: i64, are_empty: bool },
}

impl Disk {
    /// With `add` the blobs are held, and otherwise only cached.
    pub(super) fn write_pieces(
        &self,
        blobs: Vec<(Hash, Vec<Piece>)>,
        add: bool,
    ) -> Result<(), Error> {
        let bytes = blobs.iter().flat_map(|(_, pieces)| pieces).map(size).sum();
        let quota = if add { self.catalogue.read(quota)? } else { self.make_room(bytes)? };
        let mut blobs = blobs;
        while !blobs.is_empty() {
            let hashes = Vec::from_iter(blobs.iter().map(|(hash, _)| *hash));
            blobs = match self.try_write(blobs, add, quota) {
                Ok(lost) if add => lost,
                // A cache may drop anything.
                Ok(_) => return Ok(()),
                Err(error) => {
                    // A user's quota of the disk shows only when it is met.
                    let _ = self.free(|change| change.clean_up(&hashes, !add && error.is_full()));
                    return Err(error);
                }
            };
        }
        Ok(())
    }

    /// Gives back the blobs whose pieces were deleted before they counted.
    fn try_write(
        &self,
        blobs: Vec<(Hash, Vec<Piece>)>,
        add: bool,
        quota: u64,
    ) -> Result<Vec<(Hash, Vec<Piece>)>, Error> {
        let mut writes = self.catalogue.read(|db| {
            let mut writes = Vec::new();
            for (hash, pieces) in blobs {
                writes.extend(self.plan(db, hash, pieces, add, quota)?);
            }
            Ok(writes)
        })?;
        if writes.is_empty() {
            return Ok(Vec::new());
        }
        if writes.iter().any(|write| write.way == Way::NewFiles) {
            self.change(|change| change.make_files(&mut writes))?;
        }
        self.write_files(&mut writes)?;
        self.change(|change| {
            let mut lost = Vec::new();
            for write in writes {
                if !change.record_write(&write, add)? {
                    lost.push((write.hash, write.pieces));
                }
            }
            change.evict(quota).map(|()| lost)
        })
    }

    /// How the pieces are to be stored, unless there is nothing to do.
    fn plan(
        &self,
        db: &Connection,
        hash: Hash,
        mut pieces: Vec<Piece>,
        add: bool,
        quota: u64,
    ) -> Result<Option<Write>, Fault> {
        let record = Record::find(db, hash)?;
        let kept = record.as_ref().map(|record| record.kept(db, hash)).transpose()?.flatten();
        if !add && matches!(kept, None | Some(Kept::Cached)) {
            let mut total = 0;
            pieces.retain(|piece| {
                total += size(piece);
                total <= quota
            });
        }
        let way = match record {
            _ if pieces.is_empty() => return Ok(None),
            Some(Record { held: None, .. }) if !add && kept.is_some() => return Ok(None),
            // An add repairs any rot in these groups.
            Some(whole @ Record { held: None, .. }) if !add || whole.files() != [true; 2] => {
                Way::Catalogue
            }
            _ if is_whole_and_small(&pieces) => Way::Catalogue,
            Some(record) if self.paths(hash).iter().all(|path| path.exists()) => Way::of(&record),
            _ => Way::NewFiles,
        };
        Ok(Some(Write { hash, pieces, way }))
    }

    /// Writes the pieces that go into files, and syncs them.
    fn write_files(&self, writes: &mut [Write]) -> Result<(), Error> {
        let mut written: Vec<PathBuf> = Vec::new();
        let mut has_new_names = false;
        for write in writes {
            let Way::Files { are_empty, .. } = write.way else { continue };
            let paths = self.paths(write.hash);
            match write.write_to(&paths) {
                Ok(()) => written.extend(paths),
                // It has just been deleted.
                Err(error) if error.kind() == io::ErrorKind::NotFound => write.way = Way::NewFiles,
                Err(error) => return Err(Error::at(&paths[0])(error)),
            }
            has_new_names |= are_empty;
        }
        let folder = self.root.join(BLOBS);
        let folders = Vec::from_iter(has_new_names.then_some(&*folder));
        loop {
            match make_durable(&Vec::from_iter(written.iter().map(|path| &**path)), &folders) {
                Err(_) if written.iter().any(|path| !path.exists()) => {
                    written.retain(|path| path.exists());
                }
                result => return result.map_err(Error::at(&folder)),
            }
        }
    }

    pub(super) fn distrust_ranges(&self, hash: Hash, damaged: &Ranges) -> Result<(), Error> {
        self.free(|change| {
            let Some(record) = Record::find(change.db, hash)? else { return Ok(()) };
            if record.held.is_some() || record.kept(change.db, hash)? == Some(Kept::Cached) {
                return change.forget_ranges(hash, record, damaged);
            }
            // The next add in place must then read the file, and so repair the blob.
            let key = [hash.as_bytes()];
            change.db.run("UPDATE origins SET stamp = zeroblob(16) WHERE hash = ?", key)?;
            change.db.run("UPDATE blobs SET edition = edition + 1 WHERE hash = ?", key)?;
            Ok(())
        })
    }
}

impl Way {
    fn of(record: &Record) -> Self {
        Self::Files { edition: record.edition, are_empty: record.size() == 0 }
    }
}

impl Write {
    /// Calls `visit` with each run of bytes that it puts in the data file or the outboard, which is
    /// the second, and with the offset of that.
    fn for_each_run(
        &self,
        mut visit: impl FnMut(usize, u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        for piece in &self.pieces {
            visit(0, piece.range().start, &piece.verify(self.hash)?)?;
            for (offset, run) in piece.outboard_runs() {
                visit(1, offset, run)?;
            }
            if let Ok(len) = piece.verify_len(self.hash) {
                visit(1, 0, &len.get().to_le_bytes())?;
            }
        }
        Ok(())
    }

    fn write_to(&self, [data, outboard]: &[PathBuf; 2]) -> io::Result<()> {
        let open = |path| File::options().write(true).open(path);
        let mut files = [open(data)?, open(outboard)?];
        self.for_each_run(|file, offset, bytes| files[file].write_all_at(offset, bytes))
    }

    /// Fails unless the files have all that it wrote.
    fn check(&self, [data, outboard]: &[PathBuf; 2]) -> io::Result<()> {
        let files = [File::open(data)?, File::open(outboard)?];
        self.for_each_run(|file, offset, bytes| {
            let mut found = vec![0; bytes.len()];
            files[file].read_exact_at(offset, &mut found)?;
            if found == bytes { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
        })
    }
}

impl Change<'_> {
    /// Gives empty files, and a record, to the blobs that lack them.
    fn make_files(&mut self, writes: &mut [Write]) -> Result<(), Fault> {
        let mut new = Vec::from_iter(writes.iter_mut().filter(|write| write.way == Way::NewFiles));
        self.expect_files(new.iter().map(|write| write.hash))?;
        for write in &mut new {
            let hash = write.hash;
            let record = Record::find(self.db, hash)?.unwrap_or_else(empty_record);
            if record.files() != [true; 2] {
                write.way = Way::Catalogue;
                continue;
            }
            record.save(self.db, hash)?;
            if record.kept(self.db, hash)?.is_none() {
                self.cache(hash, record.size())?;
            }
            for path in self.disk.paths(hash) {
                open_or_create(&path).map_err(Error::at(&path))?;
            }
            write.way = Way::Files { edition: record.edition, are_empty: true };
        }
        Ok(())
    }

    /// Makes the pieces count. Returns `false` if they have gone meanwhile.
    fn record_write(&mut self, write: &Write, add: bool) -> Result<bool, Fault> {
        let hash = write.hash;
        let old = Record::find(self.db, hash)?;
        let mut record = old.clone().unwrap_or_else(empty_record);
        if record.held.is_some() {
            let is_written = |edition| {
                old.is_some()
                    && (edition == record.edition || write.check(&self.disk.paths(hash)).is_ok())
            };
            match write.way {
                _ if is_whole_and_small(&write.pieces) => {
                    self.tidy.extend(old.is_some().then_some(hash));
                    self.put_inside(hash, &write.pieces[0], &mut record)?;
                }
                Way::Files { edition, .. } if is_written(edition) => {
                    self.extend(write, &mut record)?
                }
                _ => return Ok(false),
            }
        }
        if add {
            self.add_hold(hash, &mut record, &Terms::default())?;
        }
        record.save(self.db, hash)?;
        if !matches!(record.kept(self.db, hash)?, None | Some(Kept::Cached)) {
            return self.hold(hash).map(|()| true);
        }
        let used = now();
        let pack = pack_bytes(self.db, hash)?.unwrap_or(0);
        self.count(hash, record.size() + pack, used)?;
        for number in write.pieces.iter().flat_map(segments) {
            self.record_use((hash, Some(number)), used)?;
        }
        Ok(true)
    }

    /// Puts a small blob straight into the catalogue, which saves three waits for the disk.
    fn put_inside(&self, hash: Hash, whole: &Piece, record: &mut Record) -> Result<(), Fault> {
        record.len = whole.range().end;
        record.held = None;
        record.edition += 1;
        let mut outboard = record.len.to_le_bytes().to_vec();
        whole.outboard_runs().for_each(|(_, run)| outboard.extend_from_slice(run));
        self.set_content(record, &outboard, Some(&whole.verify(hash).map_err(Error::Slice)?))
    }

    /// Adds to a partial blob's record the pieces that are in its files.
    fn extend(&mut self, write: &Write, record: &mut Record) -> Result<(), Fault> {
        let mut held = record.held().ranges;
        for piece in &write.pieces {
            // The length that the rightmost group claims is kept, since only that fits the
            // proofs of all the others.
            if held.iter().next_back().is_none_or(|last| piece.range().end > last.end) {
                record.len = piece.layout().claimed_len().unverified();
            }
            held.insert(piece.range());
        }
        record.held = (held.bytes() != record.len).then_some(held);
        if record.held.is_none() && record.len <= SMALL {
            let read = |path: PathBuf| fs::read(&path).map_err(Error::at(&path));
            let [data, outboard] = self.disk.paths(write.hash).map(read);
            self.set_content(record, &outboard?, Some(&data?))?;
            record.edition += 1;
            self.tidy.push(write.hash);
        }
        Ok(())
    }

    /// After a write has failed, deletes those of its blobs that hold nothing.
    fn clean_up(&mut self, blobs: &[Hash], halves_cache: bool) -> Result<(), Fault> {
        for hash in blobs {
            if Record::find(self.db, *hash)?.is_some_and(|record| record.is_blank()) {
                self.delete(*hash)?;
            }
        }
        if halves_cache { self.evict(cached_bytes(self.db)? / 2) } else { Ok(()) }
    }
}

fn empty_record() -> Record {
    Record { held: Some(Ranges::new()), edition: now(), ..Record::default() }
}

fn is_whole_and_small(pieces: &[Piece]) -> bool {
    let [piece] = pieces else { return false };
    let len = piece.layout().claimed_len().unverified();
    piece.range() == (0..len) && len <= SMALL
}

fn size(piece: &Piece) -> u64 {
    piece.range().end - piece.range().start
}
