//! Reads a blob whose data and outboard are on this machine, without ever making
//! the async runtime wait for a disk.

pub(crate) mod files;
pub mod in_place;
pub(crate) mod index;
pub mod packs;
pub(crate) mod progress;
pub mod scratch;

use async_trait::async_trait;
use baostream_blob::{Error, Pieces, may_block, unblock};
use baostream_encoding::{
    Encoding, Hash, Layout, Params, Piece, ProofCache, ReadAt, Slicer, VerifyError,
};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use std::io::{self, IoSliceMut};
use std::{fs::File, ops::Range, path::PathBuf, sync::Arc};

/// Where some of a blob's bytes are.
#[derive(Debug, Clone)]
pub enum Place {
    /// In memory.
    Memory(Bytes),
    /// In a file, from this offset on.
    File(Arc<File>, u64),
}

impl Place {
    /// These bytes of it, which may wait for the disk.
    pub fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        if let Self::Memory(bytes) = self
            && range.end <= bytes.len() as u64
        {
            return Ok(bytes.slice(range.start as usize..range.end as usize));
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        Reading(self, Wait::Yes).read_exact_at(range.start, &mut bytes)?;
        Ok(bytes.into())
    }
}

/// A blob's data and its outboard.
#[derive(Debug)]
pub struct LocalBlob {
    /// Its hash.
    pub hash: Hash,
    /// The layout of its outboard.
    pub layout: Layout,
    /// Its bytes.
    pub data: Place,
    /// Its outboard.
    pub outboard: Place,
    /// For messages.
    pub path: PathBuf,
    /// For a whole blob that stays open for many reads.
    pub cache: Option<ProofCache>,
}

impl LocalBlob {
    /// Tries `read` on what the page cache has, which saves a hop to another
    /// thread, and repeats it on a blocking thread if that is not enough.
    async fn read<T: Send + 'static>(
        self: Arc<Self>,
        read: impl Fn(&Self, Wait) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        tokio::task::coop::consume_budget().await;
        if !may_block()
            && let Ok(value) = read(&self, Wait::No)
        {
            return Ok(value);
        }
        unblock(move || read(&self, Wait::Yes).map_err(|error| self.blame(error))).await
    }

    /// Reads a piece that starts at `range`, unverified.
    pub fn piece(&self, range: Range<u64>, wait: Wait) -> io::Result<Piece> {
        self.encoding(wait).piece(range)
    }

    fn encoding(&self, wait: Wait) -> Encoding<Reading<'_>> {
        let data = Reading(&self.data, wait);
        let outboard = Reading(&self.outboard, wait);
        Encoding::with_layout(Params::default(), self.layout, data, outboard).with_cache(self.cache)
    }

    /// A file that ends early is damage; any other error is the system's.
    pub fn blame(&self, error: io::Error) -> Error {
        match VerifyError::from_io(&error) {
            Some(source) => Error::Damaged { hash: self.hash, source },
            None if error.kind() == io::ErrorKind::UnexpectedEof => Error::lost(self.hash),
            None => Error::at(&self.path)(error),
        }
    }
}

#[async_trait]
impl Pieces for LocalBlob {
    fn pieces(self: Arc<Self>, range: Range<u64>) -> BoxStream<'static, Result<Piece, Error>> {
        let next = move |rest: Option<Range<u64>>| {
            let blob = self.clone();
            async move {
                let Some(rest) = rest else { return Ok(None) };
                let end = rest.end;
                let piece = blob.read(move |blob, wait| blob.piece(rest.clone(), wait)).await?;
                let rest = Some(piece.range().end..end).filter(|rest| !rest.is_empty());
                Ok(Some((piece, rest)))
            }
        };
        stream::try_unfold(Some(range), next).boxed()
    }

    async fn next_of_slice(self: Arc<Self>, slicer: &mut Slicer) -> Result<Option<Bytes>, Error> {
        let start = slicer.clone();
        let read = move |blob: &Self, wait| {
            // A read that finds the page cache lacking is made again, from the same place.
            let mut slicer = start.clone();
            let bytes = blob.encoding(wait).next_of_slice(&mut slicer)?;
            Ok((bytes, slicer))
        };
        let (bytes, advanced) = self.read(read).await?;
        *slicer = advanced;
        Ok(Some(bytes))
    }

    async fn outboard(self: Arc<Self>, range: Range<u64>) -> Result<Option<Bytes>, Error> {
        self.read(move |blob, wait| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            Reading(&blob.outboard, wait).read_exact_at(range.start, &mut bytes)?;
            Ok(Some(bytes.into()))
        })
        .await
    }
}

/// Whether a read may wait for the disk.
#[derive(Debug, Clone, Copy)]
pub enum Wait {
    /// It may.
    Yes,
    /// It fails unless the system has the bytes in memory.
    No,
}

struct Reading<'a>(&'a Place, Wait);

impl ReadAt for Reading<'_> {
    fn size(&self) -> io::Result<u64> {
        match self.0 {
            Place::Memory(bytes) => bytes.size(),
            Place::File(file, start) => Ok(file.size()?.saturating_sub(*start)),
        }
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        match (self.0, self.1) {
            (Place::Memory(bytes), _) => bytes.read_exact_at(offset, buffer),
            (Place::File(file, start), Wait::Yes) => file.read_exact_at(start + offset, buffer),
            (Place::File(file, start), Wait::No) => {
                read_cached(file, start + offset, &mut [IoSliceMut::new(buffer)])
            }
        }
    }

    fn read_scattered_at(&self, mut offset: u64, buffers: &mut [IoSliceMut<'_>]) -> io::Result<()> {
        if let Place::File(file, start) = self.0 {
            match self.1 {
                Wait::No => return read_cached(file, start + offset, buffers),
                Wait::Yes if read_whole(file, start + offset, buffers) => return Ok(()),
                Wait::Yes => {}
            }
        }
        for buffer in buffers {
            self.read_exact_at(offset, buffer)?;
            offset += buffer.len() as u64;
        }
        Ok(())
    }
}

#[cfg(target_os = "linux")]
fn read_cached(file: &File, offset: u64, buffers: &mut [IoSliceMut<'_>]) -> io::Result<()> {
    use rustix::io::{ReadWriteFlags, preadv2};
    let wanted: usize = buffers.iter().map(|buffer| buffer.len()).sum();
    match preadv2(file, buffers, offset, ReadWriteFlags::NOWAIT)? {
        count if count == wanted => Ok(()),
        _ => Err(io::ErrorKind::WouldBlock.into()),
    }
}

/// Other systems cannot ask for cached bytes alone.
#[cfg(not(target_os = "linux"))]
fn read_cached(_: &File, _: u64, _: &mut [IoSliceMut<'_>]) -> io::Result<()> {
    Err(io::ErrorKind::WouldBlock.into())
}

/// Says whether one call has filled all of `buffers`, so that a disk got one request for them.
#[cfg(target_os = "linux")]
fn read_whole(file: &File, offset: u64, buffers: &mut [IoSliceMut<'_>]) -> bool {
    let wanted: usize = buffers.iter().map(|buffer| buffer.len()).sum();
    rustix::io::preadv(file, buffers, offset) == Ok(wanted)
}

#[cfg(not(target_os = "linux"))]
fn read_whole(_: &File, _: u64, _: &mut [IoSliceMut<'_>]) -> bool {
    false
}
