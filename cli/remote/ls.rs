//! `ls`: lists a directory.

use super::options::{Connection, Location};
use super::report;
use crate::output;
use baostream_client::{Error, Hash, Mirror, Version};
use baostream_protocol::{Directory, Entry, Member};
use serde_json::{Value, json};
use std::borrow::Cow;
use std::io::{BufWriter, Write};

/// List the files in a remote folder, or the contents of a server
///
/// A folder's list of files is verified against the hash, and the files are not downloaded. The
/// sizes are the publisher's claims: a size is verified only when its file is downloaded.
///
/// Given a server's URL, ls lists the server's names, uploads and feeds. That list is not verified.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  baostream ls http://host:8080/
  baostream ls http://host:8080/blobs/HASH
  baostream ls http://host:8080/dirs/HASH/docs/
  baostream ls https://cdn.example/site/ --hash HASH --json
  baostream ls model.pin
  baostream ls https://cdn.example/feeds/stable --signer release.pub")]
pub struct Ls {
    #[command(flatten)]
    location: Location,
    /// More URLs that have the same data. A URL that ends in / is a site or a server, or,
    /// after a pin, the folder that has the files
    #[arg(value_name = "MIRROR", value_parser = super::habits::Url)]
    mirrors: Vec<Mirror>,
    /// Print a line of JSON for each entry
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub connection: Connection,
}

impl Ls {
    pub async fn run(self) -> anyhow::Result<()> {
        let (mirrors, hash) = self.location.with(&self.mirrors)?;
        let (remote, _) = report::watch(self.connection.remote(&mirrors)?, "", true);
        let Location { url, signer, trust, follow, .. } = &self.location;
        let is_server = *url == url.base() && !url.is_bucket() && !self.location.is_pin();
        if is_server && hash.is_none() && signer.is_empty() && !trust && !follow {
            return super::overview::print(&remote, self.json).await;
        }
        let mut versions = self.location.versions(&remote, &mirrors, hash)?;
        let mut listed = None;
        while let Some(version) = versions.next().await? {
            match listing(&version).await {
                Ok((hash, _)) if listed == Some(hash) => {}
                Ok((hash, directory)) => {
                    if listed.replace(hash).is_some() {
                        // An empty line parts the states of a feed.
                        writeln!(output::data())?;
                    }
                    self.print(&directory)?;
                }
                Err(error) => versions.retry(error).await?,
            }
        }
        Ok(())
    }

    fn print(&self, directory: &Directory) -> anyhow::Result<()> {
        let widths = directory.members().iter().map(|it| it.size.unverified().checked_ilog10());
        let width = widths.flatten().max().unwrap_or(0) as usize + 1;
        let mut out = BufWriter::new(output::data().lock());
        for entry in directory.entries() {
            let path = shown(entry.path());
            match entry {
                _ if self.json => writeln!(out, "{}", as_json(entry)),
                Entry::File(file) => {
                    writeln!(out, "{}  {:>width$}  {path}", file.hash, file.size.unverified())
                }
                Entry::Symlink(link) => {
                    let target = shown(&link.target);
                    writeln!(out, "{:64}  {:>width$}  {path} -> {target}", "link", "-")
                }
                _ => writeln!(out, "{:64}  {:>width$}  {path}/", "folder", "-"),
            }?;
        }
        Ok(out.flush()?)
    }
}

/// The pin of one file lists that.
async fn listing(version: &Version) -> Result<(Hash, Directory), Error> {
    let hash = version.known_hash()?;
    match version.remote.pin() {
        Some(pin) if pin.directory().is_none() => {
            let name = version.url()?.file_name().unwrap_or("file");
            Ok((hash, Directory::new(vec![Member::new(name, hash, pin.head().size, false)])?))
        }
        _ => version.remote.directory(hash).await,
    }
}

fn as_json(entry: Entry) -> Value {
    let path = entry.path();
    match entry {
        Entry::File(file) => json!({
            "type": "file",
            "path": path,
            "hash": file.hash.to_string(),
            "size": file.size.unverified(),
            "executable": file.executable,
        }),
        Entry::Symlink(link) => json!({ "type": "link", "path": path, "target": link.target }),
        _ => json!({ "type": "folder", "path": path }),
    }
}

/// A name as it is, or in quotes if a terminal would not show it so.
pub fn shown(name: &str) -> Cow<'_, str> {
    match name.starts_with('"') || name.contains(crate::exit::steers_terminal) {
        true => format!("{name:?}").into(),
        false => name.into(),
    }
}
