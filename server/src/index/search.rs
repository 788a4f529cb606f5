//! Which rows a search finds: by words of a name, a glob, a hash, or a link that was pasted.

use super::row::{Row, Target};
use baostream_encoding::Hash;
use baostream_protocol::{FeedName, Mirror, parse_hash};
use globset::{GlobBuilder, GlobSet};
use icu_normalizer::ComposingNormalizerBorrowed;

/// A word with fewer digits is not taken for a hash, unless dots show that it was shortened.
const MIN_HASH: usize = 6;
const MIN_SHORTENED_HASH: usize = 4;
/// A longer word is not taken for a glob.
const MAX_GLOB: usize = 255;

pub(super) enum Search {
    /// What a URL names. The words around it, as of a command or a printed line, do not count.
    Link(Link),
    /// All of them must match.
    Words(Vec<Word>),
}

/// A path is without its final slash.
pub(super) enum Link {
    Blob(Hash),
    InDirectory(Hash, String),
    InFeed(FeedName, String),
}

/// It matches in any of the ways that it can be read.
pub(super) struct Word {
    text: String,
    glob: Option<GlobSet>,
    hash: Option<HashPart>,
}

/// The first and the last digits of a hash.
struct HashPart {
    start: String,
    end: String,
}

impl Search {
    pub fn new(text: &str) -> Option<Self> {
        if let Some(link) = text.split_whitespace().find_map(Link::parse) {
            return Some(Self::Link(link));
        }
        let words = Vec::from_iter(text.split_whitespace().map(Word::new));
        if words.is_empty() { None } else { Some(Self::Words(words)) }
    }

    pub fn matches(&self, row: &Row) -> bool {
        match self {
            Self::Link(link) => link.names(row),
            Self::Words(words) => {
                let texts = texts_of(row);
                words.iter().all(|word| word.matches(&texts, row.hash()))
            }
        }
    }
}

/// What a row is found by. A folder's name ends in a slash, as people may type it.
fn texts_of(row: &Row) -> Vec<String> {
    let mut name = fold(&row.name);
    if matches!(row.target, Target::Folder { .. }) {
        name.push('/');
    }
    let mut texts = vec![name];
    texts.extend(row.own_name().map(fold));
    if let Target::Symlink { leads_to, .. } = &row.target {
        texts.push(fold(leads_to));
    }
    texts
}

impl Link {
    fn parse(word: &str) -> Option<Self> {
        let mirror: Mirror = word.trim_matches(['\'', '"', '<', '>']).parse().ok()?;
        // A link to the player has the file's URL in its query.
        match mirror.url().query_pairs().find(|(key, _)| key == "url") {
            Some((_, played)) => Self::of(&mirror.url().join(&played).ok()?.as_str().parse().ok()?),
            None => Self::of(&mirror),
        }
    }

    fn of(mirror: &Mirror) -> Option<Self> {
        match (mirror.hash(), mirror.member()) {
            (Some(hash), None) => Some(Self::Blob(hash)),
            (Some(hash), Some(path)) => {
                Some(Self::InDirectory(hash, path.trim_end_matches('/').into()))
            }
            (None, _) => {
                let name = mirror.feed()?;
                let (_, rest) = mirror.url().path().split_once(&format!("/feeds/{name}"))?;
                let path = percent_encoding::percent_decode_str(rest.trim_matches('/'));
                Some(Self::InFeed(name, path.decode_utf8_lossy().into_owned()))
            }
        }
    }

    fn names(&self, row: &Row) -> bool {
        let place = row.place().map(|(tree, path)| (tree.hash, path.trim_end_matches('/')));
        match self {
            Self::Blob(hash) => row.hash() == Some(*hash),
            Self::InDirectory(hash, path) => place == Some((*hash, path)),
            Self::InFeed(name, path) => match row.feed() {
                Some(feed) if feed.name() == name => match place {
                    Some((_, own_path)) => own_path == path,
                    // A feed's file is served under any name.
                    None => path.is_empty() || !feed.is_directory(),
                },
                _ => false,
            },
        }
    }
}

impl Word {
    fn new(text: &str) -> Self {
        let text = fold(text);
        Self { glob: glob(&text), hash: HashPart::parse(&text), text }
    }

    fn matches(&self, texts: &[String], hash: Option<Hash>) -> bool {
        if texts.iter().any(|text| text.contains(&self.text)) {
            return true;
        }
        if let Some(glob) = &self.glob
            && texts.iter().any(|text| glob.is_match(text.trim_end_matches('/')))
        {
            return true;
        }
        match (&self.hash, hash) {
            (Some(part), Some(hash)) => part.is_of(hash),
            _ => false,
        }
    }
}

/// A glob that matches the last segments of a path, if `text` has a wildcard.
fn glob(text: &str) -> Option<GlobSet> {
    if !text.contains(['*', '?']) || text.len() > MAX_GLOB {
        return None;
    }
    let at_any_depth = format!("**/{}", text.trim_matches('/'));
    let glob = GlobBuilder::new(&at_any_depth).literal_separator(true).build().ok()?;
    GlobSet::builder().add(glob).build().ok()
}

impl HashPart {
    /// Reads a whole hash in any spelling, its start, or its ends around `…` or `...`.
    fn parse(text: &str) -> Option<Self> {
        if let Ok(hash) = parse_hash(text) {
            return Some(Self { start: hash.to_string(), end: String::new() });
        }
        let text = text.strip_prefix("blake3:").unwrap_or(text).replace('…', "...");
        let (start, end, fewest) = match text.split_once("..") {
            Some((start, end)) => (start, end.trim_start_matches('.'), MIN_SHORTENED_HASH),
            None => (text.as_str(), "", MIN_HASH),
        };
        let is_hex = start.chars().chain(end.chars()).all(|c| c.is_ascii_hexdigit());
        if !is_hex || start.len() < fewest {
            return None;
        }
        Some(Self { start: start.into(), end: end.into() })
    }

    fn is_of(&self, hash: Hash) -> bool {
        let hex = hash.to_hex();
        hex.starts_with(&self.start) && hex.ends_with(&self.end)
    }
}

/// The same for texts that differ only by case or by Unicode form.
pub(super) fn fold(text: &str) -> String {
    ComposingNormalizerBorrowed::new_nfc().normalize(text).to_lowercase()
}
