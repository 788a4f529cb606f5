//! What keeps some blobs, or all of them, apart from their holds.

use super::Bucket;
use super::index::{Lookup, Scan};
use super::objects::AT_ONCE;
use crate::Error;
use crate::store::lifetime::{self, Claims, Records};
use baostream_encoding::Hash;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;

#[derive(Default)]
pub(super) struct Keepers {
    named: HashSet<Hash>,
    directories: HashMap<Hash, Vec<Hash>>,
    /// How many directories list each hash.
    members: HashMap<Hash, usize>,
    /// The blobs to judge, of which none has a hold.
    unheld: HashSet<Hash>,
}

impl Keepers {
    pub fn claims_of(&self, hash: Hash, is_added: bool) -> Claims {
        Claims {
            is_added,
            is_named: self.named.contains(&hash),
            is_member: self.members.get(&hash).is_some_and(|count| *count > 0),
            is_cached: false,
        }
    }

    /// Those of `unheld` that are garbage, round by round.
    pub fn garbage_among(mut self, unheld: HashSet<Hash>) -> Vec<Vec<Hash>> {
        self.unheld = unheld;
        let Ok(rounds) = lifetime::collect(&mut self, usize::MAX);
        rounds
    }

    /// These blobs, and all that they list at any depth.
    pub fn reach(&self, roots: impl IntoIterator<Item = Hash>) -> HashSet<Hash> {
        lifetime::reach(roots, |hash| self.directories.get(&hash).into_iter().flatten().copied())
    }

    fn add_member(&mut self, directory: Hash, member: Hash) {
        self.directories.entry(directory).or_default().push(member);
        *self.members.entry(member).or_default() += 1;
    }
}

impl From<&Scan> for Keepers {
    fn from(scan: &Scan) -> Self {
        let mut keepers = Self { named: scan.names.keys().copied().collect(), ..Self::default() };
        for (directory, members) in &scan.directories {
            for member in members.iter() {
                keepers.add_member(*directory, Hash::from(*member));
            }
        }
        keepers
    }
}

impl Records for Keepers {
    type Error = Infallible;

    fn suspects(&self, most: usize) -> Result<Vec<Hash>, Infallible> {
        Ok(self.unheld.iter().copied().take(most).collect())
    }

    fn claims(&self, hash: Hash) -> Result<Claims, Infallible> {
        Ok(self.claims_of(hash, false))
    }

    fn delete(&mut self, hash: Hash) -> Result<(), Infallible> {
        self.unheld.remove(&hash);
        for member in self.directories.remove(&hash).unwrap_or_default() {
            self.members.entry(member).and_modify(|count| *count -= 1);
        }
        Ok(())
    }
}

impl Bucket {
    /// This reads every name and directory.
    pub(super) async fn all_keepers(&self) -> Result<Keepers, Error> {
        Ok(Keepers::from(&self.scan().await?))
    }

    /// Enough to judge `hashes`, and no other blob.
    pub(super) async fn keepers_of(&self, hashes: &HashSet<Hash>) -> Result<Keepers, Error> {
        let mut keepers = Keepers::default();
        if hashes.is_empty() {
            return Ok(keepers);
        }
        let lookup = &self.lookup().await?;
        if let Lookup::Scan(scan) = lookup {
            return Ok(scan.into());
        }
        let look = |hash: Hash| async move {
            let above = self.above(lookup, hash).await?;
            let mut directories = Vec::new();
            for directory in above.directories {
                if self.has_directory(directory).await? {
                    directories.push(directory);
                    // One that is not being judged stays, and so does its member.
                    if !hashes.contains(&directory) {
                        break;
                    }
                }
            }
            Ok::<_, Error>((hash, above.name.is_some(), directories))
        };
        let mut found = stream::iter(hashes.clone()).map(look).buffer_unordered(AT_ONCE);
        while let Some((hash, is_named, directories)) = found.try_next().await? {
            if is_named {
                keepers.named.insert(hash);
            }
            for directory in directories {
                keepers.add_member(directory, hash);
            }
        }
        Ok(keepers)
    }
}
