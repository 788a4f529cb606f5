//! An open blob, and the ways to read it that are the same for every source.

use crate::{BlobReader, Error};
use async_trait::async_trait;
use baostream_encoding::{
    Encoding, GroupSize, Hash, Layout, Params, Piece, Ranges, Slicer, VerifiedLen, VerifyError,
};
use baostream_protocol::{Directory, DirectoryError};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use std::{fmt, ops::Range, sync::Arc};

/// What a source implements for each blob that it opens.
#[async_trait]
pub trait Pieces: Send + Sync + 'static {
    /// Adjacent pieces, in order, from one that holds `range.start` to one that
    /// reaches `range.end`. The range lies in the blob, and is empty only if that
    /// is. Dropping the stream cancels the work. The pieces need not be verified.
    fn pieces(self: Arc<Self>, range: Range<u64>) -> BoxStream<'static, Result<Piece, Error>>;

    /// The next bytes of the slice that `slicer` writes, if the source can read them straight into
    /// their places. With `None` they are cut from its pieces. Only bytes advance `slicer`.
    async fn next_of_slice(self: Arc<Self>, _slicer: &mut Slicer) -> Result<Option<Bytes>, Error> {
        Ok(None)
    }

    /// These bytes of the 16 KiB outboard; the range lies within it, and is at most
    /// 1 MiB long. `None` means that the source does not have the whole outboard.
    async fn outboard(self: Arc<Self>, range: Range<u64>) -> Result<Option<Bytes>, Error>;
}

/// An open blob. Clones share it.
///
/// Ranges that reach past the end are cut to it.
#[derive(Clone)]
pub struct Blob {
    hash: Hash,
    len: VerifiedLen,
    name: Option<Arc<str>>,
    pub(crate) pieces: Arc<dyn Pieces>,
}

impl Blob {
    /// A blob that reads from `pieces`.
    pub fn new(hash: Hash, len: VerifiedLen, pieces: Arc<dyn Pieces>) -> Self {
        Self { hash, len, name: None, pieces }
    }

    /// A blob of bytes in memory, which this hashes.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Self {
        let data = bytes.into();
        let (outboard, root) = Params::default().outboard(&data);
        let layout = Layout::new(root.verified_len(), GroupSize::DEFAULT);
        let pieces = InMemory { layout, data, outboard: outboard.into() };
        Self::new(root.hash(), root.verified_len(), Arc::new(pieces))
    }

    /// Gives it a name, from which a server takes its media type.
    pub fn with_name(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Its hash.
    pub fn hash(&self) -> Hash {
        self.hash
    }

    /// Its length.
    pub fn verified_len(&self) -> VerifiedLen {
        self.len
    }

    /// Its name, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The verified bytes of `range`, in memory.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes, Error> {
        gather(self.bytes(range)).await
    }

    /// The verified bytes of `range`, as they are read. The groups before a fault
    /// still come, and then the error ends the stream.
    pub fn bytes(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes, Error>> {
        verified(self.hash, self.pieces.clone(), range.start..range.end.min(self.len.get()))
    }

    /// A verified `AsyncRead` and `AsyncSeek`.
    pub fn reader(&self) -> BlobReader {
        BlobReader::new(self.clone())
    }

    /// The slice of `ranges`, for its receiver to verify. [`Slicer::size`] gives
    /// its size.
    pub fn slice(
        &self,
        ranges: &Ranges,
        group: GroupSize,
    ) -> BoxStream<'static, Result<Bytes, Error>> {
        let slicer = Slicer::new(self.len, ranges, group);
        let slicing = Slicing { blob: self.clone(), slicer, run: None };
        let next = |mut slicing: Slicing| async move {
            let bytes = slicing.next().await?;
            Ok(bytes.map(|bytes| (bytes, slicing)))
        };
        stream::try_unfold(slicing, next).boxed()
    }

    /// The pieces that hold `range`, not yet verified. A range at or past the end
    /// gives the final piece.
    pub fn pieces(&self, range: Range<u64>) -> BoxStream<'static, Result<Piece, Error>> {
        let len = self.len.get();
        let start = range.start.min(len.saturating_sub(1));
        self.pieces.clone().pieces(start..range.end.max(start + 1).min(len))
    }

    /// These bytes of its 16 KiB outboard, for their receiver to verify. It is
    /// [`Error::NotFound`] if the source does not have the whole outboard.
    pub fn outboard(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes, Error>> {
        const STEP: u64 = 256 * 1024;
        let size = Layout::new(self.len, GroupSize::DEFAULT).size();
        let hash = self.hash;
        let pieces = self.pieces.clone();
        let end = range.end.min(size);
        stream::iter((range.start..end).step_by(STEP as usize))
            .then(move |start| pieces.clone().outboard(start..end.min(start + STEP)))
            .map(move |bytes| bytes?.ok_or(Error::NotFound(hash)))
            .boxed()
    }

    /// Reads all of it, and fails unless its bytes and its outboard are right. `progress` gets each
    /// count of bytes.
    pub async fn check(&self, progress: impl Fn(u64)) -> Result<(), Error> {
        // No read needs the length in the outboard's header, but a host's clients do.
        let header = gather(self.outboard(0..Layout::HEADER_LEN as u64)).await?;
        if header[..] != self.len.get().to_le_bytes() {
            return Err(Error::lost(self.hash));
        }
        let mut bytes = self.bytes(0..u64::MAX);
        while let Some(bytes) = bytes.try_next().await? {
            progress(bytes.len() as u64);
        }
        Ok(())
    }

    /// Whether it starts as a directory does.
    pub async fn is_directory(&self) -> Result<bool, Error> {
        Ok(Directory::is_header(&self.read(0..Directory::HEADER.len() as u64).await?))
    }

    /// Reads it as a directory. Any other blob is refused after its first group.
    pub async fn directory(&self) -> Result<Directory, Error> {
        if !self.is_directory().await? {
            return Err(DirectoryError::NotADirectory.into());
        }
        Directory::check_len(self.len.get())?;
        let bytes = self.read(0..u64::MAX).await?;
        Ok(crate::unblock(move || Directory::parse(&bytes)).await?)
    }
}

