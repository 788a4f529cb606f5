//! Directories: a canonical list of files, stored as a blob of JSON Lines.

mod entry;
mod resolve;

use baostream_encoding::{ClaimedLen, Hash};
use entry::Line;
pub use entry::{Entry, Member, Symlink};
pub use resolve::Resolved;

/// The files, links and empty folders of a tree. Equal trees have equal bytes, and so
/// equal hashes.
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
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Directory {
    members: Vec<Member>,
    symlinks: Vec<Symlink>,
    empty_folders: Vec<String>,
}

/// The first line of a directory that has a symlink or an empty folder.
const ARCHIVE_HEADER: &[u8] = b"{\"baostream-dir\":2}\n";

impl Directory {
    /// The first line of a directory that has only files. That of any other is as
    /// long: [`Directory::is_header`] knows them all.
    pub const HEADER: &[u8] = b"{\"baostream-dir\":1}\n";
    /// The most bytes that a directory's blob may have: room for about 1.5 million
    /// files. It is held in memory, so a reader refuses a longer one unread.
    pub const MAX_LEN: u64 = 256 << 20;
    /// The most bytes that a path may have. Linux opens no longer one.
    pub const MAX_PATH: usize = 4096;

    /// The directory of these members, in any order.
    pub fn new(members: Vec<Member>) -> Result<Self, DirectoryError> {
        Self::archive(members, Vec::new(), Vec::new())
    }

    /// The directory of these files, links and empty folders, each in any order.
    /// With only files it is the same as [`Directory::new`] makes.
    pub fn archive(
        mut members: Vec<Member>,
        mut symlinks: Vec<Symlink>,
        mut empty_folders: Vec<String>,
    ) -> Result<Self, DirectoryError> {
        members.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        symlinks.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        empty_folders.sort_unstable();
        let directory = Self { members, symlinks, empty_folders };
        let mut size = Self::HEADER.len();
        let mut line = Vec::new();
        for entry in directory.entries() {
            line.clear();
            entry.write(&mut line);
            size += line.len();
        }
        Self::check_len(size as u64)?;
        directory.checked()
    }

    /// Whether a blob whose first `HEADER.len()` bytes are these may be a directory.
    pub fn is_header(bytes: &[u8]) -> bool {
        bytes == Self::HEADER || bytes == ARCHIVE_HEADER
    }

    /// Reads a directory's blob. Only the canonical spelling is accepted.
    pub fn parse(bytes: &[u8]) -> Result<Self, DirectoryError> {
        let parts = bytes.split_at_checked(Self::HEADER.len());
        let (header, lines) = parts
            .filter(|(header, _)| Self::is_header(header))
            .ok_or(DirectoryError::NotADirectory)?;
        Self::check_len(bytes.len() as u64)?;
        let directory = Self::parse_part(header, lines, 2)?;
        if header != directory.header() {
            return Err(DirectoryError::NotCanonical { line: 1 });
        }
        Ok(directory)
    }

    /// Reads some whole `lines` of the directory that starts with `header`, as a directory of their
    /// own. The first of them has the number `first_line`, for messages.
    pub fn parse_part(
        header: &[u8],
        lines: &[u8],
        first_line: usize,
    ) -> Result<Self, DirectoryError> {
        let mut directory = Self::default();
        let mut last = String::new();
        let mut spelled = Vec::new();
        for (text, line) in lines.split_inclusive(|byte| *byte == b'\n').zip(first_line..) {
            let entry = directory.push(text).ok_or(DirectoryError::NotCanonical { line })?;
            spelled.clear();
            entry.write(&mut spelled);
            let is_allowed = header == ARCHIVE_HEADER || matches!(entry, Entry::File(_));
            if spelled != text || entry.path() < last.as_str() || !is_allowed {
                return Err(DirectoryError::NotCanonical { line });
            }
            entry.path().clone_into(&mut last);
        }
        directory.checked()
    }

