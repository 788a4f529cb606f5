//! The client for programs without tokio.
//!
//! ```
//! use baostream_client::{Client, blocking::Remote};
//! use std::io::{Read, Seek, SeekFrom};
//!
//! # let blob = baostream_harness::data(100_000);
//! # let host = baostream_harness::Host::honest(&blob);
//! # let (url, hash, folder) = (host.url(), baostream_harness::hash(&blob), tempfile::tempdir()?);
//! # let path = folder.path().join("movie.mp4");
//! let remote = Remote::new(Client::new()?.remote([url.parse()?]))?;
//! let (mut reader, mut trailer) = (remote.reader(hash)?, Vec::new());
//! reader.seek(SeekFrom::End(-4))?;
//! reader.read_to_end(&mut trailer)?;
//!
//! remote.wait(|remote| remote.download(hash).to_file(&path))?;
//! # assert_eq!(trailer, blob[99_996..]);
//! # assert_eq!(std::fs::read(path)?, blob);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use crate::{BlobReader, Error, Hash};
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncSeekExt};

/// A [`Remote`](crate::Remote) whose calls block. Its clones and readers share one thread,
/// which reads ahead for them.
#[derive(Debug, Clone)]
pub struct Remote {
    remote: crate::Remote,
    runtime: Arc<Runtime>,
}

/// Reads and seeks in a blob like a file, and returns only verified bytes. Tampering is an
/// error of the kind `InvalidData` that holds an [`Error`].
pub struct Reader {
    reader: BlobReader,
    runtime: Arc<Runtime>,
}

#[derive(Debug)]
struct Runtime(Option<tokio::runtime::Runtime>);

impl Remote {
    /// Starts the thread for `remote`.
    pub fn new(remote: crate::Remote) -> io::Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Self { remote, runtime: Arc::new(Runtime(Some(runtime))) })
    }

    /// Verifies a blob's length, and opens it at its start.
    pub fn reader(&self, hash: Hash) -> Result<Reader, Error> {
        let reader = self.wait(|remote| remote.blob(hash))?.reader();
        Ok(Reader { reader, runtime: self.runtime.clone() })
    }

    /// Waits for any other work of the remote: a download, an audit or a push.
    pub fn wait<'a, F: Future>(&'a self, work: impl FnOnce(&'a crate::Remote) -> F) -> F::Output {
        self.runtime.wait(async { work(&self.remote).await })
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.runtime.wait(self.reader.read(buffer))
    }
}

impl Seek for Reader {
    fn seek(&mut self, seek: SeekFrom) -> io::Result<u64> {
        self.runtime.wait(self.reader.seek(seek))
    }
}

// tokio's own ways to wait and to end would panic on a thread of another runtime.
impl Runtime {
    fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        let _context = self.0.as_ref().map(|runtime| runtime.enter());
        futures_executor::block_on(tokio::task::coop::unconstrained(work))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
