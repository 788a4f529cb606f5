//! The one way that a blob reaches a sink: from the cheapest source that has each part.
//!
//! Those are local files, the cache, a pack's frames and the mirrors, and last the mirrors'
//! files without a proof, of which nothing is released until all has been verified.

use crate::download::compare::Local;
use crate::download::devices::is_device;
use crate::download::sink::Sink;
use crate::download::trail::{Overlay, Trail};
use crate::pack::{Pack, Parts};
use crate::session::readers::Shared;
use crate::{ByteRange, Download, Downloaded, Error, Event};
use baostream_blob::unblock;
use baostream_encoding::{Hash, Ranges, VerifiedLen};
use baostream_protocol::Check;
use baostream_protocol::fetch::Pace;
use futures_util::StreamExt;
use std::{fs::File, ops::Range, pin::pin, sync::Arc};

/// So much can come along with the length. A range of no more than this is not worth a pack.
const SMALL: u64 = 256 << 10;

pub(crate) struct Pipeline<'a> {
    pub download: &'a Download,
    pub sink: Sink,
    pub len: Option<VerifiedLen>,
    /// What the sink has, and how much of that was on this machine.
    pub done: Ranges,
    pub reused: u64,
    /// It hashes the sink's file for a checksum that is required besides the hash.
    trail: Option<Trail>,
}

/// A local file, and whether it is the sink's own, which needs no copying.
pub(super) type Source = (Arc<Local>, bool);

impl<'a> Pipeline<'a> {
    pub fn new(download: &'a Download, sink: Sink) -> Self {
        Self { download, sink, len: None, done: Ranges::new(), reused: 0, trail: None }
    }

    /// `existing` is the file that the sink is to replace.
    pub async fn run(mut self, existing: Option<Arc<Local>>) -> Result<Downloaded, Error> {
        let result = match self.provable_hash().await {
            Some(hash) => match self.proved_and_checked(hash, existing).await {
                Err(error) if error.report().is_some_and(|it| !it.unproven.is_empty()) => {
                    self.unproven(Some(error)).await
                }
                result => result,
            },
            None => self.unproven(None).await,
        };
        let sink = self.sink.clone();
        let size = result.as_ref().ok().map(|done| done.size);
        let finished = unblock(move || sink.finish(size)).await;
        result.and_then(|done| finished.map(|()| done))
    }

    /// Only the first step: gives the sink what local files have of the blob `hash`, and says
    /// what it then has.
    pub async fn reuse_local(
        mut self,
        hash: Hash,
        existing: Option<Arc<Local>>,
    ) -> Result<Ranges, Error> {
        let sources = self.sources(existing).await?;
        if !sources.is_empty() {
            let remote = Shared::start(self.download.remote.mirrors.clone(), hash);
            let (copies, _) = self.compare(hash, remote.len().await?, sources, &remote).await?;
            self.reuse(&copy(copies, self.sink.clone()).await?);
        }
        Ok(self.done)
    }

    /// The hash to ask for proofs against, if proofs can do.
    async fn provable_hash(&self) -> Option<Hash> {
        let Download { expected, range, remote, .. } = self.download;
        match (expected.hash, &expected.checksum) {
            // A checksum needs all of the file.
            (Some(_), Some(_)) if range.is_some() => None,
            (None, Some(checksum)) => {
                if range.is_none()
                    && let hash @ Some(_) = remote.mirrors.cached_hash(checksum).await
                {
                    return hash;
                }
                // Until a proof has matched, it may be a SHA-256, so no mirror is to blame.
                let hash = checksum.likely_hash()?;
                Shared::start(remote.mirrors.aside(), hash).len().await.ok()?;
                Some(hash)
            }
            (hash, _) => hash,
        }
    }

    async fn proved_and_checked(
        &mut self,
        hash: Hash,
        existing: Option<Arc<Local>>,
    ) -> Result<Downloaded, Error> {
        let check = match &self.download.expected.checksum {
            Some(checksum) if checksum.possible_hash() != Some(hash) => Check::new(Some(checksum)),
            _ => return self.proved(hash, existing).await,
        };
        match self.sink.as_file()?.or(self.sink.as_device()?) {
            Some(file) => self.trail = Some(Trail::start(Overlay::of(file.into()), check)),
            None => _ = self.sink.replace_check(Some(check)),
        }
        let result = self.proved(hash, existing).await;
        let trail = self.trail.take();
        let mut check = self.sink.replace_check(None);
        let done = result?;
        if let Some(trail) = trail {
            check = Some(trail.finish(done.size).await.map_err(|error| self.sink.error(error))?);
        }
        match check.map(Check::finish) {
            Some((_, true)) => Ok(done),
            _ => Err(Error::OtherChecksum(hash)),
        }
    }

