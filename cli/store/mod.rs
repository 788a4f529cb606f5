//! The store commands.

mod add;
mod read;
mod recover;
mod upkeep;
mod usage;

use crate::exit::{self, Code, Exit};
use crate::output;
use anyhow::Context;
use baostream_blob::Error;
use baostream_encoding::Hash;
use baostream_protocol::DirectoryError;
use baostream_store::{Builder, Entry, Store};
use clap::{Args, Subcommand};
use futures_util::stream::{self, Stream, TryStreamExt};
use std::io::ErrorKind::{QuotaExceeded, StorageFull};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

#[derive(Subcommand)]
pub enum Command {
    /// Keep files by their hash in a store: a local folder or an S3 bucket
    #[command(after_help = "Examples:
  baostream store add video.mp4
  baostream store ls
  baostream store cat HASH > copy.mp4
  baostream store add site/ --store s3://bucket/prefix")]
    Store(Arguments),
}

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// The store: a folder, or s3://BUCKET/PREFIX
    /// [default: baostream/store in the user's data folder]
    #[arg(long, global = true, env = "BAOSTREAM_STORE", value_name = "DIR|URL")]
    store: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Action {
    Add(add::Add),
    Pull(Box<crate::remote::pull::Pull>),
    Cat(read::Cat),
    Ls(read::Ls),
    Du(usage::Du),
    Export(read::Export),
    Name(add::Name),
    Rm(upkeep::Rm),
    Gc(upkeep::Gc),
    Verify(upkeep::Verify),
    Recover(recover::Recover),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        let Self::Store(Arguments { action, store: location }) = self;
        crate::block_on(async {
            // A mistyped location must not become an empty store.
            let must_exist = location.is_some() && !matches!(action, Action::Add(_));
            if let Action::Add(add) = &action {
                add.check()?;
            }
            let location = location.map_or_else(default_location, Ok)?;
            if let Action::Pull(pull) = action {
                return pull.run(open(&location, None)).await;
            }
            let recovers = matches!(action, Action::Recover(_));
            let builder = Store::builder().must_exist(must_exist).replace_lost_catalogue(recovers);
            let store = builder.open(&location).await;
            let store = store.map_err(advise)?;
            let result = match action {
                Action::Add(add) => add.run(&store).await,
                Action::Pull(_) => unreachable!("it opens the store itself"),
                Action::Cat(cat) => cat.run(&store).await,
                Action::Ls(ls) => ls.run(&store).await,
                Action::Du(du) => du.run(&store).await,
                Action::Export(export) => export.run(&store).await,
                Action::Name(name) => name.run(&store).await,
                Action::Rm(rm) => rm.run(&store).await,
                Action::Gc(gc) => gc.run(&store).await,
                Action::Verify(verify) => verify.run(&store).await,
                Action::Recover(recover) => recover.run(&store).await,
            };
            result.map_err(with_advice)
        })
    }
}

/// Opens or makes the store that `--store` names, with a quota in bytes for its cache.
pub async fn open(location: &Path, quota: Option<u64>) -> anyhow::Result<Store> {
    let builder = quota.into_iter().fold(Store::builder(), Builder::quota);
    builder.open(location).await.map_err(advise)
}

fn with_advice(error: anyhow::Error) -> anyhow::Error {
    error.downcast().map_or_else(|other| other, advise)
}

/// Adds the next step to an error that has one on the command line.
fn advise(error: Error) -> anyhow::Error {
    let (code, advice) = match &error {
        Error::NoStore(_) => (Code::Other, "check --store, or make one with `baostream store add`"),
        Error::NotFound(_) => (
            Code::NoSource,
            "a store finds files by their BLAKE3 hash, and `baostream store ls --all` shows its hashes",
        ),
        Error::Changed(_) => {
            (Code::Verification, "put the file back, or add it again for its new hash")
        }
        Error::Member { source, .. } if matches!(**source, Error::InTheWay(_)) => {
            (Code::Other, "move it away, or export to a new folder")
        }
        Error::CatalogueLost(_) => (
            Code::Other,
            "put it back from a backup if there is one, and then run `baostream store recover`",
        ),
        Error::CatalogueBehind { .. } => (
            Code::Verification,
            "run `baostream store recover` to keep those blobs; until then, no blob is deleted",
        ),
        Error::Damaged { .. } => (Code::Verification, "add its content again to repair it"),
        Error::Directory(DirectoryError::NotADirectory) => {
            (Code::Other, "leave out the path after the hash or name")
        }
        Error::Io { source, .. } if matches!(source.kind(), StorageFull | QuotaExceeded) => {
            (Code::Other, "make room there; in a store, `baostream store rm` and `gc` do that")
        }
        _ => return error.into(),
    };
    Exit(code, format!("{:#}; {advice}", anyhow::Error::from(error))).into()
}

