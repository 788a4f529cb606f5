//! A site's folder as what is read back and pruned. Publishers share one lock, which a prune takes
//! alone for each batch.

use super::FolderSite;
use crate::feed::{FeedFolder, FeedStorage, Work};
use crate::publisher::{outboard_of, pack_of};
use crate::site::{Deletion, SiteStorage};
use crate::{Packer, Publisher};
use async_trait::async_trait;
use baostream_blob::{Blob, Error, Wanted, unblock};
use baostream_encoding::{Hash, Layout, ReadAt, VerifiedLen};
use baostream_files::StagedFile;
use baostream_files::filesystem::{self, Lock, sync_folder};
use baostream_files::folder::inputs::resolve;
use baostream_files::local::in_place::open_regular;
use baostream_files::local::{LocalBlob, Place};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const RECORDS: &str = "records";
const CHECKED_AT_ONCE: usize = 8;

impl FolderSite {
    fn records(&self) -> PathBuf {
        self.top.join(RECORDS)
    }

    /// The site's lock, unless others hold it in a way that excludes this one.
    async fn try_lock(
        &self,
        lock: fn(&File, &Path) -> io::Result<Lock>,
    ) -> Result<Option<File>, Error> {
        let path = self.records().join(".lock");
        unblock(move || {
            let take = || {
                filesystem::create_folder(filesystem::folder_of(&path))?;
                let file = filesystem::open_or_create(&path)?;
                Ok(if lock(&file, &path)? == Lock::Busy { None } else { Some(file) })
            };
            take().map_err(Error::at(&path))
        })
        .await
    }

    /// Whether all of a blob verifies, with an outboard of any group size.
    async fn is_readable(&self, hash: Hash) -> Result<bool, Error> {
        let read = async {
            let mut bytes = self.open(hash).await?.bytes(0..u64::MAX);
            while bytes.try_next().await?.is_some() {}
            Ok(())
        };
        match read.await {
            Err(Error::NotFound(_) | Error::Damaged { .. }) => Ok(false),
            result => result.map(|()| true),
        }
    }
}

#[async_trait]
impl SiteStorage for FolderSite {
    fn location(&self) -> String {
        resolve(&self.top, &mut Vec::new()).to_string_lossy().into_owned()
    }

    fn feeds(&self) -> Arc<dyn FeedStorage> {
        FeedFolder::of_site(&self.top)
    }

