//! Lists of files with their hashes or checksums: the lines of `sha256sum` and its kin, lines of
//! URLs, and Metalinks.
//!
//! A list may come from anyone, so it has limits, and no path in it leads out of a folder. Whether
//! its hashes are to be believed is for the caller to decide.

mod error;
mod file;
mod line;
mod metalink;
mod signed;
mod sums;

pub use error::{ListError, ListProblem};
pub use file::ListedFile;
pub use line::SumLine;

use crate::{Directory, Mirror};
use std::collections::BTreeSet;
use std::collections::hash_map::{Entry, HashMap};

/// The text of a list, with the name that it goes by.
///
/// ```
/// use baostream_protocol::List;
///
/// let text = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad *docs/a.txt\r\n";
/// let list = List::new("SHA256SUMS", text.as_bytes())?;
/// assert_eq!(list.files()?[0].path(), "docs/a.txt");
/// let file = list.find(&"https://dl.example/docs/a.txt".parse()?)?;
/// assert!(file.checksum().is_some());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct List {
    name: String,
    text: String,
}

/// What a list says of a file, and on which line unless it is a Metalink.
type Row = (Option<u64>, Result<ListedFile, ListProblem>);

impl List {
    /// The most bytes in a list. It is held in memory, as a directory is.
    pub const MAX_LEN: u64 = Directory::MAX_LEN;
    /// The most bytes in a line, except in a Metalink.
    pub const MAX_LINE: usize = 64 << 10;

    /// Takes UTF-8, or UTF-16 with a byte order mark. A `name` such as `B2SUMS` tells what the
    /// digests are that have no tag.
    pub fn new(name: &str, bytes: &[u8]) -> Result<Self, ListError> {
        if bytes.len() as u64 > Self::MAX_LEN {
            return Err(ListError { name: name.into(), ..ListProblem::TooLarge.into() });
        }
        if signed::is_signature(bytes) {
            return Err(ListError { name: name.into(), ..ListProblem::Signature.into() });
        }
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        Ok(Self { name: name.into(), text: text.into_owned() })
    }

    /// Whether reading can stop after `start`, since [`List::new`] or the parser will refuse that
    /// whatever follows. Its last `new` bytes have not been looked at before.
    pub fn is_over_limit(start: &[u8], new: usize) -> bool {
        let recent = &start[start.len().saturating_sub(new + Self::MAX_LINE + 1)..];
        let mut lines = recent.split(|byte| matches!(byte, b'\n' | b'\r' | b'<'));
        start.len() as u64 > Self::MAX_LEN || lines.any(|line| line.len() > 2 * Self::MAX_LINE)
    }

    /// Whether it is XML, as a Metalink is.
    pub fn is_metalink(&self) -> bool {
        self.text.trim_start().starts_with('<')
    }

    /// All its files. Those that it names twice come once, with all their mirrors.
    pub fn files(&self) -> Result<Vec<ListedFile>, ListError> {
        self.read_files().map_err(|error| self.named(error))
    }

    /// Its lines as the paths of files, for a list that has nothing else. Each comes once.
    pub fn names(&self) -> Result<Vec<String>, ListError> {
        let mut names = BTreeSet::new();
        for (text, line) in self.text.replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
            let name = text.trim().trim_start_matches("./");
            if name.is_empty() {
                continue;
            }
            file::check_path(name).map_err(|it| self.named(ListError::at(Some(line), it)))?;
            names.insert(name.to_owned());
        }
        if names.is_empty() {
            return Err(self.named(ListProblem::Empty.into()));
        }
        Ok(names.into_iter().collect())
    }

    /// The entry for the file at `url`: the one with its name, or of several the one whose folders
    /// match best. Lines about other files may be of any kind, and a list may be a lone digest.
    pub fn find(&self, url: &Mirror) -> Result<ListedFile, ListError> {
        self.search(url).map_err(|error| self.named(error))
    }

    fn read_files(&self) -> Result<Vec<ListedFile>, ListError> {
        let mut files: Vec<ListedFile> = Vec::new();
        let mut seen = HashMap::new();
        let mut weak = Vec::new();
        for (line, row) in self.rows()? {
            let at_line = |problem| ListError::at(line, problem);
            let file = match row {
                Err(ListProblem::Forgeable(path)) => {
                    weak.push((line, path));
                    continue;
                }
                row => row.map_err(at_line)?,
            };
            file::check_path(file.path()).map_err(at_line)?;
            match seen.entry(file.path().to_owned()) {
                Entry::Vacant(free) => {
                    free.insert((files.len(), line));
                    files.push(file);
                }
                Entry::Occupied(taken) => {
                    let (index, first) = *taken.get();
                    files[index].merge(file, first).map_err(at_line)?;
                }
            }
        }
        if let Some((line, path)) = weak.into_iter().find(|(_, path)| !seen.contains_key(path)) {
            return Err(ListError::at(line, ListProblem::Forgeable(path)));
        }
        if files.is_empty() {
            return Err(ListProblem::Empty.into());
        }
        Ok(files)
    }

    fn search(&self, url: &Mirror) -> Result<ListedFile, ListError> {
        let name = url.file_name().ok_or(ListProblem::NoFileName)?;
        let url_path = percent_encoding::percent_decode_str(url.url().path()).decode_utf8_lossy();
        // How many segments match from the end, and whether those are all that the line has.
        let fit = |path: &str| {
            let pairs = path.rsplit(['/', '\\']).zip(url_path.rsplit('/'));
            let same = pairs.take_while(|(ours, theirs)| ours == theirs).count();
            (same, same == path.split(['/', '\\']).count())
        };
        let mut rows = self.rows()?;
        if let [(_, Ok(only))] = &mut rows[..]
            && only.is_unnamed()
        {
            return Ok(only.clone().renamed(name));
        }
        let best = rows.iter().filter_map(|(_, row)| Some(fit(row.as_ref().ok()?.path()))).max();
        let mut found: Option<(Option<u64>, ListedFile)> = None;
        let mut unread = None;
        for (line, row) in rows {
            match (row, &mut found) {
                (Err(ListProblem::Forgeable(path)), _) if fit(&path).0 > 0 => {
                    unread = Some(ListError::at(line, ListProblem::Forgeable(path)));
                }
                (Err(ListProblem::Forgeable(_)), _) => {}
                // With no line that can be read, it is no list at all.
                (Err(problem), _) if best.is_none() => {
                    unread.get_or_insert(ListError::at(line, problem));
                }
                (Err(_), _) => {}
                (Ok(file), _) if fit(file.path()).0 == 0 || Some(fit(file.path())) != best => {}
                (Ok(file), Some((first, known))) => {
                    known.merge(file, *first).map_err(|problem| ListError::at(line, problem))?;
                }
                (Ok(file), None) => found = Some((line, file)),
            }
        }
        match found {
            Some((_, file)) => Ok(file.renamed(name)),
            None => Err(unread.unwrap_or(ListProblem::NotListed(name.into()).into())),
        }
    }

    fn named(&self, error: ListError) -> ListError {
        ListError { name: self.name.clone(), ..error }
    }

    fn rows(&self) -> Result<Vec<Row>, ListError> {
        if self.is_metalink() {
            metalink::rows(&self.text)
        } else {
            sums::rows(&self.name, &self.text)
        }
    }
}
