//! A pin's record: for each file a line with what it was read against. No reader needs it. It lets
//! the next pin of the same data do without reading what has not changed.

use crate::{Checksum, Mirror};
use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};

/// One file's line.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    #[serde(skip_serializing_if = "Option::is_none")]
    checksum: Option<String>,
    /// What its place said of it, if that would tell of a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stamp: Option<Stamp>,
}

/// A digest of all that tells one version of a file from another, without reading it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp(String);

impl Note {
    /// For a file that has met this checksum, and had this stamp.
    pub fn new(checksum: Option<&Checksum>, stamp: Option<Stamp>) -> Self {
        let checksum = checksum.map(|it| format!("{}:{}", it.name(), it.to_hex()));
        Self { checksum, stamp }
    }

    /// Whether the file has met `checksum`.
    pub fn has_met(&self, checksum: &Checksum) -> bool {
        let digest = self.checksum.as_deref().and_then(|text| text.rsplit_once(':'));
        digest.is_some_and(|(_, hex)| hex == checksum.to_hex())
    }

    /// Reads a line. One that cannot be read says nothing.
    pub fn parse(line: &[u8]) -> Self {
        serde_json::from_slice(line).unwrap_or_default()
    }

    /// Appends its line.
    pub fn write(&self, record: &mut Vec<u8>) {
        serde_json::to_writer(&mut *record, self).expect("it is only text");
        record.push(b'\n');
    }
}

impl Stamp {
    /// For a file of `size` bytes that `mirror` describes with an ETag or a time.
    pub fn of_mirror(mirror: &Mirror, size: u64, validator: &str) -> Self {
        // A bucket's listing may leave out the quotes of an ETag.
        Self::of(format!("{mirror} {size} {}", validator.trim_matches('"')).as_bytes())
    }

    /// For whatever else `facts` describe.
    pub fn of(facts: &[u8]) -> Self {
        Self(HEXLOWER.encode(&blake3::hash(facts).as_bytes()[..12]))
    }
}
