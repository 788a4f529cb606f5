//! Spaces the writes to one key. Backblaze B2 does not order those that come within a second, so
//! the older may win, and Cloudflare R2 and Google Cloud Storage refuse them.

use object_store::path::Path;
use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::time::{Instant, sleep_until};

const GAP: Duration = Duration::from_millis(1100);
const SERVICES: [&str; 3] = ["backblazeb2.com", "r2.cloudflarestorage.com", "googleapis.com"];

pub(super) struct Pace {
    is_needed: bool,
    /// When each key may be written again.
    next: Mutex<HashMap<Path, Instant>>,
}

impl Pace {
    pub fn new(is_needed: bool) -> Self {
        Self { is_needed, next: Mutex::default() }
    }

    /// Whether the service at this URL needs it.
    pub fn is_needed_at(endpoint: &str) -> bool {
        let url = baostream_protocol::Url::parse(endpoint).ok();
        let host = url.as_ref().and_then(|url| url.host_str()).unwrap_or_default();
        SERVICES.iter().any(|service| host.ends_with(&format!(".{service}")))
    }

    /// Runs `write`, which puts or deletes `keys`, once that is safe.
    pub async fn spaced<T>(&self, keys: &[Path], write: impl Future<Output = T>) -> T {
        if !self.is_needed {
            return write.await;
        }
        while let Some(turn) = self.take_turn(keys) {
            sleep_until(turn).await;
        }
        let result = write.await;
        self.next().extend(keys.iter().map(|key| (key.clone(), Instant::now() + GAP)));
        result
    }

    /// Waits until another process may write the keys that this one has just written.
    pub async fn settle(&self) {
        let last = self.next().values().max().copied();
        if let Some(last) = last {
            sleep_until(last).await;
        }
    }

    /// Takes the turn for `keys`, or else says when to ask again.
    fn take_turn(&self, keys: &[Path]) -> Option<Instant> {
        let now = Instant::now();
        let mut next = self.next();
        next.retain(|_, turn| *turn > now);
        let turn = keys.iter().filter_map(|key| next.get(key)).max().copied();
        if turn.is_none() {
            next.extend(keys.iter().map(|key| (key.clone(), now + GAP)));
        }
        turn
    }

    fn next(&self) -> MutexGuard<'_, HashMap<Path, Instant>> {
        self.next.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_services_that_need_it_are_known_by_their_hosts() {
        assert!(Pace::is_needed_at("https://s3.us-west-004.backblazeb2.com"));
        assert!(Pace::is_needed_at("https://0123.eu.r2.cloudflarestorage.com/"));
        assert!(Pace::is_needed_at("https://storage.googleapis.com"));
        assert!(!Pace::is_needed_at("https://s3.eu-west-1.amazonaws.com"));
        assert!(!Pace::is_needed_at("http://127.0.0.1:9000"));
    }
}
