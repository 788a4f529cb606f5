//! `prune`, and the static sites that it and `feed` work on.

use crate::exit::{say, usage};
use crate::remote::ls::shown;
use crate::{input, output};
use baostream_blob::{Event, Listener};
use baostream_protocol::feed::Date;
use baostream_publish::{Outlet, PruneOptions, Pruned, Publisher};
use baostream_store::{BucketSite, Store};
use bytesize::ByteSize;
use serde_json::json;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Remove old releases from a site that `publish --out` wrote
///
/// Only files that were published with --feed are removed, and only if no remaining release needs
/// them. With neither --keep nor --older-than, prune keeps each feed's last 3 releases, and every
/// release that was replaced in the last 7 days. Others may publish to the site, or download from
/// it, while prune runs.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream prune site --dry-run
  baostream prune s3://bucket/site --keep 10 --older-than 90d")]
pub struct Prune {
    /// The site: a folder, or s3://BUCKET/PREFIX
    site: PathBuf,
    /// Keep at least each feed's last N releases
    #[arg(long, value_name = "N")]
    keep: Option<NonZeroUsize>,
    /// Remove only releases that were replaced longer ago than this, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = input::age)]
    older_than: Option<Duration>,
    /// Also remove files that are not recorded as published with --feed, unless a remaining release
    /// needs them
    #[arg(long)]
    all: bool,
    /// List what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Prune {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut options = PruneOptions::default();
        options.keep = self.keep.map(NonZeroUsize::get);
        options.older_than = self.older_than;
        options.all = self.all;
        options.is_dry = self.dry_run;
        let listener = Listener::new(|event| {
            if let Event::Waiting(why) = event {
                say(format_args!("waiting, since {why}"));
            }
        });
        let pruned = open(&self.site).await?.listener(listener).prune(&options).await?;
        if self.json {
            return Ok(writeln!(output::report(), "{}", as_json(&pruned))?);
        }
        let verb = if self.dry_run { "would remove" } else { "removed" };
        let mut out = output::report();
        for release in &pruned.releases {
            let hash = release.content.hash();
            let file = shown(&release.file);
            writeln!(out, "{verb} {}  {}  {hash}  {file}", release.name, Date(release.time))?;
        }
        let blobs = if pruned.blobs == 1 { "blob" } else { "blobs" };
        writeln!(out, "{verb} {} {blobs}, {}", pruned.blobs, ByteSize(pruned.bytes))?;
        if pruned.unrecorded > 0 {
            say(format_args!(
                "blobs that no feed needs, but that stay since there is no record that a feed \
                 wrote them: {}; --all removes those too",
                pruned.unrecorded
            ));
        }
        Ok(())
    }
}

/// The site that is in the folder or the bucket at `place` already.
pub async fn open(place: &Path) -> anyhow::Result<Outlet> {
    if Store::is_bucket(place) {
        let url = place.to_string_lossy();
        return Ok(BucketSite::open(&Publisher::new(), &url, &Store::builder()).await?.into());
    }
    input::not_a_url(
        place,
        "a site is a folder or s3://BUCKET/PREFIX; for a server, see `baostream store gc`",
    )?;
    if !place.join("blobs").is_dir() && !place.join("feeds").is_dir() {
        return Err(usage(format!(
            "{place:?} is not a site; name the folder that holds blobs/ and feeds/"
        )));
    }
    let publisher = Publisher::new().out(place);
    publisher.check_site()?;
    Ok(publisher.into())
}

fn as_json(pruned: &Pruned) -> serde_json::Value {
    let releases = pruned.releases.iter().map(|release| {
        let hash = release.content.hash().to_string();
        json!({ "feed": release.name.as_str(), "hash": hash, "time": release.time, "file": release.file })
    });
    json!({
        "releases": Vec::from_iter(releases),
        "blobs": pruned.blobs,
        "bytes": pruned.bytes,
        "unrecorded": pruned.unrecorded,
    })
}
