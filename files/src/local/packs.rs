//! Packs that lie in files.

use super::Place;
use super::in_place::{Stamp, open_regular};
use baostream_blob::{Error, Pack, unblock};
use baostream_encoding::Hash;
use baostream_protocol::pack::{HEADER_LEN, Index};
use futures_util::stream::{self, StreamExt};
use std::path::{Path, PathBuf};
use std::{fs::File, ops::Range, sync::Arc};

/// The bytes that are read from a file at a time.
const STEP: u64 = 256 << 10;

/// The pack in the file at `path`, if there is one and it is for `hash`. This blocks.
pub fn pack_at(path: &Path, hash: Hash) -> Option<Pack> {
    let (file, stamp) = open_regular(path).ok()?;
    let file = Arc::new(file);
    // An index starts with its blob's hash.
    let start = Place::File(file.clone(), 0).read(0..HEADER_LEN as u64 + 32).ok()?;
    let is_for_hash = Index::len_in(&start).is_ok() && start.ends_with(hash.as_bytes());
    is_for_hash.then(|| pack_in_file(file, stamp, path.to_owned()))
}

/// `FILE.pack` beside any of `files`, which have the content of `hash`. This blocks.
pub fn pack_beside<'a>(files: impl IntoIterator<Item = &'a Path>, hash: Hash) -> Option<Pack> {
    files.into_iter().find_map(|file| pack_at(&file.with_added_extension("pack"), hash))
}

/// The pack that is all of `file`. `path` is for messages.
pub fn pack_in_file(file: Arc<File>, stamp: Stamp, path: PathBuf) -> Pack {
    let version = u64::from_le_bytes(stamp.digest.as_chunks().0[0]);
    Pack::new(stamp.len, version, move |Range { start, end }| {
        let place = Place::File(file.clone(), 0);
        let path = path.clone();
        let read = move |start: u64| {
            let place = place.clone();
            let path = path.clone();
            unblock(move || place.read(start..end.min(start + STEP)).map_err(Error::at(&path)))
        };
        stream::iter((start..end).step_by(STEP as usize)).then(read).boxed()
    })
}