/// How far a slice has been read.
struct Slicing {
    blob: Blob,
    slicer: Slicer,
    /// The end of the run of the blob that it is cutting, and that run's pieces.
    run: Option<(u64, BoxStream<'static, Result<Piece, Error>>)>,
}

impl Slicing {
    async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        let Some(wanted) = self.slicer.wanted() else { return Ok(None) };
        let mut pieces = match self.run.take() {
            Some((end, pieces)) if end == wanted.end => pieces,
            _ => match self.blob.pieces.clone().next_of_slice(&mut self.slicer).await? {
                Some(bytes) => return Ok(Some(bytes)),
                None => self.blob.pieces(wanted.clone()),
            },
        };
        let hash = self.blob.hash;
        let damaged = |source| Error::Damaged { hash, source };
        let piece = pieces.try_next().await?;
        let piece = piece.ok_or(damaged(VerifyError::Truncated { offset: wanted.start }))?;
        self.run = Some((wanted.end, pieces));
        let mut bytes = Vec::new();
        self.slicer.cut_into(&piece, &mut bytes).map_err(damaged)?;
        Ok(Some(bytes.into()))
    }
}

struct InMemory {
    layout: Layout,
    data: Bytes,
    outboard: Bytes,
}

#[async_trait]
impl Pieces for InMemory {
    fn pieces(self: Arc<Self>, range: Range<u64>) -> BoxStream<'static, Result<Piece, Error>> {
        let mut rest = Some(range);
        let next = move || {
            let range = rest.take()?;
            let encoding = Encoding::with_layout(
                Params::default(),
                self.layout,
                &self.data[..],
                &self.outboard[..],
            );
            let piece = encoding.piece(range.clone()).map_err(Error::Input);
            if let Ok(piece) = &piece
                && piece.range().end < range.end
            {
                rest = Some(piece.range().end..range.end);
            }
            Some(piece)
        };
        stream::iter(std::iter::from_fn(next)).boxed()
    }

    async fn outboard(self: Arc<Self>, range: Range<u64>) -> Result<Option<Bytes>, Error> {
        Ok(Some(self.outboard.slice(range.start as usize..range.end as usize)))
    }
}

/// The bytes of `range`, all of which `pieces` has, as they verify.
pub fn verified(
    hash: Hash,
    pieces: Arc<dyn Pieces>,
    range: Range<u64>,
) -> BoxStream<'static, Result<Bytes, Error>> {
    if range.is_empty() {
        return stream::empty().boxed();
    }
    let state = (pieces.pieces(range.clone()), range, None);
    let next = move |(mut pieces, mut rest, fault): (BoxStream<'static, _>, Range<u64>, _)| async move {
        let damaged = |source| Error::Damaged { hash, source };
        if rest.is_empty() {
            return Ok(None);
        }
        if let Some(fault) = fault {
            return Err(damaged(fault));
        }
        let missing = VerifyError::Truncated { offset: rest.start };
        let piece: Option<Piece> = pieces.try_next().await?;
        let piece = piece.filter(|piece| piece.range().contains(&rest.start));
        let piece = piece.ok_or(damaged(missing))?;
        let (data, result) = piece.verify_prefix(hash);
        let start = piece.range().start;
        let end = rest.end.min(start + data.len() as u64);
        if end <= rest.start {
            return Err(damaged(result.err().unwrap_or(missing)));
        }
        let bytes = data.slice((rest.start - start) as usize..(end - start) as usize);
        rest.start = end;
        Ok(Some((bytes, (pieces, rest, result.err()))))
    };
    stream::try_unfold(state, next).boxed()
}

/// All of a stream, in memory.
pub async fn gather(bytes: BoxStream<'static, Result<Bytes, Error>>) -> Result<Bytes, Error> {
    let mut parts: Vec<Bytes> = bytes.try_collect().await?;
    Ok(if parts.len() == 1 { parts.swap_remove(0) } else { parts.concat().into() })
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({}, {} bytes)", self.hash, self.len.get())
    }
}
