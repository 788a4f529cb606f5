//! The clock by which a pack is judged.

use crate::Client;
use std::time::Duration;
use tokio::time::{Instant, timeout};

const TICK: Duration = Duration::from_millis(25);

/// It runs only while the network is what holds things up, so that no pack is given up because
/// of a paused player, a busy machine or the rate limit.
pub(crate) struct Stopwatch(Duration);

impl Stopwatch {
    pub fn new() -> Self {
        Self(Duration::ZERO)
    }

    pub fn now(&self) -> Duration {
        self.0
    }

    /// Waits for `event`, but only for a moment.
    pub async fn wait<F: Future>(&mut self, client: &Client, event: F) -> Option<F::Output> {
        let since = Instant::now();
        let is_limited = client.pay(0).is_some_and(|until| until > since);
        let output = timeout(TICK, event).await.ok();
        if !is_limited {
            // It can only have taken longer if nobody was polling.
            self.0 += since.elapsed().min(TICK + TICK / 5);
        }
        output
    }
}
