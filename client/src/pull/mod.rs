//! Copies blobs from mirrors into a store: one, a directory, or all that a server has.

pub(crate) mod catalogue;

use crate::directory::listing;
use crate::many::MirrorSource;
use crate::{Blob, Error, Event, Feed, ListedBlob, Remote};
use baostream_blob::{Copied, Copier, FeedTerms, Role, Source, Uploads, Wanted};
use baostream_encoding::Hash;
use baostream_protocol::{Directory, FeedName, batch};
use futures_util::stream::{self, StreamExt};
use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// How many of a server's large files are under way.
const FILES_AT_ONCE: usize = 8;
/// How many packs are asked for at once. Most files have none.
const PACKS_AT_ONCE: usize = 64;

/// A copy into a store that has not started. It verifies all that it fetches, skips what the
/// store has undamaged, and goes on from where an earlier one was cut.
#[must_use]
pub struct Pull {
    remote: Remote,
    source: Arc<dyn Source>,
    uploads: Arc<dyn Uploads>,
    forces: bool,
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
    /// The names and feeds that were left as they were.
    pub left: Vec<Left>,
    /// What could not be copied, each as an [`Error::Member`] with its hash or name as the path.
    pub failures: Vec<Error>,
}

/// A name or feed that a pull has not copied, and why.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Left {
    /// The store has this name for another blob. [`Pull::force`] moves it.
    #[error("the name {0:?} has another blob here")]
    Name(String),
    /// The store's feed is newer, or another signer's. [`Pull::force`] replaces it.
    #[error("the feed {0} is newer here, or another signer's")]
    Feed(FeedName),
    /// The feed's file still grows.
    #[error("the file of the feed {0} still grows")]
    Growing(FeedName),
}

impl Remote {
    /// Prepares to copy into `store`, which then keeps the blobs as if they had been added.
    pub fn pull(&self, store: Arc<impl Source + Uploads>) -> Pull {
        let source = store.clone();
        let uploads = store;
        Pull { remote: self.clone(), source, uploads, forces: false, done: Mutex::default() }
    }
}

