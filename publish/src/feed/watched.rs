//! Follows a file that must only get longer.

use super::growing::{Run, TICK};
use super::{FeedEvent, FeedWriter, Stop};
use crate::outlet::Purpose;
use baostream_blob::{Error, unblock};
use baostream_encoding::{Hash, Params, ReadAt};
use baostream_files::folder::refuse;
use baostream_files::{FileStart, Scan};
use baostream_protocol::Feed;
use baostream_protocol::feed::{Content, MAX_APPEND};
use bytes::Bytes;
use std::io;
use std::path::{Path, PathBuf};
use std::{fs::File, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep_until};

/// So much of a file's end is read again, to tell an append from a rewrite.
const OVERLAP: usize = 4096;
/// A log's writer goes on with the old file for a moment after that is renamed. It has stopped once
/// the file has not grown for this long.
const QUIET: Duration = Duration::from_secs(3);
const USE_TAIL: &str = "for a log that is rotated, publish a pipe from `tail -F`";

struct Watched {
    path: PathBuf,
    handle: same_file::Handle,
}

/// What has become of a watched file since it was last read.
enum Growth {
    /// These bytes are at the end of what was read, with any new ones after them.
    Appended(Bytes),
    Shrunk,
}

impl FeedWriter {
    pub(super) async fn follow_file(&mut self, path: &Path) -> Result<Feed, Error> {
        Scan::check_file(path, &self.outlet.filter)?;
        let handle = File::open(path).and_then(same_file::Handle::from_file);
        let file =
            Arc::new(Watched { path: path.into(), handle: handle.map_err(Error::at(path))? });
        let mut run = self.start_run().await?;
        let mut overlap = Bytes::new();
        let mut busy_at = Instant::now();
        loop {
            let next = Instant::now() + TICK;
            let stop = self.stop();
            let is_in_place = file.is_in_place();
            let size_before = run.data_size;
            if !self.catch_up(&file, &mut run, &mut overlap).await? {
                return self.end_early(&run, path, "has shrunk").await;
            }
            if is_in_place || run.data_size > size_before {
                busy_at = Instant::now();
            }
            if !is_in_place && (stop.is_some() || busy_at.elapsed() > QUIET) {
                return self.end_early(&run, path, "was renamed, replaced or removed").await;
            }
            if self.has_enough(&run, stop == Some(Stop::End), path)? {
                let signed = self.checkpoint(&run).await?;
                if stop == Some(Stop::End) {
                    return self.finish_file(file, &signed).await;
                }
            }
            if stop.is_some() {
                return self.paused(path);
            }
            sleep_until(next).await;
        }
    }

    /// Adds to `run` what the file has gained, and says whether it still has the rest. `overlap` is
    /// the end of what the run has.
    async fn catch_up(
        &self,
        file: &Arc<Watched>,
        run: &mut Run,
        overlap: &mut Bytes,
    ) -> Result<bool, Error> {
        let end = file.handle.as_file().size().map_err(Error::at(&file.path))?;
        loop {
            let file = file.clone();
            let start = run.data_size;
            let old = overlap.clone();
            let growth = unblock(move || file.read(&old, start, end.min(start + MAX_APPEND)));
            let Growth::Appended(read) = growth.await? else { return Ok(false) };
            self.extend(run, read.slice(overlap.len()..)).await?;
            *overlap = Bytes::copy_from_slice(&read[read.len().saturating_sub(OVERLAP)..]);
            if run.data_size == end {
                return Ok(true);
            }
        }
    }

    /// Ends the feed with all that was read, so that its followers stop waiting, and fails since
    /// whatever is now written to `path` is not published.
    async fn end_early(&mut self, run: &Run, path: &Path, what: &str) -> Result<Feed, Error> {
        self.has_enough(run, true, path)?;
        let signed = self.checkpoint(run).await?;
        self.end_run(&signed).await?;
        let why = format!(
            "the file {what}, so the feed has ended with the bytes read so far; {USE_TAIL}"
        );
        Err(refuse(path, &why))
    }

    /// A writer may have gone back over bytes that were signed, as ffmpeg does to the header of an
    /// MP4. The final feed must name what is on the disk.
    async fn finish_file(&mut self, file: Arc<Watched>, signed: &Feed) -> Result<Feed, Error> {
        let path = file.path.clone();
        let len = signed.size().unverified();
        let hash = unblock(move || file.hash_of_first(len)).await.map_err(Error::at(&path))?;
        if hash == signed.hash() {
            return self.end_run(signed).await;
        }
        (self.listener)(FeedEvent::Rewritten);
        let mut outlet = self.outlet.clone();
        outlet.packer = self.packer_with_releases(None).await?;
        let (parcel, added) = outlet.wrap(&path, outlet.hash(&path).await?).await?;
        let purpose = Purpose::Feed { name: self.name.clone(), outgoing: None };
        let hashes = parcel.hashes();
        let work = async {
            outlet.deliver(parcel, &purpose).await?;
            self.sign(Content::File(added.hash, added.len.into())).await
        };
        outlet.unpruned(hashes, work).await
    }
}

impl Watched {
    fn is_in_place(&self) -> bool {
        // To open a FIFO in its place would wait.
        self.path.is_file()
            && same_file::Handle::from_path(&self.path).is_ok_and(|now| now == self.handle)
    }

    fn hash_of_first(&self, len: u64) -> io::Result<Hash> {
        Ok(Params::default().hash_file(FileStart { file: self.handle.as_file(), len })?.hash())
    }

    /// Reads `start..end`, with `overlap` before it, which must still be there.
    fn read(&self, overlap: &[u8], start: u64, end: u64) -> Result<Growth, Error> {
        let Some(added) = end.checked_sub(start) else { return Ok(Growth::Shrunk) };
        let mut bytes = vec![0; overlap.len() + added as usize];
        match self.handle.as_file().read_exact_at(start - overlap.len() as u64, &mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(Growth::Shrunk),
            Err(error) => Err(Error::at(&self.path)(error)),
            Ok(()) if !bytes.starts_with(overlap) => {
                let why = "it was rewritten, and a growing file may only be appended to";
                Err(refuse(&self.path, &format!("{why}; {USE_TAIL}")))
            }
            Ok(()) => Ok(Growth::Appended(bytes.into())),
        }
    }
}
