//! Encoding files and streams.

use crate::encode::{Builder, InMemory, Peak};
use crate::walk::{Node, Walk};
use crate::{
    ClaimedLen, Format, GroupSize, HEADER_LEN, Layout, PARENT_LEN, Params, ReadAt, Root, WriteAt,
};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::{fmt, ops::Range, path::Path};
use tempfile::SpooledTempFile;

impl Params {
    /// Encodes all of `input` into `output`, replacing what that held.
    ///
    /// Each byte is read once. If the input changes meanwhile, the root still
    /// matches the bytes that were read; if it shrinks, that is an error.
    pub fn encode_file(
        &self,
        format: Format,
        input: impl ReadAt,
        output: &mut impl WriteAt,
    ) -> io::Result<Root> {
        let layout = Layout::new(ClaimedLen(input.size()?), self.group);
        output.write_all_at(0, &layout.len.to_le_bytes())?;
        let peak = encode_subtree(self, format, &layout, 0..layout.len, &input, output)?;
        output.set_size(format.size(&layout))?;
        Ok(peak.into_root())
    }

    /// Hashes all of `input`, as [`Params::encode_file`] does, and writes nothing.
    pub fn hash_file(&self, input: impl ReadAt) -> io::Result<Root> {
        let mut builder = Builder::new(self.with_group(GroupSize::DEFAULT), None, 0);
        builder.absorb(input.size()?, &input, &mut |_, _| Ok(()))?;
        builder.finish(&mut |_, _| Ok(())).map(Peak::into_root)
    }
}

/// Encodes the subtree over `range` into its place in `output`.
pub(super) fn encode_subtree(
    params: &Params,
    format: Format,
    layout: &Layout,
    range: Range<u64>,
    input: &impl ReadAt,
    output: &mut impl WriteAt,
) -> io::Result<Peak> {
    let mut run = Run { output, offset: 0, bytes: Vec::new() };
    let mut put = |range: Range<u64>, bytes: &[u8]| run.write(format.offset(layout, &range), bytes);
    let mut builder = Builder::new(*params, Some(format), range.start);
    builder.absorb(range.end, input, &mut put)?;
    let peak = builder.finish(&mut put)?;
    run.flush().map(|()| peak)
}

/// Gathers an outboard's many small writes into few. Blocks arrive in order, and
/// the gaps between them are for parents that come later.
struct Run<'a, W> {
    output: &'a mut W,
    offset: u64,
    bytes: Vec<u8>,
}

impl<W: WriteAt> Run<'_, W> {
    const LIMIT: usize = 128 * 1024;

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let end = self.offset + self.bytes.len() as u64;
        if offset < self.offset {
            return self.output.write_all_at(offset, bytes);
        }
        if offset >= end && (self.bytes.is_empty() || self.bytes.len() + bytes.len() > Self::LIMIT)
        {
            self.flush()?;
            self.offset = offset;
        }
        if bytes.len() > Self::LIMIT {
            self.offset += bytes.len() as u64;
            return self.output.write_all_at(offset, bytes);
        }
        self.bytes.write_all_at(offset - self.offset, bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.write_all_at(self.offset, &self.bytes)?;
        self.bytes.clear();
        Ok(())
    }
}

/// How much input is gathered before it is hashed, and how much of the spool
/// stays in memory.
const BUFFER_LEN: usize = 4 << 20;

/// Encodes input of unknown length, to an output that need not seek.
///
/// A parent precedes the bytes that it is computed from, so nothing can be
/// written until the input ends. Until then the encoding waits in a temporary
/// file, which keeps memory bounded.
///
/// ```
/// use baostream_encoding::{Encoder, Format, Params};
/// use std::io::Write;
///
/// let mut encoder = Encoder::new(Params::bao(), Format::Combined);
/// encoder.write_all(b"hello")?;
/// let mut encoded = Vec::new();
/// let root = encoder.finish(&mut encoded)?;
/// assert_eq!(Params::bao().decode(root.hash(), &encoded)?, b"hello");
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Encoder {
    builder: Builder,
    group: GroupSize,
    format: Format,
    /// Input that is not yet hashed, and its offset.
    buffer: Vec<u8>,
    start: u64,
    /// Encoded blocks, and the parents above them, in post-order.
    spool: SpooledTempFile,
    failed: bool,
}

