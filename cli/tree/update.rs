//! `update`: brings an outboard up to date with an edited file.

use super::files::{self, Input, Output};
use super::key::Key;
use crate::exit::{Code, Exit, say};
use crate::{exclude, output};
use anyhow::{Result, ensure};
use baostream_blob::Error;
use baostream_encoding::{GroupSize, Ranges, VerifyError};
use baostream_protocol::ByteRange;
use baostream_publish::{Changes, Outboard};
use std::io::Write;
use std::path::PathBuf;

/// Update a file's hash tree (FILE.obao) after an edit, and print the new hash
///
/// The file with the hash tree, the outboard, is replaced atomically, and keeps its group size. You
/// need not list appends or truncation in --changed, because the file's size shows them.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  baostream update server.log
  baostream update disk.img --outboard disk.img.obao --changed 4096-8191,1048576-1052671
  baostream update disk.img --changed 4096-8191 --trust-changed    # reads only that part")]
pub struct Update {
    /// The edited file
    file: PathBuf,
    /// The file's outboard from before the edit [default: FILE.obao]
    #[arg(long, value_name = "FILE")]
    outboard: Option<PathBuf>,
    /// Fail if bytes outside these ranges have changed: A-B (both ends included), A- or -N (the
    /// last N). Separate ranges with commas
    #[arg(long, value_name = "A-B", value_delimiter = ',', allow_hyphen_values = true)]
    changed: Vec<ByteRange>,
    /// Read only the --changed ranges and any appended bytes, and assume that the rest is unchanged
    #[arg(long)]
    trust_changed: bool,
    /// Update the outboard even if the file has changed with no sign of an edit, which suggests
    /// damage
    #[arg(long, conflicts_with_all = ["changed", "trust_changed"])]
    accept_changes: bool,
    /// The outboard's group size. Needed only if the file was a single group, because that outboard
    /// does not show the size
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
        Output::check_distinct(&path, [&input])?;
        let size = input.size().unwrap_or(0);
        for range in self.changed.iter().filter(|range| range.resolve(size).is_none()) {
            say(format_args!("--changed {range} lies outside {input}, which has {size} bytes"));
        }
        let changed: Ranges = self.changed.iter().filter_map(|range| range.resolve(size)).collect();
        let changes = if self.trust_changed {
            Changes::Trusted(changed)
        } else if !self.changed.is_empty() {
            Changes::Listed(changed)
        } else if self.accept_changes {
            Changes::Any
        } else {
            Changes::Edits
        };
        let bar = files::bar(&input.to_string(), Some(size));
        let outboard = Outboard { params, file: &self.file, path: &path, changes };
        let root = outboard.update(&|count| bar.inc(count)).map_err(|error| match &error {
            Error::Io { source, .. } if let Some(fault) = VerifyError::from_io(source) => {
                let message = format!(
                    "{path:?} does not fit the unchanged part of {input}, at offset {}; list every \
                     change with --changed, or leave out --trust-changed",
                    fault.offset()
                );
                Exit(Code::Verification, message).into()
            }
            _ => exclude::advise(error, &self.file),
        })?;
        drop(bar);
        let hash = root.hash().to_string();
        let size = root.verified_len().get();
        match self.json {
            true => {
                writeln!(output::report(), "{}", serde_json::json!({"hash": hash, "size": size}))?
            }
            false => writeln!(output::report(), "{hash}")?,
        }
        Ok(())
    }
}
