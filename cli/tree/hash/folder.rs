//! `hash -r`: the hash of a folder's directory.

use crate::exclude;
use crate::exit::say;
use crate::tree::files;
use anyhow::{Context, Result};
use baostream_encoding::Hash;
use baostream_files::{Filter, Scan};
use std::path::Path;

pub fn hash(folder: &Path, filter: &Filter) -> Result<Hash> {
    let directory = Scan::filtered(folder, filter).and_then(|scan| {
        scan.skipped.iter().for_each(say);
        let bar = files::bar(&format!("{folder:?}"), Some(scan.size()));
        scan.hash(&|count| bar.inc(count))
    });
    let directory = directory
        .map_err(|error| exclude::advise(error, folder))
        .with_context(|| format!("cannot hash {folder:?}"))?;
    Ok(blake3::hash(&directory.to_bytes()))
}
