//! `AsyncRead` and `AsyncSeek` over any blob.

use crate::{Blob, Error};
use baostream_encoding::GroupSize;
use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt};
use std::io::{self, SeekFrom};
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::io::{AsyncRead, AsyncSeek, ReadBuf};

/// With random access, a run of reads that is this long streams the rest of the blob.
const LONG_RUN: u64 = 1 << 20;
/// A seek forward by up to this much does not end such a stream.
const GAP: u64 = 256 << 10;
const GROUP: u64 = GroupSize::DEFAULT.bytes();

/// Reads a [`Blob`] like a file, and returns only verified bytes.
///
/// It is safe to cancel. A seek drops the reading under way, and after an error
/// the next read tries again from the same position.
pub struct BlobReader {
    blob: Blob,
    position: u64,
    /// The latest bytes, their offset, and the stream of those that follow.
    held: Bytes,
    held_at: u64,
    stream: Option<BoxStream<'static, Result<Bytes, Error>>>,
    /// Where the reads began to follow one another.
    run_start: u64,
    is_random_access: bool,
}

impl BlobReader {
    pub(crate) fn new(blob: Blob) -> Self {
        Self {
            blob,
            position: 0,
            held: Bytes::new(),
            held_at: 0,
            stream: None,
            run_start: 0,
            is_random_access: false,
        }
    }

    /// Reads ahead only while reads follow one another. A read after a seek fetches just its
    /// own groups; a run of them fetches as much again as it has read, and from 1 MiB on streams.
    pub fn for_random_access(self) -> Self {
        Self { is_random_access: true, ..self }
    }

    /// The bytes from `offset` on that have come already.
    pub fn held_from(&self, offset: u64) -> &[u8] {
        let skipped = offset.checked_sub(self.held_at).and_then(|it| usize::try_from(it).ok());
        skipped.and_then(|skipped| self.held.get(skipped..)).unwrap_or_default()
    }

    /// Waits until it holds the first byte of `wanted`, if that is in the blob. The caller is
    /// going to read the rest too.
    pub fn poll_fetch(
        &mut self,
        cx: &mut Context<'_>,
        wanted: Range<u64>,
    ) -> Poll<Result<(), Error>> {
        self.move_to(wanted.start);
        let len = self.blob.verified_len().get();
        while wanted.start < len && self.held_from(wanted.start).is_empty() {
            let from = self.held_end();
            let run = self.run();
            let stream = self.stream.get_or_insert_with(|| {
                let is_bounded = self.is_random_access && run < LONG_RUN;
                let end = wanted.end.max(wanted.start + 1).max(from.saturating_add(run));
                let end = end.checked_next_multiple_of(GROUP).filter(|_| is_bounded);
                self.blob.bytes(from..end.unwrap_or(len))
            });
            match ready!(stream.poll_next_unpin(cx)) {
                Some(Ok(bytes)) => (self.held, self.held_at) = (bytes, from),
                end => {
                    self.stream = None;
                    end.transpose()?;
                }
            }
        }
        Poll::Ready(Ok(()))
    }

    fn held_end(&self) -> u64 {
        self.held_at + self.held.len() as u64
    }

    fn run(&self) -> u64 {
        self.held_end() - self.run_start
    }

    /// Starts a new run, unless `offset` continues the present one.
    fn move_to(&mut self, offset: u64) {
        let is_streaming = self.is_random_access && self.stream.is_some() && self.run() >= LONG_RUN;
        let reach = self.held_end().saturating_add(if is_streaming { GAP } else { 0 });
        // The group that a run starts with holds `offset` even before it has come.
        let reach = reach.max(self.run_start.saturating_add(GROUP - 1));
        if !(self.held_at..=reach).contains(&offset) {
            self.run_start = offset / GROUP * GROUP;
            (self.held, self.held_at, self.stream) = (Bytes::new(), self.run_start, None);
        }
    }
}

impl AsyncRead for BlobReader {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let end = this.position.saturating_add(output.remaining() as u64);
        ready!(this.poll_fetch(cx, this.position..end))?;
        let held = this.held_from(this.position);
        let count = held.len().min(output.remaining());
        output.put_slice(&held[..count]);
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
        this.move_to(target);
        this.position = target;
        Ok(())
    }

    fn poll_complete(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<u64>> {
        Poll::Ready(Ok(self.position))
    }
}
