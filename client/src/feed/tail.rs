//! Follows a growing file: each checkpoint is a download of the range that is new.

use super::{Subscription, ended, nothing};
use crate::download::MemberOptions;
use crate::download::pipeline::Pipeline;
use crate::download::sink::Sink;
use crate::{ByteRange, Downloaded, Error, Event, Feed};
use baostream_blob::unblock;
use baostream_encoding::Params;
use baostream_files::{make_durable, sync_file};
use std::fs::{File, Metadata, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A download of a file as it grows, which has not started. It ends with the final checkpoint.
#[derive(Debug)]
#[must_use]
pub struct Tail {
    subscription: Subscription,
    range: ByteRange,
    max_size: Option<u64>,
    replaces: bool,
}

/// A regular file that is appended to, and the length that it should have. Where there are no
/// locks, or another program heeds none, the length shows that somebody else has written to it.
struct Appending {
    file: File,
    len: u64,
}

/// A writer, and how many bytes it has taken.
struct Counting<W>(W, Arc<AtomicU64>);

impl Subscription {
    /// Prepares to download the feed's file as it grows.
    pub fn tail(self) -> Tail {
        Tail { subscription: self, range: ByteRange::From(0), max_size: None, replaces: false }
    }
}

impl Tail {
    /// Gives a writer only these bytes. Those at the end are counted from the first checkpoint's.
    pub fn range(self, range: ByteRange) -> Self {
        Self { range, ..self }
    }

    /// Fails with [`Error::TooLarge`] once the output would have more than so many bytes.
    pub fn max_size(self, bytes: u64) -> Self {
        Self { max_size: Some(bytes), ..self }
    }

    /// Lets [`Tail::to_file`] replace a file that the feed's does not start with.
    pub fn force(self) -> Self {
        Self { replaces: true, ..self }
    }

    /// Writes the bytes to `output` as they verify, and flushes it at each checkpoint.
    pub async fn to_writer(
        mut self,
        output: impl Write + Send + 'static,
    ) -> Result<Downloaded, Error> {
        self.subscription.prefix.get_or_insert_with(nothing);
        let first = self.next().await?;
        self.run(first, output, None, 0).await
    }

    /// Appends the bytes to the file at `path` as they verify, so that others can read along.
    /// The feed's file must start with all that is there already, which is not fetched again.
    pub async fn to_file(mut self, path: impl AsRef<Path>) -> Result<Downloaded, Error> {
        let path = path.as_ref();
        let mut held = nothing();
        if self.range != ByteRange::From(0) {
            return Err(Error::Options(
                "a range of a growing file cannot be saved to a path; send it to a writer".into(),
            ));
        }
        let mut file = None;
        if path.is_file() {
            if self.replaces {
                self.replace_with_present(path).await?;
            }
            self.subscription.mirrors().tell(Event::Hashing(path));
            let opened = open(path).await?;
            let (root, opened) = unblock(|| (Params::default().hash_file(&opened), opened)).await;
            let root = root.map_err(Error::at(path))?;
            (held, file) = ((root.hash(), root.verified_len().get()), Some(opened));
        }
        self.subscription.prefix = Some(held);
        let first = self.next().await?;
        let file = match file {
            Some(file) => file,
            None => open(path).await?,
        };
        let output = file.try_clone().map_err(Error::at(path))?;
        self.subscription.mirrors().tell(Event::Reused(held.1));
        let done = if path.is_file() {
            self.run(first, Appending { file: output, len: held.1 }, Some(path), held.1).await?
        } else {
            self.run(first, output, Some(path), held.1).await?
        };
        let owned = path.to_owned();
        unblock(move || finish(&file, &owned, done.size)).await.map_err(Error::at(path))?;
        Ok(done)
    }

    async fn replace_with_present(&mut self, path: &Path) -> Result<(), Error> {
        loop {
            let feed = check_is_file(self.subscription.peek().await?)?;
            let mut download = self.subscription.remote.for_feed(&feed).download(feed.hash());
            download.max_size = self.max_size;
            match download.to_file(path).await {
                Ok(done) => {
                    self.subscription.mirrors().tell(Event::Discarded(done.size));
                    return Ok(());
                }
                Err(error) => self.subscription.retry(error).await?,
            }
        }
    }

    /// The next feed, where the last was not final.
    async fn next(&mut self) -> Result<Feed, Error> {
        if self.subscription.driver().await?.follower().last().is_none() {
            check_is_file(self.subscription.peek().await?)?;
        }
        self.subscription.next().await?.ok_or_else(ended)
    }

    /// `output` has `reused` bytes already.
    async fn run(
        mut self,
        mut feed: Feed,
        output: impl Write + Send + 'static,
        path: Option<&Path>,
        reused: u64,
    ) -> Result<Downloaded, Error> {
        let written = Arc::new(AtomicU64::new(reused));
        let sink = Sink::stream(Counting(output, written.clone()), path);
        let wanted = match self.range {
            ByteRange::Last(count) => feed.size().unverified().saturating_sub(count)..u64::MAX,
            range => range.absolute().unwrap_or_default(),
        };
        loop {
            let start = wanted.start + written.load(Relaxed);
            let end = wanted.end.min(feed.size().unverified());
            let mut download = self.subscription.remote.for_feed(&feed).download(feed.hash());
            // Marked as a member, the download looks for no pack and announces no total.
            (download.member, download.max_size) =
                (Some(MemberOptions { size: None }), self.max_size);
            let size = end.saturating_sub(wanted.start);
            download.check_size(size)?;
            self.subscription.mirrors().tell(Event::Total(size));
            let result = match start < end {
                true => Pipeline::new(&download.range((start..end).into()), sink.clone())
                    .run(None)
                    .await
                    .map(drop),
                false => Ok(()),
            };
            match result {
                Ok(()) if feed.is_final() || end == wanted.end => {
                    return Ok(Downloaded { hash: feed.hash(), size, reused });
                }
                Ok(()) => {}
                Err(error) => self.subscription.retry(error).await?,
            }
            feed = self.next().await?;
        }
    }
}

fn check_is_file(feed: Feed) -> Result<Feed, Error> {
    match feed.is_directory() {
        true => Err(Error::Options(format!("the feed {} names a folder, not a file", feed.name()))),
        false => Ok(feed),
    }
}

/// Opens a file to append to, unless another follower has it.
async fn open(path: &Path) -> Result<File, Error> {
    let owned = path.to_owned();
    let open = move || {
        let file = File::options().read(owned.is_file()).append(true).create(true).open(&owned)?;
        match owned.is_file().then(|| file.try_lock()) {
            Some(Err(TryLockError::WouldBlock)) => {
                Err(io::Error::new(ErrorKind::WouldBlock, "another process is writing it"))
            }
            // Where the file system has no locks, it does without.
            _ => Ok(file),
        }
    };
    unblock(open).await.map_err(Error::at(path))
}

impl Write for Appending {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        check_len(self.file.metadata()?, self.len)?;
        let count = self.file.write(bytes)?;
        self.len += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn check_len(found: Metadata, len: u64) -> io::Result<()> {
    if found.len() != len {
        return Err(io::Error::other("another process has changed it meanwhile"));
    }
    Ok(())
}

/// Makes the output at `path` durable. A regular file must have `len` bytes.
fn finish(file: &File, path: &Path, len: u64) -> io::Result<()> {
    sync_file(file)?;
    if !file.metadata()?.is_file() {
        return Ok(());
    }
    check_len(file.metadata()?, len)?;
    // It may have been moved away, as logs are.
    let real = path.canonicalize()?;
    check_len(real.metadata()?, len)?;
    make_durable(&[], &[&real.with_file_name(".")])
}

impl<W: Write> Write for Counting<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|count| _ = self.1.fetch_add(*count as u64, Relaxed))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
