//! Why a download, an audit or a push can fail.

use baostream_encoding::Hash;
use baostream_protocol::fetch::{Failure, Fault};
use baostream_protocol::{FeedError, Mirror};
use std::path::{Path, PathBuf};
use std::{fmt, io};

/// A failure of the client.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A mirror sent bytes that failed verification, and no other could finish.
    #[error("verification failed, and {}: {}; {}", .0.what_failed(), .0, .0.next_step())]
    Verification(Report),
    /// No mirror could supply the blob, though none sent wrong bytes.
    #[error("{}: {}", .0.what_failed(), .0)]
    Unavailable(Report),
    /// No mirror has slices or an outboard, so parts of the blob cannot be verified.
    #[error(
        "{0}; check the hash, that the URL exists (a site's ends in /), and that a static host has the .obao file from `baostream publish`"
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
    /// A local file failed.
    #[error("{path:?}")]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// The caller's writer failed.
    #[error("cannot write the output")]
    Output(#[source] io::Error),
    /// A directory is malformed, or a local file cannot be read for a push.
    #[error(transparent)]
    Store(baostream_store::Error),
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
    /// The output would be larger than [`Download::max_size`](crate::Download::max_size).
    #[error("the download has {size} bytes, which is over the limit of {limit}")]
    TooLarge {
        /// Its verified size.
        size: u64,
        /// The limit.
        limit: u64,
    },
    /// The runtime that opened the blob has ended, or a listener has panicked.
    #[error("the blob's task has ended, with its runtime or in a panic; open the blob again")]
    Stopped,
    /// Where an entry of a directory is to go, there is something of this other kind. Only
    /// [deleting](crate::FolderDownload::delete) removes it, and only if the filter allows all of it.
    #[error("a {0} is in the way")]
    InTheWay(&'static str),
    /// A link with this target would lead out of the folder, or through one that may.
    #[error("the link to {0:?} may lead out of the folder")]
    UnsafeLink(String),
    /// [Deleting](crate::FolderDownload::delete) would remove most of a folder that downloads
    /// did not fill, and [that](crate::FolderDownload::allow_mass_delete) was not allowed.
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
    /// The download would write to this path, which it was told to
    /// [protect](crate::FolderDownload::protect), or which is in its base or its state folder.
    #[error("the download would write to {0:?}, which it depends on itself")]
    Protected(PathBuf),
    /// The blob is a directory, and [a file was wanted](crate::Download::refuse_directory).
    #[error("the blob is a folder, not a file")]
    IsDirectory,
    /// The hash that was given turned out to be the file's SHA-256.
    #[error(
        "the hash is the file's SHA-256, not its BLAKE3 hash; give it as the checksum sha256:{0}"
    )]
    IsSha256(Hash),
    /// The blob has the hash that was given, and not the checksum.
    #[error(
        "the file has the hash {0}, but not the checksum; they are of different files, so check both"
    )]
    OtherChecksum(Hash),
    /// Credentials were not sent to this origin, since others could have read them. See
    /// [`ClientBuilder::allow_http`](crate::ClientBuilder::allow_http).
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
}

/// Where a fetch stopped, and what stopped each mirror.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Report {
    /// The first wanted byte that could not be had.
    pub offset: u64,
    /// Each mirror with its fault.
    pub faults: Vec<(Mirror, Fault)>,
    /// Those of them whose file may yet be right as a whole.
    pub(crate) unproven: Vec<usize>,
    work: Work,
}

/// What the mirrors were asked for.
#[derive(Debug, Clone, Copy)]
enum Work {
    Download,
    /// Of one of a source's blobs, which its reader may not know by name.
    Read(Hash),
    Upload,
    Listing,
    Feed,
}

impl Report {
    /// Whether it is a feed that could not be had, and not a blob.
    #[doc(hidden)]
    pub fn is_of_feed(&self) -> bool {
        matches!(self.work, Work::Feed)
    }

    /// Whether trusting one more authority might help, which it does not with a certificate
    /// that has expired or is for another name.
    #[doc(hidden)]
    pub fn lacks_authority(&self) -> bool {
        let is_untrusted = |why: &str| why.contains(crate::http::UNTRUSTED);
        self.faults.iter().any(|(_, it)| matches!(it, Fault::Connection(why) if is_untrusted(why)))
    }

