//! The rows of a page: which of them a folder or a search has, and in what order.

use crate::directories::OpenDirectory;
use baostream_blob::unblock;
use baostream_encoding::Hash;
use baostream_protocol::{Directory, Entry, blob_path, member_path};
use icu_normalizer::ComposingNormalizerBorrowed;

/// A longer list is cut off, and says so.
pub(super) const MAX_ROWS: usize = 200_000;
/// A shorter word is not taken for the start of a hash.
const MIN_HASH: usize = 8;

#[derive(Clone)]
pub(super) struct Row {
    /// It is empty for a blob that has none.
    pub name: String,
    pub kind: Kind,
    /// Of a folder, that of all its files.
    pub size: Option<u64>,
    /// Symlinks, and the folders within a directory, have none.
    pub hash: Option<Hash>,
    /// The directory that `path` is in. Without one, `path` is the name in the blob's URL.
    pub within: Option<Hash>,
    pub path: String,
}

#[derive(Clone, PartialEq)]
pub(super) enum Kind {
    Folder,
    File,
    Symlink(String),
}

impl Row {
    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    /// Its name, or else the start of its hash.
    pub fn title(&self) -> String {
        match self.hash.filter(|_| self.name.is_empty()) {
            Some(hash) => short(hash),
            None => self.name.clone(),
        }
    }

    /// Its URL under the server's root.
    pub fn route(&self) -> Option<String> {
        match (&self.kind, self.within) {
            (Kind::Symlink(_), _) => None,
            (_, Some(directory)) => Some(member_path(directory, &self.path)),
            (_, None) => Some(blob_path(self.hash?, Some(&self.path))),
        }
    }
}

/// As much of a hash as stands in for a name.
pub(super) fn short(hash: Hash) -> String {
    format!("{}…", &hash.to_hex()[..12])
}

/// Words that must each be in a row's name, or start its hash.
pub(super) struct Search(Vec<String>);

impl Search {
    pub fn new(text: &str) -> Option<Self> {
        let mut words = Vec::from_iter(text.split_whitespace().map(fold));
        words.sort();
        words.dedup();
        (!words.is_empty()).then_some(Self(words))
    }

    fn matches(&self, row: &Row) -> bool {
        let name = fold(&row.name);
        let starts_hash = |word: &str| {
            word.len() >= MIN_HASH && row.hash.is_some_and(|hash| hash.to_hex().starts_with(word))
        };
        self.0.iter().all(|word| name.contains(word) || starts_hash(word))
    }
}

/// The same for texts that differ only by case or by Unicode form.
fn fold(text: &str) -> String {
    ComposingNormalizerBorrowed::new_nfc().normalize(text).to_lowercase()
}

pub(super) struct Rows {
    rows: Vec<Row>,
    search: Option<Search>,
    /// Whether there may be more than these.
    pub is_partial: bool,
}

/// One page of rows. Pages count from 1.
pub(super) struct Page<'a> {
    pub rows: &'a [Row],
    pub number: usize,
    pub last: usize,
    pub total: usize,
    pub is_partial: bool,
}

impl Rows {
    pub fn new(search: Option<Search>) -> Self {
        Self { rows: Vec::new(), search, is_partial: false }
    }

    /// Adds `row`, unless the search leaves it out.
    pub fn add(&mut self, row: Row) {
        match self.search.as_ref().is_none_or(|search| search.matches(&row)) {
            true if self.rows.len() < MAX_ROWS => self.rows.push(row),
            matches => self.is_partial |= matches,
        }
    }

    /// Adds what lies in `folder`, which is empty or ends in `/`: with a search at any depth,
    /// and otherwise its own files and folders. Each name starts with `above`.
    pub async fn with_folder(
        mut self,
        hash: Hash,
        directory: &OpenDirectory,
        folder: &str,
        above: &str,
    ) -> Self {
        // Entries are sorted by path, so those of an inner folder come together.
        let mut inner = None;
        for number in directory.pages_under(folder) {
            let Ok(page) = directory.page(number).await else {
                self.is_partial = true;
                break;
            };
            let folder = folder.to_owned();
            let above = above.to_owned();
            (self, inner) = unblock(move || {
                self.add_page(hash, &page, &folder, &above, &mut inner);
                (self, inner)
            })
            .await;
        }
        if let Some(last) = inner {
            self.add(last);
        }
        self
    }

    /// `inner` is the row of the inner folder whose sizes are being added up.
    fn add_page(
        &mut self,
        hash: Hash,
        directory: &Directory,
        folder: &str,
        above: &str,
        inner: &mut Option<Row>,
    ) {
        for entry in directory.entries() {
            let (path, kind, size, own) = match entry {
                _ if !entry.path().starts_with(folder) => continue,
                Entry::File(it) => {
                    (it.path.clone(), Kind::File, it.size.unverified(), Some(it.hash))
                }
                Entry::Symlink(it) => (it.path.clone(), Kind::Symlink(it.target.clone()), 0, None),
                _ => (format!("{}/", entry.path()), Kind::Folder, 0, None),
            };
            let row = |path: &str, kind, size, own| Row {
                name: format!("{above}{}", path[folder.len()..].trim_end_matches('/')),
                kind,
                size,
                hash: own,
                within: Some(hash),
                path: path.into(),
            };
            let slash = path[folder.len()..].find('/').filter(|_| self.search.is_none());
            match (slash.map(|slash| &path[..=folder.len() + slash]), &mut *inner) {
                (None, _) => self.add(row(&path, kind, own.map(|_| size), own)),
                (Some(path), Some(Row { path: same, size: Some(sum), .. })) if same == path => {
                    *sum = sum.saturating_add(size);
                }
                (Some(path), _) => {
                    if let Some(done) = inner.replace(row(path, Kind::Folder, Some(size), None)) {
                        self.add(done);
                    }
                }
            }
        }
    }

    /// Folders first and blobs with no name last, and otherwise by name.
    pub fn sorted(mut self) -> Self {
        self.rows.sort_by_cached_key(|row| {
            let (name, hash) =
                (with_even_numbers(&fold(&row.name)), row.hash.map(<[u8; 32]>::from));
            (!row.is_folder(), row.name.is_empty(), name, hash)
        });
        self
    }

    /// The page with this number, or the nearest that there is.
    pub fn page(&self, number: usize, len: usize) -> Page<'_> {
        let total = self.rows.len();
        let last = total.div_ceil(len).max(1);
        let number = number.clamp(1, last);
        let rows = self.rows.chunks(len).nth(number - 1).unwrap_or_default();
        Page { rows, number, last, total, is_partial: self.is_partial }
    }
}

/// `name` with zeros before its numbers, so that `part 2` sorts before `part 10`.
fn with_even_numbers(name: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(name.len());
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let zeros = if run[0].is_ascii_digit() { 10usize.saturating_sub(run.len()) } else { 0 };
        key.extend(std::iter::repeat_n(&b'0', zeros).chain(run));
    }
    key
}
