//! The progress bar, which shows only on a terminal, and fits one of 40 columns.

use indicatif::{
    HumanBytes, HumanDuration, ProgressBar, ProgressFinish, ProgressState, ProgressStyle,
};
use std::fmt::Write;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// With no bytes for so long, it says that it waits.
const QUIET: Duration = Duration::from_secs(3);
/// The columns that all but the label may take, without the bar itself and with it.
const NARROW: usize = 29;
const WIDE: usize = 62;
/// The label of a transfer has no more columns than this.
const SHORT_LABEL: usize = 11;

/// A bar that counts bytes, with rate and time left, and clears itself when dropped.
pub fn bar(label: &str, total: Option<u64>) -> ProgressBar {
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    match total {
        Some(total) => set_total(&bar, total),
        None => set_counting(&bar),
    }
    // This draws it, so the style comes first.
    bar.set_message(fitted(label, columns()));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

/// Tells a bar how many bytes to expect.
pub fn set_total(bar: &ProgressBar, total: u64) {
    bar.set_style(style(template(columns())));
    bar.set_length(total);
}

/// Makes a bar count bytes with no end in sight.
pub fn set_counting(bar: &ProgressBar) {
    bar.set_style(style("{msg} {bytes} {pace}"));
}

/// Makes a bar show work that has no bytes to count.
pub fn set_busy(bar: &ProgressBar) {
    bar.set_style(style("{msg} {elapsed}"));
}

fn columns() -> usize {
    console::Term::stderr().size().1.into()
}

fn template(columns: usize) -> &'static str {
    if columns < SHORT_LABEL + WIDE {
        "{msg} {percent}% {pace}"
    } else {
        "{msg} [{wide_bar}] {bytes}/{total_bytes} {pace}"
    }
}

fn fitted(label: &str, columns: usize) -> String {
    let rest = if columns < SHORT_LABEL + WIDE { NARROW } else { WIDE };
    console::truncate_str(label, columns.saturating_sub(rest).max(SHORT_LABEL), "…").into_owned()
}

fn style(template: &str) -> ProgressStyle {
    let last_move = Arc::new(Mutex::new((0, Instant::now())));
    let write_pace = move |state: &ProgressState, out: &mut dyn Write| {
        let mut last_move = last_move.lock().unwrap_or_else(PoisonError::into_inner);
        if last_move.0 != state.pos() {
            *last_move = (state.pos(), Instant::now());
        }
        let left = state.len().map(|_| state.eta());
        let is_whole = state.len() == Some(state.pos());
        let _ = out.write_str(&pace(state.per_sec(), left, last_move.1.elapsed(), is_whole));
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    style.with_key("pace", write_pace).progress_chars("=> ")
}

/// How it goes, when the last byte came `quiet` ago.
fn pace(rate: f64, left: Option<Duration>, quiet: Duration, is_whole: bool) -> String {
    let rate = HumanBytes(rate as u64);
    match left {
        _ if is_whole => "finishing".into(),
        _ if quiet >= QUIET => format!("waiting {:#}", HumanDuration(quiet)),
        Some(left) if left < Duration::from_hours(999) => {
            format!("{rate}/s {:#} left", HumanDuration(left))
        }
        _ => format!("{rate}/s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_line_fits_40_columns() {
        let left = Some(Duration::from_mins(59));
        let pace = pace(1023.9 * 1024.0, left, Duration::ZERO, false);
        for label in ["Downloading", "a/very/long/path/to/some/file.bin"] {
            let line = template(40).replace("{msg}", &fitted(label, 40));
            let line = line.replace("{percent}", "100").replace("{pace}", &pace);
            assert!(line.starts_with(&label[..10]) && line.chars().count() <= 40, "{line}");
        }
    }

    #[test]
    fn it_says_that_it_waits_in_place_of_a_rate_that_is_past() {
        assert_eq!(
            pace(5e6, Some(Duration::from_secs(9)), Duration::from_secs(12), false),
            "waiting 12s"
        );
    }
}
