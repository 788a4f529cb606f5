//! A client, and the blobs and directories on a set of mirrors.

use crate::arguments::{self, invalid, parse};
use crate::directory;
use crate::error::Failure;
use crate::process::{Owned, Process};
use crate::reader::Reader;
use crate::wait::{Meter, run, wait};
use baostream_client::{self as client, Blob, Event, Feed, Hash, Version};
use baostream_protocol::{Directory, DirectoryError};
use baostream_store::{Builder, Store};
use futures_util::FutureExt;
use futures_util::stream::{self, StreamExt, TryStreamExt};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::num::{NonZeroU64, NonZeroUsize};
use std::{path::PathBuf, sync::Arc, time::Duration};

/// How many ranges are read at once.
const PARALLEL: usize = 32;
/// The longest timeout, and the one that stands for any longer.
const YEAR: f64 = 365.0 * 86400.0;

#[derive(FromPyObject)]
pub struct Connection {
    token: Option<String>,
    headers: Vec<(String, String)>,
    proxy: Option<String>,
    certificates: Option<Vec<u8>>,
    timeout: f64,
    retries: i64,
    connections: Option<i64>,
    limit_rate: Option<i64>,
    packs: bool,
    allow_http: bool,
    store: Option<PathBuf>,
    quota: Option<u64>,
    offline: bool,
}

#[pyclass(frozen, module = "baostream._native")]
pub struct Client {
    client: Owned<client::Client>,
    cache: Owned<Option<Arc<Store>>>,
}

#[pymethods]
impl Client {
    #[new]
    fn new(py: Python<'_>, options: Connection) -> PyResult<Self> {
        let timeout = Some(options.timeout).filter(|seconds| *seconds > 0.0);
        let timeout = timeout.ok_or_else(|| invalid("timeout must be above 0 seconds"))?;
        let retries = u32::try_from(options.retries.min(u32::MAX.into()));
        let mut builder = client::Client::builder()
            .for_random_access()
            .buckets(baostream_store::BucketKeys::default())
            .timeout(Duration::from_secs_f64(timeout.min(YEAR)))
            .retries(retries.map_err(|_| invalid("retries must not be negative"))?);
        for (name, value) in options.headers {
            builder = builder.header(name, value);
        }
        if let Some(token) = &options.token {
            builder = builder.token(&parse(token)?);
        }
        if let Some(url) = options.proxy {
            builder = builder.proxy(url);
        }
        if let Some(pem) = options.certificates {
            builder = builder.trust(pem);
        }
        if let Some(most) = options.connections {
            let most = most.try_into().ok().and_then(NonZeroUsize::new);
            builder =
                builder.connections(most.ok_or_else(|| invalid("connections must be above 0"))?);
        }
        if let Some(rate) = options.limit_rate {
            let rate = rate.try_into().ok().and_then(NonZeroU64::new);
            builder =
                builder.limit_rate(rate.ok_or_else(|| invalid("limit_rate must be above 0"))?);
        }
        if options.allow_http {
            builder = builder.allow_http();
        }
        if !options.packs {
            builder = builder.without_packs();
        }
        if options.offline {
            builder = builder.offline();
        }
        if options.store.as_ref().is_some_and(Store::is_bucket) {
            return Err(invalid("a bucket cannot be a cache; give store= a folder"));
        }
        wait(py, async {
            let client = Owned::new(builder.build()?);
            let store = options.quota.into_iter().fold(Store::builder(), Builder::quota);
            let cache = match options.store {
                Some(folder) => Some(store.must_exist(options.offline).open(folder).await?.into()),
                None => None,
            };
            Ok(Self { client, cache: Owned::new(cache) })
        })
    }

