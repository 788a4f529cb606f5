//! What a directory lists, and the line that stands for each.

use baostream_encoding::{ClaimedLen, Hash};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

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
}

/// A symbolic link in a directory.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Symlink {
    /// Its path, with `/` between the segments.
    pub path: String,
    /// What it points to. That may be anywhere, outside the tree too.
    pub target: String,
}

impl Symlink {
    /// A link. Its path and target are checked when it joins a directory.
    pub fn new(path: impl Into<String>, target: impl Into<String>) -> Self {
        Self { path: path.into(), target: target.into() }
    }
}

/// Anything that a directory lists.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entry<'a> {
    /// A file.
    File(&'a Member),
    /// A symbolic link.
    Symlink(&'a Symlink),
    /// The path of a folder with nothing in it.
    EmptyFolder(&'a str),
}

impl<'a> Entry<'a> {
    /// Its path, with `/` between the segments.
    pub fn path(self) -> &'a str {
        match self {
            Self::File(member) => &member.path,
            Self::Symlink(link) => &link.path,
            Self::EmptyFolder(path) => path,
        }
    }

    /// Appends its line. serde_json escapes strings as RFC 8785 requires.
    pub(super) fn write(self, bytes: &mut Vec<u8>) {
        let mut line = Line { path: self.path().into(), ..Line::default() };
        let hex;
        match self {
            Self::File(member) => {
                hex = member.hash.to_hex();
                line.executable = Some(member.executable);
                line.hash = Some(&hex);
                line.size = Some(member.size.unverified().to_string());
            }
            Self::Symlink(link) => line.link = Some(link.target.as_str().into()),
            Self::EmptyFolder(_) => line.folder = Some(true),
        }
        serde_json::to_writer(&mut *bytes, &line).expect("strings and bools always serialise");
        bytes.push(b'\n');
    }
}

/// The keys of all kinds of line, in RFC 8785's order.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executable: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<Cow<'a, str>>,
    pub path: Cow<'a, str>,
    /// A string, because JSON numbers end at 2^53.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<String>,
}
