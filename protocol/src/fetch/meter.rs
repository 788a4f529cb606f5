//! The recent rate of a stream of bytes.

use std::collections::VecDeque;
use std::time::Duration;

/// The least time that gives a rate.
const SHORTEST: Duration = Duration::from_millis(100);
const STEP: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(super) struct Meter {
    /// Recent times, each with the bytes until then. The first bytes only start the clock, since
    /// it is not known how long they took.
    marks: VecDeque<(Duration, u64)>,
    total: u64,
}

impl Meter {
    pub fn add(&mut self, now: Duration, count: u64) {
        self.total += count;
        match self.marks.back_mut() {
            Some((time, total)) if now < *time + STEP => *total = self.total,
            _ => self.marks.push_back((now, self.total)),
        }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// Bytes per second within the last `window`, unless it is too early to say.
    pub fn rate(&mut self, now: Duration, window: Duration) -> Option<f64> {
        while self.marks.get(1).is_some_and(|(time, _)| *time + window <= now) {
            self.marks.pop_front();
        }
        let (since, before) = *self.marks.front()?;
        let time = now.saturating_sub(since);
        (time >= SHORTEST).then(|| (self.total - before) as f64 / time.as_secs_f64())
    }
}

/// The rate of about the last second, for what is asked for it often and only roughly.
#[derive(Debug, Default)]
pub(super) struct RecentRate {
    /// Recent times, each with the bytes until then.
    marks: VecDeque<(Duration, u64)>,
    total: u64,
}

impl RecentRate {
    const SPAN: Duration = Duration::from_millis(800);
    const STEP: Duration = Duration::from_millis(200);

    pub fn add(&mut self, now: Duration, count: u64) {
        self.total += count;
        if self.marks.back().is_none_or(|(time, _)| now >= *time + Self::STEP) {
            while self.marks.len() > 1 && self.marks[0].0 + Self::SPAN < now {
                self.marks.pop_front();
            }
            self.marks.push_back((now, self.total));
        }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// Bytes per second, unless it is too early to say.
    pub fn get(&self, now: Duration) -> Option<f64> {
        let (since, before) = *self.marks.front()?;
        let time = now.saturating_sub(since);
        (time >= SHORTEST).then(|| (self.total - before) as f64 / time.as_secs_f64())
    }
}
