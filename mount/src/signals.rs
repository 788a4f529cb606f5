//! Finds out that a thread which waits for a read has been told to stop.
//!
//! FUSE's own interrupts do not come for reads through the page cache, and do come for any signal,
//! such as a timer's. A mapped file's read that is given up ends its process with SIGBUS. So this
//! looks at the thread's pending signals, and only once a read has taken a while.

use rustix::io::Errno;
use rustix::process::{Pid, Signal, test_kill_process};
use std::time::Duration;

const POLL: Duration = Duration::from_millis(300);
const STOPPING: [Signal; 5] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::KILL, Signal::TERM];

/// Completes when `thread` has a signal that ends programs, or has ended. Others may be waiting for
/// the same pages, and the kernel then asks for those in their names.
pub(crate) async fn told_to_stop(thread: u32) {
    // The kernel gives 0 for a thread that this process cannot see.
    let Some(id) = Pid::from_raw(thread.cast_signed()) else { return std::future::pending().await };
    loop {
        tokio::time::sleep(POLL).await;
        let status = std::fs::read_to_string(format!("/proc/{thread}/status")).unwrap_or_default();
        let has_ended = test_kill_process(id) == Err(Errno::SRCH) || status.contains("\nState:\tZ");
        if has_ended || has_stopping_signal(&status) {
            return;
        }
    }
}

fn has_stopping_signal(status: &str) -> bool {
    let mask = |name: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(name));
        value.and_then(|value| u128::from_str_radix(value.trim(), 16).ok()).unwrap_or(0)
    };
    let pending = (mask("SigPnd:") | mask("ShdPnd:")) & !mask("SigBlk:");
    STOPPING.iter().any(|signal| pending & (1 << (signal.as_raw() - 1)) != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_signal_that_ends_programs_and_is_not_blocked_counts() {
        let has = |own, shared, blocked| {
            has_stopping_signal(&format!(
                "SigPnd:\t{own:016x}\nShdPnd:\t{shared:016x}\nSigBlk:\t{blocked:016x}\n"
            ))
        };
        let (interrupt, kill, alarm) = (1 << 1, 1 << 8, 1 << 13);
        assert!(has(0, interrupt, 0) && has(kill, 0, interrupt));
        assert!(!has(0, 0, 0) && !has(alarm, 0, 0) && !has(0, interrupt, interrupt));
    }
}