    /// Waits until its cache has all that has been read. In a forked child it does nothing.
    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        let Ok(client) = self.client.get() else { return Ok(()) };
        wait(py, client.saved().map(Ok))
    }

    /// With the text of a feed, the URLs stand for what that names. If the first is a pin, and it
    /// is given as `pinned` with any hash and whether to trust its host, they stand for its data.
    fn remote(
        &self,
        py: Python<'_>,
        urls: Vec<String>,
        feed: Option<&[u8]>,
        pinned: Option<(Option<String>, bool)>,
    ) -> PyResult<Remote> {
        let process = Process::current(py)?;
        let urls = arguments::mirrors(&urls)?;
        if urls.is_empty() {
            return Err(invalid("give at least one mirror"));
        }
        let given = self.with_urls(urls)?.on_event(move |event| warn(process, event));
        given.check_credentials().map_err(Failure::from)?;
        let version = match (feed.map(Feed::parse).transpose().map_err(invalid)?, pinned) {
            (Some(feed), _) => Some(wait(py, async { Ok(Version::of_feed(&given, feed).await?) })?),
            (None, Some((hash, trusts))) => {
                let hash = hash.as_deref().map(arguments::hash).transpose()?;
                let mut versions = if trusts { given.trusted() } else { given.version(hash) };
                wait(py, async { Ok(versions.next().await?) })?
            }
            (None, None) => None,
        };
        if let Some(version) = &version {
            version.check_places().map_err(Failure::from)?;
        }
        let hash = version.as_ref().and_then(|version| version.hash).map(|it| it.to_string());
        let named = version.map_or(given, |version| version.remote);
        let member = named.first_url().map_err(Failure::from)?.member().map(str::to_owned);
        let has_store = self.cache.get()?.is_some();
        Ok(Remote { member, hash, has_store, remotes: Owned::new([named.bases(), named]) })
    }

    /// For a list that has URLs of its own.
    fn without_urls(&self) -> PyResult<Remote> {
        let remote = self.with_urls(Vec::new())?;
        let has_store = self.cache.get()?.is_some();
        Ok(Remote {
            member: None,
            hash: None,
            has_store,
            remotes: Owned::new([remote.clone(), remote]),
        })
    }
}

impl Client {
    fn with_urls(&self, urls: Vec<client::Mirror>) -> PyResult<client::Remote> {
        let remote = self.client.get()?.remote(urls);
        Ok(match self.cache.get()? {
            Some(store) => remote.with_cache(store.clone()),
            None => remote,
        })
    }
}

/// `remote`, with its downloads counted on `meter`.
pub fn watched(remote: client::Remote, process: &'static Process, meter: Meter) -> client::Remote {
    remote.on_event(move |event| match event {
        Event::Total(bytes) => meter.set_total(bytes),
        Event::Transferred(bytes) | Event::Reused(bytes) => meter.add(bytes),
        Event::Discarded(bytes) => meter.subtract(bytes),
        _ => warn(process, event),
    })
}

/// Tells of a mirror that lies, even if another makes up for it.
fn warn(process: &Process, event: Event<'_>) {
    match event {
        Event::Fault(mirror, fault) if fault.is_lie() => process.warn(format!("{mirror} {fault}")),
        Event::Waiting(error) => process.warn(format!("waiting, since {error}")),
        Event::NotCached(why) => process.warn(format!("cannot write to the cache: {why}")),
        Event::BadPack(mirror, why) => process.warn(format!("the pack of {mirror} is bad: {why}")),
        _ => {}
    }
}

/// The URLs as they were given, and their hosts as bases for the members of a directory.
#[pyclass(frozen, module = "baostream._native")]
pub struct Remote {
    /// The path in a directory that the first URL names.
    pub member: Option<String>,
    /// What their feed or pin names.
    #[pyo3(get)]
    hash: Option<String>,
    pub has_store: bool,
    remotes: Owned<[client::Remote; 2]>,
}

/// A blob's hash, and whether it is a member of a directory.
type Address = (String, bool);

impl Remote {
    pub fn named(&self) -> PyResult<&client::Remote> {
        Ok(&self.remotes.get()?[1])
    }

    fn locate(&self, (hash, is_member): &Address) -> PyResult<(&client::Remote, Hash)> {
        let [bases, named] = self.remotes.get()?;
        Ok((if *is_member { bases } else { named }, arguments::hash(hash)?))
    }

    async fn blob(&self, address: &Address) -> Result<Blob, Failure> {
        let (remote, hash) = self.locate(address)?;
        remote.blob(hash).await.map_err(|error| Failure::of_read(error, address.1))
    }
}

