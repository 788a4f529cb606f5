//! `store rm`, `store gc` and `store verify`.

use super::{Failures, all_entries, print, printable, read::reason, resolve, showing};
use crate::exit::{self, Code, Exit};
use crate::output;
use crate::progress;
use baostream_blob::Error;
use baostream_protocol::ByteRange;
use baostream_store::{Entry, Garbage, Kept, Store};
use bytesize::ByteSize;
use clap::Args;
use futures_util::TryStreamExt;
use serde_json::json;
use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::time::Duration;

/// Remove files and folders from the store
#[derive(Args)]
#[command(after_help = "Given a hash, rm undoes every add and upload of that file or folder.
The command fails if a name still points at the hash, or a stored folder still contains the file.
Given a name, rm deletes the name and undoes the `add --name` that set it.
The original of a file that was added with --in-place is never deleted.

Examples:
  baostream store rm HASH
  baostream store rm site && baostream store gc
  baostream store rm --older-than 30d --dry-run
  baostream store rm --withdrawn --older-than 90d")]
pub struct Rm {
    /// The files and folders to remove
    #[arg(required_unless_present_any = ["older_than", "withdrawn"], value_name = "HASH|NAME")]
    blobs: Vec<String>,
    /// Undo every add and upload that is older than this, such as 30d. What a name or a feed points
    /// at is kept
    #[arg(long, value_name = "DURATION", conflicts_with = "blobs", value_parser = crate::input::age)]
    older_than: Option<Duration>,
    /// In a copy made by `store pull --all`, delete what the server has deleted. With --older-than,
    /// delete only what the server deleted at least that long ago
    #[arg(long, conflicts_with = "blobs")]
    withdrawn: bool,
    /// Only show what --older-than or --withdrawn would delete
    #[arg(long, short = 'n', conflicts_with = "blobs")]
    dry_run: bool,
    /// Print a line of JSON for each file or folder. With --older-than or --withdrawn, print one
    /// line in all
    #[arg(long)]
    json: bool,
}

impl Rm {
    pub async fn run(self, store: &Store) -> anyhow::Result<()> {
        if self.withdrawn || self.older_than.is_some() {
            let age = self.older_than.unwrap_or_default();
            let garbage = match (self.withdrawn, self.dry_run) {
                (false, false) => store.remove_older_than(age).await?,
                (false, true) => store.remove_older_than_dry_run(age).await?,
                (true, false) => store.remove_withdrawn(age).await?,
                (true, true) => store.remove_withdrawn_dry_run(age).await?,
            };
            return Ok(print_garbage(&garbage, self.dry_run, self.json)?);
        }
        let mut failures = Failures::default();
        for blob in &self.blobs {
            failures.note(self.remove(store, blob).await);
        }
        failures.finish()
    }

    async fn remove(&self, store: &Store, blob: &str) -> anyhow::Result<()> {
        let hash = resolve(store, blob).await?;
        let Entry { is_directory, uploaders, holds, .. } = store.stat(hash).await?;
        let is_name = Store::check_name(blob).is_ok();
        let kept =
            if is_name { store.remove_named(blob).await? } else { store.remove(hash).await? };
        let stays = kept.map(|kept| match kept {
            Kept::Named => format!("{hash} stays while a name points at it"),
            Kept::Member => format!("{hash} stays while a directory lists it"),
            _ if is_name && !uploaders.is_empty() => format!(
                "{hash} stays, as an upload of {}; remove it by its hash to release the upload too",
                uploaders.join(", ")
            ),
            _ if is_name && holds.iter().any(|hold| !hold.goes_with(blob)) => format!(
                "{hash} stays, since it was also added or uploaded without that name; `baostream \
                 store ls` shows its other names, and once it has no names you can remove it by \
                 its hash"
            ),
            _ => format!("{hash} stays, since another process is adding it"),
        });
        if self.json {
            let kept = kept.map(|kept| reason(Some(kept)));
            let json = json!({ "hash": hash.to_string(), "deleted": kept.is_none(), "kept": kept });
            writeln!(output::report(), "{json}")?;
        }
        match stays {
            Some(message) if !is_name => {
                let message = format!("{message}; its adds and uploads are undone");
                return Err(Exit(Code::Other, message).into());
            }
            Some(message) => exit::say(message),
            None if is_directory => exit::say("`baostream store gc` frees the directory's files"),
            None => {}
        }
        Ok(())
    }
}

/// Free space: delete unused files, expired uploads and the leftovers of killed processes
#[derive(Args)]
#[command(after_help = "Other processes may use the store while gc runs.

Examples:
  baostream store gc --dry-run
  baostream store gc --quota 2GiB")]
