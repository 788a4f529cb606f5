//! Blobs, the places that they come from and go to, and the one copy between those.
//!
//! ```
//! use baostream_blob::{Blob, block_on};
//!
//! let blob = Blob::from_bytes("hello, world");
//! assert_eq!(block_on(blob.read(7..12))?, "world");
//! # Ok::<(), baostream_blob::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Stream, seek in or slice a blob | [`Blob`] |
//! | Move blobs from one place to another | [`Copier`] |
//! | Be such a place | [`Source`], [`Destination`] |
//! | Stand behind a server | [`Source`], [`Uploads`], [`Cache`] |
//!
//! All of baostream's libraries fail with the one [`Error`], so a failure keeps its type on its
//! way from a mirror through a store to the caller.

mod blob;
mod blocking;
mod copy;
mod difference;
mod error;
mod event;
mod pack;
mod patch;
mod presign;
mod reader;
mod refusal;
mod report;
mod source;
mod uploads;

pub use blob::{Blob, Pieces, gather, verified};
pub use blocking::{block_on, may_block, unblock};
pub use copy::bulk::Bulk;
pub use copy::destination::{Append, Destination, FeedTerms, Replaces, Role, Update, Wanted};
pub use copy::partial::{Filled, Partial, write_keeping_holes};
pub use copy::{AtOnce, Copied, Copier, run_all};
pub use difference::Difference;
pub use error::Error;
pub use event::{Event, Listener};
pub use pack::{Pack, PackBlock, inflate};
pub use patch::Patch;
pub use presign::{BucketObject, Presign, PresignError};
pub use reader::BlobReader;
pub use refusal::{Obstacle, Refusal};
pub use report::Report;
pub use source::{Cache, CacheStats, Claim, Held, Layers, Listing, Source};
pub use uploads::{
    FeedCopy, Hold, HoldChange, HoldKind, NameChange, Naming, Replica, Room, Terms, Uploader,
    Uploads, from_micros, resumable, to_micros,
};
