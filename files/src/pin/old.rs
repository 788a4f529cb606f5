//! The pin that a new one is to replace.

use super::{PinnedFile, Stored};
use crate::folder::refuse;
use baostream_blob::Error;
use baostream_encoding::ReadAt;
use baostream_protocol::pin::{Note, PinHead};
use baostream_protocol::{Pin, PinError};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;

#[derive(Debug)]
pub(super) struct OldPin {
    pub pin: Pin,
    pub file: File,
}

impl OldPin {
    /// `None` if nothing is there. A damaged pin is an error, as it may be the only record of what
    /// the data should be.
    pub fn open(path: &Path) -> Result<Option<Self>, Error> {
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(Error::at(path))?,
        };
        let unusable = |why: PinError| {
            refuse(path, &format!("this {why}; to make a new pin, remove it or name another"))
        };
        let size = file.size().map_err(Error::at(path))?;
        if size == 0 {
            return Ok(None);
        }
        let start = read(&file, 0..size.min(PinHead::MAX_LEN)).map_err(Error::at(path))?;
        let head = PinHead::parse(&start).map_err(unusable)?;
        head.check_size(size).map_err(unusable)?;
        let listing = read(&file, head.listing()).map_err(Error::at(path))?;
        let pin = Pin::new(head, listing.into()).map_err(unusable)?;
        Ok(Some(Self { pin, file }))
    }

    /// Its files by their paths.
    pub fn files(&self) -> io::Result<HashMap<String, PinnedFile>> {
        let record = read(&self.file, self.pin.head().record())?;
        let members = match self.pin.directory() {
            Some(it) => it.members().iter().map(|it| (it.path.clone(), it.hash)).collect(),
            None => vec![(String::new(), self.pin.hash())],
        };
        let mut files = HashMap::new();
        for ((path, hash), line) in members.into_iter().zip(record.split(|byte| *byte == b'\n')) {
            let Some(pinned) = self.pin.outboard(hash) else { continue };
            let outboard = Stored::InOldPin(pinned.range.start);
            let note = Note::parse(line);
            files.insert(path, PinnedFile { hash, layout: pinned.layout, note, outboard });
        }
        Ok(files)
    }
}

fn read(file: &File, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(range.start, &mut bytes)?;
    Ok(bytes)
}
