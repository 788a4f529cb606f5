//! A folder that is read as a program asks for its files, and fetches ahead what that may ask for next.
//!
//! A small file comes in a `batch` with its neighbours, and a large one in `runs` that grow. Both go
//! to memory and to the cache, where reads find them. What is not there is read as any blob is, and
//! only that read can fail.

mod batch;
mod file;
mod layout;
mod runs;
mod traced;
mod walk;

pub use file::OpenFile;

use crate::directory::listing;
use crate::pack::Pack;
use crate::{Error, Hash, MemoryCache, Remote, Version};
use baostream_blob::unblock;
use baostream_protocol::{Directory, DirectoryError, Member, Resolved, Trace};
use futures_util::future::{BoxFuture, FutureExt, Shared};
use layout::Layout;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, time::Duration};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use walk::Walk;

/// For what has been fetched ahead, until it is read or the cache has it.
const MEMORY: u64 = 96 << 20;
/// The most that is fetched ahead of one reader.
const MAX_AHEAD: u64 = 32 << 20;
/// How many batches may be under way, until the cache has them.
const BATCHES: usize = 8;
const PACK_PATIENCE: Duration = Duration::from_secs(3);

/// A directory whose files are read on demand. Clones share it.
///
/// Give its remote a [cache](Remote::with_cache), or it keeps only the latest 96 MiB.
///
/// ```no_run
/// # async fn read(version: baostream_client::Version) -> Result<(), baostream_client::Error> {
/// let folder = version.open_folder().await?;
/// let header = folder.open("model.safetensors")?.read(0..8).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct OpenFolder(Arc<Folder>);

struct Folder {
    remote: Remote,
    directory: Directory,
    layout: Layout,
    /// Whether its one file is no member, but what the URLs name.
    is_lone_file: bool,
    pack: PackSearch,
    memory: MemoryCache,
    /// The small blobs that batches are fetching. Each token is cancelled when that is over.
    coming: Mutex<HashMap<Hash, CancellationToken>>,
    batches: Semaphore,
    walk: Mutex<Walk>,
    /// Ends all fetching ahead, but for that within open files.
    resting: CancellationToken,
}

type PackSearch = Shared<BoxFuture<'static, Option<Arc<Pack>>>>;

/// A verified directory, with where its first member starts in the content of its pack.
struct Listing {
    directory: Directory,
    start: u64,
    pack: PackSearch,
}

impl Version {
    /// Reads the listing of the folder that it names, and starts to fetch what a trace in its pack
    /// names. One file is opened as a folder that has only that.
    pub async fn open_folder(&self) -> Result<OpenFolder, Error> {
        self.check_places()?;
        let hash = self.known_hash()?;
        let url = self.url()?;
        let remote = &self.remote;
        let listing = match Listing::read(remote, hash).await {
            Err(Error::Directory(DirectoryError::NotADirectory)) if url.member().is_none() => {
                let name = url.file_name().map_or_else(|| hash.to_string(), str::to_owned);
                return OpenFolder::of_file(remote.clone(), hash, &name).await;
            }
            listing => listing?,
        };
        let path = url.member().unwrap_or_default();
        let listing = match listing.directory.resolve(path)? {
            Some(Resolved::Folder(path)) => unblock(move || listing.below(&path)).await,
            Some(Resolved::File(member)) => {
                let name = path.rsplit('/').next().unwrap_or(path);
                return OpenFolder::of_file(remote.bases(), member.hash, name).await;
            }
            None => return Err(Error::NoMember(path.into())),
        };
        let folder = OpenFolder::new(remote.bases(), listing, false);
        folder.0.spawn(folder.0.clone().fetch_published_trace());
        Ok(folder)
    }
}

impl Listing {
    async fn read(remote: &Remote, hash: Hash) -> Result<Self, Error> {
        let is_cached = remote.mirrors.is_cached(hash).await;
        let (directory, pack) = if is_cached && remote.pin().is_none() {
            (remote.blob(hash).await?.directory().await?, None)
        } else {
            let (directory, packed) =
                listing::fetch_unplaced(remote, hash, listing::OldFolders::default()).await?;
            (directory, packed.map(|packed| packed.pack))
        };
        let start = remote.blob(hash).await?.verified_len().get();
        let mirrors = remote.mirrors.clone();
        let search = async move {
            if pack.is_some() || !is_cached {
                return pack;
            }
            let pack = Pack::find(&mirrors, hash, tokio::time::sleep(PACK_PATIENCE)).await;
            pack.filter(|pack| pack.fits(start))
        };
        Ok(Self { directory, start, pack: search.boxed().shared() })
    }

    /// Only what lies under the folder `path`.
    fn below(self, path: &str) -> Self {
        let Some(directory) = self.directory.subtree(path) else { return self };
        let folder = format!("{path}/");
        let before = self.directory.members().iter().take_while(|member| member.path < folder);
        let start = before.fold(self.start, |sum, it| sum.saturating_add(it.size.unverified()));
        Self { directory, start, ..self }
    }
}

impl OpenFolder {
    fn new(remote: Remote, listing: Listing, is_lone_file: bool) -> Self {
        let Listing { directory, start, pack } = listing;
        Self(Arc::new(Folder {
            remote,
            layout: Layout::new(directory.members(), start),
            directory,
            is_lone_file,
            pack,
            memory: MemoryCache::new(MEMORY),
            coming: Mutex::default(),
            batches: Semaphore::new(BATCHES),
            walk: Mutex::default(),
            resting: CancellationToken::new(),
        }))
    }

    async fn of_file(remote: Remote, hash: Hash, name: &str) -> Result<Self, Error> {
        let len = remote.blob(hash).await?.verified_len();
        let directory = Directory::new(vec![Member::new(name, hash, len, false)])?;
        let pack = std::future::ready(None).boxed().shared();
        Ok(Self::new(remote, Listing { directory, start: 0, pack }, true))
    }

    /// Its verified listing.
    pub fn directory(&self) -> &Directory {
        &self.0.directory
    }

    /// Opens the file that is listed at `path`. This fetches nothing.
    pub fn open(&self, path: &str) -> Result<OpenFile, Error> {
        let index = self.directory().position(path).ok_or_else(|| Error::NoMember(path.into()))?;
        OpenFile::new(self.0.clone(), index)
    }

    /// Starts to fetch what `trace` has read, up to half of the cache's quota.
    pub fn prefetch(&self, trace: &Trace) {
        self.0.spawn(self.0.clone().fetch_ranges(trace.within(self.directory()), u64::MAX));
    }

    /// Stops fetching files ahead, for good, and frees its memory. Its files can still be read.
    pub fn rest(&self) {
        self.0.resting.cancel();
        self.0.memory.clear();
    }
}

impl Folder {
    /// Runs `work` until it is done or the folder rests.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.resting.clone().run_until_cancelled_owned(work));
    }

    /// The bytes that are worth fetching in vain to save a round trip.
    fn bandwidth_delay(&self) -> u64 {
        self.remote.mirrors.bandwidth_delay()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl fmt::Debug for OpenFolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenFolder").field("remote", &self.0.remote).finish_non_exhaustive()
    }
}
