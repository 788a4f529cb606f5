//! What the tests and benchmarks share: seeded data, and the servers they start.
//!
//! Everything listens on loopback, on a port that the system picks, and stops
//! when it is dropped.

mod host;
mod modes;
mod nginx;
mod program;
mod relay;
pub mod s3;

pub use host::{Framing, Host, Request, Response};
pub use modes::{is_executable, make_executable, symlink};
pub use nginx::Nginx;
#[cfg(unix)]
pub use program::signal;
pub use program::{Program, Running, eventually, files_under, free_port};
pub use relay::Relay;

/// `len` bytes that depend only on `len`.
pub fn data(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

/// The BLAKE3 hash of `bytes`.
pub fn hash(bytes: &[u8]) -> baostream_encoding::Hash {
    baostream_encoding::Mode::PLAIN.hasher().update(bytes).finalize()
}
