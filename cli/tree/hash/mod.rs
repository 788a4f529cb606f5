//! `hash`: stands in for `b3sum`, `bao hash` and `b2sum`.

mod blake2_tree;
mod check;
mod folder;
mod function;
pub mod line;

use super::files::{Input, is_standard};
use crate::exclude::Exclude;
use crate::exit::{Code, Exit, say, usage};
use crate::output;
use anyhow::Result;
use data_encoding::HEXLOWER;
use function::Function;
use line::Algorithm;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

/// Print or check the hashes of files, as b3sum and b2sum do
#[derive(clap::Args)]
#[command(mut_group("Exclude", |group| group.requires("recursive")))]
#[command(version = crate::VERSION.as_str(), args_override_self = true, after_help = "Examples:
  baostream hash *.iso > B3SUMS
  baostream hash --check B3SUMS
  baostream hash -r site --exclude .git               # the hash that publish would print
  baostream hash --no-names movie.mp4                 # as bao hash
  baostream hash --algo blake2b --length 256 FILE     # as b2sum -l 256
  baostream hash --algo blake2b --leaf-size 1M FILE   # a BLAKE2 tree, on all cores
  baostream hash --keyed message.txt < key.bin")]
pub struct Hash {
    /// The files to hash, or with --check the lists to check; - is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    paths: Vec<PathBuf>,
    /// Print one hash for a whole folder: the hash that serve, publish, push and store add give it
    #[arg(short, long, conflicts_with_all = ["algo", "length", "seek", "keyed", "key_file", "derive_key", "check"])]
    recursive: bool,
    #[command(flatten)]
    exclude: Exclude,
    /// Use at most this many threads [default: one for each core]
    #[arg(long, value_name = "NUM")]
    num_threads: Option<usize>,
    /// Accepted for compatibility with b3sum. Files are never memory-mapped
    #[arg(long)]
    no_mmap: bool,
    #[command(flatten)]
    function: function::Arguments,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    check: check::Arguments,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
#[group(conflicts_with = "check")]
struct Style {
    /// Print the hashes without file names
    #[arg(long)]
    no_names: bool,
    /// Write a single hash as raw bytes, in place of hex
    #[arg(long)]
    raw: bool,
    /// Print BSD-style lines: BLAKE3 (FILE) = HASH
    #[arg(long)]
    tag: bool,
    /// Put * before each name. Files are read in the same way with or without this flag
    #[arg(short, long, overrides_with = "text")]
    binary: bool,
    /// Put a space before each name, which is the default
    #[arg(short, long)]
    text: bool,
    /// End each line with NUL, and do not escape names
    #[arg(short, long)]
    zero: bool,
}

impl Hash {
    pub fn run(self) -> Result<()> {
        if self.style.raw && self.paths.len() > 1 {
            return Err(usage("--raw takes only one file"));
        }
        if self.paths.iter().filter(|path| is_standard(path)).count() > 1 {
            return Err(usage("- is standard input, which can be read only once; give it once"));
        }
        if self.check.json && (self.style.raw || self.style.tag || self.style.zero) {
            return Err(usage("--json cannot be used with --raw, --tag or --zero"));
        }
        if let Some(threads) = self.num_threads {
            rayon::ThreadPoolBuilder::new().num_threads(threads).build_global()?;
        }
        let function = self.function.build()?;
        let all_good = match self.check.check {
            true => self.check.run(&function, &self.paths)?,
            false => self.print_all(&function)?,
        };
        if all_good { Ok(()) } else { Err(Exit(Code::Other, String::new()).into()) }
    }

    /// Goes on past files that cannot be read, and says whether there were none.
    fn print_all(&self, function: &Function) -> io::Result<bool> {
        let mut all_good = true;
        let mut output = BufWriter::new(output::data().lock());
        for path in &self.paths {
            let printed = match self.digest(function, path) {
                Ok(digest) => self.print(function, path, digest, &mut output),
                Err(error) => {
                    say(format_args!("{error:#}"));
                    all_good = false;
                    continue;
                }
            };
            match printed.and_then(|()| output.flush()) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                result => result?,
            }
        }
        Ok(all_good)
    }

    fn digest(&self, function: &Function, path: &Path) -> Result<Box<dyn Read>> {
        if self.recursive && !is_standard(path) && path.is_dir() {
            let hash = folder::hash(path, &self.exclude.filter())?;
            return Ok(Box::new(io::Cursor::new(*hash.as_bytes())));
        }
        function.digest(&Input::open(path)?, function.length())
    }

    fn print(
        &self,
        function: &Function,
        path: &Path,
        mut digest: impl Read,
        output: &mut impl Write,
    ) -> io::Result<()> {
        let Style { no_names, raw, tag, binary, zero, .. } = self.style;
        if raw {
            return io::copy(&mut digest, output).map(drop);
        }
        if self.check.json {
            output.write_all(b"{\"hash\":\"")?;
            write_hex(digest, output)?;
            return writeln!(output, "\",\"path\":{}}}", serde_json::json!(path.to_string_lossy()));
        }
        let name = name_of(path, function.algorithm);
        let (mark, name) = if zero { ("", name) } else { line::escape(&name) };
        if no_names {
            write_hex(digest, output)?;
        } else if tag {
            write!(output, "{mark}{} (", function.algorithm.tag(function.length()))?;
            output.write_all(&[&name[..], b") = "].concat())?;
            write_hex(digest, output)?;
        } else {
            output.write_all(mark.as_bytes())?;
            write_hex(digest, output)?;
            output.write_all(&[if binary { b" *" } else { b"  " }, &name[..]].concat())?;
        }
        output.write_all(if zero { b"\0" } else { b"\n" })
    }
}

/// b3sum's lists are always UTF-8, while b2sum's hold a name's own bytes.
fn name_of(path: &Path, algorithm: Algorithm) -> Vec<u8> {
    match algorithm {
        _ if cfg!(windows) => path.to_string_lossy().replace('\\', "/").into_bytes(),
        Algorithm::Blake3 => path.to_string_lossy().into_owned().into_bytes(),
        _ => path.as_os_str().as_encoded_bytes().to_vec(),
    }
}

/// Extended output may be longer than memory, so it is written as it comes.
fn write_hex(mut digest: impl Read, output: &mut impl Write) -> io::Result<()> {
    let mut bytes = [0; 1024];
    loop {
        match digest.read(&mut bytes)? {
            0 => return Ok(()),
            count => output.write_all(HEXLOWER.encode(&bytes[..count]).as_bytes())?,
        }
    }
}
