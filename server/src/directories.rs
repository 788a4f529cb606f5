//! Directories, read a page at a time, so that a listing of any size takes little memory.
//!
//! A listing is sorted. So one pass over it gives an index with the last path of each page, and a
//! path is then found in one page. Indexes and pages that were used last are kept, within a share
//! of the server's memory.

use baostream_blob::{Blob, Error, unblock};
use baostream_encoding::Hash;
use baostream_protocol::{Directory, DirectoryError, Member, Resolved};
use bytes::Bytes;
use futures_util::TryStreamExt;
use quick_cache::{Weighter, sync::Cache};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::sync::Arc;
use tokio::sync::{OnceCell, Semaphore};

/// A page ends with the line that takes it past so many bytes.
const PAGE: usize = 64 << 10;
/// No path or link makes a line of this length.
const LONGEST_LINE: usize = 1 << 20;
/// How many listings are read from end to end at once.
const PASSES: usize = 4;
/// What the index of even the largest directory weighs, with the fingerprints of its members.
const LARGEST_INDEX: u64 = Directory::MAX_LEN / INDEX_SHARE * 9 / 8;
/// A line has about so many times the bytes of its member's fingerprint.
const INDEX_SHARE: u64 = 16;

/// What a server remembers of directories.
pub(crate) struct Directories {
    indexes: Cache<Hash, Arc<Index>, ByWeight>,
    pages: Cache<(Hash, usize), Arc<Directory>, ByWeight>,
    passes: Semaphore,
    /// Nobody outside can make a hash that has the fingerprint of another.
    fingerprints: RandomState,
}

/// A directory that the source has now.
#[derive(Clone)]
pub(crate) struct OpenDirectory {
    directories: Arc<Directories>,
    blob: Blob,
    index: Arc<Index>,
}

struct Index {
    header: Bytes,
    pages: Vec<Page>,
    /// Sorted. They are made once a signed link has needed them.
    members: OnceCell<Vec<u64>>,
    weight: u64,
}

struct Page {
    bytes: Range<u64>,
    last_path: String,
}

impl Directories {
    /// Keeps about a quarter of `budget` bytes.
    pub fn new(budget: u64) -> Self {
        Self {
            indexes: cache((budget / 8).max(LARGEST_INDEX)),
            pages: cache(budget / 8),
            passes: Semaphore::new(PASSES),
            fingerprints: RandomState::new(),
        }
    }

    pub async fn open(self: &Arc<Self>, blob: Blob) -> Result<OpenDirectory, Error> {
        let index = self.indexes.get_or_insert_async(&blob.hash(), self.index(&blob)).await?;
        Ok(OpenDirectory { directories: self.clone(), blob, index })
    }

    async fn index(&self, blob: &Blob) -> Result<Arc<Index>, Error> {
        let header = blob.read(0..Directory::HEADER.len() as u64).await?;
        if !Directory::is_header(&header) {
            return Err(DirectoryError::NotADirectory.into());
        }
        let len = blob.verified_len().get();
        Directory::check_len(len)?;
        let _turn = self.passes.acquire().await;
        // The copy lets go of the piece that it came in.
        let header = Bytes::copy_from_slice(&header);
        let mut pages: Vec<Page> = Vec::new();
        let mut start = header.len() as u64;
        let mut line = 2;
        let mut content = blob.bytes(start..len);
        let mut unread = Vec::new();
        while start < len {
            let end = loop {
                if let Some(past) = unread.iter().skip(PAGE).position(|byte| *byte == b'\n') {
                    break PAGE + past + 1;
                }
                if unread.len() > LONGEST_LINE {
                    return Err(DirectoryError::NotCanonical { line }.into());
                }
                match content.try_next().await? {
                    Some(bytes) => unread.extend_from_slice(&bytes),
                    None => break unread.len(),
                }
            };
            let page = parse(&header, Vec::from_iter(unread.drain(..end)).into(), line).await?;
            let paths = Vec::from_iter(page.entries().map(|entry| entry.path().to_owned()));
            let follows = |first: &String| pages.last().is_none_or(|last| last.last_path < *first);
            let (Some(last_path), true) = (paths.last(), paths.first().is_some_and(follows)) else {
                return Err(DirectoryError::NotCanonical { line }.into());
            };
            self.pages.insert((blob.hash(), pages.len()), page);
            pages.push(Page { bytes: start..start + end as u64, last_path: last_path.clone() });
            start += end as u64;
            line += paths.len();
        }
        let weight = len / INDEX_SHARE + 1024;
        Ok(Arc::new(Index { header, pages, members: OnceCell::new(), weight }))
    }
}

