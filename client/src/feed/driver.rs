//! Carries out the protocol's `Follower` over real connections.

use crate::http::read;
use crate::mirrors::Mirrors;
use crate::{Error, Event, Fault};
use baostream_protocol::Feed;
use baostream_protocol::feed::{Follower, Next, Now, Response};
use baostream_protocol::fetch::{Head, Reply, Request};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

/// A follower whose mirrors are asked for as long as this lives, each by a task of its own.
pub(super) struct Driver {
    shared: Arc<Shared>,
    asking: JoinSet<()>,
}

struct Shared {
    mirrors: Mirrors,
    follower: Mutex<Follower>,
    started: Instant,
    heard: Notify,
    /// Offline, the feed that stands for each mirror's answer.
    last_seen: Option<Feed>,
}

impl Driver {
    pub fn start(mirrors: Mirrors, follower: Follower, last_seen: Option<Feed>) -> Self {
        let shared = Arc::new(Shared {
            mirrors,
            follower: Mutex::new(follower),
            started: Instant::now(),
            heard: Notify::new(),
            last_seen,
        });
        let mut asking = JoinSet::new();
        for mirror in 0..shared.mirrors.urls.len() {
            asking.spawn(shared.clone().keep_asking(mirror));
        }
        Self { shared, asking }
    }

    pub fn follower(&self) -> MutexGuard<'_, Follower> {
        self.shared.follower()
    }

    pub fn now(&self) -> Now {
        self.shared.now()
    }

    /// Waits until `choose` gives a feed, or `None` if the feed has ended.
    pub async fn wait_for(
        &mut self,
        choose: fn(&mut Follower, Now) -> Next,
    ) -> Result<Option<Feed>, Error> {
        let mirrors = &self.shared.mirrors;
        loop {
            let next = choose(&mut self.follower(), self.now());
            match next {
                Next::Feed(feed) => return Ok(Some(feed)),
                Next::Ended => return Ok(None),
                Next::Failed(faults) => return Err(self.error(faults)),
                Next::Fault(mirror, fault) => {
                    mirrors.tell(Event::Fault(&mirrors.urls[mirror], &fault));
                }
                Next::Waiting(faults) => {
                    let error = self.error(faults);
                    let report = error.report().map(ToString::to_string).unwrap_or_default();
                    mirrors.tell(Event::Waiting(&format!("no mirror has a good feed: {report}")));
                }
                Next::Pending(wait) => tokio::select! {
                    () = self.shared.heard.notified() => {}
                    () = sleep(wait.unwrap_or(Duration::MAX)) => {}
                    // The tasks end only with their runtime.
                    _ = self.asking.join_next() => return Err(Error::Stopped),
                },
            }
        }
    }

    fn error(&self, faults: Vec<(usize, Fault)>) -> Error {
        let urls = &self.shared.mirrors.urls;
        Error::of_feed(faults.into_iter().map(|(at, fault)| (urls[at].clone(), fault)).collect())
    }
}

impl Shared {
    async fn keep_asking(self: Arc<Self>, mirror: usize) {
        loop {
            let ask = self.follower().ask(self.now(), mirror);
            // Even a sleep of no time lasts until the timer's next tick.
            if !ask.wait.is_zero() {
                sleep(ask.wait).await;
            }
            let outcome = match &self.last_seen {
                Some(feed) => Ok(Response {
                    head: Head::new(200, None, |_| None),
                    body: feed.as_bytes().to_vec(),
                }),
                None => fetch_text(&self.mirrors, ask.request, ask.timeout, Feed::MAX_LEN).await,
            };
            self.follower().hear(self.now(), mirror, outcome);
            self.heard.notify_one();
        }
    }

    fn follower(&self) -> MutexGuard<'_, Follower> {
        self.follower.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn now(&self) -> Now {
        let date = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Now { elapsed: self.started.elapsed(), date }
    }
}

/// Makes one request for a feed or a history, which has stalled if it takes longer than `limit`. It
/// stops reading once it has more than `most` bytes.
pub(super) async fn fetch_text(
    mirrors: &Mirrors,
    request: Request,
    limit: Duration,
    most: usize,
) -> Result<Response, Fault> {
    let exchange = async {
        let (head, mut response) = mirrors.fetch(request).await?;
        let mut body = Vec::new();
        while body.len() <= most {
            match read(&mut response).await {
                Reply::Body(bytes) => body.extend_from_slice(&bytes),
                Reply::Failed(why) => return Err(Fault::Connection(why)),
                _ => break,
            }
        }
        Ok(Response { head, body })
    };
    timeout(limit, exchange).await.unwrap_or(Err(Fault::Stalled))
}
