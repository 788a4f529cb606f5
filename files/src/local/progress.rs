//! Counts the work on local files, for a progress bar.

use baostream_blob::{Event, Listener};
use baostream_encoding::ReadAt;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// An input that reports each count of bytes read from it, for a progress bar.
pub struct Counted<'a, R>(pub R, pub &'a (dyn Fn(u64) + Sync));

impl<R: ReadAt> ReadAt for Counted<'_, R> {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(offset, buffer).inspect(|()| self.1(buffer.len() as u64))
    }
}

/// The progress through files that are hashed and then copied. Each pass counts for half.
#[derive(Clone)]
pub struct TwoPasses {
    size: u64,
    both: Arc<AtomicU64>,
    report: Arc<dyn Fn(u64, u64) + Send + Sync>,
}

impl TwoPasses {
    /// For files of `size` bytes. `report` gets each step, and the sum of the steps so far.
    pub fn new(size: u64, report: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { size, both: Arc::default(), report: Arc::new(report) }
    }

    /// Counts bytes of either pass.
    pub fn advance(&self, count: u64) {
        let before = self.both.fetch_add(count, Ordering::Relaxed);
        let done = self.size.min((before + count) / 2);
        (self.report)(done - self.size.min(before / 2), done);
    }

    /// Counts the bytes of the copy, and passes all its events on to `next`.
    pub fn listener(&self, next: Listener) -> Listener {
        let passes = self.clone();
        Listener::new(move |event| {
            if let Event::Transferred(count) | Event::Reused(count) = event {
                passes.advance(count);
            }
            next.tell(event);
        })
    }

    /// Counts the rest. Files with the same content are copied only once.
    pub fn finish(&self) {
        self.advance(2 * self.size);
    }
}
