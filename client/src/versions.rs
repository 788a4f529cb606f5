//! What a URL names: the blob of a hash or a name, the data of a pin, or what a feed names now or from now on.

use crate::pin::Trust;
use crate::{Error, Fault, Feed, Hash, Mirror, Remote, Signers, Subscription};
use baostream_protocol::Pin;
use baostream_protocol::feed::Mark;
use baostream_protocol::json::NameRow;
use baostream_protocol::pin::PinLocation;

const MAX_NAME_ROW: usize = 64 << 10;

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
    Fixed(Trust),
    /// The first version, which has been looked at.
    Ready(Box<Version>),
    Latest(Box<Subscription>),
    /// This latest feed has been given.
    Read(Box<Subscription>, Mark),
    /// This newer one has been found since.
    Replaced(Box<Subscription>, Feed),
    Followed(Box<Subscription>),
    Ended,
}

impl Remote {
    /// The first of its mirrors, whose URL may name a file or a member.
    pub fn first_url(&self) -> Result<&Mirror, Error> {
        self.mirrors.urls.first().ok_or_else(|| Error::Options("no URL was given".into()))
    }

    /// The blob `hash`, whose hash may also be left to a checksum.
    ///
    /// If the first URL is a [pin](crate::read_location), it is that pin's data, from its places and
    /// the other URLs. One on the disk needs no `hash`. If `hash` is that of a pin's own file at a
    /// URL, it is that file.
    pub fn version(&self, hash: Option<Hash>) -> Versions {
        Versions { remote: self.clone(), state: State::Fixed(Trust::Hash(hash)) }
    }

    /// The data of the pin at its first URL, or the blob of a server's name at `PREFIX/names/NAME`,
    /// on the word of that host. As for a [list](Remote::read_list), nobody on the way may be able
    /// to change the answer.
    pub fn trusted(&self) -> Versions {
        Versions { remote: self.clone(), state: State::Fixed(Trust::Host) }
    }

    /// What the feed of its first URL names now, or if it `follows` each state until the final one.
    pub fn versions(&self, signers: impl Into<Signers>, follows: bool) -> Result<Versions, Error> {
        let signers = signers.into();
        let subscription = Box::new(self.subscribe(signers.first())?.or_signers(signers));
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

    /// Whether it is all of the folder that a feed or a pin names.
    pub fn is_named_folder(&self) -> bool {
        let is_directory = match self.remote.pin() {
            Some(pin) => pin.directory().is_some(),
            None => self.feed.as_ref().is_some_and(Feed::is_directory),
        };
        is_directory && self.url().is_ok_and(|url| url.member().is_none())
    }

    /// Fails if it is of a pin that names no place to read from, and no mirror was given.
    pub fn check_places(&self) -> Result<(), Error> {
        self.remote.check_places()
    }

    /// What `feed` names, or if that is a pin its data.
    pub async fn of_feed(remote: &Remote, feed: Feed) -> Result<Self, Error> {
        let named = Self::of(remote, feed.clone());
        Ok(match named.remote.open_feeds_pin(&feed).await? {
            Some(remote) => Self::pinned(remote, Some(feed)),
            None => named,
        })
    }

    fn of(remote: &Remote, feed: Feed) -> Self {
        Self { remote: remote.for_feed(&feed), hash: Some(feed.hash()), feed: Some(feed) }
    }

    async fn fixed(remote: &Remote, trust: Trust) -> Result<Self, Error> {
        if matches!(trust, Trust::Host) && remote.first_url()?.store_name().is_some() {
            match Self::named(remote).await {
                // A static host may have its pins in a folder that is called `names`.
                Err(_) if PinLocation::of(remote.first_url()?).is_some() => {}
                result => return result,
            }
        }
        match (remote.open_pin(trust).await?, trust) {
            (Some(pinned), _) => Ok(Self::pinned(pinned, None)),
            (None, Trust::Hash(hash)) => Ok(Self { remote: remote.clone(), hash, feed: None }),
            (None, Trust::Host) => Self::named(remote).await,
        }
    }

    /// The blob that the server of the first URL says that its name points at.
    async fn named(remote: &Remote) -> Result<Self, Error> {
        let Some((name, server)) = remote.first_url()?.store_name() else {
            return Err(Error::Options(
                "the URL must point at a pin, or at a name on a server".into(),
            ));
        };
        let mut url = server.name_url(&name);
        url.query_pairs_mut().append_key_only("json");
        let url = url.as_str().parse().map_err(|error| Error::Options(format!("{error}")))?;
        let answer = remote.read_believed(&url, |bytes, _| bytes.len() > MAX_NAME_ROW).await;
        let answer = answer.map_err(|error| match error.report().map(|it| &it.faults[..]) {
            Some([(_, Fault::Status(404))]) => Error::UnknownName(name),
            _ => error.of_listing(),
        })?;
        let NameRow { hash, .. } = serde_json::from_slice(&answer).map_err(|_| {
            Error::Options(format!(
                "{url} did not answer with a name's hash; check that it is a baostream server"
            ))
        })?;
        let mut mirrors = remote.mirrors.clone();
        mirrors.urls =
            mirrors.urls.iter().map(|it| it.named_blob(hash).unwrap_or(it.clone())).collect();
        Ok(Self { remote: Remote::new(mirrors), hash: Some(hash), feed: None })
    }

    fn pinned(remote: Remote, feed: Option<Feed>) -> Self {
        Self { hash: remote.pin().map(|pin| pin.hash()), remote, feed }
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
            while let Some(feed) = subscription.next().await? {
                match Version::of_feed(&self.remote, feed).await {
                    Ok(version) => return Ok(Some(version)),
                    Err(error) => subscription.retry(error).await?,
                }
            }
            return Ok(None);
        }
        Ok(match std::mem::replace(&mut self.state, State::Ended) {
            State::Fixed(trust) => Some(Version::fixed(&self.remote, trust).await?),
            State::Ready(version) => Some(*version),
            State::Latest(mut subscription) => {
                let feed = subscription.look().await?;
                self.state = State::Read(subscription, feed.mark());
                Some(Version::of_feed(&self.remote, feed).await?)
            }
            State::Replaced(subscription, feed) => {
                self.state = State::Read(subscription, feed.mark());
                Some(Version::of_feed(&self.remote, feed).await?)
            }
            State::Read(..) | State::Followed(_) | State::Ended => None,
        })
    }

