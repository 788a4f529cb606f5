//! Where a copy puts blobs.

use crate::{Blob, Error, Listener, Pack, Partial};
use async_trait::async_trait;
use baostream_encoding::Hash;
use baostream_protocol::feed::{Part, RunKey};
use baostream_protocol::{Directory, Feed, FeedName};
use bytes::Bytes;
use std::{path::PathBuf, sync::Arc};

const NO_FEEDS: Error = Error::Unsupported("this place keeps no feeds");

/// A folder, a store, a site or a server.
///
/// Two methods are required. The other ways to take blobs are quicker where a destination has
/// them, and packs, names and feeds are refused where it has no place for them.
///
/// It tells the listener of each byte of a blob once, as [transferred](crate::Event::Transferred)
/// or as [reused](crate::Event::Reused).
#[async_trait]
pub trait Destination: Send + Sync + 'static {
    /// Those of `wanted` that it lacks. It has a blob only if it has just read all of it and
    /// verified that. It keeps those that it has as if it had taken them now.
    async fn missing(&self, wanted: Vec<Wanted>, listener: &Listener)
    -> Result<Vec<Wanted>, Error>;

    /// Takes one blob, in place of any damaged copy.
    async fn take_blob(
        &self,
        wanted: &Wanted,
        blob: Blob,
        listener: &Listener,
    ) -> Result<(), Error>;

    /// Takes several small blobs, whose bytes have been verified.
    async fn take_small(
        &self,
        blobs: Vec<(Wanted, Bytes)>,
        listener: &Listener,
    ) -> Result<(), Error> {
        for (wanted, bytes) in blobs {
            self.take_blob(&wanted, Blob::from_bytes(bytes), listener).await?;
        }
        Ok(())
    }

    /// The same place for one file or folder and its pack, if it can take those in fewer bytes by
    /// building on what it has.
    fn for_update(&self, _update: Update) -> Option<Arc<dyn Destination>> {
        None
    }

    /// Whether it [takes files](Destination::take_files), and so needs no outboards for them.
    fn takes_files(&self) -> bool {
        false
    }

    /// Copies blobs from the local files that should hold them, and verifies its copies. Gives
    /// back those that are to come in another way.
    async fn take_files(
        &self,
        files: Vec<(Wanted, PathBuf)>,
        _listener: &Listener,
    ) -> Result<Vec<Wanted>, Error> {
        Ok(files.into_iter().map(|(wanted, _)| wanted).collect())
    }

    /// A file in which a blob can collect in any order, if it takes blobs in that way.
    async fn partial_file(
        &self,
        _wanted: &Wanted,
        _listener: &Listener,
    ) -> Result<Option<Partial>, Error> {
        Ok(None)
    }

    /// Hears that a blob could not be copied. The copy goes on with the others if this succeeds.
    fn note_failure(&self, _wanted: &Wanted, error: Error) -> Result<(), Error> {
        Err(error)
    }

    /// Makes all that it has taken durable, if it does not do that blob by blob.
    async fn commit(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Those of the members that it has had in this run and has deleted since, as garbage. This
    /// reads no blob again.
    async fn lost(&self, _members: Vec<Wanted>) -> Result<Vec<Wanted>, Error> {
        Ok(Vec::new())
    }

    /// Takes the pack of a blob that it has, in place of any other.
    async fn take_pack(&self, _hash: Hash, _pack: Pack) -> Result<(), Error> {
        Err(Error::Unsupported("this place keeps no packs"))
    }

    /// Points a name at a blob that it has, in one step. Unless the name points at what it
    /// `replaces`, or at `hash` already, it is [`Error::NameMoved`].
    async fn take_name(&self, _name: &str, _hash: Hash, _replaces: Replaces) -> Result<(), Error> {
        Err(Error::Unsupported("this place keeps no names"))
    }

    /// The feed of this name that it has now.
    async fn present_feed(&self, _name: &FeedName) -> Result<Option<Feed>, Error> {
        Err(NO_FEEDS)
    }

    /// Makes `feed` the feed of its name in one step, and keeps its blob, which it must have.
    /// A feed that ends a growing file makes a blob of that. Unless the feed that it replaces is
    /// an older one of the same signer, it is [`Error::FeedRefused`].
    async fn take_feed(&self, _feed: &Feed, _terms: FeedTerms) -> Result<(), Error> {
        Err(NO_FEEDS)
    }

    /// Adds to a growing file, durably, ahead of the feed that names the new bytes.
    async fn append(&self, _append: Append) -> Result<(), Error> {
        Err(NO_FEEDS)
    }
}

