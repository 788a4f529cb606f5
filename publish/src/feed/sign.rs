//! Signs the next feed, and puts it in place of the one that the work began with.

use super::writer::Expiry;
use super::{FeedEvent, FeedWriter};
use baostream_blob::{Error, FeedTerms, Refusal, Replaces, unblock};
use baostream_files::Ledger;
use baostream_files::folder::locate;
use baostream_protocol::Feed;
use baostream_protocol::feed::{Content, Mark, Statement};
use std::path::Path;
use std::time::{Duration, SystemTime};

impl FeedWriter {
    /// Looks at the outlet's feed, and refuses at once what would be refused after the upload.
    pub(super) async fn begin(&mut self, path: Option<&Path>) -> Result<(), Error> {
        if let Some(path) = path.filter(|path| path.is_file() || path.is_dir() || !path.exists()) {
            self.file_name = locate(path)?.1;
        }
        self.identity.check_time(now().as_secs())?;
        let ledger = self.ledger()?;
        if let Some(signed) = unblock(move || ledger.update(|_| None)).await? {
            self.check_serial(signed.serial)?;
        }
        self.present = self.outlet.destination.present_feed(&self.name).await?;
        self.check_owner()?;
        if let (Expiry::AsBefore, Some(present)) = (self.expiry, &self.present) {
            self.expiry = match present.expires() {
                // Its end was rounded up.
                Some(expires) => {
                    let seconds = expires.saturating_sub(present.time()).saturating_sub(1);
                    Expiry::After(Duration::from_secs(seconds.max(1)))
                }
                None => Expiry::Never,
            };
        }
        Ok(())
    }

    pub(super) fn ledger(&self) -> Result<Ledger, Error> {
        Ledger::new(self.state.as_deref(), "signed", self.identity.signer(), &self.name)
    }

    /// Publishes a feed that names `content`, which the outlet must have.
    pub(super) async fn sign(&mut self, content: Content) -> Result<Feed, Error> {
        loop {
            let feed = self.next_feed(content.clone()).await?;
            let replaces = Replaces::just(self.present.as_ref());
            let terms = FeedTerms { replaces, takes_over: self.takes_over };
            let earlier_try = self.sent.replace(feed.mark());
            match self.retry(|| self.outlet.destination.take_feed(&feed, terms)).await {
                Ok(()) => return self.note_published(feed).await,
                Err(Error::Guarded(refusal)) if matches!(*refusal, Refusal::FeedChanged(_)) => {
                    if !self.accept_change(earlier_try).await? {
                        return Err(Error::Guarded(refusal));
                    }
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The result of a pause in following `path`: the feed as it is left.
    pub(super) fn paused(&self, path: &Path) -> Result<Feed, Error> {
        self.present.clone().ok_or_else(|| Refusal::Empty(path.to_owned()).into())
    }

    /// Signs the last content again, if half of its time is up.
    pub(super) async fn keep_fresh(&mut self) -> Result<(), Error> {
        let (Some(last), Expiry::After(period)) = (&self.last, self.expiry) else { return Ok(()) };
        let left = Duration::from_secs(last.expires().unwrap_or(0)).saturating_sub(now());
        if left < period / 2 {
            self.sign(last.content().clone()).await?;
        }
        Ok(())
    }

    async fn next_feed(&self, content: Content) -> Result<Feed, Error> {
        let now = now();
        self.identity.check_time(now.as_secs())?;
        let mut mark = Mark {
            signer: self.identity.signer(),
            serial: self.identity.serial(),
            sequence: now.as_millis() as u64,
            time: now.as_secs(),
            digest: content.hash(),
        };
        let statement = Statement {
            name: self.name.clone(),
            serial: mark.serial,
            sequence: 0,
            time: mark.time,
            expires: match self.expiry {
                // Rounded up, so that it lasts for at least as long as was asked.
                Expiry::After(period) => {
                    Some(now.saturating_add(period).as_secs().saturating_add(1))
                }
                Expiry::AsBefore | Expiry::Never => None,
            },
            file: self.file_name.clone(),
            is_paged: content.run().is_some() && self.outlet.has_paged_runs(),
            content,
        };
        let present = self.present.as_ref().map(Feed::mark);
        let ledger = self.ledger()?;
        let identity = self.identity.clone();
        unblock(move || {
            // The sequence is saved first, so that no crash can lead to its being signed twice.
            ledger.update(|signed| {
                for earlier in signed.into_iter().chain(present) {
                    if (earlier.signer, earlier.serial) == (mark.signer, mark.serial) {
                        mark.sequence = mark.sequence.max(earlier.sequence.saturating_add(1));
                    }
                }
                Some(mark)
            })?;
            if mark.sequence > Statement::MAX_SEQUENCE {
                return Err(Error::FeedRefused(format!(
                    "the feed {} has the highest possible sequence number, which may mean that \
                     its key was stolen; certify a new key with a higher serial, which restarts \
                     the count",
                    statement.name
                )));
            }
            identity.sign(&Statement { sequence: mark.sequence, ..statement })
        })
        .await
    }

    /// Looks at the feed that has come in between, and says whether to replace that one instead.
    async fn accept_change(&mut self, earlier_try: Option<Mark>) -> Result<bool, Error> {
        let found = self.retry(|| self.outlet.destination.present_feed(&self.name)).await?;
        let is_harmless = match (&found, &self.present) {
            _ if Replaces::just(found.as_ref()) == Replaces::just(self.present.as_ref()) => {
                return Ok(false);
            }
            (Some(found), _) if Some(found.mark()) == earlier_try => true,
            // It has only been renewed.
            (Some(found), Some(present)) => found.content() == present.content(),
            _ => false,
        };
        let may_replace_any = self.replaces_feed && self.last.is_none();
        if !is_harmless && !may_replace_any {
            return Ok(false);
        }
        self.present = found;
        self.check_owner()?;
        Ok(true)
    }

    async fn note_published(&mut self, feed: Feed) -> Result<Feed, Error> {
        let is_passing = feed.is_live() && self.last.is_some();
        self.present = Some(feed.clone());
        self.last = Some(feed.clone());
        (self.listener)(FeedEvent::Signed(&feed));
        if !is_passing {
            self.note_site(&feed).await?;
        }
        Ok(feed)
    }
}

pub(crate) fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
