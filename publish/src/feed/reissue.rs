//! Signs for what the outlet already has, with none of the original files.

use super::{FeedEvent, FeedWriter};
use crate::Packer;
use baostream_blob::{Copier, Error, Refusal, Role, Wanted};
use baostream_encoding::Hash;
use baostream_protocol::Feed;
use baostream_protocol::feed::{Content, Stage, Statement};

/// How often to start again if the feed changes meanwhile.
const TRIES: usize = 5;

impl FeedWriter {
    /// Signs the present feed again, so that it lasts longer or has this identity's certificate.
    pub async fn renew(self) -> Result<Feed, Error> {
        self.reissue(false).await
    }

    /// Declares the present feed final, so that its followers finish. A growing file becomes a blob.
    pub async fn end(self) -> Result<Feed, Error> {
        self.reissue(true).await
    }

    /// Signs a feed that names `hash`, to roll back or to promote a release. It first checks that the
    /// outlet has all of that file or folder, undamaged. The feed must exist, so that a mistyped
    /// name cannot pass for a rollback.
    pub async fn set(mut self, hash: Hash) -> Result<Feed, Error> {
        self.begin(None).await?;
        if self.present.is_none() {
            return Err(Error::FeedRefused(format!(
                "there is no feed {0} there; check its name and the place, or start it with \
                 `baostream feed set {0} HASH --new`",
                self.name
            )));
        }
        self.point_at(hash).await
    }

    /// The same as [`FeedWriter::set`], but it starts the feed if there is none.
    pub async fn set_or_start(mut self, hash: Hash) -> Result<Feed, Error> {
        self.begin(None).await?;
        self.point_at(hash).await
    }

    async fn point_at(mut self, hash: Hash) -> Result<Feed, Error> {
        self.check_other_site(Some(hash)).await?;
        let lacks = |what: String| {
            Error::FeedRefused(format!("{what} is missing or damaged there; publish it again"))
        };
        let blob = match self.outlet.contents()?.open(hash).await {
            Err(Error::NotFound(_) | Error::Damaged { .. }) => return Err(lacks(hash.to_string())),
            result => result?,
        };
        let release = self.find_release(hash).await?;
        let is_directory = match &release {
            Some(release) => matches!(release.content, Content::Directory { .. }),
            None => blob.is_directory().await?,
        };
        self.check_kind(is_directory)?;
        if let Some(named) = release.as_ref().or(self.present.as_ref().map(Feed::statement)) {
            self.file_name.clone_from(&named.file);
        }
        let size = blob.verified_len();
        let mut wanted = vec![Wanted::new(hash, Some(size.get()), Role::Own)];
        let mut content = Content::File(hash, size.into());
        if is_directory {
            wanted.extend(Wanted::members(&blob.directory().await?, Some(&self.file_name)));
            content = Content::Directory { hash, size: size.into(), stage: Stage::Release };
        }
        let outlet = self.outlet.clone();
        let hashes = wanted.iter().map(|wanted| wanted.hash).collect();
        let work = async {
            match outlet.lacking(Copier::distinct(wanted)).await?.first() {
                Some(Wanted { name: Some(name), .. }) => Err(lacks(format!("{name:?} of {hash}"))),
                Some(_) => Err(lacks(hash.to_string())),
                None => self.sign(content).await,
            }
        };
        outlet.unpruned(hashes, work).await
    }

    async fn reissue(mut self, ends: bool) -> Result<Feed, Error> {
        // What has come in between is signed in its turn, and never replaced by what was before.
        self.replaces_feed = false;
        for _ in 0..TRIES {
            self.begin(None).await?;
            let Some(present) = self.present.clone() else {
                return Err(Error::FeedRefused(format!(
                    "there is no feed {} there; check its name and the place",
                    self.name
                )));
            };
            if present.signer() != self.identity.signer() {
                return Err(Error::FeedRefused(format!(
                    "another key signed this feed, so its content is not signed again until you \
                     confirm it; name the hash that you trust with `baostream feed set {} HASH`",
                    self.name
                )));
            }
            self.check_vouched(&present).await?;
            self.check_content_is_there(&present).await?;
            present.file_name().clone_into(&mut self.file_name);
            let signed = match present.content().clone() {
                Content::Growing(..) if ends => self.end_run(&present).await,
                Content::Directory { hash, size, .. } if ends => {
                    self.sign(Content::Directory { hash, size, stage: Stage::Final }).await
                }
                content => self.sign(content).await,
            };
            match signed {
                Err(Error::Guarded(refusal)) if matches!(*refusal, Refusal::FeedChanged(_)) => {}
                result => return result,
            }
        }
        Err(Error::FeedRefused(format!(
            "the feed {} keeps changing; stop its publisher first",
            self.name
        )))
    }

    /// What this feed, or else another at the outlet, has said of `hash`.
    async fn find_release(&self, hash: Hash) -> Result<Option<Statement>, Error> {
        let contents = self.outlet.contents()?;
        // A server may not show this uploader its other feeds.
        let others = contents.feed_names().await.unwrap_or_default();
        for name in std::iter::once(&self.name).chain(&others) {
            let history = contents.feed_history(name).await?.unwrap_or_default();
            let mut releases = history.statements().rev().flatten();
            if let Some(release) = releases.find(|release| release.content.hash() == hash) {
                return Ok(Some(release));
            }
        }
        Ok(None)
    }

    /// The outlet's packer, with as many of this feed's last releases as it asks for. The `new` one does
    /// not count, since it is among them when a job is run again.
    pub(super) async fn packer_with_releases(
        &self,
        new: Option<Hash>,
    ) -> Result<Option<Packer>, Error> {
        let mut packer = match self.outlet.packer.clone() {
            Some(packer) if packer.last_releases > 0 => packer,
            other => return Ok(other),
        };
        let count = std::mem::take(&mut packer.last_releases);
        let contents = self.outlet.contents()?;
        let history = contents.feed_history(&self.name).await?.unwrap_or_default();
        let earlier = history.statements().rev().flatten().map(|release| release.content.hash());
        let mut hashes = Vec::new();
        for hash in self.present.iter().filter(|it| !it.is_growing()).map(Feed::hash).chain(earlier)
        {
            if hashes.len() < count && !hashes.contains(&hash) && Some(hash) != new {
                hashes.push(hash);
            }
        }
        for hash in hashes {
            match contents.open(hash).await {
                Ok(_) => packer = packer.from_hash(hash),
                Err(Error::NotFound(_)) => (self.listener)(FeedEvent::NoOldRelease(hash)),
                Err(error) => return Err(error),
            }
        }
        Ok(Some(packer))
    }
}
