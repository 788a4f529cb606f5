//! Reads all that a source lists, and makes the rows of `/` from that. A source lists its blobs
//! by hash, so all of them are read, and those that lie in a folder are left to that folder's page.

use super::PATIENCE;
use super::row::{Added, Row, Target, extension};
use super::rows::MAX_ROWS;
use super::summary::Summary;
use super::tree::Tree;
use crate::App;
use crate::problem::Refusal;
use baostream_blob::{Listing, Source};
use baostream_encoding::Hash;
use baostream_protocol::FeedName;
use futures_util::stream::{self, StreamExt};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

/// How many blobs are asked for at a time.
const BATCH: usize = 1000;
/// How many feeds are read at once, and in all.
const FEEDS_AT_ONCE: usize = 16;
const MAX_FEEDS: usize = 10_000;

#[derive(Default)]
pub(super) struct Inventory {
    blobs: HashMap<Hash, Named>,
    feeds: BTreeMap<FeedName, Row>,
    summaries: HashMap<Hash, Summary>,
    /// Whether the source has more.
    pub is_partial: bool,
}

/// A blob, and the names that a store has been given for it.
struct Named {
    blob: Listing,
    given: Vec<(String, Added)>,
    is_member: bool,
    is_named_by_feed: bool,
}

impl Inventory {
    pub async fn read(app: &App) -> Result<Self, Refusal> {
        let source = &*app.options.source;
        let mut inventory = Self::default();
        inventory.read_blobs(source).await?;
        // Feeds and names are few as a rule, and a long list of blobs must not crowd them out.
        let deadline = Instant::now() + PATIENCE;
        inventory.read_feeds(source, deadline).await?;
        inventory.read_names(source, deadline).await?;
        inventory.read_directories(app).await;
        Ok(inventory)
    }

    async fn read_blobs(&mut self, source: &dyn Source) -> Result<(), Refusal> {
        let deadline = Instant::now() + PATIENCE;
        let mut after = None;
        while self.blobs.len() < MAX_ROWS && Instant::now() < deadline {
            let batch = source.list(after, BATCH).await?;
            let is_last = batch.len() < BATCH;
            after = batch.last().map(|blob| blob.hash);
            self.blobs.extend(batch.into_iter().map(|blob| (blob.hash, Named::new(blob))));
            if is_last {
                return Ok(());
            }
        }
        self.is_partial = true;
        Ok(())
    }

    async fn read_feeds(&mut self, source: &dyn Source, deadline: Instant) -> Result<(), Refusal> {
        let names = source.feed_names().await?;
        let reads = stream::iter(names).map(|name| async move { (source.feed(&name).await, name) });
        let mut reads = reads.buffered(FEEDS_AT_ONCE);
        while let Some((feed, name)) = reads.next().await {
            if self.feeds.len() == MAX_FEEDS || Instant::now() >= deadline {
                self.is_partial = true;
                break;
            }
            match feed {
                Ok(Some(feed)) => _ = self.feeds.insert(name, Row::of_feed(&feed)),
                // It has just been removed.
                Ok(None) => {}
                Err(_) => self.is_partial = true,
            }
        }
        Ok(())
    }

    async fn read_names(&mut self, source: &dyn Source, deadline: Instant) -> Result<(), Refusal> {
        let mut after: Option<String> = None;
        let mut count = 0;
        while count < MAX_ROWS && Instant::now() < deadline {
            let limit = BATCH.min(MAX_ROWS - count);
            let batch = source.list_names(after.as_deref(), limit).await?;
            let is_last = batch.len() < limit;
            count += batch.len();
            after = batch.last().map(|(name, _)| name.clone());
            for (name, blob) in batch {
                self.add_name(name, blob);
            }
            if is_last {
                return Ok(());
            }
        }
        self.is_partial = true;
        Ok(())
    }

