//! Reads sizes, times, paths and tokens as people write them.

use crate::exit::usage;
use anyhow::{Context, bail, ensure};
use baostream_protocol::Token;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{num::NonZeroU64, time::Duration};

/// A number of bytes. `10k` and `10KiB` are 10,240, as in curl; `10kB` is 10,000.
pub fn size(text: &str) -> Result<u64, String> {
    let has_bare_unit = text.trim_end().ends_with(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T']);
    let text = format!("{}{}", text.trim(), if has_bare_unit { "iB" } else { "" });
    let size = text.parse::<bytesize::ByteSize>();
    size.map(|size| size.0).map_err(|_| {
        "a size is a number of bytes, or a number with a unit, such as 500k, 20M or 1.5G".into()
    })
}

pub fn rate(text: &str) -> Result<NonZeroU64, String> {
    NonZeroU64::new(size(text.trim_end_matches("/s"))?).ok_or("the rate must be above zero".into())
}

/// A time above zero and up to a century. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    let duration = humantime::parse_duration(&format!("{text}{unit}")).ok();
    let is_sane =
        |duration: &Duration| !duration.is_zero() && duration.as_secs() <= 100 * 366 * 86_400;
    duration
        .filter(is_sane)
        .ok_or("a duration is a number above zero and a unit, such as 30s, 15m, 12h or 7d".into())
}

/// A [`duration`] that is refused without a unit, for how long data or a feed is kept.
pub fn age(text: &str) -> Result<Duration, String> {
    if text.trim().parse::<f64>().is_ok() {
        return Err("say the unit, such as 30d for days or 12h for hours".into());
    }
    duration(text)
}

pub const DOWNLOAD_FIRST: &str = "download it first, with `baostream get`";
pub const UPLOAD_AFTERWARDS: &str =
    "write to a local path and upload that, or use `baostream push`";

/// Refuses a path that no file can be written to, for a reason that its user can mend.
pub fn output_file(path: &Path) -> anyhow::Result<()> {
    not_a_url(path, UPLOAD_AFTERWARDS)?;
    let is_folder = path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator);
    ensure!(!is_folder, "cannot write {path:?}: it names a folder; add the file's name");
    let is_missing = |folder: &&Path| *folder != "" && matches!(folder.try_exists(), Ok(false));
    match path.parent().filter(is_missing) {
        Some(folder) => {
            bail!("cannot write {path:?}: there is no folder {folder:?}; make it first")
        }
        None => Ok(()),
    }
}

/// Refuses a URL that was given in place of a local path, with `advice`.
pub fn not_a_url(path: &Path, advice: &str) -> anyhow::Result<()> {
    let text = path.to_string_lossy();
    let is_scheme = |text: &str| text.len() > 1 && text.chars().all(|c| c.is_ascii_alphanumeric());
    // The rest of it may hold a password or a signature, so it is not repeated.
    match text.split_once("://").filter(|(scheme, _)| is_scheme(scheme) && !path.exists()) {
        Some((scheme, _)) => Err(usage(format!("{scheme}://… is a URL, not a path: {advice}"))),
        None => Ok(()),
    }
}

/// Refuses a private key among the arguments, before any message can repeat it. A shell may have
/// split it into words.
pub fn no_keys(arguments: impl Iterator<Item = OsString>) -> anyhow::Result<()> {
    for argument in arguments {
        let text = argument.to_string_lossy();
        if text.contains("PRIVATE KEY-----") || text.ends_with("-----BEGIN") {
            return Err(usage(
                "an argument is the text of a private key, which other users can see there; give \
                 its file's path, or for --identity put the text in BAOSTREAM_IDENTITY",
            ));
        }
    }
    Ok(())
}

/// The most that a file of keys, tokens, logins or certificates may hold.
const MAX_FILE: u64 = 4 << 20;

/// The files that this command has read as its arguments.
static HANDED: Mutex<BTreeMap<PathBuf, Content>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq)]
enum Content {
    Public,
    Secret,
}

/// Reads a small file that holds no secret.
pub fn file(path: &Path) -> anyhow::Result<Vec<u8>> {
    read(path, Content::Public)
}

/// Reads a small file with a secret, which `flag` has named.
pub fn secret(flag: &str, path: &Path) -> anyhow::Result<Vec<u8>> {
    secret_exists(flag, path)?;
    read(path, Content::Secret)
}

/// What names no file may be the secret itself, so the message does not repeat it.
pub fn secret_exists(flag: &str, path: &Path) -> anyhow::Result<()> {
    match path.metadata() {
        Ok(_) => Ok(()),
        Err(error) => bail!(
            "cannot read the file of {flag}: {error}; give a file's path, not the secret itself"
        ),
    }
}

pub fn token(flag: &str, path: &Path) -> anyhow::Result<Token> {
    String::from_utf8_lossy(&secret(flag, path)?)
        .parse()
        .map_err(|error| usage(format!("{path:?}: {error}")))
}

fn read(path: &Path, content: Content) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {path:?}"))?;
    if bytes.len() as u64 > MAX_FILE {
        return Err(usage(format!(
            "{path:?} has more than 4 MiB; check that it is the right file"
        )));
    }
    let mut handed = HANDED.lock().unwrap_or_else(PoisonError::into_inner);
    if handed.get(path) != Some(&Content::Secret) {
        handed.insert(path.to_owned(), content);
    }
    Ok(bytes)
}

/// The files that have been read as arguments so far. No command may delete or replace them.
pub fn handed() -> Vec<PathBuf> {
    HANDED.lock().unwrap_or_else(PoisonError::into_inner).keys().cloned().collect()
}

/// Those of them that hold secrets. No command may share them.
pub fn handed_secrets() -> Vec<PathBuf> {
    let handed = HANDED.lock().unwrap_or_else(PoisonError::into_inner);
    let secrets = handed.iter().filter(|(_, content)| **content == Content::Secret);
    secrets.map(|(path, _)| path.clone()).collect()
}

/// The name of a blob at a server.
pub fn name(text: &str) -> Result<String, baostream_blob::Error> {
    baostream_blob::Naming::check_for_url(text).map(|()| text.to_owned())
}

/// What a name must point at: a hash, or `none`.
pub fn replaces(text: &str) -> Result<baostream_blob::Replaces, String> {
    if text == "none" {
        return Ok(baostream_blob::Replaces::Nothing);
    }
    let hash = baostream_protocol::parse_hash(text);
    hash.map(baostream_blob::Replaces::Only)
        .map_err(|error| format!("{error}; give a hash, or `none`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_durations_are_read_as_people_write_them() {
        for (text, bytes) in
            [("100", 100), ("10k", 10_240), ("10 KiB", 10_240), ("10kB", 10_000), ("1.5G", 3 << 29)]
        {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        assert_eq!(rate("2M/s").map(u64::from), Ok(2 << 20));
        for (text, seconds) in [("90", 90.0), ("0.5", 0.5), ("1h 30m", 5400.0), ("7d", 604_800.0)] {
            assert_eq!(duration(text), Ok(Duration::from_secs_f64(seconds)), "{text}");
        }
        assert!(
            size("-1").is_err()
                && rate("0").is_err()
                && duration("0").is_err()
                && duration("soon").is_err()
        );
    }
}
