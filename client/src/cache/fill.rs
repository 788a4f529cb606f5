//! Gives the cache the blobs of finished files, whichever source those came from.

use super::Note;
use crate::Checksum;
use crate::mirrors::Mirrors;
use baostream_blob::{Cache, Error, Source, unblock};
use baostream_encoding::{Hash, Piece};
use baostream_files::Files;
use baostream_protocol::Check;
use futures_util::TryStreamExt;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

/// The cache is given about this many bytes at a time, since each call may wait for the disk.
const STEP: u64 = 8 << 20;

/// A file that a download has verified, with its hash, a checksum, or both.
pub(crate) struct Finished {
    pub path: PathBuf,
    pub hash: Option<Hash>,
    pub checksum: Option<Checksum>,
}

impl Mirrors {
    pub(crate) async fn fill_cache(&self, files: Vec<Finished>) {
        let Some(cache) = &self.cache else { return };
        let mut paths = Vec::new();
        let mut checksums = Vec::new();
        for Finished { path, hash, checksum } in files {
            let hash = match (hash, checksum.clone()) {
                (None, Some(checksum)) if self.cached_hash(&checksum).await.is_none() => {
                    let path = path.clone();
                    unblock(move || hash_if_met(&path, &checksum)).await
                }
                _ => hash,
            };
            paths.extend(hash.map(|hash| (hash, path)));
            checksums.extend(hash.zip(checksum));
        }
        self.note_caching(fill(&**cache, paths).await);
        for (hash, checksum) in checksums {
            if self.is_cached(hash).await {
                self.note(Note::checksum(&checksum), Some(hash), hash.as_bytes()).await;
            }
        }
    }
}

/// The hash of the file at `path`, if the same bytes meet `checksum`.
fn hash_if_met(path: &Path, checksum: &Checksum) -> Option<Hash> {
    if !path.is_file() {
        return None;
    }
    let mut file = BufReader::with_capacity(1 << 20, File::open(path).ok()?);
    let mut check = Check::new(Some(checksum));
    while let bytes @ [_, ..] = file.fill_buf().ok()? {
        check.update(bytes);
        let count = bytes.len();
        file.consume(count);
    }
    let (hash, is_met) = check.finish();
    is_met.then_some(hash)
}

async fn fill(cache: &dyn Cache, paths: Vec<(Hash, PathBuf)>) -> Result<(), Error> {
    let quota = cache.stats().await?.quota;
    let are_whole = cache.has_whole(paths.iter().map(|(hash, _)| *hash).collect()).await?;
    let mut batch = Vec::<(Hash, Vec<Piece>)>::new();
    let mut bytes = 0;
    for ((hash, path), _) in paths.into_iter().zip(are_whole).filter(|(_, is_whole)| !is_whole) {
        // One that cannot fit would only push out all else.
        let add = move || {
            path.metadata().ok().filter(|file| file.is_file() && file.len() <= quota)?;
            let mut files = Files::new();
            files.add(&path, &|_| {}).ok().map(|_| files)
        };
        // The file may have failed, or have changed since.
        let Some(files) = unblock(add).await else { continue };
        let Ok(blob) = files.open(hash).await else { continue };
        let gaps = cache.held(hash).await?.ranges.gaps(0..blob.verified_len().get().max(1));
        for gap in Vec::from_iter(gaps.iter()) {
            let mut pieces = blob.pieces(gap);
            while let Some(piece) = pieces.try_next().await? {
                bytes += (piece.range().end - piece.range().start).max(4096);
                match batch.last_mut().filter(|(last, _)| *last == hash) {
                    Some((_, pieces)) => pieces.push(piece),
                    None => batch.push((hash, vec![piece])),
                }
                if bytes >= STEP {
                    cache.put_many(std::mem::take(&mut batch)).await?;
                    bytes = 0;
                }
            }
        }
    }
    cache.put_many(batch).await
}
