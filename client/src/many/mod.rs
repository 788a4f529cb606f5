//! Many blobs from mirrors, for any destination.
//!
//! The choices are made in `protocol`, and these only carry them out. A copy uses them in turn:
//! [`frames`] for what a pack brings, [`fetch_small`] for the small blobs that are left, and then a
//! download for each of the others, with one record of [`Outages`] for all of those.

mod frames;
mod outages;
mod small;
mod trial;

pub(crate) use frames::frames;
pub(crate) use outages::Outages;
pub(crate) use small::{SMALL, SmallBlob, fetch_small};
pub(crate) use trial::Content;

/// How many of `most` things may be under way, if each is to have `share` of the descriptors
/// that the process may open.
pub(crate) fn at_once(most: usize, share: usize) -> usize {
    #[cfg(unix)]
    if let Ok(limit) = rlimit::Resource::NOFILE.get_soft() {
        return (limit / share as u64).clamp(2, most as u64) as usize;
    }
    let _ = share;
    most
}
