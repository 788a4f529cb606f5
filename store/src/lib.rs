//! Content-addressed storage with verified reads.
//!
//! ```
//! use baostream_store::{Files, Source};
//!
//! # #[tokio::main] async fn main() -> Result<(), baostream_store::Error> {
//! let mut files = Files::new();
//! let added = files.add("Cargo.toml".as_ref(), &|_| {})?;
//! let blob = files.open(added.hash).await?;
//! assert_eq!(blob.read(0..9).await?, "[package]");
//! # Ok(()) }
//! ```

mod blob;
mod error;
mod files;
mod folder;
mod local;
mod reader;
mod source;
mod staged;

pub use blob::{Blob, Pieces};
pub use error::Error;
pub use files::{Added, Counted, Files};
pub use folder::{Scan, ScannedFile, Skipped, member_path, set_executable};
pub use local::unblock;
pub use reader::BlobReader;
pub use source::{Cache, Held, Layers, Listing, Source, Uploads};
pub use staged::StagedFile;