#[pymethods]
impl Remote {
    /// The text of the newest feed that `signer` has signed.
    fn latest(&self, py: Python<'_>, signer: &str) -> PyResult<Vec<u8>> {
        let remote = self.named()?;
        let signers: baostream_client::Signers = parse(signer)?;
        let latest =
            async { Ok(remote.subscribe(signers.first())?.or_signers(signers).latest().await?) };
        let feed = wait(py, latest)?;
        Ok(feed.as_bytes().into())
    }

    /// What the first URL names under `hash`.
    fn follow(&self, py: Python<'_>, hash: &str) -> PyResult<Address> {
        let remote = self.named()?;
        let hash = arguments::hash(hash)?;
        let failure = |error| Failure::of_read(error, self.member.is_some());
        let (_, found) = wait(py, async { remote.follow(hash).await.map_err(failure) })?;
        Ok((found.to_string(), found != hash))
    }

    fn reader(&self, py: Python<'_>, address: Address) -> PyResult<Reader> {
        wait(py, self.blob(&address)).map(|blob| Reader::new(blob, address.1))
    }

    /// Downloads a blob to a file.
    fn save(
        &self,
        py: Python<'_>,
        address: Address,
        path: PathBuf,
        progress: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let (process, (remote, hash)) = (Process::current(py)?, self.locate(&address)?);
        run(py, progress, |meter| {
            let download = watched(remote.clone(), process, meter).download(hash);
            let failure = move |error| Failure::of_read(error, address.1);
            async move { download.to_file(path).await.map(drop).map_err(failure) }
        })
    }

    /// A blob's size, and its directory if it is one.
    fn describe(
        &self,
        py: Python<'_>,
        hash: &str,
    ) -> PyResult<(u64, Option<directory::Directory>)> {
        let remote = self.named()?;
        let hash = arguments::hash(hash)?;
        wait(py, async {
            let (blob, directory) = open(remote, hash).await?;
            Ok((blob.verified_len().get(), directory.map(directory::Directory)))
        })
    }

    /// Reads ranges side by side, with bounds as in a slice. Each gives bytes or an exception.
    fn read_ranges(
        &self,
        py: Python<'_>,
        ranges: Vec<(Address, i64, i64)>,
    ) -> PyResult<Vec<Py<PyAny>>> {
        let read = |index: usize| {
            let (address, start, end) = &ranges[index];
            async move {
                let blob = self.blob(address).await?;
                let offset = |bound: i64| match bound {
                    0.. => bound.unsigned_abs(),
                    _ => blob.verified_len().get().saturating_sub(bound.unsigned_abs()),
                };
                let parts = blob.bytes(offset(*start)..offset(*end)).try_collect().await;
                parts.map_err(|error| Failure::of_read(error, address.1))
            }
        };
        let all = stream::iter(0..ranges.len()).map(read).buffered(PARALLEL);
        let results: Vec<Result<Vec<_>, Failure>> = wait(py, async { Ok(all.collect().await) })?;
        let to_python = |result: Result<Vec<_>, Failure>| match result {
            Ok(parts) => Ok(join(py, parts)?.into_any().unbind()),
            Err(failure) => Ok(PyErr::from(failure).into_value(py).into_any()),
        };
        results.into_iter().map(to_python).collect()
    }
}

/// A blob, and its directory if it is one.
pub async fn open(
    remote: &client::Remote,
    hash: Hash,
) -> Result<(Blob, Option<Directory>), client::Error> {
    let blob = remote.blob(hash).await?;
    match blob.directory().await {
        Err(baostream_client::Error::Directory(DirectoryError::NotADirectory)) => Ok((blob, None)),
        directory => Ok((blob, Some(directory?))),
    }
}

fn join(py: Python<'_>, parts: Vec<bytes::Bytes>) -> PyResult<Bound<'_, PyBytes>> {
    PyBytes::new_with(py, parts.iter().map(|part| part.len()).sum(), |mut output| {
        Ok(parts.into_iter().try_for_each(|part| std::io::Write::write_all(&mut output, &part))?)
    })
}
