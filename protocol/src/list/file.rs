//! One file of a list.

use super::ListProblem;
use crate::{Checksum, Mirror, Outline};
use baostream_encoding::Hash;

/// A file with its path, and its hash or a checksum or both.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedFile {
    path: String,
    hash: Option<Hash>,
    checksum: Option<Checksum>,
    outline: Option<Outline>,
    mirrors: Vec<Mirror>,
}

impl ListedFile {
    /// The file that goes to `path`, which has `/` between its segments.
    pub fn new(path: impl Into<String>, hash: Hash) -> Self {
        Self {
            path: path.into(),
            hash: Some(hash),
            checksum: None,
            outline: None,
            mirrors: Vec::new(),
        }
    }

    /// The same for a file that is known by a checksum.
    pub fn by_checksum(path: impl Into<String>, checksum: Checksum) -> Self {
        if let Some(hash) = checksum.certain_hash() {
            return Self::new(path, hash);
        }
        Self {
            path: path.into(),
            hash: None,
            checksum: Some(checksum),
            outline: None,
            mirrors: Vec::new(),
        }
    }

    /// Adds URLs that have this file.
    #[must_use]
    pub fn mirrors(mut self, mirrors: impl IntoIterator<Item = Mirror>) -> Self {
        self.mirrors.extend(mirrors);
        self
    }

    /// Where it goes in a folder.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Its path, if that is a single name which is safe in any folder.
    pub fn file_name(&self) -> Option<&str> {
        Some(self.path()).filter(|path| crate::mirror::is_safe_name(path))
    }

    /// Its BLAKE3 hash, if that is known.
    pub fn hash(&self) -> Option<Hash> {
        self.hash
    }

    /// Its checksum, which it has unless it has a hash.
    pub fn checksum(&self) -> Option<&Checksum> {
        self.checksum.as_ref()
    }

    /// What a Metalink says of its size and pieces.
    pub fn outline(&self) -> Option<&Outline> {
        self.outline.as_ref()
    }

    /// The URLs that have it.
    pub fn urls(&self) -> &[Mirror] {
        &self.mirrors
    }

    /// A file with whichever of the two are known, if either is.
    pub(super) fn by_any(
        path: String,
        hash: Option<Hash>,
        checksum: Option<Checksum>,
    ) -> Option<Self> {
        match (hash, checksum) {
            (Some(hash), checksum) => Some(Self { checksum, ..Self::new(path, hash) }),
            (None, Some(checksum)) => Some(Self::by_checksum(path, checksum)),
            (None, None) => None,
        }
    }

    pub(super) fn with_outline(self, outline: Option<Outline>) -> Self {
        Self { outline, ..self }
    }

    pub(super) fn renamed(self, path: &str) -> Self {
        Self { path: path.into(), ..self }
    }

    /// Whether its line has only a digest, or one of standard input.
    pub(super) fn is_unnamed(&self) -> bool {
        matches!(self.path(), "" | "-")
    }

    /// Takes in a second entry for this file, which is from line `first`. Their digests must be the
    /// same if they may be of one algorithm.
    pub(super) fn merge(&mut self, other: Self, first: Option<u64>) -> Result<(), ListProblem> {
        if self.digests().any(|ours| other.digests().any(|theirs| ours.contradicts(&theirs))) {
            return Err(ListProblem::Conflict { line: first, path: self.path.clone() });
        }
        self.hash = self.hash.or(other.hash);
        self.checksum = self.checksum.take().or(other.checksum);
        self.outline = self.outline.take().or(other.outline);
        self.mirrors.extend(other.mirrors);
        Ok(())
    }

    fn digests(&self) -> impl Iterator<Item = Checksum> {
        self.hash.map(Checksum::blake3).into_iter().chain(self.checksum.clone())
    }
}

/// Fails unless `path` stays below a folder.
pub(super) fn check_path(path: &str) -> Result<(), ListProblem> {
    if path.is_empty() {
        return Err(ListProblem::NoName);
    }
    if path.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
        return Err(ListProblem::Path(path.into()));
    }
    Ok(())
}
