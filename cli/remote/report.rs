//! Shows a transfer's progress, and afterwards how each mirror did.

use crate::exit::say;
use crate::progress;
use baostream_client::{Event, Fault, Remote};
use indicatif::{HumanBytes, ProgressBar};
use serde_json::{Value, json};

/// Shows the events of `remote` until the returned bar is finished. A quiet one
/// still names liars.
pub fn watch(remote: Remote, label: &'static str, quiet: bool) -> (Remote, ProgressBar) {
    let bar = if quiet { ProgressBar::hidden() } else { progress::bar(label, None) };
    let shown = bar.clone();
    let remote = remote.on_event(move |event| match event {
        Event::Total(size) => {
            bar.set_message(label);
            progress::set_total(&bar, size);
        }
        Event::Transferred(size) => bar.inc(size),
        Event::Reused(size) => {
            bar.inc(size);
            // Reused bytes come at once, and would distort the time left.
            if size > 4 << 20 {
                bar.reset_eta();
            }
        }
        Event::Discarded(size) => bar.dec(size),
        Event::Hashing(_) if bar.length().is_none() => bar.set_message("Checking"),
        Event::Unproven if !quiet => bar.suspend(|| {
            say("no outboard proves its parts, so the whole file is fetched and verified before any of it is released");
        }),
        Event::Fault(mirror, fault) if fault.is_lie() || matches!(fault, Fault::TooLarge(_) | Fault::WrongPiece(_) | Fault::Feed(_)) => bar.suspend(|| say(format_args!("{mirror} {fault}"))),
        Event::Waiting(error) => bar.suspend(|| say(format_args!("waiting, since {error}"))),
        Event::BadPack(mirror, why) => bar.suspend(|| {
            say(format_args!("the pack of {mirror} is bad: {why}; those bytes are fetched raw"));
        }),
        _ => {}
    });
    (remote, shown)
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
        let dropped = if is_dropped { "dropped: it " } else { "it " };
        let fault = standing.fault.map(|fault| format!("; {dropped}{fault}")).unwrap_or_default();
        say(format_args!("{} verified from {mirror}{fault}", HumanBytes(standing.verified)));
        if standing.unpacked > 0 {
            let [packed, unpacked] = [standing.packed, standing.unpacked];
            let [saved, packed, unpacked] =
                [unpacked.saturating_sub(packed), packed, unpacked].map(HumanBytes);
            say(format_args!(
                "{unpacked} of that came as {packed} from its pack, which saved {saved}"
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
