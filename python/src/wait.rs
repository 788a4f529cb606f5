//! Waits without the GIL, and comes back for it now and then to run Python's signal handlers
//! and to report progress.

use crate::error::{self, Failure};
use crate::process::Process;
use pyo3::prelude::*;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(50);
/// How long work that was interrupted gets to remove its temporary files.
const GRACE: Duration = Duration::from_secs(2);

/// Runs `work` on this thread. Ctrl-C drops it.
pub fn wait<T: Send>(
    py: Python<'_>,
    work: impl Future<Output = Result<T, Failure>> + Send,
) -> PyResult<T> {
    wait_ticking(py, work, || Ok(()))
}

/// Runs `work` on the runtime, which all must that may hash on several cores. `progress` is
/// called on this thread, with the bytes done and the total or `None`.
pub fn run<T: Send + 'static, F: Future<Output = Result<T, Failure>> + Send + 'static>(
    py: Python<'_>,
    progress: Option<&Bound<'_, PyAny>>,
    work: impl FnOnce(Meter) -> F,
) -> PyResult<T> {
    let (counts, (alive, all_gone)) = (Arc::<Counts>::default(), mpsc::channel());
    let meter = Meter { counts: counts.clone(), _alive: alive };
    let task = Process::current(py)?.runtime.spawn(work(meter));
    let abort = task.abort_handle();
    let report = || match progress {
        Some(progress) => {
            let total = *counts.total();
            progress.call1((counts.done.load(Relaxed), total)).map(drop)
        }
        None => Ok(()),
    };
    let joined = async { task.await.unwrap_or_else(|error| resume_unwind(error.into_panic())) };
    let result = wait_ticking(py, async { Ok(joined.await) }, report).inspect_err(|_| {
        counts.is_stopped.store(true, Relaxed);
        abort.abort();
        py.detach(move || all_gone.recv_timeout(GRACE).ok());
    })?;
    report()?;
    Ok(result?)
}

/// How far the work of [`run`] has come. The work has ended when all clones are gone.
#[derive(Clone)]
pub struct Meter {
    counts: Arc<Counts>,
    _alive: mpsc::Sender<()>,
}

#[derive(Default)]
struct Counts {
    done: AtomicU64,
    /// It may change: a URL may turn out to be a folder's, and a mirror's claim to be wrong.
    total: Mutex<Option<u64>>,
    is_stopped: AtomicBool,
}

impl Counts {
    fn total(&self) -> MutexGuard<'_, Option<u64>> {
        self.total.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Meter {
    pub fn set_total(&self, bytes: u64) {
        *self.counts.total() = Some(bytes);
    }

    pub fn add(&self, bytes: u64) {
        self.counts.done.fetch_add(bytes, Relaxed);
    }

    pub fn subtract(&self, bytes: u64) {
        self.counts.done.update(Relaxed, Relaxed, |done| done.saturating_sub(bytes));
    }

    pub fn reach(&self, bytes: u64) {
        self.counts.done.fetch_max(bytes, Relaxed);
    }

    /// For the progress callbacks of work that blocks, which has no other way to be stopped.
    /// It unwinds the work after Ctrl-C, and prints nothing.
    pub fn stop_if_interrupted(&self) {
        if self.counts.is_stopped.load(Relaxed) {
            resume_unwind(Box::new("interrupted"));
        }
    }
}

fn wait_ticking<T: Send>(
    py: Python<'_>,
    work: impl Future<Output = Result<T, Failure>> + Send,
    tick: impl Fn() -> PyResult<()>,
) -> PyResult<T> {
    let process = Process::current(py)?;
    let mut work = pin!(work);
    loop {
        let polled = py.detach(|| {
            let _context = process.runtime.enter();
            catch_unwind(AssertUnwindSafe(|| poll_for_a_tick(work.as_mut())))
        });
        process.log_warnings(py)?;
        if let Poll::Ready(result) = polled.map_err(error::of_panic)? {
            return Ok(result?);
        }
        py.check_signals()?;
        tick()?;
    }
}

/// tokio's timer would wake the runtime for every read, so this keeps the time itself.
fn poll_for_a_tick<F: Future>(mut work: Pin<&mut F>) -> Poll<F::Output> {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let start = Instant::now();
    loop {
        let polled = work.as_mut().poll(&mut Context::from_waker(&waker));
        match TICK.checked_sub(start.elapsed()) {
            Some(left) if polled.is_pending() => thread::park_timeout(left),
            _ => return polled,
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
