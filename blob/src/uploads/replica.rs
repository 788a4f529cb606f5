//! What a store needs to be a replica of a server.

use crate::{Blob, Error, Hold, Naming, Replaces, Source, Uploads};
use async_trait::async_trait;
use baostream_encoding::Hash;
use baostream_protocol::Feed;
use baostream_protocol::feed::History;
use std::collections::HashSet;

/// A store that can take over another's holds, names and feeds, with their owners and times.
#[async_trait]
pub trait Replica: Source + Uploads {
    /// The marks that were last [noted](Replica::note_copied) for `source`, which is any key that
    /// stands for it.
    async fn copied_from(&self, source: Hash) -> Result<HashSet<Hash>, Error>;

    /// Notes, durably, a mark for each hold, name and feed that has come from `source`. All others
    /// are the store's own.
    async fn note_copied(&self, source: Hash, marks: HashSet<Hash>) -> Result<(), Error>;

    /// Changes holds, and deletes no blob. Returns the blobs that it does not have.
    async fn change_holds(&self, changes: Vec<HoldChange>) -> Result<Vec<Hash>, Error>;

    /// Makes a name just as `naming` has it, if it now points at what it `replaces`.
    async fn copy_name(&self, naming: Naming, replaces: Replaces) -> Result<(), Error>;

    /// Drops a name that still points at the same blob, and ends no hold.
    async fn drop_copied_name(&self, naming: &Naming) -> Result<(), Error>;

    /// Puts a feed in place, with its history.
    async fn copy_feed(&self, copy: FeedCopy) -> Result<(), Error>;
}

/// How the holds on one blob are to change.
#[derive(Debug, Clone)]
pub struct HoldChange {
    /// The blob.
    pub hash: Hash,
    /// The holds that it gets. Where the same holder has one that does not end, that stays instead.
    pub add: Vec<Hold>,
    /// Those that end, unless they have been renewed.
    pub end: Vec<Hold>,
    /// Whether it is to have a [withdrawn](crate::HoldKind::Withdrawn) hold.
    pub is_withdrawn: bool,
    /// Its new label, if it gets one.
    pub label: Option<String>,
    /// Its new first holder, if it gets one.
    pub first_holder: Option<String>,
}

impl HoldChange {
    /// One that only ends a withdrawal.
    pub fn of(hash: Hash) -> Self {
        Self {
            hash,
            add: Vec::new(),
            end: Vec::new(),
            is_withdrawn: false,
            label: None,
            first_holder: None,
        }
    }

    /// The holds to add to `present`, and those of `present` to end.
    pub fn against(&self, present: &[Hold]) -> (Vec<Hold>, Vec<Hold>) {
        let mut ended = Vec::new();
        let mut staying = Vec::new();
        for hold in present {
            if self.end.contains(hold) || hold.is_withdrawn() && !self.is_withdrawn {
                ended.push(hold.clone());
            } else {
                staying.push(hold);
            }
        }
        let mut added = Vec::new();
        for hold in &self.add {
            if !staying.iter().any(|other| other.has_place_of(hold)) {
                added.push(hold.clone());
            }
        }
        if self.is_withdrawn && !staying.iter().any(|hold| hold.is_withdrawn()) {
            added.push(Hold::withdrawn());
        }
        (added, ended)
    }
}

/// A feed of a replica's source.
#[derive(Clone)]
pub struct FeedCopy {
    /// The feed.
    pub feed: Feed,
    /// The releases that it has named.
    pub history: Option<History>,
    /// If it names a growing file, that file. Only what the replica lacks is read.
    pub growing: Option<Blob>,
    /// Whether it may take the place of another signer's feed.
    pub takes_over: bool,
}
