//! Files that are read where they lie, and how a change to one is noticed.

use baostream_blob::Error;
use baostream_encoding::{Hash, Params, VerifiedLen};
use std::fs::{File, Metadata};
use std::path::{Path, PathBuf};
use std::{io, sync::Arc, time::UNIX_EPOCH};

/// A file that had a blob's content when it was added.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InPlace {
    /// Where it is.
    pub path: PathBuf,
    /// The file as it was when last hashed.
    pub stamp: Stamp,
    /// Whether it then had that content.
    pub matches: bool,
}

/// What is compared to tell that a file has changed, without reading it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp {
    /// Its size.
    pub len: u64,
    /// A digest of its times and identity.
    pub digest: [u8; 16],
}

impl From<&Metadata> for Stamp {
    fn from(metadata: &Metadata) -> Self {
        let modified = metadata.modified().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        let mut hasher = baostream_encoding::Mode::PLAIN.hasher();
        hasher.update(&modified.unwrap_or_default().as_nanos().to_le_bytes());
        // These also show an edit that puts the time back, and a file that was
        // removed or replaced while it was open.
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            let changed = [metadata.ctime() as u64, metadata.ctime_nsec() as u64];
            for number in [metadata.ino(), metadata.nlink()].into_iter().chain(changed) {
                hasher.update(&number.to_le_bytes());
            }
        }
        // Only an open file has an identity there. A replacement mostly has another creation time.
        #[cfg(windows)]
        hasher.update(&std::os::windows::fs::MetadataExt::creation_time(metadata).to_le_bytes());
        Self { len: metadata.len(), digest: hasher.finalize().as_bytes().as_chunks().0[0] }
    }
}

impl Stamp {
    /// That of an open file. On Windows it shows more than one from the metadata does.
    pub fn of(file: &File) -> io::Result<Self> {
        let stamp = Self::from(&file.metadata()?);
        #[cfg(windows)]
        let stamp = {
            let found = winapi_util::file::information(file)?;
            let mut hasher = baostream_encoding::Mode::PLAIN.hasher();
            hasher.update(&stamp.digest);
            hasher.update(&found.file_index().to_le_bytes());
            hasher.update(&found.number_of_links().to_le_bytes());
            Self { digest: hasher.finalize().as_bytes().as_chunks().0[0], ..stamp }
        };
        Ok(stamp)
    }

    /// The inode of an open file is in memory, so this waits for no disk.
    pub fn still_fits(&self, file: &File) -> bool {
        Self::of(file).is_ok_and(|now| now == *self)
    }
}

/// Runs `read` on a file, and fails if that was not one steady version of it.
pub fn read_steady<T>(
    path: &Path,
    read: impl FnOnce(&File) -> io::Result<T>,
) -> io::Result<(T, InPlace)> {
    let (mut file, stamp) = open_regular(path)?;
    let value = read(&file)?;
    // Files under `/proc` have a size of zero, and yet have content.
    if !stamp.still_fits(&file) || (stamp.len == 0 && io::Read::read(&mut file, &mut [0])? > 0) {
        return Err(changed());
    }
    Ok((value, InPlace { path: path.to_owned(), stamp, matches: true }))
}

/// The error for a file that did not hold still.
pub fn changed() -> io::Error {
    io::Error::other("it changed while it was being read; try again when nothing is writing to it")
}

/// Opens a regular file. It looks first, because opening a FIFO would wait.
pub fn open_regular(path: &Path) -> io::Result<(File, Stamp)> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    let file = File::open(path)?;
    let stamp = Stamp::of(&file)?;
    Ok((file, stamp))
}

/// Opens the first of `copies` that still has the content of `hash`. One whose
/// stamp has changed is hashed again, and the finding is noted in it.
pub fn open_unchanged(
    copies: &mut [InPlace],
    hash: Hash,
    len: VerifiedLen,
) -> Result<(Arc<File>, InPlace), Error> {
    use io::ErrorKind::{InvalidInput, NotADirectory, NotFound};
    let mut failure = Error::Changed(hash);
    for copy in copies {
        let (file, stamp) = match open_regular(&copy.path) {
            Ok(opened) => opened,
            Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidInput) => {
                continue;
            }
            Err(error) => {
                failure = Error::at(&copy.path)(error);
                continue;
            }
        };
        if std::mem::replace(&mut copy.stamp, stamp) != stamp {
            let same_hash =
                || Params::default().hash_file(&file).is_ok_and(|root| root.hash() == hash);
            copy.matches = stamp.len == len.get() && same_hash();
            if !copy.matches {
                tracing::warn!(path = ?copy.path, %hash, "the file has changed and is no longer served");
            }
        }
        if copy.matches {
            return Ok((Arc::new(file), copy.clone()));
        }
    }
    Err(failure)
}
