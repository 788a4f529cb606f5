//! One line of a list of digests, as `sha256sum` and its kin write it and as people edit it.

use super::ListProblem;

/// The fields of `HASH  NAME`, `HASH *NAME` or `TAG (NAME) = HASH`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SumLine {
    /// The algorithm, if the line names one.
    pub tag: Option<String>,
    /// The digest as it is written, which may be malformed.
    pub digest: String,
    /// The file's name, with its escapes undone.
    pub name: Vec<u8>,
}

/// The tag if there is one, the digest and the name.
type Fields<'a> = (Option<&'a [u8]>, &'a [u8], &'a [u8]);

impl SumLine {
    /// Reads a line. A blank one or a comment gives `None`.
    pub fn parse(line: &[u8]) -> Result<Option<Self>, ListProblem> {
        if line.contains(&0) {
            return Err(ListProblem::Nul);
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
        let Some((tag, digest, name)) = split(unmarked.unwrap_or(line)) else {
            let line = line.trim_ascii_end();
            let is_digest = line.len() >= 32 && line.iter().all(u8::is_ascii_hexdigit);
            return Err(if is_digest { ListProblem::NoName } else { ListProblem::Form });
        };
        Ok(Some(Self {
            tag: tag.map(|tag| String::from_utf8_lossy(tag).into_owned()),
            digest: String::from_utf8_lossy(digest).into_owned(),
            name: if unmarked.is_some() { unescape(name)? } else { name.to_vec() },
        }))
    }
}

fn split(line: &[u8]) -> Option<Fields<'_>> {
    let (word, rest) = line.split_at(line.iter().position(|byte| b" \t(".contains(byte))?);
    // A name may hold anything, so the first word tells the forms apart. Tags are short.
    let opened = rest.strip_prefix(b" (").or(rest.strip_prefix(b"("));
    let is_tag = word.len() < 16 && !word.iter().all(u8::is_ascii_hexdigit);
    let fields = match (opened, rest) {
        (Some(rest), _) if is_tag => {
            let (name, rest) = rest.split_at(rest.iter().rposition(|byte| *byte == b')')?);
            (Some(word), rest[1..].trim_ascii().strip_prefix(b"=")?.trim_ascii(), name)
        }
        (_, [b' ', b' ' | b'*', name @ ..] | [b' ' | b'\t', name @ ..]) => (None, word, name),
        _ => return None,
    };
    if fields.2.is_empty() { None } else { Some(fields) }
}

fn unescape(escaped: &[u8]) -> Result<Vec<u8>, ListProblem> {
    let mut name = Vec::with_capacity(escaped.len());
    let mut bytes = escaped.iter();
    while let Some(&byte) = bytes.next() {
        if byte != b'\\' {
            name.push(byte);
            continue;
        }
        name.push(match bytes.next() {
            Some(b'\\') => b'\\',
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            _ => return Err(ListProblem::Escape),
        });
    }
    Ok(name)
}
