//! Cuts content into the spans that frames yield.

use super::content::{Content, Part};
use super::len;
use baostream_protocol::pack::MAX_SPAN;
use std::ops::Range;

/// The most in a span. Each frame starts with no history, so shorter ones compress worse.
pub(super) const SPAN: u64 = MAX_SPAN;
const LISTING_SPAN: u64 = 32 << 10;
/// Unchanged members between two changed ones join their frame, if naming them in its prefix
/// costs less than starting another.
const BRIDGE_MEMBERS: usize = 3;
const BRIDGE_BYTES: u64 = 64 << 10;
/// Members of at most this size, on average, are worth a frame for the requests that it saves.
const SMALL_MEMBER: u64 = 128 << 10;

/// Spans that cover all of `content`. A part is cut only if it is longer than a span, and then
/// at whole spans from its own start.
pub(super) fn all(content: &Content) -> Vec<Range<u64>> {
    let mut spans: Vec<Range<u64>> = Vec::new();
    for Part { range, .. } in &content.parts {
        match spans.last_mut() {
            Some(last) if range.end - last.start <= SPAN => last.end = range.end,
            _ => {
                let starts = range.clone().step_by(SPAN as usize);
                spans.extend(starts.map(|start| start..range.end.min(start + SPAN)));
            }
        }
    }
    spans
}

/// Spans for a listing's update. A part of its prefix is missing wherever one old member has
/// changed, and that spoils much of the frame, so each is short.
pub(super) fn short(listing: &Content) -> Vec<Range<u64>> {
    let starts = (0..listing.len()).step_by(LISTING_SPAN as usize);
    starts.map(|start| start..listing.len().min(start + LISTING_SPAN)).collect()
}

/// The runs in `span` of the parts that are not `known`.
pub(super) fn changed(
    content: &Content,
    span: &Range<u64>,
    known: impl Fn(&Part) -> bool,
) -> Vec<Range<u64>> {
    let mut runs = Vec::<Range<u64>>::new();
    let mut gap = 0;
    for (part, range) in content.within(span) {
        if known(part) {
            gap += 1;
            continue;
        }
        match runs.last_mut() {
            Some(last) if gap <= BRIDGE_MEMBERS && range.start - last.end <= BRIDGE_BYTES => {
                last.end = range.end;
            }
            _ => runs.push(range),
        }
        gap = 0;
    }
    runs
}

/// Whether `span` is worth a frame even if it does not shrink.
pub(super) fn saves_requests(content: &Content, span: &Range<u64>) -> bool {
    let members = content.within(span).count() as u64;
    members > 1 && len(span) <= members * SMALL_MEMBER
}
