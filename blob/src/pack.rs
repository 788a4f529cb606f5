//! A pack that a source has, as bytes to pass on.

use crate::{Error, Source};
use baostream_encoding::Hash;
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use std::{fmt, ops::Range, sync::Arc};

type Read = dyn Fn(Range<u64>) -> BoxStream<'static, Result<Bytes, Error>> + Send + Sync;

/// One version of a blob's pack. Nothing in it has been verified: that is for whoever
/// unpacks it. Clones share it.
#[derive(Clone)]
pub struct Pack {
    size: u64,
    version: u64,
    read: Arc<Read>,
}

/// A part of an upstream's pack, as an edge caches it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct PackBlock {
    /// The blob.
    pub hash: Hash,
    /// The pack's [version](Pack::version).
    pub version: u64,
    /// Which of its blocks, from 0.
    pub number: u64,
}

impl PackBlock {
    /// The size of all but a pack's last.
    pub const LEN: u64 = 512 << 10;
}

impl Pack {
    /// A pack of `size` bytes. `read` is given ranges that lie in it and are not empty.
    pub fn new(
        size: u64,
        version: u64,
        read: impl Fn(Range<u64>) -> BoxStream<'static, Result<Bytes, Error>> + Send + Sync + 'static,
    ) -> Self {
        Self { size, version, read: Arc::new(read) }
    }

    /// Its own bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// A number that changes when the pack is replaced.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The bytes of `range`, cut to its end.
    pub fn bytes(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes, Error>> {
        let range = range.start..range.end.min(self.size);
        if range.is_empty() { stream::empty().boxed() } else { (self.read)(range) }
    }

    /// A pack is not served without its blob, which may have been removed or have changed.
    pub async fn unless_blob_is_gone(
        pack: Option<Self>,
        source: &dyn Source,
        hash: Hash,
    ) -> Result<Option<Self>, Error> {
        let Some(pack) = pack else { return Ok(None) };
        match source.open(hash).await {
            Ok(_) | Err(Error::Damaged { .. }) => Ok(Some(pack)),
            Err(Error::NotFound(_) | Error::Changed(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl fmt::Debug for Pack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pack({} bytes, version {:016x})", self.size, self.version)
    }
}

/// Unpacks one frame, and says whether it has filled `span`. It can write no more than that.
#[cfg(feature = "zstd")]
pub fn inflate(compressed: &[u8], prefix: &[u8], span: &mut [u8]) -> bool {
    use zstd::zstd_safe::{DCtx, DParameter};
    let window = DParameter::WindowLogMax(baostream_protocol::pack::MAX_WINDOW_LOG);
    let mut zstd = DCtx::create();
    let size = (zstd.set_parameter(window))
        .and_then(|_| zstd.ref_prefix(prefix))
        .and_then(|_| zstd.decompress(span, compressed));
    size == Ok(span.len())
}

/// Without the feature `zstd`, no frame unpacks.
#[cfg(not(feature = "zstd"))]
pub fn inflate(_: &[u8], _: &[u8], _: &mut [u8]) -> bool {
    false
}
