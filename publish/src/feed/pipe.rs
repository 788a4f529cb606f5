//! Follows a pipe, whose bytes exist nowhere but in the feed's run.

use super::growing::{Run, TICK};
use super::{FeedEvent, FeedWriter, Stop};
use baostream_blob::Error;
use baostream_files::Scan;
use baostream_protocol::Feed;
use baostream_protocol::feed::{MAX_APPEND, Part};
use futures_util::TryStreamExt;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};

/// A signal reaches the writer of a pipe too, which gets this long to write the rest of its output.
const WRITERS_GRACE: Duration = Duration::from_secs(1);
/// That writer may also be gone before the signal arrives here, and a pause must not pass for the end.
const SIGNALS_LAG: Duration = Duration::from_millis(250);
const READ: usize = 64 << 10;

impl FeedWriter {
    pub(super) async fn follow_pipe(
        &mut self,
        pipe: impl Read + Send + 'static,
        path: &Path,
    ) -> Result<Feed, Error> {
        let mut run = self.start_run().await?;
        if self.resumes_pipe && !self.replaces_feed {
            self.resume(&mut run).await?;
        }
        let resumed_size = run.data_size;
        let mut reads = read_on_a_thread(pipe)?;
        let mut stop_at = None;
        loop {
            let next = Instant::now() + TICK;
            if self.stop().is_some() {
                stop_at.get_or_insert(next + WRITERS_GRACE);
            }
            let mut is_last = stop_at.is_some_and(|at| next > at);
            let mut bytes = Vec::new();
            while Instant::now() < next
                && let Ok(read) = timeout_at(next, reads.recv()).await
            {
                let Some(read) = read else {
                    is_last = true;
                    break;
                };
                bytes.extend(read.map_err(Error::Input)?);
                if run.data_size == resumed_size {
                    Scan::check_start(path, &bytes, &self.outlet.filter)?;
                }
                if bytes.len() + READ > MAX_APPEND as usize {
                    self.extend(&mut run, std::mem::take(&mut bytes).into()).await?;
                }
            }
            self.extend(&mut run, bytes.into()).await?;
            if self.has_enough(&run, false, path)? && (run.data_size > 0 || !is_last) {
                self.checkpoint(&run).await?;
            }
            if is_last {
                return self.finish_pipe(&run, path).await;
            }
        }
    }

    async fn finish_pipe(&mut self, run: &Run, path: &Path) -> Result<Feed, Error> {
        if self.stop().is_none() {
            sleep(SIGNALS_LAG).await;
        }
        if self.stop() == Some(Stop::Pause) {
            return self.paused(path);
        }
        self.has_enough(run, true, path)?;
        let signed = self.checkpoint(run).await?;
        self.end_run(&signed).await
    }

    /// Starts `run` with the bytes of the present feed, if that is a growing file. Its own run cannot
    /// go on, since caches may hold bytes of that which were written and never signed.
    async fn resume(&self, run: &mut Run) -> Result<(), Error> {
        let Some(paused) = &self.present else { return Ok(()) };
        let size = paused.size().unverified();
        let is_ours = paused.signer() == self.identity.signer();
        if !paused.is_growing() || size == 0 || !is_ours {
            return Ok(());
        }
        let cannot = |why: &str| {
            Error::FeedRefused(format!(
                "cannot resume the feed {}, since {why}; --replace-feed starts the feed again",
                self.name
            ))
        };
        if paused.serial() < self.identity.serial() {
            return Err(cannot(
                "an earlier key has signed it, and it has not been renewed with this key",
            ));
        }
        (self.listener)(FeedEvent::Resuming(size));
        let lost = |error| match error {
            Error::NotFound(_) => cannot("its earlier bytes are missing"),
            error => error,
        };
        let contents = self.outlet.contents()?;
        let mut parts = contents.read_run(paused, Part::Data, 0..size).await.map_err(lost)?;
        let mut bytes = Vec::new();
        while let Some(part) = parts.try_next().await.map_err(lost)? {
            if bytes.len() + part.len() > MAX_APPEND as usize {
                self.extend(run, std::mem::take(&mut bytes).into()).await?;
            }
            bytes.extend_from_slice(&part);
        }
        self.extend(run, bytes.into()).await?;
        if run.tree.checkpoint().hash() != paused.hash() {
            return Err(cannot("its earlier bytes are damaged"));
        }
        Ok(())
    }
}

/// A read cannot be called off, so it gets a thread that nothing waits for.
fn read_on_a_thread(
    mut pipe: impl Read + Send + 'static,
) -> Result<mpsc::Receiver<io::Result<Vec<u8>>>, Error> {
    let (sender, reads) = mpsc::channel(MAX_APPEND as usize / READ);
    let read_all = move || {
        let mut buffer = vec![0; READ];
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
    Ok(reads)
}
