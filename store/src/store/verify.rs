//! Finds rot.

use super::{Store, backend::Found};
use crate::Error;
use baostream_blob::verified;
use baostream_encoding::{GroupSize, Hash, Layout, Ranges};
use futures_util::StreamExt;
use std::ops::Range;

const GROUP: u64 = GroupSize::DEFAULT.bytes();

impl Store {
    /// Reads all that is held of a blob, and returns the ranges that are damaged,
    /// in whole groups. Adding the content again repairs them.
    ///
    /// A cached or partial blob loses its damaged ranges, so that they are fetched again.
    pub async fn verify(&self, hash: Hash) -> Result<Ranges, Error> {
        let damaged = match self.backend.clone().reopen(hash).await {
            Ok(found) => self.damage(hash, &found).await?,
            Err(Error::Damaged { .. }) => self.stat(hash).await?.held.ranges,
            Err(error) => return Err(error),
        };
        if !damaged.is_empty() {
            self.backend.clone().distrust(hash, damaged.clone()).await?;
        }
        Ok(damaged)
    }

    async fn damage(&self, hash: Hash, found: &Found) -> Result<Ranges, Error> {
        let mut damaged = Ranges::new();
        for Range { mut start, end } in found.held.ranges.iter() {
            // A fault can fail a whole read, so after one go on a group at a time.
            let mut singly = false;
            while start < end {
                let stop = if singly { end.min(start + GROUP) } else { end };
                start = self.first_fault(hash, found, start..stop).await?;
                let failed = start < stop;
                if failed && singly {
                    damaged.insert(start..stop);
                    (self.progress)(stop - start);
                    start = stop;
                }
                singly = failed;
            }
        }
        // The store never reads the length in an outboard, but its clients do.
        if let Some(len) = found.held.len.filter(|_| found.held.is_whole()) {
            match found.pieces.clone().outboard(0..Layout::HEADER_LEN as u64).await {
                Ok(Some(header)) if header[..] == len.get().to_le_bytes() => {}
                Ok(_) | Err(Error::Damaged { .. }) => {
                    damaged.insert(Layout::new(len, GroupSize::DEFAULT).cover(u64::MAX..u64::MAX));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(damaged)
    }

    /// How far `range` verifies.
    async fn first_fault(
        &self,
        hash: Hash,
        found: &Found,
        range: Range<u64>,
    ) -> Result<u64, Error> {
        let mut offset = range.start;
        let mut stream = verified(hash, found.pieces.clone(), range);
        loop {
            let count = match stream.next().await {
                Some(Ok(bytes)) => bytes.len() as u64,
                None | Some(Err(Error::Damaged { .. })) => return Ok(offset),
                Some(Err(error)) => return Err(error),
            };
            (self.progress)(count);
            offset += count;
        }
    }
}
