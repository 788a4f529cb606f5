//! Reads every byte that a host has, and finds all the damage in one pass.
//!
//! A verified read would stop at the first wrong group. So this hashes each file as it is, and
//! compares the outboard that comes of that with the right one.

use crate::directory::list::as_directory;
use crate::many::Gate;
use crate::mirrors::Mirrors;
use crate::reading::{Outboard, Read, Reading, Spool, Windows, files_at_once};
use crate::session::readers::Shared;
use crate::{Checksum, Difference, Error, Event, Fault, Hash, ListedFile, Remote};
use baostream_blob::unblock;
use baostream_encoding::{ClaimedLen, GroupSize, Layout, Params, Ranges, VerifiedLen};
use baostream_protocol::Member;
use baostream_protocol::fetch::Failure;
use futures_util::stream::{self, StreamExt};
use std::io::Write;

/// How much of an outboard is fetched at a time.
const STEP: u64 = 1 << 20;

/// What reading everything has found.
#[derive(Debug, Default)]
#[non_exhaustive]
#[must_use = "files may have failed"]
pub struct FullAudit {
    /// How many files were right.
    pub files: u64,
    /// Their bytes together.
    pub size: u64,
    /// Each file that was not, as an [`Error::Member`] if it is one of several. One that could be
    /// read to its end is an [`Error::Differs`].
    pub failures: Vec<Error>,
}

/// The outboard that a pin or a host has for a blob.
struct Reference {
    layout: Layout,
    outboard: Outboard,
    mirror: usize,
}

impl Remote {
    /// Reads all of the blob `hash` from the first mirror.
    pub async fn audit_all(&self, hash: Hash) -> FullAudit {
        let size = self.pin().and_then(|pin| Some(pin.outboard(hash)?.layout.claimed_len()));
        let mirrors = self.mirrors.for_blob(hash, None);
        FullAudit::of([check_blob(mirrors, hash, size, &Windows::new(1), true).await])
    }

    /// The same for each file of what [`Remote::directory`] gives, whose own hash comes with it.
    pub async fn audit_all_of_folder(&self, hash: Hash) -> Result<(Hash, FullAudit), Error> {
        let (hash, directory) = self.directory(hash).await?;
        let members = directory.members();
        let sizes = members.iter().map(|member| member.size.unverified());
        self.mirrors.tell(Event::Total(sizes.fold(0, u64::saturating_add)));
        let bases = self.bases().mirrors;
        let windows = Windows::new(members.len());
        let gate = Gate::default();
        let check = async |index: usize| {
            let member @ Member { hash, size, path, .. } = &members[index];
            let mirrors = bases.for_blob(*hash, self.pinned_path(member).as_deref());
            let check = || check_blob(mirrors.clone(), *hash, Some(*size), &windows, false);
            gate.pass(check).await.map_err(|error| error.of_member(path))
        };
        let results = stream::iter(0..members.len()).map(check).buffer_unordered(files_at_once());
        Ok((hash, FullAudit::of(results.collect::<Vec<_>>().await)))
    }

    /// The same for the files of a list, at each of their URLs. Those are found as for
    /// [`Remote::download_list`].
    pub async fn audit_list(&self, files: Vec<ListedFile>) -> Result<FullAudit, Error> {
        let (_, origins) = as_directory(self, files.clone())?;
        let windows = Windows::new(files.len());
        let gate = Gate::default();
        let check = async |index: usize| {
            let file = &files[index];
            let mut results = Vec::new();
            for remote in Self::new(origins.mirrors_of(file)).each_mirror() {
                let mirrors = || remote.mirrors.clone();
                let result = match (file.hash(), file.checksum()) {
                    (Some(hash), None) => {
                        gate.pass(|| check_blob(mirrors(), hash, None, &windows, false)).await
                    }
                    (_, checksum) => gate.pass(|| check_sum(mirrors(), checksum, &windows)).await,
                };
                results.push(result.map_err(|error| error.of_member(file.path())));
            }
            stream::iter(results)
        };
        let results = stream::iter(0..files.len()).map(check).buffer_unordered(files_at_once());
        Ok(FullAudit::of(results.flatten().collect::<Vec<_>>().await))
    }
}

impl FullAudit {
    /// Each result is a file's size.
    fn of(results: impl IntoIterator<Item = Result<u64, Error>>) -> Self {
        let mut audit = Self::default();
        for result in results {
            match result {
                Ok(size) => {
                    audit.files += 1;
                    audit.size += size;
                }
                Err(error) => audit.failures.push(error),
            }
        }
        audit.failures.sort_by_cached_key(Error::to_string);
        audit
    }
}

