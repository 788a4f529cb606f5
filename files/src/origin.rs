//! Which feed a downloaded file or folder came from, kept in an extended attribute of it.
//!
//! So an output is not rolled back by a stale mirror when the user's state folder is lost, as in a
//! new container. Where the file system has no attributes, only that folder remembers.

use crate::filesystem::{attribute, sync_file};
use baostream_protocol::feed::Mark;
use baostream_protocol::{Feed, FeedName};
use std::fs::File;
use std::io;
use std::path::Path;

const ATTRIBUTE: &str = "user.baostream.feed";

/// The mark of the feed `name` that `path` was last brought up to. This blocks.
pub fn recall(path: &Path, name: &FeedName) -> Option<Mark> {
    let text = String::from_utf8(attribute::get(path, ATTRIBUTE).ok()??).ok()?;
    let (signer, mark) = text.strip_prefix(name.as_str())?.strip_prefix(' ')?.split_once(' ')?;
    Mark::read(mark, signer.parse().ok()?)
}

/// Notes that `path` has been brought up to `feed`, if it can. This blocks.
pub fn remember(path: &Path, feed: &Feed) -> io::Result<()> {
    // To open a FIFO would wait.
    if !(path.is_file() || path.is_dir()) || recall(path, feed.name()) == Some(feed.mark()) {
        return Ok(());
    }
    let text = format!("{} {} {}", feed.name(), feed.signer(), feed.mark());
    let set = |file: File| attribute::set(&file, ATTRIBUTE, text.as_bytes()).map(|()| file);
    match File::open(path).and_then(set) {
        Ok(file) => sync_file(&file),
        Err(error) => {
            tracing::debug!(%error, "the output cannot remember its feed");
            Ok(())
        }
    }
}
