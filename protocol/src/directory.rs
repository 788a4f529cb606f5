//! Directories: a canonical list of files, stored as a blob of JSON Lines.

use baostream_encoding::{ClaimedLen, Hash};
use serde::{Deserialize, Serialize};

/// The files of a tree. Equal trees have equal bytes, and so equal hashes.
///
/// ```
/// use baostream_encoding::{ClaimedLen, Params};
/// use baostream_protocol::{Directory, Member};
///
/// let hash = Params::default().outboard(b"hello").1.hash();
/// let directory = Directory::new(vec![Member::new("docs/a.txt", hash, ClaimedLen::new(5), false)])?;
/// assert_eq!(Directory::parse(&directory.to_bytes())?, directory);
/// # Ok::<(), baostream_protocol::DirectoryError>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Directory(Vec<Member>);

/// A file in a directory.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Its path, with `/` between the segments.
    pub path: String,
    /// Its hash.
    pub hash: Hash,
    /// Its size, as the directory's author claims it.
    pub size: ClaimedLen,
    /// Whether it is a program.
    pub executable: bool,
}

impl Member {
    /// A member. Its path is checked when it joins a directory.
    pub fn new(
        path: impl Into<String>,
        hash: Hash,
        size: impl Into<ClaimedLen>,
        executable: bool,
    ) -> Self {
        Self { path: path.into(), hash, size: size.into(), executable }
    }

    /// Its line, with the keys in RFC 8785's order. serde_json escapes strings as
    /// that requires, and the size is a string because JSON numbers end at 2^53.
    fn line(&self) -> Vec<u8> {
        let line = Line {
            executable: self.executable,
            hash: self.hash.to_string(),
            path: self.path.clone(),
            size: self.size.unverified().to_string(),
        };
        let mut bytes = serde_json::to_vec(&line).expect("strings and a bool always serialise");
        bytes.push(b'\n');
        bytes
    }

    fn from_line(bytes: &[u8]) -> Option<Self> {
        let line: Line = serde_json::from_slice(bytes).ok()?;
        let size = ClaimedLen::new(line.size.parse().ok()?);
        let member = Self::new(line.path, Hash::from_hex(line.hash).ok()?, size, line.executable);
        (member.line() == bytes).then_some(member)
    }
}

#[derive(Serialize, Deserialize)]
struct Line {
    executable: bool,
    hash: String,
    path: String,
    size: String,
}

impl Directory {
    /// The first line of every directory.
    pub const HEADER: &[u8] = b"{\"baostream-dir\":1}\n";
    /// The most bytes that a directory's blob may have: room for about 1.5 million
    /// files. It is held in memory, so a reader refuses a longer one unread.
    pub const MAX_LEN: u64 = 256 << 20;

    /// The directory of these members, in any order.
    pub fn new(mut members: Vec<Member>) -> Result<Self, DirectoryError> {
        members.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        let size: usize = members.iter().map(|member| member.line().len()).sum();
        Self::check_len((Self::HEADER.len() + size) as u64)?;
        Self(members).checked()
    }

    /// Reads a directory's blob. Only the canonical spelling is accepted.
    pub fn parse(bytes: &[u8]) -> Result<Self, DirectoryError> {
        let lines = bytes.strip_prefix(Self::HEADER).ok_or(DirectoryError::NotADirectory)?;
        Self::check_len(bytes.len() as u64)?;
        let mut members: Vec<Member> = Vec::new();
        for (text, line) in lines.split_inclusive(|byte| *byte == b'\n').zip(2..) {
            let in_order = |new: &Member| members.last().is_none_or(|last| last.path <= new.path);
            let member = Member::from_line(text).filter(in_order);
            members.push(member.ok_or(DirectoryError::NotCanonical { line })?);
        }
        Self(members).checked()
    }

    /// Refuses a blob of `len` bytes if that is more than [`Directory::MAX_LEN`].
    pub fn check_len(len: u64) -> Result<(), DirectoryError> {
        if len > Self::MAX_LEN { Err(DirectoryError::TooLarge) } else { Ok(()) }
    }

