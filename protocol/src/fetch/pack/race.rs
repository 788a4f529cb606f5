//! Whether frames from one mirror are still the quickest way to their content.
//!
//! Only a measurement can tell, since the other mirrors are idle meanwhile. So when the frames
//! will take more than a moment, the rivals get a short trial beside them: the raw bytes from all
//! mirrors, and the same pack from each other mirror. The frames then move to a quicker mirror,
//! or are given up if the raw bytes would be there sooner.

use super::{ASKED, Choice};
use crate::fetch::Standing;
use crate::fetch::meter::Meter;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// How long frames may take to begin, beyond their mirror's round trip.
const GRACE: Duration = Duration::from_millis(100);
/// Their rate is taken over this time.
const WINDOW: Duration = Duration::from_millis(400);
/// Frames that will be done in so many seconds are left alone.
const MOMENT: f64 = 0.4;
/// A trial lasts so long after its first bytes, or on a far link so many times as long as those
/// took to come.
const TRIAL: Duration = Duration::from_millis(300);
const TRIAL_ROUND_TRIPS: u32 = 3;
/// It ends sooner once it has held the frames up for so many seconds, as it does on a shared link.
const MAX_DELAY: f64 = 0.2;
/// The frames may lag for this share of the time that the raw bytes would take. A hiccup must not
/// turn a small update into a whole download.
const TOLERANCE: f64 = 0.03;
/// How many plain requests share a round trip.
const REQUESTS_AT_ONCE: f64 = 128.0;

/// The reading of some frames, against the other ways to their content. It begins at time zero.
#[derive(Debug)]
pub struct Race {
    /// The frames that are not yet whole, and how much has come of the first.
    frames: VecDeque<Choice>,
    partial: u64,
    /// The sums of their sizes and their gains.
    size_left: u64,
    gain_left: u64,
    /// The seconds that round trips alone would take, for each raw byte.
    overhead: f64,
    round_trip: Duration,
    /// If there is just one mirror, the rate that its link is thought to have.
    lone_rate: Option<f64>,
    meter: Meter,
    /// When the frames should have begun, if they have not.
    due_at: Duration,
    trial: Option<Trial>,
    /// The rate that the raw bytes had to beat when the last trial began.
    tried_against: f64,
    /// The rate that each rival is expected to have with the links to itself.
    rates: BTreeMap<Rival, f64>,
    /// The mirror that supplies the frames, and the rates of those that did before.
    mirror: usize,
    former: BTreeMap<usize, f64>,
    lagging_since: Option<Duration>,
}

/// Another way to the content.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rival {
    /// The raw bytes, from all mirrors.
    Raw,
    /// The same frames, from this mirror.
    Copy(usize),
}

/// What a [`Race`] wants done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Start to fetch from each rival, only to [count](Race::note_trial) what it brings.
    StartTrial,
    /// Stop that.
    EndTrial,
    /// Stop any trial, and read the rest of the frames from this mirror.
    Switch(usize),
    /// Stop, and fetch the raw bytes.
    GiveUp,
}

#[derive(Debug)]
struct Trial {
    started: Duration,
    ends_at: Option<Duration>,
    /// The frames' rate when it began.
    rate: f64,
    /// What has come since, of them and of each rival.
    frames: Meter,
    meters: BTreeMap<Rival, Meter>,
}

impl Race {
    /// A race for `frames`, whose content lies in so many `blobs`. The pack's `mirror` has that
    /// `round_trip`, and `standings` are those of all mirrors.
    pub fn new(
        frames: &[Choice],
        blobs: usize,
        mirror: usize,
        round_trip: Duration,
        standings: &[Standing],
    ) -> Self {
        let gain_left = frames.iter().map(|frame| frame.gain).sum();
        let waiting = round_trip.as_secs_f64() * blobs as f64 / REQUESTS_AT_ONCE;
        Self {
            frames: frames.iter().copied().collect(),
            partial: 0,
            size_left: frames.iter().map(|frame| frame.size).sum(),
            gain_left,
            overhead: waiting / gain_left.max(1) as f64,
            round_trip,
            lone_rate: match standings {
                [only] => Some(only.bytes_in(Duration::from_secs(1)) as f64),
                _ => None,
            },
            meter: Meter::default(),
            due_at: round_trip + GRACE,
            trial: None,
            tried_against: f64::INFINITY,
            rates: BTreeMap::new(),
            mirror,
            former: BTreeMap::new(),
            lagging_since: None,
        }
    }

    /// So many more bytes of the frames have come.
    pub fn note_bytes(&mut self, now: Duration, count: u64) {
        self.meter.add(now, count);
        if let Some(trial) = &mut self.trial {
            trial.frames.add(now, count);
        }
        self.partial += count;
        while let Some(frame) = self.frames.pop_front_if(|frame| frame.size <= self.partial) {
            self.partial -= frame.size;
            self.size_left -= frame.size;
            self.gain_left -= frame.gain;
        }
    }

    /// A rival has brought so many more bytes. Raw ones count only once they are verified.
    pub fn note_trial(&mut self, now: Duration, rival: Rival, count: u64) {
        let Some(trial) = &mut self.trial else { return };
        if !trial.meters.contains_key(&rival) {
            let length = TRIAL.max(now.saturating_sub(trial.started) * TRIAL_ROUND_TRIPS);
            trial.ends_at = trial.ends_at.max(Some(now + length));
        }
        trial.meters.entry(rival).or_default().add(now, count);
    }

