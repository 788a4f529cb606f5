//! The names under `feeds/`: of a feed, and of the two files of each run of a growing one.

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

    /// `NAME~RUN.data` or `NAME~RUN.tree`.
    pub fn file_of(&self, run: Run, part: Part) -> String {
        format!("{self}~{run}.{}", if part == Part::Data { "data" } else { "tree" })
    }

    /// The reverse of [`FeedName::file_of`].
    pub fn of_file(file: &str) -> Option<(Self, Run, Part)> {
        let (name, rest) = file.split_once('~')?;
        let (run, part) = match rest.split_once('.')? {
            (run, "data") => (run, Part::Data),
            (run, "tree") => (run, Part::Tree),
            _ => return None,
        };
        Some((name.parse().ok()?, Run::parse(run)?, part))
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
