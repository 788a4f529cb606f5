//! Hashes and publishes what is on this machine.

use crate::arguments::{Selection, invalid};
use crate::error::Failure;
use crate::feed::Signing;
use crate::process::Process;
use crate::wait::{Meter, run};
use baostream_blob::{Error, unblock};
use baostream_encoding::{Hash, Mode, Params};
use baostream_files::{Counted, Scan, Skipped, hash_file, read_trace};
use baostream_publish::{FeedEvent, Packer, Publisher};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use std::path::PathBuf;

#[pyfunction]
pub fn hash_bytes(
    py: Python<'_>,
    bytes: PyBackedBytes,
    progress: Option<&Bound<'_, PyAny>>,
) -> PyResult<String> {
    let hash = move |meter: Meter| {
        meter.set_total(bytes.len() as u64);
        Params::default().hash_file(Counted(&bytes[..], &counter(meter)))
    };
    run(py, progress, |meter| unblock(move || Ok(hash(meter)?.hash().to_string())))
}

#[pyfunction]
pub fn hash_path(
    py: Python<'_>,
    path: PathBuf,
    selection: Selection,
    progress: Option<&Bound<'_, PyAny>>,
) -> PyResult<String> {
    let process = Process::current(py)?;
    let filter = selection.filter()?;
    let hash = move |meter: Meter| -> Result<Hash, Error> {
        if !path.is_dir() {
            meter.set_total(path.metadata().map_or(0, |metadata| metadata.len()));
            return Ok(hash_file(&path, &counter(meter))?.hash());
        }
        let scan = Scan::filtered(&path, &filter)?;
        warn_of(process, &scan.skipped);
        meter.set_total(scan.size());
        let listing = scan.hash(&counter(meter))?.to_bytes();
        Ok(Mode::PLAIN.hasher().update(&listing).finalize())
    };
    run(py, progress, |meter| unblock(move || Ok(hash(meter)?.to_string())))
}

/// Whether to make a pack, and how.
#[derive(FromPyObject)]
pub struct Packing {
    pack: bool,
    olds: Vec<PathBuf>,
    level: Option<i64>,
    trace: Option<PathBuf>,
}

#[pyfunction]
#[allow(clippy::too_many_arguments)]
pub fn publish(
    py: Python<'_>,
    path: PathBuf,
    out: Option<PathBuf>,
    selection: Selection,
    packing: Packing,
    signing: Option<Signing>,
    accept_changes: bool,
    progress: Option<&Bound<'_, PyAny>>,
) -> PyResult<String> {
    let publisher = Publisher::new().filter(selection.filter()?).accept_changes(accept_changes);
    let mut publisher = out.into_iter().fold(publisher, Publisher::out);
    let Packing { pack, olds, level, trace } = packing;
    let is_packed = pack || !olds.is_empty() || level.is_some() || trace.is_some();
    let level = level.map(u8::try_from).transpose();
    let level = level.map_err(|_| invalid("a pack's level is from 1 to 19"))?;
    let packer = level.into_iter().fold(Packer::new(), Packer::level);
    let packer = olds.into_iter().fold(packer, Packer::from);
    let trace = trace.as_deref().map(read_trace).transpose().map_err(Failure::from)?;
    let packer = trace.into_iter().fold(packer, Packer::trace);
    let process = Process::current(py)?;
    run(py, progress, |meter| {
        if is_packed {
            let meter = meter.clone();
            publisher = publisher.pack(packer.progress(move |_, _| meter.stop_if_interrupted()));
        }
        let publisher = publisher.progress(move |done, total| {
            meter.stop_if_interrupted();
            meter.set_total(total);
            meter.reach(done.min(total));
        });
        async move {
            let Some(signing) = signing else {
                let published = unblock(move || publisher.publish(path)).await?;
                warn_of(process, &published.skipped);
                return Ok(published.hash.to_string());
            };
            let writer = unblock(|| signing.writer(publisher)).await?.on_event(|event| {
                if let FeedEvent::Skipped(skipped) = event {
                    warn_of(process, std::slice::from_ref(skipped));
                }
            });
            Ok(writer.publish(path).await?.hash().to_string())
        }
    })
}

/// A progress callback for work that blocks.
pub fn counter(meter: Meter) -> impl Fn(u64) + Send + Sync + 'static {
    move |bytes| {
        meter.stop_if_interrupted();
        meter.add(bytes);
    }
}

pub fn warn_of(process: &Process, skipped: &[Skipped]) {
    for skipped in skipped {
        process.warn(skipped.to_string());
    }
}
