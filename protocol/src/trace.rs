//! Traces: the ranges of a folder's files that a run has read, in order, as JSON Lines.
//!
//! A trace is a hint. It names files by their paths, so it serves later versions of the folder too.

use crate::Directory;
use baostream_encoding::Ranges;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::ops::Range;

const HEADER: &str = "{\"baostream-trace\":1}";

/// What a run has read.
///
/// ```
/// use baostream_protocol::Trace;
///
/// let mut trace = Trace::default();
/// trace.record("lib/a.so", 0..4096);
/// assert_eq!(Trace::parse(&trace.to_bytes())?, trace);
/// # Ok::<(), baostream_protocol::TraceError>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Trace {
    steps: Vec<Step>,
    /// All that the steps have of each file.
    read: HashMap<String, Ranges>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Step {
    path: String,
    start: u64,
    end: u64,
}

/// Why text is not a trace.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TraceError {
    /// It does not start as one does.
    #[error("it is not a trace; `baostream mount --record` makes one")]
    NotATrace,
    /// The line with this number, from 1, cannot be read.
    #[error("line {0} is not a path with a start and an end; record the trace again")]
    Line(usize),
    /// It is longer than [`Trace::MAX_LEN`].
    #[error("it is over the limit of 64 MiB for a trace")]
    TooLarge,
}

impl Trace {
    /// The most bytes that its text may have. What a run reads after that is left out.
    pub const MAX_LEN: u64 = 64 << 20;
    /// No more ranges than this fit in that.
    const MAX_STEPS: usize = 1 << 20;

    /// Reads UTF-8, or UTF-16 with a byte order mark.
    pub fn parse(bytes: &[u8]) -> Result<Self, TraceError> {
        if bytes.len() as u64 > Self::MAX_LEN {
            return Err(TraceError::TooLarge);
        }
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let text = text.replace("\r\n", "\n");
        let lines = text.split(['\n', '\r']).map(str::trim).zip(1..);
        let mut lines = lines.filter(|(line, _)| !line.is_empty());
        if lines.next().is_none_or(|(first, _)| first != HEADER) {
            return Err(TraceError::NotATrace);
        }
        let mut trace = Self::default();
        // Two traces may have been joined.
        for (line, number) in lines.filter(|(line, _)| *line != HEADER) {
            let step: Step = serde_json::from_str(line).map_err(|_| TraceError::Line(number))?;
            trace.record(&step.path, step.start..step.end);
        }
        Ok(trace)
    }

    /// Its text.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = format!("{HEADER}\n").into_bytes();
        for step in &self.steps {
            let line = serde_json::to_vec(step).expect("strings and numbers always serialise");
            if (bytes.len() + line.len()) as u64 >= Self::MAX_LEN {
                break;
            }
            bytes.extend(line);
            bytes.push(b'\n');
        }
        bytes
    }

    /// Adds what is new of a read.
    pub fn record(&mut self, path: &str, range: Range<u64>) {
        if range.is_empty() || self.steps.len() >= Self::MAX_STEPS {
            return;
        }
        let read = self.read.entry(path.to_owned()).or_default();
        for Range { start, end } in read.gaps(range.clone()).iter() {
            match self.steps.last_mut() {
                Some(last) if last.end == start && last.path == path => last.end = end,
                _ => self.steps.push(Step { path: path.to_owned(), start, end }),
            }
        }
        read.insert(range);
    }

    /// Its ranges that `directory` has, each with the place of its file among the members.
    pub fn within(&self, directory: &Directory) -> Vec<(usize, Range<u64>)> {
        let locate = |step: &Step| {
            let index = directory.position(&step.path)?;
            let range = step.start..step.end.min(directory.members()[index].size.unverified());
            (!range.is_empty()).then_some((index, range))
        };
        self.steps.iter().filter_map(locate).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Member;
    use baostream_encoding::ClaimedLen;

    fn trace() -> Trace {
        let mut trace = Trace::default();
        for (path, range) in [("b", 0..4), ("b", 4..8), ("a\n", 2..3), ("b", 6..30), ("c", 0..1)] {
            trace.record(path, range);
        }
        trace
    }

    #[test]
    fn it_has_each_range_once_in_order_and_as_far_as_the_directory_does() {
        let member = |path| Member::new(path, [0; 32].into(), ClaimedLen::new(10), false);
        let directory = Directory::new(vec![member("a\n"), member("b")]).unwrap();
        assert_eq!(trace().within(&directory), [(1, 0..8), (0, 2..3), (1, 8..10)]);
    }

    #[test]
    fn it_is_read_however_it_was_saved() {
        let text = String::from_utf8(trace().to_bytes()).unwrap();
        let wide = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved = [text.replace('\n', "\r\n"), format!("\u{feff}\n{text}\n"), text.repeat(2)];
        for bytes in saved.map(String::into_bytes).into_iter().chain([wide]) {
            assert_eq!(Trace::parse(&bytes), Ok(trace()));
        }
        assert_eq!(Trace::parse(b""), Err(TraceError::NotATrace));
        assert_eq!(Trace::parse(&text.as_bytes()[..text.len() - 3]), Err(TraceError::Line(5)));
    }
}
