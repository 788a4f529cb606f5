//! `blake3`'s own wasm SIMD hash, as a module of its own for the benchmark to race.

#![expect(unsafe_code, reason = "the exported names are unique within this module")]

use std::sync::{Mutex, PoisonError};

static INPUT: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// Makes room for `len` bytes of input, and says where.
#[unsafe(no_mangle)]
pub extern "C" fn reserve(len: usize) -> *mut u8 {
    let mut input = INPUT.lock().unwrap_or_else(PoisonError::into_inner);
    input.resize(len, 0);
    input.as_mut_ptr()
}

/// Hashes the input, and returns the hash's first byte.
#[unsafe(no_mangle)]
pub extern "C" fn hash() -> u8 {
    blake3::hash(&INPUT.lock().unwrap_or_else(PoisonError::into_inner)).as_bytes()[0]
}
