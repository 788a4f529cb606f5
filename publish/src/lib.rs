//! Turns files and folders into blobs, packs, signed feeds and static sites.
//!
//! ```
//! # let scratch = tempfile::tempdir().unwrap();
//! # let (photos, site) = (scratch.path().join("photos"), scratch.path().join("site"));
//! # std::fs::create_dir(&photos).unwrap();
//! let published = baostream_publish::Publisher::new().out(&site).publish(photos)?;
//! assert!(site.join(format!("blobs/{}", published.hash)).exists());
//! # Ok::<(), baostream_blob::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Prepare files for a static host | [`Publisher`] |
//! | Send a file or a folder to any destination | [`Outlet`] |
//! | Sign which hash is current, or a file as it grows | [`FeedWriter`] |
//! | Remove old releases from a site | [`Outlet::prune`] |
//! | Make downloads and updates small | [`Packer`] |
//!
//! Without the feature `zstd`, which is on by default, making a pack is an error.

pub mod feed;
mod outboard;
mod outlet;
mod packer;
mod publisher;
pub mod site;

pub use feed::{FeedEvent, FeedWriter, Identity, Stop};
pub use outboard::{Changes, Outboard};
pub use outlet::{Outlet, Sent};
pub use packer::{Packed, Packer};
pub use publisher::{Published, Publisher};
pub use site::{PruneOptions, Pruned};
