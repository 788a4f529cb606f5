//! Standard output, and what becomes of a command when its reader leaves early, as `head` does.
//!
//! Exit code 0 says that the work is whole. So a command that has work to do prints through
//! [`report`], and goes on. Only one whose whole job is its output uses [`data`], and ends quietly.

use std::io::{self, ErrorKind, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

static IS_WHOLE_JOB: AtomicBool = AtomicBool::new(false);
/// Why a part of the report could not be written.
static LOST: OnceLock<String> = OnceLock::new();

/// Standard output, for a command that does nothing but write to it.
pub fn data() -> io::Stdout {
    IS_WHOLE_JOB.store(true, Ordering::Relaxed);
    io::stdout()
}

/// Whether a closed pipe leaves none of this command's work undone.
pub fn is_whole_job() -> bool {
    IS_WHOLE_JOB.load(Ordering::Relaxed)
}

/// Standard output, for what a command says of its work. What nobody reads any more is dropped.
pub fn report() -> impl Write {
    Report(io::stdout())
}

/// Fails if a part of the report was lost, as on a full disk. A server or a feed's publisher goes
/// on after that, but must not end as if all had been said.
pub fn check_reported() -> anyhow::Result<()> {
    match LOST.get() {
        Some(why) => anyhow::bail!("cannot write to standard output: {why}"),
        None => Ok(()),
    }
}

struct Report(io::Stdout);

impl Write for Report {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(self.0.write_all(bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(self.0.flush())
    }
}

fn unless_closed(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        Err(error) => {
            LOST.get_or_init(|| error.to_string());
            Err(error)
        }
        Ok(()) => Ok(()),
    }
}
