//! Reads a blob at any position.

use crate::error::Failure;
use crate::process::Owned;
use crate::wait::wait;
use baostream_blob::{Blob, BlobReader};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use std::future::poll_fn;
use tokio::{sync::Mutex, task::yield_now};

/// Giving up the GIL would cost more than copying up to this many bytes does.
const SMALL: usize = 16 << 10;

/// The position is the caller's to keep, so that it outlives a fork or a failed read.
#[pyclass(module = "baostream._native")]
pub struct Reader {
    #[pyo3(get)]
    size: u64,
    is_member: bool,
    /// PyO3 wants `Sync`, which a reader is not. It is never locked.
    reader: Owned<Mutex<BlobReader>>,
}

impl Reader {
    pub fn new(blob: Blob, is_member: bool) -> Self {
        let reader = Owned::new(blob.reader().for_random_access().into());
        Self { size: blob.verified_len().get(), is_member, reader }
    }
}

#[pymethods]
impl Reader {
    /// The `len` bytes at `start`, or as many as there are. The caller will go on to `end`.
    fn read<'py>(
        &mut self,
        py: Python<'py>,
        start: u64,
        len: u64,
        end: u64,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let len = len.min(self.size.saturating_sub(start)).try_into()?;
        let reader = self.reader.get_mut()?.get_mut();
        match reader.held_from(start).get(..len) {
            Some(bytes) if len <= SMALL => Ok(PyBytes::new(py, bytes)),
            _ => PyBytes::new_with(py, len, |output| {
                wait(py, fill(reader, start, output, end, self.is_member))
            }),
        }
    }

    /// How many bytes from `start` on are at hand, up to and with the first newline if `is_line`.
    /// It fetches some if there are none, and so gives 0 only at the end.
    fn available(&mut self, py: Python<'_>, start: u64, is_line: bool) -> PyResult<usize> {
        let reader = self.reader.get_mut()?.get_mut();
        if start < self.size && reader.held_from(start).is_empty() {
            wait(py, fill(reader, start, &mut [0], start + 1, self.is_member))?;
        }
        let held = reader.held_from(start);
        let newline = is_line.then(|| held.iter().position(|byte| *byte == b'\n')).flatten();
        Ok(newline.map_or(held.len(), |index| index + 1))
    }
}

/// Fills `output` with the bytes at `start`, all of which lie in the blob.
async fn fill(
    reader: &mut BlobReader,
    mut start: u64,
    mut output: &mut [u8],
    end: u64,
    is_member: bool,
) -> Result<(), Failure> {
    while !output.is_empty() {
        let fetched = poll_fn(|cx| reader.poll_fetch(cx, start..end)).await;
        fetched.map_err(|error| Failure::of_read(error, is_member))?;
        start += std::io::Write::write(&mut output, reader.held_from(start))? as u64;
        // A store can be ready for gigabytes on end, and Ctrl-C must get its turn.
        if !output.is_empty() {
            yield_now().await;
        }
    }
    Ok(())
}
