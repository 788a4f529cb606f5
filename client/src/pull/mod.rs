//! Copies blobs from mirrors into a store: one, a directory, or all that a server has.

pub(crate) mod catalogue;
mod plan;
mod replica;
mod sources;

use crate::directory::listing;
use crate::many::MirrorSource;
use crate::{Blob, Error, Event, Remote};
use baostream_blob::{Copied, Copier, Replica, Role, Wanted};
use baostream_encoding::Hash;
use baostream_protocol::{Directory, FeedName};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A copy into a store that has not started. It verifies all that it fetches, skips what the
/// store has undamaged, and goes on from where an earlier one was cut.
#[must_use]
pub struct Pull {
    remote: Remote,
    store: Arc<dyn Replica>,
    forces: bool,
    allows_mass_delete: bool,
    adds_source: bool,
    done: Mutex<Pulled>,
}

/// What a pull has done.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Pulled {
    /// How many blobs were fetched.
    pub fetched: usize,
    /// How many were not, since the store had them.
    pub present: usize,
    /// How many packs were fetched.
    pub packs: usize,
    /// How many names and feeds are now as the server has them.
    pub names: usize,
    /// How many blobs are no longer served, since the server has deleted them.
    pub withdrawn: usize,
    /// The names and feeds that were dropped, since the server has dropped them, with their blobs.
    pub dropped: Vec<(String, Hash)>,
    /// The names and feeds that were left as they were.
    pub left: Vec<Left>,
    /// What could not be copied, each as an [`Error::Member`] with its hash or name as the path.
    pub failures: Vec<Error>,
}

/// A name or feed that a pull has not copied, and why.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Left {
    /// The name was set to another blob in the store itself. [`Pull::force`] moves it.
    #[error("the name {0:?} was set to another blob in this store")]
    Name(String),
    /// The store's feed is newer, or another signer's. [`Pull::force`] replaces it.
    #[error("the feed {0} in this store is newer, or has another signer")]
    Feed(FeedName),
}

impl Remote {
    /// Prepares to copy into `store`, which then keeps the blobs as if they had been added.
    pub fn pull(&self, store: Arc<impl Replica>) -> Pull {
        let remote = self.clone();
        Pull {
            remote,
            store,
            forces: false,
            allows_mass_delete: false,
            adds_source: false,
            done: Mutex::default(),
        }
    }
}

impl Pull {
    /// Lets it move a name, and replace a feed that is newer or another signer's.
    pub fn force(self) -> Self {
        Self { forces: true, ..self }
    }

    /// Lets [`Pull::all`] follow a server that has lost most of what was copied from it. Without
    /// this, that is [`Error::SourceEmptied`], and nothing changes.
    pub fn allow_mass_delete(self) -> Self {
        Self { allows_mass_delete: true, ..self }
    }

    /// Lets [`Pull::all`] copy a server into a store that is the replica of another. Without this,
    /// that is [`Error::OtherSource`].
    pub fn add_source(self) -> Self {
        Self { adds_source: true, ..self }
    }

    /// Copies the blob `hash`, and if it is a directory its members, and fails if any does.
    pub async fn blob(self, hash: Hash) -> Result<Pulled, Error> {
        self.remote.check_places()?;
        let (source, directory) = self.source_of(hash).await?;
        let name = self.remote.mirrors.urls.first().and_then(|url| url.file_name());
        let folder = name.map_or_else(|| hash.to_string(), str::to_owned);
        let members = directory.map(|it| Wanted::members(&it, Some(&folder)));
        let members = Copier::distinct(members.unwrap_or_default());
        let size = source.top.as_ref().map(|top| top.verified_len().get());
        let mut top = Wanted::new(hash, size, Role::Own);
        top.name = name.map(Into::into);
        self.tell(Event::Total(Wanted::total(members.iter().chain([&top]))));
        self.copy(source, top, members).await?;
        Ok(std::mem::take(&mut self.done()))
    }

    /// Where the blob `hash` and any members of it come from, and its directory if it is one.
    async fn source_of(&self, hash: Hash) -> Result<(MirrorSource, Option<Directory>), Error> {
        let mut source = MirrorSource::new(&self.remote, None);
        // A directory that is here needs no mirror, unless it lacks members.
        if let Ok(blob) = self.store.open(hash).await
            && let Ok(directory) = blob.directory().await
        {
            source.top = Some(Blob::from_bytes(directory.to_bytes()));
            return Ok((source, Some(directory)));
        }
        let blob = self.remote.blob(hash).await?;
        if blob.is_directory().await? {
            match listing::fetch(&self.remote, hash, listing::OldFolders::default()).await {
                Ok((directory, packed)) => {
                    source.top = Some(Blob::from_bytes(directory.to_bytes()));
                    source.packed = packed;
                    return Ok((source, Some(directory)));
                }
                Err(Error::Directory(_)) => {}
                Err(error) => return Err(error),
            }
        }
        source.top = Some(blob);
        Ok((source, None))
    }

    async fn copy(
        &self,
        source: MirrorSource,
        top: Wanted,
        members: Vec<Wanted>,
    ) -> Result<(), Error> {
        self.count(self.copier(source).tree(top, members).await?);
        Ok(())
    }

    fn copier(&self, source: MirrorSource) -> Copier {
        Copier::new(Arc::new(source), self.store.clone())
            .listener(self.remote.mirrors.as_listener())
    }

    fn count(&self, copied: Copied) {
        let mut done = self.done();
        done.fetched += copied.sent;
        done.present += copied.present;
    }

    /// `None` for a failure, which is then noted.
    fn note<T>(&self, what: impl fmt::Display, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.done().failures.push(error.of_member(what.to_string()))).ok()
    }

    fn tell(&self, event: Event<'_>) {
        self.remote.mirrors.tell(event);
    }

    fn done(&self) -> MutexGuard<'_, Pulled> {
        self.done.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Pull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pull").field("remote", &self.remote).finish_non_exhaustive()
    }
}
