//! What belongs to one process. A forked child has its parent's memory and sockets but none of
//! its threads, so it starts a runtime of its own, and never touches what it has inherited.

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{any::Any, cell::Cell, collections::BTreeSet};
use tokio::runtime::{Builder, Runtime};

/// Warnings that nobody comes for, as behind a gateway, are kept only up to this count.
const MAX_WARNINGS: usize = 100;

/// It is never dropped, so an exit waits for nothing. Its threads never call Python.
pub struct Process {
    id: u32,
    pub runtime: Runtime,
    warnings: Mutex<BTreeSet<String>>,
}

impl Process {
    pub fn current(_: Python<'_>) -> PyResult<&'static Self> {
        // It is locked only under the GIL, and so never while Python forks.
        static CURRENT: Mutex<Option<&'static Process>> = Mutex::new(None);
        let mut current = lock(&CURRENT);
        let id = std::process::id();
        if let Some(process) = current.filter(|process| process.id == id) {
            return Ok(process);
        }
        let mut builder = Builder::new_multi_thread();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        builder.thread_name("baostream").worker_threads(cores.div_ceil(2).min(4)).enable_all();
        if current.is_some() {
            builder.on_thread_start(avoid_global_pool);
        }
        let process = Self { id, runtime: builder.build()?, warnings: Mutex::default() };
        Ok(*current.insert(Box::leak(Box::new(process))))
    }

    /// Keeps a warning for [`Process::log_warnings`].
    pub fn warn(&self, message: String) {
        let mut warnings = lock(&self.warnings);
        if warnings.len() < MAX_WARNINGS {
            warnings.insert(message);
        }
    }

    pub fn log_warnings(&self, py: Python<'_>) -> PyResult<()> {
        let warnings = std::mem::take(&mut *lock(&self.warnings));
        for message in warnings {
            let logger = py.import("logging")?.call_method1("getLogger", ("baostream",))?;
            logger.call_method1("warning", ("%s", message))?;
        }
        Ok(())
    }
}

thread_local! {
    static PAUSE: Cell<Option<Box<dyn Any>>> = const { Cell::new(None) };
}

/// Takes the one lock that a child shares with its parent's threads.
#[pyfunction]
pub fn before_fork(py: Python<'_>) {
    py.detach(|| {
        PAUSE.set(Some(Box::new(baostream_files::filesystem::temporary::pause_temporary_files())))
    });
}

#[pyfunction]
pub fn after_fork() {
    PAUSE.take();
}

/// rayon's global pool cannot be started again, and work sent to the parent's would wait for
/// ever. So each thread of a child is a pool by itself.
fn avoid_global_pool() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build();
    std::mem::forget(pool);
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that only the process that made it may use or drop. A child that dropped it would
/// wait on locks that nobody will release, and take the parent's sockets out of their poller.
pub struct Owned<T> {
    process: u32,
    value: Option<T>,
}

impl<T> Owned<T> {
    pub fn new(value: T) -> Self {
        Self { process: std::process::id(), value: Some(value) }
    }

    pub fn get(&self) -> PyResult<&T> {
        self.value.as_ref().filter(|_| self.process == std::process::id()).ok_or_else(inherited)
    }

    pub fn get_mut(&mut self) -> PyResult<&mut T> {
        self.value.as_mut().filter(|_| self.process == std::process::id()).ok_or_else(inherited)
    }
}

fn inherited() -> PyErr {
    PyRuntimeError::new_err(
        "this object belongs to the parent process; open it again in this process",
    )
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.value.take());
        }
    }
}
