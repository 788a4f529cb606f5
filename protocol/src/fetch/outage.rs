//! The rule for outages. Without it, each of a million blobs would wait through its own retries.

use super::{Fault, Head};
use crate::Mirror;
use std::collections::HashMap;
use url::Origin;

/// Mirrors that have failed so many blobs in a row, for no fault of those blobs, are down.
pub(super) const DOWN_AFTER: usize = 32;

/// The sets of mirrors that keep failing.
#[derive(Debug, Default)]
pub struct Outages(HashMap<Vec<Origin>, Outage>);

#[derive(Debug, Default)]
struct Outage {
    /// How many blobs have failed in a row.
    count: usize,
    /// Each mirror's fault with the last of them.
    faults: Vec<Fault>,
}

impl Outages {
    /// The fault of each mirror, if they are all down, so that no blob is to be asked of them.
    pub fn faults(&self, mirrors: &[Mirror]) -> Option<&[Fault]> {
        if self.0.is_empty() {
            return None;
        }
        let outage = self.0.get(&origins(mirrors))?;
        (outage.count >= DOWN_AFTER).then_some(&outage.faults)
    }

    /// Notes how the fetch of a blob has ended: with each mirror's fault, or with none.
    pub fn note(&mut self, mirrors: &[Mirror], faults: Vec<Fault>) {
        let is_outage =
            |fault: &Fault| !fault.failed_verification() && fault.is_transient(&Head::default());
        if faults.len() == mirrors.len() && faults.iter().all(is_outage) {
            let outage = self.0.entry(origins(mirrors)).or_default();
            outage.count += 1;
            outage.faults = faults;
        } else {
            self.0.remove(&origins(mirrors));
        }
    }
}

fn origins(mirrors: &[Mirror]) -> Vec<Origin> {
    mirrors.iter().map(|mirror| mirror.origin()).collect()
}
