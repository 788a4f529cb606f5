//! Gives the cache the blobs of finished files, whichever source those came from.

use crate::mirrors::Mirrors;
use baostream_blob::{Cache, Error, Source, unblock};
use baostream_encoding::{Hash, Piece};
use baostream_files::Files;
use futures_util::TryStreamExt;
use std::path::PathBuf;

/// The cache is given about this many bytes at a time, since each call may wait for the disk.
const STEP: u64 = 8 << 20;

impl Mirrors {
    /// Whether the cache has all of a blob.
    pub(crate) async fn has_cached(&self, hash: Hash) -> bool {
        let Some(cache) = &self.cache else { return false };
        cache.held(hash).await.is_ok_and(|held| held.is_whole())
    }

    /// Downloads do not depend on the cache, so a failure is only logged.
    pub(crate) async fn fill_cache(&self, files: Vec<(Hash, PathBuf)>) {
        let Some(cache) = &self.cache else { return };
        if let Err(error) = fill(&**cache, files).await {
            tracing::warn!(error = &error as &dyn std::error::Error, "cannot write to the cache");
        }
    }
}

async fn fill(cache: &dyn Cache, paths: Vec<(Hash, PathBuf)>) -> Result<(), Error> {
    let mut batch = Vec::<(Hash, Vec<Piece>)>::new();
    let mut bytes = 0;
    for (hash, path) in paths {
        let held = cache.held(hash).await?;
        if held.is_whole() {
            continue;
        }
        let mut files = Files::new();
        let files =
            unblock(move || path.is_file().then(|| files.add(&path, &|_| {}).map(|_| files))).await;
        // The file may have failed, or have changed since.
        let Some(Ok(files)) = files else { continue };
        let Ok(blob) = files.open(hash).await else { continue };
        let gaps = held.ranges.gaps(0..blob.verified_len().get().max(1));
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