pub struct Gc {
    /// Only show what would be deleted
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Also shrink the cache to this size, deleting the least recently used data first. The store's
    /// own quota does not change
    #[arg(long, value_name = "SIZE", value_parser = crate::input::size)]
    quota: Option<u64>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Gc {
    pub async fn run(self, store: &Store) -> anyhow::Result<()> {
        let store = store.with_cache_shrunk_to(self.quota.unwrap_or(u64::MAX));
        let garbage = if self.dry_run { store.gc_dry_run().await? } else { store.gc().await? };
        Ok(print_garbage(&garbage, self.dry_run, self.json)?)
    }
}

fn print_garbage(garbage: &Garbage, is_dry: bool, as_json: bool) -> io::Result<()> {
    let mut lines: Vec<String> = garbage.blobs.iter().map(ToString::to_string).collect();
    let json = json!({ "blobs": lines, "bytes": garbage.bytes, "dry_run": is_dry });
    let summary = format!("{}, {}", blobs(lines.len()), ByteSize(garbage.bytes));
    if is_dry {
        lines.push(format!("would delete {summary}"));
    } else {
        lines = vec![format!("deleted {summary}")];
    }
    print(as_json, json, lines.join("\n"))
}

/// Check the stored files for damage, and name the damaged ranges
#[derive(Args)]
#[command(after_help = "The exit code is 3 if any file is damaged. To repair a file, add it again.

Examples:
  baostream store verify
  baostream store verify site --json")]
pub struct Verify {
    /// Check only these files and folders [default: the whole store]
    #[arg(value_name = "HASH|NAME")]
    blobs: Vec<String>,
    /// Print a line of JSON for each file or folder
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub async fn run(self, store: &Store) -> anyhow::Result<()> {
        let (entries, missing) = self.select(store).await?;
        let total = entries.iter().map(|entry| entry.held.ranges.bytes()).sum();
        let bar = progress::bar("verifying", Some(total));
        let store = showing(store, &bar);
        let count = entries.len() + missing.len();
        let mut bad = missing.len();
        for member in missing {
            let problem = "a directory lists it, and the store lacks it".to_owned();
            bar.suspend(|| self.report(member.hash, Some(member.path), Vec::new(), Some(problem)))?;
        }
        for Entry { hash, label, .. } in entries {
            let (ranges, problem) = match store.verify(hash).await {
                Ok(damaged) => {
                    let ranges: Vec<_> =
                        damaged.iter().map(|range| ByteRange::from(range).to_string()).collect();
                    let problem = (!ranges.is_empty())
                        .then(|| format!("damaged at bytes {}", ranges.join(",")));
                    (ranges, problem)
                }
                // Another process has removed it.
                Err(Error::NotFound(_)) => continue,
                Err(Error::Changed(_)) => {
                    (Vec::new(), Some("its file has changed or gone".to_owned()))
                }
                Err(error @ Error::Io { .. }) => {
                    (Vec::new(), Some(format!("{:#}", anyhow::Error::from(error))))
                }
                Err(error) => return Err(error.into()),
            };
            bad += usize::from(problem.is_some());
            bar.suspend(|| self.report(hash, label, ranges, problem))?;
        }
        drop(bar);
        let mut failures = Failures::default();
        if self.blobs.is_empty() {
            failures.note(store.check_catalogue().await.map_err(Into::into));
        }
        if bad > 0 {
            let message = format!(
                "{bad} of {} failed; to repair it, add, push or pull the content again",
                blobs(count)
            );
            failures.note::<()>(Err(Exit(Code::Verification, message).into()));
        }
        failures.finish()?;
        if !self.json {
            writeln!(output::report(), "verified {}, {}", blobs(count), ByteSize(total))?;
        }
        Ok(())
    }

    /// The blobs to read, and the members of their directories that are not there whole.
    async fn select(
        &self,
        store: &Store,
    ) -> anyhow::Result<(Vec<Entry>, Vec<baostream_protocol::Member>)> {
        let mut entries = Vec::new();
        for blob in &self.blobs {
            entries.push(store.stat(resolve(store, blob).await?).await?);
        }
        let mut others = HashMap::new();
        if self.blobs.is_empty() {
            entries = all_entries(store).try_collect().await?;
        } else if entries.iter().any(|entry| entry.is_directory) {
            others = all_entries(store).map_ok(|entry| (entry.hash, entry)).try_collect().await?;
        }
        let mut seen: HashSet<_> = entries.iter().map(|entry| entry.hash).collect();
        let partial = entries.iter().chain(others.values()).filter(|entry| !entry.held.is_whole());
        let mut partial: HashSet<_> = partial.map(|entry| entry.hash).collect();
        let directories = entries.iter().filter(|entry| entry.is_directory);
        let directories = Vec::from_iter(directories.map(|it| (it.hash, it.label.clone())));
        let mut missing = Vec::new();
        let mut paths = HashMap::new();
        for (hash, label) in directories {
            // A directory that cannot be read is reported when its turn comes.
            let Ok(blob) = store.blob(hash).await else { continue };
            let Ok(directory) = blob.directory().await else { continue };
            let folder = label.unwrap_or_else(|| hash.to_string());
            for member in directory.members() {
                paths.insert(member.hash, format!("{folder}/{}", member.path));
                if partial.remove(&member.hash) {
                    missing.push(member.clone());
                }
                match others.remove(&member.hash) {
                    _ if !seen.insert(member.hash) => {}
                    Some(entry) => entries.push(entry),
                    // It may have been added while the list was read.
                    None => match store.stat(member.hash).await {
                        Err(Error::NotFound(_)) => missing.push(member.clone()),
                        entry => entries.push(entry?),
                    },
                }
            }
        }
        // The files of a pushed folder have no labels of their own.
        for entry in entries.iter_mut().filter(|entry| entry.label.is_none()) {
            entry.label = paths.remove(&entry.hash);
        }
        Ok((entries, missing))
    }

    fn report(
        &self,
        hash: baostream_encoding::Hash,
        label: Option<String>,
        damaged: Vec<String>,
        problem: Option<String>,
    ) -> io::Result<()> {
        let json = json!({
            "hash": hash.to_string(),
            "label": label,
            "ok": problem.is_none(),
            "damaged": damaged,
            "problem": problem,
        });
        let about: Vec<_> = [label, problem.clone()].into_iter().flatten().collect();
        if self.json || problem.is_some() {
            print(self.json, json, format_args!("{hash}  {}", printable(&about.join(": "))))?;
        }
        Ok(())
    }
}

pub fn blobs(count: usize) -> String {
    format!("{count} blob{}", if count == 1 { "" } else { "s" })
}