    /// Says whether the last version's `feed` is older than `mark`. If so, [`Versions::next`] gives
    /// one that is not, or fails.
    pub(crate) fn refuses_for(&mut self, mark: Mark, feed: &Feed) -> bool {
        let (State::Read(subscription, _) | State::Followed(subscription)) = &mut self.state else {
            return false;
        };
        if !subscription.refuses_for(mark, feed) {
            return false;
        }
        self.state = match std::mem::replace(&mut self.state, State::Ended) {
            State::Read(subscription, _) => State::Latest(subscription),
            state => state,
        };
        true
    }

    /// Takes the first URL for a plain file, whatever its name, since a checksum is to judge that.
    pub(crate) fn ignore_pin(&mut self) {
        if let State::Fixed(Trust::Hash(hash)) = self.state {
            let version = Version { remote: self.remote.clone(), hash, feed: None };
            self.state = State::Ready(version.into());
        }
    }

    /// Whether it follows a feed that names a pin.
    pub async fn follows_pin(&mut self) -> Result<bool, Error> {
        let Some(subscription) = self.followed() else { return Ok(false) };
        let first = subscription.peek().await?;
        Ok(!first.is_directory() && !first.is_growing() && Pin::is_name(first.file_name()))
    }

    /// Takes the error from reading the last version. A follower pauses if that may pass, and
    /// [`Versions::next`] then gives that version again or a newer one. It gives a newer one too if a
    /// feed that is not followed has moved on, since the old one may have been pruned. Otherwise this
    /// returns the error.
    pub async fn retry(&mut self, error: Error) -> Result<(), Error> {
        if let State::Followed(subscription) = &mut self.state {
            return subscription.retry(error).await;
        }
        if error.report().is_some()
            && let State::Read(mut subscription, read) =
                std::mem::replace(&mut self.state, State::Ended)
            && let Ok(feed) = subscription.look().await
            && feed.mark() != read
        {
            self.state = State::Replaced(subscription, feed);
            return Ok(());
        }
        Err(error)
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
        if self.follows_pin().await? {
            return Ok(None);
        }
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
