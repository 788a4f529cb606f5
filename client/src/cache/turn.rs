//! Lets processes that share a cache take turns at one job, so that the later ones find it done.
//!
//! This is for bytes that reach the cache only at the end, as those of a folder or of a file without
//! a proof do. The holder of a turn keeps changing its claim, and one that stops is not waited for.

use crate::mirrors::Mirrors;
use crate::{Event, Hash};
use baostream_encoding::{GroupSize, Mode, Ranges};
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

const GROUP: u64 = GroupSize::DEFAULT.bytes();
const BEAT: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(10);
/// A holder that misses its beats for so long has been stopped.
const PATIENCE: Duration = Duration::from_secs(5);

/// The turn ends when this is dropped.
pub(crate) struct Turn {
    _beating: AbortOnDropHandle<()>,
}

impl Mirrors {
    /// Waits until no other process is at the job that the bytes of `job` name.
    pub(crate) async fn take_turn(&self, job: &[u8]) -> Option<Turn> {
        let key: Hash = Mode::PLAIN.hasher().update(b"turn ").update(job).finalize();
        let mut claim = self.claim(key)?;
        let mut last_beat = (Ranges::new(), Instant::now());
        let mut beats = 0;
        while !claim.set(&(0..GROUP).into()).is_empty() {
            let beat = claim.of_others(&Ranges::all());
            if beat != last_beat.0 {
                last_beat = (beat, Instant::now());
                beats += 1;
                if beats == 4 {
                    self.tell(Event::Waiting("another run is fetching this into the same store"));
                }
            } else if last_beat.1.elapsed() > PATIENCE {
                return None;
            }
            sleep(POLL).await;
        }
        let beating = tokio::spawn(async move {
            for groups in [2, 1].into_iter().cycle() {
                sleep(BEAT).await;
                claim.set(&(0..groups * GROUP).into());
            }
        });
        Some(Turn { _beating: AbortOnDropHandle::new(beating) })
    }
}
