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

#[cfg(any(feature = "disk", feature = "bucket"))]
pub mod blocking;
#[cfg(feature = "bucket")]
mod bucket;
#[cfg(feature = "disk")]
mod disk;
#[cfg(any(feature = "disk", feature = "bucket"))]
mod store;

#[cfg(any(feature = "disk", feature = "bucket"))]
pub use store::{
    Builder, Entry, Garbage, Holder, Kept, Recovered, ServedPaths, Store, Usage, Writer,
};
#[cfg(feature = "bucket")]
pub use {bucket::BucketKeys, bucket::BucketSite, object_store};

// What a store's own calls take and return, and what programs that use one mostly need beside it.
pub use baostream_blob::{
    Blob, BlobReader, Cache, CacheStats, Destination, Error, Held, Hold, HoldKind, Layers, Listing,
    Obstacle, Pack, Pieces, Refusal, Replaces, Source, Uploads,
};
pub use baostream_encoding::{GroupSize, Hash, Ranges};
pub use baostream_files::{
    Added, Files, Filter, Pattern, PatternError, Skipped, StagedFile, check_members, place_member,
};
pub use baostream_publish::{
    Changes, FeedEvent, FeedWriter, Identity, Outboard, Outlet, Packed, Packer, PruneOptions,
    Pruned, Published, Publisher, Stop,
};
