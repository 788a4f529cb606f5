//! The flags that choose a keyed tree.

use super::files::{Input, Output, is_standard};
use crate::exit::usage;
use crate::input;
use anyhow::{Context, Result};
use baostream_encoding::{GroupSize, Mode, Params};
use data_encoding::HEXLOWER_PERMISSIVE;
use std::io::Read;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Key {
    /// Hash with the key in FILE, which makes the hash a MAC. A BLAKE3 key is 32 bytes or 64 hex
    /// digits. A BLAKE2 key is always raw bytes
    #[arg(long, value_name = "FILE")]
    pub key_file: Option<PathBuf>,
    /// Use BLAKE3's key derivation mode, with this context string
    #[arg(long, value_name = "CONTEXT", conflicts_with = "key_file")]
    pub derive_key: Option<String>,
}

impl Key {
    pub fn params(&self, group: GroupSize, output: &Path) -> Result<Params> {
        Ok(Params::new(group).with_mode(self.mode(output)?))
    }

    pub fn mode(&self, output: &Path) -> Result<Mode> {
        let Some(path) = &self.key_file else {
            return Ok(self.derive_key.as_deref().map_or(Mode::PLAIN, Mode::derive_key));
        };
        let bytes = read(path, output)?;
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let from_hex = || HEXLOWER_PERMISSIVE.decode(text.trim_ascii()).ok()?.try_into().ok();
        match bytes[..].try_into().ok().or_else(from_hex) {
            Some(key) => Ok(Mode::keyed(&key)),
            None => Err(usage(format!(
                "a BLAKE3 key is exactly 32 bytes (a final newline counts) or 64 hex digits, \
                 and this one has {} bytes; `head -c 32 /dev/urandom` makes one",
                bytes.len()
            ))),
        }
    }
}

/// The bytes of a key file, which must not be the command's `output`.
pub fn read(path: &Path, output: &Path) -> Result<Vec<u8>> {
    const LIMIT: usize = 1024;
    if !is_standard(path) {
        input::secret_exists("--key-file", path)?;
    }
    let input = Input::open(path)?;
    Output::check_distinct(output, [&input])?;
    let mut bytes = Vec::new();
    ((&input.file).take(LIMIT as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read the key from {input}"))?;
    match bytes.len() {
        0..=LIMIT => Ok(bytes),
        _ => Err(usage(format!("{input} is too long to be a key"))),
    }
}
