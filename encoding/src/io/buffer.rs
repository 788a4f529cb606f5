//! Buffers that are used again, so that a read goes to memory that is mapped and in the CPU's
//! cache, and that nothing has to clear first.

use bytes::Bytes;
use std::cell::RefCell;

/// How many buffers a thread keeps.
const KEPT: usize = 2;
/// The allocator is quick enough for a smaller buffer, and a larger one is rare.
const POOLED: std::ops::Range<usize> = 8 << 10..512 << 10;
/// Buffers come in multiples of this, so one is never much larger than its content.
const STEP: usize = 8 << 10;

thread_local! {
    static POOL: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Bytes that the caller must overwrite entirely, since they may be left from another blob.
pub(super) struct Buffer {
    bytes: Vec<u8>,
    len: usize,
}

impl Buffer {
    pub fn new(len: usize) -> Self {
        if !POOLED.contains(&len) {
            return Self { bytes: vec![0; len], len };
        }
        let size = len.next_multiple_of(STEP);
        let kept = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            let index = pool.iter().rposition(|kept| kept.len() == size)?;
            Some(pool.remove(index))
        });
        let bytes = kept.ok().flatten().unwrap_or_else(|| vec![0; size]);
        Self { bytes, len }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}

impl From<Buffer> for Bytes {
    fn from(buffer: Buffer) -> Self {
        Self::from_owner(buffer)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if !POOLED.contains(&self.len) {
            return;
        }
        // A thread that is ending has no pool left.
        let _ = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            if pool.len() == KEPT {
                pool.remove(0);
            }
            pool.push(std::mem::take(&mut self.bytes));
        });
    }
}
