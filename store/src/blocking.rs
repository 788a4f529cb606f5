//! The store for programs without tokio.
//!
//! ```
//! # #[cfg(feature = "disk")] {
//! # let scratch = tempfile::tempdir().unwrap();
//! # let folder = scratch.path();
//! let store = baostream_store::blocking::Store::open(folder)?;
//! let hash = store.put("hello, world")?;
//! assert_eq!(store.read(hash, 7..12)?, "world");
//! # }
//! # Ok::<(), baostream_store::Error>(())
//! ```

use crate::{Added, BlobReader, Entry, Error, Filter, Garbage, Held, Kept, Replaces};
use baostream_encoding::{GroupSize, Hash, Ranges};
use bytes::Bytes;
use futures_util::TryStreamExt;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{ops::Range, path::Path, time::Duration};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeekExt, AsyncWriteExt, ReadBuf};
use tokio::runtime::Handle;
use tokio_util::io::StreamReader;

/// A [`Store`](crate::Store) whose calls block. With a folder they do their work on
/// the caller's thread; buckets share one background thread for the network.
#[derive(Debug, Clone)]
pub struct Store {
    store: crate::Store,
    driver: Driver,
}

/// Reads and seeks in a blob like a file, and returns only verified bytes.
pub struct Reader {
    reader: BlobReader,
    driver: Driver,
}

/// A [`Writer`](crate::Writer) whose calls block.
#[derive(Debug)]
#[must_use = "nothing is stored without a commit"]
pub struct Writer {
    writer: crate::Writer,
    driver: Driver,
}

/// Declares methods that wait for their namesakes.
macro_rules! waiting {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("See [`Store::", stringify!($name), "`](crate::Store::", stringify!($name), ").")]
        pub fn $name(&self, $($argument: $type),*) -> Result<$output, Error> {
            self.driver.wait(self.store.$name($($argument),*))
        }
    )*};
}

impl Store {
    /// See [`Store::open`](crate::Store::open). For options, use
    /// [`Builder::open_blocking`](crate::Builder::open_blocking).
    pub fn open(location: impl AsRef<Path>) -> Result<Self, Error> {
        crate::Store::builder().open_blocking(location)
    }

    pub(crate) fn start(
        is_remote: bool,
        open: impl Future<Output = Result<crate::Store, Error>>,
    ) -> Result<Self, Error> {
        let driver = Driver(if is_remote { network()? } else { None });
        Ok(Self { store: driver.wait(open)?, driver })
    }

    /// See [`Store::with_progress`](crate::Store::with_progress).
    pub fn with_progress(&self, progress: impl Fn(u64) + Send + Sync + 'static) -> Self {
        Self { store: self.store.with_progress(progress), driver: self.driver.clone() }
    }

    /// See [`Store::with_filter`](crate::Store::with_filter).
    pub fn with_filter(&self, filter: Filter) -> Self {
        Self { store: self.store.with_filter(filter), driver: self.driver.clone() }
    }

    /// See [`Store::with_name`](crate::Store::with_name).
    pub fn with_name(&self, name: &str) -> Result<Self, Error> {
        let store = self.driver.wait(self.store.with_name(name))?;
        Ok(Self { store, driver: self.driver.clone() })
    }

    /// See [`Store::with_cache_shrunk_to`](crate::Store::with_cache_shrunk_to).
    pub fn with_cache_shrunk_to(&self, bytes: u64) -> Self {
        Self { store: self.store.with_cache_shrunk_to(bytes), driver: self.driver.clone() }
    }

    /// See [`Store::evictable`](crate::Store::evictable).
    pub fn evictable(&self) -> Result<Self, Error> {
        Ok(Self { store: self.store.evictable()?, driver: self.driver.clone() })
    }

    /// See [`Store::writer`](crate::Store::writer).
    pub fn writer(&self) -> Writer {
        Writer { writer: self.store.writer(), driver: self.driver.clone() }
    }

