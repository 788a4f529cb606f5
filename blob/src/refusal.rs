//! The guards: why something was not done, though it could have been.

use baostream_encoding::Ranges;
use baostream_protocol::pin::{Change, ChangeKind};
use baostream_protocol::{ByteRange, FeedName, Signer};
use std::fmt::Write;
use std::path::PathBuf;

/// A message names no more paths or ranges than this.
const NAMED: usize = 8;

/// Something that would probably have leaked, lost or left out what the caller did not mean it to.
/// Nothing has been written. Each variant says which call goes on all the same.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// What was to be shared holds a secret or a store that the caller itself uses, and has
    /// given to `Filter::withhold`. It can only be left out.
    #[error("{:?} is a secret or a store that is in use here, so it is never shared", .0.path)]
    Withheld(Obstacle),
    /// What was to be shared holds files that are usually secret. Exclude them, or see
    /// `Filter::allow_secrets`.
    #[error("this would share files that are usually secret: {}", paths(.0))]
    Secrets(Vec<Obstacle>),
    /// A symlink would be of no use to those who get the folder. See
    /// `Filter::dereference` and
    /// `Filter::archive`.
    #[error("the symlink {:?} points to {target:?}, which may lie outside the folder", link.path)]
    LinkLeadsOut {
        /// The link.
        link: Obstacle,
        /// What it points to.
        target: PathBuf,
    },
    /// A pattern names one thing from the top of the folder, and another as a path.
    #[error("the pattern \"{typed}\" could mean two paths in the folder; write {} or {}", meanings[0], meanings[1])]
    AmbiguousPattern {
        /// As it was given.
        typed: String,
        /// A pattern for each meaning.
        meanings: [String; 2],
    },
    /// A release has no content, as after a build that failed. See
    /// `FeedWriter::allow_empty`.
    #[error("{0:?} is empty, and would replace all the content that the feed's readers have")]
    Empty(PathBuf),
    /// Another publisher has replaced this feed since the work began, perhaps with a later release.
    /// Blobs may have been written, but no feed names them. See `FeedWriter::replace_feed`.
    #[error(
        "the feed {0} was changed by another command meanwhile, so this command has not replaced it"
    )]
    FeedChanged(FeedName),
    /// The key has a feed of this name on another site, with other content. Readers tell feeds apart
    /// only by key and name. See `FeedWriter::replace_feed`.
    #[error(
        "this key's feed {name} is at {site:?} with other content, and readers could not tell the two apart"
    )]
    FeedElsewhere {
        /// The feed's name.
        name: FeedName,
        /// The folder, bucket or server that it was last published to.
        site: String,
    },
    /// The feed's readers hold another key. See `FeedWriter::new_signer`.
    #[error("the feed {name} belongs to another key, {owner}")]
    FeedOfOther {
        /// The feed's name.
        name: FeedName,
        /// That key.
        owner: Signer,
    },
    /// A new key's certificate has the serial of the last key's, and so does not revoke that. See
    /// `FeedWriter::new_signer`.
    #[error(
        "this key's certificate has the same serial, {0}, as that of the last key that signed the feed, so readers would still trust both keys"
    )]
    SameSerial(u64),
    /// A file differs from its outboard, though it has not been written to since that was made.
    /// See `Publisher::accept_changes`.
    #[error(
        "{path:?} seems damaged at bytes {}: it differs from its outboard there, though it was not edited",
        spans(ranges)
    )]
    Damaged {
        /// The file.
        path: PathBuf,
        /// The whole groups that differ.
        ranges: Ranges,
    },
    /// A file has changed in more places than the caller has listed.
    #[error("{path:?} has also changed at bytes {}", spans(ranges))]
    OtherChanges {
        /// The file.
        path: PathBuf,
        /// The whole groups that differ, and were not listed.
        ranges: Ranges,
    },
    /// Files that a pin covers have changed or gone. See `PinOptions::accepts_changes`.
    #[error("the data no longer matches the pin {pin:?}: {}", losses(changes))]
    PinChanges {
        /// The pin, which is as it was.
        pin: PathBuf,
        /// All that differs, with the files that are new.
        changes: Vec<Change>,
    },
}

/// A file, folder or link that a [`Refusal`] is about.
#[derive(Debug, Clone)]
pub struct Obstacle {
    /// Where it is.
    pub path: PathBuf,
    /// The pattern that leaves it out, unless the caller has named this very path.
    pub exclude: Option<String>,
}

impl From<Refusal> for crate::Error {
    fn from(refusal: Refusal) -> Self {
        Self::Guarded(Box::new(refusal))
    }
}

fn paths(obstacles: &[Obstacle]) -> String {
    first_few(obstacles.iter().map(|obstacle| format!("{:?}", obstacle.path)))
}

fn losses(changes: &[Change]) -> String {
    let lost = changes.iter().filter(|change| change.kind != ChangeKind::Added);
    first_few(lost.map(|change| format!("{:?} was {}", change.path, change.kind)))
}

fn spans(ranges: &Ranges) -> String {
    first_few(ranges.iter().map(|range| ByteRange::from(range).to_string()))
}

fn first_few(mut items: impl Iterator<Item = String>) -> String {
    let mut text = Vec::from_iter(items.by_ref().take(NAMED)).join(", ");
    let more = items.count();
    if more > 0 {
        let _ = write!(text, " and {more} more");
    }
    text
}
