//! Globs, and the other things that people mean when they type one.
//!
//! A pattern that matches nothing publishes or deletes what it was to protect. So text that
//! names a path in another way than the manual's is read in that way too.

use crate::folder::real_path;
use baostream_blob::{Error, Refusal};
use globset::{Glob, GlobBuilder, GlobSet, GlobSetBuilder};
use std::path::{Path, PathBuf};
use std::{fmt, str::FromStr};

/// The characters that are not plain in a glob.
const SPECIAL: [char; 8] = ['*', '?', '[', ']', '{', '}', ',', '\\'];

/// A glob for a [`Filter`](crate::Filter). What matches a folder matches all that is in it.
///
/// | Pattern | Matches |
/// |---|---|
/// | `*.log` | Without a slash, a name at any depth |
/// | `docs/*.md`, `/README` | With one, a path from the top folder |
/// | `build/` | With one at its end, only a folder |
///
/// `*`, `?` and `[a-z]` stay within a name, `**` crosses folders, `{a,b}` is either, and
/// a backslash makes the next character plain. A pattern also matches its own text, as
/// `[id].js` does a file of that name. On Windows, a backslash is read as a slash, unless a
/// bracket, a brace or a comma follows it.
#[derive(Clone)]
pub struct Pattern {
    text: String,
    globs: GlobSet,
}

impl Pattern {
    /// The pattern for this path, which is relative to the top folder. A byte that is not UTF-8
    /// becomes any byte that is not ASCII.
    pub fn for_path(path: &Path) -> Result<Self, PatternError> {
        anchored(path).parse()
    }

    /// A pattern that leaves out `path` of `folder` and nothing beside it, if there is one.
    pub fn for_only(folder: &Path, path: &Path) -> Option<Self> {
        let Some(inexact) = path.ancestors().filter(|it| it.to_str().is_none()).last() else {
            return Self::for_path(path).ok();
        };
        let pattern = Self::for_path(inexact).ok()?;
        let parent = inexact.parent()?;
        let beside = folder.join(parent).read_dir().ok()?.flatten();
        let matched = beside.filter(|entry| pattern.matches(&parent.join(entry.file_name())));
        (matched.count() == 1).then_some(pattern)
    }

    /// Reads patterns with commas between them, as an environment variable has them.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, PatternError> {
        let items = split_at_commas(text).into_iter().map(str::trim);
        items.filter(|item| !item.is_empty()).map(str::parse).collect()
    }

    pub(super) fn matches(&self, path: &Path) -> bool {
        self.globs.is_match(path)
    }

    /// This pattern, or the one for the path in `folder` that it was typed as. `exists` says
    /// whether the folder has a path.
    pub(super) fn as_meant(
        &self,
        folder: &Path,
        exists: impl Fn(&str) -> bool,
    ) -> Result<Self, Error> {
        let text = self.text.trim();
        // A path with a Windows drive is not one inside the folder.
        let exists = |path: &str| !Path::new(path).is_absolute() && exists(path);
        let could_match = |pattern: &str| exists(&plain_start(pattern));
        let own = format!("/{}", names(text).join("/"));
        let mut others = readings_as_path(text, folder);
        // Windows parts the names of a path with backslashes.
        if text.contains('\\') && exists(&text.replace('\\', "/")) {
            others.push(format!("/{}", text.replace('\\', "/")));
        }
        others.retain(|other| other.trim_end_matches('/') != own && could_match(other));
        let Some(other) = others.first().and_then(|other| other.parse::<Self>().ok()) else {
            return Ok(self.clone());
        };
        let is_there = |pattern: &str| exists(&names(pattern).join("/"));
        if !could_match(text) || (is_there(&other.text) && !is_there(text)) {
            return Ok(other);
        }
        if text.starts_with('/') || own.parse::<Self>().is_err() {
            return Ok(self.clone());
        }
        let meanings = [own, other.to_string()];
        Err(Refusal::AmbiguousPattern { typed: self.to_string(), meanings }.into())
    }
}

