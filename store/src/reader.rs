//! `AsyncRead` and `AsyncSeek` over any blob.

use crate::{Blob, Error};
use bytes::{Buf, Bytes};
use futures_util::stream::{BoxStream, StreamExt};
use std::io::{self, SeekFrom};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncSeek, ReadBuf};

/// Reads a [`Blob`] like a file, and returns only verified bytes.
///
/// It is safe to cancel. A seek drops the reading under way, and after an error
/// the next read tries again from the same position.
pub struct BlobReader {
    blob: Blob,
    position: u64,
    /// The bytes at `position`, and the stream of those that follow.
    ready: Bytes,
    stream: Option<BoxStream<'static, Result<Bytes, Error>>>,
}

impl BlobReader {
    pub(crate) fn new(blob: Blob) -> Self {
        Self { blob, position: 0, ready: Bytes::new(), stream: None }
    }
}

impl AsyncRead for BlobReader {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.ready.is_empty() {
            let stream =
                this.stream.get_or_insert_with(|| this.blob.bytes(this.position..u64::MAX));
            match ready!(stream.poll_next_unpin(cx)) {
                Some(Ok(bytes)) => this.ready = bytes,
                end => {
                    this.stream = None;
                    end.transpose()?;
                }
            }
        }
        let count = this.ready.len().min(output.remaining());
        output.put_slice(&this.ready.split_to(count));
        this.position += count as u64;
        Poll::Ready(Ok(()))
    }
}

impl AsyncSeek for BlobReader {
    fn start_seek(self: Pin<&mut Self>, seek: SeekFrom) -> io::Result<()> {
        let this = self.get_mut();
        let target = match seek {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(delta) => this.position.checked_add_signed(delta),
            SeekFrom::End(delta) => this.blob.verified_len().get().checked_add_signed(delta),
        };
        let why = "seek to before the start, or past 2^64";
        let target = target.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, why))?;
        match target.checked_sub(this.position) {
            Some(ahead) if ahead <= this.ready.len() as u64 => this.ready.advance(ahead as usize),
            _ => (this.ready, this.stream) = (Bytes::new(), None),
        }
        this.position = target;
        Ok(())
    }

    fn poll_complete(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<u64>> {
        Poll::Ready(Ok(self.position))
    }
}
