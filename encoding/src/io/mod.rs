//! Files, readers and writers. These only move bytes to and from the IO-free core.

#[cfg(feature = "tokio")]
mod async_decoder;
mod at;
mod buffer;
mod changes;
mod decoder;
mod drive;
mod encoder;
mod proof_cache;
mod slicing;
mod stored;
mod update;
#[cfg(windows)]
mod windows;

#[cfg(feature = "tokio")]
pub use async_decoder::AsyncDecoder;
pub use at::{ReadAt, WriteAt};
pub use decoder::Decoder;
pub use encoder::Encoder;
pub use proof_cache::ProofCache;
pub use stored::Encoding;
