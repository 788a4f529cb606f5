//! Notices that the catalogue has lost commits, and takes back in the blobs that they recorded.

use super::Disk;
use super::catalogue::BLOBS;
use super::change::Change;
use super::connection::Fault;
use super::logbook::commits;
use super::record::Record;
use crate::store::backend::Progress;
use crate::store::batch::Batch;
use crate::store::holds::Release;
use crate::store::lifetime::Records;
use crate::{Error, Recovered};
use baostream_blob::Terms;
use baostream_encoding::Hash;
use baostream_files::filesystem::temporary::Temporary;
use baostream_files::filesystem::{rename, sync_folder};
use std::collections::HashSet;
use std::fs::{DirEntry, File};

/// How many blobs are taken back in one commit.
const PER_COMMIT: usize = 256;

/// How the catalogue falls short of the rest of the store.
struct Loss {
    commits: u64,
    /// The blobs whose data files it has no use for, and cannot know to be garbage.
    blobs: Vec<Hash>,
}

impl Disk {
    /// Fails if the catalogue is behind, since what it does not keep may then be no garbage.
    pub(super) fn refuse_loss(&self, strays: &[DirEntry]) -> Result<(), Error> {
        let Loss { commits, blobs } = self.loss(strays)?;
        if commits == 0 && blobs.is_empty() {
            return Ok(());
        }
        Err(Error::CatalogueBehind { store: self.root.clone(), commits, blobs })
    }

    fn loss(&self, strays: &[DirEntry]) -> Result<Loss, Error> {
        // Under the lock, no file is about to be recorded.
        self.free(|change| {
            change.dry_run = true;
            let Change { db, notes, .. } = &*change;
            let unsettled: HashSet<&Hash> = notes.unsettled.iter().collect();
            let commits = notes.commits.saturating_sub(commits(db)?);
            let mut blobs = Vec::new();
            for file in strays {
                let Ok(hash) = Hash::from_hex(file.file_name().as_encoded_bytes()) else {
                    continue;
                };
                let is_lost = match Record::find(db, hash)? {
                    // The store may have been given a copy of its own since.
                    Some(record) => record.in_place && commits > 0,
                    None => !unsettled.contains(&hash),
                };
                if is_lost && file.path().exists() {
                    blobs.push(hash);
                }
            }
            blobs.sort_unstable_by_key(|hash| *hash.as_bytes());
            Ok(Loss { commits, blobs })
        })
    }

    pub(super) fn take_back(&self, progress: Progress) -> Result<Recovered, Error> {
        let loss = self.loss(&self.strays()?)?;
        let mut recovered = Recovered { lost_commits: loss.commits, ..Recovered::default() };
        if loss.commits == 0 && loss.blobs.is_empty() {
            return Ok(recovered);
        }
        for some in loss.blobs.chunks(PER_COMMIT) {
            let mut batch = Batch::new(Some(&self.root), progress.clone(), Terms::default());
            for hash in some {
                self.take_file_back(*hash, &mut batch, &mut recovered)?;
            }
            self.commit_batch(batch)?;
        }
        self.change(|change| {
            super::packs::record_all(change.db, &self.root)?;
            // A commit that is lost may have kept these too.
            if loss.commits > 0 {
                for hash in change.suspects(usize::MAX)? {
                    let Some(mut record) = Record::find(change.db, hash)? else { continue };
                    change.add_hold(hash, &mut record, &Terms::default())?;
                    record.save(change.db, hash)?;
                    recovered.blobs.push(hash);
                }
            }
            // A folder stays one thing, which its directory keeps.
            for hash in &recovered.blobs {
                let sql = "SELECT 1 FROM members WHERE hash = ?";
                if change.db.prepare_cached(sql)?.exists([hash.as_bytes()])?
                    && let Some(record) = Record::find(change.db, *hash)?
                {
                    change.release(*hash, record, &Release::Admins)?;
                }
            }
            Ok(())
        })?;
        self.catalogue.lock()?.run(|db| {
            let noted = self.catalogue.logbook.set_commits(commits(db)?);
            noted.map_err(|error| Fault::Store(Error::at(&self.root)(error)))
        })?;
        Ok(recovered)
    }

    /// Puts a blob's file in `batch`, or if it has other content renames it out of `gc`'s reach.
    fn take_file_back(
        &self,
        hash: Hash,
        batch: &mut Batch,
        recovered: &mut Recovered,
    ) -> Result<(), Error> {
        let [path, _] = self.paths(hash);
        let file = File::open(&path).map_err(Error::at(&path))?;
        let item = batch.hash_spool(&file, Some(Temporary::lasting(path.clone())));
        let item = item.map_err(Error::at(&path))?;
        (batch.progress)(item.listing.len.get());
        if item.listing.hash == hash {
            batch.items.push(item);
            recovered.blobs.push(hash);
            return Ok(());
        }
        let aside = path.with_extension("damaged");
        let renamed = rename(&path, &aside).and_then(|()| sync_folder(&self.root.join(BLOBS)));
        renamed.map_err(Error::at(&path))?;
        recovered.damaged.push(aside);
        Ok(())
    }
}
