//! Checks by random samples that a host still holds a blob.

use crate::readers::Shared;
use crate::{Error, Event, Remote};
use baostream_encoding::{GroupSize, Hash, Ranges, VerifiedLen};
use baostream_protocol::fetch::Pace;
use std::collections::BTreeSet;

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
        let (groups, lost) = (self.groups as f64, (self.groups as f64 * share).ceil().max(1.0));
        let misses =
            |drawn: u64| ((groups - lost - drawn as f64) / (groups - drawn as f64)).max(0.0);
        1.0 - (0..self.samples).map(misses).product::<f64>()
    }
}

impl Remote {
    /// Verifies the length of a blob, and `samples` of its groups that the host
    /// cannot foresee. Give the remote one mirror: of several, any may answer.
    pub async fn audit(&self, hash: Hash, samples: u64) -> Result<Audit, Error> {
        let mut mirrors = self.mirrors.clone();
        mirrors.cache = None;
        let shared = Shared::start(mirrors, hash);
        let len = shared.len().await?;
        let group = GroupSize::DEFAULT.bytes();
        let groups = len.get().div_ceil(group).max(1);
        let samples = samples.min(groups);

        let mut seed = [0; 32];
        getrandom::fill(&mut seed)
            .map_err(|error| Error::Options(format!("no randomness: {error}")))?;
        let mut random = baostream_encoding::Mode::keyed(&seed).hasher().finalize_xof();
        // Floyd's algorithm: every set of that many groups is equally likely.
        let mut drawn = BTreeSet::new();
        for last in groups - samples..groups {
            let mut bytes = [0; 16];
            random.fill(&mut bytes);
            if !drawn.insert((u128::from_le_bytes(bytes) % u128::from(last + 1)) as u64) {
                drawn.insert(last);
            }
        }
        let wanted: Ranges =
            drawn.iter().map(|index| index * group..len.get().min((index + 1) * group)).collect();
        self.mirrors.tell(Event::Total(wanted.bytes()));
        let mut reader = shared.read(wanted, Pace::AnyOrder);
        while let Some((_, range)) = reader.next().await? {
            self.mirrors.tell(Event::Transferred(range.end - range.start));
        }
        Ok(Audit { len, groups, samples })
    }
}
