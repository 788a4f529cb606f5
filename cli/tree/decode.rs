//! `decode` and `decode-slice`: verify an encoding, and write the bytes in it.

use super::files::{self, Input, Output};
use super::key::Key;
use super::slice::{Selection, combined_group};
use crate::exit::{Code, Exit};
use anyhow::{Result, bail};
use baostream_encoding::{
    Decoder, Encoding, GroupSize, Hash, Layout, LayoutError, Params, VerifyError,
};
use baostream_protocol::{ByteRange, parse_hash};
use indicatif::ProgressBar;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::PathBuf;

/// Verify an encoded file against a hash, and write the original bytes
///
/// Only verified bytes are written. An existing output file is replaced only on success.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  baostream decode $HASH movie.bao movie.mp4
  baostream decode $HASH movie.mp4 --outboard movie.mp4.obao --start 1000000 --count 500
  curl -s https://example.com/photos.bao | baostream decode $HASH | tar x")]
pub struct Decode {
    /// The file's BLAKE3 hash
    #[arg(value_parser = parse_hash)]
    hash: Hash,
    /// The encoded file, or with --outboard the original file; - is standard input
    #[arg(default_value = "-")]
    input: PathBuf,
    /// The file to write, or - for standard output
    #[arg(default_value = "-")]
    output: PathBuf,
    /// Read the hash tree from this outboard. Any group size works, and so does iroh's .obao4
    #[arg(long, value_name = "FILE")]
    outboard: Option<PathBuf>,
    /// Start at this byte offset [default: 0]
    #[arg(long, value_name = "OFFSET")]
    start: Option<u64>,
    /// Write at most this many bytes [default: all]
    #[arg(long)]
    count: Option<u64>,
    /// Write only these bytes: A-B (both ends included), A- (from A on) or -N (the last N)
    #[arg(long, value_name = "A-B", allow_hyphen_values = true, conflicts_with_all = ["start", "count"])]
    range: Option<ByteRange>,
    /// The --group that encode was given. Needed only if the input's size does not show it, as on a
    /// pipe [default: 1k]
    #[arg(long, value_name = "SIZE")]
    group: Option<GroupSize>,
    #[command(flatten)]
    key: Key,
}

impl Decode {
    pub fn run(self) -> Result<()> {
        let params = self.key.params(self.group.unwrap_or(GroupSize::BAO), &self.output)?;
        let mut input = Input::open(&self.input)?;
        let mut outboard = self.outboard.as_deref().map(Input::open).transpose()?;
        let from_end = matches!(self.range, Some(ByteRange::Last(_)));
        if from_end {
            outboard = outboard.map(Input::seekable).transpose()?;
        }
        // Without a length in the outboard, the data's size is the claim.
        if from_end || outboard.as_ref().and_then(Input::size).is_some_and(Layout::is_headerless) {
            input = input.seekable()?;
        }
        let inputs = || [&input].into_iter().chain(&outboard);
        let mut output = Output::create(&self.output, inputs())?;
        let explain = |error| match &outboard {
            Some(outboard) => explain(error, format!("{input} with the outboard {outboard}")),
            None => explain(error, input.to_string()),
        };

        let params = match outboard {
            Some(_) => params,
            None => {
                params.with_group(self.group.or(combined_group(&input)).unwrap_or(params.group()))
            }
        };
        // A pipe gives up its first bytes, and the decoder gets them from here.
        let tree = outboard.as_ref().unwrap_or(&input);
        let mut taken = Vec::new();
        if tree.size().is_none() {
            (&tree.file).take(8).read_to_end(&mut taken).map_err(explain)?;
        }
        let head = tree.head().or(taken.first_chunk().copied());
        let claimed = match &outboard {
            Some(_) if input.size().is_some() => input.size(),
            _ => head.map(u64::from_le_bytes),
        };
        if let Some(len) = claimed {
            let (start, count) = self.start_and_count(|| Ok(len))?;
            let starts_past_the_end = start > 0 && start >= len;
            if starts_past_the_end && let Some(range) = self.range {
                bail!("the range {range} lies outside {input}, which claims {len} bytes");
            }
            output.check_room(count.min(len.saturating_sub(start)))?;
        }

        let outboard = outboard.as_ref();
        let decode = |to: &mut dyn Write| match inputs().all(|input| input.size().is_some()) {
            true => self.by_offsets(params, &input, outboard, to),
            false => self.as_stream(self.decoder(params, &taken, &input, outboard)?, &input, to),
        };
        output.write_with(decode, explain)?;
        output.commit()
    }

    fn by_offsets(
        &self,
        params: Params,
        input: &Input,
        outboard: Option<&Input>,
        output: &mut dyn Write,
    ) -> io::Result<()> {
        let encoding = match outboard {
            Some(outboard) => Encoding::outboard(params, &input.file, &outboard.file)?,
            None => Encoding::combined(params, &input.file)?,
        };
        let len = || Ok(encoding.piece(u64::MAX..u64::MAX)?.verify_len(self.hash)?.get());
        let (start, count) = self.start_and_count(len)?;
        let range = start..start.saturating_add(count);
        encoding.decode(self.hash, range, bar(input, count).wrap_write(output))
    }

