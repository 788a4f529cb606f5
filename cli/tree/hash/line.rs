//! One line of a list of hashes, as b3sum and b2sum write it and as people edit it.

use baostream_protocol::{SumLine, parse_hash};
use clap::ValueEnum;
use data_encoding::HEXLOWER_PERMISSIVE;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Algorithm {
    Blake3,
    Blake2b,
    Blake2s,
    Blake2bp,
    Blake2sp,
}

impl Algorithm {
    pub fn name(self) -> &'static str {
        match self {
            Self::Blake3 => "BLAKE3",
            Self::Blake2b => "BLAKE2b",
            Self::Blake2s => "BLAKE2s",
            Self::Blake2bp => "BLAKE2bp",
            Self::Blake2sp => "BLAKE2sp",
        }
    }

    /// In bytes. For BLAKE2 it is also the longest output and the longest key.
    pub fn default_length(self) -> u64 {
        if matches!(self, Self::Blake2b | Self::Blake2bp) { 64 } else { 32 }
    }

    /// What a BSD-style line starts with, for an output of `length` bytes.
    pub fn tag(self, length: u64) -> String {
        match self == Self::Blake3 || length == self.default_length() {
            true => self.name().to_owned(),
            false => format!("{}-{}", self.name(), length * 8),
        }
    }
}

/// A name as it stands in a list, after the mark that then starts its line.
pub fn escape(name: &[u8]) -> (&'static str, Vec<u8>) {
    let mut escaped = Vec::with_capacity(name.len());
    for byte in name {
        match byte {
            b'\\' => escaped.extend(b"\\\\"),
            b'\n' => escaped.extend(b"\\n"),
            b'\r' => escaped.extend(b"\\r"),
            _ => escaped.push(*byte),
        }
    }
    (if escaped.len() > name.len() { "\\" } else { "" }, escaped)
}

/// A file's name and the hash that it should have.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: Vec<u8>,
    pub digest: Vec<u8>,
}

/// Reads `HASH  NAME`, `HASH *NAME` or `TAG (NAME) = HASH`. A blank line or a comment
/// gives `None`. The hash must have `length` bytes, if that is given.
pub fn parse(
    line: &[u8],
    algorithm: Algorithm,
    length: Option<u64>,
) -> Result<Option<Entry>, String> {
    let Some(line) = SumLine::parse(line).map_err(|problem| problem.to_string())? else {
        return Ok(None);
    };
    let SumLine { tag, digest, name, .. } = line;
    let family = tag.as_deref().and_then(|tag| tag.split('-').next());
    if let Some(family) = family.filter(|family| !family.eq_ignore_ascii_case(algorithm.name())) {
        return Err(match Algorithm::from_str(family, true) {
            Ok(other) => {
                format!("it is for {}; add --algo {}", other.name(), family.to_lowercase())
            }
            Err(_) => format!("its tag is {family:?}, not {}", algorithm.name()),
        });
    }
    let digest = parse_digest(&digest, algorithm, length)?;
    let len = digest.len() as u64;
    let full_tag = algorithm.tag(digest.len() as u64);
    let fits = |tag: &str| {
        tag.eq_ignore_ascii_case(&full_tag) || tag == format!("{}-{}", algorithm.name(), len * 8)
    };
    if let Some(tag) = tag.filter(|tag| !fits(tag)) {
        return Err(format!("its hash has {} bits, which does not fit the tag {tag:?}", len * 8));
    }
    // b3sum writes this for any bytes that are not UTF-8, so it could mean another file.
    if algorithm == Algorithm::Blake3 && name.windows(3).any(|it| it == "\u{fffd}".as_bytes()) {
        return Err("the name has a Unicode replacement character, so it is ambiguous".into());
    }
    Ok(Some(Entry { name, digest }))
}

fn parse_digest(text: &str, algorithm: Algorithm, length: Option<u64>) -> Result<Vec<u8>, String> {
    let digits = text.len() as u64;
    if algorithm == Algorithm::Blake3 && length.is_none_or(|length| length == 32) {
        let advice = if digits == 128 { "; for b2sum's lists add --algo blake2b" } else { "" };
        let hash = parse_hash(text).map_err(|error| format!("{error}{advice}"))?;
        return Ok(hash.as_bytes().to_vec());
    }
    if let Some(other) = text.chars().find(|c| !c.is_ascii_hexdigit()) {
        return Err(format!("a hash has only hex digits, and this has {other:?}"));
    }
    let fits = |digest: &Vec<u8>| match length {
        Some(length) => length > 0 && digest.len() as u64 == length,
        None => (1..=algorithm.default_length()).contains(&(digest.len() as u64)),
    };
    let digest = HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok().filter(fits);
    let expected = if length.is_some() { "--length" } else { algorithm.name() };
    digest.ok_or_else(|| format!("its hash has {digits} hex digits, which does not fit {expected}"))
}
