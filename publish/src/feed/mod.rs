//! Signing feeds, and keeping them on a static site or in a store.

mod folder;
mod growing;
mod guards;
mod identity;
mod pipe;
mod reissue;
mod sign;
mod states;
mod storage;
mod watched;
mod writer;

pub use folder::FeedFolder;
pub use identity::Identity;
pub(crate) use sign::now;
pub use storage::{FeedStorage, Work};
pub use writer::{FeedEvent, FeedWriter, Stop};
