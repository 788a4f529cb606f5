//! Finds members that a file system would take for one file.
//!
//! File systems differ in which names they hold equal, so names that might be are
//! picked out generously, and the file system itself is then asked about those.

use crate::filesystem::temporary::PREFIX;
use crate::folder::check_member;
use baostream_blob::Error;
use baostream_protocol::{Directory, Entry};
use icu_normalizer::DecomposingNormalizerBorrowed;
use std::fs::{self, File};
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::io::ErrorKind;
use std::path::Path;

/// A member, or a folder on the way to one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Node<'a> {
    /// The same for all paths that might be taken for each other.
    key: u64,
    /// A link counts as a file.
    is_file: bool,
    path: &'a str,
}

/// Refuses a directory whose members cannot all be written under `folder`: one has a
/// name that is not safe there, or two are [`Error::Collision`], as `README` and `readme`
/// are where case is ignored. Folders that differ in that way merge, and lose nothing.
///
/// This blocks. `folder` need not exist, and is left as it was.
pub fn check_members(folder: &Path, directory: &Directory) -> Result<(), Error> {
    directory.entries().try_for_each(|entry| check_member(folder, entry.path()))?;
    let nodes = nodes(directory);
    let is_suspect = |alike: &&[Node]| alike.len() > 1 && alike.iter().any(|node| node.is_file);
    let mut suspects = nodes.chunk_by(|a, b| a.key == b.key).filter(is_suspect).peekable();
    if suspects.peek().is_none() {
        return Ok(());
    }
    let nearest = folder.ancestors().find(|above| above.is_dir()).unwrap_or(".".as_ref());
    let trial = tempfile::Builder::new().prefix(PREFIX).tempdir_in(nearest);
    let trial = trial.map_err(Error::at(folder))?;
    match suspects.find_map(|alike| try_out(trial.path(), alike)) {
        Some(members) => {
            Err(Error::Collision { folder: folder.to_owned(), members: members.map(Into::into) })
        }
        None => Ok(()),
    }
}

/// Each file and folder once, sorted so that those alike are adjacent, folders first.
fn nodes(directory: &Directory) -> Vec<Node<'_>> {
    let state = RandomState::new();
    let mut nodes = Vec::new();
    let mut previous = "";
    for entry in directory.entries() {
        let path = entry.path();
        let is_folder = matches!(entry, Entry::EmptyFolder(_));
        // Entries are sorted, so a folder is new unless the one before was in it too.
        let shared = path.bytes().zip(previous.bytes()).take_while(|(a, b)| a == b).count();
        let mut hasher = state.build_hasher();
        let mut start = 0;
        for name in path.split('/') {
            let end = start + name.len();
            fold(name).hash(&mut hasher);
            if end >= shared {
                let key = hasher.finish();
                let is_file = end == path.len() && !is_folder;
                nodes.push(Node { key, is_file, path: &path[..end] });
            }
            start = end + 1;
        }
        previous = path;
    }
    nodes.sort_unstable();
    nodes
}

/// A name without what some file system ignores: case, Unicode form, marks that have
/// no width (HFS+), and dots and spaces at its end (Windows, FAT).
fn fold(name: &str) -> String {
    let name = name.trim_end_matches(['.', ' ']);
    if name.is_ascii() {
        return name.to_ascii_uppercase();
    }
    let has_width = |c: &char| !matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{feff}');
    let decomposed = DecomposingNormalizerBorrowed::new_nfkd().normalize_iter(name.chars());
    decomposed.filter(has_width).flat_map(char::to_lowercase).flat_map(char::to_uppercase).collect()
}

/// Makes these under `trial`, and returns two that turn out to be one. Any other
/// failure is left for the real write to report.
fn try_out<'a>(trial: &Path, alike: &[Node<'a>]) -> Option<[&'a str; 2]> {
    for (index, node) in alike.iter().enumerate() {
        let path = trial.join(node.path);
        let made = match node.is_file {
            true => fs::create_dir_all(path.parent()?).map(|()| File::create_new(&path)),
            false => fs::create_dir_all(&path).map(|()| File::open(&path)),
        };
        if let Ok(Err(error)) = made
            && error.kind() == ErrorKind::AlreadyExists
        {
            let is_it = |other: &&Node| {
                same_file::is_same_file(trial.join(other.path), &path).unwrap_or(false)
            };
            // FUSE may give each spelling an inode number of its own.
            let other = alike[..index].iter().find(is_it).unwrap_or(&alike[0]);
            return Some([other.path, node.path]);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use baostream_encoding::ClaimedLen;
    use baostream_protocol::{Member, Symlink};

    fn alike(paths: &[&str]) -> Vec<String> {
        let member = |path: &&str| Member::new(*path, [0; 32].into(), ClaimedLen::new(0), false);
        let directory = Directory::new(paths.iter().map(member).collect()).unwrap();
        let nodes = nodes(&directory);
        let groups = nodes.chunk_by(|a, b| a.key == b.key).filter(|group| group.len() > 1);
        let mut paths = Vec::from_iter(groups.flatten().map(|node| node.path.to_owned()));
        paths.sort();
        paths
    }

    #[test]
    fn names_that_some_file_system_holds_equal_are_picked_out() {
        for pair in [
            ["README", "readme"],
            ["e\u{301}", "\u{e9}"],
            ["E\u{301}", "\u{e9}"],
            ["SS", "\u{1e9e}"],
            ["k", "\u{212a}"],
            ["a", "a. "],
            ["ab", "a\u{200c}b"],
            ["\u{1112}\u{1161}", "\u{d558}"],
        ] {
            assert_eq!(alike(&pair), pair);
        }
        assert_eq!(alike(&["A/x", "a/X", "a/y"]), ["A", "A/x", "a", "a/X"]);
        assert_eq!(alike(&["A", "a.b", "a/x", "a/y"]), ["A", "a"]);
        assert_eq!(alike(&["a/b", "a/c/b", "ab", "b", "e", "\u{e9}"]), [""; 0]);
    }

    #[test]
    fn a_link_is_taken_as_a_file_and_an_empty_folder_as_a_folder() {
        let links = vec![Symlink::new("A", "..")];
        let directory = Directory::archive(Vec::new(), links, vec!["a".into()]).unwrap();
        let [folder, link] = nodes(&directory)[..] else { panic!("there are two entries") };
        assert_eq!((folder.path, folder.is_file, link.is_file), ("a", false, true));
        assert_eq!(folder.key, link.key);
    }
}
