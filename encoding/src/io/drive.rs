//! Moves bytes from one or two streams through the verifier, and seeks in them.
//!
//! It is written once, in polling style, for the blocking and the async decoder.
//! All its state lives in the struct, which is what makes cancelling safe.

use crate::batch::Input;
use crate::walk::Unit;
use crate::{Hash, Layout, PARENT_LEN, Params, Ranges, VerifiedLen, Verifier};
use std::io::{self, ErrorKind, SeekFrom};
use std::task::{Context, Poll, ready};

/// Reads start small, since a seek may want little, and double up to the limit.
const FIRST_READ: usize = 16 * 1024;
const MAX_READ: usize = 256 * 1024;

/// A stream's functions. `seek` is known only once the caller has used it, as
/// reading alone must not require `Seek`.
pub(super) struct Stream<R> {
    inner: R,
    read: ReadFn<R>,
    pub seek: Option<SeekFns<R>>,
    /// Bytes read and not yet used are `buffer[used..filled]`.
    buffer: Vec<u8>,
    used: usize,
    filled: usize,
    /// The offset of `buffer[filled]`, if it is known.
    position: Option<u64>,
    /// Where a seek that is under way leads.
    seeking: Option<u64>,
    read_len: usize,
}

pub(super) type ReadFn<R> = fn(&mut R, &mut Context<'_>, &mut [u8]) -> Poll<io::Result<usize>>;
/// One function that starts a seek, and one that waits until the stream is idle.
pub(super) type SeekFns<R> =
    (fn(&mut R, u64) -> io::Result<()>, fn(&mut R, &mut Context<'_>) -> Poll<io::Result<()>>);

impl<R> Stream<R> {
    pub fn new(inner: R, read: ReadFn<R>) -> Self {
        Self {
            inner,
            read,
            seek: None,
            buffer: Vec::new(),
            used: 0,
            filled: 0,
            position: Some(0),
            seeking: None,
            read_len: FIRST_READ,
        }
    }

    fn unused(&self) -> &[u8] {
        &self.buffer[self.used..self.filled]
    }

    fn forget(&mut self) {
        (self.used, self.filled, self.read_len) = (0, 0, FIRST_READ);
    }

    /// Refills the buffer from `offset` (`None`: from where it is), with at most
    /// `limit` bytes. Returns false at the end of the stream.
    fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        offset: Option<u64>,
        limit: usize,
    ) -> Poll<io::Result<bool>> {
        if let Some((offset, (start_seek, wait))) = offset.zip(self.seek) {
            // Only a false length leads this far, and the system would refuse.
            if offset > i64::MAX as u64 - MAX_READ as u64 {
                return Poll::Ready(Ok(false));
            }
            while self.position != Some(offset) {
                // A cancelled read or seek may still be under way.
                let idle = ready!(wait(&mut self.inner, cx));
                let reached = self.seeking.take();
                self.position = idle.is_ok().then_some(reached).flatten();
                idle?;
                if self.position != Some(offset) {
                    self.position = None;
                    start_seek(&mut self.inner, offset)?;
                    self.seeking = Some(offset);
                }
            }
        }
        let len = self.read_len.min(limit);
        self.buffer.resize(self.buffer.len().max(len), 0);
        let count = ready!((self.read)(&mut self.inner, cx, &mut self.buffer[..len]))?;
        (self.used, self.filled) = (0, count);
        self.position = self.position.map(|position| position + count as u64);
        if count == self.read_len {
            self.read_len = MAX_READ.min(count * 2);
        }
        Poll::Ready(Ok(count > 0))
    }
}

/// The state of a decoder.
pub(super) struct Drive<T, D> {
    params: Params,
    hash: Hash,
    pub tree: Stream<T>,
    /// `None` if the data is in `tree`.
    pub data: Option<Stream<D>>,
    verifier: Verifier,
    layout: Option<Layout>,
    verified_len: Option<VerifiedLen>,
    is_slice: bool,
    /// Verified bytes that the caller has not yet taken are `ready[taken..]`.
    ready: Vec<u8>,
    taken: usize,
    position: u64,
    /// The start of the group that the verifier began at.
    origin: u64,
    pub pending_seek: Option<SeekFrom>,
}

impl<T, D> Drive<T, D> {
    /// Decodes the slice of `ranges`, or if there are none a whole encoding.
    pub fn new(
        params: Params,
        hash: Hash,
        ranges: Option<&Ranges>,
        tree: Stream<T>,
        data: Option<Stream<D>>,
    ) -> Self {
        Self {
            params,
            hash,
            tree,
            data,
            verifier: Verifier::new(params, hash, ranges.unwrap_or(&Ranges::all())),
            layout: None,
            verified_len: None,
            is_slice: ranges.is_some(),
            ready: Vec::new(),
            taken: 0,
            position: 0,
            origin: 0,
            pending_seek: None,
        }
    }

    /// Takes the group size from `layout`, and the length if the outboard has none.
    pub fn set_layout(&mut self, layout: Layout) {
        self.params.group = layout.group;
        self.layout = (layout.header == 0).then_some(layout);
        self.restart(0);
    }

    pub fn verified_len(&self) -> Option<VerifiedLen> {
        self.verified_len
    }

    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        output: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_seek(cx))?;
        let mut count = 0;
        while count == 0 && !output.is_empty() {
            if self.taken < self.ready.len() {
                count = io::Read::read(&mut &self.ready[self.taken..], output)?;
                self.taken += count;
            } else if self.verifier.is_done() {
                break;
            } else {
                count = ready!(self.poll_step(cx, output))?;
            }
        }
        self.position += count as u64;
        Poll::Ready(Ok(count))
    }

    /// Carries out `pending_seek`, if there is one, and returns the position.
    pub fn poll_seek(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<u64>> {
        if let Some(seek) = self.pending_seek {
            let result = ready!(self.poll_target(cx, seek));
            self.pending_seek = None;
            self.move_to(*result.as_ref().unwrap_or(&self.position));
            result?;
        }
        Poll::Ready(Ok(self.position))
    }

    /// Resolves a seek, after verifying the length if it depends on that.
    fn poll_target(&mut self, cx: &mut Context<'_>, seek: SeekFrom) -> Poll<io::Result<u64>> {
        let invalid = |why| io::Error::new(ErrorKind::InvalidInput, why);
        if self.is_slice {
            return Poll::Ready(Err(io::Error::new(ErrorKind::Unsupported, "a slice cannot seek")));
        }
        let (base, delta) = match seek {
            SeekFrom::Start(offset) => (offset, 0),
            SeekFrom::Current(delta) => (self.position, delta),
            SeekFrom::End(delta) => (ready!(self.poll_len(cx))?, delta),
        };
        let target = (base.checked_add_signed(delta))
            .ok_or_else(|| invalid("seek to before the start, or past 2^64"))?;
        while self.layout.is_none() {
            let step = ready!(self.poll_step(cx, &mut []));
            // Only the length is needed. A fault after it may not be on the way.
            if self.layout.is_none() {
                step?;
            }
        }
        if self.layout.is_some_and(|layout| target >= layout.len) {
            ready!(self.poll_len(cx))?;
        }
        Poll::Ready(Ok(target))
    }

    fn poll_len(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<u64>> {
        loop {
            if let Some(len) = self.verified_len {
                return Poll::Ready(Ok(len.get()));
            }
            if self.origin != u64::MAX {
                self.restart(u64::MAX);
            }
            ready!(self.poll_step(cx, &mut []))?;
        }
    }

    fn move_to(&mut self, target: u64) {
        let buffered = (self.ready.len() - self.taken) as u64;
        match target.checked_sub(self.position) {
            _ if self.is_slice => {}
            Some(ahead) if ahead <= buffered && self.origin != u64::MAX => {
                self.taken += ahead as usize
            }
            _ => self.restart(target),
        }
        self.position = target;
    }

    /// Starts a verifier for everything from `offset` on.
    fn restart(&mut self, offset: u64) {
        let ranges = Ranges::span(offset, u64::MAX);
        self.verifier = Verifier::with_unit(self.params, self.hash, &ranges, Unit::Group);
        if let Some(layout) = self.layout {
            self.verifier.claim(layout.claimed_len());
        }
        self.origin = offset;
        self.ready.clear();
        self.taken = 0;
        self.tree.forget();
        self.data.iter_mut().for_each(Stream::forget);
    }

    /// Verifies what is buffered, or if nothing comes of that reads more. Returns
    /// how many bytes went to `output`; the rest go to `ready`.
    fn poll_step(&mut self, cx: &mut Context<'_>, output: &mut [u8]) -> Poll<io::Result<usize>> {
        let before = (self.verifier.claimed_len(), self.verifier.upcoming());
        let count = self.verify_buffered(output)?;
        let node = self.verifier.upcoming();
        if before != (self.verifier.claimed_len(), node) || self.verifier.is_done() {
            return Poll::Ready(Ok(count));
        }
        let carried = self.verifier.carried();
        let filled = match (self.layout.zip(node), &mut self.data) {
            (None, _) => {
                let limit = if self.origin > 0 { Layout::HEADER_LEN - carried } else { MAX_READ };
                self.tree.poll_fill(cx, Some(carried as u64), limit)
            }
            (Some(_), _) if self.is_slice => self.tree.poll_fill(cx, None, MAX_READ),
            (Some((_, node)), Some(data)) if !node.is_parent => {
                data.poll_fill(cx, Some(node.start + carried as u64), MAX_READ)
            }
            (Some((layout, node)), data) => {
                let offset = match data {
                    Some(_) => layout.offset(&node),
                    None => layout.combined_offset(&node),
                };
                // Ancestors that start before the first group are scattered. From
                // there on, the nodes follow one another.
                let scattered = node.start < layout.cover(self.origin..u64::MAX).start;
                let limit = if scattered { PARENT_LEN - carried } else { MAX_READ };
                self.tree.poll_fill(cx, Some(offset.saturating_add(carried as u64)), limit)
            }
        };
        if !ready!(filled)? {
            self.verifier.finish()?;
        }
        Poll::Ready(Ok(0))
    }

    fn verify_buffered(&mut self, mut output: &mut [u8]) -> io::Result<usize> {
        self.ready.drain(..self.taken);
        self.taken = 0;
        let room = output.len();
        let queued = self.ready.len();
        let mut input =
            Input { tree: self.tree.unused(), data: self.data.as_ref().map(Stream::unused) };
        let result = self.verifier.feed_input(&mut input, |_, bytes| {
            let direct = io::Write::write(&mut output, bytes).unwrap_or(0);
            self.ready.extend_from_slice(&bytes[direct..]);
        });
        let unused = (input.tree.len(), input.data.map_or(0, <[u8]>::len));
        self.tree.used = self.tree.filled - unused.0;
        if let Some(data) = &mut self.data {
            data.used = data.filled - unused.1;
        }
        let claim = self.verifier.claimed_len();
        self.layout = self.layout.or(claim.map(|len| Layout::new(len, self.params.group)));
        self.verified_len = self.verified_len.or(self.verifier.verified_len());
        let count = room - output.len();
        // The bytes before a fault come first; the verifier repeats it next time.
        if count == 0 && self.ready.len() == queued {
            result?;
        }
        Ok(count)
    }
}
