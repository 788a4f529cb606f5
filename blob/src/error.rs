//! All that can go wrong in baostream's libraries.

use crate::{Refusal, Report};
use baostream_encoding::{Hash, VerifyError};
use baostream_protocol::DirectoryError;
use std::io;
use std::path::{Path, PathBuf};

/// A failure of a source, of a destination, or of the way between them.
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
    #[error(
        "blob {0} is not recorded as your upload; ask whoever uploaded it, or an admin, to delete it"
    )]
    NotHeld(Hash),
    /// No resumable upload has this id.
    #[error("there is no such upload; it may have expired, so start a new one")]
    NoUpload,
    /// A resumable upload was sent bytes for another offset than this, at which it ends.
    #[error("the upload is at offset {0}; resume from that offset")]
    UploadOffset(u64),
    /// A resumable upload was sent more than its length.
    #[error("the upload is longer than its declared length of {0} bytes")]
    UploadTooLong(u64),
    /// No blob has this name.
    #[error("no blob has the name {0:?}")]
    UnknownName(String),
    /// This text cannot be a name.
    #[error(
        "{0:?} cannot be a name: a name has 1 to 255 bytes, has no control characters, and is not a hash"
    )]
    InvalidName(String),
    /// A writer asked to move or drop a name that is not its own.
    #[error(
        "the name {name:?} belongs to {}; choose another, or ask an admin",
        owner.as_deref().unwrap_or("the admins")
    )]
    OthersName {
        /// The name.
        name: String,
        /// Whose it is.
        owner: Option<String>,
    },
    /// A name does not point where it had to, and so was not changed.
    #[error(
        "the name {name:?} was left as it is, since it {}",
        now.map_or("does not exist".into(), |hash| format!("points at {hash}"))
    )]
    NameMoved {
        /// The name.
        name: String,
        /// What it points at.
        now: Option<Hash>,
    },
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
        "the catalogue of {} is behind the store; commits lost: {commits}; blobs on disk that it \
         does not list: {}",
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
        "the name feeds/{0} keeps the current content of the feed {0} in the store; publish \
         another release, or remove the feed with an admin's DELETE of /feeds/{0}"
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
    /// This is a folder, and a publisher was given no place for the site that its pack needs.
    #[error("{0:?} is a folder, so its pack needs a site")]
    NeedsMirror(PathBuf),
    /// The site of this folder was to be built inside it.
    #[error(
        "the site would be inside {0:?}, the folder that is being published, and so would hold itself"
    )]
    MirrorInside(PathBuf),
    /// A guard has stopped the work before it did harm.
    #[error(transparent)]
    Guarded(Box<Refusal>),
    /// A feed cannot take the place of the present one, for this reason.
    #[error("{0}")]
    FeedRefused(String),
    /// A feed that was only looked at is not to be believed.
    #[error("the feed {0}")]
    BadFeed(baostream_protocol::FeedError),
    /// A folder cannot be swapped for a new one in one step.
    #[error("{folder:?} cannot be updated atomically, since {why}")]
    NotAtomic {
        /// The folder.
        folder: PathBuf,
        /// What is in the way.
        why: String,
    },
    /// A key cannot sign, for this reason.
    #[error("{0}")]
    Identity(String),
    /// A bucket or an upstream cannot be reached. It may have the blob.
    #[error(transparent)]
    Unreachable(Box<dyn std::error::Error + Send + Sync>),
    /// A mirror sent bytes that failed verification, and no other could finish.
    #[error("verification failed, and {}: {}; {}", .0.what_failed(), .0, .0.next_step())]
    Verification(Report),
    /// No mirror could supply the blob, though none sent wrong bytes.
    #[error("{}: {}", .0.what_failed(), .0)]
    Unavailable(Report),
    /// No mirror has slices or an outboard, so parts of the blob cannot be verified.
    #[error(
        "{0}; check the URL (a site's ends in /, and a folder's pin in .pin) and that the hash is current; a static host needs all that `baostream publish` wrote, such as the .obao file"
    )]
    NoProof(Report),
    /// The range starts at or past the end of the blob.
    #[error("the range lies outside the blob, which has {len} bytes")]
    Range {
        /// The blob's verified length.
        len: u64,
    },
    /// The output exists with other content, and was not to be replaced.
    #[error("{0:?} exists and has other content")]
    Exists(PathBuf),
    /// The caller's writer failed.
    #[error("cannot write the output")]
    Output(#[source] io::Error),
    /// A server refused an upload, or to list what it holds.
    #[error("the server refused with HTTP status {status}: {detail:?}")]
    Refused {
        /// The status code.
        status: u16,
        /// The server's own words.
        detail: String,
    },
    /// A member of a directory failed.
    #[error("{path:?}")]
    Member {
        /// Its path in the directory.
        path: String,
        /// How it failed.
        source: Box<Error>,
    },
    /// An option is not valid.
    #[error("{0}")]
    Options(String),
    /// The directory has no member at this path.
    #[error("the directory has no file {0:?}")]
    NoMember(String),
    /// The output would be larger than the caller's limit.
    #[error("the download has {size} bytes, which is over the limit of {limit}")]
    TooLarge {
        /// Its verified size.
        size: u64,
        /// The limit.
        limit: u64,
    },
    /// What was put as evictable would be evicted at once.
    #[error(
        "{size} bytes do not fit in the cache, which has room for {room}; raise its quota, or free its disk"
    )]
    OverQuota {
        /// What was put.
        size: u64,
        /// The cache's quota, or less if its disk is nearly full.
        room: u64,
    },
    /// The runtime that opened the blob has ended, or a listener has panicked.
    #[error(
        "the task that reads this blob has stopped, since its runtime ended or it panicked; open the blob again"
    )]
    Stopped,
    /// Where an entry of a directory is to go, there is something of this other kind. Only
    /// deleting removes it, and only if the filter allows all of it.
    #[error("a {0} is in the way")]
    InTheWay(&'static str),
    /// A link with this target would lead out of the folder, or through one that may.
    #[error("the link to {0:?} may lead out of the folder")]
    UnsafeLink(String),
    /// Deleting would remove most of a folder that downloads did not fill.
    #[error(
        "this would delete {unknown} of the {files} files in {folder:?}, and no earlier download put those there"
    )]
    MassDelete {
        /// The folder.
        folder: PathBuf,
        /// How many of the files to delete no download wrote or verified there.
        unknown: u64,
        /// How many files the folder has.
        files: u64,
    },
    /// A server was to be copied into the replica of another.
    #[error("the store is a replica of another server, so nothing was changed")]
    OtherSource,
    /// A replica's source no longer has most of what was copied from it.
    #[error(
        "the server no longer has {gone} of the {copied} uploads, names and feeds that were copied from it, so nothing was changed"
    )]
    SourceEmptied {
        /// How many it has lost.
        gone: usize,
        /// How many the replica has from it.
        copied: usize,
    },
    /// The download would write to this path, which it was told to
    /// protect, or which is in its base or its state folder.
    #[error("this would write to {0:?}, which the download itself depends on; name another target")]
    Protected(PathBuf),
    /// The blob is a directory, and a file was wanted.
    #[error("the blob is a folder, not a file")]
    IsDirectory,
    /// The hash that was given turned out to be the file's SHA-256.
    #[error(
        "the hash is the file's SHA-256, not its BLAKE3 hash; give it as the checksum sha256:{0}"
    )]
    IsSha256(Hash),
    /// A list of files cannot be read.
    #[error(transparent)]
    List(#[from] baostream_protocol::ListError),
    /// A list was not read from this origin, since others could have changed its hashes on the way.
    #[error(
        "the hashes of a list or a pin are trusted only over HTTPS with a checked certificate, or from this machine, and {0} is neither; use https://, or download the list or pin, check it, and give the local file"
    )]
    Unauthenticated(String),
    /// The blob has the hash that was given, and not the checksum.
    #[error(
        "the file matches the hash {0}, but not the checksum; the hash and the checksum are of different files, so check both"
    )]
    OtherChecksum(Hash),
    /// Neither a hash, a checksum nor a feed's signer was given.
    #[error("nothing can be verified without a hash")]
    NoHash,
    /// Credentials were not sent to this origin, since others could have read them. See the
    /// client's `allow_http`.
    #[error("a token, password or cookie would go to {0} unencrypted")]
    Cleartext(String),
    /// A playlist names a URL outside its directory, which a player would fetch unverified.
    #[error(
        "the playlist names {0:?}, which lies outside the verified folder; its publisher must use relative paths"
    )]
    PlaylistLeadsOut(String),
    /// A playlist cannot be checked for such URLs, for this reason.
    #[error("the playlist cannot be checked for URLs outside the verified folder: {0}")]
    BadPlaylist(String),
    /// A file is of no use as a pin.
    #[error("{name} {why}")]
    Pin {
        /// Its path or URL.
        name: String,
        /// What is wrong with it.
        why: baostream_protocol::PinError,
    },
    /// A pin at this URL came with no hash, and was not to be taken on its host's word.
    #[error("the pin {0} is at a URL, where its host could have changed it")]
    UntrustedPin(String),
    /// A pin names no place that can be asked, for this reason, and no mirror was given.
    #[error("{0}; give a URL that has the data as a mirror")]
    NoPlace(&'static str),
    /// A host's file has been read to its end, and is not the right one.
    #[error(transparent)]
    Differs(Box<crate::Difference>),
    /// A local file failed.
    #[error("{path:?}")]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
}

