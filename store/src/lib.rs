//! Content-addressed storage with verified reads, in a folder or an S3 bucket.
//!
//! ```
//! # #[cfg(feature = "disk")]
//! # #[tokio::main] async fn main() -> Result<(), baostream_store::Error> {
//! # let scratch = tempfile::tempdir().unwrap();
//! # let folder = scratch.path();
//! let store = baostream_store::Store::open(folder).await?;
//! let hash = store.put("hello, world").await?;
//! assert_eq!(store.read(hash, 7..12).await?, "world");
//! # Ok(()) }
//! # #[cfg(not(feature = "disk"))] fn main() {}
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Keep blobs | `Store`, or `blocking::Store` in a program without tokio |
//! | Stream, seek in or slice a blob | [`Blob`] |
//! | Serve files where they lie, with no store | [`Files`] |
//! | Prepare files for a static host | [`Publisher`] |
//! | Sign which hash is current, or a file as it grows | [`FeedWriter`] |
//! | Make downloads and updates small | [`Packer`] |
//! | Take only some of a folder, and keep secrets out of it | [`Filter`], [`Refusal`] |
//! | Put something else behind a server | [`Source`], [`Uploads`], [`Cache`] |
//! | Write a file safely | [`StagedFile`], [`place_member`], [`check_members`] |
//!
//! | Feature | Gives |
//! |---|---|
//! | `disk`, on by default | Stores in folders |
//! | `bucket` | Stores at `s3://BUCKET/PREFIX` |
//! | `zstd`, on by default | A [`Packer`] that works; without it, making a pack is an error |

// The features share their plumbing, and none uses all of it.
#![cfg_attr(
    not(all(feature = "disk", feature = "bucket", feature = "zstd")),
    allow(dead_code, unused_imports)
)]

mod blob;
#[cfg(any(feature = "disk", feature = "bucket"))]
pub mod blocking;
#[cfg(feature = "bucket")]
mod bucket;
#[cfg(feature = "disk")]
mod disk;
mod error;
mod feed;
mod filesystem;
mod folder;
mod local;
mod pack;
mod packer;
mod publish;
mod refusal;
mod source;
#[cfg(any(feature = "disk", feature = "bucket"))]
mod store;

pub use baostream_encoding::{GroupSize, Hash, Ranges};
pub use blob::reader::BlobReader;
pub use blob::{Blob, Pieces};
#[cfg(feature = "bucket")]
pub use bucket::BucketSite;
pub use error::Error;
pub use feed::{FeedEvent, FeedWriter, Identity, Outlet};
pub use filesystem::staged::StagedFile;
pub use filesystem::{check_room, create_folder, make_durable, state_folder, sync_file};
pub use folder::collisions::check_members;
pub use folder::filter::Filter;
pub use folder::pattern::{Pattern, PatternError};
pub use folder::place_member;
pub use folder::scan::Skipped;
pub use local::files::{Added, Files};
pub use pack::Pack;
pub use packer::{Packed, Packer};
pub use publish::{Changes, Outboard, Published, Publisher};
pub use refusal::{Obstacle, Refusal};
pub use source::{Cache, CacheStats, Held, Layers, Listing, Source, Uploads};
#[cfg(any(feature = "disk", feature = "bucket"))]
pub use store::{Builder, Entry, Garbage, Holder, Kept, Recovered, ServedPaths, Store, Usage};

// Plumbing that baostream's own crates share, and no part of the stable API.
#[doc(hidden)]
pub use {
    feed::{Append, Ledger, Stored},
    filesystem::marker::Marker,
    filesystem::record::Record,
    filesystem::staged::{StagedGroup, SyncedGroup},
    filesystem::temporary::{abandon_temporary_files, pause_temporary_files},
    folder::scan::{Scan, ScannedFile, hash_file},
    folder::{links, set_executable},
    local::files::Counted,
    local::unblock,
    pack::PackBlock,
    source::{resumable, terms::Terms},
};
