//! Using a mirror's [pack](crate::pack), without IO.
//!
//! A pack is a hint, so it may cost a moment and no more. A [`Search`] says how long to wait for
//! one. Its [`Contents`] say which frames are smaller than the bytes that they stand for. While
//! those are read, a [`Race`] checks that they are also quicker, which they need not be when the
//! mirror with the pack is the slow one.
//!
//! A pack's bytes are read by [`Fetch::want_unproven`](super::Fetch::want_unproven), under the
//! same rule for stalls and retries as any others. A bad pack never makes its mirror a liar.

mod contents;
mod race;
mod search;

pub use contents::{Choice, Contents};
pub use race::{Race, Rival, Step};
pub use search::Search;

/// How many mirrors are asked for a pack.
pub const ASKED: usize = 4;
/// How much of it they are asked for at first. Packs that agree in this are taken for copies.
pub const FIRST_READ: u64 = 16 << 10;
/// A pack is given up after so many frames that are damaged or yield wrong bytes.
pub const MAX_FAULTS: usize = 3;