    fn as_stream(
        &self,
        mut decoder: impl Read,
        input: &Input,
        output: &mut dyn Write,
    ) -> io::Result<()> {
        let (start, count) = self.start_and_count(|| Err(io::ErrorKind::NotSeekable.into()))?;
        io::copy(&mut decoder.by_ref().take(start), &mut io::sink())?;
        copy_at_most(decoder, count, bar(input, count).wrap_write(output))
    }

    /// `taken` was read from the start of the outboard, or else of the input.
    fn decoder<'a>(
        &self,
        params: Params,
        taken: &'a [u8],
        input: &'a Input,
        outboard: Option<&'a Input>,
    ) -> io::Result<Decoder<io::Chain<&'a [u8], &'a File>>> {
        let Some(outboard) = outboard else {
            return Ok(Decoder::combined(params, self.hash, taken.chain(&input.file)));
        };
        let data = [].as_slice().chain(&input.file);
        let tree = taken.chain(&outboard.file);
        let Some(size) = outboard.size() else {
            return Ok(Decoder::outboard(params, self.hash, data, tree));
        };
        let head = outboard.head();
        let layout =
            Layout::infer(size, head.as_slice().as_flattened(), input.size().unwrap_or(0))?;
        Ok(Decoder::with_layout(params, self.hash, layout, data, tree))
    }

    /// Where to start, and the most bytes to write from there. `len` verifies the length.
    fn start_and_count(&self, len: impl FnOnce() -> io::Result<u64>) -> io::Result<(u64, u64)> {
        Ok(match self.range {
            Some(ByteRange::Between { first, last }) => (first, (last - first).saturating_add(1)),
            Some(ByteRange::From(first)) => (first, u64::MAX),
            Some(ByteRange::Last(count)) => (len()?.saturating_sub(count), count),
            None => (self.start.unwrap_or(0), self.count.unwrap_or(u64::MAX)),
        })
    }
}

fn bar(input: &Input, count: u64) -> ProgressBar {
    files::bar(&input.to_string(), input.size().map(|size| size.min(count)))
}

/// Verify a slice against a hash, and write the bytes that it holds
///
/// Give the same START, COUNT, --range and --group that `slice` was given.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  baostream decode-slice $HASH 1000000 500 part.slice part.bin
  curl -s \"http://127.0.0.1:8080/slices/$HASH?bytes=0-999&group=1k\" | baostream decode-slice $HASH 0 1000")]
pub struct DecodeSlice {
    /// The BLAKE3 hash of the whole file
    #[arg(value_parser = parse_hash)]
    hash: Hash,
    #[command(flatten)]
    selection: Selection,
    /// The slice, or - for standard input
    #[arg(default_value = "-")]
    input: PathBuf,
    /// The file to write, or - for standard output
    #[arg(default_value = "-")]
    output: PathBuf,
    #[command(flatten)]
    key: Key,
}

impl DecodeSlice {
    pub fn run(self) -> Result<()> {
        let ranges = self.selection.ranges()?;
        let params = self.key.params(self.selection.group, &self.output)?;
        let input = Input::open(&self.input)?;
        let mut output = Output::create(&self.output, [&input])?;
        let explain = |error| explain(error, format!("the slice in {input}"));
        let decoder =
            Decoder::slice(params, self.hash, &ranges, input.bar().wrap_read(&input.file));
        let count = if self.selection.count == 0 { 0 } else { u64::MAX };
        output.write_with(|to| copy_at_most(decoder, count, to), explain)?;
        output.commit()
    }
}

/// A count of zero gives no bytes, but still verifies one, so success means something.
fn copy_at_most(mut decoder: impl Read, count: u64, mut output: impl Write) -> io::Result<()> {
    if count == 0 {
        io::copy(&mut decoder.by_ref().take(1), &mut io::sink())?;
    }
    io::copy(&mut BufReader::with_capacity(320 * 1024, decoder.take(count)), &mut output).map(drop)
}

/// Adds to a failure what was being read, and what to try.
fn explain(error: io::Error, what: String) -> anyhow::Error {
    let advice = match VerifyError::from_io(&error) {
        Some(VerifyError::Truncated { .. }) => "it is cut short, or was made with other arguments",
        Some(VerifyError::Parent { offset: 0 } | VerifyError::Data { offset: 0 }) => {
            "check the hash (it must be BLAKE3), --group and any key, and that a plain file has \
             its --outboard; or get another copy"
        }
        Some(_) => "it is damaged, or was made with other arguments",
        None if error.get_ref().is_some_and(|cause| cause.is::<LayoutError>()) => {
            "check that this is the file's outboard, and that it is complete"
        }
        None => return anyhow::Error::new(error).context(format!("cannot read {what}")),
    };
    let message = format!("cannot verify {what}: {error}; {advice}");
    Exit(Code::Verification, message).into()
}
