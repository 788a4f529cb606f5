//! A mount, for the process that `baostream.mount` starts.

use crate::arguments::{self, parse};
use crate::error::Failure;
use crate::process::Process;
use crate::remote::Remote;
use crate::wait::wait;
use baostream_blob::unblock;
use baostream_client::Error;
use baostream_mount::MountOptions;
use pyo3::prelude::*;
use std::error::Error as _;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(FromPyObject)]
pub struct Options {
    folder: PathBuf,
    hash: Option<String>,
    signer: Option<String>,
    follow: bool,
    record: Option<PathBuf>,
    prefetch: Option<PathBuf>,
    allow_other: bool,
    unsafe_links: bool,
}

/// Mounts, calls `ready` with the folder's path, and serves until standard input has a line or ends.
#[pyfunction]
pub fn mount(
    py: Python<'_>,
    mirrors: &Remote,
    job: Options,
    ready: &Bound<'_, PyAny>,
) -> PyResult<()> {
    let process = Process::current(py)?;
    let remote = mirrors.named()?;
    let versions =
        match job.signer.as_deref().map(parse::<baostream_client::Signers>).transpose()? {
            Some(signer) => remote.versions(signer, job.follow).map_err(Failure::from)?,
            None => remote.version(job.hash.as_deref().map(arguments::hash).transpose()?),
        };
    let mut options = MountOptions::default();
    options.allows_others = job.allow_other;
    options.allows_any_link = job.unsafe_links;
    options.record = job.record;
    let trace = job.prefetch.as_deref().map(baostream_files::read_trace).transpose();
    options.prefetch = trace.map_err(Failure::from)?;
    options.on_failure = Arc::new(|error: Error| {
        let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
        process.warn(format!("cannot read {error}{cause}"));
    });
    let mut stop = process.runtime.spawn(unblock(|| drop(std::io::stdin().lines().next())));
    let mount = wait(py, async {
        tokio::select! {
            mount = baostream_mount::Mount::start(versions, job.folder, options) => Ok(Some(mount?)),
            _ = &mut stop => Ok(None),
        }
    })?;
    let Some(mount) = mount else { return Ok(()) };
    ready.call1((mount.path(),))?;
    wait(py, async { Ok(mount.serve(async { _ = stop.await }).await?) })
}
