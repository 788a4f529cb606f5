//! Reads the list that `get -i` takes.

mod parse;

use crate::exit::usage;
use crate::input;
use crate::tree::hash::line;
use anyhow::Context;
use baostream_client::ListedFile;
use baostream_protocol::Directory;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// A list is held in memory, as a directory is, and has the same limit.
const MAX_LIST: u64 = Directory::MAX_LEN;
const MAX_LINE: usize = 64 << 10;

/// The files of the list at `path`, or of standard input for `-`.
pub fn read(path: &Path, has_bases: bool) -> anyhow::Result<Vec<ListedFile>> {
    let bytes = if path == "-" {
        read_bounded(io::stdin())
    } else {
        input::not_a_url(path, input::DOWNLOAD_FIRST)?;
        File::open(path).and_then(read_bounded)
    };
    let bytes = bytes.with_context(|| format!("cannot read {path:?}"))?;
    if bytes.len() as u64 > MAX_LIST {
        return Err(usage(format!("{path:?} is over the limit of 256 MiB for a list; split it")));
    }
    parse::parse(&bytes, has_bases).map_err(|why| usage(format!("{path:?}{why}")))
}

/// Reads to the end, or until the list or a line is over its limit.
fn read_bounded(mut input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() as u64 <= MAX_LIST {
        let start = bytes.len();
        input.by_ref().take(MAX_LINE as u64 + 1).read_to_end(&mut bytes)?;
        if !bytes[start..].iter().any(|byte| matches!(byte, b'\n' | b'\r')) {
            break;
        }
    }
    Ok(bytes)
}
