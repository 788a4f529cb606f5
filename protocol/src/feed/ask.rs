//! One mirror of a feed: when it is asked again, and what its last response was.
//!
//! A static host is polled. Our own server holds a request until it has a newer feed, so it is
//! asked again as soon as it has sent news. A failure is retried by [`Policy::retry`]; once that
//! gives up, the mirror counts as failed but is still polled, since it may come back.

use super::{Feed, FeedError, FeedName, HOLD, Mark, POLL, Signers};
use crate::fetch::{Fault, Head, Policy, Request};
use crate::{Mirror, Problem};
use std::time::Duration;

/// The next request to make of a mirror.
#[derive(Debug, Clone)]
pub struct Ask {
    /// How long to wait before sending it.
    pub wait: Duration,
    /// The request.
    pub request: Request,
    /// If the whole response takes longer than this, the outcome is [`Fault::Stalled`].
    pub timeout: Duration,
}

/// A mirror's response to a request for a feed.
#[derive(Debug, Clone)]
pub struct Response {
    /// Its status and headers.
    pub head: Head,
    /// Its body. Stop reading that once it has more than [`Feed::MAX_LEN`] bytes.
    pub body: Vec<u8>,
}

impl Response {
    /// The feed in it, whose signature is good but may be anyone's.
    pub fn feed(&self) -> Result<Feed, Fault> {
        if self.head.status != 200 {
            return Err(Fault::Status(self.head.status));
        }
        Feed::parse(&self.body).map_err(|error| {
            if self.head.is_compressed {
                Fault::Compressed
            } else if self.body.trim_ascii_start().starts_with(b"<") {
                Fault::Page
            } else {
                Fault::Feed(error)
            }
        })
    }
}

/// How a mirror of a feed stands.
#[derive(Debug, Clone, PartialEq)]
pub enum Status {
    /// Its first response has yet to come.
    Unheard,
    /// It has this feed.
    Has(Feed),
    /// Its last request failed, and its retries are not used up.
    Failing(Fault),
    /// Its retries are used up, or would not help.
    Failed(Fault),
}

#[derive(Debug)]
pub(super) struct Peer {
    mirror: Mirror,
    /// A feed in here has the right signer and name. It may have expired or be behind.
    pub status: Status,
    /// Whether it has shown a feed, or said that it has none. If so, it may come back from an outage.
    has_been_up: bool,
    /// The newest feed that it has shown.
    highest: Option<Mark>,
    /// Whether it has since shown an older one, or none.
    has_gone_back: bool,
    /// Why its feeds no longer count.
    pub barred: Option<FeedError>,
    /// The last of its faults that the reader was told of.
    pub reported: Option<Fault>,
    /// If it holds requests, the sequence after which it is to answer.
    after: Option<u64>,
    /// When its present request is, or was, to be sent.
    ask_at: Duration,
    /// Its failures in a row.
    failures: u32,
}

impl Peer {
    pub fn new(mirror: Mirror) -> Self {
        Self {
            mirror,
            status: Status::Unheard,
            has_been_up: false,
            highest: None,
            has_gone_back: false,
            barred: None,
            reported: None,
            after: None,
            ask_at: Duration::ZERO,
            failures: 0,
        }
    }

    pub fn ask(&mut self, now: Duration, index: usize, name: &FeedName, policy: &Policy) -> Ask {
        self.ask_at = self.ask_at.max(now);
        let mut request = Request::plain(index, self.mirror.feed_url(name, self.after));
        request.fresh = true;
        let hold = if self.after.is_some() { HOLD } else { Duration::ZERO };
        Ask { wait: self.ask_at - now, request, timeout: policy.timeout.saturating_add(hold) }
    }

    pub fn hear(
        &mut self,
        now: Duration,
        outcome: Result<Response, Fault>,
        signers: &Signers,
        name: &FeedName,
        policy: &Policy,
    ) {
        let response = match outcome {
            Ok(response) => response,
            Err(fault) => return self.fail(now, fault, &Head::default(), policy),
        };
        let feed = match &self.status {
            // Most polls bring the same feed again, whose signature need not be checked twice.
            Status::Has(feed)
                if response.head.status == 200 && feed.as_bytes() == response.body =>
            {
                Ok(feed.clone())
            }
            _ => response.feed(),
        };
        let feed = feed.and_then(|feed| {
            feed.check_origin(signers, name).map_err(Fault::Feed)?;
            Ok(feed)
        });
        match feed {
            Ok(feed) => {
                // A proxy that compresses makes the ETag a weak one.
                let holds = response.head.etag.is_some_and(|etag| etag.ends_with(&feed.etag()));
                self.note_shown(Some(feed.mark()), holds);
                self.failures = 0;
                self.status = Status::Has(feed);
            }
            // A bucket that has shown its feed answers 403 while that is missing.
            Err(Fault::Status(status))
                if status == 404 || (self.has_been_up && response.head.may_hide_absence()) =>
            {
                self.note_shown(None, response.head.has_type(Problem::MEDIA_TYPE));
                self.failures = 0;
                self.status = Status::Failed(Fault::Status(404));
            }
            Err(fault) => self.fail(now, fault, &response.head, policy),
        }
    }

    /// Whether `fault` is an outage of a mirror that has been up.
    pub fn is_down(&self, fault: &Fault) -> bool {
        let is_outage = matches!(
            fault,
            Fault::Connection(_) | Fault::Stalled | Fault::Status(408 | 429 | 500..)
        );
        is_outage && self.has_been_up
    }

    /// Whether it has yet to reach the feed of `mark`, and has not gone back.
    pub fn is_catching_up(&self, mark: Mark, date: u64) -> bool {
        let is_sound = match &self.status {
            Status::Unheard | Status::Failing(_) => true,
            Status::Has(feed) => feed.check_time(date).is_ok(),
            Status::Failed(fault) => *fault == Fault::Status(404) || self.is_down(fault),
        };
        is_sound && self.barred.is_none() && !self.has_gone_back && !self.has_reached(mark)
    }

    /// Whether it has ever shown the feed of `mark`, or a later one.
    pub fn has_reached(&self, mark: Mark) -> bool {
        self.highest.is_some_and(|highest| !mark.is_after(&highest))
    }

    /// To say that it has no feed is to show none.
    fn note_shown(&mut self, shown: Option<Mark>, holds: bool) {
        let sequence = shown.map_or(0, |mark| mark.sequence);
        // A cache in between may answer a held request at once, again and again.
        let has_news = self.after.is_none_or(|after| sequence > after);
        if !(holds && has_news) {
            self.ask_at += POLL;
        }
        self.after = holds.then_some(sequence);
        self.has_been_up = true;
        self.has_gone_back = match (self.highest, shown) {
            (Some(highest), Some(shown)) => highest.is_after(&shown),
            (highest, _) => highest.is_some(),
        };
        if !self.has_gone_back {
            self.highest = shown;
        }
    }

    fn fail(&mut self, now: Duration, fault: Fault, head: &Head, policy: &Policy) {
        self.after = None;
        self.failures = self.failures.saturating_add(1);
        if let Some(wait) = policy.retry(&fault, head, self.failures) {
            self.ask_at = now + wait;
            self.status = Status::Failing(fault);
        } else {
            self.ask_at += POLL;
            self.status = Status::Failed(fault);
        }
    }
}
