//! The file of a trace.

use crate::StagedFile;
use crate::folder::refuse;
use baostream_blob::Error;
use baostream_protocol::{Trace, TraceError};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

/// Reads the trace at `path`.
pub fn read_trace(path: &Path) -> Result<Trace, Error> {
    let bytes = read_start(path, Trace::MAX_LEN + 1).map_err(Error::at(path))?;
    Trace::parse(&bytes).map_err(|why| Error::Options(format!("{path:?}: {why}")))
}

/// The place for a trace that is being recorded. Its calls block.
#[derive(Debug, Clone)]
pub struct TraceFile(PathBuf);

impl TraceFile {
    /// Fails now if `path` cannot be written, or holds anything but a trace.
    pub fn new(path: &Path) -> Result<Self, Error> {
        if path.is_file() {
            let start = read_start(path, 1024).map_err(Error::at(path))?;
            if !start.is_empty() && Trace::parse(&start) == Err(TraceError::NotATrace) {
                return Err(refuse(path, "this is in the way, and is not a trace; move it first"));
            }
        }
        StagedFile::create(path).map_err(Error::at(path))?;
        Ok(Self(path.to_owned()))
    }

    /// Replaces the file, durably, unless nothing at all was read.
    pub fn write(&self, trace: &Trace) -> Result<(), Error> {
        if *trace == Trace::default() && self.0.is_file() {
            return Ok(());
        }
        let write = |mut file: StagedFile| {
            file.file().write_all(&trace.to_bytes())?;
            file.commit()
        };
        StagedFile::create(&self.0).and_then(write).map_err(Error::at(&self.0))
    }
}

fn read_start(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(most).read_to_end(&mut bytes).map(|_| bytes)
}
