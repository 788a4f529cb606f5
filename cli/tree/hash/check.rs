//! `hash --check`: compares files with lists of hashes.

use super::function::Function;
use super::line::{self, Algorithm, Entry};
use crate::exit::say;
use crate::output;
use crate::tree::files::Input;
use anyhow::{Context, Result, bail, ensure};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

/// Far more than any name needs. It keeps a file that is no list out of memory.
const LINE_LIMIT: usize = 1 << 20;

#[derive(clap::Args)]
#[group(id = "checking")]
pub struct Arguments {
    /// Print a line of JSON for each file
    #[arg(long)]
    pub json: bool,
    /// Read each FILE as a list of hashes, and check the files in the list
    #[arg(short, long, help_heading = "Checking")]
    pub check: bool,
    /// Print nothing for files that match
    #[arg(long, requires = "check", help_heading = "Checking")]
    quiet: bool,
    /// Print no results; only set the exit code
    #[arg(long, requires = "check", help_heading = "Checking")]
    status: bool,
    /// Skip files that do not exist
    #[arg(long, requires = "check", help_heading = "Checking")]
    ignore_missing: bool,
    /// Fail on a malformed line with BLAKE2. With BLAKE3, a malformed line always fails
    #[arg(long, requires = "check", help_heading = "Checking")]
    strict: bool,
    /// Accepted for compatibility with b2sum. Malformed lines are always reported
    #[arg(short, long, requires = "check", help_heading = "Checking")]
    warn: bool,
}

#[derive(Default)]
struct Tally {
    matched: u64,
    differed: u64,
    unreadable: u64,
    missing: u64,
    malformed: u64,
}

impl Arguments {
    /// Whether every file of every list matched.
    pub fn run(&self, function: &Function, lists: &[PathBuf]) -> Result<bool> {
        let mut all_good = true;
        for list in lists {
            match self.check_list(function, list) {
                Ok(good) => all_good &= good,
                Err(error) => {
                    say(format_args!("{error:#}"));
                    all_good = false;
                }
            }
        }
        Ok(all_good)
    }

    fn check_list(&self, function: &Function, list: &Path) -> Result<bool> {
        let list = Input::open(list)?;
        let mut reader = BufReader::new(&list.file);
        let mut tally = Tally::default();
        let mut text = Vec::new();
        // As in b2sum, a BLAKE2 line's own length counts.
        let length =
            function.asked_length.filter(|_| function.algorithm == line::Algorithm::Blake3);
        for number in 1u64.. {
            text.clear();
            read_line(&mut reader, &mut text).with_context(|| format!("cannot read {list}"))?;
            if text.is_empty() {
                break;
            }
            ensure!(text.len() <= LINE_LIMIT, "{list}, line {number}: it is over 1 MiB long");
            match line::parse(&text, function.algorithm, length) {
                Ok(None) => {}
                Ok(Some(entry)) => self.check_entry(function, &unpadded(entry), &mut tally)?,
                // The rest of a file that is not text would only repeat this.
                Err(why) if text.contains(&0) => bail!("{list}, line {number}: {why}"),
                Err(why) => {
                    self.warn(format!("{list}, line {number}: {why}"));
                    tally.malformed += 1;
                }
            }
        }
        for (count, one, many) in [
            (tally.malformed, "line is improperly formatted", "lines are improperly formatted"),
            (tally.unreadable, "listed file could not be read", "listed files could not be read"),
            (tally.differed, "computed checksum did NOT match", "computed checksums did NOT match"),
        ] {
            if count > 0 {
                self.warn(format!("WARNING: {count} {}", if count == 1 { one } else { many }));
            }
        }
        if tally.matched == 0 && tally.differed > 0 && function.algorithm == Algorithm::Blake3 {
            self.warn(
                "none matched; if the list came from sha256sum, check it with `sha256sum -c`"
                    .into(),
            );
        }
        if tally.matched + tally.differed + tally.unreadable == 0 {
            let why = match tally {
                Tally { missing: 1.., .. } => "all its files are missing",
                Tally { malformed: 1.., .. } => "none of its lines could be read",
                _ => "it has no hashes",
            };
            bail!("nothing was verified from {list}: {why}");
        }
        let strict = self.strict || function.algorithm == Algorithm::Blake3;
        Ok(tally.differed + tally.unreadable == 0 && !(strict && tally.malformed > 0))
    }

