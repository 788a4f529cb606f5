//! Claims on ranges of blobs, as locks on one empty file. They end with their process.
//!
//! Each blob has a stretch of that file's offsets, chosen by its hash, with one offset for each
//! group. Two blobs that share a stretch only wait for each other. Where the system has no such
//! locks, nothing is claimed, and each process fetches for itself.

use super::range_lock::{self, Kind};
use crate::store::private::open_or_create;
use baostream_blob::Claim;
use baostream_encoding::{GroupSize, Hash, Ranges};
use std::{fs::File, ops::Range, path::Path, path::PathBuf};

const FILE: &str = "baostream.claims";
const GROUP: u64 = GroupSize::DEFAULT.bytes();
/// The groups in a stretch, which make 16 TiB.
const STRETCH: u64 = 1 << 30;

pub(super) struct LockedRanges {
    path: PathBuf,
    /// It is open only while something is claimed, since many blobs may be open and idle.
    file: Option<File>,
    base: i64,
    /// The numbers of the groups that it has locked.
    own: Ranges,
}

impl LockedRanges {
    pub fn new(store: &Path, hash: Hash) -> Self {
        let stretch = u32::from_le_bytes(hash.as_bytes().as_chunks().0[0]);
        let base = (u64::from(stretch) * STRETCH).cast_signed();
        Self { path: store.join(FILE), file: None, base, own: Ranges::new() }
    }

    fn offsets(&self, groups: Range<u64>) -> Range<i64> {
        self.base + groups.start.cast_signed()..self.base + groups.end.cast_signed()
    }

    /// Those of `groups` that others have locked.
    fn taken(&self, file: &File, groups: &Ranges) -> Ranges {
        let mut taken = Ranges::new();
        let mut unknown = Vec::from_iter(groups.iter());
        while let Some(groups) = unknown.pop() {
            let asked = self.offsets(groups.clone());
            let Ok(Some(lock)) = range_lock::conflict(file, asked.clone()) else { continue };
            let start = (lock.start.max(asked.start) - self.base).cast_unsigned();
            let end = (lock.end.min(asked.end) - self.base).cast_unsigned();
            taken.insert(start..end);
            let sides = [groups.start..start, end..groups.end];
            unknown.extend(sides.into_iter().filter(|side| !side.is_empty()));
        }
        taken
    }
}

impl Claim for LockedRanges {
    fn set(&mut self, wanted: &Ranges) -> Ranges {
        let wanted = to_groups(wanted);
        let open = || if wanted.is_empty() { None } else { open_or_create(&self.path).ok() };
        let Some(file) = self.file.take().or_else(open) else { return Ranges::new() };
        for groups in self.own.without(&wanted).iter() {
            // A lock that stays only makes others wait a while.
            let _ = range_lock::set(&file, self.offsets(groups.clone()), Kind::Unlocked);
            self.own.remove(groups);
        }
        let mut taken = Ranges::new();
        let mut untried = Vec::from_iter(wanted.without(&self.own).iter());
        while let Some(groups) = untried.pop() {
            if range_lock::set(&file, self.offsets(groups.clone()), Kind::Exclusive).is_ok() {
                self.own.insert(groups);
                continue;
            }
            let others = self.taken(&file, &groups.clone().into());
            if !others.is_empty() {
                untried.extend(others.gaps(groups).iter());
                taken.extend(others.iter());
            }
        }
        self.file = (!self.own.is_empty()).then_some(file);
        to_bytes(&taken)
    }

    fn of_others(&self, ranges: &Ranges) -> Ranges {
        let groups = to_groups(ranges).without(&self.own);
        match File::open(&self.path) {
            Ok(file) => to_bytes(&self.taken(&file, &groups)),
            Err(_) => Ranges::new(),
        }
    }
}

impl Drop for LockedRanges {
    fn drop(&mut self) {
        // Closing would not do, since a forked child may have the file open too.
        self.set(&Ranges::new());
    }
}

fn to_groups(bytes: &Ranges) -> Ranges {
    let all = bytes.within(0..STRETCH * GROUP);
    all.map(|range| range.start / GROUP..range.end.div_ceil(GROUP)).collect()
}

fn to_bytes(groups: &Ranges) -> Ranges {
    groups.iter().map(|range| range.start * GROUP..range.end * GROUP).collect()
}