impl Pull {
    /// Lets it move a name, and replace a feed that is newer or another signer's.
    pub fn force(self) -> Self {
        Self { forces: true, ..self }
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

    /// Copies all that the first mirror lists: blobs, packs, names and feeds. The lists are that
    /// server's word. What fails is in [`Pulled::failures`], and the rest is finished.
    pub async fn all(self) -> Result<Pulled, Error> {
        // Names and feeds are listed first, so that the list of blobs has all that they point at.
        let names = self.remote.names().await?;
        let feeds = self.feeds().await?;
        let blobs = self.remote.blobs().await?;
        self.tell(Event::Total(
            blobs.iter().fold(0, |sum, it| it.size.unverified().saturating_add(sum)),
        ));
        let packs = self.remote.clone().into_edge_source();
        let (directories, mut files): (Vec<_>, Vec<_>) =
            blobs.into_iter().partition(|it| it.is_directory);
        let mut copied_members = HashSet::new();
        for listed in directories {
            let copy = async {
                let (source, directory) = self.source_of(listed.hash).await?;
                let mut members =
                    directory.map(|it| Wanted::members(&it, None)).unwrap_or_default();
                members.retain(|member| !copied_members.contains(&member.hash));
                let hashes = Vec::from_iter(members.iter().map(|member| member.hash));
                self.copy(source, wanted(&listed), members).await?;
                copied_members.extend(hashes);
                self.copy_pack(&packs, listed.hash).await
            };
            self.note(listed.hash, copy.await);
        }
        files.retain(|file| file.is_added || !copied_members.contains(&file.hash));
        let copied = self.copy_files(files).await;
        let copy_pack = async |hash: Hash| self.note(hash, self.copy_pack(&packs, hash).await);
        stream::iter(copied).for_each_concurrent(PACKS_AT_ONCE, copy_pack).await;

        // Each feed sets the name that keeps its blob.
        let of_feeds: HashSet<String> =
            feeds.iter().map(|it| format!("feeds/{}", it.name())).collect();
        for (name, hash) in names.into_iter().filter_map(|it| Some((it.name?, it.hash))) {
            if !of_feeds.contains(&name) {
                self.note(&name, self.copy_name(&name, hash).await);
            }
        }
        for feed in feeds {
            self.note(format_args!("feeds/{}", feed.name()), self.copy_feed(&feed).await);
        }
        Ok(std::mem::take(&mut self.done()))
    }

    /// Where the blob `hash` and any members of it come from, and its directory if it is one.
    async fn source_of(&self, hash: Hash) -> Result<(MirrorSource, Option<Directory>), Error> {
        let mut source = MirrorSource::new(&self.remote, None);
        // A directory that is here needs no mirror, unless it lacks members.
        if let Ok(blob) = self.source.open(hash).await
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

    /// Returns the hashes of those that the store now has.
    async fn copy_files(&self, files: Vec<ListedBlob>) -> Vec<Hash> {
        let (small, mut singly): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| file.size.unverified() <= batch::MAX_BLOB);
        let mut copied = Vec::new();
        let source = MirrorSource::new(&self.remote, None);
        match self.copier(source).blobs(small.iter().map(wanted).collect()).await {
            Ok(counts) => {
                self.count(counts);
                copied.extend(small.iter().map(|file| file.hash));
            }
            // A copy ends at its first failure. Taken singly, only the files at fault are left.
            Err(_) => singly.extend(small),
        }
        let copy = async |listed: ListedBlob| {
            let source = MirrorSource::new(&self.remote, None);
            (listed.hash, self.copy(source, wanted(&listed), Vec::new()).await)
        };
        let mut results = stream::iter(singly).map(copy).buffer_unordered(FILES_AT_ONCE);
        while let Some((hash, result)) = results.next().await {
            if result.is_ok() {
                copied.push(hash);
            }
            self.note(hash, result);
        }
        copied
    }

    fn copier(&self, source: MirrorSource) -> Copier {
        Copier::new(Arc::new(source), self.uploads.clone())
            .listener(self.remote.mirrors.as_listener())
    }

    fn count(&self, copied: Copied) {
        let mut done = self.done();
        done.fetched += copied.sent;
        done.present += copied.present;
    }

    async fn copy_pack(&self, packs: &impl Source, hash: Hash) -> Result<(), Error> {
        let Some(pack) = packs.pack(hash).await? else { return Ok(()) };
        if self.source.pack(hash).await?.is_none_or(|ours| ours.size() != pack.size()) {
            self.uploads.take_pack(hash, pack).await?;
            self.done().packs += 1;
        }
        Ok(())
    }

    async fn copy_name(&self, name: &str, hash: Hash) -> Result<(), Error> {
        match self.uploads.take_name(name, hash, self.forces).await? {
            true => self.done().names += 1,
            false => self.done().left.push(Left::Name(name.into())),
        }
        Ok(())
    }

    async fn feeds(&self) -> Result<Vec<Feed>, Error> {
        let mut feeds = Vec::new();
        for name in self.remote.feed_names().await? {
            match self.remote.mirrors.relay_feed(&name).await {
                Ok(feed) => feeds.extend(feed),
                Err(error) => self.note(format_args!("feeds/{name}"), Err(error)),
            }
        }
        Ok(feeds)
    }

    async fn copy_feed(&self, feed: &Feed) -> Result<(), Error> {
        if feed.is_growing() {
            self.done().left.push(Left::Growing(feed.name().clone()));
            return Ok(());
        }
        let mut result = self.uploads.take_feed(feed, FeedTerms::default()).await;
        if self.forces && matches!(result, Err(Error::FeedRefused(_))) {
            self.source.open(feed.hash()).await?;
            self.uploads.release_feed(feed.name()).await?;
            result = self.uploads.take_feed(feed, FeedTerms::default()).await;
        }
        match result {
            Ok(()) => self.done().names += 1,
            Err(Error::FeedRefused(_)) => {
                self.done().left.push(Left::Feed(feed.name().clone()));
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn note(&self, what: impl fmt::Display, result: Result<(), Error>) {
        if let Err(error) = result {
            self.done().failures.push(error.of_member(what.to_string()));
        }
    }

    fn tell(&self, event: Event<'_>) {
        self.remote.mirrors.tell(event);
    }

    fn done(&self) -> MutexGuard<'_, Pulled> {
        self.done.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn wanted(listed: &ListedBlob) -> Wanted {
    let wanted = Wanted::new(listed.hash, Some(listed.size.unverified()), Role::Own);
    Wanted { name: listed.name.clone(), ..wanted }
}

impl fmt::Debug for Pull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pull").field("remote", &self.remote).finish_non_exhaustive()
    }
}
