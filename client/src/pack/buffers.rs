//! The large buffers that inflating needs, used again from frame to frame. An allocator would
//! keep freed ones for each thread that ever had one.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, PoisonError};

type Pool = Arc<Mutex<Vec<Vec<u8>>>>;

#[derive(Default)]
pub(super) struct Buffers([Pool; 2]);

/// Each use has its own buffers, so that none grows to the other's size.
#[derive(Clone, Copy)]
pub(super) enum Use {
    Prefix,
    Span,
}

/// It goes back to its pool when it is dropped.
pub(super) struct Buffer(Vec<u8>, Pool);

impl Buffers {
    /// An empty buffer.
    pub fn take(&self, purpose: Use) -> Buffer {
        let pool = &self.0[purpose as usize];
        let spare = pool.lock().unwrap_or_else(PoisonError::into_inner).pop();
        Buffer(spare.unwrap_or_default(), pool.clone())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.0.clear();
        self.1.lock().unwrap_or_else(PoisonError::into_inner).push(std::mem::take(&mut self.0));
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
