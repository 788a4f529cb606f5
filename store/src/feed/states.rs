//! Follows a folder: signs each state that it holds still in, and reads only what has changed.

use super::{FeedEvent, FeedWriter};
use crate::local::in_place::{Stamp, changed};
use crate::{Error, Filter, Refusal, Scan, ScannedFile, unblock};
use baostream_encoding::{ClaimedLen, Hash, Mode};
use baostream_protocol::feed::Content;
use baostream_protocol::{Feed, Member};
use std::collections::HashMap;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

const TICK: Duration = Duration::from_millis(100);
/// A folder that does not hold still for this long is taken with each file as it was read.
const RESTLESS: Duration = Duration::from_secs(1);
/// A folder that cannot be published for this long after the stop gets no final state.
const LAST_TRIES: Duration = Duration::from_secs(10);
/// With more changed files than this, it is quicker to publish the folder as one.
const FEW: usize = 16;

/// A folder at one time, with the stamp of each file.
struct Snapshot {
    scan: Scan,
    stamps: Vec<Stamp>,
}

/// The files of the last state that was published.
type Known = HashMap<PathBuf, (Stamp, Member)>;

impl FeedWriter {
    pub(super) async fn follow_folder(&mut self, folder: &Path) -> Result<Feed, Error> {
        let mut known = Known::new();
        let mut steady_at = Instant::now();
        let mut stopped_at = None;
        let mut has_warned = false;
        loop {
            let started = Instant::now();
            if self.is_stopping() {
                stopped_at.get_or_insert(started);
                // A write through `mmap` may leave a file's times as they were.
                known.clear();
            }
            let snapshot = self.snapshot(folder).await?;
            let scanning = started.elapsed();
            let is_empty = snapshot.scan.size() == 0 && !self.allows_empty;
            let has_read_all = known.is_empty();
            let is_patient = steady_at.elapsed() < RESTLESS;
            let result = match is_empty {
                true => Err(Refusal::Empty(folder.to_owned()).into()),
                false => self.publish_state(folder, &snapshot, &mut known, is_patient).await,
            };
            match result {
                Ok(()) if stopped_at.is_some() => return self.sign_final(folder).await,
                Ok(()) => {
                    steady_at = Instant::now();
                    has_warned = false;
                }
                // Its readers keep the last state that had files, and stop waiting for more.
                Err(_) if is_empty && stopped_at.is_some() && self.last.is_some() => {
                    return self.sign_final(folder).await;
                }
                Err(error) => {
                    let is_lasting = match stopped_at {
                        Some(at) if is_empty || at.elapsed() > LAST_TRIES => true,
                        _ if is_empty || (known.is_empty() && !has_read_all) => false,
                        _ => self.snapshot(folder).await?.is_same_as(&snapshot),
                    };
                    if is_lasting {
                        return Err(error);
                    }
                    if !is_patient && !has_warned {
                        (self.listener)(FeedEvent::Waiting(&error));
                        has_warned = true;
                    }
                }
            }
            self.renew().await?;
            sleep(TICK.max(4 * scanning)).await;
        }
    }

    /// Declares the last state that was signed final.
    async fn sign_final(&mut self, folder: &Path) -> Result<Feed, Error> {
        let last = self.last.as_ref().ok_or_else(|| Error::at(folder)(changed()))?;
        self.sign(Content::Directory { hash: last.hash(), size: last.size(), is_final: true }).await
    }

    /// Looks again if a file goes while it looks.
    async fn snapshot(&self, folder: &Path) -> Result<Arc<Snapshot>, Error> {
        let (folder, filter) = (folder.to_owned(), self.outlet.filter().clone());
        unblock(move || {
            loop {
                match Snapshot::at(&folder, &filter) {
                    Err(Error::Io { source, .. })
                        if source.kind() == ErrorKind::NotFound && folder.is_dir() => {}
                    result => return result.map(Arc::new),
                }
            }
        })
        .await
    }

    async fn publish_state(
        &mut self,
        folder: &Path,
        snapshot: &Snapshot,
        known: &mut Known,
        is_patient: bool,
    ) -> Result<(), Error> {
        let files = snapshot.scan.files.iter().zip(&snapshot.stamps);
        let is_known = |(file, stamp): &(&ScannedFile, &Stamp)| {
            known.get(&file.path).is_some_and(|(old, _)| old == *stamp)
        };
        let (same, other): (Vec<_>, Vec<_>) = files.partition(is_known);
        let mut now: Known =
            same.iter().map(|it| (it.0.path.clone(), known[&it.0.path].clone())).collect();
        let mut unknown = Scan::default();
        unknown.files = other.iter().map(|(file, _)| (*file).clone()).collect();
        let fresh = unblock(move || unknown.hash_files(&|_| {})).await?;
        now.extend(fresh.iter().map(|(it, read)| (read.path.clone(), (read.stamp, it.clone()))));
        let members = now.values().map(|(_, member)| member.clone()).collect();
        let listing = snapshot.scan.directory(members)?.to_bytes();
        let hash = Mode::PLAIN.hasher().update(&listing).finalize();
        if self.last.as_ref().is_none_or(|last| last.hash() != hash) {
            // A playlist that was read late could name a segment that the scan has missed.
            if is_patient && !self.snapshot(folder).await?.is_same_as(snapshot) {
                return Err(Error::at(folder)(changed()));
            }
            if self.last.is_none() {
                snapshot.scan.skipped.iter().for_each(|it| (self.listener)(FeedEvent::Skipped(it)));
            }
            if self.last.is_none() || fresh.len() > FEW || self.outlet.makes_packs() {
                let added = self.add_as(folder, hash).await;
                // What it was known to hold may be out of date, with no change in its stamps.
                added.inspect_err(|_| known.clear())?;
            } else {
                for (member, read) in &fresh {
                    self.add_as(&read.path, member.hash).await?;
                }
                self.add_listing(&listing, hash).await?;
            }
            let size = ClaimedLen::new(listing.len() as u64);
            self.sign(Content::Directory { hash, size, is_final: false }).await?;
        }
        *known = now;
        Ok(())
    }

    /// Publishes `path`, which must still have `hash`.
    async fn add_as(&self, path: &Path, hash: Hash) -> Result<(), Error> {
        let stored = self.retry(|| self.outlet.add(path, true)).await?;
        if stored.hash == hash { Ok(()) } else { Err(Error::at(path)(changed())) }
    }

    async fn add_listing(&self, listing: &[u8], hash: Hash) -> Result<(), Error> {
        let failed = |error| Error::at(&std::env::temp_dir())(error);
        let folder = tempfile::tempdir().map_err(failed)?;
        // It gets the folder's name, as it would have if the folder were published as one.
        let name = Path::new(&self.file_name).file_name().unwrap_or("folder".as_ref());
        let path = folder.path().join(name);
        std::fs::File::create(&path).and_then(|mut it| it.write_all(listing)).map_err(failed)?;
        self.add_as(&path, hash).await
    }
}

impl Snapshot {
    fn at(folder: &Path, filter: &Filter) -> Result<Self, Error> {
        let scan = Scan::filtered(folder, filter)?;
        let stamp = |file: &ScannedFile| {
            Ok(Stamp::from(&file.path.metadata().map_err(Error::at(&file.path))?))
        };
        Ok(Self { stamps: scan.files.iter().map(stamp).collect::<Result<_, Error>>()?, scan })
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| it.scan.files.iter().map(|file| &file.path));
        self.stamps == other.stamps && ours.eq(theirs)
    }
}