    fn add_name(&mut self, name: String, blob: Listing) {
        let added = added(&blob);
        let named = self.blobs.entry(blob.hash).or_insert_with(|| Named::new(blob));
        match feed_kept_by(&name).and_then(|feed| self.feeds.get_mut(&feed)) {
            Some(feed) => {
                named.is_named_by_feed = true;
                if feed.hash() == Some(named.blob.hash) {
                    feed.added.uploaders = added.uploaders;
                }
            }
            None => named.given.push((name, added)),
        }
    }

    async fn read_directories(&mut self, app: &App) {
        let directories = self.blobs.values().filter(|named| named.blob.is_directory);
        let directories = Vec::from_iter(directories.map(|named| named.blob.hash));
        let deadline = Instant::now() + PATIENCE;
        for hash in directories {
            // One that cannot be read is still listed, and its own page says why.
            if let Ok(directory) = app.directory(hash).await {
                let mark_member = |member| {
                    self.blobs.entry(member).and_modify(|named| named.is_member = true);
                };
                if let Some(summary) = Summary::read(&directory, deadline, mark_member).await {
                    self.summaries.insert(hash, summary);
                }
            }
            if Instant::now() >= deadline {
                self.is_partial = true;
                break;
            }
        }
    }

    pub fn into_rows(self) -> Vec<Row> {
        let mut rows = Vec::from_iter(self.feeds.into_values());
        rows.extend(self.blobs.into_values().flat_map(Named::into_rows));
        for row in &mut rows {
            if let Some(summary) = row.hash().and_then(|hash| self.summaries.get(&hash)) {
                summary.describe(row);
            }
        }
        rows
    }
}

impl Named {
    fn new(blob: Listing) -> Self {
        Self { blob, given: Vec::new(), is_member: false, is_named_by_feed: false }
    }

    /// One for each name.
    fn into_rows(self) -> Vec<Row> {
        let mut rows = BTreeMap::new();
        for name in self.file_names() {
            rows.insert(name, self.row(name, name, added(&self.blob)));
        }
        for (name, added) in &self.given {
            let own_name = self.own_name_for(name);
            rows.insert(name, self.row(name, own_name, added.clone()));
        }
        if rows.is_empty() && !self.is_member && !self.is_named_by_feed {
            return vec![self.row("", "", added(&self.blob))];
        }
        rows.into_values().collect()
    }

    /// The names that it had as a file or a folder, without those that another row stands for.
    fn file_names(&self) -> Vec<&str> {
        let mut names = Vec::from_iter(self.blob.other_names.iter().map(String::as_str));
        let is_only_for_feed = self.is_named_by_feed && !self.blob.is_added;
        if !is_only_for_feed {
            names.extend(self.blob.name.as_deref());
        }
        // A name that a member has from its folder has a slash.
        names.retain(|name| !(self.is_member && name.contains('/')));
        names
    }

    /// A store's name, such as `latest` or `v1.2.3`, seldom says what kind of file it is.
    fn own_name_for<'a>(&'a self, given: &'a str) -> &'a str {
        let says_kind = |name| !self.blob.is_directory && extension(name).is_some();
        match self.blob.name.as_deref() {
            Some(own) if says_kind(own) || !says_kind(given) => own,
            _ => given,
        }
    }

    fn row(&self, name: &str, own_name: &str, added: Added) -> Row {
        let hash = self.blob.hash;
        let (target, size) = if self.blob.is_directory {
            let tree = Arc::new(Tree::named(hash, self.blob.name.as_deref(), Some(own_name)));
            (Target::Folder { tree, path: String::new() }, None)
        } else {
            (Target::Blob { hash, file_name: own_name.into() }, Some(self.blob.len.get()))
        };
        Row { name: name.into(), target, size, added }
    }
}

fn added(listing: &Listing) -> Added {
    Added { time: listing.time, uploaders: listing.uploaders.as_slice().into() }
}

/// A store keeps what a feed names as `feeds/NAME`, and while that changes as `feeds/NAME~old`.
fn feed_kept_by(name: &str) -> Option<FeedName> {
    let rest = name.strip_prefix("feeds/")?;
    rest.strip_suffix("~old").unwrap_or(rest).parse().ok()
}