/// What is known of a file or a folder before it is copied.
#[derive(Clone)]
pub struct Update {
    /// The file, or the folder's directory.
    pub hash: Hash,
    /// That directory.
    pub directory: Option<Arc<Directory>>,
    /// The pack that is to follow it.
    pub pack: Option<Pack>,
    /// The feed that is to name it.
    pub feed: Option<FeedName>,
}

/// A blob that is to be copied.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wanted {
    /// Its hash.
    pub hash: Hash,
    /// The size that it is said to have, which is only a hint.
    pub size: Option<u64>,
    /// The name of its file, for a label or a media type.
    pub name: Option<String>,
    /// What is to keep it.
    pub role: Role,
    /// Whether the destination has an older version, so that some of it may need no transfer.
    pub has_older: bool,
}

/// What keeps a blob, at a destination that deletes what nothing keeps.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It is kept for its own sake.
    Own,
    /// A directory that follows it will keep it.
    Member,
    /// The next feed will keep it, until another replaces that.
    FeedState,
}

impl Wanted {
    /// A blob with no name.
    pub fn new(hash: Hash, size: Option<u64>, role: Role) -> Self {
        Self { hash, size, name: None, role, has_older: false }
    }

    /// The members of `directory`. If that has a name, each is named by its path below it.
    pub fn members(directory: &Directory, name: Option<&str>) -> Vec<Self> {
        let mut members = Vec::with_capacity(directory.members().len());
        for member in directory.members() {
            let mut wanted = Self::new(member.hash, Some(member.size.unverified()), Role::Member);
            wanted.name = name.map(|folder| format!("{folder}/{}", member.path));
            members.push(wanted);
        }
        members
    }

    /// The bytes that these are said to have together.
    pub fn total<'a>(blobs: impl IntoIterator<Item = &'a Self>) -> u64 {
        blobs.into_iter().filter_map(|blob| blob.size).fold(0, u64::saturating_add)
    }
}

/// Bytes for a growing file. They leave no gap, and may be sent twice.
#[derive(Clone)]
pub struct Append {
    /// The feed.
    pub name: FeedName,
    /// The secret of the run, which only its publisher has.
    pub key: RunKey,
    /// Which of the run's two files.
    pub part: Part,
    /// Where in that file they go.
    pub offset: u64,
    /// The bytes.
    pub bytes: Bytes,
}

/// The conditions on which a feed takes the place of another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FeedTerms {
    /// What must be there. Otherwise it is [`Refusal::FeedChanged`](crate::Refusal::FeedChanged).
    pub replaces: Replaces,
    /// Whether that may be another signer's.
    pub takes_over: bool,
}

/// The feed that a new one is meant to replace, or the blob that a name is meant to leave.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Replaces {
    /// Whichever is there.
    #[default]
    Any,
    /// None: the new one is the first of its name.
    Nothing,
    /// The feed with this [digest](baostream_protocol::feed::Mark::digest), or the blob with this
    /// hash.
    Only(Hash),
}

impl Replaces {
    /// Just `present`, which is what the place was found to have.
    pub fn just(present: Option<&Feed>) -> Self {
        present.map_or(Self::Nothing, |feed| Self::Only(feed.mark().digest))
    }
}
