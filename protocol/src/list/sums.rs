//! A list in lines: of digests with names, or of URLs.

use super::{List, ListError, ListProblem, ListedFile, Row, SumLine, signed};
use crate::checksum::Algorithm::{self, Blake2b, Blake3, Sha256, Sha512};
use crate::{Checksum, Mirror, parse_hash};
use data_encoding::HEXLOWER_PERMISSIVE;

/// No more lines than this are remembered that cannot be read. Only the first is ever named.
const MAX_PROBLEMS: usize = 1000;

pub(super) fn rows(name: &str, text: &str) -> Result<Vec<Row>, ListError> {
    let hint = algorithm_in(name);
    let mut rows = Vec::new();
    let mut problems = 0;
    for (number, line) in signed::lines(text)? {
        // Lists that were joined may have an old Mac's line ends among others.
        for part in line.split('\r') {
            match read_line(part, hint).transpose() {
                Some(Err(ListProblem::LineTooLong)) => {
                    return Err(ListError::at(Some(number), ListProblem::LineTooLong));
                }
                Some(row @ (Ok(_) | Err(ListProblem::Forgeable(_)))) => {
                    rows.push((Some(number), row))
                }
                Some(row) if problems < MAX_PROBLEMS => {
                    problems += 1;
                    rows.push((Some(number), row));
                }
                _ => {}
            }
        }
    }
    Ok(rows)
}

/// The algorithm that a list's name tells, as `B2SUMS`, `sha256sums.txt` and `os.iso.b3` do.
fn algorithm_in(name: &str) -> Option<Algorithm> {
    let name = name.rsplit(['/', '\\']).next()?.to_ascii_lowercase();
    let words = name.rsplit(|c: char| !c.is_ascii_alphanumeric());
    words.enumerate().find_map(|(from_end, word)| match word {
        "b3sums" | "b3sum" | "blake3sums" | "blake3" => Some(Blake3),
        "b2sums" | "b2sum" | "blake2bsums" | "blake2b" => Some(Blake2b),
        "sha256sums" | "sha256sum" | "shasums256" | "sha256" => Some(Sha256),
        "sha512sums" | "sha512sum" | "sha512" => Some(Sha512),
        // Elsewhere in a name these may be a beta's number.
        "b3" if from_end == 0 => Some(Blake3),
        "b2" if from_end == 0 => Some(Blake2b),
        _ => None,
    })
}

fn read_line(line: &str, hint: Option<Algorithm>) -> Result<Option<ListedFile>, ListProblem> {
    if line.len() > List::MAX_LINE {
        return Err(ListProblem::LineTooLong);
    }
    let line = line.trim_start_matches('\u{feff}').trim_ascii();
    if line.starts_with('#') {
        return Ok(None);
    }
    // This stands for any bytes that are not UTF-8, so the line could mean another file.
    if line.contains(char::REPLACEMENT_CHARACTER) && !line.contains('\0') {
        return Err(ListProblem::NotUtf8);
    }
    if line.split_whitespace().take(2).any(|word| word.contains("://")) {
        return read_urls(line, hint).map(Some);
    }
    let (tag, digest, name) = match SumLine::parse(line.as_bytes()) {
        Ok(None) => return Ok(None),
        Ok(Some(SumLine { tag, digest, name })) => (tag, digest, name),
        Err(ListProblem::NoName) => (None, line.to_owned(), Vec::new()),
        Err(problem) => return Err(problem),
    };
    let name = String::from_utf8_lossy(&name);
    let path = name.trim_ascii_start().trim_start_matches("./");
    let checksum = match tag {
        Some(tag) => read_tagged(&tag, &digest, path)?,
        None => read_untagged(&digest, hint, path)?,
    };
    Ok(Some(ListedFile::by_checksum(path, checksum)))
}

fn read_tagged(tag: &str, digest: &str, path: &str) -> Result<Checksum, ListProblem> {
    if ["MD5", "SHA1", "SHA-1"].contains(&tag.to_ascii_uppercase().as_str()) {
        return Err(ListProblem::Forgeable(path.into()));
    }
    let digest = read_hex(digest)?;
    let checksum = Algorithm::named(tag, digest.len()).and_then(|it| Checksum::new(&[it], digest));
    checksum.ok_or_else(|| ListProblem::Tag(tag.into()))
}

fn read_untagged(text: &str, hint: Option<Algorithm>, path: &str) -> Result<Checksum, ListProblem> {
    let digest = match (read_hex(text), parse_hash(text), text.parse()) {
        (Ok(digest), ..) => digest,
        (_, Ok(hash), _) => return Ok(Checksum::blake3(hash)),
        (.., Ok(checksum)) => return Ok(checksum),
        (Err(problem), ..) => return Err(problem),
    };
    let len = digest.len();
    Checksum::untagged(digest, hint).ok_or_else(|| match len {
        16 | 20 => ListProblem::Forgeable(path.into()),
        _ => ListProblem::Length(text.len()),
    })
}

fn read_hex(text: &str) -> Result<Vec<u8>, ListProblem> {
    if !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(ListProblem::Form);
    }
    HEXLOWER_PERMISSIVE.decode(text.as_bytes()).map_err(|_| ListProblem::Length(text.len()))
}

/// The URLs of one file. Its hash or checksum is in one of them, or a word of its own.
fn read_urls(line: &str, hint: Option<Algorithm>) -> Result<ListedFile, ListProblem> {
    let mut mirrors: Vec<Mirror> = Vec::new();
    let mut given = None;
    let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
    for (word, place) in words.zip(1..) {
        match read_untagged(word, hint, "") {
            Ok(checksum) if given.is_none() => given = Some(checksum),
            _ => mirrors.push(word.parse().map_err(|error| ListProblem::Word(place, error))?),
        }
    }
    if mirrors.iter().any(|mirror| mirror.member().is_some()) {
        return Err(ListProblem::Member);
    }
    let hash = Mirror::agreed_hash(given.as_ref().and_then(Checksum::certain_hash), &mirrors)?;
    given.take_if(|given| hash.is_some() && given.possible_hash() == hash);
    let checksum = Checksum::agreed(given, &mirrors)?;
    let name = match (mirrors.first().and_then(Mirror::file_name), hash) {
        (Some(name), _) => name.to_owned(),
        (None, Some(hash)) => hash.to_string(),
        (None, None) => checksum.as_ref().map(Checksum::to_hex).unwrap_or_default(),
    };
    Ok(ListedFile::by_any(name, hash, checksum).ok_or(ListProblem::NoHash)?.mirrors(mirrors))
}
