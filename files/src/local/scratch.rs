//! One nameless temporary file that holds many short-lived things end to end.

use super::Place;
use super::in_place::changed;
use baostream_encoding::ClaimedLen;
use baostream_encoding::{Format, GroupSize, Layout, Params, ReadAt, Root, WriteAt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs::File, io};

/// The file is made on first use, and goes with the last [`Place`] in it. Several threads can
/// write to it at once.
#[derive(Debug)]
pub struct Scratch {
    folder: PathBuf,
    /// The file, and how much of it has been given out.
    file: Mutex<Option<(Arc<File>, u64)>>,
}

/// A part of the scratch file, as a file of its own that cannot grow.
struct Part {
    file: File,
    start: u64,
    len: u64,
}

impl Scratch {
    /// One whose file will be in `folder`.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: Mutex::default() }
    }

    /// That folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Holds `bytes`.
    pub fn hold(&self, bytes: &[u8]) -> io::Result<Place> {
        let (mut part, place) = self.reserve(bytes.len() as u64)?;
        part.write_all_at(0, bytes).map(|()| place)
    }

    /// Hashes `input`, and holds its outboard.
    pub fn encode(&self, input: impl ReadAt) -> io::Result<(Root, Place)> {
        let size = Layout::new(ClaimedLen::new(input.size()?), GroupSize::DEFAULT).size();
        // The outboard of a single group is only its length.
        if size == Layout::HEADER_LEN as u64 {
            let mut outboard = Vec::new();
            let root = Params::default().encode_file(Format::Outboard, input, &mut outboard)?;
            return Ok((root, Place::Memory(outboard.into())));
        }
        let (mut part, place) = self.reserve(size)?;
        Ok((Params::default().encode_file(Format::Outboard, input, &mut part)?, place))
    }

    fn reserve(&self, len: u64) -> io::Result<(Part, Place)> {
        let mut state = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let (file, end) = match &mut *state {
            Some(open) => open,
            None => state.insert((Arc::new(tempfile::tempfile_in(&self.folder)?), 0)),
        };
        let start = *end;
        *end += len;
        Ok((Part { file: file.try_clone()?, start, len }, Place::File(file.clone(), start)))
    }
}

impl ReadAt for Part {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len)
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(self.start + offset, buffer)
    }
}

impl WriteAt for Part {
    fn write_all_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(self.start + offset, bytes)
    }

    /// The encoder asks for another size only if its input has changed since it was measured.
    fn set_size(&mut self, size: u64) -> io::Result<()> {
        if size == self.len { Ok(()) } else { Err(changed()) }
    }
}
