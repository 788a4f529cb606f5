//! Cuts the wanted ranges out of a response as it arrives. A host may ignore a range,
//! widen it, or send several as the parts of one body.

use super::{Fault, Head, front};
use crate::ContentRange;
use baostream_encoding::Ranges;
use bytes::{Buf, Bytes};

pub(super) const MULTIPART: &str = "multipart/byteranges";
const MAX_PART_HEAD: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Body {
    /// The offsets still to pass on.
    pub wanted: Ranges,
    /// The offset of `unread`.
    pub position: u64,
    pub unread: Bytes,
    /// Where the part at hand ends.
    part_end: u64,
    /// What has come of the boundary and headers of the next.
    part_head: Vec<u8>,
}

impl Body {
    pub fn new(wanted: Ranges) -> Self {
        Self { wanted, ..Self::default() }
    }

    pub fn begin(&mut self, head: &Head) -> Result<(), Fault> {
        let first = front(&self.wanted).unwrap_or(0);
        let stated = head.range.as_ref().and_then(|header| header.range.as_ref());
        (self.position, self.part_end) = match (head.status, stated) {
            (206, None) if head.has_type(MULTIPART) => (0, 0),
            // Without the header, verification will tell whether it is the right range.
            (206, None) => (first, u64::MAX),
            // Some hosts send a range under the status for all.
            (200 | 206, Some(range)) if range.start <= first => (range.start, u64::MAX),
            (206, Some(_)) => return Err(Fault::OtherRange),
            (200..300, _) => (0, u64::MAX),
            (status, _) => return Err(Fault::Status(status)),
        };
        Ok(())
    }

    /// The next wanted bytes in `unread`, with their offset. None are left if they are empty.
    pub fn take(&mut self) -> Result<(u64, Bytes), Fault> {
        loop {
            let next = self.wanted.iter().next().filter(|_| !self.unread.is_empty());
            let Some(next) = next else { return Ok((self.position, Bytes::new())) };
            if self.position == self.part_end {
                self.read_part_head()?;
                continue;
            }
            if self.position > next.start {
                return Err(Fault::OtherRange);
            }
            let start = self.position;
            let end = self.part_end.min(if start < next.start { next.start } else { next.end });
            let bytes = self.unread.split_to((end - start).min(self.unread.len() as u64) as usize);
            self.position += bytes.len() as u64;
            if start == next.start {
                self.wanted.remove(start..self.position);
                return Ok((start, bytes));
            }
        }
    }

    /// Parts have known lengths, so the boundary between them need not be looked for.
    fn read_part_head(&mut self) -> Result<(), Fault> {
        while self.unread.has_remaining() && self.part_head.len() < MAX_PART_HEAD {
            self.part_head.push(self.unread.get_u8());
            if !self.part_head.ends_with(b"\n\r\n") && !self.part_head.ends_with(b"\n\n") {
                continue;
            }
            let text = String::from_utf8_lossy(&self.part_head).to_ascii_lowercase();
            let Some(line) = text.lines().find_map(|line| line.strip_prefix("content-range:"))
            else {
                continue;
            };
            let range = line.parse().ok().and_then(|header: ContentRange| header.range);
            let range = range.filter(|range| range.start >= self.position);
            let range = range.ok_or(Fault::OtherRange)?;
            (self.position, self.part_end) = (range.start, range.end);
            self.part_head.clear();
            return Ok(());
        }
        if self.unread.is_empty() { Ok(()) } else { Err(Fault::OtherRange) }
    }
}
