//! The start of a pin: what it is for, where that lies, and how long its other parts are.

use super::{Pin, PinError, Place};
use crate::Directory;
use crate::fetch::Fault;
use crate::unproven::diagnose;
use baostream_encoding::{ClaimedLen, GroupSize, Hash};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The NUL makes git take a pin for binary, and leave its line ends alone.
const MARK: &[u8] = b"baostream-pin\0";
const FORMAT: &[u8] = b"1";

/// The first three lines of a pin.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PinHead {
    /// Whether it is for a file or a directory.
    pub kind: Kind,
    /// The hash of that.
    pub hash: Hash,
    /// The length of the file, or of the directory's listing.
    pub size: ClaimedLen,
    /// The name of the file or folder.
    pub name: String,
    /// The group size of all outboards, unless each follows from its file's size.
    pub group: Option<GroupSize>,
    /// Where the data is. There are at most [`PinHead::MAX_PLACES`].
    pub places: Vec<Place>,
    /// How many bytes the outboards have together.
    pub outboards_len: u64,
    /// How many bytes the record has.
    pub record_len: u64,
    /// How many bytes these lines have.
    len: u64,
}

/// What a pin is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// One file. Each place is its URL.
    File,
    /// A folder. Each place has its files below it, under their paths.
    Directory,
}

#[derive(Serialize, Deserialize)]
struct Line {
    kind: Kind,
    hash: String,
    size: u64,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<u64>,
    places: Vec<String>,
    outboards: u64,
    record: u64,
}

impl PinHead {
    /// The most bytes in a head, and so how many to read for it.
    pub const MAX_LEN: u64 = 64 << 10;
    /// The most places in a pin.
    pub const MAX_PLACES: usize = 64;

    /// A head with no places, and nothing after the listing.
    pub fn new(kind: Kind, hash: Hash, size: ClaimedLen, name: String) -> Self {
        let places = Vec::new();
        Self {
            kind,
            hash,
            size,
            name,
            group: None,
            places,
            outboards_len: 0,
            record_len: 0,
            len: 0,
        }
    }

    /// Reads the first [`PinHead::MAX_LEN`] bytes of a pin, or all of a shorter one.
    pub fn parse(start: &[u8]) -> Result<Self, PinError> {
        let Some(rest) = start.strip_prefix(MARK) else {
            return Err(match diagnose(&start[..start.len().min(512)]) {
                Fault::LfsPointer => PinError::LfsPointer,
                _ if MARK.starts_with(start) => PinError::Damaged("it is empty or cut short"),
                _ => PinError::NotAPin,
            });
        };
        let mut lines = rest.splitn(4, |byte| *byte == b'\n');
        let (Some(format), Some(line), Some(digest), Some(after)) =
            (lines.next(), lines.next(), lines.next(), lines.next())
        else {
            return Err(PinError::Damaged("it is cut short"));
        };
        if format.ends_with(b"\r") {
            return Err(PinError::Damaged("its line ends were converted, as if it were text"));
        }
        let len = start.len() - after.len();
        if blake3::hash(&start[..len - digest.len() - 1]).to_hex().as_bytes() != digest {
            return Err(PinError::Damaged("its header has been changed"));
        }
        if format != FORMAT {
            return Err(PinError::NewerFormat);
        }
        let head = serde_json::from_slice(line).ok().and_then(|line| Self::of(line, len as u64));
        head.ok_or(PinError::Damaged("its header is malformed"))?.checked()
    }

    fn of(line: Line, len: u64) -> Option<Self> {
        let group = match line.group {
            Some(bytes) => Some(GroupSize::from_bytes(bytes)?),
            None => None,
        };
        Some(Self {
            kind: line.kind,
            hash: Hash::from_hex(line.hash).ok()?,
            size: ClaimedLen::new(line.size),
            name: line.name,
            group,
            // A place is a hint, so one of a kind that is unknown here is passed over.
            places: line.places.iter().filter_map(|place| Place::parse(place)).collect(),
            outboards_len: line.outboards,
            record_len: line.record,
            len,
        })
    }

    fn checked(self) -> Result<Self, PinError> {
        let parts = [self.len, self.listing_len(), self.outboards_len, self.record_len];
        let is_too_large = parts.into_iter().fold(0, u64::saturating_add) > Pin::MAX_LEN
            || self.len > Self::MAX_LEN
            || self.places.len() > Self::MAX_PLACES
            || Directory::check_len(self.listing_len()).is_err();
        if is_too_large { Err(PinError::TooLarge) } else { Ok(self) }
    }

    /// Its lines, unless the pin would be over a limit.
    pub fn to_bytes(&self) -> Result<Vec<u8>, PinError> {
        let line = Line {
            kind: self.kind,
            hash: self.hash.to_string(),
            size: self.size.unverified(),
            name: self.name.clone(),
            group: self.group.map(GroupSize::bytes),
            places: self.places.iter().map(Place::to_string).collect(),
            outboards: self.outboards_len,
            record: self.record_len,
        };
        let line = serde_json::to_vec(&line).expect("it is only text and numbers");
        let mut bytes = [MARK, FORMAT, b"\n", &line, b"\n"].concat();
        bytes.extend(format!("{}\n", blake3::hash(&bytes)).bytes());
        Self { len: bytes.len() as u64, ..self.clone() }.checked()?;
        Ok(bytes)
    }

    /// Where the directory's listing lies in a pin that was [parsed](PinHead::parse). The pin of a
    /// file has none.
    pub fn listing(&self) -> Range<u64> {
        self.len..self.len + self.listing_len()
    }

    /// Where its outboards lie.
    pub fn outboards(&self) -> Range<u64> {
        self.listing().end..self.listing().end + self.outboards_len
    }

    /// Where its record lies, which ends the pin.
    pub fn record(&self) -> Range<u64> {
        self.outboards().end..self.outboards().end + self.record_len
    }

    /// Fails unless the pin's file has the size that this states.
    pub fn check_size(&self, size: u64) -> Result<(), PinError> {
        match size.cmp(&self.record().end) {
            std::cmp::Ordering::Less => Err(PinError::Damaged("it is cut short")),
            std::cmp::Ordering::Equal => Ok(()),
            std::cmp::Ordering::Greater => Err(PinError::Damaged("it has more bytes than it says")),
        }
    }

    fn listing_len(&self) -> u64 {
        match self.kind {
            Kind::File => 0,
            Kind::Directory => self.size.unverified(),
        }
    }
}
