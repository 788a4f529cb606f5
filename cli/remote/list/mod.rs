//! Reads the list that `get -i` takes.

mod parse;

use crate::exit::usage;
use crate::input;
use crate::tree::hash::line;
use anyhow::Context;
use baostream_client::ListedFile;
use std::io::Read;
use std::path::Path;

/// The files of the list at `path`, or of standard input for `-`.
pub fn read(path: &Path, has_bases: bool) -> anyhow::Result<Vec<ListedFile>> {
    let mut bytes = Vec::new();
    if path == "-" {
        std::io::stdin().read_to_end(&mut bytes)?;
    } else {
        input::not_a_url(path, input::DOWNLOAD_FIRST)?;
        bytes = std::fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    }
    parse::parse(&bytes, has_bases).map_err(|why| usage(format!("{path:?}{why}")))
}
