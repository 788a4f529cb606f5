//! Signing feeds, and keeping them on a static site or in a store.

mod folder;
mod growing;
mod identity;
mod states;
mod storage;
mod writer;

pub use folder::FeedFolder;
pub use identity::Identity;
pub use storage::{FeedStorage, PAGE, Work};
pub use writer::{FeedEvent, FeedWriter};