    async fn proved(
        &mut self,
        hash: Hash,
        existing: Option<Arc<Local>>,
    ) -> Result<Downloaded, Error> {
        let download = self.download;
        let pace = self.sink.pace;
        let mirrors = &download.remote.mirrors;
        let remote = Shared::start(mirrors.clone(), hash);
        // The first bytes can come along with the length, if it is known which they are.
        let known = download.range.map_or(Some(0..u64::MAX), ByteRange::absolute);
        let has_other_files = existing.is_some()
            || download.base.is_some()
            || self.sink.foreign_partial.is_some()
            || self.sink.as_device()?.is_some();
        let mut early = match &known {
            Some(range) if !has_other_files && self.sink.is_empty() => {
                let end = range.end.min(range.start.saturating_add(SMALL));
                Some(remote.read((range.start..end).into(), Pace::InOrder))
            }
            _ => None,
        };
        let is_small = known.is_some_and(|range| range.end - range.start <= SMALL);
        let find_pack = async {
            if is_small || download.member.is_some() || mirrors.is_cached(hash).await {
                return Ok(None);
            }
            let pack = Pack::find(mirrors, hash, remote.len()).await;
            early.take_if(|_| pack.is_some());
            Ok(pack)
        };
        let (len, pack, files) = tokio::try_join!(remote.len(), find_pack, self.sources(existing))?;
        self.len = Some(len);
        let range = self.resolve(len)?;
        download.tell_total(range.end - range.start);

        let mut sources = self.devices(len.get(), pack.as_deref()).await?;
        sources.extend(files);
        // Frames cannot build on bytes that they overwrite.
        let others = sources.iter().filter(|(_, is_in_place)| !is_in_place);
        let prefixes = Arc::new(Vec::from_iter(others.map(|(local, _)| local.clone())));
        // Frames that were made against a file know better than offsets do what it has.
        let is_base = |local: &Arc<Local>| {
            pack.as_ref().is_some_and(|it| !it.spans_built_on(&vec![local.clone()]).is_empty())
        };
        let is_compared = |(local, is_in_place): &Source| *is_in_place || !is_base(local);
        let sources = sources.into_iter().filter(|it| pace == Pace::AnyOrder && is_compared(it));
        let (copies, missing) = self.compare(hash, len, sources.collect(), &remote).await?;
        let missing: Ranges = missing.within(range.clone()).collect();
        let parts = remote.read_with(pack, prefixes, missing.clone(), pace).await;
        drop(early);
        let (copied, fetched) =
            tokio::join!(copy(copies, self.sink.clone()), self.drain(&remote, parts));
        self.reuse(&copied?);
        fetched?;
        // A local file may have changed since it was compared, and a frame may be bad.
        let lost = self.done.gaps(range.clone());
        if !lost.is_empty() {
            self.drain(&remote, remote.read(lost, pace).into_parts()).await?;
        }
        remote.saved().await;
        let mut fetched = missing.clone();
        fetched.subtract(&remote.cached());
        self.reused += missing.bytes() - fetched.bytes();
        Ok(Downloaded { hash, size: range.end - range.start, reused: self.reused })
    }

    /// `failure` is why the proofs did not do.
    async fn unproven(&mut self, failure: Option<Error>) -> Result<Downloaded, Error> {
        self.tell(Event::Discarded(self.done.bytes()));
        let whole = self.fetch_whole(failure).await?;
        let range = self.resolve(VerifiedLen::from_record(whole.size))?;
        let size = range.end - range.start;
        if self.sink.as_file()?.is_none() {
            let rest = self.done.gaps(range);
            let sink = self.sink.clone();
            let file = Overlay::of(whole.file);
            let temporary = std::env::temp_dir();
            unblock(move || {
                for part in file.parts(&rest) {
                    let (offset, bytes) = part.map_err(Error::at(&temporary))?;
                    sink.write(offset, &bytes)?;
                }
                Ok::<_, Error>(())
            })
            .await?;
        }
        // What this run has proved before is in the file too, but was not at hand.
        let reused = whole.reused.saturating_sub(self.done.bytes() - self.reused);
        Ok(Downloaded { hash: whole.hash, size, reused })
    }

    /// The bytes to output, of a blob of `len` bytes.
    fn resolve(&self, len: VerifiedLen) -> Result<Range<u64>, Error> {
        let range = match self.download.range {
            None | Some(ByteRange::From(0)) => 0..len.get(),
            Some(range) => range.resolve(len.get()).ok_or(Error::Range { len: len.get() })?,
        };
        self.download.check_size(range.end - range.start)?;
        self.sink.check_room(range.end - range.start)?;
        Ok(range)
    }

