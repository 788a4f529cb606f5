//! Follows a folder: signs each state that it holds still in, and reads only what has changed.

use super::{FeedEvent, FeedWriter};
use baostream_blob::{Blob, Error, Refusal, Role, Wanted, unblock};
use baostream_files::local::in_place::{InPlace, Stamp, changed};
use baostream_files::{Filter, Scan, ScannedFile};
use baostream_protocol::feed::Content;
use baostream_protocol::{Feed, Member};
use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{sync::Arc, time::Duration};
use tokio::time::{Instant, sleep};

const TICK: Duration = Duration::from_millis(100);
/// A folder that does not hold still for this long is taken with each file as it was read.
const RESTLESS: Duration = Duration::from_secs(1);
/// A folder that cannot be published for this long after the stop gets no final state.
const LAST_TRIES: Duration = Duration::from_secs(10);

/// A folder at one time, with the stamp of each file.
struct Snapshot {
    scan: Scan,
    stamps: Vec<Stamp>,
}

/// The files of the last state that was published.
type Known = HashMap<PathBuf, (Stamp, Member)>;

/// A file of a state, with what the last state knew of it or with what has just been read.
struct StateFile {
    member: Member,
    file: InPlace,
    is_fresh: bool,
}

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
        let folder = folder.to_owned();
        let filter = self.outlet.filter.clone();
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
        snapshot: &Arc<Snapshot>,
        known: &mut Known,
        is_patient: bool,
    ) -> Result<(), Error> {
        let shared = snapshot.clone();
        let last = std::mem::take(known);
        let read;
        (read, *known) = unblock(move || (shared.read(&last), last)).await;
        let (listing, files) = read?;
        if self.last.as_ref().is_none_or(|last| last.hash() != listing.hash()) {
            // A playlist that was read late could name a segment that the scan has missed.
            if is_patient && !self.snapshot(folder).await?.is_same_as(snapshot) {
                return Err(Error::at(folder)(changed()));
            }
            if self.last.is_none() {
                for skipped in &snapshot.scan.skipped {
                    (self.listener)(FeedEvent::Skipped(skipped));
                }
            }
            let sent = self.retry(|| self.send_state(folder, &listing, &files)).await;
            // What it was known to hold may be out of date, with no change in its stamps.
            sent.inspect_err(|_| known.clear())?;
            let size = listing.verified_len().into();
            self.sign(Content::Directory { hash: listing.hash(), size, is_final: false }).await?;
        }
        *known = files.into_iter().map(|it| (it.file.path, (it.file.stamp, it.member))).collect();
        Ok(())
    }

    /// Sends the listing, and the files that the last state did not have.
    async fn send_state(
        &self,
        folder: &Path,
        listing: &Blob,
        files: &[StateFile],
    ) -> Result<(), Error> {
        let mut source = self.outlet.files();
        let mut members = Vec::new();
        for StateFile { member, file, .. } in files.iter().filter(|file| file.is_fresh) {
            let name = format!("{}/{}", self.file_name, member.path);
            source.add_hashed(member.hash, file.clone(), name.clone());
            let wanted = Wanted::new(member.hash, Some(member.size.unverified()), Role::Member);
            members.push(Wanted { name: Some(name), ..wanted });
        }
        source.add_listing(listing.clone(), &self.file_name);
        let mut top =
            Wanted::new(listing.hash(), Some(listing.verified_len().get()), Role::FeedState);
        top.name = Some(self.file_name.clone());
        let pack = self.outlet.make_pack(folder, listing.hash()).await?;
        self.outlet.copy(source, top, members, pack).await.map(drop)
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

    /// Its listing and its files, of which it hashes those that are not `known` as they are.
    fn read(&self, known: &Known) -> Result<(Blob, Vec<StateFile>), Error> {
        let paths = self.scan.files.iter().map(|file| &file.path);
        let stamps: HashMap<_, _> = paths.zip(&self.stamps).collect();
        let (directory, files) = self.scan.read(|file| {
            let file = match known.get(&file.path) {
                Some((stamp, member)) if stamp == stamps[&file.path] => {
                    let file = InPlace { path: file.path.clone(), stamp: *stamp, matches: true };
                    StateFile { member: member.clone(), file, is_fresh: false }
                }
                _ => {
                    let (member, file) = file.hash(&|_| {})?;
                    StateFile { member, file, is_fresh: true }
                }
            };
            Ok((file.member.clone(), file))
        })?;
        Ok((Blob::from_bytes(directory.to_bytes()), files))
    }

    fn is_same_as(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| it.scan.files.iter().map(|file| &file.path));
        self.stamps == other.stamps && ours.eq(theirs)
    }
}
