//! Copies blobs from mirrors into a store: one, a directory, or all that a server has.

pub(crate) mod catalogue;

use crate::{Blob, Error, Event, Feed, ListedBlob, Remote};
use baostream_encoding::{Hash, Mode};
use baostream_protocol::{Directory, FeedName};
use baostream_store::resumable::{Continuation, Upload};
use baostream_store::{Error as StoreError, Source, Terms, Uploads};
use bytes::Bytes;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io, time::Duration};

/// Members up to this size are read into memory, so many at a time, and share their commits.
const SMALL: u64 = 256 << 10;
const SMALL_AT_ONCE: usize = 32;
const PER_COMMIT: usize = 128;
const LARGE_AT_ONCE: usize = 4;
/// A blob over this size can be resumed after a cut, within `RESUMED_FOR`.
const RESUMED_FROM: u64 = 8 << 20;
const RESUMED_FOR: Duration = Duration::from_hours(7 * 24);

/// A copy into a store that has not started. It verifies all that it fetches, skips what the
/// store has, and goes on from where an earlier one was cut.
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
        let (source, uploads) = (store.clone(), store);
        Pull { remote: self.clone(), source, uploads, forces: false, done: Mutex::default() }
    }
}

impl Pull {
    /// Has it read what the store has, and fetch again what is damaged there. It may then also move
    /// a name, and replace a feed that is newer or another signer's.
    pub fn force(self) -> Self {
        Self { forces: true, ..self }
    }

    /// Copies the blob `hash`, and if it is a directory its members, and fails if any does.
    pub async fn blob(self, hash: Hash) -> Result<Pulled, Error> {
        let directory = self.directory(hash).await?;
        let members = directory.as_ref().map(|it| sizes(it, |_| true));
        let len = self.open(hash).await?.verified_len().get();
        let total =
            members.iter().flat_map(HashMap::values).fold(len, |sum, it| it.saturating_add(sum));
        self.tell(Event::Total(total));
        let label = self.remote.mirrors.urls.first().and_then(|url| url.file_name());
        self.store_with_members(hash, label.map(str::to_owned), members).await?;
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
        let (packs, mut members) = (self.remote.clone().into_edge_source(), HashSet::new());
        let (directories, files): (Vec<_>, Vec<_>) =
            blobs.into_iter().partition(|it| it.is_directory);
        for ListedBlob { hash, name, .. } in directories {
            let copy = async {
                let own =
                    self.directory(hash).await?.map(|it| sizes(&it, |it| !members.contains(it)));
                self.store_with_members(hash, name, own.clone()).await?;
                members.extend(own.into_iter().flat_map(HashMap::into_keys));
                self.copy_pack(&packs, hash).await
            };
            self.note(hash, copy.await);
        }
        let copy = async |ListedBlob { hash, name, .. }| {
            let copy = async {
                self.store_with_members(hash, name, None).await?;
                self.copy_pack(&packs, hash).await
            };
            self.note(hash, copy.await);
        };
        let files = files.into_iter().filter(|file| file.is_added || !members.contains(&file.hash));
        stream::iter(files).for_each_concurrent(LARGE_AT_ONCE, copy).await;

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

    /// Stores a blob after its `members`, which come with their claimed sizes.
    async fn store_with_members(
        &self,
        hash: Hash,
        label: Option<String>,
        members: Option<HashMap<Hash, u64>>,
    ) -> Result<(), Error> {
        let (terms, members) = (Terms { label, ..Terms::default() }, members.unwrap_or_default());
        let mut missing = self.missing(&members).await?;
        for hash in members.keys() {
            missing.extend(self.needs_repair(*hash).await.then_some(hash));
        }
        let present = members.iter().filter(|(hash, _)| !missing.contains(hash));
        self.tell(Event::Reused(present.fold(0, |sum, (_, size)| size.saturating_add(sum))));
        self.done().present += members.len() - missing.len();
        self.store_members(missing, &members).await?;
        let kept = match self.needs_repair(hash).await {
            true => Err(StoreError::NotFound(hash)),
            false => self.uploads_on(&terms).keep(hash).await,
        };
        match kept {
            Ok(listing) => {
                self.tell(Event::Reused(listing.len.get()));
                self.done().present += 1;
            }
            Err(StoreError::NotFound(_)) => {
                self.store(self.remote.blob(hash).await?, terms).await?
            }
            Err(error) => return Err(error.into()),
        }
        // A gc may have taken members before their directory was stored, so they are checked again.
        self.store_members(self.missing(&members).await?, &members).await
    }

    /// Whether a pull by force finds that the store cannot give all of a blob.
    async fn needs_repair(&self, hash: Hash) -> bool {
        let read = async {
            let bytes = self.source.open(hash).await?.bytes(0..u64::MAX);
            bytes.try_for_each(|_| std::future::ready(Ok(()))).await
        };
        self.forces && read.await.is_err()
    }

    async fn missing(&self, members: &HashMap<Hash, u64>) -> Result<HashSet<Hash>, Error> {
        let (hashes, uploads, mut missing) = (
            Vec::from_iter(members.keys().copied()),
            self.uploads_on(&member_terms()),
            HashSet::new(),
        );
        for some in hashes.chunks(baostream_protocol::batch::MAX_HASHES) {
            missing.extend(uploads.keep_many(some.to_vec()).await?);
        }
        Ok(missing)
    }

    async fn store_members(
        &self,
        wanted: HashSet<Hash>,
        sizes: &HashMap<Hash, u64>,
    ) -> Result<(), Error> {
        let (small, large): (Vec<_>, Vec<_>) =
            wanted.into_iter().partition(|hash| sizes[hash] <= SMALL);
        let bases = &self.remote.bases();
        let read = |hash| async move {
            let blob = bases.blob(hash).await?;
            if blob.verified_len().get() > SMALL {
                return self.store(blob, member_terms()).await.map(|()| None);
            }
            Ok(Some(blob.read(0..SMALL).await?))
        };
        let mut commits =
            stream::iter(small).map(read).buffer_unordered(SMALL_AT_ONCE).chunks(PER_COMMIT);
        while let Some(results) = commits.next().await {
            let blobs = Vec::from_iter(results.iter().flatten().flatten().cloned());
            let (count, bytes) = (blobs.len(), blobs.iter().map(Bytes::len).sum::<usize>());
            self.uploads_on(&member_terms()).receive_many(blobs).await?;
            self.tell(Event::Transferred(bytes as u64));
            self.done().fetched += count;
            results.into_iter().try_for_each(|result| result.map(drop))?;
        }
        let store = |hash| async move { self.store(bases.blob(hash).await?, member_terms()).await };
        stream::iter(large).map(Ok).try_for_each_concurrent(LARGE_AT_ONCE, store).await
    }

    async fn store(&self, blob: Blob, terms: Terms) -> Result<(), Error> {
        let (hash, len, uploads) =
            (blob.hash(), blob.verified_len().get(), self.uploads_on(&terms));
        let content = |offset| {
            let mirrors = self.remote.mirrors.clone();
            let count = move |bytes: &Bytes| mirrors.tell(Event::Transferred(bytes.len() as u64));
            blob.bytes(offset..len).inspect_ok(count).map_err(io::Error::other).boxed()
        };
        let stored = match uploads.resumable().filter(|_| len > RESUMED_FROM) {
            None => uploads.receive(content(0), Some(hash)).await.map(drop),
            Some(resumable) => {
                let id = Mode::PLAIN
                    .hasher()
                    .update(format!("pull {hash} {}", terms.is_member).as_bytes())
                    .finalize();
                let upload =
                    Upload { expected: Some(hash), terms, ..Upload::new(len, RESUMED_FOR) };
                let upload = resumable.clone().create_upload(id, upload).await?;
                self.tell(Event::Reused(upload.offset));
                let rest = Continuation::of(&upload, content(upload.offset));
                resumable.continue_upload(id, rest).await.map(drop)
            }
        };
        stored.map(|()| self.done().fetched += 1).map_err(|error| match error {
            // The store passes on what the mirrors did as a failure of its input.
            StoreError::Input(cause) => {
                cause.downcast::<StoreError>().unwrap_or_else(StoreError::Input).into()
            }
            error => error.into(),
        })
    }

    /// The blob from the store, or from the mirrors if that lacks it or is in doubt.
    async fn open(&self, hash: Hash) -> Result<Blob, Error> {
        match self.source.open(hash).await {
            Ok(blob) if !self.forces => Ok(blob),
            _ => self.remote.blob(hash).await,
        }
    }

    async fn directory(&self, hash: Hash) -> Result<Option<Directory>, Error> {
        match self.open(hash).await?.directory().await {
            Err(StoreError::Directory(_)) => Ok(None),
            result => Ok(Some(result?)),
        }
    }

    async fn copy_pack(&self, packs: &impl Source, hash: Hash) -> Result<(), Error> {
        let Some(pack) = packs.pack(hash).await? else { return Ok(()) };
        if self.source.pack(hash).await?.is_none_or(|ours| ours.size() != pack.size()) {
            let content = pack.bytes(0..pack.size()).map_err(io::Error::from).boxed();
            self.uploads.receive_pack(hash, content).await?;
            self.done().packs += 1;
        }
        Ok(())
    }

    async fn copy_name(&self, name: &str, hash: Hash) -> Result<(), Error> {
        match self.uploads.keep_name(name, hash, self.forces).await? {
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
                Err(error) => self.note(format_args!("feeds/{name}"), Err(error.into())),
            }
        }
        Ok(feeds)
    }

