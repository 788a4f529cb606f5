//! Gets files ready for a commit: copied, reflinked, or left in place.

use super::Disk;
use super::record::{Queries, Record, hash_at};
use crate::Error;
use crate::store::backend::Take;
use crate::store::batch::{Batch, Data, Item, SMALL};
use crate::store::private::adopt;
use baostream_encoding::{Hash, Params, ReadAt, WriteAt};
use baostream_files::Counted;
use baostream_files::filesystem::temporary::Temporary;
use baostream_files::folder::refuse;
use baostream_files::local::Place;
use baostream_files::local::in_place::{InPlace, open_regular};
use rusqlite::params;
use std::fs::{self, File};
use std::io::{self, Read};
use std::{path::Path, sync::Mutex};

impl Disk {
    pub(super) fn take_file(&self, batch: &Batch, path: &Path, how: Take) -> Result<Item, Error> {
        let progress = batch.progress.clone();
        if how == Take::Copy {
            return self.copy(batch, path, &*progress);
        }
        if path.to_str().is_none() {
            return Err(refuse(path, "the path is not UTF-8, so it cannot be added in place"));
        }
        if how == Take::Reference
            && let Some(item) = self.known(path)?
        {
            progress(item.listing.len.get());
            return Ok(item);
        }
        let item = batch.outside(path, &*progress)?;
        // The store's own copy is never given up for a reference, and adding repairs it.
        let record = self.catalogue.read(|db| Ok(Record::find(db, item.listing.hash)?))?;
        if record.is_some_and(|record| !record.in_place && record.held.is_none()) {
            let copy = self.copy(batch, path, &|_| {})?;
            let origin = item.origin.filter(|_| copy.listing.hash == item.listing.hash);
            return Ok(Item { origin, ..copy });
        }
        Ok(item)
    }

    /// The blob of a file that has not changed since it was added in place.
    fn known(&self, path: &Path) -> Result<Option<Item>, Error> {
        let (_, stamp) = open_regular(path).map_err(Error::at(path))?;
        let known = self.catalogue.read(|db| {
            let sql =
                "SELECT hash FROM origins WHERE path = ? AND len = ? AND stamp = ? AND matches";
            let values = params![path.to_str(), stamp.len.cast_signed(), stamp.digest];
            let Some(hash) = db.one(sql, values, |row| hash_at(row, 0))? else { return Ok(None) };
            Ok(Record::find(db, hash)?.map(|record| (hash, record)))
        })?;
        Ok(known.filter(|(hash, record)| self.has_files(*hash, record)).map(|(hash, record)| {
            Item {
                listing: record.listing(hash),
                data: Data::Known,
                outboard: Place::Memory(bytes::Bytes::new()),
                origin: Some(InPlace { path: path.to_owned(), stamp, matches: true }),
                added: true,
            }
        }))
    }

    /// The hash is always that of the bytes kept, even if the file changes meanwhile.
    fn copy(
        &self,
        batch: &Batch,
        path: &Path,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Item, Error> {
        let (file, stamp) = open_regular(path).map_err(Error::at(path))?;
        let waiting = batch.scratch.folder().to_owned();
        if stamp.len <= SMALL {
            let mut bytes = Vec::with_capacity(stamp.len as usize + 1);
            (&file).take(SMALL + 1).read_to_end(&mut bytes).map_err(Error::at(path))?;
            if bytes.len() as u64 > SMALL {
                return Err(refuse(path, "the file grew while it was being read"));
            }
            progress(bytes.len() as u64);
            let place = batch.scratch.hold(&bytes).map_err(Error::at(&waiting))?;
            return Ok(Item { data: Data::At(place), ..Item::in_memory(bytes.into()) });
        }
        let workspace = batch.workspace().map_err(Error::at(&waiting))?;
        let stage = || match linked(&workspace, |to| reflink_copy::reflink(path, to)) {
            Ok((clone, staged)) => {
                batch.hash(Counted(&clone, progress), &clone, Data::Staged(staged))
            }
            Err(_) => {
                let (copy, staged) = batch.create_file()?;
                let input = Copying(&file, Mutex::new(copy.try_clone()?));
                batch.hash(Counted(input, progress), &copy, Data::Staged(staged))
            }
        };
        let mut item = stage().map_err(Error::between(path, &self.root))?;
        if let Some(staged) = self.sound_copy(item.listing.hash, &workspace) {
            item.data = Data::Staged(staged);
        }
        Ok(item)
    }

    /// A second name for the store's file of `hash`, if that is undamaged. With it,
    /// adding a folder again takes no room for what is there already.
    fn sound_copy(&self, hash: Hash, workspace: &Path) -> Option<Temporary> {
        let [data, _] = self.paths(hash);
        let (file, staged) = linked(workspace, |to| fs::hard_link(&data, to)).ok()?;
        (Params::default().hash_file(&file).ok()?.hash() == hash).then_some(staged)
    }
}

/// Opens the file that `link` makes at a new path in `workspace`.
fn linked(
    workspace: &Path,
    link: impl Fn(&Path) -> io::Result<()>,
) -> io::Result<(File, Temporary)> {
    let ((), path) = Temporary::make_in(workspace, link)?;
    adopt(&path)?;
    Ok((File::open(&*path)?, path))
}

/// A file that writes all that is read from it to another.
struct Copying<'a>(&'a File, Mutex<File>);

impl ReadAt for Copying<'_> {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(offset, buffer)?;
        super::catalogue::lock(&self.1).write_all_at(offset, buffer)
    }
}
