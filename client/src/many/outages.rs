//! The record of outages that the downloads of many blobs share.

use crate::Error;
use crate::mirrors::Mirrors;
use baostream_protocol::fetch::{self, Failure};
use std::sync::{Mutex, MutexGuard, PoisonError};

#[derive(Default)]
pub(crate) struct Outages(Mutex<fetch::Outages>);

impl Outages {
    /// Fails if `mirrors` are all down, so that no download from them is to be started.
    pub fn check(&self, mirrors: &Mirrors) -> Result<(), Error> {
        match self.known().faults(mirrors.with_data()) {
            Some(faults) => Err(mirrors.error(Failure::new(0, faults.to_vec()))),
            None => Ok(()),
        }
    }

    /// Notes how a download from `mirrors` has ended.
    pub fn note<T>(&self, mirrors: &Mirrors, result: &Result<T, Error>) {
        let faults = match result.as_ref().err().and_then(Error::report) {
            Some(report) => report.faults.iter().map(|(_, fault)| fault.clone()).collect(),
            None => Vec::new(),
        };
        self.known().note(mirrors.with_data(), faults);
    }

    fn known(&self) -> MutexGuard<'_, fetch::Outages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
