//! What a feed's signature covers: its first line.

use super::{FeedError, FeedName, Part, Run};
use baostream_encoding::{Checkpoint, ClaimedLen, Hash};
use data_encoding::BASE64;
use serde::{Deserialize, Serialize};

pub(super) const START: &str = "{\"baostream-feed\":";
const FORMAT: u64 = 1;
/// JavaScript counts exactly up to here.
const MAX_NUMBER: u64 = 1 << 53;

/// See the methods of [`Feed`](super::Feed).
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Statement {
    pub name: FeedName,
    pub serial: Option<u64>,
    pub sequence: u64,
    pub time: u64,
    pub expires: Option<u64>,
    pub file: String,
    pub content: Content,
    /// Whether the files of its run are cut into [pages](super::PAGE).
    pub is_paged: bool,
}

/// What a feed names.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Content {
    File(Hash, ClaimedLen),
    Directory { hash: Hash, size: ClaimedLen, stage: Stage },
    Growing(Run, Checkpoint),
}

/// What a folder's state is to its publisher.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It was published by itself, and another release may follow.
    Release,
    /// It is one of many, of a folder that is followed.
    Live,
    /// It is the last.
    Final,
}

#[derive(Deserialize)]
struct Version {
    #[serde(rename = "baostream-feed")]
    format: u64,
}

#[derive(Serialize, Deserialize)]
struct Line {
    #[serde(rename = "baostream-feed")]
    format: u64,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    serial: Option<u64>,
    sequence: u64,
    time: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<u64>,
    file: String,
    hash: String,
    size: u64,
    #[serde(flatten)]
    kind: Kind,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    paged: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Kind {
    File,
    Directory {
        #[serde(rename = "final", default, skip_serializing_if = "std::ops::Not::not")]
        is_final: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        live: bool,
    },
    Growing {
        run: String,
        edge: String,
    },
}

impl Statement {
    /// The highest sequence that there is.
    pub const MAX_SEQUENCE: u64 = MAX_NUMBER - 1;

    /// The line to sign, with its line feed.
    pub fn to_line(&self) -> Vec<u8> {
        let line = Line {
            format: FORMAT,
            name: self.name.to_string(),
            serial: self.serial,
            sequence: self.sequence,
            time: self.time,
            expires: self.expires,
            file: self.file.clone(),
            hash: self.content.hash().to_string(),
            size: self.content.size().unverified(),
            kind: match &self.content {
                Content::File(..) => Kind::File,
                Content::Directory { stage, .. } => Kind::Directory {
                    is_final: *stage == Stage::Final,
                    live: *stage == Stage::Live,
                },
                Content::Growing(run, checkpoint) => {
                    Kind::Growing { run: run.to_string(), edge: BASE64.encode(checkpoint.edge()) }
                }
            },
            paged: self.is_paged,
        };
        let mut line = serde_json::to_vec(&line).expect("it is only text and numbers");
        line.push(b'\n');
        line
    }

    /// Reads a line, which has no signature to check.
    pub fn parse(line: &[u8]) -> Result<Self, FeedError> {
        // The parser's own words could repeat what the host has sent.
        let wrong = |what: &str| FeedError::Malformed(format!("its {what} is not valid"));
        let Version { format } = serde_json::from_slice(line).map_err(|_| wrong("JSON"))?;
        if format > FORMAT {
            return Err(FeedError::NewerFormat(format));
        }
        let line: Line = serde_json::from_slice(line).map_err(|_| wrong("set of fields"))?;
        if format < FORMAT || line.sequence >= MAX_NUMBER {
            return Err(wrong("format or sequence"));
        }
        let hash = Hash::from_hex(&line.hash).map_err(|_| wrong("hash"))?;
        let size = ClaimedLen::new(line.size);
        let content = match line.kind {
            Kind::File => Content::File(hash, size),
            Kind::Directory { is_final, live } => {
                let stage = match (is_final, live) {
                    (true, _) => Stage::Final,
                    (false, true) => Stage::Live,
                    (false, false) => Stage::Release,
                };
                Content::Directory { hash, size, stage }
            }
            Kind::Growing { run, edge } => {
                let edge = BASE64.decode(edge.as_bytes()).map_err(|_| wrong("edge"))?;
                Content::Growing(
                    Run::parse(&run).ok_or_else(|| wrong("run"))?,
                    Checkpoint::new(hash, size, &edge).map_err(|_| wrong("edge"))?,
                )
            }
        };
        let Line { serial, sequence, time, expires, file, paged, .. } = line;
        let name = line.name.parse().map_err(|_| wrong("name"))?;
        Ok(Self { name, serial, sequence, time, expires, file, content, is_paged: paged })
    }
}

impl Content {
    /// The blob's hash.
    pub fn hash(&self) -> Hash {
        match self {
            Self::File(hash, _) | Self::Directory { hash, .. } => *hash,
            Self::Growing(_, checkpoint) => checkpoint.hash(),
        }
    }

    /// The blob's length.
    pub fn size(&self) -> ClaimedLen {
        match self {
            Self::File(_, size) | Self::Directory { size, .. } => *size,
            Self::Growing(_, checkpoint) => checkpoint.claimed_len(),
        }
    }

    /// Whether it is a passing state of a file or a folder that its publisher follows.
    pub fn is_live(&self) -> bool {
        matches!(self, Self::Growing(..) | Self::Directory { stage: Stage::Live, .. })
    }

    /// The run of a growing file.
    pub fn run(&self) -> Option<Run> {
        if let Self::Growing(run, _) = self { Some(*run) } else { None }
    }

    /// How many bytes of a run's file it covers.
    pub fn size_of(&self, part: Part) -> u64 {
        match (self, part) {
            (Self::Growing(_, checkpoint), Part::Tree) => checkpoint.tree_size(),
            _ => self.size().unverified(),
        }
    }
}
