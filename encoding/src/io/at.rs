//! Reading and writing at offsets, in files and in memory.

#[cfg(windows)]
use super::windows as system;
use crate::encode::{Blocks, write_into};
use std::fs::File;
use std::io::{self, ErrorKind, IoSliceMut};
use std::ops::Range;
#[cfg(unix)]
use std::os::unix::fs as system;

/// Bytes that several threads can read at any offset.
pub trait ReadAt: Sync {
    /// How many bytes there are.
    fn size(&self) -> io::Result<u64>;

    /// Fills `buffer` from `offset`, or fails with [`ErrorKind::UnexpectedEof`].
    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// As [`ReadAt::read_exact_at`], filling one buffer after another.
    fn read_scattered_at(&self, mut offset: u64, buffers: &mut [IoSliceMut<'_>]) -> io::Result<()> {
        for buffer in buffers {
            self.read_exact_at(offset, buffer)?;
            offset += buffer.len() as u64;
        }
        Ok(())
    }
}

/// Bytes that can also be written at any offset.
pub trait WriteAt: ReadAt {
    /// Writes `bytes` at `offset`, which may lie past the end.
    fn write_all_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    /// Cuts or extends to `size` bytes.
    fn set_size(&mut self, size: u64) -> io::Result<()>;
}

/// Files are read, never mapped: a mapped file that shrinks kills the process.
impl ReadAt for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        // The system refuses such offsets, which a false length can lead to.
        if offset.saturating_add(buffer.len() as u64) > i64::MAX as u64 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        system::FileExt::read_exact_at(self, buffer, offset)
    }
}

impl WriteAt for File {
    fn write_all_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        system::FileExt::write_all_at(self, bytes, offset)
    }

    fn set_size(&mut self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }
}

impl ReadAt for [u8] {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let bytes = || self.get(usize::try_from(offset).ok()?..)?.get(..buffer.len());
        let bytes = bytes().ok_or(ErrorKind::UnexpectedEof)?;
        buffer.copy_from_slice(bytes);
        Ok(())
    }
}

impl ReadAt for Vec<u8> {
    fn size(&self) -> io::Result<u64> {
        self[..].size()
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self[..].read_exact_at(offset, buffer)
    }
}

impl WriteAt for Vec<u8> {
    fn write_all_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        write_into(self, usize::try_from(offset).map_err(io::Error::other)?, bytes);
        Ok(())
    }

    fn set_size(&mut self, size: u64) -> io::Result<()> {
        self.resize(usize::try_from(size).map_err(io::Error::other)?, 0);
        Ok(())
    }
}

impl<T: ReadAt + ?Sized> ReadAt for &T {
    fn size(&self) -> io::Result<u64> {
        T::size(self)
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        T::read_exact_at(self, offset, buffer)
    }

    fn read_scattered_at(&self, offset: u64, buffers: &mut [IoSliceMut<'_>]) -> io::Result<()> {
        T::read_scattered_at(self, offset, buffers)
    }
}

impl<T: ReadAt> Blocks<io::Error> for T {
    fn block<'a>(&'a self, range: Range<u64>, scratch: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        // The system's copy and the hash's loads are both quicker on whole cache lines.
        const LINE: usize = 64;
        let len = (range.end - range.start) as usize;
        scratch.resize(len + LINE, 0);
        let skipped = scratch.as_ptr().addr().wrapping_neg() % LINE;
        let scratch = &mut scratch[skipped..][..len];
        match self.read_exact_at(range.start, scratch) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Err(io::Error::new(error.kind(), "the input shrank while it was being read"))
            }
            result => result.map(|()| &scratch[..]),
        }
    }
}
