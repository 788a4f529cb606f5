//! What a transfer tells of itself while it runs.

use baostream_protocol::Mirror;
use baostream_protocol::fetch::Fault;
use std::{fmt, path::Path, sync::Arc, time::Duration};

/// Something that happened, for a progress bar or a log.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The transfer will take so many bytes in all. For a directory, or a file
    /// without a proof, that is only a claim.
    Total(u64),
    /// So many more bytes have been transferred.
    Transferred(u64),
    /// So many more bytes need no transfer, as they are right where they are going.
    Reused(u64),
    /// So many bytes that were counted have turned out wrong, or must be sent again.
    Discarded(u64),
    /// A local file is being hashed.
    Hashing(&'a Path),
    /// No mirror has a proof, so the whole file is fetched and verified before any
    /// of it is released.
    Unproven,
    /// Such a file has turned out wrong, and so many bytes of it are fetched again to find out why.
    Mismatch(u64),
    /// A mirror has gone wrong.
    Fault(&'a Mirror, &'a Fault),
    /// After that fault, the mirror is tried again in so long.
    Retrying(&'a Mirror, &'a Fault, Duration),
    /// A mirror's pack is of no use, or a part of it, for this reason. Its bytes are fetched raw.
    BadPack(&'a Mirror, &'a str),
    /// The server does not have this old version, so an upload cannot build on it.
    NoOldVersion(baostream_encoding::Hash),
    /// The cache has not taken some bytes, for this reason. The work goes on without it.
    NotCached(&'a str),
    /// The work is held up for this reason, and keeps trying.
    Waiting(&'a str),
}

/// Takes events, from any thread. The default drops them.
#[derive(Clone, Default)]
pub struct Listener(Option<Arc<Callback>>);

type Callback = dyn Fn(Event<'_>) + Send + Sync;

impl Listener {
    /// One that calls `callback`, which must return quickly.
    pub fn new(callback: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(callback)))
    }

    /// Passes on one event.
    pub fn tell(&self, event: Event<'_>) {
        if let Some(callback) = &self.0 {
            callback(event);
        }
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Listener")
    }
}
