//! Many blobs from mirrors, for any destination.
//!
//! The choices are made in `protocol`, and these only carry them out. [`MirrorSource`] gives a copy
//! what a pack's frames bring, then the small blobs that are left, and then a download for each
//! of the others, with one record of outages for all of those.

mod frames;
mod gate;
mod outages;
mod packed;
mod proved;
mod small;
mod source;
mod trial;

pub(crate) use frames::frames;
pub(crate) use gate::Gate;
pub(crate) use small::SMALL;
pub(crate) use source::MirrorSource;
pub(crate) use trial::Content;

/// How many of `most` things may be under way, if each is to have `share` of the descriptors
/// that the process may open.
pub(crate) fn at_once(most: usize, share: usize) -> usize {
    #[cfg(unix)]
    if let Ok(limit) = rlimit::Resource::NOFILE.get_soft() {
        return (limit / share as u64).max(2).min(most as u64) as usize;
    }
    let _ = share;
    most
}
