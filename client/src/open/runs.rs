//! Reads ahead in a large file: a block around each read that misses, and more while reads go on from there.

use super::{Folder, MAX_AHEAD};
use baostream_blob::Cache;
use baostream_encoding::Ranges;
use baostream_protocol::fetch::Pace;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio_util::task::AbortOnDropHandle;

const SMALLEST_BLOCK: u64 = 256 << 10;
const LARGEST_BLOCK: u64 = 4 << 20;
/// A run may read so far ahead on any link, and further on a fast and far one.
const WINDOW: u64 = 8 << 20;
/// Several threads may each read their own part of a file.
const MAX_RUNS: usize = 16;
/// When a read goes elsewhere, the runs that have rested this long are taken to be over.
const IDLE: Duration = Duration::from_millis(500);

/// The runs of one open file. What they fetch stops when they are dropped.
#[derive(Default)]
pub(super) struct Runs(Vec<Run>);

struct Run {
    /// What it has asked for, and the end of the furthest read in that.
    asked: Range<u64>,
    position: u64,
    /// How many bytes have been read in it, and when the last were.
    read: u64,
    used: Instant,
    fetches: Vec<AbortOnDropHandle<()>>,
}

impl Runs {
    /// Notes a read of `range` in `file`, and starts to fetch what may be read next.
    pub fn note(&mut self, folder: &Arc<Folder>, file: usize, range: Range<u64>, is_miss: bool) {
        if is_miss {
            // What such a run had asked for has failed to come, or has been evicted since.
            self.0.retain(|run| !run.asked.contains(&range.start) || run.is_fetching());
        }
        let known =
            self.0.iter().position(|run| (run.asked.start..=run.asked.end).contains(&range.start));
        if known.is_none() && !is_miss {
            return;
        }
        let bandwidth_delay = folder.bandwidth_delay();
        let block = (2 * bandwidth_delay).clamp(SMALLEST_BLOCK, LARGEST_BLOCK).next_power_of_two();
        let mut run = match known {
            Some(index) => self.0.remove(index),
            None => {
                self.0.retain(|run| run.used.elapsed() < IDLE);
                self.0.truncate(MAX_RUNS - 1);
                Run::at(range.start / block * block)
            }
        };
        run.position = run.position.max(range.end);
        run.read += range.end - range.start;
        run.used = Instant::now();
        let window = (4 * run.read).min((16 * bandwidth_delay).clamp(WINDOW, MAX_AHEAD));
        // It goes on in steps, so that requests stay large.
        if run.asked.end < run.position.saturating_add(window / 2) {
            let size = folder.directory.members()[file].size.unverified();
            let end = run.position.saturating_add(window).checked_next_multiple_of(block);
            let next = run.asked.end..end.unwrap_or(size).min(size);
            if !next.is_empty() {
                run.asked.end = next.end;
                let fetch = folder.clone().fetch_ahead(file, next.into());
                let task = tokio::spawn(fetch);
                run.fetches.retain(|fetch| !fetch.is_finished());
                run.fetches.push(AbortOnDropHandle::new(task));
            }
        }
        self.0.insert(0, run);
    }
}

impl Run {
    fn is_fetching(&self) -> bool {
        self.fetches.iter().any(|fetch| !fetch.is_finished())
    }

    fn at(offset: u64) -> Self {
        let used = Instant::now();
        Self { asked: offset..offset, position: offset, read: 0, used, fetches: Vec::new() }
    }
}

impl Folder {
    /// Fetches what is not at hand of these ranges of a large file. A failure is left for a read to meet.
    pub(super) async fn fetch_ahead(self: Arc<Self>, file: usize, mut ranges: Ranges) {
        let hash = self.directory.members()[file].hash;
        ranges.subtract(&self.memory.held(hash).await.unwrap_or_default().ranges);
        if let Some(cache) = &self.remote.mirrors.cache {
            ranges.subtract(&cache.held(hash).await.unwrap_or_default().ranges);
        }
        if ranges.is_empty() {
            return;
        }
        let mut reader = self.remote.shared(hash).read(ranges, Pace::AnyOrder);
        while let Ok(Some((piece, _))) = reader.next().await {
            if self.memory.put(hash, vec![piece]).await.is_err() {
                return;
            }
        }
    }
}
