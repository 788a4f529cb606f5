//! Names, each of which points at a blob and keeps it.

use super::backend::Keeper;
use super::{Kept, Store};
use crate::{Error, Hold, Listing, Replaces};
use baostream_blob::{NameChange, Naming, Terms};
use baostream_encoding::Hash;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::{future::ready, sync::Arc};

const AT_ONCE: usize = 16;

impl Store {
    /// A handle on the same store, whose puts, adds and writers also point `name` at their blob. In
    /// a folder that is one commit. [`Store::remove_named`] undoes both.
    pub async fn with_name(&self, name: &str) -> Result<Self, Error> {
        Self::check_name(name)?;
        if !self.terms.is_evictable {
            self.refuse_feeds_name(name).await?;
        }
        let terms = Terms { name: Some(name.to_owned()), ..(*self.terms).clone() };
        Ok(Self { terms: Arc::new(terms), ..self.clone() })
    }

    /// Refuses text that [`Store::set_name`] would refuse.
    pub fn check_name(name: &str) -> Result<(), Error> {
        Naming::check_text(name)
    }

    /// Points a name at a whole blob, which keeps it. A name that exists is moved.
    pub async fn set_name(&self, name: &str, hash: Hash) -> Result<(), Error> {
        self.set_name_if(name, hash, Replaces::Any).await
    }

    /// As [`Store::set_name`], if the name now points at what it `replaces`, or at `hash`. Otherwise
    /// it is [`Error::NameMoved`]. Of several that ask at once, only one finds that so.
    pub async fn set_name_if(
        &self,
        name: &str,
        hash: Hash,
        replaces: Replaces,
    ) -> Result<(), Error> {
        Self::check_name(name)?;
        let change = self.name_change(name, replaces).await?;
        self.backend.clone().keep(hash, Keeper::Name(change)).await.map(drop)
    }

    /// The blob that a name points at.
    pub async fn resolve(&self, name: &str) -> Result<Hash, Error> {
        let hash = if self.terms.is_evictable {
            let note = self.backend.clone().get_note(evictable_key(name)).await?;
            note.and_then(|note| Hash::from_slice(&note).ok())
        } else {
            self.backend.clone().naming(name.to_owned()).await?.map(|naming| naming.hash)
        };
        hash.ok_or_else(|| Error::UnknownName(name.to_owned()))
    }

    /// Drops a name, and returns what it pointed at. If nothing else keeps that
    /// blob, it goes at the next [`Store::gc`].
    pub async fn remove_name(&self, name: &str) -> Result<Hash, Error> {
        let change = self.name_change(name, Replaces::Any).await?;
        self.backend.clone().remove_name(change).await
    }

    /// Drops a name, undoes the put or add that was made [with it](Store::with_name), and deletes
    /// its blob unless something else keeps that. In a folder this is one commit, for which a full
    /// disk can use the room of the blob itself.
    pub async fn remove_named(&self, name: &str) -> Result<Option<Kept>, Error> {
        self.remove_named_if(name, Replaces::Any).await
    }

    pub(super) async fn remove_named_if(
        &self,
        name: &str,
        replaces: Replaces,
    ) -> Result<Option<Kept>, Error> {
        let change = self.name_change(name, replaces).await?;
        self.backend.clone().remove_named(change).await
    }

    /// All names, sorted.
    pub async fn names(&self) -> Result<Vec<(String, Hash)>, Error> {
        let namings = self.backend.clone().namings(None, usize::MAX).await?;
        Ok(namings.into_iter().map(|naming| (naming.name, naming.hash)).collect())
    }

    /// Up to `limit` names after `after`, each with its blob.
    pub(super) async fn listed_names(
        &self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(String, Listing)>, Error> {
        let mut after = after.map(str::to_owned);
        let mut listed = Vec::new();
        while listed.len() < limit {
            let wanted = limit - listed.len();
            let page = self.backend.clone().namings(after, wanted).await?;
            let is_last = page.len() < wanted;
            after = page.last().map(|naming| naming.name.clone());
            let describe = |naming: Naming| async move {
                let listing = self.listing_of(&naming).await?;
                Ok::<_, Error>(listing.map(|listing| (naming.name, listing)))
            };
            let described = stream::iter(page).map(describe).buffered(AT_ONCE);
            let described = described.try_filter_map(|named| ready(Ok(named)));
            listed.extend(described.try_collect::<Vec<_>>().await?);
            if is_last {
                break;
            }
        }
        Ok(listed)
    }

    /// `None` if the name and its blob have just been removed.
    pub(super) async fn listing_of(&self, naming: &Naming) -> Result<Option<Listing>, Error> {
        match self.backend.clone().listing(naming.hash).await {
            Ok(listing) => Ok(Some(naming.describe(listing))),
            Err(Error::NotFound(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn name_change(&self, name: &str, replaces: Replaces) -> Result<NameChange, Error> {
        if self.terms.is_evictable {
            return Err(Error::Unsupported(
                "an evictable name can only be set by a put, and is removed with its blob",
            ));
        }
        self.refuse_feeds_name(name).await?;
        Ok(NameChange { replaces, by: (*self.terms).clone(), ..NameChange::of(name) })
    }
}

/// The key of the cache's note that stands for an evictable name.
pub(crate) fn evictable_key(name: &str) -> Hash {
    Hold::digest_of_name(&format!("evictable name\n{name}"))
}
