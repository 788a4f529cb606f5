//! What the tree's targets share. Random bytes never get past the first hash, so
//! they start from a true encoding and let the fuzzer damage it.

use baostream_encoding::{GroupSize, Ranges};
use std::sync::LazyLock;

/// A blob of up to 64 KiB.
pub fn blob(len: u16) -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut bytes = vec![0; 1 << 16];
        blake3::Hasher::new().finalize_xof().fill(&mut bytes);
        bytes
    });
    &BYTES[..len.into()]
}

/// A group size from 1k to 64k.
pub fn group(choice: u8) -> GroupSize {
    GroupSize::all().nth(usize::from(choice % 7)).unwrap()
}

/// Ranges from starts and counts.
pub fn ranges(spans: &[(u16, u16)]) -> Ranges {
    spans.iter().map(|&(start, count)| start.into()..u64::from(start) + u64::from(count)).collect()
}

/// A kind of damage, where it strikes, and a value for it.
pub type Edit = (u8, u16, u64);

/// `encoding` after flips, cuts, false lengths, insertions and moved parents.
pub fn damaged(mut encoding: Vec<u8>, edits: &[Edit]) -> Vec<u8> {
    for &(kind, at, value) in edits.iter().take(4) {
        let len = encoding.len();
        let at = usize::from(at) % len.max(1);
        match kind % 6 {
            0 if len > 0 => encoding[at] ^= value as u8,
            1 => encoding.truncate(at),
            2 if len >= 8 => encoding[..8].copy_from_slice(&value.to_le_bytes()),
            3 if len >= 8 => encoding[..8].copy_from_slice(&(value % 200_000).to_le_bytes()),
            4 => drop(encoding.splice(at..at, vec![0; value as usize % 130])),
            5 if at + 64 < len => encoding.copy_within(at..at + 64, value as usize % (len - 64)),
            _ => {}
        }
    }
    encoding
}
