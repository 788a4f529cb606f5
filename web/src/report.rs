//! News for the page. Each report holds only what is new, so the page's picture
//! outlives the worker.

use crate::cause::{Blame, Cause};
use baostream_encoding::Ranges;
use serde::{Serialize, Serializer};

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Report {
    pub size: Option<u64>,
    #[serde(serialize_with = "list")]
    pub verified: Ranges,
    /// All the mirrors, if a pin has named more than the page did.
    pub mirrors: Option<Vec<String>>,
    /// What the mirrors did, in order.
    pub deeds: Vec<Deed>,
    pub failure: Option<Stop>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "camelCase")]
pub enum Deed {
    Supplied { mirror: usize, bytes: u64 },
    Fault { mirror: usize, blame: Blame, tampered: bool, proved: bool },
}

/// Why a read could not go on.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Stop {
    pub message: String,
    pub tampered: bool,
    pub cause: Cause,
    /// The file of a directory that could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub offset: u64,
    pub mirrors: Vec<Blame>,
}

impl Stop {
    /// No mirror can supply the bytes at `offset`.
    pub fn at(path: Option<String>, offset: u64, tampered: bool, mirrors: Vec<Blame>) -> Self {
        let bytes = match &path {
            Some(path) => format!("the bytes of {path:?}"),
            None => "the bytes".to_owned(),
        };
        let faults = describe(&mirrors);
        let message = format!("no mirror can supply {bytes} at offset {offset}: {faults}");
        let cause = mirrors.iter().map(|it| it.cause).min().unwrap_or(Cause::Other);
        Self { message, tampered, cause, path, offset, mirrors }
    }

    /// No mirror has a good feed. A bad one says more than a missing one.
    pub fn of_feed(tampered: bool, mirrors: Vec<Blame>) -> Self {
        let message = format!("no mirror has a good feed: {}", describe(&mirrors));
        let bad = mirrors.iter().find(|it| matches!(it.cause, Cause::BadFeed | Cause::StaleFeed));
        let cause = bad.or(mirrors.first()).map_or(Cause::Other, |it| it.cause);
        Self { message, tampered, cause, path: None, offset: 0, mirrors }
    }

    /// The mirrors are not to blame.
    pub fn because(cause: Cause, message: String) -> Self {
        Self { message, tampered: false, cause, path: None, offset: 0, mirrors: Vec::new() }
    }
}

impl Report {
    pub fn supplied(&mut self, by: usize, count: u64) {
        match self.deeds.last_mut() {
            Some(Deed::Supplied { mirror, bytes }) if *mirror == by => *bytes += count,
            _ => self.deeds.push(Deed::Supplied { mirror: by, bytes: count }),
        }
    }
}

fn describe(mirrors: &[Blame]) -> String {
    let faults: Vec<_> = mirrors.iter().map(|it| format!("{} {}", it.url, it.fault)).collect();
    faults.join("; ")
}

fn list<S: Serializer>(ranges: &Ranges, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(ranges.iter())
}
