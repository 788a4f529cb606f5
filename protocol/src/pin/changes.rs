//! What differs between two pins of the same data.

use super::Pin;
use crate::{Directory, Entry};
use baostream_encoding::Hash;
use std::collections::BTreeMap;
use std::fmt;

/// A file or link that two pins differ in.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// Its path, or the name of a lone file.
    pub path: String,
    /// How they differ.
    pub kind: ChangeKind,
}

/// How two pins differ in a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChangeKind {
    /// Only the new one has it.
    Added,
    /// It has other content.
    Changed,
    /// Only the old one has it.
    Removed,
}

#[derive(PartialEq)]
enum Content<'a> {
    File(Hash),
    Link(&'a str),
}

impl Pin {
    /// The changes from this pin to `new`, sorted by path.
    pub fn changes(&self, new: &Self) -> Vec<Change> {
        // A lone file is the same under any name.
        let mut before = contents(self, &new.head.name);
        let mut changes = Vec::new();
        for (path, content) in contents(new, &new.head.name) {
            let kind = match before.remove(path) {
                None => ChangeKind::Added,
                Some(old) if old != content => ChangeKind::Changed,
                Some(_) => continue,
            };
            changes.push(Change { path: path.into(), kind });
        }
        for path in before.into_keys() {
            changes.push(Change { path: path.into(), kind: ChangeKind::Removed });
        }
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        changes
    }
}

fn contents<'a>(pin: &'a Pin, name: &'a str) -> BTreeMap<&'a str, Content<'a>> {
    let Some(entries) = pin.directory().map(Directory::entries) else {
        return BTreeMap::from([(name, Content::File(pin.hash()))]);
    };
    let content = |entry| match entry {
        Entry::File(file) => Some((entry.path(), Content::File(file.hash))),
        Entry::Symlink(link) => Some((entry.path(), Content::Link(&link.target))),
        Entry::EmptyFolder(_) => None,
    };
    entries.filter_map(content).collect()
}

impl fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Added => "added",
            Self::Changed => "changed",
            Self::Removed => "removed",
        })
    }
}
