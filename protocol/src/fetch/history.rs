//! The rates that a host has had, period by period.
//!
//! A lost packet holds up those behind it, which then come in a burst. So one period alone may be
//! far off either way, and a rate is believed more the longer it has held.

/// Rates within this share of each other are the same.
const SAME: f64 = 0.06;
/// So many periods in a row with the same rate make a plateau.
const PLATEAU: u32 = 6;

/// Bytes per second, from the host and from all hosts.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Rates {
    pub own: f64,
    pub all: f64,
}

#[derive(Debug, Default)]
pub(super) struct History {
    /// Of the latest period, and of the one before.
    pub last: Rates,
    earlier: Rates,
    /// The highest that have held for two periods.
    pub best: Rates,
    /// The highest that have held for three, which no burst does.
    pub steady: Rates,
    /// The latest plateau, and for how many periods the rate has now been the same.
    plateau: Option<Rates>,
    run: u32,
}

impl History {
    pub fn add(&mut self, rates: Rates) {
        let lower = self.last.min(rates);
        self.best = self.best.max(lower);
        self.steady = self.steady.max(lower.min(self.earlier));
        self.run = if rates.is_same(self.last) { self.run.saturating_add(1) } else { 1 };
        if self.run >= PLATEAU {
            self.plateau = Some(rates);
        }
        self.earlier = std::mem::replace(&mut self.last, rates);
    }

    /// Whether the latest rate is one that has held for long, as that of a full link does.
    pub fn is_at_plateau(&self) -> bool {
        self.plateau.is_some_and(|plateau| self.last.is_same(plateau))
    }
}

impl Rates {
    pub fn min(self, other: Self) -> Self {
        if self.all < other.all { self } else { other }
    }

    pub fn max(self, other: Self) -> Self {
        if self.all < other.all { other } else { self }
    }

    /// Whether both are higher than those of `other`, by that `share` of the host's own.
    pub fn exceeds(self, other: Self, share: f64) -> bool {
        (self.own - other.own).min(self.all - other.all) > share * other.own
    }

    fn is_same(self, other: Self) -> bool {
        !self.exceeds(other, SAME) && !other.exceeds(self, SAME)
    }
}