    /// The local files that may have some of the blob, hashed.
    async fn sources(&self, existing: Option<Arc<Local>>) -> Result<Vec<Source>, Error> {
        let mut sources = Vec::new();
        if let (Some(partial), Some(path), false) =
            (self.sink.as_file()?, &self.sink.path, self.sink.is_empty())
        {
            sources.push((self.download.hash_local(partial, path).await?, true));
        }
        if let Some(path) = &self.sink.foreign_partial
            && let Ok(file) = File::open(path)
            && let Ok(local) = self.download.hash_local(file, path).await
        {
            sources.push((local, false));
        }
        sources.extend(existing.map(|existing| (existing, false)));
        if let Some(base) = self.download.base.as_deref().filter(|base| !is_device(base)) {
            let file = File::open(base).map_err(Error::at(base))?;
            sources.push((self.download.hash_local(file, base).await?, false));
        }
        Ok(sources)
    }

    /// What to copy from each of `sources`, and what none of them has.
    async fn compare(
        &mut self,
        hash: Hash,
        len: VerifiedLen,
        sources: Vec<Source>,
        remote: &Arc<Shared>,
    ) -> Result<(Vec<(Arc<Local>, Ranges)>, Ranges), Error> {
        let mut copies = Vec::new();
        let mut missing = Ranges::from(0..len.get());
        let mirrors = &self.download.remote.mirrors;
        let bandwidth_delay = || mirrors.bandwidth_delay();
        let mut tree = None;
        for (local, is_in_place) in sources {
            let same = if local.root.hash() == hash {
                missing.clone()
            } else if missing.bytes() <= 2 * bandwidth_delay() {
                // Comparing takes two round trips, which would cost more than it could save.
                continue;
            } else {
                if tree.is_none() {
                    let mut last = remote.read((len.get() - 1..len.get()).into(), Pace::AnyOrder);
                    tree = Some(tokio::try_join!(last.next(), remote.outboard_part(None, 0..0))?);
                }
                let Some((Some((last, _)), Some(part))) = &tree else { continue };
                local.matching(hash, (last, part.layout), remote, bandwidth_delay).await?
            };
            let useful: Ranges = same.iter().flat_map(|range| missing.within(range)).collect();
            missing.subtract(&useful);
            if is_in_place { self.reuse(&useful) } else { copies.push((local, useful)) }
        }
        Ok((copies, missing))
    }

    fn reuse(&mut self, ranges: &Ranges) {
        self.done.extend(ranges.iter());
        self.reused += ranges.bytes();
        self.tell(Event::Reused(ranges.bytes()));
    }

    /// Writes all of `parts`, as many at a time as are at hand. The next ones are asked for during a
    /// write, so that the writing thread does not wait for the receiving one to answer.
    async fn drain(&mut self, remote: &Arc<Shared>, parts: Parts) -> Result<(), Error> {
        let mut batches = pin!(parts.ready_chunks(16).peekable());
        while let Some(batch) = batches.next().await {
            let sink = self.sink.clone();
            let remote = remote.clone();
            let mut written = Ranges::new();
            let write = move || {
                let result = batch.into_iter().try_for_each(|part| {
                    let (piece, range) = part?;
                    sink.write(range.start, &remote.bytes_of(&piece, range.clone())?)?;
                    written.insert(range);
                    Ok::<_, Error>(())
                });
                (written, result)
            };
            let mut writing = pin!(unblock(write));
            let (written, result) = tokio::select! {
                biased;
                outcome = &mut writing => outcome,
                _ = batches.as_mut().peek() => writing.await,
            };
            self.done.extend(written.iter());
            self.tell(Event::Transferred(written.bytes()));
            if let (Some(trail), Some(Range { start: 0, end })) =
                (&self.trail, self.done.iter().next())
            {
                trail.advance(end);
            }
            result?;
        }
        Ok(())
    }

    pub fn tell(&self, event: Event<'_>) {
        self.download.remote.mirrors.tell(event);
    }
}

/// Copies ranges of local files to `sink`, and gives those that it could.
async fn copy(copies: Vec<(Arc<Local>, Ranges)>, sink: Sink) -> Result<Ranges, Error> {
    let mut copied = Ranges::new();
    for (local, ranges) in copies {
        let sink = sink.clone();
        copied.extend(unblock(move || local.copy(&ranges, &sink)).await?.iter());
    }
    Ok(copied)
}
