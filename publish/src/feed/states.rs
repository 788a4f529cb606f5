//! Follows a folder: signs each state that it holds still in, and reads only what has changed.

use super::{FeedEvent, FeedWriter, Stop, now};
use crate::Outlet;
use crate::outlet::{Parcel, Purpose};
use crate::site::{Janitor, Outgoing};
use baostream_blob::{Blob, Error, Refusal, Role, Wanted, unblock};
use baostream_files::local::in_place::{InPlace, Stamp, changed};
use baostream_files::{Filter, Scan, ScannedFile};
use baostream_protocol::feed::{Content, Stage};
use baostream_protocol::{Feed, Member};
use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use tokio::time::{Instant, sleep};

const TICK: Duration = Duration::from_millis(100);
/// A folder that does not hold still for this long is taken with each file as it was read.
const RESTLESS: Duration = Duration::from_secs(1);
/// A folder that cannot be published for this long after the stop gets no final state.
const LAST_TRIES: Duration = Duration::from_secs(10);
/// A state stays on a site for as long again as the files that leave with it were in the folder,
/// which for a segment of live video is the length of its playlist, as RFC 8216 asks. That time is
/// cut to `LONGEST_STAY`, and readers' lag is added.
const LONGEST_STAY: Duration = Duration::from_hours(1);
const READERS_LAG: Duration = Duration::from_secs(6);
/// How long the state of an earlier publisher stays, whose files this one has not seen.
const UNKNOWN_STAY: Duration = Duration::from_secs(60);