impl OpenDirectory {
    /// The file that `path` leads to, through any links. The inner error is a link's.
    pub async fn resolve_file(
        &self,
        path: &str,
    ) -> Result<Result<Option<Member>, DirectoryError>, Error> {
        let file = |resolved: Resolved<'_>| match resolved {
            Resolved::File(member) => Some(member.clone()),
            Resolved::Folder(_) => None,
        };
        self.resolve(path, file).await
    }

    /// The path of the folder that `path` leads to, through any links that are sound.
    pub async fn resolve_folder(&self, path: &str) -> Result<Option<String>, Error> {
        let folder = |resolved: Resolved<'_>| match resolved {
            Resolved::File(_) => None,
            Resolved::Folder(path) => Some(path),
        };
        Ok(self.resolve(path, folder).await?.unwrap_or_default())
    }

    async fn resolve<T>(
        &self,
        path: &str,
        take: impl Fn(Resolved<'_>) -> Option<T>,
    ) -> Result<Result<Option<T>, DirectoryError>, Error> {
        let nothing = Directory::default();
        let mut loaded = HashMap::<usize, Arc<Directory>>::new();
        // Which pages it takes shows only on the way, so each round loads one more.
        loop {
            let mut lacking = None;
            let resolved = Directory::resolve_in_parts(path, |path| {
                let Some(number) = self.page_at(path) else { return &nothing };
                loaded.get(&number).map(|page| &**page).unwrap_or_else(|| {
                    lacking.get_or_insert(number);
                    &nothing
                })
            });
            let Some(number) = lacking else {
                return Ok(resolved.map(|resolved| resolved.and_then(take)));
            };
            loaded.insert(number, self.page(number).await?);
        }
    }

    /// The numbers of the pages that may have entries whose paths start with `start`.
    pub fn pages_under(&self, start: &str) -> Range<usize> {
        let pages = &self.index.pages;
        let first = self.page_at(start).unwrap_or(pages.len());
        let inside = pages[first..].iter().take_while(|page| page.last_path.starts_with(start));
        first..pages.len().min(first + inside.count() + 1)
    }

    /// The entries of one page.
    pub async fn page(&self, number: usize) -> Result<Arc<Directory>, Error> {
        let read = async {
            let lines = self.blob.read(self.index.pages[number].bytes.clone()).await?;
            parse(&self.index.header, lines, 2).await
        };
        self.directories.pages.get_or_insert_async(&(self.blob.hash(), number), read).await
    }

    pub async fn has_member(&self, hash: Hash) -> Result<bool, Error> {
        let fingerprints = &self.directories.fingerprints;
        let gather = || async {
            let _turn = self.directories.passes.acquire().await;
            let mut members = Vec::new();
            for number in self.pages_under("") {
                let page = self.page(number).await?;
                members.extend(page.members().iter().map(|it| fingerprints.hash_one(it.hash)));
            }
            members.sort_unstable();
            members.shrink_to_fit();
            Ok::<_, Error>(members)
        };
        let members = self.index.members.get_or_try_init(gather).await?;
        Ok(members.binary_search(&fingerprints.hash_one(hash)).is_ok())
    }

    /// The page with the first entry that does not sort before `path`.
    fn page_at(&self, path: &str) -> Option<usize> {
        let pages = &self.index.pages;
        let number = pages.partition_point(|page| page.last_path.as_str() < path);
        (number < pages.len()).then_some(number)
    }
}

async fn parse(header: &Bytes, lines: Bytes, first_line: usize) -> Result<Arc<Directory>, Error> {
    let header = header.clone();
    Ok(unblock(move || Directory::parse_part(&header, &lines, first_line)).await?.into())
}

fn cache<K: Eq + std::hash::Hash, V: Clone>(bytes: u64) -> Cache<K, V, ByWeight>
where
    ByWeight: Weighter<K, V>,
{
    // One shard, so that the heaviest entry still fits.
    let mut options = quick_cache::OptionsBuilder::new();
    options.shards(1).estimated_items_capacity(256).weight_capacity(bytes);
    let options = options.build().expect("the capacities are set");
    Cache::with_options(options, ByWeight, Default::default(), Default::default())
}

#[derive(Clone)]
struct ByWeight;

impl Weighter<Hash, Arc<Index>> for ByWeight {
    fn weight(&self, _: &Hash, index: &Arc<Index>) -> u64 {
        index.weight
    }
}

impl Weighter<(Hash, usize), Arc<Directory>> for ByWeight {
    fn weight(&self, _: &(Hash, usize), page: &Arc<Directory>) -> u64 {
        page.entries().map(|entry| entry.path().len() as u64 + 160).sum::<u64>() + 256
    }
}
