//! A feed's history: the releases that it has named, each as the feed that first named it.

use super::statement::START;
use super::{Feed, FeedError, Statement};

/// Signed feeds, end to end, with the oldest first. A host can leave some out, but forge none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct History {
    entries: Vec<Vec<u8>>,
}

impl History {
    /// The most bytes that it has. Beyond that the oldest releases are forgotten, which takes more
    /// than 10,000 of the usual size.
    pub const MAX_LEN: usize = 16 << 20;

    /// Cuts a history into its entries, and checks none of them.
    pub fn parse(text: &[u8]) -> Result<Self, FeedError> {
        if text.len() > Self::MAX_LEN {
            return Err(FeedError::Malformed("its history has more than 16 MiB".into()));
        }
        let mut entries: Vec<Vec<u8>> = Vec::new();
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            if line.starts_with(START.as_bytes()) {
                entries.push(Vec::new());
            }
            let entry = entries.last_mut().ok_or_else(|| {
                FeedError::Malformed("its history does not start as a feed does".into())
            })?;
            entry.extend_from_slice(line);
        }
        Ok(Self { entries })
    }

    /// Its feeds, whose signatures this checks. They may be anyone's.
    pub fn feeds(&self) -> impl DoubleEndedIterator<Item = Result<Feed, FeedError>> {
        self.entries.iter().map(|entry| Feed::parse(entry))
    }

    /// What they say, unchecked, which is far quicker.
    pub fn statements(&self) -> impl DoubleEndedIterator<Item = Result<Statement, FeedError>> {
        self.entries.iter().map(|entry| {
            Statement::parse(entry.split(|byte| *byte == b'\n').next().unwrap_or_default())
        })
    }

    /// Adds `feed`, and says whether it did. It leaves out the passing states of a live feed, and a
    /// feed that only renews the last.
    pub fn add(&mut self, feed: &Feed) -> bool {
        let is_renewal = |last: Feed| {
            last.hash() == feed.hash()
                && last.signer() == feed.signer()
                && last.serial() == feed.serial()
        };
        if feed.is_live() || self.feeds().next_back().is_some_and(|last| last.is_ok_and(is_renewal))
        {
            return false;
        }
        self.entries.push([feed.as_bytes().trim_ascii_end(), b"\n"].concat());
        let mut len: usize = self.entries.iter().map(Vec::len).sum();
        while len > Self::MAX_LEN {
            len -= self.entries.remove(0).len();
        }
        true
    }

    /// The history as a host has it.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.entries.concat()
    }
}