    fn check_entry(&self, function: &Function, entry: &Entry, tally: &mut Tally) -> io::Result<()> {
        let outcome = matches(function, entry);
        match &outcome {
            Ok(true) => tally.matched += 1,
            Ok(false) => tally.differed += 1,
            Err(error) if self.ignore_missing && is_kind(error, ErrorKind::NotFound) => {
                tally.missing += 1;
                return Ok(());
            }
            Err(_) => tally.unreadable += 1,
        }
        let is_good = matches!(outcome, Ok(true));
        if self.status || (self.quiet && is_good) {
            return Ok(());
        }
        if self.json {
            let error = outcome.err().map(|error| format!("{error:#}"));
            let path = String::from_utf8_lossy(&entry.name);
            let line = serde_json::json!({"path": path, "ok": is_good, "error": error});
            return writeln!(output::report(), "{line}");
        }
        let verdict = match outcome {
            Ok(true) => "OK".to_owned(),
            Ok(false) => "FAILED".to_owned(),
            Err(error) if function.algorithm == Algorithm::Blake3 => {
                format!("FAILED ({})", error.root_cause())
            }
            Err(error) => {
                say(format_args!("{error:#}"));
                "FAILED open or read".to_owned()
            }
        };
        let (mark, name) = line::escape(&entry.name);
        output::report()
            .write_all(&[mark.as_bytes(), &name, b": ", verdict.as_bytes(), b"\n"].concat())
    }

    fn warn(&self, message: String) {
        if !self.status {
            say(message);
        }
    }
}

/// Reads a line with its LF, CRLF or CR, or else more than [`LINE_LIMIT`] bytes of it.
fn read_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<()> {
    while line.len() <= LINE_LIMIT && !matches!(line.last(), Some(b'\n' | b'\r')) {
        let bytes = reader.fill_buf()?;
        if bytes.is_empty() {
            return Ok(());
        }
        let end = bytes.iter().position(|byte| matches!(byte, b'\n' | b'\r'));
        let count = end.map_or(bytes.len(), |index| index + 1);
        line.extend(&bytes[..count]);
        reader.consume(count);
    }
    if line.ends_with(b"\r") && reader.fill_buf()?.starts_with(b"\n") {
        reader.consume(1);
    }
    Ok(())
}

/// A name may start or end with white space, so that goes only if no file has it.
fn unpadded(entry: Entry) -> Entry {
    let trimmed = entry.name.trim_ascii();
    let exists = || path_of(&entry.name).is_ok_and(|path| path.symlink_metadata().is_ok());
    if trimmed == entry.name || trimmed.is_empty() || exists() {
        return entry;
    }
    Entry { name: trimmed.to_vec(), ..entry }
}

fn is_kind(error: &anyhow::Error, kind: ErrorKind) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == kind)
}

fn matches(function: &Function, entry: &Entry) -> Result<bool> {
    let input = Input::open(path_of(&entry.name)?)?;
    let mut found = Vec::new();
    function.digest(&input, entry.digest.len() as u64)?.read_to_end(&mut found)?;
    // The digest may be a MAC. Hashes are compared in constant time, and bytes are not.
    Ok(blake3::hash(&found) == blake3::hash(&entry.digest))
}

#[cfg(unix)]
fn path_of(name: &[u8]) -> Result<&Path> {
    Ok(Path::new(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name)))
}

#[cfg(not(unix))]
fn path_of(name: &[u8]) -> Result<&Path> {
    let name = str::from_utf8(name).context("the name is not UTF-8")?;
    ensure!(
        !name.contains('\\'),
        "the name has a backslash, which is a path separator on this system"
    );
    Ok(Path::new(name))
}
