//! Prunes a live feed's passing states, beside the publisher that makes them.

use super::SiteStorage;
use super::sweep::{BATCH, Retention, Sweeper};
use baostream_blob::Error;
use baostream_protocol::FeedName;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;
use tokio::task::JoinSet;
use tokio::time::Instant;

/// The least time between two sweeps. A sweep that finds nothing doubles it, up to the most.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
const MOST_PAUSE: Duration = Duration::from_secs(4);

/// It sweeps in a task of its own, so that a slow bucket delays no state. A failure only leaves the
/// blobs to the next sweep.
pub(crate) struct Janitor {
    feed: FeedName,
    /// There is none while it sweeps, or if the outlet is no site.
    sweeper: Option<Sweeper>,
    /// A sweep gives the sweeper back, and says whether it has deleted anything.
    sweeping: JoinSet<(Sweeper, Result<bool, Error>)>,
    has_failed: bool,
    pause: Duration,
    due_at: Instant,
}

impl Janitor {
    pub fn new(site: Option<Arc<dyn SiteStorage>>, feed: FeedName) -> Self {
        let every_release = Retention { count: usize::MAX, age: Duration::ZERO, keeps_own: true };
        Self {
            feed,
            sweeper: site.map(|site| Sweeper::new(site, every_release)),
            sweeping: JoinSet::new(),
            has_failed: false,
            pause: LEAST_PAUSE,
            due_at: Instant::now() + LEAST_PAUSE,
        }
    }

    /// Starts a sweep if it is time for one. Gives the error of the last, unless the one before that
    /// has failed too.
    pub fn sweep_if_due(&mut self) -> Option<Error> {
        let Some(Ok((sweeper, result))) = self.sweeping.try_join_next() else {
            if Instant::now() >= self.due_at {
                self.start();
            }
            return None;
        };
        self.sweeper = Some(sweeper);
        self.pause = match result {
            Ok(true) => LEAST_PAUSE,
            _ => MOST_PAUSE.min(2 * self.pause),
        };
        self.due_at = Instant::now() + self.pause;
        let had_failed = std::mem::replace(&mut self.has_failed, result.is_err());
        if had_failed { None } else { result.err() }
    }

    fn start(&mut self) {
        let Some(mut sweeper) = self.sweeper.take() else { return };
        let feed = self.feed.clone();
        self.sweeping.spawn(async move {
            let result = sweep(&mut sweeper, &feed).await;
            (sweeper, result)
        });
    }

    /// Lets a sweep end, so that it leaves no lease behind.
    pub async fn finish(mut self) {
        self.sweeping.join_next().await;
    }
}

async fn sweep(sweeper: &mut Sweeper, feed: &FeedName) -> Result<bool, Error> {
    sweeper.look().await?;
    let mut records = Vec::new();
    let mut doomed = Vec::new();
    for (name, (owner, record)) in &sweeper.records {
        if owner == feed && record.outgoing.is_some() {
            records.push(name.clone());
            doomed.extend(record.written.iter().filter(|hash| !sweeper.needed.contains(hash)));
        }
    }
    let mut deleted = HashSet::new();
    for batch in doomed.chunks(BATCH) {
        let Some(hashes) = sweeper.try_delete(batch).await? else { break };
        deleted.extend(hashes);
    }
    sweeper.forget(&records, &deleted).await?;
    Ok(!deleted.is_empty())
}
