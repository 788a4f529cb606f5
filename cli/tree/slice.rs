//! `slice`: cuts some ranges, with their proof, out of an encoding.

use super::files::{Input, Output};
use super::key::Key;
use crate::exit::usage;
use anyhow::{Context, Result, bail};
use baostream_encoding::{Encoding, GroupSize, Layout, Ranges};
use baostream_protocol::ByteRange;
use std::path::PathBuf;

/// Extract a slice from an encoded file: a byte range, with the hashes that verify it
///
/// The input may have any group size. This command verifies nothing; decode-slice verifies the
/// slice. Input from a pipe is first copied to a temporary file.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  baostream slice 1000000 500 movie.bao part.slice
  baostream slice 0 100 movie.mp4 --outboard movie.mp4.obao --range 5000-5999,90000- > parts.slice")]
pub struct Slice {
    #[command(flatten)]
    selection: Selection,
    /// The encoded file, or with --outboard the original file; - is standard input
    #[arg(default_value = "-")]
    input: PathBuf,
    /// Where to write the slice, or - for standard output
    #[arg(default_value = "-")]
    output: PathBuf,
    /// Read the hash tree from this outboard. Any group size works, and so does iroh's .obao4
    #[arg(long, value_name = "FILE")]
    outboard: Option<PathBuf>,
    #[command(flatten)]
    key: Key,
}

/// What the two ends of a slice must agree on.
#[derive(clap::Args)]
pub struct Selection {
    /// The offset of the first byte. If START is at or past the end, the slice proves the file's
    /// length
    start: u64,
    /// The number of bytes. With 0, the slice holds the 1 KiB chunk at START, and decodes to no
    /// bytes
    pub count: u64,
    /// More ranges for the same slice, separated by commas: A-B (both ends included) or A- (from A
    /// on)
    #[arg(long, value_name = "A-B", value_delimiter = ',', allow_hyphen_values = true)]
    range: Vec<ByteRange>,
    /// The slice's group size (the unit that is verified), from 1k (Bao's format) to 1m
    #[arg(long, value_name = "SIZE", default_value_t = GroupSize::BAO)]
    pub group: GroupSize,
}

impl Selection {
    pub fn ranges(&self) -> Result<Ranges> {
        if self.count == 0 && !self.range.is_empty() {
            return Err(usage("with --range, COUNT must be at least 1"));
        }
        let mut ranges = Ranges::span(self.start, self.count);
        for range in &self.range {
            let relative = || usage(format!("a slice cannot count from the end, as {range} does"));
            ranges.insert(range.absolute().ok_or_else(relative)?);
        }
        Ok(ranges)
    }
}

impl Slice {
    pub fn run(self) -> Result<()> {
        let ranges = self.selection.ranges()?;
        let group = self.selection.group;
        let params = self.key.params(group, &self.output)?;
        let input = Input::open(&self.input)?;
        let outboard = self.outboard.as_deref().map(Input::open).transpose()?;
        let mut output = Output::create(&self.output, [&input].into_iter().chain(&outboard))?;
        let input = input.seekable()?;
        let outboard = outboard.map(Input::seekable).transpose()?;
        let (encoding, name) = match &outboard {
            Some(outboard) => (
                Encoding::outboard(params, &input.file, &outboard.file),
                format!("{input} with the outboard {outboard}"),
            ),
            None => {
                let Some(inferred) = combined_group(&input) else {
                    bail!(
                        "{input} is not a complete combined encoding; for a plain file add --outboard"
                    );
                };
                let params = params.with_group(inferred);
                (Encoding::combined(params, &input.file), input.to_string())
            }
        };
        (encoding.and_then(|encoding| encoding.slice(&ranges, group, output.file())))
            .with_context(|| format!("cannot slice {name} to {output}"))?;
        output.commit()
    }
}

/// The group size of a combined encoding, if the file's size shows it.
pub fn combined_group(input: &Input) -> Option<GroupSize> {
    Layout::infer_combined(input.size()?, &input.head()?).map(|layout| layout.group())
}
