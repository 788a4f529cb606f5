//! Checks by random samples that a host still holds a blob, or the files of a directory.

mod full;

pub use full::FullAudit;

use crate::session::readers::Shared;
use crate::{Error, Event, Mirror, Remote};
use baostream_encoding::{ClaimedLen, GroupSize, Hash, Ranges, VerifiedLen};
use baostream_protocol::{Member, fetch::Pace};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::{collections::BTreeSet, sync::Arc};

const GROUP: u64 = GroupSize::DEFAULT.bytes();
const MEMBERS_AT_ONCE: usize = 32;

/// An audit that found nothing wrong.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Audit {
    /// The blob's length.
    pub len: VerifiedLen,
    /// How many 16 KiB groups it has.
    pub groups: u64,
    /// How many of them were drawn at random and verified.
    pub samples: u64,
}

impl Audit {
    /// The chance that this audit would have failed, had the host lost `share` of
    /// the groups (from 0 to 1, and at least one group).
    pub fn confidence(&self, share: f64) -> f64 {
        confidence(self.samples, self.groups, share)
    }
}

/// An audit of a directory that found nothing wrong.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FolderAudit {
    /// The directory's hash.
    pub hash: Hash,
    /// How many files it has.
    pub files: u64,
    /// Their sizes together.
    pub size: ClaimedLen,
    /// How many 16 KiB groups they have by those sizes, at least one each.
    pub groups: u64,
    /// How many of them were drawn at random and verified.
    pub samples: u64,
}

impl FolderAudit {
    /// As [`Audit::confidence`], for the groups of all the files.
    pub fn confidence(&self, share: f64) -> f64 {
        if self.groups == 0 { 1.0 } else { confidence(self.samples, self.groups, share) }
    }
}

fn confidence(samples: u64, groups: u64, share: f64) -> f64 {
    let (groups, lost) = (groups as f64, (groups as f64 * share).ceil().max(1.0));
    let misses = |drawn: u64| ((groups - lost - drawn as f64) / (groups - drawn as f64)).max(0.0);
    1.0 - (0..samples).map(misses).product::<f64>()
}

impl Remote {
    /// One remote for each mirror that has data, so that each can be audited by itself.
    pub fn each_mirror(&self) -> Vec<Self> {
        let (hosts, pins) = self.mirrors.urls.split_at(self.mirrors.with_data().len());
        let alone = |host: &Mirror| {
            let mut mirrors = self.mirrors.with_urls([std::slice::from_ref(host), pins].concat());
            mirrors.trusted = Some(self.mirrors.trusted());
            Self::new(mirrors)
        };
        hosts.iter().map(alone).collect()
    }

    /// Verifies the length of a blob, and `samples` of its groups that the host
    /// cannot foresee. Give the remote one mirror: of several, any may answer.
    pub async fn audit(&self, hash: Hash, samples: u64) -> Result<Audit, Error> {
        let shared = self.uncached(hash);
        let len = shared.len().await?;
        let groups = groups_in(len.get());
        let drawn = draw(samples, groups)?;
        let wanted = bytes_of(drawn.iter().copied(), len.get());
        self.mirrors.tell(Event::Total(wanted.bytes()));
        self.verify(&shared, wanted).await?;
        Ok(Audit { len, groups, samples: drawn.len() as u64 })
    }

    /// Verifies what [`Remote::directory`] gives, and `samples` groups from among those of
    /// all its files, with the length of each file that one is drawn from. The first file
    /// that fails is an [`Error::Member`].
    pub async fn audit_folder(&self, hash: Hash, samples: u64) -> Result<FolderAudit, Error> {
        let (hash, directory) = self.directory(hash).await?;
        let members = directory.members();
        let bases = &self.bases();
        let sizes = || members.iter().map(|member| member.size.unverified());
        let groups = sizes().map(groups_in).fold(0, u64::saturating_add);
        let drawn = draw(samples, groups)?;

        let mut first = 0u64;
        let mut sampled = Vec::new();
        for member in members {
            let end = first.saturating_add(groups_in(member.size.unverified()));
            let own = Vec::from_iter(drawn.range(first..end).map(|index| index - first));
            sampled.extend((!own.is_empty()).then(|| (member.clone(), own)));
            first = end;
        }
        let claimed = |(member, own): &(Member, Vec<u64>)| {
            bytes_of(own.iter().copied(), member.size.unverified()).bytes()
        };
        self.mirrors.tell(Event::Total(sampled.iter().map(claimed).sum()));
        let audit = |(member, own): (Member, Vec<u64>)| async move {
            let place = Self::new(
                bases.mirrors.for_blob(member.hash, self.pinned_path(&member).as_deref()),
            );
            let shared = place.uncached(member.hash);
            let verified = async {
                // The size that the groups were drawn by is a claim.
                let len = shared.len().await?.get();
                let own = own.into_iter().map(|index| index % groups_in(len));
                bases.verify(&shared, bytes_of(own, len)).await
            };
            verified.await.map_err(|error| error.of_member(member.path))
        };
        stream::iter(sampled).map(audit).buffered(MEMBERS_AT_ONCE).try_collect::<()>().await?;
        let files = members.len() as u64;
        let size = sizes().fold(0, u64::saturating_add);
        Ok(FolderAudit {
            hash,
            files,
            size: ClaimedLen::new(size),
            groups,
            samples: drawn.len() as u64,
        })
    }

    /// Where a pin has a `member` of what [`Remote::directory`] gives, which may be a part of it.
    fn pinned_path(&self, member: &Member) -> Option<String> {
        let directory = self.pin()?.directory()?;
        let folder = self.mirrors.urls.first()?.member().unwrap_or_default();
        let path = format!("{}/{}", folder.trim_end_matches('/'), member.path);
        Some(directory.resolve_file(path.trim_start_matches('/')).ok()??.path.clone())
    }

    fn uncached(&self, hash: Hash) -> Arc<Shared> {
        let mut mirrors = self.mirrors.clone();
        mirrors.cache = None;
        // The final group shows a file that has been cut, so not even a pin's length is believed.
        Shared::with_len(mirrors, hash, None)
    }

    async fn verify(&self, shared: &Arc<Shared>, wanted: Ranges) -> Result<(), Error> {
        let mut reader = shared.read(wanted, Pace::AnyOrder);
        while let Some((_, range)) = reader.next().await? {
            self.mirrors.tell(Event::Transferred(range.end - range.start));
        }
        Ok(())
    }
}

fn groups_in(len: u64) -> u64 {
    len.div_ceil(GROUP).max(1)
}

/// The bytes of these groups, in a blob of `len` bytes.
fn bytes_of(groups: impl Iterator<Item = u64>, len: u64) -> Ranges {
    groups.map(|index| index * GROUP..len.min((index + 1).saturating_mul(GROUP))).collect()
}

/// `samples` numbers below `groups`, or all of them.
fn draw(samples: u64, groups: u64) -> Result<BTreeSet<u64>, Error> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| {
        Error::Options(format!("cannot get random numbers for the samples: {error}"))
    })?;
    let mut random = baostream_encoding::Mode::keyed(&seed).hasher().finalize_xof();
    // Floyd's algorithm: every set of that many groups is equally likely.
    let mut drawn = BTreeSet::new();
    for last in groups.saturating_sub(samples)..groups {
        let mut bytes = [0; 16];
        random.fill(&mut bytes);
        if !drawn.insert((u128::from_le_bytes(bytes) % u128::from(last + 1)) as u64) {
            drawn.insert(last);
        }
    }
    Ok(drawn)
}
