//! `store cat`, `store ls` and `store export`.

use super::{all_entries, print_to, printable, resolve, showing, size_of_members};
use crate::output;
use crate::{exit, input, progress};
use anyhow::{Context, ensure};
use baostream_blob::Error;
use baostream_encoding::Hash;
use baostream_files::WriteOptions;
use baostream_protocol::ByteRange;
use baostream_store::{Entry, Kept, Store};
use bytesize::ByteSize;
use clap::Args;
use futures_util::TryStreamExt;
use serde_json::json;
use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::{path::PathBuf, pin::pin};

/// Write a stored file to standard output, verified
#[derive(Args)]
#[command(after_help = "Examples:
  baostream store cat HASH > video.mp4
  baostream store cat HASH --range 1000-1999
  baostream store cat site index.html")]
pub struct Cat {
    /// The stored file or folder
    #[arg(value_name = "HASH|NAME")]
    blob: String,
    /// For a folder, the path of the file to write
    member: Option<String>,
    /// Write only these bytes: A-B (both ends included), A- (from A on) or -N (the last N)
    #[arg(long, allow_hyphen_values = true)]
    range: Option<ByteRange>,
}

impl Cat {
    pub async fn run(self, store: &Store) -> anyhow::Result<()> {
        let mut blob = store.blob(resolve(store, &self.blob).await?).await?;
        if let Some(path) = &self.member {
            let path = path.trim_start_matches("./").trim_start_matches('/');
            let directory = blob.directory().await?;
            let member = directory.resolve_file(path).map_err(baostream_store::Error::from)?;
            let hash = member.map(|member| member.hash);
            const LIST: &str =
                "`baostream store ls` with the folder's hash or name lists its files";
            let missing = || {
                exit::Exit(
                    exit::Code::NoSource,
                    format!("the directory has no file {path:?}; {LIST}"),
                )
            };
            blob = store.blob(hash.ok_or_else(missing)?).await?;
        }
        let len = blob.verified_len().get();
        let range = self.range.map_or(Some(0..len), |range| range.resolve(len));
        let range = range
            .with_context(|| format!("the range is outside the blob, which has {len} bytes"))?;
        let bar = (!io::stdout().is_terminal())
            .then(|| progress::bar("reading", Some(range.end - range.start)));
        let mut content = blob.bytes(range);
        while let Some(bytes) = content.try_next().await? {
            output::data().write_all(&bytes)?;
            bar.iter().for_each(|bar| bar.inc(bytes.len() as u64));
        }
        Ok(output::data().flush()?)
    }
}

/// List the contents of the store, or the files of a stored folder
#[derive(Args)]
#[command(
    after_help = "Each line shows the hash, the size, why the store keeps the entry, its file name,
the names that point at it, and who uploaded it.

Examples:
  baostream store ls
  baostream store ls --all --json
  baostream store ls site"
)]
pub struct Ls {
    /// Show only this file, or the files of this folder
    #[arg(value_name = "HASH|NAME")]
    blob: Option<String>,
    /// Also show the files inside folders, and files that `store gc` would delete
    #[arg(long, short)]
    all: bool,
    /// Print a line of JSON for each entry
    #[arg(long)]
    json: bool,
}

impl Ls {
    pub async fn run(self, store: &Store) -> anyhow::Result<()> {
        let mut names: HashMap<Hash, Vec<String>> = HashMap::new();
        for (name, hash) in store.names().await? {
            names.entry(hash).or_default().push(name);
        }
        let show =
            |entry: Entry| self.show(&entry, names.get(&entry.hash).map_or(&[], Vec::as_slice));
        let Some(blob) = &self.blob else {
            let mut entries = pin!(all_entries(store));
            while let Some(entry) = entries.try_next().await? {
                if self.all || !matches!(entry.kept, None | Some(Kept::Member)) {
                    show(entry)?;
                }
            }
            return Ok(());
        };
        let entry = store.stat(resolve(store, blob).await?).await?;
        if !entry.is_directory {
            return Ok(show(entry)?);
        }
        for member in store.blob(entry.hash).await?.directory().await?.members() {
            let hash = member.hash.to_string();
            let size = member.size.unverified();
            let text = format!("{hash}  {:>10}  {}", ByteSize(size), printable(&member.path));
            let json = json!({ "hash": hash, "path": member.path, "size": size, "executable": member.executable });
            print_to(output::data(), self.json, json, text)?;
        }
        Ok(())
    }

