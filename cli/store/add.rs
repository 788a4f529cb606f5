//! `store add` and `store name`.

use super::{Failures, print, printable, resolve, showing, size_of_members};
use crate::exclude::{self, Exclude};
use crate::{exit, input, pack, progress};
use anyhow::Context;
use baostream_blob::{Error, Uploads, unblock};
use baostream_encoding::Hash;
use baostream_files::{Added, Filter, Scan};
use baostream_protocol::Directory;
use baostream_store::Store;
use bytes::Bytes;
use clap::Args;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde_json::json;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// Add files and folders to the store, and print their hashes
#[derive(Args)]
#[command(after_help = "Examples:
  baostream store add video.mp4 notes.txt
  baostream store add site/ --name site
  baostream store add --in-place /mnt/archive --exclude lost+found
  baostream store add app-2.tar --from app-1.tar
  tar c src | baostream store add - --name sources")]
pub struct Add {
    /// The files and folders to add, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Point this name at the added file or folder
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// Do not copy the files. The store keeps only their hash trees, and reads the files at their
    /// present paths
    #[arg(long)]
    in_place: bool,
    #[command(flatten)]
    exclude: Exclude,
    #[command(flatten)]
    pack: pack::Pack,
    /// Print a line of JSON for each path
    #[arg(long)]
    json: bool,
}

impl Add {
    /// Finds mistakes before a store is made for them.
    pub fn check(&self) -> anyhow::Result<()> {
        for path in &self.paths {
            input::not_a_url(path, "pipe it in: baostream get URL -o - | baostream store add -")?;
        }
        self.exclude.check_unexpanded(&self.paths)?;
        if self.name.is_some() && self.paths.len() > 1 {
            return Err(exit::usage(
                "--name takes one path; add their folder to name them together",
            ));
        }
        if self.in_place && self.paths.iter().any(|path| is_stream(path)) {
            return Err(exit::usage("--in-place takes files and folders, not a pipe or a device"));
        }
        if self.pack.packer()?.is_some() && self.paths.iter().any(|path| is_stream(path)) {
            return Err(exit::usage(
                "a pack is made from a file or a folder; save the input first",
            ));
        }
        Ok(())
    }

    pub async fn run(self, store: &Store) -> anyhow::Result<()> {
        let mut failures = Failures::default();
        let packer = self.pack.packer()?;
        let store = &match &self.name {
            Some(name) => store.with_name(name).await?,
            None => store.clone(),
        };
        for path in &self.paths {
            let Some((hash, directory)) = failures.note(self.add(store, path).await) else {
                continue;
            };
            let mut pack = None;
            if let Some(packer) = packer.clone().map(pack::with_bar) {
                let store = store.with_filter(self.exclude.filter());
                let failed = || format!("{path:?} is added, but without a pack");
                pack = failures.note(store.add_pack(hash, path, packer).await.with_context(failed));
            }
            let files = directory.as_ref().map(|directory| directory.members().len());
            let size = match &directory {
                Some(directory) => size_of_members(directory),
                None => store.blob(hash).await?.verified_len().get(),
            };
            let path = path.to_string_lossy();
            let json = json!({ "hash": hash.to_string(), "path": path, "size": size, "files": files, "pack": pack });
            print(self.json, json, format_args!("{hash}  {}", printable(&path)))?;
        }
        failures.finish()
    }

    /// Returns the hash, and a folder's directory.
    async fn add(&self, store: &Store, path: &Path) -> anyhow::Result<(Hash, Option<Directory>)> {
        if is_stream(path) {
            let bar = progress::bar(&printable(&path.to_string_lossy()), None);
            let reader: Box<dyn Read + Send> = match path == "-" {
                true => Box::new(io::stdin()),
                false => Box::new(File::open(path).with_context(|| path.display().to_string())?),
            };
            return Ok((store.receive(stream_of(bar.wrap_read(reader)), None).await?.hash, None));
        }
        let added = add_path(store, path, self.in_place, self.exclude.filter()).await?;
        Ok((added.hash, added.directory))
    }
}