impl Error {
    /// A blob whose data or outboard is missing.
    pub fn lost(hash: Hash) -> Self {
        Self::Damaged { hash, source: VerifyError::Truncated { offset: 0 } }
    }

    /// For `map_err`: names the file that an IO error is about.
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self + '_ {
        |source| Self::Io { path: path.to_owned(), source }
    }

    /// As [`Error::at`] for work that reads `input` and writes to `output`.
    pub fn between<'a>(input: &'a Path, output: &'a Path) -> impl Fn(io::Error) -> Self {
        move |source| {
            let has_no_room = is_full(&source) || source.kind() == io::ErrorKind::FileTooLarge;
            Self::at(if has_no_room { output } else { input })(source)
        }
    }

    /// This failure, as that of the member at `path`.
    pub fn of_member(self, path: impl Into<String>) -> Self {
        Self::Member { path: path.into(), source: Box::new(self) }
    }

    /// Fails if `size` bytes are over the limit, if there is one.
    pub fn check_size(size: u64, limit: Option<u64>) -> Result<(), Self> {
        match limit {
            Some(limit) if size > limit => Err(Self::TooLarge { size, limit }),
            _ => Ok(()),
        }
    }

    /// Whether a disk, or the user's share of it, is full.
    pub fn is_full(&self) -> bool {
        matches!(self, Self::Io { source, .. } if is_full(source))
    }

    /// Whether a host or a bucket is down, so that the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Unreachable(_))
    }

    /// The same failure once more, for a second party that it has stopped. What cannot stop the
    /// reading of a blob keeps only its text.
    pub fn duplicate(&self) -> Self {
        match self {
            Self::NotFound(hash) => Self::NotFound(*hash),
            Self::Changed(hash) => Self::Changed(*hash),
            Self::IsSha256(hash) => Self::IsSha256(*hash),
            Self::OtherChecksum(hash) => Self::OtherChecksum(*hash),
            Self::Damaged { hash, source } => Self::Damaged { hash: *hash, source: *source },
            Self::TooLarge { size, limit } => Self::TooLarge { size: *size, limit: *limit },
            Self::Verification(report) => Self::Verification(report.clone()),
            Self::Unavailable(report) => Self::Unavailable(report.clone()),
            Self::NoProof(report) => Self::NoProof(report.clone()),
            Self::PlaylistLeadsOut(url) => Self::PlaylistLeadsOut(url.clone()),
            Self::BadPlaylist(why) => Self::BadPlaylist(why.clone()),
            Self::Io { path, source } => {
                Self::at(path)(io::Error::new(source.kind(), source.to_string()))
            }
            other => Self::Unreachable(other.to_string().into()),
        }
    }
}

impl From<baostream_protocol::ParseChecksumError> for Error {
    fn from(error: baostream_protocol::ParseChecksumError) -> Self {
        Self::Options(error.to_string())
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// What a [`BlobReader`](crate::BlobReader) returns. Tampering has the kind `InvalidData`.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match &error {
            Error::NotFound(_) | Error::Changed(_) | Error::UnknownName(_) => {
                io::ErrorKind::NotFound
            }
            Error::Damaged { .. }
            | Error::Mismatch { .. }
            | Error::Slice(_)
            | Error::Differs(_)
            | Error::Verification(_) => io::ErrorKind::InvalidData,
            Error::Io { source, .. } | Error::Input(source) => source.kind(),
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}
