//! Fetches a directory's listing, and finds its pack and the old version that it may build on.

use crate::pack::{Pack, Prefixes};
use crate::session::readers::Shared;
use crate::{Error, Event, Hash, Remote};
use baostream_blob::unblock;
use baostream_encoding::{Mode, ReadAt};
use baostream_files::LocalIndex;
use baostream_protocol::fetch::Pace;
use baostream_protocol::pack::listing_parts;
use baostream_protocol::{Directory, DirectoryError};
use bytes::Bytes;
use futures_util::TryStreamExt;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs::File, ops::Range, sync::Arc};

/// A directory's pack, and what it takes to use it.
pub(crate) struct Packed {
    pub pack: Arc<Pack>,
    pub old: Arc<Old>,
    /// Where each member's bytes lie in the pack's content.
    pub places: HashMap<Hash, Range<u64>>,
}

/// The files on the disk before the run, and the parts of the listings that they make.
#[derive(Default)]
pub(crate) struct Old {
    /// There is none unless a folder could be read.
    pub index: Option<Arc<LocalIndex>>,
    parts: HashMap<Hash, Bytes>,
}

/// The folders that may hold an old version, and the index that their files are hashed into.
#[derive(Clone, Default)]
pub(crate) struct OldFolders {
    pub paths: Vec<PathBuf>,
    pub index: Arc<LocalIndex>,
}

/// The directory `hash`, with its pack if it has one.
pub(crate) async fn fetch(
    remote: &Remote,
    hash: Hash,
    folders: OldFolders,
) -> Result<(Directory, Option<Packed>), Error> {
    let (directory, mut packed) = fetch_unplaced(remote, hash, folders).await?;
    unblock(move || {
        if let Some(Packed { pack, places, .. }) = &mut packed {
            let mut start = pack.contents.blob_len();
            for member in directory.members() {
                let end = start.saturating_add(member.size.unverified());
                places.entry(member.hash).or_insert(start..end);
                start = end;
            }
        }
        Ok((directory, packed))
    })
    .await
}

/// The same, without the places of its members.
pub(crate) async fn fetch_unplaced(
    remote: &Remote,
    hash: Hash,
    folders: OldFolders,
) -> Result<(Directory, Option<Packed>), Error> {
    if let Some(pin) = remote.mirrors.pin().filter(|pin| pin.hash() == hash) {
        return Ok((pin.directory().ok_or(DirectoryError::NotADirectory)?.clone(), None));
    }
    let find = async { Ok(Pack::find(&remote.mirrors, hash, remote.blob(hash)).await) };
    let (blob, pack) = tokio::try_join!(remote.blob(hash), find)?;
    let len = blob.verified_len().get();
    let Some(pack) = pack.filter(|pack| Directory::check_len(len).is_ok() && pack.fits(len)) else {
        let directory = blob.directory().await?;
        remote.shared(hash).saved().await;
        return Ok((directory, None));
    };
    let mut old = Old::default();
    for folder in folders.paths.into_iter().filter(|folder| pack.has_prefixes() && folder.is_dir())
    {
        remote.mirrors.tell(Event::Hashing(&folder));
        // Much more than the new version holds is some other folder, and not worth reading.
        let most = pack.content_len().saturating_mul(4).saturating_add(64 << 20);
        let index = folders.index.clone();
        old = unblock(move || old.with(&folder, most, index)).await;
    }
    let old = Arc::new(old);
    let shared: Arc<Shared> = remote.shared(hash);
    shared.len().await?;
    let mut parts =
        shared.read_with(Some(pack.clone()), old.clone(), (0..len).into(), Pace::InOrder).await;
    let mut listing = Vec::new();
    while let Some((piece, range)) = parts.try_next().await? {
        listing.extend_from_slice(&shared.bytes_of(&piece, range)?);
    }
    shared.saved().await;
    let directory = unblock(move || Directory::parse(&listing)).await?;
    Ok((directory, Some(Packed { pack, old, places: HashMap::new() })))
}

impl Old {
    /// Adds `folder`, if it can be read and has at most `most` bytes. This blocks.
    fn with(mut self, folder: &Path, most: u64, index: Arc<LocalIndex>) -> Self {
        let Some(archive) = index.directory_of(folder, most) else { return self };
        if !archive.members().is_empty() {
            self.index = Some(index);
        }
        // Its publisher may or may not have kept links and empty folders.
        let plain =
            Directory::new(archive.members().to_vec()).ok().filter(|plain| *plain != archive);
        for listing in plain.iter().chain([&archive]).map(|it| Bytes::from(it.to_bytes())) {
            let hash = |part| Mode::PLAIN.hasher().update(part).finalize();
            self.parts.extend(listing_parts(&listing).map(|it| (hash(it), listing.slice_ref(it))));
        }
        self
    }
}

impl Prefixes for Old {
    fn has(&self, hash: Hash) -> bool {
        self.parts.contains_key(&hash) || self.index.as_ref().is_some_and(|index| index.has(hash))
    }

    fn read(&self, hash: Hash, offset: u64, buffer: &mut [u8]) {
        if let Some(part) = self.parts.get(&hash) {
            part[..].read_exact_at(offset, buffer).ok();
        } else if let Some(path) = self.index.as_ref().and_then(|index| index.find(hash))
            && let Ok(file) = File::open(path)
        {
            file.read_exact_at(offset, buffer).ok();
        }
    }
}
