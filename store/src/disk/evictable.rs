//! Whole blobs that a program leaves to the cache.
//!
//! A commit that touches no file is not synced, and is not counted: a power cut may undo it, and
//! leaves nothing behind that the catalogue would have to explain. Evicting deletes files, so that
//! is a commit like any other, and makes room for many puts at once.

use super::Disk;
use super::cache::{cached_bytes, quota};
use super::change::Change;
use super::connection::Fault;
use super::record::Record;
use crate::store::batch::{Batch, Item, SMALL};
use crate::store::names::evictable_key;
use crate::{Error, Kept};
use baostream_encoding::Hash;

/// An eviction frees a 32nd of the quota more than it must, or this much if that is less.
const MOST_SLACK: u64 = 4 << 20;

impl Disk {
    /// Stores `batch` with no wait for the disk, if that can be done. Otherwise makes room for it.
    pub(super) fn try_unsynced(&self, batch: &Batch) -> Result<bool, Error> {
        let is_plain = |item: &Item| item.listing.len.get() <= SMALL && item.origin.is_none();
        let bytes = batch.items.iter().map(|item| item.listing.len.get()).sum();
        if batch.items.iter().all(is_plain) && self.lack_of_room(bytes).is_none() {
            let stored = self.change_unsynced(|change| {
                for item in &batch.items {
                    change.record(item, &batch.terms)?;
                }
                Ok(change.tidy.is_empty() && cached_bytes(change.db)? <= quota(change.db)?)
            });
            match stored {
                Ok(true) => return Ok(true),
                Err(error) if !error.is_full() => return Err(error),
                _ => {}
            }
        }
        let room = self.make_room(bytes)?;
        if bytes > room { Err(Error::OverQuota { size: bytes, room }) } else { Ok(false) }
    }
}

impl Change<'_> {
    /// Has the cache keep a blob that nothing else does, as just used.
    pub fn leave_to_cache(
        &self,
        hash: Hash,
        record: &Record,
        name: Option<&str>,
    ) -> Result<(), Fault> {
        if matches!(record.kept(self.db, hash)?, None | Some(Kept::Cached)) {
            self.cache(hash, record.size())?;
        }
        match name {
            Some(name) => self.put_note(evictable_key(name), Some(hash), hash.as_bytes()),
            None => Ok(()),
        }
    }

    /// Brings the cache within its quota, after `added` bytes were put.
    pub fn evict_with_slack(&mut self, added: u64) -> Result<(), Fault> {
        let quota = quota(self.db)?;
        if cached_bytes(self.db)? <= quota {
            return Ok(());
        }
        let slack = (quota / 32).min(MOST_SLACK);
        self.evict((quota - slack).max(added.min(quota)))
    }
}
