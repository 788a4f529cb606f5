//! Reads a feed from mirrors, and follows it.
//!
//! The protocol's `Follower` makes the choices, and `driver` its requests. What is left here needs
//! IO: to remember the newest sequence, and to prove that a growing file extends what it was. A feed
//! only names a hash: its bytes come through the same pipeline as any other blob's.

mod driver;
mod live;
mod overview;
mod relay;
mod tail;

pub use live::Live;
pub use overview::Overview;
pub use tail::Tail;

use crate::cache::Note;
use crate::mirrors::Mirrors;
use crate::{Error, Event, Fault, Hash, MemoryCache, Mirror, Remote};
use baostream_blob::unblock;
use baostream_encoding::Mode;
use baostream_files::Ledger;
use baostream_protocol::feed::{Follower, Mark, Retry};
use baostream_protocol::fetch::Pace;
use baostream_protocol::{Feed, FeedError, FeedName, Signer, Signers};
use driver::Driver;
use std::{fmt, path::PathBuf, sync::Arc};

/// The folder of a reader's ledgers.
const SEEN: &str = "seen";

/// Holds the end of a growing file, so that what its proof has fetched is not fetched again.
const CACHE: u64 = 1 << 20;

/// The feed of one signer and name, on some mirrors.
///
/// It believes a feed that the signer, or a key that it has certified, has signed under that name,
/// that has not expired, and that is no older than any that this user has seen before.
///
/// ```no_run
/// # async fn follow() -> Result<(), Box<dyn std::error::Error>> {
/// let signer = std::fs::read_to_string("release.pub")?.parse()?;
/// let remote = baostream_client::Client::new()?.remote(["https://dl.example/feeds/docs".parse()?]);
/// let mut subscription = remote.subscribe(signer)?;
/// while let Some(feed) = subscription.next().await? {
///     let download = remote.for_feed(&feed).download_folder(feed.hash());
///     if let Err(error) = download.run("docs").await.and_then(|report| report.into_result()) {
///         subscription.retry(error).await?;
///     }
/// }
/// # Ok(()) }
/// ```
#[must_use]
pub struct Subscription {
    remote: Remote,
    signers: Signers,
    name: FeedName,
    state: Option<PathBuf>,
    /// What the output remembers.
    floor: Option<Mark>,
    /// It starts with the first call that needs a feed.
    driver: Option<Driver>,
    /// The hash and length of what the next feed's file must start with.
    prefix: Option<(Hash, u64)>,
    /// How often in a row a feed's content could not be had.
    failures: u32,
}

impl Remote {
    /// Prepares to read the feed that its first URL names, as `PREFIX/feeds/NAME`. The others
    /// are the same feed elsewhere, or a `PREFIX/` alone.
    pub fn subscribe(&self, signer: Signer) -> Result<Subscription, Error> {
        let urls = &self.mirrors.urls;
        let name = urls.first().and_then(Mirror::feed);
        let name = name.ok_or_else(|| Error::Options("a feed's URL ends in /feeds/NAME".into()))?;
        if let Some(other) = urls.iter().find(|url| url.feed().is_some_and(|it| it != name)) {
            return Err(Error::Options(format!("{other} is not a mirror of the feed {name}")));
        }
        Ok(Subscription {
            remote: self.clone(),
            signers: signer.into(),
            name,
            state: None,
            floor: None,
            driver: None,
            prefix: None,
            failures: 0,
        })
    }

    /// The same hosts as mirrors of what `feed` names, which is under [`Feed::hash`].
    pub fn for_feed(&self, feed: &Feed) -> Self {
        let urls = self.mirrors.urls.iter().map(|url| url.for_feed(feed)).collect();
        let mut mirrors = self.mirrors.clone();
        mirrors.urls = urls;
        Self::new(mirrors)
    }
}

