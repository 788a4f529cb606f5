//! How a host's file differs from the right one.

use baostream_encoding::Ranges;
use baostream_protocol::{ByteRange, Mirror};
use std::fmt;

/// What reading all of a host's file has shown.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct Difference {
    /// The host.
    pub mirror: Mirror,
    /// The groups that are wrong or missing. There are none if no proof tells which they are.
    pub ranges: Ranges,
    /// The size of the host's file.
    pub size: u64,
    /// The size that it should have, if that is known.
    pub expected_size: Option<u64>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} differs", self.mirror)?;
        for (index, range) in self.ranges.iter().enumerate() {
            let lead = if index == 0 { " at bytes" } else { "," };
            write!(f, "{lead} {}", ByteRange::from(range))?;
        }
        match self.expected_size {
            Some(expected) if expected != self.size => {
                write!(f, ": it has {} bytes, and should have {expected}", self.size)
            }
            _ if self.ranges.is_empty() => {
                f.write_str(", but there is no proof to show at which bytes")
            }
            _ => Ok(()),
        }
    }
}