impl Encoder {
    /// An outboard's encoder can be [saved](Encoder::save) after any multiple of so many bytes.
    pub const STEP: u64 = BUFFER_LEN as u64;

    /// An encoder that spools to the system's temporary folder.
    pub fn new(params: Params, format: Format) -> Self {
        Self::spooling_in(params, format, std::env::temp_dir())
    }

    /// An encoder that spools to `folder`, which needs room for the encoding.
    pub fn spooling_in(params: Params, format: Format, folder: impl AsRef<Path>) -> Self {
        Self {
            builder: Builder::new(params, Some(format), 0),
            group: params.group,
            format,
            buffer: Vec::new(),
            start: 0,
            spool: tempfile::spooled_tempfile_in(BUFFER_LEN, folder),
            failed: false,
        }
    }

    /// The encoder of an outboard that has taken `len` bytes, from all that was [saved](Encoder::save)
    /// of it until then.
    pub fn resume(params: Params, len: u64, saved: &[u8]) -> io::Result<Self> {
        let builder =
            Builder::resume(params, len, saved).filter(|_| len.is_multiple_of(Self::STEP));
        let Some(builder) = builder else {
            return Err(io::Error::new(ErrorKind::InvalidData, "the saved state does not fit"));
        };
        let mut encoder = Self { builder, start: len, ..Self::new(params, Format::Outboard) };
        encoder.spool.write_all(saved)?;
        Ok(encoder)
    }

    /// Its state, which only ever grows at its end, without the `known` bytes of earlier calls. It
    /// must have taken a multiple of [`Encoder::STEP`].
    pub fn save(&mut self, known: u64) -> io::Result<Vec<u8>> {
        if self.format != Format::Outboard || self.buffer.len() != BUFFER_LEN {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it cannot be saved here"));
        }
        self.hash_buffer()?;
        let mut saved = Vec::new();
        self.spool.seek(SeekFrom::Start(known))?;
        self.spool.read_to_end(&mut saved)?;
        self.spool.seek(SeekFrom::End(0))?;
        Ok(saved)
    }

    /// Ends the input, and writes the encoding to `output`.
    pub fn finish(mut self, output: impl Write) -> io::Result<Root> {
        self.hash_buffer()?;
        let block = GroupSize::from_bytes(self.builder.block_len()).unwrap_or(GroupSize::MAX);
        let peak = self.builder.finish(&mut |_, bytes| self.spool.write_all(bytes))?;

        let mut output = BufWriter::with_capacity(64 * 1024, output);
        output.write_all(&self.start.to_le_bytes())?;
        let mut bytes = Vec::new();
        for node in Walk::under(Node::root(self.start), block) {
            let layout = Layout::new(ClaimedLen(node.len), self.group);
            let size = self.format.size(&layout) - HEADER_LEN as u64;
            let data_left = if self.format == Format::Combined { node.start } else { 0 };
            let end = node.parents_left(self.group) + data_left + size;
            // In post-order a parent ends its subtree.
            bytes.resize(if node.is_parent { PARENT_LEN } else { size as usize }, 0);
            self.spool.seek(SeekFrom::Start(end - bytes.len() as u64))?;
            self.spool.read_exact(&mut bytes)?;
            output.write_all(&bytes)?;
        }
        output.flush().map(|()| peak.into_root())
    }

    fn hash_buffer(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.failed, true) {
            return Err(io::Error::other("the encoder failed earlier"));
        }
        let end = self.start + self.buffer.len() as u64;
        let blocks = InMemory(self.start, &self.buffer);
        self.builder.absorb(end, &blocks, &mut |_, bytes| self.spool.write_all(bytes))?;
        self.buffer.clear();
        (self.start, self.failed) = (end, false);
        Ok(())
    }
}

impl Write for Encoder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == BUFFER_LEN {
            self.hash_buffer()?;
        }
        let taken = bytes.len().min(BUFFER_LEN - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for Encoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Encoder").field("format", &self.format).finish_non_exhaustive()
    }
}
