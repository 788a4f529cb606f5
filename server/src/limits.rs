//! How much a peer may ask of a server.

use std::time::Duration;

/// A server's limits. What passes one is refused or closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Open connections. 4,096.
    pub connections: usize,
    /// Bytes in a request's line and headers, at least 8 KiB. 32 KiB.
    pub header_bytes: usize,
    /// Ranges in one request. 64.
    pub ranges: usize,
    /// Bytes in one upload. 100 GiB.
    pub upload_bytes: u64,
    /// How long a resumable upload is kept after it last took bytes. 24 h.
    pub upload_expiry: Duration,
    /// How long an upload is kept that no name or feed keeps. With this, [`Server::run`] also
    /// collects the store's garbage. `None`, for ever.
    ///
    /// [`Server::run`]: crate::Server::run
    pub keep_for: Option<Duration>,
    /// Bytes that each uploader who is no admin may keep. `None`, any number.
    pub uploader_bytes: Option<u64>,
    /// Bytes that all responses and uploads hold together, of which uploads get up
    /// to a quarter. A request that does not fit waits or gets a 503. 512 MiB.
    pub memory_bytes: u64,
    /// How long a connection may go without a complete request. 30 s.
    pub idle: Duration,
    /// How long a peer may go without reading its response or sending its upload.
    /// A paused player is closed too, and resumes with a range. 60 s.
    pub stall: Duration,
    /// How long responses under way get to finish at shutdown. 20 s.
    pub drain: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 4096,
            header_bytes: 32 << 10,
            ranges: 64,
            upload_bytes: 100 << 30,
            upload_expiry: Duration::from_hours(24),
            keep_for: None,
            uploader_bytes: None,
            memory_bytes: 512 << 20,
            idle: Duration::from_secs(30),
            stall: Duration::from_secs(60),
            drain: Duration::from_secs(20),
        }
    }
}