    /// Its blob.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Self::HEADER.to_vec();
        self.0.iter().for_each(|member| bytes.extend(member.line()));
        bytes
    }

    /// Its members, sorted by the bytes of their paths.
    pub fn members(&self) -> &[Member] {
        &self.0
    }

    /// The member at `path`.
    pub fn get(&self, path: &str) -> Option<&Member> {
        let index = self.0.binary_search_by(|member| member.path.as_str().cmp(path));
        Some(&self.0[index.ok()?])
    }

    /// Whether any member lies under the folder `path`.
    pub fn has_folder(&self, path: &str) -> bool {
        let folder = format!("{path}/");
        let first = self.0.get(self.0.partition_point(|member| member.path < folder));
        first.is_some_and(|member| member.path.starts_with(&folder))
    }

    fn checked(self) -> Result<Self, DirectoryError> {
        for (index, Member { path, .. }) in self.0.iter().enumerate() {
            if path.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
                return Err(DirectoryError::Path(path.clone()));
            }
            let repeated = self.0[..index].last().is_some_and(|last| last.path == *path);
            if repeated || self.has_folder(path) {
                return Err(DirectoryError::Duplicate(path.clone()));
            }
        }
        Ok(self)
    }
}

/// Why a blob or a list of files is not a directory.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DirectoryError {
    /// The first line is not a directory's.
    #[error("the blob is not a directory")]
    NotADirectory,
    /// A line is malformed, out of order, or spelled in another way.
    #[error("line {line} of the directory is not in canonical form")]
    NotCanonical {
        /// The line's number, from 1.
        line: usize,
    },
    /// A path has a segment that is empty, `.` or `..`.
    #[error("the directory's path {0:?} has an empty, \".\" or \"..\" segment")]
    Path(String),
    /// A path stands twice, as two files or as a file and a folder.
    #[error("the directory has {0:?} twice")]
    Duplicate(String),
    /// It is longer than [`Directory::MAX_LEN`].
    #[error("the directory's list of files is over the limit of 256 MiB")]
    TooLarge,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(path: &str) -> String {
        let hash = "ab".repeat(32);
        format!(
            "{{\"executable\":false,\"hash\":\"{hash}\",\"path\":\"{path}\",\"size\":\"12\"}}\n"
        )
    }

    fn parse(lines: &[String]) -> Result<Directory, DirectoryError> {
        Directory::parse(&[Directory::HEADER, lines.concat().as_bytes()].concat())
    }

    #[test]
    fn members_are_written_sorted_and_canonical() {
        let member = |path| Member::new(path, Hash::from([0xab; 32]), ClaimedLen::new(12), false);
        let directory =
            Directory::new(vec![member("é\n\u{1f}\""), member("a/b"), member("a.b")]).unwrap();
        let lines = [line("a.b"), line("a/b"), line("é\\n\\u001f\\\"")];
        assert_eq!(directory.to_bytes(), [Directory::HEADER, lines.concat().as_bytes()].concat());
        assert_eq!(parse(&lines), Ok(directory));
    }

    #[test]
    fn other_spellings_are_refused() {
        let good = line("a");
        for (from, to) in [
            ("\n", "\r\n"),
            ("\n", ""),
            (":f", ": f"),
            ("ab", "AB"),
            ("\"12", "\"012"),
            ("\"a\"", "\"\\u0061\""),
            ("}", ",\"x\":1}"),
        ] {
            assert_eq!(
                parse(&[good.replacen(from, to, 1)]),
                Err(DirectoryError::NotCanonical { line: 2 }),
                "{to}"
            );
        }
        assert_eq!(parse(&[line("b"), good]), Err(DirectoryError::NotCanonical { line: 3 }));
        assert_eq!(
            Directory::parse(b"{\"baostream-dir\":2}\n"),
            Err(DirectoryError::NotADirectory)
        );
    }

    #[test]
    fn paths_that_escape_or_clash_are_refused() {
        for path in ["", "/etc/x", "a//b", "a/", "./a", "../a", "a/../b"] {
            assert_eq!(parse(&[line(path)]), Err(DirectoryError::Path(path.into())));
        }
        let twice = Err(DirectoryError::Duplicate("a".into()));
        assert_eq!(parse(&[line("a"), line("a")]), twice);
        assert_eq!(parse(&[line("a"), line("a.b"), line("a/b")]), twice);
        // This would take minutes if each of its folders were looked up.
        assert!(parse(&[line(&("a/".repeat(1 << 20) + "a"))]).is_ok());
    }
}
