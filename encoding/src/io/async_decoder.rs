//! Verified `AsyncRead` and `AsyncSeek`, for tokio.

use super::drive::{Drive, SeekFns, Stream};
use crate::{Hash, Layout, Params, Ranges, VerifiedLen};
use std::fmt;
use std::io::{self, SeekFrom};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncSeek, ReadBuf};

/// [`Decoder`](crate::Decoder) for tokio's streams.
///
/// It is safe to cancel. A dropped read loses nothing, and a dropped seek is
/// finished by the next read or seek.
pub struct AsyncDecoder<T, D = T>(Drive<T, D>);

impl<T: AsyncRead + Unpin> AsyncDecoder<T> {
    /// See [`Decoder::combined`](crate::Decoder::combined).
    pub fn combined(params: Params, hash: Hash, encoded: T) -> Self {
        Self(Drive::new(params, hash, None, Stream::new(encoded, read), None))
    }

    /// See [`Decoder::slice`](crate::Decoder::slice).
    pub fn slice(params: Params, hash: Hash, ranges: &Ranges, slice: T) -> Self {
        Self(Drive::new(params, hash, Some(ranges), Stream::new(slice, read), None))
    }
}

impl<T: AsyncRead + Unpin, D: AsyncRead + Unpin> AsyncDecoder<T, D> {
    /// See [`Decoder::outboard`](crate::Decoder::outboard).
    pub fn outboard(params: Params, hash: Hash, data: D, outboard: T) -> Self {
        let data = Some(Stream::new(data, read));
        Self(Drive::new(params, hash, None, Stream::new(outboard, read), data))
    }

    /// See [`Decoder::with_layout`](crate::Decoder::with_layout).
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

impl<T: Unpin, D: Unpin> AsyncRead for AsyncDecoder<T, D> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let count = ready!(self.get_mut().0.poll_read(cx, output.initialize_unfilled()))?;
        output.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncSeek + Unpin, D: AsyncSeek + Unpin> AsyncSeek for AsyncDecoder<T, D> {
    fn start_seek(self: Pin<&mut Self>, target: SeekFrom) -> io::Result<()> {
        let drive = &mut self.get_mut().0;
        drive.tree.seek = seek();
        drive.data.iter_mut().for_each(|data| data.seek = seek());
        drive.pending_seek = Some(target);
        Ok(())
    }

    fn poll_complete(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<u64>> {
        self.get_mut().0.poll_seek(cx)
    }
}

impl<T, D> fmt::Debug for AsyncDecoder<T, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncDecoder").finish_non_exhaustive()
    }
}

fn read<R: AsyncRead + Unpin>(
    stream: &mut R,
    cx: &mut Context<'_>,
    buffer: &mut [u8],
) -> Poll<io::Result<usize>> {
    let mut buffer = ReadBuf::new(buffer);
    Pin::new(stream).poll_read(cx, &mut buffer).map_ok(|()| buffer.filled().len())
}

fn seek<R: AsyncSeek + Unpin>() -> Option<SeekFns<R>> {
    Some((
        |stream, offset| Pin::new(stream).start_seek(SeekFrom::Start(offset)),
        |stream, cx| Pin::new(stream).poll_complete(cx).map_ok(drop),
    ))
}