    fn show(&self, entry: &Entry, names: &[String]) -> io::Result<()> {
        let hash = entry.hash.to_string();
        let held = entry.held.ranges.bytes();
        let kept = reason(entry.kept);
        let mut about = vec![
            entry.label.clone().unwrap_or_default() + if entry.is_directory { "/" } else { "" },
        ];
        about.extend((!names.is_empty()).then(|| format!("[{}]", names.join(", "))));
        let uploaders = &entry.uploaders;
        about.extend((!uploaders.is_empty()).then(|| format!("(by {})", uploaders.join(", "))));
        about.extend(entry.path.iter().map(|path| format!("(in place at {})", path.display())));
        about.extend(entry.pack_size.map(|size| format!("(pack: {})", ByteSize(size))));
        about.extend((!entry.held.is_whole()).then(|| "(partial)".to_owned()));
        let text = format!(
            "{hash}  {:>10}  {kept:<6}  {}",
            ByteSize(held),
            printable(about.join(" ").trim())
        );
        let json = json!({
            "hash": hash,
            "size": entry.held.len.map(|len| len.get()),
            "held": held,
            "pack": entry.pack_size,
            "whole": entry.held.is_whole(),
            "kept": kept,
            "directory": entry.is_directory,
            "label": entry.label,
            "names": names,
            "uploaders": uploaders,
            "holds": Vec::from_iter(entry.holds.iter().map(hold_as_json)),
            "path": entry.path.as_ref().map(|path| path.to_string_lossy()),
        });
        print_to(output::data(), self.json, json, text.trim_end())
    }
}

/// One word for why a blob is kept.
pub fn reason(kept: Option<Kept>) -> &'static str {
    match kept {
        Some(Kept::Named) => "named",
        Some(Kept::Member) => "member",
        Some(Kept::Cached) => "cached",
        Some(Kept::Withdrawn) => "withdrawn",
        Some(_) => "added",
        None => "unkept",
    }
}

/// Copy a file or a folder out of the store, verified
#[derive(Args)]
#[command(after_help = "Existing files are replaced only after everything has been verified.

Examples:
  baostream store export HASH video.mp4
  baostream store export site /srv/www")]
pub struct Export {
    /// The stored file or folder
    #[arg(value_name = "HASH|NAME")]
    blob: String,
    /// The file or folder to write
    target: PathBuf,
    /// Also create symlinks that point outside the folder
    #[arg(long)]
    unsafe_links: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Export {
    pub async fn run(self, store: &Store) -> anyhow::Result<()> {
        if self.target.as_os_str() == "-" {
            return Err(crate::exit::usage(
                "export writes files; `store cat` writes to standard output",
            ));
        }
        let blob = store.blob(resolve(store, &self.blob).await?).await?;
        let total = match blob.directory().await {
            Ok(directory) => {
                input::not_a_url(&self.target, input::UPLOAD_AFTERWARDS)?;
                let target = &self.target;
                ensure!(!target.is_file(), "{target:?} is a file; a directory needs a folder");
                size_of_members(&directory)
            }
            Err(_) => input::output_file(&self.target).map(|()| blob.verified_len().get())?,
        };
        let path = self.target.to_string_lossy();
        let bar = progress::bar(&printable(&path), Some(total));
        let mut options = WriteOptions::default();
        options.delays = true;
        options.allows_any_link = self.unsafe_links;
        let exported = showing(store, &bar).export_with(blob.hash(), &self.target, options).await;
        exported.map_err(|error| match &error {
            Error::Member { source, .. } if matches!(**source, Error::UnsafeLink(_)) => {
                anyhow::anyhow!(
                    "{:#}; --unsafe-links creates the link anyway",
                    anyhow::Error::from(error)
                )
            }
            _ => error.into(),
        })?;
        let json = json!({ "hash": blob.hash().to_string(), "path": path, "size": bar.position() });
        drop(bar);
        if self.json {
            writeln!(output::report(), "{json}")?;
        }
        Ok(())
    }
}

fn hold_as_json(hold: &baostream_store::Hold) -> serde_json::Value {
    let since = hold.since.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    let kind = match hold.kind {
        baostream_store::HoldKind::Upload => "upload",
        baostream_store::HoldKind::Withdrawn => "withdrawn",
        _ => "add",
    };
    json!({ "kind": kind, "uploader": hold.uploader, "since": since.as_secs() })
}
