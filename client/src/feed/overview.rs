//! A feed and its history, to be looked at.

use super::SEEN;
use super::driver::fetch_text;
use crate::{Error, Remote};
use baostream_blob::unblock;
use baostream_files::Ledger;
use baostream_files::local::in_place::open_regular;
use baostream_protocol::feed::{FeedFile, History};
use baostream_protocol::fetch::Request;
use baostream_protocol::{Feed, FeedName, Signers};
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::time::SystemTime;

/// What one place has of a feed. Nothing of it is remembered, and it may be anyone's.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Overview {
    /// The present feed, whose signature is good.
    pub feed: Feed,
    /// The releases of that name whose signatures are good, with the newest first.
    pub releases: Vec<Feed>,
    /// How many entries of the history were left out as damaged.
    pub damaged: usize,
    /// How many [`Overview::check`] has left out as another signer's.
    pub of_others: usize,
    /// The name that it was found under.
    name: FeedName,
}

impl Remote {
    /// Looks at the feed that its first URL names.
    pub async fn feed_overview(&self) -> Result<Overview, Error> {
        let url = self.first_url()?;
        let name = url.feed().ok_or_else(no_feed)?;
        let mut request = Request::plain(0, url.feed_url(&name, None));
        request.fresh = true;
        let limit = self.client().policy().timeout;
        let response = fetch_text(&self.mirrors, request, limit, Feed::MAX_LEN).await;
        let feed = response.and_then(|response| response.feed());
        let feed = feed.map_err(|fault| Error::of_feed(vec![(url.clone(), fault)]))?;
        let history = self.mirrors.relay_history(&name).await?.unwrap_or_default();
        Ok(unblock(move || Overview::new(name, feed, history)).await)
    }
}

impl Overview {
    /// Looks at the file `feeds/NAME` of a site on this machine. This blocks.
    pub fn of_file(path: &Path) -> Result<Self, Error> {
        if path.is_dir() {
            return Err(no_feed());
        }
        let name = path.file_name().and_then(|name| name.to_str()?.parse().ok());
        let name: FeedName = name.ok_or_else(no_feed)?;
        let text = read(path, Feed::MAX_LEN).map_err(Error::at(path))?;
        let feed = Feed::parse(&text).map_err(Error::BadFeed)?;
        let beside = path.with_file_name(name.file(FeedFile::History));
        let history = match read(&beside, History::MAX_LEN) {
            Ok(text) => History::parse(&text).map_err(Error::BadFeed)?,
            Err(error) if error.kind() == ErrorKind::NotFound => History::default(),
            Err(error) => return Err(Error::at(&beside)(error)),
        };
        Ok(Self::new(name, feed, history))
    }

    fn new(name: FeedName, feed: Feed, mut history: History) -> Self {
        history.add(&feed);
        let entries = Vec::from_iter(history.feeds().rev());
        let count = entries.len();
        let releases =
            Vec::from_iter(entries.into_iter().flatten().filter(|it| *it.name() == name));
        Self { feed, damaged: count - releases.len(), of_others: 0, releases, name }
    }

    /// Leaves out the releases that none of `signers` has signed, and fails unless a reader who
    /// holds those keys could take the present feed now. That reader remembers what is in the
    /// [`state`](crate::Subscription::state_folder) folder, or else in the user's own. This blocks.
    pub fn check(&mut self, signers: &Signers, state: Option<&Path>) -> Result<(), Error> {
        let count = self.releases.len();
        self.releases.retain(|release| signers.contains(release.signer()));
        self.of_others += count - self.releases.len();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        self.feed.check(signers.clone(), &self.name, now).map_err(Error::BadFeed)?;
        for release in &self.releases {
            self.feed.check_order(release.mark()).map_err(Error::BadFeed)?;
        }
        for signer in signers.iter() {
            if let Some(seen) = Ledger::new(state, SEEN, signer, &self.name)?.update(|_| None)? {
                self.feed.check_order(seen).map_err(Error::BadFeed)?;
            }
        }
        Ok(())
    }
}

fn no_feed() -> Error {
    Error::Options("a feed's URL or path ends in /feeds/NAME".into())
}

/// Stops once it has more than `most` bytes.
fn read(path: &Path, most: usize) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    open_regular(path)?.0.take(most as u64 + 1).read_to_end(&mut text)?;
    Ok(text)
}
