//! Answers reads: at once from the cache, or later from the mirrors, with many under way together.

use crate::mount::OnFailure;
use crate::{lock, signals};
use baostream_blob::{Error, block_on};
use baostream_client::OpenFile;
use baostream_protocol::Trace;
use fuser::{Errno, ReplyData};
use std::collections::hash_map::{Entry, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::runtime::Handle;

/// The kernel repeats a read that fails, and so do programs. A failure is told once in this time.
const QUIET: Duration = Duration::from_secs(10);

pub(crate) struct Reads {
    runtime: Handle,
    pub trace: Option<Mutex<Trace>>,
    on_failure: OnFailure,
    /// When the failure of each path was told.
    told: Mutex<HashMap<String, Instant>>,
}

impl Reads {
    /// Call this on the runtime that is to fetch.
    pub fn new(records: bool, on_failure: OnFailure) -> Self {
        let trace = records.then(Mutex::default);
        Self { runtime: Handle::current(), trace, on_failure, told: Mutex::default() }
    }

    /// Answers the read of `range` that the thread `reader` makes. This may wait for the disk.
    pub fn answer(
        self: &Arc<Self>,
        file: Arc<OpenFile>,
        range: Range<u64>,
        reader: u32,
        reply: ReplyData,
    ) {
        if let Some(trace) = &self.trace {
            let member = file.member();
            lock(trace).record(&member.path, range.start..range.end.min(member.size.unverified()));
        }
        let _runtime = self.runtime.enter();
        if let Some(bytes) = block_on(file.read_at_hand(range.clone())) {
            return reply.data(&bytes);
        }
        let reads = self.clone();
        // If the runtime has ended, the reply is dropped, which answers with `EIO`.
        self.runtime.spawn(async move {
            tokio::select! {
                result = file.read(range) => match result {
                    Ok(bytes) => reply.data(&bytes),
                    Err(error) => reply.error(reads.fail(error)),
                },
                () = signals::told_to_stop(reader) => reply.error(Errno::EINTR),
            }
        });
    }

    /// Tells of `error`, and gives what the kernel is to be told.
    pub fn fail(&self, error: Error) -> Errno {
        let mut told = lock(&self.told);
        told.retain(|_, time| time.elapsed() < QUIET);
        // A member's error shows only its path.
        if let Entry::Vacant(untold) = told.entry(error.to_string()) {
            untold.insert(Instant::now());
            drop(told);
            (self.on_failure)(error);
        }
        Errno::EIO
    }
}
