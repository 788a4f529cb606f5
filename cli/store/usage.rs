//! `store du`.

use super::{print, printable};
use crate::output;
use baostream_store::{Holder, Store, Usage};
use bytesize::ByteSize;
use clap::Args;
use serde_json::json;
use std::io::Write;

/// Show how much space each name and upload uses, and how much removing it would free
#[derive(Args)]
#[command(after_help = "HOLDS is the size of the file, or of the folder's files, with any packs.
FREES is the space that `store rm` of that name or hash, followed by `store gc`, would free.

Examples:
  baostream store du
  baostream store du --json")]
pub struct Du {
    /// Print a line of JSON for each name and upload, and a line with the totals
    #[arg(long)]
    json: bool,
}

impl Du {
    pub async fn run(self, store: &Store) -> anyhow::Result<()> {
        let Usage {
            holders,
            kept_bytes: kept,
            cached_bytes: cached,
            unkept_bytes: unkept,
            unfinished_bytes: unfinished,
            growing_bytes: growing,
            ..
        } = store.usage().await?;
        if !self.json {
            writeln!(output::report(), "{:>10}  {:>10}  NAME OR HASH", "HOLDS", "FREES")?;
        }
        for Holder { name, entry, held_bytes: holds, freeable_bytes: frees, .. } in holders {
            let hash = entry.hash.to_string();
            let mut about = name.clone().unwrap_or_else(|| {
                let end = if entry.is_directory { "/" } else { "" };
                format!("{hash}  {}{end}", entry.label.as_deref().unwrap_or_default())
            });
            if !entry.uploaders.is_empty() {
                about += &format!(" (by {})", entry.uploaders.join(", "));
            }
            if entry.kept == Some(baostream_store::Kept::Withdrawn) {
                about += " (withdrawn)";
            }
            let text = format!(
                "{:>10}  {:>10}  {}",
                ByteSize(holds),
                ByteSize(frees),
                printable(about.trim_end())
            );
            let json = json!({
                "name": name,
                "hash": hash,
                "label": entry.label,
                "uploaders": entry.uploaders,
                "holds": holds,
                "frees": frees,
            });
            print(self.json, json, text)?;
        }
        let total = kept + cached + unkept + unfinished + growing;
        let json = json!({ "total": total, "kept": kept, "cached": cached, "unkept": unkept, "unfinished": unfinished, "growing": growing });
        let [total, kept, cached, unkept, unfinished] =
            [total, kept, cached, unkept, unfinished].map(ByteSize);
        let mut text = format!(
            "{total} in all: {kept} kept, {cached} cached, {unkept} for gc, {unfinished} in unfinished uploads"
        );
        if growing > 0 {
            text += &format!(", {} in feeds' growing files", ByteSize(growing));
        }
        Ok(print(self.json, json, text)?)
    }
}
