//! One line of a list of hashes, as b3sum and b2sum write it and as people edit it.

use baostream_protocol::parse_hash;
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

fn unescape(escaped: &[u8]) -> Result<Vec<u8>, String> {
    let mut name = Vec::with_capacity(escaped.len());
    let mut bytes = escaped.iter();
    while let Some(&byte) = bytes.next() {
        name.push(match (byte == b'\\').then(|| bytes.next()) {
            None => byte,
            Some(Some(b'\\')) => b'\\',
            Some(Some(b'n')) => b'\n',
            Some(Some(b'r')) => b'\r',
            Some(_) => return Err("the name has an escape other than \\\\, \\n and \\r".into()),
        });
    }
    Ok(name)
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
    if line.contains(&0) {
        return Err("it has a NUL byte; a list must be text, in UTF-8 and not UTF-16".into());
    }
    // Lists that were joined have a byte order mark on more than the first line.
    let mut line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii_start();
    while let [rest @ .., b'\n' | b'\r'] = line {
        line = rest;
    }
    if matches!(line, [] | [b'#', ..]) {
        return Ok(None);
    }
    let unmarked = line.strip_prefix(b"\\");
    let why = || match parse_hash(&String::from_utf8_lossy(line)) {
        Ok(_) => "it has a hash and no name; add two spaces and the file's name",
        Err(_) => "it is neither \"HASH  NAME\" nor \"TAG (NAME) = HASH\"",
    };
    let (tag, hash, name) = split(unmarked.unwrap_or(line)).ok_or_else(why)?;
    let tag = tag.map(String::from_utf8_lossy);
    let family = tag.as_deref().and_then(|tag| tag.split('-').next());
    if let Some(family) = family.filter(|family| !family.eq_ignore_ascii_case(algorithm.name())) {
        return Err(match Algorithm::from_str(family, true) {
            Ok(other) => {
                format!("it is for {}; add --algo {}", other.name(), family.to_lowercase())
            }
            Err(_) => format!("its tag is {family:?}, not {}", algorithm.name()),
        });
    }
    let digest = parse_digest(&String::from_utf8_lossy(hash), algorithm, length)?;
    let (len, full_tag) = (digest.len() as u64, algorithm.tag(digest.len() as u64));
    let fits = |tag: &str| {
        tag.eq_ignore_ascii_case(&full_tag) || tag == format!("{}-{}", algorithm.name(), len * 8)
    };
    if let Some(tag) = tag.filter(|tag| !fits(tag)) {
        return Err(format!("its hash has {} bits, which does not fit the tag {tag:?}", len * 8));
    }
    let name = if unmarked.is_some() { unescape(name)? } else { name.to_vec() };
    // b3sum writes this for any bytes that are not UTF-8, so it could mean another file.
    if algorithm == Algorithm::Blake3 && name.windows(3).any(|it| it == "\u{fffd}".as_bytes()) {
        return Err("the name has a Unicode replacement character, so it is ambiguous".into());
    }
    Ok(Some(Entry { name, digest }))
}

/// The tag if there is one, the hash and the name.
type Fields<'a> = (Option<&'a [u8]>, &'a [u8], &'a [u8]);

fn split(line: &[u8]) -> Option<Fields<'_>> {
    let (word, rest) = line.split_at(line.iter().position(|byte| b" \t(".contains(byte))?);
    // A name may hold anything, so the first word tells the forms apart. Tags are short.
    let opened = rest.strip_prefix(b" (").or(rest.strip_prefix(b"("));
    let is_tag = word.len() < 16 && !word.iter().all(u8::is_ascii_hexdigit);
    let fields = match (opened.filter(|_| is_tag), rest) {
        (Some(rest), _) => {
            let (name, rest) = rest.split_at(rest.iter().rposition(|byte| *byte == b')')?);
            (Some(word), rest[1..].trim_ascii().strip_prefix(b"=")?.trim_ascii(), name)
        }
        (None, [b' ', b' ' | b'*', name @ ..] | [b' ' | b'\t', name @ ..]) => (None, word, name),
        (None, _) => return None,
    };
    Some(fields).filter(|(_, _, name)| !name.is_empty())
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
