//! Verified downloads and seekable reads from untrusted HTTP mirrors.
//!
//! A mirror is a baostream server, or any static host with `FILE` and `FILE.obao`
//! side by side. Work is shared among the mirrors by their speed, and one that
//! sends wrong bytes is named and dropped. A program without tokio uses [`blocking`].
//!
//! ```
//! use baostream_client::Client;
//! use tokio::io::{AsyncReadExt, AsyncSeekExt};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let blob = baostream_harness::data(100_000);
//! # let host = baostream_harness::Host::honest(&blob);
//! # let (url, hash, folder) = (host.url(), baostream_harness::hash(&blob), tempfile::tempdir()?);
//! # let path = folder.path().join("movie.mp4");
//! let remote = Client::new()?.remote([url.parse()?]);
//!
//! // The whole blob, resuming whatever an earlier run left.
//! remote.download(hash).to_file(&path).await?;
//!
//! // Or any part of it, like a file.
//! let mut reader = remote.blob(hash).await?.reader();
//! reader.seek(std::io::SeekFrom::End(-4)).await?;
//! let trailer = reader.read_u32().await?;
//! # assert_eq!(trailer.to_be_bytes(), blob[99_996..]);
//! # assert_eq!(std::fs::read(path)?, blob);
//! # Ok(()) }
//! ```
//!
//! [`Get`] is all of the command `get` in one call: a file, a folder, a pin or a feed. [`Pinning`]
//! makes a pin of what any host has. An [`OpenFolder`] reads a folder's files as a program asks for
//! them, as a mount does.
//!
//! Three features are on by default: `tls` for `https://` URLs, `zstd` for packs, and `push` for
//! uploads.

mod audit;
pub mod blocking;
mod cache;
mod directory;
mod download;
mod feed;
mod gateway;
mod get;
mod http;
mod list;
mod many;
mod mirrors;
mod open;
mod pack;
mod pin;
mod pull;
#[cfg(feature = "push")]
mod push;
mod reading;
mod remote;
mod server;
mod session;
mod versions;

pub use audit::{Audit, FolderAudit, FullAudit};
pub use baostream_blob::{
    Blob, BlobReader, Difference, Error, Event, Presign, PresignError, Replaces, Report,
};
pub use baostream_encoding::Hash;
pub use baostream_files::{
    Change, Filter, FolderReport, Pattern, PinOptions, Pinned, WriteOptions, Written,
};
pub use baostream_protocol::fetch::{Fault, Standing};
pub use baostream_protocol::{
    ByteRange, Checksum, Feed, FeedError, List, ListError, ListedFile, Mirror, Outline,
    ParseChecksumError, Pin, PinError, Signer, Signers, Token, Trace,
};
pub use cache::MemoryCache;
pub use directory::FolderDownload;
pub use download::output::Output;
pub use download::{Download, Downloaded};
pub use feed::{Live, Overview, Subscription, Tail};
pub use gateway::playback::Playback;
pub use get::{Get, GetOptions, Got, Outcome};
pub use http::Client;
pub use http::options::ClientBuilder;
pub use list::ListPlace;
pub use open::{OpenFile, OpenFolder};
pub use pin::{PinSubject, Pinning, PinningReport, read_location};
pub use pull::catalogue::ListedBlob;
pub use pull::{Left, Pull, Pulled};
#[cfg(feature = "push")]
pub use push::{PushOptions, Pushed};
pub use remote::Remote;
pub use versions::{Version, Versions};
