//! Follows a file or a pipe: for each checkpoint the data, then the tree, then the feed.

use super::{FeedEvent, FeedWriter};
use baostream_blob::{Append, Error, Refusal, unblock};
use baostream_encoding::{GrowingTree, Hash, Params, ReadAt};
use baostream_files::Scan;
use baostream_files::folder::refuse;
use baostream_protocol::Feed;
use baostream_protocol::feed::{Content, MAX_APPEND, Part, RunKey};
use bytes::Bytes;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{fs::File, sync::Arc, time::Duration};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout_at};

/// How often a source is looked at, which is also the least time between two checkpoints.
const TICK: Duration = Duration::from_millis(40);
/// Ctrl-C reaches the writer of a pipe too, which gets this long to write the rest of its output.
const PIPE_GRACE: Duration = Duration::from_secs(1);
/// So much of a file's end is read again, to tell an append from a rewrite.
const OVERLAP: usize = 4096;
const PIPE_READ: usize = 64 << 10;

/// What has been written of this run.
struct Run {
    key: RunKey,
    tree: GrowingTree,
    data_size: u64,
    tree_size: u64,
}

/// A file that must only get longer.
struct Watched {
    path: PathBuf,
    handle: same_file::Handle,
}

impl FeedWriter {
    pub(super) async fn follow_file(&mut self, path: &Path) -> Result<Feed, Error> {
        Scan::check_file(path, &self.outlet.filter)?;
        let handle = File::open(path).and_then(same_file::Handle::from_file);
        let file =
            Arc::new(Watched { path: path.into(), handle: handle.map_err(Error::at(path))? });
        let mut run = self.start_run().await?;
        let mut overlap = Bytes::new();
        loop {
            let next = Instant::now() + TICK;
            let is_last = self.is_stopping();
            let end = file.handle.as_file().size().map_err(Error::at(path))?;
            loop {
                let file = file.clone();
                let start = run.data_size;
                let old = overlap.clone();
                let read =
                    unblock(move || file.read(&old, start, end.min(start + MAX_APPEND))).await?;
                self.extend(&mut run, read.slice(overlap.len()..)).await?;
                overlap = Bytes::copy_from_slice(&read[read.len().saturating_sub(OVERLAP)..]);
                if run.data_size == end {
                    break;
                }
            }
            if self.has_enough(&run, is_last, path)? {
                let signed = self.checkpoint(&run).await?;
                if is_last {
                    return self.finish_file(file, &signed).await;
                }
            }
            sleep_until(next).await;
        }
    }

    /// A writer may have gone back over bytes that were signed, as ffmpeg does to the header of an
    /// MP4. The final feed must name what is on the disk.
    async fn finish_file(&mut self, file: Arc<Watched>, signed: &Feed) -> Result<Feed, Error> {
        let path = file.path.clone();
        let len = signed.size().unverified();
        let hash = unblock(move || file.hash_of_first(len)).await.map_err(Error::at(&path))?;
        if hash == signed.hash() {
            return self.sign(Content::File(hash, signed.size())).await;
        }
        (self.listener)(FeedEvent::Rewritten);
        let stored = self.outlet.send(&path).await?.added;
        self.sign(Content::File(stored.hash, stored.len.into())).await
    }

