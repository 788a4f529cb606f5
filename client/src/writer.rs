//! Writes on a thread of its own, so that the disk and the network overlap.
//!
//! tokio's files would do that too, but they can report success on a full disk.

use bytes::Bytes;
use std::io;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

const QUEUE: usize = 8;

/// If it is dropped, what is queued is still written.
pub(crate) struct Writer<W> {
    queue: mpsc::Sender<(u64, Bytes)>,
    thread: JoinHandle<io::Result<W>>,
}

impl<W: Send + 'static> Writer<W> {
    /// `write` gets the output, an offset and the bytes for it.
    pub fn new(mut output: W, write: fn(&mut W, u64, &[u8]) -> io::Result<()>) -> Self {
        let (queue, mut receiver) = mpsc::channel::<(u64, Bytes)>(QUEUE);
        let thread = tokio::task::spawn_blocking(move || {
            while let Some((offset, bytes)) = receiver.blocking_recv() {
                write(&mut output, offset, &bytes)?;
            }
            Ok(output)
        });
        Self { queue, thread }
    }

    /// Queues a write. False means that one has failed, and `finish` will say how.
    pub async fn write(&self, offset: u64, bytes: Bytes) -> bool {
        self.queue.send((offset, bytes)).await.is_ok()
    }

    /// Waits for the queued writes, and gives the output back.
    pub async fn finish(self) -> io::Result<W> {
        drop(self.queue);
        self.thread.await?
    }
}