    /// The mirrors to try as [`Rival::Copy`], of so many, while `current` supplies the frames.
    pub fn other_mirrors(mirrors: usize, current: usize) -> impl Iterator<Item = usize> {
        (0..mirrors.min(ASKED)).filter(move |mirror| *mirror != current)
    }

    /// The next thing to do. Call it a few dozen times a second, on a clock that runs only while
    /// the caller waits for the frames.
    pub fn poll(&mut self, now: Duration) -> Option<Step> {
        let rate = self.measure(now)?;
        let bytes_left = self.size_left.saturating_sub(self.partial) as f64;
        let time_left = bytes_left / rate;
        if self.frames.is_empty() || time_left <= MOMENT {
            self.lagging_since = None;
            return self.end_trial(now);
        }

        let raw_time = self.raw_time();
        if let Some((mirror, copy_rate)) = self.best_copy() {
            let time = self.round_trip.as_secs_f64() + bytes_left / copy_rate;
            if time <= raw_time && 1.05 * time + MOMENT / 2.0 < time_left {
                self.former.insert(self.mirror, rate);
                self.mirror = mirror;
                self.trial = None;
                self.lagging_since = None;
                self.measure_anew(now);
                return Some(Step::Switch(mirror));
            }
        }
        if raw_time < time_left {
            let started = self.trial.as_ref().map_or(now, |trial| trial.started);
            let since = *self.lagging_since.get_or_insert(started);
            if now.saturating_sub(since).as_secs_f64() >= TOLERANCE * raw_time {
                return Some(Step::GiveUp);
            }
        } else {
            self.lagging_since = None;
        }

        if let Some(trial) = &self.trial {
            let due = trial.rate * now.saturating_sub(trial.started).as_secs_f64();
            let lost = due - trial.frames.total() as f64;
            let is_costly = !trial.meters.is_empty() && lost > MAX_DELAY * trial.rate;
            let is_over = is_costly || trial.ends_at.is_some_and(|end| now >= end);
            return if is_over { self.end_trial(now) } else { None };
        }
        let to_beat = self.gain_left as f64 / time_left;
        if !self.is_worth_a_trial(rate, to_beat) {
            return None;
        }
        self.tried_against = to_beat;
        let frames = Meter::default();
        let meters = BTreeMap::new();
        self.trial = Some(Trial { started: now, ends_at: None, rate, frames, meters });
        Some(Step::StartTrial)
    }

    /// Brings the rivals' rates up to date, and gives that of the frames if it is known.
    fn measure(&mut self, now: Duration) -> Option<f64> {
        let rate = match self.meter.rate(now, WINDOW) {
            None if self.meter.total() == 0 && now >= self.due_at => Some(0.0),
            rate => rate,
        };
        let Some(trial) = &mut self.trial else { return rate };
        let elapsed = (now - trial.started).as_secs_f64();
        let mut shown = Vec::new();
        for (rival, meter) in &mut trial.meters {
            if let Some(rate) = meter.rate(now, TRIAL / 2) {
                // A rival with little to bring may have brought it all at once.
                shown.push((*rival, rate.max(meter.total() as f64 / elapsed)));
            }
        }
        // They all get in each other's way. Alone, the raw bytes would have all of the links, and
        // a copy would have what it now shares with its mirror's two requests for raw bytes.
        let total = trial.frames.rate(now, TRIAL / 2).unwrap_or(0.0)
            + shown.iter().map(|it| it.1).sum::<f64>();
        for (rival, rate) in shown {
            let alone = if rival == Rival::Raw { total } else { total.min(3.0 * rate) };
            self.rates.insert(rival, alone);
        }
        // The trial may take its share of the link from the frames.
        Some(rate?.max(trial.rate))
    }

    fn measure_anew(&mut self, now: Duration) {
        self.meter = Meter::default();
        self.due_at = now + self.round_trip + GRACE;
    }

    fn end_trial(&mut self, now: Duration) -> Option<Step> {
        self.trial.take()?;
        self.measure_anew(now);
        Some(Step::EndTrial)
    }

    /// The seconds that the raw bytes would take. What has come of a frame would be lost.
    fn raw_time(&self) -> f64 {
        let rate = self.rates.get(&Rival::Raw).copied().unwrap_or(0.0);
        self.round_trip.as_secs_f64() + self.gain_left as f64 * self.overhead.max(1.0 / rate)
    }

    fn best_copy(&self) -> Option<(usize, f64)> {
        let mut copies = self.former.clone();
        for (rival, rate) in &self.rates {
            if let Rival::Copy(mirror) = rival {
                copies.entry(*mirror).or_insert(*rate);
            }
        }
        copies.remove(&self.mirror);
        copies.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// Whether a rival may well beat frames that come at `rate`. Raw bytes would need `to_beat`.
    fn is_worth_a_trial(&self, rate: f64, to_beat: f64) -> bool {
        // A lone mirror's raw bytes share the frames' link, though they get a second connection.
        let is_plausible = self.lone_rate.is_none_or(|link| to_beat < link.max(2.0 * rate));
        is_plausible && to_beat < self.tried_against / 2.0
    }
}
