//! Block devices, which hold an image at their start and have no length of their own for it.

use baostream_encoding::ReadAt;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::path::Path;

/// The first bytes of a device, or of a file that may go on growing while they are read.
#[derive(Debug, Clone, Copy)]
pub struct FileStart<'a> {
    /// The device or file.
    pub file: &'a File,
    /// How many bytes count.
    pub len: u64,
}

impl ReadAt for FileStart<'_> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len)
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(offset, buffer)
    }
}

/// Whether it is that of a disk, a partition or the like.
#[cfg(unix)]
pub fn is_block_device(metadata: &Metadata) -> bool {
    std::os::unix::fs::FileTypeExt::is_block_device(&metadata.file_type())
}

/// Whether it is that of a disk, a partition or the like.
#[cfg(not(unix))]
pub fn is_block_device(_: &Metadata) -> bool {
    false
}

/// How many bytes `file` holds, if it is a block device.
pub fn capacity(mut file: &File) -> io::Result<Option<u64>> {
    // On Windows, a console or a pipe may have no metadata.
    if !cfg!(unix) || !is_block_device(&file.metadata()?) {
        return Ok(None);
    }
    let position = file.stream_position()?;
    let capacity = file.seek(SeekFrom::End(0))?;
    file.seek(SeekFrom::Start(position))?;
    Ok(Some(capacity))
}

/// Fails if `file` is a block device that is too small for `size` bytes. Call it before the
/// first write, which such a device shows at once.
pub fn check_room(file: &File, size: u64) -> io::Result<()> {
    match capacity(file)? {
        Some(capacity) if capacity < size => {
            let why = format!("the device holds {capacity} bytes, which is too small for {size}");
            Err(io::Error::new(ErrorKind::FileTooLarge, why))
        }
        _ => Ok(()),
    }
}

/// Opens a block device to read and write it. Linux refuses one that is mounted, or that another
/// process has opened in this way.
pub(super) fn open_alone(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true);
    #[cfg(target_os = "linux")]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        rustix::fs::OFlags::EXCL.bits().cast_signed(),
    );
    options.open(path).map_err(|error| match error.kind() {
        ErrorKind::ResourceBusy => io::Error::new(
            error.kind(),
            "the device is mounted, or another program is writing it; check that it is the right one",
        ),
        _ => error,
    })
}