    fn next_step(&self) -> &'static str {
        let has = |fault| self.faults.iter().any(|(_, other)| *other == fault);
        // A wrong hash already fails at the root, whose offset is 0.
        let is_past_the_root = |fault: &Fault| {
            matches!(fault, Fault::WrongData(1..) | Fault::WrongProof(1..) | Fault::Mismatch(1..))
        };
        let of_feed = self.faults.iter().find_map(|(_, fault)| match fault {
            Fault::Feed(error) => Some(error),
            _ => None,
        });
        if let Some(error) = of_feed {
            match error {
                FeedError::OtherSigner(_) => "check that the signer is the publisher's key",
                FeedError::Expired(_) => {
                    "check this machine's clock, or have the feed signed again"
                }
                FeedError::Behind { .. } => "try again later, or add a mirror that is up to date",
                FeedError::NewerFormat(_) => "upgrade baostream",
                FeedError::SignedTwice(_) => "ask its publisher to sign a new one",
                FeedError::Rewritten(_) => {
                    "its publisher has begun anew, or those are another file's bytes"
                }
                _ => "check the URL, or add another mirror",
            }
        } else if has(Fault::LfsPointer) {
            "use the URL that downloads the file, such as one with /resolve/ or /raw/ on the forge's own host"
        } else if has(Fault::Page) {
            "open the URL in a browser, to see if it wants a login or links to the file"
        } else if self.faults.iter().any(|(_, fault)| is_past_the_root(fault)) {
            "that copy is damaged or incomplete; add another mirror"
        } else {
            "check the hash, or add another mirror"
        }
    }

    fn what_failed(&self) -> String {
        match self.work {
            Work::Download => format!("no mirror can supply offset {}", self.offset),
            Work::Read(hash) => format!("no mirror can supply offset {} of {hash}", self.offset),
            Work::Upload => {
                "the upload failed, and running it again sends only what is missing".into()
            }
            Work::Listing => "cannot list what the server holds".into(),
            Work::Feed => "no mirror has a good feed".into(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults = self.faults.iter().map(|(mirror, fault)| format!("{mirror} {fault}"));
        f.write_str(&faults.collect::<Vec<_>>().join("; "))
    }
}

impl Error {
    pub(crate) fn from_failure(failure: Failure, mirrors: &[Mirror]) -> Self {
        let lacks_proof = failure.faults.contains(&Fault::NoProof);
        let failed_verification = failure.failed_verification();
        let faults = mirrors.iter().cloned().zip(failure.faults).collect();
        let report = Report {
            offset: failure.offset,
            faults,
            unproven: failure.unproven,
            work: Work::Download,
        };
        match (failed_verification, lacks_proof) {
            (true, _) => Self::Verification(report),
            (false, true) => Self::NoProof(report),
            (false, false) => Self::Unavailable(report),
        }
    }

    pub(crate) fn of_upload(server: &Mirror, fault: Fault) -> Self {
        let faults = vec![(server.clone(), fault)];
        Self::Unavailable(Report { offset: 0, faults, unproven: Vec::new(), work: Work::Upload })
    }

    pub(crate) fn of_feed(faults: Vec<(Mirror, Fault)>) -> Self {
        let failed_verification = faults.iter().any(|(_, fault)| fault.failed_verification());
        let report = Report { offset: 0, faults, unproven: Vec::new(), work: Work::Feed };
        if failed_verification { Self::Verification(report) } else { Self::Unavailable(report) }
    }

    /// The same failure, of a request that only asked for a list.
    pub(crate) fn of_listing(self) -> Self {
        match self {
            Self::Unavailable(report) => {
                Self::Unavailable(Report { work: Work::Listing, ..report })
            }
            other => other,
        }
    }

    /// The report, if the mirrors were the cause.
    pub fn report(&self) -> Option<&Report> {
        match self {
            Self::Verification(report) | Self::Unavailable(report) | Self::NoProof(report) => {
                Some(report)
            }
            Self::Member { source, .. } => source.report(),
            _ => None,
        }
    }

    /// The same failure, of a reader that may not know the blob `hash` by name.
    pub(crate) fn of_read(mut self, hash: Hash) -> Self {
        if let Self::Verification(report) | Self::Unavailable(report) = &mut self {
            report.work = Work::Read(hash);
        }
        self
    }

    /// As a source reports it for the blob `hash`, which is not found if no mirror has it.
    pub(crate) fn of_source(self, hash: Hash) -> baostream_store::Error {
        let lacks_it =
            |(_, fault): &(_, _)| matches!(fault, Fault::NoProof | Fault::Status(404 | 410));
        match self.report() {
            Some(report) if report.faults.iter().all(lacks_it) => {
                baostream_store::Error::NotFound(hash)
            }
            _ => self.of_read(hash).into(),
        }
    }

    /// This failure, as that of the member at `path`.
    pub(crate) fn of_member(self, path: impl Into<String>) -> Self {
        Self::Member { path: path.into(), source: Box::new(self) }
    }

    /// Fails if `size` bytes are over the limit, if there is one.
    pub(crate) fn check_size(size: u64, limit: Option<u64>) -> Result<(), Self> {
        match limit {
            Some(limit) if size > limit => Err(Self::TooLarge { size, limit }),
            _ => Ok(()),
        }
    }

    /// For `map_err`: names the file that an IO error is about.
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self + '_ {
        |source| Self::Io { path: path.to_owned(), source }
    }
}

impl From<baostream_protocol::ParseChecksumError> for Error {
    fn from(error: baostream_protocol::ParseChecksumError) -> Self {
        Self::Options(error.to_string())
    }
}

/// Undoes the wrapping in which a [`Blob`](crate::Blob) passes our errors on.
impl From<baostream_store::Error> for Error {
    fn from(error: baostream_store::Error) -> Self {
        use baostream_store::Error::Unavailable;
        let Unavailable(cause) = error else { return Self::Store(error) };
        let cause = match cause.downcast::<io::Error>() {
            Ok(error) => error.downcast().map_err(|other| other.into()),
            Err(cause) => cause.downcast().map(|ours| *ours),
        };
        cause.unwrap_or_else(|other| Self::Store(Unavailable(other)))
    }
}

/// Tampering becomes an [`io::Error`] of the kind `InvalidData` that holds our error, and
/// that is what a [`BlobReader`](crate::BlobReader) returns.
impl From<Error> for baostream_store::Error {
    fn from(error: Error) -> Self {
        Self::Unavailable(match error {
            Error::Verification(_) => io::Error::new(io::ErrorKind::InvalidData, error).into(),
            _ => error.into(),
        })
    }
}
