//! A store's feeds. The name `feeds/NAME` keeps the blob that each names.

use super::Store;
use super::backend::Keeper;
use crate::{Error, Uploads};
use baostream_blob::{FeedTerms, NameChange, Terms};
use baostream_encoding::Hash;
use baostream_protocol::feed::{FeedFile, Part, Run};
use baostream_protocol::{Feed, FeedName};
use futures_util::FutureExt;
use std::collections::HashMap;
use std::time::{Duration, SystemTime};

/// How long a state stays readable after its feed or name has moved on, for readers who are late.
const GRACE: Duration = Duration::from_hours(1);
/// How long a run that no feed names is left to its publisher.
const UNNAMED_RUN_LIFE: Duration = Duration::from_hours(24);

/// A file or an object of a growing file's run.
pub(crate) struct RunFile {
    pub name: FeedName,
    pub run: Run,
    pub bytes: u64,
    pub modified: SystemTime,
}

/// The bytes of runs.
#[derive(Default)]
pub(super) struct RunBytes {
    /// Of those that a feed names, or soon may.
    pub growing: u64,
    pub abandoned: u64,
}

impl Store {
    pub(super) async fn put_feed(&self, feed: &Feed, terms: FeedTerms) -> Result<(), Error> {
        let storage = self.backend.clone().feed_storage();
        let name = keeper(feed.name());
        if let Some(old) = storage.run_ended_by(feed).await?
            && matches!(self.blob(feed.hash()).await, Err(Error::NotFound(_)))
        {
            let data = storage.clone().run_bytes(&old, Part::Data, 0..old.size().unverified());
            self.receive(data, Some(feed.hash())).await?;
        }
        let outgoing = outgoing(feed.name());
        let keep = async {
            // After a crash the old feed may still be in place, and must have its blob.
            if let Some(old) = storage.feed(feed.name()).await?.filter(|old| !old.is_growing()) {
                match self.set_keeper(&outgoing, old.hash()).await {
                    Ok(()) => self.add_earlier_state(Some(old.name()), old.hash()).await?,
                    Err(Error::NotFound(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            if feed.is_growing() {
                self.drop_keeper(&name).await
            } else {
                self.set_keeper(&name, feed.hash()).await
            }
        };
        storage.replace(feed, terms, keep.boxed()).await?;
        self.drop_keeper(&outgoing).await
    }

    /// Leaves what a feed, or else a name, has pointed at readable for a while.
    pub(super) async fn add_earlier_state(
        &self,
        feed: Option<&FeedName>,
        hash: Hash,
    ) -> Result<(), Error> {
        let feed = feed.map(FeedName::to_string).unwrap_or_default();
        self.backend.clone().add_earlier_state(feed, hash, seconds_now() + GRACE.as_secs()).await
    }

    /// Counts the runs, and removes those whose publishers ended before they had signed a feed.
    pub(super) async fn sweep_runs(&self, dry_run: bool) -> Result<RunBytes, Error> {
        let mut by_feed: HashMap<FeedName, Vec<RunFile>> = HashMap::new();
        for file in self.backend.clone().run_files().await? {
            by_feed.entry(file.name.clone()).or_default().push(file);
        }
        let storage = self.backend.clone().feed_storage();
        let named_run = async |name: &FeedName| {
            Ok::<_, Error>(storage.feed(name).await?.and_then(|feed| feed.content().run()))
        };
        let mut bytes = RunBytes::default();
        for (name, files) in by_feed {
            let named = named_run(&name).await?;
            let is_abandoned = |file: &RunFile| Some(file.run) != named;
            let is_old = |file: &RunFile| file.modified < super::holds::ago(UNNAMED_RUN_LIFE);
            let all_are_old = files.iter().filter(|file| is_abandoned(file)).all(is_old);
            let mut has_abandoned = false;
            for file in files {
                if all_are_old && is_abandoned(&file) {
                    bytes.abandoned += file.bytes;
                    has_abandoned = true;
                } else {
                    bytes.growing += file.bytes;
                }
            }
            if has_abandoned && !dry_run {
                let clear = async { storage.clear(&name, named_run(&name).await?).await };
                storage.exclusively(&name, clear.boxed()).await?;
            }
        }
        Ok(bytes)
    }

    pub(super) async fn remove_feed(&self, name: &FeedName) -> Result<(), Error> {
        let storage = self.backend.clone().feed_storage();
        let remove = async {
            let feed = storage.get(name, FeedFile::Feed).await?;
            storage.put(name, FeedFile::Feed, None).await?;
            storage.put(name, FeedFile::History, None).await?;
            storage.clear(name, None).await?;
            self.drop_keeper(&keeper(name)).await?;
            self.drop_keeper(&outgoing(name)).await?;
            self.backend.clone().drop_earlier_states(name.clone()).await?;
            feed.map(drop).ok_or_else(|| Error::UnknownName(keeper(name)))
        };
        storage.exclusively(name, remove.boxed()).await
    }

    /// Refuses to move or drop a name that a feed needs.
    pub(super) async fn refuse_feeds_name(&self, name: &str) -> Result<(), Error> {
        let Some(Ok(feed)) = name.strip_prefix("feeds/").map(str::parse::<FeedName>) else {
            return Ok(());
        };
        match self.backend.clone().feed_storage().get(&feed, FeedFile::Feed).await? {
            Some(_) => Err(Error::FeedsName(feed)),
            None => Ok(()),
        }
    }

    /// Has each feed keep its blob again, where the store has that.
    pub(super) async fn renew_feeds_names(&self) -> Result<(), Error> {
        let storage = self.backend.clone().feed_storage();
        for name in storage.names().await? {
            let renew = async {
                let Some(feed) = storage.feed(&name).await? else { return Ok(()) };
                match self.set_keeper(&keeper(&name), feed.hash()).await {
                    Err(Error::NotFound(_)) => Ok(()),
                    result => result,
                }
            };
            storage.exclusively(&name, renew.boxed()).await?;
        }
        Ok(())
    }

    /// The feed's signature is the right to do this. Its first uploader is charged for the blob.
    async fn set_keeper(&self, name: &str, hash: Hash) -> Result<(), Error> {
        let by = Terms { is_admin: true, ..(*self.terms).clone() };
        let change = NameChange { by, ..NameChange::of(name) };
        self.backend.clone().keep(hash, Keeper::Name(change)).await.map(drop)
    }

    async fn drop_keeper(&self, name: &str) -> Result<(), Error> {
        if self.backend.clone().naming(name.to_owned()).await?.is_none() {
            return Ok(());
        }
        match self.backend.clone().remove_name(NameChange::of(name)).await {
            Err(Error::UnknownName(_)) => Ok(()),
            result => result.map(drop),
        }
    }
}

pub(crate) fn seconds_now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn keeper(name: &FeedName) -> String {
    format!("feeds/{name}")
}

/// Keeps a feed's blob while that feed is being replaced.
fn outgoing(name: &FeedName) -> String {
    format!("feeds/{name}~old")
}
