//! Keeps the hot pages of outboards on disk in memory.
//!
//! A proof is a dozen parents far apart, and a system call for each would cost as
//! much as reading the data.

use baostream_encoding::ReadAt;
use bytes::Bytes;
use quick_cache::sync::Cache;
use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

const PAGE: u64 = 4096;

/// 8 MiB for the whole process, by their file's key and their number.
static PAGES: LazyLock<Cache<(u64, u64), Bytes>> = LazyLock::new(|| Cache::new(2048));

/// Names one opening of an outboard. The next opening reads it anew, so a repair
/// is seen.
#[derive(Debug)]
pub(crate) struct Key(u64);

impl Default for Key {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// An outboard whose reads within one page go through the cache.
pub(crate) struct Paged<'a, R>(pub R, pub &'a Key, pub u64);

impl<R: ReadAt> ReadAt for Paged<'_, R> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.2)
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let Self(file, Key(key), size) = self;
        let (number, within) = (offset / PAGE, offset % PAGE);
        let load = || {
            let mut page = vec![0; size.saturating_sub(number * PAGE).min(PAGE) as usize];
            file.read_exact_at(number * PAGE, &mut page).ok()?;
            let page = Bytes::from(page);
            PAGES.insert((*key, number), page.clone());
            Some(page)
        };
        let fits = within + buffer.len() as u64 <= PAGE;
        match fits.then(|| PAGES.get(&(*key, number)).or_else(load)).flatten() {
            Some(page) => page.read_exact_at(within, buffer),
            // A partial blob's outboard may end inside the page.
            None => file.read_exact_at(offset, buffer),
        }
    }
}
