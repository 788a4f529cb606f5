//! One mirror of a feed: when it is asked again, and what its last response was.
//!
//! A static host is polled. Our own server holds a request until it has a newer feed, so it is
//! asked again as soon as it has sent news. A failure is retried by [`Policy::retry`]; once that
//! gives up, the mirror counts as failed but is still polled, since it may come back.

use super::{Feed, FeedError, FeedName, HOLD, POLL, Signer};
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
    /// The last sequence that it has shown, and the highest. To say that it has no feed is to
    /// show 0. Once it has shown any it has been up, so it may come back.
    shown: Option<u64>,
    highest: Option<u64>,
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
            shown: None,
            highest: None,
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
        signer: &Signer,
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
            feed.check_origin(signer, name).map_err(Fault::Feed)?;
            Ok(feed)
        });
        match feed {
            Ok(feed) => {
                // A proxy that compresses makes the ETag a weak one.
                let holds = response.head.etag.is_some_and(|etag| etag.ends_with(&feed.etag()));
                self.note_sequence(feed.sequence(), holds);
                self.failures = 0;
                self.status = Status::Has(feed);
            }
            // A bucket that has shown its feed answers 403 while that is missing.
            Err(Fault::Status(status))
                if status == 404
                    || (self.highest.is_some() && response.head.may_hide_absence()) =>
            {
                self.note_sequence(0, response.head.has_type(Problem::MEDIA_TYPE));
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
        is_outage && self.highest.is_some()
    }

    /// Whether it has yet to reach `sequence`, and has never gone back.
    pub fn is_catching_up(&self, sequence: u64, date: u64) -> bool {
        let is_sound = match &self.status {
            Status::Unheard | Status::Failing(_) => true,
            Status::Has(feed) => feed.check_expiry(date).is_ok(),
            Status::Failed(fault) => *fault == Fault::Status(404) || self.is_down(fault),
        };
        let has_gone_back = self.shown < self.highest;
        is_sound && self.barred.is_none() && !has_gone_back && !self.has_reached(sequence)
    }

    /// Whether it has ever shown `sequence` or a higher one.
    pub fn has_reached(&self, sequence: u64) -> bool {
        self.highest >= Some(sequence)
    }

    fn note_sequence(&mut self, sequence: u64, holds: bool) {
        // A cache in between may answer a held request at once, again and again.
        let has_news = self.after.is_none_or(|after| sequence > after);
        if !(holds && has_news) {
            self.ask_at += POLL;
        }
        self.after = holds.then_some(sequence);
        self.shown = Some(sequence);
        self.highest = self.highest.max(self.shown);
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
