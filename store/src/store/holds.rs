//! The ending of holds, one by one or by age, and the room that an uploader's take.

use super::{Garbage, Store};
use crate::{Error, Hold, HoldKind};
use baostream_blob::Terms;
use std::time::{Duration, SystemTime};

/// Which of a blob's holds end.
#[derive(Clone)]
pub(crate) enum Release {
    All,
    #[cfg(feature = "disk")]
    Admins,
    /// The one that the admins made with this name.
    Name(String),
    /// It is [`Error::NotHeld`] if this uploader has none.
    Uploader(String),
    /// Those from before a time: of this kind, or else all that are not withdrawn.
    Before(SystemTime, Option<HoldKind>),
}

impl Release {
    pub fn ends(&self, hold: &Hold) -> bool {
        match self {
            Self::All => true,
            #[cfg(feature = "disk")]
            Self::Admins => hold.uploader.is_none(),
            Self::Name(name) => hold.goes_with(name),
            Self::Uploader(name) => hold.uploader.as_ref() == Some(name),
            Self::Before(time, kind) => {
                hold.since < *time && kind.map_or(!hold.is_withdrawn(), |it| it == hold.kind)
            }
        }
    }
}

/// Who keeps a blob for its own sake.
pub(crate) struct Holders {
    /// The uploader that held it when nobody else did.
    pub first: Option<String>,
    pub holds: Vec<Hold>,
    pub is_named: bool,
}

impl Holders {
    /// Whether `uploader`, or else the admins, have a hold.
    pub fn include(&self, uploader: Option<&str>) -> bool {
        self.holds.iter().any(|hold| !hold.is_withdrawn() && hold.uploader.as_deref() == uploader)
    }

    /// Whether nobody but `uploader` has a stake in it.
    pub fn is_alone(&self, uploader: &str) -> bool {
        !self.is_named && self.holds.iter().all(|hold| hold.uploader.as_deref() == Some(uploader))
    }

    /// Whether a sender may replace its label and its pack, which all its readers see.
    pub fn let_replace(&self, terms: &Terms) -> bool {
        match terms.writer() {
            Some(writer) => self.first.as_deref() == Some(writer) || self.is_alone(writer),
            None => true,
        }
    }
}

impl Store {
    /// Ends every [`Hold`] that is older than `age`, and deletes the blobs and the folders' files
    /// that then have nothing to keep them. It drops no name and no feed, and leaves what is withdrawn.
    pub async fn remove_older_than(&self, age: Duration) -> Result<Garbage, Error> {
        self.expire(age, None, false).await
    }

    /// What [`Store::remove_older_than`] would delete now.
    pub async fn remove_older_than_dry_run(&self, age: Duration) -> Result<Garbage, Error> {
        self.expire(age, None, true).await
    }

    /// In a replica, deletes what its source was found to have deleted more than `age` ago.
    pub async fn remove_withdrawn(&self, age: Duration) -> Result<Garbage, Error> {
        self.expire(age, Some(HoldKind::Withdrawn), false).await
    }

    /// What [`Store::remove_withdrawn`] would delete now.
    pub async fn remove_withdrawn_dry_run(&self, age: Duration) -> Result<Garbage, Error> {
        self.expire(age, Some(HoldKind::Withdrawn), true).await
    }

    pub(super) async fn expire(
        &self,
        age: Duration,
        kind: Option<HoldKind>,
        dry_run: bool,
    ) -> Result<Garbage, Error> {
        let mut garbage = self.backend.clone().expire(ago(age), kind, dry_run).await?;
        garbage.blobs.sort_unstable_by_key(|hash| *hash.as_bytes());
        Ok(garbage)
    }
}

pub(super) fn ago(age: Duration) -> SystemTime {
    SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH)
}
