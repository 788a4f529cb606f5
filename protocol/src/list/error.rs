//! What can be wrong with a list.

use crate::{MirrorError, ParseChecksumError, ParseHashError};
use std::fmt;

/// Why a list cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct ListError {
    /// The name of the list.
    pub name: String,
    /// The line at fault, from 1, unless it is the list as a whole.
    pub line: Option<u64>,
    /// What is wrong there.
    pub problem: ListProblem,
}

/// What is wrong with a list, or with one of its lines.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ListProblem {
    /// It has more than [`List::MAX_LEN`](super::List::MAX_LEN) bytes.
    #[error("it is over the limit of 256 MiB for a list; split it")]
    TooLarge,
    /// A line has more than [`List::MAX_LINE`](super::List::MAX_LINE) bytes.
    #[error("it is over the limit of 64 KiB for a line; check that this is a list")]
    LineTooLong,
    /// It has no entries.
    #[error("it lists no files")]
    Empty,
    /// It is binary, or UTF-16 with no byte order mark.
    #[error("it has a NUL byte; a list must be text, in UTF-8 and not UTF-16")]
    Nul,
    /// A line is in another encoding.
    #[error("it is not UTF-8; save the list in that encoding")]
    NotUtf8,
    /// A line has none of the known forms.
    #[error("it is neither \"HASH  NAME\" nor \"TAG (NAME) = HASH\"")]
    Form,
    /// A line has only a digest.
    #[error("it has a hash and no name; add two spaces and the file's name")]
    NoName,
    /// An escaped name has a stray backslash.
    #[error("the name has an escape other than \\\\, \\n and \\r")]
    Escape,
    /// A digest is malformed.
    #[error("{0}")]
    Hash(#[from] ParseHashError),
    /// A digest has so many hex digits, as none that is known does.
    #[error(
        "its hash has {0} hex digits, where SHA-256 and BLAKE3 have 64, and SHA-512 and BLAKE2b 128; check that it is whole"
    )]
    Length(usize),
    /// A line has this tag, which is unknown or does not fit its digest.
    #[error(
        "its tag {0:?} is not BLAKE3, SHA-2 or BLAKE2b, or does not fit the length of its hash"
    )]
    Tag(String),
    /// The file at this path has no digest but MD5 or SHA-1.
    #[error(
        "{0:?} has no SHA-2, BLAKE2b or BLAKE3 digest, and MD5 and SHA-1 can be forged; use the publisher's SHA256SUMS"
    )]
    Forgeable(String),
    /// This word of a line is not a URL. It is not repeated, since it may hold a password.
    #[error("word {0}: {1}; put spaces between URLs, and %20 within one")]
    Word(usize, MirrorError),
    /// The URLs of a line disagree.
    #[error("{0}")]
    Mirrors(#[from] MirrorError),
    /// A URL's fragment is no checksum, or differs from another's.
    #[error("{0}")]
    Checksum(#[from] ParseChecksumError),
    /// A line has URLs and nothing to check them by.
    #[error("it has no hash; end the URL with #blake3=HEX or #sha256=HEX")]
    NoHash,
    /// A URL names a directory's member.
    #[error("a /dirs/ URL has the directory's hash, not the file's; use get -r with --include")]
    Member,
    /// This path is absolute, or leads upwards.
    #[error("{0:?} is not a path inside a folder; make it relative, with no \"..\"")]
    Path(String),
    /// An earlier entry, on this line, has the same path.
    #[error("{} has {path:?} with another hash", line.map_or("an earlier entry".into(), |it| format!("line {it}")))]
    Conflict {
        /// None in a Metalink.
        line: Option<u64>,
        /// The path.
        path: String,
    },
    /// It has no entry with this name.
    #[error("it has no line for {0:?}; check that it is the list for this release")]
    NotListed(String),
    /// The URL to look up ends in no name.
    #[error("the URL has no file name to look up in it; give the file's own URL")]
    NoFileName,
    /// It starts as a clearsigned message, but is not exactly one.
    #[error(
        "it is not one whole clearsigned message; download it again, or take its text from `gpgv --output -`"
    )]
    Clearsigned,
    /// It is the signature that publishers put beside a list.
    #[error(
        "it is a signature, not a list of checksums; give the list that it signs, such as SHA256SUMS"
    )]
    Signature,
    /// It is HTML.
    #[error("it is a web page, not a list; use the URL that downloads the list itself")]
    Page,
    /// It is malformed XML, for this reason.
    #[error("it is not well-formed XML: {0}; download it again")]
    Xml(String),
    /// It is XML of another kind.
    #[error(
        "it is not a Metalink 4 with files; use the .meta4 file, since version 3 (.metalink) is not read"
    )]
    NotMetalink,
    /// It is a Metalink that is too large.
    #[error("it is over the limit of 32 MiB for a Metalink; split it")]
    MetalinkTooLarge,
}

impl ListError {
    pub(super) fn at(line: Option<u64>, problem: ListProblem) -> Self {
        Self { name: String::new(), line, problem }
    }
}

impl From<ListProblem> for ListError {
    fn from(problem: ListProblem) -> Self {
        Self::at(None, problem)
    }
}

impl fmt::Display for ListError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "{:?}, line {line}: {}", self.name, self.problem),
            None => write!(f, "{:?}: {}", self.name, self.problem),
        }
    }
}
