//! Signs what is published, each time with a higher sequence.

use super::Identity;
use super::storage::check_signer;
use crate::Outlet;
use baostream_blob::{Error, unblock};
use baostream_files::folder::locate;
use baostream_files::{Ledger, Scan, Skipped};
use baostream_protocol::feed::{Content, Mark, POLL, Statement};
use baostream_protocol::{Feed, FeedName};
use futures_util::future::{Either, select};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};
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
    identity: Identity,
    expires: Option<Duration>,
    state: Option<PathBuf>,
    pub(super) allows_empty: bool,
    pub(super) listener: Box<dyn Fn(FeedEvent<'_>) + Send + Sync>,
    /// The highest sequence that the outlet is known to have.
    pub(super) known: u64,
    pub(super) file_name: String,
    pub(super) last: Option<Feed>,
    /// While it follows: whether it has been told to stop.
    stop: Option<Arc<AtomicBool>>,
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
            expires: None,
            state: None,
            allows_empty: false,
            listener: Box::new(|_| {}),
            known: 0,
            last: None,
            stop: None,
        }
    }

    /// Has each feed expire after this long, so that a host cannot hold readers at an old one.
    /// While it follows, it signs again when half of that has passed.
    pub fn expires_after(self, after: Duration) -> Self {
        Self { expires: Some(after), ..self }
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
        let added = self.outlet.clone().filter(filter).send(path).await?.added;
        for skipped in &added.skipped {
            (self.listener)(FeedEvent::Skipped(skipped));
        }
        let content = match added.directory {
            Some(_) => {
                Content::Directory { hash: added.hash, size: added.len.into(), is_final: false }
            }
            None => Content::File(added.hash, added.len.into()),
        };
        self.sign(content).await
    }

    /// Signs each new length of a file or state of a folder, until `stop` completes. It then
    /// hashes all of it anew, and signs and returns the final one.
    /// A file that shrinks or is replaced is an error.
    /// A server that goes down is waited for.
    pub async fn follow(
        mut self,
        path: impl AsRef<Path>,
        stop: impl Future<Output = ()>,
    ) -> Result<Feed, Error> {
        let path = path.as_ref();
        self.begin(Some(path)).await?;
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

    /// As [`FeedWriter::follow`] for what `reader` gives, until that ends.
    pub async fn follow_reader(
        mut self,
        reader: impl Read + Send + 'static,
        stop: impl Future<Output = ()>,
    ) -> Result<Feed, Error> {
        self.begin(None).await?;
        let flag = self.stop.insert(Arc::default()).clone();
        with_flag(&flag, stop, self.follow_pipe(reader, "-".as_ref())).await
    }

    /// As [`FeedWriter::follow_reader`] for standard input. If that is a file, it is refused as
    /// that file would be.
    pub async fn follow_stdin(self, stop: impl Future<Output = ()>) -> Result<Feed, Error> {
        let path = Path::new("/dev/stdin");
        if path.is_file() && path.canonicalize().is_ok() {
            Scan::check_file(path, &self.outlet.filter)?;
        }
        self.follow_reader(std::io::stdin(), stop).await
    }

    /// Refuses at once what would be refused after the upload.
    async fn begin(&mut self, path: Option<&Path>) -> Result<(), Error> {
        if let Some(path) = path.filter(|path| path.is_file() || path.is_dir() || !path.exists()) {
            self.file_name = locate(path)?.1;
        }
        let ledger = self.ledger()?;
        unblock(move || ledger.update(|_| None)).await?;
        if let Some(old) = self.outlet.destination.present_feed(&self.name).await? {
            check_signer(&old, self.identity.signer())?;
            self.known = old.sequence();
        }
        Ok(())
    }

    fn ledger(&self) -> Result<Ledger, Error> {
        Ledger::new(self.state.as_deref(), "signed", self.identity.signer(), &self.name)
    }

    pub(super) async fn sign(&mut self, content: Content) -> Result<Feed, Error> {
        let ledger = self.ledger()?;
        let identity = self.identity.clone();
        let known = self.known;
        let now = now();
        let digest = content.hash();
        let mut statement = Statement {
            name: self.name.clone(),
            sequence: 0,
            time: now.as_secs(),
            // Rounded up, so that it lasts for at least as long as was asked.
            expires: self.expires.map(|it| now.saturating_add(it).as_secs().saturating_add(1)),
            file: self.file_name.clone(),
            content,
        };
        let feed = unblock(move || {
            // The sequence is saved first, so that no crash can lead to its being signed twice.
            ledger.update(|last| {
                let last = last.map_or(0, |mark| mark.sequence).max(known);
                statement.sequence = (last + 1).max(now.as_millis() as u64);
                Some(Mark { sequence: statement.sequence, digest })
            })?;
            identity.sign(&statement)
        });
        let feed = feed.await?;
        self.retry(|| self.outlet.destination.take_feed(&feed)).await?;
        (self.listener)(FeedEvent::Signed(&feed));
        Ok(self.last.insert(feed).clone())
    }

    /// Signs the last content again, if half of its time is up.
    pub(super) async fn renew(&mut self) -> Result<(), Error> {
        let Some((last, expires)) = self.last.as_ref().zip(self.expires) else { return Ok(()) };
        let left = Duration::from_secs(last.expires().unwrap_or(0)).saturating_sub(now());
        if left < expires / 2 {
            self.sign(last.content().clone()).await?;
        }
        Ok(())
    }

    /// Calls the outlet. While it follows, it does so until an outage is over.
    pub(super) async fn retry<T, F: Future<Output = Result<T, Error>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T, Error> {
        let mut has_warned = false;
        loop {
            match call().await {
                Err(error) if error.is_transient() && !self.is_stopping() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        (self.listener)(FeedEvent::Waiting(&error));
                    }
                }
                result => return result,
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stop.as_ref().is_none_or(|flag| flag.load(Relaxed))
    }
}

/// Runs `work`, and raises `flag` for it when `stop` completes.
async fn with_flag<T>(
    flag: &AtomicBool,
    stop: impl Future<Output = ()>,
    work: impl Future<Output = T>,
) -> T {
    match select(pin!(stop), pin!(work)).await {
        Either::Left(((), work)) => {
            flag.store(true, Relaxed);
            work.await
        }
        Either::Right((result, _)) => result,
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl fmt::Debug for FeedWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FeedWriter").field("name", &self.name).finish_non_exhaustive()
    }
}