/// A folder at one time, with the stamp of each file.
struct Snapshot {
    scan: Scan,
    stamps: Vec<Stamp>,
    /// When each file was last written.
    times: Vec<SystemTime>,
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
        self.outlet.packer = self.packer_with_releases(None).await?;
        let mut janitor = Janitor::new(self.outlet.site.clone(), self.name.clone());
        let result = self.publish_states(folder, &mut janitor).await;
        janitor.finish().await;
        result
    }

    async fn publish_states(
        &mut self,
        folder: &Path,
        janitor: &mut Janitor,
    ) -> Result<Feed, Error> {
        let mut known = Known::new();
        let mut published: Option<Arc<Snapshot>> = None;
        let mut steady_at = Instant::now();
        let mut stopped_at = None;
        let mut has_warned = false;
        loop {
            let started = Instant::now();
            let stop = self.stop();
            if stop.is_some() {
                stopped_at.get_or_insert(started);
            }
            if stop == Some(Stop::End) {
                // A write through `mmap` may leave a file's times as they were.
                known.clear();
            }
            let snapshot = self.snapshot(folder).await?;
            let scanning = started.elapsed();
            let has_read_all = known.is_empty();
            let is_patient = steady_at.elapsed() < RESTLESS;
            let result = match &snapshot {
                Some(snapshot) => {
                    let before = published.as_deref();
                    self.publish_state(folder, snapshot, before, &mut known, is_patient).await
                }
                None => Err(Refusal::Empty(folder.to_owned()).into()),
            };
            let is_empty = snapshot.is_none();
            match (result, stop) {
                (Ok(()), Some(Stop::End)) => return self.sign_final(folder).await,
                (Ok(()), Some(Stop::Pause)) => return self.paused(folder),
                (Ok(()), None) => {
                    published = snapshot;
                    steady_at = Instant::now();
                    has_warned = false;
                }
                // Its readers keep the last state that had files, and stop waiting for more.
                (Err(_), Some(Stop::End)) if is_empty && self.last.is_some() => {
                    return self.sign_final(folder).await;
                }
                (Err(_), Some(Stop::Pause)) if is_empty => return self.paused(folder),
                (Err(error), _) => {
                    let is_lasting = match (&snapshot, stopped_at) {
                        (None, stopped_at) => stopped_at.is_some(),
                        (_, Some(at)) if at.elapsed() > LAST_TRIES => true,
                        _ if is_of_feed(&error) => true,
                        _ if error.is_transient() || (known.is_empty() && !has_read_all) => false,
                        (Some(snapshot), _) => self.holds_still(folder, snapshot).await?,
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
            self.keep_fresh().await?;
            if let Some(error) = janitor.sweep_if_due() {
                (self.listener)(FeedEvent::NotPruned(&error));
            }
            sleep(TICK.max(4 * scanning)).await;
        }
    }

    /// Declares the last state that was signed final.
    async fn sign_final(&mut self, folder: &Path) -> Result<Feed, Error> {
        let last = self.last.as_ref().ok_or_else(|| Error::at(folder)(changed()))?;
        self.sign(Content::Directory { hash: last.hash(), size: last.size(), stage: Stage::Final })
            .await
    }

    /// The folder as it is, unless it is gone, or is empty and that is not to be signed. It looks
    /// again if a file goes while it looks.
    async fn snapshot(&self, folder: &Path) -> Result<Option<Arc<Snapshot>>, Error> {
        let folder = folder.to_owned();
        let filter = self.outlet.filter.clone();
        let allows_empty = self.allows_empty;
        unblock(move || {
            loop {
                match Snapshot::at(&folder, &filter) {
                    Ok(snapshot) if snapshot.scan.size() == 0 && !allows_empty => return Ok(None),
                    Ok(snapshot) => return Ok(Some(Arc::new(snapshot))),
                    // An encoder's script may remove its folder, and make it again.
                    Err(_) if !folder.exists() => return Ok(None),
                    Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
            }
        })
        .await
    }

    async fn holds_still(&self, folder: &Path, snapshot: &Snapshot) -> Result<bool, Error> {
        Ok(self.snapshot(folder).await?.is_some_and(|now| now.is_same_as(snapshot)))
    }

    /// `before` is the folder as it was at the last state.
    async fn publish_state(
        &mut self,
        folder: &Path,
        snapshot: &Arc<Snapshot>,
        before: Option<&Snapshot>,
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
            if is_patient && !self.holds_still(folder, snapshot).await? {
                return Err(Error::at(folder)(changed()));
            }
            if self.last.is_none() {
                for skipped in &snapshot.scan.skipped {
                    (self.listener)(FeedEvent::Skipped(skipped));
                }
            }
            let stay = before.map_or(UNKNOWN_STAY, |before| before.stay_after(snapshot));
            let sent = self.send_state(folder, &listing, &files, stay).await;
            // What it was known to hold may be out of date, with no change in its stamps.
            sent.inspect_err(|_| known.clear())?;
        }
        *known = files.into_iter().map(|it| (it.file.path, (it.file.stamp, it.member))).collect();
        Ok(())
    }

    /// Sends a state and signs it. The one before it is to `stay` for so long.
    async fn send_state(
        &mut self,
        folder: &Path,
        listing: &Blob,
        files: &[StateFile],
        stay: Duration,
    ) -> Result<(), Error> {
        let outlet = self.outlet.clone();
        let hash = listing.hash();
        let until = (now() + stay + READERS_LAG).as_secs();
        let outgoing = Outgoing::of(self.present.as_ref(), until);
        let purpose = Purpose::Feed { name: self.name.clone(), outgoing: Some(outgoing) };
        let mut hashes = HashSet::from([hash]);
        hashes.extend(files.iter().filter(|file| file.is_fresh).map(|file| file.member.hash));
        let work = async {
            let send = || async {
                outlet.deliver(self.parcel(&outlet, folder, listing, files).await?, &purpose).await
            };
            self.retry(send).await?;
            let size = listing.verified_len().into();
            self.sign(Content::Directory { hash, size, stage: Stage::Live }).await
        };
        outlet.unpruned(hashes, work).await.map(drop)
    }

    /// The listing, and the files that the last state did not have.
    async fn parcel(
        &self,
        outlet: &Outlet,
        folder: &Path,
        listing: &Blob,
        files: &[StateFile],
    ) -> Result<Parcel, Error> {
        let mut source = outlet.files();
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
        let pack = outlet.make_pack(folder, listing.hash()).await?;
        let directory = Some(listing.directory().await?.into());
        Ok(Parcel { source, top, directory, members, pack, passes: None })
    }
}

/// Whether it is the feed that was refused, which no change in the folder will mend.
fn is_of_feed(error: &Error) -> bool {
    match error {
        Error::Guarded(refusal) => matches!(**refusal, Refusal::FeedChanged(_)),
        error => matches!(error, Error::FeedRefused(_) | Error::Identity(_)),
    }
}

impl Snapshot {
    fn at(folder: &Path, filter: &Filter) -> Result<Self, Error> {
        let scan = Scan::filtered(folder, filter)?;
        let mut stamps = Vec::new();
        let mut times = Vec::new();
        for ScannedFile { path, .. } in &scan.files {
            let metadata = path.metadata().map_err(Error::at(path))?;
            stamps.push(Stamp::from(&metadata));
            times.push(metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH));
        }
        Ok(Self { scan, stamps, times })
    }

    /// How long its state is to stay, now that `next` replaces it.
    fn stay_after(&self, next: &Self) -> Duration {
        let staying: HashSet<_> = next.stamps.iter().map(|stamp| stamp.digest).collect();
        let files = self.stamps.iter().zip(&self.times);
        let leaving = files.filter(|(stamp, _)| !staying.contains(&stamp.digest));
        let oldest = leaving.map(|(_, time)| time.elapsed().unwrap_or_default()).max();
        oldest.unwrap_or_default().min(LONGEST_STAY)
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
