//! What keeps a blob, and what may be deleted. The disk and the bucket only look things up.
//!
//! A blob stays while it is added, named, listed by a directory in the store, or cached. A
//! directory keeps its members for as long as it is in the store, even if nothing keeps it in turn.
//! So garbage goes in rounds, and no directory is ever left without its members.
//!
//! To readers from outside a blob is gone sooner: as soon as nothing keeps it but directories
//! that nothing keeps.

use crate::Hold;
use baostream_encoding::Hash;
use std::collections::HashSet;

/// Why a blob is kept: the first of these that holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kept {
    /// It was added, and has not been removed.
    Added,
    /// A name points at it.
    Named,
    /// A directory in the store lists it.
    Member,
    /// It is in the cache, until the quota pushes it out.
    Cached,
    /// The store is a replica, whose source has deleted it. It stays until it is removed here, and
    /// is not served.
    Withdrawn,
}

/// What has a claim on one blob.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Claims {
    /// Whether the admins or any uploader hold it.
    pub is_added: bool,
    pub is_named: bool,
    pub is_member: bool,
    pub is_cached: bool,
}

impl Claims {
    pub fn kept(self) -> Option<Kept> {
        if self.is_added {
            Some(Kept::Added)
        } else if self.is_named {
            Some(Kept::Named)
        } else if self.is_member {
            Some(Kept::Member)
        } else if self.is_cached {
            Some(Kept::Cached)
        } else {
            None
        }
    }

    /// As [`Claims::kept`], for a blob that has these holds.
    pub fn kept_with(self, holds: &[Hold]) -> Option<Kept> {
        if !holds.is_empty() && holds.iter().all(Hold::is_withdrawn) {
            return Self { is_added: false, ..self }.kept().or(Some(Kept::Withdrawn));
        }
        self.kept()
    }

    /// What keeps a blob that the user has just removed. The cache does not.
    pub fn kept_after_removal(self) -> Option<Kept> {
        Self { is_cached: false, ..self }.kept()
    }

    /// Whether it is served, with all that it lists, whatever lists it in turn.
    pub fn is_root(self) -> bool {
        Self { is_member: false, ..self }.kept().is_some()
    }
}

/// A backend's records, while nobody else changes those of its suspects.
pub(crate) trait Records {
    type Error;

    /// Up to `most` blobs that may be garbage. It gives none only if none is.
    fn suspects(&self, most: usize) -> Result<Vec<Hash>, Self::Error>;

    fn claims(&self, hash: Hash) -> Result<Claims, Self::Error>;

    /// Deletes a blob's record. A directory then lists nothing.
    fn delete(&mut self, hash: Hash) -> Result<(), Self::Error>;
}

/// Deletes up to `limit` blobs that nothing keeps, and gives them round by round. A directory is
/// in an earlier round than its members.
pub(crate) fn collect<R: Records>(
    records: &mut R,
    mut limit: usize,
) -> Result<Vec<Vec<Hash>>, R::Error> {
    let mut rounds = Vec::new();
    loop {
        let mut round = Vec::new();
        for hash in records.suspects(limit)? {
            if records.claims(hash)?.kept().is_none() {
                round.push(hash);
            }
        }
        if round.is_empty() {
            return Ok(rounds);
        }
        for hash in &round {
            records.delete(*hash)?;
        }
        limit -= round.len();
        rounds.push(round);
    }
}

/// Whether a blob passes `test`, or a directory that lists it at any depth does. `listing` gives
/// the directories that list a blob.
pub(crate) fn is_within<E>(
    hash: Hash,
    mut listing: impl FnMut(Hash) -> Result<Vec<Hash>, E>,
    mut test: impl FnMut(Hash) -> Result<bool, E>,
) -> Result<bool, E> {
    let mut seen = HashSet::from([hash]);
    let mut pending = vec![hash];
    while let Some(hash) = pending.pop() {
        if test(hash)? {
            return Ok(true);
        }
        pending.extend(listing(hash)?.into_iter().filter(|directory| seen.insert(*directory)));
    }
    Ok(false)
}

/// These blobs, and all that they list at any depth.
pub(crate) fn reach<M: IntoIterator<Item = Hash>>(
    roots: impl IntoIterator<Item = Hash>,
    members_of: impl Fn(Hash) -> M,
) -> HashSet<Hash> {
    let mut reached = HashSet::new();
    let mut pending = Vec::from_iter(roots);
    while let Some(hash) = pending.pop() {
        if reached.insert(hash) {
            pending.extend(members_of(hash));
        }
    }
    reached
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Garbage in which each blob is the only member of the one before it.
    struct Chain(Vec<Hash>);

    impl Records for Chain {
        type Error = std::convert::Infallible;

        fn suspects(&self, most: usize) -> Result<Vec<Hash>, Self::Error> {
            Ok(self.0.iter().copied().take(most).collect())
        }

        fn claims(&self, hash: Hash) -> Result<Claims, Self::Error> {
            Ok(Claims { is_member: self.0[0] != hash, ..Claims::default() })
        }

        fn delete(&mut self, hash: Hash) -> Result<(), Self::Error> {
            self.0.retain(|other| *other != hash);
            Ok(())
        }
    }

    #[test]
    fn the_limit_counts_the_blobs_of_all_rounds() {
        let hashes = [1, 2, 3, 4, 5].map(|byte| Hash::from([byte; 32]));
        let mut chain = Chain(hashes.into());
        let Ok(rounds) = collect(&mut chain, 3);
        assert_eq!(rounds, [[hashes[0]], [hashes[1]], [hashes[2]]]);
        assert_eq!(chain.0, hashes[3..]);
    }
}
