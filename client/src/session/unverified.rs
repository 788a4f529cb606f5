//! Reads ranges of a mirror's file that has no proof: a pack, the start of a pin, or a file of a
//! run that is relayed.

use crate::mirrors::Mirrors;
use crate::session::driver::Driver;
use baostream_encoding::{Hash, Ranges};
use baostream_protocol::fetch::{Action, Failure, Head};
use baostream_protocol::pack::MAX_SPAN;
use bytes::Bytes;

/// Some ranges of such a file, read as if they were joined.
pub(crate) struct UnverifiedFile {
    /// The head of the latest response.
    pub head: Head,
    /// Why no more can be had, unless the file has just ended.
    pub failure: Option<Failure>,
    driver: Driver,
    mirrors: Mirrors,
    mirror: usize,
    unread: Bytes,
}

impl UnverifiedFile {
    /// Prepares to read `ranges` of the pack of the blob `hash`.
    pub fn pack(
        mirrors: &Mirrors,
        mirror: usize,
        hash: Hash,
        retries: u32,
        ranges: Ranges,
    ) -> Self {
        Self::new(mirrors, mirror, mirrors.urls[mirror].pack_url(hash), retries, ranges)
    }

    /// Prepares to read `ranges` of the file at `url`.
    pub fn new(
        mirrors: &Mirrors,
        mirror: usize,
        url: url::Url,
        retries: u32,
        ranges: Ranges,
    ) -> Self {
        // A missing or bad pack is no fault of the mirror's, so it has a standing of its own.
        let aside = mirrors.aside();
        let mut policy = mirrors.client.policy();
        policy.retries = retries;
        let mut driver = Driver::unproven(aside, policy).for_pack();
        driver.session.fetch.want_unproven(mirror, url, ranges);
        Self {
            head: Head::default(),
            failure: None,
            driver,
            mirrors: mirrors.clone(),
            mirror,
            unread: Bytes::new(),
        }
    }

    /// The next `count` bytes, or fewer if no more can be had.
    pub async fn read(&mut self, count: u64) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(count.min(MAX_SPAN) as usize);
        while (bytes.len() as u64) < count
            && let Some(part) = self.next_part(count - bytes.len() as u64).await
        {
            bytes.extend_from_slice(&part);
        }
        bytes
    }

    /// Up to `most` bytes as soon as there are any, unless no more can be had. Safe to cancel.
    pub async fn next_part(&mut self, most: u64) -> Option<Bytes> {
        while self.unread.is_empty() {
            match self.driver.next().await? {
                Action::Begun(head) => self.head = head,
                Action::Unverified(_, more) => {
                    let standing = &mut self.mirrors.standings()[self.mirror];
                    standing.received += more.len() as u64;
                    standing.packed += more.len() as u64;
                    self.unread = more;
                }
                Action::Failed(failure) => {
                    self.failure = Some(failure);
                    return None;
                }
                _ => return None,
            }
        }
        Some(self.unread.split_to(most.min(self.unread.len() as u64) as usize))
    }
}
