//! Verified `Read` and `Seek`.

use super::drive::{Drive, SeekFns, Stream};
use crate::{Hash, Layout, Params, Ranges, VerifiedLen};
use std::fmt;
use std::io::{self, Read, Seek, SeekFrom};
use std::task::{Context, Poll, Waker};

/// Reads a blob from an untrusted encoding, and returns only verified bytes.
///
/// The end of file is verified too, and a seek from the end or past it first
/// verifies the final chunk. A fault is an error that holds a
/// [`VerifyError`](crate::VerifyError), after the good bytes before it; it is
/// repeated until a seek leads elsewhere.
///
/// The streams must start at offset 0. They are read ahead, so they need no
/// buffering of their own.
pub struct Decoder<T, D = T>(Drive<T, D>);

impl<T: Read> Decoder<T> {
    /// Reads a combined encoding.
    pub fn combined(params: Params, hash: Hash, encoded: T) -> Self {
        Self(Drive::new(params, hash, None, Stream::new(encoded, read), None))
    }

    /// Reads the slice of `ranges`, and returns their bytes joined. It cannot seek.
    pub fn slice(params: Params, hash: Hash, ranges: &Ranges, slice: T) -> Self {
        Self(Drive::new(params, hash, Some(ranges), Stream::new(slice, read), None))
    }
}

impl<T: Read, D: Read> Decoder<T, D> {
    /// Reads data with its outboard, whose group size is that of `params`.
    pub fn outboard(params: Params, hash: Hash, data: D, outboard: T) -> Self {
        let data = Some(Stream::new(data, read));
        Self(Drive::new(params, hash, None, Stream::new(outboard, read), data))
    }

    /// Reads data with an outboard whose layout was [inferred](Layout::infer), so
    /// of any group size or in iroh's format.
    pub fn with_layout(params: Params, hash: Hash, layout: Layout, data: D, outboard: T) -> Self {
        let mut decoder = Self::outboard(params, hash, data, outboard);
        decoder.0.set_layout(layout);
        decoder
    }

    /// The blob's length, once a read or a seek has verified the final chunk.
    pub fn verified_len(&self) -> Option<VerifiedLen> {
        self.0.verified_len()
    }
}

impl<T: Read, D: Read> Read for Decoder<T, D> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        now(|cx| self.0.poll_read(cx, output))
    }
}

impl<T: Read + Seek, D: Read + Seek> Seek for Decoder<T, D> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        self.0.tree.seek = seek();
        self.0.data.iter_mut().for_each(|data| data.seek = seek());
        self.0.pending_seek = Some(target);
        now(|cx| self.0.poll_seek(cx))
    }
}

impl<T, D> fmt::Debug for Decoder<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder").finish_non_exhaustive()
    }
}

/// Runs a poll over blocking streams, which are never pending.
fn now<V>(poll: impl FnOnce(&mut Context<'_>) -> Poll<io::Result<V>>) -> io::Result<V> {
    match poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(result) => result,
        Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
    }
}

fn read<R: Read>(
    stream: &mut R,
    _: &mut Context<'_>,
    buffer: &mut [u8],
) -> Poll<io::Result<usize>> {
    Poll::Ready(stream.read(buffer))
}

fn seek<R: Seek>() -> Option<SeekFns<R>> {
    Some((
        |stream, offset| stream.seek(SeekFrom::Start(offset)).map(drop),
        |_, _| Poll::Ready(Ok(())),
    ))
}