impl Subscription {
    /// Remembers the newest sequence in this folder, and not in `baostream` under `XDG_STATE_HOME`.
    pub fn state_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { state: Some(folder.into()), ..self }
    }

    /// Believes these keys too, such as a spare root. Of two signers' feeds, the one with the later
    /// date is the newer.
    pub fn or_signers(self, others: impl Into<Signers>) -> Self {
        Self { signers: self.signers.and(others), ..self }
    }

    /// The newest feed that the mirrors have now.
    pub async fn latest(mut self) -> Result<Feed, Error> {
        self.look().await
    }

    /// As [`Subscription::latest`]. The mirrors are asked anew each time, and not in between.
    pub(crate) async fn look(&mut self) -> Result<Feed, Error> {
        let feed = self.driver().await?.wait_for(Follower::latest).await?.ok_or_else(ended)?;
        self.accept(&feed).await?;
        self.driver = None;
        Ok(feed)
    }

    /// Says whether `feed` is older than `mark`, and if so refuses from now on all that are.
    pub(crate) fn refuses_for(&mut self, mark: Mark, feed: &Feed) -> bool {
        let is_refused = self.signers.contains(mark.signer) && feed.check_order(mark).is_err();
        if is_refused {
            self.floor = Some(mark);
            self.driver = None;
        }
        is_refused
    }

    /// The newest feed, once it is newer than the last that this gave, or `None` after a
    /// [final](Feed::is_final) one. A growing file is proved to start with what it was before.
    ///
    /// It waits for a feed that is not there yet, and for a mirror that has gone down.
    pub async fn next(&mut self) -> Result<Option<Feed>, Error> {
        while let Some(feed) = self.offer().await? {
            match self.prove(&feed).await {
                Ok(Ok(())) => {
                    self.accept(&feed).await?;
                    if feed.is_growing() || self.prefix.is_some() {
                        self.prefix = Some((feed.hash(), feed.size().unverified()));
                    }
                    return Ok(Some(feed));
                }
                Ok(Err(why)) => self.driver().await?.follower().reject(&feed, why),
                Err(error) => self.retry(error).await?,
            }
        }
        Ok(None)
    }

    /// Waits for the feed that [`Subscription::next`] would try first, and neither proves nor
    /// remembers it. After a final one it fails.
    pub async fn peek(&mut self) -> Result<Feed, Error> {
        self.offer().await?.ok_or_else(ended)
    }

    /// Takes the error from reading what the last feed names. If that may pass, as when a mirror
    /// is down or has yet to catch up, it pauses, and [`Subscription::next`] then gives that feed
    /// again or a newer one. Otherwise it returns the error.
    pub async fn retry(&mut self, error: Error) -> Result<(), Error> {
        let (Some(driver), Some(report)) = (&self.driver, error.report()) else {
            return Err(error);
        };
        let faults: Vec<Fault> = report.faults.iter().map(|(_, fault)| fault.clone()).collect();
        self.failures = self.failures.saturating_add(1);
        let retry = driver.follower().retry(driver.now(), &faults, self.failures);
        match retry {
            Retry::Never => return Err(error),
            // A single failure is common, and not worth a message.
            Retry::Later if self.failures == 2 => {
                self.mirrors().tell(Event::Waiting(&error.to_string()));
            }
            Retry::Later | Retry::Replaced => {}
        }
        self.offer().await?;
        Ok(())
    }

    /// Waits for the follower's next feed, or `None` after a final one.
    async fn offer(&mut self) -> Result<Option<Feed>, Error> {
        if self.driver().await?.follower().is_reading() {
            self.failures = 0;
        }
        self.driver().await?.wait_for(Follower::next).await
    }

    async fn driver(&mut self) -> Result<&mut Driver, Error> {
        let driver = match self.driver.take() {
            Some(driver) => driver,
            None => self.start().await?,
        };
        Ok(self.driver.insert(driver))
    }

    async fn start(&self) -> Result<Driver, Error> {
        let mirrors = self.mirrors().clone();
        let urls = mirrors.urls.iter().cloned();
        let mut follower =
            Follower::new(self.signers.clone(), self.name.clone(), urls, mirrors.client.policy());
        let mut last_seen: Option<Feed> = None;
        for signer in self.signers.iter() {
            let ledger = self.ledger(signer)?;
            if let Some(newest) = unblock(move || ledger.update(|_| None)).await? {
                follower.refuse_before(newest);
            }
            if mirrors.client.0.is_offline
                && let Some(text) = mirrors.recall(Note::feed(signer, &self.name)).await
                && let Ok(feed) = Feed::parse(&text)
                && last_seen.as_ref().is_none_or(|other| feed.mark().is_after(&other.mark()))
            {
                last_seen = Some(feed);
            }
        }
        if let Some(floor) = self.floor {
            follower.refuse_before(floor);
        }
        Ok(Driver::start(mirrors, follower, last_seen))
    }

    fn ledger(&self, signer: Signer) -> Result<Ledger, Error> {
        Ledger::new(self.state.as_deref(), SEEN, signer, &self.name)
    }

    /// Remembers `feed` durably, before anything is done with it.
    async fn accept(&mut self, feed: &Feed) -> Result<(), Error> {
        let ledger = self.ledger(feed.signer())?;
        let mark = feed.mark();
        unblock(move || ledger.update(|_| Some(mark))).await?;
        self.mirrors().note(Note::feed(feed.signer(), &self.name), None, feed.as_bytes()).await;
        self.driver().await?.follower().accept(feed);
        Ok(())
    }

    /// Verifies the signed size, and that the file starts with the prefix, if there is one.
    /// The inner error is the feed's own fault.
    async fn prove(&mut self, feed: &Feed) -> Result<Result<(), FeedError>, Error> {
        let Some((old, len)) = self.prefix else { return Ok(Ok(())) };
        let hash = feed.hash();
        let size = feed.size().unverified();
        if feed.is_directory() || size < len {
            return Ok(Err(FeedError::Rewritten(len)));
        } else if (hash, size) == (old, len) {
            return Ok(Ok(()));
        }
        self.remote.mirrors.cache.get_or_insert_with(|| Arc::new(MemoryCache::new(CACHE)));
        let shared = self.remote.for_feed(feed).shared(hash);
        let mut old_end = shared.read((len.saturating_sub(1)..len).into(), Pace::InOrder);
        if shared.len().await?.get() != size {
            return Ok(Err(FeedError::Malformed(
                "the size that it states is not the file's size".into(),
            )));
        }
        Ok(match old_end.next().await? {
            Some((piece, _)) if piece.prefix_hash(hash, len) != Ok(old) => {
                Err(FeedError::Rewritten(len))
            }
            _ => Ok(()),
        })
    }

    fn mirrors(&self) -> &Mirrors {
        &self.remote.mirrors
    }
}

fn ended() -> Error {
    Error::Options("the feed has ended".into())
}

/// The prefix that every file starts with.
fn nothing() -> (Hash, u64) {
    (Mode::PLAIN.hasher().finalize(), 0)
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Subscription");
        fields.field("name", &self.name).field("signers", &self.signers).finish_non_exhaustive()
    }
}
