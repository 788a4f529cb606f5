//! The local disk: safe writes, scans of folders, files as a source of blobs, and the one writer of
//! folders.
//!
//! ```
//! use baostream_blob::block_on;
//! use baostream_files::{Files, FolderWriter, WriteOptions};
//! use std::sync::Arc;
//!
//! # let scratch = tempfile::tempdir()?;
//! # let photos = scratch.path().join("photos");
//! # let copy = scratch.path().join("copy");
//! # std::fs::create_dir(&photos)?;
//! # std::fs::write(photos.join("cat.jpg"), "a cat")?;
//! let mut files = Files::new();
//! let added = files.add(&photos, &|_| {})?;
//!
//! let mut options = WriteOptions::default();
//! options.delays = true;
//! let writer = FolderWriter::new(added.hash, added.directory.unwrap(), &copy, options);
//! let report = block_on(writer.write(Arc::new(files)))?.into_result()?;
//! assert!(report.is_exact);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Read files where they lie | [`Files`] |
//! | Take only some of a folder, and keep secrets out of it | [`Filter`], [`Scan`] |
//! | Bring a folder up to date | [`FolderWriter`] |
//! | Write a pin, or bring one up to date | [`PinWriter`] |
//! | Write a file safely | [`StagedFile`] |

pub mod filesystem;
pub mod folder;
mod ledger;
pub mod local;
pub mod origin;
pub mod pin;
mod trace;
mod writer;

pub use filesystem::device::FileStart;
pub use filesystem::device::check_room;
pub use filesystem::staged::StagedFile;
pub use filesystem::{create_folder, make_durable, state_folder, sync_file};
pub use folder::collisions::check_members;
pub use folder::filter::Filter;
pub use folder::pattern::{Pattern, PatternError};
pub use folder::place_member;
pub use folder::scan::{Scan, ScannedFile, Skipped, hash_file};
pub use ledger::Ledger;
pub use local::files::{Added, Files, Selection};
pub use local::index::LocalIndex;
pub use local::progress::{Counted, TwoPasses};
pub use pin::{PinOptions, PinWriter, Pinned};
pub use trace::{TraceFile, read_trace};
pub use writer::{Change, FolderReport, FolderWriter, WriteOptions, Written};
