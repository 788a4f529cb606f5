//! All that a folder holds, as a value that can be compared.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

/// Each path below a folder, and what is there.
pub type Contents = BTreeMap<String, Item>;

#[derive(Clone, PartialEq, Eq)]
pub enum Item {
    File(Vec<u8>),
    Executable(Vec<u8>),
    Link(PathBuf),
    Folder,
}

impl fmt::Debug for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |bytes: &[u8]| {
            format!("{} bytes, {:.8}", bytes.len(), baostream_harness::hash(bytes).to_hex())
        };
        match self {
            Self::File(bytes) => write!(f, "a file of {}", describe(bytes)),
            Self::Executable(bytes) => write!(f, "a program of {}", describe(bytes)),
            Self::Link(target) => write!(f, "a link to {target:?}"),
            Self::Folder => write!(f, "a folder"),
        }
    }
}

pub fn contents(folder: &Path) -> Contents {
    let mut found = Contents::new();
    for entry in fs::read_dir(folder).unwrap() {
        let entry = entry.unwrap();
        let name = entry.file_name().into_string().unwrap();
        let metadata = entry.metadata().unwrap();
        // Wine makes no links, so they are not compared on Windows.
        if cfg!(windows) && metadata.is_symlink() {
            continue;
        }
        let item = if metadata.is_dir() {
            for (path, item) in contents(&entry.path()) {
                found.insert(format!("{name}/{path}"), item);
            }
            Item::Folder
        } else if metadata.is_symlink() {
            Item::Link(fs::read_link(entry.path()).unwrap())
        } else if baostream_harness::is_executable(&metadata) {
            Item::Executable(fs::read(entry.path()).unwrap())
        } else {
            Item::File(fs::read(entry.path()).unwrap())
        };
        found.insert(name, item);
    }
    found
}
