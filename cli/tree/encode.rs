//! `encode`: writes a combined encoding or an outboard.

use super::files::{Input, Output, is_standard};
use super::key::Key;
use crate::exit::usage;
use crate::output;
use anyhow::{Context, Result};
use baostream_encoding::{Encoder, Format, GroupSize, Params, Root};
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

/// Encode a file with its hash tree, so that any part can be verified, as `bao encode` does
///
/// By default, the data and the tree go into one file, the combined encoding. With --outboard, only
/// the tree is written. If the input or the output is a pipe, the encoding is held in a temporary
/// file until the input ends.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  baostream encode movie.mp4 movie.bao
  baostream encode movie.mp4 --outboard movie.mp4.obao --group 16k
  tar c photos | baostream encode - photos.bao --print-hash")]
pub struct Encode {
    /// The file to encode, or - for standard input
    #[arg(default_value = "-")]
    input: PathBuf,
    /// Where to write the combined encoding, or - for standard output
    #[arg(default_value = "-")]
    output: PathBuf,
    /// Write only the hash tree (the outboard) to FILE, in place of a combined encoding
    #[arg(long, value_name = "FILE", conflicts_with = "output")]
    outboard: Option<PathBuf>,
    /// Verify in groups of this many bytes, from 1k (Bao's format) to 1m. Larger groups make a
    /// smaller tree
    #[arg(long, value_name = "SIZE", default_value_t = GroupSize::BAO)]
    group: GroupSize,
    /// Print the hash, which decoding needs
    #[arg(long)]
    print_hash: bool,
    #[command(flatten)]
    key: Key,
}

impl Encode {
    pub fn run(self) -> Result<()> {
        let (format, path) = match &self.outboard {
            Some(path) => (Format::Outboard, path),
            None => (Format::Combined, &self.output),
        };
        if self.print_hash && is_standard(path) {
            return Err(usage("--print-hash needs standard output; name a file for the encoding"));
        }
        let params = self.key.params(self.group, path)?;
        let input = Input::open(&self.input)?;
        let mut output = Output::create(path, [&input])?;
        let root = match input.is_large() && !output.is_stream() {
            true => input.encode(params, format, output.file()),
            false => encode_stream(params, format, &input, &mut output, path),
        };
        let root = root.with_context(|| format!("cannot encode {input} to {output}"))?;
        output.commit()?;
        if self.print_hash {
            writeln!(output::report(), "{}", root.hash())?;
        }
        Ok(())
    }
}

fn encode_stream(
    params: Params,
    format: Format,
    input: &Input,
    output: &mut Output,
    path: &Path,
) -> Result<Root> {
    // The system's temporary folder may be in memory; the output's has the room.
    let mut encoder = match path.parent().filter(|_| !output.is_stream()) {
        Some(folder) => Encoder::spooling_in(params, format, Path::new(".").join(folder)),
        None => Encoder::new(params, format),
    };
    let reader = input.bar().wrap_read(&input.file);
    io::copy(&mut BufReader::with_capacity(256 * 1024, reader), &mut encoder)?;
    input.check_unchanged()?;
    Ok(encoder.finish(output.file())?)
}
