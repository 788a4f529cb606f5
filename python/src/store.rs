//! A store, in a folder or a bucket.

use crate::arguments::{self, Selection};
use crate::error::Failure;
use crate::local::{counter, warn_of};
use crate::process::{Owned, Process};
use crate::reader::Reader;
use crate::wait::run;
use baostream_blob::Error;
use baostream_store::{self as store, Hash};
use bytes::Bytes;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

/// How many hashes are listed at one time.
const PAGE: usize = 10_000;

#[pyclass(frozen, module = "baostream._native")]
pub struct Store(Owned<store::Store>);

impl Store {
    fn call<T: Send + 'static, F: Future<Output = Result<T, Error>> + Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(store::Store) -> F,
    ) -> PyResult<T> {
        let store = self.0.get()?;
        run(py, None, |meter| {
            let work = work(store.with_progress(counter(meter)));
            async { work.await.map_err(Failure::from) }
        })
    }
}

#[pymethods]
impl Store {
    #[new]
    fn new(
        py: Python<'_>,
        location: PathBuf,
        quota: Option<u64>,
        bucket_options: HashMap<String, String>,
        is_evictable: bool,
    ) -> PyResult<Self> {
        let mut builder = store::Store::builder();
        if let Some(bytes) = quota {
            builder = builder.quota(bytes);
        }
        for (variable, value) in &bucket_options {
            builder = builder.bucket_option(variable, value);
        }
        let store = run(py, None, |_| async move {
            let store = builder.open(location).await?;
            Ok(if is_evictable { store.evictable()? } else { store })
        })?;
        Ok(Self(Owned::new(store)))
    }

    fn put(&self, py: Python<'_>, bytes: PyBackedBytes, name: Option<String>) -> PyResult<String> {
        self.call(py, |store| async move {
            naming(store, name).await?.put(Bytes::from_owner(bytes)).await.map(hex)
        })
    }

    /// Stores what `read` returns, until that is empty.
    fn put_parts(
        &self,
        py: Python<'_>,
        read: &Bound<'_, PyAny>,
        name: Option<String>,
    ) -> PyResult<String> {
        let mut writer =
            self.call(py, |store| async move { Ok(naming(store, name).await?.writer()) })?;
        loop {
            let part: PyBackedBytes = read.call0()?.extract()?;
            if part.is_empty() {
                return self.call(py, |_| async move { writer.commit().await.map(hex) });
            }
            writer = self.call(py, |_| async move { writer.add(&part).await.map(|()| writer) })?;
        }
    }

    fn check_name(&self, py: Python<'_>, name: String) -> PyResult<()> {
        self.call(py, |store| async move { store.with_name(&name).await.map(drop) })
    }

    fn add(
        &self,
        py: Python<'_>,
        path: PathBuf,
        selection: Selection,
        name: Option<String>,
    ) -> PyResult<String> {
        let process = Process::current(py)?;
        let filter = selection.filter()?;
        self.call(py, |store| async move {
            let added = naming(store, name).await?.with_filter(filter).add(path).await?;
            warn_of(process, &added.skipped);
            Ok(hex(added.hash))
        })
    }

    fn reader(&self, py: Python<'_>, hash: &str) -> PyResult<Reader> {
        let hash = arguments::hash(hash)?;
        self.call(py, |store| async move { store.blob(hash).await })
            .map(|blob| Reader::new(blob, false))
    }

    fn export(&self, py: Python<'_>, hash: &str, path: PathBuf) -> PyResult<()> {
        let hash = arguments::hash(hash)?;
        let result = self.call(py, |store| async move { Ok(store.export(hash, path).await) })?;
        let failure = |error| {
            let is_member = matches!(error, Error::NotFound(missing) if missing != hash);
            Failure::of_read(error, is_member)
        };
        Ok(result.map_err(failure)?)
    }

    fn has(&self, py: Python<'_>, hash: &str) -> PyResult<bool> {
        let hash = arguments::hash(hash)?;
        self.call(py, |store| async move {
            match store.stat(hash).await {
                Err(Error::NotFound(_)) => Ok(false),
                entry => Ok(entry?.held.is_whole()),
            }
        })
    }

    /// The next page of blobs, each with whether it is whole.
    fn page(&self, py: Python<'_>, after: Option<&str>) -> PyResult<Vec<(String, bool)>> {
        let after = after.map(arguments::hash).transpose()?;
        let entries = self.call(py, |store| async move { store.entries(after, PAGE).await })?;
        Ok(entries.iter().map(|entry| (hex(entry.hash), entry.held.is_whole())).collect())
    }

    fn remove(&self, py: Python<'_>, hash: &str) -> PyResult<bool> {
        let hash = arguments::hash(hash)?;
        self.call(py, |store| async move { Ok(store.remove(hash).await?.is_none()) })
    }

    fn remove_older_than(&self, py: Python<'_>, age: Duration) -> PyResult<Vec<String>> {
        let garbage = self.call(py, |store| async move { store.remove_older_than(age).await })?;
        Ok(garbage.blobs.into_iter().map(hex).collect())
    }

    fn set_name(&self, py: Python<'_>, name: String, hash: &str) -> PyResult<()> {
        let hash = arguments::hash(hash)?;
        self.call(py, |store| async move { store.set_name(&name, hash).await })
    }

    fn resolve(&self, py: Python<'_>, name: String) -> PyResult<String> {
        self.call(py, |store| async move { store.resolve(&name).await }).map(hex)
    }

    fn remove_name(&self, py: Python<'_>, name: String) -> PyResult<()> {
        self.call(py, |store| async move { store.remove_name(&name).await.map(drop) })
    }

    fn names(&self, py: Python<'_>) -> PyResult<Vec<(String, String)>> {
        let names = self.call(py, |store| async move { store.names().await })?;
        Ok(names.into_iter().map(|(name, hash)| (name, hex(hash))).collect())
    }

    fn gc(&self, py: Python<'_>) -> PyResult<u64> {
        self.call(py, |store| async move { Ok(store.gc().await?.bytes) })
    }
}

async fn naming(store: store::Store, name: Option<String>) -> Result<store::Store, Error> {
    match name {
        Some(name) => store.with_name(&name).await,
        None => Ok(store),
    }
}

fn hex(hash: Hash) -> String {
    hash.to_string()
}

/// The store that a mount uses unless it is given one.
#[pyfunction]
pub fn default_cache() -> Option<std::path::PathBuf> {
    baostream_store::Store::default_cache_location()
}
