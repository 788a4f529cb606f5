//! The names under `feeds/`: of a feed, of its history, and of the files of a growing one's runs.

use crate::feed::ParseFeedError;
use baostream_encoding::Mode;
use data_encoding::HEXLOWER;
use std::{fmt, str::FromStr};

/// A feed's name: up to 100 letters, digits, dots, dashes and underscores, of which the first
/// is a letter or digit. So it is safe in a URL and as the name of a file.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FeedName(String);

/// One run of the publisher of a growing file. Its files only ever get longer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Run([u8; 16]);

/// The secret of which a [`Run`] is the hash. A server lets only its holder append.
#[derive(Clone, Copy)]
pub struct RunKey(pub [u8; 16]);

/// One of the files that a feed has under `feeds/`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FeedFile {
    /// `NAME`: the present feed.
    Feed,
    /// `NAME~history`: its [releases](super::History).
    History,
    /// `NAME~RUN.data` or `NAME~RUN.tree`.
    Run(Run, Part),
    /// One [page](super::PAGE) of that, with its number from 0 after another dot.
    Page(Run, Part, u64),
}

/// A file of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    /// The growing file's bytes.
    Data,
    /// Its finished parents, in post-order.
    Tree,
}

impl FeedName {
    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name of one of this feed's files.
    pub fn file(&self, file: FeedFile) -> String {
        match file {
            FeedFile::Feed => self.to_string(),
            FeedFile::History => format!("{self}~history"),
            FeedFile::Run(run, part) => format!("{self}~{run}.{}", part.as_str()),
            FeedFile::Page(run, part, page) => format!("{self}~{run}.{}.{page}", part.as_str()),
        }
    }

    /// The reverse of [`FeedName::file`].
    pub fn of_file(text: &str) -> Option<(Self, FeedFile)> {
        let Some((name, rest)) = text.split_once('~') else {
            return Some((text.parse().ok()?, FeedFile::Feed));
        };
        let file = match Vec::from_iter(rest.split('.'))[..] {
            ["history"] => FeedFile::History,
            [run, part] => FeedFile::Run(Run::parse(run)?, Part::parse(part)?),
            [run, part, page] => {
                FeedFile::Page(Run::parse(run)?, Part::parse(part)?, page.parse().ok()?)
            }
            _ => return None,
        };
        let name: Self = name.parse().ok()?;
        // A number has other spellings.
        if name.file(file) == text { Some((name, file)) } else { None }
    }
}

impl Part {
    /// The ending of its file's name.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Tree => "tree",
        }
    }

    fn parse(text: &str) -> Option<Self> {
        [Self::Data, Self::Tree].into_iter().find(|part| part.as_str() == text)
    }
}

impl FeedFile {
    /// The run that it is a file of.
    pub fn run(self) -> Option<Run> {
        match self {
            Self::Run(run, _) | Self::Page(run, ..) => Some(run),
            Self::Feed | Self::History => None,
        }
    }
}

impl FromStr for FeedName {
    type Err = ParseFeedError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        let fits = text.len() <= 100
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(is_plain);
        if fits { Ok(Self(text.into())) } else { Err(ParseFeedError::Name) }
    }
}

impl Run {
    pub(super) fn parse(text: &str) -> Option<Self> {
        from_hex(text).map(Self)
    }
}

impl RunKey {
    /// The header that carries it.
    pub const HEADER: &str = "baostream-run-key";

    /// Reads it from that header.
    pub fn parse(text: &str) -> Option<Self> {
        from_hex(text).map(Self)
    }

    /// The secret, for that header.
    pub fn expose(&self) -> String {
        HEXLOWER.encode(&self.0)
    }

    /// The run that it opens.
    pub fn run(&self) -> Run {
        Run(Mode::PLAIN.hasher().update(&self.0).finalize().as_bytes().as_chunks().0[0])
    }
}

fn from_hex(text: &str) -> Option<[u8; 16]> {
    HEXLOWER.decode(text.as_bytes()).ok()?.try_into().ok()
}

impl fmt::Display for FeedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        HEXLOWER.encode_display(&self.0).fmt(f)
    }
}