async fn check_sum(
    mirrors: Mirrors,
    checksum: Option<&Checksum>,
    windows: &Windows,
) -> Result<u64, Error> {
    let urls = vec![mirrors.urls[0].url().clone()];
    let layout = |size| Layout::new(ClaimedLen::new(size), GroupSize::MAX);
    let mut reading = Reading::new(mirrors, urls, &layout, windows);
    reading.checksum = checksum.cloned();
    Ok(reading.run().await?.size)
}

async fn check_blob(
    mut mirrors: Mirrors,
    hash: Hash,
    size: Option<ClaimedLen>,
    windows: &Windows,
    is_alone: bool,
) -> Result<u64, Error> {
    mirrors.cache = None;
    let size = size.map(ClaimedLen::unverified);
    let reference = fetch_reference(&mirrors, hash, size).await;
    let known = reference.as_ref().ok().and_then(Option::as_ref).map(|it| it.layout);
    let group = known.map_or(GroupSize::MAX, |layout| layout.group());
    let layout = |size| Layout::new(ClaimedLen::new(size), group);
    let urls = vec![mirrors.urls[0].data_url(hash)];
    let mut reading = Reading::new(mirrors.clone(), urls, &layout, windows);
    reading.size = size;
    reading.is_alone = is_alone;
    let read = reading.run().await?;
    let expected_size = size.or(known.map(|layout| layout.claimed_len().unverified()));
    unblock(move || match (read.hash == hash, reference) {
        (true, Ok(Some(reference))) if !reference.leads_to(hash) => {
            let mut faults = vec![Fault::OnlyProofs; mirrors.urls.len()];
            faults[reference.mirror] = Fault::WrongProof(0);
            Err(mirrors.error(Failure::new(0, faults)))
        }
        (true, Err(error @ Error::Verification(_))) => Err(error),
        (true, _) => Ok(read.size),
        (false, reference) => {
            let reference = reference.ok().flatten().filter(|it| it.leads_to(hash));
            let ranges = damage(&read, reference, expected_size);
            let mirror = mirrors.urls[0].clone();
            Err(Error::Differs(
                Difference { mirror, ranges, size: read.size, expected_size }.into(),
            ))
        }
    })
    .await
}

/// `None` if there is no outboard, or none with parents. A claimed `size` will do for the length,
/// since only the hash decides whether the file is right.
async fn fetch_reference(
    mirrors: &Mirrors,
    hash: Hash,
    size: Option<u64>,
) -> Result<Option<Reference>, Error> {
    if size.is_some_and(|size| size <= GroupSize::DEFAULT.bytes()) {
        return Ok(None);
    }
    let shared = Shared::with_len(mirrors.aside(), hash, size.map(VerifiedLen::from_record));
    let Some(first) = shared.outboard_part(None, 0..STEP).await? else { return Ok(None) };
    let layout = first.layout;
    let mut spool = Spool::new();
    let mut part = Some(first.bytes);
    for start in (STEP..).step_by(STEP as usize) {
        let Some(bytes) = part.take() else { return Ok(None) };
        spool.0.write_all(&bytes).map_err(Error::at(&std::env::temp_dir()))?;
        if start >= layout.size() {
            break;
        }
        let next = shared.outboard_part(Some(layout.group()), start..start + STEP).await?;
        part = next.map(|next| next.bytes);
    }
    Ok(Some(Reference { layout, outboard: spool.finish(), mirror: first.mirror }))
}

impl Reference {
    fn leads_to(&self, hash: Hash) -> bool {
        let found = Params::default().hash_of_outboard(&*self.outboard);
        found.is_ok_and(|found| found.is_none_or(|found| found == hash))
    }
}

/// The bytes of the right file that the wrong one does not have, as far as is known.
fn damage(read: &Read, reference: Option<Reference>, expected_size: Option<u64>) -> Ranges {
    let Some(size) = expected_size else { return Ranges::new() };
    let group = reference.as_ref().map_or(GroupSize::DEFAULT, |it| it.layout.group()).bytes();
    if read.size > size && size <= group {
        // It may only have grown.
        return Ranges::new();
    }
    if size.min(read.size) <= group {
        return Ranges::from(0..size);
    }
    let Some(reference) = reference else { return Ranges::new() };
    let mut ranges =
        Params::default().changes(&*reference.outboard, &*read.outboard).unwrap_or_default();
    if read.size < size {
        ranges.insert(read.size / group * group..size);
    }
    ranges
}
