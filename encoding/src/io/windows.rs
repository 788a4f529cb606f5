//! Reads and writes at an offset as Unix does, where the file's own position stays as it is.

use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::windows::fs::FileExt as _;
use std::sync::{Mutex, PoisonError};

/// Each call moves the position and puts it back, and two at once would put back each other's.
/// Clones of a file share its position, and nothing tells which files are clones.
static POSITIONS: Mutex<()> = Mutex::new(());

pub(super) trait FileExt {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
}

impl FileExt for File {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let len = buffer.len();
        let read = |done: usize| self.seek_read(&mut buffer[done..], offset + done as u64);
        transfer(self, len, ErrorKind::UnexpectedEof, read)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let write = |done: usize| self.seek_write(&bytes[done..], offset + done as u64);
        transfer(self, bytes.len(), ErrorKind::WriteZero, write)
    }
}

/// Calls `step` with the count of bytes done until that is `len`. A step of none is the error `stuck`.
fn transfer(
    mut file: &File,
    len: usize,
    stuck: ErrorKind,
    mut step: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<()> {
    let _alone = POSITIONS.lock().unwrap_or_else(PoisonError::into_inner);
    let position = file.stream_position()?;
    let mut all_steps = || {
        let mut done = 0;
        while done < len {
            match step(done)? {
                0 => return Err(stuck.into()),
                count => done += count,
            }
        }
        Ok(())
    };
    let result = all_steps();
    file.seek(SeekFrom::Start(position))?;
    result
}
