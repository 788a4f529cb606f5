//! What a URL names: the blob of a hash, or what a feed names now or from now on.

use crate::{Error, Feed, Hash, Mirror, Remote, Signer, Subscription};

/// One blob or directory, and its mirrors.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Version {
    /// The mirrors that have it.
    pub remote: Remote,
    /// Its hash, unless it is known only by a checksum.
    pub hash: Option<Hash>,
    /// The feed that names it, if one does.
    pub feed: Option<Feed>,
}

/// Each version that there is to read: one, unless a feed is followed.
#[derive(Debug)]
#[must_use]
pub struct Versions {
    remote: Remote,
    state: State,
}

#[derive(Debug)]
enum State {
    Fixed(Option<Hash>),
    Latest(Box<Subscription>),
    Followed(Box<Subscription>),
    Ended,
}

impl Remote {
    fn first_url(&self) -> Result<&Mirror, Error> {
        self.mirrors.urls.first().ok_or_else(|| Error::Options("no URL was given".into()))
    }

    /// The blob `hash`, whose hash may also be left to a checksum.
    pub fn version(&self, hash: Option<Hash>) -> Versions {
        Versions { remote: self.clone(), state: State::Fixed(hash) }
    }

    /// What the feed of its first URL names now, or if it `follows` each state until the final one.
    pub fn versions(&self, signer: Signer, follows: bool) -> Result<Versions, Error> {
        let subscription = Box::new(self.subscribe(signer)?);
        let state =
            if follows { State::Followed(subscription) } else { State::Latest(subscription) };
        Ok(Versions { remote: self.clone(), state })
    }
}

impl Version {
    /// Its hash, which a caller that has no checksum needs.
    pub fn known_hash(&self) -> Result<Hash, Error> {
        self.hash.ok_or(Error::NoHash)
    }

    /// The first of its mirrors, whose URL may name a file or a member.
    pub fn url(&self) -> Result<&Mirror, Error> {
        self.remote.first_url()
    }

    /// Whether it is all of a feed's folder.
    pub fn is_feeds_folder(&self) -> bool {
        self.feed.as_ref().is_some_and(Feed::is_directory)
            && self.url().is_ok_and(|url| url.member().is_none())
    }

    pub(crate) fn of(remote: &Remote, feed: Feed) -> Self {
        Self { remote: remote.for_feed(&feed), hash: Some(feed.hash()), feed: Some(feed) }
    }
}

impl Versions {
    /// The first of the URLs that were given.
    pub fn url(&self) -> Result<&Mirror, Error> {
        self.remote.first_url()
    }

    /// The next version, if there is another.
    pub async fn next(&mut self) -> Result<Option<Version>, Error> {
        if let State::Followed(subscription) = &mut self.state {
            return Ok(subscription.next().await?.map(|feed| Version::of(&self.remote, feed)));
        }
        Ok(match std::mem::replace(&mut self.state, State::Ended) {
            State::Fixed(hash) => Some(Version { remote: self.remote.clone(), hash, feed: None }),
            State::Latest(feed) => Some(Version::of(&self.remote, feed.latest().await?)),
            State::Followed(_) | State::Ended => None,
        })
    }

    /// Takes the error from reading the last version. A follower pauses if that may pass, and
    /// [`Versions::next`] then gives that version again or a newer one. Otherwise it returns the
    /// error.
    pub async fn retry(&mut self, error: Error) -> Result<(), Error> {
        match &mut self.state {
            State::Followed(subscription) => subscription.retry(error).await,
            _ => Err(error),
        }
    }

    /// The feed, if it is followed.
    pub fn followed(&mut self) -> Option<&mut Subscription> {
        match &mut self.state {
            State::Followed(subscription) => Some(subscription),
            _ => None,
        }
    }

    /// Gives up the feed that it follows, if that names a file, with the first version of that.
    pub(crate) async fn take_followed_file(
        &mut self,
    ) -> Result<Option<(Subscription, Version)>, Error> {
        let Some(subscription) = self.followed() else { return Ok(None) };
        let first = subscription.peek().await?;
        if first.is_directory() {
            return Ok(None);
        }
        match std::mem::replace(&mut self.state, State::Ended) {
            State::Followed(feed) => Ok(Some((*feed, Version::of(&self.remote, first)))),
            _ => Ok(None),
        }
    }
}