/// The store in the user's data folder.
pub fn default_location() -> anyhow::Result<PathBuf> {
    Store::default_location().context("this user has no data folder; give --store")
}

/// The hash that `text` spells, or that it names.
async fn resolve(store: &Store, text: &str) -> anyhow::Result<Hash> {
    let not_a_hash = match baostream_protocol::parse_hash(text) {
        Ok(hash) => return Ok(hash),
        Err(error) => error,
    };
    let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
    match store.resolve(text).await {
        Err(Error::UnknownName(_)) if text.contains("://") => Err(exit::usage(
            "this is a URL, and a store takes a hash or a name; `baostream get` reads from a server",
        )),
        Err(error @ Error::UnknownName(_)) if text.len() >= 6 && is_hex(text) => Err(Exit(
            if text.len() >= 32 { Code::Usage } else { Code::NoSource },
            format!("{error}, and {not_a_hash}; `baostream store ls` shows whole hashes"),
        )
        .into()),
        Err(error @ Error::UnknownName(_)) if text.len() >= 32 => {
            Err(exit::usage(format!("{error}, and it is not a hash: {not_a_hash}")))
        }
        Err(error @ Error::UnknownName(_)) => Err(Exit(
            Code::NoSource,
            format!("{error}; `baostream store ls` shows hashes, and names in brackets"),
        )
        .into()),
        result => Ok(result?),
    }
}

/// Every blob in the store.
fn all_entries(store: &Store) -> impl Stream<Item = Result<Entry, Error>> {
    const PAGE: usize = 10_000;
    let next = move |after: Option<Option<Hash>>| async move {
        let Some(after) = after else { return Ok::<_, Error>(None) };
        let page = store.entries(after, PAGE).await?;
        let after = page.last().map(|entry| Some(entry.hash));
        Ok(Some((stream::iter(page.into_iter().map(Ok)), after)))
    };
    stream::try_unfold(Some(None), next).try_flatten()
}

/// The bytes in a directory's files, as it claims.
fn size_of_members(directory: &baostream_protocol::Directory) -> u64 {
    directory.members().iter().fold(0, |sum, member| member.size.unverified().saturating_add(sum))
}

/// Writes one result: as a line of JSON, or as a line of text.
fn print(as_json: bool, json: serde_json::Value, text: impl std::fmt::Display) -> io::Result<()> {
    print_to(output::report(), as_json, json, text)
}

fn print_to(
    mut out: impl Write,
    as_json: bool,
    json: serde_json::Value,
    text: impl std::fmt::Display,
) -> io::Result<()> {
    if as_json { writeln!(out, "{json}") } else { writeln!(out, "{text}") }
}

/// Users' text, made safe for one line of a terminal.
fn printable(text: &str) -> String {
    let escape = |c: char| {
        if exit::steers_terminal(c) { c.escape_default().to_string() } else { c.to_string() }
    };
    text.chars().map(escape).collect()
}

/// The store, with its progress shown on `bar`.
pub fn showing(store: &Store, bar: &indicatif::ProgressBar) -> Store {
    let bar = bar.downgrade();
    store.with_progress(move |bytes| bar.upgrade().iter().for_each(|bar| bar.inc(bytes)))
}

/// Lets a command go on after one of its arguments fails, and fail at the end.
#[derive(Default)]
struct Failures(Option<anyhow::Error>);

impl Failures {
    fn note<T>(&mut self, result: anyhow::Result<T>) -> Option<T> {
        let error = match result {
            Ok(value) => return Some(value),
            Err(error) => with_advice(error),
        };
        if let Some(earlier) = self.0.replace(error) {
            exit::say(format_args!("{earlier:#}"));
        }
        None
    }

    fn finish(self) -> anyhow::Result<()> {
        self.0.map_or(Ok(()), Err)
    }
}
