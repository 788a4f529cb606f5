//! Makes a file's outboard and checksum from its bytes in order, and notes its progress on the way.

use crate::{Checksum, Error, Hash};
use baostream_encoding::{Encoder, Format, Layout, Params, ReadAt};
use baostream_files::PinWriter;
use baostream_files::pin::Progress;
use baostream_protocol::Digests;
use baostream_protocol::pin::Note;
use bytes::Bytes;
use std::io::{self, Write};
use std::sync::Arc;
use tempfile::{SpooledData, SpooledTempFile};

/// The progress is noted after so many bytes, which is what a kill can cost beside the window.
const NOTE_EVERY: u64 = 4 * Encoder::STEP;
/// So many of the first bytes tell what a wrong file is.
const START: usize = 512;
/// A larger outboard waits in a temporary file.
const IN_MEMORY: usize = 2 << 20;

pub(crate) type Outboard = Box<dyn ReadAt + Send>;

/// An outboard while it is written.
pub(crate) struct Spool(pub SpooledTempFile);

/// The pin that is being made, and the file's path in it.
#[derive(Clone)]
pub(crate) struct Journal {
    pub writer: Arc<PinWriter>,
    pub path: String,
}

/// Its calls block.
pub(super) struct Hasher {
    encoder: Encoder,
    digests: Digests,
    layout: Layout,
    note: Note,
    journal: Option<Journal>,
    offset: u64,
    /// How many bytes of the encoder's state the journal has.
    noted: u64,
    start: Vec<u8>,
}

impl Hasher {
    pub fn new(
        layout: Layout,
        checksum: Option<&Checksum>,
        note: Note,
        journal: Option<Journal>,
    ) -> Self {
        let encoder = Encoder::new(Params::new(layout.group()), Format::Outboard);
        let digests = Digests::new(checksum);
        Self { encoder, digests, layout, note, journal, offset: 0, noted: 0, start: Vec::new() }
    }

    /// Goes on from `earlier`, if that was of the same file by its checksum or else by its stamp.
    pub fn resume(self, checksum: Option<&Checksum>, earlier: &Progress) -> Option<Self> {
        let is_same = match checksum {
            Some(checksum) => earlier.note.has_met(checksum),
            None => earlier.note.stamp.is_some() && earlier.note == self.note,
        };
        if !is_same || earlier.layout != self.layout {
            return None;
        }
        let params = Params::new(self.layout.group());
        Some(Self {
            encoder: Encoder::resume(params, earlier.offset, &earlier.tree).ok()?,
            digests: Digests::resume(checksum, &earlier.digests)?,
            offset: earlier.offset,
            noted: earlier.tree.len() as u64,
            ..self
        })
    }

    /// How many bytes it has had.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The first of them, unless it has resumed.
    pub fn start(&self) -> &[u8] {
        &self.start
    }

    pub fn update(&mut self, batch: &[Bytes]) -> Result<(), Error> {
        for bytes in batch {
            if self.offset < START as u64 {
                self.start.extend(bytes.iter().take(START - self.start.len()));
            }
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                let room = NOTE_EVERY - self.offset % NOTE_EVERY;
                let (part, later) = rest.split_at(rest.len().min(room as usize));
                self.digests.update(part);
                self.encoder.write_all(part).map_err(in_temporary_folder)?;
                self.offset += part.len() as u64;
                if self.offset.is_multiple_of(NOTE_EVERY) {
                    self.note_progress()?;
                }
                rest = later;
            }
        }
        Ok(())
    }

    /// The hash and the outboard, unless the file does not meet the checksum.
    pub fn finish(self) -> Result<Option<(Hash, Outboard)>, Error> {
        let mut spool = Spool::new();
        let hash = self.encoder.finish(&mut spool.0).map_err(in_temporary_folder)?.hash();
        Ok(if self.digests.finish(hash) { Some((hash, spool.finish())) } else { None })
    }

    fn note_progress(&mut self) -> Result<(), Error> {
        let (Some(journal), Some(digests)) = (&self.journal, self.digests.save()) else {
            return Ok(());
        };
        let tree = self.encoder.save(self.noted).map_err(in_temporary_folder)?;
        let note = self.note.clone();
        let progress = Progress { layout: self.layout, note, offset: self.offset, tree, digests };
        journal.writer.note_progress(&journal.path, &progress, self.noted)?;
        self.noted += progress.tree.len() as u64;
        Ok(())
    }
}

impl Spool {
    pub fn new() -> Self {
        Self(tempfile::spooled_tempfile(IN_MEMORY))
    }

    pub fn finish(self) -> Outboard {
        match self.0.into_inner() {
            SpooledData::InMemory(bytes) => Box::new(bytes.into_inner()),
            SpooledData::OnDisk(file) => Box::new(file),
        }
    }
}

fn in_temporary_folder(error: io::Error) -> Error {
    Error::at(&std::env::temp_dir())(error)
}
