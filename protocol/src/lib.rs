//! The baostream protocol, without IO: what servers, clients and browsers must
//! agree on, and the decisions that every client makes alike.
//!
//! ```
//! use baostream_protocol::{ByteRange, parse_hash};
//!
//! let hash = parse_hash("blake3:AF1349B9F5F9A1A6A0404DEA36DCC9499BCB25C9ADC112B7CC9A93CAE41F3262")?;
//! assert!(hash.to_string().starts_with("af1349b9"));
//!
//! let range: ByteRange = "100-199".parse()?;
//! assert_eq!(range.resolve(150), Some(100..150));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod batch;
mod checksum;
mod directory;
pub mod feed;
pub mod fetch;
mod hash;
pub mod json;
mod link;
mod list;
mod media;
mod mirror;
pub mod pack;
pub mod patch;
pub mod pin;
mod problem;
mod range;
mod selection;
mod slice;
mod trace;
pub mod unproven;
pub mod upload;
mod windows;

pub use checksum::{Check, Checksum, Digests, Outline, ParseChecksumError};
pub use directory::{Directory, DirectoryError, Entry, Member, Resolved, Symlink};
#[doc(inline)]
pub use feed::{Feed, FeedError, FeedName, ParseFeedError, Signer, Signers};
pub use hash::{ParseHashError, cid, parse_hash};
pub use link::{DirectoryLink, LinkError, Token, TokenError};
pub use list::{List, ListError, ListProblem, ListedFile, SumLine};
pub use media::MediaType;
pub use mirror::{Mirror, MirrorError, blob_path, feed_path, member_path};
#[doc(inline)]
pub use pin::{Pin, PinError};
pub use problem::Problem;
pub use range::{ByteRange, ContentRange, ParseRangeError};
pub use selection::Selection;
pub use slice::{SliceQuery, SliceQueryError};
pub use trace::{Trace, TraceError};
pub use url::Url;
pub use windows::is_reserved_on_windows;

/// The header in which `POST /blobs/{hash}` states the size of an upload to come.
pub const UPLOAD_LENGTH: &str = "upload-length";
