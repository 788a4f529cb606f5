//! `--pack`, `--from`, `--level` and `--trace`, for the commands that publish.

use crate::exit::usage;
use crate::{input, progress};
use anyhow::Result;
use baostream_protocol::parse_hash;
use baostream_publish::Packer;
use indicatif::ProgressBar;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

#[derive(clap::Args, Clone)]
pub struct Pack {
    /// Also make a pack: a compressed copy of the content, which makes downloads smaller
    #[arg(long)]
    pack: bool,
    /// Make a pack with the differences from an older version, so that updates are small; may be
    /// repeated. OLD is a file, a folder, a hash that the site or server has, or last:N for the
    /// feed's last N releases
    #[arg(long, value_name = "OLD")]
    from: Vec<PathBuf>,
    /// Make a pack, compressed at this zstd level, from 1 to 19 [default: 9]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=19))]
    level: Option<u8>,
    /// Make a pack that tells mounts what to fetch ahead. TRACE is a file from `mount --record`
    #[arg(long, value_name = "TRACE")]
    trace: Option<PathBuf>,
}

impl Pack {
    /// As [`Pack::packer`], but `--from` alone makes only the update, since all of a pack is sent.
    pub fn packer_for_upload(&self) -> Result<Option<Packer>> {
        let packer = self.packer()?;
        Ok(if self.pack { packer } else { packer.map(Packer::updates_only) })
    }

    /// The packer, if a flag asks for one. It has no filter yet.
    pub fn packer(&self) -> Result<Option<Packer>> {
        if !self.pack && self.from.is_empty() && self.level.is_none() && self.trace.is_none() {
            return Ok(None);
        }
        let mut packer = Packer::new();
        for old in &self.from {
            packer = with_old(packer, old)?;
        }
        if let Some(level) = self.level {
            packer = packer.level(level);
        }
        if let Some(path) = &self.trace {
            packer = packer.trace(baostream_files::read_trace(path)?);
        }
        match packer.check() {
            Ok(()) => Ok(Some(packer)),
            Err(error) => Err(usage(format!("--from {:#}", anyhow::Error::from(error)))),
        }
    }
}

/// A path that exists is never taken for anything else.
fn with_old(packer: Packer, old: &Path) -> Result<Packer> {
    input::not_a_url(old, "--from takes a local file or folder, a hash, or last:N")?;
    let text = old.to_string_lossy();
    if old.exists() {
        return Ok(packer.from(old));
    }
    if let Ok(hash) = parse_hash(&text) {
        return Ok(packer.from_hash(hash));
    }
    match text.strip_prefix("last:").map(str::parse) {
        Some(Ok(count @ 1..)) => Ok(packer.from_last(count)),
        Some(_) => Err(usage("--from last:N takes a number of releases, from 1 up")),
        None => Ok(packer.from(old)),
    }
}

/// Gives a packer a progress bar.
pub fn with_bar(packer: Packer) -> Packer {
    packer.progress(while_working(|total| progress::bar("Packing", Some(total))))
}

/// A progress callback that takes the bytes done and the total. Its bar is shown only until they
/// are equal, so that a command's steps show one bar at a time.
pub fn while_working(
    bar: impl Fn(u64) -> ProgressBar + Send + Sync,
) -> impl Fn(u64, u64) + Send + Sync {
    let shown = Mutex::new(None);
    move |done, total| {
        let Ok(mut shown) = shown.lock() else { return };
        if done >= total {
            *shown = None;
        } else {
            shown.get_or_insert_with(|| bar(total)).set_position(done);
        }
    }
}
