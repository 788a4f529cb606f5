//! A store's feeds. The name `feeds/NAME` keeps the blob that each names.

use super::Store;
use super::backend::Keeper;
use crate::{Error, Uploads};
use baostream_blob::FeedTerms;
use baostream_encoding::Hash;
use baostream_protocol::feed::{FeedFile, Part};
use baostream_protocol::{Feed, FeedName};
use futures_util::FutureExt;
use std::time::{Duration, SystemTime};

/// How long a state stays readable after its feed has moved on, for readers who are late.
const GRACE: Duration = Duration::from_hours(1);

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
                    Ok(()) => {
                        let until = seconds_now() + GRACE.as_secs();
                        let backend = self.backend.clone();
                        backend.add_earlier_state(old.name().clone(), old.hash(), until).await?;
                    }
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

    async fn set_keeper(&self, name: &str, hash: Hash) -> Result<(), Error> {
        self.backend.clone().keep(hash, Keeper::Name(name.to_owned())).await.map(drop)
    }

    async fn drop_keeper(&self, name: &str) -> Result<(), Error> {
        match self.backend.clone().resolve(name.to_owned()).await? {
            Some(_) => self.backend.clone().remove_name(name.to_owned()).await,
            None => Ok(()),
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
