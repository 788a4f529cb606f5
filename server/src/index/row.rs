//! One row of a page: what it stands for, and where it leads.

use super::tree::{Tree, signed_route};
use baostream_encoding::Hash;
use baostream_protocol::feed::FeedError;
use baostream_protocol::{Feed, MediaType, blob_path, feed_path};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

const PLAYLIST: &str = "application/vnd.apple.mpegurl";

#[derive(Clone)]
pub(super) struct Row {
    /// It is empty for a blob that has none.
    pub name: String,
    pub target: Target,
    /// Of a folder, that of all its files.
    pub size: Option<u64>,
    pub added: Added,
}

#[derive(Clone)]
pub(super) enum Target {
    /// A file by itself, with the name that it is saved under.
    Blob {
        hash: Hash,
        file_name: String,
    },
    Member {
        tree: Arc<Tree>,
        path: String,
        hash: Hash,
    },
    /// Its path is empty for the whole directory, and otherwise ends in `/`.
    Folder {
        tree: Arc<Tree>,
        path: String,
    },
    Symlink {
        tree: Arc<Tree>,
        path: String,
        leads_to: String,
    },
    Feed {
        feed: Feed,
        is_playable: bool,
    },
}

/// When a row came to the server and from whom, as far as that is known.
#[derive(Clone, Default)]
pub(super) struct Added {
    pub time: Option<SystemTime>,
    pub uploaders: Arc<[String]>,
}

impl Row {
    /// The row of a feed. What is in its folder is for the caller to find out.
    pub fn of_feed(feed: &Feed) -> Self {
        let is_playable = !feed.is_directory() && is_playable_alone(feed.file_name());
        Self {
            name: feed.name().to_string(),
            target: Target::Feed { feed: feed.clone(), is_playable },
            size: if feed.is_directory() { None } else { Some(feed.size().unverified()) },
            added: Added::at_signing(feed),
        }
    }

    /// Its name, or else the start of its hash.
    pub fn title(&self) -> String {
        match self.hash() {
            Some(hash) if self.name.is_empty() => short(hash),
            _ => self.name.clone(),
        }
    }

    /// Symlinks, and the folders within a directory, have none.
    pub fn hash(&self) -> Option<Hash> {
        match &self.target {
            Target::Blob { hash, .. } | Target::Member { hash, .. } => Some(*hash),
            Target::Folder { tree, path } if path.is_empty() => Some(tree.hash),
            Target::Feed { feed, .. } => Some(feed.hash()),
            Target::Folder { .. } | Target::Symlink { .. } => None,
        }
    }

    /// The name that the file or folder itself has, where a row may be called otherwise.
    pub fn own_name(&self) -> Option<&str> {
        match &self.target {
            Target::Blob { file_name, .. } => Some(file_name),
            Target::Folder { tree, path } if path.is_empty() => tree.name(),
            Target::Feed { feed, .. } => Some(feed.file_name()),
            _ => None,
        }
    }

    /// The directory that it is part of, and its path there.
    pub fn place(&self) -> Option<(&Tree, &str)> {
        match &self.target {
            Target::Member { tree, path, .. }
            | Target::Folder { tree, path }
            | Target::Symlink { tree, path, .. } => Some((tree, path)),
            Target::Blob { .. } | Target::Feed { .. } => None,
        }
    }

    /// The feed that it is, or is reached through.
    pub fn feed(&self) -> Option<&Feed> {
        match &self.target {
            Target::Feed { feed, .. } => Some(feed),
            _ => self.place()?.0.feed(),
        }
    }

    /// Where it leads a browser, under the server's root.
    pub fn route(&self) -> Option<String> {
        match &self.target {
            Target::Blob { hash, file_name } => Some(blob_path(*hash, Some(file_name))),
            Target::Member { tree, path, .. } => Some(tree.route(path)),
            Target::Folder { tree, path } => Some(tree.page_route(path)),
            Target::Feed { feed, .. } => Some(feed_path(feed.name(), "")),
            Target::Symlink { .. } => None,
        }
    }

    /// The flags and the route with which `baostream get` fetches it.
    pub fn download(&self) -> Option<(&'static str, String)> {
        match &self.target {
            Target::Blob { .. } => Some(("", self.route()?)),
            Target::Member { tree, path, .. } => Some(("", tree.download_route(path))),
            Target::Folder { tree, path } => Some(("-r ", tree.download_route(path))),
            Target::Feed { feed, .. } => {
                let flags = match (feed.is_directory(), feed.is_live()) {
                    (true, true) => "-r --follow ",
                    (true, false) => "-r ",
                    (false, true) => "--follow ",
                    (false, false) => "",
                };
                Some((flags, signed_route(feed, "")))
            }
            Target::Symlink { .. } => None,
        }
    }

    /// Whether the player can play it. It refuses a feed that has expired.
    pub fn is_playable(&self) -> bool {
        let is_media = match &self.target {
            Target::Blob { file_name, .. } => is_playable_alone(file_name),
            Target::Member { path, .. } => is_playable_member(path),
            Target::Feed { is_playable, .. } => *is_playable,
            Target::Folder { .. } | Target::Symlink { .. } => false,
        };
        is_media && self.feed().is_none_or(|feed| check_now(feed).is_ok())
    }

    /// How many bytes of text it holds that no other row shares.
    pub fn text_len(&self) -> usize {
        let target = match &self.target {
            Target::Blob { file_name, .. } => file_name.len(),
            Target::Member { path, .. } | Target::Folder { path, .. } => path.len(),
            Target::Symlink { path, leads_to, .. } => path.len() + leads_to.len(),
            Target::Feed { .. } => 0,
        };
        self.name.len() + target
    }
}

impl Added {
    pub fn at_signing(feed: &Feed) -> Self {
        let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(feed.time()));
        Self { time, ..Self::default() }
    }
}

/// Fails if readers would refuse `feed` at this time.
pub(super) fn check_now(feed: &Feed) -> Result<(), FeedError> {
    feed.check_time(now())
}

/// The time as a feed has it, in seconds since 1970.
pub(super) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// As much of a hash as stands in for a name.
pub(super) fn short(hash: Hash) -> String {
    format!("{}…", &hash.to_hex()[..12])
}

/// What follows the last dot of a name, if that says what kind of file it is. In `v1.2.3` it does
/// not.
pub(super) fn extension(name: &str) -> Option<&str> {
    let (_, extension) = name.rsplit_once('.')?;
    let is_usual = extension.len() <= 5
        && extension.chars().all(char::is_alphanumeric)
        && extension.chars().any(char::is_alphabetic);
    if is_usual { Some(extension) } else { None }
}

pub(super) fn is_playlist(name: &str) -> bool {
    MediaType::of_file(name).as_str() == PLAYLIST
}

/// A playlist plays only in the directory that has its segments.
pub(super) fn is_playable_member(path: &str) -> bool {
    is_playable_alone(path) || is_playlist(path)
}

fn is_playable_alone(name: &str) -> bool {
    MediaType::of_file(name).is_playable()
}
