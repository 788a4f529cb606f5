//! What is learnt of a mirror and the link to it, which holds from blob to blob.

use super::Fault;
use std::time::Duration;

/// Bytes per second, of a link that is yet to be measured.
pub(super) const ASSUMED_RATE: f64 = 5e6;
/// So much of a round trip is the two machines' own work, and not worth any bytes.
const NEAR: Duration = Duration::from_millis(15);

/// How a mirror has done. Pass it on to the fetch of the next blob.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Standing {
    /// The bytes of all its bodies, proofs included.
    pub received: u64,
    /// The verified bytes that it supplied.
    pub verified: u64,
    /// How many of the received bytes were of packs.
    pub packed: u64,
    /// How many of the verified bytes came out of those.
    pub unpacked: u64,
    /// Its first lie, or else its latest fault.
    pub fault: Option<Fault>,
    /// Whether it has let anything be read. A 403 from it then stands for a missing file, as it
    /// does from a bucket that may not be listed.
    pub is_readable: bool,
    /// Bytes per second on one connection, waiting included.
    pub(super) speed: Option<f64>,
    /// Bytes per second on all connections together, at their recent best.
    pub(super) rate: Option<f64>,
    /// How long its latest answer took to begin, and its quickest.
    pub(super) latency: Duration,
    pub(super) round_trip: Option<Duration>,
    /// The number of connections that was last found to suit it.
    pub(super) connections: Option<usize>,
    /// How many times in a row it has been slow or has failed.
    pub(super) strikes: u32,
    /// It is a static host, so there is no use in asking for slices.
    pub(super) is_static: bool,
    pub(super) ranging: Ranging,
}

/// What a host does with a request for ranges, as far as is known.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Ranging {
    #[default]
    Many,
    One,
    /// It sends all of the file.
    Ignored,
    /// It sends an error, so it is asked for all of the file.
    Refused,
}

impl Standing {
    /// What is known of `mirror` before it has been asked.
    pub fn of(mirror: &crate::Mirror) -> Self {
        Self {
            is_static: mirror.is_bucket() || mirror.is_place() || mirror.is_pin(),
            ranging: if mirror.is_local() { Ranging::One } else { Ranging::Many },
            ..Self::default()
        }
    }

    /// Whether it is proved to have sent wrong bytes.
    pub fn has_lied(&self) -> bool {
        self.fault.as_ref().is_some_and(Fault::is_lie)
    }

    /// Notes a fault. A lie is never forgotten.
    pub fn note(&mut self, fault: Fault) {
        if !self.has_lied() {
            self.fault = Some(fault);
        }
    }

    /// The bytes that are worth fetching in vain to save a round trip.
    pub fn bandwidth_delay(&self) -> u64 {
        self.bytes_in(self.round_trip.unwrap_or_default().saturating_sub(NEAR))
    }

    /// The bytes that the link carries in `time`.
    pub(super) fn bytes_in(&self, time: Duration) -> u64 {
        (self.rate.unwrap_or(ASSUMED_RATE) * time.as_secs_f64()) as u64
    }

    /// A link is often idle, so a low figure says less of it than a high one.
    pub(super) fn note_rate(&mut self, bytes: u64, time: Duration) {
        let faded = 0.75 * self.rate.unwrap_or(ASSUMED_RATE);
        self.rate = Some(faded.max(bytes as f64 / time.as_secs_f64()));
    }

    /// Takes over the counts of `latest`, and the rest of it if that is no longer as
    /// it was last `reported`.
    pub(super) fn absorb(&mut self, latest: &mut Self, reported: &mut Self) {
        self.received += std::mem::take(&mut latest.received);
        self.verified += std::mem::take(&mut latest.verified);
        if latest != reported {
            reported.clone_from(latest);
            let was_readable = self.is_readable;
            let Self { received, verified, packed, unpacked, fault, .. } = std::mem::take(self);
            *self = Self { received, verified, packed, unpacked, fault, ..latest.clone() };
            self.is_readable |= was_readable;
            if let Some(fault) = &latest.fault {
                self.note(fault.clone());
            }
        }
    }
}
