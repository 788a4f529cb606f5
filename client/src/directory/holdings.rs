//! The files on this machine that may have a member's content, by hash.

use super::job::Job;
use baostream_encoding::{Hash, Params};
use rayon::prelude::*;
use std::collections::HashMap;
use std::fs::File;
use std::path::PathBuf;

/// Where to find content by its hash. This is only a hint, since a file may change after it was
/// hashed.
#[derive(Default)]
pub(super) struct Holdings {
    known: HashMap<Hash, Place>,
    unhashed: Vec<PathBuf>,
}

pub(super) enum Place {
    /// The path of this member, whatever is there now.
    Member(usize),
    Path(PathBuf),
}

impl Holdings {
    pub fn insert(&mut self, hash: Hash, place: Place) {
        self.known.entry(hash).or_insert(place);
    }

    pub fn add_unhashed(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.unhashed.extend(paths);
    }

    /// Hashes the files whose size `is_promising`, and keeps the others for a later call.
    /// This blocks.
    pub fn search(&mut self, is_promising: impl Fn(u64) -> bool + Sync) {
        let hash = |path: &PathBuf| {
            path.symlink_metadata().ok().filter(|it| it.is_file() && is_promising(it.len()))?;
            Some(Params::default().hash_file(&File::open(path).ok()?).ok()?.hash())
        };
        let hashes: Vec<_> = self.unhashed.par_iter().map(hash).collect();
        for (path, hash) in std::mem::take(&mut self.unhashed).into_iter().zip(hashes) {
            match hash {
                Some(hash) => self.insert(hash, Place::Path(path)),
                None => self.unhashed.push(path),
            }
        }
    }

    pub fn has(&self, hash: Hash) -> bool {
        self.known.contains_key(&hash)
    }

    /// The local file that had this hash. An old version of a member is there only
    /// until the new one is committed.
    pub fn path(&self, job: &Job, hash: Hash) -> Option<PathBuf> {
        match self.known.get(&hash)? {
            Place::Member(member) => Some(job.target(*member)),
            Place::Path(path) => Some(path.clone()),
        }
    }
}