/// Adds a file or a folder with a progress bar, and warns of what it skips.
async fn add_path(
    store: &Store,
    path: &Path,
    in_place: bool,
    filter: Filter,
) -> anyhow::Result<Added> {
    let bar = progress::bar(&printable(&path.to_string_lossy()), None);
    if let Some(total) = (!bar.is_hidden()).then(|| size_of(path, &filter)).flatten() {
        progress::set_total(&bar, total);
    }
    let store = showing(store, &bar).with_filter(filter);
    let added = if in_place { store.add_in_place(path).await } else { store.add(path).await };
    let added = added.map_err(|error| exclude::advise(error, path))?;
    drop(bar);
    added.skipped.iter().for_each(exit::say);
    Ok(added)
}

/// Whether it can be read only once, as with `-` and a shell's `<(command)`.
fn is_stream(path: &Path) -> bool {
    path == "-" || path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

fn stream_of(reader: impl Read + Send + 'static) -> BoxStream<'static, Result<Bytes, Error>> {
    const STEP: usize = 1 << 20;
    let next = |mut reader| {
        unblock(move || {
            let mut bytes = Vec::with_capacity(STEP);
            let count = Read::take(&mut reader, STEP as u64)
                .read_to_end(&mut bytes)
                .map_err(Error::Input)?;
            // A terminal would wait for a second end of input.
            Ok((bytes.into(), (count == STEP).then_some(reader)))
        })
    };
    stream::try_unfold(Some(reader), move |reader| async move {
        match reader {
            Some(reader) => next(reader).await.map(Some),
            None => Ok(None),
        }
    })
    .boxed()
}

fn size_of(path: &Path, filter: &Filter) -> Option<u64> {
    match path.metadata().ok()? {
        file if file.is_file() => Some(file.len()),
        _ => Some(Scan::filtered(path, filter).ok()?.size()),
    }
}

fn parse_name(text: &str) -> Result<String, String> {
    if baostream_protocol::parse_hash(text).is_ok() {
        return Err(
            "this is a hash, but the name comes first: baostream store name NAME HASH".into()
        );
    }
    Store::check_name(text).map(|()| text.to_owned()).map_err(|error| error.to_string())
}

/// Set, show or delete a name that points at a hash
///
/// The store keeps a file or folder for as long as a name points at it.
#[derive(Args)]
#[command(after_help = "Examples:
  baostream store name latest HASH
  baostream store name latest
  baostream store name --delete latest
  baostream store name")]
pub struct Name {
    /// The name to set, show or delete [default: list all names]
    #[arg(value_parser = parse_name)]
    name: Option<String>,
    /// The file or folder that the name will point at [default: show the name]
    #[arg(value_name = "HASH|NAME")]
    blob: Option<String>,
    /// Move the name only if it points at this hash. With `none`, set the name only if it is new
    #[arg(long, value_name = "HASH|none", requires = "blob", conflicts_with = "delete", value_parser = crate::input::replaces)]
    replaces: Option<baostream_store::Replaces>,
    /// Delete the name, but not the file or folder that it points at
    #[arg(long, short, requires = "name", conflicts_with = "blob")]
    delete: bool,
    /// Print a line of JSON for each name
    #[arg(long)]
    json: bool,
}

impl Name {
    pub async fn run(self, store: &Store) -> anyhow::Result<()> {
        let names = match self.name {
            None => store.names().await?,
            Some(name) => {
                let hash = resolve(store, self.blob.as_ref().unwrap_or(&name)).await?;
                if self.delete {
                    store.remove_name(&name).await?;
                } else if self.blob.is_some() {
                    store.set_name_if(&name, hash, self.replaces.unwrap_or_default()).await?;
                }
                vec![(name, hash)]
            }
        };
        for (name, hash) in names {
            let json = json!({ "hash": hash.to_string(), "name": name });
            print(self.json, json, format_args!("{hash}  {}", printable(&name)))?;
        }
        Ok(())
    }
}
