//! `update`: brings an outboard up to date with an edited file.

use super::files::{Input, Output};
use super::key::Key;
use crate::exit::{Code, Exit, say};
use crate::output;
use anyhow::{Context, Result, ensure};
use baostream_encoding::{GroupSize, Ranges, VerifyError};
use baostream_protocol::ByteRange;
use std::io::{self, Write};
use std::path::PathBuf;

/// Update an edited file's outboard by hashing only what changed, and print the new hash
///
/// The outboard is replaced atomically. Appends and truncation show in the file's size, and need
/// not be listed.
#[derive(clap::Args)]
#[command(
    after_help = "The hash is right only if --changed lists every change: each byte that was \
overwritten, or cut off and written again. If in doubt, use publish.

Examples:
  baostream update disk.img --outboard disk.img.obao --changed 4096-8191 --changed 1048576-1052671
  baostream update server.log    # after an append"
)]
pub struct Update {
    /// The file, as it is now
    file: PathBuf,
    /// Its outboard from before the edit [default: FILE.obao]
    #[arg(long, value_name = "FILE")]
    outboard: Option<PathBuf>,
    /// Bytes that were overwritten: A-B (both ends included), A- or -N (the last N)
    #[arg(long, value_name = "A-B", value_delimiter = ',', allow_hyphen_values = true)]
    changed: Vec<ByteRange>,
    /// The group size, if the outboard is of a single group and so does not show it
    #[arg(long, value_name = "SIZE", default_value_t = GroupSize::DEFAULT)]
    group: GroupSize,
    /// Print the hash and the size as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    key: Key,
}

impl Update {
    pub fn run(self) -> Result<()> {
        let path = self.outboard.unwrap_or_else(|| self.file.with_added_extension("obao"));
        let params = self.key.params(self.group, &path)?;
        let input = Input::open_regular(&self.file)?;
        ensure!(
            !matches!(path.try_exists(), Ok(false)),
            "there is no outboard at {path:?}; name it with --outboard, or make one with publish"
        );
        let old = Input::open_regular(&path)?;
        let size = input.size().unwrap_or(0);
        for range in self.changed.iter().filter(|range| range.resolve(size).is_none()) {
            say(format_args!("--changed {range} lies outside {input}, which has {size} bytes"));
        }
        let changed: Ranges = self.changed.iter().filter_map(|range| range.resolve(size)).collect();

        let mut output = Output::create(&path, [&input])?;
        io::copy(&mut &old.file, output.file()).with_context(|| format!("cannot copy {old}"))?;
        let updated = params.update(&input.file, output.file(), &changed);
        input.check_unchanged()?;
        if let Some(fault) = updated.as_ref().err().and_then(VerifyError::from_io) {
            let message = format!(
                "{old} does not fit the unchanged part of {input}, at offset {}; list every change \
                 with --changed, or make a new outboard with publish",
                fault.offset()
            );
            return Err(Exit(Code::Verification, message).into());
        }
        let hash = updated.with_context(|| format!("cannot update {old}"))?.hash().to_string();
        // Some of Windows' file systems cannot replace a file that is open.
        drop(old);
        output.commit()?;
        match self.json {
            true => {
                writeln!(output::report(), "{}", serde_json::json!({"hash": hash, "size": size}))?
            }
            false => writeln!(output::report(), "{hash}")?,
        }
        Ok(())
    }
}
