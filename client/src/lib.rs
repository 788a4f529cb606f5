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
//! Two features are on by default: `tls` for `https://` URLs, and `zstd` for packs.

mod audit;
pub mod blocking;
mod cache;
mod directory;
mod download;
mod error;
mod feed;
mod gateway;
mod http;
mod many;
mod mirrors;
mod pack;
mod pull;
mod push;
mod remote;
mod session;

pub use audit::{Audit, FolderAudit};
pub use baostream_encoding::Hash;
pub use baostream_protocol::fetch::{Fault, Standing};
pub use baostream_protocol::{
    ByteRange, Checksum, Feed, FeedError, Mirror, Outline, ParseChecksumError, Signer, Token,
};
pub use baostream_store::{Blob, BlobReader, Filter, Pattern};
pub use cache::MemoryCache;
pub use directory::{Change, FolderDownload, FolderReport, ListedFile};
pub use download::output::Output;
pub use download::written::Written;
pub use download::{Download, Downloaded};
pub use error::{Error, Report};
pub use feed::{Live, Subscription, Tail};
pub use gateway::playback::Playback;
pub use http::Client;
pub use http::options::ClientBuilder;
pub use mirrors::Event;
pub use pull::catalogue::ListedBlob;
pub use pull::{Left, Pull, Pulled};
pub use push::{PushOptions, Pushed};
pub use remote::Remote;
