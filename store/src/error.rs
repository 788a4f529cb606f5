//! What can go wrong in a store or another source.

use baostream_encoding::{Hash, VerifyError};
use baostream_protocol::DirectoryError;
use std::io;
use std::path::{Path, PathBuf};

/// A failure of a store, or of another source.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The source does not have this blob, or not the part that was asked for.
    #[error("no blob has the hash {0}")]
    NotFound(Hash),
    /// A file that was served in place no longer has the content of its hash.
    #[error("the file of blob {0} has changed or gone since it was hashed")]
    Changed(Hash),
    /// What the source holds does not match the hash.
    #[error("blob {hash} is damaged")]
    Damaged {
        /// The blob.
        hash: Hash,
        /// Where it is wrong.
        source: VerifyError,
    },
    /// The caller's content does not have the hash that the caller gave.
    #[error("the content has the hash {actual}, not {expected}")]
    Mismatch {
        /// The hash that was given.
        expected: Hash,
        /// The hash of the content.
        actual: Hash,
    },
    /// The stream that the caller was putting has failed.
    #[error("cannot read the content")]
    Input(#[source] io::Error),
    /// A slice or a piece that the caller gave does not belong to the hash.
    #[error("the slice does not verify")]
    Slice(#[source] VerifyError),
    /// An uploader asked to release a blob that only others hold.
    #[doc(hidden)]
    #[error("blob {0} is not this uploader's to release; ask whoever uploaded it, or an admin")]
    NotHeld(Hash),
    /// No resumable upload has this id.
    #[doc(hidden)]
    #[error("there is no such upload; it may have expired, so start a new one")]
    NoUpload,
    /// A resumable upload was sent bytes for another offset than this, at which it ends.
    #[doc(hidden)]
    #[error("the upload is at offset {0}; go on from there")]
    UploadOffset(u64),
    /// A resumable upload was sent more than its length.
    #[doc(hidden)]
    #[error("the upload was to have only {0} bytes")]
    UploadTooLong(u64),
    /// No blob has this name.
    #[error("no blob has the name {0:?}")]
    UnknownName(String),
    /// This text cannot be a name.
    #[error(
        "{0:?} cannot be a name: a name has 1 to 255 bytes, has no control characters, and is not a hash"
    )]
    InvalidName(String),
    /// There is no store at this location, and none was to be made.
    #[error("there is no store at {0}")]
    NoStore(String),
    /// This location holds other things, and no store.
    #[error("{0} holds other files and no store; choose a new or empty place")]
    Occupied(String),
    /// The store's catalogue, at this path, is gone or empty.
    #[error("the store has lost its catalogue, {}", .0.display())]
    CatalogueLost(PathBuf),
    /// The catalogue is older than the rest of the store, as after it was put back from a backup.
    #[error(
        "the catalogue of {} is behind the store; commits lost: {commits}; blobs with a file and \
         no record: {}",
        store.display(),
        blobs.len()
    )]
    CatalogueBehind {
        /// The store's folder.
        store: PathBuf,
        /// How many commits it is known to have lost.
        commits: u64,
        /// The blobs whose files are still there.
        blobs: Vec<Hash>,
    },
    /// An uploader sent a pack for a blob that has one, and that another held first.
    #[error("blob {0} has a pack, which only its first uploader or an admin can replace")]
    OthersPack(Hash),
    /// The name `feeds/NAME` was to be moved or dropped while this feed needs it.
    #[error(
        "the name feeds/{0} keeps what the feed {0} names; publish another state, or remove the \
         feed with an admin's DELETE of /feeds/{0}"
    )]
    FeedsName(baostream_protocol::FeedName),
    /// A later release wrote the store.
    #[error(
        "the store at {location} has format {format}, which is newer than this release reads; upgrade baostream"
    )]
    NewerFormat {
        /// Where the store is.
        location: String,
        /// The version of its format.
        format: u32,
    },
    /// This kind of store, or this build, cannot do what was asked.
    #[error("{0}")]
    Unsupported(&'static str),
    /// A blob or a folder cannot be taken as a directory.
    #[error(transparent)]
    Directory(#[from] DirectoryError),
    /// Two members of a directory would be one file on this file system.
    #[error(
        "{:?} and {:?} would be one file in {folder:?}, whose file system ignores case or \
         Unicode form; write to one that tells them apart",
        members[0],
        members[1]
    )]
    Collision {
        /// Where they were to be written.
        folder: PathBuf,
        /// Their paths in the directory.
        members: [String; 2],
    },
    /// This is a folder, and a publisher was given no place for its mirror.
    #[error("{0:?} is a folder, which needs another to build its mirror in")]
    NeedsMirror(PathBuf),
    /// The mirror of this folder was to be built inside it.
    #[error("the mirror would lie in {0:?} and hold itself")]
    MirrorInside(PathBuf),
    /// A guard has stopped the work before it did harm.
    #[error(transparent)]
    Refused(Box<crate::Refusal>),
    /// A feed cannot take the place of the present one, for this reason.
    #[error("{0}")]
    FeedRefused(String),
    /// A key cannot sign, for this reason.
    #[error("{0}")]
    Identity(String),
    /// A bucket or an upstream cannot be reached. It may have the blob.
    #[error(transparent)]
    Unavailable(Box<dyn std::error::Error + Send + Sync>),
    /// A local file failed.
    #[error("{}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
}

impl Error {
    /// A blob whose data or outboard is missing.
    pub(crate) fn lost(hash: Hash) -> Self {
        Self::Damaged { hash, source: VerifyError::Truncated { offset: 0 } }
    }

    /// For `map_err`: names the file that an IO error is about.
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self + '_ {
        |source| Self::Io { path: path.to_owned(), source }
    }

    /// Whether a disk, or the user's share of it, is full.
    #[doc(hidden)]
    pub fn is_full(&self) -> bool {
        matches!(self, Self::Io { source, .. } if crate::filesystem::is_full(source))
    }

    /// As [`Error::at`] for work that reads `input` and writes to `output`.
    pub(crate) fn between<'a>(input: &'a Path, output: &'a Path) -> impl Fn(io::Error) -> Self {
        move |source| {
            let has_no_room =
                crate::filesystem::is_full(&source) || source.kind() == io::ErrorKind::FileTooLarge;
            Self::at(if has_no_room { output } else { input })(source)
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let error = match error {
            Error::Unavailable(cause) => match cause.downcast() {
                Ok(typed) => return *typed,
                Err(cause) => Error::Unavailable(cause),
            },
            other => other,
        };
        let kind = match &error {
            Error::NotFound(_) | Error::Changed(_) | Error::UnknownName(_) => {
                io::ErrorKind::NotFound
            }
            Error::Damaged { .. } | Error::Mismatch { .. } | Error::Slice(_) => {
                io::ErrorKind::InvalidData
            }
            Error::Io { source, .. } | Error::Input(source) => source.kind(),
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
