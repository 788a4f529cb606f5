//! Hashes a file in order while it is filled in any order, close behind the first gap.
//!
//! The bytes are read back, which costs little while they are in the page cache, and so no memory
//! holds those that came early.

use baostream_blob::unblock;
use baostream_encoding::{Ranges, ReadAt};
use baostream_protocol::Check;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

/// How much is read at a time, and how much is hashed before a thread is given back.
const READ: u64 = 256 << 10;
const STEP: u64 = 16 << 20;

/// A task that hashes a file as far as it is told to. Dropping it stops that.
pub(crate) struct Trail {
    until: watch::Sender<u64>,
    task: AbortOnDropHandle<io::Result<Check>>,
}

/// A file, with some ranges perhaps taken from another.
#[derive(Clone)]
pub(crate) struct Overlay {
    pub file: Arc<File>,
    pub patch: Option<(Arc<File>, Ranges)>,
}

impl Trail {
    pub fn start(content: Overlay, check: Check) -> Self {
        let (until, told) = watch::channel(0);
        Self { until, task: AbortOnDropHandle::new(tokio::spawn(follow(content, check, told))) }
    }

    /// Says that the bytes before `offset` are there, and will not change.
    pub fn advance(&self, offset: u64) {
        self.until.send_replace(offset);
    }

    /// Waits until all `size` bytes are hashed.
    pub async fn finish(self, size: u64) -> io::Result<Check> {
        self.advance(size);
        drop(self.until);
        self.task.await.map_err(io::Error::other)?
    }
}

async fn follow(
    content: Overlay,
    mut check: Check,
    mut told: watch::Receiver<u64>,
) -> io::Result<Check> {
    let mut position = 0;
    // This fails only once the sender has gone, and its last word is not past the position.
    while let Ok(until) = told.wait_for(|until| *until > position).await.map(|until| *until) {
        let range = position..until.min(position + STEP);
        position = range.end;
        let content = content.clone();
        let step = move || {
            for part in content.parts(&range.into()) {
                check.update(&part?.1);
            }
            Ok::<_, io::Error>(check)
        };
        check = unblock(step).await?;
    }
    Ok(check)
}

impl Overlay {
    pub fn of(file: Arc<File>) -> Self {
        Self { file, patch: None }
    }

    /// The bytes of `ranges` in small parts, each with its offset. This blocks.
    pub fn parts(&self, ranges: &Ranges) -> impl Iterator<Item = io::Result<(u64, Vec<u8>)>> {
        ranges.iter().flat_map(move |range| {
            let starts = range.clone().step_by(READ as usize);
            starts.map(move |start| Ok((start, self.read(start..range.end.min(start + READ))?)))
        })
    }

    /// This blocks.
    pub fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(range.start, &mut bytes)?;
        if let Some((patch, ranges)) = &self.patch {
            for part in ranges.within(range.clone()) {
                let place = (part.start - range.start) as usize..(part.end - range.start) as usize;
                patch.read_exact_at(part.start, &mut bytes[place])?;
            }
        }
        Ok(bytes)
    }
}
