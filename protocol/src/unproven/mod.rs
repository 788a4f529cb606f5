//! Fetching a file that has no proof, without IO.
//!
//! Such a file can only be judged whole, by its hash or checksum. There are two ways to get it,
//! and the second takes over what the first leaves.
//!
//! 1. A [`Spread`] fetches it in ranges from all mirrors at once. After a mismatch it finds out
//!    whose bytes were wrong, and fetches only those again.
//! 2. [`Turns`] asks one mirror after another for the whole file. That needs neither ranges nor a
//!    size, so it works wherever curl would.
//!
//! A file that is only to be hashed, and not kept, is read [`InOrder`] in the same two ways.

mod in_order;
mod spread;
mod turns;

pub use in_order::InOrder;
pub use spread::{Pass, Spread, Verdict};
pub use turns::{Miss, Start, Step, Turns};

use crate::fetch::Fault;

/// What a file that does not match most likely is, by its first few hundred bytes.
pub fn diagnose(start: &[u8]) -> Fault {
    let start = start.trim_ascii_start().to_ascii_lowercase();
    let has = |text: &str| start.windows(text.len()).any(|part| part == text.as_bytes());
    if start.starts_with(b"v") && has("version https://git-lfs") {
        Fault::LfsPointer
    } else if has("<!doctype html") || has("<html") {
        Fault::Page
    } else {
        Fault::WrongFile
    }
}

/// What to report of a mirror that has failed twice. A failure against a proof says more than a
/// later one, unless the file has turned out to be a web page or an LFS pointer.
fn more_telling(earlier: &Fault, later: Fault) -> Fault {
    let is_diagnosis = matches!(later, Fault::Page | Fault::LfsPointer);
    if earlier.failed_verification() && !is_diagnosis { earlier.clone() } else { later }
}
