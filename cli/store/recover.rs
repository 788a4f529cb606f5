//! `store recover`.

use super::{print, showing};
use crate::exit::{Code, Exit, say};
use crate::progress;
use baostream_store::{Recovered, Store};
use clap::Args;
use serde_json::json;

/// Recover files that the store's catalogue has lost, as after restoring an old backup
#[derive(Args)]
#[command(
    after_help = "The catalogue is the store's database. Each recovered file is verified and kept as if it had been added, and its hash is printed.

Some things exist only in the catalogue, so you must add them again: files of up to 64 KiB, names, original file names, and the records of who added each file.

Examples:
  baostream store recover --store /srv/blobs"
)]
pub struct Recover {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Recover {
    pub async fn run(self, store: &Store) -> anyhow::Result<()> {
        let bar = progress::bar("recovering", None);
        let Recovered { blobs, damaged, lost_commits, .. } = showing(store, &bar).recover().await?;
        drop(bar);
        let mut lines = Vec::from_iter(blobs.iter().map(ToString::to_string));
        let damaged = Vec::from_iter(damaged.iter().map(|path| path.to_string_lossy()));
        let json = json!({ "blobs": lines, "damaged": damaged, "lost_commits": lost_commits });
        lines.push(format!("recovered {}", super::upkeep::blobs(blobs.len())));
        print(self.json, json, lines.join("\n"))?;
        if lost_commits > 0 {
            say(format_args!(
                "commits lost: {lost_commits}; their blobs of up to 64 KiB, names, labels and \
                 holds are gone, and `baostream store verify` names the files that folders lack"
            ));
        }
        if damaged.is_empty() {
            return Ok(());
        }
        let message = format!("these files are damaged or partial, and are set aside: {damaged:?}");
        Err(Exit(Code::Verification, message).into())
    }
}