/// The patterns from the top of `folder` that `text` stands for if it is a path: from the
/// working directory, from the root, or from the folder's own name, as in rsync.
fn readings_as_path(text: &str, folder: &Path) -> Vec<String> {
    let mut readings = Vec::new();
    let Ok(top) = real_path(folder) else { return readings };
    if !text.trim_end_matches('/').contains('/') {
        return readings;
    }
    // The empty start is the working directory, under which a glob was not meant to be put.
    let first =
        if text.starts_with(SPECIAL) || text.starts_with(['/', '~']) { None } else { Some(0) };
    let after_slashes = text.match_indices('/').map(|(at, _)| at + 1);
    for end in first.into_iter().chain(after_slashes) {
        let (start, rest) = text.split_at(end);
        if let Ok(start) = real_path(&expand(start))
            && let Ok(inside) = start.strip_prefix(&top)
        {
            readings.push(format!("{}/{}", anchored(inside), rest.trim_start_matches("./")));
        }
    }
    let relative = text.trim_start_matches("./").trim_start_matches('/');
    if let Some((name, rest)) = relative.split_once('/')
        && [folder.file_name(), top.file_name()].contains(&Some(name.as_ref()))
    {
        readings.push(format!("/{rest}"));
    }
    readings.retain(|reading| !names(reading).is_empty());
    readings
}

/// A shell leaves `~` as it is in `--exclude=~/x` and in quotes.
fn expand(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), dirs::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => Path::new(".").join(path),
    }
}

/// The path that all which a pattern matches lies under.
fn plain_start(pattern: &str) -> String {
    let plain = names(pattern).into_iter().take_while(|name| !name.contains(SPECIAL));
    Vec::from_iter(plain).join("/")
}

fn names(pattern: &str) -> Vec<&str> {
    pattern.split('/').filter(|name| !matches!(*name, "" | ".")).collect()
}

fn anchored(path: &Path) -> String {
    let mut text = String::new();
    for name in path {
        text.push('/');
        for chunk in name.as_encoded_bytes().utf8_chunks() {
            text += &escape(chunk.valid());
            text += &"[! -~]".repeat(chunk.invalid().len());
        }
    }
    text
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            // A backslash before these would be read as a slash there.
            '*' | '?' if cfg!(windows) => escaped.extend(['[', c, ']']),
            c if SPECIAL.contains(&c) => escaped.extend(['\\', c]),
            c => escaped.push(c),
        }
    }
    escaped
}

/// Turns the backslashes of a Windows path into slashes.
fn with_slashes(text: &str) -> String {
    let mut parts = text.split('\\');
    let mut slashed = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let is_escape = part.starts_with(['[', ']', '{', '}', ',']);
        slashed.push(if is_escape { '\\' } else { '/' });
        slashed.push_str(part);
    }
    slashed
}

/// Splits at the commas that are neither escaped nor in brackets.
fn split_at_commas(text: &str) -> Vec<&str> {
    let mut items = Vec::new();
    let mut start = 0;
    let mut depth = 0usize;
    let mut chars = text.char_indices();
    while let Some((at, c)) = chars.next() {
        match c {
            '\\' => _ = chars.next(),
            '{' | '[' => depth += 1,
            '}' | ']' => depth = depth.saturating_sub(1),
            ',' if depth == 0 => {
                items.push(&text[start..at]);
                start = at + 1;
            }
            _ => {}
        }
    }
    items.push(&text[start..]);
    items
}

/// The globs for what `text` names, and for all that is in that.
fn globs(text: &str) -> Result<Vec<Glob>, PatternError> {
    let names = names(text);
    if names.is_empty() || names.contains(&"..") {
        return Err(PatternError("it must name something inside the folder".into()));
    }
    let depth = if text.trim_end_matches('/').contains('/') { "" } else { "**/" };
    let itself = format!("{depth}{}", names.join("/"));
    let inside = if itself.ends_with("/**") { itself.clone() } else { format!("{itself}/**") };
    let build = |glob: &str| {
        let mut builder = GlobBuilder::new(glob);
        builder.literal_separator(true).backslash_escape(true).empty_alternates(true).build()
    };
    let itself = build(&itself).map_err(invalid)?;
    let inside = build(&inside).map_err(invalid)?;
    Ok(if text.ends_with('/') { vec![inside] } else { vec![inside, itself] })
}

fn invalid(error: globset::Error) -> PatternError {
    PatternError(error.kind().to_string())
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(text: &str) -> Result<Self, PatternError> {
        let text = &if cfg!(windows) { with_slashes(text) } else { text.to_owned() };
        if split_at_commas(text).len() > 1 {
            let why = r"give each pattern by itself, or write {a,b}; a comma in a name is \,";
            return Err(PatternError(why.into()));
        }
        let mut spellings = vec![text.trim().to_owned(), text.to_owned(), escape(text)];
        spellings.dedup();
        let mut set = GlobSetBuilder::new();
        for spelling in spellings {
            for glob in globs(&spelling)? {
                set.add(glob);
            }
        }
        Ok(Self { text: text.to_owned(), globs: set.build().map_err(invalid)? })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pattern").field(&self.text).finish()
    }
}

/// Why text is not a [`Pattern`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}; a pattern looks like *.log, build/ or docs/*.md")]
pub struct PatternError(String);
