//! Keeps in memory the parts of proofs that many reads of a blob share.

use super::ReadAt;
use crate::Cv;
use quick_cache::sync::Cache;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

const PAGE: u64 = 4096;
/// 8 MiB, which is the whole outboard of 2 GiB.
const PAGES: usize = 2048;
/// Nothing tells us that an outboard was mended in place, so a page is read again after this.
const PAGE_LIFE: Duration = Duration::from_secs(1);
/// About 40 MiB, for the groups of a little over 1 GiB. A group's parents would take twice the
/// room of its chunks' CVs, and follow from those in a tenth of the time that hashing takes.
const GROUPS: usize = 70_000;

/// A cache's id, and an offset in its outboard or its blob.
type Key = (u64, u64);

static LAST_ID: AtomicU64 = AtomicU64::new(0);
static ALL_PAGES: LazyLock<Cache<Key, Page>> = LazyLock::new(|| Cache::new(PAGES));
static ALL_GROUPS: LazyLock<Cache<Key, Vec<Cv>>> = LazyLock::new(|| Cache::new(GROUPS));

/// Remembers pages of one outboard, and the hashes inside the groups at which its slices start or
/// end. See [`Encoding::with_cache`](super::Encoding::with_cache).
///
/// The outboard must be whole, and data that has changed needs a new cache. All the caches of a
/// process share at most about 50 MiB.
#[derive(Debug, Clone, Copy)]
pub struct ProofCache {
    id: u64,
}

#[derive(Clone)]
struct Page {
    bytes: Arc<[u8]>,
    read_at: Instant,
}

impl Default for ProofCache {
    fn default() -> Self {
        Self { id: LAST_ID.fetch_add(1, Relaxed) }
    }
}

impl ProofCache {
    /// Appends these `runs` of `outboard`, which has `size` bytes, to `proof`.
    pub(super) fn read(
        self,
        outboard: &impl ReadAt,
        size: u64,
        runs: &[Range<u64>],
        proof: &mut Vec<u8>,
    ) -> io::Result<()> {
        let now = Instant::now();
        let mut last: Option<(u64, Arc<[u8]>)> = None;
        for run in runs {
            let first_page = run.start / PAGE * PAGE;
            for start in (first_page..run.end).step_by(PAGE as usize) {
                let end = size.min(start + PAGE);
                let page = match last {
                    Some((last_start, page)) if last_start == start => page,
                    _ => self.page(outboard, start..end, now)?,
                };
                let from = run.start.saturating_sub(start) as usize;
                let to = (run.end.min(end) - start) as usize;
                proof.extend_from_slice(&page[from..to]);
                last = Some((start, page));
            }
        }
        Ok(())
    }

    fn page(
        self,
        outboard: &impl ReadAt,
        range: Range<u64>,
        now: Instant,
    ) -> io::Result<Arc<[u8]>> {
        let key = (self.id, range.start);
        if let Some(page) = ALL_PAGES.get(&key)
            && now - page.read_at < PAGE_LIFE
        {
            return Ok(page.bytes);
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        outboard.read_exact_at(range.start, &mut bytes)?;
        let bytes = Arc::<[u8]>::from(bytes);
        ALL_PAGES.insert(key, Page { bytes: bytes.clone(), read_at: now });
        Ok(bytes)
    }

    /// The CVs of the chunks of the group at `start`, from `hash` if they are not remembered.
    pub(super) fn chunk_cvs(
        self,
        start: u64,
        hash: impl FnOnce() -> io::Result<Vec<Cv>>,
    ) -> io::Result<Vec<Cv>> {
        let key = (self.id, start);
        if let Some(cvs) = ALL_GROUPS.get(&key) {
            return Ok(cvs);
        }
        let cvs = hash()?;
        ALL_GROUPS.insert(key, cvs.clone());
        Ok(cvs)
    }
}
