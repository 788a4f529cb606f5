//! A mirror's feeds: where they are, and where that leaves their blobs.

use super::{Form, Mirror, MirrorError};
use crate::feed::{Content, FeedFile, Part};
use crate::{Feed, FeedName, Signer, Signers};
use baostream_encoding::{Checkpoint, Hash};
use percent_encoding::percent_decode_str;
use url::Url;

const FEEDS: &str = "/feeds/";

impl Mirror {
    /// The key in its `#signer=` fragment.
    pub fn signer(&self) -> Option<Signer> {
        self.signer
    }

    /// The signers that are `given`, or else the one that `mirrors` name, if they name any. A
    /// mirror that names another is an error. Signers take the place of the
    /// [agreed](Self::agreed_hash) `hash`, so having both is one too.
    pub fn agreed_signers(
        given: Option<Signers>,
        hash: Option<Hash>,
        mirrors: &[Self],
    ) -> Result<Option<Signers>, MirrorError> {
        let mut named = mirrors.iter().filter_map(Self::signer);
        let Some(signers) = given.or_else(|| named.next().map(Signers::from)) else {
            return Ok(None);
        };
        match named.find(|other| !signers.contains(*other)) {
            Some(other) => Err(MirrorError::OtherSigner(signers.first(), other)),
            None if hash.is_some() => Err(MirrorError::SignerAndHash),
            None => Ok(Some(signers)),
        }
    }

    /// The feed that a URL of the form `PREFIX/feeds/NAME` names. A path after that names a
    /// member of the feed's directory.
    pub fn feed(&self) -> Option<FeedName> {
        if self.pinned.is_some() || self.is_local() {
            return None;
        }
        self.split_at_feed().map(|(_, name, _)| name)
    }

    /// The same host as a mirror of what `feed` names.
    pub fn for_feed(&self, feed: &Feed) -> Self {
        let (prefix, path) = self.around_feed();
        let form = match path {
            "" => Form::Blob(Some(feed.file_name().into())),
            path => Form::Member(percent_decode_str(path).decode_utf8_lossy().into_owned()),
        };
        let growing = feed.is_growing().then(|| feed.clone());
        Self { prefix: prefix.into(), form, hash: Some(feed.hash()), growing, ..self.clone() }
    }

    /// Where the feed `name` is. Our server holds the request until it has one `after` that sequence.
    pub fn feed_url(&self, name: &FeedName, after: Option<u64>) -> Url {
        let mut url = self.beside_feeds(name.as_str());
        if let Some(after) = after {
            url.query_pairs_mut().append_pair("after", &after.to_string());
        }
        url
    }

    /// Where one of the files of the feed `name` is.
    pub fn feed_file_url(&self, name: &FeedName, file: FeedFile) -> Url {
        self.beside_feeds(&name.file(file))
    }

    /// If it is the mirror of a growing file, the checkpoint and where `part` is.
    pub(crate) fn growing(&self, part: Part) -> Option<(&Checkpoint, Url)> {
        let feed = self.growing.as_ref()?;
        let Content::Growing(run, checkpoint) = feed.content() else { return None };
        Some((checkpoint, self.feed_file_url(feed.name(), FeedFile::Run(*run, part))))
    }

    /// Whether it is the mirror of a growing file.
    pub fn is_growing(&self) -> bool {
        self.growing.is_some()
    }

    /// Whether that file's run is cut into pages.
    pub(crate) fn is_paged(&self) -> bool {
        self.growing.as_ref().is_some_and(|feed| feed.statement().is_paged)
    }

    fn beside_feeds(&self, file: &str) -> Url {
        self.with_path(&format!("{}feeds/{file}", self.around_feed().0))
    }

    /// The path before and after a feed's name. Any other URL is taken as a base.
    fn around_feed(&self) -> (&str, &str) {
        self.split_at_feed().map_or((&self.prefix, ""), |(prefix, _, path)| (prefix, path))
    }

    fn split_at_feed(&self) -> Option<(&str, FeedName, &str)> {
        let path = self.url.path();
        let last = path.rfind(FEEDS).filter(|at| !path[at + FEEDS.len()..].contains('/'));
        let (prefix, rest) = path.split_at(last.or_else(|| path.find(FEEDS))? + 1);
        let rest = &rest[FEEDS.len() - 1..];
        let (name, member) = rest.split_once('/').unwrap_or((rest, ""));
        Some((prefix, name.parse().ok()?, member))
    }
}
