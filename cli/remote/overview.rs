//! `ls SERVER/`: lists what a server has.

use super::ls::shown;
use crate::output;
use baostream_client::{Error, ListedBlob, Remote};
use serde_json::json;
use std::collections::HashSet;
use std::io::{BufWriter, Write};
use std::time::SystemTime;

/// Prints its names, its feeds, and then what it has under no name.
pub async fn print(remote: &Remote, as_json: bool) -> anyhow::Result<()> {
    let mut names = remote.names().await.map_err(advise)?;
    let feeds = Vec::from_iter(remote.feed_names().await?.iter().map(|it| format!("feeds/{it}")));
    let named: HashSet<_> = names.iter().map(|blob| blob.hash).collect();
    names.retain(|blob| !blob.name.as_ref().is_some_and(|name| feeds.contains(name)));
    let mut unnamed = remote.blobs().await?;
    unnamed.retain(|blob| stands_alone(blob) && !named.contains(&blob.hash));
    unnamed.sort_by_key(|blob| blob.time);

    let mut out = BufWriter::new(output::data().lock());
    for (kind, blobs) in [("name", &names), ("blob", &unnamed)] {
        for blob in blobs {
            writeln!(out, "{}", if as_json { json_of(kind, blob) } else { line_of(kind, blob) })?;
        }
    }
    for feed in feeds {
        if as_json {
            writeln!(out, "{}", json!({ "type": "feed", "name": feed.strip_prefix("feeds/") }))?;
        } else {
            writeln!(out, "{:64}  {:>10}  {:20}  {feed}", "feed", "-", "-")?;
        }
    }
    Ok(out.flush()?)
}

/// Whether it is more than a file of a folder, whose label is a path if it has one.
fn stands_alone(blob: &ListedBlob) -> bool {
    blob.is_added || blob.name.as_ref().is_some_and(|label| !label.contains('/'))
}

fn line_of(kind: &str, blob: &ListedBlob) -> String {
    let size = if blob.is_directory {
        "folder".to_owned()
    } else {
        bytesize::ByteSize(blob.size.unverified()).to_string()
    };
    let time = blob.time.map_or("-".into(), |it| humantime::format_rfc3339_seconds(it).to_string());
    let text = blob.name.as_deref().unwrap_or_default();
    let mut about = if kind == "name" { format!("names/{text}") } else { text.to_owned() };
    if !blob.uploaders.is_empty() {
        about += &format!(" (by {})", blob.uploaders.join(", "));
    }
    format!("{}  {size:>10}  {time:20}  {}", blob.hash, shown(about.trim()))
}

fn json_of(kind: &str, blob: &ListedBlob) -> String {
    let since_1970 = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok();
    json!({
        "type": kind,
        "name": blob.name,
        "hash": blob.hash.to_string(),
        "size": blob.size.unverified(),
        "directory": blob.is_directory,
        "time": blob.time.and_then(since_1970).map(|time| time.as_secs()),
        "uploaders": blob.uploaders,
    })
    .to_string()
}

fn advise(error: Error) -> anyhow::Error {
    match error {
        Error::Refused { status: 200..=399 | 404, .. } => crate::exit::usage(
            "there is no list at this URL; give the top of a baostream server, or a folder's hash with --hash",
        ),
        error => error.into(),
    }
}
