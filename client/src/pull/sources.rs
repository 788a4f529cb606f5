//! Tells which of the servers that a replica follows a URL leads to.

use super::Pull;
use crate::{Error, Hash};
use baostream_blob::Hold;
use std::collections::HashSet;

/// The key under which a replica notes, in place of marks, the keys of its sources.
const SOURCES: Hash = Hash::from_bytes([0; 32]);

impl Pull {
    /// The key of the first mirror's marks, and those. `present` gives the marks of what that has now.
    ///
    /// A server is known by its URL, or at a new URL by any hold, name or feed that was copied.
    pub(super) async fn source_marks(
        &self,
        present: impl FnOnce() -> HashSet<Hash>,
    ) -> Result<(Hash, HashSet<Hash>), Error> {
        let key = Hold::digest_of_name(&self.remote.first_url()?.base().to_string());
        let mut sources = self.store.copied_from(SOURCES).await?;
        if sources.contains(&key) {
            return Ok((key, self.store.copied_from(key).await?));
        }
        let present = present();
        let mut follows_another = false;
        for other in &sources {
            let marks = self.store.copied_from(*other).await?;
            if !marks.is_disjoint(&present) {
                return Ok((*other, marks));
            }
            follows_another |= !marks.is_empty();
        }
        if follows_another && !self.adds_source {
            return Err(Error::OtherSource);
        }
        sources.insert(key);
        self.store.note_copied(SOURCES, sources).await?;
        Ok((key, HashSet::new()))
    }
}
