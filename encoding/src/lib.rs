//! The BLAKE3 tree, for verified streaming.
//!
//! Whoever knows a blob's hash can read any part of it from an untrusted
//! encoding and never see a wrong byte. With 1 KiB groups the formats are
//! Bao's, byte for byte.
//!
//! ```
//! use baostream_encoding::{Decoder, Params};
//! use std::io::{Cursor, Read, Seek, SeekFrom};
//!
//! let blob = vec![7; 100_000];
//! let (encoded, root) = Params::default().encode(&blob);
//! assert_eq!(root.hash(), blake3::hash(&blob));
//!
//! let mut decoder = Decoder::combined(Params::default(), root.hash(), Cursor::new(encoded));
//! decoder.seek(SeekFrom::End(-10))?;
//! let mut tail = Vec::new();
//! decoder.read_to_end(&mut tail)?;
//! assert_eq!(tail, [7; 10]);
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Encode or decode in memory | [`Params::encode`], [`Params::outboard`], [`Params::decode`] |
//! | Encode a file; a pipe | [`Params::encode_file`]; [`Encoder`] |
//! | Read and seek, verified | [`Decoder`], or `AsyncDecoder` with the `tokio` feature |
//! | Decode a file on all cores | [`Encoding::decode`] |
//! | Cut slices | [`Encoding::slice`], or [`Slicer`] without IO |
//! | Verify without IO | [`Verifier`], or [`Assembler`] to keep the proofs too |
//! | Follow an edit | [`Params::update`] |
//! | Compare two blobs | [`Encoding::diff`], or [`Diff`] without IO |
//! | Hash a file that grows; prove that it only grew | [`GrowingTree`]; [`Piece::prefix_hash`] |
//! | Use a key | [`Mode`] |
//!
//! Without the `std` feature the crate needs only `alloc`, and uses the SIMD
//! level that it was compiled for.

#![cfg_attr(not(feature = "std"), no_std)]

extern crate alloc;

mod assemble;
mod batch;
mod complete;
mod diff;
mod encode;
mod error;
mod group;
mod growing;
mod kernel;
mod lanes;
mod layout;
mod length;
mod mode;
mod parallel;
mod params;
mod piece;
mod ranges;
mod slice;
mod subtree;
mod verify;
mod walk;

#[cfg(feature = "std")]
mod io;

pub use assemble::Assembler;
pub use blake3::{Hash, OutputReader};
pub use diff::{Diff, DiffStep, Side, Tree};
pub use encode::{Format, Root};
pub use error::{LayoutError, VerifyError};
pub use group::{GroupSize, ParseGroupError};
pub use growing::{Checkpoint, GrowingTree};
#[cfg(feature = "tokio")]
pub use io::AsyncDecoder;
#[cfg(feature = "std")]
pub use io::{Decoder, Encoder, Encoding, ProofCache, ReadAt, WriteAt};
pub use lanes::SimdLevel;
pub use layout::Layout;
pub use length::{ClaimedLen, VerifiedLen};
pub use mode::Mode;
pub use params::Params;
pub use piece::Piece;
pub use ranges::Ranges;
pub use slice::Slicer;
pub use verify::Verifier;

/// Bytes in a chunk, the leaf of BLAKE3's tree.
const CHUNK_LEN: usize = 1024;
/// Bytes in a parent: the left CV, then the right.
const PARENT_LEN: usize = 64;
/// Bytes in the length at the front of an encoding.
const HEADER_LEN: usize = 8;

/// A chaining value: the hash of a subtree.
type Cv = [u8; 32];
/// The CVs of a node's two children.
type Parent = [u8; PARENT_LEN];
