//! Shares the user's limit on the connections to a host among all fetches of a client.

use baostream_protocol::Mirror;
use baostream_protocol::fetch::{Action, Session};
use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use url::Origin;

#[derive(Clone)]
pub(crate) struct Quota {
    most: usize,
    /// The requests in flight, for the hosts that have any.
    requests: Arc<Mutex<HashMap<Origin, usize>>>,
}

/// One fetch's part of a quota, which it gives back when it is dropped.
pub(crate) struct Share {
    quota: Quota,
    /// Each mirror's host, and the requests that are counted for that mirror.
    mirrors: Vec<(Origin, usize)>,
}

impl Quota {
    pub fn new(most: NonZeroUsize) -> Self {
        Self { most: most.get(), requests: Arc::default() }
    }

    pub fn share(&self, mirrors: &[Mirror]) -> Share {
        let mirrors = mirrors.iter().map(|mirror| (mirror.origin(), 0)).collect();
        Share { quota: self.clone(), mirrors }
    }

    fn requests(&self) -> MutexGuard<'_, HashMap<Origin, usize>> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Share {
    /// Polls `session`, which may start only as many requests as the others leave it.
    pub fn poll(&mut self, session: &mut Session, now: Duration) -> Option<Action> {
        let mut requests = self.quota.requests();
        for (mirror, (host, own)) in self.mirrors.iter().enumerate() {
            let others = requests.get(host).map_or(0, |all| all - own);
            session.fetch.limit_requests(mirror, self.quota.most.saturating_sub(others));
        }
        let action = session.poll(now);
        for (mirror, (host, own)) in self.mirrors.iter_mut().enumerate() {
            recount(&mut requests, host, own, session.fetch.requests(mirror));
        }
        action
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut requests = self.quota.requests();
        for (host, own) in &mut self.mirrors {
            recount(&mut requests, host, own, 0);
        }
    }
}

fn recount(requests: &mut HashMap<Origin, usize>, host: &Origin, own: &mut usize, count: usize) {
    if *own == count {
        return;
    }
    let all = requests.remove(host).unwrap_or(0) - *own + count;
    if all > 0 {
        requests.insert(host.clone(), all);
    }
    *own = count;
}
