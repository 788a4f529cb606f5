//! A time as people read it.

use std::fmt;
use std::time::{Duration, SystemTime};

/// The last second of the year 9999.
const LAST: u64 = 253_402_300_799;

/// Seconds since 1970, which display as in `2027-01-31T08:00:00Z`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Date(pub u64);

impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(self.0.min(LAST));
        humantime::format_rfc3339_seconds(time).fmt(f)
    }
}