    /// Adds the entry on a line, however that is spelled.
    fn push(&mut self, text: &[u8]) -> Option<Entry<'_>> {
        let line: Line = serde_json::from_slice(text).ok()?;
        if let Some(target) = line.link {
            self.symlinks.push(Symlink::new(line.path, target));
            self.symlinks.last().map(Entry::Symlink)
        } else if line.folder.is_some() {
            self.empty_folders.push(line.path.into());
            self.empty_folders.last().map(|path| Entry::EmptyFolder(path))
        } else {
            let hash = Hash::from_hex(line.hash?).ok()?;
            let size = line.size?.parse().ok()?;
            let member = Member::new(line.path, hash, ClaimedLen::new(size), line.executable?);
            self.members.push(member);
            self.members.last().map(Entry::File)
        }
    }

    /// Refuses a blob of `len` bytes if that is more than [`Directory::MAX_LEN`].
    pub fn check_len(len: u64) -> Result<(), DirectoryError> {
        if len > Self::MAX_LEN { Err(DirectoryError::TooLarge) } else { Ok(()) }
    }

    /// Its blob.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.header().to_vec();
        self.entries().for_each(|entry| entry.write(&mut bytes));
        bytes
    }

    fn header(&self) -> &'static [u8] {
        let has_only_files = self.symlinks.is_empty() && self.empty_folders.is_empty();
        if has_only_files { Self::HEADER } else { ARCHIVE_HEADER }
    }

    /// Its files, sorted by the bytes of their paths.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// Its symbolic links, sorted likewise.
    pub fn symlinks(&self) -> &[Symlink] {
        &self.symlinks
    }

    /// The paths of its empty folders, sorted likewise.
    pub fn empty_folders(&self) -> &[String] {
        &self.empty_folders
    }

    /// Its files, links and empty folders together, sorted likewise.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let mut next = [0; 3];
        std::iter::from_fn(move || {
            let heads = self.at(next).into_iter().zip(0..);
            let heads = heads.filter_map(|(entry, kind)| Some((entry?, kind)));
            let (entry, kind) = heads.min_by_key(|(entry, _)| entry.path())?;
            next[kind] += 1;
            Some(entry)
        })
    }

    /// The file, the link and the empty folder with these indexes.
    fn at(&self, [member, link, folder]: [usize; 3]) -> [Option<Entry<'_>>; 3] {
        [
            self.members.get(member).map(Entry::File),
            self.symlinks.get(link).map(Entry::Symlink),
            self.empty_folders.get(folder).map(|path| Entry::EmptyFolder(path)),
        ]
    }

    /// Of each kind, the first entry that does not sort before `path`.
    fn first_from(&self, path: &str) -> impl Iterator<Item = Entry<'_>> + use<'_> {
        let indexes = [
            self.members.partition_point(|member| member.path.as_str() < path),
            self.symlinks.partition_point(|link| link.path.as_str() < path),
            self.empty_folders.partition_point(|folder| folder.as_str() < path),
        ];
        self.at(indexes).into_iter().flatten()
    }

    /// The place among its [members](Directory::members) of the file that is listed at `path`.
    pub fn position(&self, path: &str) -> Option<usize> {
        self.members.binary_search_by(|member| member.path.as_str().cmp(path)).ok()
    }

    /// The file that is listed at `path`. [`Directory::resolve_file`] also follows links.
    pub fn get(&self, path: &str) -> Option<&Member> {
        Some(&self.members[self.position(path)?])
    }

    /// The file, link or empty folder at `path`.
    pub fn entry(&self, path: &str) -> Option<Entry<'_>> {
        self.first_from(path).find(|entry| entry.path() == path)
    }

    /// Whether any entry lies under the folder `path`.
    pub fn has_folder(&self, path: &str) -> bool {
        let folder = format!("{path}/");
        self.first_from(&folder).any(|entry| entry.path().starts_with(&folder))
    }

    /// The names in the folder `path`, each with its entry. A folder that holds anything has none.
    /// The top has the empty path.
    pub fn children(
        &self,
        path: &str,
    ) -> impl Iterator<Item = (&str, Option<Entry<'_>>)> + use<'_> {
        let folder = if path.is_empty() { String::new() } else { format!("{path}/") };
        let mut from = folder.clone();
        std::iter::from_fn(move || {
            let entry = self.first_from(&from).min_by_key(|entry| entry.path())?;
            let rest = entry.path().strip_prefix(&folder)?;
            let (name, entry) = match rest.split_once('/') {
                Some((name, _)) => (name, None),
                None => (rest, Some(entry)),
            };
            // `0` follows the slash, so this passes over all that is in that folder.
            from = format!("{folder}{name}{}", if entry.is_none() { '0' } else { '\0' });
            Some((name, entry))
        })
    }

    /// What lies under the folder `path`, as a directory of its own, if there is
    /// such a folder.
    pub fn subtree(&self, path: &str) -> Option<Self> {
        let folder = format!("{path}/");
        let mut subtree = Self::default();
        for entry in self.entries() {
            let Some(path) = entry.path().strip_prefix(&folder).map(String::from) else { continue };
            match entry {
                Entry::File(member) => subtree.members.push(Member { path, ..*member }),
                Entry::Symlink(link) => subtree.symlinks.push(Symlink::new(path, &link.target)),
                Entry::EmptyFolder(_) => subtree.empty_folders.push(path),
            }
        }
        let is_listed = matches!(self.entry(path), Some(Entry::EmptyFolder(_)));
        (is_listed || self.has_folder(path)).then_some(subtree)
    }

    /// Keeps only the entries for which `keep` is true.
    pub fn retain(&mut self, mut keep: impl FnMut(Entry<'_>) -> bool) {
        self.members.retain(|member| keep(Entry::File(member)));
        self.symlinks.retain(|link| keep(Entry::Symlink(link)));
        self.empty_folders.retain(|path| keep(Entry::EmptyFolder(path)));
    }

    fn checked(self) -> Result<Self, DirectoryError> {
        let mut last = None;
        for path in self.entries().map(Entry::path) {
            if path.len() > Self::MAX_PATH {
                return Err(DirectoryError::LongPath(path.chars().take(40).collect()));
            }
            if path.split('/').any(|segment| matches!(segment, "" | "." | "..")) {
                return Err(DirectoryError::Path(path.into()));
            }
            if last.replace(path) == Some(path) || self.has_folder(path) {
                return Err(DirectoryError::Duplicate(path.into()));
            }
        }
        let is_void = |link: &&Symlink| link.target.is_empty() || link.target.contains('\0');
        match self.symlinks.iter().find(is_void) {
            Some(link) => Err(DirectoryError::Target(link.path.clone())),
            None => Ok(self),
        }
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
    /// A path stands twice, or another lies under that of a file, link or empty folder.
    #[error("the directory has {0:?} twice")]
    Duplicate(String),
    /// It is longer than [`Directory::MAX_LEN`].
    #[error("the directory's list of files is over the limit of 256 MiB")]
    TooLarge,
    /// A path that starts so is longer than [`Directory::MAX_PATH`].
    #[error("the path that starts with {0:?} is over the limit of 4,096 bytes")]
    LongPath(String),
    /// The link at this path has a target that no file system could hold.
    #[error("the target of the directory's link {0:?} is empty or has a NUL")]
    Target(String),
    /// A file does not have the size that is listed for it.
    #[error("the directory lists {0} bytes, and the file with that hash has another size")]
    WrongSize(u64),
    /// A link on the way to a file cannot be followed.
    #[error("the link {path:?} to {target:?} leads to nothing inside the directory")]
    BrokenLink {
        /// The link's path.
        path: String,
        /// What it points to.
        target: String,
    },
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
            Directory::parse(b"{\"baostream-dir\":3}\n"),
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
    }

    #[test]
    fn a_path_has_at_most_4096_bytes() {
        let path = "a/".repeat(2047) + "aa";
        assert!(parse(&[line(&path)]).is_ok());
        assert_eq!(parse(&[line(&(path + "a"))]), Err(DirectoryError::LongPath("a/".repeat(20))));
    }

    #[test]
    fn each_child_of_a_folder_comes_once() {
        let paths = ["a.b", "a/b/c", "a/b/d", "a/b0", "a0", "b"];
        let directory = parse(&paths.map(line)).unwrap();
        let children =
            |path| Vec::from_iter(directory.children(path).map(|(name, it)| (name, it.is_some())));
        assert_eq!(children(""), [("a.b", true), ("a", false), ("a0", true), ("b", true)]);
        assert_eq!(children("a"), [("b", false), ("b0", true)]);
        assert_eq!(children("b"), []);
    }

    const LINK: &str = "{\"link\":\"../b\",\"path\":\"a/l\"}\n";
    const FOLDER: &str = "{\"folder\":true,\"path\":\"a/e\"}\n";

    fn parse_archive(lines: &[&str]) -> Result<Directory, DirectoryError> {
        Directory::parse(&[ARCHIVE_HEADER, lines.concat().as_bytes()].concat())
    }

    #[test]
    fn links_and_empty_folders_are_sorted_among_the_files() {
        let member = |path| Member::new(path, Hash::from([0xab; 32]), ClaimedLen::new(12), false);
        let members = vec![member("b"), member("a/f")];
        let link = Symlink::new("a/l", "../b");
        let directory =
            Directory::archive(members, vec![link.clone()], vec!["a/e".into()]).unwrap();
        let lines = [FOLDER, &line("a/f"), LINK, &line("b")];
        assert_eq!(directory.to_bytes(), [ARCHIVE_HEADER, lines.concat().as_bytes()].concat());
        assert_eq!(parse_archive(&lines).as_ref(), Ok(&directory));
        assert_eq!(directory.members(), [member("a/f"), member("b")]);
        assert_eq!(directory.entry("a/l"), Some(Entry::Symlink(&link)));

        let subtree = directory.subtree("a").unwrap();
        assert_eq!(Vec::from_iter(subtree.entries().map(Entry::path)), ["e", "f", "l"]);
        assert_eq!(directory.subtree("a/e"), Some(Directory::default()));
        assert_eq!([directory.subtree("a/l"), directory.subtree("b")], [None, None]);
    }

    #[test]
    fn a_tree_has_one_header_and_its_entries_one_spelling() {
        let at = |line| Err(DirectoryError::NotCanonical { line });
        assert_eq!(parse_archive(&[]), at(1));
        assert_eq!(parse_archive(&[&line("a")]), at(1));
        assert_eq!(parse(&[LINK.into()]), at(2));
        assert_eq!(parse_archive(&[LINK, FOLDER]), at(3));
        assert_eq!(parse_archive(&[&FOLDER.replace("true", "false")]), at(2));
        assert_eq!(parse_archive(&[&LINK.replace("{", "{\"folder\":true,")]), at(2));
    }

    #[test]
    fn links_and_folders_that_clash_are_refused() {
        let twice = |path: &str| Err(DirectoryError::Duplicate(path.into()));
        assert_eq!(parse_archive(&[LINK, &line("a/l/x")]), twice("a/l"));
        assert_eq!(parse_archive(&[LINK, &line("a/l")]), twice("a/l"));
        assert_eq!(parse_archive(&[FOLDER, &line("a/e/x")]), twice("a/e"));
        assert_eq!(parse_archive(&[FOLDER, FOLDER]), twice("a/e"));
        assert_eq!(parse_archive(&[&line("a"), LINK]), twice("a"));
        for target in ["", "\\u0000"] {
            let void = Err(DirectoryError::Target("a/l".into()));
            assert_eq!(parse_archive(&[&LINK.replace("../b", target)]), void);
        }
    }
}