    fn has_paged_runs(&self) -> bool {
        false
    }

    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        let path = self.path(hash);
        unblock(move || open_blob(hash, path)).await
    }

    async fn absent(&self, hashes: &[Hash]) -> Result<Vec<Hash>, Error> {
        let site = self.clone();
        let mut hashes = hashes.to_vec();
        Ok(unblock(move || {
            hashes.retain(|hash| matches!(site.path(*hash).try_exists(), Ok(false)));
            hashes
        })
        .await)
    }

    async fn unreadable(&self, wanted: Vec<Wanted>) -> Result<Vec<Wanted>, Error> {
        let check = |wanted: Wanted| async move {
            let is_readable = self.is_readable(wanted.hash).await?;
            Ok::<_, Error>(if is_readable { None } else { Some(wanted) })
        };
        let checks = stream::iter(wanted).map(check).buffered(CHECKED_AT_ONCE);
        Ok(checks.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    async fn blobs(&self) -> Result<HashMap<Hash, u64>, Error> {
        let folder = self.blobs.clone();
        let publisher = Publisher::new().out(&self.top);
        unblock(move || {
            // A prune starts here, and must never take a store's files.
            publisher.check_site()?;
            let mut sizes = HashMap::new();
            for name in names_in(&folder).map_err(Error::at(&folder))? {
                let stem = name.strip_suffix(".obao").or(name.strip_suffix(".pack"));
                let Ok(hash) = Hash::from_hex(stem.unwrap_or(&name)) else { continue };
                // Another prune may have taken it.
                if let Ok(metadata) = folder.join(&name).symlink_metadata() {
                    *sizes.entry(hash).or_default() += metadata.len();
                }
            }
            Ok(sizes)
        })
        .await
    }

    async fn remove_blobs(&self, hashes: &[Hash]) -> Result<(), Error> {
        let paths = Vec::from_iter(hashes.iter().map(|hash| self.path(*hash)));
        let folder = self.blobs.clone();
        unblock(move || {
            for path in paths {
                let pack = Some(pack_of(&path)).filter(|pack| Packer::is_pack(pack));
                for file in [path.clone(), outboard_of(&path)].into_iter().chain(pack) {
                    unless_missing(fs::remove_file(&file)).map_err(Error::at(&file))?;
                }
            }
            sync_folder(&folder).map_err(Error::at(&folder))
        })
        .await
    }

    async fn has_records(&self) -> Result<bool, Error> {
        let folder = self.records();
        unblock(move || Ok(folder.is_dir())).await
    }

    async fn record_names(&self) -> Result<Vec<String>, Error> {
        let folder = self.records();
        unblock(move || names_in(&folder).map_err(Error::at(&folder))).await
    }

    async fn get_record(&self, name: &str) -> Result<Option<Bytes>, Error> {
        let path = self.records().join(name);
        let text = unblock(move || unless_missing(fs::read(&path)).map_err(Error::at(&path)));
        Ok(text.await?.map(Bytes::from))
    }

    async fn put_record(&self, name: &str, text: Option<Bytes>) -> Result<(), Error> {
        let folder = self.records();
        let path = folder.join(name);
        let put = move |path: &Path| {
            let Some(text) = text else {
                unless_missing(fs::remove_file(path))?;
                return sync_folder(&folder);
            };
            let marker = filesystem::marker::Marker::for_folder(&folder);
            let mut staged = StagedFile::create_marked(path, &marker)?;
            staged.file().write_all(&text)?;
            staged.commit()
        };
        unblock(move || put(&path).map_err(Error::at(&path))).await
    }

    async fn writing(&self, _: &HashSet<Hash>, work: Work<'_>) -> Result<(), Error> {
        loop {
            if let Some(_lock) = self.try_lock(filesystem::try_lock_shared).await? {
                return work.await;
            }
            // A plain publish runs with no runtime, and so has no timers.
            unblock(|| std::thread::sleep(Duration::from_millis(5))).await;
        }
    }

    async fn try_deleting(&self, _: &HashSet<Hash>, work: Deletion<'_>) -> Result<bool, Error> {
        match self.try_lock(filesystem::try_lock).await? {
            Some(_lock) => work(HashSet::new()).await.map(|()| true),
            None => Ok(false),
        }
    }
}

fn open_blob(hash: Hash, path: PathBuf) -> Result<Blob, Error> {
    let open = |path: &Path| unless_missing(open_regular(path)).map_err(Error::at(path));
    let (data, stamp) = open(&path)?.ok_or(Error::NotFound(hash))?;
    let (outboard, outboard_stamp) = open(&outboard_of(&path))?.ok_or(Error::lost(hash))?;
    let mut header = [0; Layout::HEADER_LEN];
    outboard.read_exact_at(0, &mut header).map_err(|_| Error::lost(hash))?;
    let layout = match Layout::infer(outboard_stamp.len, &header, stamp.len) {
        Ok(layout) if layout.claimed_len().unverified() == stamp.len => layout,
        _ => return Err(Error::lost(hash)),
    };
    let data = Place::File(data.into(), 0);
    let outboard = Place::File(outboard.into(), 0);
    let pieces = Arc::new(LocalBlob { hash, layout, data, outboard, path, cache: None });
    Ok(Blob::new(hash, VerifiedLen::from_record(stamp.len), pieces))
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
        names.extend(entry?.file_name().into_string().ok());
    }
    Ok(names)
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
