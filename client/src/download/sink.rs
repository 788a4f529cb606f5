//! Where a download's verified bytes go.

use crate::Error;
use baostream_blob::{Partial, write_keeping_holes};
use baostream_encoding::{Ranges, ReadAt, WriteAt};
use baostream_files::filesystem::device;
use baostream_files::{StagedFile, check_room};
use baostream_protocol::Check;
use baostream_protocol::fetch::Pace;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Clones write to the same place. Its calls block, but no thread is held between them.
#[derive(Clone)]
pub(crate) struct Sink {
    output: Arc<Mutex<Output>>,
    pub pace: Pace,
    /// For errors. The caller's own writer has none.
    pub path: Option<PathBuf>,
    /// A file of somebody else's that may hold some of the blob, and is only to be read.
    pub foreign_partial: Option<PathBuf>,
    /// Whether zeros are left as holes, as they are in an older version.
    pub keeps_holes: bool,
    /// The device or FIFO that it writes to.
    special: Option<Arc<File>>,
}

enum Output {
    /// Takes bytes at their offsets, and may hold some of the blob already.
    File(File),
    /// A block device. It is as a file, but shows each write at once, so it takes only verified bytes.
    Device(File),
    /// Takes them in order, and may hash them on the way.
    Stream(Box<dyn Write + Send>, Option<Box<Check>>),
}

impl Sink {
    /// Writes to `staged`, which stands for `path`: at any offset, unless that is a FIFO or the
    /// like, or `pace` says otherwise.
    pub fn staged(staged: &mut StagedFile, path: &Path, pace: Pace) -> Result<Self, Error> {
        let file = staged.file().try_clone().map_err(Error::at(path))?;
        let is_device = device::is_block_device(&file.metadata().map_err(Error::at(path))?);
        // A descriptor that the shell has opened may not be readable, and has a position.
        if is_device && pace == Pace::AnyOrder && file.read_exact_at(0, &mut [0]).is_ok() {
            let special = Some(Arc::new(file.try_clone().map_err(Error::at(path))?));
            return Ok(Self { special, ..Self::new(Output::Device(file), pace, Some(path)) });
        }
        if staged.is_special() {
            let special = Arc::new(file);
            return Ok(Self {
                special: Some(special.clone()),
                ..Self::stream(special, Some(path))
            });
        }
        if pace == Pace::InOrder {
            return Ok(Self::stream(file, Some(path)));
        }
        Ok(Self { foreign_partial: staged.foreign_partial(), ..Self::file(file, path) })
    }

    /// Writes to the file of `partial`, at any offset.
    pub fn partial(partial: &Partial) -> Result<Self, Error> {
        let file = partial.file.try_clone().map_err(Error::at(&partial.path))?;
        Ok(Self {
            foreign_partial: partial.leftover.clone(),
            keeps_holes: partial.keeps_holes,
            ..Self::file(file, &partial.path)
        })
    }

    fn file(file: File, path: &Path) -> Self {
        Self::new(Output::File(file), Pace::AnyOrder, Some(path))
    }

    pub fn stream(writer: impl Write + Send + 'static, path: Option<&Path>) -> Self {
        Self::new(Output::Stream(Box::new(writer), None), Pace::InOrder, path)
    }

    fn new(output: Output, pace: Pace, path: Option<&Path>) -> Self {
        Self {
            output: Arc::new(Mutex::new(output)),
            pace,
            path: path.map(Into::into),
            foreign_partial: None,
            keeps_holes: false,
            special: None,
        }
    }

    /// Fails if it is a device that is too small for `size` bytes.
    pub fn check_room(&self, size: u64) -> Result<(), Error> {
        let Some(device) = &self.special else { return Ok(()) };
        check_room(device, size).map_err(|error| self.error(error))
    }

    /// Its device, if that takes bytes at their offsets.
    pub fn as_device(&self) -> Result<Option<File>, Error> {
        let Output::Device(file) = &*self.output() else { return Ok(None) };
        file.try_clone().map(Some).map_err(|error| self.error(error))
    }

    /// Its file, if that takes bytes at their offsets, and shows them to nobody yet.
    pub fn as_file(&self) -> Result<Option<File>, Error> {
        let Output::File(file) = &*self.output() else { return Ok(None) };
        file.try_clone().map(Some).map_err(|error| self.error(error))
    }

    /// Whether it has no bytes of an earlier run.
    pub fn is_empty(&self) -> bool {
        !matches!(&*self.output(), Output::File(file) if file.size().is_ok_and(|size| size > 0))
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let result = match &mut *self.output() {
            Output::File(file) if self.keeps_holes => write_keeping_holes(file, offset, bytes),
            Output::File(file) => file.write_all_at(offset, bytes),
            Output::Device(device) => write_what_differs(device, offset, bytes),
            Output::Stream(writer, check) => {
                if let Some(check) = check {
                    check.update(bytes);
                }
                writer.write_all(bytes)
            }
        };
        result.map_err(|error| self.error(error))
    }

    /// Makes a stream give what is written to `check`, and returns the one that it had.
    pub fn replace_check(&self, check: Option<Check>) -> Option<Check> {
        let Output::Stream(_, present) = &mut *self.output() else { return None };
        std::mem::replace(present, check.map(Box::new)).map(|check| *check)
    }

    /// Flushes a stream. A file is cut to `size`, if that is given.
    pub fn finish(&self, size: Option<u64>) -> Result<(), Error> {
        let result = match (&mut *self.output(), size) {
            (Output::File(file), Some(size)) => file.set_len(size),
            (Output::File(_), None) | (Output::Device(_), _) => Ok(()),
            (Output::Stream(writer, _), _) => writer.flush(),
        };
        result.map_err(|error| self.error(error))
    }

    pub fn error(&self, source: io::Error) -> Error {
        match self.path.clone() {
            Some(path) => Error::Io { path, source },
            None => Error::Output(source),
        }
    }

    fn output(&self) -> MutexGuard<'_, Output> {
        self.output.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Writes only those blocks of `bytes` that the device does not have, since writes wear flash out.
fn write_what_differs(device: &mut File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    const BLOCK: usize = 4096;
    let mut present = vec![0; bytes.len()];
    if device.read_exact_at(offset, &mut present).is_err() {
        // Writing may mend a block that cannot be read.
        return device.write_all_at(offset, bytes);
    }
    let mut differing = Ranges::new();
    for (index, (old, new)) in present.chunks(BLOCK).zip(bytes.chunks(BLOCK)).enumerate() {
        if old != new {
            let start = (index * BLOCK) as u64;
            differing.insert(start..start + new.len() as u64);
        }
    }
    for run in differing.iter() {
        device.write_all_at(offset + run.start, &bytes[run.start as usize..run.end as usize])?;
    }
    Ok(())
}