    waiting! {
        fn put(bytes: impl Into<Bytes>) -> Hash;
        fn put_many(blobs: impl IntoIterator<Item = impl Into<Bytes>>) -> Vec<Hash>;
        fn add(path: impl AsRef<Path>) -> Added;
        fn add_in_place(path: impl AsRef<Path>) -> Added;
        fn add_pack(hash: Hash, path: impl AsRef<Path>, packer: crate::Packer) -> u64;
        fn put_pack(hash: Hash, pack: impl Into<Bytes>) -> u64;
        fn get_many(hashes: &[Hash]) -> Vec<Bytes>;
        fn read(hash: Hash, range: Range<u64>) -> Bytes;
        fn export(hash: Hash, target: impl AsRef<Path>) -> ();
        fn stat(hash: Hash) -> Entry;
        fn entries(after: Option<Hash>, limit: usize) -> Vec<Entry>;
        fn remove(hash: Hash) -> Option<Kept>;
        fn remove_named(name: &str) -> Option<Kept>;
        fn remove_older_than(age: Duration) -> Garbage;
        fn remove_older_than_dry_run(age: Duration) -> Garbage;
        fn remove_withdrawn(age: Duration) -> Garbage;
        fn remove_withdrawn_dry_run(age: Duration) -> Garbage;
        fn set_name(name: &str, hash: Hash) -> ();
        fn set_name_if(name: &str, hash: Hash, replaces: Replaces) -> ();
        fn resolve(name: &str) -> Hash;
        fn remove_name(name: &str) -> Hash;
        fn names() -> Vec<(String, Hash)>;
        fn verify(hash: Hash) -> Ranges;
        fn usage() -> crate::Usage;
        fn check_catalogue() -> ();
        fn recover() -> crate::Recovered;
        fn gc() -> Garbage;
        fn gc_dry_run() -> Garbage;
    }

    /// See [`Store::get`](crate::Store::get).
    pub fn get(&self, hash: Hash) -> Result<Bytes, Error> {
        // That reads a small blob without opening it.
        self.get_many(&[hash]).map(|mut blobs| blobs.remove(0))
    }

    /// See [`Store::put_reader`](crate::Store::put_reader).
    pub fn put_reader(&self, reader: impl Read) -> Result<Hash, Error> {
        self.driver.wait(self.store.put_reader(AlwaysReady(Box::new(reader))))
    }

    /// See [`Store::import`](crate::Store::import).
    pub fn import(
        &self,
        hash: Hash,
        ranges: &Ranges,
        group: GroupSize,
        slice: impl Read,
    ) -> Result<Held, Error> {
        self.driver.wait(self.store.import(hash, ranges, group, AlwaysReady(Box::new(slice))))
    }

    /// Opens a whole blob, to stream it or seek in it.
    pub fn reader(&self, hash: Hash) -> Result<Reader, Error> {
        let reader = self.driver.wait(self.store.blob(hash))?.reader();
        Ok(Reader { reader, driver: self.driver.clone() })
    }

    /// The slice of `ranges` of a whole blob, for its receiver to verify.
    pub fn slice(
        &self,
        hash: Hash,
        ranges: &Ranges,
        group: GroupSize,
    ) -> Result<impl Read + Send + use<>, Error> {
        let slice = self.driver.wait(self.store.blob(hash))?.slice(ranges, group);
        Ok(Waiting(StreamReader::new(slice.map_err(io::Error::from)), self.driver.clone()))
    }
}

impl Writer {
    /// See [`Writer::commit`](crate::Writer::commit).
    pub fn commit(self) -> Result<Hash, Error> {
        self.driver.wait(self.writer.commit())
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.driver.wait(self.writer.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.driver.wait(self.writer.flush())
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.driver.wait(self.reader.read(buffer))
    }
}

impl Seek for Reader {
    fn seek(&mut self, seek: SeekFrom) -> io::Result<u64> {
        self.driver.wait(self.reader.seek(seek))
    }
}

/// Runs futures on the caller's thread, with a runtime's sockets if they need them.
#[derive(Debug, Clone)]
struct Driver(Option<Handle>);

impl Driver {
    fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        let _runtime = self.0.as_ref().map(Handle::enter);
        baostream_blob::block_on(work)
    }
}

#[cfg(feature = "bucket")]
fn network() -> Result<Option<Handle>, Error> {
    use tokio::runtime::{Builder, Runtime};
    static RUNTIME: std::sync::LazyLock<io::Result<Runtime>> = std::sync::LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(1).enable_all().build()
    });
    let runtime = RUNTIME.as_ref().map_err(|error| Error::Unreachable(error.into()))?;
    Ok(Some(runtime.handle().clone()))
}

#[cfg(not(feature = "bucket"))]
fn network() -> Result<Option<Handle>, Error> {
    Ok(None)
}

/// An async reader as a blocking one.
struct Waiting<R>(R, Driver);

impl<R: AsyncRead + Unpin> Read for Waiting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1.wait(self.0.read(buffer))
    }
}

/// A blocking reader as an async one, for a thread that may block.
struct AlwaysReady<R>(Box<R>);

impl<R: Read> AsyncRead for AlwaysReady<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            match self.0.read(output.initialize_unfilled()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return Poll::Ready(result.map(|count| output.advance(count))),
            }
        }
    }
}
