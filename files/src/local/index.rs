//! The one index of what the disk already has.

use super::in_place::{Stamp, open_regular};
use crate::filesystem::birth;
use crate::{Filter, Scan, ScannedFile};
use baostream_blob::Error;
use baostream_encoding::{Hash, Params, VerifiedLen};
use baostream_protocol::Directory;
use rayon::prelude::*;
use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

/// The local files that one run has hashed. It reads each at most once, unless it changes.
/// What it finds is only a hint, since a file may change afterwards. Its calls block.
#[derive(Debug, Default)]
pub struct LocalIndex(Mutex<Maps>);

#[derive(Debug, Default)]
struct Maps {
    by_path: HashMap<Arc<Path>, (Stamp, Hash)>,
    by_hash: HashMap<Hash, Arc<Path>>,
    /// What the index before this one had hashed, and this one has not been asked for.
    inherited: HashMap<Arc<Path>, (Stamp, Hash)>,
}

impl LocalIndex {
    /// The hash and length of the regular file at `path`.
    pub fn hash(&self, path: &Path) -> io::Result<(Hash, VerifiedLen)> {
        let (file, stamp) = open_regular(path)?;
        if let Some((_, hash)) = self.maps().by_path.get(path).filter(|(then, _)| *then == stamp) {
            return Ok((*hash, VerifiedLen::from_record(stamp.len)));
        }
        let inherited = self.maps().inherited.remove(path);
        let (hash, len) = match inherited {
            Some((then, hash)) if then == stamp => (hash, VerifiedLen::from_record(stamp.len)),
            _ => Params::default().hash_file(&file).map(|it| (it.hash(), it.verified_len()))?,
        };
        let path = Arc::<Path>::from(path);
        let mut maps = self.maps();
        maps.by_path.insert(path.clone(), (stamp, hash));
        // The choice among equal files must not depend on which thread was first.
        let first = maps.by_hash.entry(hash).or_insert(path.clone());
        if path < *first {
            *first = path;
        }
        Ok((hash, len))
    }

    /// An index for the next run, which reads again only those of this one's files whose size, times
    /// or identity have changed. This one is left empty.
    #[must_use]
    pub fn successor(&self) -> Self {
        let inherited = std::mem::take(&mut *self.maps()).by_path;
        Self(Mutex::new(Maps { inherited, ..Maps::default() }))
    }

    /// Runs `work`, which makes and removes hard links to its files. That changes their stamps, so
    /// it takes the new stamp of each file whose size and time of writing are as they were.
    pub(crate) fn across_linking<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut unchanged = Vec::new();
        for (path, (stamp, _)) in &self.maps().by_path {
            if let Ok(before) = path.metadata()
                && Stamp::from(&before) == *stamp
            {
                unchanged.push((path.clone(), identity(path, &before)));
            }
        }
        let result = work();
        let mut maps = self.maps();
        for (path, before) in unchanged {
            if let (Ok(after), Some((stamp, _))) = (path.metadata(), maps.by_path.get_mut(&path))
                && identity(&path, &after) == before
            {
                *stamp = Stamp::from(&after);
            }
        }
        result
    }

    /// Hashes those of the regular files at `paths` whose size `is_promising`.
    pub fn search(&self, paths: &[PathBuf], is_promising: impl Fn(u64) -> bool + Sync) {
        paths.par_iter().for_each(|path| {
            if path.symlink_metadata().is_ok_and(|it| it.is_file() && is_promising(it.len())) {
                // What cannot be read is fetched.
                let _ = self.hash(path);
            }
        });
    }

    /// Hashes all of `folder` with its links and empty folders, unless it has more than `most`
    /// bytes or cannot be read.
    pub fn directory_of(&self, folder: &Path, most: u64) -> Option<Directory> {
        let scan = Scan::filtered(folder, &Filter::default().archive(true)).ok()?;
        if scan.size() > most {
            return None;
        }
        let read = scan.read(|file: &ScannedFile| {
            let (hash, len) = self.hash(&file.path).map_err(Error::at(&file.path))?;
            Ok((file.with_content(hash, len), ()))
        });
        read.ok().map(|(directory, _)| directory)
    }

    /// A file that had this content when it was hashed.
    pub fn find(&self, hash: Hash) -> Option<PathBuf> {
        self.maps().by_hash.get(&hash).map(|path| path.to_path_buf())
    }

    /// Whether it can [find](LocalIndex::find) one.
    pub fn has(&self, hash: Hash) -> bool {
        self.maps().by_hash.contains_key(&hash)
    }

    fn maps(&self) -> MutexGuard<'_, Maps> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What tells a file from another, and from itself after a write, but stays when it is linked.
fn identity(path: &Path, metadata: &Metadata) -> (u64, Option<SystemTime>, Option<Duration>) {
    (metadata.len(), metadata.modified().ok(), birth(path))
}
