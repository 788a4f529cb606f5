//! A file at a destination, in which a source collects a blob.

use crate::{Blob, Error, Event, Listener, unblock};
use baostream_encoding::{ReadAt, WriteAt};
use futures_util::TryStreamExt;
use std::{fs::File, io, path::PathBuf};

/// The size of a hole's blocks on most file systems.
const BLOCK: usize = 4096;

/// A file that is to hold a blob, with the local files that may have some of it. Dropping it
/// leaves the destination without the blob.
pub struct Partial {
    /// The file, which may have bytes from an earlier run.
    pub file: File,
    /// The path that it stands for.
    pub path: PathBuf,
    /// The file that it will replace.
    pub old: Option<File>,
    /// Another version that the user has named.
    pub base: Option<PathBuf>,
    /// What another program's download has left, which is only to be read.
    pub leftover: Option<PathBuf>,
    /// Whether an older version has holes, so that zeros are not to take up room.
    pub keeps_holes: bool,
    /// What the destination does when it is [accepted](Partial::accept).
    pub on_accept: Box<dyn FnOnce(Filled) -> Result<(), Error> + Send + Sync>,
}

/// How a file came to hold its blob.
#[derive(Debug, Clone, Copy)]
pub struct Filled {
    /// The blob's length.
    pub size: u64,
    /// How many of those bytes were on this machine already.
    pub reused: u64,
}

impl Partial {
    /// Writes `bytes` at `offset`. This blocks.
    pub fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let written = if self.keeps_holes {
            write_keeping_holes(&mut self.file, offset, bytes)
        } else {
            self.file.write_all_at(offset, bytes)
        };
        written.map_err(Error::at(&self.path))
    }

    /// Writes all of `blob`, and has the file accepted.
    pub async fn fill_from(mut self, blob: Blob, listener: &Listener) -> Result<(), Error> {
        let mut content = blob.bytes(0..u64::MAX);
        let mut size = 0;
        while let Some(bytes) = content.try_next().await? {
            let count = bytes.len() as u64;
            self = unblock(move || self.write_at(size, &bytes).map(|()| self)).await?;
            listener.tell(Event::Transferred(count));
            size += count;
        }
        unblock(move || {
            self.file.set_len(size).map_err(Error::at(&self.path))?;
            self.accept(Filled { size, reused: 0 })
        })
        .await
    }

    /// Hands the file to the destination. It must hold just the blob's verified bytes. This blocks.
    pub fn accept(self, filled: Filled) -> Result<(), Error> {
        // Some file systems rename no file that is open.
        drop((self.file, self.old));
        (self.on_accept)(filled)
    }
}

/// Writes `bytes` at `offset`, but for blocks of zeros where the file has zeros or has ended. The
/// caller sets the file's length when it is whole.
pub fn write_keeping_holes(file: &mut File, mut offset: u64, mut bytes: &[u8]) -> io::Result<()> {
    let is_zero = |block: &[u8]| block == &[0; BLOCK][..block.len()];
    while !bytes.is_empty() {
        let first_len = bytes.len().min(BLOCK - (offset % BLOCK as u64) as usize);
        let is_hole = is_zero(&bytes[..first_len]);
        let alike = bytes[first_len..].chunks(BLOCK).take_while(|block| is_zero(block) == is_hole);
        let (run, rest) = bytes.split_at(first_len + alike.map(<[u8]>::len).sum::<usize>());
        let mut is_there = false;
        if is_hole {
            let present_len = file.size()?.saturating_sub(offset).min(run.len() as u64);
            let mut present = vec![0; present_len as usize];
            file.read_exact_at(offset, &mut present)?;
            is_there = present.chunks(BLOCK).all(is_zero);
        }
        if !is_there {
            file.write_all_at(offset, run)?;
        }
        offset += run.len() as u64;
        bytes = rest;
    }
    Ok(())
}