    pub(super) async fn follow_pipe(
        &mut self,
        mut pipe: impl Read + Send + 'static,
        path: &Path,
    ) -> Result<Feed, Error> {
        let (sender, mut reads) = mpsc::channel(MAX_APPEND as usize / PIPE_READ);
        // A read cannot be called off, so it gets a thread that nothing waits for.
        let read_all = move || {
            let mut buffer = vec![0; PIPE_READ];
            loop {
                let read = match pipe.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|count| buffer[..count].to_vec()),
                };
                if sender.blocking_send(read).is_err() {
                    return;
                }
            }
        };
        std::thread::Builder::new().spawn(read_all).map_err(Error::Input)?;
        let mut run = self.start_run().await?;
        let mut stop_at = None;
        loop {
            let next = Instant::now() + TICK;
            let mut bytes = Vec::new();
            stop_at = stop_at.or(self.is_stopping().then(|| next + PIPE_GRACE));
            let mut is_last = stop_at.is_some_and(|at| next > at);
            while Instant::now() < next
                && let Ok(read) = timeout_at(next, reads.recv()).await
            {
                let Some(read) = read else {
                    is_last = true;
                    break;
                };
                bytes.extend(read.map_err(Error::Input)?);
                if run.data_size == 0 {
                    Scan::check_start(path, &bytes, &self.outlet.filter)?;
                }
                if bytes.len() + PIPE_READ > MAX_APPEND as usize {
                    self.extend(&mut run, std::mem::take(&mut bytes).into()).await?;
                }
            }
            self.extend(&mut run, bytes.into()).await?;
            if self.has_enough(&run, is_last, path)? {
                let signed = self.checkpoint(&run).await?;
                if is_last {
                    return self.sign(Content::File(signed.hash(), signed.size())).await;
                }
            }
        }
    }

    /// Whether to sign what the run has. A program that fails writes nothing, and that must not
    /// take the place of a release, or become one.
    fn has_enough(&self, run: &Run, is_last: bool, path: &Path) -> Result<bool, Error> {
        if run.data_size > 0 || self.allows_empty {
            return Ok(true);
        }
        if is_last {
            return Err(Refusal::Empty(path.to_owned()).into());
        }
        let is_new_feed = self.known == 0;
        Ok(is_new_feed)
    }

    /// Makes both files, so that even an empty run has them.
    async fn start_run(&self) -> Result<Run, Error> {
        let mut key = RunKey([0; 16]);
        getrandom::fill(&mut key.0).map_err(|error| Error::Input(io::Error::other(error)))?;
        for part in [Part::Data, Part::Tree] {
            self.append(key, part, 0, Bytes::new()).await?;
        }
        Ok(Run { key, tree: GrowingTree::default(), data_size: 0, tree_size: 0 })
    }

    async fn extend(&self, run: &mut Run, data: Bytes) -> Result<(), Error> {
        let mut parents = Vec::new();
        run.tree.append(&data, &mut parents);
        let parts = [
            (Part::Data, &mut run.data_size, data),
            (Part::Tree, &mut run.tree_size, parents.into()),
        ];
        for (part, size, bytes) in parts {
            let count = bytes.len() as u64;
            if count > 0 {
                self.append(run.key, part, *size, bytes).await?;
                *size += count;
            }
        }
        Ok(())
    }

    async fn append(
        &self,
        key: RunKey,
        part: Part,
        offset: u64,
        bytes: Bytes,
    ) -> Result<(), Error> {
        let append = Append { name: self.name.clone(), key, part, offset, bytes };
        self.retry(|| self.outlet.destination.append(append.clone())).await
    }

    /// Signs what has been written, if that is news, and gives the feed that names it.
    async fn checkpoint(&mut self, run: &Run) -> Result<Feed, Error> {
        match self.last.clone() {
            Some(last) if last.size().unverified() == run.data_size => {
                self.renew().await?;
                Ok(last)
            }
            _ => self.sign(Content::Growing(run.key.run(), run.tree.checkpoint())).await,
        }
    }
}

/// The first bytes of a file, which may go on growing while they are read.
struct Start<'a> {
    file: &'a File,
    len: u64,
}

impl ReadAt for Start<'_> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len)
    }

    fn read_exact_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(offset, buffer)
    }
}

impl Watched {
    fn hash_of_first(&self, len: u64) -> io::Result<Hash> {
        Ok(Params::default().hash_file(Start { file: self.handle.as_file(), len })?.hash())
    }

    /// Reads `start..end`, with `overlap` before it, which must still be there.
    fn read(&self, overlap: &[u8], start: u64, end: u64) -> Result<Bytes, Error> {
        let stop = |what: &str| {
            let why = format!(
                "it {what}, and a growing file may only be appended to; for a log that is \
                 rotated, publish a pipe from `tail -F`"
            );
            refuse(&self.path, &why)
        };
        let now = self.path.is_file().then(|| same_file::Handle::from_path(&self.path).ok());
        if now.flatten().as_ref() != Some(&self.handle) {
            return Err(stop("was replaced or removed"));
        }
        let added = end.checked_sub(start).ok_or_else(|| stop("has shrunk"))?;
        let mut bytes = vec![0; overlap.len() + added as usize];
        match self.handle.as_file().read_exact_at(start - overlap.len() as u64, &mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(stop("has shrunk")),
            Err(error) => Err(Error::at(&self.path)(error)),
            Ok(()) if !bytes.starts_with(overlap) => Err(stop("was rewritten")),
            Ok(()) => Ok(bytes.into()),
        }
    }
}
