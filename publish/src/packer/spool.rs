//! Holds frames in a temporary file until the index that goes before them is known.

use super::Packed;
use super::content::Version;
use baostream_blob::Error;
use baostream_encoding::{Hash, ReadAt, WriteAt};
use baostream_protocol::pack::{Frame, Index};
use bytes::Bytes;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(super) struct Spool {
    pub hash: Hash,
    pub folder: PathBuf,
    outboard: Bytes,
    state: Mutex<State>,
}

struct State {
    file: File,
    end: u64,
    /// In the pack's order, which is not the file's.
    kept: Vec<Spooled>,
    trace: Vec<Range<u64>>,
}

/// A frame, and where its bytes wait.
pub(super) struct Spooled {
    pub frame: Frame,
    offset: u64,
}

impl Spool {
    pub fn new(version: &Version, folder: &Path) -> Result<Self, Error> {
        let file = tempfile::tempfile_in(folder).map_err(Error::at(folder))?;
        let state = Mutex::new(State { file, end: 0, kept: Vec::new(), trace: Vec::new() });
        let hash = version.hash;
        let outboard = version.outboard.clone();
        Ok(Self { hash, folder: folder.to_owned(), outboard, state })
    }

    /// Takes a frame's bytes, in any order.
    pub fn add(&self, frame: Frame, bytes: &[u8]) -> Result<Spooled, Error> {
        let mut state = self.state();
        let offset = state.end;
        state.file.write_all_at(offset, bytes).map_err(Error::at(&self.folder))?;
        state.end += frame.size;
        Ok(Spooled { frame, offset })
    }

    /// Makes these the pack's next frames.
    pub fn keep(&self, frames: Vec<Spooled>) {
        self.state().kept.extend(frames);
    }

    pub fn set_trace(&self, trace: Vec<Range<u64>>) {
        self.state().trace = trace;
    }

    pub fn write(self, output: impl Write) -> io::Result<Packed> {
        let State { file, end, kept, trace } =
            self.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        let (frames, offsets): (_, Vec<_>) =
            kept.into_iter().map(|it| (it.frame, it.offset)).unzip();
        let index = Index { hash: self.hash, outboard: self.outboard, frames, trace };
        let start = index.to_bytes().map_err(|error| {
            io::Error::other(format!("{error}; give fewer old versions, or pack less at a time"))
        })?;
        let mut output = BufWriter::new(output);
        let mut bytes = Vec::new();
        output.write_all(&start)?;
        for (frame, offset) in index.frames.iter().zip(offsets) {
            bytes.resize(frame.size as usize, 0);
            file.read_exact_at(offset, &mut bytes)?;
            output.write_all(&bytes)?;
        }
        output.flush().map(|()| Packed { hash: self.hash, size: start.len() as u64 + end })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
