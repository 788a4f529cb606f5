//! Lets files be fetched side by side, until a host turns out to take only one at a time.
//!
//! Such a host refuses the others for as long as one file lasts, which may outlast their retries.

use crate::{Error, Fault};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use tokio::sync::RwLock;

/// The files of one job pass through it.
#[derive(Default)]
pub(crate) struct Gate {
    /// A file that goes alone holds this for writing.
    turns: RwLock<()>,
    started: AtomicUsize,
    ended: AtomicUsize,
    is_narrow: AtomicBool,
    /// Whether a file was refused even alone, so that waiting for a turn is of no use.
    is_hopeless: AtomicBool,
}

impl Gate {
    /// Runs `fetch`, and once more by itself if a host was too busy for it beside others.
    pub async fn pass<T, F>(&self, fetch: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        if !self.is_narrow.load(Relaxed) {
            let _together = self.turns.read().await;
            let ended_before = self.ended.load(Relaxed);
            self.started.fetch_add(1, Relaxed);
            let result = fetch().await;
            self.ended.fetch_add(1, Relaxed);
            let had_company = self.started.load(Relaxed) > ended_before + 1;
            if !is_busy(&result) || !had_company || self.is_hopeless.load(Relaxed) {
                return result;
            }
            self.is_narrow.store(true, Relaxed);
        }
        let alone = self.turns.write().await;
        if self.is_hopeless.load(Relaxed) {
            drop(alone);
            return fetch().await;
        }
        let result = fetch().await;
        if is_busy(&result) {
            self.is_hopeless.store(true, Relaxed);
            self.is_narrow.store(false, Relaxed);
        }
        result
    }
}

fn is_busy<T>(result: &Result<T, Error>) -> bool {
    let Some(report) = result.as_ref().err().and_then(Error::report) else { return false };
    report.faults.iter().any(|(_, fault)| matches!(fault, Fault::Status(429 | 503)))
}
