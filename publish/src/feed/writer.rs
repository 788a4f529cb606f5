//! A [`FeedWriter`]'s options, and the calls that publish a path.

use super::Identity;
use crate::Outlet;
use crate::outlet::Purpose;
use baostream_blob::{Error, unblock};
use baostream_files::{Scan, Skipped};
use baostream_protocol::feed::{Content, Mark, POLL, Stage};
use baostream_protocol::{Feed, FeedName};
use futures_util::future::{Either, select};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, fs::File};

/// Publishes files and folders as a feed. It needs a tokio runtime with timers.
///
/// ```no_run
/// use baostream_publish::{FeedWriter, Identity, Publisher};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let key = std::fs::read_to_string("release.key")?;
/// let identity = Identity::from_openssh(&key, || Ok("its passphrase".into()))?;
/// let site = Publisher::new().out("site");
/// let feed = FeedWriter::new(site, "stable".parse()?, identity).publish("app-2.tar").await?;
/// println!("feeds/stable#signer={}", feed.signer());
/// # Ok(()) }
/// ```
#[must_use]
pub struct FeedWriter {
    pub(super) outlet: Outlet,
    pub(super) name: FeedName,
    pub(super) identity: Identity,
    pub(super) expiry: Expiry,
    pub(super) state: Option<PathBuf>,
    pub(super) allows_empty: bool,
    pub(super) replaces_feed: bool,
    pub(super) takes_over: bool,
    /// Whether a reader's bytes follow those of a paused feed.
    pub(super) resumes_pipe: bool,
    pub(super) listener: Box<dyn Fn(FeedEvent<'_>) + Send + Sync>,
    pub(super) file_name: String,
    /// The feed that the outlet had when it was last asked or given one.
    pub(super) present: Option<Feed>,
    /// The last feed that this has sent, which may have arrived though that seemed to fail.
    pub(super) sent: Option<Mark>,
    /// The last feed that this has published.
    pub(super) last: Option<Feed>,
    /// While it follows: how it has been told to stop.
    stop: Option<Arc<OnceLock<Stop>>>,
}

/// How long a feed lasts.
#[derive(Clone, Copy)]
pub(super) enum Expiry {
    AsBefore,
    Never,
    After(Duration),
}

/// How a [`FeedWriter`] stops following.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// It signs the final feed, and followers finish.
    End,
    /// It signs what there is. Followers wait, and a later writer goes on with the feed.
    Pause,
}

impl From<()> for Stop {
    fn from((): ()) -> Self {
        Self::End
    }
}

