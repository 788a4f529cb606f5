//! A thread with a runtime of its own for each core.
//!
//! A connection then stays on one thread, which waits for its socket itself. In a shared
//! runtime one thread waits for all sockets, and must wake the others for each request.

use std::{io, num::NonZero, thread, time::Duration};
use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

/// How long writes that are still queued, such as an edge's to its cache, get at the end.
const GRACE: Duration = Duration::from_secs(1);

/// The threads end when this is dropped.
pub(super) struct Cores {
    runtimes: Vec<Handle>,
    turn: usize,
    threads: Vec<thread::JoinHandle<()>>,
    running: DropGuard,
}

impl Cores {
    /// Starts the threads if `is_wanted`, and otherwise stands for the present runtime.
    pub fn start(is_wanted: bool) -> io::Result<Self> {
        let stop = CancellationToken::new();
        let running = stop.clone().drop_guard();
        if !is_wanted {
            return Ok(Self {
                runtimes: vec![Handle::current()],
                turn: 0,
                threads: vec![],
                running,
            });
        }
        let mut runtimes = Vec::new();
        let mut threads = Vec::new();
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let stop = stop.clone();
            runtimes.push(runtime.handle().clone());
            threads.push(thread::Builder::new().name("connections".into()).spawn(move || {
                runtime.block_on(stop.cancelled());
                runtime.shutdown_timeout(GRACE);
            })?);
        }
        Ok(Self { runtimes, turn: 0, threads, running })
    }

    /// The runtime whose turn it is to take a connection.
    pub fn next(&mut self) -> &Handle {
        self.turn = (self.turn + 1) % self.runtimes.len();
        &self.runtimes[self.turn]
    }

    /// Ends the threads, and waits for that.
    pub async fn stop(self) {
        drop(self.running);
        for thread in self.threads {
            let _ = baostream_blob::unblock(|| thread.join()).await;
        }
    }
}