    async fn copy_feed(&self, feed: &Feed) -> Result<(), Error> {
        if feed.is_growing() {
            self.done().left.push(Left::Growing(feed.name().clone()));
            return Ok(());
        }
        let mut result = self.uploads.receive_feed(feed).await;
        if self.forces && matches!(result, Err(StoreError::FeedRefused(_))) {
            self.source.open(feed.hash()).await?;
            self.uploads.release_feed(feed.name()).await?;
            result = self.uploads.receive_feed(feed).await;
        }
        match result {
            Ok(()) => self.done().names += 1,
            Err(StoreError::FeedRefused(_)) => {
                self.done().left.push(Left::Feed(feed.name().clone()));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn note(&self, what: impl fmt::Display, result: Result<(), Error>) {
        if let Err(error) = result {
            self.done().failures.push(error.of_member(what.to_string()));
        }
    }

    fn uploads_on(&self, terms: &Terms) -> Arc<dyn Uploads> {
        self.uploads.with_terms(terms.clone()).unwrap_or_else(|| self.uploads.clone())
    }

    fn tell(&self, event: Event<'_>) {
        self.remote.mirrors.tell(event);
    }

    fn done(&self) -> MutexGuard<'_, Pulled> {
        self.done.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn member_terms() -> Terms {
    Terms { is_member: true, ..Terms::default() }
}

/// The claimed size of each member whose hash is `wanted`.
fn sizes(directory: &Directory, wanted: impl Fn(&Hash) -> bool) -> HashMap<Hash, u64> {
    let members = directory.members().iter().filter(|member| wanted(&member.hash));
    members.map(|member| (member.hash, member.size.unverified())).collect()
}

impl fmt::Debug for Pull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pull").field("remote", &self.remote).finish_non_exhaustive()
    }
}
