//! What a writer refuses to sign, since readers would not take it or should not.

use super::{FeedFolder, FeedWriter};
use baostream_blob::{Error, Refusal, unblock};
use baostream_encoding::Hash;
use baostream_protocol::feed::{Content, Mark};
use baostream_protocol::{Feed, Signer};
use std::path::Path;

/// What this machine has published last under a signer and a name, and where.
struct LastSite {
    mark: Mark,
    content: Hash,
    location: String,
}

impl LastSite {
    fn parse(text: &str, signer: Signer) -> Option<Self> {
        let mut lines = text.splitn(3, '\n');
        Some(Self {
            mark: Mark::read(lines.next()?, signer)?,
            content: Hash::from_hex(lines.next()?).ok()?,
            location: lines.next()?.to_owned(),
        })
    }
}

impl FeedWriter {
    /// Fails unless this identity may replace the present feed.
    pub(super) fn check_owner(&self) -> Result<(), Error> {
        let Some(present) = &self.present else { return Ok(()) };
        let owner = present.signer();
        if owner != self.identity.signer() {
            if self.takes_over {
                return Ok(());
            }
            return Err(Refusal::FeedOfOther { name: self.name.clone(), owner }.into());
        }
        self.check_serial(present.serial())?;
        if let (Some(theirs), Some(ours)) = (present.certificate(), self.identity.certificate())
            && theirs.serial == ours.serial
            && theirs.key != ours.key
            && !self.takes_over
        {
            return Err(Refusal::SameSerial(ours.serial).into());
        }
        Ok(())
    }

    /// Fails if readers who have seen the serial `used` would refuse this identity.
    pub(super) fn check_serial(&self, used: Option<u64>) -> Result<(), Error> {
        let (Some(newest), true) = (used, used > self.identity.serial()) else { return Ok(()) };
        let ours = match self.identity.serial() {
            Some(serial) => format!("this key's certificate, which has the serial {serial}"),
            None => "the root's own signature".into(),
        };
        Err(Error::FeedRefused(format!(
            "the feed {} has been signed with a certificate of the serial {newest}, so readers \
             refuse {ours}; use the key with the serial {newest}, or certify a key with a higher serial",
            self.name
        )))
    }

    /// Refuses to start a feed while the last site of this signer and name has other content than
    /// `content`. That of a live feed is not known yet.
    pub(super) async fn check_other_site(&self, content: Option<Hash>) -> Result<(), Error> {
        if self.present.is_some() || self.replaces_feed {
            return Ok(());
        }
        let Some(last) = self.last_site().await? else { return Ok(()) };
        if self.outlet.location().is_none_or(|here| here == last.location) {
            return Ok(());
        }
        let folder = Path::new(&last.location);
        let there = if folder.is_absolute() {
            // A folder that cannot be read any more is as good as gone.
            let feed = FeedFolder::under(folder).feed(&self.name).await.ok().flatten();
            feed.filter(|feed| feed.signer() == self.identity.signer()).map(|feed| feed.hash())
        } else {
            // The keys for another bucket or server are not at hand.
            Some(last.content)
        };
        if there.is_none() || there == content {
            return Ok(());
        }
        Err(Refusal::FeedElsewhere { name: self.name.clone(), site: last.location }.into())
    }

    /// Refuses to sign the content of `present` again if that may not be the publisher's own choice:
    /// the host has gone back to an older feed, or it is the word of a key that is now revoked.
    pub(super) async fn check_vouched(&self, present: &Feed) -> Result<(), Error> {
        let last = self.last_site().await?;
        if last.as_ref().is_some_and(|last| last.content == present.hash()) {
            return Ok(());
        }
        let here = self.outlet.location();
        let last = last.filter(|last| here.as_ref() == Some(&last.location));
        let why = if last.as_ref().is_some_and(|last| last.mark.is_after(&present.mark())) {
            "is older than the last feed that this machine has published there"
        } else if present.serial() < self.identity.serial() {
            "is signed with an earlier key, and this machine has no record of publishing its content"
        } else {
            return Ok(());
        };
        let name = &self.name;
        let known = match last {
            Some(last) => format!("this machine last published {}", last.content),
            None => "compare `baostream feed show` with your own records".into(),
        };
        Err(Error::FeedRefused(format!(
            "the feed {name} {why}, so its content is not signed again until you confirm it; \
             {known}, and `baostream feed set {name} HASH` signs the hash that you choose"
        )))
    }

    /// Refuses to turn a feed of a folder into one of a file, or the reverse, by naming a wrong hash.
    pub(super) fn check_kind(&self, is_directory: bool) -> Result<(), Error> {
        let Some(present) = &self.present else { return Ok(()) };
        let was_directory = matches!(present.content(), Content::Directory { .. });
        if was_directory == is_directory || self.replaces_feed {
            return Ok(());
        }
        let (was, is) = if was_directory { ("folder", "file") } else { ("file", "folder") };
        Err(Error::FeedRefused(format!(
            "the feed {} names a {was}, but this is the hash of a {is}, which its readers do not \
             expect; check the hash, or add --replace-feed",
            self.name
        )))
    }

    /// Refuses to prolong a release whose file or listing the outlet lacks.
    pub(super) async fn check_content_is_there(&self, present: &Feed) -> Result<(), Error> {
        if present.is_live() {
            return Ok(());
        }
        match self.outlet.contents()?.open(present.hash()).await {
            Err(Error::NotFound(hash)) => Err(Error::FeedRefused(format!(
                "the feed {} names {hash}, which is missing there; publish it again",
                self.name
            ))),
            result => result.map(drop),
        }
    }

    /// Notes that `feed` has been published to this outlet.
    pub(super) async fn note_site(&self, feed: &Feed) -> Result<(), Error> {
        let Some(location) = self.outlet.location() else { return Ok(()) };
        let text = format!("{}\n{}\n{location}", feed.mark(), feed.hash());
        let ledger = self.ledger()?;
        unblock(move || ledger.set_note(&text)).await
    }

    async fn last_site(&self) -> Result<Option<LastSite>, Error> {
        let ledger = self.ledger()?;
        let note = unblock(move || ledger.note()).await?;
        Ok(note.and_then(|text| LastSite::parse(&text, self.identity.signer())))
    }
}
