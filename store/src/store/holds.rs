//! Holds: each add, put or upload keeps its blob by itself, until it is undone or too old.

use super::{Garbage, Store};
use crate::Error;
use baostream_blob::Terms;
use baostream_encoding::{Hash, Mode};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// What an add, a put or an upload leaves on its blob. Doing the same again renews it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hold {
    /// Whose it is. `None` is the admins, who hold what a program or `store add` has stored.
    pub uploader: Option<String>,
    /// When it was made, or last renewed.
    pub since: SystemTime,
    /// The [digest](name_digest) of the name that was set with it.
    pub(crate) made_with: Option<Hash>,
}

impl Hold {
    /// Whether [`Store::remove_named`] of `name` ends it, while that points at its blob.
    pub fn goes_with(&self, name: &str) -> bool {
        self.uploader.is_none() && self.made_with == Some(name_digest(name))
    }
}

/// Stands for a name where its text would not fit, as in an object's key.
pub(crate) fn name_digest(name: &str) -> Hash {
    Mode::PLAIN.hasher().update(name.as_bytes()).finalize()
}

/// The named uploaders among `holds`, sorted, and each once.
pub(crate) fn uploaders_of(holds: &[Hold]) -> Vec<String> {
    let mut uploaders = Vec::from_iter(holds.iter().filter_map(|hold| hold.uploader.clone()));
    uploaders.sort_unstable();
    uploaders.dedup();
    uploaders
}

/// Which of a blob's holds end.
pub(crate) enum Release {
    All,
    #[cfg(feature = "disk")]
    Admins,
    /// The one that the admins made with this name.
    Name(String),
    /// It is [`Error::NotHeld`] if this uploader has none.
    Uploader(String),
    Before(SystemTime),
}

impl Release {
    pub fn ends(&self, hold: &Hold) -> bool {
        match self {
            Self::All => true,
            #[cfg(feature = "disk")]
            Self::Admins => hold.uploader.is_none(),
            Self::Name(name) => hold.goes_with(name),
            Self::Uploader(name) => hold.uploader.as_ref() == Some(name),
            Self::Before(time) => hold.since < *time,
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
        self.holds.iter().any(|hold| hold.uploader.as_deref() == uploader)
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
    /// A handle on the same store, whose puts, adds and writers also point `name` at their blob. In
    /// a folder that is one commit. [`Store::remove_named`] undoes both.
    pub async fn with_name(&self, name: &str) -> Result<Self, Error> {
        Self::check_name(name)?;
        self.refuse_feeds_name(name).await?;
        let terms = Terms { name: Some(name.to_owned()), ..(*self.terms).clone() };
        Ok(Self { terms: Arc::new(terms), ..self.clone() })
    }

    /// Ends every [`Hold`] that is older than `age`, and deletes the blobs that then have nothing to
    /// keep them. It drops no name and no feed. A directory's members go at the next [`Store::gc`].
    pub async fn remove_older_than(&self, age: Duration) -> Result<Garbage, Error> {
        self.expire(age, false).await
    }

    /// What [`Store::remove_older_than`] would delete now.
    pub async fn remove_older_than_dry_run(&self, age: Duration) -> Result<Garbage, Error> {
        self.expire(age, true).await
    }

    async fn expire(&self, age: Duration, dry_run: bool) -> Result<Garbage, Error> {
        let before = SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH);
        let mut garbage = self.backend.clone().expire(before, dry_run).await?;
        garbage.blobs.sort_unstable_by_key(|hash| *hash.as_bytes());
        Ok(garbage)
    }
}
