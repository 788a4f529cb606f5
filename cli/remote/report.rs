//! Shows a transfer's progress, and afterwards how each mirror did.

use crate::exit::say;
use crate::progress;
use baostream_client::{Event, Fault, Remote};
use indicatif::{HumanBytes, ProgressBar};
use serde_json::{Value, json};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const CHECKING: &str = "Checking";
/// A shorter pause before a retry is not worth a line, nor is another so soon after the last.
const WORTH_SAYING: Duration = Duration::from_millis(700);
const SAY_EVERY: Duration = Duration::from_secs(5);

struct Watcher {
    bar: ProgressBar,
    label: &'static str,
    quiet: bool,
    /// When it last told of a retry.
    retry_said: Mutex<Option<Instant>>,
    has_said_unproven: AtomicBool,
}

/// Shows the events of `remote` until the returned bar is finished. A quiet one
/// still names liars.
pub fn watch(remote: Remote, label: &'static str, quiet: bool) -> (Remote, ProgressBar) {
    let bar = if quiet { ProgressBar::hidden() } else { progress::bar(label, None) };
    let watcher = Watcher {
        bar: bar.clone(),
        label,
        quiet,
        retry_said: Mutex::default(),
        has_said_unproven: AtomicBool::default(),
    };
    (remote.on_event(move |event| watcher.show(event)), bar)
}

impl Watcher {
    fn show(&self, event: Event<'_>) {
        let bar = &self.bar;
        match event {
            Event::Total(size) => {
                bar.set_message(self.label);
                progress::set_total(bar, size);
            }
            Event::Transferred(size) => self.advance(size),
            Event::Reused(size) => {
                self.advance(size);
                // Reused bytes come at once, and would distort the time left.
                if size > 4 << 20 {
                    bar.reset_eta();
                }
            }
            Event::Discarded(size) => bar.dec(size),
            Event::Hashing(_) if bar.length().is_none() => {
                bar.set_message(CHECKING);
                progress::set_busy(bar);
            }
            Event::Unproven if !self.quiet && !self.has_said_unproven.swap(true, Relaxed) => {
                self.say("downloading; the whole file will be checked at the end");
            }
            Event::Mismatch(size) if !self.quiet => self.say(format_args!(
                "the file does not match; fetching {} again to find the damage",
                HumanBytes(size)
            )),
            Event::Fault(mirror, fault) if is_worth_naming(fault) => {
                self.say(format_args!("{mirror} {fault}"));
            }
            Event::Retrying(mirror, fault, wait) if !self.quiet && self.may_say_retry(wait) => {
                let seconds = wait.as_secs_f64().round();
                self.say(format_args!("{mirror} {fault}; trying again in {seconds}s"));
            }
            Event::Waiting(error) => self.say(format_args!("waiting, since {error}")),
            Event::NoOldVersion(hash) => self.say(format_args!(
                "the server does not have the old version {hash}, so the pack has no update from that version"
            )),
            Event::NotCached(why) => bar.suspend(|| super::caching::say_not_cached(why)),
            Event::BadPack(mirror, why) => self.say(format_args!(
                "the pack of {mirror} is bad: {why}; those bytes are fetched without the pack"
            )),
            _ => {}
        }
    }

    fn advance(&self, size: u64) {
        if self.bar.length().is_none() && self.bar.message() == CHECKING {
            self.bar.set_message(self.label);
            progress::set_counting(&self.bar);
        }
        self.bar.inc(size);
    }

    fn may_say_retry(&self, wait: Duration) -> bool {
        let mut said = self.retry_said.lock().unwrap_or_else(PoisonError::into_inner);
        let is_recent = said.is_some_and(|time| time.elapsed() < SAY_EVERY);
        if wait < WORTH_SAYING || (is_recent && wait < SAY_EVERY) {
            return false;
        }
        *said = Some(Instant::now());
        true
    }

    fn say(&self, message: impl fmt::Display) {
        self.bar.suspend(|| say(message));
    }
}

fn is_worth_naming(fault: &Fault) -> bool {
    fault.is_lie() || matches!(fault, Fault::TooLarge(_) | Fault::WrongPiece(_) | Fault::Feed(_))
}

/// Says how much of `size` bytes needed no transfer, unless that is nothing.
pub fn say_reused(reused: u64, size: u64) {
    if reused > 0 {
        say(format_args!("{} of {} was already here", HumanBytes(reused), HumanBytes(size)));
    }
}

/// A line for each mirror, on standard error.
pub fn summarise(remote: &Remote) {
    for (mirror, standing) in remote.standings() {
        // A mirror whose outboard is wrong may still have supplied data.
        let is_dropped =
            standing.has_lied() && !matches!(standing.fault, Some(Fault::WrongProof(_)));
        let dropped = if is_dropped { "it was dropped, because it " } else { "it " };
        let fault = standing.fault.map(|fault| format!("; {dropped}{fault}")).unwrap_or_default();
        say(format_args!("{mirror} supplied {}{fault}", HumanBytes(standing.verified)));
        if standing.unpacked > 0 {
            say(format_args!(
                "its pack supplied {} of that, in a download of only {}",
                HumanBytes(standing.unpacked),
                HumanBytes(standing.packed)
            ));
        }
    }
}

pub fn mirrors_as_json(remote: &Remote) -> Value {
    let mirrors = remote.standings().into_iter().map(|(mirror, standing)| {
        json!({
            "url": mirror.to_string(),
            "received": standing.received,
            "verified": standing.verified,
            "packed": standing.packed,
            "unpacked": standing.unpacked,
            "lied": standing.has_lied(),
            "fault": standing.fault.map(|fault| fault.to_string()),
        })
    });
    mirrors.collect()
}
