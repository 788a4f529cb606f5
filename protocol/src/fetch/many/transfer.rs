//! One request for small blobs, and how fast it is going.

use super::Ask;
use crate::batch::Reader;
use crate::fetch::{GROUP, Head, Policy};
use std::collections::VecDeque;
use std::time::Duration;

#[derive(Debug)]
pub(super) struct Transfer {
    pub mirror: usize,
    /// The blobs that are yet to come, in their order.
    pub blobs: VecDeque<usize>,
    pub body: Body,
    pub head: Head,
    /// The bytes that its blobs were expected to have.
    pub expected: u64,
    pub received: u64,
    pub started: Duration,
    /// When it last made progress, by the rule for stalls.
    pub progressed: Duration,
    /// When its head came, and its latest bytes.
    answered: Option<Duration>,
    heard: Duration,
    /// In how many parts those bytes came.
    parts: u32,
}

#[derive(Debug)]
pub(super) enum Body {
    Plain { bytes: Vec<u8>, fresh: bool },
    Batch { reader: Reader, taken: u64 },
}

/// How a request is going.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Speed {
    /// It is too early to say.
    Unknown,
    Silent,
    /// Bytes per second.
    Measured(f64),
}

impl Transfer {
    pub fn new(mirror: usize, ask: &Ask, expected: u64, now: Duration) -> Self {
        let (blobs, body) = match *ask {
            Ask::Plain { blob, fresh } => ([blob].into(), Body::Plain { bytes: Vec::new(), fresh }),
            Ask::Batch(ref blobs) => {
                (blobs.clone().into(), Body::Batch { reader: Reader::default(), taken: 0 })
            }
        };
        Self {
            mirror,
            blobs,
            body,
            head: Head::default(),
            expected,
            received: 0,
            started: now,
            progressed: now,
            answered: None,
            heard: now,
            parts: 0,
        }
    }

    pub fn is_batch(&self) -> bool {
        matches!(self.body, Body::Batch { .. })
    }

    /// How much has come of the first of its blobs.
    pub fn partial(&self) -> u64 {
        match self.body {
            Body::Plain { .. } => self.received,
            Body::Batch { taken, .. } => self.received - taken,
        }
    }

    pub fn note_head(&mut self, head: Head, now: Duration) {
        self.head = head;
        self.answered = Some(now);
        self.heard = now;
    }

    pub fn note_bytes(&mut self, count: u64, now: Duration) {
        if Policy::is_progress(self.received, count) {
            self.progressed = now;
        }
        self.received += count;
        self.heard = now;
        self.parts = self.parts.saturating_add(1);
    }

    /// `patience` is how long it may be silent, and how long it takes to measure it.
    pub fn speed(&self, now: Duration, patience: Duration) -> Speed {
        let answered = self.answered.unwrap_or(now);
        // On a crowded link, the parts of each answer come far apart.
        let usual_gap = self.heard.saturating_sub(answered) / self.parts.max(1);
        if now > self.heard + patience + 4 * usual_gap {
            return Speed::Silent;
        }
        if self.received == 0 || now < answered + patience {
            return Speed::Unknown;
        }
        let average = self.received as f64 / (now - answered).as_secs_f64();
        // A good start must not hide that it now trickles.
        let since_progress = now.saturating_sub(self.progressed.max(answered) + 4 * usual_gap);
        Speed::Measured(average.min(GROUP as f64 / since_progress.as_secs_f64()))
    }
}