/// Something that a [`FeedWriter`] has done or met.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum FeedEvent<'a> {
    /// This feed is now published.
    Signed(&'a Feed),
    /// A folder has something that its directory does not hold.
    Skipped(&'a Skipped),
    /// It is held up by this, and keeps trying.
    Waiting(&'a Error),
    /// Bytes of a growing file were overwritten after they had been signed. The final feed names
    /// the file as it is, and those who have followed it fail.
    Rewritten,
    /// The old states of a live folder could not be pruned, for this reason. It tries again.
    NotPruned(&'a Error),
    /// The feed is paused with so many bytes, which are copied so that the new ones can follow.
    Resuming(u64),
    /// A release to make an update from is no longer there, and is left out of the pack.
    NoOldRelease(baostream_encoding::Hash),
}

impl FeedWriter {
    /// One that writes the feed `name` to `outlet`. It never publishes the key that it signs with.
    pub fn new(outlet: impl Into<Outlet>, name: FeedName, identity: Identity) -> Self {
        let mut outlet = outlet.into();
        if let Some(secret) = &identity.secret {
            outlet.filter = outlet.filter.withhold_text(secret.clone());
        }
        Self {
            outlet,
            file_name: name.to_string(),
            name,
            identity,
            expiry: Expiry::AsBefore,
            state: None,
            allows_empty: false,
            replaces_feed: false,
            takes_over: false,
            resumes_pipe: true,
            listener: Box::new(|_| {}),
            present: None,
            sent: None,
            last: None,
            stop: None,
        }
    }

    /// Has each feed expire after this long, so that a host cannot hold readers at an old one.
    /// While it follows, it signs again when half of that has passed. By default a feed lasts as
    /// long as the one that it replaces.
    pub fn expires_after(self, after: Duration) -> Self {
        Self { expiry: Expiry::After(after), ..self }
    }

    /// Has its feeds last for ever, even if the one that they replace does not.
    pub fn never_expires(self) -> Self {
        Self { expiry: Expiry::Never, ..self }
    }

    /// Whether to go on though the feed [has changed](baostream_blob::Refusal::FeedChanged) since
    /// the work began, or [is elsewhere](baostream_blob::Refusal::FeedElsewhere) with other content.
    /// A pipe then starts anew, where it would have been appended to a paused feed, and
    /// [`FeedWriter::set`] may put a file in a folder's place.
    pub fn replace_feed(self, replaces_feed: bool) -> Self {
        Self { replaces_feed, ..self }
    }

    /// Whether to take over a feed that is [another key's](baostream_blob::Refusal::FeedOfOther).
    /// Only those readers go on who hold this signer too. A server lets only an admin do it.
    pub fn new_signer(self, takes_over: bool) -> Self {
        Self { takes_over, ..self }
    }

    /// Keeps the last sequence in this folder, and not in `baostream` under `XDG_STATE_HOME`.
    pub fn state_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { state: Some(folder.into()), ..self }
    }

    /// Whether to sign a file or a folder that has no bytes. A failed build or a missing mount
    /// looks like that, so it is otherwise [refused](baostream_blob::Refusal::Empty), or by
    /// [`FeedWriter::follow`] waited out.
    pub fn allow_empty(self, allows_empty: bool) -> Self {
        Self { allows_empty, ..self }
    }

    /// Calls `listener` with every event.
    pub fn on_event(self, listener: impl Fn(FeedEvent<'_>) + Send + Sync + 'static) -> Self {
        Self { listener: Box::new(listener), ..self }
    }

    /// Publishes a file or a folder, and then a feed that names it.
    pub async fn publish(mut self, path: impl AsRef<Path>) -> Result<Feed, Error> {
        let path = path.as_ref();
        self.begin(Some(path)).await?;
        let filter = self.outlet.filter.clone().need_content(!self.allows_empty);
        let mut outlet = self.outlet.clone().filter(filter);
        let hashed = outlet.hash(path).await?;
        for skipped in &hashed.added.skipped {
            (self.listener)(FeedEvent::Skipped(skipped));
        }
        let hash = hashed.added.hash;
        let size = hashed.added.len.into();
        let content = match hashed.added.directory {
            Some(_) => Content::Directory { hash, size, stage: Stage::Release },
            None => Content::File(hash, size),
        };
        self.check_other_site(Some(hash)).await?;
        outlet.packer = self.packer_with_releases(Some(hash)).await?;
        let parcel = outlet.wrap(path, hashed).await?.0;
        let purpose = Purpose::Feed { name: self.name.clone(), outgoing: None };
        let hashes = parcel.hashes();
        let work = async {
            outlet.deliver(parcel, &purpose).await?;
            self.sign(content).await
        };
        outlet.unpruned(hashes, work).await
    }

    /// Signs each new length of a file or state of a folder, until `stop` completes. To
    /// [end](Stop::End), it then hashes all of it anew. It returns the last feed that it has signed.
    ///
    /// A file that is renamed, removed or cut ends the feed, and is an error. A folder that is
    /// removed, and a server that goes down, are waited for. On a site it prunes a folder's old
    /// states, once no player can still want them.
    pub async fn follow(
        mut self,
        path: impl AsRef<Path>,
        stop: impl Future<Output: Into<Stop>>,
    ) -> Result<Feed, Error> {
        let path = path.as_ref();
        self.begin(Some(path)).await?;
        self.check_other_site(None).await?;
        let flag = self.stop.insert(Arc::default()).clone();
        let work = async {
            if path.is_dir() {
                self.follow_folder(path).await
            } else if path.is_file() {
                self.follow_file(path).await
            } else {
                let owned = path.to_owned();
                let pipe = unblock(move || File::open(&owned).map_err(Error::at(&owned))).await?;
                self.follow_pipe(pipe, path).await
            }
        };
        with_flag(&flag, stop, work).await
    }

    /// As [`FeedWriter::follow`] for what `reader` gives, until that ends. If the feed is a
    /// growing file that has not ended, the bytes are appended to that.
    pub async fn follow_reader(
        mut self,
        reader: impl Read + Send + 'static,
        stop: impl Future<Output: Into<Stop>>,
    ) -> Result<Feed, Error> {
        self.begin(None).await?;
        self.check_other_site(None).await?;
        let flag = self.stop.insert(Arc::default()).clone();
        with_flag(&flag, stop, self.follow_pipe(reader, "-".as_ref())).await
    }

    /// As [`FeedWriter::follow_reader`] for standard input. If that is a file, it is refused as
    /// that file would be, and starts the feed anew as that would.
    pub async fn follow_stdin(
        mut self,
        stop: impl Future<Output: Into<Stop>>,
    ) -> Result<Feed, Error> {
        let path = Path::new("/dev/stdin");
        if path.is_file() && path.canonicalize().is_ok() {
            Scan::check_file(path, &self.outlet.filter)?;
        }
        self.resumes_pipe = !path.is_file();
        self.follow_reader(std::io::stdin(), stop).await
    }

    /// Calls the outlet. While it follows, it does so until an outage is over.
    pub(super) async fn retry<T, F: Future<Output = Result<T, Error>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T, Error> {
        let mut has_warned = false;
        loop {
            match call().await {
                Err(error) if error.is_transient() && self.stop().is_none() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        (self.listener)(FeedEvent::Waiting(&error));
                    }
                }
                result => return result,
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// How it is to stop, unless it follows and is to go on.
    pub(super) fn stop(&self) -> Option<Stop> {
        match &self.stop {
            Some(flag) => flag.get().copied(),
            None => Some(Stop::End),
        }
    }
}

/// Runs `work`, and sets `flag` for it when `stop` completes.
async fn with_flag<T>(
    flag: &OnceLock<Stop>,
    stop: impl Future<Output: Into<Stop>>,
    work: impl Future<Output = T>,
) -> T {
    let signal = async {
        let stop = stop.await.into();
        flag.get_or_init(|| stop);
    };
    match select(pin!(signal), pin!(work)).await {
        Either::Left(((), work)) => work.await,
        Either::Right((result, _)) => result,
    }
}

impl fmt::Debug for FeedWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FeedWriter").field("name", &self.name).finish_non_exhaustive()
    }
}
