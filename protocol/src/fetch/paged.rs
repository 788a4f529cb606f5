//! Reads a run's file from a host that has it in pages, as a bucket does.
//!
//! A request for a range becomes one for the part of it in its first page. The answer is then made
//! to look like that of a host that sends less than it was asked for, so the job asks for the rest.

use super::job::Job;
use super::{Fetch, Head, Request, front};
use crate::ContentRange;
use crate::feed::PAGE;
use baostream_encoding::Ranges;

impl Fetch {
    /// The request that is sent for `job`.
    pub(super) fn outgoing(&self, job: &Job) -> Request {
        let mut request = job.request.clone();
        if let Some(start) = self.page_start(job) {
            let within = request.ranges.within(start..start.saturating_add(PAGE));
            let ranges: Ranges =
                within.map(|range| range.start - start..range.end - start).collect();
            request.ranges = ranges;
            request.url.set_path(&format!("{}.{}", job.request.url.path(), start / PAGE));
        }
        request
    }

    /// Makes the `head` of a page that of a range of the whole file.
    pub(super) fn join_page(&self, job: &Job, head: &mut Head) {
        let (Some(start), 200 | 206) = (self.page_start(job), head.status) else { return };
        let range = head.range.take().and_then(|header| header.range).unwrap_or(0..PAGE);
        let range = start.saturating_add(range.start)..start.saturating_add(range.end);
        head.range = Some(ContentRange { range: Some(range), size: Some(u64::MAX) });
        head.status = 206;
        // It leads to this page alone.
        head.redirect = None;
    }

    /// Where the page starts that `job` asks for, if its mirror has pages.
    fn page_start(&self, job: &Job) -> Option<u64> {
        if !self.peers[job.mirror].mirror.is_paged() {
            return None;
        }
        Some(front(&job.request.ranges).unwrap_or(0) / PAGE * PAGE)
    }
}
