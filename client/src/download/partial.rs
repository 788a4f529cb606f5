//! A partial file that has no proof to tell which of its ranges are there.
//!
//! While it has gaps, it ends in a record of the ranges, which lies past the file's own size and
//! is cut off with the last of them. So the record is locked, moved and deleted with the bytes
//! that it describes. It is only a hint: if it is wrong, the checksum shows that.

use baostream_encoding::{Ranges, ReadAt, WriteAt};
use bytes::Bytes;
use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

/// A record has pairs of little-endian offsets, then zeros, and last this mark.
const MARK: &[u8; 16] = b"baostream ranges";
const RECORD_LEN: usize = 16 << 10;

/// The record is written anew after so many bytes or so long, which bounds what a kill can cost.
const SAVE_AFTER: u64 = 4 << 20;
const SAVE_EVERY: Duration = Duration::from_secs(1);

/// Its calls block.
pub(super) struct Partial {
    file: File,
    end: End,
    /// What is known to be written.
    held: Ranges,
    unsaved: u64,
    saved_at: Instant,
}

#[derive(Clone, Copy)]
enum End {
    /// It has no gaps, and this length.
    Bytes(u64),
    /// The record starts here.
    Record(u64),
}

impl Partial {
    pub fn open(file: File) -> io::Result<Self> {
        let len = file.size()?;
        let mut record = vec![0; RECORD_LEN];
        let start = len.checked_sub(RECORD_LEN as u64);
        if let Some(start) = start {
            file.read_exact_at(start, &mut record)?;
        }
        let (end, held) = match (start, record.strip_suffix(MARK)) {
            (Some(start), Some(pairs)) => (End::Record(start), read_ranges(pairs, start)),
            _ => (End::Bytes(len), Ranges::from(0..len)),
        };
        Ok(Self { file, end, held, unsaved: 0, saved_at: Instant::now() })
    }

    pub fn held(&self) -> &Ranges {
        &self.held
    }

    /// Writes `parts` of a file of `size` bytes, after which it has the ranges `held`.
    pub fn write(&mut self, parts: &[(u64, Bytes)], size: u64, held: Ranges) -> io::Result<()> {
        for (offset, bytes) in parts {
            match self.end {
                End::Bytes(len) if *offset <= len => {
                    self.end = End::Bytes(len.max(offset + bytes.len() as u64));
                }
                End::Record(start) if size <= start => {}
                // A gap must never be taken for bytes, so the record goes first.
                End::Bytes(len) | End::Record(len) => self.save(len.max(size))?,
            }
            self.file.write_all_at(*offset, bytes)?;
            self.unsaved += bytes.len() as u64;
        }
        self.held = held;
        match self.end {
            End::Record(start)
                if self.unsaved >= SAVE_AFTER || self.saved_at.elapsed() >= SAVE_EVERY =>
            {
                self.save(start)
            }
            _ => Ok(()),
        }
    }

    /// Leaves it with just the ranges `held`.
    pub fn settle(&mut self, held: Ranges) -> io::Result<()> {
        let end = held.iter().next_back().map_or(0, |last| last.end);
        self.held = held;
        if self.held.bytes() == end {
            self.end = End::Bytes(end);
            self.file.set_len(end)
        } else {
            let (End::Bytes(start) | End::Record(start)) = self.end;
            self.save(start)
        }
    }

    fn save(&mut self, start: u64) -> io::Result<()> {
        let mut record = Vec::with_capacity(RECORD_LEN);
        for range in self.held.iter().take((RECORD_LEN - MARK.len()) / 16) {
            record.extend(range.start.to_le_bytes());
            record.extend(range.end.to_le_bytes());
        }
        record.resize(RECORD_LEN - MARK.len(), 0);
        record.extend(MARK);
        // The system calls an offset that is beyond any file invalid, but it is a mirror's claim.
        if start > (i64::MAX as u64) - RECORD_LEN as u64 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.file.write_all_at(start, &record)?;
        self.end = End::Record(start);
        self.unsaved = 0;
        self.saved_at = Instant::now();
        Ok(())
    }
}

fn read_ranges(pairs: &[u8], len: u64) -> Ranges {
    let (numbers, _) = pairs.as_chunks::<8>();
    let (pairs, _) = numbers.as_chunks::<2>();
    let mut ranges = Ranges::new();
    for [start, end] in pairs {
        let range = u64::from_le_bytes(*start)..u64::from_le_bytes(*end);
        if range.start < range.end && range.end <= len {
            ranges.insert(range);
        }
    }
    ranges
}
