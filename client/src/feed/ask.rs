//! Asks one mirror for a feed: once, or for as long as somebody follows it.

use crate::Fault;
use crate::http::read;
use crate::mirrors::Mirrors;
use baostream_protocol::feed::{HOLD, POLL};
use baostream_protocol::fetch::{Head, Reply, Request};
use baostream_protocol::{Feed, FeedName, Problem};
use reqwest::header;
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

/// The last that was heard of a mirror.
#[derive(Clone)]
pub(super) enum Answer {
    Pending,
    /// Its signature is good, but may be anyone's.
    Feed(Feed),
    /// It has failed, and the retries are not yet used up.
    Failing(Fault),
    Failed(Fault),
}

/// What came of one request.
pub(super) struct Asked {
    pub result: Result<Feed, Fault>,
    head: Head,
    /// Whether it is our server, which can hold a request until it has a newer feed.
    holds: bool,
}

/// Keeps the mirror's place in `answers` up to date, and never returns.
pub(super) async fn keep_asking(
    mirrors: Mirrors,
    mirror: usize,
    name: FeedName,
    answers: watch::Sender<Vec<Answer>>,
) {
    let (mut after, mut failures) = (None, 0);
    loop {
        let started = Instant::now();
        let Asked { result, head, holds } = ask(&mirrors, mirror, &name, after).await;
        let sequence = result.as_ref().map_or(0, Feed::sequence);
        let has_news = holds && after.is_none_or(|after| sequence > after);
        after = holds.then_some(sequence);
        failures = if result.is_ok() { 0 } else { failures + 1 };
        let soonest = if has_news { started } else { started + POLL };
        let (answer, next) = match result {
            Ok(feed) => (Answer::Feed(feed), soonest),
            Err(fault) => match mirrors.client.policy().retry(&fault, &head, failures) {
                Some(wait) => (Answer::Failing(fault), Instant::now() + wait),
                None => (Answer::Failed(fault), soonest),
            },
        };
        answers.send_modify(|answers| answers[mirror] = answer);
        sleep_until(next).await;
    }
}

/// With `after`, our server waits for a feed with a higher sequence than that.
pub(super) async fn ask(
    mirrors: &Mirrors,
    mirror: usize,
    name: &FeedName,
    after: Option<u64>,
) -> Asked {
    let mut request = Request::plain(mirror, mirrors.urls[mirror].feed_url(name, after));
    request.fresh = true;
    let exchange = async {
        let (head, mut response) = mirrors.client.fetch(request, &mirrors.trusted()).await?;
        let etag = response.headers().get(header::ETAG).and_then(|it| it.to_str().ok());
        let (etag, mut text) = (etag.unwrap_or_default().to_owned(), Vec::new());
        while text.len() <= Feed::MAX_LEN {
            match read(&mut response).await {
                Reply::Body(bytes) => text.extend_from_slice(&bytes),
                Reply::Failed(why) => return Err(Fault::Connection(why)),
                _ => break,
            }
        }
        let result = parse(&head, &text);
        let holds = match &result {
            // A proxy that compresses makes the ETag a weak one.
            Ok(feed) => etag.ends_with(&feed.etag()),
            Err(_) => head.status == 404 && head.has_type(Problem::MEDIA_TYPE),
        };
        Ok(Asked { result, head, holds })
    };
    let held = after.map_or(Duration::ZERO, |_| HOLD);
    let asked = timeout(mirrors.client.policy().timeout.saturating_add(held), exchange).await;
    let failed = |fault| Asked { result: Err(fault), head: Head::default(), holds: false };
    asked.unwrap_or(Err(Fault::Stalled)).unwrap_or_else(failed)
}

fn parse(head: &Head, text: &[u8]) -> Result<Feed, Fault> {
    if head.status != 200 {
        return Err(Fault::Status(head.status));
    }
    Feed::parse(text).map_err(|error| match error {
        _ if head.is_compressed => Fault::Compressed,
        _ if text.trim_ascii_start().starts_with(b"<") => Fault::Page,
        error => Fault::Feed(error),
    })
}
