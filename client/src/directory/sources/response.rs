//! A response that is read without a session, under the same rules of time and rate.

use crate::mirrors::Mirrors;
use crate::{Event, Fault, http};
use baostream_protocol::fetch::{Policy, Reply};
use bytes::Bytes;
use std::time::Duration;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

/// How long all of a request may take, while there is another mirror to ask.
const PATIENCE: Duration = Duration::from_secs(3);

/// Waits for `request`, but not for long if there is another mirror to ask.
pub(super) async fn wait_for<F: Future>(has_other: bool, request: F) -> Option<F::Output> {
    if has_other { timeout(PATIENCE, request).await.ok() } else { Some(request.await) }
}

pub(super) struct Body<'a> {
    response: reqwest::Response,
    mirrors: &'a Mirrors,
    mirror: usize,
    deadline: Instant,
    received: u64,
}

impl<'a> Body<'a> {
    pub fn new(response: reqwest::Response, mirrors: &'a Mirrors, mirror: usize) -> Self {
        let deadline = Instant::now() + mirrors.client.policy().timeout;
        Self { response, mirrors, mirror, deadline, received: 0 }
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        let bytes = match timeout_at(self.deadline, http::read(&mut self.response)).await {
            Ok(Reply::Body(bytes)) => bytes,
            Ok(Reply::Failed(why)) => return Err(Fault::Connection(why)),
            Ok(_) => return Ok(None),
            Err(_) => return Err(Fault::Stalled),
        };
        let count = bytes.len() as u64;
        self.mirrors.standings()[self.mirror].received += count;
        if let Some(until) = self.mirrors.client.pay(bytes.len()) {
            self.deadline += until.saturating_duration_since(Instant::now());
            sleep_until(until).await;
        }
        if Policy::is_progress(self.received, count) {
            self.deadline = Instant::now() + self.mirrors.client.policy().timeout;
        }
        self.received += count;
        Ok(Some(bytes))
    }
}

/// Notes that a mirror sent a wrong file, and names it the first time.
pub(super) fn blame(mirrors: &Mirrors, mirror: usize) {
    let is_news = !mirrors.standings()[mirror].has_lied();
    if is_news {
        mirrors.standings()[mirror].note(Fault::WrongFile);
        mirrors.tell(Event::Fault(&mirrors.urls[mirror], &Fault::WrongFile));
    }
}
