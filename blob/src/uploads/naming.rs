//! Names, and the one rule for who may move one, and when.

use crate::{Error, Listing, Replaces, Terms};
use baostream_encoding::Hash;
use baostream_protocol::parse_hash;
use std::time::SystemTime;

/// A name, and what it points at.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Naming {
    /// The name.
    pub name: String,
    /// Its blob.
    pub hash: Hash,
    /// The uploader that made it, and who may move and drop it. `None` leaves that to the admins.
    pub owner: Option<String>,
    /// When it was last set.
    pub since: SystemTime,
}

impl Naming {
    /// A name as a [`Source`](crate::Source) gives it.
    pub fn listed(name: String, listing: &Listing) -> Self {
        Self {
            name,
            hash: listing.hash,
            owner: listing.uploaders.first().cloned(),
            since: listing.time.unwrap_or(SystemTime::UNIX_EPOCH),
        }
    }

    /// The `listing` of its blob, with its own time and owner.
    pub fn describe(&self, listing: Listing) -> Listing {
        Listing { time: Some(self.since), uploaders: Vec::from_iter(self.owner.clone()), ..listing }
    }

    /// Refuses text that cannot be a name.
    pub fn check_text(name: &str) -> Result<(), Error> {
        let fits = (1..=255).contains(&name.len())
            && !name.contains(char::is_control)
            && parse_hash(name).is_err();
        if fits { Ok(()) } else { Err(Error::InvalidName(name.to_owned())) }
    }

    /// The same for a name that is set over HTTP, and so must not pass for something else in a URL.
    pub fn check_for_url(name: &str) -> Result<(), Error> {
        Self::check_text(name)?;
        let segments = Vec::from_iter(name.split('/'));
        let is_route = |pair: &[&str]| {
            matches!(pair[0], "blobs" | "dirs" | "slices") && parse_hash(pair[1]).is_ok()
        };
        let why = if name.starts_with("feeds/") {
            "the names that start with feeds/ are set by feeds"
        } else if matches!(name, "." | "..") || segments.windows(2).any(is_route) {
            "its URL would clash with another of the server's URLs"
        } else {
            return Ok(());
        };
        Err(Error::Options(format!(
            "{name:?} cannot be a name on a server, since {why}; choose another"
        )))
    }
}

/// The setting or dropping of a name.
#[derive(Debug, Clone)]
pub struct NameChange {
    /// The name.
    pub name: String,
    /// What it must point at now.
    pub replaces: Replaces,
    /// Who asks.
    pub by: Terms,
    /// For a replica: the name as its source has it, whose owner and time are taken over.
    pub copy_of: Option<Naming>,
}

impl NameChange {
    /// A change by the admins, whatever the name points at.
    pub fn of(name: &str) -> Self {
        Self { name: name.to_owned(), replaces: Replaces::Any, by: Terms::default(), copy_of: None }
    }

    /// Refuses to turn `old` into a name for `new`, or with `None` to drop it.
    pub fn check(&self, old: Option<&Naming>, new: Option<Hash>) -> Result<(), Error> {
        if let (Some(old), Some(writer)) = (old, self.by.writer())
            && old.owner.as_deref() != Some(writer)
        {
            return Err(Error::OthersName { name: self.name.clone(), owner: old.owner.clone() });
        }
        let now = old.map(|old| old.hash);
        let is_met = match self.replaces {
            Replaces::Any => true,
            Replaces::Nothing => now.is_none(),
            Replaces::Only(hash) => now == Some(hash),
        };
        // Whoever has missed the answer asks again.
        if is_met || now == new {
            Ok(())
        } else {
            Err(Error::NameMoved { name: self.name.clone(), now })
        }
    }

    /// What `old` becomes, unless that is refused. An admin's move leaves a name to its owner.
    pub fn apply(&self, old: Option<&Naming>, hash: Hash) -> Result<Naming, Error> {
        self.check(old, Some(hash))?;
        if let Some(copy) = &self.copy_of {
            return Ok(copy.clone());
        }
        let owner = match old {
            Some(old) => old.owner.clone(),
            None => self.by.uploader.clone(),
        };
        Ok(Naming { name: self.name.clone(), hash, owner, since: SystemTime::now() })
    }
}
